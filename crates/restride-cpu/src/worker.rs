//! One thread's pipeline: while it works on a box, it stores the one before and loads the next.

use std::cell::RefCell;

use restride_plan::{Piece, Plan};

use crate::layout::{Ranges, Translation};
use crate::memory::Shared;
use crate::moves::Ahead;
use crate::recipe::Step;
use crate::reference;
use crate::region::{Placed, Procedure, Region};
use crate::simd::{LINE, Simd};
use crate::span::Route;
use crate::traffic::{Fence, Traffic, at_once};
use crate::transfer::Transfer;

/// How much a plan stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    /// It is written sooner than other threads wake up, and is likely to be in a near cache.
    Small,
    Cached,
    /// It would only push everything else out of the caches, so its stores go around them.
    Streamed,
}

impl Size {
    pub(crate) fn of(plan: &Plan) -> Self {
        let bytes = |x: &Piece| reference::points(x) / 2 * (x.dst.data_type.bits() as usize / 4);
        match plan.pieces().iter().map(bytes).sum::<usize>() >> 10 {
            ..256 => Self::Small,
            256..16_384 => Self::Cached,
            _ => Self::Streamed,
        }
    }
}

/// What all threads of a run share.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) simd: Simd,
    /// One for each of the plan's buffers.
    pub(crate) memories: &'a [Shared<'a>],
    pub(crate) scalars: &'a [u64],
    /// Where the sliding destinations are.
    pub(crate) position: i64,
    pub(crate) size: Size,
    /// That of the region at hand.
    pub(crate) translation: &'a Translation,
}

/// The memory that a region uses for one of the buffers that it was planned for.
pub(crate) struct Tensor<'a> {
    pub(crate) memory: Shared<'a>,
    /// How many elements further on than planned everything lies in it.
    pub(crate) shift: i64,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub(crate) fn tensor(&self, planned: usize) -> Tensor<'a> {
        let own = self.translation.replacement(planned);
        Tensor { memory: self.memories[own.buffer], shift: own.distance + self.shift(own.buffer) }
    }

    /// How many elements the position moves a buffer's operands.
    pub(crate) fn shift(&self, buffer: usize) -> i64 {
        self.position * self.plan.buffers()[buffer].step
    }
}

/// A box, by its region and its index there, and the way that it goes.
#[derive(Clone, Copy)]
struct Task<'a> {
    region: &'a Region,
    index: usize,
    procedure: &'a Procedure,
    translation: &'a Translation,
}

impl<'a> Task<'a> {
    /// A box is staged unless a shortcut suits it. It leaves the box's ranges in `ranges`.
    fn new(
        args: &Arguments<'a>,
        (Placed { region, translation }, index): (Placed<'a>, usize),
        ranges: &mut Ranges,
    ) -> Self {
        region.tiling.find_ranges(index, ranges);
        let args = &Arguments { translation, ..*args };
        let shortcut = region.shortcuts.iter().find(|own| own.suits(args, ranges));
        Self { region, index, procedure: shortcut.unwrap_or(&region.staged), translation }
    }

    /// The run's arguments as this box sees them.
    fn arguments(self, args: &Arguments<'a>) -> Arguments<'a> {
        Arguments { translation: self.translation, ..*args }
    }

    /// The lines of its source, unless the traffic fetches those. It overwrites `ranges`.
    fn ahead(self, args: &Arguments<'a>, ranges: &mut Ranges) -> Ahead<'a> {
        self.region.tiling.find_ranges(self.index, ranges);
        let through = self.procedure.through.as_ref();
        through.map(|own| own.ahead(&self.arguments(args), ranges)).unwrap_or_default()
    }
}

/// What a thread needs for any box of some regions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    bytes: usize,
    spans: usize,
}

impl Needs {
    pub(crate) fn of(regions: &[Region]) -> Self {
        let spans = |transfers: &Vec<Transfer>| transfers.iter().map(Transfer::spans).sum();
        let procedures = regions.iter().flat_map(Region::procedures);
        let spans = procedures.clone().flat_map(|x| [&x.loads, &x.stores].map(spans));
        Self {
            bytes: procedures.map(|procedure| procedure.bytes).max().unwrap_or(0),
            spans: spans.max().unwrap_or(0),
        }
    }
}

/// A thread's scratch memory, which it keeps for later runs.
#[derive(Default)]
pub(crate) struct Worker {
    scratch: Vec<u8>,
    traffic: Traffic,
}

thread_local! {
    static WORKER: RefCell<Worker> = RefCell::default();
}

impl Worker {
    /// Lends the current thread's worker, with enough memory.
    pub(crate) fn with(needs: Needs, work: impl FnOnce(&mut Self)) {
        let mut work = Some(work);
        let mut lend = |worker: &mut Self| {
            if worker.scratch.len() < 2 * needs.bytes + LINE {
                worker.scratch = Vec::new();
                worker.scratch = vec![0; 2 * needs.bytes + LINE];
            }
            for queue in [&mut worker.traffic.loads, &mut worker.traffic.stores] {
                queue.clear();
                queue.spans.reserve_exact(needs.spans);
            }
            work.take().into_iter().for_each(|work| work(worker));
        };
        // A thread that is ending has lost its own.
        WORKER
            .try_with(|own| lend(&mut own.borrow_mut()))
            .unwrap_or_else(|_| lend(&mut Self::default()));
    }

    /// Writes these boxes.
    ///
    /// # Safety
    ///
    /// No other thread accesses the boxes' destinations, or stores to anything that they load.
    pub(crate) unsafe fn run<'a>(
        &mut self,
        args: &Arguments<'a>,
        needs: Needs,
        boxes: impl Iterator<Item = (Placed<'a>, usize)>,
    ) {
        let (Self { scratch, traffic }, ranges) = (self, &mut Ranges::new());
        let aligned = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let (mut working, mut moving) =
            scratch[aligned..][..2 * needs.bytes].split_at_mut(needs.bytes);
        let (mut loaded, mut finished): (Option<Task<'_>>, Option<Task<'_>>) = (None, None);
        if args.size == Size::Small {
            for own in boxes {
                let task @ Task { procedure, .. } = Task::new(args, own, ranges);
                let args = &task.arguments(args);
                let transfer = |transfers: &[Transfer], scratch: &mut [u8]| {
                    let route = Route { ranges, args, scratch: Shared::writable(scratch) };
                    // SAFETY: the caller vouches for the boxes, and the scratch memory is this thread's.
                    (!transfers.is_empty())
                        .then(|| args.simd.run(unsafe { at_once(route, transfers) }))
                };
                transfer(&procedure.loads, working);
                // SAFETY: the caller vouches for the box.
                unsafe { compute(args, task, ranges, working, &mut |_| {}) };
                transfer(&procedure.stores, working);
            }
            return;
        }
        traffic.streams = args.size == Size::Streamed;
        let mut boxes = boxes.map(|own| Task::new(args, own, &mut Ranges::new())).peekable();
        loop {
            // Two procedures may have their images in the same place, so one is stored first.
            let clashes = |next: &Task<'_>| {
                finished.is_some_and(|Task { procedure, .. }| {
                    !std::ptr::eq(procedure, next.procedure)
                        && procedure.bytes.min(next.procedure.bytes) > 0
                })
            };
            let next = boxes.next_if(|next| !clashes(next));
            if next.or(loaded).or(finished).is_none() {
                break;
            }
            let scratch = Shared::writable(moving);
            for (queue, own, stores) in
                [(&mut traffic.loads, next, false), (&mut traffic.stores, finished, true)]
            {
                queue.clear();
                let Some(task @ Task { region, index, procedure, .. }) = own else { continue };
                region.tiling.find_ranges(index, ranges);
                let route = Route { ranges, args: &task.arguments(args), scratch };
                let fetched = procedure
                    .sources
                    .iter()
                    .filter(|x| !stores && !x.is_prefetched)
                    .map(|x| (&x.load, false));
                let copied = if stores { &procedure.stores } else { &procedure.loads };
                for (transfer, copies) in copied.iter().map(|x| (x, true)).chain(fetched) {
                    // SAFETY: this thread has the scratch memory to itself.
                    unsafe { queue.add(route, transfer, copies) };
                }
            }
            traffic.begin(loaded.map_or(0, |task| task.procedure.work) + 1);
            // SAFETY: the caller vouches for the boxes, and `moving` is left alone meanwhile.
            let mut turn = |work| args.simd.run(unsafe { traffic.turn(work) });
            turn(1);
            if let Some(task @ Task { region, index, procedure, .. }) = loaded {
                let ahead = next
                    .filter(|_| procedure.through.is_some())
                    .map(|next| next.ahead(args, ranges));
                region.tiling.find_ranges(index, ranges);
                let args = &task.arguments(args);
                // SAFETY: the caller vouches for the box.
                unsafe {
                    match &procedure.through {
                        Some(through) => through.run(args, ranges, ahead.unwrap_or_default()),
                        None => compute(args, task, ranges, working, &mut turn),
                    }
                }
            }
            (working, moving, loaded, finished) = (moving, working, next, loaded);
        }
        if args.size == Size::Streamed {
            args.simd.run(Fence);
        }
    }
}

/// Runs a box's steps, and tells `done` of their work, bit by bit.
///
/// # Safety
///
/// Other threads do nothing else to a buffer that it merges into.
unsafe fn compute(
    args: &Arguments<'_>,
    task: Task<'_>,
    ranges: &[(i64, i64)],
    scratch: &mut [u8],
    done: &mut dyn FnMut(usize),
) {
    let mut source = &[][..];
    for step in &task.procedure.steps {
        match step {
            Step::Read(at) => {
                source =
                    task.procedure.sources[*at].bytes(args, ranges).expect("its task checked it")
            }
            Step::Measure(step) => step.run(args, ranges, scratch, done),
            Step::Merge(step) => {
                // SAFETY: as the caller says.
                unsafe { step.run(args, ranges, scratch) };
                done(1);
            }
            Step::Clear(bytes) => {
                scratch[bytes.clone()].fill(0);
                done(1);
            }
            Step::Move(step) if args.size == Size::Small => {
                step.run(args.simd, source, scratch, 0..step.units())
            }
            Step::Move(step) => (0..step.units()).for_each(|unit| {
                step.run(args.simd, source, scratch, unit..unit + 1);
                done(1);
            }),
            Step::Convert(step, piece) => step.run(
                args.simd,
                (&args.plan.pieces()[piece + args.translation.pieces], args.scalars),
                (source, scratch),
                done,
            ),
        }
    }
}
