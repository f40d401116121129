//! Counts how many different elements one thread accesses in a tensor, for the cost model.
//!
//! A walk counts through its points with digits. The finest digits count within a vector, the next
//! ones count the threads, and the rest count a thread's rounds. Which of these digits move a
//! tensor's offset shows how many elements a thread needs. A scale that all its points share, for
//! example, is loaded only once.

use restride_ir::symbolic::gcd;
use restride_plan::AxisId;

use super::digits::{Digit, Digits, div_ceil, spanned_by, volume};
use super::tensor::Tensor;
use super::walk::{Ends, Walk};
use crate::form::AxisForm;

/// A walk's digits, sorted by what they count: the points of a vector, the lanes, or a thread's
/// rounds. These three sets are the walk's *shares*. The rows of a unit count as rounds here.
pub(super) struct Shares {
    /// The digits that tell the points of one vector apart.
    vector: Digits,
    /// The digits that tell the lanes apart.
    lanes: Digits,
    /// The digits that tell a thread's rounds apart.
    rounds: Digits,
    /// The digits whose values must be worked out anew for each point of a vector, because vectors
    /// end in the middle of them. Usually there are none.
    per_point: Digits,
    /// The digits whose values must be worked out anew for each round, because rounds end in the
    /// middle of them.
    per_round: Digits,
    pub(super) vector_len: i64,
    pub(super) round_count: i64,
    /// Whether the walk is clipped or widened, so that its vectors are aligned whatever its runs
    /// are.
    pub(super) is_aligned: bool,
    /// The axis along which a skewed walk's runs are moved back.
    skewed_axis: Option<AxisId>,
    /// A skewed run starts at an offset that is a multiple of this.
    skew_alignment: i64,
}

/// What one thread accesses in one tensor.
#[derive(Clone, Copy)]
pub(super) struct Accesses {
    /// How many different elements it takes.
    pub(super) elements: i64,
    /// How many of those lie next to each other within a vector.
    pub(super) in_a_row: i64,
    /// How many lines the lanes touch with one message.
    pub(super) lines: f64,
}

/// A list of digits that is cut in two. The digits `below` count through a given number of points,
/// and the digits `above` count the repetitions of those.
struct Cut {
    below: Digits,
    above: Digits,
    /// Whether the cut falls evenly, so that every repetition goes through the same values of
    /// `below`. It does not if the points are rows of 6 and are cut after every 4, for example.
    is_clean: bool,
}

/// Cuts digits after their first `count` points, and splits the digit in which that falls.
fn cut(digits: &[Digit], count: i64) -> Cut {
    let mut volume_before = 1;
    for (at, &digit) in digits.iter().enumerate() {
        if volume_before * digit.size > count {
            let size = count / volume_before;
            let [low, high] = digit.split(size);
            let high = Digit { size: div_ceil(digit.size, size), ..high };
            let is_last = at + 1 == digits.len();
            return Cut {
                below: digits[..at].iter().copied().chain([low]).collect(),
                above: [high].into_iter().chain(digits[at + 1..].iter().copied()).collect(),
                is_clean: count % volume_before == 0 && (digit.size % size == 0 || is_last),
            };
        }
        volume_before *= digit.size;
    }
    Cut { below: digits.into(), above: Digits::new(), is_clean: true }
}

impl Shares {
    pub(super) fn of(walk: &Walk, threads: i64, lanes: i64) -> Self {
        let digits: Digits =
            walk.inner.iter().chain(&walk.outer).chain(&walk.rows).copied().collect();
        let (skewed, per_round) = (walk.skewed_digits(), walk.units_per_round(threads));
        let (by_vector, by_round) =
            (cut(&digits, walk.vector), cut(&digits, per_round * walk.vector));
        let per_point = match skewed {
            2.. => skewed,
            _ if by_vector.is_clean => 0,
            _ => spanned_by(&digits, walk.vector),
        };
        Self {
            vector: by_vector.below,
            lanes: cut(&by_vector.above, lanes).below,
            rounds: by_round.above,
            per_point: digits[..per_point].into(),
            per_round: if by_round.is_clean { Digits::new() } else { by_vector.above },
            vector_len: walk.vector,
            round_count: walk.rounds(threads) * volume(walk.rows.as_slice()),
            is_aligned: walk.ends != Ends::Exact,
            skewed_axis: digits[..skewed].last().map(|digit| digit.axis),
            skew_alignment: walk.skew_alignment,
        }
    }

    pub(super) fn is_skewed(&self) -> bool {
        self.skewed_axis.is_some()
    }

    /// How many points a thread has.
    pub(super) fn points(&self) -> i64 {
        self.vector_len * self.round_count
    }

    /// Whether the walk starts along a tensor's finest axis.
    pub(super) fn starts_along(&self, tensor: Tensor<'_>, extents: &[i64]) -> bool {
        let first = self.vector.iter().chain(&self.lanes).find(|digit| digit.size > 1);
        first.map(|digit| digit.axis) == tensor.digits(extents).first().map(|digit| digit.axis)
    }

    /// A thread's accesses to a tensor, if boxes start at multiples of `extents`.
    pub(super) fn accesses(&self, tensor: Tensor<'_>, extents: &[i64]) -> Accesses {
        let maps = &tensor.operand.mapping.axes;
        let elements = |digit: &Digit| self.elements_along(digit, maps, extents);
        let stride = |digit: &Digit| maps[digit.axis].stride_at(digit.place_value);
        let mut in_a_row = 1;
        for digit in self.vector.iter().filter(|digit| elements(digit) > 1) {
            if stride(digit) != in_a_row || !self.per_point.is_empty() {
                break;
            }
            in_a_row *= elements(digit);
        }
        // A digit whose stride is a line or more puts its lanes in different lines, so it
        // multiplies the count. Digits with shorter strides only widen the range of memory that the
        // lanes touch.
        let (line_bits, mut far_lines, mut near_bits) = (tensor.form.line_bits, 1.0, 0.0);
        for digit in &self.lanes {
            let stride_bits = stride(digit).abs().saturating_mul(tensor.bits());
            if stride_bits >= line_bits {
                far_lines *= elements(digit) as f64;
            } else {
                near_bits += (stride_bits * (elements(digit) - 1)) as f64;
            }
        }
        let lines =
            (far_lines * (1.0 + near_bits / line_bits as f64)).min(volume(&self.lanes) as f64);
        Accesses { elements: self.elements(maps, extents), in_a_row, lines }
    }

    /// How many intervals of an axis a thread has points in, if the axis is cut after every
    /// `interval` coordinates.
    pub(super) fn intervals_met(&self, axis: AxisId, interval: i64, extents: &[i64]) -> i64 {
        let mut maps = vec![AxisForm::constant(); extents.len()];
        maps[axis] = AxisForm::counting(interval);
        self.elements(&maps, extents)
    }

    /// How many different elements a thread's points have under these maps.
    fn elements(&self, maps: &[AxisForm], extents: &[i64]) -> i64 {
        let along = |digit: &Digit| self.elements_along(digit, maps, extents);
        let count = |own: &Digits, anew: &Digits, most: i64| {
            let is_unpredictable = anew.iter().any(|digit| maps[digit.axis].varies());
            if is_unpredictable { most } else { own.iter().map(along).product::<i64>().min(most) }
        };
        // Several rounds may need the same element, such as one scale. A skew can move their runs
        // back by different amounts, and they then need different elements. So the number of
        // elements that the rounds need is multiplied by the number of different amounts.
        let mut amounts = 1;
        if self.skewed_axis.is_some_and(|axis| maps[axis].varies()) {
            let skew = self.skew_alignment;
            let sharing = self.rounds.iter().filter(|digit| along(digit) == 1);
            let each = sharing.map(|digit| digit.size.min(skew / gcd(skew, digit.stride)));
            amounts = each.product::<i64>().min(skew);
        }
        let rounds = count(&self.rounds, &self.per_round, self.round_count) * amounts;
        count(&self.vector, &self.per_point, self.vector_len) * rounds.min(self.round_count)
    }

    /// How many different elements one digit's values lead to under these maps.
    fn elements_along(&self, digit: &Digit, maps: &[AxisForm], extents: &[i64]) -> i64 {
        let Some(repeats) = maps[digit.axis].repeats() else { return 1 };
        // Neighbouring coordinates are known to share an element only if they do so wherever the
        // box starts. A skewed box can start anywhere.
        let box_alignment =
            if self.skewed_axis == Some(digit.axis) { 1 } else { extents[digit.axis] };
        let together = gcd(repeats, box_alignment);
        match together % digit.place_value {
            0 => digit.size / gcd(digit.size, together / digit.place_value),
            _ => digit.size,
        }
    }
}
