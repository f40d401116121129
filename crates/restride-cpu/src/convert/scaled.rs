//! Quantizes and dequantizes in one loop, so that the values between the steps stay in registers.

use restride_common::DataType::{self, *};
use restride_common::convert::Mode;

use super::CHUNK;
use super::arithmetic::Parameter;
use super::codes::{BLOCK, Decode, Encode};
use crate::layout::element_bytes;
use crate::simd::{Isa, Kernel, LINE, Simd, keep_loop};

/// With narrower vectors, a block would not fit the registers.
const LEAST_VECTOR_BYTES: usize = 32;
/// How far the prefetches run ahead in a source that is read where it is.
pub(super) const AHEAD_BYTES: usize = 4096;

/// Gives `Some($body)` for a wide type and a narrow one, with the two names as constants.
macro_rules! with_pair {
    ($from:ident, $to:ident, $body:expr) => {
        with_pair!($from, $to, $body; [F32, Bf16, F16], [S8, U8, S4, U4, F8E4m3, F8E5m2, F4E2m1])
    };
    ($from:ident, $to:ident, $body:expr; $wide:tt, $narrow:tt) => {
        match $from.bits() > 8 {
            true => with_pair!($from in $wide, with_pair!($to in $narrow, Some($body))),
            false => with_pair!($from in $narrow, with_pair!($to in $wide, Some($body))),
        }
    };
    ($name:ident in [$($value:ident),*], $body:expr) => {
        match $name {
            $($value => {
                let $name = $value;
                $body
            })*
            _ => None,
        }
    };
}

pub(super) fn has_loop(simd: Simd, from: DataType, to: DataType) -> bool {
    simd.vector_bytes() >= LEAST_VECTOR_BYTES && with_pair!(from, to, (from, to)).is_some()
}

/// Decodes, multiplies by a scale and encodes. Each stretch is written in whole blocks, so it may
/// spill into the next.
pub(super) struct Scaling<'a> {
    pub(super) from: (DataType, &'a [u8]),
    pub(super) to: (DataType, &'a mut [u8]),
    pub(super) scale: Parameter<'a, f32>,
    /// That of the integer side. Its stretches begin and end with the scale's.
    pub(super) zero_point: Option<Parameter<'a, f32>>,
    pub(super) saturate_fp8: bool,
    /// How far it prefetches, in bytes.
    pub(super) lead: usize,
}

impl Kernel for Scaling<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let (from, to) = (self.from.0, self.to.0);
        let done = match const { size_of::<I::Wide>() >= LEAST_VECTOR_BYTES } {
            true => with_pair!(from, to, self.between(isa, from, to)),
            false => None,
        };
        done.expect("it is planned only where it has a loop");
    }
}

impl Scaling<'_> {
    #[inline(always)]
    fn between<I: Isa>(self, isa: I, from: DataType, to: DataType) {
        let Self { from: (_, src), to: (_, dst), scale, zero_point, saturate_fp8, lead } = self;
        let block = Block { isa, from, to, mode: Mode { toward_zero: false, saturate_fp8 }, lead };
        let [src_bytes, dst_bytes] = [element_bytes(from), element_bytes(to)];
        for (at, stretch) in scale.stretches.iter().enumerate() {
            let (start, len) =
                (stretch.start as usize, (stretch.len as usize).next_multiple_of(BLOCK));
            let src = src[start * src_bytes..][..len * src_bytes].chunks_exact(BLOCK * src_bytes);
            let dst = &mut dst[start * dst_bytes..][..len * dst_bytes];
            let blocks = src.zip(dst.chunks_exact_mut(BLOCK * dst_bytes));
            let scales = &scale.values[stretch.from as usize..];
            let zeros = match zero_point.as_ref().filter(|_| !(from.is_float() && to.is_float())) {
                Some(own) => &own.values[own.stretches[at].from as usize..],
                None => &[0.0; CHUNK],
            };
            if scale.repeats {
                let parameters = (&[scales[0]; BLOCK], &[zeros[0]; BLOCK]);
                for (src, dst) in blocks {
                    block.run(src, parameters, dst);
                }
            } else {
                let parameters = scales[..len].as_chunks().0.iter().zip(zeros[..len].as_chunks().0);
                for ((src, dst), parameters) in blocks.zip(parameters) {
                    block.run(src, parameters, dst);
                }
            }
        }
    }
}

/// What is the same for each block.
#[derive(Clone, Copy)]
struct Block<I> {
    isa: I,
    from: DataType,
    to: DataType,
    mode: Mode,
    lead: usize,
}

impl<I: Isa> Block<I> {
    /// A zero point of 0 changes nothing, not even the sign of a zero that becomes a float.
    #[inline(always)]
    fn run(self, src: &[u8], (scales, zeros): (&[f32; BLOCK], &[f32; BLOCK]), dst: &mut [u8]) {
        let Self { isa, from, to, mode, lead } = self;
        for line in 0..(BLOCK * element_bytes(from)).div_ceil(LINE) {
            isa.prefetch(src.as_ptr().wrapping_add(lead + line * LINE));
        }
        let mut values = [0.0; BLOCK];
        Decode { ty: from, codes: src, values: &mut values }.run(isa);
        let parameters = scales.as_chunks().0.iter().zip(zeros.as_chunks().0);
        for (values, (&scales, &zeros)) in values.as_chunks_mut().0.iter_mut().zip(parameters) {
            *values = match (from.is_float(), to.is_float()) {
                (false, _) => isa.multiply(isa.subtract(*values, zeros), scales),
                (_, false) => isa.add(isa.multiply(*values, scales), zeros),
                _ => isa.multiply(*values, scales),
            };
        }
        Encode { ty: to, mode, values: &values, codes: dst }.run(isa);
        keep_loop();
    }
}
