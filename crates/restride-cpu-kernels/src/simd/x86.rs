//! The instruction sets of x86-64: AVX2 with F16C, AVX-512, and VBMI. The last has the byte
//! permutes that the first processors with AVX-512 lack.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Isa, Lanes, Pick, Shuffler};

macro_rules! token {
    ($name:ident: $($feature:tt)*) => {
        /// Exists only if the processor has these features.
        #[derive(Clone, Copy, Debug)]
        pub(super) struct $name(());

        impl $name {
            pub(super) fn detect() -> Option<Self> {
                (true $(&& is_x86_feature_detected!($feature))*).then_some(Self(()))
            }

            #[inline(always)]
            pub(super) fn enable<T>(self, body: impl FnOnce() -> T) -> T {
                $(#[target_feature(enable = $feature)])*
                fn enabled<T>(body: impl FnOnce() -> T) -> T {
                    body()
                }
                // SAFETY: `self` proves the features.
                unsafe { enabled(body) }
            }
        }
    };
}

token!(Avx2: "avx2" "f16c");
token!(Avx512: "avx2" "f16c" "avx512f" "avx512bw" "avx512dq" "avx512vl");
token!(Vbmi: "avx512f" "avx512bw" "avx512vbmi");

macro_rules! lanes {
    ($vector:ty, |$load:ident| $gather:expr, $($bytes:pat => $low:ident $high:ident),*) => {
        impl Lanes for $vector {
            #[inline(always)]
            unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self {
                // SAFETY: the caller gives the addresses of lanes, and has the instructions.
                unsafe {
                    let $load = |at: usize| lane(at).cast::<__m128i>().read_unaligned();
                    $gather
                }
            }

            #[inline(always)]
            unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2] {
                // SAFETY: the caller has the instructions.
                unsafe { match BYTES { $($bytes => [$low(self, other), $high(self, other)]),* } }
            }
        }
    };
}

lanes!(__m128i, |load| load(0),
    1 => _mm_unpacklo_epi8 _mm_unpackhi_epi8,
    2 => _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4 => _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    _ => _mm_unpacklo_epi64 _mm_unpackhi_epi64);
lanes!(__m256i, |load| _mm256_set_m128i(load(1), load(0)),
    1 => _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
    2 => _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4 => _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    _ => _mm256_unpacklo_epi64 _mm256_unpackhi_epi64);
lanes!(__m512i,
    |load| _mm512_inserti64x4::<1>(
        _mm512_castsi256_si512(_mm256_set_m128i(load(1), load(0))),
        _mm256_set_m128i(load(3), load(2)),
    ),
    1 => _mm512_unpacklo_epi8 _mm512_unpackhi_epi8,
    2 => _mm512_unpacklo_epi16 _mm512_unpackhi_epi16,
    4 => _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
    _ => _mm512_unpacklo_epi64 _mm512_unpackhi_epi64);

/// The items of [`Isa`] that are the same for AVX2 and AVX-512.
macro_rules! common_items {
    () => {
        const HAS_HALVES: bool = true;

        #[inline(always)]
        fn fence(self) {
            // SAFETY: every x86-64 processor has it.
            unsafe { _mm_sfence() }
        }

        #[inline(always)]
        fn prefetch(self, at: *const u8) {
            // SAFETY: every x86-64 processor has it, and it takes any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
        }
    };
}

/// The arithmetic on 16 floats, which are `$count` vectors.
macro_rules! arithmetic {
    ([$vector:ty; $count:literal], $($name:ident => $instruction:ident),*) => {$(
        #[inline(always)]
        fn $name(self, x: [f32; 16], y: [f32; 16]) -> [f32; 16] {
            // SAFETY: `self` proves the features, and any bits are floats.
            unsafe {
                let [mut x, y]: [[$vector; $count]; 2] = transmute([x, y]);
                for (x, y) in x.iter_mut().zip(y) {
                    *x = $instruction(*x, y);
                }
                transmute(x)
            }
        }
    )*};
}

impl Isa for Avx2 {
    type Wide = __m256i;
    type Medium = __m256i;
    type Narrow = __m128i;

    const PACKS: bool = true;

    common_items!();
    arithmetic!([__m256; 2], add => _mm256_add_ps, subtract => _mm256_sub_ps, multiply => _mm256_mul_ps);

    #[inline(always)]
    fn pack_bytes(self, words: [u32; 32]) -> [u8; 32] {
        let [a, b, c, d]: [__m256i; 4] = bytemuck::cast(words);
        // SAFETY: `self` proves the features.
        bytemuck::cast(unsafe {
            let bytes = _mm256_packus_epi16(_mm256_packus_epi32(a, b), _mm256_packus_epi32(c, d));
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        })
    }

    #[inline(always)]
    fn pack_pairs(self, words: [u32; 16]) -> [u16; 16] {
        let [low, high]: [__m256i; 2] = bytemuck::cast(words);
        // SAFETY: `self` proves the features.
        bytemuck::cast(unsafe { _mm256_permute4x64_epi64::<0xd8>(_mm256_packus_epi32(low, high)) })
    }

    #[inline(always)]
    unsafe fn stream(self, from: *const u8, to: *mut u8) {
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe {
            let [low, high] = from.cast::<[__m256i; 2]>().read_unaligned();
            _mm256_stream_si256(to.cast(), low);
            _mm256_stream_si256(to.add(32).cast(), high);
        }
    }

    #[inline(always)]
    fn widen_halves(self, codes: &[u16; 16]) -> [f32; 16] {
        let [low, high]: [__m128i; 2] = bytemuck::cast(*codes);
        // SAFETY: `self` proves the features.
        bytemuck::cast(unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] })
    }

    #[inline(always)]
    fn narrow_to_halves(self, values: &[f32; 16]) -> [u16; 16] {
        let [low, high]: [__m256; 2] = bytemuck::cast(*values);
        // SAFETY: `self` proves the features.
        bytemuck::cast(unsafe { [_mm256_cvtps_ph::<0>(low), _mm256_cvtps_ph::<0>(high)] })
    }
}

impl Isa for Avx512 {
    type Wide = __m512i;
    type Medium = __m256i;
    type Narrow = __m128i;

    common_items!();
    arithmetic!([__m512; 1], add => _mm512_add_ps, subtract => _mm512_sub_ps, multiply => _mm512_mul_ps);

    #[inline(always)]
    unsafe fn stream(self, from: *const u8, to: *mut u8) {
        // SAFETY: `self` proves the features, and the caller vouches for the addresses.
        unsafe { _mm512_stream_si512(to.cast(), _mm512_loadu_si512(from.cast())) }
    }

    #[inline(always)]
    fn widen_halves(self, codes: &[u16; 16]) -> [f32; 16] {
        // SAFETY: `self` proves the features, and any bits are floats.
        unsafe { transmute(_mm512_cvtph_ps(bytemuck::cast(*codes))) }
    }

    #[inline(always)]
    fn narrow_to_halves(self, values: &[f32; 16]) -> [u16; 16] {
        // SAFETY: `self` proves the features.
        bytemuck::cast(unsafe { _mm512_cvtps_ph::<0>(_mm512_loadu_ps(values.as_ptr())) })
    }
}

/// An AVX2 shuffle cannot cross from one lane to the other, so each pick's 16 bytes are loaded into
/// both lanes.
impl Shuffler for Avx2 {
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
                        _mm256_broadcastsi128_si256(_mm_loadu_si128(from.add(offset).cast()));
                    bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(loaded, places));
                }
                _mm256_storeu_si256(to.cast(), bytes);
            }
        }
    }
}

impl Shuffler for Vbmi {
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
                    let loaded = _mm512_loadu_si512(from.add(offset).cast());
                    bytes = _mm512_mask_permutexvar_epi8(bytes, mask, places, loaded);
                }
                _mm512_mask_storeu_epi8(to.cast(), stored, bytes);
            }
        }
    }
}
