//! How a box is cut into slices, if its stage has an index or a count.
//!
//! A box's *slice* is those of its points that read the same integers from the lookups. The steps
//! still work on whole boxes. Only the loads and stores that depend on the integers go slice by
//! slice.

use restride_cpu_kernels::Pair;
use restride_plan::{AxisId, Rule, Stage};

use super::nest::{AxisLoop, Few, Nest, Outline};
use super::tiling::{Share, Tiling};

/// A box's *corner* is its first point. This gives the corner of any box of a region.
#[derive(Clone, Debug)]
pub(crate) struct Corner {
    /// The first point of the region's first box.
    origin: Few<i64>,
    shared: Few<AxisLoop>,
}

/// The slices of one transfer.
#[derive(Debug)]
pub(crate) struct Slices {
    pub(crate) corner: Corner,
    /// The loops that go from slice to slice, the longest first. There is at least one.
    pub(crate) loops: Few<SliceLoop>,
    pub(crate) deciding: Deciding,
}

/// The lookups that can leave a slice out of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deciding {
    /// Only the lookups that add to the offsets in the transfer's tensor. A load must ignore the
    /// others, because several slices may share an element that it loads. If another lookup skips
    /// one of those slices, the rest still need that element.
    Own,
    /// All of the stage's lookups.
    All,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SliceLoop {
    /// The loop, with the size that it has in a full box.
    pub(crate) along: AxisLoop,
    /// Its position among the shared loops, if it is one of them.
    shared: Option<usize>,
    /// What one iteration adds to the offsets, apart from what the lookups add.
    pub(crate) strides: Pair<i64>,
}

impl Corner {
    /// The first point of the box with these shares.
    #[inline]
    pub(crate) fn point(&self, shares: &[Share]) -> Few<i64> {
        let mut point = self.origin.clone();
        for (along, share) in self.shared.iter().zip(shares) {
            point[along.axis] += along.weight * share.first;
        }
        point
    }

    /// The corner of a region's boxes, if all points of a box are compared with the same integer of
    /// the stage's count. If the count skips the corner of such a box, it skips the whole box.
    pub(super) fn if_counted_as_one(
        stage: &Stage,
        outline: &Outline,
        tiling: &Tiling,
    ) -> Option<Self> {
        let count = stage.lookups().iter().find(|lookup| lookup.rule == Rule::Count)?;
        let nests = || outline.targets.iter().map(|target| &target.bounds);
        let least = |axis: AxisId| nests().map(|nest| nest.origin[axis]).fold(i64::MAX, i64::min);
        let origin: Few<i64> = AxisId::all(stage.rank()).map(least).collect();
        let is_thin = |axis: AxisId| {
            nests().all(|nest| {
                nest.origin[axis] == origin[axis] && nest.loops.iter().all(|own| own.axis != axis)
            }) && tiling.iterated().iter().all(|own| own.axis != axis)
        };
        let mut varying =
            AxisId::each(&count.integers.mapping.axes).filter(|(_, map)| !map.is_constant());
        varying
            .all(|(axis, _)| is_thin(axis))
            .then(|| Self { origin, shared: tiling.shared.clone() })
    }
}

impl SliceLoop {
    /// Its iterations in the box with these shares.
    #[inline]
    pub(crate) fn size(&self, shares: &[Share]) -> i64 {
        self.shared.map_or(self.along.size, |at| shares[at].count)
    }
}

impl Slices {
    /// The slices of a nest. `strides_of` is called with the position and the axis of each loop. It
    /// gives the loop's strides if the loop goes from slice to slice, and None if it stays within a
    /// slice.
    pub(super) fn new(
        nest: &Nest,
        tiling: &Tiling,
        deciding: Deciding,
        mut strides_of: impl FnMut(usize, AxisId) -> Option<Pair<i64>>,
    ) -> Self {
        let box_loops = tiling.box_loops(nest);
        let all = nest.loops.iter().chain(&tiling.shared).zip(box_loops.sizes()).enumerate();
        let of_slices = all.filter(|(_, (_, size))| *size > 1).filter_map(|(at, (along, size))| {
            let (along, shared) =
                (AxisLoop { size: size as i64, ..*along }, at.checked_sub(box_loops.own));
            Some(SliceLoop { along, shared, strides: strides_of(at, along.axis)? })
        });
        let mut loops: Few<SliceLoop> = of_slices.collect();
        loops.sort_by_key(|own| -own.along.size);
        if loops.is_empty() {
            let along = AxisLoop { axis: AxisId::new(0), weight: 0, size: 1 };
            loops.push(SliceLoop { along, shared: None, strides: Pair::default() });
        }
        let corner = Corner { origin: nest.origin.clone(), shared: tiling.shared.clone() };
        Self { corner, loops, deciding }
    }

    /// How many slices a full box has.
    pub(crate) fn count(&self) -> usize {
        self.loops.iter().map(|own| own.along.size as usize).product()
    }
}
