//! A problem as plain data, and the names of its arguments.

use std::fmt;

use crate::{
    Attributes, Count, Index, MemoryDesc, Paging, PostOp, Scale, Scheme, Slide, ZeroPoint,
};

/// Everything that a primitive is created from. The builders each fill one in, and a program that
/// picks the operation as it runs can do so itself. It is checked when a primitive is created.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Problem {
    /// What is done to the tensors.
    pub operation: Operation,
    /// The sources. Only a concat has several, and a batch leaves them to its items.
    pub srcs: Vec<MemoryDesc>,
    /// The destinations. Only a split has several.
    pub dsts: Vec<MemoryDesc>,
    /// The slide of each destination that has one. The list may end before the last destination.
    pub slides: Vec<Option<Slide>>,
    /// What the sources' slices are looked up in.
    pub src_index: Option<Index>,
    /// What the destinations' slices are looked up in.
    pub dst_index: Option<Index>,
    /// How many slices are moved, if that is in a buffer.
    pub count: Option<Count>,
    /// A dim whose size will differ in later problems, such as the tokens. The kernels are made for any
    /// size there, so descriptors that come with the arguments need no new ones.
    pub varying_dim: Option<usize>,
    /// The only implementation to try, if one is named.
    pub implementation: Option<String>,
}

impl Problem {
    /// A problem whose destinations stay in place, for any implementation.
    pub fn new(operation: Operation, srcs: Vec<MemoryDesc>, dsts: Vec<MemoryDesc>) -> Self {
        Self {
            operation,
            srcs,
            dsts,
            slides: Vec::new(),
            src_index: None,
            dst_index: None,
            count: None,
            varying_dim: None,
            implementation: None,
        }
    }

    /// A reorder from one tensor to another.
    pub fn reorder(src: MemoryDesc, dst: MemoryDesc, attributes: Attributes) -> Self {
        Self::new(Operation::Reorder(Box::new(attributes)), vec![src], vec![dst])
    }

    /// A batch of problems that each have their own sources.
    pub fn batch(items: Vec<Self>) -> Self {
        Self::new(Operation::Batch { items, sources: Sources::Own }, Vec::new(), Vec::new())
    }

    /// The items of a batch. Any other problem is its own only item.
    pub fn items(&self) -> &[Self] {
        match &self.operation {
            Operation::Batch { items, .. } => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// As [`Self::items`], to change them.
    pub fn items_mut(&mut self) -> &mut [Self] {
        match self {
            Self { operation: Operation::Batch { items, .. }, .. } => items,
            _ => std::slice::from_mut(self),
        }
    }

    /// The dims of what is moved from this source: its own, with the length of its index on the dim
    /// that is looked up.
    pub fn moved_dims(&self, src: usize) -> Vec<usize> {
        let mut dims = self.srcs[src].dims().to_vec();
        if let Some(Index { dim, desc }) =
            self.src_index.as_ref().filter(|own| own.dim < dims.len())
        {
            dims[*dim] = desc.element_count();
        }
        dims
    }

    /// Gives the argument with this role another descriptor. It says whether the problem has such an
    /// argument in a buffer, and changes nothing if not.
    #[must_use]
    pub fn describe(&mut self, role: Role, desc: &MemoryDesc) -> bool {
        let described = match (role, &mut self.operation) {
            (Role::Src(number), _) => self.srcs.get_mut(number).map(Described::Tensor),
            (Role::Dst(number), _) => self.dsts.get_mut(number).map(Described::Tensor),
            (Role::SrcIndex, _) => {
                self.src_index.as_mut().map(|own| Described::Tensor(&mut own.desc))
            }
            (Role::DstIndex, _) => {
                self.dst_index.as_mut().map(|own| Described::Tensor(&mut own.desc))
            }
            (Role::Count, _) => self.count.as_mut().map(|own| Described::Tensor(&mut own.desc)),
            (Role::Requests, Operation::Slots(paging)) => {
                Some(Described::Tensor(&mut paging.requests))
            }
            (Role::Positions, Operation::Slots(paging)) => {
                Some(Described::Tensor(&mut paging.positions))
            }
            (Role::Starts, Operation::Slots(paging)) => {
                paging.starts.as_mut().map(Described::Tensor)
            }
            (_, Operation::Reorder(attributes)) => Described::in_attributes(attributes, role),
            (Role::SrcScale(part), Operation::Concat { scales, .. })
            | (Role::DstScale(part), Operation::Split { scales, .. }) => {
                scales.get_mut(part).and_then(Option::as_mut).map(Described::Scale)
            }
            (Role::DstScale(0), Operation::Quantize(scheme)) => {
                Some(Described::Scale(&mut scheme.scale))
            }
            (Role::DstGlobalScale, Operation::Quantize(scheme)) => {
                scheme.global_scale.as_mut().map(Described::Scale)
            }
            (Role::DstZeroPoint, Operation::Quantize(scheme)) => {
                scheme.zero_point.as_mut().map(Described::ZeroPoint)
            }
            (Role::Importance, Operation::Quantize(scheme)) => {
                let search = scheme.search.as_mut();
                search.and_then(|search| search.importance.as_mut()).map(Described::Tensor)
            }
            (Role::ScaleBase, Operation::Quantize(scheme)) => {
                scheme.scale_multiples.as_mut().map(|own| Described::Tensor(&mut own.base))
            }
            (Role::OffsetBase, Operation::Quantize(scheme)) => {
                scheme.offset_multiples.as_mut().map(|own| Described::Tensor(&mut own.base))
            }
            (_, Operation::Quantize(scheme)) => Described::in_post_ops(&mut scheme.post_ops, role),
            _ => None,
        };
        match described {
            Some(Described::Tensor(own)) => own.clone_from(desc),
            Some(Described::Scale(own)) if own.as_ref().value().is_none() => {
                *own = own.clone().layout(desc)
            }
            Some(Described::ZeroPoint(own)) if own.as_ref().value().is_none() => {
                *own = own.clone().layout(desc)
            }
            _ => return false,
        }
        true
    }
}

/// The part of a problem that holds one argument's descriptor.
enum Described<'a> {
    Tensor(&'a mut MemoryDesc),
    Scale(&'a mut Scale),
    ZeroPoint(&'a mut ZeroPoint),
}

impl<'a> Described<'a> {
    fn in_attributes(attributes: &'a mut Attributes, role: Role) -> Option<Self> {
        match role {
            Role::SrcScale(0) => attributes.src_scale.as_mut().map(Self::Scale),
            Role::DstScale(0) => attributes.dst_scale.as_mut().map(Self::Scale),
            Role::SrcGlobalScale => attributes.src_global_scale.as_mut().map(Self::Scale),
            Role::DstGlobalScale => attributes.dst_global_scale.as_mut().map(Self::Scale),
            Role::SrcZeroPoint => attributes.src_zero_point.as_mut().map(Self::ZeroPoint),
            Role::DstZeroPoint => attributes.dst_zero_point.as_mut().map(Self::ZeroPoint),
            Role::Compensation(number) => {
                Some(Self::Tensor(&mut attributes.compensations.get_mut(number)?.sums))
            }
            _ => Self::in_post_ops(&mut attributes.post_ops, role),
        }
    }

    fn in_post_ops(post_ops: &'a mut [PostOp], role: Role) -> Option<Self> {
        match role {
            Role::Operand(number) => match post_ops.get_mut(number)? {
                PostOp::Binary(_, own) | PostOp::Prelu(own) | PostOp::Select { other: own, .. } => {
                    Some(Self::Tensor(own))
                }
                _ => None,
            },
            Role::Condition(number) => match post_ops.get_mut(number)? {
                PostOp::Select { condition, .. } => Some(Self::Tensor(condition)),
                _ => None,
            },
            _ => None,
        }
    }
}

/// What is done to a problem's tensors. An `axis` counts from the end if it is negative.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operation {
    /// A change of layout and type.
    Reorder(Box<Attributes>),
    /// Joins the sources.
    Concat {
        /// The dim along which they are joined.
        axis: isize,
        /// What multiplies each source. The list may end before the last source.
        scales: Vec<Option<Scale>>,
    },
    /// Cuts the source.
    Split {
        /// The dim along which it is cut.
        axis: isize,
        /// What divides each destination. The list may end before the last destination.
        scales: Vec<Option<Scale>>,
    },
    /// A reorder that finds its destination's scales.
    Quantize(Box<Scheme>),
    /// Writes each token's slot in a paged cache. The source is the page table.
    Slots(Box<Paging>),
    /// Does several problems at once, in as few launches as their kinds allow. None may write what
    /// another reads or writes.
    Batch {
        /// The problems, none of which is a batch.
        items: Vec<Problem>,
        /// Whether they read the same source.
        sources: Sources,
    },
}

/// What the items of a batch read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sources {
    /// Each item has sources of its own.
    Own,
    /// All have the same source, which a GPU then fetches from its memory only once.
    Shared,
}

impl Operation {
    /// Which operation it is, without its choices.
    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Reorder(_) => OperationKind::Reorder,
            Self::Concat { .. } => OperationKind::Concat,
            Self::Split { .. } => OperationKind::Split,
            Self::Quantize(_) => OperationKind::Quantize,
            Self::Slots(_) => OperationKind::Slots,
            Self::Batch { .. } => OperationKind::Batch,
        }
    }
}

/// An [`Operation`] without its choices. It prints as the operation's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each stands for the operation of its name")]
pub enum OperationKind {
    Reorder,
    Concat,
    Split,
    Quantize,
    Slots,
    Batch,
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reorder => "reorder",
            Self::Concat => "concat",
            Self::Split => "split",
            Self::Quantize => "quantize",
            Self::Slots => "slots operation",
            Self::Batch => "batch",
        })
    }
}

/// What an argument is for. Numbers count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// The source with this number.
    Src(usize),
    /// The destination with this number.
    Dst(usize),
    /// The scales of the source with this number.
    SrcScale(usize),
    /// The scales of the destination with this number.
    DstScale(usize),
    /// The source's second scale.
    SrcGlobalScale,
    /// The destination's second scale.
    DstGlobalScale,
    /// The source's zero points.
    SrcZeroPoint,
    /// The destination's zero points.
    DstZeroPoint,
    /// The tensor of the binary, select or prelu post-op with this number.
    Operand(usize),
    /// The condition of the select post-op with this number.
    Condition(usize),
    /// See [`Search::importance`](crate::Search::importance).
    Importance,
    /// The base of [`Scheme::scale_multiples`].
    ScaleBase,
    /// The base of [`Scheme::offset_multiples`].
    OffsetBase,
    /// The sums of the [`Compensation`](crate::Compensation) with this number.
    Compensation(usize),
    /// The seed of stochastic rounding.
    Seed,
    /// The integer that says where the destinations with a [`Slide`] are.
    Position,
    /// The integers that say which slices of the source are read.
    SrcIndex,
    /// The integers that say which slices of the destination are written.
    DstIndex,
    /// The integers of a [`Count`].
    Count,
    /// See [`Paging::requests`].
    Requests,
    /// See [`Paging::positions`].
    Positions,
    /// See [`Paging::starts`].
    Starts,
    /// Memory that one stage of a primitive leaves for another. The primitive brings its own.
    Scratch(usize),
}

impl Role {
    /// Whether it holds an index, a count, or what slots are made from.
    pub fn holds_indices(self) -> bool {
        use Role::{Count, DstIndex, Positions, Requests, SrcIndex, Starts};
        matches!(self, SrcIndex | DstIndex | Count | Requests | Positions | Starts)
    }

    /// The argument's name in messages: `src` in a reorder, `src 2` in a concat.
    pub fn name(self, operation: OperationKind) -> String {
        match self {
            Self::Src(number) if operation == OperationKind::Concat => format!("src {number}"),
            Self::Dst(number) if operation == OperationKind::Split => format!("dst {number}"),
            Self::Src(_) if operation == OperationKind::Slots => "page table".into(),
            Self::Dst(_) if operation == OperationKind::Slots => "slots".into(),
            Self::Src(_) => "src".into(),
            Self::Dst(_) => "dst".into(),
            Self::SrcScale(number) => Self::Src(number).name(operation) + " scale",
            Self::DstScale(number) => Self::Dst(number).name(operation) + " scale",
            Self::SrcGlobalScale => "src global scale".into(),
            Self::DstGlobalScale => "dst global scale".into(),
            Self::SrcZeroPoint => "src zero point".into(),
            Self::DstZeroPoint => "dst zero point".into(),
            Self::Operand(number) => format!("post-op {number} operand"),
            Self::Condition(number) => format!("post-op {number} condition"),
            Self::Compensation(number) => format!("compensation {number}"),
            Self::Importance => "importance".into(),
            Self::ScaleBase => "scale base".into(),
            Self::OffsetBase => "offset base".into(),
            Self::Seed => "seed".into(),
            Self::Position => "position".into(),
            Self::SrcIndex => "src index".into(),
            Self::DstIndex => "dst index".into(),
            Self::Count => "count".into(),
            Self::Requests => "requests".into(),
            Self::Positions => "positions".into(),
            Self::Starts => "starts".into(),
            Self::Scratch(number) => format!("scratch {number}"),
        }
    }
}
