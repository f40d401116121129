//! Estimates a tiling's time, as a multiple of a plain copy's, by a weighted sum of [`Term`]s.

use restride_xpu::DeviceInfo;

use super::digits::Side;
use super::spent::Spent;
use super::tiling::{Path, Tiling, reads_dst};
use super::weights::{Term, WEIGHTS};
use super::{ByPart, Groups, LINE_BITS, Outline, SECTOR_BITS, View};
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
    Side::both(form).map(|(side, _)| side.share() * side.bits() as f64 / 8.0).sum()
}

/// How many work-groups there are, and how many of the window's points each one gets.
fn groups(form: &Form, extents: &[i64]) -> (f64, f64) {
    let axes = form.window.iter().zip(extents);
    let groups = axes.map(|(span, extent)| ((span.extent + extent - 1) / extent) as f64).product();
    (groups, form.window.iter().map(|span| span.extent as f64).product::<f64>() / groups)
}

impl Estimate {
    fn add(&mut self, term: Term, amount: f64) {
        self.0[term as usize] += amount;
    }

    pub(super) fn cost(&self) -> f64 {
        1.0 + self.0.iter().zip(WEIGHTS).map(|(amount, term)| amount * term.1).sum::<f64>()
    }

    pub(super) fn terms(&self) -> Vec<(&'static str, f64)> {
        WEIGHTS.iter().map(|term| term.0).zip(self.0).collect()
    }

    /// The terms that depend on the box alone. The others can only add to the cost.
    pub(super) fn of_box(form: &Form, path: Path, extents: &[i64]) -> Self {
        let (mut estimate, bytes) = (Self([0.0; WEIGHTS.len()]), point_bytes(form));
        let skew = View::new(Side::lead(form), extents).skew(path, extents);
        for (side, stores) in Side::both(form) {
            let is_widened = !stores && path == Path::Local && form.join_axis.is_none();
            let padded = is_widened.then(|| side.in_whole_blocks(extents));
            let mut run = View::new(side, padded.as_deref().unwrap_or(extents)).run;
            if let Some(skew) = skew.filter(|_| stores) {
                run.alignment = skew.alignment;
            }
            let whole = ((run.alignment | run.len) * side.bits()).trailing_zeros();
            let kinds = match whole.checked_sub(SECTOR_BITS.ilog2()) {
                None => [Term::RaggedLoads, Term::RaggedStores],
                Some(0) => [Term::SectorLoads, Term::SectorStores],
                Some(1) => [Term::PairLoads, Term::PairStores],
                Some(_) => [Term::LineLoads, Term::LineStores],
            };
            let runs = side.share() / run.len as f64 / bytes;
            estimate.add(kinds[usize::from(stores)], runs);
            if stores && whole < LINE_BITS.ilog2() && reads_dst(form) {
                estimate.add(Term::RereadStores, runs);
            }
            if stores && side.bits() == 4 && run.vector(4) == 1 {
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
        estimate.add(Term::Merges, f64::from(form.merges()) / box_bytes);
        estimate.add(Term::FewBoxes, squared(box_bytes / share));
        let pages = Side::both(form).map(|(side, _)| side.share() * side.pages(extents));
        estimate.add(Term::Pages, pages.sum::<f64>() / box_bytes);
        let parameters = form.classes.iter().flat_map(|class| {
            class.inputs[1..].iter().map(move |operand| Side { form, class, operand, shared: true })
        });
        let per_sector = SECTOR_BITS as f64 / 8.0 / (points * bytes) / form.classes.len() as f64;
        let sectors = parameters.map(|side| side.sectors(extents));
        let (filled_up, spare) = sectors.fold((0.0, 0.0), |all, x| (all.0 + x.0, all.1 + x.1));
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
        let least = if form.search().is_some() { SEARCHED_PER_THREAD } else { 0 };
        if points > tiling.threads * tiling.vector.max(least).max(info.elements_per_thread.into()) {
            return None;
        }
        let outline = Outline::new(form, tiling);
        let local_bytes =
            outline.loaded.iter().product::<i64>() * Outline::staged_bits(form, tiling) / 8
                + outline.groups.as_ref().map_or(0, Groups::bytes);
        if local_bytes > i64::from(info.local_memory_bytes).min(48 << 10) {
            return None;
        }
        let (threads, spent) = (tiling.threads as f64, Spent::of(form, tiling, &outline, info));
        let (groups, mut filled) = groups(form, &tiling.extents);
        let repeated = outline.by_part.map_or(0.0, |ByPart { axis, repeats, .. }| {
            (repeats * tiling.extents[axis]) as f64 / form.window[axis].extent as f64
        });
        self.add(Term::Idle, repeated);
        filled /= 1.0 + repeated;
        let bytes = filled * point_bytes(form) / threads;
        let (messages, work) = (spent.messages / bytes, spent.work / bytes);
        let local_messages = spent.local_messages / bytes;
        let lines = spent.lines * LINE_BITS as f64 / 8.0 / f64::from(info.lanes) / bytes;
        self.add(Term::Messages, messages);
        self.add(Term::Seams, repeated * messages);
        self.add(Term::LocalMessages, local_messages);
        self.add(Term::BankConflicts, spent.bank_conflicts / bytes);
        self.add(Term::Searches, spent.searches / bytes);
        self.add(Term::Divisions, spent.divisions / bytes);
        self.add(Term::Visits, spent.visits / bytes);
        self.add(Term::MessagesSquared, (messages + local_messages).powi(2));
        self.add(Term::Lines, lines);
        self.add(Term::LinesSquared, lines * lines);
        self.add(Term::Work, work);
        self.add(Term::WorkSquared, work * work);
        // In a small tensor, more threads matter more than what each one has to do.
        let enough = (bytes * threads * groups / 65536.0).clamp(16.0, 64.0);
        self.add(Term::ThinThreads, squared(enough / bytes));
        let loaded = Side::sources(form).map(|side| side.share() * side.bits() as f64 / 8.0);
        let loaded = filled * loaded.sum::<f64>() / threads;
        self.add(Term::ThinLoads, doublings(enough / 2.0 / loaded) * squared(bytes / loaded / 2.0));
        self.add(Term::FatPoints, doublings(bytes / 16.0) * point_bytes(form) / 8.0);
        self.add(Term::IdleThreads, spent.idle_threads);
        let busy = point_bytes(form).powi(-2);
        self.add(Term::IdleWhileBusy, spent.idle_threads * busy);
        self.add(Term::WideWhileBusy, doublings(threads / 256.0) * busy);
        self.add(Term::Registers, squared(spent.registers / 16.0));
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
        let converts_halo = is_skewed && tiling.early && tiling.path == Path::Local;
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
        let (order, bytes) = (tiling.group_order(form), point_bytes(form));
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
        for (side, stores) in Side::both(form) {
            let [own, near, joined] = [&tiling.extents, &near, &wave]
                .map(|extents| View::new(side, &side.in_whole_blocks(extents)).run);
            let is_ragged = (own.alignment | own.len) * side.bits() % SECTOR_BITS != 0;
            let continues = |&axis: &usize| {
                side.operand.mapping.axes[axis].offset_of(tiling.extents[axis]) == own.len
            };
            if stores && is_ragged && !is_skewed && !order.first().is_some_and(continues) {
                self.add(Term::BrokenStores, side.share() / own.len as f64 / bytes);
            }
            let term = match stores {
                true if is_skewed => Term::LoneSkewedStores,
                true => Term::LoneStores,
                false if is_ragged => Term::LoneRaggedLoads,
                false => Term::LoneLoads,
            };
            let near_term = if stores { Term::NearStores } else { Term::NearLoads };
            self.add(near_term, side.share() / near.len.max(own.len) as f64 / bytes);
            self.add(term, side.share() / joined.len.max(own.len) as f64 / bytes);
        }
    }
}
