//! What follows from a tiling at little cost: its skew, its walks and its share of the parts.

use super::digits::{self, Run, Side, volume};
use super::groups::Groups;
use super::tiling::{Path, Tiling};
use super::walk::Walk;
use super::{LINE_BITS, SECTOR_BITS};
use crate::form::{Form, Parts};

/// Repeats a box for each part that it meets, so that a work-group looks up only one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ByPart {
    pub(crate) axis: usize,
    /// How many boxes two neighbouring parts can have in common.
    pub(crate) spread: i64,
    /// How many work-groups that adds along the axis.
    pub(super) repeats: i64,
}

/// A schedule but for its use of local memory.
pub(super) struct Outline {
    pub(super) halo: Vec<i64>,
    /// The extents of a box with its halo.
    pub(super) loaded: Vec<i64>,
    /// Empty unless the box is staged.
    pub(super) loads: Vec<Walk>,
    pub(super) stores: Vec<Walk>,
    pub(super) by_part: Option<ByPart>,
    pub(super) groups: Option<Groups>,
}

/// Moves each run of the destination back to the start of its sector.
#[derive(Clone, Copy, Debug)]
pub(super) struct Skew {
    pub(super) axis: usize,
    pub(super) halo: i64,
    pub(super) alignment: i64,
}

/// A box on one side.
pub(super) struct View<'a> {
    pub(super) side: Side<'a>,
    pub(super) digits: digits::Digits,
    pub(super) run: Run,
}

impl<'a> View<'a> {
    pub(super) fn new(side: Side<'a>, extents: &[i64]) -> Self {
        let digits = side.digits(extents);
        Self { side, run: side.run(extents, &digits), digits }
    }

    /// The skew that aligns the stores, if they need one and the box has room for it.
    pub(super) fn skew(&self, path: Path, extents: &[i64]) -> Option<Skew> {
        let Self { side, run, .. } = *self;
        let alignment = SECTOR_BITS / side.bits();
        let last = *self.digits[..run.digits].last()?;
        let possible = side.form.one_dst
            && side.form.search().is_none()
            && path != Path::Words
            && run.len == volume(&self.digits[..run.digits])
            && run.len % alignment == 0
            && run.len >= 2 * alignment
            && last.weight == side.operand.mapping.axes[last.axis].block()
            && extents[last.axis] < side.form.window[last.axis].extent;
        let steps = (alignment + last.stride - 1) / last.stride;
        (possible && run.alignment < alignment && run.alignment * side.bits() >= 8)
            .then_some(Skew { axis: last.axis, halo: steps * last.weight, alignment })
    }

    /// Walks the box in this side's order, with up to `vector` elements to an access.
    pub(super) fn walk(
        &self,
        mut corner: Vec<i64>,
        extents: &[i64],
        vector: i64,
        skew: Option<Skew>,
    ) -> Walk {
        if let (Some(axis), Some((start, _))) = (self.side.own_axis(), self.side.stretch(extents)) {
            corner[axis] = start;
        }
        match skew {
            Some(skew) => Walk::new(corner, &self.digits, vector.min(128 / self.side.bits()))
                .skewed(self.run.digits, skew.alignment),
            None => Walk::new(corner, &self.digits, vector.min(self.run.vector(self.side.bits()))),
        }
    }
}

impl Outline {
    pub(super) fn new(form: &Form, tiling: &Tiling) -> Self {
        let extents = &tiling.extents;
        let origin = vec![0; extents.len()];
        let lead = View::new(Side::lead(form), extents);
        let skew = lead.skew(tiling.path, extents);
        let mut halo = origin.clone();
        if let Some(skew) = skew {
            halo[skew.axis] = skew.halo;
        }
        let mut loaded: Vec<i64> =
            extents.iter().zip(&halo).map(|(extent, halo)| extent + halo).collect();
        let (loads, stores) = if tiling.path == Path::Local {
            if let Some(src) = Side::sources(form).next().filter(|_| form.join_axis.is_none()) {
                loaded = src.in_whole_blocks(&loaded);
            }
            let corner: Vec<i64> = halo.iter().map(|halo| -halo).collect();
            let loads = Side::sources(form).map(|side| {
                // A halo on the join axis belongs to every class, so none has a stretch of its own.
                let shared = side.own_axis().is_none_or(|axis| halo[axis] > 0);
                let mut view = View::new(Side { shared, ..side }, &loaded);
                view.run.alignment = View::new(side, &loaded).run.alignment.min(view.run.alignment);
                if tiling.realigns {
                    view.run.alignment = 0;
                }
                view.walk(corner.clone(), &loaded, i64::MAX, None)
            });
            let views = Side::destinations(form).map(|side| View::new(side, extents));
            let stores = views.map(|view| view.walk(origin.clone(), extents, tiling.vector, skew));
            (loads.collect(), stores.collect())
        } else {
            // Two nibbles stay together even where that cannot be told here; the bridge checks it.
            let least = if Side::destinations(form).any(|side| side.bits() == 4) { 2 } else { 1 };
            let mut walk = lead.walk(origin.clone(), extents, tiling.vector, skew);
            if walk.vector < least {
                walk = Walk::new(origin, &lead.digits, least);
            }
            (Vec::new(), vec![walk])
        };
        let by_part = ragged_parts(form).filter(|_| tiling.by_part).map(|(axis, rows)| {
            let spread = 1 + (halo[axis] + extents[axis] - 1) / extents[axis];
            ByPart { axis, spread, repeats: spread * (rows - 1) }
        });
        let groups = Groups::new(form, extents, &loaded);
        Self { halo, loaded, loads, stores, by_part, groups }
    }

    pub(super) fn is_skewed(&self) -> bool {
        self.halo.iter().any(|&halo| halo > 0)
    }

    /// The least width of an element in local memory.
    pub(super) fn staged_bits(form: &Form, tiling: &Tiling) -> i64 {
        match (tiling.path, tiling.early) {
            (Path::Local, true) => Side::destinations(form).map(Side::bits).fold(8, i64::max),
            (Path::Local, false) => {
                // Nibbles stay packed only if the stores can take several rows at once.
                let lead = View::new(Side::lead(form), &tiling.extents);
                let least = if lead.run.len * lead.side.bits() < LINE_BITS { 8 } else { 4 };
                Side::sources(form).map(Side::bits).fold(least, i64::max)
            }
            _ => 0,
        }
    }
}

/// The join axis and the rows of the only class, if its parts are ragged and share no byte.
pub(super) fn ragged_parts(form: &Form) -> Option<(usize, i64)> {
    match &form.classes[..] {
        [class] if class.dst.data_type.bits() > 4 => match class.parts {
            Parts::Ragged { rows, .. } => Some((form.join_axis?, rows)),
            _ => None,
        },
        _ => None,
    }
}
