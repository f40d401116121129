//! The operations of AVX2, with F16C and FMA.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Avx2, common_items};
use crate::simd::isa::instructions;
use crate::simd::{BLOCK, Comparison, Extension, Isa, Pick, Product, Shuffler, Words};

impl Avx2 {
    /// The lowest bytes of the words, in the order in which two rounds of packing leave them.
    #[inline(always)]
    fn packed_bytes(self, words: [__m256i; 4]) -> __m256i {
        let [a, b, c, d] = (Words::new(self, words) & 0xff).block();
        // SAFETY: `self` proves the features.
        unsafe { _mm256_packus_epi16(_mm256_packus_epi32(a, b), _mm256_packus_epi32(c, d)) }
    }

    /// Puts the bytes that [`Self::packed_bytes`] gives back into the order of their words.
    #[inline(always)]
    fn in_order(self, bytes: __m256i) -> [u8; BLOCK] {
        // SAFETY: `self` proves the features.
        cast(unsafe {
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        })
    }
}

/// The array of what an instruction makes of each of four vectors.
macro_rules! of_each {
    ($instruction:expr, $vectors:expr) => {{
        let [a, b, c, d] = $vectors;
        // SAFETY: `self` proves the features.
        unsafe { [$instruction(a), $instruction(b), $instruction(c), $instruction(d)] }
    }};
}

impl Isa for Avx2 {
    type Wide = __m256i;
    type Medium = __m256i;
    type Narrow = __m128i;
    type Block = [__m256i; 4];

    common_items!();
    instructions! {
        and => _mm256_and_si256,
        or => _mm256_or_si256,
        xor => _mm256_xor_si256,
        add => _mm256_add_epi32,
        subtract => _mm256_sub_epi32,
        multiply => _mm256_mullo_epi32,
        min => _mm256_min_epu32,
        max => _mm256_max_epu32,
        shift_left => _mm256_sllv_epi32,
        shift_right => _mm256_srlv_epi32,
        add_floats => _mm256_add_ps,
        subtract_floats => _mm256_sub_ps,
        multiply_floats => _mm256_mul_ps,
        divide_floats => _mm256_div_ps,
        min_floats => _mm256_min_ps,
        max_floats => _mm256_max_ps,
    }

    #[inline(always)]
    fn splat(self, word: u32) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn multiply_add(self, x: __m256i, y: __m256i, z: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm256_fmadd_ps(cast(x), cast(y), cast(z)) })
    }

    #[inline(always)]
    fn signed_to_floats(self, x: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm256_cvtepi32_ps(x) })
    }

    #[inline(always)]
    fn round_floats(self, x: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        cast(unsafe { _mm256_round_ps::<_MM_FROUND_TO_NEAREST_INT>(cast(x)) })
    }

    #[inline(always)]
    fn round_to_integers(self, x: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtps_epi32(cast(x)) }
    }

    #[inline(always)]
    fn multiply_wide(self, x: __m256i, factor: u32) -> Product<__m256i> {
        // SAFETY: `self` proves the features.
        unsafe {
            let even = _mm256_mul_epu32(x, self.splat(factor));
            let odd = _mm256_mul_epu32(_mm256_srli_epi64::<32>(x), self.splat(factor));
            Product {
                low: _mm256_blend_epi32::<0xaa>(even, _mm256_slli_epi64::<32>(odd)),
                high: _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<32>(even), odd),
            }
        }
    }

    #[inline(always)]
    fn select(self, comparison: Comparison, [x, y, then, otherwise]: [__m256i; 4]) -> __m256i {
        // SAFETY: `self` proves the features.
        cast(unsafe {
            let holds = match comparison {
                Comparison::LessFloats => _mm256_cmp_ps::<_CMP_LT_OQ>(cast(x), cast(y)),
                Comparison::EqualFloats => _mm256_cmp_ps::<_CMP_EQ_OQ>(cast(x), cast(y)),
                Comparison::LessSigned => cast(_mm256_cmpgt_epi32(y, x)),
            };
            _mm256_blendv_ps(cast(otherwise), cast(then), holds)
        })
    }

    #[inline(always)]
    fn widen_bytes(self, codes: [u8; BLOCK], extension: Extension) -> Self::Block {
        let [a, b, c, d]: [i64; 4] = cast(codes);
        let quarters: [__m128i; 4] = cast([[a, 0], [b, 0], [c, 0], [d, 0]]);
        match extension {
            Extension::Zeros => of_each!(_mm256_cvtepu8_epi32, quarters),
            Extension::Sign => of_each!(_mm256_cvtepi8_epi32, quarters),
        }
    }

    #[inline(always)]
    fn widen_16_bits(self, codes: [u16; BLOCK], extension: Extension) -> Self::Block {
        let quarters: [__m128i; 4] = cast(codes);
        match extension {
            Extension::Zeros => of_each!(_mm256_cvtepu16_epi32, quarters),
            Extension::Sign => of_each!(_mm256_cvtepi16_epi32, quarters),
        }
    }

    #[inline(always)]
    fn widen_f16(self, codes: [u16; BLOCK]) -> Self::Block {
        let quarters: [__m128i; 4] = cast(codes);
        cast(of_each!(_mm256_cvtph_ps, quarters))
    }

    #[inline(always)]
    fn narrow_to_bytes(self, words: Self::Block) -> [u8; BLOCK] {
        self.in_order(self.packed_bytes(words))
    }

    #[inline(always)]
    fn narrow_to_16_bits(self, [a, b, c, d]: Self::Block) -> [u16; BLOCK] {
        // SAFETY: `self` proves the features.
        cast(unsafe {
            [
                _mm256_permute4x64_epi64::<0xd8>(_mm256_packus_epi32(a, b)),
                _mm256_permute4x64_epi64::<0xd8>(_mm256_packus_epi32(c, d)),
            ]
        })
    }

    #[inline(always)]
    fn narrow_to_f16(self, floats: Self::Block) -> [u16; BLOCK] {
        let floats: [__m256; 4] = cast(floats);
        cast(of_each!(_mm256_cvtps_ph::<0>, floats))
    }

    #[inline(always)]
    fn narrow_with_signs(
        self,
        words: Self::Block,
        [a, b, c, d]: Self::Block,
        sign_bit: u32,
    ) -> [u8; BLOCK] {
        // SAFETY: `self` proves the features.
        self.in_order(unsafe {
            // Packing with signed saturation keeps each sign.
            let signed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            let signs = _mm256_cmpgt_epi8(_mm256_setzero_si256(), signed);
            self.or(self.packed_bytes(words), self.and(signs, _mm256_set1_epi8(1 << sign_bit)))
        })
    }

    #[inline(always)]
    fn keep_together(self, block: Self::Block) -> Self::Block {
        #[inline]
        #[target_feature(enable = "avx")]
        fn in_registers([mut a, mut b, mut c, mut d]: [__m256i; 4]) -> [__m256i; 4] {
            // SAFETY: the assembly is only a comment, and so does nothing.
            unsafe {
                std::arch::asm!("/* {} {} {} {} */", inout(ymm_reg) a, inout(ymm_reg) b, inout(ymm_reg) c, inout(ymm_reg) d, options(pure, nomem, nostack, preserves_flags))
            };
            [a, b, c, d]
        }
        // SAFETY: `self` proves the features.
        unsafe { in_registers(block) }
    }

    #[inline(always)]
    fn keep_whole(self, f16s: [u16; BLOCK]) -> [u16; BLOCK] {
        #[inline]
        #[target_feature(enable = "avx")]
        fn in_register(mut vector: __m256i) -> __m256i {
            // SAFETY: the assembly is only a comment, and so does nothing.
            unsafe {
                std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags))
            };
            vector
        }
        let [low, high]: [__m256i; 2] = cast(f16s);
        // SAFETY: `self` proves the features.
        cast(unsafe { [in_register(low), in_register(high)] })
    }
}

/// An AVX2 shuffle cannot cross from one lane to the other, so each pick's 16 bytes are loaded into
/// both lanes.
impl Shuffler for Avx2 {
    type Vector = __m256i;

    #[inline(always)]
    unsafe fn picked<const N: usize>(self, picks: &[Pick; N], from: *const u8) -> __m256i {
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe {
            let mut bytes = _mm256_setzero_si256();
            for pick in picks {
                let loaded =
                    _mm256_broadcastsi128_si256(_mm_loadu_si128(from.offset(pick.from).cast()));
                let places = _mm256_loadu_si256(pick.places.as_ptr().cast());
                bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(loaded, places));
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
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe {
            let (mut inputs, mut kept) = ([(0, _mm256_setzero_si256()); N], _mm256_set1_epi8(-1));
            for (input, pick) in inputs.iter_mut().zip(picks) {
                *input = (pick.from, _mm256_loadu_si256(pick.places.as_ptr().cast()));
                kept = _mm256_and_si256(kept, input.1);
            }
            let kept = _mm256_cmpgt_epi8(_mm256_setzero_si256(), kept);
            let keeps = _mm256_movemask_epi8(kept) != 0;
            #[inline(always)]
            move |from: *const u8, to: *mut u8| {
                let mut bytes = _mm256_setzero_si256();
                if keeps {
                    bytes = _mm256_and_si256(kept, _mm256_loadu_si256(to.cast()));
                }
                for (offset, places) in inputs {
                    let loaded =
                        _mm256_broadcastsi128_si256(_mm_loadu_si128(from.offset(offset).cast()));
                    bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(loaded, places));
                }
                _mm256_storeu_si256(to.cast(), bytes);
            }
        }
    }
}
