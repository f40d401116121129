//! Schedules: which points each work-group takes, and in what order its threads take them.
//!
//! That order bears only on speed. The *emitter*, which is the module `emit`, proves for itself
//! that each wide access is valid. So a poor order gives narrow accesses and not wrong ones.
//!
//! These nouns describe a schedule, in addition to those that `form` defines:
//!
//! - A **box** is the points of one work-group. Its **extents** are its sizes on the axes, and its
//!   **origin** is its first point. The boxes lie side by side and cover the form's window.
//! - A [`Digit`](digits::Digit) is one loop of a nest that counts through a box's points. Of two
//!   digits, the **finer** is the one with the shorter stride in the tensor at hand.
//! - A **side** is either the sources or the targets. A tensor is **shared** if all pieces of all
//!   classes use it, as they do a concat's destination.
//! - The **guide** is the tensor whose order a schedule follows: the target if that is shared, or
//!   else the source.
//! - A **run** is elements that lie next to each other in memory. A **vector** is a few elements of
//!   a run that one thread accesses at once, with one **message** to memory.
//! - The **lanes** are the neighbouring threads that access memory together. A **line** is the
//!   memory that they should cover with one message each, and a **sector** is the least that memory
//!   transfers.
//! - A **word** is 32 bits, and a **nibble** is 4.
//! - A **row** is the points that some of the finest digits count through while the coarser digits
//!   stay fixed, as in a matrix. The points at the same position in each row are a **column**.
//! - A [`Walk`] shares a box's points among the threads, in the order of one tensor. In each
//!   **round** of a walk, a thread takes one **unit** of points. That is one vector, or one vector
//!   from each of a few neighbouring rows.
//! - A [`Path`] says whether elements go through local memory, or are moved **directly**, through
//!   registers only.
//! - A box is **staged** if it goes through local memory, so that it can be loaded in one order and
//!   stored in another. Its layout there is its [`Image`]. This has nothing to do
//!   with the stages of a plan.
//! - In a concat of narrow, ragged parts, all of a part's rows in a box may be one run, its
//!   **packed run**. Such a box can be staged as [`PackedRuns`], and then has no image.
//! - A walk's **period** is the fewest units that cover a whole number of rows. Units that are a
//!   period apart have their points in the same columns. If a period has more units than there are
//!   threads, its columns can be cut into **bands** that each fit in one round.
//! - A box is **skewed** if each of its runs in the destination is moved back to the start of a
//!   sector, so that neighbouring boxes do not store to the same sector. The **halo** is how many
//!   coordinates before the box's origin its points can then lie.
//! - A store walk is **clipped** if the box is one misaligned run, and the walk takes aligned
//!   vectors all the same. The first and the last vector then reach beyond the run, and their
//!   points outside it are not stored.
//! - A load walk is **widened** if it loads every aligned vector that overlaps one of the box's
//!   runs. Those vectors go to the image whole, so each run is as misaligned there as in the
//!   source.
//! - A misaligned vector is **realigned** if it is loaded as aligned words, which are then shifted
//!   into place.
//! - A **strip** is the same few hundred bytes of every slice of the source. A form that
//!   [rereads its source](Form::rereading_axis) finishes one strip before the next, so that the
//!   strip stays in the cache.
//! - An [`Overhang`] starts all boxes early by one amount. It aligns the stores more cheaply than a
//!   skew, but only if all runs are misaligned by that same amount.
//! - A [`Tiling`] is the free choices of a schedule, and all else follows from it. The **cost
//!   model** ranks tilings by their estimated times.
//!
//! `candidates` lists the boxes worth trying, `variants` the other choices for each box, `cost`
//! estimates their times, and [`Schedule::new`] works out the details of the winner.

mod candidates;
mod cost;
mod digits;
mod effort;
mod footprint;
mod groups;
mod image;
mod outline;
mod overhang;
mod packed_runs;
mod runs;
mod shares;
mod staging;
mod tensor;
mod tiling;
mod variants;
mod walk;
mod weights;

use std::fmt;

use restride_common::DisplayDims;
use restride_ir::symbolic::gcd;
use restride_plan::AxisId;
use restride_xpu::DeviceInfo;

pub use self::candidates::Candidate;
pub(crate) use self::candidates::{cheapest, cheapest_like, check_safe, others_of_its_box};
pub use self::cost::TermAmount;
pub(crate) use self::cost::{Estimate, LARGE_POINTS, MANY_LANES};
use self::footprint::Footprint;
pub(crate) use self::groups::Groups;
pub(crate) use self::image::Image;
pub(crate) use self::outline::ByPiece;
use self::outline::Outline;
pub(crate) use self::overhang::{Overhang, Overhung};
pub(crate) use self::packed_runs::PackedRuns;
pub(crate) use self::runs::{sector_waste, shared_run_bytes, strided_side};
pub(crate) use self::staging::Staging;
use self::tensor::Tensor;
pub use self::tiling::{Path, Tiling};
pub(crate) use self::walk::{Ends, Point, Walk, WidenedVector};
use crate::form::{Form, Num};

/// The widest access of one thread.
const VECTOR_BITS: i64 = 128;
/// A word, which is what a register and a bank of local memory hold.
const WORD_BITS: i64 = 32;
/// The size of a sub-group in a kernel that uses Intel's block messages (see [`block_walk`]). Every
/// device that has those messages has sub-groups of this size.
const BLOCK_LANES: i64 = 16;

/// A tiling, with all that the emitter needs to know of what follows from it.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub(crate) tiling: Tiling,
    /// The halo on each axis.
    pub(crate) halo: Vec<i64>,
    /// Whether it is skewed, and the destination's rows may start or end in the middle of a byte.
    pub(crate) splits_bytes: bool,
    overhang: Option<Overhang>,
    /// The axes in the order in which work-groups count their boxes, the fastest first.
    pub(crate) order: Vec<AxisId>,
    /// The walks of the stores: one for all classes if they share a destination, or one for each.
    /// A box that is not staged has one walk for everything.
    pub(crate) stores: Vec<Walk>,
    /// The loads and the image, if the box is staged.
    pub(crate) staging: Option<Staging>,
    /// How the box lies in local memory if it is staged as packed runs. `staging` is None then.
    pub(crate) packed_runs: Option<PackedRuns>,
    /// How the work-groups are shared among the pieces, if each work-group copies from only one
    /// piece.
    pub(crate) by_piece: Option<ByPiece>,
    /// The groups in a box, if the work reduces any.
    pub(crate) groups: Option<Groups>,
    /// The size of sub-group that the kernel asks for. None leaves it to the driver.
    pub(crate) sub_group_size: Option<u32>,
}

impl Schedule {
    /// Works out what follows from a tiling. None if the box does not fit the device's local
    /// memory.
    pub(crate) fn new(overhung: &Overhung<'_>, tiling: Tiling, info: &DeviceInfo) -> Option<Self> {
        let form = &*overhung.form;
        let outline = Outline::new(form, &tiling);
        let (mut staging, mut sub_group_size, mut stores) = (None, None, outline.stores.clone());
        if let Some(packed_runs) = outline.packed_runs {
            (packed_runs.bytes() <= i64::from(info.local_memory_bytes)).then_some(())?;
        } else if tiling.path == Path::Local {
            let staged = staging::stage(form, &tiling, &outline, info)?;
            (staging, stores) = (Some(staged.staging), staged.stores);
            // A sub-group's threads share their registers, and a staged box needs many of those.
            // The narrowest sub-group leaves the most to each thread.
            let narrowest = info.sub_group_sizes.iter().copied().min();
            sub_group_size = narrowest.filter(|&size| tiling.threads % i64::from(size) == 0);
        } else if info.features.blocks
            && tiling.path == Path::Vectors
            && !outline.is_skewed()
            && !tiling.by_piece
            && let Some(walk) = block_walk(form, &tiling)
        {
            (stores, sub_group_size) = (vec![walk], Some(BLOCK_LANES as u32));
        }
        let (order, overhang) = (tiling.box_order(form), overhung.overhang);
        let Outline { halo, splits_bytes, packed_runs, by_piece, groups, .. } = outline;
        Some(Self {
            tiling,
            halo,
            splits_bytes,
            overhang,
            order,
            stores,
            staging,
            packed_runs,
            by_piece,
            groups,
            sub_group_size,
        })
    }

    pub(crate) fn is_skewed(&self) -> bool {
        self.halo.iter().any(|&halo| halo > 0)
    }

    /// The overhang on an axis. Each box's origin lies this many coordinates before a multiple of
    /// the box's extent.
    pub(crate) fn overhang(&self, axis: AxisId) -> i64 {
        self.overhang.filter(|overhang| overhang.axis == axis).map_or(0, |overhang| overhang.len)
    }

    /// How far past the window's end the boxes must reach on an axis. A halo or an overhang moves a
    /// box's points back, which would otherwise leave the window's last points uncovered.
    pub(crate) fn slack(&self, axis: AxisId) -> i64 {
        self.halo[axis] + self.overhang(axis)
    }

    /// How many more work-groups than boxes there are along an axis. See [`ByPiece`].
    pub(crate) fn repeated_boxes(&self, axis: AxisId) -> i64 {
        self.by_piece.filter(|own| own.axis == axis).map_or(0, |own| own.repeated_boxes)
    }
}

/// A walk for Intel's *block messages*. In one such message, a whole sub-group accesses several
/// rows that follow each other, and a row has one word for each lane. None unless the runs of every
/// tensor are aligned and consist of whole rows.
fn block_walk(form: &Form, tiling: &Tiling) -> Option<Walk> {
    const MOST_ROWS: i64 = 8;
    let guide = Footprint::new(Tensor::guide(form), &tiling.extents);
    let tensors = Tensor::sources(form).chain(Tensor::targets(form));
    let footprints = tensors.clone().map(|tensor| Footprint::new(tensor, &tiling.extents));
    let (vector, finest) = (WORD_BITS / tensors.map(Tensor::bits).max()?, guide.digits.first()?);

    let spans = form.classes.iter().map(|class| class.spans[finest.axis]);
    let bounds = spans.flat_map(|span| [span.start, span.end, span.padded_end]).map(Num::multiple);
    let unbroken = footprints.clone().map(|own| own.run.len).chain(bounds).fold(finest.size, gcd);
    let is_aligned = footprints.clone().all(|Footprint { tensor, run, .. }| {
        run.alignment * tensor.bits() >= VECTOR_BITS && vector * tensor.bits() >= 8
    });
    let row = BLOCK_LANES * vector;
    (is_aligned && unbroken % row == 0 && tiling.threads % BLOCK_LANES == 0).then(|| {
        let corner = vec![0; tiling.extents.len()];
        Walk::in_rows(corner, &guide.digits, vector, row, gcd(unbroken / row, MOST_ROWS))
    })
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tiling { extents, threads, .. } = &self.tiling;
        let extents: Vec<usize> = extents.iter().map(|&extent| extent as usize).collect();
        write!(f, "{threads} threads take a box of {}", DisplayDims(&extents))?;
        let rounds = |walks: &[Walk]| {
            let describe = |walk: &Walk| format!("{} of {}", walk.rounds(*threads), walk.vector);
            walks.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        if let Some(Staging { loads, image, .. }) = &self.staging {
            write!(f, "; load rounds: {}; {} bytes of local memory", rounds(loads), image.bytes())?;
        }
        if let Some(packed_runs) = self.packed_runs {
            write!(f, "; loads packed runs; {} bytes of local memory", packed_runs.bytes())?;
        }
        if let Some(groups) = &self.groups {
            write!(f, "; reduces {} groups", groups.count())?;
        }
        write!(f, "; store rounds: {}", rounds(&self.stores))?;
        if let Some(size) = self.sub_group_size {
            write!(f, "; sub-groups of {size}")?;
        }
        if self.staging.as_ref().is_some_and(|own| own.loads[0].ends == Ends::Widened) {
            f.write_str("; loads widened to whole vectors")?;
        }
        if self.by_piece.is_some() {
            f.write_str("; one piece at a time")?;
        }
        if let Some(overhang) = self.overhang {
            write!(f, "; boxes start {} early", overhang.len)?;
        }
        if self.is_skewed() { f.write_str("; skewed to whole sectors") } else { Ok(()) }
    }
}
