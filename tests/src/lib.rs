//! One conformance suite for all of restride's engines. The tests are in `tests/`.

use std::collections::BTreeMap;
use std::ops::Range;

use restride::Engine;
use restride_bench::{Mode, Runner, Status, random_problem};

/// Runs random problems on every implementation that accepts them, and gives how many each took.
/// The error lists what failed.
pub fn conformance(
    engine: &Engine,
    seeds: Range<u64>,
    points: usize,
) -> Result<BTreeMap<&'static str, usize>, String> {
    let mut runner = Runner::new(engine).map_err(|error| error.to_string())?;
    let (mut accepted, mut failures) = (BTreeMap::new(), Vec::new());
    for seed in seeds {
        let problem = random_problem(seed, points);
        for name in engine.implementations() {
            let outcome = runner.run_problem(&problem, Some(name), Mode::Correctness);
            match outcome.status {
                Status::Passed => *accepted.entry(name).or_default() += 1,
                Status::Unimplemented if name != "ref:any" => {}
                _ => {
                    let reason = outcome.reason.unwrap_or_default();
                    let sides = [&problem.srcs, &problem.dsts]
                        .map(|descs| descs.iter().map(ToString::to_string).collect::<Vec<_>>());
                    failures.push(format!(
                        "seed {seed} on {name}: {reason}\n  {sides:?}\n  {:?}",
                        problem.operation
                    ));
                }
            }
        }
    }
    if failures.is_empty() { Ok(accepted) } else { Err(failures.join("\n")) }
}
