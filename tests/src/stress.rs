//! Mixed operations from threads that share an engine, its primitives and some buffers.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use restride::{Bound, Engine, Primitive, Stream};
use restride_bench::{Rng, Trial, Values, random_problem, random_quantize};

use crate::unless_declined;

const THREADS: usize = 8;
const POINTS: usize = 400;

/// What all threads share of a problem.
struct Shared {
    primitive: Primitive,
    trial: Trial,
    bound: Bound,
}

/// An engine with some problems.
pub struct Stress {
    stream: Stream,
    problems: Vec<Shared>,
}

fn check(trial: &Trial) -> Result<()> {
    match trial.check(None, &mut Vec::new())? {
        Some(mismatch) => bail!("{mismatch} in {:?}", trial.problem()),
        None => Ok(()),
    }
}

impl Stress {
    /// Takes this many of the random problems that the engine accepts, and that any number of runs
    /// leave with the same result.
    pub fn new(engine: &Engine, count: usize) -> Result<Self> {
        let stream = engine.stream()?;
        let all = (0..).map(|seed| {
            [random_problem, random_quantize][usize::from(seed % 5 == 2)](seed, POINTS)
        });
        let repeatable = all.filter(|x| !x.accumulates() && x.crossing.is_none());
        let mut problems = Vec::new();
        // An engine declines only the few problems whose types it lacks.
        for problem in repeatable.take(2 * count) {
            let problem = problem.guarded()?;
            let Some(primitive) = unless_declined(problem.create(engine, None))? else { continue };
            let trial = Trial::new(problem, &stream, 0, Values::Odd)?;
            let bound = trial.bind(&primitive).prepare()?;
            problems.push(Shared { primitive, trial, bound });
            if problems.len() == count {
                return Ok(Self { problems, stream });
            }
        }
        bail!("{engine:?} accepts only {} of {} problems", problems.len(), 2 * count)
    }

    /// Does the operations with these seeds on eight threads.
    pub fn run(&self, seeds: Range<u64>) -> Result<()> {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|thread| {
                let mut own = seeds.clone().skip(thread).step_by(THREADS);
                scope.spawn(move || {
                    let stream = self.stream.engine().stream()?;
                    own.try_for_each(|x| {
                        self.operate(x, &stream).with_context(|| format!("seed {x}"))
                    })
                })
            }));
            threads.into_iter().try_for_each(|x| x.join().ok().context("a thread panicked")?)
        })
    }

    fn operate(&self, seed: u64, own: &Stream) -> Result<()> {
        let (mut rng, engine) = (Rng::new(seed), own.engine());
        let shared = &self.problems[rng.below(self.problems.len())];
        let stream = match rng.below(4) {
            0 => engine.stream()?,
            1 => self.stream.clone(),
            _ => own.clone(),
        };
        if rng.one_in(4) {
            shared.bound.run(&stream)?;
            drop(stream);
            return check(&shared.trial);
        }
        let primitive = match rng.one_in(4) {
            true => shared.trial.problem().create(engine, None)?,
            false => shared.primitive.clone(),
        };
        // Its result is read through another stream than the one that writes it.
        let trial = Trial::new(shared.trial.problem().clone(), own, seed, Values::Odd)?;
        trial.bind(&primitive).run(&stream)?;
        drop(primitive);
        if rng.one_in(3) {
            drop(trial);
            return Ok(());
        }
        drop(stream);
        check(&trial)
    }
}
