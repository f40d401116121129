//! The digits that count through a box's points.

use restride_plan::AxisId;
use smallvec::SmallVec;

/// A digit of a coordinate in a box, which is like one loop of a nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Digit {
    pub(super) axis: AxisId,
    /// What the coordinate gains when the digit's value grows by 1.
    pub(super) place_value: i64,
    /// How many values it takes.
    pub(super) size: i64,
    /// What the offset in some tensor gains when the digit's value grows by 1.
    pub(super) stride: i64,
}

pub(super) type Digits = SmallVec<[Digit; 8]>;

impl Digit {
    /// The same values as two digits: a low one of this size, and a high one for the rest.
    pub(super) fn split(self, size: i64) -> [Self; 2] {
        let (place_value, stride) = (self.place_value * size, self.stride.saturating_mul(size));
        [Self { size, ..self }, Self { place_value, size: self.size / size, stride, ..self }]
    }
}

/// How many points these digits count through.
pub(super) fn volume(digits: &[Digit]) -> i64 {
    digits.iter().map(|digit| digit.size).product()
}

/// How many of the first digits it takes to make up a whole number of vectors of this length.
pub(super) fn spanned_by(digits: &[Digit], vector: i64) -> usize {
    (0..digits.len()).take_while(|&count| volume(&digits[..count]) % vector != 0).count()
}

/// The largest power of two that divides all these numbers. Every number divides 0.
pub(super) fn common_power_of_two<const N: usize>(numbers: [i64; N]) -> i64 {
    1 << numbers.into_iter().fold(0, |all, number| all | number).trailing_zeros()
}

/// The quotient of positive numbers, rounded up.
pub(super) fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor - 1) / divisor
}

/// The least multiple of `factor` that is at least `number`.
pub(super) fn round_up(number: i64, factor: i64) -> i64 {
    div_ceil(number, factor) * factor
}
