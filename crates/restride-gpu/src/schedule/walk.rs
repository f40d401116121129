//! How a work-group's threads share the points of a box.

use restride_ir::symbolic::{Context, Expr, Mask, gcd};
use restride_plan::AxisId;

use super::digits::{Digit, Digits, common_power_of_two, div_ceil, spanned_by, volume};

/// An order on a box's points, and its division among threads.
///
/// A *unit* is what one thread takes at once: one vector, or one in each of a few rows. The threads
/// take neighbouring units, which makes a *round*, and then go on to the next round.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    /// The lowest coordinates that the walk counts from, relative to the box's origin. They are
    /// negative where a load includes the halo.
    corner: Vec<i64>,
    /// The finest digits, which count through a whole number of vectors. In a clipped or widened
    /// walk they count through one run, which may be of any length.
    pub(super) inner: Digits,
    /// The digits that no vector crosses.
    pub(super) outer: Digits,
    /// The number of points in a vector.
    pub(super) vector: i64,
    /// The digit that tells the vectors of one unit apart, if a unit has several.
    pub(super) rows: Option<Digit>,
    /// This is above 1 in a skewed, clipped or widened walk. The inner digits then count through
    /// one run, whose start is moved back to an offset that is a multiple of this.
    pub(super) skew_alignment: i64,
    pub(crate) ends: Ends,
    /// The walk's [period](Self::period) if [`Self::in_columns`] has set it. It may have more units
    /// than any work-group has threads, whereas [`Self::period`] otherwise ignores a period that is
    /// so long.
    kept_period: Option<i64>,
}

/// What a walk does at the ends of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ends {
    /// Its vectors start and end with the run.
    Exact,
    /// The run's start is moved back as in a skew, and the points beyond its ends are left out.
    Clipped,
    /// The run's start is moved back as in a skew, and whatever lies beyond its ends is loaded too.
    Widened,
}

/// The units that a work-group's threads take at one time.
#[derive(Clone, Copy)]
struct Round {
    /// The number of the first thread's unit.
    first: i64,
    /// How many threads have a unit.
    count: i64,
}

/// One of a thread's vectors in a widened walk.
pub(crate) struct WidenedVector {
    /// The first point of its run.
    pub(crate) run: Point,
    /// How many vectors of that run come before it.
    pub(crate) number: Expr,
}

/// One of a thread's points.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    /// Its coordinates.
    pub(crate) at: Vec<Expr>,
    /// Whether the thread has this point at all. In the last round, some threads may have none.
    pub(crate) active: Mask,
}

impl Walk {
    /// A walk that counts through `digits`, the finest first. Its vector is the largest power of
    /// two that divides both `vector` and the number of points.
    pub(super) fn new(corner: Vec<i64>, digits: &[Digit], vector: i64) -> Self {
        let vector = common_power_of_two([vector, volume(digits)]);
        let (inner, outer) = digits.split_at(spanned_by(digits, vector));
        let (inner, outer) = (inner.into(), outer.into());
        Self {
            corner,
            inner,
            outer,
            vector,
            rows: None,
            skew_alignment: 1,
            ends: Ends::Exact,
            kept_period: None,
        }
    }

    /// A clipped walk along the run that these digits count through. It starts at the offset of the
    /// run's start, rounded down to a multiple of `alignment`.
    pub(super) fn clipped(rank: usize, digits: &[Digit], vector: i64, alignment: i64) -> Self {
        let walk = Self::new(vec![0; rank], digits, 1).skewed(digits.len(), alignment);
        Self { vector, ends: Ends::Clipped, ..walk }
    }

    /// A widened walk, whose first `count` digits count through a run.
    pub(super) fn widened(corner: Vec<i64>, digits: &[Digit], count: usize, vector: i64) -> Self {
        Self { vector, ends: Ends::Widened, ..Self::new(corner, digits, 1).skewed(count, vector) }
    }

    /// Keeps each thread in the same columns from round to round, in rows of `width` points. If a
    /// period has more units than there are threads, its columns are cut into *bands* that each fit
    /// a round. The threads then go down all rows of one band before they start the next.
    pub(super) fn in_columns(self, width: i64) -> Self {
        Self { kept_period: Some(width / gcd(width, self.vector)), ..self }
    }

    /// Cuts the first digit into rows of `row_len` points, and gives each unit one vector in each
    /// of `rows` rows that follow each other.
    pub(super) fn in_rows(
        corner: Vec<i64>,
        digits: &[Digit],
        vector: i64,
        row_len: i64,
        rows: i64,
    ) -> Self {
        let [row, rest] = digits[0].split(row_len);
        let [rows, rest] = rest.split(rows);
        let others = [&[row, rest], &digits[1..]].concat();
        Self { rows: Some(rows), ..Self::new(corner, &others, vector) }
    }

    /// Skews the walk. Its first `count` digits count through one run, whose start is moved back to
    /// an offset that is a multiple of `alignment`.
    pub(super) fn skewed(mut self, count: usize, alignment: i64) -> Self {
        self.inner.extend(self.outer.drain(..count - self.inner.len()));
        Self { skew_alignment: alignment, ..self }
    }

    /// Gives each unit `count` neighbouring rows along `axis`. That is done only if the walk comes
    /// to that axis after at least `line` points, so that the lanes still access whole lines.
    pub(super) fn with_rows(mut self, axis: AxisId, count: i64, line: i64) -> Self {
        let lowest =
            self.outer.iter().position(|digit| digit.axis == axis && digit.place_value == 1);
        if let Some(at) = lowest
            && count > 1
            && self.skew_alignment == 1
            && self.outer[at].size % count == 0
            && volume(&self.inner) * volume(&self.outer[..at]) >= line
        {
            let [rows, rest] = self.outer[at].split(count);
            (self.rows, self.outer[at]) = (Some(rows), rest);
        }
        self
    }

    /// The sizes of the digits that number the units.
    fn unit_sizes(&self) -> impl Iterator<Item = i64> {
        let before_run = if self.ends == Ends::Exact { 0 } else { self.skew_alignment - 1 };
        let vectors = div_ceil(before_run + volume(&self.inner), self.vector);
        std::iter::once(vectors).chain(self.outer.iter().map(|digit| digit.size))
    }

    /// How many points a unit has.
    pub(crate) fn unit_len(&self) -> usize {
        (self.vector * volume(self.rows.as_slice())) as usize
    }

    /// How many units the box has.
    pub(super) fn units(&self) -> i64 {
        self.unit_sizes().product()
    }

    /// How many units a round has, which is at most `threads`.
    ///
    /// Suppose that a round counts through the finer digits a whole number of times. Then each
    /// round's addresses are those of the first round plus constants, and need no arithmetic of
    /// their own. That is worth leaving a few threads idle, as long as it takes at most a quarter
    /// more rounds.
    pub(super) fn units_per_round(&self, threads: i64) -> i64 {
        match self.kept_period {
            Some(period) if period <= threads => return threads / period * period,
            Some(period) => return div_ceil(period, div_ceil(period, threads)),
            None => {}
        }
        let rounds = |per_round: i64| div_ceil(self.units(), per_round);
        let (mut best, mut below) = (threads, 1);
        for size in self.unit_sizes() {
            let whole = threads / below * below;
            if whole > 0 && rounds(whole) * 4 <= rounds(threads) * 5 {
                best = whole;
            }
            below *= size;
        }
        // Rounds of whole periods save arithmetic in the same way, but too little to pay for even
        // one more round.
        let in_periods = self.period().map(|period| best / period * period);
        in_periods.filter(|&whole| whole > 0 && rounds(whole) == rounds(best)).unwrap_or(best)
    }

    /// The walk's period, which is the fewest units that cover a whole number of rows. A thread
    /// that skips that many units stays in its columns. Unless [`Self::in_columns`] has set one, a
    /// walk has a period only if its vectors cross from one row to the next and it has no outer
    /// digits.
    pub(super) fn period(&self) -> Option<i64> {
        /// A longer period would not fit in a round, since no work-group that is tried has more
        /// threads.
        const LONGEST: i64 = 512;
        if self.kept_period.is_some() {
            return self.kept_period;
        }
        let (_, row) = self.inner.split_last().filter(|_| self.outer.is_empty())?;
        let of_finest = |count| volume(&row[..count]) / gcd(volume(&row[..count]), self.vector);
        (1..=row.len()).rev().map(of_finest).find(|period| (2..=LONGEST).contains(period))
    }

    /// How many rounds a work-group of this size needs for the box.
    pub(super) fn rounds(&self, threads: i64) -> i64 {
        let round_units = self.units_per_round(threads);
        match self.kept_period.filter(|&period| period > round_units) {
            Some(period) => div_ceil(period, round_units) * (self.units() / period),
            None => div_ceil(self.units(), round_units),
        }
    }

    /// How many bands the walk has, if it keeps its threads [in their columns](Self::in_columns).
    pub(super) fn bands(&self, threads: i64) -> Option<i64> {
        self.kept_period.map(|period| div_ceil(period, threads))
    }

    /// Its rounds, in the order in which they are emitted.
    fn each_round(&self, threads: i64) -> impl Iterator<Item = Round> + use<> {
        let (round_units, units) = (self.units_per_round(threads), self.units());
        let period = self.kept_period.filter(|&period| period > round_units).unwrap_or(units);
        (0..period).step_by(round_units as usize).flat_map(move |column| {
            let firsts = (column..units).step_by(period as usize);
            firsts.map(move |first| Round { first, count: round_units.min(period - column) })
        })
    }

    /// The numbers of threads with which one round counts through whole digits. They are the
    /// running products of [`Self::unit_sizes`].
    pub(super) fn whole_rounds(&self) -> impl Iterator<Item = i64> {
        self.unit_sizes().scan(1, |whole, size| {
            *whole *= size;
            Some(*whole)
        })
    }

    /// How many of the finest digits count through a run that the skew moves back, or 0 without a
    /// skew. A clipped walk counts as skewed here. A widened walk does not, because its vectors are
    /// aligned in the image as well as in the source.
    pub(super) fn skewed_digits(&self) -> usize {
        if self.skew_alignment > 1 && self.ends != Ends::Widened { self.inner.len() } else { 0 }
    }

    /// All points of the current thread, with coordinates relative to the box's origin. `offset`
    /// gives a point's offset in the tensor that the walk follows, which decides how far a skew
    /// moves its run back.
    pub(crate) fn points(
        &self,
        cx: &mut Context,
        threads: i64,
        mut offset: impl FnMut(&mut Context, &[Expr]) -> Expr,
    ) -> Vec<Point> {
        let (thread, mut points) = (cx.thread(), Vec::new());
        for Round { first, count } in self.each_round(threads) {
            let active = cx.less(&thread, &count.into());
            let unit = self.unit(cx, &(thread.clone() + first), &mut offset).points(cx);
            points.extend(
                unit.into_iter().map(|own| Point { active: own.active.and(&active), ..own }),
            );
        }
        points
    }

    /// All vectors of the current thread in a widened walk, with coordinates relative to the box's
    /// origin.
    pub(crate) fn widened_vectors(&self, cx: &mut Context, threads: i64) -> Vec<WidenedVector> {
        let vector = |Round { first, count }| {
            let (thread, active) = (cx.thread(), cx.less(&cx.thread(), &count.into()));
            let (at, number) = self.locate(cx, &(thread + first));
            WidenedVector { run: Point { at, active }, number }
        };
        self.each_round(threads).map(vector).collect()
    }

    /// The first point of each run that the current thread has, if the threads take a run each.
    pub(crate) fn runs(&self, cx: &mut Context, threads: i64) -> Vec<Point> {
        let count = volume(&self.outer);
        let run = |first: i64| {
            let (number, mut at) = (cx.thread() + first, self.corner());
            let active = cx.less(&number, &count.into());
            advance(cx, &mut at, &self.outer, number);
            Point { at, active }
        };
        (0..count).step_by(threads as usize).map(run).collect()
    }

    pub(crate) fn is_skewed(&self) -> bool {
        self.skewed_digits() > 0
    }

    /// The lowest coordinates that it counts from.
    pub(crate) fn corner(&self) -> Vec<Expr> {
        self.corner.iter().map(|&at| at.into()).collect()
    }

    /// The number of points in a vector.
    pub(crate) fn vector(&self) -> i64 {
        self.vector
    }

    /// The number of points in a run of a skewed or widened walk.
    pub(crate) fn run_len(&self) -> i64 {
        volume(&self.inner)
    }

    /// The axis of the coarsest digit in a run of a skewed or widened walk.
    pub(crate) fn run_axis(&self) -> AxisId {
        self.inner.last().expect("a run has digits").axis
    }

    /// The axes of all digits in a run of a skewed or widened walk.
    pub(crate) fn inner_axes(&self) -> impl Iterator<Item = AxisId> {
        self.inner.iter().map(|digit| digit.axis)
    }

    /// The axes that tell the runs of a skewed or widened walk apart.
    pub(crate) fn outer_axes(&self) -> impl Iterator<Item = AxisId> {
        self.outer.iter().map(|digit| digit.axis)
    }

    /// For the unit with this index: the point at which its inner digits are all 0, and how many
    /// vectors lie between that point and the unit.
    fn locate(&self, cx: &mut Context, index: &Expr) -> (Vec<Expr>, Expr) {
        let (rest, vector) = match self.unit_sizes().next().filter(|_| !self.outer.is_empty()) {
            Some(vectors) => cx.div_mod(index, vectors),
            None => (0.into(), index.clone()),
        };
        let mut start = self.corner();
        advance(cx, &mut start, &self.outer, rest);
        (start, vector)
    }

    /// The unit with this index. `offset` is as for [`Self::points`].
    pub(super) fn unit(
        &self,
        cx: &mut Context,
        index: &Expr,
        offset: &mut impl FnMut(&mut Context, &[Expr]) -> Expr,
    ) -> Unit<'_> {
        let (start, vector) = self.locate(cx, index);
        let mut first = &vector * self.vector;
        if self.skew_alignment > 1 {
            let offset = offset(cx, &start);
            first = first - &cx.div_mod(&offset, self.skew_alignment).1;
        }
        Unit { walk: self, start, first }
    }
}

/// One unit of a walk.
pub(super) struct Unit<'a> {
    walk: &'a Walk,
    /// The point at which the inner digits are all 0.
    start: Vec<Expr>,
    /// How many points the inner digits count from `start` to the unit's first point.
    first: Expr,
}

impl Unit<'_> {
    /// All its points, one vector after the other.
    pub(super) fn points(&self, cx: &mut Context) -> Vec<Point> {
        (0..self.walk.unit_len() as i64).map(|number| self.point(cx, number)).collect()
    }

    /// The point that has this number among [`Self::points`].
    pub(super) fn point(&self, cx: &mut Context, number: i64) -> Point {
        let Walk { inner, rows, vector, ends, .. } = self.walk;
        let mut at = self.start.clone();
        advance(cx, &mut at, rows.as_slice(), (number / vector).into());
        let (in_run, mut active) = (self.first.clone() + number % vector, Mask::always());
        if *ends == Ends::Clipped {
            let end = volume(inner).into();
            active = cx.at_least(&in_run, &0.into()).and(&cx.less(&in_run, &end));
        }
        advance(cx, &mut at, inner, in_run);
        Point { at, active }
    }
}

/// Cuts `index` into values of these digits, and adds each to the point's coordinate on the digit's
/// axis. The last digit has no bound.
fn advance(cx: &mut Context, point: &mut [Expr], digits: &[Digit], mut index: Expr) {
    for (at, digit) in digits.iter().enumerate() {
        let value;
        (index, value) =
            if at + 1 < digits.len() { cx.div_mod(&index, digit.size) } else { (0.into(), index) };
        point[digit.axis] = &value * digit.place_value + &point[digit.axis];
    }
}
