//! Quantizes and dequantizes in one loop, so that the values between the steps stay in registers.

use std::marker::PhantomData;

use restride_common::DataType;

use super::CHUNK;
use super::arithmetic::Parameter;
use super::codes::{BLOCK, decode, encode};
use super::fixed::{Fixed, with_fixed};
use crate::layout::element_bytes;
use crate::simd::{Isa, Kernel, LINE, Simd, keep_loop};

/// With narrower vectors, a block would not fit the registers.
const LEAST_VECTOR_BYTES: usize = 32;
/// How far the prefetches run ahead in a source that is read where it is.
pub(super) const AHEAD_BYTES: usize = 4096;

/// Gives `Some($body)` for a wide type and a narrow one, with the two names as their fixed types.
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

pub(super) fn has_loop(simd: Simd, from: DataType, to: DataType) -> bool {
    simd.vector_bytes() >= LEAST_VECTOR_BYTES && with_pair!(_S = from, _D = to, ()).is_some()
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

impl Scaling<'_> {
    #[inline(always)]
    pub(super) fn run(&mut self, simd: Simd) {
        with_pair!(S = self.from.0, D = self.to.0, simd.run(Between::<S, D>(self, PhantomData)))
            .expect("it is planned only where it has a loop");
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
        let Scaling { from: (_, src), to: (_, dst), scale, zero_point, saturate_fp8, lead } =
            self.0;
        let (from, to) = (S::TYPE, D::TYPE);
        let block = Block { isa, saturate_fp8: *saturate_fp8, lead: *lead };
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
                    block.run::<S, D>(src, parameters, dst);
                }
            } else {
                let parameters = scales[..len].as_chunks().0.iter().zip(zeros[..len].as_chunks().0);
                for ((src, dst), parameters) in blocks.zip(parameters) {
                    block.run::<S, D>(src, parameters, dst);
                }
            }
        }
    }
}

/// What is the same for each block.
#[derive(Clone, Copy)]
struct Block<I> {
    isa: I,
    saturate_fp8: bool,
    lead: usize,
}

impl<I: Isa> Block<I> {
    /// A zero point of 0 changes nothing, not even the sign of a zero that becomes a float.
    #[inline(always)]
    fn run<S: Fixed, D: Fixed>(
        self,
        src: &[u8],
        (scales, zeros): (&[f32; BLOCK], &[f32; BLOCK]),
        dst: &mut [u8],
    ) {
        let Self { isa, saturate_fp8, lead } = self;
        for line in 0..(BLOCK * size_of::<S::Word>()).div_ceil(LINE) {
            isa.prefetch(src.as_ptr().wrapping_add(lead + line * LINE));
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
        encode::<I, D, f32>(isa, (&values, dst), saturate_fp8);
        keep_loop();
    }
}
