//! What only the CPU engine promises: its bounds and its fast paths on every instruction set.

use restride::DataType::*;
use restride::{Engine, ErrorKind, Index, Reorder};
use restride_bench::{Driver, Mode, Runner, Status};
use restride_tests::{conformance, cpus};

use crate::{case, desc};

#[test]
fn problems_of_many_boxes_pass_on_every_instruction_set() {
    for (at, engine) in (0..).zip(cpus()) {
        let accepted = conformance(&engine, 9000 + 16 * at..9016 + 16 * at, 600_000);
        assert_eq!(accepted.unwrap_or_else(|failures| panic!("{failures}"))["tile"], 16);
    }
}

/// These outputs are large enough to go around the caches, and their rows start anywhere in a line.
#[test]
fn streamed_stores_keep_to_their_rows() {
    let cases = [
        (Driver::Reorder, "--sdt=f64 --ddt=f64 --stag=ab --dtag=ba --offsets=1:3 1531x1409"),
        (Driver::Concat, "--sdt=f64 --ddt=f64 --axis=1 2001x523:2001x7:2001x601"),
        (Driver::Concat, "--sdt=f64 --ddt=f64 --axis=1 --offsets=0:3 20001x101:20001x3:20001x45"),
        (Driver::Concat, "--sdt=f64 --ddt=f64 --axis=1 --offsets=0:3 1301x1025:1301x601"),
        (Driver::Concat, "--sdt=f64 --ddt=f64 --axis=1 70001x16:70001x16"),
        (Driver::Concat, "--sdt=f64 --ddt=f64 --axis=1 --offsets=0:1 70001x16:70001x16"),
    ];
    for (engine, (driver, line)) in cpus().iter().flat_map(|engine| cases.map(|x| (engine, x))) {
        let outcome = Runner::new(engine).unwrap().run(&case(driver, line), Mode::Correctness);
        assert_eq!(outcome.status, Status::Passed, "{engine:?}: {outcome:?}");
    }
}

/// These scatters are large enough to go around the caches, but every slot is named twice.
#[test]
fn a_large_scatter_gives_each_repeated_slot_one_of_its_values() -> restride::Result<()> {
    for (engine, columns) in cpus().iter().flat_map(|own| [67, 1001, 2048].map(|x| (own, x))) {
        let slots = (9 << 20) / (columns * size_of::<f32>());
        let index: Vec<i64> = (0..2 * slots).map(|row| (row % slots) as i64).collect();
        let src: Vec<f32> = (0..2 * slots * columns).map(|at| at as f32).collect();
        let mut dst = vec![-1f32; slots * columns];
        let [from, to] = [2 * slots, slots].map(|rows| desc(&[rows, columns], F32, "ab"));
        Reorder::builder(&from, &to)
            .dst_index(Index::along(0, &desc(&[index.len()], S64, "a")))
            .build(engine)?
            .bind(&src, &mut dst)
            .dst_index(&index)
            .run_and_wait()?;
        let is_right = |at: usize| [src[at], src[at + dst.len()]].contains(&dst[at]);
        assert!((0..dst.len()).all(is_right), "{engine:?}: rows of {columns}");
    }
    Ok(())
}

#[test]
fn joined_parts_are_copied_directly_or_read_where_they_are() {
    let cases = [
        ("--sdt=f32 --ddt=f32 3000x13:3000x256:3000x40", "stream", "store runs", "scratch"),
        ("--sdt=f32 --ddt=f32 3000x13:3000x128:3000x40", "tile", "store runs", "scratch"),
        ("--sdt=f32 --ddt=f32 30000x1:30000x4:30000x2", "tile", "read runs", "load runs"),
        ("--sdt=u8 --ddt=f16 3000x13:3000x128:3000x40", "tile", "read runs", "load runs"),
    ];
    for (engine, (line, name, has, lacks)) in cpus().iter().flat_map(|x| cases.map(|y| (x, y))) {
        let case = case(Driver::Concat, &format!("--axis=1 --stag=ab --dtag=ab {line}"));
        let explained = case.create(engine).unwrap().explain();
        let [report] = &explained.launches()[..] else { panic!("{line}: {explained}") };
        assert_eq!(explained.implementation(), name, "{line}");
        assert!(report.contains(has) && !report.contains(lacks), "{line}: {report}");
        let outcome = Runner::new(engine).unwrap().run(&case, Mode::Correctness);
        assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {outcome:?}");
    }
}

/// How the CPU goes about a reorder, which must pass.
fn checked_report(engine: &Engine, line: &str) -> String {
    let case = case(Driver::Reorder, line);
    let outcome = Runner::new(engine).unwrap().run(&case, Mode::Correctness);
    assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {outcome:?}");
    case.create(engine).unwrap().explain().to_string()
}

/// Transposes that need no scratch memory, most with shorter boxes at their edges. The last four go
/// around the caches.
const STRAIGHT_TRANSPOSES: [&str; 8] = [
    "--sdt=u8 --ddt=u8 --dtag=ba --offsets=1:3 701x533",
    "--sdt=f16 --ddt=f16 --stag=abcd --dtag=acdb 3x70x33x21",
    "--sdt=f32 --ddt=f32 --strides=0x1:1x333 301x259",
    "--sdt=f64 --ddt=f64 --stag=abcd --dtag=dbca 19x7x5x67",
    "--sdt=u8 --ddt=u8 --dtag=ba 4160x4037",
    "--sdt=f16 --ddt=f16 --stag=abc --dtag=acb --offsets=3:0 9x352x2651",
    "--sdt=f32 --ddt=f32 --stag=abcd --dtag=aBcd16b 7x96x79x80",
    "--sdt=f64 --ddt=f64 --stag=abcd --dtag=dbca 88x13x15x123",
];

#[test]
fn plain_transposes_go_straight_into_dst() {
    for (engine, line) in cpus().iter().flat_map(|x| STRAIGHT_TRANSPOSES.map(|line| (x, line))) {
        let report = checked_report(engine, line);
        assert!(report.contains("straight"), "{line}: {report}");
    }
    // Only a run finds that these rows start inside lines.
    checked_report(&Engine::cpu(), "--sdt=f64 --ddt=f64 --dtag=ba --offsets=0:1 1480x1431");
}

/// Rows that are too short for a transpose, whose boxes are whole cache lines. The last two go around the caches,
/// and the very last only once its boxes are skewed.
const STRAIGHT_SHUFFLES: [&str; 6] = [
    "--sdt=u8 --ddt=u8 --stag=abc --dtag=acb --offsets=5:1 2x3x65536",
    "--sdt=f32 --ddt=f32 --stag=acb --dtag=abc 2x3x20016",
    "--sdt=f16 --ddt=f16 --stag=abc --dtag=acb --offsets=1:0 16384x3x5",
    "--sdt=u8 --ddt=u8 --strides=9x0x2: 65536x2x3",
    "--sdt=f64 --ddt=f64 --stag=abc --dtag=acb 133000x4x4",
    "--sdt=f32 --ddt=f32 --stag=abc --dtag=acb --offsets=0:4 470001x3x3",
];

#[test]
fn short_rows_are_shuffled_straight_into_dst() {
    for (engine, line) in cpus().iter().flat_map(|x| STRAIGHT_SHUFFLES.map(|line| (x, line))) {
        let report = checked_report(engine, line);
        assert_ne!(report.contains("straight"), report.contains("portable"), "{line}: {report}");
    }
}

#[test]
fn one_loop_scales_between_each_wide_and_narrow_type() {
    let narrow = ["s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2", "f4_e2m1"];
    let pairs = ["f32", "bf16", "f16"].into_iter().flat_map(|x| narrow.map(|y| (x, y)));
    let ways = pairs.flat_map(|(wide, narrow)| [(wide, narrow, "dst"), (narrow, wide, "src")]);
    // Each but the first has stretches that end inside a block.
    let policies = ["common:0.75", "per_dim_0", "per_dim_1", "per_tensor:f32:1x58"];
    for ((from, to, side), policy) in ways.flat_map(|way| policies.map(|policy| (way, policy))) {
        let mut line = format!("--sdt={from} --ddt={to} --attr-scales={side}:{policy}");
        if from.starts_with(['s', 'u']) || to.starts_with(['s', 'u']) {
            let policy = policy.replace("0.75", "3").replace("f32", "u8");
            line += &format!(" --attr-zero-points={side}:{policy}");
        }
        line += " --stag=ab --dtag=ab 13x174";
        for engine in cpus() {
            let report = checked_report(&engine, &line);
            assert_ne!(report.contains("recode"), report.contains("portable"), "{line}: {report}");
        }
    }
}

#[test]
fn large_outputs_are_right_at_any_address() {
    let cases = [
        ("--sdt=bf16 --ddt=f32 4200000", "write runs"),
        ("--sdt=u4 --ddt=f32 --attr-scales=src:per_dim_0 130x32768", "write runs"),
        ("--sdt=s8 --ddt=f32 --dtag=ba --attr-scales=src:per_dim_1 4112x1030", "write runs"),
        ("--sdt=f64 --ddt=f64 --dtag=ba 2056x1030", "straight"),
    ];
    for ((line, way), offsets) in
        cases.into_iter().flat_map(|case| ["0:0", "0:2", "2:13"].map(|own| (case, own)))
    {
        let report = checked_report(&Engine::cpu(), &format!("--offsets={offsets} {line}"));
        assert!(report.contains(way) || report.contains("portable"), "{line}: {report}");
    }
}

#[test]
fn a_source_that_goes_backward_is_loaded_in_long_runs() {
    for line in [
        "--strides=999x-1: 70x999",
        "--strides=999x3x-1: 70x333x3",
        "--strides=-999x-3x1: --dtag=acb 70x333x3",
    ] {
        for (engine, types) in cpus().iter().flat_map(|x| {
            ["--sdt=u8 --ddt=u8", "--sdt=s4 --ddt=f16", "--sdt=f32"].map(|own| (x, own))
        }) {
            let report = checked_report(engine, &format!("{types} {line}"));
            let bytes =
                report.split_once("load runs of ").and_then(|(_, rest)| rest.split(' ').next());
            assert!(
                bytes.is_some_and(|bytes| bytes.parse::<u32>().unwrap() >= 256),
                "{line}: {report}"
            );
        }
    }
}

#[test]
fn a_scale_for_each_column_of_a_tall_matrix_is_found_in_a_stage_of_its_own() {
    let stages = |dims: &str| {
        let line =
            format!("--sdt=bf16 --ddt=s8 --attr-scales=dst:per_dim_1 --quantize=scales {dims}");
        checked_report(&Engine::cpu(), &line).matches("boxes of").count()
    };
    assert_eq!([stages("9000x130"), stages("130x9000")], [4, 1]);
}

#[test]
fn nibbles_are_transposed_packed_where_all_bytes_are_whole() {
    let cases = [
        ("--dtag=ba 1030x2052", true),
        ("--dtag=ba --offsets=2:6 6x64", true),
        ("--stag=abcd --dtag=bdac 2x3x66x70", true),
        ("--dtag=BA64b16a 96x512", true),
        ("--strides=4x1:1x70 68x128", true),
        ("--dtag=ba --offsets=1:0 128x128", false),
        ("--dtag=ba --offsets=0:1 128x128", false),
        ("--strides=129x1:1x128 128x128", false),
        ("--strides=1x1:1x128 128x128", false),
        ("--strides=-128x1:1x128 128x128", false),
        ("--dtag=ba 127x128", false),
    ];
    for (engine, (line, is_packed)) in cpus().iter().flat_map(|engine| cases.map(|x| (engine, x))) {
        let report = checked_report(engine, &format!("--sdt=u4 --ddt=u4 {line}"));
        assert_eq!(report.contains("squares"), is_packed, "{line}: {report}");
    }
}

/// A source is read where it is only if it starts on a whole element.
#[test]
fn a_source_of_bytes_may_start_anywhere() {
    let (src, dst) = (desc(&[300, 500], F32, "ab"), desc(&[300, 500], S32, "ab"));
    let bytes = restride_tests::numbers(F32, 0..150_000);
    for (engine, skipped) in cpus().iter().flat_map(|engine| (0..4).map(move |x| (engine, x))) {
        let (shifted, mut values) = ([&[0; 4][..skipped], &bytes].concat(), vec![0; 150_000]);
        let reorder = Reorder::builder(&src, &dst).build(engine).unwrap();
        reorder.bind(&shifted[skipped..], &mut values).run(&engine.stream().unwrap()).unwrap();
        assert!(values.into_iter().eq(0..150_000), "{engine:?} from byte {skipped}");
    }
}

#[test]
fn groups_that_never_line_up_fall_to_the_reference() {
    let line = "--attr-scales=src:per_tensor:f32:1x1021+dst:per_tensor:f32:1x1019 1x1040399";
    let (case, engine) = (case(Driver::Reorder, line), Engine::cpu());
    let primitive = case.problem().unwrap().create(&engine, None).unwrap();
    assert_eq!(primitive.explain().implementation(), "ref:any");
    assert_eq!(Runner::new(&engine).unwrap().run(&case, Mode::Correctness).status, Status::Passed);
}

#[test]
fn an_unknown_instruction_set_is_refused() {
    assert_eq!(Engine::open("cpu:mmx").unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[cfg(unix)]
mod protected {
    use memmap2::MmapMut;
    use restride_bench::random_problem;

    use super::*;

    /// Larger than any system's page.
    const PAGE: usize = 1 << 16;

    /// Bytes that touch a protected page, at their end or else at their start.
    struct Fenced(MmapMut, std::ops::Range<usize>);

    impl Fenced {
        fn new(len: usize, at_end: bool) -> Self {
            let room = len.next_multiple_of(PAGE);
            let mut pages = MmapMut::map_anon(room + 2 * PAGE).unwrap();
            pages.fill(0x3c);
            for guard in [0, PAGE + room] {
                let page = pages[guard..].as_mut_ptr().cast();
                // SAFETY: the page is in the mapping, and is never accessed on purpose.
                assert_eq!(unsafe { libc::mprotect(page, PAGE, libc::PROT_NONE) }, 0);
            }
            let start = if at_end { PAGE + room - len } else { PAGE };
            Self(pages, start..start + len)
        }

        fn bytes(&mut self) -> &mut [u8] {
            &mut self.0[self.1.clone()]
        }
    }

    #[test]
    fn no_instruction_set_reaches_past_a_buffer() {
        let large = STRAIGHT_TRANSPOSES.into_iter().chain(STRAIGHT_SHUFFLES);
        let large = large.map(|line| case(Driver::Reorder, line).problem().unwrap());
        let problems = (0..400).map(|seed| random_problem(seed, 3000)).chain(large);
        for (number, problem) in problems.enumerate() {
            let at_end = number % 4 != 0;
            let parameters = problem.parameters().unwrap();
            let results = cpus().into_iter().map(|engine| {
                let fenced =
                    |desc: &restride::MemoryDesc| Fenced::new(desc.byte_range().end, at_end);
                let [mut srcs, mut dsts] =
                    [&problem.srcs, &problem.dsts].map(|x| Vec::from_iter(x.iter().map(fenced)));
                let mut values: Vec<_> = parameters.iter().map(|x| fenced(&x.desc)).collect();
                let mut binding = problem.create(&engine, None).unwrap().bind(
                    srcs.iter_mut().map(|src| &*src.bytes()),
                    dsts.iter_mut().map(|dst| dst.bytes()),
                );
                for (parameter, values) in parameters.iter().zip(&mut values) {
                    binding = binding.input(parameter.role, &*values.bytes());
                }
                binding.run(&engine.stream().unwrap()).unwrap();
                dsts.iter_mut().flat_map(|dst| dst.bytes().to_vec()).collect::<Vec<u8>>()
            });
            let results: Vec<_> = results.collect();
            assert!(results.iter().all(|result| *result == results[0]), "problem {number}");
        }
    }
}
