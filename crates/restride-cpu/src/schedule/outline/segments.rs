//! Cuts one axis into *segments*. A segment is the set of coordinates that one region has on that
//! axis.
//!
//! An *interval* is the range of the axis that holds one piece's data, or the range that holds its
//! padding. A narrow interval shares cache lines with its neighbours. So narrow intervals go into
//! one segment, which lets a box store those lines whole.

use std::ops::Range;

use restride_cpu_kernels::element_bytes;
use restride_plan::{AxisId, Join, Operand, Piece, Side, Stage};

use super::stripes::{Period, Stripe, stripes, stripes_keeping};
use crate::schedule::nest::{Few, guide, source};

/// A range whose elements lie within fewer bytes than this is narrow.
const NARROW_BYTES: i64 = 2048;
/// The most bytes, and the most intervals, that are put together in one segment.
const MOST_BYTES_TOGETHER: i64 = 16 << 10;
const MOST_INTERVALS_TOGETHER: usize = 256;

/// Whether narrow intervals that lie next to each other share a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Neighbours {
    /// They do, so that their cache lines are stored whole.
    Together,
    /// They do not, so each region has one cell at most. That is slower, but it lets a box be as
    /// small as a single point.
    Apart,
}

struct Interval {
    range: Range<i64>,
    piece: usize,
    is_data: bool,
}

/// The coordinates that a target or a cell has on one axis, and the piece that they are in. The
/// stripe's range is a single coordinate, and its repeats give the others.
pub(super) struct PieceStripe {
    pub(super) stripe: Stripe,
    pub(super) piece: usize,
}

/// The coordinates that a target and each of its cells have on one axis.
pub(super) struct TargetStripes {
    pub(super) bounds: PieceStripe,
    pub(super) cells: Vec<PieceStripe>,
}

/// The coordinates that one region has on one axis.
pub(super) struct Segment {
    /// The range of this stripe is what the targets cover, and its repeats become the region's
    /// shared loops.
    pub(super) shared: Stripe,
    pub(super) targets: Vec<TargetStripes>,
    pub(super) pieces: Range<usize>,
}

/// An axis of some of a stage's pieces.
pub(super) struct Axis<'a> {
    pub(super) stage: &'a Stage,
    pub(super) axis: AxisId,
    pub(super) pieces: Range<usize>,
    pub(super) neighbours: Neighbours,
}

impl Axis<'_> {
    /// Cuts the axis into segments. None if that would take too many stripes.
    pub(super) fn segments(&self) -> Option<Vec<Segment>> {
        let (intervals, mut segments) = (self.intervals(), Vec::new());
        let mut start = intervals[0].range.start;
        for end in self.cuts(&intervals) {
            let range = std::mem::replace(&mut start, end)..end;
            let inside = &intervals
                [intervals.partition_point(|interval| interval.range.end <= range.start)..];
            let inside = &inside[..inside.partition_point(|interval| interval.range.start < end)];
            let all_shared = match inside {
                _ if range.is_empty() => continue,
                [interval] => self.stripes_of_one_interval(interval, range)?,
                _ => vec![Stripe::once(range)],
            };
            for shared in all_shared {
                let pieces = match self.join() {
                    Some(_) => inside[0].piece..inside[inside.len() - 1].piece + 1,
                    None => self.pieces.clone(),
                };
                segments.push(Segment {
                    targets: self.targets(&shared.range, inside)?,
                    shared,
                    pieces,
                });
            }
        }
        Some(segments)
    }

    /// The join, if the pieces are joined along this axis.
    fn join(&self) -> Option<Join> {
        self.stage.arrangement().join().filter(|join| join.axis == self.axis)
    }

    fn piece(&self, at: usize) -> &Piece {
        &self.stage.pieces()[at]
    }

    /// The tensor in which widths are measured. Along a join, it is the one that the pieces share.
    fn measured(&self) -> &Operand {
        let piece = self.piece(self.pieces.start);
        match self.join() {
            Some(Join { whole: Side::Source, .. }) => source(piece),
            _ => guide(piece),
        }
    }

    /// The *width* of a range: about how many bytes it reaches over in the
    /// [measured](Self::measured) tensor.
    fn width(&self, range: Range<i64>) -> i64 {
        let operand = self.measured();
        let map = &operand.mapping.axes[self.axis];
        let first = map.offset(range.start);
        let [to_last, to_end] = [range.end - 1, range.end].map(|at| map.offset(at).abs_diff(first));
        (to_last.max(to_end) as i64).saturating_mul(element_bytes(operand.data_type) as i64)
    }

    fn intervals(&self) -> Vec<Interval> {
        // On any other axis than the join's, all pieces of a region have the same span.
        let pieces = self.pieces.clone().take(if self.join().is_some() { usize::MAX } else { 1 });
        let both = pieces.flat_map(|piece| {
            let (span, is_data) =
                (self.piece(piece).spans[self.axis], self.piece(piece).src().is_some());
            let padding = Interval { range: span.end..span.padded_end, piece, is_data: false };
            [Interval { range: span.start..span.end, piece, is_data }, padding]
        });
        both.filter(|interval| !interval.range.is_empty()).collect()
    }

    /// Whether two pieces agree on all other axes, both in their spans and in the blocks of their
    /// guides.
    fn can_share_a_region(&self, one: &Piece, other: &Piece) -> bool {
        let blocks =
            |piece, axis| Period::of_target(&guide(piece).mapping.axes[axis]).collect::<Few<_>>();
        AxisId::all(self.stage.rank()).filter(|&axis| axis != self.axis).all(|axis| {
            one.spans[axis] == other.spans[axis] && blocks(one, axis) == blocks(other, axis)
        })
    }

    /// Where to cut the axis, so that each range has one wide interval or several narrow ones.
    fn cuts(&self, intervals: &[Interval]) -> Vec<i64> {
        let (map, first) = (&self.measured().mapping.axes[self.axis], intervals[0].range.start);
        // The cuts that are made because of a range's width fall between the tensor's blocks,
        // unless even a single coordinate is too wide to count as narrow. An interval that cannot
        // share a segment with the next one is cut off at its own end, even within a block.
        let block = if self.width(first..first + 1) < NARROW_BYTES { map.block() } else { 1 };
        let block_start = |coordinate: i64| coordinate - (coordinate + map.shift).rem_euclid(block);
        let (mut cuts, mut last_cut, mut intervals_since_cut) = (Vec::new(), first, 0);
        for (at, Interval { range, piece, .. }) in intervals.iter().enumerate() {
            let whole_blocks = block_start(range.start + block - 1)..block_start(range.end);
            let fits = |next: &Interval| {
                self.can_share_a_region(self.piece(*piece), self.piece(next.piece))
            };
            let may_go_on = self.neighbours == Neighbours::Together
                && intervals_since_cut < MOST_INTERVALS_TOGETHER
                && intervals.get(at + 1).is_some_and(fits);
            if !whole_blocks.is_empty() && self.width(whole_blocks.clone()) >= NARROW_BYTES {
                cuts.extend((last_cut < range.start).then_some(whole_blocks.start));
                cuts.extend(may_go_on.then_some(whole_blocks.end));
            } else if may_go_on
                && whole_blocks.end > last_cut
                && self.width(last_cut..whole_blocks.end) >= MOST_BYTES_TOGETHER
            {
                cuts.push(whole_blocks.end);
            }
            cuts.extend((!may_go_on).then_some(range.end));
            let newest_cut = cuts.last().copied().unwrap_or(last_cut);
            intervals_since_cut = if newest_cut > last_cut { 0 } else { intervals_since_cut + 1 };
            last_cut = newest_cut;
        }
        cuts
    }

    /// The stripes of a range that lies in one interval. A narrow range that would break into
    /// several stripes is kept as one instead, and the smaller stripes later become its cells.
    fn stripes_of_one_interval(
        &self,
        interval: &Interval,
        range: Range<i64>,
    ) -> Option<Vec<Stripe>> {
        let periods = if interval.is_data {
            self.all_periods(interval.piece)
        } else {
            self.target_periods(interval.piece)
        };
        let stays_whole = |range: &Range<i64>| {
            self.neighbours == Neighbours::Together
                && self.width(range.start..range.end - 1) < NARROW_BYTES
                && stripes(range.clone(), &periods).is_some_and(|all| all.len() > 1)
        };
        stripes_keeping(range, &periods, &stays_whole)
    }

    fn target_periods(&self, piece: usize) -> Vec<Period> {
        self.periods(piece, |piece| Period::of_target(&guide(piece).mapping.axes[self.axis]))
    }

    fn all_periods(&self, piece: usize) -> Vec<Period> {
        self.periods(piece, |piece| {
            let others = piece.operands().filter(|&operand| !std::ptr::eq(operand, guide(piece)));
            let of_others =
                others.flat_map(|operand| Period::of_input(&operand.mapping.axes[self.axis]));
            Period::of_target(&guide(piece).mapping.axes[self.axis]).chain(of_others)
        })
    }

    /// The distinct periods that `of` gives for an interval of this piece. On any other axis than
    /// the join's, an interval belongs to all of the region's pieces, so the periods of all of them
    /// count.
    fn periods<'s, I: Iterator<Item = Period>>(
        &'s self,
        piece: usize,
        of: impl Fn(&'s Piece) -> I,
    ) -> Vec<Period> {
        let pieces = if self.join().is_some() { piece..piece + 1 } else { self.pieces.clone() };
        let mut periods = Vec::new();
        for period in self.stage.pieces()[pieces].iter().flat_map(of) {
            if !periods.contains(&period) {
                periods.push(period);
            }
        }
        periods
    }

    /// Cuts a range into targets, at least one for each destination that it touches, and cuts the
    /// data in each target into cells.
    fn targets(&self, range: &Range<i64>, intervals: &[Interval]) -> Option<Vec<TargetStripes>> {
        let overlap = |x: &Range<i64>, y: Range<i64>| x.start.max(y.start)..x.end.min(y.end);
        let mut targets = Vec::new();
        for intervals in
            intervals.chunk_by(|x, y| self.piece(x.piece).dst == self.piece(y.piece).dst)
        {
            let (first, last) = (&intervals[0], &intervals[intervals.len() - 1]);
            let in_destination = overlap(range, first.range.start..last.range.end);
            for whole in stripes(in_destination, &self.target_periods(first.piece))? {
                // A destination's periods divide each other, so its stripes have no gaps.
                let len: i64 = whole.repeats.iter().map(|repeat| repeat.size).product();
                let mut cells = Vec::new();
                for interval in intervals.iter().filter(|interval| interval.is_data) {
                    let data = overlap(&interval.range, whole.range.start..whole.range.start + len);
                    let own = stripes(data, &self.all_periods(interval.piece))?;
                    cells.extend(
                        own.into_iter().map(|stripe| PieceStripe { stripe, piece: interval.piece }),
                    );
                }
                targets.push(TargetStripes {
                    bounds: PieceStripe { stripe: whole, piece: first.piece },
                    cells,
                });
            }
        }
        Some(targets)
    }
}
