//! A *skew* moves the borders between a region's boxes onto the destination's cache lines.
//!
//! A caller's buffer may start anywhere, and a cache line that two boxes share cannot be streamed.
//! So once an execution knows the address, it lets the boxes along one shared loop start a few
//! iterations early. The first box along that loop is then shorter, and the loop may need one more
//! box at its end.

use restride_cpu_kernels::{LINE, Stores};
use restride_plan::{Stage, Work};

use super::Setting;
use super::nest::{Outline, source};
use super::tiling::Tiling;
use super::transfer::End;

/// A skew makes the first and the last box along its loop short. With fewer boxes than this, those
/// two would cost more than the others gain.
const LEAST_BOXES: i64 = 8;
const LINE_BITS: i64 = 8 * LINE as i64;
const NIBBLES_IN_A_LINE: usize = 2 * LINE;

#[derive(Debug)]
pub(crate) struct Skew {
    /// The position of its loop among the shared ones.
    pub(crate) shared: usize,
    /// The destination.
    pub(crate) end: End,
    element_bits: i64,
    /// By how many iterations of the loop the boxes start early, or 0 if no number would help. The
    /// table has an entry for each offset, in nibbles, at which the destination can begin within a
    /// cache line.
    early: Vec<u8>,
}

impl Skew {
    /// None unless one skew aligns all of a region's runs.
    pub(super) fn new(
        stage: &Stage,
        setting: Setting,
        outline: &Outline,
        tiling: &Tiling,
    ) -> Option<Self> {
        let [target] = &outline.targets[..] else { return None };
        let piece = &stage.pieces()[target.bounds.piece];
        if setting.volume.stores() == Stores::Cached
            || stage.has_slices()
            || !matches!(*piece.work, Work::Map { .. })
        {
            return None;
        }
        let (end, element_bits) = (
            End::of_operand(&piece.dst, &target.bounds, tiling),
            i64::from(piece.dst.data_type.bits()),
        );
        let stride_bits = |at: usize| end.strides[target.bounds.loops.len() + at] * element_bits;
        let cut = (0..tiling.shared.len()).filter(|&at| tiling.counts[at] < tiling.shared[at].size);
        let shared = cut.min_by_key(|&at| stride_bits(at))?;
        // Elements of 4 bits may be read two to a byte, so their boxes shift only by even numbers
        // of iterations.
        let has_nibbles =
            outline.cells().any(|cell| source(&stage.pieces()[cell.piece]).data_type.bits() == 4);
        let (granule, count) = (if has_nibbles { 2 } else { 1 }, tiling.counts[shared]);
        let granule_bits = granule * stride_bits(shared);
        let mut coarser = end
            .strides
            .iter()
            .map(|stride| stride * element_bits)
            .filter(|&bits| bits > stride_bits(shared));
        let aligns_all = granule_bits % LINE_BITS != 0
            && count * stride_bits(shared) % LINE_BITS == 0
            && coarser.all(|bits| bits % LINE_BITS == 0);
        if !aligns_all || tiling.shared[shared].size < LEAST_BOXES * count {
            return None;
        }
        // Several numbers of iterations may suit one address. Counting down leaves the least of
        // them in the table.
        let mut early = vec![0; NIBBLES_IN_A_LINE];
        for own in (0..count.min(NIBBLES_IN_A_LINE as i64)).rev().filter(|own| own % granule == 0) {
            early[(own * stride_bits(shared) % LINE_BITS / 4) as usize] = own as u8;
        }
        Some(Self { shared, end, element_bits, early })
    }

    /// By how many iterations the boxes start early, if the region's first element lies `offset`
    /// elements after `address`.
    #[inline(always)]
    pub(crate) fn early_iterations(&self, address: usize, offset: i64) -> i64 {
        let bits_into_line = (8 * (address % LINE) as i64 + offset * self.element_bits) % LINE_BITS;
        self.early[bits_into_line as usize / 4].into()
    }
}
