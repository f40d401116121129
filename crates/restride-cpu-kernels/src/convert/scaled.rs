//! Quantizes and dequantizes in one loop, so that the values between the steps stay in registers.

use std::marker::PhantomData;

use restride_common::DataType;

use super::CHUNK;
use super::fixed::{Fixed, with_fixed};
use super::number::arithmetic::{Parameter, Pattern};
use super::number::codes::{BLOCK, decode, encode};
use crate::simd::{Isa, Kernel, LINE, Simd, keep_loop};
use crate::{Pair, element_bytes};

/// The narrowest vectors for which this kernel exists. With narrower ones, a [`BLOCK`] of numbers
/// would not fit the registers.
const LEAST_VECTOR_BYTES: usize = 32;

/// Evaluates to `Some($body)`, with `$src` and `$dst` as the [`Fixed`] types of `$from` and `$to`.
/// It gives None unless one is a listed wide type and the other a listed narrow one.
macro_rules! with_pair {
    ($src:ident = $from:expr, $dst:ident = $to:expr, $body:expr) => {
        with_pair!($src = $from, $dst = $to, $body; [F32, Bf16, F16], [S8, U8, S4, U4, F8E4m3, F8E5m2, F4E2m1])
    };
    ($src:ident = $from:expr, $dst:ident = $to:expr, $body:expr; $wide:tt, $narrow:tt) => {
        if $from.bits() > 8 {
            with_fixed!($src = $from, $wide, with_fixed!($dst = $to, $narrow, Some($body), None), None)
        } else {
            with_fixed!($src = $from, $narrow, with_fixed!($dst = $to, $wide, Some($body), None), None)
        }
    };
}

/// Decodes a chunk, multiplies it by a scale and encodes it, in f32 and rounding to nearest.
///
/// Each stretch is written in whole [`BLOCK`]s, so it may overwrite the start of the next one.
#[derive(Debug)]
pub struct Scaling<'a> {
    /// The types of the codes that it reads and writes. [`Self::exists`] must be true for them.
    pub types: Pair<DataType>,
    /// The codes that it reads.
    pub src: &'a [u8],
    /// The codes that it writes.
    pub dst: &'a mut [u8],
    /// What each element is multiplied by.
    pub scale: Parameter<'a, f32>,
    /// The zero point of the side that has integers. Its stretches begin and end with the scale's.
    pub zero_point: Option<Parameter<'a, f32>>,
    /// Whether a value that is too large for an fp8 destination becomes the largest one.
    pub saturate_fp8: bool,
    /// How many bytes ahead of its loads it prefetches.
    pub prefetch_distance: usize,
}

impl Scaling<'_> {
    /// Whether there is a kernel for these types.
    pub fn exists(simd: Simd, Pair { from, to }: Pair<DataType>) -> bool {
        simd.vector_bytes() >= LEAST_VECTOR_BYTES && with_pair!(_S = from, _D = to, ()).is_some()
    }

    /// Converts the chunk.
    pub fn run(&mut self, simd: Simd) {
        with_pair!(
            S = self.types.from,
            D = self.types.to,
            simd.run(Between::<S, D>(self, PhantomData))
        )
        .expect("it is planned only where it exists");
    }
}

/// The kernel for a pair of types.
struct Between<'a, 'b, S, D>(&'a mut Scaling<'b>, PhantomData<(S, D)>);

impl<S: Fixed, D: Fixed> Kernel for Between<'_, '_, S, D> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        if const { size_of::<I::Wide>() < LEAST_VECTOR_BYTES } {
            unreachable!("it is planned only where the vectors are wide");
        }
        let Scaling { src, dst, scale, zero_point, saturate_fp8, prefetch_distance, .. } = self.0;
        let (from, to) = (S::TYPE, D::TYPE);
        let block =
            Block { isa, saturate_fp8: *saturate_fp8, prefetch_distance: *prefetch_distance };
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
            if scale.pattern == Pattern::Same {
                let (scales, zeros) = (&[scales[0]; BLOCK], &[zeros[0]; BLOCK]);
                for (src, dst) in blocks {
                    block.run::<S, D>(src, scales, zeros, dst);
                }
            } else {
                let parameters = scales[..len].as_chunks().0.iter().zip(zeros[..len].as_chunks().0);
                for ((src, dst), (scales, zeros)) in blocks.zip(parameters) {
                    block.run::<S, D>(src, scales, zeros, dst);
                }
            }
        }
    }
}

/// Converts one [`BLOCK`] of elements at a time, and holds the settings that all blocks share.
#[derive(Clone, Copy)]
struct Block<I> {
    isa: I,
    saturate_fp8: bool,
    prefetch_distance: usize,
}

impl<I: Isa> Block<I> {
    /// Converts one block. Without a zero point, `zeros` are all 0. Adding 0 could turn a -0 into
    /// +0, but `zeros` are applied only on a side that has integers, whose zero has no sign.
    #[inline(always)]
    fn run<S: Fixed, D: Fixed>(
        self,
        src: &[u8],
        scales: &[f32; BLOCK],
        zeros: &[f32; BLOCK],
        dst: &mut [u8],
    ) {
        let Self { isa, saturate_fp8, prefetch_distance } = self;
        for line in 0..(BLOCK * size_of::<S::Word>()).div_ceil(LINE) {
            isa.prefetch(src.as_ptr().wrapping_add(prefetch_distance + line * LINE));
        }
        let mut values = [0.0; BLOCK];
        decode::<I, S, f32>(isa, src, &mut values);
        let parameters = scales.as_chunks().0.iter().zip(zeros.as_chunks().0);
        for (values, (&scales, &zeros)) in values.as_chunks_mut().0.iter_mut().zip(parameters) {
            *values = match const { (S::TYPE.is_float(), D::TYPE.is_float()) } {
                (false, _) => isa.multiply(isa.subtract(*values, zeros), scales),
                (_, false) => isa.add(isa.multiply(*values, scales), zeros),
                _ => isa.multiply(*values, scales),
            };
        }
        encode::<I, D, f32>(isa, &values, dst, saturate_fp8);
        keep_loop();
    }
}
