//! A plan: its stages, and the arguments that they read and write.

use restride_common::{Error, ErrorKind, MemoryDesc, OperationKind, Result, Role};

use crate::{BufferId, Piece, REFERENCE, Rule, Stage, Storage, Timing, Work};

/// A checked problem, reduced to what an engine needs. If there is nothing to write, as with an
/// empty tensor, it has no stages.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) operation: OperationKind,
    pub(crate) join_dim: Option<usize>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) buffers: Vec<BufferArg>,
    pub(crate) scalars: Vec<ScalarArg>,
    /// The operation of each item, if this is a batch.
    pub(crate) items: Vec<OperationKind>,
}

/// A buffer that an execution needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferArg {
    /// The item of a batch that it belongs to, or else 0.
    pub item: usize,
    /// What it is for.
    pub role: Role,
    /// Whether any stage writes it.
    pub is_written: bool,
    /// What it holds. Nothing outside its `byte_range` is accessed.
    pub desc: MemoryDesc,
}

/// A number that an execution needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScalarArg {
    /// The item of a batch that it belongs to, or else 0.
    pub item: usize,
    /// What it is for.
    pub role: Role,
    /// The value that was given at creation, as the bits of an f64. Only the seed of stochastic
    /// rounding is a plain integer.
    pub bits: u64,
}

impl Plan {
    /// The kind of problem that this came from.
    pub fn operation(&self) -> OperationKind {
        self.operation
    }

    /// The tensors' dim along which a concat joins or a split cuts.
    pub fn join_dim(&self) -> Option<usize> {
        self.join_dim
    }

    /// An argument's name in messages.
    pub fn name(&self, item: usize, role: Role) -> String {
        match self.items.get(item) {
            Some(&operation) => format!("item {item} {}", role.name(operation)),
            None => role.name(self.operation),
        }
    }

    /// Its stages, in an order in which they can be done one after the other.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// Its stages, divided into *phases*. The stages of one phase may run at the same time, once
    /// the phase before is done.
    pub fn phases(&self) -> impl Iterator<Item = &[Stage]> {
        self.stages.chunk_by(|_, next| next.timing != Timing::AfterEarlier)
    }

    /// Whether an execution can look up an integer that is too large, which is an error under
    /// [`Rule::Index`].
    pub fn checks_indices(&self) -> bool {
        let mut lookups = self.stages.iter().flat_map(Stage::lookups);
        lookups.any(|lookup| matches!(lookup.rule, Rule::Index { .. }))
    }

    /// Whether this is a *main* stage, which writes the elements of the destinations. The others
    /// prepare for it or complete it.
    pub fn is_main(&self, stage: &Stage) -> bool {
        let piece = &stage.pieces[0];
        let role = self.buffers[piece.dst_buffer()].role;
        matches!((&*piece.work, role), (Work::Map { .. }, Role::Dst(_)))
    }

    /// The pieces of the first main stage: one for a reorder, and one for each part of a concat or
    /// a split that is not empty.
    pub fn pieces(&self) -> &[Piece] {
        self.stages.iter().find(|stage| self.is_main(stage)).map_or(&[], Stage::pieces)
    }

    /// The implementation that a stage must use, given the one that the caller has `named` for the
    /// plan. The name applies to each main stage. It applies to the other stages only if it is
    /// [`REFERENCE`], since no other implementation is sure to accept them.
    pub fn implementation_for<'a>(&self, stage: &Stage, named: Option<&'a str>) -> Option<&'a str> {
        named.filter(|&name| name == REFERENCE || self.is_main(stage))
    }

    /// The buffers that an execution needs: the sources, the destinations, and then the other
    /// arguments. A batch has those for one item after the other. The scratch buffers come last.
    pub fn buffers(&self) -> &[BufferArg] {
        &self.buffers
    }

    /// The buffers that come from the caller, which are all but the scratch buffers.
    pub fn arguments(&self) -> &[BufferArg] {
        let count = self.buffers.partition_point(|arg| !matches!(arg.role, Role::Scratch(_)));
        &self.buffers[..count]
    }

    /// The buffers in which one stage leaves its results for another. They need not be cleared
    /// before an execution.
    pub fn scratch(&self) -> &[BufferArg] {
        &self.buffers[self.arguments().len()..]
    }

    /// The first buffer with this role, if there is one.
    pub fn buffer(&self, role: Role) -> Option<BufferId> {
        self.buffers.iter().position(|arg| arg.role == role).map(BufferId::new)
    }

    /// Whether an execution writes a buffer with this role.
    pub fn writes(&self, role: Role) -> bool {
        self.buffers.iter().any(|arg| arg.role == role && arg.is_written)
    }

    /// The numbers that an execution needs.
    pub fn scalars(&self) -> &[ScalarArg] {
        &self.scalars
    }

    /// A copy of this plan in which each tensor starts some bytes later in its buffer. That number
    /// of bytes is the buffer's *lead*, and `leads` has one for each of [`Plan::buffers`].
    pub fn with_leads(&self, leads: &[u64]) -> Result<Self> {
        check_count("leads", leads.len(), self.buffers.len())?;
        let (mut plan, mut element_leads) = (self.clone(), Vec::new());
        for (arg, &lead) in plan.buffers.iter_mut().zip(leads) {
            let elements = self.lead_in_elements(arg, lead)?;
            arg.desc = arg.desc.shifted(elements as isize)?;
            element_leads.push(elements);
        }
        for operand in plan.stages.iter_mut().flat_map(Stage::operands_mut) {
            if let Storage::Buffer(buffer) = operand.storage {
                operand.mapping.base += element_leads[buffer];
            }
        }
        Ok(plan)
    }

    fn lead_in_elements(&self, arg: &BufferArg, lead: u64) -> Result<i64> {
        let ty = arg.desc.data_type();
        let bits = u64::from(ty.bits());
        if (lead * 8).is_multiple_of(bits) {
            return Ok((lead * 8 / bits) as i64);
        }
        let size = bits / 8;
        let problem = format!("starts {} bytes into an element of {ty}", lead % size);
        let fix = format!("wrap it at a multiple of {size} bytes");
        Err(Error::new(ErrorKind::InvalidArgument, self.name(arg.item, arg.role), problem, fix))
    }
}

pub(crate) fn check_count(argument: &str, given: usize, needed: usize) -> Result<()> {
    if given == needed {
        return Ok(());
    }
    let problem = format!("there are {given}, not {needed}");
    Err(Error::new(
        ErrorKind::MissingArgument,
        argument,
        problem,
        "give one for each of the plan's",
    ))
}
