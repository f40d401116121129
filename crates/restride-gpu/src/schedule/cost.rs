//! Estimates a tiling's time, as a multiple of a plain copy's, by a weighted sum of [`Term`]s.

use restride_plan::{AxisId, Side, Work};
use restride_xpu::DeviceInfo;

use super::digits::div_ceil;
use super::effort::Effort;
use super::footprint::Footprint;
use super::groups::Groups;
use super::outline::{ByPiece, Outline, staged_bits};
use super::tensor::Tensor;
use super::tiling::{Path, Tiling, reads_dst};
use super::weights::{Term, WEIGHTS};
use crate::form::Form;

/// About how much the work-groups move that start together, and that run at the same time.
const NEAR_BYTES: f64 = 128e3;
const WAVE_BYTES: f64 = 4e6;
/// With this much local memory for each, a device runs all the threads that it can.
const AMPLE_LOCAL_BYTES: f64 = 64.0;
/// With this many, 256 threads hold a block of 128 by 128.
const SEARCHED_PER_THREAD: i64 = 64;
/// Up to this much, unrolled arithmetic costs no more than the same work in short threads.
const HARMLESS_LONG_WORK: f64 = 8.0;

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
pub(super) struct Estimate([f64; WEIGHTS.len()]);

fn doublings(ratio: f64) -> f64 {
    ratio.log2().max(0.0)
}

fn squared(ratio: f64) -> f64 {
    doublings(ratio).powi(2)
}

/// The bytes that a point moves.
fn point_bytes(form: &Form) -> f64 {
    Tensor::on_both_sides(form).map(|(tensor, _)| tensor.share() * tensor.bits() as f64 / 8.0).sum()
}

/// How many work-groups there are, and how many of the window's points each one gets.
fn groups(form: &Form, extents: &[i64]) -> (f64, f64) {
    let axes = form.window.iter().zip(extents);
    let groups = axes.map(|(span, extent)| div_ceil(span.extent, *extent) as f64).product();
    (groups, form.window.iter().map(|span| span.extent as f64).product::<f64>() / groups)
}

impl Estimate {
    fn add(&mut self, term: Term, amount: f64) {
        self.0[term as usize] += amount;
    }

    pub(super) fn cost(&self) -> f64 {
        1.0 + self.0.iter().zip(WEIGHTS).map(|(amount, term)| amount * term.1).sum::<f64>()
    }

    pub(super) fn terms(&self) -> Vec<TermAmount> {
        WEIGHTS
            .iter()
            .zip(self.0)
            .map(|(term, amount)| TermAmount { name: term.0, amount })
            .collect()
    }

    /// The terms that depend on the box alone. The others can only add to the cost.
    pub(super) fn of_box(form: &Form, path: Path, extents: &[i64]) -> Self {
        let (mut estimate, bytes) = (Self([0.0; WEIGHTS.len()]), point_bytes(form));
        let skew = Footprint::new(Tensor::lead(form), extents).skew(path, extents);
        for (tensor, side) in Tensor::on_both_sides(form) {
            let stores = side == Side::Destination;
            let is_widened = !stores && path == Path::Local && form.seam_axis().is_none();
            let padded = is_widened.then(|| tensor.in_whole_blocks(extents));
            let mut run = Footprint::new(tensor, padded.as_deref().unwrap_or(extents)).run;
            if let Some(skew) = skew.filter(|_| stores) {
                run.alignment = skew.alignment;
            }
            let whole = ((run.alignment | run.len) * tensor.bits()).trailing_zeros();
            let kinds = match whole.checked_sub(form.sector_bits.ilog2()) {
                None => [Term::RaggedLoads, Term::RaggedStores],
                Some(0) => [Term::SectorLoads, Term::SectorStores],
                Some(1) => [Term::PairLoads, Term::PairStores],
                Some(_) => [Term::LineLoads, Term::LineStores],
            };
            let runs = tensor.share() / run.len as f64 / bytes;
            estimate.add(kinds[usize::from(stores)], runs);
            if stores && whole < form.line_bits.ilog2() && reads_dst(form) {
                estimate.add(Term::RereadStores, runs);
            }
            if stores && tensor.bits() == 4 && run.vector(4) == 1 {
                // No thread may store half a byte.
                estimate.add(Term::RaggedStores, 1.0);
            }
        }
        let (points, (groups, filled)) =
            (extents.iter().product::<i64>() as f64, groups(form, extents));
        // A small tensor is done soonest, and compiled soonest, in many small boxes.
        let (box_bytes, share) = (filled * bytes, (filled * groups * bytes / 256.0).max(4096.0));
        estimate.add(Term::SmallBox, squared(share.min(8192.0) / box_bytes));
        estimate.add(Term::LargeBox, doublings(box_bytes / 2048.0));
        estimate.add(Term::Merges, f64::from(matches!(form.work(), Work::Reduce(_))) / box_bytes);
        estimate.add(Term::FewBoxes, squared(box_bytes / share));
        let pages =
            Tensor::on_both_sides(form).map(|(tensor, _)| tensor.share() * tensor.pages(extents));
        estimate.add(Term::Pages, pages.sum::<f64>() / box_bytes);
        let parameters = form.classes.iter().flat_map(|class| {
            class.extras().map(move |operand| Tensor { form, class, operand, is_shared: true })
        });
        let per_sector =
            form.sector_bits as f64 / 8.0 / (points * bytes) / form.classes.len() as f64;
        let sectors = parameters.map(|tensor| tensor.sectors(extents));
        let (filled_up, spare) =
            sectors.fold((0.0, 0.0), |all, x| (all.0 + x.filled, all.1 + x.spare));
        estimate.add(Term::ParameterBytes, filled_up * per_sector);
        estimate.add(Term::ParameterSectors, (spare * per_sector - 0.125).max(0.0));
        estimate.add(Term::Idle, points / filled - 1.0);
        estimate
            .add(Term::Halo, skew.map_or(0.0, |skew| skew.halo as f64 / extents[skew.axis] as f64));
        estimate.add(Term::Direct, f64::from(path != Path::Local));
        estimate
    }

    /// Adds the terms of a tiling's other choices. None if it does not fit the device.
    pub(super) fn with_threads(
        mut self,
        form: &Form,
        tiling: &Tiling,
        info: &DeviceInfo,
    ) -> Option<Self> {
        let points: i64 = tiling.extents.iter().product();
        // Crowded registers cost less than a second pass over the source.
        let least = if form.per_group().is_some() { SEARCHED_PER_THREAD } else { 0 };
        if points > tiling.threads * tiling.vector.max(least).max(info.elements_per_thread.into()) {
            return None;
        }
        let outline = Outline::new(form, tiling);
        let local_bytes = outline.loaded.iter().product::<i64>() * staged_bits(form, tiling) / 8
            + outline.groups.as_ref().map_or(0, Groups::bytes);
        if local_bytes > i64::from(info.local_memory_bytes).min(48 << 10) {
            return None;
        }
        let (threads, effort) = (tiling.threads as f64, Effort::of(form, tiling, &outline, info));
        let (groups, mut filled) = groups(form, &tiling.extents);
        let repeated =
            outline.by_piece.map_or(0.0, |ByPiece { axis, repeated_boxes: repeats, .. }| {
                (repeats * tiling.extents[axis]) as f64 / form.window[axis].extent as f64
            });
        self.add(Term::Idle, repeated);
        filled /= 1.0 + repeated;
        let bytes = filled * point_bytes(form) / threads;
        let (messages, work) = (effort.messages / bytes, effort.instructions / bytes);
        let local_messages = effort.local_messages / bytes;
        let lines = effort.lines * form.line_bits as f64 / 8.0 / f64::from(info.lanes) / bytes;
        self.add(Term::Messages, messages);
        self.add(Term::Seams, repeated * messages);
        self.add(Term::LocalMessages, local_messages);
        self.add(Term::BankConflicts, effort.bank_conflicts / bytes);
        self.add(Term::Searches, effort.table_loads / bytes);
        self.add(Term::Divisions, effort.divisions / bytes);
        self.add(Term::Visits, effort.group_visits / bytes);
        self.add(Term::MessagesSquared, (messages + local_messages).powi(2));
        self.add(Term::Lines, lines);
        self.add(Term::LinesSquared, lines * lines);
        self.add(Term::Work, work);
        self.add(Term::WorkSquared, work * work);
        // In a small tensor, more threads matter more than what each one has to do.
        let enough = (bytes * threads * groups / 65536.0).clamp(16.0, 64.0);
        self.add(Term::ThinThreads, squared(enough / bytes));
        let loaded =
            Tensor::sources(form).map(|tensor| tensor.share() * tensor.bits() as f64 / 8.0);
        let loaded = filled * loaded.sum::<f64>() / threads;
        self.add(Term::ThinLoads, doublings(enough / 2.0 / loaded) * squared(bytes / loaded / 2.0));
        self.add(Term::FatPoints, doublings(bytes / 16.0) * point_bytes(form) / 8.0);
        self.add(Term::IdleThreads, effort.idle_threads);
        let busy = point_bytes(form).powi(-2);
        self.add(Term::IdleWhileBusy, effort.idle_threads * busy);
        self.add(Term::WideWhileBusy, doublings(threads / 256.0) * busy);
        self.add(Term::Registers, squared(effort.registers / 16.0));
        let crowding = local_bytes as f64 / threads / f64::from(info.local_bytes_per_thread);
        self.add(Term::Crowding, squared(crowding));
        self.add(Term::WideGroups, squared(threads / 512.0));
        self.add(Term::NarrowGroups, squared(512.0 / threads));
        self.add_lone_runs(form, tiling, outline.is_skewed());
        self.add_interplay(tiling, outline.is_skewed(), info);
        Some(self)
    }

    /// The terms that are products of others.
    fn add_interplay(&mut self, tiling: &Tiling, is_skewed: bool, info: &DeviceInfo) {
        let Self(amounts) = self.clone();
        let (of, threads) = (|term: Term| amounts[term as usize], tiling.threads as f64);
        let per_thread = tiling.extents.iter().product::<i64>() as f64 / threads;
        let converts_halo = is_skewed && tiling.converts_first && tiling.path == Path::Local;
        self.add(Term::WideWhileWorking, squared(threads / 128.0) * of(Term::WorkSquared));
        let length = squared(per_thread / 32.0);
        self.add(Term::LongCode, length * of(Term::MessagesSquared));
        self.add(Term::LongWork, (length * of(Term::Work) - HARMLESS_LONG_WORK).max(0.0));
        self.add(Term::SearchingRegisters, of(Term::Registers) * of(Term::Searches));
        self.add(Term::ConvertedHalo, f64::from(converts_halo));
        self.add(Term::LoneWork, of(Term::LoneRaggedLoads) * of(Term::Work));
        self.add(Term::LoneSearches, of(Term::LoneRaggedLoads) * of(Term::Searches));

        let scarcity = doublings(AMPLE_LOCAL_BYTES / f64::from(info.local_bytes_per_thread));
        let short_stores =
            of(Term::Crowding).sqrt() * (of(Term::PairStores) + of(Term::SectorStores));
        self.add(Term::ScarceShortStores, scarcity * short_stores);
        self.add(Term::ScarceSourceOrder, scarcity * of(Term::SourceOrder));
        self.add(Term::ScarceLocalMessages, scarcity * of(Term::LocalMessages));
    }

    fn add_lone_runs(&mut self, form: &Form, tiling: &Tiling, is_skewed: bool) {
        let (order, bytes) = (tiling.box_order(form), point_bytes(form));
        let [near, wave] = [NEAR_BYTES, WAVE_BYTES].map(|most| {
            let mut joined = tiling.extents.clone();
            for &axis in &order {
                let (own, whole) = (tiling.extents[axis], form.window[axis].extent);
                let room = (most / bytes) as i64 / joined.iter().product::<i64>();
                joined[axis] = (own * room.max(1)).min(whole.max(own));
            }
            joined
        });
        self.add(Term::SourceOrder, f64::from(tiling.dst_axes_first == 0));
        for (tensor, side) in Tensor::on_both_sides(form) {
            let stores = side == Side::Destination;
            let [own, near, joined] = [&tiling.extents, &near, &wave]
                .map(|extents| Footprint::new(tensor, &tensor.in_whole_blocks(extents)).run);
            let is_ragged = (own.alignment | own.len) * tensor.bits() % form.sector_bits != 0;
            let continues =
                |&axis: &AxisId| tensor.map(axis).offset_of(tiling.extents[axis]) == own.len;
            if stores && is_ragged && !is_skewed && !order.first().is_some_and(continues) {
                self.add(Term::BrokenStores, tensor.share() / own.len as f64 / bytes);
            }
            let term = match stores {
                true if is_skewed => Term::LoneSkewedStores,
                true => Term::LoneStores,
                false if is_ragged => Term::LoneRaggedLoads,
                false => Term::LoneLoads,
            };
            let near_term = if stores { Term::NearStores } else { Term::NearLoads };
            self.add(near_term, tensor.share() / near.len.max(own.len) as f64 / bytes);
            self.add(term, tensor.share() / joined.len.max(own.len) as f64 / bytes);
        }
    }
}
