//! An *image* is an operand's elements of one box, as the steps see them. It usually lies in the
//! workspace, with its loops in the order that they have in the operand's tensor.
//!
//! A *row* of an image is its elements along the finest loop, or along several loops that continue
//! each other. The fastest cache is divided into *sets* of a few cache lines each, and an address
//! can be cached only in its own set. Rows are *crowded* if the distance between them sends many to
//! the same set, so that they push each other out.

use restride_common::DataType;
use restride_cpu_kernels::moves::{Address, Area};
use restride_cpu_kernels::{LINE, element_bytes};
use restride_plan::AxisId;

use super::nest::{AxisLoop, Few, Nest};
use super::tiling::BoxLoops;

/// Rows that are a multiple of this apart would compete for a few sets of the cache.
const CROWDED_BYTES: usize = 512;
/// About how many cache lines each set of the fastest cache has.
const LINES_IN_A_SET: usize = 8;
/// Addresses that are a multiple of this many bytes apart are in the same set of that cache.
const SAME_SET_BYTES: usize = 4096;
/// About how many rows a transpose reads side by side.
const TRANSPOSED_ROWS: usize = 32;

/// Where an image lies, and how its elements are laid out there.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub(crate) address: Address,
    pub(crate) data_type: DataType,
    /// Its stride in elements, first for each of its nest's own loops and then for each shared
    /// loop.
    pub(crate) strides: Few<usize>,
    /// How many elements it reaches over, with the gaps between them.
    pub(crate) len: usize,
}

/// What a load does with a gap of up to a cache line between two elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gaps {
    /// The load ends its run at the gap, and so reads only elements.
    Skipped,
    /// The load reads the gap too, which makes for longer runs.
    Loaded,
}

/// How far apart an image's rows are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spacing {
    /// Each row starts right after the one before.
    Dense,
    /// Long rows start on cache lines, and rows that would be crowded lie one line further apart.
    ForTranspose,
}

impl Gaps {
    /// Whether a run of `len` elements can go on with a loop of this stride.
    pub(crate) fn continue_run(self, len: usize, stride: i64, data_type: DataType) -> bool {
        let most_gap = if self == Self::Loaded { LINE / element_bytes(data_type) } else { 0 };
        (len as i64..=(len + most_gap) as i64).contains(&stride)
    }
}

impl Image {
    /// An image at the start of the workspace, for elements that have these strides in their
    /// tensor. With [`Spacing::Dense`], each of the tensor's runs keeps its layout, and the runs
    /// are placed one after the other. [`Spacing::ForTranspose`] may move the rows further apart,
    /// even those that are one run in the tensor.
    pub(crate) fn new(
        loops: &BoxLoops,
        strides: &[i64],
        data_type: DataType,
        gaps: Gaps,
        spacing: Spacing,
    ) -> Self {
        let (extents, bytes) = (&loops.extents, element_bytes(data_type));
        let mut order: Few<usize> =
            (0..extents.len()).filter(|&at| extents[at].size > 1 && strides[at] != 0).collect();
        order.sort_by_key(|&at| strides[at].unsigned_abs());
        let zeros = smallvec::smallvec![0; extents.len()];
        let mut image =
            Self { address: Address::in_workspace(0), data_type, strides: zeros, len: 1 };
        let (mut is_in_run, mut dense_stride) = (true, 1);
        for at in order {
            is_in_run &= gaps.continue_run(image.len, strides[at], data_type);
            let mut stride = if is_in_run { strides[at] as usize } else { dense_stride };
            if spacing == Spacing::ForTranspose {
                if !is_in_run && stride * bytes >= 4 * LINE {
                    stride = stride.next_multiple_of(LINE / bytes);
                }
                if (stride * bytes).is_multiple_of(CROWDED_BYTES) {
                    (stride, is_in_run) = (stride + LINE / bytes, false);
                }
            }
            image.strides[at] = stride;
            image.len += (extents[at].size - 1) * stride;
            dense_stride = stride * extents[at].size;
            is_in_run &= extents[at].is_whole;
        }
        image
    }

    /// As [`Self::new`], with no gaps at all.
    pub(crate) fn dense(loops: &BoxLoops, strides: &[i64], data_type: DataType) -> Self {
        Self::new(loops, strides, data_type, Gaps::Skipped, Spacing::Dense)
    }

    /// An image whose loops are in the same order as this one's, with no gaps except those that
    /// `spacing` asks for. Each point has an element of its own in it, even if points share
    /// elements in this image.
    pub(crate) fn compacted(&self, loops: &BoxLoops, spacing: Spacing) -> Self {
        let order =
            self.strides.iter().map(|&stride| if stride == 0 { i64::MAX } else { stride as i64 });
        Self::new(loops, &order.collect::<Few<_>>(), self.data_type, Gaps::Skipped, spacing)
    }

    /// Whether the image is *packed*, which means that it has two elements in a byte. An image of
    /// 4-bit elements is packed if it lies in its tensor. In the workspace, each such element has a
    /// byte of its own.
    ///
    /// Do not call this for a box that only transposes 4-bit elements. Such a box keeps its images
    /// packed in the workspace too, which this function cannot tell.
    pub(crate) fn is_packed(&self) -> bool {
        self.data_type.bits() == 4 && self.address.area != Area::Workspace
    }

    /// An image that is the tensor itself, with no copy in the workspace. None if a stride is
    /// negative, or if the elements lie too far apart for the 32-bit offsets of a move.
    pub(crate) fn in_tensor(
        loops: &BoxLoops,
        strides: &[i64],
        data_type: DataType,
    ) -> Option<Self> {
        let used =
            loops.sizes().zip(strides).map(|(size, &stride)| if size > 1 { stride } else { 0 });
        let strides: Few<usize> =
            used.map(|stride| usize::try_from(stride).ok()).collect::<Option<_>>()?;
        let len = 1 + loops
            .sizes()
            .zip(&strides)
            .map(|(size, stride)| (size - 1) * stride)
            .sum::<usize>();
        let image =
            Self { address: Address { area: Area::Source, offset: 0 }, data_type, strides, len };
        (image.bytes() < i32::MAX as usize).then_some(image)
    }

    /// As [`Self::in_tensor`], but also None if the rows would push each other out of the fastest
    /// cache while a step reads them.
    pub(crate) fn in_source(
        loops: &BoxLoops,
        strides: &[i64],
        data_type: DataType,
    ) -> Option<Self> {
        let image = Self::in_tensor(loops, strides, data_type)?;
        let is_crowded = |(size, &stride): (usize, &usize)| {
            let period =
                1 << (stride * image.element_bytes()).trailing_zeros().min(SAME_SET_BYTES.ilog2());
            stride > 0 && size.min(TRANSPOSED_ROWS) * period > LINES_IN_A_SET * SAME_SET_BYTES
        };
        (!loops.sizes().zip(&image.strides).any(is_crowded)).then_some(image)
    }

    pub(crate) fn element_bytes(&self) -> usize {
        element_bytes(self.data_type)
    }

    /// How many bytes it reaches over.
    pub(crate) fn bytes(&self) -> usize {
        self.len * self.element_bytes()
    }

    /// The image of one cell, which lies within this image. This must be the image of the cell's
    /// target, whose nest is `bounds`.
    pub(crate) fn of_cell(&self, bounds: &Nest, cell: &Nest) -> Self {
        let offset = |axis: AxisId, coordinate: i64| -> i64 {
            let loops =
                bounds.loops.iter().zip(&self.strides).filter(|(along, _)| along.axis == axis);
            let iteration =
                |along: &AxisLoop| (coordinate - bounds.origin[axis]) / along.weight % along.size;
            loops.map(|(along, &stride)| iteration(along) * stride as i64).sum()
        };
        let stride = |&AxisLoop { axis, weight, .. }: &AxisLoop| {
            (offset(axis, cell.origin[axis] + weight) - offset(axis, cell.origin[axis])) as usize
        };
        let first =
            AxisId::each(&cell.origin).map(|(axis, &at)| offset(axis, at)).sum::<i64>() as usize;
        let of_shared = self.strides[bounds.loops.len()..].iter().copied();
        Self {
            address: Address::in_workspace(self.address.offset + first * self.element_bytes()),
            data_type: self.data_type,
            strides: cell.loops.iter().map(stride).chain(of_shared).collect(),
            len: self.len - first,
        }
    }
}

#[test]
fn an_image_keeps_short_gaps_only_if_asked_and_spaces_crowded_rows() {
    let extents = [128, 4].map(|size| super::tiling::Extent { size, is_whole: true });
    let loops = BoxLoops { extents: extents[..].into(), own: 2 };
    let strides = |in_tensor: i64, gaps, spacing| {
        Image::new(&loops, &[1, in_tensor], DataType::F32, gaps, spacing).strides[1]
    };
    assert_eq!(strides(130, Gaps::Loaded, Spacing::Dense), 130);
    assert_eq!(strides(130, Gaps::Skipped, Spacing::Dense), 128);
    assert_eq!(strides(200, Gaps::Loaded, Spacing::Dense), 128);
    assert_eq!(strides(200, Gaps::Loaded, Spacing::ForTranspose), 144);
}
