//! Cuts a range of an axis wherever an operand's blocks or groups make its offsets jump.

use std::ops::Range;

use restride_plan::AxisMap;
use smallvec::SmallVec;

/// A block or a group starts wherever the index plus `shift` is a multiple of `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    size: i64,
    shift: i64,
    /// Whether it is a destination's, whose blocks should stay in one stripe.
    is_stored: bool,
}

impl Period {
    pub(super) fn all_of(map: &AxisMap, is_stored: bool) -> impl Iterator<Item = Self> {
        map.digits.iter().scan(1, move |size, digit| {
            *size *= digit.size;
            Some(Self { size: *size, shift: map.shift.rem_euclid(*size), is_stored })
        })
    }

    /// The first start from `index` on.
    fn next(self, index: i64) -> i64 {
        index + (-index - self.shift).rem_euclid(self.size)
    }
}

/// A range, and the size and weight of each loop that repeats it with linear offsets.
#[derive(Clone, Debug)]
pub(super) struct Stripe {
    pub(super) range: Range<i64>,
    pub(super) repeats: SmallVec<[(i64, i64); 3]>,
}

/// Periods that seldom start together make more stripes than are worth planning.
const MOST_STRIPES: usize = 1024;

/// The stripes that cover a range. Each has a single index, unless `keeps` chose its range. None if
/// there are too many.
pub(super) fn stripes(
    range: Range<i64>,
    periods: &[Period],
    keeps: &dyn Fn(&Range<i64>) -> bool,
) -> Option<Vec<Stripe>> {
    let mut all = Vec::new();
    cut(range, periods, keeps, &mut all).map(|()| all)
}

fn cut(
    range: Range<i64>,
    periods: &[Period],
    keeps: &dyn Fn(&Range<i64>) -> bool,
    all: &mut Vec<Stripe>,
) -> Option<()> {
    let Range { start, end } = range;
    let inside = periods.iter().copied().filter(|period| period.next(start + 1) < end);
    let Some(longest) = inside.clone().max_by_key(|period| period.size) else {
        let repeats = Some((end - start, 1)).filter(|repeat| repeat.0 > 1).into_iter().collect();
        all.extend((start < end).then_some(Stripe { range: start..start + 1, repeats }));
        return (all.len() <= MOST_STRIPES).then_some(());
    };
    if keeps(&range) {
        all.push(Stripe { range, repeats: SmallVec::new() });
        return Some(());
    }
    let common = inside.clone().fold(1, |all, period| lcm(all, period.size));
    let first = inside.max_by_key(|period| (period.is_stored, period.size))?.next(start);
    let count = (end - first) / common;
    if count == 0 || end - start == common {
        let middle = longest.next((start + 1).max(start + (end - start - longest.size + 1) / 2));
        cut(start..middle, periods, keeps, all)?;
        return cut(middle..end, periods, keeps, all);
    }
    cut(start..first, periods, keeps, all)?;
    let repeated = all.len();
    cut(first..first + common, periods, keeps, all)?;
    for stripe in all[repeated..].iter_mut().filter(|_| count > 1) {
        stripe.repeats.push((count, common));
    }
    cut(first + count * common..end, periods, keeps, all)
}

fn lcm(x: i64, y: i64) -> i64 {
    let (mut divisor, mut rest) = (x, y);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (x / divisor).saturating_mul(y)
}
