//! Finds the regions. Parts and padding that share cache lines go into one, whose boxes each hold
//! all of them.

use std::collections::HashMap;
use std::ops::Range;

use restride_plan::{AxisMap, Piece, Plan, Primitive};

use super::alike::{self, Location, Translation};
use super::stripes::{Period, Stripe, stripes};
use super::{Dim, Few, Nest, Target, element_bytes};

/// A range whose elements lie within this many bytes is put together with its neighbours.
const NARROW_BYTES: i64 = 2048;
/// But no more than these many bytes or parts at once.
const MOST_JOINED_BYTES: i64 = 16 << 10;
const MOST_JOINED_PARTS: usize = 256;
/// The most cells that are planned, beyond a few for each piece.
const MOST_CELLS: usize = 1 << 14;

/// A region before its boxes are chosen.
#[derive(Debug)]
pub(crate) struct Outline {
    /// The loops that all its targets have, and that boxes divide.
    pub(crate) shared: Few<Dim>,
    pub(crate) targets: Vec<Target>,
}

/// A plan's regions before their boxes are chosen.
#[derive(Default)]
pub(crate) struct Outlines {
    pub(crate) distinct: Vec<Outline>,
    pub(crate) placements: Vec<Placement>,
}

/// One use of a region. The parts of a concat or a split that are alike all use the same.
#[derive(Debug)]
pub(crate) struct Placement {
    /// Its position among the distinct regions.
    pub(crate) region: usize,
    pub(crate) translation: Translation,
}

/// A segment that has been planned, and whose regions a later one of the same shape can use.
struct Planned {
    location: Location,
    regions: Range<usize>,
}

/// The data or the padding of a piece, on one axis.
#[derive(Clone)]
struct Part {
    range: Range<i64>,
    piece: usize,
    is_data: bool,
}

/// A stripe of one index, and the piece that it is in.
type Cell = (Stripe, usize);

/// A region's share of one axis: the repeats of a few targets with their cells.
pub(super) struct Segment {
    pub(super) repeats: Stripe,
    pub(super) targets: Vec<(Cell, Vec<Cell>)>,
    pub(super) pieces: Range<usize>,
}

/// An axis of some pieces.
struct Axis<'a> {
    plan: &'a Plan,
    axis: usize,
    pieces: Range<usize>,
    joins: bool,
}

/// The regions of a plan, or None if they are too many. Unless it `joins`, each has one cell at most.
pub(crate) fn outlines(plan: &Plan, joins: bool) -> Option<Outlines> {
    let mut all = Outlines::default();
    if plan.pieces().is_empty() {
        return Some(all);
    }
    let main =
        Axis { plan, axis: plan.join_axis().unwrap_or(0), pieces: 0..plan.pieces().len(), joins };
    let mut room = MOST_CELLS + 32 * plan.pieces().len();
    let mut planned: HashMap<_, Planned> = HashMap::new();
    for segment in main.segments()? {
        let description = plan.join_axis().map(|axis| alike::describe(plan, axis, &segment));
        let (regions, translation) = if let Some((shape, location)) = &description
            && let Some(earlier) = planned.get(shape)
        {
            (earlier.regions.clone(), Translation::between(&earlier.location, location))
        } else {
            let first = all.distinct.len();
            all.distinct.append(&mut segment.outlines(&main, room)?);
            let regions = first..all.distinct.len();
            if let Some((shape, location)) = description {
                planned.insert(shape, Planned { location, regions: regions.clone() });
            }
            (regions, Translation::default())
        };
        room = room.checked_sub(all.distinct[regions.clone()].iter().map(Outline::cells).sum())?;
        let place = |region| Placement { region, translation: translation.clone() };
        all.placements.extend(regions.map(place));
    }
    Some(all)
}

impl Outline {
    fn cells(&self) -> usize {
        self.targets.iter().map(|target| target.cells.len().max(1)).sum()
    }
}

impl Segment {
    /// The regions of a segment of the `main` axis, or None if they have more cells than `room`.
    fn outlines(&self, main: &Axis<'_>, room: usize) -> Option<Vec<Outline>> {
        let rank = main.piece(0).spans.len();
        let whole = Nest {
            piece: self.pieces.start,
            origin: smallvec::smallvec![0; rank],
            dims: Few::new(),
        };
        let point = Outline {
            shared: Few::new(),
            targets: vec![Target { cells: vec![whole.clone()], whole }],
        };
        let mut own = vec![self.extend(&point, main.axis, true)];
        for axis in (0..rank).filter(|&axis| axis != main.axis) {
            let others = Axis { axis, pieces: self.pieces.clone(), ..*main }.segments()?;
            let cells: usize =
                others.iter().flat_map(|x| &x.targets).map(|x| x.1.len().max(1)).sum();
            room.checked_sub(cells * own.iter().map(Outline::cells).sum::<usize>())?;
            own = own
                .iter()
                .flat_map(|x| others.iter().map(move |y| y.extend(x, axis, false)))
                .collect();
        }
        Some(own)
    }

    /// The region with this on one more axis, which may be the one that `names_pieces`.
    fn extend(&self, outline: &Outline, axis: usize, names_pieces: bool) -> Outline {
        let dims = |stripe: &Stripe| -> Few<Dim> {
            stripe.repeats.iter().map(|&(size, weight)| Dim { axis, weight, size }).collect()
        };
        let extended = |nest: &Nest, (stripe, piece): &Cell| {
            let mut nest =
                Nest { piece: if names_pieces { *piece } else { nest.piece }, ..nest.clone() };
            nest.origin[axis] = stripe.range.start;
            nest.dims.extend(dims(stripe));
            nest
        };
        let pairs = outline.targets.iter().flat_map(|x| self.targets.iter().map(move |y| (x, y)));
        let targets = pairs.map(|(target, (whole, cells))| Target {
            whole: extended(&target.whole, whole),
            cells: target.cells.iter().flat_map(|x| cells.iter().map(|y| extended(x, y))).collect(),
        });
        Outline {
            shared: outline.shared.iter().copied().chain(dims(&self.repeats)).collect(),
            targets: targets.collect(),
        }
    }
}

impl Axis<'_> {
    fn is_join(&self) -> bool {
        self.plan.join_axis() == Some(self.axis)
    }

    fn piece(&self, at: usize) -> &Piece {
        &self.plan.pieces()[at]
    }

    /// The tensor that the pieces share, and the bytes of its elements.
    fn common(&self) -> (&AxisMap, i64) {
        let piece = self.piece(self.pieces.start);
        let is_split = self.is_join() && self.plan.primitive() == Primitive::Split;
        let operand = if is_split { &piece.inputs[0] } else { &piece.dst };
        (&operand.mapping.axes[self.axis], element_bytes(operand.data_type) as i64)
    }

    /// About how far a range reaches in that tensor.
    fn bytes(&self, range: &Range<i64>) -> i64 {
        let (map, size) = self.common();
        let first = map.offset(range.start);
        let ends = [range.end - 1, range.end].map(|index| map.offset(index).abs_diff(first));
        (ends[0].max(ends[1]) as i64).saturating_mul(size)
    }

    fn parts(&self) -> Vec<Part> {
        let pieces = self.pieces.clone().take(if self.is_join() { usize::MAX } else { 1 });
        let both = pieces.flat_map(|piece| {
            let span = self.piece(piece).spans[self.axis];
            [(span.start..span.end, true), (span.end..span.padded_end, false)]
                .map(|(range, is_data)| Part { range, piece, is_data })
        });
        both.filter(|part| !part.range.is_empty()).collect()
    }

    /// Where the stretches end that each have one wide part or several narrow ones.
    fn ends(&self, parts: &[Part]) -> Vec<i64> {
        let map = self.common().0;
        let block = if self.bytes(&(parts[0].range.start..parts[0].range.start + 1)) < NARROW_BYTES
        {
            map.block()
        } else {
            1
        };
        let floor = |index: i64| index - (index + map.shift).rem_euclid(block);
        let (mut ends, mut start, mut count) = (Vec::new(), parts[0].range.start, 0);
        for (at, Part { range, piece, .. }) in parts.iter().enumerate() {
            let inner = floor(range.start + block - 1)..floor(range.end);
            let fits = |next: &Part| {
                let (ours, theirs) = (self.piece(*piece), self.piece(next.piece));
                let blocks = |piece: &Piece, axis: usize| {
                    Period::all_of(&piece.dst.mapping.axes[axis], true).collect::<Few<_>>()
                };
                let mut spans = ours.spans.iter().zip(&theirs.spans).enumerate();
                spans.all(|(axis, (x, y))| {
                    axis == self.axis || (x == y && blocks(ours, axis) == blocks(theirs, axis))
                })
            };
            let is_last =
                !(self.joins && count < MOST_JOINED_PARTS && parts.get(at + 1).is_some_and(fits));
            if !inner.is_empty() && self.bytes(&inner) >= NARROW_BYTES {
                ends.extend((start < range.start).then_some(inner.start));
                ends.extend((!is_last).then_some(inner.end));
            } else if !is_last
                && inner.end > start
                && self.bytes(&(start..inner.end)) >= MOST_JOINED_BYTES
            {
                ends.push(inner.end);
            }
            ends.extend(is_last.then_some(range.end));
            count = if ends.last().is_some_and(|&end| end > start) { 0 } else { count + 1 };
            start = ends.last().copied().unwrap_or(start);
        }
        ends
    }

    fn segments(&self) -> Option<Vec<Segment>> {
        let (parts, mut all) = (self.parts(), Vec::new());
        let mut start = parts[0].range.start;
        for end in self.ends(&parts) {
            let range = std::mem::replace(&mut start, end)..end;
            let own = &parts[parts.partition_point(|part| part.range.end <= range.start)..];
            let own = &own[..own.partition_point(|part| part.range.start < end)];
            let found = match own {
                _ if range.is_empty() => continue,
                [part] => {
                    let periods = self.periods(part.piece, part.is_data);
                    let keeps = |range: &Range<i64>| {
                        let is_broken = || {
                            stripes(range.clone(), &periods, &|_| false)
                                .is_some_and(|all| all.len() > 1)
                        };
                        self.joins
                            && self.bytes(&(range.start..range.end - 1)) < NARROW_BYTES
                            && is_broken()
                    };
                    stripes(range, &periods, &keeps)?
                }
                _ => vec![Stripe { range, repeats: Default::default() }],
            };
            for repeats in found {
                let pieces = if self.is_join() {
                    own[0].piece..own[own.len() - 1].piece + 1
                } else {
                    self.pieces.clone()
                };
                all.push(Segment { targets: self.targets(&repeats.range, own)?, repeats, pieces });
            }
        }
        Some(all)
    }

    /// Those of a part's destination, and of its inputs too if `reads`.
    fn periods(&self, piece: usize, reads: bool) -> Vec<Period> {
        let mut periods = Vec::new();
        for piece in if self.is_join() { piece..piece + 1 } else { self.pieces.clone() } {
            let mappings = self.piece(piece).mappings().take(if reads { usize::MAX } else { 1 });
            for period in
                mappings.enumerate().flat_map(|(at, x)| Period::all_of(&x.axes[self.axis], at == 0))
            {
                periods.extend(Some(period).filter(|period| !periods.contains(period)));
            }
        }
        periods
    }

    /// The stripes of a range in each destination, and the cells of data in each of those.
    fn targets(&self, range: &Range<i64>, parts: &[Part]) -> Option<Vec<(Cell, Vec<Cell>)>> {
        let within = |x: &Range<i64>, start: i64, end: i64| x.start.max(start)..x.end.min(end);
        let mut targets = Vec::new();
        for parts in parts.chunk_by(|x, y| self.piece(x.piece).dst == self.piece(y.piece).dst) {
            let (first, last) = (&parts[0], &parts[parts.len() - 1]);
            let own = within(range, first.range.start, last.range.end);
            for whole in stripes(own, &self.periods(first.piece, false), &|_| false)? {
                // The destinations' periods divide each other, so their stripes have no gaps.
                let (start, len) =
                    (whole.range.start, whole.repeats.iter().map(|x| x.0).product::<i64>());
                let mut cells = Vec::new();
                for part in parts.iter().filter(|part| part.is_data) {
                    let (own, periods) =
                        (within(&part.range, start, start + len), self.periods(part.piece, true));
                    cells.extend(
                        stripes(own, &periods, &|_| false)?.into_iter().map(|x| (x, part.piece)),
                    );
                }
                targets.push(((whole, first.piece), cells));
            }
        }
        Some(targets)
    }
}
