//! A *primitive* is a plan with its compiled kernels. This module *binds* one, which gives it its
//! buffers and scalars.

use std::sync::Arc;

use restride_common::{ErrorKind, Result};
use restride_ir::VerifiedKernel;
use restride_plan::{BufferFacts, Plan, Refusal};
use restride_xpu::{Buffer, Kernel, KernelBlob};

use super::compile::Wishes;
use super::launch::{Compiled, Given, PlannedLaunch, Portion};
use super::{Bound, Gpu};
use crate::choice::{Choice, SavedChoice};
use crate::choose::Decision;
use crate::form::Openness;

/// A plan with its compiled kernels. [`Primitive::bind`] gives it buffers, and the result can be
/// run.
pub struct Primitive {
    gpu: Gpu,
    wishes: Wishes,
    plan: Arc<Plan>,
    launches: Vec<PlannedLaunch>,
    /// Why implementations declined any job of a main stage, each reason once.
    refusals: Vec<Refusal>,
}

fn add_if_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl PlannedLaunch {
    fn decided(&self) -> impl Iterator<Item = (&Portion, &Decision)> {
        self.portions.iter().zip(&self.compiled.decisions)
    }

    fn describe(&self) -> String {
        let describe = |(portion, decision): (&Portion, &Decision)| match portion.jobs {
            1 => decision.describe(portion.work_groups),
            jobs => format!("{}; for {jobs} stages", decision.describe(portion.work_groups)),
        };
        self.decided().map(describe).collect::<Vec<_>>().join(" | ")
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Primitive").field("schedules", &self.schedules()).finish_non_exhaustive()
    }
}

impl Primitive {
    pub(super) fn new(
        gpu: Gpu,
        wishes: Wishes,
        plan: Arc<Plan>,
        launches: Vec<PlannedLaunch>,
    ) -> Self {
        let mut refusals = Vec::new();
        for portion in launches.iter().flat_map(|own| &own.portions).filter(|own| own.is_main) {
            portion.refusals.iter().for_each(|refusal| add_if_new(&mut refusals, refusal.clone()));
        }
        Self { gpu, wishes, plan, launches, refusals }
    }

    fn decided(&self) -> impl Iterator<Item = (&Portion, &Decision)> {
        self.launches.iter().flat_map(PlannedLaunch::decided)
    }

    /// The implementations that run its main stages, each once. An empty tensor needs none.
    pub fn implementations(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        for (_, decision) in self.decided().filter(|(portion, _)| portion.is_main) {
            add_if_new(&mut names, decision.implementation);
        }
        names
    }

    /// Why earlier implementations declined its main stages.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// What was chosen for each launch. A launch that serves several stages has a choice for each
    /// section of its kernel, which is the code for one kind of stage.
    pub fn choices(&self) -> Vec<Choice> {
        self.decided().map(|(_, decision)| decision.choice()).collect()
    }

    /// For each launch, a text that says how its points are shared among threads.
    pub fn schedules(&self) -> Vec<String> {
        self.launches.iter().map(PlannedLaunch::describe).collect()
    }

    /// Its kernels, each once and with its IR.
    pub fn kernels(&self) -> Vec<(VerifiedKernel, Kernel)> {
        let mut all: Vec<(VerifiedKernel, Kernel)> = Vec::new();
        for Compiled { ir, kernel, .. } in self.launches.iter().map(|own| &*own.compiled) {
            if all.iter().all(|(known, _)| known != ir) {
                all.push((ir.clone(), kernel.clone()));
            }
        }
        all
    }

    /// Its choices and kernels, for [`Options::blob`](crate::Options::blob) in another process.
    /// `problem` is the text that [`KernelBlob::open`] will ask for.
    pub fn cache_blob(&self, problem: &str) -> Result<Vec<u8>> {
        let saved = self.launches.iter().filter_map(|own| own.compiled.saved.clone());
        let mut choices: Vec<SavedChoice> = saved.collect();
        choices.sort_by_key(|saved| saved.kernel);
        choices.dedup_by_key(|saved| saved.kernel);
        let note = SavedChoice::to_note(&choices);
        KernelBlob::save_with_note(self.gpu.engine(), problem, &self.kernels(), note)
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

    /// Prepares the launches for arguments that have been checked.
    fn bind_checked(&self, buffers: &[Buffer], scalars: &[u64]) -> Result<Bound> {
        let (given, mut filled) =
            (Given { engine: self.gpu.engine(), buffers, scalars }, Vec::new());
        self.launches.iter().try_for_each(|launch| launch.fill(given, &mut filled))?;
        let records = self.plan.checks_indices().then_some(&self.gpu.records);
        // SAFETY: the buffers have passed the plan's checks.
        unsafe { Bound::new(filled, records, self.gpu.engine()) }
    }
}
