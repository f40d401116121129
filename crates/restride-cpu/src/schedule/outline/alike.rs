//! Finds the segments of a stage that differ only in where their tensors lie, such as the tokens of
//! a cache. Such segments share their regions, because scheduling a region can take far longer than
//! running it.

use restride_plan::{AxisId, AxisMap, BufferId, Operand, Piece, Stage, Work};
use smallvec::SmallVec;

use super::segments::{PieceStripe, Segment};
use super::stripes::Stripe;

/// A segment of the main axis, split into its shape and its location.
pub(super) struct Description<'a> {
    pub(super) shape: Shape<'a>,
    pub(super) location: Location,
}

/// A segment's *shape* is everything that its regions are scheduled from, except its location.
/// Segments with equal shapes can run the same regions.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Shape<'a> {
    /// The segment's sizes, strides and distances, flattened so that they can be hashed. Each list
    /// among them starts with its length.
    numbers: Vec<i64>,
    works: Vec<&'a Work>,
}

/// Where a segment is, among the stage's pieces and in its buffers.
pub(super) struct Location {
    first_piece: usize,
    /// One for each buffer that the segment uses.
    anchors: SmallVec<[Anchor; 2]>,
}

/// An *anchor* is a segment's first element in a buffer.
struct Anchor {
    buffer: BufferId,
    offset: i64,
}

/// A *translation* turns the regions of one segment into those of a later segment with the same
/// shape. The default translation changes nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Translation {
    /// How many pieces lie between the starts of the two segments.
    pub(crate) pieces: usize,
    /// One for each buffer that the regions use, sorted by the buffer that they replace.
    replacements: SmallVec<[Replacement; 2]>,
}

/// The buffer that takes the place of the one that a region was scheduled for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replacement {
    original: BufferId,
    pub(crate) buffer: BufferId,
    /// What is added to every offset, in elements.
    pub(crate) distance: i64,
}

impl Translation {
    pub(super) fn between(original: &Location, later: &Location) -> Self {
        let replace = |(from, to): (&Anchor, &Anchor)| Replacement {
            original: from.buffer,
            buffer: to.buffer,
            distance: to.offset - from.offset,
        };
        let mut replacements: SmallVec<_> =
            original.anchors.iter().zip(&later.anchors).map(replace).collect();
        replacements.sort_unstable_by_key(|replacement: &Replacement| replacement.original);
        Self { pieces: later.first_piece - original.first_piece, replacements }
    }

    #[inline(always)]
    pub(crate) fn replacement(&self, original: BufferId) -> Replacement {
        match self.replacements.binary_search_by_key(&original, |known| known.original) {
            Ok(at) => self.replacements[at],
            Err(_) => Replacement { original, buffer: original, distance: 0 },
        }
    }
}

impl<'a> Description<'a> {
    pub(super) fn of(stage: &'a Stage, main: AxisId, segment: &Segment) -> Self {
        let mut own = Self {
            // One allocation does for the usual segment, which lies in a single piece.
            shape: Shape { numbers: Vec::with_capacity(64), works: Vec::new() },
            location: Location { first_piece: segment.pieces.start, anchors: SmallVec::new() },
        };
        let pieces = stage.pieces();
        own.add_repeats(&segment.shared);
        own.add_count(segment.pieces.len());
        pieces[segment.pieces.clone()].iter().for_each(|piece| own.add_other_axes(piece, main));
        for target in &segment.targets {
            own.add_stripe(segment, main, &target.bounds, [&pieces[target.bounds.piece].dst]);
            own.add_count(target.cells.len());
            for cell in &target.cells {
                own.add_stripe(segment, main, cell, pieces[cell.piece].operands());
            }
        }
        own
    }

    fn add_count(&mut self, count: usize) {
        self.shape.numbers.push(count as i64);
    }

    fn add_repeats(&mut self, stripe: &Stripe) {
        self.add_count(stripe.repeats.len());
        self.shape.numbers.extend(stripe.repeats.iter().flat_map(|own| [own.size, own.weight]));
    }

    fn add_map(&mut self, map: &AxisMap) {
        self.shape.numbers.extend([map.shift, map.stride, map.digits.len() as i64]);
        self.shape.numbers.extend(map.digits.iter().flat_map(|digit| [digit.size, digit.stride]));
    }

    /// Adds everything about a piece that does not depend on the main axis.
    fn add_other_axes(&mut self, piece: &'a Piece, main: AxisId) {
        self.shape.works.push(&piece.work);
        self.add_count(piece.inputs.len());
        for operand in piece.operands() {
            self.shape.numbers.push(operand.data_type as i64);
            self.add_count(operand.mapping.looked_up.len());
            for looked_up in &operand.mapping.looked_up {
                self.add_count(looked_up.lookup.index());
                self.add_map(&looked_up.map);
            }
        }
        for (axis, span) in AxisId::each(&piece.spans).filter(|&(axis, _)| axis != main) {
            self.shape.numbers.extend([span.start, span.end, span.padded_end]);
            piece.operands().for_each(|operand| self.add_map(&operand.mapping.axes[axis]));
        }
    }

    /// Adds where a stripe of the main axis lies in its segment, and in each of these operands.
    fn add_stripe(
        &mut self,
        segment: &Segment,
        main: AxisId,
        PieceStripe { stripe, piece }: &PieceStripe,
        operands: impl IntoIterator<Item = &'a Operand>,
    ) {
        let start = stripe.range.start;
        self.add_count(piece - self.location.first_piece);
        self.shape.numbers.push(start - segment.shared.range.start);
        self.add_repeats(stripe);
        for operand in operands {
            let map = &operand.mapping.axes[main];
            let along = map.offset(start);
            let repeats = stripe.repeats.iter().chain(&segment.shared.repeats);
            self.shape.numbers.extend(repeats.map(|own| map.offset(start + own.weight) - along));
            self.add_offset(operand, operand.mapping.base + along);
        }
    }

    /// Adds an offset to the shape, as its distance from the buffer's anchor. The first offset in
    /// each buffer becomes that anchor.
    fn add_offset(&mut self, operand: &Operand, offset: i64) {
        let Some(buffer) = operand.buffer() else { return self.shape.numbers.push(offset) };
        let anchors = &mut self.location.anchors;
        let anchor = anchors.iter().position(|known| known.buffer == buffer).unwrap_or_else(|| {
            anchors.push(Anchor { buffer, offset });
            anchors.len() - 1
        });
        // A region may rely on its 4-bit elements starting in the low half of a byte, so the shape
        // says in which half the offset lies.
        let within_byte = if operand.data_type.bits() == 4 { offset.rem_euclid(2) } else { 0 };
        self.shape.numbers.extend([anchor as i64, offset - anchors[anchor].offset, within_byte]);
    }
}
