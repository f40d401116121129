//! Conversions of single elements, which define the bits that every engine gives.
//!
//! A code is an element's raw bits, zero-extended to a `u64`.
//!
//! ```
//! use restride_common::DataType::F8E4m3;
//! use restride_common::convert::{Mode, decode_f32, encode_f32};
//!
//! let code = encode_f32(F8E4m3, 1000.0, Mode::default());
//! assert_eq!(decode_f32(F8E4m3, code), 448.0);
//! ```

use crate::DataType::{self, *};

/// The choices that attributes make about a conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    /// Floats become integers by rounding toward zero, not to nearest even.
    pub toward_zero: bool,
    /// The 8-bit floats give their largest number on overflow, not NaN or infinity.
    pub saturate_fp8: bool,
}

impl Default for Mode {
    /// Rounds to nearest even and saturates.
    fn default() -> Self {
        Self { toward_zero: false, saturate_fp8: true }
    }
}

const INFINITY: u32 = f32::INFINITY.to_bits();

/// A signed float format with fewer exponent bits than an `f32`.
#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    mantissa: u32,
    bias: u32,
    /// The least magnitude code that is not a finite number.
    special: u32,
}

const HALF: Format = Format { bits: 16, mantissa: 10, bias: 15, special: 0x7c00 };
const E5M2: Format = Format { bits: 8, mantissa: 2, bias: 15, special: 0x7c };
const E4M3: Format = Format { bits: 8, mantissa: 3, bias: 7, special: 0x7f };
const E2M1: Format = Format { bits: 4, mantissa: 1, bias: 1, special: 8 };

impl Format {
    #[inline(always)]
    fn decode(self, code: u32) -> f32 {
        let magnitude = code & ((1 << (self.bits - 1)) - 1);
        let aligned = magnitude << (23 - self.mantissa);
        let bits = if magnitude >= self.special {
            aligned | INFINITY
        } else if magnitude >> self.mantissa != 0 {
            aligned + ((127 - self.bias) << 23)
        } else {
            let step = f32::from_bits((128 - self.bias - self.mantissa) << 23);
            (magnitude as f32 * step).to_bits()
        };
        f32::from_bits(bits | (code >> (self.bits - 1)) << 31)
    }

    #[inline(always)]
    fn encode(self, value: f32, saturate: bool, nan: u32) -> u64 {
        let dropped = 23 - self.mantissa;
        let magnitude = value.abs().to_bits();
        let code = if value.is_nan() {
            nan
        } else if magnitude >= (128 - self.bias) << 23 {
            let rounded = round_off(magnitude - ((127 - self.bias) << 23), dropped);
            rounded.min(self.special - u32::from(saturate))
        } else {
            // The last bit of this sum has the weight of the format's smallest subnormal.
            let anchor = (128 - self.bias + dropped) << 23;
            (value.abs() + f32::from_bits(anchor)).to_bits() - anchor
        };
        (code | (value.to_bits() >> 31) << (self.bits - 1)).into()
    }
}

/// Drops low bits, rounding to nearest even.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
}

/// Narrows to an odd mantissa when inexact, so that a later, coarser rounding is the only one.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let back = f64::from(nearest);
    let truncated = nearest.to_bits() - u32::from(back.abs() > value.abs());
    f32::from_bits(truncated | u32::from(back != value))
}

#[inline(always)]
fn code_mask(ty: DataType) -> u64 {
    u64::MAX >> (64 - ty.bits())
}

/// The number that an integer's code stands for. A `U64` wraps.
#[inline(always)]
fn integer(ty: DataType, bits: u64) -> i64 {
    let unused = 64 - ty.bits();
    match ty {
        S64 | S32 | S16 | S8 | S4 => (bits << unused) as i64 >> unused,
        Bool => i64::from(bits != 0),
        _ => bits as i64,
    }
}

/// Rounds an s32, s64 or u64 to an integer of the same type that a float of its width holds
/// exactly. If any low bit has to go, the lowest bit that stays is set. The result then lies on the
/// same side of every tie of a narrower float, so a later rounding to that float is the only one.
#[inline(always)]
pub fn round_integer_to_odd(ty: DataType, bits: u64) -> u64 {
    let precision = if ty.bits() == 32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    let is_exact = match ty {
        U64 => bits >> precision == 0,
        _ => matches!(integer(ty, bits) >> precision, 0 | -1),
    };
    let dropped = (1 << (ty.bits() - precision)) - 1;
    // The sum carries into the lowest bit that stays, unless the dropped bits are all zero.
    if is_exact { bits } else { (bits | ((bits & dropped) + dropped)) & !dropped }
}

/// The `f32` nearest to an element.
#[inline(always)]
pub fn decode_f32(ty: DataType, bits: u64) -> f32 {
    let low = bits as u32;
    match ty {
        F64 => f64::from_bits(bits) as f32,
        F32 => f32::from_bits(low),
        F16 => HALF.decode(low),
        Bf16 => f32::from_bits(low << 16),
        F8E4m3 => E4M3.decode(low),
        F8E5m2 => E5M2.decode(low),
        F4E2m1 => E2M1.decode(low),
        E8m0 if low == 0xff => f32::NAN,
        E8m0 => f32::from_bits((low << 23).max(1 << 22)),
        U64 => bits as f32,
        S64 | U32 => integer(ty, bits) as f32,
        // Through 64 bits, the compiler makes slow vector code of this one.
        S4 => ((low << 28) as i32 >> 28) as f32,
        S32 | S16 | U16 | S8 | U8 | U4 | Bool => integer(ty, bits) as i32 as f32,
    }
}

/// The `f64` nearest to an element.
#[inline(always)]
pub fn decode_f64(ty: DataType, bits: u64) -> f64 {
    match ty {
        F64 => f64::from_bits(bits),
        U64 => bits as f64,
        S64 | S32 | U32 => integer(ty, bits) as f64,
        _ => decode_f32(ty, bits).into(),
    }
}

/// The code for an `f32`.
#[inline(always)]
pub fn encode_f32(ty: DataType, value: f32, mode: Mode) -> u64 {
    match ty {
        F64 => f64::from(value).to_bits(),
        F32 => value.to_bits().into(),
        F16 => HALF.encode(value, false, 0x7e00),
        Bf16 if value.is_nan() => 0x7fc0,
        Bf16 => round_off(value.to_bits(), 16).into(),
        F8E4m3 => E4M3.encode(value, mode.saturate_fp8, 0x7f),
        F8E5m2 => E5M2.encode(value, mode.saturate_fp8, 0x7e),
        F4E2m1 if value.is_nan() => 0,
        F4E2m1 => E2M1.encode(value, true, 0),
        E8m0 => u64::from(value.to_bits() >> 23) & 0xff,
        // These fit an f32, so vectors need not widen. The sum has the integer in its low bits.
        S16 | U16 | S8 | U8 | S4 | U4 if !mode.toward_zero => {
            let (least, greatest) = ty.integer_range().unwrap_or_default();
            let number = if value.is_nan() { 0.0 } else { value };
            let clamped = number.clamp(least as i32 as f32, greatest as i32 as f32);
            u64::from((clamped + (3 << 22) as f32).to_bits()) & code_mask(ty)
        }
        _ => encode_integer(ty, value.into(), mode),
    }
}

/// The code for an `f64`, rounded once. `E8m0` takes the exponent of the nearest `f32`.
#[inline(always)]
pub fn encode_f64(ty: DataType, value: f64, mode: Mode) -> u64 {
    match ty {
        F64 => value.to_bits(),
        F32 | E8m0 => encode_f32(ty, value as f32, mode),
        F16 | Bf16 | F8E4m3 | F8E5m2 | F4E2m1 => encode_f32(ty, round_to_odd(value), mode),
        _ => encode_integer(ty, value, mode),
    }
}

#[inline(always)]
fn encode_integer(ty: DataType, value: f64, mode: Mode) -> u64 {
    // Adding this leaves the rounded integer in the low bits, with no call to a math library.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let whole = || if mode.toward_zero { value } else { value.round_ties_even() };
    match ty {
        Bool => u64::from(value != 0.0),
        S64 => whole() as i64 as u64,
        U64 => whole() as u64,
        _ if value.is_nan() => 0,
        _ => {
            let (least, greatest) = ty.integer_range().unwrap_or_default();
            let clamped = value.clamp(least as i64 as f64, greatest as i64 as f64);
            let bits = match mode.toward_zero {
                true => clamped as i64 as u64,
                false => (clamped + ROUNDER).to_bits(),
            };
            bits & code_mask(ty)
        }
    }
}

/// Converts between integer types and `Bool`: exactly, then saturating.
/// If either type is a float, the conversion goes through an `f64` in the default mode.
#[inline(always)]
pub fn convert_integer(from: DataType, to: DataType, bits: u64) -> u64 {
    let (Some(_), Some((least, greatest))) = (from.integer_range(), to.integer_range()) else {
        return encode_f64(to, decode_f64(from, bits), Mode::default());
    };
    match (from, to) {
        (_, Bool) => u64::from(bits != 0),
        (U64, _) => bits.min(greatest as u64),
        (_, U64) => integer(from, bits).max(0) as u64,
        _ => integer(from, bits).clamp(least as i64, greatest as i64) as u64 & code_mask(to),
    }
}

/// Moves a value to one of its two neighbours on the grid of `ty`, for an encode to follow.
///
/// The magnitude goes up when `random` is below `2^32` times its share of the way there, rounded
/// down. The grid has the subnormals and goes on past the largest number. NaN and infinity stay,
/// and so does every value unless `ty` is f16, bf16, fp8 or fp4.
#[inline(always)]
pub fn round_stochastic_f64(ty: DataType, value: f64, random: u32) -> f64 {
    let (mantissa, bias) = match ty {
        _ if !value.is_finite() => return value,
        F16 => (HALF.mantissa, HALF.bias),
        Bf16 => (7, 127),
        F8E4m3 => (E4M3.mantissa, E4M3.bias),
        F8E5m2 => (E5M2.mantissa, E5M2.bias),
        F4E2m1 => (E2M1.mantissa, E2M1.bias),
        _ => return value,
    };
    let exponent = (value.abs().to_bits() >> 52).max(u64::from(1024 - bias)) - u64::from(mantissa);
    let (step, per_step) =
        (f64::from_bits(exponent << 52), f64::from_bits((2046 - exponent) << 52));
    let fixed_point = (value.abs() * per_step * (1u64 << 32) as f64) as i64;
    let steps = (fixed_point >> 32) + i64::from(random < fixed_point as u32);
    (steps as f64 * step).copysign(value)
}

/// The random word of an element: word `index % 4` of Philox-4x32-10 at counter `index / 4`.
#[inline]
pub fn philox(seed: u64, index: u64) -> u32 {
    let mut words = [(index >> 2) as u32, (index >> 34) as u32, 0, 0];
    let mut key = [seed as u32, (seed >> 32) as u32];
    for _ in 0..10 {
        let first = 0xd251_1f53 * u64::from(words[0]);
        let second = 0xcd9e_8d57 * u64::from(words[2]);
        words = [
            (second >> 32) as u32 ^ words[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ words[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    words[(index % 4) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEAREST: Mode = Mode { toward_zero: false, saturate_fp8: true };
    /// Each small float with its largest finite code and number, and its smallest subnormal.
    const SMALL: [(DataType, u64, f64, f64); 5] = [
        (F16, 0x7bff, 65504.0, 5.960464477539063e-8),
        (Bf16, 0x7f7f, 3.3895313892515355e38, 9.183549615799121e-41),
        (F8E4m3, 0x7e, 448.0, 0.001953125),
        (F8E5m2, 0x7b, 57344.0, 1.52587890625e-5),
        (F4E2m1, 7, 6.0, 0.5),
    ];

    #[test]
    fn halves_decode_as_in_the_half_crate() {
        for code in 0..=u16::MAX {
            let (ours, theirs) = (decode_f32(F16, code.into()), half::f16::from_bits(code));
            let same = ours.to_bits() == theirs.to_f32().to_bits();
            assert!(same || (ours.is_nan() && theirs.is_nan()), "{code:#x}");
        }
    }

    #[test]
    fn small_floats_round_once_to_nearest_even() {
        for (ty, last, largest, smallest) in SMALL {
            assert_eq!((decode_f64(ty, last), decode_f64(ty, 1)), (largest, smallest));
            for code in 0..last {
                let low = decode_f64(ty, code);
                let tie = (low + decode_f64(ty, code + 1)) / 2.0;
                let expected = [code, code, code + code % 2, code + 1];
                let wide = [low, tie.next_down(), tie, tie.next_up()];
                assert_eq!(wide.map(|value| encode_f64(ty, value, NEAREST)), expected, "{ty}");
                let tie = tie as f32;
                let negative = [low as f32, tie.next_down(), tie, tie.next_up()].map(|x| -x);
                let signed = expected.map(|code| code | 1 << (ty.bits() - 1));
                assert_eq!(negative.map(|value| encode_f32(ty, value, NEAREST)), signed, "{ty}");
            }
        }
    }

    #[test]
    fn overflow_and_nan_follow_the_format() {
        let codes = |value, mode| SMALL.map(|(ty, ..)| encode_f64(ty, value, mode));
        let overflowing = Mode { saturate_fp8: false, ..NEAREST };
        for large in [1e300, f64::INFINITY] {
            assert_eq!(codes(large, NEAREST), [0x7c00, 0x7f80, 0x7e, 0x7b, 7]);
            assert_eq!(codes(large, overflowing), [0x7c00, 0x7f80, 0x7f, 0x7c, 7]);
        }
        assert_eq!(codes(f64::NAN, NEAREST), [0x7e00, 0x7fc0, 0x7f, 0x7e, 0]);
        assert_eq!(encode_f32(F4E2m1, -f32::NAN, NEAREST), 0);
        assert_eq!([464.0, 464.1].map(|x| encode_f32(F8E4m3, x, overflowing)), [0x7e, 0x7f]);
    }

    #[test]
    fn e8m0_is_the_exponent_field() {
        assert_eq!(decode_f64(E8m0, 0), 2f64.powi(-127));
        assert!(decode_f32(E8m0, 255).is_nan());
        assert!((0..256).all(|code| encode_f32(E8m0, decode_f32(E8m0, code), NEAREST) == code));
        let values = [-3.9, 2f64.next_down(), f64::INFINITY];
        assert_eq!(values.map(|value| encode_f64(E8m0, value, NEAREST)), [128, 128, 255]);
    }

    #[test]
    fn integers_round_and_saturate() {
        let integers = || DataType::ALL.iter().filter_map(|&ty| Some((ty, ty.integer_range()?)));
        for (to, (least, greatest)) in integers() {
            let code = |number: i128, nonzero: bool| match to {
                Bool => u64::from(nonzero),
                _ => number.clamp(least, greatest) as u64 & code_mask(to),
            };
            for value in [0.0, 0.5, 1.5, 2.5, 6.7, 127.5, 2147483647.5, 1e19, 1e300, f64::NAN] {
                for value in [value, -value] {
                    let nearest = code(value.round_ties_even() as i128, value != 0.0);
                    assert_eq!(encode_f64(to, value, NEAREST), nearest, "{value} to {to}");
                    let cut = encode_f64(to, value, Mode { toward_zero: true, ..NEAREST });
                    assert_eq!(cut, code(value as i128, value != 0.0), "{value} to {to}");
                }
            }
            for (from, (low, high)) in integers() {
                for number in [low, low + 1, 0, 1, high - 1, high] {
                    let bits = number as u64 & code_mask(from);
                    assert_eq!(convert_integer(from, to, bits), code(number, number != 0));
                    assert_eq!(decode_f32(from, bits), number as f32);
                    assert_eq!(decode_f64(from, bits), number as f64);
                }
            }
        }
    }

    #[test]
    fn stochastic_rounding_splits_at_the_fraction() {
        for (ty, last, ..) in SMALL {
            for code in 0..last {
                let (low, high) = (decode_f64(ty, code), decode_f64(ty, code + 1));
                let quarter = low + (high - low) / 4.0;
                assert_eq!(round_stochastic_f64(ty, low, 0), low);
                assert_eq!(round_stochastic_f64(ty, -quarter, (1 << 30) - 1), -high);
                assert_eq!(round_stochastic_f64(ty, quarter, 1 << 30), low);
            }
        }
        assert_eq!(round_stochastic_f64(F4E2m1, 9.0, 0), 12.0);
        assert_eq!(round_stochastic_f64(F16, f64::NEG_INFINITY, 0), f64::NEG_INFINITY);
    }

    #[test]
    fn philox_gives_the_published_words() {
        let words = [0, 1, 2, 3].map(|index| philox(0, index));
        assert_eq!(words, [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    }
}
