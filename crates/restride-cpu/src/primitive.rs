//! A plan with a schedule for each of its stages.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use restride_common::{Error, ErrorKind, Result};
use restride_cpu_kernels::{SharedBytes, Simd};
use restride_plan::{BufferFacts, Plan, Refusal, Stage, implementations_to_try};
use smallvec::SmallVec;

use crate::memory::Memory;
use crate::run;
use crate::schedule::{Gaps, Schedule, Volume, implementations};
use crate::threads::share_until;

/// A list with inline room for the buffers of most plans, so that executing those plans allocates
/// nothing.
type Several<T> = SmallVec<[T; 8]>;

/// The choices that a caller has when it creates a [`Primitive`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The instruction set.
    pub simd: Simd,
    /// The only implementation to try for the main stage.
    pub implementation: Option<&'a str>,
}

/// A plan that is ready to run.
pub struct Primitive {
    plan: Arc<Plan>,
    simd: Simd,
    /// One for each of the plan's stages.
    stages: Vec<Schedules>,
}

/// The two schedules that a stage can have. Each execution picks one by the kinds of its memories.
struct Schedules {
    /// The schedule whose loads may also read the short gaps between a source's elements.
    usual: Schedule,
    /// The schedule whose loads read only elements. It is made for the first execution in which the
    /// usual schedule would read the gaps of a [`Memory::Gapped`].
    exact: OnceLock<Result<Box<Schedule>>>,
}

impl Primitive {
    /// Schedules each stage with the first implementation that accepts it. If the options name an
    /// implementation, the main stage must use that one.
    pub fn new(plan: Arc<Plan>, Options { simd, implementation }: Options<'_>) -> Result<Self> {
        // An unknown name is an error even if there is no stage.
        implementations_to_try(&implementations(), |name| name, implementation)?;
        let schedule = |stage| {
            let named = plan.implementation_for(stage, implementation);
            let usual = Schedule::new(stage, simd, Gaps::Loaded, named)?;
            run::reserve(&usual);
            Ok(Schedules { usual, exact: OnceLock::new() })
        };
        let stages = plan.stages().iter().map(schedule).collect::<Result<_>>()?;
        Ok(Self { plan, simd, stages })
    }

    /// The plan that this primitive executes.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn main_schedule(&self) -> Option<&Schedule> {
        let main = self.plan.stages().iter().position(|stage| self.plan.is_main(stage))?;
        Some(&self.stages[main].usual)
    }

    /// The implementation that runs its main stage. An empty tensor needs none.
    pub fn implementation(&self) -> Option<&'static str> {
        self.main_schedule().map(|schedule| schedule.implementation)
    }

    /// Why earlier implementations declined its main stage.
    pub fn refusals(&self) -> &[Refusal] {
        self.main_schedule().map_or(&[], |schedule| &schedule.refusals)
    }

    /// Lines of text that say how the boxes of each stage are run. There is one line for each use
    /// of a region, so a region that several parts of a concat or a split share is listed once for
    /// each of them. A stage that the reference implementation runs has no line.
    pub fn schedules(&self) -> Vec<String> {
        let regions = self.stages.iter().flat_map(|stage| &stage.usual.regions);
        let placed = regions.flat_map(|regions| regions.each_placed());
        placed.map(|placed| format!("{}: {}", self.simd.name(), placed.region)).collect()
    }

    /// Checks the arguments and runs the plan. For each of the plan's buffers, `buffers` has the
    /// position in `memories` of the memory that holds it. `scalars` has the bits of the plan's
    /// scalars.
    pub fn run(
        &self,
        memories: &mut [Memory<'_>],
        buffers: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        self.run_until(memories, buffers, scalars, &|| false)
    }

    /// As [`Self::run`]. During long work, the calling thread often asks `should_stop`. Once that
    /// returns true, the execution fails with [`ErrorKind::Cancelled`], and leaves its destinations
    /// partly written.
    pub fn run_until(
        &self,
        memories: &mut [Memory<'_>],
        buffers: &[usize],
        scalars: &[u64],
        should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        // Both lists are filled in place. Building one elsewhere and moving it here would copy its
        // inline storage, which measurably slows a tiny execution.
        let (mut given, mut by_buffer) = (Several::new(), Several::new());
        for memory in memories {
            given.push(memory.shared());
        }
        self.check_memories(&given, buffers)?;
        for &identity in buffers {
            by_buffer.push(given[identity]);
        }
        let memories = &by_buffer[..];
        self.plan.check_scalars(scalars)?;
        // All that can fail is done first, so that an error leaves the destinations as they were.
        for (stage, schedules) in self.plan.stages().iter().zip(&self.stages) {
            let schedule = self.schedule_for(stage, schedules, memories)?;
            // SAFETY: the memories are borrowed for this call, and hold the plan's elements.
            unsafe { run::check_indices(stage, schedule, memories) }?;
        }
        let is_stopped = Cell::new(false);
        let should_stop = || {
            is_stopped.set(is_stopped.get() || should_stop());
            is_stopped.get()
        };
        let mut first = 0;
        for phase in self.plan.phases() {
            // SAFETY: `check_memories` has shown that the memories hold the plan's elements, and
            // that no written byte belongs to two buffers.
            unsafe {
                self.run_phase(phase, &self.stages[first..], memories, scalars, &should_stop)
            };
            if is_stopped.get() {
                let (problem, fix) =
                    ("was interrupted", "run it again to write all of its destinations");
                return Err(Error::new(ErrorKind::Cancelled, self.plan.operation(), problem, fix));
            }
            first += phase.len();
        }
        Ok(())
    }

    /// Runs a phase's stages, whose schedules are at the start of `schedules`. A small stage is not
    /// worth dividing among threads, so if the small stages are large enough together, each thread
    /// takes some of them whole.
    ///
    /// # Safety
    ///
    /// The memories are borrowed, and have passed the plan's checks and [`Self::schedule_for`].
    unsafe fn run_phase(
        &self,
        phase: &[Stage],
        schedules: &[Schedules],
        memories: &[SharedBytes<'_>],
        scalars: &[u64],
        should_stop: &dyn Fn() -> bool,
    ) {
        let schedule = |at: usize| {
            self.schedule_for(&phase[at], &schedules[at], memories).expect("it was made before")
        };
        // SAFETY: the caller vouches for the memories, and the schedule reads no gaps of a gapped
        // memory. Stages of one phase share no written element. A stage runs alone if it reads gaps
        // that another stage may write.
        let run_until = |at: usize, should_stop: &dyn Fn() -> bool| unsafe {
            run::stage(&phase[at], schedule(at), memories, scalars, should_stop)
        };
        let run = |at: usize| run_until(at, should_stop);
        if phase.len() == 1 {
            return run(0);
        }
        let is_shared = |&at: &usize| {
            schedule(at).setting.volume == Volume::Small
                && !schedule(at).loads_gaps_of(|buffer| memories[buffer].is_writable())
        };
        if Volume::of((0..phase.len()).filter(is_shared).map(|at| &phase[at])) == Volume::Small {
            return (0..phase.len()).for_each(run);
        }
        share_until(phase.len(), should_stop, |numbers| {
            numbers.filter(is_shared).for_each(|at| run_until(at, &|| false));
        });
        (0..phase.len()).filter(|at| !is_shared(at)).for_each(run);
    }

    /// Checks the memories against the plan. `buffers` has the position of each buffer's memory.
    fn check_memories(&self, memories: &[SharedBytes<'_>], buffers: &[usize]) -> Result<()> {
        let mut facts = Several::new();
        for &identity in buffers {
            let len = memories.get(identity).map_or(0, |memory| memory.size_in_bytes() as u64);
            facts.push(BufferFacts { identity, len });
        }
        self.plan.check_buffers(&facts)?;
        for (&index, arg) in buffers.iter().zip(self.plan.buffers()) {
            if !memories.get(index).is_some_and(|memory| memory.is_writable() || !arg.is_written) {
                let problem = format!("memory {index} is missing or read-only");
                let fix = "give a `Memory::Write` for a destination";
                let name = self.plan.name(arg.item, arg.role);
                return Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix));
            }
        }
        Ok(())
    }

    /// The stage's usual schedule, or its exact one if the usual one would read gaps that are not
    /// borrowed.
    fn schedule_for<'a>(
        &self,
        stage: &Stage,
        schedules: &'a Schedules,
        memories: &[SharedBytes<'_>],
    ) -> Result<&'a Schedule> {
        if !schedules.usual.loads_gaps_of(|buffer| memories[buffer].is_gapped()) {
            return Ok(&schedules.usual);
        }
        let exact = || Schedule::new(stage, self.simd, Gaps::Skipped, None).map(Box::new);
        schedules.exact.get_or_init(exact).as_deref().map_err(Error::clone)
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Primitive").field("schedules", &self.schedules()).finish_non_exhaustive()
    }
}
