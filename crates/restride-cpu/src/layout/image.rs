//! Lays an operand's share of a box out in scratch memory, in the operand's own order.

use super::{Dim, Few, Nest};
use crate::simd::LINE;

/// Rows this far apart would meet in a few sets of the cache.
const CROWDED_BYTES: usize = 512;
/// The fastest cache has about this many ways of this size.
const WAYS: usize = 8;
const WAY_BYTES: usize = 4096;
/// About how many rows a transpose reads side by side.
const TILE_ROWS: usize = 32;

/// Elements in scratch memory, or in the source itself.
#[derive(Clone, Debug)]
pub(crate) struct Array {
    /// Whether the offset counts from the box's first element in the source.
    pub(crate) is_source: bool,
    pub(crate) offset: usize,
    /// The size of an element.
    pub(crate) bytes: usize,
    /// In elements, for each loop of its nest and then each shared one.
    pub(crate) strides: Few<usize>,
    /// The elements from its first to its last.
    pub(crate) len: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Style {
    /// Whether a gap of up to a line is loaded along with the elements around it.
    pub(crate) spans_gaps: bool,
    /// Whether rows are spaced for a transpose.
    pub(crate) spaces_rows: bool,
}

impl Style {
    pub(crate) const EXACT: Self = Self { spans_gaps: false, spaces_rows: false };

    /// Whether a run of `len` elements of `bytes` can go on with a loop of this stride.
    pub(crate) fn continues(self, len: usize, stride: i64, bytes: usize) -> bool {
        let most_gap = if self.spans_gaps { LINE / bytes } else { 0 };
        (len as i64..=(len + most_gap) as i64).contains(&stride)
    }
}

impl Array {
    /// An array at offset 0 for loops with these `sizes` and these `strides` in memory. Each size
    /// says whether it is the whole loop. Runs in memory stay as they are, and the rest is dense.
    pub(crate) fn new(
        sizes: &[(usize, bool)],
        strides: &[i64],
        bytes: usize,
        style: Style,
    ) -> Self {
        let mut order: Few<usize> =
            (0..sizes.len()).filter(|&at| sizes[at].0 > 1 && strides[at] != 0).collect();
        order.sort_by_key(|&at| strides[at].unsigned_abs());
        let zeros = sizes.iter().map(|_| 0).collect();
        let mut array = Self { is_source: false, offset: 0, bytes, strides: zeros, len: 1 };
        let (mut in_run, mut room) = (true, 1);
        for at in order {
            in_run &= style.continues(array.len, strides[at], bytes);
            let mut stride = if in_run { strides[at] as usize } else { room };
            if style.spaces_rows && !in_run && stride * bytes >= 4 * LINE {
                stride = stride.next_multiple_of(LINE / bytes);
            }
            if style.spaces_rows && (stride * bytes).is_multiple_of(CROWDED_BYTES) {
                (stride, in_run) = (stride + LINE / bytes, false);
            }
            let (size, is_whole) = sizes[at];
            (array.strides[at], room) = (stride, stride * size);
            array.len += (size - 1) * stride;
            in_run &= is_whole;
        }
        array
    }

    /// A box's elements where they are in the source. None unless they are [`Self::in_tensor`], and
    /// none if they have rows that would push each other out of the fastest cache.
    pub(crate) fn in_source(
        sizes: &[(usize, bool)],
        strides: &[i64],
        bytes: usize,
    ) -> Option<Self> {
        let array = Self::in_tensor(sizes, strides, bytes)?;
        let is_crowded = |(size, stride): (usize, usize)| {
            let period = 1 << (stride * bytes).trailing_zeros().min(WAY_BYTES.ilog2());
            stride > 0 && size.min(TILE_ROWS) * period > WAYS * WAY_BYTES
        };
        let mut loops = sizes.iter().map(|size| size.0).zip(array.strides.iter().copied());
        (!loops.any(is_crowded)).then_some(Self { is_source: true, ..array })
    }

    /// A box's elements as they lie in a tensor. None if they run backwards, or lie too far apart for
    /// a move's offsets.
    pub(crate) fn in_tensor(
        sizes: &[(usize, bool)],
        strides: &[i64],
        bytes: usize,
    ) -> Option<Self> {
        let own = sizes.iter().zip(strides).map(|(size, &x)| if size.0 > 1 { x } else { 0 });
        let strides: Few<usize> = own.map(|x| usize::try_from(x).ok()).collect::<Option<_>>()?;
        let len = 1 + sizes
            .iter()
            .zip(&strides)
            .map(|(size, stride)| (size.0 - 1) * stride)
            .sum::<usize>();
        (len * bytes < i32::MAX as usize).then_some(Self {
            is_source: false,
            offset: 0,
            bytes,
            strides,
            len,
        })
    }

    /// The elements of `part` in this array, which is that of `whole`.
    pub(crate) fn part(&self, whole: &Nest, part: &Nest) -> Self {
        let along = |axis: usize, index: i64| -> i64 {
            let own = whole.dims.iter().zip(&self.strides).filter(|(dim, _)| dim.axis == axis);
            own.map(|(dim, &stride)| {
                (index - whole.origin[axis]) / dim.weight % dim.size * stride as i64
            })
            .sum()
        };
        let stride = |&Dim { axis, weight, .. }: &Dim| {
            (along(axis, part.origin[axis] + weight) - along(axis, part.origin[axis])) as usize
        };
        let first: i64 =
            part.origin.iter().enumerate().map(|(axis, &index)| along(axis, index)).sum();
        let shared = self.strides[whole.dims.len()..].iter().copied();
        Self {
            offset: self.offset + first as usize * self.bytes,
            strides: part.dims.iter().map(stride).chain(shared).collect(),
            len: self.len - first as usize,
            ..*self
        }
    }
}
