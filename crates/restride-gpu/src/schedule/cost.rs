//! Estimates a tiling's time, as a multiple of a plain copy's, by a weighted sum of [`Term`]s.
//!
//! An estimate is the sum of three smaller estimates: one for the box, one for the order of the
//! boxes, and one for the threads. Each is computed once for all the tilings that have it in
//! common. No term is negative, so the cost of any one or two of them is a lower bound on the
//! tiling's cost.

use restride_plan::{AxisId, Side, Work};
use restride_xpu::DeviceInfo;

use super::Schedule;
use super::digits::div_ceil;
use super::effort::Effort;
use super::footprint::{Footprint, Skew};
use super::groups::Groups;
use super::outline::{ByPiece, Outline, staged_bits};
use super::tensor::Tensor;
use super::tiling::{Path, Tiling, box_order, reads_dst};
use super::weights::{NAMES, REVIEWING_WEIGHTS, Term, WEIGHTS};
use crate::census::Census;
use crate::form::Form;

/// The weights were fitted to tensors of at least this many points.
pub(crate) const LARGE_POINTS: i64 = 1 << 22;
/// The weights were fitted on GPUs with at least this many lanes.
pub(crate) const MANY_LANES: u32 = 32;

/// The work-groups that start together move about this many bytes between them.
const NEAR_BYTES: f64 = 128e3;
/// All the work-groups that run at the same time, a *wave*, move about this many bytes between
/// them.
const WAVE_BYTES: f64 = 4e6;
/// The best width of a strip, in bytes of each slice. The strip of a few thousand slices then fits
/// a cache, and each slice still gives a long run.
const STRIP_BYTES: f64 = 512.0;
/// If each thread takes no more local memory than this, a device runs all the threads that it can.
const AMPLE_LOCAL_BYTES: f64 = 64.0;
/// About how many threads a core of a GPU can run at once, and how many registers they share.
const CORE_THREADS: f64 = 2048.0;
const CORE_REGISTERS: f64 = 65536.0;
/// The memory is kept busy if the boxes that a core works on at once have this many bytes.
const AMPLE_BYTES_UNDER_WAY: f64 = 131072.0;
/// A tiling is rejected if its groups and its image without gaps need more local memory than this,
/// which is what CUDA gives without being asked. On a device that has more, the gaps may take an
/// image beyond it.
const MOST_LOCAL_BYTES: i64 = 48 << 10;
/// A thread may have this many points if its box holds groups, so that 256 threads can take a group
/// of 128 by 128 points.
const GROUPED_POINTS_PER_THREAD: i64 = 64;
/// The amount of [`Term::UnrolledArithmetic`] that is not charged. Up to here, a thread with many
/// points is no slower than several threads with few points each.
const HARMLESS_UNROLLING: f64 = 8.0;

/// How much a tiling has of one term of the cost model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TermAmount {
    /// The term's name.
    pub name: &'static str,
    /// The amount, which the term's weight turns into time.
    pub amount: f64,
}

/// How much a tiling has of each term.
#[derive(Clone)]
pub(crate) struct Estimate([f64; WEIGHTS.len()]);

/// How many times 1 must be doubled to reach `ratio`, or 0 for a ratio below 1.
fn doublings(ratio: f64) -> f64 {
    ratio.log2().max(0.0)
}

fn doublings_squared(ratio: f64) -> f64 {
    doublings(ratio).powi(2)
}

/// A device's *haste* is the bytes that its memory moves for each core in one cycle, relative to an
/// H100. With more haste, a thread has less time to spend on a byte, so its effort is multiplied by
/// this factor. The factor is clamped to the range of the GPUs that have been timed.
fn haste(info: &DeviceInfo) -> f64 {
    (f64::from(info.bytes_per_cycle) / 12.0).clamp(1.0, 1.4)
}

/// The bytes that an average point has in its source and its target together.
fn point_bytes(form: &Form) -> f64 {
    Tensor::on_both_sides(form)
        .map(|(tensor, _)| tensor.fraction() * tensor.bits() as f64 / 8.0)
        .sum()
}

/// How boxes of some size cover the window.
struct Cover {
    /// How many boxes there are, including those of the other jobs that run at the same time.
    boxes: f64,
    /// How many of the window's points a box has, on average.
    points_per_box: f64,
}

impl Cover {
    fn new(form: &Form, extents: &[i64]) -> Self {
        let axes = form.window.iter().zip(extents);
        let boxes: f64 = axes.map(|(span, extent)| div_ceil(span.extent, *extent) as f64).product();
        let points: f64 = form.window.iter().map(|span| span.extent as f64).product();
        Self { boxes: boxes * form.crowd as f64, points_per_box: points / boxes }
    }
}

impl Estimate {
    const ZERO: Self = Self([0.0; WEIGHTS.len()]);

    fn add(&mut self, term: Term, amount: f64) {
        self.0[term as usize] += amount;
    }

    /// The sum of two estimates, term by term.
    pub(super) fn plus(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|term| self.0[term] + other.0[term]))
    }

    fn amount(&self, term: Term) -> f64 {
        self.0[term as usize]
    }

    pub(crate) fn cost(&self) -> f64 {
        self.weighted_by(WEIGHTS)
    }

    /// The cost in a review, once the estimate [has a census](Self::with_census).
    pub(crate) fn reviewed_cost(&self) -> f64 {
        self.weighted_by(REVIEWING_WEIGHTS)
    }

    fn weighted_by(&self, weights: &[f64]) -> f64 {
        1.0 + self.0.iter().zip(weights).map(|(amount, weight)| amount * weight).sum::<f64>()
    }

    pub(crate) fn terms(&self) -> Vec<TermAmount> {
        NAMES.iter().zip(self.0).map(|(name, amount)| TermAmount { name, amount }).collect()
    }

    /// All terms of a tiling except those that need a census. None if the tiling does not fit the
    /// device.
    pub(crate) fn of(form: &Form, tiling: &Tiling, info: &DeviceInfo) -> Option<Self> {
        let Tiling { path, ref extents, dst_axes_first, .. } = *tiling;
        let threads = Self::of_threads(form, tiling, &Outline::new(form, tiling), info)?;
        let order = Self::of_order(form, path, extents, dst_axes_first);
        Some(Self::of_box(form, path, extents).plus(&order).plus(&threads))
    }

    /// Adds the terms that only a review has. They come from the census of a schedule's kernel, and
    /// from its image.
    pub(crate) fn with_census(
        mut self,
        form: &Form,
        schedule: &Schedule,
        census: Census,
        info: &DeviceInfo,
    ) -> Self {
        let threads = schedule.tiling.threads as f64;
        let box_bytes = Cover::new(form, &schedule.tiling.extents).points_per_box
            * point_bytes(form)
            / haste(info);
        let bytes = box_bytes / threads;
        let instructions = census.instructions() / bytes;
        self.add(Term::WrittenInstructions, instructions);
        self.add(Term::WrittenInstructionsSquared, instructions.powi(2));
        self.add(Term::WrittenMessages, census.messages / bytes);
        self.add(Term::WrittenLocalMessages, census.local_messages / bytes);
        self.add(Term::WrittenRareInstructions, census.rare_instructions / bytes);
        self.add(Term::WrittenRegisters, doublings_squared(census.registers / 32.0));
        let bank_cycles = schedule.staging.as_ref().map_or(0.0, |staging| staging.cost);
        self.add(
            Term::WrittenBankCycles,
            (bank_cycles * f64::from(info.lanes) / box_bytes).powi(2),
        );

        let local_room = CORE_THREADS * AMPLE_LOCAL_BYTES / census.local_bytes.max(1.0);
        let register_room = CORE_REGISTERS / census.registers.clamp(32.0, 255.0) / threads;
        let at_once =
            (CORE_THREADS / threads).min(local_room).min(register_room).floor().clamp(1.0, 32.0);
        self.add(Term::WrittenWithFewWorkGroups, doublings(8.0 / at_once) * instructions);
        self.add(
            Term::WrittenWithFewBytes,
            doublings_squared(AMPLE_BYTES_UNDER_WAY / at_once / box_bytes),
        );
        self
    }

    /// The terms that depend only on the box and the path.
    pub(super) fn of_box(form: &Form, path: Path, extents: &[i64]) -> Self {
        let mut estimate = Self::ZERO;
        let skew = Footprint::new(Tensor::guide(form), extents).skew(path, extents);
        estimate.add_runs(form, path, extents, skew);
        estimate.add_extras(form, extents);

        let (Cover { boxes, points_per_box }, points) =
            (Cover::new(form, extents), extents.iter().product::<i64>() as f64);
        let box_bytes = points_per_box * point_bytes(form);
        // `fair_bytes` is a box's size if the whole tensor is cut into 256 boxes, but is at least 4
        // KiB. With boxes of about that size, the kernel for a small tensor runs fastest, and also
        // takes the least time to compile.
        let fair_bytes = (box_bytes * boxes / 256.0).max(4096.0);
        estimate.add(Term::SmallBox, doublings_squared(fair_bytes.min(8192.0) / box_bytes));
        estimate.add(Term::LargeBox, doublings(box_bytes / 2048.0));
        estimate.add(Term::FewBoxes, doublings_squared(box_bytes / fair_bytes));
        estimate.add(Term::Atomics, f64::from(matches!(form.work(), Work::Reduce(_))) / box_bytes);
        let pages = Tensor::on_both_sides(form)
            .map(|(tensor, _)| tensor.fraction() * tensor.pages(extents));
        estimate.add(Term::Pages, pages.sum::<f64>() / box_bytes);
        estimate.add(Term::IdlePoints, points / points_per_box - 1.0);
        if let Some(axis) = form.rereading_axis {
            // Where a wide strip overflows the cache, its source is fetched again and again.
            let src_bits = form.classes[0].src().bits() as f64;
            let strip_bytes = points / extents[axis] as f64 * src_bits / 8.0;
            estimate.add(Term::WideStrip, doublings(strip_bytes / STRIP_BYTES));
        }
        estimate
            .add(Term::Halo, skew.map_or(0.0, |skew| skew.halo as f64 / extents[skew.axis] as f64));
        estimate.add(Term::Direct, f64::from(path != Path::Local));
        estimate
    }

    /// Adds the runs that one box loads and stores.
    fn add_runs(&mut self, form: &Form, path: Path, extents: &[i64], skew: Option<Skew>) {
        let point_bytes = point_bytes(form);
        for (tensor, side) in Tensor::on_both_sides(form) {
            let stores = side == Side::Destination;
            // A staged box loads its source in whole blocks, unless a seam is in the way.
            let in_blocks = !stores && path == Path::Local && form.seam_axis().is_none();
            let rounded_up = in_blocks.then(|| tensor.in_whole_blocks(extents));
            let mut run = Footprint::new(tensor, rounded_up.as_deref().unwrap_or(extents)).run;
            if let Some(skew) = skew.filter(|_| stores) {
                run.alignment = skew.alignment;
            }
            if let Some(rows) = tensor.packed_rows(extents).filter(|_| !stores) {
                (run.len, run.alignment) = (run.len * rows, rows);
            }
            // Each run starts and ends at a multiple of `2^granule` bits.
            let granule = ((run.alignment | run.len) * tensor.bits()).trailing_zeros();
            let [load_term, store_term] = match granule.checked_sub(form.sector_bits.ilog2()) {
                None => [Term::RaggedLoads, Term::RaggedStores],
                Some(0) => [Term::SectorLoads, Term::SectorStores],
                Some(1) => [Term::PairLoads, Term::PairStores],
                Some(_) => [Term::LineLoads, Term::LineStores],
            };
            let runs = tensor.fraction() / run.len as f64 / point_bytes;
            self.add(if stores { store_term } else { load_term }, runs);
            if stores && granule < form.line_bits.ilog2() && reads_dst(form) {
                self.add(Term::RereadStores, runs);
            }
            if stores && tensor.bits() == 4 && run.vector(4) == 1 {
                // These 4-bit runs may start or end in the middle of a byte, and no thread may
                // store half a byte. So the box gets a cost that is too high for it to be chosen.
                self.add(Term::RaggedStores, 1.0);
            }
        }
    }

    /// Adds the bytes that a box loads for its extra operands.
    fn add_extras(&mut self, form: &Form, extents: &[i64]) {
        let (mut filled, mut spare) = (0.0, 0.0);
        for class in &form.classes {
            for operand in class.extras() {
                let sectors = Tensor { form, class, operand, is_shared: true }.sectors(extents);
                (filled, spare) = (filled + sectors.filled, spare + sectors.spare);
            }
        }
        let box_bytes = extents.iter().product::<i64>() as f64 * point_bytes(form);
        let per_sector = form.sector_bits as f64 / 8.0 / box_bytes / form.classes.len() as f64;
        self.add(Term::ParameterBytes, filled * per_sector);
        self.add(Term::ParameterSectors, (spare * per_sector - 0.125).max(0.0));
    }

    /// The terms that depend on the [order of the boxes](Tiling::dst_axes_first). They count runs
    /// as memory sees them. The caches join the runs of neighbouring boxes that are moved at about
    /// the same time, so memory sees fewer and longer ones.
    pub(super) fn of_order(
        form: &Form,
        path: Path,
        extents: &[i64],
        dst_axes_first: usize,
    ) -> Self {
        let mut estimate = Self::ZERO;
        estimate.add(Term::SourceOrder, f64::from(dst_axes_first == 0));
        let (order, point_bytes) = (box_order(form, extents, dst_axes_first), point_bytes(form));
        let is_skewed = Footprint::new(Tensor::guide(form), extents).skew(path, extents).is_some();
        // The larger box that consecutive work-groups cover together while they move `bytes` bytes.
        let joined_box = |bytes: f64| {
            let mut joined = extents.to_vec();
            for &axis in &order {
                let (own, whole) = (extents[axis], form.window[axis].extent);
                let room = (bytes / point_bytes) as i64 / joined.iter().product::<i64>();
                joined[axis] = (own * room.max(1)).min(whole.max(own));
            }
            joined
        };
        let [near_box, wave_box] = [NEAR_BYTES, WAVE_BYTES].map(joined_box);
        for (tensor, side) in Tensor::on_both_sides(form) {
            let [own, near, wave] = [extents, &near_box, &wave_box]
                .map(|extents| Footprint::new(tensor, &tensor.in_whole_blocks(extents)).run);
            if side == Side::Source && tensor.packed_rows(extents).is_some() {
                // The packed runs of neighbouring boxes continue each other.
                continue;
            }
            let runs_of = |len: i64| tensor.fraction() / len.max(own.len) as f64 / point_bytes;
            let cuts_sectors = (own.alignment | own.len) * tensor.bits() % form.sector_bits != 0;
            let [near_term, lone_term] = match side {
                Side::Destination if is_skewed => [Term::NearStores, Term::LoneSkewedStores],
                Side::Destination => [Term::NearStores, Term::LoneStores],
                Side::Source if cuts_sectors => [Term::NearLoads, Term::LoneRaggedLoads],
                Side::Source => [Term::NearLoads, Term::LoneLoads],
            };
            estimate.add(near_term, runs_of(near.len));
            estimate.add(lone_term, runs_of(wave.len));
            let continues = |&axis: &AxisId| tensor.map(axis).offset_of(extents[axis]) == own.len;
            if side == Side::Destination
                && cuts_sectors
                && !is_skewed
                && !order.first().is_some_and(continues)
            {
                estimate.add(Term::BrokenStores, runs_of(own.len));
            }
        }
        estimate
    }

    /// The terms that depend on how a box's points are shared among its threads. None if the
    /// tiling does not fit the device.
    pub(super) fn of_threads(
        form: &Form,
        tiling: &Tiling,
        outline: &Outline,
        info: &DeviceInfo,
    ) -> Option<Self> {
        let points: i64 = tiling.extents.iter().product();
        // A box that holds groups may give each thread more points than fit its registers well,
        // because the alternative is a second pass over the source, which costs more.
        let for_groups = if form.per_group().is_some() { GROUPED_POINTS_PER_THREAD } else { 0 };
        if points
            > tiling.threads * tiling.vector.max(for_groups).max(info.elements_per_thread.into())
        {
            return None;
        }
        let local_bytes = outline.image_len() * staged_bits(form, tiling, outline) / 8
            + outline.groups.as_ref().map_or(0, Groups::bytes);
        if local_bytes > i64::from(info.local_memory_bytes).min(MOST_LOCAL_BYTES) {
            return None;
        }
        let (threads, cover) = (tiling.threads as f64, Cover::new(form, &tiling.extents));
        let repeated_fraction =
            outline.by_piece.map_or(0.0, |ByPiece { axis, repeated_boxes, .. }| {
                (repeated_boxes * tiling.extents[axis]) as f64 / form.window[axis].extent as f64
            });
        let thread_bytes =
            cover.points_per_box / (1.0 + repeated_fraction) * point_bytes(form) / threads;
        let effort = Effort::of(form, tiling, outline, info);
        let mut estimate = Self::ZERO;
        estimate.add_effort(form, &effort, thread_bytes / haste(info), info);
        estimate.add(Term::IdlePoints, repeated_fraction);
        estimate.add(Term::Seams, repeated_fraction * estimate.amount(Term::Messages));

        // A small tensor needs many threads to keep the device busy, so each thread may move fewer
        // bytes before it counts as thin.
        let enough_bytes = (thread_bytes * threads * cover.boxes / 65536.0).clamp(16.0, 64.0);
        estimate
            .add(Term::ThinThreads, doublings_squared(haste(info) * enough_bytes / thread_bytes));
        estimate.add(Term::FatThreads, doublings(thread_bytes / 16.0) * point_bytes(form) / 8.0);
        estimate.add(
            Term::Crowding,
            doublings_squared(local_bytes as f64 / threads / AMPLE_LOCAL_BYTES),
        );
        estimate.add(Term::WideGroups, doublings_squared(threads / 512.0));
        estimate.add(Term::NarrowGroups, doublings_squared(512.0 / threads));
        estimate.add(
            Term::WideWithNarrowPoints,
            doublings(threads / 256.0) / point_bytes(form).powi(2),
        );
        estimate.add(
            Term::WideWithArithmetic,
            doublings_squared(threads / 128.0) * estimate.amount(Term::InstructionsSquared),
        );
        let unrolled =
            doublings_squared(points as f64 / threads / 32.0) * estimate.amount(Term::Instructions);
        estimate.add(Term::UnrolledArithmetic, (unrolled - HARMLESS_UNROLLING).max(0.0));
        Some(estimate)
    }

    /// Adds what a thread does while it moves this many bytes.
    fn add_effort(&mut self, form: &Form, effort: &Effort, bytes: f64, info: &DeviceInfo) {
        let lines = effort.lines * form.line_bits as f64 / 8.0 / f64::from(info.lanes) / bytes;
        self.add(Term::Messages, effort.messages / bytes);
        self.add(Term::LinesSquared, lines.powi(2));
        self.add(Term::LocalMessages, effort.local_messages / bytes);
        self.add(Term::BankConflicts, effort.bank_conflicts / bytes);
        self.add(Term::TableLoads, effort.table_loads / bytes);
        self.add(Term::GroupVisits, effort.group_visits / bytes);
        self.add(Term::Instructions, effort.instructions / bytes);
        self.add(Term::InstructionsSquared, (effort.instructions / bytes).powi(2));
        self.add(Term::IdleThreads, effort.idle_threads);
        self.add(Term::Registers, doublings_squared(effort.registers / 16.0));
    }
}
