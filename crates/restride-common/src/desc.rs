//! Memory descriptors: where each element of a tensor lies in a buffer.

mod named;
#[cfg(feature = "serde")]
mod stored;
mod view;

use std::cmp::Reverse;
use std::fmt;

use smallvec::{SmallVec, smallvec};

pub use self::named::PageLayout;
use crate::tag::{check_inner_blocks, check_rank};
use crate::{DataType, Error, ErrorKind, Result, Tag};

type PerDim<T> = SmallVec<[T; 6]>;
type Blocks = SmallVec<[Block; 8]>;

/// One digit of one dim's index: it counts to `size`, and each step moves `stride` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// The dim whose index this is a digit of.
    pub dim: usize,
    /// How many values the digit takes.
    pub size: usize,
    /// The distance in elements between neighbouring values.
    pub stride: isize,
}

/// A tensor's dims, type and layout. Dims are logical; strides and offsets count elements.
///
/// ```
/// # use restride_common::{DataType, MemoryDesc};
/// let blocked = MemoryDesc::new(&[8, 40, 56, 56], DataType::S8, "nChw16c")?;
/// assert_eq!(blocked.padded_dims(), [8, 48, 56, 56]);
/// assert_eq!(blocked.size_in_bytes(), 1_204_224);
/// # Ok::<(), restride_common::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MemoryDesc {
    dims: PerDim<usize>,
    data_type: DataType,
    /// Sorted by dim, and within a dim from the lowest digit to the highest. No dim is missing.
    blocks: Blocks,
    padded_dims: PerDim<usize>,
    /// Added to each index before it is cut into digits, for a window that starts in a block.
    starts: PerDim<usize>,
    offset: usize,
    /// Set if this is a whole dense tensor, not a view of one.
    tag: Option<Tag>,
    /// The lowest offset of any element or padding, and the one past the highest.
    reach: (usize, usize),
}

impl MemoryDesc {
    /// A dense tensor in the layout of a [`Tag`], such as `nchw`, `acdb` or `nChw16c`.
    pub fn new(dims: &[usize], data_type: DataType, tag: &str) -> Result<Self> {
        Self::with_tag(dims, data_type, &Tag::parse(tag, dims.len())?)
    }

    /// A dense row-major tensor.
    pub fn row_major(dims: &[usize], data_type: DataType) -> Result<Self> {
        Self::with_tag(dims, data_type, &Tag::row_major(dims.len()))
    }

    /// A dense tensor in the layout of a parsed tag.
    pub fn with_tag(dims: &[usize], data_type: DataType, tag: &Tag) -> Result<Self> {
        if tag.order.len() != dims.len() {
            let (named, dims) = (tag.order.len(), DisplayDims(dims));
            let problem = format!("\"{tag}\" names {named} dims, but the tensor is {dims}");
            return Err(Error::new(ErrorKind::InvalidTag, "tag", problem, "name every dim once"));
        }
        check_rank(dims.len())?;
        let mut outer_sizes = PerDim::from_slice(dims);
        let mut blocks = Blocks::new();
        let mut stride = 1isize;
        let mut push = |dim: usize, size: usize| {
            blocks.push(Block { dim, size, stride });
            let next = isize::try_from(size.max(1)).ok().and_then(|size| stride.checked_mul(size));
            next.map(|next| stride = next).ok_or_else(|| too_large(dims, data_type))
        };
        for &(dim, size) in tag.inner_blocks.iter().rev() {
            push(dim, size)?;
            outer_sizes[dim] = outer_sizes[dim].div_ceil(size);
        }
        for &dim in tag.order.iter().rev() {
            push(dim, outer_sizes[dim])?;
        }
        let mut desc = Self::with_blocks(dims, data_type, &blocks, 0)?;
        desc.tag = Some(tag.clone());
        Ok(desc)
    }

    /// A view with a stride per dim, whose first element is at `offset`. A source's strides may be
    /// zero or negative.
    pub fn with_strides(
        dims: &[usize],
        data_type: DataType,
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        Self::with_inner_blocks(dims, data_type, strides, &[], dims, offset)
    }

    /// As [`Self::with_strides`], in a buffer that starts with the view's lowest element. That is not
    /// its first if a stride is negative.
    pub fn from_lowest(dims: &[usize], data_type: DataType, strides: &[isize]) -> Result<Self> {
        let backwards = dims.iter().zip(strides).filter(|step| *step.1 < 0 && !dims.contains(&0));
        let spans =
            backwards.map(|(size, stride)| (size - 1).saturating_mul(stride.unsigned_abs()));
        Self::with_strides(dims, data_type, strides, spans.fold(0, usize::saturating_add))
    }

    /// A view from the fields of oneDNN's blocked descriptors: a stride per dim for whole blocks,
    /// the dense inner blocks as `(dim, size)`, outermost first, and the padded dims.
    pub fn with_inner_blocks(
        dims: &[usize],
        data_type: DataType,
        strides: &[isize],
        inner_blocks: &[(usize, usize)],
        padded_dims: &[usize],
        offset: usize,
    ) -> Result<Self> {
        check_one_per_dim("strides", strides, dims)?;
        check_one_per_dim("padded dims", padded_dims, dims)?;
        let mut outer_sizes = PerDim::from_slice(padded_dims);
        let mut blocks = Blocks::new();
        let mut stride = 1isize;
        for &(dim, size) in inner_blocks.iter().rev() {
            if size == 0 || outer_sizes.get(dim).is_none_or(|outer| outer % size != 0) {
                let padded = DisplayDims(padded_dims);
                let problem = format!("a block of {size} on dim {dim} does not divide {padded}");
                let fix = "pad each dim to a multiple of the product of its blocks";
                return Err(Error::new(ErrorKind::InvalidArgument, "inner blocks", problem, fix));
            }
            outer_sizes[dim] /= size;
            blocks.push(Block { dim, size, stride });
            let next = isize::try_from(size).ok().and_then(|size| stride.checked_mul(size));
            stride = next.ok_or_else(|| too_large(dims, data_type))?;
        }
        let outer = outer_sizes.iter().zip(strides).enumerate();
        blocks.extend(outer.map(|(dim, (&size, &stride))| Block { dim, size, stride }));
        Self::with_blocks(dims, data_type, &blocks, offset)
    }

    /// A view in any layout at all. The blocks of one dim are listed from its lowest digit to its
    /// highest, and the product of their sizes is its padded size.
    pub fn with_blocks(
        dims: &[usize],
        data_type: DataType,
        blocks: &[Block],
        offset: usize,
    ) -> Result<Self> {
        check_rank(dims.len())?;
        let invalid = |problem: String, fix: &str| {
            Err(Error::new(ErrorKind::InvalidArgument, "blocks", problem, fix))
        };
        if let Some(Block { dim, .. }) = blocks.iter().find(|block| block.dim >= dims.len()) {
            let problem = format!("one is on dim {dim}, but the tensor is {}", DisplayDims(dims));
            return invalid(problem, "count dims from 0");
        }
        let mut desc = Self {
            dims: PerDim::from_slice(dims),
            data_type,
            blocks: Blocks::new(),
            padded_dims: PerDim::from_slice(dims),
            starts: smallvec![0; dims.len()],
            offset,
            tag: None,
            reach: (0, 0),
        };
        for (dim, &size) in dims.iter().enumerate() {
            let (mut highest, mut padded) = (Block { dim, size: 1, stride: 0 }, 1usize);
            let mut has_empty_digit = false;
            for &block in blocks.iter().filter(|block| block.dim == dim) {
                padded =
                    padded.checked_mul(block.size).ok_or_else(|| too_large(dims, data_type))?;
                has_empty_digit |= highest.size == 0;
                if highest.size > 1 {
                    desc.blocks.push(highest);
                }
                highest = block;
            }
            if padded < size || has_empty_digit {
                let problem = format!("those of dim {dim} cover {padded} of its {size} elements");
                return invalid(problem, "give sizes above 0 whose product is at least the dim");
            }
            desc.blocks.push(highest);
            desc.padded_dims[dim] = padded;
        }
        check_inner_blocks(desc.blocks.len() - dims.len())?;
        desc.checked()
    }

    /// Makes sure that no later arithmetic on this descriptor can overflow.
    #[inline]
    fn checked(mut self) -> Result<Self> {
        let limit = i128::from(i64::MAX / i64::from(self.data_type.bits())).min(isize::MAX as i128);
        let volume = self.blocks.iter().fold(1i128, |n, b| n.saturating_mul(b.size.max(1) as i128));
        let steps = self.blocks.iter().filter(|block| block.size > 1);
        let mut spans = steps.map(|b| (b.size as i128).saturating_mul((b.stride as i128).abs()));
        let is_bounded = volume <= limit && spans.all(|span| span <= limit);
        let reach = is_bounded.then(|| self.find_reach()).filter(|reach| reach.1 <= limit);
        let (lowest, end) = reach.ok_or_else(|| too_large(&self.dims, self.data_type))?;
        if lowest < 0 {
            let problem = format!("is {}, so {self} reaches element {lowest}", self.offset);
            let fix = format!("raise it to at least {}", self.offset as i128 - lowest);
            return Err(Error::new(ErrorKind::InvalidArgument, "offset", problem, fix));
        }
        self.reach = (lowest as usize, end as usize);
        Ok(self)
    }

    fn find_reach(&self) -> (i128, i128) {
        if self.is_empty() {
            return (0, 0);
        }
        let (mut lowest, mut highest) = (self.offset as i128, self.offset as i128);
        for (dim, (&start, &padded)) in self.starts.iter().zip(&self.padded_dims).enumerate() {
            let (low, high) = offset_bounds(self.blocks_of(dim), start, start + padded - 1);
            lowest += low;
            highest += high;
        }
        (lowest, highest + 1)
    }

    /// The logical dims.
    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The dims with their padding, which a reorder writes as zeros and never reads.
    #[inline]
    pub fn padded_dims(&self) -> &[usize] {
        &self.padded_dims
    }

    /// The number of elements, without padding.
    pub fn element_count(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether a dim is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.dims.contains(&0)
    }

    /// The offset of the first element, or of its block if the view starts inside one.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Per dim, how far into its block the view starts. Only [`Self::window`] makes this nonzero.
    pub fn starts_in_block(&self) -> &[usize] {
        &self.starts
    }

    /// The digits of one dim's index, lowest first; none if there is no such dim.
    #[inline]
    pub fn blocks_of(&self, dim: usize) -> &[Block] {
        if self.blocks.len() == self.dims.len() {
            return self.blocks.get(dim).map_or(&[], std::slice::from_ref);
        }
        let first = self.blocks.partition_point(|block| block.dim < dim);
        &self.blocks[first..self.blocks.partition_point(|block| block.dim <= dim)]
    }

    /// The stride of each dim, or of its whole blocks if it has any.
    pub fn strides(&self) -> Vec<isize> {
        (0..self.rank()).map(|dim| self.highest_block(dim).stride).collect()
    }

    fn highest_block(&self, dim: usize) -> Block {
        *self.blocks_of(dim).last().expect("every dim has a block")
    }

    fn inner_blocks_of(&self, dim: usize) -> &[Block] {
        self.blocks_of(dim).split_last().map_or(&[], |(_, inner)| inner)
    }

    /// The tag that this descriptor was made from. Views have none.
    pub fn tag(&self) -> Option<&Tag> {
        self.tag.as_ref()
    }

    /// The dense layout with this one's order of dims and its blocks.
    pub fn nearest_tag(&self) -> Tag {
        self.tag.clone().unwrap_or_else(|| {
            let mut tag = Tag::row_major(self.rank());
            tag.order.sort_by_key(|&dim| {
                let block = self.highest_block(dim);
                Reverse((block.stride.unsigned_abs(), block.size > 1))
            });
            let inner = (0..self.rank()).flat_map(|dim| self.inner_blocks_of(dim));
            let mut inner: Vec<_> = inner.collect();
            inner.sort_by_key(|block| Reverse(block.stride.unsigned_abs()));
            tag.inner_blocks = inner.iter().map(|block| (block.dim, block.size)).collect();
            tag
        })
    }

    /// The size of a buffer for this tensor. As in oneDNN, that includes the gap after the last
    /// row of a strided one; a buffer only has to reach the end of [`Self::byte_range`].
    pub fn size_in_bytes(&self) -> usize {
        let steps = self.blocks.iter().filter(|b| b.size > 1 && b.stride > 0 && !self.is_empty());
        let span = steps.map(|block| block.size as i128 * block.stride as i128).max();
        self.bytes_up_to(span.unwrap_or(0).max(self.reach.1 as i128))
    }

    /// The bytes from the lowest element or padding to the highest.
    pub fn byte_range(&self) -> std::ops::Range<usize> {
        let ((lowest, end), bits) = (self.reach, u64::from(self.data_type.bits()));
        (lowest as u64 * bits / 8) as usize..(end as u64 * bits).div_ceil(8) as usize
    }

    fn bytes_up_to(&self, elements: i128) -> usize {
        ((elements * i128::from(self.data_type.bits()) + 7) / 8) as usize
    }

    /// The offset of the unused half of the last byte, if this is a whole 4-bit tensor with an odd
    /// count. A reorder zeroes it. A view leaves its neighbour's nibble alone.
    pub fn spare_nibble(&self) -> Option<usize> {
        let whole_nibbles = self.tag.is_some() && self.data_type.bits() == 4;
        whole_nibbles.then_some(self.reach.1).filter(|end| end % 2 == 1)
    }

    /// The offset of one element, or `None` if the index is outside the padded dims.
    pub fn offset_of(&self, index: &[usize]) -> Option<usize> {
        let inside = index.iter().zip(&self.padded_dims).all(|(index, size)| index < size);
        (inside && index.len() == self.rank()).then(|| {
            let per_dim =
                index.iter().zip(&self.starts).enumerate().map(|(dim, (index, start))| {
                    offset_bounds(self.blocks_of(dim), index + start, index + start).0
                });
            (self.offset as i128 + per_dim.sum::<i128>()) as usize
        })
    }
}

/// The least and the greatest offset that a dim's digits give to the indices `first..=last`.
fn offset_bounds(blocks: &[Block], first: usize, last: usize) -> (i128, i128) {
    let Some((highest, lower)) = blocks.split_last() else { return (0, 0) };
    if lower.is_empty() {
        let [x, y] = [first, last].map(|index| index as i128 * highest.stride as i128);
        return (x.min(y), x.max(y));
    }
    let step: usize = lower.iter().map(|block| block.size).product();
    let within = |digit: usize| {
        let base = digit * step;
        let (low, high) = offset_bounds(lower, first.max(base) - base, (last - base).min(step - 1));
        let offset = digit as i128 * highest.stride as i128;
        (offset + low, offset + high)
    };
    let (from, to) = (first / step, last / step);
    let mut bounds = within(from);
    // Between the two partial blocks at the ends, the extremes are in the outermost whole ones.
    let others = [(from + 1, from + 1 < to), (to.wrapping_sub(1), from + 2 < to), (to, from < to)];
    for (digit, _) in others.into_iter().filter(|&(_, distinct)| distinct) {
        let (low, high) = within(digit);
        bounds = (bounds.0.min(low), bounds.1.max(high));
    }
    bounds
}

fn check_one_per_dim<T: fmt::Debug>(argument: &str, values: &[T], dims: &[usize]) -> Result<()> {
    if values.len() == dims.len() {
        return Ok(());
    }
    let problem =
        format!("{values:?} are {}, but the tensor is {}", values.len(), DisplayDims(dims));
    Err(Error::new(ErrorKind::DimsMismatch, argument, problem, "give one for each dim"))
}

fn too_large(dims: &[usize], data_type: DataType) -> Error {
    let problem = format!("{data_type} {} in this layout spans over 2^63 bits", DisplayDims(dims));
    Error::new(ErrorKind::SizeOverflow, "dims", problem, "check the dims, blocks and strides")
}

/// Descriptors are equal if they hold the same digits, however they were made.
impl PartialEq for MemoryDesc {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for MemoryDesc {}

impl std::hash::Hash for MemoryDesc {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl MemoryDesc {
    fn identity(&self) -> impl Eq + std::hash::Hash + '_ {
        let Self { dims, data_type, blocks, padded_dims, starts, offset, .. } = self;
        (dims, data_type, blocks, padded_dims, starts, offset, self.spare_nibble())
    }
}

impl fmt::Display for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.data_type, DisplayDims(&self.dims))?;
        match &self.tag {
            Some(_) if self.rank() == 0 => Ok(()),
            Some(tag) => write!(f, " as {tag}"),
            None if self.blocks.len() > self.rank() => {
                write!(f, " in {} with strides {:?}", self.nearest_tag(), self.strides())
            }
            None => write!(f, " with strides {:?}", self.strides()),
        }?;
        if self.offset == 0 { Ok(()) } else { write!(f, " at offset {}", self.offset) }
    }
}

/// Prints dims as `2x3x4`.
#[derive(Clone, Copy, Debug)]
pub struct DisplayDims<'a>(pub &'a [usize]);

impl fmt::Display for DisplayDims<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("scalar") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|dim| write!(f, "x{dim}"))
    }
}
