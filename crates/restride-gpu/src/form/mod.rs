//! What a kernel may assume about its problem.
//!
//! A stage is cut into [`Job`]s, one for each launch. A job's [`Form`] is the stage's description
//! with each number either built in or left open as an argument. Jobs with equal forms share a kernel.

mod build;
mod classes;
mod mapping;
mod numbers;

use std::ops::Range;
use std::sync::Arc;

use restride_common::DataType;
use restride_ir::symbolic::Requirement;
use restride_plan::{Arrangement, AxisId, BufferId, InputId, Work};

pub(crate) use self::build::Openness;
pub(crate) use self::classes::classes_by_launch;
pub(crate) use self::mapping::{AxisForm, LookedUpForm, MappingForm};
pub(crate) use self::numbers::{Num, Slot, Word};

/// A form with the values that one launch gives it.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) form: Arc<Form>,
    /// The coordinates that it covers on each axis, padding included.
    pub(crate) window: Vec<Range<i64>>,
    /// The shift on each axis in the mapping of the first class's [target](Class::target).
    pub(crate) target_shifts: Vec<i64>,
    /// The plan's buffers for each of [`Form::buffer_params`].
    pub(crate) buffers: Vec<Vec<BufferId>>,
    /// The value for each of [`Form::args`].
    pub(crate) args: Vec<Word>,
    /// The numbers that the kernel reads from memory, because they differ between the pieces of a
    /// class or because no argument was left for them.
    pub(crate) table: Vec<Word>,
}

/// All that a kernel is generated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    /// The box around all classes.
    pub(crate) window: Vec<Span>,
    /// How the stage's pieces lie, and so the classes and the pieces in each.
    pub(crate) arrangement: Arrangement,
    pub(crate) classes: Vec<Class>,
    /// Whether all points go to one tensor through one mapping.
    pub(crate) one_dst: bool,
    /// Whether all points come from one tensor through one mapping.
    pub(crate) one_src: bool,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) buffer_params: Vec<BufferParam>,
    /// What the kernel may assume of each number that it gets as an argument.
    pub(crate) args: Vec<Requirement>,
    /// Whether the kernel gets a [`Job::table`].
    pub(crate) has_table: bool,
    /// Whether there may be too many points to number the work-groups in 31 bits.
    pub(crate) is_huge: bool,
    /// The device's sector: the bits that its memory moves at the least.
    pub(crate) sector_bits: i64,
    /// The device's line: the bits that neighbouring threads should cover with one access.
    pub(crate) line_bits: i64,
}

/// The coordinates of a launch or of a class on one axis, as in a [`restride_plan::Span`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) start: Num,
    pub(crate) end: Num,
    pub(crate) padded_end: Num,
    /// About how many coordinates there are, with the padding. Only speed depends on it.
    pub(crate) extent: i64,
}

/// Neighbouring pieces that differ only in numbers and buffers, so that one code serves them all.
/// Its fields are those of a [`restride_plan::Piece`] that covers all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub(crate) spans: Vec<Span>,
    pub(crate) pieces: Pieces,
    /// How many coordinates of each piece hold data, if pieces before the last have padding.
    pub(crate) piece_len: Option<Num>,
    pub(crate) dst: Operand,
    pub(crate) inputs: Vec<Operand>,
    /// The bits of a float in the program's type, or of a seed.
    pub(crate) scalars: Vec<Num>,
    /// A class whose work has groups is its form's only class.
    pub(crate) work: Arc<Work>,
}

/// How a point finds its piece of a class, from its coordinate on the axis of the join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pieces {
    /// There is only one.
    One,
    /// All have one width, so a division finds the piece.
    Uniform {
        width: i64,
        /// The number of pieces, rounded up to a power of two.
        count: i64,
    },
    /// Their widths differ, so a binary search finds the piece.
    Ragged(Ragged),
}

/// Pieces of different widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ragged {
    /// Where each piece starts, in a column of the table.
    pub(crate) starts: Num,
    /// The number of pieces, rounded up to a power of two.
    pub(crate) count: i64,
    /// About how wide a piece is. Only speed depends on it.
    pub(crate) mean_width: i64,
}

/// As a [`restride_plan::Operand`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) data_type: DataType,
    /// Its position in [`Form::buffer_params`]. It has none if its elements are its own offsets.
    pub(crate) buffer_param: Option<usize>,
    pub(crate) mapping: MappingForm,
}

/// As a [`restride_plan::Lookup`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lookup {
    pub(crate) index: Operand,
    pub(crate) count: Num,
}

/// A kernel's parameter that takes one buffer, or one for each piece of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferParam {
    pub(crate) count: u32,
    pub(crate) writable: bool,
}

impl Form {
    /// The work of the first class. The other classes do the same kind of work.
    pub(crate) fn work(&self) -> &Work {
        &self.classes[0].work
    }

    /// The operand that has an element for each group, if the work has groups.
    pub(crate) fn per_group(&self) -> Option<&Operand> {
        let Class { work, dst, inputs, .. } = &self.classes[0];
        work.per_group(dst, inputs)
    }

    /// The axis that has the seams between the stage's pieces, if those are joined.
    pub(crate) fn seam_axis(&self) -> Option<AxisId> {
        self.arrangement.join().map(|join| join.axis)
    }

    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = AxisId> + Clone + use<> {
        AxisId::all(self.window.len())
    }

    /// The window, unless its bounds are arguments.
    pub(crate) fn known_window(&self) -> Option<Vec<Range<i64>>> {
        let known = |span: &Span| Some(span.start.constant()?..span.padded_end.constant()?);
        self.window.iter().map(known).collect()
    }

    /// The window's [`Span::extent`] on each axis.
    pub(crate) fn extents(&self) -> Vec<i64> {
        self.window.iter().map(|span| span.extent).collect()
    }

    /// Whether the kernel writes the buffers that an operand is in.
    pub(crate) fn is_written(&self, operand: &Operand) -> bool {
        operand.buffer_param.is_some_and(|param| self.buffer_params[param].writable)
    }
}

impl Class {
    /// Its source. A fill has none, and only the reference kernel takes fills.
    pub(crate) fn src(&self) -> &Operand {
        &self.inputs[InputId::SOURCE]
    }

    /// The operand in whose order its points are best finished. That is its destination, unless it
    /// reduces: such a destination has no element for a single point, so the source takes its place.
    pub(crate) fn target(&self) -> &Operand {
        match *self.work {
            Work::Reduce(_) => self.src(),
            Work::Fill | Work::Map { .. } => &self.dst,
        }
    }

    /// The operands in memory beside the source and the target, such as scales.
    pub(crate) fn extras(&self) -> impl Iterator<Item = &Operand> {
        let accumulators = matches!(*self.work, Work::Reduce(_)).then_some(&self.dst);
        let inputs = self.inputs.iter().skip(1).filter(|input| input.buffer_param.is_some());
        inputs.chain(accumulators)
    }
}

impl Pieces {
    /// A number that divides the distance between any two pieces' starts, or 0 if there is one piece.
    pub(crate) fn spacing(self) -> i64 {
        match self {
            Self::One => 0,
            Self::Uniform { width, .. } => width,
            Self::Ragged(ragged) => ragged.starts.multiple(),
        }
    }
}

impl Operand {
    /// The bits of an element.
    pub(crate) fn bits(&self) -> i64 {
        self.data_type.bits().into()
    }
}
