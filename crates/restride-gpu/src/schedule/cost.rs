//! Estimates a tiling's time, as a multiple of a plain copy's.
//!
//! The estimate is a weighted sum of [`Term`]s. `docs/performance.md` says how to fit the weights.

use restride_xpu::DeviceInfo;

use super::digits::Side;
use super::spent::Spent;
use super::tiling::{Path, Tiling};
use super::{LINE_BITS, Outline, SECTOR_BITS, View};
use crate::form::Form;

/// About how much the work-groups move that run at the same time.
const WAVE_BYTES: f64 = 4e6;

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident = $weight:literal,)*) => {
        #[derive(Clone, Copy)]
        enum Term { $($(#[$doc])* $name),* }

        const WEIGHTS: &[(&str, f64)] = &[$((stringify!($name), $weight)),*];
    };
}

terms! {
    /// Runs that are loaded, for each byte: those of whole lines, of whole pairs of sectors, of whole
    /// sectors, and the rest.
    LineLoads = 0.92,
    PairLoads = 2.7,
    SectorLoads = 7.6,
    RaggedLoads = 2.5,
    /// The same for stores.
    LineStores = 2.8,
    PairStores = 5.0,
    SectorStores = 1.8,
    RaggedStores = 7.1,
    /// The runs that are left when the work-groups that run at the same time join theirs.
    LoneLoads = 23.0,
    LoneRaggedLoads = 8.4,
    LoneStores = 1.7,
    LoneSkewedStores = 35.0,
    /// The stored runs that end inside a sector, and that the next work-group does not continue.
    BrokenStores = 22.0,
    /// What a box loads in vain with its parameters, beyond an eighth of its own bytes.
    ParameterSectors = 0.3,
    /// Each of these is the square of how many times a size is beyond a good one by a factor of 2:
    /// the bytes of a box, the number of boxes, and the threads of a work-group.
    SmallBox = 0.0066,
    LargeBox = 0.0029,
    FewBoxes = 0.01,
    WideGroups = 0.031,
    NarrowGroups = 0.0054,
    /// Likewise for a thread's bytes, registers and local memory.
    ThinThreads = 0.024,
    Registers = 0.0071,
    Crowding = 0.011,
    /// The share of points that a box covers in vain.
    Idle = 0.21,
    Halo = 0.017,
    /// Messages for each byte, and the square of that, since they hurt as they saturate.
    Messages = 0.31,
    MessagesSquared = 0.0034,
    LocalMessages = 0.0048,
    /// Other things that a thread spends, for each byte.
    BankConflicts = 0.018,
    Searches = 0.12,
    Divisions = 0.0096,
    /// Cache lines that messages touch, for each line's worth of bytes.
    Lines = 0.01,
    LinesSquared = 0.000064,
    /// Arithmetic instructions for each byte.
    Work = 0.0018,
    WorkSquared = 0.00043,
    /// The way through local memory.
    Staged = 0.0013,
}

/// How much a tiling has of each term.
#[derive(Clone)]
pub(super) struct Estimate([f64; WEIGHTS.len()]);

fn doublings(ratio: f64) -> f64 {
    ratio.log2().max(0.0).powi(2)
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
            estimate.add(kinds[usize::from(stores)], side.share() / run.len as f64 / bytes);
            if stores && side.bits() == 4 && run.vector(4) == 1 {
                // No thread may store half a byte.
                estimate.add(Term::RaggedStores, 1.0);
            }
        }
        let (points, (groups, filled)) =
            (extents.iter().product::<i64>() as f64, groups(form, extents));
        // A small tensor is done soonest, and compiled soonest, in many small boxes.
        let (box_bytes, share) = (filled * bytes, (filled * groups * bytes / 256.0).max(4096.0));
        estimate.add(Term::SmallBox, doublings(share.min(8192.0) / box_bytes));
        estimate.add(Term::LargeBox, doublings(box_bytes / 16384.0));
        estimate.add(Term::FewBoxes, doublings(box_bytes / share));
        let parameters = form.classes.iter().flat_map(|class| {
            class.inputs[1..].iter().map(move |operand| Side { form, class, operand, shared: true })
        });
        let sectors: f64 =
            parameters.map(|side| side.spare_sectors(extents) / form.classes.len() as f64).sum();
        estimate.add(
            Term::ParameterSectors,
            (sectors * SECTOR_BITS as f64 / 8.0 / (points * bytes) - 0.125).max(0.0),
        );
        estimate.add(Term::Idle, points / filled - 1.0);
        estimate
            .add(Term::Halo, skew.map_or(0.0, |skew| skew.halo as f64 / extents[skew.axis] as f64));
        estimate.add(Term::Staged, f64::from(path == Path::Local));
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
        if points > tiling.threads * tiling.vector.max(info.elements_per_thread.into()) {
            return None;
        }
        let outline = Outline::new(form, tiling);
        let local_bytes =
            outline.loaded.iter().product::<i64>() * Outline::staged_bits(form, tiling) / 8;
        if local_bytes > i64::from(info.local_memory_bytes).min(48 << 10) {
            return None;
        }
        let (threads, spent) = (tiling.threads as f64, Spent::of(form, tiling, &outline, info));
        let (groups, mut filled) = groups(form, &tiling.extents);
        if let Some(by_part) = outline.by_part {
            let extent = form.window[by_part.axis].extent as f64;
            let repeated = (by_part.repeats * tiling.extents[by_part.axis]) as f64 / extent;
            self.add(Term::Idle, repeated);
            filled /= 1.0 + repeated;
        }
        let bytes = filled * point_bytes(form) / threads;
        let (messages, work) = (spent.messages / bytes, spent.work / bytes);
        let local_messages = spent.local_messages / bytes;
        let lines = spent.lines * LINE_BITS as f64 / 8.0 / f64::from(info.lanes) / bytes;
        self.add(Term::Messages, messages);
        self.add(Term::LocalMessages, local_messages);
        self.add(Term::BankConflicts, spent.bank_conflicts / bytes);
        self.add(Term::Searches, spent.searches / bytes);
        self.add(Term::Divisions, spent.divisions / bytes);
        self.add(Term::MessagesSquared, (messages + local_messages).powi(2));
        self.add(Term::Lines, lines);
        self.add(Term::LinesSquared, lines * lines);
        self.add(Term::Work, work);
        self.add(Term::WorkSquared, work * work);
        // In a small tensor, more threads matter more than what each one has to do.
        let enough = (bytes * threads * groups / 65536.0).clamp(16.0, 64.0);
        self.add(Term::ThinThreads, doublings(enough / bytes));
        self.add(Term::Registers, doublings(spent.registers / 16.0));
        self.add(
            Term::Crowding,
            doublings(local_bytes as f64 / threads / f64::from(info.local_bytes_per_thread)),
        );
        self.add(Term::WideGroups, doublings(threads / 256.0));
        self.add(Term::NarrowGroups, doublings(256.0 / threads));
        self.add_lone_runs(form, tiling, outline.is_skewed());
        Some(self)
    }

    fn add_lone_runs(&mut self, form: &Form, tiling: &Tiling, is_skewed: bool) {
        let (mut wave, bytes) = (tiling.extents.clone(), point_bytes(form));
        let order = tiling.group_order(form);
        for &axis in &order {
            let room = (WAVE_BYTES / bytes) as i64 / wave.iter().product::<i64>();
            wave[axis] *= room.clamp(1, (form.window[axis].extent - 1) / wave[axis] + 1);
            wave[axis] = wave[axis].min(form.window[axis].extent.max(tiling.extents[axis]));
        }
        for (side, stores) in Side::both(form) {
            let [own, joined] = [&tiling.extents, &wave]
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
            self.add(term, side.share() / joined.len.max(own.len) as f64 / bytes);
        }
    }
}
