//! Checks a problem and builds its plans.
//!
//! A *draft* is a plan whose axes are still the tensors' dims. Each module here adds buffers and
//! stages to a draft, and the stages are simplified at the very end.
//!
//! These words recur in the modules:
//!
//! - A *parameter* is a scale or a zero point. It has one value for each *group* of a tensor's
//!   elements.
//! - The *varying dim* is a dim whose size, as the problem says, will differ in later problems.
//! - The *moved dims* are the dims that the stages run over. They differ from a tensor's own dims
//!   only if it has an index, as [`indices`] explains.

mod batch;
mod check;
mod compensation;
mod elements;
mod formula;
mod groups;
mod indices;
mod parts;
mod quantize;
mod slides;
mod slots;

use std::sync::Arc;

use restride_common::{
    Attributes, DisplayDims, Error, ErrorKind, MemoryDesc, Operation, OperationKind, Problem,
    Result, Role, Scale,
};

use self::check::WHOLE_DIM;
pub use self::check::destination as check_destination;
use self::elements::Ends;
use self::indices::DraftLookup;
pub use self::parts::concat_destination;
use crate::{
    Arrangement, BufferArg, BufferId, Known, Mapping, Operand, Piece, Plan, Side, Span, Stage,
    Storage, Timing, Variability, Work,
};

/// How later problems may differ from the one that is being planned, so that their plans can share
/// its kernels. It is ignored if the problem names a [varying dim](Problem::varying_dim).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variation {
    /// Nothing will differ: the whole problem is known at creation.
    Nothing,
    /// The strides and the offsets may differ, and so may the sizes of all dims but the listed
    /// ones.
    AllBut(Vec<usize>),
}

impl Plan {
    /// The plans for a problem, the fastest first. They take the same arguments and give the same
    /// bits. Every engine accepts the last one, and may decline the others.
    pub fn alternatives(problem: &Problem, variation: &Variation) -> Result<Vec<Self>> {
        let mut plans = match &problem.operation {
            Operation::Batch { items, sources } => {
                batch::plans(problem, items, *sources, variation)?
            }
            _ => Draft::plans(problem, variation)?,
        };
        plans.iter_mut().for_each(Self::simplify);
        Ok(plans)
    }

    /// The fastest plan for a problem that is known at creation.
    pub fn of(problem: &Problem) -> Result<Self> {
        Ok(Self::alternatives(problem, &Variation::Nothing)?.remove(0))
    }

    /// Plans a change of layout and type.
    pub fn reorder(src: &MemoryDesc, dst: &MemoryDesc, attributes: &Attributes) -> Result<Self> {
        Self::of(&Problem::reorder(src.clone(), dst.clone(), attributes.clone()))
    }

    /// Plans an [`Operation::Concat`].
    pub fn concat(
        srcs: &[MemoryDesc],
        scales: &[Option<Scale>],
        axis: isize,
        dst: &MemoryDesc,
    ) -> Result<Self> {
        let operation = Operation::Concat { axis, scales: scales.to_vec() };
        Self::of(&Problem::new(operation, srcs.to_vec(), vec![dst.clone()]))
    }

    /// Plans an [`Operation::Split`].
    pub fn split(
        src: &MemoryDesc,
        axis: isize,
        dsts: &[MemoryDesc],
        scales: &[Option<Scale>],
    ) -> Result<Self> {
        let operation = Operation::Split { axis, scales: scales.to_vec() };
        Self::of(&Problem::new(operation, vec![src.clone()], dsts.to_vec()))
    }
}

/// A plan that is being built, and whose stages still have an axis for each dim.
#[derive(Clone)]
pub(crate) struct Draft<'a> {
    pub(crate) plan: Plan,
    problem: &'a Problem,
    variation: &'a Variation,
    /// The problem's count, if it has one, and then its indices.
    lookups: Vec<DraftLookup>,
}

impl<'a> Draft<'a> {
    /// The plans of a problem that is no batch, before they are simplified.
    fn plans(problem: &'a Problem, variation: &'a Variation) -> Result<Vec<Plan>> {
        Self::alternatives(problem, variation)?.into_iter().map(Self::finish).collect()
    }

    /// The drafts of a problem that is no batch, the fastest first. Only a quantize can have more
    /// than one.
    pub(crate) fn alternatives(
        problem: &'a Problem,
        variation: &'a Variation,
    ) -> Result<Vec<Self>> {
        let mut draft = Self::new(problem, variation)?;
        match &problem.operation {
            Operation::Reorder(attributes) => {
                let piece = draft.reorder(attributes)?;
                draft.add_stage(draft.with_lookups(Stage::single(piece)));
                draft.add_compensations(&attributes.compensations)?;
            }
            Operation::Concat { axis, scales } => {
                draft.add_parts(problem, Side::Destination, *axis, scales)?
            }
            Operation::Split { axis, scales } => {
                draft.add_parts(problem, Side::Source, *axis, scales)?
            }
            Operation::Quantize(scheme) => return draft.quantize(scheme),
            Operation::Slots(paging) => draft.add_slots(paging)?,
            _ => unreachable!("restride-common is released with this crate"),
        }
        Ok(vec![draft])
    }

    /// A draft that has a problem's sources, destinations and indices, and no stage. The sources
    /// are the first buffers, and the destinations follow.
    fn new(problem: &'a Problem, variation: &'a Variation) -> Result<Self> {
        check::tensor_counts(problem)?;
        if let Some(dim) = problem.varying_dim {
            check::dim("varying dim", dim, &problem.dsts[0])?;
        }
        let plan = Plan {
            operation: problem.operation.kind(),
            join_dim: None,
            stages: Vec::new(),
            buffers: Vec::new(),
            scalars: Vec::new(),
            items: Vec::new(),
        };
        let mut draft = Self { plan, problem, variation, lookups: Vec::new() };
        for (number, desc) in problem.srcs.iter().enumerate() {
            draft.add_input(Role::Src(number), desc.clone());
        }
        for (number, desc) in problem.dsts.iter().enumerate() {
            draft.add_output(Role::Dst(number), desc.clone())?;
        }
        draft.add_lookups()?;
        Ok(draft)
    }

    /// Ends a draft in the way that all operations share. It zeroes the half of a byte that is left
    /// over after an odd number of 4-bit elements, and then applies the slides.
    fn finish(mut self) -> Result<Plan> {
        self.fill_last_bytes();
        self.slide(&self.problem.slides)?;
        Ok(self.plan)
    }

    fn varying_dim(&self) -> Option<usize> {
        self.problem.varying_dim
    }

    fn src(&self, number: usize) -> BufferId {
        BufferId::new(number)
    }

    fn dst(&self, number: usize) -> BufferId {
        BufferId::new(self.problem.srcs.len() + number)
    }

    fn desc(&self, buffer: BufferId) -> &MemoryDesc {
        &self.plan.buffers[buffer].desc
    }

    fn name(&self, role: Role) -> String {
        role.name(self.plan.operation)
    }

    fn add_input(&mut self, role: Role, desc: MemoryDesc) -> BufferId {
        BufferId::push(&mut self.plan.buffers, BufferArg { item: 0, role, is_written: false, desc })
    }

    fn add_output(&mut self, role: Role, desc: MemoryDesc) -> Result<BufferId> {
        let looked_up = self.problem.dst_index.as_ref().filter(|_| matches!(role, Role::Dst(_)));
        check::scattered_destination(&self.name(role), &desc, looked_up.map(|index| index.dim))?;
        Ok(BufferId::push(
            &mut self.plan.buffers,
            BufferArg { item: 0, role, is_written: true, desc },
        ))
    }

    /// Adds a scratch buffer. Scratch buffers come last in a plan, so all arguments must have been
    /// added before.
    fn add_scratch(&mut self, desc: MemoryDesc) -> Result<BufferId> {
        self.add_output(Role::Scratch(self.plan.scratch().len()), desc)
    }

    /// Adds a stage, without those of its pieces that hold no data. If no piece is left, it adds
    /// nothing.
    fn add_stage(&mut self, mut stage: Stage) {
        stage.pieces.retain(|piece| piece.spans.iter().all(|span| span.data_len() > 0));
        stage.variability = match (self.varying_dim(), self.variation) {
            (Some(_), _) => Variability::OneAxis,
            (None, Variation::AllBut(_)) => Variability::Layouts,
            (None, Variation::Nothing) => Variability::Fixed,
        };
        match stage.pieces.len() {
            0 => {}
            1 => self.plan.stages.push(Stage { arrangement: Arrangement::Single, ..stage }),
            _ => self.plan.stages.push(stage),
        }
    }

    /// A buffer's tensor as an operand, with an axis for each dim.
    fn operand(&self, buffer: BufferId) -> Operand {
        let desc = self.desc(buffer);
        let (data_type, mapping) = (desc.data_type(), Mapping::of(desc, self.varying_dim()));
        Operand { storage: Storage::Buffer(buffer), data_type, mapping }
    }

    /// A buffer's tensor, as an operand of a piece with these dims. On each dim, `group_sizes[dim]`
    /// neighbouring coordinates share one of its elements.
    fn grouped_operand(&self, buffer: BufferId, dims: &[usize], group_sizes: &[usize]) -> Operand {
        self.grouped(self.operand(buffer), dims, group_sizes)
    }

    /// As [`Self::grouped_operand`], for a tensor that is already an operand with an element for
    /// each group.
    fn grouped(&self, operand: Operand, dims: &[usize], group_sizes: &[usize]) -> Operand {
        // `Mapping::grouped` drops the digits of a dim that a single group covers. The varying dim
        // must keep its digits, because a group that covers it in this problem might not cover it
        // in a later one. The varying dim is therefore given the largest possible size, which only
        // a group of `WHOLE_DIM` covers.
        let mut dims = dims.to_vec();
        if let Some(size) = self.varying_dim().and_then(|dim| dims.get_mut(dim)) {
            *size = WHOLE_DIM;
        }
        Operand { mapping: operand.mapping.grouped(&dims, group_sizes), ..operand }
    }

    /// A buffer's tensor, repeated along its dims of size 1 for a piece with these dims.
    fn broadcast_operand(&self, buffer: BufferId, dims: &[usize]) -> Operand {
        let sizes = self.desc(buffer).dims().iter().zip(dims);
        let group_size = |(&own, &size)| if own == 1 && size != 1 { WHOLE_DIM } else { 1 };
        self.grouped_operand(buffer, dims, &sizes.map(group_size).collect::<Vec<_>>())
    }

    /// A piece over these dims, with no padding and no scalars.
    fn piece(&self, dims: &[usize], dst: Operand, inputs: Vec<Operand>, work: Work) -> Piece {
        let span = |(dim, &size): (usize, &usize)| {
            let varies = match (self.varying_dim(), self.variation) {
                (Some(varying), _) => dim == varying,
                (None, Variation::AllBut(fixed)) => !fixed.contains(&dim),
                (None, Variation::Nothing) => false,
            };
            let known = if varies { Known::AtExecution } else { Known::AtCreation };
            Span { start: 0, end: size as i64, padded_end: size as i64, known }
        };
        let spans = dims.iter().enumerate().map(span).collect();
        Piece { spans, dst, inputs, scalars: Vec::new(), work: Arc::new(work) }
    }

    /// Adds the stage that zeroes a buffer's tensor, with its padding.
    fn add_fill(&mut self, buffer: BufferId) {
        let desc = self.desc(buffer);
        let mut piece = self.piece(desc.dims(), self.operand(buffer), Vec::new(), Work::Fill);
        pad(&mut piece, desc);
        self.add_stage(Stage::single(piece));
    }

    /// The piece that turns the only source into the only destination.
    fn reorder(&mut self, attributes: &Attributes) -> Result<Piece> {
        let (src, dst) = (self.src(0), self.dst(0));
        self.check_lengths(self.desc(src).dims(), Side::Source)?;
        self.check_lengths(self.desc(dst).dims(), Side::Destination)?;
        let dims = self.moved_dims(self.desc(src).dims(), Side::Source);
        if self.moved_dims(self.desc(dst).dims(), Side::Destination) != dims {
            let [from, to] = [src, dst].map(|buffer| DisplayDims(self.desc(buffer).dims()));
            let problem = format!("has dims {to}, but src has {from}");
            let fix = "give both the same logical dims, and let their layouts differ";
            return Err(Error::new(ErrorKind::DimsMismatch, "dst", problem, fix));
        }
        let mut piece = self.map_elements(Ends { part: 0, src, dst }, &dims, attributes)?;
        pad(&mut piece, self.desc(dst));
        Ok(piece)
    }

    /// Adds a phase that zeroes the unused half of the last byte, in each written tensor that has
    /// an odd number of 4-bit elements and is no view. A tensor that is written only in places,
    /// because of a slide, a destination's index or a count, is left out.
    fn fill_last_bytes(&mut self) {
        let mut timing = Timing::AfterEarlier;
        for buffer in BufferId::all(self.plan.buffers.len()) {
            let BufferArg { role, is_written, ref desc, .. } = self.plan.buffers[buffer];
            let slides = matches!(role, Role::Dst(number) if self.problem.slides.get(number).is_some_and(Option::is_some));
            let is_all_written = is_written && !slides && !self.leaves_slices_alone();
            let Some(offset) = desc.spare_nibble().filter(|_| is_all_written) else { continue };
            let nibble =
                Operand { mapping: Mapping::constant(offset as i64, 1), ..self.operand(buffer) };
            let piece = self.piece(&[1], nibble, Vec::new(), Work::Fill);
            self.add_stage(Stage { timing, ..Stage::single(piece) });
            timing = Timing::Independent;
        }
    }

    fn is(&self, operation: OperationKind) -> bool {
        self.plan.operation == operation
    }
}

/// Extends a piece over the padding of `dst`, which is the tensor that it writes.
fn pad(piece: &mut Piece, dst: &MemoryDesc) {
    for (span, &padded) in piece.spans.iter_mut().zip(dst.padded_dims()) {
        span.padded_end = padded as i64;
    }
}
