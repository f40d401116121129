//! What a kernel may assume about its problem.
//!
//! A stage is cut into [`Job`]s. A job is the pieces that one kernel handles together. It takes one
//! *launch* of that kernel, or several if it needs more work-groups than the device can launch at
//! once.
//!
//! A job's [`Form`] describes its pieces. Each number in a form is either *built in*, as a constant
//! of the kernel, or *open*, which means that the kernel gets it when it runs. Jobs with equal
//! forms share a kernel, so open numbers save compilations, and built-in numbers make faster code.
//!
//! - The **window** is the range of coordinates that a job covers on each axis.
//! - A [`Span`] is the range of coordinates that a job, a class or a piece covers on one axis.
//! - A **part** is one source of a concat or one destination of a split, and each part has a piece.
//!   The pieces lie end to end along the **seam axis**, and a **seam** is where one ends and the
//!   next starts.
//! - A [`Class`] is neighbouring pieces that are so alike that the same code serves them all.
//! - The **table** is a small buffer that holds the open numbers which are not arguments. A
//!   **column** of the table is consecutive entries, one for each piece of a class.
//! - A class's **target** is its destination, or its source if it reduces. See [`Class::target`].
//! - A class's **extras** are its operands in memory other than the source and the target, such as
//!   scales.
//! - In a mapping, the **base** is added to every offset, and an axis's **shift** is added to the
//!   coordinate before that is cut into digits.
//! - A [`Bundle`] is several jobs of one phase that share a launch.
//! - A **scalar** is a number that the caller gives beside the buffers, such as a random seed.
//! - A [`Requirement`] is what a kernel may assume of an open number: its bounds, and a number that
//!   divides it.

mod build;
mod bundle;
mod classes;
mod mapping;
mod numbers;

use std::ops::Range;
use std::sync::Arc;

use restride_common::DataType;
use restride_ir::symbolic::Requirement;
use restride_plan::{Arrangement, AxisId, BufferId, InputId, Rule, Work};

pub(crate) use self::build::Openness;
pub(crate) use self::bundle::{Bundle, BundleForm, Member, Numbering, Section, SectionForm};
pub(crate) use self::classes::classes_by_job;
pub(crate) use self::mapping::{AxisForm, LookedUpForm, MappingForm};
pub(crate) use self::numbers::{Num, OpenValue, Slot};

/// A form, with the buffers and the values of its open numbers for one set of pieces.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) form: Arc<Form>,
    /// Whether it belongs to a main stage.
    pub(crate) is_main: bool,
    /// The coordinates that it covers on each axis, padding included.
    pub(crate) window: Vec<Range<i64>>,
    /// The shift on each axis in the mapping of the first class's [target](Class::target).
    pub(crate) target_shifts: Vec<i64>,
    /// The plan's buffers for each of [`Form::buffer_params`].
    pub(crate) buffers: Vec<Vec<BufferId>>,
    /// The value for each of [`Form::args`].
    pub(crate) args: Vec<OpenValue>,
    /// The numbers that the kernel reads from memory, because they differ between the pieces of a
    /// class or because no argument was left for them.
    pub(crate) table: Vec<OpenValue>,
}

/// All that a kernel is generated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Form {
    /// For each axis, the smallest span that contains the spans of all classes.
    pub(crate) window: Vec<Span>,
    /// How the stage's pieces lie to each other. The job's classes, and the pieces within each
    /// class, lie in the same way.
    pub(crate) arrangement: Arrangement,
    pub(crate) classes: Vec<Class>,
    /// Whether all points go to one tensor through one mapping.
    pub(crate) one_dst: bool,
    /// Whether all points come from one tensor through one mapping.
    pub(crate) one_src: bool,
    /// Whether the points read every element between the source's first and its last, each exactly
    /// once. A thread may then load elements beside its own, since those belong to the source too.
    /// This is only set if the form [is plain](Self::is_plain), its sizes are built in, and the
    /// source has no blocks.
    pub(crate) has_dense_source: bool,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) buffer_params: Vec<BufferParam>,
    /// What the kernel may assume of each number that it gets as an argument.
    pub(crate) args: Vec<Requirement>,
    /// Whether the kernel gets a [`Job::table`].
    pub(crate) has_table: bool,
    /// Whether the job has so many points that the index of a work-group may not fit in 31 bits.
    pub(crate) is_huge: bool,
    /// The axis on which indices pick slices of the source, if the form *rereads* its source. It
    /// does if there are at least twice as many indices as slices, and the source is too large for
    /// the cache. Only speed depends on it.
    pub(crate) rereading_axis: Option<AxisId>,
    /// About how many jobs run on the device at the same time, counting this one. Only speed
    /// depends on it.
    pub(crate) crowd: i64,
    /// The size in bits of a *sector*, which is the least that the device's memory transfers.
    pub(crate) sector_bits: i64,
    /// The size in bits of a *line*, which is what neighbouring threads should cover together when
    /// each makes one access.
    pub(crate) line_bits: i64,
}

/// The coordinates of a job or of a class on one axis, as in a [`restride_plan::Span`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) start: Num,
    pub(crate) end: Num,
    pub(crate) padded_end: Num,
    /// How many coordinates there are, with the padding. It is exact if the bounds are built in. If
    /// they are open it is an estimate, on which only speed depends.
    pub(crate) extent: i64,
}

/// Neighbouring pieces that differ only in numbers and buffers, so that the same code serves them
/// all. Most fields mean what they do in a [`restride_plan::Piece`], as if one piece covered the
/// whole class.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub(crate) spans: Vec<Span>,
    pub(crate) pieces: Pieces,
    /// How many of each piece's coordinates on the seam axis hold data, and not padding. It is None
    /// if no piece before the last has padding, because `spans` already tells where the last one's
    /// data ends.
    pub(crate) piece_len: Option<Num>,
    /// Whether the class has several pieces, and each piece's source has *packed rows*. Such a
    /// source is a matrix whose rows lie along the seam axis and follow each other without gaps.
    pub(crate) has_packed_rows: bool,
    pub(crate) dst: Operand,
    pub(crate) inputs: Vec<Operand>,
    /// The scalars that the work reads. Each is the bits of a random seed, or of a float in the
    /// type in which the program computes.
    pub(crate) scalars: Vec<Num>,
    /// What is done at each point. If the work has groups, the form has no other class.
    pub(crate) work: Arc<Work>,
}

/// How a point finds its piece of a class, from its coordinate on the seam axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pieces {
    /// The class has only one piece.
    One,
    /// All have one built-in width, except that the last may be narrower. So a division finds the
    /// piece.
    Uniform {
        width: i64,
        /// The number of pieces, rounded up to a power of two.
        count: i64,
    },
    /// Their widths differ or are open, so a [`Directory`] or a binary search finds the piece.
    Ragged(Ragged),
}

/// *Ragged* pieces, which do not all have one built-in width on the seam axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ragged {
    /// Where each piece starts, in a column of the table.
    pub(crate) starts: Num,
    /// The number of pieces, rounded up to a power of two.
    pub(crate) count: i64,
    /// About how wide a piece is. Only speed depends on it.
    pub(crate) mean_width: i64,
    /// The pieces' directory, if they have one. Without it, a point finds its piece by a binary
    /// search in `starts`.
    pub(crate) directory: Option<Directory>,
}

/// A *directory* is a list of bytes in the table, with which one load finds the piece at a
/// coordinate. It has a byte for each multiple of the [spacing](Pieces::spacing), from the first
/// piece's start to the last piece's start. Each byte holds the index of the piece that contains
/// its coordinate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Directory {
    /// The entry of the table at which the bytes start.
    pub(crate) entry: i64,
    /// The coordinate of the first byte, divided by the spacing.
    pub(crate) first: i64,
    /// The coordinate of the last byte, divided by the spacing.
    pub(crate) last: i64,
}

/// A tensor that a class reads or writes: a [`restride_plan::Operand`] whose numbers may be open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) data_type: DataType,
    /// The position of its parameter in [`Form::buffer_params`]. An operand with
    /// [`restride_plan::Storage::Offsets`] is not in memory, so it has none.
    pub(crate) buffer_param: Option<usize>,
    pub(crate) mapping: MappingForm,
}

/// An integer that each point reads from a tensor: a [`restride_plan::Lookup`] whose
/// numbers may be open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lookup {
    /// The tensor that holds the integers.
    pub(crate) integers: Operand,
    /// Gives each point the number of its slice. A count is compared with that number, and the
    /// error for an index that is too large reports it.
    pub(crate) slice_number: MappingForm,
    pub(crate) rule: Rule<Num>,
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

    /// The window's coordinates with the padding, or None if any of its bounds is open.
    pub(crate) fn known_window(&self) -> Option<Vec<Range<i64>>> {
        let known = |span: &Span| Some(span.start.constant()?..span.padded_end.constant()?);
        self.window.iter().map(known).collect()
    }

    /// The window's [`Span::extent`] on each axis.
    pub(crate) fn extents(&self) -> Vec<i64> {
        self.window.iter().map(|span| span.extent).collect()
    }

    /// Whether it has no seams, lookups or groups.
    pub(crate) fn is_plain(&self) -> bool {
        self.seam_axis().is_none() && self.lookups.is_empty() && self.per_group().is_none()
    }

    /// Works out [`Self::has_dense_source`].
    fn is_source_dense(&self) -> bool {
        let Some(src) = self.classes[0].inputs.first() else { return false };
        let mut axes = Vec::from_iter(src.mapping.axes.iter().zip(&self.window));
        axes.sort_by_key(|(map, span)| (map.sort_stride, span.extent));
        let continued = |len: i64, (map, span): (&AxisForm, &Span)| {
            let continues = map.digits.is_empty() && map.stride == Num::Const(len);
            len.checked_mul(span.extent).filter(|_| continues && span.end == span.padded_end)
        };
        self.is_plain()
            && self.known_window().is_some()
            && axes.into_iter().try_fold(1, continued).is_some()
    }

    /// Whether a negative index can make a point padding.
    pub(crate) fn pads_by_index(&self) -> bool {
        self.lookups.iter().any(|lookup| lookup.rule.pads())
    }

    /// Whether the kernel can meet an index that is too large, and so needs a fault record to
    /// report it in.
    pub(crate) fn checks_indices(&self) -> bool {
        self.lookups.iter().any(|lookup| matches!(lookup.rule, Rule::Index { .. }))
    }

    /// Whether the kernel writes the buffers that an operand is in.
    pub(crate) fn is_written(&self, operand: &Operand) -> bool {
        operand.buffer_param.is_some_and(|param| self.buffer_params[param].writable)
    }
}

impl Class {
    /// The class's source. This panics for a fill, which has no source and so is left to the
    /// reference kernel.
    pub(crate) fn src(&self) -> &Operand {
        &self.inputs[InputId::SOURCE]
    }

    /// The operand whose order in memory the threads should follow in their last pass over a box.
    /// That is the destination, except in a reduce. There it is the source, because the destination
    /// has an element only for each group.
    pub(crate) fn target(&self) -> &Operand {
        match *self.work {
            Work::Reduce(_) => self.src(),
            Work::Fill | Work::Map { .. } => &self.dst,
        }
    }

    /// The operands in memory other than the source and the target, such as scales. In a reduce
    /// they include the destination, which holds each group's running results, the *accumulators*.
    pub(crate) fn extras(&self) -> impl Iterator<Item = &Operand> {
        let accumulators = matches!(*self.work, Work::Reduce(_)).then_some(&self.dst);
        let inputs = self.inputs.iter().skip(1).filter(|input| input.buffer_param.is_some());
        inputs.chain(accumulators)
    }
}

impl Pieces {
    /// A number that divides the distance between any two pieces' starts, or 0 if there is one
    /// piece.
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
