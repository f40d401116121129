//! A plan's mappings, with numbers that may be left open.

use restride_ir::symbolic::gcd;
use restride_plan::{Digit, LookupId};
use smallvec::SmallVec;

use super::Num;

/// The function from a point to its offset in one operand: a [`restride_plan::Mapping`] whose
/// numbers may be open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MappingForm {
    pub(crate) base: Num,
    pub(crate) axes: Vec<AxisForm>,
    pub(crate) looked_up: Vec<LookedUpForm>,
    /// Whether the coordinate on the seam axis counts from the start of the point's piece, and not
    /// from 0.
    pub(crate) is_relative: bool,
}

/// What a lookup's integer adds to an offset, as in a [`restride_plan::LookedUp`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LookedUpForm {
    pub(crate) lookup: LookupId,
    pub(crate) map: AxisForm,
}

/// What one axis adds to an offset: a [`restride_plan::AxisMap`] whose shift and stride may be
/// open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisForm {
    pub(crate) shift: Num,
    /// The coordinate's digits within a block, the lowest first.
    pub(crate) digits: SmallVec<[Digit; 2]>,
    /// The stride of the highest digit, which counts the blocks and has no bound.
    pub(crate) stride: Num,
    /// The stride if it is built in. For an open stride this is a huge stand-in, which sorts among
    /// the operand's other open strides as the real one does.
    pub(crate) sort_stride: i64,
    /// See [`restride_plan::AxisMap::is_looked_up`]. The stride is 0 then, and `sort_stride` is a
    /// stand-in, which [`Self::looked_up`] explains.
    pub(crate) is_looked_up: bool,
}

impl MappingForm {
    /// A number that divides the base, and also whatever the lookups add to an offset.
    pub(crate) fn base_multiple(&self) -> i64 {
        let looked_up = self.looked_up.iter().flat_map(|own| own.map.stride_multiples());
        looked_up.fold(self.base.multiple(), gcd)
    }
}

impl AxisForm {
    /// An axis that adds 1 to the offset once in every `interval` coordinates.
    pub(crate) fn counting(interval: i64) -> Self {
        let digits = smallvec::smallvec![Digit { size: interval, stride: 0 }];
        Self { digits, stride: Num::Const(1), sort_stride: 1, ..Self::constant() }
    }

    /// An axis that adds nothing to the offset.
    pub(crate) fn constant() -> Self {
        Self {
            shift: Num::Const(0),
            digits: SmallVec::new(),
            stride: Num::Const(0),
            sort_stride: 0,
            is_looked_up: false,
        }
    }

    /// An axis whose coordinate picks an integer of a lookup, which the map `slices` turns into an
    /// offset. The slices of neighbouring coordinates may lie anywhere. So the axis gets a
    /// [`Self::sort_stride`] of just over twice the distance from one slice to the next, which
    /// sorts it after the axes within a slice.
    pub(super) fn looked_up(slices: &Self) -> Self {
        let least = slices.stride_at(1).saturating_abs().max(1);
        let sort_stride = least.checked_mul(2).map_or(least, |twice| twice + 1);
        Self { sort_stride, is_looked_up: true, ..Self::constant() }
    }

    /// How many coordinates one block of the layout has on this axis, or 1 if the axis has no
    /// blocks. It is the product of the sizes of [`Self::digits`].
    pub(crate) fn block(&self) -> i64 {
        self.digits.iter().map(|digit| digit.size).product()
    }

    /// For each digit, a number that divides its stride.
    pub(crate) fn stride_multiples(&self) -> impl Iterator<Item = i64> {
        self.digits.iter().map(|digit| digit.stride).chain([self.stride.multiple()])
    }

    /// How many neighbouring coordinates share one offset, as those of a group share a scale. It is
    /// 1 for an ordinary axis, and None if all coordinates have the same offset.
    pub(crate) fn repeats(&self) -> Option<i64> {
        let still = self.digits.iter().take_while(|digit| digit.stride == 0);
        let moves = self.sort_stride != 0 || still.clone().count() < self.digits.len();
        moves.then(|| still.map(|digit| digit.size).product())
    }

    /// Whether the offset depends on the coordinate at all.
    pub(crate) fn varies(&self) -> bool {
        self.repeats().is_some()
    }

    /// What a coordinate adds to an offset. This ignores the shift and takes [`Self::sort_stride`]
    /// for an open stride, so it serves for ordering and estimating, and not for addressing.
    pub(crate) fn offset_of(&self, mut coordinate: i64) -> i64 {
        let mut offset = 0;
        for digit in &self.digits {
            offset += coordinate % digit.size * digit.stride;
            coordinate /= digit.size;
        }
        self.sort_stride.saturating_mul(coordinate).saturating_add(offset)
    }

    /// How far the offset moves when the coordinate goes from 0 to `distance`. If neighbouring
    /// coordinates share an element, `distance` is raised to reach at least the next element.
    pub(crate) fn stride_at(&self, distance: i64) -> i64 {
        self.offset_of(distance.max(self.repeats().unwrap_or(0)))
    }
}
