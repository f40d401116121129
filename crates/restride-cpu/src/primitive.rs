//! A plan with a schedule for each of its stages.

use std::sync::{Arc, OnceLock};

use restride_common::{Error, ErrorKind, Result};
use restride_cpu_kernels::{SharedBytes, Simd};
use restride_plan::{BufferFacts, BufferId, Plan, Refusal, Stage, candidates};
use smallvec::SmallVec;

use crate::memory::Memory;
use crate::run;
use crate::schedule::{Gaps, Schedule, implementations};

/// Room for the buffers of most runs, so that those allocate nothing.
type Several<T> = SmallVec<[T; 8]>;

/// What a caller can ask of a creation.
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
    stages: Vec<Arc<Schedules>>,
}

struct Schedules {
    /// Its loads may take in the short gaps between a source's elements.
    usual: Schedule,
    /// Its loads keep to the elements. It is made when a run first has a [`Memory::Gapped`] there.
    exact: OnceLock<Result<Box<Schedule>>>,
}

impl Primitive {
    /// Gives each stage to the first implementation that accepts it, or else to the one named.
    pub fn new(plan: Arc<Plan>, Options { simd, implementation }: Options<'_>) -> Result<Self> {
        // An unknown name is an error even if there is no stage.
        candidates(&implementations(), |name| name, implementation)?;
        let schedule = |stage| {
            let named = plan.implementation_for(stage, implementation);
            let usual = Schedule::new(stage, simd, Gaps::Loaded, named)?;
            run::reserve(&usual);
            Ok(Arc::new(Schedules { usual, exact: OnceLock::new() }))
        };
        let stages = plan.stages().iter().map(schedule).collect::<Result<_>>()?;
        Ok(Self { plan, simd, stages })
    }

    /// The primitive of [`Plan::given`], which has this one's schedules.
    pub fn given(&self, buffer: BufferId) -> Self {
        let plan = Arc::new(self.plan.given(buffer));
        let stages = self.stages[self.stages.len() - plan.stages().len()..].to_vec();
        Self { plan, simd: self.simd, stages }
    }

    /// Its plan.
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

    /// A line for each region of equal boxes, on how it does their work.
    pub fn schedules(&self) -> Vec<String> {
        let regions = self.stages.iter().flat_map(|stage| &stage.usual.regions);
        let placed = regions.flat_map(|regions| regions.each_placed());
        placed.map(|placed| format!("{}: {}", self.simd.name(), placed.region)).collect()
    }

    /// Checks and runs the plan. `buffers` says which memory each of its buffers is, and `scalars`
    /// holds the bits of its scalars.
    pub fn run(
        &self,
        memories: &mut [Memory<'_>],
        buffers: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        let mut shared = Several::new();
        memories.iter_mut().for_each(|memory| shared.push(memory.shared()));
        let memories = self.checked_memories(&shared, buffers)?;
        self.plan.check_scalars(scalars)?;
        let stages = self.plan.stages().iter().zip(&self.stages);
        // All schedules are found first, so that an error leaves the destinations as they were.
        for (stage, schedules) in stages.clone() {
            self.schedule_for(stage, schedules, &memories)?;
        }
        for (stage, schedules) in stages {
            let schedule = self.schedule_for(stage, schedules, &memories)?;
            // SAFETY: the memories are borrowed for this call. They hold the plan's elements, and no
            // written byte belongs to two buffers.
            unsafe { run::stage(stage, schedule, &memories, scalars) };
        }
        Ok(())
    }

    /// The memory of each of the plan's buffers.
    fn checked_memories<'a>(
        &self,
        memories: &[SharedBytes<'a>],
        buffers: &[usize],
    ) -> Result<Several<SharedBytes<'a>>> {
        let (mut facts, mut by_buffer) = (Several::new(), Several::new());
        for &identity in buffers {
            let len = memories.get(identity).map_or(0, |memory| memory.size_in_bytes() as u64);
            facts.push(BufferFacts { identity, len });
        }
        self.plan.check_buffers(&facts)?;
        for (&index, arg) in buffers.iter().zip(self.plan.buffers()) {
            let usable =
                memories.get(index).filter(|memory| memory.is_writable() || !arg.is_written);
            by_buffer.push(*usable.ok_or_else(|| {
                let problem = format!("memory {index} is missing or read-only");
                let fix = "give a `Memory::Write` for a destination";
                Error::new(
                    ErrorKind::InvalidArgument,
                    arg.role.name(self.plan.operation()),
                    problem,
                    fix,
                )
            })?);
        }
        Ok(by_buffer)
    }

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
