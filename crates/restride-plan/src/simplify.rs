//! Removes axes that say nothing and merges those that are contiguous in every operand.

use crate::{AxisMap, Digit, Operand, Piece, Plan, Span};

const UNIT: Span = Span { start: 0, end: 1, padded_end: 1 };
/// Up to this many parts are better off with code of their own.
const FEW_PARTS: usize = 4;

impl Plan {
    pub(crate) fn simplify(&mut self) {
        let Some(first) = self.pieces.first() else { return };
        for axis in (0..first.spans.len()).rev() {
            if self.pieces.iter().all(|piece| piece.spans[axis] == UNIT) {
                for mapping in self.pieces.iter_mut().flat_map(Piece::mappings_mut) {
                    mapping.base += mapping.axes[axis].offset(0);
                }
                self.remove_axis(axis);
            }
        }
        while let Some((outer, inner)) = self.mergeable_axes() {
            self.merge(outer, inner);
        }
        self.liken_parts();
        for piece in self.pieces.iter_mut().filter(|piece| piece.spans.is_empty()) {
            piece.spans.push(UNIT);
            let axis = AxisMap { stride: 1, ..AxisMap::default() };
            piece.mappings_mut().for_each(|mapping| mapping.axes.push(axis.clone()));
        }
    }

    /// Gives a part that is no wider than a block the digits of the wider ones, so that one piece
    /// of code can serve them all.
    fn liken_parts(&mut self) {
        if self.join_axis.is_none() || self.pieces.len() <= FEW_PARTS {
            return;
        }
        self.liken_operands(|piece| &mut piece.inputs[0]);
        // A kernel pairs the halves of a byte by the digits, so these must be the layout's own.
        if self.pieces.iter().all(|piece| piece.dst.data_type.bits() >= 8) {
            self.liken_operands(|piece| &mut piece.dst);
        }
    }

    fn liken_operands(&mut self, operand: fn(&mut Piece) -> &mut Operand) {
        for axis in 0..self.pieces[0].spans.len() {
            let maps = self.pieces.iter_mut().map(|piece| &operand(piece).mapping.axes[axis]);
            let widest = maps.max_by_key(|map| map.digits.len()).cloned().unwrap_or_default();
            for piece in &mut self.pieces {
                let past = piece.spans[axis].padded_end;
                liken(&mut operand(piece).mapping.axes[axis], &widest, past);
            }
        }
    }

    fn mergeable_axes(&self) -> Option<(usize, usize)> {
        let axes = self.pieces[0].spans.len();
        let mut pairs = (0..axes).flat_map(|outer| (0..axes).map(move |inner| (outer, inner)));
        pairs.find(|&(outer, inner)| {
            outer != inner
                && self.join_axis != Some(inner)
                && self.pieces.iter().all(|piece| continues(piece, outer, inner))
        })
    }

    fn merge(&mut self, outer: usize, inner: usize) {
        for piece in &mut self.pieces {
            let extent = piece.spans[inner].end;
            let Span { start, end, padded_end } = piece.spans[outer];
            piece.spans[outer] =
                Span { start: start * extent, end: end * extent, padded_end: padded_end * extent };
            for mapping in piece.mappings_mut() {
                let low = mapping.axes[inner].clone();
                let highest = Digit { size: extent / low.block(), stride: low.stride };
                let merged = &mut mapping.axes[outer];
                merged.digits.insert_many(0, low.digits.into_iter().chain([highest]));
                merged.shift *= extent;
                merged.coalesce();
            }
        }
        self.remove_axis(inner);
    }

    fn remove_axis(&mut self, axis: usize) {
        for piece in &mut self.pieces {
            piece.spans.remove(axis);
            piece.mappings_mut().for_each(|mapping| drop(mapping.axes.remove(axis)));
        }
        self.join_axis = self.join_axis.map(|join| join - usize::from(join > axis));
    }
}

/// Splits the highest digit of `map` as `widest` does, which keeps the offset of each index before `past`.
fn liken(map: &mut AxisMap, widest: &AxisMap, past: i64) {
    let Some([next, ..]) = widest.digits.strip_prefix(&map.digits[..]) else { return };
    if next.stride != map.stride {
        return;
    }
    if past + map.shift <= map.block() * next.size {
        *map = AxisMap { shift: map.shift, ..widest.clone() };
    } else if let Some(stride) = next.stride.checked_mul(next.size) {
        map.digits.push(*next);
        map.stride = stride;
    }
}

/// Whether, in every operand, `outer` takes its first step just where `inner` ends.
fn continues(piece: &Piece, outer: usize, inner: usize) -> bool {
    let Span { end, padded_end, .. } = piece.spans[inner];
    end == padded_end
        && piece.mappings().all(|mapping| {
            let low = &mapping.axes[inner];
            let next_stride = (end / low.block()).checked_mul(low.stride);
            low.shift == 0
                && end % low.block() == 0
                && next_stride == Some(mapping.axes[outer].lowest_stride())
        })
}
