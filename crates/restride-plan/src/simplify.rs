//! Rewrites a stage so that it has few axes and few digits, and every point keeps its offsets.

use crate::{
    Arrangement, AxisId, AxisMap, Digit, Known, Operand, Piece, Plan, Side, Span, Stage, Timing,
    Variability,
};

/// In a stage with up to this many joined pieces, a kernel can have separate code for each piece,
/// so their digits need not be made alike.
const FEW_PIECES: usize = 4;

/// Two axes that can become one, because in every operand the lowest stride of `outer` is the
/// offset just past the end of `inner`.
#[derive(Clone, Copy)]
struct Neighbours {
    outer: AxisId,
    inner: AxisId,
}

impl Plan {
    /// Simplifies each stage. Stages that [share a source](Timing::SameSource) are simplified
    /// together, so that they still have the same axes afterwards.
    pub(crate) fn simplify(&mut self) {
        for stages in self.stages.chunk_by_mut(|_, next| next.timing == Timing::SameSource) {
            match stages {
                [only] => only.simplify(),
                _ => simplify_together(stages),
            }
        }
    }
}

/// Simplifies stages of one piece each as if they were the pieces of one stage.
fn simplify_together(stages: &mut [Stage]) {
    let mut all = Stage {
        pieces: stages.iter().flat_map(|stage| stage.pieces.clone()).collect(),
        lookups: stages.iter().flat_map(|stage| stage.lookups.clone()).collect(),
        ..stages[0].clone()
    };
    all.simplify();
    for stage in stages {
        stage.pieces = all.pieces.drain(..1).collect();
        stage.lookups = all.lookups.drain(..stage.lookups.len()).collect();
    }
}

impl Stage {
    pub(crate) fn simplify(&mut self) {
        self.remove_unit_axes();
        while let Some(neighbours) = self.find_neighbours() {
            self.merge(neighbours);
        }
        self.liken_pieces();
        if self.rank() == 0 {
            self.add_unit_axis();
        }
    }

    /// Removes each axis that has a single coordinate, since it only adds a constant to each
    /// offset. The axis of a problem's varying dim stays, so that a problem with the size 1 there
    /// can use the same kernel as the larger ones.
    fn remove_unit_axes(&mut self) {
        let has_varying_axis = self.variability == Variability::OneAxis;
        let is_unit = |span: Span| {
            let varies = has_varying_axis && span.known == Known::AtExecution;
            span.start == 0 && span.end == 1 && span.padded_end == 1 && !varies
        };
        for axis in AxisId::all(self.rank()).rev() {
            if self.pieces.iter().all(|piece| is_unit(piece.spans[axis])) {
                for Operand { mapping, .. } in self.operands_mut() {
                    mapping.base += mapping.axes[axis].offset(0);
                }
                self.remove_axis(axis);
            }
        }
    }

    /// Gives a stage of a single point one axis, because engines need at least one. With the stride
    /// 1, that point is an ordinary run of one element.
    fn add_unit_axis(&mut self) {
        for piece in &mut self.pieces {
            piece.spans.push(Span { start: 0, end: 1, padded_end: 1, known: Known::AtCreation });
            for operand in piece.operands_mut() {
                operand.mapping.axes.push(AxisMap::linear(1));
            }
        }
        for lookup in &mut self.lookups {
            lookup.integers.mapping.axes.push(AxisMap::default());
            lookup.slice_number.mapping.axes.push(AxisMap::default());
        }
    }

    fn remove_axis(&mut self, axis: AxisId) {
        self.pieces.iter_mut().for_each(|piece| _ = piece.spans.remove(axis.index()));
        self.operands_mut().for_each(|operand| _ = operand.mapping.axes.remove(axis.index()));
        if let Arrangement::Joined(join) = &mut self.arrangement
            && join.axis > axis
        {
            join.axis = AxisId::new(join.axis.index() - 1);
        }
    }

    /// Two axes that can be merged, if there are any. The inner one must have no padding, and must
    /// run from 0 to the same end in every piece.
    fn find_neighbours(&self) -> Option<Neighbours> {
        let axes = || AxisId::all(self.rank());
        let mut pairs =
            axes().flat_map(|outer| axes().map(move |inner| Neighbours { outer, inner }));
        pairs.find(|&pair| {
            let extent = self.pieces[0].spans[pair.inner].end;
            let suits = |piece: &Piece| {
                let span = piece.spans[pair.inner];
                let is_full_length =
                    span.start == 0 && span.end == extent && span.padded_end == extent;
                is_full_length && piece.operands().all(|operand| pair.meet_in(operand, extent))
            };
            pair.outer != pair.inner
                && self.pieces.iter().all(suits)
                && (self.lookups.iter().flat_map(|lookup| [&lookup.integers, &lookup.slice_number]))
                    .all(|operand| pair.meet_in(operand, extent))
        })
    }

    /// Makes the inner axis the lowest digits of the outer one.
    fn merge(&mut self, Neighbours { outer, inner }: Neighbours) {
        let extent = self.pieces[0].spans[inner].end;
        for Piece { spans, .. } in &mut self.pieces {
            spans[outer] = Span {
                start: spans[outer].start * extent,
                end: spans[outer].end * extent,
                padded_end: spans[outer].padded_end * extent,
                known: spans[outer].known.max(spans[inner].known),
            };
        }
        for Operand { mapping, .. } in self.operands_mut() {
            let low = mapping.axes[inner].clone();
            let highest = Digit { size: extent / low.block(), stride: low.stride };
            let merged = &mut mapping.axes[outer];
            merged.digits.insert_many(0, low.digits.into_iter().chain([highest]));
            merged.shift *= extent;
            merged.coalesce();
        }
        self.remove_axis(inner);
    }

    /// Gives joined pieces the same digits where it can, so that the same code in a kernel can
    /// serve them all. Their digits can differ because the mapping of a piece that is no wider than
    /// one block has no digit for that block.
    fn liken_pieces(&mut self) {
        if self.arrangement.join().is_none() || self.pieces.len() <= FEW_PIECES {
            return;
        }
        self.liken_side(Side::Source);
        // A kernel uses the digits to tell which two 4-bit elements share a byte, so a 4-bit
        // destination must keep its own digits.
        if self.pieces.iter().all(|piece| piece.dst.data_type.bits() >= 8) {
            self.liken_side(Side::Destination);
        }
    }

    /// On each axis, takes the axis map with the most digits on this side as a model. The other
    /// pieces' axis maps then get the model's digits, as far as their offsets stay the same.
    fn liken_side(&mut self, side: Side) {
        fn map_of(piece: &mut Piece, side: Side, axis: AxisId) -> &mut AxisMap {
            match side {
                Side::Source => &mut piece.inputs[0].mapping.axes[axis],
                Side::Destination => &mut piece.dst.mapping.axes[axis],
            }
        }
        for axis in AxisId::all(self.rank()) {
            let maps = self.pieces.iter_mut().map(|piece| &*map_of(piece, side, axis));
            let model = maps.max_by_key(|map| map.digits.len()).cloned().unwrap_or_default();
            for piece in &mut self.pieces {
                let padded_end = piece.spans[axis].padded_end;
                liken(map_of(piece, side, axis), &model, padded_end);
            }
        }
    }
}

impl Neighbours {
    /// Whether the two axes are neighbours in this operand, if the inner axis has this extent.
    fn meet_in(self, operand: &Operand, extent: i64) -> bool {
        let (outer, inner) = (&operand.mapping.axes[self.outer], &operand.mapping.axes[self.inner]);
        let past_the_end = (extent / inner.block()).checked_mul(inner.stride);
        !inner.is_looked_up
            && !outer.is_looked_up
            && inner.shift == 0
            && extent % inner.block() == 0
            && past_the_end == Some(outer.lowest_stride())
    }
}

/// Cuts the highest digit of `map` as `model` does, if the two agree on the digits below it. Each
/// coordinate below `end` keeps its offset.
fn liken(map: &mut AxisMap, model: &AxisMap, end: i64) {
    let Some([next, ..]) = model.digits.strip_prefix(&map.digits[..]) else { return };
    if next.stride != map.stride {
        return;
    }
    if end + map.shift <= map.block() * next.size {
        *map = AxisMap { shift: map.shift, ..model.clone() };
    } else if let Some(stride) = next.stride.checked_mul(next.size) {
        map.digits.push(*next);
        map.stride = stride;
    }
}

#[cfg(test)]
mod tests;
