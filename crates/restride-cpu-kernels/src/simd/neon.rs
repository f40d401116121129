//! NEON, the instruction set that every 64-bit Arm processor has.
//!
//! It has no streamed stores here. Arm's cores notice by themselves when whole lines are
//! overwritten, and then do not read them first.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use bytemuck::cast;

use super::isa::instructions;
use super::{BLOCK, Comparison, Extension, Isa, Lanes, Pick, Product, Shuffler, each};

/// This module is compiled only for targets that have NEON, so its token proves nothing more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Neon;

impl Neon {
    /// Runs a kernel in a function of its own, as the other sets do.
    #[inline(never)]
    pub(super) fn enable<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }
}

impl Lanes for uint8x16_t {
    #[inline(always)]
    unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller gives the address of a lane.
        unsafe { vld1q_u8(lane(0)) }
    }

    #[inline(always)]
    unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2] {
        macro_rules! with {
            ($low:ident, $high:ident) => {
                cast([$low(cast(self), cast(other)), $high(cast(self), cast(other))])
            };
        }
        // SAFETY: the target has NEON.
        unsafe {
            match BYTES {
                1 => with!(vzip1q_u8, vzip2q_u8),
                2 => with!(vzip1q_u16, vzip2q_u16),
                4 => with!(vzip1q_u32, vzip2q_u32),
                _ => with!(vzip1q_u64, vzip2q_u64),
            }
        }
    }
}

/// A shift to the right is one to the left by a negative count.
///
/// # Safety
///
/// There are no conditions. This is an `unsafe fn` only because `instructions!` calls it in an
/// `unsafe` block, as it does the intrinsics.
#[inline(always)]
unsafe fn shift_right(x: uint32x4_t, counts: int32x4_t) -> uint32x4_t {
    // SAFETY: the target has NEON.
    unsafe { vshlq_u32(x, vnegq_s32(counts)) }
}

impl Isa for Neon {
    type Wide = uint8x16_t;
    type Medium = uint8x16_t;
    type Narrow = uint8x16_t;
    type Block = [uint8x16_t; 8];

    instructions! {
        and => vandq_u32,
        or => vorrq_u32,
        xor => veorq_u32,
        add => vaddq_u32,
        subtract => vsubq_u32,
        multiply => vmulq_u32,
        min => vminq_u32,
        max => vmaxq_u32,
        shift_left => vshlq_u32,
        shift_right => shift_right,
        add_floats => vaddq_f32,
        subtract_floats => vsubq_f32,
        multiply_floats => vmulq_f32,
        divide_floats => vdivq_f32,
        min_floats => vminq_f32,
        max_floats => vmaxq_f32,
    }

    #[inline(always)]
    fn splat(self, word: u32) -> uint8x16_t {
        // SAFETY: the target has NEON.
        cast(unsafe { vdupq_n_u32(word) })
    }

    #[inline(always)]
    fn multiply_wide(self, x: uint8x16_t, factor: u32) -> Product<uint8x16_t> {
        // SAFETY: the target has NEON.
        unsafe {
            let first = cast(vmull_n_u32(vget_low_u32(cast(x)), factor));
            let second = cast(vmull_high_n_u32(cast(x), factor));
            Product { low: cast(vuzp1q_u32(first, second)), high: cast(vuzp2q_u32(first, second)) }
        }
    }

    #[inline(always)]
    fn multiply_add(self, x: uint8x16_t, y: uint8x16_t, z: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        cast(unsafe { vfmaq_f32(cast(z), cast(x), cast(y)) })
    }

    #[inline(always)]
    fn select(
        self,
        comparison: Comparison,
        [x, y, then, otherwise]: [uint8x16_t; 4],
    ) -> uint8x16_t {
        // SAFETY: the target has NEON.
        unsafe {
            let holds = match comparison {
                Comparison::LessFloats => vcltq_f32(cast(x), cast(y)),
                Comparison::EqualFloats => vceqq_f32(cast(x), cast(y)),
                Comparison::LessSigned => vcltq_s32(cast(x), cast(y)),
            };
            vbslq_u8(cast(holds), then, otherwise)
        }
    }

    #[inline(always)]
    fn signed_to_floats(self, x: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        cast(unsafe { vcvtq_f32_s32(cast(x)) })
    }

    #[inline(always)]
    fn round_floats(self, x: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        cast(unsafe { vrndnq_f32(cast(x)) })
    }

    #[inline(always)]
    fn round_to_integers(self, x: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        cast(unsafe { vcvtnq_s32_f32(cast(x)) })
    }

    #[inline(always)]
    fn widen_bytes(self, codes: [u8; BLOCK], extension: Extension) -> Self::Block {
        let codes: [uint8x8_t; 4] = cast(codes);
        // SAFETY: the target has NEON.
        let pairs: [uint16x8_t; 4] = each(|at| unsafe {
            match extension {
                Extension::Zeros => vmovl_u8(codes[at]),
                Extension::Sign => cast(vmovl_s8(cast(codes[at]))),
            }
        });
        self.widen_16_bits(cast(pairs), extension)
    }

    #[inline(always)]
    fn widen_16_bits(self, codes: [u16; BLOCK], extension: Extension) -> Self::Block {
        let codes: [uint16x4_t; 8] = cast(codes);
        // SAFETY: the target has NEON.
        each(|at| unsafe {
            match extension {
                Extension::Zeros => cast(vmovl_u16(codes[at])),
                Extension::Sign => cast(vmovl_s16(cast(codes[at]))),
            }
        })
    }

    #[inline(always)]
    fn widen_f16(self, codes: [u16; BLOCK]) -> Self::Block {
        // SAFETY: the target has NEON, and any bits are valid f16s.
        unsafe {
            let f16s: [float16x4_t; 8] = transmute(codes);
            each(|at| cast(vcvt_f32_f16(f16s[at])))
        }
    }

    #[inline(always)]
    fn narrow_to_bytes(self, words: Self::Block) -> [u8; BLOCK] {
        let [a, b, c, d]: [uint8x16_t; 4] = cast(self.narrow_to_16_bits(words));
        // SAFETY: the target has NEON.
        cast(unsafe { [vuzp1q_u8(a, b), vuzp1q_u8(c, d)] })
    }

    #[inline(always)]
    fn narrow_to_16_bits(self, words: Self::Block) -> [u16; BLOCK] {
        let words: [[uint16x8_t; 2]; 4] = cast(words);
        // SAFETY: the target has NEON.
        cast::<[uint16x8_t; 4], _>(each(|at| unsafe { vuzp1q_u16(words[at][0], words[at][1]) }))
    }

    #[inline(always)]
    fn narrow_to_upper_16_bits(self, words: Self::Block) -> [u16; BLOCK] {
        let words: [[uint16x8_t; 2]; 4] = cast(words);
        // SAFETY: the target has NEON.
        cast::<[uint16x8_t; 4], _>(each(|at| unsafe { vuzp2q_u16(words[at][0], words[at][1]) }))
    }

    #[inline(always)]
    fn narrow_to_f16(self, floats: Self::Block) -> [u16; BLOCK] {
        let floats: [[float32x4_t; 2]; 4] = cast(floats);
        // SAFETY: the target has NEON, and any bits are valid integers.
        cast::<[uint16x8_t; 4], _>(each(|at| unsafe {
            transmute::<float16x8_t, uint16x8_t>(vcvt_high_f16_f32(
                vcvt_f16_f32(floats[at][0]),
                floats[at][1],
            ))
        }))
    }

    #[inline(always)]
    fn narrow_with_signs(
        self,
        words: Self::Block,
        floats: Self::Block,
        sign_bit: u32,
    ) -> [u8; BLOCK] {
        let magnitudes: [uint8x16_t; 2] = cast(self.narrow_to_bytes(words));
        let floats: [[uint16x8_t; 4]; 2] = cast(floats);
        // SAFETY: the target has NEON.
        cast::<[uint8x16_t; 2], _>(each(|at| unsafe {
            let [a, b, c, d] = floats[at];
            let tops = vuzp2q_u8(cast(vuzp2q_u16(a, b)), cast(vuzp2q_u16(c, d)));
            vorrq_u8(magnitudes[at], vandq_u8(vcltzq_s8(cast(tops)), vdupq_n_u8(1 << sign_bit)))
        }))
    }

    #[inline(always)]
    fn pack_nibbles(self, bytes: [u8; 32]) -> [u8; 16] {
        let [a, b]: [uint8x16_t; 2] = cast(bytes);
        // SAFETY: the target has NEON.
        cast(unsafe { vsliq_n_u8::<4>(vuzp1q_u8(a, b), vuzp2q_u8(a, b)) })
    }

    #[inline(always)]
    fn unpack_nibbles(self, bytes: [u8; 16]) -> [u8; 32] {
        let bytes: uint8x16_t = cast(bytes);
        // SAFETY: the target has NEON.
        cast(unsafe { vandq_u8(bytes, vdupq_n_u8(0xf)).zip::<1>(vshrq_n_u8::<4>(bytes)) })
    }

    #[inline(always)]
    fn map_by_table(self, table: [u8; 16], bytes: [u8; 32]) -> [u8; 32] {
        let [a, b]: [uint8x16_t; 2] = cast(bytes);
        // SAFETY: the target has NEON.
        cast(unsafe { [vqtbl1q_u8(cast(table), a), vqtbl1q_u8(cast(table), b)] })
    }

    #[inline(always)]
    fn keep_whole(self, f16s: [u16; BLOCK]) -> [u16; BLOCK] {
        let f16s: [uint16x8_t; 4] = cast(f16s);
        cast::<[uint16x8_t; 4], _>(each(|at| {
            let mut vector = f16s[at];
            // SAFETY: the assembly is only a comment, and so does nothing.
            unsafe {
                asm!("/* {:v} */", inout(vreg) vector, options(pure, nomem, nostack, preserves_flags))
            };
            vector
        }))
    }

    #[inline(always)]
    fn prefetch(self, at: *const u8) {
        // SAFETY: a prefetch takes any address, and changes nothing that a program can see.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) at, options(readonly, nostack, preserves_flags))
        }
    }
}

/// The `TBX` instruction leaves a byte of the result as it is if that byte's place is beyond the 16
/// loaded bytes, as 0x80 is. So each pick can add its bytes to those of the picks before.
impl Shuffler for Neon {
    type Vector = uint8x16_t;

    #[inline(always)]
    unsafe fn picked<const N: usize>(self, picks: &[Pick; N], from: *const u8) -> uint8x16_t {
        // SAFETY: the target has NEON, and the caller vouches for the addresses.
        unsafe {
            let mut bytes = vdupq_n_u8(0);
            for pick in picks {
                let places = vld1q_u8(pick.places.as_ptr());
                bytes = vqtbx1q_u8(bytes, vld1q_u8(from.offset(pick.from)), places);
            }
            bytes
        }
    }

    #[inline(always)]
    fn prefetch_source(self, at: *const u8) {
        self.prefetch(at)
    }

    #[inline(always)]
    unsafe fn prepare<const N: usize>(self, picks: &[Pick; N]) -> impl Fn(*const u8, *mut u8) {
        // SAFETY: the target has NEON, and the caller vouches for the addresses.
        unsafe {
            let offsets: [isize; N] = each(|at| picks[at].from);
            let places: [uint8x16_t; N] = each(|at| vld1q_u8(picks[at].places.as_ptr()));
            let keeps = picks.iter().fold(0, |stored, pick| stored | pick.mask) != 0xffff;
            #[inline(always)]
            move |from: *const u8, to: *mut u8| {
                let mut bytes = if keeps { vld1q_u8(to) } else { vdupq_n_u8(0) };
                for (offset, places) in offsets.into_iter().zip(places) {
                    bytes = vqtbx1q_u8(bytes, vld1q_u8(from.offset(offset)), places);
                }
                vst1q_u8(to, bytes);
            }
        }
    }
}
