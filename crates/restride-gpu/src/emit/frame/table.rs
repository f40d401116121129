//! Loads from a job's table of numbers.

use restride_ir::symbolic::{Bits, Context, Expr, Requirement};
use restride_ir::{BinaryOp, Builder, Conversion, Memory, SendMessage, SendOp, Type, Value};

use super::Frame;

/// The size of an entry of the table, even of one whose number fits in 32 bits.
pub(super) const ENTRY_BYTES: i64 = 8;

impl Frame<'_> {
    /// The number in the entry with this index.
    pub(super) fn entry(
        &mut self,
        cx: &mut Context,
        index: Expr,
        requirement: Requirement,
    ) -> Expr {
        if let Some(known) = self.loads.entries.get(&index) {
            return known.clone();
        }
        let offset = cx.lower(&(&index * ENTRY_BYTES));
        let value = self.load_entry(&mut cx.builder, offset, 0, requirement);
        let value = bounded(&mut cx.builder, value, requirement);
        let symbol = cx.symbol(value, requirement.argument_bounds(), cx.is_uniform(&index));
        let number = &symbol * requirement.multiple;
        self.loads.entries.insert(index, number.clone());
        number
    }

    /// Loads the entry that comes `skipped` entries after the one at this `offset` in bytes.
    pub(super) fn load_entry(
        &self,
        b: &mut Builder,
        offset: Value,
        skipped: i64,
        requirement: Requirement,
    ) -> Value {
        let zero = b.int(Type::I32, 0);
        let table = b.buffer(self.table.expect("a form with entries has a table"), zero);
        let bytes = if fits_32_bits(requirement) { 4 } else { 8 };
        let mut send = SendMessage::new(SendOp::Load, Memory::Global(table), offset, bytes);
        send.displacement = skipped * ENTRY_BYTES;
        match b.send(send)[..] {
            [low, high] => Bits::Pair(low, high).code(b, 64),
            ref words => b.convert(Conversion::SignExtend, Type::I64, words[0]),
        }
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
