//! Plain Rust, which the compiler vectorizes for its target.

use bytemuck::{Pod, cast};
use restride_common::DataType::F16;
use restride_common::convert::{Mode, decode_f32, encode_f32};
use restride_common::grid::ROUNDER;

use super::{BLOCK, Comparison, Extension, Isa, Kernel, Lanes, Lent, Product, each};

#[derive(Clone, Copy)]
struct Portable;

#[inline(never)]
pub(super) fn run<K: Kernel>(kernel: Lent<'_, K>) -> K::Output {
    kernel.take().run(Portable)
}

/// A function of each pair of words of two vectors.
#[inline(always)]
fn each_word<T: Pod, R: Pod>(x: [u8; 16], y: [u8; 16], function: impl Fn(T, T) -> R) -> [u8; 16] {
    let [x, y]: [[T; 4]; 2] = cast([x, y]);
    cast::<[R; 4], _>(each(|at| function(x[at], y[at])))
}

macro_rules! functions {
    ($word:ty: $($name:ident => $function:expr),*) => {$(
        #[inline(always)]
        fn $name(self, x: [u8; 16], y: [u8; 16]) -> [u8; 16] {
            each_word::<$word, $word>(x, y, $function)
        }
    )*};
}

impl Isa for Portable {
    type Wide = [u8; 16];
    type Medium = [u8; 16];
    type Narrow = [u8; 16];
    type Block = [[u8; 16]; 8];

    const IS_NATIVE: bool = false;

    functions!(u32: and => |x, y| x & y, or => |x, y| x | y, xor => |x, y| x ^ y);
    functions!(u32: add => u32::wrapping_add, subtract => u32::wrapping_sub, multiply => u32::wrapping_mul);
    functions!(u32: min => u32::min, max => u32::max);
    functions!(u32: shift_left => u32::wrapping_shl, shift_right => u32::wrapping_shr);
    functions!(f32: add_floats => |x, y| x + y, subtract_floats => |x, y| x - y);
    functions!(f32: multiply_floats => |x, y| x * y, divide_floats => |x, y| x / y);
    functions!(f32: min_floats => |x, y| if x < y { x } else { y });
    functions!(f32: max_floats => |x, y| if x > y { x } else { y });

    #[inline(always)]
    fn splat(self, word: u32) -> [u8; 16] {
        cast([word; 4])
    }

    #[inline(always)]
    fn multiply_wide(self, x: [u8; 16], factor: u32) -> Product<[u8; 16]> {
        let high = each_word(x, x, |x: u32, _| ((u64::from(x) * u64::from(factor)) >> 32) as u32);
        Product { low: self.multiply(x, self.splat(factor)), high }
    }

    #[inline(always)]
    fn multiply_add(self, x: [u8; 16], y: [u8; 16], z: [u8; 16]) -> [u8; 16] {
        self.add_floats(self.multiply_floats(x, y), z)
    }

    #[inline(always)]
    fn select(self, comparison: Comparison, operands: [[u8; 16]; 4]) -> [u8; 16] {
        let [x, y, then, otherwise]: [[u32; 4]; 4] = cast(operands);
        let holds = |at: usize| match comparison {
            Comparison::LessFloats => f32::from_bits(x[at]) < f32::from_bits(y[at]),
            Comparison::EqualFloats => f32::from_bits(x[at]) == f32::from_bits(y[at]),
            Comparison::LessSigned => (x[at] as i32) < y[at] as i32,
        };
        cast::<[u32; 4], _>(each(|at| if holds(at) { then[at] } else { otherwise[at] }))
    }

    #[inline(always)]
    fn signed_to_floats(self, x: [u8; 16]) -> [u8; 16] {
        each_word(x, x, |x: i32, _| x as f32)
    }

    #[inline(always)]
    fn round_floats(self, x: [u8; 16]) -> [u8; 16] {
        each_word(x, x, |x: f32, _| x + ROUNDER - ROUNDER)
    }

    #[inline(always)]
    fn round_to_integers(self, x: [u8; 16]) -> [u8; 16] {
        // The sum has the integer in its low bits.
        each_word(x, x, |x: f32, _| if x.is_nan() { 0.0 } else { x + ROUNDER })
    }

    #[inline(always)]
    fn widen_bytes(self, codes: [u8; BLOCK], extension: Extension) -> Self::Block {
        cast::<[u32; BLOCK], _>(each(|at| match extension {
            Extension::Zeros => codes[at].into(),
            Extension::Sign => codes[at] as i8 as u32,
        }))
    }

    #[inline(always)]
    fn widen_16_bits(self, codes: [u16; BLOCK], extension: Extension) -> Self::Block {
        cast::<[u32; BLOCK], _>(each(|at| match extension {
            Extension::Zeros => u16::from_le(codes[at]).into(),
            Extension::Sign => u16::from_le(codes[at]) as i16 as u32,
        }))
    }

    #[inline(always)]
    fn widen_f16(self, codes: [u16; BLOCK]) -> Self::Block {
        cast::<[f32; BLOCK], _>(each(|at| decode_f32(F16, u16::from_le(codes[at]).into())))
    }

    #[inline(always)]
    fn narrow_to_bytes(self, words: Self::Block) -> [u8; BLOCK] {
        let words: [u32; BLOCK] = cast(words);
        each(|at| words[at] as u8)
    }

    #[inline(always)]
    fn narrow_to_16_bits(self, words: Self::Block) -> [u16; BLOCK] {
        let words: [u32; BLOCK] = cast(words);
        each(|at| (words[at] as u16).to_le())
    }

    #[inline(always)]
    fn narrow_to_f16(self, floats: Self::Block) -> [u16; BLOCK] {
        let floats: [f32; BLOCK] = cast(floats);
        each(|at| (encode_f32(F16, floats[at], Mode::default()) as u16).to_le())
    }

    #[inline(always)]
    fn pack_nibbles(self, bytes: [u8; BLOCK]) -> [u8; BLOCK / 2] {
        each(|at| bytes[2 * at] | bytes[2 * at + 1] << 4)
    }

    #[inline(always)]
    fn unpack_nibbles(self, bytes: [u8; BLOCK / 2]) -> [u8; BLOCK] {
        each(|at| bytes[at / 2] >> (at % 2 * 4) & 0xf)
    }

    #[inline(always)]
    fn map_by_table(self, table: [u8; 16], bytes: [u8; BLOCK]) -> [u8; BLOCK] {
        each(|at| table[usize::from(bytes[at] % 16)])
    }
}

impl Lanes for [u8; 16] {
    #[inline(always)]
    unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller gives the address of a lane.
        unsafe { lane(0).cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2] {
        let mut both = [0; 32];
        for at in 0..16 / BYTES {
            both[2 * at * BYTES..][..BYTES].copy_from_slice(&self[at * BYTES..][..BYTES]);
            both[(2 * at + 1) * BYTES..][..BYTES].copy_from_slice(&other[at * BYTES..][..BYTES]);
        }
        bytemuck::cast(both)
    }
}
