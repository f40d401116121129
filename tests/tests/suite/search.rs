//! Quantizes that search for their scales: random ones against the reference, and what the search gains.

use restride::DataType::{self, *};
use restride::{
    Eltwise, Engine, ErrorKind, MemoryDesc, Multiples, PostOp, Quantize, Reorder, Result, Rounding,
    Scale, Scheme, Search, ZeroPoint,
};
use restride_bench::{Driver, Mode, Rng, Runner, Status, random_blocks, random_search};
use restride_tests::{compiles_slowly, conformance_of, engines, has_driver, heavy_share};

use crate::{case, desc};

#[test]
fn random_searches_give_the_references_bits_on_every_implementation() {
    for (at, engine) in (0..).zip(engines()) {
        // The reference implementation has a kernel for each candidate.
        let count = match &engine {
            engine if compiles_slowly(engine) => 0,
            engine if has_driver(engine) => 3,
            engine if engine.runtime().is_some() => 6,
            _ => 160,
        };
        let seeds = heavy_share(&engine, at * 1000..at * 1000 + count);
        let generate = |seed| [random_search, random_blocks][seed as usize % 2](seed, 1500);
        conformance_of(&engine, seeds, generate)
            .unwrap_or_else(|failures| panic!("{engine:?}\n{failures}"));
    }
}

#[test]
fn the_searches_of_checkpoints_read_their_source_once_and_give_the_references_bits() -> Result<()> {
    let lines = [
        "--ddt=f4_e2m1 --attr-scales=dst:per_tensor:f8_e4m3:1x16 --quantize=given-global+search",
        "--ddt=u4 --attr-scales=dst:per_tensor:bf16:1x64 --attr-zero-points=dst:per_tensor:u4:1x64 \
         --quantize=weighted-search",
        "--ddt=s4 --attr-scales=dst:per_tensor:f16:1x32 --quantize=weighted-search",
    ];
    for engine in engines() {
        for line in heavy_share(&engine, lines) {
            let case = case(Driver::Reorder, &format!("--sdt=bf16 {line} 40x192"));
            let outcome = Runner::new(&engine)?.run(&case, Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?}: {line}: {outcome:?}");
            let primitive = restride::Primitive::new(case.problem()?.problem, &engine)?;
            assert_eq!(primitive.explain().passes(), 1, "{engine:?}: {line}");
        }
    }
    Ok(())
}

/// The CPU puts many small groups side by side in its vectors, and the points of a few large ones.
#[test]
fn the_cpu_searches_several_boxes_of_any_groups_with_the_references_bits() -> Result<()> {
    let shapes = [
        ("1x16", "ab", "231x400"),
        ("1x48", "ba", "131x624"),
        ("8x1", "ab", "264x301"),
        ("3x5", "ab", "273x295"),
        ("1x1100", "ab", "37x2200"),
    ];
    for engine in engines().into_iter().filter(|engine| engine.runtime().is_none()) {
        for (at, (groups, tag, dims)) in shapes.into_iter().enumerate() {
            let search = ["weighted-search", "search"][at % 2];
            let line = format!(
                "--sdt=bf16 --ddt=u8 --stag={tag} --attr-scales=dst:per_tensor:f16:{groups} \
                 --attr-zero-points=dst:per_tensor:u8:{groups} --quantize={search} {dims}"
            );
            let outcome =
                Runner::new(&engine)?.run(&case(Driver::Reorder, &line), Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?}: {line}: {outcome:?}");
        }
    }
    Ok(())
}

const DIMS: [usize; 2] = [256, 512];

fn normal_weights() -> Vec<f32> {
    let mut rng = Rng::new(1);
    let mut uniform = || ((rng.bits() >> 11) + 1) as f64 / (1u64 << 53) as f64;
    let mut normal = || (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos();
    (0..DIMS[0] * DIMS[1]).map(|_| (0.02 * normal()) as f32).collect()
}

/// The weights after a quantize and the way back.
fn round_trip(
    weights: &[f32],
    to: DataType,
    scheme: &Scheme,
    importance: &[f32],
) -> Result<Vec<f32>> {
    let (engine, src, dst) = (Engine::cpu(), desc(&DIMS, F32, "ab"), desc(&DIMS, to, "ab"));
    let quantize =
        Quantize::builder(&src, &dst, Scale::single()).scheme(scheme.clone()).build(&engine)?;
    let room = |desc: Option<&MemoryDesc>| vec![0u8; desc.map_or(0, MemoryDesc::size_in_bytes)];
    let [mut codes, mut scales, mut zero_points] =
        [Some(&dst), Some(quantize.scales()), quantize.zero_points()].map(room);
    let mut binding = quantize.bind(weights, &mut codes, &mut scales);
    if scheme.zero_point.is_some() {
        binding = binding.found_zero_points(&mut zero_points);
    }
    if !importance.is_empty() {
        binding = binding.importance(importance);
    }
    binding.run_and_wait()?;

    let mut back = Reorder::builder(&dst, &src).src_scale(scheme.scale.clone());
    back = scheme.zero_point.iter().cloned().fold(back, |back, own| back.src_zero_point(own));
    back = scheme.global_scale.iter().cloned().fold(back, |back, own| back.src_global_scale(own));
    let mut values = vec![0f32; weights.len()];
    let mut binding = back.build(&engine)?.bind(&codes, &mut values).src_scales(&scales);
    if scheme.zero_point.is_some() {
        binding = binding.src_zero_points(&zero_points);
    }
    binding.run_and_wait()?;
    Ok(values)
}

fn asymmetric() -> Scheme {
    let groups = [(0, 1), (1, 64)];
    let mut scheme = Scheme::new(Scale::per_group(&groups).data_type(Bf16));
    scheme.zero_point = Some(ZeroPoint::per_group(&groups).data_type(U4));
    scheme
}

fn with_search(mut scheme: Scheme, search: Search) -> Scheme {
    scheme.search = Some(search);
    scheme
}

/// Each group's sum of squared errors, each times the importance of its column.
fn errors(before: &[f32], after: &[f32], group: usize, importance: &[f32]) -> Vec<f64> {
    let each = before.iter().zip(after).zip(importance.iter().cycle());
    let each: Vec<f64> = each.map(|((x, y), weight)| f64::from((x - y).powi(2) * weight)).collect();
    each.chunks(group).map(|own| own.iter().sum()).collect()
}

#[test]
fn a_search_lowers_the_error_of_normal_weights_and_raises_that_of_no_group() -> Result<()> {
    let weights = normal_weights();
    let norm: f64 = weights.iter().map(|&x| f64::from(x * x)).sum();
    let mut nvfp4 = Scheme::new(Scale::per_group(&[(0, 1), (1, 16)]).data_type(F8E4m3));
    nvfp4.global_scale = Some(Scale::value(0.1 / 2688.0));
    let int4 = Scheme::new(Scale::per_group(&[(0, 1), (1, 64)]).data_type(Bf16));
    for (to, scheme, group, bound) in
        [(F4E2m1, nvfp4, 16, 0.083), (U4, asymmetric(), 64, 0.089), (S4, int4, 64, 0.097)]
    {
        let [plain, searched] = [scheme.clone(), with_search(scheme, Search::new())].map(|own| {
            round_trip(&weights, to, &own, &[]).map(|after| errors(&weights, &after, group, &[1.0]))
        });
        let (plain, searched) = (plain?, searched?);
        let relative = |errors: &[f64]| (errors.iter().sum::<f64>() / norm).sqrt();
        assert!(relative(&searched) <= bound, "{to}: {}", relative(&searched));
        assert!(relative(&plain) > bound, "{to}: {}", relative(&plain));
        assert!(searched.iter().zip(&plain).all(|(new, old)| *new <= 1.001 * old), "{to}");
    }
    Ok(())
}

/// A search limits each element's error, so clipping one element far looks cheaper than it is. In a
/// large group, the finer rounding of all the others could outweigh that.
#[test]
fn a_search_of_large_groups_does_not_win_by_clipping_an_outlier() -> Result<()> {
    let mut weights = normal_weights();
    weights.iter_mut().step_by(1021).for_each(|weight| *weight *= 8.0);
    let importance = [1.0; DIMS[1]];
    let weighted = Search::weighted(&desc(&[1, DIMS[1]], F32, "ab"));
    for bits in [4, 5, 6, 8] {
        for rows in [1, 2, 8, 32] {
            let mut scheme = Scheme::new(Scale::per_group(&[(0, rows), (1, DIMS[1])]));
            scheme.code_bits = Some(bits);
            let errors_of = |scheme: &Scheme, importance: &[f32]| {
                let after = round_trip(&weights, S8, scheme, importance);
                after.map(|after| errors(&weights, &after, rows * DIMS[1], &[1.0]))
            };
            let plain = errors_of(&scheme, &[])?;
            for (search, importance) in [(Search::new(), &[][..]), (weighted.clone(), &importance)]
            {
                let searched = errors_of(&with_search(scheme.clone(), search), importance)?;
                let worst =
                    searched.iter().zip(&plain).map(|(new, old)| new / old).fold(0.0, f64::max);
                assert!(worst <= 1.001, "{bits} bits in groups of {rows} rows: {worst}");
            }
        }
    }
    Ok(())
}

#[test]
fn an_importance_spares_its_columns_and_only_its_ratios_count() -> Result<()> {
    let weights = normal_weights();
    let scheme = with_search(asymmetric(), Search::weighted(&desc(&[1, DIMS[1]], F32, "ab")));
    let with = |importance: &[f32]| round_trip(&weights, U4, &scheme, importance);
    let importance: Vec<f32> =
        (0..DIMS[1]).map(|at| if at % 32 == 5 { 1000.0 } else { 1.0 }).collect();
    let weighted = with(&importance)?;
    let unweighted = round_trip(&weights, U4, &with_search(asymmetric(), Search::new()), &[])?;
    let total = |after: &[f32]| errors(&weights, after, weights.len(), &importance)[0];
    let ratio = total(&weighted) / total(&unweighted);
    assert!(ratio < 0.45, "{ratio}");
    for factor in [2f32.powi(-100), 2f32.powi(100)] {
        assert_eq!(with(&Vec::from_iter(importance.iter().map(|x| x * factor)))?, weighted);
    }
    for meaningless in [0.0, f32::NAN, f32::INFINITY] {
        assert_eq!(with(&[meaningless; DIMS[1]])?, unweighted);
    }
    Ok(())
}

#[test]
fn a_search_that_cannot_be_done_is_refused() {
    let src = desc(&[4, 1 << 15], F32, "ab");
    let builder =
        |scale| Quantize::builder(&src, &desc(src.dims(), S8, "ab"), scale).search(Search::new());
    let rows = || builder(Scale::per_dim(0));
    let weighted = |dims: &[usize], ty| rows().search(Search::weighted(&desc(dims, ty, "ab")));
    let changed = |change: &dyn Fn(&mut Scheme)| {
        let mut scheme = Scheme::new(Scale::per_dim(0));
        change(&mut scheme);
        rows().scheme(scheme)
    };
    let multiples = |dims: &[usize]| Some(Multiples::new(&desc(dims, F16, "ab"), 63));
    let invalid = ErrorKind::InvalidArgument;
    for (builder, kind, text) in [
        (changed(&|own| own.code_bits = Some(9)), invalid, "code bits: is 9, but dst is s8"),
        (changed(&|own| own.fractional_zero_points = true), invalid, "is not found as f32"),
        (
            changed(&|own| own.scale_multiples = multiples(src.dims())),
            invalid,
            "varies within a group",
        ),
        (
            changed(&|own| own.offset_multiples = multiples(&[4, 1])),
            invalid,
            "the zero points are whole",
        ),
        (builder(Scale::single()), ErrorKind::InvalidArgument, "groups of 131072 elements"),
        (
            rows().post_op(PostOp::Eltwise(Eltwise::Abs)),
            ErrorKind::InvalidArgument,
            "beside post-ops",
        ),
        (rows().rounding(Rounding::TowardZero), ErrorKind::InvalidArgument, "TowardZero"),
        (weighted(&[1, 7], F32), ErrorKind::DimsMismatch, "importance: is 1x7"),
        (weighted(&[4, 1], S32), ErrorKind::TypeMismatch, "importance: is s32"),
    ] {
        let error = builder.build(&Engine::cpu()).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
    }
}
