//! Random problems against the real oneDNN, and each documented difference from it.

use restride::DataType::{self, *};
use restride::{
    Attributes, Concat, Engine, MemoryDesc, Operation, PostOp, Reorder, Scale, ZeroPoint,
};
use restride_bench::{Rng, Scenario, decode, random_problem};
use restride_tests::{numbers, run, runtime, unpack};

use crate::desc;
use restride_tests::dnnl::{Attr, DST, Desc, Dnnl, MULTIPLE_SRC, SCALES, SRC, ZERO_POINTS};

const TYPES: [DataType; 13] =
    [F32, F32, F32, F16, Bf16, S32, S8, U8, F8E4m3, F8E5m2, S4, U4, F4E2m1];

fn open() -> Option<Dnnl> {
    runtime("RESTRIDE_DNNL").map(|path| Dnnl::open(&path))
}

/// The conformance suite's problems, as whole tensors of oneDNN's ranks.
fn problems() -> impl Iterator<Item = (Rng, Scenario)> {
    let all = (0..).map(|seed| (Rng::new(seed), random_problem(seed, 1500)));
    all.filter(|(_, problem)| problem.dsts[0].rank() > 0 && !problem.dsts[0].is_empty())
}

fn whole(model: &MemoryDesc, ty: DataType) -> MemoryDesc {
    MemoryDesc::with_tag(model.dims(), ty, &model.nearest_tag()).unwrap()
}

/// Quarters from -6 to 6, with zeros in the padding as oneDNN requires. Their products with powers
/// of two are exact, which keeps the documented differences in rounding out.
fn exact_values(rng: &mut Rng, desc: &MemoryDesc) -> Vec<u8> {
    let values =
        numbers(F32, (0..desc.element_count()).map(|_| (rng.below(49) as f64 - 24.0) / 4.0));
    let plain = MemoryDesc::row_major(desc.dims(), F32).unwrap();
    run(&Engine::cpu(), &Scenario::reorder(plain, desc.clone(), Attributes::default()), &[&values])
        .unwrap()
        .remove(0)
}

/// Numbers compare equal whatever the sign of zero.
fn values(ty: DataType, bytes: &[u8]) -> Vec<f64> {
    unpack(ty, bytes).into_iter().map(|code| decode(ty, code)).collect()
}

#[test]
fn descriptors_have_the_same_sizes_and_strides() {
    let Some(dnnl) = open() else { return };
    let mut windows = 0;
    for (mut rng, problem) in problems().take(4000) {
        let ours = whole(&problem.dsts[0], rng.pick(&TYPES));
        let fields = |desc: &MemoryDesc| {
            (desc.size_in_bytes(), desc.padded_dims().to_vec(), desc.strides(), desc.offset())
        };
        assert_eq!(fields(&ours), dnnl.fields(dnnl.desc_of(&ours)), "{ours}");

        let origin: Vec<usize> = ours.dims().iter().map(|&size| rng.pick(&[0, size / 2])).collect();
        let dims: Vec<usize> = ours
            .dims()
            .iter()
            .zip(&origin)
            .map(|(size, start)| rng.pick(&[size - start, 1]))
            .collect();
        if let Some(window) = dnnl.window(dnnl.desc_of(&ours), &dims, &origin) {
            let (ours, theirs) =
                (fields(&ours.window(&dims, &origin).unwrap()), dnnl.fields(window));
            assert_eq!((ours.1, ours.2, ours.3), (theirs.1, theirs.2, theirs.3));
            windows += 1;
        }
    }
    assert!(windows > 1000, "{windows}");
}

#[test]
fn reorders_give_the_same_values() {
    let Some(dnnl) = open() else { return };
    let (engine, mut compared, mut different) = (Engine::cpu(), 0, Vec::new());
    for (mut rng, problem) in problems()
        .filter(|(_, problem)| matches!(problem.operation, Operation::Reorder(_)))
        .take(9000)
    {
        let (src, dst) =
            (whole(&problem.srcs[0], rng.pick(&TYPES)), whole(&problem.dsts[0], rng.pick(&TYPES)));
        // What oneDNN gets wrong with 4-bit types is in `the_documented_differences_are_real`.
        let packs = dst.data_type().bits() == 4;
        let has_nibbles = packs || src.data_type().bits() == 4;
        if (packs && src.data_type() != F32) || (has_nibbles && src.dims().contains(&1)) {
            continue;
        }
        let (mut attr, mut attributes) = (Attr::default(), Attributes::default());
        let mut buffers = vec![
            (DST, dnnl.desc_of(&dst), exact_values(&mut rng, &dst)),
            (SRC, dnnl.desc_of(&src), exact_values(&mut rng, &src)),
        ];
        let varying = rng.one_in(2).then(|| rng.below(src.rank()));
        let sides = [
            (SRC, &src, &mut attributes.src_scale, &mut attributes.src_zero_point),
            (DST, &dst, &mut attributes.dst_scale, &mut attributes.dst_zero_point),
        ];
        for (arg, desc, scale, zero_point) in sides {
            if rng.one_in(3) && !packs && src.data_type().bits() > 4 {
                let count = varying.map_or(1, |dim| src.dims()[dim]);
                *scale = Some(Scale::per_dims(varying.as_slice()));
                attr.scales.push((arg, varying.map_or(0, |dim| 1 << dim)));
                buffers.push((
                    SCALES | arg,
                    dnnl.desc(&[count], F32, "a"),
                    numbers(F32, (0..count).map(|_| rng.pick(&[0.5, 1.0, 2.0]))),
                ));
            }
            if rng.one_in(3) && !desc.data_type().is_float() {
                let value = rng.pick(&[-1, 2, 3]);
                *zero_point = Some(ZeroPoint::value(value));
                attr.zero_points.push((arg, 0));
                buffers.push((ZERO_POINTS | arg, dnnl.desc(&[1], S32, "a"), numbers(S32, [value])));
            }
        }
        attr.sum = (rng.one_in(4) && !packs && attributes.dst_zero_point.is_none())
            .then(|| rng.pick(&[0.5, 1.0]));
        attributes.post_ops.extend(attr.sum.map(PostOp::sum));
        let Some(pd) = dnnl.reorder(buffers[1].1, buffers[0].1, &attr) else { continue };
        if attr.sum.is_some() && [F8E4m3, F8E5m2].contains(&dst.data_type()) && dnnl.is_jit(pd) {
            continue;
        }

        let mut ours = buffers[0].2.clone();
        let reorder = Reorder::builder(&src, &dst).attributes(attributes).build(&engine).unwrap();
        let binding = buffers.iter().fold(
            reorder.bind(&buffers[1].2, &mut ours),
            |binding, (arg, _, bytes)| match arg ^ SCALES {
                SRC => binding.src_scales(bytes),
                DST => binding.dst_scales(bytes),
                _ => binding,
            },
        );
        binding.run(&engine.stream().unwrap()).unwrap();
        dnnl.execute(pd, &mut buffers);
        compared += 1;
        let pairs =
            values(dst.data_type(), &ours).into_iter().zip(values(dst.data_type(), &buffers[0].2));
        let pairs: Vec<_> =
            pairs.enumerate().filter(|(_, pair)| pair.0 != pair.1).take(4).collect();
        if !pairs.is_empty() {
            different.push(format!(
                "{src} to {dst}, {:?} {:?} {:?}: {pairs:?}",
                attr.scales, attr.zero_points, attr.sum
            ));
        }
    }
    eprintln!("{compared} reorders were compared");
    assert!(
        different.is_empty() && compared > 3000,
        "{} of {compared}:\n{}",
        different.len(),
        different.join("\n")
    );
}

#[test]
fn concats_pick_the_same_layout_and_give_the_same_values() {
    let Some(dnnl) = open() else { return };
    let (engine, mut compared, mut different) = (Engine::cpu(), 0, Vec::new());
    for (mut rng, problem) in problems()
        .filter(|(_, problem)| matches!(problem.operation, Operation::Concat { .. }))
        .take(2500)
    {
        let Operation::Concat { axis, .. } = problem.operation else { continue };
        let ty = rng.pick(&TYPES[..8]);
        let srcs: Vec<MemoryDesc> = problem.srcs.iter().map(|src| whole(src, ty)).collect();
        let mut buffers: Vec<_> = (MULTIPLE_SRC..)
            .zip(&srcs)
            .map(|(arg, src)| (arg, dnnl.desc_of(src), exact_values(&mut rng, src)))
            .collect();
        let (mut builder, mut attr) = (Concat::builder(&srcs, axis), Attr::default());
        let given = rng.one_in(2).then(|| whole(&problem.dsts[0], rng.pick(&[ty, ty, F32, S8])));
        if let Some(dst) = &given {
            builder = builder.dst(dst);
        }
        let descs: Vec<Desc> = buffers.iter().map(|buffer| buffer.1).collect();
        if rng.one_in(4) {
            builder = builder.scale(0, Scale::value(0.5));
            attr.scales.push((MULTIPLE_SRC, 0));
            buffers.push((SCALES | MULTIPLE_SRC, dnnl.desc(&[1], F32, "a"), numbers(F32, [0.5])));
        }
        let axis = axis.rem_euclid(srcs[0].rank() as isize) as usize;
        let Some((pd, picked)) =
            dnnl.concat(&descs, axis, given.as_ref().map(|dst| dnnl.desc_of(dst)), &attr)
        else {
            continue;
        };

        let concat = builder.build(&engine).unwrap();
        // oneDNN orders the dims by an input's strides, which say nothing where those tie or are 0.
        let leaves_order_open =
            |src: &MemoryDesc| src.is_empty() || src.blocks_of(axis).last().unwrap().size == 1;
        if given.is_none()
            && srcs.iter().any(leaves_order_open)
            && concat.dst().strides() != dnnl.fields(picked).2
        {
            continue;
        }
        let mut ours = vec![0u8; concat.dst().size_in_bytes()];
        concat
            .bind(buffers[..srcs.len()].iter().map(|buffer| &buffer.2), &mut ours)
            .run(&engine.stream().unwrap())
            .unwrap();
        buffers.insert(0, (DST, picked, vec![0; dnnl.fields(picked).0]));
        dnnl.execute(pd, &mut buffers);
        compared += 1;
        if values(concat.dst().data_type(), &ours)
            != values(concat.dst().data_type(), &buffers[0].2)
        {
            let srcs: Vec<String> = srcs.iter().map(ToString::to_string).collect();
            different.push(format!(
                "{srcs:?} on {axis} to {} (given: {}), not {:?}",
                concat.dst(),
                given.is_some(),
                dnnl.fields(picked)
            ));
        }
    }
    eprintln!("{compared} concats were compared");
    assert!(
        different.is_empty() && compared > 1500,
        "{} of {compared}:\n{}",
        different.len(),
        different.join("\n")
    );
}

/// What oneDNN makes of these values, with a destination that starts as ones.
fn their_result(
    dnnl: &Dnnl,
    (src, dst): (MemoryDesc, MemoryDesc),
    input: &[f32],
    attr: &Attr,
    more: Option<(i32, Desc, Vec<u8>)>,
) -> Vec<f64> {
    let mut bytes = numbers(src.data_type(), input.iter().copied());
    // It reads some sources as f32, past their end.
    bytes.reserve(4 * input.len());
    let ones = numbers(dst.data_type(), vec![1; input.len()]);
    let mut buffers = vec![(DST, dnnl.desc_of(&dst), ones), (SRC, dnnl.desc_of(&src), bytes)];
    buffers.extend(more);
    dnnl.execute(dnnl.reorder(buffers[1].1, buffers[0].1, attr).unwrap(), &mut buffers);
    values(dst.data_type(), &buffers[0].2)
}

/// oneDNN's side of each row in the manual's table. The other tests pin down restride's side.
#[test]
fn the_documented_differences_are_real() {
    let Some(dnnl) = open() else { return };
    let (pair, none) = (|from, to| (desc(&[2], from, "a"), desc(&[2], to, "a")), Attr::default());
    let cast = |to, value: f32| their_result(&dnnl, pair(F32, to), &[value; 2], &none, None)[0];
    assert!(cast(F8E4m3, 1000.0).is_nan());
    assert_eq!(
        [cast(F8E4m3, f32::from_bits(0x3f88_0001)), cast(S32, 3e9), cast(F4E2m1, f32::NAN)],
        [1.0, 2147483520.0, 6.0]
    );

    let per_dim = Attr { zero_points: vec![(SRC, 1)], ..Attr::default() };
    let zero_points = (ZERO_POINTS | SRC, dnnl.desc(&[2], S32, "a"), numbers(S32, [1, 2]));
    assert_eq!(
        their_result(&dnnl, pair(U8, F32), &[5.0, 5.0], &per_dim, Some(zero_points)),
        [4.0, 4.0]
    );

    // It generates code for fp8 only where the processor has AVX512-FP16.
    let (sum, (src, dst)) = (Attr { sum: Some(1.0), ..Attr::default() }, pair(F32, F8E4m3));
    let is_jit = dnnl.is_jit(dnnl.reorder(dnnl.desc_of(&src), dnnl.desc_of(&dst), &sum).unwrap());
    assert_eq!(
        their_result(&dnnl, (src, dst), &[2.0, 3.0], &sum, None),
        if is_jit { [2.0, 3.0] } else { [3.0, 4.0] }
    );

    let scaled_sum = Attr { scales: vec![(SRC, 0)], sum: Some(1.0), ..Attr::default() };
    let scale = (SCALES | SRC, dnnl.desc(&[1], F32, "a"), numbers(F32, [2]));
    assert_eq!(
        their_result(&dnnl, pair(F32, U4), &[2.0, 3.0], &scaled_sum, Some(scale)),
        [2.0, 3.0]
    );
    assert_ne!(their_result(&dnnl, pair(U8, U4), &[2.0, 3.0], &none, None), [2.0, 3.0]);
    let with_unit_dim = (desc(&[2, 2, 2, 1], F32, "abcd"), desc(&[2, 2, 2, 1], F4E2m1, "acbd"));
    let input = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    assert_ne!(
        their_result(&dnnl, with_unit_dim, &input, &none, None),
        [0.0, 1.0, 0.5, 1.5, 2.0, 4.0, 3.0, 6.0]
    );
}
