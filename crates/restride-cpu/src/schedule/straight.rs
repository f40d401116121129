//! A *straight* transpose or shuffle takes a box from the source into the destination, with no
//! workspace. It is one of a region's [ways](super::region) to run a box.

use restride_common::DataType;
use restride_cpu_kernels::moves::{StraightShuffle, Transpose};
use restride_cpu_kernels::{Pair, Stores};
use restride_plan::{Piece, Stage};

use super::image::{Gaps, Image};
use super::nest::{Few, Nest, Outline, source};
use super::tiling::Tiling;
use super::transfer::{End, Transfer};
use super::{Setting, Volume};

/// The most sizes of box for which a region has a straight way. Each shared loop whose last
/// box is shorter doubles the number of sizes.
const MOST_SIZES: usize = 16;
/// Destination rows that are a multiple of this many bytes apart get no straight transpose, because
/// on AMD's cores they are faster through the workspace.
const CROWDED_BYTES: usize = 4096;

/// What rearranges a box.
#[derive(Debug)]
pub(crate) enum Rearrangement {
    Transpose(Transpose),
    /// For rows that are too short for a transpose, such as those of tiny matrices.
    Shuffle(StraightShuffle),
}

/// The straight way for a region's boxes of one size.
#[derive(Debug)]
pub(crate) struct Straight {
    /// The size of those boxes, as their number of iterations of each shared loop.
    pub(crate) counts: Few<i64>,
    pub(crate) rearrangement: Rearrangement,
    pub(crate) ends: Pair<End>,
    /// The bytes from a box's first element to the end of its last.
    pub(crate) reach: Pair<usize>,
    pub(crate) data_type: DataType,
    /// An offset in each cache line of a box's source.
    pub(crate) source_lines: Vec<u32>,
}

impl Straight {
    /// The straight ways of a region, one for each size of box that can have one.
    pub(super) fn all(
        stage: &Stage,
        setting: Setting,
        outline: &Outline,
        tiling: &Tiling,
    ) -> Vec<Self> {
        let [target] = &outline.targets[..] else { return Vec::new() };
        let [cell] = &target.cells[..] else { return Vec::new() };
        let piece = &stage.pieces()[cell.piece];
        let only_copies_bytes =
            piece.work.is_copy() && !target.has_padding() && piece.dst.data_type.bits() >= 8;
        if setting.volume == Volume::Small || !only_copies_bytes || stage.has_slices() {
            return Vec::new();
        }
        tiling
            .of_each_size()
            .take(MOST_SIZES)
            .filter_map(|tiling| Self::new(piece, setting, cell, tiling))
            .collect()
    }

    fn new(piece: &Piece, setting: Setting, cell: &Nest, tiling: Tiling) -> Option<Self> {
        let (loops, data_type) = (tiling.box_loops(cell), piece.dst.data_type);
        let [from, to] =
            [source(piece), &piece.dst].map(|operand| End::of_operand(operand, cell, &tiling));
        let src = Image::in_source(&loops, &from.strides, data_type)?;
        let dst = Image::in_tensor(&loops, &to.strides, data_type)?;
        let element_bytes = dst.element_bytes();
        if dst
            .strides
            .iter()
            .any(|&stride| stride > 0 && (stride * element_bytes).is_multiple_of(CROWDED_BYTES))
        {
            return None;
        }
        let (simd, moved) = (setting.simd, loops.between(&src.strides, &dst.strides));
        let transpose = Transpose::new(simd, &moved, element_bytes)
            .filter(|own| setting.volume.stores() == Stores::Cached || own.stores_lines(simd));
        let rearrangement = match transpose {
            Some(transpose) => Rearrangement::Transpose(transpose),
            None => Rearrangement::Shuffle(StraightShuffle::new(simd, &moved, element_bytes)?),
        };
        let image = End::of_image(&Image::dense(&loops, &from.strides, data_type));
        let load =
            Transfer::new(Pair { from: from.clone(), to: image }, data_type, &loops, Gaps::Skipped);
        Some(Self {
            source_lines: load.loaded_lines(&tiling.counts),
            counts: tiling.counts,
            rearrangement,
            ends: Pair { from, to },
            reach: Pair { from: src.bytes(), to: dst.bytes() },
            data_type,
        })
    }
}
