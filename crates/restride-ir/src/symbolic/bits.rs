//! An element's bits inside registers. They stay packed until something needs them apart.

use crate::BinaryOp::{And, Or, Shl, Shr};
use crate::{Builder, Conversion, Type, Value};

/// Where an element's bits are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bits {
    /// They are all zero.
    Zero,
    /// In an `I32`, from this bit up. The word's other bits may be anything.
    Field(Value, i64),
    /// In two `I32`s, the low one first.
    Pair(Value, Value),
}

impl Bits {
    /// The low bits of an `I32`, or all of an `I64`.
    pub fn of(b: &mut Builder, code: Value) -> Self {
        if b.type_of(code) == Type::I32 {
            return Self::Field(code, 0);
        }
        let high = b.binary_imm(Shr, code, 32);
        let [low, high] = [code, high].map(|half| b.convert(Conversion::Truncate, Type::I32, half));
        Self::Pair(low, high)
    }

    /// The bits of an element this wide, zero-extended to an `I32`, or as an `I64`.
    pub fn code(self, b: &mut Builder, bits: u32) -> Value {
        match pack(b, &[self], bits.into())[..] {
            [low, high] => {
                let [low, high] =
                    [low, high].map(|x| b.convert(Conversion::ZeroExtend, Type::I64, x));
                let high = b.binary_imm(Shl, high, 32);
                b.binary(Or, low, high)
            }
            ref words => words[0],
        }
    }
}

/// The elements in little-endian words.
pub(super) fn unpack(words: &[Value], count: usize, bits: i64) -> Vec<Bits> {
    let element = |index: usize| match index as i64 * bits {
        _ if bits == 64 => Bits::Pair(words[2 * index], words[2 * index + 1]),
        position => Bits::Field(words[position as usize / 32], position % 32),
    };
    (0..count).map(element).collect()
}

/// Little-endian words that hold these elements and zeros after them.
pub(super) fn pack(b: &mut Builder, elements: &[Bits], bits: i64) -> Vec<Value> {
    let zero = b.int(Type::I32, 0);
    if bits == 64 {
        let halves = |element: &Bits| match *element {
            Bits::Pair(low, high) => [low, high],
            _ => [zero, zero],
        };
        return elements.iter().flat_map(halves).collect();
    }
    let word = |fields: &[Bits]| {
        // Fields that travel the same distance from the same word move together.
        let mut moves: Vec<(Value, i64, i64)> = Vec::new();
        for (position, field) in (0..).step_by(bits as usize).zip(fields) {
            let &Bits::Field(word, shift) = field else { continue };
            let (distance, mask) = (position - shift, ((1 << bits) - 1) << shift);
            match moves.iter_mut().find(|known| (known.0, known.1) == (word, distance)) {
                Some(known) => known.2 |= mask,
                None => moves.push((word, distance, mask)),
            }
        }
        moves.into_iter().fold(zero, |packed, (word, distance, mask)| {
            let moved = if distance >= 0 {
                let kept = b.binary_imm(And, word, mask);
                b.binary_imm(Shl, kept, distance)
            } else {
                let lowered = b.binary_imm(Shr, word, -distance);
                b.binary_imm(And, lowered, mask >> -distance)
            };
            b.binary(Or, packed, moved)
        })
    };
    elements.chunks(32 / bits as usize).map(word).collect()
}
