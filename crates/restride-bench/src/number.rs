//! Every type's numbers, from their definitions and in f64, which holds them all but the longest
//! integers exactly.

use restride::DataType::{self, *};

/// A binary float of at most 32 bits.
#[derive(Clone, Copy)]
struct Float {
    mantissa: i32,
    bias: i32,
    largest: f64,
}

fn float(ty: DataType) -> Option<Float> {
    let (mantissa, bias, largest) = match ty {
        F32 => (23, 127, f32::MAX.into()),
        F16 => (10, 15, 65504.0),
        Bf16 => (7, 127, 255.0 * two_to(120)),
        F8E4m3 => (3, 7, 448.0),
        F8E5m2 => (2, 15, 57344.0),
        F4E2m1 => (1, 1, 6.0),
        _ => return None,
    };
    Some(Float { mantissa, bias, largest })
}

fn two_to(power: i32) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

impl Float {
    /// The power of two that is the distance between its numbers around this magnitude.
    fn step(self, magnitude: f64) -> i32 {
        ((magnitude.to_bits() >> 52) as i32 - 1023).max(1 - self.bias) - self.mantissa
    }
}

pub(super) fn integer(ty: DataType, code: u64) -> i128 {
    let (least, greatest) = ty.integer_range().unwrap_or_default();
    match i128::from(code) {
        value if ty == Bool => value.min(1),
        value if value > greatest => value + 2 * least,
        value => value,
    }
}

pub(super) fn saturate(ty: DataType, value: i128) -> u64 {
    let (least, greatest) = ty.integer_range().unwrap_or_default();
    if ty == Bool {
        (value != 0).into()
    } else {
        value.clamp(least, greatest).rem_euclid(1 << ty.bits()) as u64
    }
}

/// An integer rounded to the precision of a float type, by exact arithmetic and with ties to even.
/// The result may be too large for that type. An e8m0 follows from the nearest f32.
pub fn round_integer(from: DataType, to: DataType, code: u64) -> f64 {
    let value = integer(from, code);
    let mantissa = float(if to == E8m0 { F32 } else { to }).map_or(52, |format| format.mantissa);
    let magnitude = value.unsigned_abs();
    let step = 1 << magnitude.max(1).ilog2().saturating_sub(mantissa as u32);
    let (steps, rest) = (magnitude / step, magnitude % step);
    let goes_up = 2 * rest > step || (2 * rest == step && steps % 2 == 1);
    (((steps + u128::from(goes_up)) * step) as i128 * value.signum()) as f64
}

/// The f64 nearest to the element with these bits.
pub fn decode(ty: DataType, code: u64) -> f64 {
    let Some(format) = float(ty) else {
        return match ty {
            F64 => f64::from_bits(code),
            E8m0 if code == 255 => f64::NAN,
            E8m0 => two_to(code as i32 - 127),
            _ => integer(ty, code) as f64,
        };
    };
    let sign_bit = 1 << (ty.bits() - 1);
    let (field, fraction) = ((code % sign_bit) >> format.mantissa, code % (1 << format.mantissa));
    let steps = if field == 0 { fraction } else { fraction + (1 << format.mantissa) };
    let mut magnitude =
        steps as f64 * two_to((field as i32).max(1) - format.bias - format.mantissa);
    if magnitude > format.largest {
        magnitude = if fraction == 0 { f64::INFINITY } else { f64::NAN };
    }
    if code >= sign_bit { -magnitude } else { magnitude }
}

/// The bits of the element for a value. Integers round to nearest even unless `toward_zero`, and
/// the 8-bit floats overflow to NaN or infinity unless `saturate_fp8`.
pub fn encode(ty: DataType, value: f64, toward_zero: bool, saturate_fp8: bool) -> u64 {
    let Some(format) = float(ty) else {
        return match ty {
            F64 => value.to_bits(),
            E8m0 => encode(F32, value, false, false) >> 23 & 0xff,
            Bool => (value != 0.0).into(),
            _ => saturate(ty, if toward_zero { value } else { value.round_ties_even() } as i128),
        };
    };
    let sign_bit = 1 << (ty.bits() - 1);
    if value.is_nan() {
        return if ty == F4E2m1 { 0 } else { sign_bit - 1 };
    }
    let sign = if value.is_sign_negative() { sign_bit } else { 0 };
    let code = |magnitude: f64| {
        let step = format.step(magnitude);
        let lowest = 1 - format.bias - format.mantissa;
        (((step - lowest) as u64) << format.mantissa)
            + (magnitude / two_to(step)).round_ties_even() as u64
    };
    let saturates = ty == F4E2m1 || (ty.bits() == 8 && saturate_fp8);
    sign | code(value.abs().min(2.0 * format.largest))
        .min(code(format.largest) + u64::from(!saturates))
}

/// One of the value's two neighbours in a float type: the one farther from zero if `random` is
/// below 2^32 times the share of the way there.
pub(super) fn round_stochastically(ty: DataType, value: f64, random: u32) -> f64 {
    let Some(format) = float(ty).filter(|_| value.is_finite()) else { return value };
    let step = two_to(format.step(value.abs()));
    let steps = value.abs() / step;
    let up = f64::from(random) < (steps.fract() * two_to(32)).floor();
    ((steps.floor() + f64::from(u8::from(up))) * step).copysign(value)
}

/// Word `index % 4` of Philox-4x32-10 at the counter `index / 4`.
pub(super) fn random_word(seed: u64, index: u64) -> u32 {
    let halves = |wide: u64| (wide as u32, (wide >> 32) as u32);
    let ((mut a, mut b), mut c, mut d) = (halves(index / 4), 0u32, 0u32);
    for round in 0..10u32 {
        let first_key = halves(seed).0.wrapping_add(round.wrapping_mul(0x9E37_79B9));
        let second_key = halves(seed).1.wrapping_add(round.wrapping_mul(0xBB67_AE85));
        let (low_a, high_a) = halves(u64::from(a) * 0xD251_1F53);
        let (low_c, high_c) = halves(u64::from(c) * 0xCD9E_8D57);
        (a, b, c, d) = (high_c ^ b ^ first_key, low_c, high_a ^ d ^ second_key, low_a);
    }
    [a, b, c, d][index as usize % 4]
}
