//! Reorders between engines.

use restride::DataType::{Bf16, F32, F64, S8};
use restride::{Attributes, Binary, Engine, MemoryDesc, PostOp, Reorder, Result, Scale};
use restride_bench::{Crossing, Mode, Runner, Scenario, Status, random_problem};
use restride_tests::{engines, has_driver, has_f64, numbers, share};

use crate::desc;

fn check_both_ways(runner: &mut Runner, mut problem: Scenario) {
    for crossing in [Crossing::ToDevice, Crossing::ToHost] {
        problem.crossing = Some(crossing);
        let outcome = runner.run_problem(&problem, None, Mode::Correctness);
        assert_eq!(outcome.status, Status::Passed, "{problem:?}: {:?}", outcome.reason);
    }
}

#[test]
fn either_side_may_stay_on_the_host() -> Result<()> {
    for engine in engines().into_iter().filter(has_f64) {
        let mut runner = Runner::new(&engine)?;
        for seed in share(&engine, 0..if has_driver(&engine) { 8 } else { 80 }) {
            check_both_ways(&mut runner, random_problem(seed, 2000));
        }
    }
    Ok(())
}

#[test]
fn large_tensors_travel_in_slices_with_their_parameters() -> Result<()> {
    let (dims, mut attributes) = ([1003, 70, 64], Attributes::default());
    attributes.dst_scale = Some(Scale::per_group(&[(0, 24), (2, 1)]));
    attributes.post_ops =
        vec![PostOp::sum(0.5), PostOp::Binary(Binary::Add, desc(&[1003, 1, 1], F32, "abc"))];
    let with_gaps = MemoryDesc::with_strides(&dims, F64, &[70 * 65 + 3, 65, 1], 5)?;
    let problems = [
        Scenario::reorder(desc(&dims, F64, "Abc16a"), with_gaps, attributes),
        Scenario::reorder(
            desc(&dims, F64, "abc"),
            desc(&dims, F64, "Bac8b"),
            Attributes::default(),
        ),
    ];
    let mut drivers = engines();
    drivers.retain(|engine| has_driver(engine) && has_f64(engine));
    // The interpreter is slow at this size, so it only stands in.
    if drivers.is_empty() {
        drivers.push(Engine::open("interp")?);
    }
    for engine in &drivers {
        let mut runner = Runner::new(engine)?;
        problems.iter().for_each(|problem| check_both_ways(&mut runner, problem.clone()));
    }
    Ok(())
}

#[test]
fn any_engine_can_reorder_between_two_others() -> Result<()> {
    let (from, to, mut all) = (desc(&[2, 3], Bf16, "ab"), desc(&[2, 3], S8, "ba"), engines());
    all.push(Engine::open("interp:bmg")?);
    for worker in &all {
        let reorder = Reorder::builder(&from, &to).build(worker)?;
        for (src_engine, dst_engine) in
            all.iter().flat_map(|src| all.iter().map(move |dst| (src, dst)))
        {
            let (src, mut dst) =
                (src_engine.stream()?.upload(&from, &numbers(Bf16, 1..7))?, dst_engine.alloc(&to)?);
            reorder.bind(&src, &mut dst).run(&worker.stream()?)?;
            assert_eq!(
                dst_engine.stream()?.read::<i8>(&dst)?,
                [1, 4, 2, 5, 3, 6],
                "{src_engine:?} {worker:?} {dst_engine:?}"
            );
        }
    }
    Ok(())
}
