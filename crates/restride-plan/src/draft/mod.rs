//! Checks a problem and builds its plans.
//!
//! A *draft* is a plan whose axes are still the tensors' dims. Each module here adds buffers and
//! stages to one, and [`Draft::finish`] simplifies them.

mod check;
mod compensation;
mod elements;
mod formula;
mod groups;
mod lookups;
mod parts;
mod quantize;

use std::sync::Arc;

use restride_common::{
    Attributes, DisplayDims, Error, ErrorKind, MemoryDesc, Operation, OperationKind, Problem,
    Result, Role, Scale,
};

pub use self::check::destination as check_destination;
use self::elements::Ends;
pub use self::parts::concat_destination;
use crate::{
    Arrangement, AxisMap, BufferArg, BufferId, Known, Mapping, Operand, Piece, Plan, Side, Span,
    Stage, Storage, Work,
};

/// How later problems may differ from this one. Their plans should be able to share its kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variation {
    /// Nothing does: the problem is known at creation.
    Nothing,
    /// The strides and the offsets may differ, and so may the sizes of all dims but the listed
    /// ones.
    AllBut(Vec<usize>),
}

impl Plan {
    /// The plans for a problem, the fastest first. They take the same arguments and give the same
    /// bits. Every engine takes the last one, and may decline the others.
    pub fn alternatives(problem: &Problem, variation: &Variation) -> Result<Vec<Self>> {
        let drafts = Draft::alternatives(problem, variation)?;
        drafts.into_iter().map(|draft| draft.finish(problem)).collect()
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
    variation: &'a Variation,
    /// How many sources there are. They are the first buffers, and the destinations follow.
    src_count: usize,
}

impl<'a> Draft<'a> {
    pub(crate) fn alternatives(problem: &Problem, variation: &'a Variation) -> Result<Vec<Self>> {
        let mut draft = Self::new(problem, variation)?;
        match &problem.operation {
            Operation::Reorder(attributes) => {
                let piece = draft.reorder(attributes)?;
                draft.add_stage(Stage::single(piece));
                draft.add_compensations(&attributes.compensations)?;
            }
            Operation::Concat { axis, scales } => {
                draft.add_parts(problem, Side::Destination, *axis, scales)?
            }
            Operation::Split { axis, scales } => {
                draft.add_parts(problem, Side::Source, *axis, scales)?
            }
            Operation::Quantize(scheme) => return draft.quantize(scheme),
            _ => unreachable!("restride-common is released with this crate"),
        }
        Ok(vec![draft])
    }

    /// A draft that has a problem's sources and destinations, and no stage.
    fn new(problem: &Problem, variation: &'a Variation) -> Result<Self> {
        check::tensor_counts(problem)?;
        let layouts = match variation {
            Variation::Nothing => Known::AtCreation,
            Variation::AllBut(_) => Known::AtExecution,
        };
        let plan = Plan {
            operation: problem.operation.kind(),
            join_dim: None,
            stages: Vec::new(),
            buffers: Vec::new(),
            scalars: Vec::new(),
            layouts,
        };
        let mut draft = Self { plan, variation, src_count: problem.srcs.len() };
        for (number, desc) in problem.srcs.iter().enumerate() {
            draft.add_input(Role::Src(number), desc.clone());
        }
        for (number, desc) in problem.dsts.iter().enumerate() {
            draft.add_output(Role::Dst(number), desc.clone())?;
        }
        Ok(draft)
    }

    /// Adds what every operation needs last, and then simplifies each stage.
    fn finish(mut self, problem: &Problem) -> Result<Plan> {
        self.fill_last_bytes(problem);
        self.slide(&problem.slides)?;
        self.plan.stages.iter_mut().for_each(Stage::simplify);
        Ok(self.plan)
    }

    fn src(&self, number: usize) -> BufferId {
        BufferId::new(number)
    }

    fn dst(&self, number: usize) -> BufferId {
        BufferId::new(self.src_count + number)
    }

    fn desc(&self, buffer: BufferId) -> &MemoryDesc {
        &self.plan.buffers[buffer].desc
    }

    fn name(&self, role: Role) -> String {
        role.name(self.plan.operation)
    }

    fn add_input(&mut self, role: Role, desc: MemoryDesc) -> BufferId {
        BufferId::push(&mut self.plan.buffers, BufferArg { role, is_written: false, desc })
    }

    fn add_output(&mut self, role: Role, desc: MemoryDesc) -> Result<BufferId> {
        check::destination(&self.name(role), &desc)?;
        Ok(BufferId::push(&mut self.plan.buffers, BufferArg { role, is_written: true, desc }))
    }

    /// Adds a scratch buffer. Those come last in a plan, so all arguments must have been added
    /// before.
    fn add_scratch(&mut self, desc: MemoryDesc) -> Result<BufferId> {
        self.add_output(Role::Scratch(self.plan.scratch().len()), desc)
    }

    /// Adds a stage, without those of its pieces that hold no data. If no piece is left, it adds
    /// nothing.
    fn add_stage(&mut self, mut stage: Stage) {
        stage.pieces.retain(|piece| piece.spans.iter().all(|span| span.data_len() > 0));
        match stage.pieces.len() {
            0 => {}
            1 => self.plan.stages.push(Stage { arrangement: Arrangement::Single, ..stage }),
            _ => self.plan.stages.push(stage),
        }
    }

    /// A buffer's whole tensor, with an axis for each dim.
    fn operand(&self, buffer: BufferId) -> Operand {
        let desc = self.desc(buffer);
        let (data_type, mapping) = (desc.data_type(), Mapping::of(desc));
        Operand { storage: Storage::Buffer(buffer), data_type, mapping }
    }

    /// A buffer's tensor, as an operand of a piece with these dims. On each dim, `groups[dim]`
    /// neighbouring coordinates share one of its elements.
    fn grouped_operand(&self, buffer: BufferId, dims: &[usize], groups: &[usize]) -> Operand {
        let desc = self.desc(buffer);
        let (data_type, mapping) = (desc.data_type(), Mapping::grouped(desc, dims, groups));
        Operand { storage: Storage::Buffer(buffer), data_type, mapping }
    }

    /// A piece over these dims, with no padding and no scalars.
    fn piece(&self, dims: &[usize], dst: Operand, inputs: Vec<Operand>, work: Work) -> Piece {
        let span = |(dim, &size): (usize, &usize)| {
            let known = match self.variation {
                Variation::AllBut(fixed) if !fixed.contains(&dim) => Known::AtExecution,
                Variation::AllBut(_) | Variation::Nothing => Known::AtCreation,
            };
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
        let dims = self.desc(src).dims().to_vec();
        if self.desc(dst).dims() != dims {
            let (from, to) = (DisplayDims(&dims), DisplayDims(self.desc(dst).dims()));
            let problem = format!("has dims {to}, but src has {from}");
            let fix = "give both the same logical dims, and let their layouts differ";
            return Err(Error::new(ErrorKind::DimsMismatch, "dst", problem, fix));
        }
        let mut piece = self.map_elements(Ends { part: 0, src, dst }, &dims, attributes)?;
        pad(&mut piece, self.desc(dst));
        Ok(piece)
    }

    /// Adds the stage that zeroes the unused half of the last byte, in each written tensor that has
    /// an odd number of 4-bit elements and owns that byte. A destination that slides is left out,
    /// because it is only a window in a larger tensor.
    fn fill_last_bytes(&mut self, problem: &Problem) {
        let slides = |role| match role {
            Role::Dst(number) => problem.slides.get(number).is_some_and(Option::is_some),
            _ => false,
        };
        let written = BufferId::each(&self.plan.buffers).filter(|(_, arg)| arg.is_written);
        let pieces = written.filter(|(_, arg)| !slides(arg.role)).filter_map(|(buffer, arg)| {
            let base = arg.desc.spare_nibble()? as i64;
            let mapping = Mapping { base, axes: vec![AxisMap::default()], looked_up: Vec::new() };
            Some(self.piece(&[1], Operand { mapping, ..self.operand(buffer) }, vec![], Work::Fill))
        });
        self.add_stage(Stage::arranged(Arrangement::Independent, pieces.collect()));
    }

    fn is(&self, operation: OperationKind) -> bool {
        self.plan.operation == operation
    }
}

/// Extends a piece over the padding of the tensor that it covers.
fn pad(piece: &mut Piece, dst: &MemoryDesc) {
    for (span, &padded) in piece.spans.iter_mut().zip(dst.padded_dims()) {
        span.padded_end = padded as i64;
    }
}
