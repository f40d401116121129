//! A *primitive* is a plan with its compiled kernels. This module *binds* one, which gives it its
//! buffers and scalars, and runs it.

use std::sync::Arc;

use restride_common::{ErrorKind, Result};
use restride_ir::VerifiedKernel;
use restride_plan::{BufferFacts, BufferId, Plan, Refusal};
use restride_xpu::{Arg, Buffer, Kernel, KernelBlob, Launch, Stream};

use super::Gpu;
use crate::choice::{Choice, SavedChoice};
use crate::choose::Decision;
use crate::form::{Job, Openness};

/// A plan with its compiled kernels. [`Primitive::bind`] gives it buffers, and the result can be
/// run.
pub struct Primitive {
    pub(super) gpu: Gpu,
    pub(super) wishes: Wishes,
    pub(super) plan: Arc<Plan>,
    /// One for each of the plan's stages.
    pub(super) stages: Vec<Arc<CompiledStage>>,
}

/// What the caller asked for at creation. It is kept because binding a misaligned buffer creates
/// kernels again, and those must follow the same wishes.
#[derive(Clone)]
pub(super) struct Wishes {
    pub(super) implementation: Option<&'static str>,
    pub(super) choice: Option<Choice>,
    pub(super) openness: Openness,
}

/// A stage's jobs, in the order in which they are launched.
#[derive(Default)]
pub(super) struct CompiledStage {
    pub(super) jobs: Vec<CompiledJob>,
    /// Why implementations declined any of its jobs, each reason once.
    refusals: Vec<Refusal>,
}

/// A job, with the decision and the kernel of its form.
pub(super) struct CompiledJob {
    pub(super) job: Job,
    pub(super) compiled: Arc<Compiled>,
}

/// What all jobs of one form share.
pub(super) struct Compiled {
    pub(super) decision: Decision,
    /// None if the reference was chosen for several destinations. See
    /// [`Chosen::kernel`](crate::choose::Chosen::kernel).
    pub(super) kernel: Option<CompiledKernel>,
}

/// A kernel that the driver has compiled, with the IR that it was compiled from.
pub(super) struct CompiledKernel {
    pub(super) ir: VerifiedKernel,
    pub(super) kernel: Kernel,
}

impl CompiledStage {
    pub(super) fn add_refusals(&mut self, refusals: &[Refusal]) {
        refusals.iter().for_each(|refusal| add_if_new(&mut self.refusals, refusal.clone()));
    }
}

fn add_if_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Primitive").field("schedules", &self.schedules()).finish_non_exhaustive()
    }
}

impl Primitive {
    fn jobs(&self) -> impl Iterator<Item = &CompiledJob> {
        self.stages.iter().flat_map(|stage| &stage.jobs)
    }

    fn main_stage(&self) -> Option<&CompiledStage> {
        let main = self.plan.stages().iter().position(|stage| self.plan.is_main(stage))?;
        Some(&self.stages[main])
    }

    /// The implementations that run its main stage, each once. An empty tensor needs none.
    pub fn implementations(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for own in self.main_stage().into_iter().flat_map(|stage| &stage.jobs) {
            add_if_new(&mut names, own.compiled.decision.implementation);
        }
        names
    }

    /// Why earlier implementations declined its main stage.
    pub fn refusals(&self) -> &[Refusal] {
        self.main_stage().map_or(&[], |stage| &stage.refusals)
    }

    /// What was chosen for each launch.
    pub fn choices(&self) -> Vec<Choice> {
        self.jobs().map(|own| own.compiled.decision.choice()).collect()
    }

    /// For each launch, a line of text that says how its points are shared among threads.
    pub fn schedules(&self) -> Vec<String> {
        self.jobs().map(|own| own.compiled.decision.describe(&own.job)).collect()
    }

    /// Its kernels, each once and with its IR.
    pub fn kernels(&self) -> Vec<(VerifiedKernel, Kernel)> {
        let mut all: Vec<(VerifiedKernel, Kernel)> = Vec::new();
        for CompiledKernel { ir, kernel } in self.jobs().flat_map(|own| &own.compiled.kernel) {
            if all.iter().all(|(known, _)| known != ir) {
                all.push((ir.clone(), kernel.clone()));
            }
        }
        all
    }

    /// Its choices and kernels, for [`Options::blob`](crate::Options::blob) in another process.
    /// `problem` is the text that [`KernelBlob::open`] will ask for.
    pub fn cache_blob(&self, problem: &str) -> Result<Vec<u8>> {
        let mut choices: Vec<SavedChoice> =
            self.jobs().map(|own| own.compiled.decision.saved(&own.job.form)).collect();
        choices.sort_by_key(|saved| saved.form);
        choices.dedup_by_key(|saved| saved.form);
        let note = SavedChoice::to_note(&choices);
        KernelBlob::save_with_note(self.gpu.engine(), problem, &self.kernels(), note)
    }

    /// A primitive for a caller who supplies the contents of `buffer`, such as scales, which the
    /// first stages would otherwise compute. It skips those stages, as [`Plan::given`] does, and
    /// reuses the kernels of the others.
    pub fn given(&self, buffer: BufferId) -> Self {
        let plan = Arc::new(self.plan.given(buffer));
        let stages = self.stages[self.stages.len() - plan.stages().len()..].to_vec();
        Self { gpu: self.gpu.clone(), wishes: self.wishes.clone(), plan, stages }
    }

    /// Its plan.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Checks the arguments and prepares the launches. `buffers` has one entry for each of the
    /// plan's buffers, and `scalars` has the bits of each of its scalars.
    pub fn bind(&self, buffers: &[Buffer], scalars: &[u64]) -> Result<Bound> {
        let facts =
            |buffer: &Buffer| BufferFacts { identity: buffer.identity(), len: buffer.len() };
        self.plan.check_buffers(&buffers.iter().map(facts).collect::<Vec<_>>())?;
        self.plan.check_scalars(scalars)?;
        if buffers.iter().all(|buffer| buffer.lead() == 0) {
            self.bind_checked(buffers, scalars)
        } else {
            self.with_leads(buffers)?.bind_checked(buffers, scalars)
        }
    }

    /// The primitive for buffers that have a [*lead*](Buffer::lead), which is a gap between the
    /// address that a kernel gets and the buffer's first byte. A lead moves an operand's base, so
    /// the new kernels leave the bases open. They follow the caller's choice if it is safe for
    /// them, and the cost model otherwise.
    fn with_leads(&self, buffers: &[Buffer]) -> Result<Self> {
        let leads: Vec<u64> = buffers.iter().map(Buffer::lead).collect();
        let plan = Arc::new(self.plan.with_leads(&leads)?);
        let wishes =
            Wishes { openness: self.wishes.openness.max(Openness::Bases), ..self.wishes.clone() };
        match self.gpu.create_with(Arc::clone(&plan), wishes.clone(), None) {
            Err(error) if error.kind() == ErrorKind::Unsupported && wishes.choice.is_some() => {
                self.gpu.create_with(plan, Wishes { choice: None, ..wishes }, None)
            }
            created => created,
        }
    }

    /// Prepares the launches for arguments that have been checked. The order of a kernel's
    /// arguments must match what [`Frame`](crate::emit::Frame) declares.
    fn bind_checked(&self, buffers: &[Buffer], scalars: &[u64]) -> Result<Bound> {
        let mut launches = Vec::new();
        for CompiledJob { job, compiled } in self.jobs() {
            let Some(CompiledKernel { kernel, .. }) = &compiled.kernel else { continue };
            let pick = |ids: &Vec<BufferId>| ids.iter().map(|&id| buffers[id].clone()).collect();
            let mut args: Vec<Arg> = job.buffers.iter().map(pick).map(Arg::Buffers).collect();
            if job.form.has_table {
                let bytes = job.table.iter().flat_map(|word| word.bits(scalars).to_le_bytes());
                args.push(Arg::Buffers(vec![
                    self.gpu.engine().upload(&bytes.collect::<Vec<_>>())?,
                ]));
            }
            args.extend(job.args.iter().map(|word| Arg::Scalar(word.bits(scalars))));
            let (grid, count) = (compiled.decision.grid, compiled.decision.work_groups(job));
            for first in (0..count).step_by(grid.per_launch as usize) {
                let mut args = args.clone();
                args.extend(grid.needs_several_launches().then_some(Arg::Scalar(first)));
                // SAFETY: the kernel accesses only elements of the plan's descriptors, and writes
                // each byte from one thread or atomically. The buffers hold those elements and do
                // not overlap.
                launches.push(unsafe { kernel.bind(grid.per_launch.min(count - first), args) }?);
            }
        }
        Ok(Bound(launches.into()))
    }
}

/// A primitive with its arguments, ready to run any number of times.
#[derive(Clone, Debug)]
pub struct Bound(Arc<[Launch]>);

impl Bound {
    /// Enqueues the work, without allocating or waiting.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        self.0.iter().try_for_each(|launch| stream.launch(launch))
    }
}
