//! Finds the stretches of a concat or a split that differ only in where their tensors lie, such as
//! the tokens of a cache. They share their regions, which take far longer to plan than to run.

use restride_plan::{Operand, Piece, Plan, Program};
use smallvec::SmallVec;

use super::segments::Segment;
use super::stripes::Stripe;

/// Everything that the regions of a segment are planned from, but for its buffers and the offset
/// of its first element in each. Segments with equal shapes can run the same regions.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Shape<'a> {
    /// Sizes, strides and distances. Each list among them starts with its length.
    numbers: Vec<i64>,
    programs: Vec<&'a Program>,
}

/// Where a segment is: its first piece, and its first element in each of its buffers.
#[derive(Default)]
pub(super) struct Location {
    first_piece: usize,
    anchors: SmallVec<[Anchor; 2]>,
}

struct Anchor {
    buffer: usize,
    offset: i64,
}

/// What turns the regions of one segment into those of a later one with the same shape. The default
/// changes nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Translation {
    /// How many pieces later that segment starts.
    pub(crate) pieces: usize,
    /// Sorted by the buffer that they replace.
    replacements: SmallVec<[Replacement; 2]>,
}

/// The buffer that takes the place of one that a region was planned for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replacement {
    planned: usize,
    pub(crate) buffer: usize,
    /// How many elements further on everything lies in it.
    pub(crate) distance: i64,
}

impl Translation {
    pub(super) fn between(planned: &Location, later: &Location) -> Self {
        let pairs = planned.anchors.iter().zip(&later.anchors);
        let mut replacements: SmallVec<[Replacement; 2]> = pairs
            .map(|(from, to)| Replacement {
                planned: from.buffer,
                buffer: to.buffer,
                distance: to.offset - from.offset,
            })
            .collect();
        replacements.sort_unstable_by_key(|replacement| replacement.planned);
        Self { pieces: later.first_piece - planned.first_piece, replacements }
    }

    #[inline(always)]
    pub(crate) fn replacement(&self, planned: usize) -> Replacement {
        match self.replacements.binary_search_by_key(&planned, |known| known.planned) {
            Ok(at) => self.replacements[at],
            Err(_) => Replacement { planned, buffer: planned, distance: 0 },
        }
    }
}

/// The shape and the location of a segment of the plan's join axis.
pub(super) fn describe<'a>(
    plan: &'a Plan,
    axis: usize,
    segment: &Segment,
) -> (Shape<'a>, Location) {
    let location = Location { first_piece: segment.pieces.start, ..Location::default() };
    let mut description = Description { plan, axis, segment, shape: Shape::default(), location };
    // One allocation does for the usual segment, which has a single part.
    description.shape.numbers.reserve(64);
    description.add_loops(&segment.repeats);
    description.add(segment.pieces.len());
    for piece in &plan.pieces()[segment.pieces.clone()] {
        description.add_other_axes(piece);
    }
    for ((whole, piece), cells) in &segment.targets {
        description.add_stripe(whole, *piece, std::iter::once(&plan.pieces()[*piece].dst));
        description.add(cells.len());
        for (cell, piece) in cells {
            description.add_stripe(cell, *piece, operands(&plan.pieces()[*piece]));
        }
    }
    (description.shape, description.location)
}

fn operands(piece: &Piece) -> impl Iterator<Item = &Operand> {
    piece.inputs.iter().chain([&piece.dst])
}

struct Description<'a, 's> {
    plan: &'a Plan,
    axis: usize,
    segment: &'s Segment,
    shape: Shape<'a>,
    location: Location,
}

impl<'a> Description<'a, '_> {
    fn add(&mut self, count: usize) {
        self.shape.numbers.push(count as i64);
    }

    fn add_loops(&mut self, stripe: &Stripe) {
        self.add(stripe.repeats.len());
        for &(size, weight) in &stripe.repeats {
            self.shape.numbers.extend([size, weight]);
        }
    }

    /// Adds all of a piece that does not depend on the join axis.
    fn add_other_axes(&mut self, piece: &'a Piece) {
        self.shape.programs.push(&piece.program);
        self.add(piece.inputs.len());
        let numbers = &mut self.shape.numbers;
        for operand in operands(piece) {
            numbers.extend([operand.data_type as i64, self.plan.buffers()[operand.buffer].step]);
        }
        for (axis, span) in piece.spans.iter().enumerate().filter(|(axis, _)| *axis != self.axis) {
            numbers.extend([span.start, span.end, span.padded_end]);
            for map in operands(piece).map(|operand| &operand.mapping.axes[axis]) {
                numbers.extend([map.shift, map.stride, map.digits.len() as i64]);
                numbers.extend(map.digits.iter().flat_map(|digit| [digit.size, digit.stride]));
            }
        }
    }

    /// Adds where a stripe of the join axis lies in the segment, and in each of these operands.
    fn add_stripe<'o>(
        &mut self,
        stripe: &Stripe,
        piece: usize,
        operands: impl Iterator<Item = &'o Operand>,
    ) {
        let start = stripe.range.start;
        self.add(piece - self.location.first_piece);
        self.shape.numbers.push(start - self.segment.repeats.range.start);
        self.add_loops(stripe);
        for Operand { buffer, data_type, mapping, .. } in operands {
            let map = &mapping.axes[self.axis];
            let along = map.offset(start);
            let loops = stripe.repeats.iter().chain(&self.segment.repeats.repeats);
            self.shape.numbers.extend(loops.map(|&(_, weight)| map.offset(start + weight) - along));

            let (offset, anchors) = (mapping.base + along, &mut self.location.anchors);
            let anchor =
                anchors.iter().position(|known| known.buffer == *buffer).unwrap_or_else(|| {
                    anchors.push(Anchor { buffer: *buffer, offset });
                    anchors.len() - 1
                });
            // A region may count on its 4-bit elements starting a byte.
            let within_byte = if data_type.bits() == 4 { offset.rem_euclid(2) } else { 0 };
            self.shape.numbers.extend([
                anchor as i64,
                offset - anchors[anchor].offset,
                within_byte,
            ]);
        }
    }
}
