//! A function from a point to an offset in one operand.
//!
//! A layout with blocks cuts a coordinate into *digits*, as a number is cut into decimal ones, and
//! gives each digit a stride. Each operand keeps its own digits, so the blocks of two operands need
//! not divide each other.

use restride_common::MemoryDesc;
use smallvec::SmallVec;

use crate::LookupId;

/// A digit of a coordinate. It takes the values below `size`, and adds its value times `stride` to
/// the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digit {
    /// How many values the digit takes.
    pub size: i64,
    /// The distance in elements between neighbouring values.
    pub stride: i64,
}

/// An *axis map* says what one axis adds to an offset: `coordinate + shift` is cut into digits,
/// each with its stride.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct AxisMap {
    /// Added to the coordinate first. The sum is never negative within the piece.
    pub shift: i64,
    /// All digits but the highest, lowest first. If a group of coordinates shares one element, such
    /// as a scale, the lowest digit has the size of that group and the stride 0.
    pub digits: SmallVec<[Digit; 2]>,
    /// The stride of the highest digit, which has no bound.
    pub stride: i64,
    /// Whether the coordinate only picks one of a lookup's integers, which then moves the offset
    /// through [`Mapping::looked_up`]. This axis map adds nothing in that case, but points that
    /// differ on the axis can still have different elements.
    pub is_looked_up: bool,
}

impl AxisMap {
    /// The axis map with a single digit.
    pub(crate) fn linear(stride: i64) -> Self {
        Self { stride, ..Self::default() }
    }

    /// The axis map that gives the coordinate `c` the offset which `self` gives to
    /// `c / group_size`.
    pub(crate) fn in_groups_of(mut self, group_size: i64) -> Self {
        self.digits.insert(0, Digit { size: group_size, stride: 0 });
        self.shift *= group_size;
        self.coalesce();
        self
    }

    /// The size of a block on this axis, which is the product of the sizes of all digits but the
    /// highest.
    pub fn block(&self) -> i64 {
        self.digits.iter().map(|digit| digit.size).product()
    }

    /// The stride of the lowest digit.
    pub fn lowest_stride(&self) -> i64 {
        self.digits.first().map_or(self.stride, |digit| digit.stride)
    }

    /// Whether all coordinates have the same offset.
    pub fn is_constant(&self) -> bool {
        !self.is_looked_up && self.stride == 0 && self.digits.iter().all(|digit| digit.stride == 0)
    }

    /// What this coordinate adds to the offset.
    #[inline]
    pub fn offset(&self, coordinate: i64) -> i64 {
        let mut rest = coordinate + self.shift;
        let mut offset = 0;
        for digit in &self.digits {
            offset += rest % digit.size * digit.stride;
            rest /= digit.size;
        }
        offset + rest * self.stride
    }

    /// Drops digits of size 1, and merges two neighbouring digits wherever the higher one's stride
    /// is the lower one's stride times its size. No offset changes.
    pub(crate) fn coalesce(&mut self) {
        let continues = |low: &Digit, stride| low.stride.checked_mul(low.size) == Some(stride);
        let mut kept: SmallVec<[Digit; 2]> = SmallVec::new();
        for digit in self.digits.drain(..).filter(|digit| digit.size > 1) {
            match kept.last_mut() {
                Some(low) if continues(low, digit.stride) => low.size *= digit.size,
                _ => kept.push(digit),
            }
        }
        if let Some(&low) = kept.last().filter(|low| continues(low, self.stride)) {
            kept.pop();
            self.stride = low.stride;
        }
        self.digits = kept;
    }

    /// Drops the digits that no coordinate below `extent` reaches.
    fn trim(&mut self, extent: i64) {
        while let Some(&highest) =
            self.digits.last().filter(|_| self.shift + extent <= self.block())
        {
            self.digits.pop();
            self.stride = highest.stride;
        }
    }
}

/// The offset, in elements, of every point of a piece in one operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Mapping {
    /// The offset before any coordinate adds to it.
    pub base: i64,
    /// What the point's coordinate on each axis adds.
    pub axes: Vec<AxisMap>,
    /// What each integer that the point looks up adds.
    pub looked_up: Vec<LookedUp>,
}

/// A coordinate that comes from a lookup, and not from the point's place on an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LookedUp {
    /// Where the coordinate comes from.
    pub lookup: LookupId,
    /// What it adds to the offset.
    pub map: AxisMap,
}

impl Mapping {
    /// The offset of a point, without what its lookups add.
    pub fn offset(&self, point: &[i64]) -> i64 {
        let along = self.axes.iter().zip(point).map(|(axis, &coordinate)| axis.offset(coordinate));
        self.base + along.sum::<i64>()
    }

    /// What the lookups add to an offset, given the integer of each of the stage's lookups.
    #[inline]
    pub fn looked_up_offset(&self, integers: &[i64]) -> i64 {
        self.looked_up.iter().map(|own| own.map.offset(integers[own.lookup])).sum()
    }

    /// The mapping that gives the offset `base` to every point of a piece with `rank` axes.
    pub(crate) fn constant(base: i64, rank: usize) -> Self {
        Self { base, axes: vec![AxisMap::default(); rank], looked_up: Vec::new() }
    }

    /// Replaces the coordinate on an axis with a lookup's integer.
    pub(crate) fn look_up(&mut self, axis: usize, lookup: LookupId) {
        let stand_in = AxisMap { is_looked_up: true, ..AxisMap::default() };
        let map = std::mem::replace(&mut self.axes[axis], stand_in);
        self.looked_up.push(LookedUp { lookup, map });
    }

    /// The layout of a tensor, with an axis for each dim. The `varying_dim` gets the same digits
    /// whatever its size is now, because its size will differ in later problems.
    pub(crate) fn of(desc: &MemoryDesc, varying_dim: Option<usize>) -> Self {
        let elements =
            (desc.byte_range().end as i64 * 8 / i64::from(desc.data_type().bits())).max(1);
        let axis = |dim: usize| {
            let blocks = desc.blocks_of(dim).iter();
            let mut digits: SmallVec<[Digit; 2]> =
                blocks.map(|b| Digit { size: b.size as i64, stride: b.stride as i64 }).collect();
            // A highest digit that only takes the value 0 may have any stride, even one so large
            // that arithmetic on it would overflow. Clamping such a stride changes no offset.
            let varies = varying_dim == Some(dim);
            let longest = if varies { elements.max(1 << 30) } else { elements };
            let stride = digits.pop().map_or(0, |highest| highest.stride.clamp(-longest, longest));
            let shift = desc.starts_in_block()[dim] as i64;
            let mut axis = AxisMap { shift, digits, stride, is_looked_up: false };
            axis.coalesce();
            if !varies {
                axis.trim(desc.padded_dims()[dim] as i64);
            }
            axis
        };
        let axes = (0..desc.rank()).map(axis).collect();
        Self { base: desc.offset() as i64, axes, looked_up: Vec::new() }
    }

    /// Turns the layout of a tensor that has an element for each group, such as the scales, into a
    /// mapping from the points of `dims`. On each dim, `group_sizes[dim]` neighbouring coordinates
    /// share one element.
    pub(crate) fn grouped(mut self, dims: &[usize], group_sizes: &[usize]) -> Self {
        for ((axis, &size), &group_size) in self.axes.iter_mut().zip(dims).zip(group_sizes) {
            let map = std::mem::take(axis);
            if group_size >= size {
                self.base += map.offset(0);
            } else {
                *axis = map.in_groups_of(group_size as i64);
            }
        }
        self
    }
}
