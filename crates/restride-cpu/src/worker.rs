//! One thread's pipeline: while it works on a box, it stores the one before and loads the next.

use std::cell::RefCell;

use restride_plan::Plan;

use crate::memory::Shared;
use crate::recipe::Step;
use crate::region::Region;
use crate::simd::{LINE, Simd};
use crate::span::Route;
use crate::traffic::{Fence, Traffic, at_once};
use crate::transfer::Transfer;

/// What all threads of a run share.
pub(crate) struct Arguments<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) simd: Simd,
    /// One for each of the plan's buffers.
    pub(crate) memories: &'a [Shared<'a>],
    pub(crate) scalars: &'a [u64],
    /// Where the sliding destinations are.
    pub(crate) position: i64,
    /// Whether the tensors are likely to be in a near cache.
    pub(crate) is_small: bool,
    /// Whether stores go around the caches.
    pub(crate) streams: bool,
}

impl Arguments<'_> {
    /// How many elements the position moves a buffer's operands.
    pub(crate) fn shift(&self, buffer: usize) -> i64 {
        self.position * self.plan.buffers()[buffer].step
    }
}

/// A box, by its region and its index there.
type Task<'a> = (&'a Region, usize);

/// What a thread needs for any box of some regions.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    bytes: usize,
    spans: usize,
}

impl Needs {
    pub(crate) fn of(regions: &[Region]) -> Self {
        let spans = |transfers: &Vec<Transfer>| transfers.iter().map(Transfer::spans).sum();
        let spans = regions.iter().flat_map(|region| [&region.loads, &region.stores].map(spans));
        Self {
            bytes: regions.iter().map(|region| region.bytes).max().unwrap_or(0),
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
        args: &Arguments<'_>,
        needs: Needs,
        boxes: impl Iterator<Item = Task<'a>>,
    ) {
        let (Self { scratch, traffic }, mut boxes) = (self, boxes.peekable());
        let aligned = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let (mut working, mut moving) =
            scratch[aligned..][..2 * needs.bytes].split_at_mut(needs.bytes);
        let (mut loaded, mut finished): (Option<Task<'_>>, Option<Task<'_>>) = (None, None);
        if args.is_small {
            for (region, index) in boxes {
                let ranges = &region.tiling.ranges(index);
                let transfer = |transfers, scratch: &mut [u8]| {
                    let route = Route { ranges, args, scratch: Shared::writable(scratch) };
                    // SAFETY: the caller vouches for the boxes, and the scratch memory is this thread's.
                    args.simd.run(unsafe { at_once(route, transfers) })
                };
                transfer(&region.loads, working);
                // SAFETY: the caller vouches for the box.
                unsafe { compute(args, region, ranges, working, &mut |_| {}) };
                transfer(&region.stores, working);
            }
            return;
        }
        traffic.streams = args.streams;
        loop {
            // Two regions may have their images in the same place, so one is stored first.
            let clashes = |next: &Task<'_>| {
                finished.is_some_and(|(region, _)| {
                    !std::ptr::eq(region, next.0) && region.bytes.min(next.0.bytes) > 0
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
                let Some((region, index)) = own else { continue };
                let ranges = region.tiling.ranges(index);
                for transfer in if stores { &region.stores } else { &region.loads } {
                    // SAFETY: this thread has the scratch memory to itself.
                    unsafe { queue.add(Route { ranges: &ranges, args, scratch }, transfer) };
                }
            }
            traffic.begin(loaded.map_or(0, |(region, _)| region.work) + 1);
            // SAFETY: the caller vouches for the boxes, and `moving` is left alone meanwhile.
            let mut turn = |work| args.simd.run(unsafe { traffic.turn(work) });
            turn(1);
            if let Some((region, index)) = loaded {
                // SAFETY: the caller vouches for the box.
                unsafe { compute(args, region, &region.tiling.ranges(index), working, &mut turn) };
            }
            (working, moving, loaded, finished) = (moving, working, next, loaded);
        }
        if args.streams {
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
    region: &Region,
    ranges: &[(i64, i64)],
    scratch: &mut [u8],
    done: &mut dyn FnMut(usize),
) {
    for step in &region.steps {
        match step {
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
            Step::Move(step) => (0..step.units()).for_each(|unit| {
                step.run(args.simd, scratch, unit);
                done(1);
            }),
            Step::Convert(step, piece) => {
                step.run(args.simd, (&args.plan.pieces()[*piece], args.scalars), scratch, done)
            }
        }
    }
}
