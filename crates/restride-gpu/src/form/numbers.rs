//! Decides whether a number is built into the kernel, is one of its arguments, or is in its table.

use restride_ir::symbolic::{Requirement, gcd};
use restride_plan::{Known, ScalarId};
use restride_xpu::DeviceInfo;

use super::Directory;

/// The most open numbers that become arguments. One of the device's scalar arguments stays free for
/// the index of a launch's first work-group.
pub(super) const MOST_ARGS: usize = DeviceInfo::SCALAR_ARGS as usize - 1;

/// A number in a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Num {
    /// It is built into the kernel.
    Const(i64),
    /// The kernel reads it from the slot when it runs, and may assume that it meets the
    /// requirement.
    Open(Slot, Requirement),
}

/// Where a kernel finds a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// In the argument at this position.
    Arg(usize),
    /// In this entry of the table.
    Entry(usize),
    /// In a *column* of the table: consecutive entries, one for each piece of a class. This is the
    /// position of the first piece's entry.
    Column(usize),
}

/// The value of an open number, which takes 64 bits as an argument or as an entry of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenValue {
    /// An integer, such as a size or a stride, as [`Requirement::argument`] encodes it.
    Number(i64),
    /// The bits of one of the plan's scalars. They are not known until the caller gives the
    /// arguments of an execution.
    Scalar(ScalarId),
    /// A scalar that the caller gives as an f64, rounded for a program that computes in f32.
    ScalarAsF32(ScalarId),
}

/// Whether a kernel should know what divides a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alignment {
    Matters,
    /// The kernel may rely only on a divisor that also divides this other number, since no other is
    /// sure to hold in later problems.
    SharedWith(i64),
    Irrelevant,
}

/// A job's arguments and table, as they are collected.
#[derive(Default)]
pub(super) struct Numbers {
    pub(super) requirements: Vec<Requirement>,
    pub(super) args: Vec<OpenValue>,
    pub(super) table: Vec<OpenValue>,
}

impl Num {
    pub(crate) fn constant(self) -> Option<i64> {
        match self {
            Self::Const(value) => Some(value),
            Self::Open(..) => None,
        }
    }

    /// A number that is known to divide this one. It is zero only if this number is zero.
    pub(crate) fn multiple(self) -> i64 {
        match self {
            Self::Const(value) => value.abs(),
            Self::Open(_, requirement) => requirement.multiple,
        }
    }
}

impl OpenValue {
    /// The bits that the kernel gets, given the bits of each of the plan's scalars.
    pub(crate) fn bits(self, scalars: &[u64]) -> u64 {
        match self {
            Self::Number(number) => number as u64,
            Self::Scalar(scalar) => scalars[scalar],
            Self::ScalarAsF32(scalar) => (f64::from_bits(scalars[scalar]) as f32).to_bits().into(),
        }
    }
}

impl Numbers {
    /// Adds a number whose value in each piece of a class is in `values`. It is built in if it is
    /// known at creation and is the same in all pieces, and is open otherwise.
    pub(super) fn number(&mut self, values: &[i64], known: Known, alignment: Alignment) -> Num {
        let least = values.iter().copied().fold(i64::MAX, i64::min);
        let greatest = values.iter().copied().fold(i64::MIN, i64::max);
        let multiple = values.iter().copied().fold(0, gcd);
        let exact = Requirement { multiple, least, greatest };
        let requirement = match known {
            Known::AtCreation if least == greatest => return Num::Const(least),
            Known::AtCreation => exact,
            Known::AtExecution => loosened(exact, alignment),
        };
        let encoded =
            |&value| OpenValue::Number(requirement.argument(value).expect("it was made to fit"));
        self.place(&values.iter().map(encoded).collect::<Vec<_>>(), requirement)
    }

    /// As [`Self::number`], but a zero is always built in. This suits shifts and starts. Those are
    /// zero in most problems, so many jobs can still share the kernel.
    pub(super) fn often_zero(&mut self, values: &[i64], known: Known, alignment: Alignment) -> Num {
        if values.iter().all(|&value| value == 0) {
            Num::Const(0)
        } else {
            self.number(values, known, alignment)
        }
    }

    /// Adds a scalar, with a value for each piece. The kernel assumes nothing about its bits.
    pub(super) fn scalar(&mut self, values: &[OpenValue]) -> Num {
        self.place(values, Requirement { multiple: 1, least: i64::MIN, greatest: i64::MAX })
    }

    /// Adds the [`Directory`] of pieces with these starts, which are multiples of `spacing`. None
    /// if it would be too long, or if a byte cannot hold every piece's index.
    pub(super) fn directory(&mut self, starts: &[i64], spacing: i64) -> Option<Directory> {
        /// A longer directory would be for pieces so wide that a thread seldom has to find a new
        /// one.
        const MOST_BYTES: i64 = 1 << 16;
        let [first, last] = [starts[0], starts[starts.len() - 1]].map(|start| start / spacing);
        if last - first >= MOST_BYTES || starts.len() > 1 << u8::BITS {
            return None;
        }
        let piece = |at: i64| (starts.partition_point(|&start| start <= at * spacing) - 1) as u8;
        let eight_pieces =
            |at: i64| i64::from_le_bytes(std::array::from_fn(|byte| piece(at + byte as i64)));
        let entry = self.table.len() as i64;
        self.table.extend(
            (first..=last).step_by(size_of::<i64>()).map(eight_pieces).map(OpenValue::Number),
        );
        Some(Directory { entry, first, last })
    }

    /// Finds a slot for an open number: a column if the pieces' values differ, or else an argument,
    /// or else an entry of the table once the arguments are used up.
    fn place(&mut self, values: &[OpenValue], requirement: Requirement) -> Num {
        let slot = if values.iter().any(|&value| value != values[0]) {
            self.table.extend(values);
            Slot::Column(self.table.len() - values.len())
        } else if self.args.len() < MOST_ARGS {
            self.args.push(values[0]);
            self.requirements.push(requirement);
            Slot::Arg(self.args.len() - 1)
        } else {
            self.table.push(values[0]);
            Slot::Entry(self.table.len() - 1)
        };
        Num::Open(slot, requirement)
    }
}

/// Weakens an exact requirement to one of a few coarse ones. Requirements are part of the form, so
/// this lets many different values share a kernel.
fn loosened(exact: Requirement, alignment: Alignment) -> Requirement {
    let lasting = match alignment {
        Alignment::Matters => exact.multiple,
        Alignment::SharedWith(other) => gcd(exact.multiple, other),
        Alignment::Irrelevant => 1,
    };
    let multiple = [32, 8, 2].into_iter().find(|factor| lasting % factor == 0).unwrap_or(1);
    let bound = if exact.least.abs().max(exact.greatest) <= 1 << 30 { 1 << 30 } else { 1 << 61 };
    Requirement { multiple, least: if exact.least < 0 { -bound } else { 0 }, greatest: bound }
}
