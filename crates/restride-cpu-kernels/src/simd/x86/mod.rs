//! The instruction sets of x86-64: AVX2 with F16C and FMA, AVX-512, and VBMI. The last has the byte
//! permutes that the first processors with AVX-512 lack.

mod avx2;
mod avx512;

use std::arch::x86_64::*;

use super::Lanes;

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

token!(Avx2: "avx2" "f16c" "fma");
token!(Avx512: "avx2" "f16c" "fma" "avx512f" "avx512bw" "avx512dq" "avx512vl");
token!(Vbmi: "avx512f" "avx512bw" "avx512vbmi");

macro_rules! lanes {
    ($vector:ty, $stream:ident, |$load:ident| $gather:expr, $($bytes:pat => $low:ident $high:ident),*) => {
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

            #[inline(always)]
            unsafe fn stream(self, to: *mut u8) {
                // SAFETY: the caller gives an aligned address, and has the instructions.
                unsafe { $stream(to.cast(), self) }
            }
        }
    };
}

lanes!(__m128i, _mm_stream_si128, |load| load(0),
    1 => _mm_unpacklo_epi8 _mm_unpackhi_epi8,
    2 => _mm_unpacklo_epi16 _mm_unpackhi_epi16,
    4 => _mm_unpacklo_epi32 _mm_unpackhi_epi32,
    _ => _mm_unpacklo_epi64 _mm_unpackhi_epi64);
lanes!(__m256i, _mm256_stream_si256, |load| _mm256_set_m128i(load(1), load(0)),
    1 => _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
    2 => _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    4 => _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    _ => _mm256_unpacklo_epi64 _mm256_unpackhi_epi64);
lanes!(__m512i, _mm512_stream_si512,
    |load| _mm512_inserti64x4::<1>(
        _mm512_castsi256_si512(_mm256_set_m128i(load(1), load(0))),
        _mm256_set_m128i(load(3), load(2)),
    ),
    1 => _mm512_unpacklo_epi8 _mm512_unpackhi_epi8,
    2 => _mm512_unpacklo_epi16 _mm512_unpackhi_epi16,
    4 => _mm512_unpacklo_epi32 _mm512_unpackhi_epi32,
    _ => _mm512_unpacklo_epi64 _mm512_unpackhi_epi64);

#[inline(always)]
fn prefetch(at: *const u8) {
    // This prefetches into the second-level cache, because Intel's cores can have three times as
    // many lines on their way to that cache as to the first-level one.
    // SAFETY: every x86-64 processor has this instruction, and it takes any address.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(at.cast()) }
}

/// The items of [`Isa`](super::Isa) that are the same for AVX2 and AVX-512.
macro_rules! common_items {
    () => {
        #[inline(always)]
        fn pack_nibbles(self, bytes: [u8; 32]) -> [u8; 16] {
            // SAFETY: `self` proves the features.
            bytemuck::cast(unsafe {
                let pairs = _mm256_maddubs_epi16(bytemuck::cast(bytes), _mm256_set1_epi16(0x1001));
                _mm_packus_epi16(
                    _mm256_castsi256_si128(pairs),
                    _mm256_extracti128_si256::<1>(pairs),
                )
            })
        }

        #[inline(always)]
        fn unpack_nibbles(self, bytes: [u8; 16]) -> [u8; 32] {
            // SAFETY: `self` proves the features.
            bytemuck::cast(unsafe {
                let pairs = _mm256_cvtepu8_epi16(bytemuck::cast(bytes));
                let both = _mm256_or_si256(pairs, _mm256_slli_epi16::<4>(pairs));
                _mm256_and_si256(both, _mm256_set1_epi8(0xf))
            })
        }

        #[inline(always)]
        fn map_by_table(self, table: [u8; 16], bytes: [u8; 32]) -> [u8; 32] {
            let [table, bytes] = [bytemuck::cast([table; 2]), bytemuck::cast(bytes)];
            // SAFETY: `self` proves the features.
            bytemuck::cast(unsafe { _mm256_shuffle_epi8(table, bytes) })
        }

        #[inline(always)]
        fn fence(self) {
            // SAFETY: every x86-64 processor has this instruction.
            unsafe { _mm_sfence() }
        }

        #[inline(always)]
        fn prefetch(self, at: *const u8) {
            super::prefetch(at)
        }
    };
}
use common_items;
