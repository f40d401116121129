//! Estimates a tiling's time, as a multiple of a plain copy's.
//!
//! The estimate is a weighted sum of [`Term`]s. `docs/performance.md` says how to fit the weights.

use restride_plan::Program;
use restride_xpu::DeviceInfo;

use super::digits::{Run, Side};
use super::roles::Roles;
use super::tiling::{Path, Tiling};
use super::{LINE_BITS, Outline, SECTOR_BITS, View};
use crate::form::{Class, Form, Parts};

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident = $weight:literal,)*) => {
        #[derive(Clone, Copy)]
        enum Term { $($(#[$doc])* $name),* }

        const WEIGHTS: &[(&str, f64)] = &[$((stringify!($name), $weight)),*];
    };
}

terms! {
    /// Runs that are loaded, for each byte: those of whole pairs of sectors, of whole sectors, and
    /// the rest.
    AlignedLoads = 4.1,
    SectorLoads = 7.7,
    RaggedLoads = 2.0,
    /// The same for stores.
    AlignedStores = 2.5,
    SectorStores = 3.2,
    RaggedStores = 7.5,
    /// The runs that the next work-group does not continue, loaded and stored.
    LoneLoads = 17.0,
    LoneRaggedLoads = 1.7,
    LoneStores = 2.0,
    /// Each of these is the square of how many times a size is beyond a good one by a factor of 2:
    /// the bytes of a box, the number of boxes, and the threads of a work-group.
    SmallBox = 0.012,
    LargeBox = 0.0068,
    FewBoxes = 0.01,
    WideGroups = 0.016,
    NarrowGroups = 0.0039,
    /// Likewise for a thread's bytes, registers and local memory.
    ThinThreads = 0.011,
    Registers = 0.0035,
    Crowding = 0.029,
    /// The share of points that a box covers in vain.
    Idle = 0.07,
    Halo = 0.05,
    /// Messages for each byte, and the square of that, since they hurt as they saturate.
    Messages = 0.072,
    MessagesSquared = 0.071,
    LocalMessages = 0.026,
    /// Cache lines that messages touch, for each line's worth of bytes.
    Lines = 0.0034,
    LinesSquared = 0.00045,
    /// Arithmetic instructions for each byte.
    Work = 0.0037,
    WorkSquared = 0.0013,
    /// The way through local memory.
    Staged = 0.0029,
}

/// How much a tiling has of each term.
#[derive(Clone)]
pub(super) struct Estimate([f64; WEIGHTS.len()]);

/// What a thread spends.
#[derive(Default)]
struct Spent {
    messages: f64,
    local_messages: f64,
    lines: f64,
    work: f64,
    /// The registers that wait for loads.
    registers: f64,
}

fn doublings(ratio: f64) -> f64 {
    ratio.log2().max(0.0).powi(2)
}

/// The bytes that a point moves.
fn point_bytes(form: &Form) -> f64 {
    let sides = Side::sources(form).chain(Side::destinations(form));
    sides.map(|side| side.share() * side.bits() as f64 / 8.0).sum()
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
        let sides = Side::sources(form).map(|side| (side, false));
        for (side, stores) in sides.chain(Side::destinations(form).map(|side| (side, true))) {
            let mut run = View::new(side, extents).run;
            if let Some(skew) = skew.filter(|_| stores) {
                run.alignment = skew.alignment;
            }
            let whole = ((run.alignment | run.len) * side.bits()).trailing_zeros();
            let kinds = match whole.cmp(&SECTOR_BITS.ilog2()) {
                std::cmp::Ordering::Less => [Term::RaggedLoads, Term::RaggedStores],
                std::cmp::Ordering::Equal => [Term::SectorLoads, Term::SectorStores],
                std::cmp::Ordering::Greater => [Term::AlignedLoads, Term::AlignedStores],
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
        self.add_lone_runs(form, tiling);
        Some(self)
    }

    fn add_lone_runs(&mut self, form: &Form, tiling: &Tiling) {
        let next = tiling.group_order(form).first().copied();
        let sides = Side::sources(form).map(|side| (side, false));
        for (side, stores) in sides.chain(Side::destinations(form).map(|side| (side, true))) {
            let run = View::new(side, &tiling.extents).run;
            let step =
                |axis: usize| side.operand.mapping.axes[axis].offset_of(tiling.extents[axis]);
            if next.is_none_or(|axis| step(axis) != run.len) {
                let is_ragged = (run.alignment | run.len) * side.bits() % SECTOR_BITS != 0;
                let loads = if is_ragged { Term::LoneRaggedLoads } else { Term::LoneLoads };
                let runs = side.share() / run.len as f64 / point_bytes(form);
                self.add(if stores { Term::LoneStores } else { loads }, runs);
            }
        }
    }
}

impl Spent {
    fn of(form: &Form, tiling: &Tiling, outline: &Outline, info: &DeviceInfo) -> Self {
        let mut spent = Self::default();
        let roles = |walks: &[super::Walk]| -> Vec<Roles> {
            walks.iter().map(|walk| walk.roles(tiling.threads, info.lanes.into())).collect()
        };
        let (loads, stores) = (roles(&outline.loads), roles(&outline.stores));
        let is_staged = !loads.is_empty();
        // A class that has no walk of its own shares the first.
        let own = |walks: &[Roles], class: usize| class.min(walks.len() - 1);
        let loading = if is_staged { &loads } else { &stores };
        let computing = if is_staged && tiling.early { &loads } else { &stores };
        for (at, side) in Side::sources(form).enumerate() {
            let (roles, often) = (&loading[own(loading, at)], side.presence(tiling));
            let run = View::new(side, &outline.loaded).run;
            spent.access(side, roles, (&tiling.extents, run), often, true);
        }
        for (at, side) in Side::destinations(form).enumerate() {
            let mut run = View::new(side, &tiling.extents).run;
            if outline.is_skewed() {
                run.alignment = SECTOR_BITS / side.bits();
            }
            let often = side.presence(tiling);
            spent.access(side, &stores[own(&stores, at)], (&tiling.extents, run), often, false);
        }
        for (at, class) in form.classes.iter().enumerate() {
            let roles = &computing[own(computing, at)];
            let side = Side { form, class, operand: class.src(), shared: form.classes.len() == 1 };
            spent.compute(side, roles, tiling);
        }
        spent.work +=
            loads.iter().chain(&stores).map(|roles| 4.0 * roles.divisions() as f64).sum::<f64>();
        if is_staged {
            spent.stage(form, tiling, outline, [&loads, &stores]);
        }
        spent.work += 2.0 * spent.messages + spent.local_messages;
        spent
    }

    /// The messages of a source or a destination, which `often` times in 1 are not skipped.
    fn access(
        &mut self,
        side: Side<'_>,
        roles: &Roles,
        (extents, run): (&[i64], Run),
        often: f64,
        loads: bool,
    ) {
        let accesses = roles.accesses(&side.operand.mapping.axes, side.bits(), extents);
        let widest = roles.vector_len.min(128 / side.bits());
        let follows = accesses.in_a_row > 1 || roles.starts_like(side, extents);
        let in_a_row = if follows { widest.min(1 << run.len.ilog2()) } else { 1 };
        let mut per_message = in_a_row.min(run.vector(side.bits())) as f64;
        if loads
            && per_message * (side.bits() as f64) < 32.0
            && in_a_row as f64 >= 8.0 * per_message
        {
            // Realigned words, and up to four narrow pieces.
            let pieces = if per_message * side.bits() as f64 > 8.0 { 2 } else { 4 };
            per_message = in_a_row as f64 / (in_a_row * side.bits() / 32 + pieces) as f64;
        }
        let messages = often * (roles.vector_len * roles.round_count) as f64 / per_message;
        self.messages += messages;
        if loads {
            self.registers += messages * (per_message * side.bits() as f64 / 32.0).max(1.0);
        }
        self.lines += messages * accesses.lines * side.share() / often;
    }

    /// A class's parameters, the search for its parts, and its program.
    fn compute(&mut self, side: Side<'_>, roles: &Roles, tiling: &Tiling) {
        let (class, often) = (side.class, side.presence(tiling));
        for operand in &class.inputs[1..] {
            let bits = i64::from(operand.data_type.bits());
            let accesses = roles.accesses(&operand.mapping.axes, bits, &tiling.extents);
            let run = View::new(Side { operand, ..side }, &tiling.extents).run;
            let width = if roles.is_skewed() { 1 } else { accesses.in_a_row.min(run.vector(bits)) };
            let messages = often * accesses.elements as f64 / width as f64;
            self.messages += messages;
            self.lines += messages * accesses.lines;
            self.work += often * 4.0 * accesses.elements as f64;
            self.registers += often * accesses.elements as f64;
        }
        if let Some(axis) = side.form.join_axis.filter(|_| !tiling.by_part) {
            let (unit, lookups, work) = match class.parts {
                Parts::One => (1, 0.0, 0.0),
                Parts::Uniform { width, .. } => (width, 1.0, 8.0),
                Parts::Ragged { starts, rows, .. } => {
                    let steps = f64::from(rows.ilog2()) + 2.0;
                    (starts.multiple(), steps, 5.0 * steps)
                }
            };
            let searches = often * roles.coordinates(axis, unit, &tiling.extents) as f64;
            self.messages += searches * lookups;
            self.work += searches * work;
        }
        self.work += often * (roles.vector_len * roles.round_count) as f64 * program_work(class);
    }

    /// The way in and out of local memory, with the image in the order that suits it better.
    fn stage(&mut self, form: &Form, tiling: &Tiling, outline: &Outline, walks: [&[Roles]; 2]) {
        let (src, dst) = (Side::sources(form), Side::destinations(form));
        let bits = Outline::staged_bits(form, tiling).max(8);
        let messages = |sides: &mut dyn Iterator<Item = Side<'_>>,
                        walks: &[Roles],
                        image: Side<'_>| {
            let each = sides.zip(walks).map(|(side, roles)| {
                let points = (roles.vector_len * roles.round_count) as f64 * side.presence(tiling);
                let along = roles.starts_like(image, &tiling.extents) && !roles.is_skewed();
                let aligned =
                    View::new(side, &outline.loaded).run.len | 128 / bits | roles.vector_len;
                let width = match (along, roles.is_skewed()) {
                    (true, _) if side.shared => 1 << aligned.trailing_zeros(),
                    (false, false) if side.shared => (tiling.row_bits / bits).max(1),
                    _ => 1,
                };
                points / width as f64
            });
            each.sum::<f64>()
        };
        let images = src.clone().take(1).chain(dst.clone().take(1)).filter(|side| side.shared);
        let each = images.map(|image| {
            messages(&mut src.clone(), walks[0], image)
                + messages(&mut dst.clone(), walks[1], image)
        });
        self.local_messages += each.fold(f64::MAX, f64::min);
    }
}

/// About how many instructions a point's conversion takes.
fn program_work(class: &Class) -> f64 {
    match &*class.program {
        Program::Copy => 0.5,
        Program::Integer => 4.0,
        Program::Float(program) => 3.0 + program.nodes.len() as f64,
    }
}
