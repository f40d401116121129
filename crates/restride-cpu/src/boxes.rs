//! Cuts a piece into boxes that fit the cache, with long runs on both sides.

use std::ops::Range;

use restride_plan::{Mapping, Piece};
use smallvec::SmallVec;

/// A box's indices on each axis.
pub(crate) type Ranges = SmallVec<[Range<i64>; 6]>;

#[derive(Clone, Debug)]
pub(crate) struct Boxes {
    /// The axes, from the one on which the destination has its finest stride.
    pub(crate) order: Vec<usize>,
    extents: Vec<i64>,
}

impl Boxes {
    /// Boxes of up to `points` points, of which `src_run` are neighbours in the source.
    pub(crate) fn new(piece: &Piece, points: i64, src_run: i64) -> Self {
        let mut order: Vec<usize> = (0..piece.spans.len()).collect();
        order.sort_by_key(|&axis| {
            (length(piece, axis) == 1, piece.dst.mapping.axes[axis].lowest_stride())
        });
        let mut boxes = Self { order, extents: vec![1; piece.spans.len()] };
        boxes.grow(piece, &piece.inputs[0].mapping, src_run, points);
        boxes.grow(piece, &piece.dst.mapping, points, points);
        boxes
    }

    /// Takes up to `run` of an operand's nearest elements into the box.
    fn grow(&mut self, piece: &Piece, mapping: &Mapping, mut run: i64, points: i64) {
        // Each digit's stride, axis, weight and size.
        let mut digits = Vec::new();
        for (axis, map) in mapping.axes.iter().enumerate() {
            let mut weight = 1;
            for digit in &map.digits {
                digits.push((digit.stride, axis, weight, digit.size));
                weight *= digit.size;
            }
            digits.push((map.stride, axis, weight, (length(piece, axis) + weight - 1) / weight));
        }
        digits.sort_by_key(|digit| digit.0.unsigned_abs());
        for (_, axis, weight, size) in digits {
            let others = self.extents.iter().product::<i64>() / self.extents[axis];
            let wanted = (weight * size.min(run)).min(length(piece, axis)).min(points / others);
            if run > 1 {
                self.extents[axis] = self.extents[axis].max(wanted);
            }
            run /= size.min(run);
        }
    }

    fn along(&self, piece: &Piece, axis: usize) -> i64 {
        (length(piece, axis) + self.extents[axis] - 1) / self.extents[axis]
    }

    pub(crate) fn count(&self, piece: &Piece) -> usize {
        self.order.iter().map(|&axis| self.along(piece, axis) as usize).product()
    }

    /// The indices of one box, padding included.
    pub(crate) fn ranges(&self, piece: &Piece, index: usize) -> Ranges {
        let mut ranges: Ranges =
            piece.spans.iter().map(|span| span.start..span.padded_end).collect();
        let mut rest = index as i64;
        for &axis in &self.order {
            let (count, range) = (self.along(piece, axis), &mut ranges[axis]);
            range.start += rest % count * self.extents[axis];
            range.end = range.end.min(range.start + self.extents[axis]);
            rest /= count;
        }
        ranges
    }

    /// The offset of each point of a box, in the order of the axes.
    pub(crate) fn offsets(&self, mapping: &Mapping, ranges: &[Range<i64>], offsets: &mut Vec<i64>) {
        offsets.clear();
        offsets.push(mapping.base);
        for &axis in &self.order {
            let (map, range, known) = (&mapping.axes[axis], ranges[axis].clone(), offsets.len());
            let first = map.offset(range.start);
            offsets.iter_mut().for_each(|offset| *offset += first);
            if known == 1 {
                let start = offsets[0] - first;
                offsets.extend(range.skip(1).map(|index| start + map.offset(index)));
                continue;
            }
            for index in range.skip(1) {
                let (step, row) = (map.offset(index) - first, offsets.len());
                offsets.extend_from_within(..known);
                offsets[row..].iter_mut().for_each(|offset| *offset += step);
            }
        }
    }
}

fn length(piece: &Piece, axis: usize) -> i64 {
    piece.spans[axis].padded_end - piece.spans[axis].start
}
