//! The operations of AVX-512, and the byte shuffle of VBMI.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Avx512, Vbmi, common_items};
use crate::simd::isa::instructions;
use crate::simd::{BLOCK, Comparison, Extension, Isa, Pick, Product, Shuffler, each};

/// The array of what an instruction makes of each half of a block.
macro_rules! of_each {
    ($instruction:expr, $block:expr) => {{
        let [low, high] = cast::<_, [_; 2]>($block);
        // SAFETY: `self` proves the features.
        cast(unsafe { [$instruction(low), $instruction(high)] })
    }};
}

impl Isa for Avx512 {
    type Wide = __m512i;
    type Medium = __m256i;
    type Narrow = __m128i;
    type Block = [__m512i; 2];

    common_items!();
    instructions! {
        and => _mm512_and_si512,
        or => _mm512_or_si512,
        xor => _mm512_xor_si512,
        add => _mm512_add_epi32,
        subtract => _mm512_sub_epi32,
        multiply => _mm512_mullo_epi32,
        min => _mm512_min_epu32,
        max => _mm512_max_epu32,
        shift_left => _mm512_sllv_epi32,
        shift_right => _mm512_srlv_epi32,
        add_floats => _mm512_add_ps,
        subtract_floats => _mm512_sub_ps,
        multiply_floats => _mm512_mul_ps,
        divide_floats => _mm512_div_ps,
        min_floats => _mm512_min_ps,
        max_floats => _mm512_max_ps,
    }

    #[inline(always)]
    fn splat(self, word: u32) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn multiply_add(self, x: __m512i, y: __m512i, z: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_fmadd_ps(cast(x), cast(y), cast(z)) })
    }

    #[inline(always)]
    fn signed_to_floats(self, x: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_cvtepi32_ps(x) })
    }

    #[inline(always)]
    fn round_floats(self, x: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_roundscale_ps::<_MM_FROUND_TO_NEAREST_INT>(cast(x)) })
    }

    #[inline(always)]
    fn round_to_integers(self, x: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_cvtps_epi32(cast(x)) }
    }

    #[inline(always)]
    fn multiply_wide(self, x: __m512i, factor: u32) -> Product<__m512i> {
        // SAFETY: `self` proves the features.
        unsafe {
            let even = _mm512_mul_epu32(x, self.splat(factor));
            let odd = _mm512_mul_epu32(_mm512_srli_epi64::<32>(x), self.splat(factor));
            Product {
                low: _mm512_mask_shuffle_epi32::<_MM_PERM_CCAA>(even, 0xaaaa, odd),
                high: _mm512_mask_shuffle_epi32::<_MM_PERM_DDBB>(odd, 0x5555, even),
            }
        }
    }

    /// An estimate and one iteration of Newton's method take a fifth of the time that a division
    /// takes on Intel's cores.
    #[inline(always)]
    fn rough_reciprocal(self, x: __m512i) -> __m512i {
        // SAFETY: `self` proves the features.
        cast(unsafe {
            let estimate = _mm512_rcp14_ps(cast(x));
            _mm512_fmadd_ps(
                _mm512_fnmadd_ps(cast(x), estimate, _mm512_set1_ps(1.0)),
                estimate,
                estimate,
            )
        })
    }

    #[inline(always)]
    fn select(self, comparison: Comparison, [x, y, then, otherwise]: [__m512i; 4]) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe {
            let holds = match comparison {
                Comparison::LessFloats => _mm512_cmp_ps_mask::<_CMP_LT_OQ>(cast(x), cast(y)),
                Comparison::EqualFloats => _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(cast(x), cast(y)),
                Comparison::LessSigned => _mm512_cmplt_epi32_mask(x, y),
            };
            _mm512_mask_blend_epi32(holds, otherwise, then)
        }
    }

    #[inline(always)]
    fn widen_bytes(self, codes: [u8; BLOCK], extension: Extension) -> Self::Block {
        match extension {
            Extension::Zeros => of_each!(_mm512_cvtepu8_epi32, codes),
            Extension::Sign => of_each!(_mm512_cvtepi8_epi32, codes),
        }
    }

    #[inline(always)]
    fn widen_16_bits(self, codes: [u16; BLOCK], extension: Extension) -> Self::Block {
        match extension {
            Extension::Zeros => of_each!(_mm512_cvtepu16_epi32, codes),
            Extension::Sign => of_each!(_mm512_cvtepi16_epi32, codes),
        }
    }

    #[inline(always)]
    fn widen_f16(self, codes: [u16; BLOCK]) -> Self::Block {
        of_each!(_mm512_cvtph_ps, codes)
    }

    #[inline(always)]
    fn narrow_to_bytes(self, words: Self::Block) -> [u8; BLOCK] {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_cvtepi16_epi8(cast(self.narrow_to_16_bits(words))) })
    }

    #[inline(always)]
    fn narrow_to_16_bits(self, [low, high]: Self::Block) -> [u16; BLOCK] {
        let even: [u16; BLOCK] = each(|at| 2 * at as u16);
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_permutex2var_epi16(low, cast(even), high) })
    }

    #[inline(always)]
    fn narrow_to_upper_16_bits(self, [low, high]: Self::Block) -> [u16; BLOCK] {
        let odd: [u16; BLOCK] = each(|at| 2 * at as u16 + 1);
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm512_permutex2var_epi16(low, cast(odd), high) })
    }

    #[inline(always)]
    fn narrow_to_f16(self, floats: Self::Block) -> [u16; BLOCK] {
        of_each!(_mm512_cvtps_ph::<0>, floats)
    }
}

impl Shuffler for Vbmi {
    type Vector = __m512i;

    #[inline(always)]
    unsafe fn picked<const N: usize>(self, picks: &[Pick; N], from: *const u8) -> __m512i {
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe {
            let mut bytes = _mm512_setzero_si512();
            for pick in picks {
                let loaded = _mm512_loadu_si512(from.offset(pick.from).cast());
                let places = _mm512_loadu_si512(pick.places.as_ptr().cast());
                bytes = _mm512_mask_permutexvar_epi8(bytes, pick.mask, places, loaded);
            }
            bytes
        }
    }

    #[inline(always)]
    fn prefetch_source(self, at: *const u8) {
        super::prefetch(at)
    }

    #[inline(always)]
    unsafe fn prepare<const N: usize>(self, picks: &[Pick; N]) -> impl Fn(*const u8, *mut u8) {
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe {
            let (mut inputs, mut stored) = ([(0, 0, _mm512_setzero_si512()); N], 0);
            for (input, pick) in inputs.iter_mut().zip(picks) {
                *input = (pick.from, pick.mask, _mm512_loadu_si512(pick.places.as_ptr().cast()));
                stored |= pick.mask;
            }
            #[inline(always)]
            move |from: *const u8, to: *mut u8| {
                let mut bytes = _mm512_setzero_si512();
                for (offset, mask, places) in inputs {
                    let loaded = _mm512_loadu_si512(from.offset(offset).cast());
                    bytes = _mm512_mask_permutexvar_epi8(bytes, mask, places, loaded);
                }
                _mm512_mask_storeu_epi8(to.cast(), stored, bytes);
            }
        }
    }
}
