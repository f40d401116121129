//! A *skew* moves the borders between a region's boxes onto the destination's cache lines.
//!
//! A caller's buffer may start anywhere, and a line that two boxes share cannot be streamed. So when a run knows the address, it
//! lets the boxes of one shared loop start a few steps early. The first box along that loop is then shorter, and there may be one more.

use restride_cpu_kernels::{LINE, Stores};
use restride_plan::{Stage, Work};

use super::Setting;
use super::nest::{Outline, source};
use super::tiling::Tiling;
use super::transfer::End;

/// With fewer boxes along the loop, its two short ones would cost more than the others gain.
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
    /// By how many of the loop's steps the boxes start early, or 0 if no number would help. Its index is
    /// how many nibbles past the start of a line the destination begins.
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
        let piece = &stage.pieces()[target.whole.piece];
        if setting.volume.stores() == Stores::Cached
            || stage.has_slices()
            || !matches!(*piece.work, Work::Map { .. })
        {
            return None;
        }
        let (end, element_bits) = (
            End::of_operand(&piece.dst, &target.whole, tiling),
            i64::from(piece.dst.data_type.bits()),
        );
        let stride_bits = |at: usize| end.strides[target.whole.loops.len() + at] * element_bits;
        let cut = (0..tiling.shared.len()).filter(|&at| tiling.counts[at] < tiling.shared[at].size);
        let shared = cut.min_by_key(|&at| stride_bits(at))?;
        // Elements of 4 bits may be read two to a byte.
        let has_nibbles =
            outline.cells().any(|cell| source(&stage.pieces()[cell.piece]).data_type.bits() == 4);
        let (steps, count) = (if has_nibbles { 2 } else { 1 }, tiling.counts[shared]);
        let step_bits = steps * stride_bits(shared);
        let mut coarser = end
            .strides
            .iter()
            .map(|stride| stride * element_bits)
            .filter(|&bits| bits > stride_bits(shared));
        let aligns_all = step_bits % LINE_BITS != 0
            && count * stride_bits(shared) % LINE_BITS == 0
            && coarser.all(|bits| bits % LINE_BITS == 0);
        if !aligns_all || tiling.shared[shared].size < LEAST_BOXES * count {
            return None;
        }
        // Several numbers may suit one address. Counting down leaves the least of them in the table.
        let mut early = vec![0; NIBBLES_IN_A_LINE];
        for own in (0..count.min(NIBBLES_IN_A_LINE as i64)).rev().filter(|own| own % steps == 0) {
            early[(own * stride_bits(shared) % LINE_BITS / 4) as usize] = own as u8;
        }
        Some(Self { shared, end, element_bits, early })
    }

    /// By how many steps the boxes start early, if the region's first element has this offset from this address.
    #[inline(always)]
    pub(crate) fn early_steps(&self, address: usize, offset: i64) -> i64 {
        let phase = (8 * (address % LINE) as i64 + offset * self.element_bits) % LINE_BITS;
        self.early[phase as usize / 4].into()
    }
}
