//! Loads from a table of numbers.

use restride_ir::symbolic::{Bits, Context, Expr, Requirement};
use restride_ir::{
    BinaryOp, Builder, Conversion, Memory, ParamId, SendMessage, SendOp, Type, Value,
};

use super::{Buffers, Frame};
use crate::form::Directory;

/// The size of an entry of a table, even of one whose number fits in 32 bits.
const ENTRY_BYTES: i64 = 8;

/// The buffer that holds a job's table, or a bundle's.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    param: ParamId,
    /// The buffer's position in that parameter, as an `I32`.
    position: Value,
}

impl Table {
    pub(in crate::emit) fn new(cx: &mut Context, buffers: &Buffers) -> Self {
        let first = cx.lower(&buffers.first);
        let position = cx.builder.convert(Conversion::Truncate, Type::I32, first);
        Self { param: buffers.param, position }
    }

    /// The number in the entry with this index.
    pub(crate) fn number(self, cx: &mut Context, index: &Expr, requirement: Requirement) -> Expr {
        let offset = cx.lower(&(index * ENTRY_BYTES));
        let value = self.load(&mut cx.builder, offset, 0, requirement);
        let value = bounded(&mut cx.builder, value, requirement);
        let symbol = cx.symbol(value, requirement.argument_bounds(), cx.is_uniform(index));
        &symbol * requirement.multiple
    }

    /// Loads the entry that comes `skipped` entries after the one at this `offset` in bytes.
    fn load(self, b: &mut Builder, offset: Value, skipped: i64, requirement: Requirement) -> Value {
        let table = b.buffer(self.param, self.position);
        let bytes = if fits_32_bits(requirement) { 4 } else { 8 };
        let mut send = SendMessage::new(SendOp::Load, Memory::Global(table), offset, bytes);
        send.displacement = skipped * ENTRY_BYTES;
        match b.send(send)[..] {
            [low, high] => Bits::Pair(low, high).code(b, 64),
            ref words => b.convert(Conversion::SignExtend, Type::I64, words[0]),
        }
    }

    /// Reads the index of a piece from the directory of `count` pieces. `multiple` is the
    /// coordinate on the seam axis divided by the pieces' spacing, and is clamped to the
    /// directory's range.
    pub(super) fn listed_piece(
        self,
        b: &mut Builder,
        directory: Directory,
        multiple: Value,
        count: i64,
    ) -> Value {
        let raised = b.binary_imm(BinaryOp::Max, multiple, directory.first);
        let offset = b.binary_imm(BinaryOp::Min, raised, directory.last);
        let table = Memory::Global(b.buffer(self.param, self.position));
        let mut send = SendMessage::new(SendOp::Load, table, offset, 1);
        send.displacement = directory.entry * ENTRY_BYTES - directory.first;
        let byte = b.send(send)[0];
        // This changes no value, but it shows the bound to the IR's passes.
        let index = b.binary_imm(BinaryOp::And, byte, count - 1);
        b.convert(Conversion::ZeroExtend, Type::I64, index)
    }

    /// A binary search in a column, for the last of its entries for which `holds` is true. That
    /// must be true up to some entry and false after it. The first entry is never tested.
    pub(crate) fn search(
        self,
        b: &mut Builder,
        column: Column,
        holds: impl Fn(&mut Builder, Probe) -> Value,
    ) -> Value {
        // Each load of the search waits for the load before it. So the search keeps its position as
        // an offset in bytes, which the next load can use without a multiplication.
        let index_at = |b: &mut Builder, offset| {
            b.binary_imm(BinaryOp::Sar, offset, ENTRY_BYTES.ilog2().into())
        };
        let mut offset = b.int(Type::I64, 0);
        for distance in (0..column.len.ilog2()).rev().map(|power| 1 << power) {
            let entry = self.load(b, offset, column.first + distance, column.requirement);
            let next = b.binary_imm(BinaryOp::Add, offset, distance * ENTRY_BYTES);
            let probe = Probe { index: index_at(b, next), entry };
            let goes_on = holds(b, probe);
            offset = b.select(goes_on, next, offset);
        }
        index_at(b, offset)
    }
}

/// Consecutive entries of a table.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    /// The index of the first.
    pub(crate) first: i64,
    /// How many there are, which is a power of two.
    pub(crate) len: i64,
    pub(crate) requirement: Requirement,
}

/// An entry that a binary search looks at.
pub(crate) struct Probe {
    /// Its position in the column.
    pub(crate) index: Value,
    /// What it holds: its number, divided by the column's [`Requirement::multiple`].
    pub(crate) entry: Value,
}

impl Frame<'_> {
    pub(super) fn table(&self) -> Table {
        self.arguments.table.expect("a form with entries has a table")
    }

    /// The number in the entry of the job's table with this index.
    pub(super) fn entry(
        &mut self,
        cx: &mut Context,
        index: Expr,
        requirement: Requirement,
    ) -> Expr {
        if let Some(known) = self.loads.entries.get(&index) {
            return known.clone();
        }
        let number = self.table().number(cx, &index, requirement);
        self.loads.entries.insert(index, number.clone());
        number
    }
}

fn fits_32_bits(requirement: Requirement) -> bool {
    let (least, greatest) = requirement.argument_bounds();
    i32::try_from(least).and(i32::try_from(greatest)).is_ok()
}

/// Clamps an entry to the bounds of its requirement. That changes no value, but it shows the bounds
/// to the IR's passes, which can then do the entry's arithmetic in 32 bits.
pub(super) fn bounded(b: &mut Builder, entry: Value, requirement: Requirement) -> Value {
    if !fits_32_bits(requirement) {
        return entry;
    }
    let (least, greatest) = requirement.argument_bounds();
    let raised = b.binary_imm(BinaryOp::Max, entry, least);
    b.binary_imm(BinaryOp::Min, raised, greatest)
}
