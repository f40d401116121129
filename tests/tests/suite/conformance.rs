//! Random problems against the reference, and planted faults that the comparison must catch.

use restride::DataType::{F32, U4, U8};
use restride::{Attributes, Engine, MemoryDesc, Operation, Result};
use restride_bench::{Driver, Mode, Rng, Runner, Scenario, Status, Trial, Values};
use restride_tests::{compiles_slowly, conformance, conformance_of, engines, has_driver, share};

use crate::{case, desc};

#[test]
fn random_problems_give_the_references_bits_on_every_implementation() {
    for (at, engine) in (0..).zip(engines()) {
        let runs = match &engine {
            engine if compiles_slowly(engine) => [(36, 3000), (2, 100_000)],
            engine if has_driver(engine) => [(60, 3000), (3, 100_000)],
            engine if engine.runtime().is_some() => [(160, 6000), (6, 200_000)],
            _ => [(400, 6000), (15, 200_000)],
        };
        for (count, points) in runs {
            let first = at * 1000 + points as u64;
            let seeds = share(&engine, first..first + count);
            let count = seeds.len();
            let accepted = conformance(&engine, seeds, points)
                .unwrap_or_else(|failures| panic!("{engine:?}\n{failures}"));
            assert_eq!(
                ["ref:any", "lacks f64"]
                    .iter()
                    .filter_map(|name| accepted.get(name))
                    .sum::<usize>(),
                count
            );
            // The Xe implementations take few random problems, and have tests of their own.
            let missed = engine
                .implementations()
                .into_iter()
                .find(|name| !name.starts_with("xe:") && !accepted.contains_key(name));
            assert!(count < 30 || missed.is_none(), "{engine:?} {accepted:?}");
        }
    }
}

/// These divide a 64-bit index by 3 and then take the quotient's lowest bit. NVIDIA's Vulkan driver gets that
/// wrong if it can see the mask.
#[test]
fn blocks_of_two_around_blocks_of_three_give_the_references_bits() {
    for engine in engines() {
        for (seed, points) in [(810_207, 6000), (821_152, 6000), (830_776, 1500)] {
            conformance(&engine, [seed], points)
                .unwrap_or_else(|failures| panic!("{engine:?}\n{failures}"));
        }
    }
}

/// Shapes that random ones seldom hit: many boxes, skewed stores, tables and several launches.
#[test]
fn each_schedule_passes_on_the_shapes_that_it_is_for() {
    let many = |count: usize, shape: &dyn Fn(usize) -> String| {
        (0..count).map(shape).collect::<Vec<_>>().join(":")
    };
    let cases = [
        (Driver::Reorder, "stream", "--sdt=f32 --ddt=bf16 --dtag=bac 9x31x200".to_owned()),
        (Driver::Reorder, "stream", "--sdt=u8 --ddt=u8 --strides=:9001x1 5x8999".into()),
        (Driver::Reorder, "tile", "--sdt=f16 --ddt=f16 --dtag=acdb 3x272x7x7".into()),
        (Driver::Reorder, "tile", "--sdt=u4 --ddt=u4 --dtag=ba 320x576".into()),
        (
            Driver::Reorder,
            "tile",
            "--sdt=bf16 --ddt=s4 --dtag=BA32b16a --attr-scales=dst:per_tensor:f16:1x128 80x640"
                .into(),
        ),
        (Driver::Reorder, "stage", "--sdt=bf16 --ddt=bf16 --dtag=ba 1031x259".into()),
        (Driver::Reorder, "gather", "--strides=600x2:900x3 70x300".into()),
        // NVIDIA's Vulkan driver read each byte's second element at the place of its first.
        (
            Driver::Reorder,
            "ref:any",
            "--impl=ref:any --sdt=s8 --ddt=s4 --stag=BA4b2b3a --strides=:209x1 4x201".into(),
        ),
        // Mesa widened these integers to f64 without rounding them to f32 first.
        (Driver::Reorder, "stream", "--sdt=s32 --attr-scales=src:per_tensor 64x64".into()),
        (Driver::Concat, "stage", "--sdt=f16 --stag=acb 3x4x400:3x1x400:3x80x400".into()),
        (
            Driver::Concat,
            "stage",
            format!("--sdt=u8 {}", many(40, &|at| format!("300x{}", 1 + at * at % 7))),
        ),
        (Driver::Concat, "stream", format!("37x13:{}", many(26, &|_| "37x128".into()))),
        (
            Driver::Concat,
            "stream",
            format!("--axis=0 {}", many(300, &|at| format!("{}x24", 1 + at % 5))),
        ),
    ];
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let mut runner = Runner::new(engine).unwrap();
        for (driver, implementation, line) in &cases {
            let case = case(*driver, line);
            let outcome = runner.run(&case, Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {:?}", outcome.reason);
            if engine.device().engine_name() == "interp" {
                assert_eq!(outcome.implementation.as_deref(), Some(*implementation), "{line}");
            }
        }
    }
}

/// The planner gives many parts the digits of the widest, also those that have no such blocks.
#[test]
fn many_parts_in_plain_and_blocked_layouts() {
    let problem = |seed| {
        let mut rng = Rng::new(seed);
        let (ty, rows) = (rng.pick(&[U4, U4, U8, F32]), 2 + rng.below(9));
        let tags = ["ab", "ba", rng.pick(&["aB4b", "Ab2a", "AB4a2b", "BA3b3a", "AB2b2a2b"])];
        let widths = Vec::from_iter((0..5 + rng.below(3)).map(|_| 1 + rng.below(12)));
        let mut tensor = |width| desc(&[rows, width], ty, rng.pick(&tags));
        let whole = vec![tensor(widths.iter().sum())];
        let parts = widths.into_iter().map(tensor).collect();
        match seed % 3 {
            0 => Scenario::new(Operation::Concat { axis: 1, scales: Vec::new() }, parts, whole),
            _ => Scenario::new(Operation::Split { axis: 1, scales: Vec::new() }, whole, parts),
        }
    };
    for engine in engines() {
        let seeds = share(&engine, 0..if has_driver(&engine) { 2 } else { 40 });
        if let Err(failures) = conformance_of(&engine, seeds, problem) {
            panic!("{engine:?}\n{failures}");
        }
    }
}

#[test]
fn a_reorder_or_a_small_concat_is_one_launch_with_its_padding() -> Result<()> {
    let engine = Engine::open("interp")?;
    let lines = [
        (Driver::Reorder, "--ddt=f16 --dtag=aBcd16b 1x3x224x224"),
        (Driver::Concat, "--stag=abc:acb:aBc4b --dtag=aBc16b 2x5x9:2x7x9:2x6x9"),
        // A part of a single block has fewer digits on both axes.
        (Driver::Concat, "--stag=AB16a16b --dtag=ab 40x5:40x49:40x16:40x33:40x3:40x64:40x8"),
        (Driver::Concat, "--stag=ab --dtag=AB4a8b 9x5:9x49:9x8:9x33:9x3:9x64:9x8"),
    ];
    for (driver, line) in lines {
        let case = case(driver, line);
        assert_eq!(case.create(&engine)?.explain().launches().len(), 1, "{line}");
        let outcome = Runner::new(&engine)?.run(&case, Mode::Correctness);
        assert_eq!(outcome.status, Status::Passed, "{line}: {outcome:?}");
    }
    Ok(())
}

#[test]
fn the_comparison_catches_one_wrong_bit_anywhere() -> Result<()> {
    let dsts = [
        desc(&[3, 5], F32, "aB4b"),
        MemoryDesc::with_strides(&[3, 5], U4, &[7, 1], 1)?,
        desc(&[3, 5], U4, "ba"),
    ];
    for (engine, dst) in
        engines().iter().flat_map(|engine| dsts.iter().map(move |dst| (engine, dst)))
    {
        let (stream, mut scratch) = (engine.stream()?, Vec::new());
        let problem = Scenario::reorder(
            desc(&[3, 5], dst.data_type(), "ab"),
            dst.clone(),
            Attributes::default(),
        );
        let trial = Trial::new(problem.guarded()?, &stream, 1, Values::Odd)?;
        assert!(trial.check(None, &mut scratch)?.is_some(), "garbage passed");
        trial.bind(&trial.create(engine, None)?).run(&stream)?;
        assert_eq!(trial.check(None, &mut scratch)?, None);

        let mut buffer = trial.buffers()[1][0].clone();
        for (at, &byte) in stream.read::<u8>(&buffer)?.iter().enumerate() {
            for bit in [0x01, 0x10] {
                stream.write(&mut buffer, at, &[byte ^ bit])?;
                assert!(trial.check(None, &mut scratch)?.is_some(), "{dst}: byte {at} passed");
            }
            stream.write(&mut buffer, at, &[byte])?;
        }
    }
    Ok(())
}
