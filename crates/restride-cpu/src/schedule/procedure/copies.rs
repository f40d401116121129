//! The procedures of boxes that only copy, and can do without ordinary images.

use restride_cpu_kernels::moves::{Move, has_squares};
use restride_cpu_kernels::{LINE, Pair};

use super::{Builder, Kind};
use crate::schedule::cache::has_small_cache;
use crate::schedule::image::{Gaps, Image, Spacing};
use crate::schedule::nest::{Nest, Target, source};
use crate::schedule::steps::Step;
use crate::schedule::transfer::{End, Transfer};

/// Runs of at least this many bytes, on average, are copied directly from the source to the
/// destination, without the workspace.
const LEAST_DIRECT_BYTES: usize = 2 * LINE;
/// This replaces [`LEAST_DIRECT_BYTES`] in a region with several cells. Shorter runs share too many
/// cache lines with the runs of other cells, and such lines cannot be streamed.
const LEAST_DIRECT_BYTES_OF_SEVERAL: usize = 6 * LINE;

impl Builder<'_> {
    /// Where a cell's source and its destination are in their tensors.
    fn tensor_ends(&self, cell: &Nest) -> Pair<End> {
        let (piece, end) =
            (&self.pieces[cell.piece], |operand| End::of_operand(operand, cell, self.tiling));
        Pair { from: end(source(piece)), to: end(&piece.dst) }
    }

    /// Whether there is no padding, and nothing to convert.
    fn only_copies(&self) -> bool {
        !self.outline.targets.iter().any(Target::has_padding)
            && self.outline.cells().all(|cell| self.pieces[cell.piece].work.is_copy())
    }

    /// One transfer for each cell, directly from its source to its destination. None unless the box
    /// only copies whole bytes, in one run or in runs that are long on average.
    pub(super) fn direct_copies(&self) -> Option<Vec<Transfer>> {
        let data_type = |cell: &Nest| self.pieces[cell.piece].dst.data_type;
        if !self.only_copies() || self.outline.cells().any(|cell| data_type(cell).bits() < 8) {
            return None;
        }
        let copy = |cell| self.writing(self.tensor_ends(cell), data_type(cell), cell);
        let copies: Vec<Transfer> = self.outline.cells().map(copy).collect();
        let [bytes, runs] =
            [Transfer::bytes, Transfer::runs].map(|count| copies.iter().map(count).sum::<usize>());
        let least = match (self.kind, copies.len()) {
            // With a small cache, copying through the workspace is slower than a direct copy even
            // if each run is only one cache line.
            (Kind::Direct, 1) if has_small_cache() => LINE,
            (Kind::Direct, _) | (_, 1) => LEAST_DIRECT_BYTES,
            _ => LEAST_DIRECT_BYTES_OF_SEVERAL,
        };
        (bytes >= runs * least || runs == 1).then_some(copies)
    }

    /// Adds the load, the steps and the store of a box that only transposes 4-bit elements which
    /// fill whole bytes. Those can stay two to a byte. For any other box it adds nothing, and gives
    /// None.
    pub(super) fn add_transpose_of_nibbles(&mut self) -> Option<()> {
        let cell = self.outline.cells().next().filter(|_| self.outline.cells().count() == 1)?;
        let piece = &self.pieces[cell.piece];
        let (data_type, operands) = (piece.dst.data_type, [source(piece), &piece.dst]);
        if data_type.bits() != 4
            || self.stage.has_slices()
            || !self.only_copies()
            || !operands.iter().all(|own| self.has_whole_bytes(cell, own))
        {
            return None;
        }
        let (loops, Pair { from: src, to: dst }) =
            (self.tiling.box_loops(cell), self.tensor_ends(cell));
        let [mut loaded, mut stored] = [&src, &dst].map(|end| {
            Image::new(&loops, &end.strides, data_type, Gaps::Skipped, Spacing::ForTranspose)
        });
        let moved = Some(loops.between(&loaded.strides, &stored.strides))
            .filter(|moved| has_squares(moved))?;
        for image in [&mut loaded, &mut stored] {
            image.address.offset = self.steps.reserve(image.len / 2, data_type);
        }
        let packed = |from, to| {
            let mut transfer = Transfer::new(Pair { from, to }, data_type, &loops, Gaps::Skipped);
            transfer.stays_packed = true;
            transfer
        };
        self.procedure.loads.push(packed(src, End::of_image(&loaded)));
        self.procedure.stores.push(packed(End::of_image(&stored), dst));
        let bytes = loaded.address.offset..loaded.address.offset + loaded.len.div_ceil(2);
        let moves = Move::plan_nibbles(self.steps.simd, bytes, stored.address.offset, &moved);
        self.steps.list.extend(moves.into_iter().map(Step::Move));
        Some(())
    }
}
