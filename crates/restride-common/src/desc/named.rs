//! The layouts that inference engines and their kernels know by name.

use super::{Block, MemoryDesc, too_large};
use crate::{DataType, Error, ErrorKind, Result};

/// How a page of a KV cache holds its `P` tokens, which each have `H` heads of `D` elements. A
/// *vector* is the `x` elements that make up 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PageLayout {
    /// `[P, H, D]`.
    Nhd,
    /// `[H, P, D]`.
    Hnd,
    /// `[H, D / x, P, x]`, as the keys of vLLM's PagedAttention.
    BlockedKeys,
    /// `[H, D, P]`, as the values of vLLM's PagedAttention.
    TransposedValues,
    /// `[H, P / x, D, x]`.
    BlockedValues,
}

impl MemoryDesc {
    /// A paged KV cache of `[pages, P, H, D]` elements, as a tensor of the dims `[pages * P, H, D]`.
    /// Its first dim counts *slots*, which an [`Index`](crate::Index) can look up.
    pub fn paged(sizes: [usize; 4], data_type: DataType, layout: PageLayout) -> Result<Self> {
        let [pages, tokens, heads, size] = sizes;
        let slots = pages.checked_mul(tokens).ok_or_else(|| too_large(&sizes, data_type))?;
        let vector = 128 / data_type.bits() as usize;
        let vectors = |name: &str, len: usize| match len % vector {
            0 => Ok(len / vector),
            _ => {
                let problem =
                    format!("is {len}, but {layout:?} has vectors of {vector} {data_type}");
                Err(Error::new(
                    ErrorKind::InvalidArgument,
                    name,
                    problem,
                    "give a multiple of that",
                ))
            }
        };
        // The digits of a page as `(dim, size)`, the outermost first.
        let digits = match layout {
            PageLayout::Nhd => vec![(0, tokens), (1, heads), (2, size)],
            PageLayout::Hnd => vec![(1, heads), (0, tokens), (2, size)],
            PageLayout::BlockedKeys => {
                vec![(1, heads), (2, vectors("head size", size)?), (0, tokens), (2, vector)]
            }
            PageLayout::TransposedValues => vec![(1, heads), (2, size), (0, tokens)],
            PageLayout::BlockedValues => {
                vec![(1, heads), (0, vectors("page size", tokens)?), (2, size), (0, vector)]
            }
        };
        let (mut blocks, mut stride) = (Vec::new(), 1isize);
        for (dim, size) in digits.into_iter().rev().chain([(0, pages)]) {
            blocks.push(Block { dim, size, stride });
            let next = isize::try_from(size).ok().and_then(|size| stride.checked_mul(size));
            stride = next.ok_or_else(|| too_large(&sizes, data_type))?;
        }
        Self::with_blocks(&[slots, heads, size], data_type, &blocks, 0)
    }

    /// A matrix of scales as DeepGEMM reads them: column-major, with the rows rounded up to 4 from
    /// one column to the next. Scales of one byte are packed, with four neighbouring columns in each
    /// 32-bit word, and the columns are then padded to a multiple of 4.
    pub fn column_major_scales(rows: usize, columns: usize, data_type: DataType) -> Result<Self> {
        let (dims, packed) = ([rows, columns], if data_type.bits() == 8 { 4 } else { 1 });
        let column = rows.checked_next_multiple_of(4).and_then(|rows| rows.checked_mul(packed));
        let column = column.and_then(|column| isize::try_from(column).ok());
        let column = column.ok_or_else(|| too_large(&dims, data_type))?;
        let blocks =
            [(1, packed, 1), (0, rows, packed as isize), (1, columns.div_ceil(packed), column)];
        let blocks = blocks.map(|(dim, size, stride)| Block { dim, size, stride });
        Self::with_blocks(&dims, data_type, &blocks, 0)
    }

    /// A matrix in the tiles of 128 rows by 4 columns in which NVIDIA's block-scaled products read
    /// their scales. Both dims are padded. No tag describes it.
    pub fn swizzled_128x4(rows: usize, columns: usize, data_type: DataType) -> Result<Self> {
        let (dims, across) = ([rows, columns], columns.div_ceil(4));
        let band = across.checked_mul(512).and_then(|band| isize::try_from(band).ok());
        let band = band.ok_or_else(|| too_large(&dims, data_type))?;
        let blocks =
            [(1, 4, 1), (0, 32, 16), (0, 4, 4), (1, across, 512), (0, rows.div_ceil(128), band)];
        let blocks = blocks.map(|(dim, size, stride)| Block { dim, size, stride });
        Self::with_blocks(&dims, data_type, &blocks, 0)
    }
}
