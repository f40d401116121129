//! What a kernel may assume about its problem. Jobs with equal forms share a kernel.

mod batch;
mod build;
mod numbers;

use std::ops::Range;
use std::sync::Arc;

use restride_common::DataType;
use restride_ir::symbolic::Requirement;
use restride_plan::{Digit, Program, Search};
use smallvec::SmallVec;

pub(crate) use self::batch::batches;
pub(crate) use self::numbers::{Varying, Word};

/// A number in a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Num {
    Const(i64),
    Unknown(Source, Requirement),
}

/// Where a kernel finds a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Arg(usize),
    /// This entry of the table, once the arguments are used up.
    Entry(usize),
    /// One entry for each part of a class, from this one on.
    Column(usize),
    /// This one of the position's [`Position::slides`].
    Slide(usize),
}

impl Num {
    pub(crate) fn constant(self) -> Option<i64> {
        match self {
            Self::Const(value) => Some(value),
            Self::Unknown(..) => None,
        }
    }

    /// A number that divides it. Only zero gives zero.
    pub(crate) fn multiple(self) -> i64 {
        match self {
            Self::Const(value) => value.abs(),
            Self::Unknown(_, requirement) => requirement.multiple,
        }
    }
}

/// The points of one launch, or of one class, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) start: Num,
    pub(crate) end: Num,
    pub(crate) padded_end: Num,
    /// About how many there are with the padding. Only speed depends on it.
    pub(crate) extent: i64,
}

/// As [`restride_plan::AxisMap`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisForm {
    pub(crate) shift: Num,
    pub(crate) digits: SmallVec<[Digit; 2]>,
    pub(crate) stride: Num,
    /// The stride, or a huge stand-in that sorts among the operand's strides as it does.
    pub(crate) rank: i64,
}

impl AxisForm {
    /// The product of the lower digits' sizes.
    pub(crate) fn block(&self) -> i64 {
        self.digits.iter().map(|digit| digit.size).product()
    }

    /// An axis that steps once in every `unit` coordinates, or else never.
    pub(crate) fn counting(steps: bool, unit: i64) -> Self {
        let digits = steps.then_some(Digit { size: unit, stride: 0 }).into_iter().collect();
        Self { shift: Num::Const(0), digits, stride: Num::Const(steps.into()), rank: steps.into() }
    }

    /// How many neighbouring coordinates have one offset, or 0 if all do.
    pub(crate) fn repeats(&self) -> i64 {
        let still = self.digits.iter().take_while(|digit| digit.stride == 0);
        let never_moves = self.rank == 0 && still.clone().count() == self.digits.len();
        if never_moves { 0 } else { still.map(|digit| digit.size).product() }
    }

    /// About what a coordinate adds to an offset.
    pub(crate) fn offset_of(&self, mut coordinate: i64) -> i64 {
        let mut offset = 0;
        for digit in &self.digits {
            offset += coordinate % digit.size * digit.stride;
            coordinate /= digit.size;
        }
        self.rank.saturating_mul(coordinate).saturating_add(offset)
    }

    /// The step of the offset when the coordinate has grown by `weight` or more.
    pub(crate) fn stride_at(&self, weight: i64) -> i64 {
        self.offset_of(weight.max(self.repeats()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MappingForm {
    pub(crate) base: Num,
    pub(crate) axes: Vec<AxisForm>,
    /// Whether the join axis counts from the start of each part.
    pub(crate) relative: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) data_type: DataType,
    /// Its position in [`Form::buffers`].
    pub(crate) buffers: usize,
    pub(crate) mapping: MappingForm,
}

/// How a point on the join axis finds its part of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parts {
    One,
    /// By division. There are at most `rows`.
    Uniform {
        width: i64,
        rows: i64,
    },
    /// By a search in a column of `rows` starts, a power of two.
    Ragged {
        starts: Num,
        rows: i64,
        mean_width: i64,
    },
}

impl Parts {
    /// A number that divides the distance between any two parts' starts, or 0 if there is one part.
    pub(crate) fn spacing(self) -> i64 {
        match self {
            Self::One => 0,
            Self::Uniform { width, .. } => width,
            Self::Ragged { starts, .. } => starts.multiple(),
        }
    }
}

/// Neighbouring pieces that differ only in numbers and buffers, so that one code serves them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub(crate) spans: Vec<Span>,
    pub(crate) parts: Parts,
    /// How much of each part holds data, if parts before the last have padding.
    pub(crate) part_len: Option<Num>,
    pub(crate) dst: Operand,
    pub(crate) inputs: Vec<Operand>,
    /// The bits of a float in the program's type, or of a seed.
    pub(crate) scalars: Vec<Num>,
    pub(crate) logical_index: Option<MappingForm>,
    pub(crate) spare_nibble: Option<Num>,
    pub(crate) program: Arc<Program>,
    /// A class that has one is its form's only class.
    pub(crate) search: Option<Search>,
}

impl Class {
    pub(crate) fn src(&self) -> &Operand {
        &self.inputs[0]
    }

    /// Whether it finds this input instead of reading it.
    pub(crate) fn finds(&self, input: usize) -> bool {
        self.search.as_ref().is_some_and(|search| search.finds(input))
    }
}

/// A buffer parameter: one buffer, or one for each part of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Buffers {
    pub(crate) count: u32,
    pub(crate) writable: bool,
}

/// As [`restride_plan::Position`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    /// Its place in [`Form::buffers`].
    pub(crate) buffers: usize,
    pub(crate) bits: u32,
    pub(crate) offset: Num,
    pub(crate) count: Num,
    /// The numbers that follow it, each as its value at position 0 and its step.
    pub(crate) slides: Vec<[Num; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    /// The box around all classes.
    pub(crate) window: Vec<Span>,
    /// The axis along which the classes and their parts lie end to end.
    pub(crate) join_axis: Option<usize>,
    pub(crate) classes: Vec<Class>,
    /// Whether all points go to one tensor through one mapping.
    pub(crate) one_dst: bool,
    /// Whether all points come from one tensor through one mapping.
    pub(crate) one_src: bool,
    pub(crate) buffers: Vec<Buffers>,
    pub(crate) args: Vec<Requirement>,
    pub(crate) has_table: bool,
    pub(crate) position: Option<Position>,
    /// Whether there may be too many points to number the work-groups in 31 bits.
    pub(crate) large: bool,
}

impl Form {
    pub(crate) fn search(&self) -> Option<&Search> {
        self.classes[0].search.as_ref()
    }

    /// Whether its only work is to raise measures in memory.
    pub(crate) fn merges(&self) -> bool {
        self.search().is_some_and(|search| search.merges)
    }

    /// The window, unless its bounds are arguments.
    pub(crate) fn known_window(&self) -> Option<Vec<Range<i64>>> {
        self.window
            .iter()
            .map(|span| Some(span.start.constant()?..span.padded_end.constant()?))
            .collect()
    }

    pub(crate) fn extents(&self) -> Vec<i64> {
        self.window.iter().map(|span| span.extent).collect()
    }
}

/// A form with the values that one launch gives it.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) form: Arc<Form>,
    /// The indices that it writes on each axis.
    pub(crate) window: Vec<Range<i64>>,
    /// What the first piece adds to each index before it maps it to the destination.
    pub(crate) dst_shifts: Vec<i64>,
    /// For each buffer parameter, positions in the plan's buffers.
    pub(crate) buffers: Vec<Vec<usize>>,
    pub(crate) args: Vec<Word>,
    pub(crate) table: Vec<Word>,
}
