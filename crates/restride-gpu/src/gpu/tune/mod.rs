//! *Tuning* picks a kernel's tiling by timing candidates on the device, and not by the cost model
//! alone.
//!
//! It first times one tiling of each of the boxes that the cost model ranks best. Then it times the
//! other tilings of the fastest boxes. In the end it times the fastest few again, the *finalists*.
//! All tilings give the same bits.

mod stopwatch;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use restride_common::Result;
use restride_plan::{Piece, Plan, REFERENCE, Stage};
use restride_xpu::Engine;

use self::stopwatch::Stopwatch;
use super::launch::PlannedLaunch;
use crate::choice::SavedChoice;
use crate::form::Form;
use crate::general::worth_timing;
use crate::schedule::{self, Overhung, Tiling};

/// The time that tuning may take for all of a plan's kernels. Compilations and timings that have
/// begun by then are still finished.
const BUDGET: Duration = Duration::from_millis(1100);
/// The fraction of a kernel's tuning time that goes to trying different boxes.
const FRACTION_FOR_BOXES: f64 = 0.6;
const MOST_BOXES: usize = 48;
/// For how many of the fastest boxes the other tilings are tried.
const REFINED_BOXES: usize = 3;
/// How many tilings are timed again in the end, and how often.
const FINALISTS: usize = 4;
const FINAL_PASSES: usize = 3;
/// A kernel that takes no longer than this spends most of that time on being launched, which no
/// tiling shortens.
const LAUNCH_TIME: Duration = Duration::from_micros(10);
/// Another tiling replaces the cost model's only if it takes at most this fraction of the time. A
/// smaller gain may be noise.
const CLEAR_WIN: f64 = 0.993;
const MOST_COMPILING_THREADS: usize = 8;

/// A *contender* is a choice whose kernel has been compiled so that it can be timed.
pub(super) struct Contender {
    saved: SavedChoice,
    launch: PlannedLaunch,
}

impl Contender {
    /// The contender of a launch. None for the reference kernel, which is chosen only where no
    /// tiling is possible or the caller names it.
    pub(super) fn of(launch: PlannedLaunch) -> Option<Self> {
        let saved =
            launch.compiled.saved.clone().filter(|own| own.choice.implementation != REFERENCE)?;
        Some(Self { saved: SavedChoice { is_tuned: true, ..saved }, launch })
    }
}

struct Timed {
    contender: Contender,
    time: Duration,
}

/// Tunes the kernels of one plan.
pub(super) struct Tuner<'a> {
    engine: &'a Engine,
    stopwatch: Stopwatch<'a>,
    /// When the budget is used up. It is set when the first kernel is to be tuned.
    deadline: OnceLock<Instant>,
    time_for_each: Duration,
}

impl<'a> Tuner<'a> {
    pub(super) fn new(engine: &'a Engine, plan: &'a Plan) -> Self {
        // The budget is divided among the phases, since the stages of a phase share their kernels.
        // Phases with few points are not counted.
        let points = |phase: &[Stage]| -> i64 {
            phase.iter().flat_map(Stage::pieces).map(Piece::points).sum()
        };
        let most = plan.phases().map(points).max().unwrap_or(0);
        let large = plan.phases().filter(|phase| points(phase) >= most / 8).count().max(1);
        let (deadline, time_for_each) = (OnceLock::new(), BUDGET / large as u32);
        Self { engine, stopwatch: Stopwatch::new(engine, plan), deadline, time_for_each }
    }

    /// The fastest choice for a form, or None if the plan's time is used up. `usual` is the cost
    /// model's choice. `compile` makes a contender of a tiling, unless the tiling is declined.
    pub(super) fn fastest(
        &self,
        form: &Form,
        usual: Contender,
        compile: impl Fn(&Tiling) -> Option<Contender> + Sync,
    ) -> Result<Option<SavedChoice>> {
        let start = Instant::now();
        let deadline = *self.deadline.get_or_init(|| start + BUDGET);
        if start >= deadline {
            return Ok(None);
        }
        let time = self.stopwatch.time(&usual.launch)?;
        if time <= LAUNCH_TIME {
            return Ok(Some(usual.saved));
        }
        let (overhung, info) = (Overhung::new(form), self.engine.info());
        let allowed = self.time_for_each.min(deadline - start);
        let mut timed = vec![Timed { contender: usual, time }];
        let boxes = worth_timing(form, info, MOST_BOXES);
        self.add_timed(&mut timed, boxes, start + allowed.mul_f64(FRACTION_FOR_BOXES), &compile)?;

        let fastest_first = ranking(&timed).into_iter().filter_map(|at| timed[at].tiling());
        let others = fastest_first
            .take(REFINED_BOXES)
            .flat_map(|tiling| schedule::others_of_its_box(&overhung.form, tiling, info));
        let others = others.collect();
        self.add_timed(&mut timed, others, start + allowed, &compile)?;

        let winner = self.time_finalists(&mut timed)?;
        let [usual_time, time] = [0, winner].map(|at| timed[at].time);
        tracing::info!("timed {} tilings: {time:.1?} against {usual_time:.1?}", timed.len());
        Ok(Some(timed.swap_remove(winner).contender.saved))
    }

    /// Compiles and times those of the tilings that are new, in order and until `end`.
    fn add_timed(
        &self,
        timed: &mut Vec<Timed>,
        mut tilings: Vec<Tiling>,
        end: Instant,
        compile: &(impl Fn(&Tiling) -> Option<Contender> + Sync),
    ) -> Result<()> {
        tilings.retain(|tiling| timed.iter().all(|known| known.tiling() != Some(tiling)));
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let is_in_time = || Instant::now() < end;
        // Loading a kernel disturbs the device, so none is compiled while another is timed.
        for some in tilings.chunks(threads.min(MOST_COMPILING_THREADS)).take_while(|_| is_in_time())
        {
            let contenders: Vec<Contender> = std::thread::scope(|scope| {
                let compiling = Vec::from_iter(some.iter().map(|own| scope.spawn(|| compile(own))));
                compiling.into_iter().filter_map(|own| own.join().expect("a compiler")).collect()
            });
            for contender in contenders {
                timed.push(Timed { time: self.stopwatch.time(&contender.launch)?, contender });
            }
        }
        Ok(())
    }

    /// Times the finalists and the cost model's choice again, in turns, and gives the winner's
    /// position in `timed`. The cost model's choice is at position 0.
    fn time_finalists(&self, timed: &mut [Timed]) -> Result<usize> {
        let mut finalists = ranking(timed);
        finalists.retain(|&at| at != 0);
        finalists.truncate(FINALISTS);
        finalists.push(0);
        // The fastest of many timings owe some of their speed to luck, so the finalists' first
        // times do not count.
        finalists.iter().for_each(|&at| timed[at].time = Duration::MAX);
        for &at in finalists.iter().cycle().take(FINAL_PASSES * finalists.len()) {
            timed[at].time = timed[at].time.min(self.stopwatch.time(&timed[at].contender.launch)?);
        }
        let wins = |&at: &usize| timed[at].time < timed[0].time.mul_f64(CLEAR_WIN);
        Ok(finalists.into_iter().filter(wins).min_by_key(|&at| timed[at].time).unwrap_or(0))
    }
}

impl Timed {
    fn tiling(&self) -> Option<&Tiling> {
        self.contender.saved.choice.tiling.as_ref()
    }
}

/// The positions in `timed`, sorted so that the fastest contender comes first.
fn ranking(timed: &[Timed]) -> Vec<usize> {
    let mut positions = Vec::from_iter(0..timed.len());
    positions.sort_unstable_by_key(|&at| timed[at].time);
    positions
}
