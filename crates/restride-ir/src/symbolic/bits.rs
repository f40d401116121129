//! An element's bits inside registers. They stay packed until something needs them apart.

use crate::BinaryOp::{And, Or, Shl, Shr, Xor};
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

    /// A 4-bit element as the low half of a byte, whose other half may be anything.
    #[must_use]
    pub fn in_a_byte(self, b: &mut Builder) -> Self {
        match self {
            Self::Field(word, at) => Self::Field(b.binary_imm(Shr, word, at % 8), at - at % 8),
            other => other,
        }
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
        if let Some((words, position)) = column(fields, bits) {
            return transposed(b, words, position);
        }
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

/// The words of these fields and their position, if they fill a word and all have the same one. A
/// position of 0 is mostly that of results with nothing above them, which need no masks.
fn column(fields: &[Bits], bits: i64) -> Option<(Vec<Value>, i64)> {
    let &Bits::Field(_, position) = fields.first()? else { return None };
    let word = |field: &Bits| match *field {
        Bits::Field(word, own) if own == position => Some(word),
        _ => None,
    };
    let suits = bits <= 8 && fields.len() as i64 * bits == 32 && position > 0;
    fields
        .iter()
        .map(word)
        .collect::<Option<_>>()
        .filter(|_| suits && position % bits == 0)
        .zip(Some(position))
}

/// The word of each word's field at `position`. It takes halves of pairs of words, then quarters of
/// those and so on, so that the other columns share all but the last steps.
fn transposed(b: &mut Builder, mut words: Vec<Value>, position: i64) -> Value {
    for (width, upper) in [(16, 0xffff_0000_u32), (8, 0xff00_ff00), (4, 0xf0f0_f0f0)] {
        let highs = words.split_off(words.len().div_ceil(2));
        for (low, mut high) in words.iter_mut().zip(highs) {
            match position & width {
                0 => high = b.binary_imm(Shl, high, width),
                _ => *low = b.binary_imm(Shr, *low, width),
            }
            let difference = b.binary(Xor, *low, high);
            let difference = b.binary_imm(And, difference, upper.cast_signed().into());
            *low = b.binary(Xor, *low, difference);
        }
    }
    words[0]
}
