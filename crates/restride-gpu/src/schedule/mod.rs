//! Schedules: which box of points each work-group takes, and how its threads walk it.

mod candidates;
mod cost;
mod digits;
mod groups;
mod image;
mod outline;
mod overhang;
mod roles;
mod runs;
mod spent;
mod staging;
mod tiling;
mod walk;
mod weights;

use std::fmt;

use restride_common::DisplayDims;
use restride_ir::symbolic::gcd;
use restride_xpu::DeviceInfo;

pub(crate) use self::candidates::{check_forced, terms, tilings};
use self::digits::Side;
pub(crate) use self::groups::Groups;
pub(crate) use self::image::Image;
pub(crate) use self::outline::ByPart;
use self::outline::{Outline, View, ragged_parts};
pub(crate) use self::overhang::Overhang;
pub(crate) use self::runs::{shared_run_bytes, strided_side};
pub(crate) use self::staging::Staging;
use self::staging::stage;
pub use self::tiling::{Path, Tiling};
pub(crate) use self::walk::{Point, Walk};
use crate::form::{Form, Num};

/// A store that covers only part of a sector costs far more than a whole one.
const SECTOR_BITS: i64 = 256;
/// What one memory request of neighbouring threads should cover.
const LINE_BITS: i64 = 1024;
/// How wide the accesses that cross local memory should be.
const ROW_BITS: i64 = 32;
/// Every device with block messages has sub-groups of this size.
const BLOCK_LANES: i64 = 16;

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(crate) tiling: Tiling,
    /// Per axis, how far before its origin a skewed box can start.
    pub(crate) halo: Vec<i64>,
    overhang: Option<Overhang>,
    /// The axes in the order in which work-groups count their boxes, fastest first.
    pub(crate) order: Vec<usize>,
    /// One walk for all classes, or one for each.
    pub(crate) stores: Vec<Walk>,
    pub(crate) staging: Option<Staging>,
    pub(crate) by_part: Option<ByPart>,
    pub(crate) groups: Option<Groups>,
    /// The size of its sub-groups, if that matters to it.
    pub(crate) sub_group_size: Option<u32>,
}

impl Schedule {
    /// None if the box does not fit the device's local memory. The form includes the overhang.
    pub(crate) fn new(
        form: &Form,
        overhang: Option<Overhang>,
        tiling: Tiling,
        info: &DeviceInfo,
    ) -> Option<Self> {
        let outline = Outline::new(form, &tiling);
        let order = tiling.group_order(form);
        let uses_blocks =
            info.features.blocks && tiling.path == Path::Vectors && !outline.is_skewed();
        let in_blocks =
            (uses_blocks && !tiling.by_part).then(|| block_walk(form, &tiling)).flatten();
        let in_blocks_of = in_blocks.is_some().then_some(BLOCK_LANES as u32);
        // A sub-group's threads share their registers, and a staged box needs many.
        let narrowest = info.sub_group_sizes.iter().copied().min();
        let narrowest = narrowest.filter(|&size| tiling.threads % i64::from(size) == 0);
        let sub_group_size = in_blocks_of.or(narrowest.filter(|_| tiling.path == Path::Local));
        let (stores, staging) = if tiling.path == Path::Local {
            stage(form, &tiling, &outline, info).map(|(stores, staging)| (stores, Some(staging)))?
        } else {
            (in_blocks.map_or(outline.stores, |walk| vec![walk]), None)
        };
        let Outline { halo, by_part, groups, .. } = outline;
        Some(Self {
            tiling,
            halo,
            overhang,
            order,
            stores,
            staging,
            by_part,
            groups,
            sub_group_size,
        })
    }

    pub(crate) fn is_skewed(&self) -> bool {
        self.halo.iter().any(|&halo| halo > 0)
    }

    /// How far before a multiple of its extent each box has its origin.
    pub(crate) fn overhang(&self, axis: usize) -> i64 {
        self.overhang.filter(|overhang| overhang.axis == axis).map_or(0, |overhang| overhang.len)
    }

    /// How far past the window's end on an axis the grid of boxes must go.
    pub(crate) fn slack(&self, axis: usize) -> i64 {
        self.halo[axis] + self.overhang(axis)
    }

    /// How many work-groups there are along an axis beyond one for each box.
    pub(crate) fn repeats(&self, axis: usize) -> i64 {
        self.by_part.filter(|by_part| by_part.axis == axis).map_or(0, |by_part| by_part.repeats)
    }
}

/// A walk in which a sub-group's threads take neighbouring words, and then the next such row, so
/// that the bridge makes block messages of them. None unless every side's rows are whole.
fn block_walk(form: &Form, tiling: &Tiling) -> Option<Walk> {
    let lead = View::new(Side::lead(form), &tiling.extents);
    let sides = || Side::sources(form).chain(Side::destinations(form));
    let (vector, first) = (32 / sides().map(Side::bits).max()?, lead.digits.first()?);
    let runs = sides().map(|side| (View::new(side, &tiling.extents).run, side.bits()));
    let spans = form.classes.iter().map(|class| class.spans[first.axis]);
    let bounds = spans.flat_map(|span| [span.start, span.end, span.padded_end]).map(Num::multiple);
    let whole = runs.clone().map(|(run, _)| run.len).chain(bounds).fold(first.size, gcd);
    let aligned =
        runs.into_iter().all(|(run, bits)| run.alignment * bits >= 128 && vector * bits >= 8);
    (aligned && whole % (BLOCK_LANES * vector) == 0 && tiling.threads % BLOCK_LANES == 0).then(
        || {
            let rows = gcd(whole / (BLOCK_LANES * vector), 8);
            Walk::in_rows(vec![0; tiling.extents.len()], &lead.digits, vector, (BLOCK_LANES, rows))
        },
    )
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tiling { extents, threads, .. } = &self.tiling;
        let extents: Vec<usize> = extents.iter().map(|&extent| extent as usize).collect();
        write!(f, "{threads} threads take a box of {}", DisplayDims(&extents))?;
        let walks = |f: &mut fmt::Formatter<'_>, verb: &str, walks: &[Walk]| {
            let each =
                walks.iter().map(|walk| format!("{} of {}", walk.rounds(*threads), walk.vector));
            write!(f, "; {verb} rounds: {}", each.collect::<Vec<_>>().join(", "))
        };
        if let Some(Staging { loads, image }) = &self.staging {
            walks(f, "load", loads)?;
            write!(f, "; {} bytes of local memory", image.bytes())?;
        }
        self.groups.iter().try_for_each(|all| write!(f, "; measures {} groups", all.count()))?;
        walks(f, "store", &self.stores)?;
        self.sub_group_size.iter().try_for_each(|size| write!(f, "; sub-groups of {size}"))?;
        self.by_part.iter().try_for_each(|_| f.write_str("; one part at a time"))?;
        self.overhang.iter().try_for_each(|x| write!(f, "; boxes start {} early", x.len))?;
        if self.is_skewed() { f.write_str("; skewed to whole sectors") } else { Ok(()) }
    }
}
