//! Descriptors made from others. The data never moves.

use super::{Block, DisplayDims, MemoryDesc, check_one_per_dim};
use crate::tag::check_rank;
use crate::{DataType, Error, ErrorKind, Result};

impl MemoryDesc {
    /// The same layout for elements of another type.
    pub fn with_data_type(&self, data_type: DataType) -> Result<Self> {
        Self { data_type, ..self.clone() }.checked()
    }

    /// The same tensor, `elements` further into its buffer, or nearer its start if negative.
    pub fn shifted(&self, elements: isize) -> Result<Self> {
        let offset = self.offset.checked_add_signed(elements).ok_or_else(|| {
            let problem = format!("{elements} moves {self} out of any buffer");
            Error::new(
                ErrorKind::InvalidArgument,
                "shift",
                problem,
                "keep the offset at 0 or above",
            )
        })?;
        Self { offset, tag: None, ..self.clone() }.checked()
    }

    /// Whether the two differ at most in where they start.
    #[inline]
    pub fn is_shift_of(&self, other: &Self) -> bool {
        self.data_type == other.data_type
            && self.dims == other.dims
            && self.blocks == other.blocks
            && self.padded_dims == other.padded_dims
            && self.starts == other.starts
    }

    /// The part with these `dims` that starts at `origin`: oneDNN's sub-memory. It may start and
    /// end inside a block, and it has a dim's padding if it reaches the end of that dim.
    pub fn window(&self, dims: &[usize], origin: &[usize]) -> Result<Self> {
        check_one_per_dim("window dims", dims, &self.dims)?;
        check_one_per_dim("window origin", origin, &self.dims)?;
        let mut window = Self { dims: dims.into(), tag: None, ..self.clone() };
        let mut offset = self.offset as i128;
        let mut highest = 0;
        for (dim, (&size, &start)) in dims.iter().zip(origin).enumerate() {
            let whole = self.dims[dim];
            if start.checked_add(size).is_none_or(|end| end > whole) {
                let problem = format!("takes {size} from {start} on dim {dim}, which has {whole}");
                let fix = "keep origin plus size within the dim";
                return Err(Error::new(ErrorKind::DimsMismatch, "window", problem, fix));
            }
            let padded = if start + size == whole { self.padded_dims[dim] - start } else { size };
            let block: usize = self.inner_blocks_of(dim).iter().map(|block| block.size).product();
            let start = start + self.starts[dim];
            highest += self.blocks_of(dim).len();
            let outer = &mut window.blocks[highest - 1];
            offset += (start / block) as i128 * outer.stride as i128;
            outer.size = (start % block + padded).div_ceil(block);
            window.starts[dim] = start % block;
            window.padded_dims[dim] = padded;
        }
        window.offset = if window.is_empty() { 0 } else { offset as usize };
        window.checked()
    }

    /// The [`Self::window`] with a range of one dim, and all of the others.
    pub fn narrow(&self, dim: usize, range: std::ops::Range<usize>) -> Result<Self> {
        if dim >= self.rank() || range.start > range.end {
            let problem = format!("takes {range:?} on dim {dim} of {self}");
            let fix = "count dims from 0, and give the range's start first";
            return Err(Error::new(ErrorKind::DimsMismatch, "window", problem, fix));
        }
        let mut dims = self.dims.clone();
        let mut origin: super::PerDim<usize> = smallvec::smallvec![0; self.rank()];
        (dims[dim], origin[dim]) = (range.len(), range.start);
        self.window(&dims, &origin)
    }

    /// The tensor whose dim `i` is this one's dim `axes[i]`, as in NumPy and PyTorch.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        check_one_per_dim("axes", axes, &self.dims)?;
        let inverse = (0..self.rank()).map(|old| axes.iter().position(|&axis| axis == old));
        let inverse: Vec<usize> = inverse.collect::<Option<_>>().ok_or_else(|| {
            let fix = format!("list each number below {} once", self.rank());
            let problem = format!("{axes:?} is not a permutation");
            Error::new(ErrorKind::InvalidArgument, "axes", problem, fix)
        })?;
        let pick = |values: &[usize]| axes.iter().map(|&old| values[old]).collect();
        let blocks = axes.iter().flat_map(|&old| self.blocks_of(old));
        let mut tag = self.tag.clone();
        if let Some(tag) = &mut tag {
            let blocked = tag.inner_blocks.iter_mut().map(|(dim, _)| dim);
            tag.order.iter_mut().chain(blocked).for_each(|dim| *dim = inverse[*dim]);
        }
        Ok(Self {
            dims: pick(&self.dims),
            padded_dims: pick(&self.padded_dims),
            starts: pick(&self.starts),
            blocks: blocks.map(|&block| Block { dim: inverse[block.dim], ..block }).collect(),
            tag,
            ..*self
        })
    }

    /// The tensor in which `dim` and the next dim have become one, whatever their strides are. That
    /// turns a cache's page and its place in the page into a slot. Neither may have padding.
    pub fn merge_dims(&self, dim: usize) -> Result<Self> {
        let inner = dim.saturating_add(1);
        let is_whole = |dim: usize| {
            self.starts[dim] == 0
                && self.blocks_of(dim).iter().map(|block| block.size).product::<usize>()
                    == self.dims[dim]
        };
        if inner >= self.rank() || !is_whole(inner) || !is_whole(dim) {
            let problem = format!("dims {dim} and {inner} of {self} cannot be merged");
            let fix = "count dims from 0, and merge only dims without padding or partial blocks";
            return Err(Error::new(ErrorKind::InvalidArgument, "dim", problem, fix));
        }
        let mut dims = self.dims.clone();
        dims.remove(inner);
        dims[dim] *= self.dims[inner];
        if self.is_empty() {
            return Self::row_major(&dims, self.data_type);
        }
        let old_dims = [inner].into_iter().chain((0..self.rank()).filter(|&old| old != inner));
        let renumbered =
            |block: &Block| Block { dim: block.dim - usize::from(block.dim > dim), ..*block };
        let blocks: Vec<Block> =
            old_dims.flat_map(|old| self.blocks_of(old)).map(renumbered).collect();
        let (mut starts, mut padded_dims) = (self.starts.clone(), self.padded_dims.clone());
        starts.remove(inner);
        padded_dims.remove(inner);
        padded_dims[dim] = dims[dim];
        let merged = Self::with_blocks(&dims, self.data_type, &blocks, self.offset)?;
        Self { starts, padded_dims, ..merged }.checked()
    }

    /// The same elements, in the same row-major order, under other dims.
    ///
    /// Dims that are split or merged must have no blocks or padding, and merged ones must be
    /// contiguous. Other dims keep theirs.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        check_rank(dims.len())?;
        let refuse = |kind, problem: &str, fix: &str| {
            let problem = format!("{self} cannot be viewed as {}: {problem}", DisplayDims(dims));
            Err(Error::new(kind, "dims", problem, fix))
        };
        let volume = dims.iter().try_fold(1usize, |volume, &dim| volume.checked_mul(dim));
        if volume != Some(self.element_count()) {
            return refuse(ErrorKind::DimsMismatch, "the counts differ", "keep the element count");
        }
        if self.is_empty() {
            return Self::row_major(dims, self.data_type);
        }
        let Some(mut reshaped) = self.regroup(dims) else {
            let problem = "a dim to split or merge is blocked, padded or not contiguous";
            return refuse(ErrorKind::InvalidArgument, problem, "reorder it to row-major first");
        };
        // A whole tensor stays whole, so that it keeps its spare nibble.
        reshaped.tag = self.tag.as_ref().map(|_| reshaped.nearest_tag());
        reshaped.checked()
    }

    /// Matches old and new dims from the right, in the smallest groups of equal volume.
    fn regroup(&self, dims: &[usize]) -> Option<Self> {
        let mut blocks = Vec::new();
        let mut padded_dims = super::PerDim::from_slice(dims);
        let mut starts = smallvec::smallvec![0; dims.len()];
        let is_plain =
            |dim| self.blocks_of(dim).len() == 1 && self.padded_dims[dim] == self.dims[dim];
        let mut old_dims = (0..self.rank()).rev().peekable();
        // The stride of the next digit, and how much of the old dims is not yet handed out.
        let (mut stride, mut left) = (1isize, 1usize);
        for (dim, &size) in dims.iter().enumerate().rev() {
            let is_spare = |&old: &usize| size > 1 && self.dims[old] == 1 && is_plain(old);
            while old_dims.next_if(is_spare).is_some() {}
            if let Some(old) = old_dims.next_if(|&old| left == 1 && self.dims[old] == size) {
                blocks.extend(self.blocks_of(old).iter().map(|&block| Block { dim, ..block }));
                (padded_dims[dim], starts[dim]) = (self.padded_dims[old], self.starts[old]);
                let highest = self.highest_block(old);
                stride = highest.stride * highest.size as isize;
                continue;
            }
            while left % size != 0 {
                let old = old_dims.next().filter(|&old| is_plain(old))?;
                let block = self.highest_block(old);
                if block.size > 1 && left == 1 {
                    stride = block.stride;
                } else if block.size > 1 && block.stride != stride * left as isize {
                    return None;
                }
                left *= block.size;
            }
            blocks.push(Block { dim, size, stride });
            stride *= size as isize;
            left /= size;
        }
        blocks.sort_by_key(|block| block.dim);
        let (dims, blocks) = (dims.into(), blocks.into());
        old_dims.all(is_plain).then_some(Self {
            dims,
            blocks,
            padded_dims,
            starts,
            tag: None,
            ..*self
        })
    }
}
