//! Cuts a range of an axis into [`Stripe`]s, within which every operand's offsets follow fixed
//! strides. The cuts fall where an operand's blocks or groups make its offsets jump.

use std::ops::Range;

use restride_plan::AxisMap;
use smallvec::SmallVec;

/// The most stripes of one range. If the blocks of different operands seldom start at the same
/// coordinate, there are more stripes than are worth scheduling.
const MOST_STRIPES: usize = 1024;

/// A *period* describes the blocks or the groups of an operand on one axis. One of them starts
/// wherever the coordinate plus `shift` is a multiple of `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    size: i64,
    shift: i64,
    /// Whether these are the blocks of a target, each of which should stay in one stripe.
    is_of_target: bool,
}

impl Period {
    pub(super) fn of_target(map: &AxisMap) -> impl Iterator<Item = Self> {
        Self::of_input(map).map(|period| Self { is_of_target: true, ..period })
    }

    pub(super) fn of_input(map: &AxisMap) -> impl Iterator<Item = Self> {
        map.digits.iter().scan(1, move |size, digit| {
            *size *= digit.size;
            Some(Self { size: *size, shift: map.shift.rem_euclid(*size), is_of_target: false })
        })
    }

    /// The first coordinate from this one on at which a block or a group starts.
    fn next_start(self, coordinate: i64) -> i64 {
        coordinate + (-coordinate - self.shift).rem_euclid(self.size)
    }
}

/// A *stripe* is a range of coordinates, and some loops that repeat it, which are its *repeats*.
/// Each iteration of such a loop moves every operand's offsets by a fixed stride.
#[derive(Clone, Debug)]
pub(super) struct Stripe {
    pub(super) range: Range<i64>,
    pub(super) repeats: SmallVec<[Repeat; 3]>,
}

/// A loop of `size` iterations, each of which advances by `weight` coordinates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repeat {
    pub(super) size: i64,
    pub(super) weight: i64,
}

impl Stripe {
    pub(super) fn once(range: Range<i64>) -> Self {
        Self { range, repeats: SmallVec::new() }
    }

    fn repeat(&mut self, size: i64, weight: i64) {
        if size > 1 {
            self.repeats.push(Repeat { size, weight });
        }
    }
}

/// The stripes that cover a range, each of which repeats a single coordinate. None if there are too
/// many.
pub(super) fn stripes(range: Range<i64>, periods: &[Period]) -> Option<Vec<Stripe>> {
    stripes_keeping(range, periods, &|_| false)
}

/// As [`stripes`], but a range for which `stays_whole` is true is not cut further, and becomes the
/// range of one stripe.
pub(super) fn stripes_keeping(
    range: Range<i64>,
    periods: &[Period],
    stays_whole: &dyn Fn(&Range<i64>) -> bool,
) -> Option<Vec<Stripe>> {
    let mut cutter = Cutter { periods, stays_whole, stripes: Vec::new() };
    cutter.cut(range).map(|()| cutter.stripes)
}

struct Cutter<'a> {
    periods: &'a [Period],
    stays_whole: &'a dyn Fn(&Range<i64>) -> bool,
    stripes: Vec<Stripe>,
}

impl Cutter<'_> {
    /// Adds the stripes of a range. Where the pattern of the periods occurs several times, it cuts
    /// only the first occurrence and repeats its stripes. None if there are too many stripes.
    fn cut(&mut self, range: Range<i64>) -> Option<()> {
        let Range { start, end } = range;
        let inside =
            self.periods.iter().copied().filter(|period| period.next_start(start + 1) < end);
        let Some(longest) = inside.clone().max_by_key(|period| period.size) else {
            let mut stripe = Stripe::once(start..start + 1);
            stripe.repeat(end - start, 1);
            self.stripes.extend((start < end).then_some(stripe));
            return (self.stripes.len() <= MOST_STRIPES).then_some(());
        };
        if (self.stays_whole)(&range) {
            self.stripes.push(Stripe::once(range));
            return Some(());
        }
        // A *cycle* is the number of coordinates after which the starts of all blocks and groups
        // repeat.
        let cycle = inside.clone().fold(1, |all, period| least_common_multiple(all, period.size));
        let first =
            inside.max_by_key(|period| (period.is_of_target, period.size))?.next_start(start);
        let cycles = (end - first) / cycle;
        if cycles == 0 || end - start == cycle {
            let middle =
                longest.next_start((start + 1).max(start + (end - start - longest.size + 1) / 2));
            self.cut(start..middle)?;
            return self.cut(middle..end);
        }
        self.cut(start..first)?;
        let before_cycle = self.stripes.len();
        self.cut(first..first + cycle)?;
        self.stripes[before_cycle..].iter_mut().for_each(|stripe| stripe.repeat(cycles, cycle));
        self.cut(first + cycles * cycle..end)
    }
}

fn least_common_multiple(x: i64, y: i64) -> i64 {
    let (mut divisor, mut rest) = (x, y);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (x / divisor).saturating_mul(y)
}

#[test]
fn a_blocked_range_is_a_head_whole_blocks_and_a_tail() {
    let blocks = [Period { size: 16, shift: 0, is_of_target: true }];
    let all = stripes(5..70, &blocks).unwrap();
    let loops = |stripe: &Stripe| stripe.repeats.iter().map(|own| [own.size, own.weight]).collect();
    let found: Vec<(i64, Vec<_>)> = all.iter().map(|own| (own.range.start, loops(own))).collect();
    assert_eq!(found, [(5, vec![[11, 1]]), (16, vec![[16, 1], [3, 16]]), (64, vec![[6, 1]])]);
}
