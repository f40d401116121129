//! Runs cases on an engine.

use std::time::Instant;

use restride::{Engine, MemoryDesc, Result, Stream};

use crate::limit::limit_us;
use crate::report::{Outcome, Status};
use crate::timing::time;
use crate::{Case, Scenario, Trial, Values};

/// How many elements of a timed output are checked.
const SAMPLE: usize = 1 << 17;

/// What is done with a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Compares every byte of the destination, and guard bytes around it, with the reference.
    Correctness,
    /// Times it, and compares a sample of the timed output.
    Performance,
    /// Times it, and compares all of the timed output.
    Both,
}

/// Runs cases on one engine.
pub struct Runner {
    stream: Stream,
    scratch: Vec<u8>,
}

impl Runner {
    /// A runner with a stream of its own.
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self { stream: engine.stream()?, scratch: Vec::new() })
    }

    /// Runs a case in benchdnn's syntax.
    pub fn run(&mut self, case: &Case, mode: Mode) -> Outcome {
        let mut outcome = Outcome::passed();
        let engine = self.stream.engine().clone();
        let result = case.problem().and_then(|problem| {
            case.first_accepted(&engine, |name| self.attempt(&problem, name, mode, &mut outcome))
        });
        outcome.after(result)
    }

    /// Runs a problem, with only the implementation named if there is one.
    pub fn run_problem(
        &mut self,
        problem: &Scenario,
        implementation: Option<&str>,
        mode: Mode,
    ) -> Outcome {
        let mut outcome = Outcome::passed();
        let result = self.attempt(problem, implementation, mode, &mut outcome);
        outcome.after(result)
    }

    fn attempt(
        &mut self,
        problem: &Scenario,
        implementation: Option<&str>,
        mode: Mode,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let (stream, bytes) = (&self.stream, problem.bytes()?);
        outcome.bytes = Some(bytes);
        if let Some(reason) = too_large(problem, stream.engine())? {
            outcome.end(Status::Skipped, reason);
            return Ok(());
        }
        let (placed, values) = match mode {
            Mode::Correctness => (problem.clone().guarded()?, Values::Odd),
            Mode::Performance | Mode::Both => (problem.clone(), Values::Ordinary),
        };
        let trial = Trial::new(placed, stream, bytes as u64, values)?;
        let start = Instant::now();
        let primitive = trial.create(stream.engine(), implementation)?;
        outcome.create_ms = Some(start.elapsed().as_secs_f64() * 1e3);
        outcome.implementation = Some(primitive.explain().implementation());
        let bound =
            problem.crossing.is_none().then(|| trial.bind(&primitive).prepare()).transpose()?;
        let run = || {
            bound
                .as_ref()
                .map_or_else(|| trial.bind(&primitive).run(stream), |bound| bound.run(stream))
        };
        if mode != Mode::Correctness {
            outcome.time_us = Some(time(stream, run)?);
        }
        let ran = match mode {
            Mode::Correctness => run(),
            // The timed runs added up, and the reference knows the result of one.
            _ if problem.accumulates() => trial.reset().and_then(|()| run()),
            _ => Ok(()),
        };
        let sample = (mode == Mode::Performance).then_some(SAMPLE);
        if let Some(mismatch) = trial.check_run(ran, sample, &mut self.scratch)? {
            outcome.end(Status::Failed, mismatch);
        }
        drop((bound, trial));
        // The copy is timed anew for each case, because a shared machine's speed drifts.
        if let Some(time_us) = outcome.time_us.filter(|_| bytes > 1) {
            outcome.copy_us = Some(limit_us(stream, bytes, time_us)?);
        }
        Ok(())
    }
}

/// Why a problem does not fit, if it does not. A host that overcommits would only say so by
/// killing the process.
fn too_large(problem: &Scenario, engine: &Engine) -> Result<Option<String>> {
    let size = |desc: &MemoryDesc| desc.byte_range().end as u64;
    let (device, mut sizes, mut read_back) = (engine.device(), Vec::new(), 0);
    for item in problem.each_item() {
        sizes.extend(item.srcs.iter().chain(&item.dsts).map(size));
        sizes.extend(item.parameters()?.iter().map(|parameter| size(&parameter.desc)));
        read_back = item.dsts.iter().map(size).fold(0, u64::saturating_add).max(read_back);
    }
    let held = sizes.iter().copied().fold(0, u64::saturating_add);
    let on_host = if device.is_gpu() { read_back } else { held.saturating_add(read_back) };
    let limits = [
        (
            sizes.into_iter().max().unwrap_or(0),
            device.max_buffer_bytes(),
            "device's largest buffer",
        ),
        (held, device.memory_bytes(), "device"),
        (on_host, free_host_bytes(), "host"),
    ];
    Ok(limits.into_iter().find_map(|(needed, limit, place)| {
        limit
            .filter(|&limit| needed > limit)
            .map(|limit| format!("it needs {needed} bytes, and the {place} has {limit}"))
    }))
}

fn free_host_bytes() -> Option<u64> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runner").finish_non_exhaustive()
    }
}
