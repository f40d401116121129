//! The sums of a destination's codes, on every engine.

use restride::DataType::{F32, S8, S32};
use restride::{Compensation, Engine, ErrorKind, MemoryDesc, Operation, Reorder, Result};
use restride_bench::{Driver, Mode, Rng, Runner, Scenario, Status, random_problem};
use restride_tests::{compiles_slowly, conformance_of, engines, heavy_share};

use crate::{case, desc};

#[test]
fn the_sums_can_follow_the_weights_in_one_buffer_as_onednn_has_them() -> Result<()> {
    let (src, weights) = (desc(&[3, 2], F32, "ab"), desc(&[3, 2], S8, "Ab4a"));
    let after = |words| MemoryDesc::row_major(&[4, 1], S32)?.shifted(words);
    for engine in engines() {
        let builder = Reorder::builder(&src, &weights).compensation(Compensation::s8s8(&after(2)?));
        let reorder = builder.compensation(Compensation::zero_point(&after(6)?)).build(&engine)?;
        let stream = engine.stream()?;
        let (values, all) = (
            stream.upload_slice(&[1f32, 2.0, -300.0, 0.5, 7.0, 300.0])?,
            stream.upload_slice(&[0xffu8; 40])?,
        );
        let binding = reorder.bind(&values, &mut all.clone()).compensation(0, &mut all.clone());
        let bound = binding.compensation(1, &mut all.clone()).prepare()?;
        // A second run must not add to the first one's sums.
        bound.run(&stream).and_then(|()| bound.run(&stream))?;
        let sums = &stream.read::<i32>(&all)?[2..];
        assert_eq!(sums, [-384, 16384, -17152, 0, -3, 128, -134, 0], "{engine:?}");
    }
    Ok(())
}

/// A random reorder to a narrow integer, with sums over random dims.
fn random_compensated(seed: u64) -> Scenario {
    let mut rng = Rng::new(seed);
    loop {
        let mut problem = random_problem(rng.bits(), 5000);
        let dst = problem.dsts[0].clone();
        let is_narrow = ["s8", "u8", "s4", "u4"].contains(&dst.data_type().name());
        let (Operation::Reorder(attributes), true) = (&mut problem.operation, is_narrow) else {
            continue;
        };
        for _ in 0..1 + rng.below(2) {
            let size = |dim: usize| rng.pick(&[1, 1, dst.dims()[dim], dst.padded_dims()[dim]]);
            let sums =
                MemoryDesc::row_major(&Vec::from_iter((0..dst.rank()).map(size)), S32).unwrap();
            attributes
                .compensations
                .push(Compensation::new(&sums, rng.pick(&[-128, -1, i32::MAX])));
        }
        return problem;
    }
}

#[test]
fn random_sums_match_the_reference() {
    for engine in engines() {
        let seeds = heavy_share(&engine, if compiles_slowly(&engine) { 0..6 } else { 0..30 });
        conformance_of(&engine, seeds, random_compensated)
            .unwrap_or_else(|failures| panic!("{engine:?} {failures}"));
    }
}

#[test]
fn sums_over_many_boxes_match_the_reference() -> Result<()> {
    let lines = [
        "--ddt=s8 --dtag=ABx4b16a4b --oflag=s8s8_comp:1+zp_comp:1 40x70x3x3",
        "--ddt=u8 --oflag=zp_comp:2 --cross-engine=gpu2cpu 700x130",
        "--sdt=s8 --ddt=s4 --oflag=s8s8_comp:0 90001",
    ];
    for engine in engines() {
        for line in lines {
            let outcome =
                Runner::new(&engine)?.run(&case(Driver::Reorder, line), Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {:?}", outcome.reason);
        }
    }
    Ok(())
}

#[test]
fn sums_that_do_not_fit_the_destination_are_refused() {
    let kind = |dst, sums: MemoryDesc| {
        let builder = Reorder::builder(&desc(&[3, 2], F32, "ab"), &desc(&[3, 2], dst, "ab"));
        builder.compensation(Compensation::s8s8(&sums)).build(&Engine::cpu()).unwrap_err().kind()
    };
    assert_eq!(kind(F32, desc(&[3, 1], S32, "ab")), ErrorKind::TypeMismatch);
    assert_eq!(kind(S8, desc(&[3, 1], F32, "ab")), ErrorKind::TypeMismatch);
    assert_eq!(kind(S8, desc(&[2, 1], S32, "ab")), ErrorKind::DimsMismatch);
    assert_eq!(kind(S8, desc(&[3], S32, "a")), ErrorKind::DimsMismatch);
}
