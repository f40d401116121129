//! Indices and counts: random problems, bad integers, bad arguments, and any number of tokens.

use restride::DataType::{Bf16, F8E4m3, F32, S32, S64, U4};
use restride::{
    Batch, Binary, Count, Eltwise, Engine, Error, ErrorKind, Index, IntoProblem, MemoryDesc,
    PageLayout, PostOp, Primitive, Problem, Quantize, Reorder, ReorderBuilder, Result, Scale,
    Slots,
};
use restride_bench::{Driver, Mode, Runner, Status, random_serving};
use restride_tests::{compiles_slowly, conformance_of, engines, has_driver, heavy_share};

use crate::{case, desc};

#[test]
fn random_problems_give_the_references_bits_on_every_implementation() {
    for (at, engine) in (0..).zip(engines()) {
        let runs = match &engine {
            engine if compiles_slowly(engine) => [(9, 2000), (0, 0)],
            engine if has_driver(engine) => [(60, 3000), (3, 100_000)],
            engine if engine.runtime().is_some() => [(75, 2000), (2, 100_000)],
            _ => [(300, 3000), (12, 400_000)],
        };
        for (count, points) in runs {
            let seeds = heavy_share(&engine, (at * 1000 + points as u64..).take(count));
            if let Err(failures) =
                conformance_of(&engine, seeds, |seed| random_serving(seed, points))
            {
                panic!("{engine:?}\n{failures}");
            }
        }
    }
}

#[test]
fn the_jobs_of_a_concat_of_nibbles_do_not_race_in_a_batch() {
    let accepted = conformance_of(&Engine::open("interp").unwrap(), [284, 600], |seed| {
        random_serving(seed, 2000)
    });
    assert_eq!(accepted.unwrap()["ref:any"], 2);
}

/// Scatters two rows of two among three.
fn scatter() -> ReorderBuilder {
    let slots = Index::along(0, &desc(&[2], S64, "a"));
    Reorder::builder(&desc(&[2, 2], F32, "ab"), &desc(&[3, 2], F32, "ab")).dst_index(slots)
}

#[test]
fn an_index_that_is_too_large_is_an_error_on_its_own_stream_only() -> Result<()> {
    for engine in engines() {
        let (scatter, stream, other) =
            (scatter().build(&engine)?, engine.stream()?, engine.stream()?);
        let (src, mut dst) =
            (stream.upload_slice(&[1f32, 2.0, 3.0, 4.0])?, engine.alloc_bytes(24)?);
        let bound = scatter
            .bind(&src, &mut dst)
            .dst_index(&stream.upload_slice(&[2i64, 1 << 40])?)
            .prepare()?;
        let ran = bound.run(&stream);
        other.wait()?;
        let error = ran.and_then(|()| stream.wait()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::IndexOutOfRange);
        assert!(
            error.to_string().starts_with("dst index: is 1099511627776 at 1, but dst has 3 slices"),
            "{error}"
        );
        // The CPU has refused the run. A device has moved the other row, and tells of the fault once.
        let last_row = if engine.runtime().is_some() { [1.0, 2.0] } else { [0.0; 2] };
        assert_eq!(stream.read::<f32>(&dst)?, [[0.0; 2], [0.0; 2], last_row].concat());

        let mut on_host = [9f32; 6];
        let refused = scatter.bind(&src, &mut on_host).dst_index(&[0i64, 3]).run(&stream);
        assert_eq!((refused.unwrap_err().kind(), on_host), (ErrorKind::IndexOutOfRange, [9.0; 6]));
        scatter.bind(&src, &mut on_host).dst_index(&[-1i64, 1]).run(&stream)?;
        assert_eq!(on_host, [9.0, 9.0, 3.0, 4.0, 9.0, 9.0]);
    }
    Ok(())
}

fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, start: &str) {
    let error: Error = outcome.err().unwrap_or_else(|| panic!("{start}"));
    assert!(
        error.kind() == kind && error.to_string().starts_with(start),
        "{:?}: {error}",
        error.kind()
    );
}

#[test]
fn indices_of_the_wrong_type_length_or_engine_are_refused_when_they_are_bound() -> Result<()> {
    for (own, other) in [("cpu", "interp"), ("interp", "cpu"), ("interp", "interp")] {
        let (engine, elsewhere) = (Engine::open(own)?, Engine::open(other)?.stream()?);
        let (scatter, stream) = (scatter().build(&engine)?, engine.stream()?);
        let (src, dst) = (engine.alloc_bytes(16)?, engine.alloc_bytes(24)?);
        let bind = |index| scatter.bind(&src, &mut dst.clone()).dst_index(&index).prepare();
        assert_refused(
            bind(stream.upload_slice(&[0i32; 4])?),
            ErrorKind::TypeMismatch,
            "dst index: ",
        );
        assert_refused(
            bind(stream.upload_slice(&[0i64])?),
            ErrorKind::BufferSize,
            "dst index: holds 8 bytes",
        );
        assert_refused(
            bind(stream.upload_slice(&[0i64; 3])?),
            ErrorKind::BufferSize,
            "dst index: holds 24 bytes",
        );
        let foreign = bind(elsewhere.upload_slice(&[0i64, 1])?);
        assert_refused(foreign, ErrorKind::InvalidArgument, "dst index: belongs to another engine");
        assert_refused(
            scatter.bind(&src, &mut dst.clone()).prepare(),
            ErrorKind::MissingArgument,
            "dst index: ",
        );
    }
    Ok(())
}

#[test]
fn a_count_may_not_differ_within_a_group_whose_scale_is_looked_up() {
    let (src, dst) = (desc(&[5, 2, 16], F32, "abc"), desc(&[2, 2, 16], F8E4m3, "abc"));
    let build = |groups: &[(usize, usize)]| {
        Quantize::builder(&src, &dst, Scale::per_group(groups))
            .src_index(Index::along(0, &desc(&[2], S64, "a")))
            .count(Count::along(0, &desc(&[1, 2, 1], S32, "abc")))
            .build(&Engine::cpu())
    };
    assert!(build(&[(0, 1)]).unwrap_err().to_string().starts_with("count: is 1x2x1"));
    build(&[(0, 1), (1, 1)]).unwrap();
}

#[test]
fn lookups_that_make_no_sense_are_refused_at_creation() {
    let index =
        |dim, dims: &[usize], ty| Index::along(dim, &MemoryDesc::row_major(dims, ty).unwrap());
    let count = |dim, dims: &[usize]| Count::along(dim, &MemoryDesc::row_major(dims, S32).unwrap());
    let nibbles = Reorder::builder(&desc(&[2, 3], U4, "ab"), &desc(&[4, 3], U4, "ab"));
    let pairs = Reorder::builder(&desc(&[2, 4], U4, "ab"), &desc(&[3, 4], U4, "ab"))
        .dst_index(index(0, &[2], S32));
    // These counts leave all slices the same halves of their bytes.
    for count in [count(0, &[1]), count(1, &[1])] {
        pairs.clone().count(count).build(&Engine::cpu()).unwrap();
    }
    let refused = [
        (pairs.clone().count(count(0, &[1, 4])), ErrorKind::InvalidArgument, "count: differs"),
        (pairs.count(count(1, &[2, 1])), ErrorKind::InvalidArgument, "count: differs"),
        (scatter().dst_index(index(0, &[2], F32)), ErrorKind::TypeMismatch, "dst index: "),
        (
            scatter().dst_index(index(0, &[3], S32)),
            ErrorKind::DimsMismatch,
            "dst index: has 3 integers",
        ),
        (
            scatter().dst_index(index(2, &[2], S32)),
            ErrorKind::DimsMismatch,
            "dst index: is for dim 2",
        ),
        (scatter().count(count(0, &[2, 1])), ErrorKind::DimsMismatch, "count: is 2x1"),
        (scatter().varying_dim(2), ErrorKind::DimsMismatch, "varying dim: "),
        (nibbles.dst_index(index(0, &[2], S32)), ErrorKind::InvalidArgument, "dst: is u4 4x3"),
    ];
    for (builder, kind, start) in refused {
        assert_refused(builder.build(&Engine::cpu()), kind, start);
    }
}

#[test]
fn slots_name_what_is_out_of_range() -> Result<()> {
    let (table, tokens) = (desc(&[2, 2], S32, "ab"), desc(&[2], S32, "a"));
    for engine in engines() {
        let slots = Slots::builder(&table, 4, &tokens, &tokens, &tokens).build(&engine)?;
        let run = |pages: [i32; 4], requests: [i32; 2], positions: [i32; 2]| {
            let mut found = [7; 2];
            slots.bind(&pages, &requests, &positions, &mut found).run_and_wait().map(|()| found)
        };
        assert_eq!(run([5, -1, 0, 9], [0, -1], [4, i32::MAX])?, [-1, -1]);
        assert_eq!(run([5, -1, 0, 9], [1, 0], [7, -3])?, [39, -1]);
        assert_refused(
            run([0; 4], [0, 2], [0, 0]),
            ErrorKind::IndexOutOfRange,
            "requests: is 2 at 1",
        );
        assert_refused(
            run([0; 4], [0, 1], [8, 0]),
            ErrorKind::IndexOutOfRange,
            "positions: is 8 at 0",
        );
        assert_refused(
            run([1 << 29; 4], [0, -1], [0, 0]),
            ErrorKind::IndexOutOfRange,
            "page: is 536870912",
        );
    }
    Ok(())
}

#[test]
fn a_position_past_its_requests_pages_never_gets_the_page_of_another() -> Result<()> {
    let (three, tokens) = (desc(&[3], S32, "a"), desc(&[2], S32, "a"));
    for engine in engines() {
        let slots = Slots::builder(&three, 4, &tokens, &tokens, &tokens).starts(&three);
        let slots = slots.build(&engine)?;
        let run = |starts: [i32; 3], requests: [i32; 2], positions: [i32; 2]| {
            let mut found = [7; 2];
            let binding = slots.bind(&[1, 2, 0], &requests, &positions, &mut found);
            binding.starts(&starts).run_and_wait().map(|()| found)
        };
        assert_eq!(run([0, 1, 3], [0, 1], [3, 7])?, [7, 3]);
        assert_eq!(run([0, 3, 3], [0, -1], [8, 99])?, [0, -1]);
        for (outcome, start) in [
            (run([0, 1, 3], [1, 0], [0, 4]), "positions: needs 1 more pages at 1"),
            (run([0, 3, 3], [1, 0], [5, 0]), "positions: needs 2 more pages at 0"),
            (run([0, 1, 3], [0, 2], [0, 0]), "requests: is 2 at 1"),
            (run([0, 1, 4], [0, 1], [0, 0]), "starts: is 4 at 1"),
        ] {
            assert_refused(outcome, ErrorKind::IndexOutOfRange, start);
        }
    }
    Ok(())
}

#[test]
fn scatters_that_were_once_wrong_agree_with_the_reference() -> Result<()> {
    let cases = [
        // The looked-up dim has one slice, and its stride lies between a byte's nibbles.
        "--ddt=s4 --dtag=cba --dst-index=s32:1:0 2x5x4",
        "--ddt=u4 --dtag=cba --dst-index=s32:1:0 4x5x3",
    ];
    for engine in engines() {
        for words in cases {
            let outcome =
                Runner::new(&engine)?.run(&case(Driver::Reorder, words), Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {words} {:?}", outcome.reason);
        }
        // In the first of these, NVIDIA's Vulkan driver runs out of registers and computes a stride again.
        // In the second it would keep a negative NaN's sign, if it could see the mask that clears it.
        conformance_of(&engine, [90_011, 810_674], |seed| random_serving(seed, 3000))
            .unwrap_or_else(|failures| panic!("{engine:?}\n{failures}"));
    }
    Ok(())
}

/// What an engine does at each step, for this many tokens.
fn operations(tokens: usize) -> Result<Vec<Problem>> {
    let keys = MemoryDesc::with_strides(&[tokens, 2, 64], Bf16, &[768, 64, 1], 512)?;
    let cache = MemoryDesc::paged([2048, 16, 2, 64], F8E4m3, PageLayout::Hnd)?;
    let (slots, list) = (Index::along(0, &desc(&[tokens], S64, "a")), desc(&[tokens], S32, "a"));
    let write = Reorder::builder(&keys, &cache).dst_scale(Scale::single()).dst_index(slots.clone());
    let (x, codes) = (desc(&[tokens, 256], Bf16, "ab"), desc(&[tokens, 256], F8E4m3, "ab"));
    let groups = Scale::per_group(&[(0, 1), (1, 128)]);
    let by_columns = groups.clone().layout(&MemoryDesc::column_major_scales(tokens, 2, F32)?);
    let swizzled = groups.layout(&MemoryDesc::swizzled_128x4(tokens, 2, F8E4m3)?);
    let gated = Quantize::builder(&x, &codes, by_columns.clone())
        .post_op(PostOp::Eltwise(Eltwise::Swish { alpha: 1.0 }));
    [
        Batch::builder().items([write.clone(), write]).into_problem(),
        Reorder::builder(&cache, &keys).src_index(slots).into_problem(),
        Reorder::builder(&x, &codes).into_problem(),
        Quantize::builder(&x, &codes, Scale::per_dim(0)).into_problem(),
        Quantize::builder(&x, &codes, Scale::single()).into_problem(),
        Quantize::builder(&x, &codes, by_columns).into_problem(),
        Quantize::builder(&x, &codes, swizzled).into_problem(),
        gated.post_op(PostOp::Binary(Binary::Mul, x.clone())).into_problem(),
        Slots::builder(&desc(&[8, 8], S32, "ab"), 16, &list, &list, &list).into_problem(),
    ]
    .into_iter()
    .collect()
}

#[test]
fn token_counts_from_1_to_16384_compile_at_most_four_kernels() -> Result<()> {
    let powers = (5..=14).flat_map(|power| [(1 << power) - 1, 1 << power, 3 << (power - 2)]);
    let counts: Vec<usize> = (1..=20).chain(powers).collect();
    let cpu = Engine::cpu();
    for (number, mut first) in operations(64)?.into_iter().enumerate() {
        let engine = Engine::open("interp:h100")?;
        first.items_mut().iter_mut().for_each(|item| item.varying_dim = Some(0));
        let primitive = Primitive::new(first, &engine)?;
        let buffers = primitive.arguments().iter().map(|_| engine.alloc_bytes(1 << 25));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        for &tokens in &counts {
            // A primitive on the CPU tells each argument's descriptor for this many tokens.
            let model = Primitive::new(operations(tokens)?.remove(number), &cpu)?;
            let mut binding = primitive.bind(Vec::<&[u8]>::new(), Vec::<&mut Vec<u8>>::new());
            for (arg, buffer) in model.arguments().iter().zip(&buffers) {
                binding = match arg.is_written {
                    true => binding.item(arg.item).output(arg.role, buffer.view_mut(&arg.desc)),
                    false => binding.item(arg.item).input(arg.role, buffer.view(&arg.desc)),
                };
            }
            binding.prepare()?;
        }
        assert!(
            engine.compilations() <= 4,
            "{} for {:?}",
            engine.compilations(),
            primitive.problem()
        );
    }
    Ok(())
}
