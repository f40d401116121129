//! One thread's pipeline: while it works on a box, it stores the box before and loads the next one.
//!
//! The thread has two workspaces. It runs one box's steps in one of them, while its [`Traffic`]
//! stores from and loads into the other. Then the two swap roles.
//!
//! Only a box whose way is [`Way::Procedure`] gives the traffic anything to do. Any other box does
//! its own loads and stores when its turn comes, and a small stage has no pipeline at all.

use std::cell::RefCell;

use restride_cpu_kernels::copy::Traffic;
use restride_cpu_kernels::moves::Prefetches;
use restride_cpu_kernels::{LINE, SharedBytes, Stores};

use super::current::{CurrentBox, Located};
use super::{Arguments, steps};
use crate::schedule::cache::prefetch_distance;
use crate::schedule::procedure::Procedure;
use crate::schedule::region::{Needs, Placed, Regions};
use crate::schedule::straight::{Rearrangement, Straight};
use crate::schedule::tiling::Shares;
use crate::schedule::transfer::Transfer;
use crate::schedule::{Setting, Task, Volume};

/// A thread's memory, which it keeps for later executions.
#[derive(Default)]
pub(super) struct Worker {
    /// Holds both workspaces, with spare bytes so that they can start on a cache line.
    memory: Vec<u8>,
    workspace_bytes: usize,
    traffic: Traffic,
}

thread_local! {
    static WORKER: RefCell<Worker> = RefCell::default();
}

/// A box, and the way that was picked for it.
#[derive(Clone, Copy)]
struct PickedBox<'a> {
    placed: Placed<'a>,
    index: usize,
    way: Way<'a>,
}

/// How a box is run.
#[derive(Clone, Copy)]
enum Way<'a> {
    Straight(&'a Straight),
    Procedure(&'a Procedure),
    /// The box needs only these transfers, each of which [is listed](Transfer::is_listed).
    Listed(&'a [Transfer]),
    /// It [is copied at once](crate::schedule::region::Region::is_copied_at_once), without the
    /// traffic.
    AtOnce(&'a Procedure),
}

impl<'a> PickedBox<'a> {
    /// The box's procedure, if the traffic does its loads and stores.
    fn procedure(self) -> Option<&'a Procedure> {
        match self.way {
            Way::Procedure(procedure) => Some(procedure),
            Way::Straight(_) | Way::Listed(_) | Way::AtOnce(_) => None,
        }
    }

    /// Whether this box's loads could overwrite images that the `finished` box has yet to store
    /// from the same workspace. They cannot if both boxes have the same procedure, because a
    /// procedure keeps the images that it loads apart from those that it stores.
    fn clashes_with(self, finished: Self) -> bool {
        self.procedure().zip(finished.procedure()).is_some_and(|(own, other)| {
            let stores_images = other.workspace_bytes > 0 && !other.stores.is_empty();
            !std::ptr::eq(own, other) && !own.loads.is_empty() && stores_images
        })
    }
}

/// Turns a box's index into a [`CurrentBox`], and reuses one list of shares for all boxes.
struct Cursor<'a> {
    args: &'a Arguments<'a>,
    slide: Option<i64>,
    shares: Shares,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn at(&mut self, placed: Placed<'a>, index: usize) -> CurrentBox<'_> {
        let (args, slide, translation) = (self.args, self.slide, placed.translation);
        let early = placed.region.skew.as_ref().map_or(0, |skew| {
            let Located { memory, first } =
                CurrentBox { args, slide, translation, shares: &[] }.in_tensor(&skew.end);
            skew.early_iterations(memory.address(0, 0).addr(), first)
        });
        placed.region.compute_shares(index, early, &mut self.shares);
        CurrentBox { args, slide, translation, shares: &self.shares }
    }
}

/// The first of a region's procedures that suits a box.
#[inline(always)]
fn procedure_for<'a>(current: &CurrentBox<'_>, Placed { region, .. }: Placed<'a>) -> &'a Procedure {
    // The compiler does not inline `find` here, and a tiny reorder notices that call.
    for shortcut in &region.shortcuts {
        if current.allows(shortcut) {
            return shortcut;
        }
    }
    &region.general
}

impl Worker {
    /// Calls `work` with the current thread's worker, after giving the worker the memory that
    /// `needs` asks for.
    pub(super) fn with(needs: Needs, work: impl FnOnce(&mut Self)) {
        let mut work = Some(work);
        let mut lend = |worker: &mut Self| {
            worker.reserve(needs);
            work.take().into_iter().for_each(|work| work(worker));
        };
        // A thread needs a temporary worker in two cases. It may be ending, and have dropped its
        // own. Or its own may be in use, because a `should_stop` callback has started another
        // execution.
        let lent =
            WORKER.try_with(|own| own.try_borrow_mut().map(|mut own| lend(&mut own)).is_ok());
        if lent != Ok(true) {
            lend(&mut Self::default());
        }
    }

    fn reserve(&mut self, Needs { workspace_bytes, bursts }: Needs) {
        if self.memory.len() < 2 * workspace_bytes + LINE {
            // The old memory is freed first, so that the two are never held at once.
            self.memory = Vec::new();
            self.memory = vec![0; 2 * workspace_bytes + LINE];
        }
        self.workspace_bytes = workspace_bytes;
        self.traffic.loads.reserve(bursts);
        self.traffic.stores.reserve(bursts);
    }

    /// Runs the boxes of these tasks. `slide` is the integer that the stage's slide has read, if it
    /// has a slide.
    ///
    /// # Safety
    ///
    /// No other thread stores to what the boxes load. No other thread accesses what they write,
    /// except to accumulate atomically.
    pub(super) unsafe fn run(
        &mut self,
        args: &Arguments<'_>,
        slide: Option<i64>,
        regions: &Regions,
        tasks: impl Iterator<Item = Task>,
    ) {
        let aligned = self.memory.as_ptr().addr().wrapping_neg() % LINE;
        let both = &mut self.memory[aligned..][..2 * self.workspace_bytes];
        let (first, second) = both.split_at_mut(self.workspace_bytes);
        let new_cursor = || Cursor { args, slide, shares: Shares::new() };
        let (mut cursor, mut count_cursor) = (new_cursor(), new_cursor());
        let tasks = tasks.filter(|&Task { owner, index }| {
            let placed = regions.placed(owner);
            let corner = placed.region.counted_corner.as_ref();
            !corner.is_some_and(|corner| count_cursor.at(placed, index).is_beyond_count(corner))
        });
        if args.setting.volume == Volume::Small {
            for Task { owner, index } in tasks {
                let placed = regions.placed(owner);
                let current = cursor.at(placed, index);
                // SAFETY: the caller rules out races for the box's elements, and `procedure_for`
                // gives a procedure that suits the box.
                unsafe { do_at_once(&current, procedure_for(&current, placed), first) };
            }
            return;
        }
        let (ahead, mut picker) = (new_cursor(), new_cursor());
        let boxes = tasks.filter_map(|Task { owner, index }| {
            let placed = regions.placed(owner);
            let current = picker.at(placed, index);
            if current.shares.iter().any(|share| share.count <= 0) {
                return None;
            }
            let straight =
                placed.region.straight.iter().find(|own| current.starts_of(own).is_some());
            let way = match straight {
                Some(straight) => Way::Straight(straight),
                None if placed.region.is_listed => Way::Listed(&placed.region.general.stores),
                None if placed.region.is_copied_at_once => {
                    Way::AtOnce(procedure_for(&current, placed))
                }
                None => Way::Procedure(procedure_for(&current, placed)),
            };
            Some(PickedBox { placed, index, way })
        });
        let _fence = FinalFence(args.setting);
        // SAFETY: the caller rules out races for the elements of all these boxes.
        unsafe {
            Pipeline { cursor, ahead, traffic: &mut self.traffic, working: first, moving: second }
                .run(boxes)
        };
    }
}

/// Fences a thread's streamed stores when it is dropped. That also covers a panic in the caller's
/// `should_stop`, after which the caller may still read the destination.
struct FinalFence(Setting);

impl Drop for FinalFence {
    fn drop(&mut self) {
        if self.0.volume.stores() == Stores::Streamed {
            self.0.simd.fence();
        }
    }
}

/// Loads a box, runs its steps and stores it, one after the other. In a large stage the stores are
/// streamed, and [`Worker::run`] adds their fence after its last box.
///
/// # Safety
///
/// The procedure suits the box, and no other thread races for the box's elements.
#[inline(always)]
unsafe fn do_at_once(current: &CurrentBox<'_>, procedure: &Procedure, workspace: &mut [u8]) {
    let copy = |transfers: &[Transfer], workspace: &mut [u8], stores: Stores| {
        let (workspace, simd) = (SharedBytes::writing(workspace), current.args.setting.simd);
        for transfer in transfers {
            // SAFETY: the workspace is borrowed exclusively, and the caller rules out races for the
            // box's elements. A plan's destinations overlap no source.
            current.each_runs(transfer, workspace, |runs| unsafe { runs.copy(simd, stores) });
        }
    };
    copy(&procedure.loads, workspace, Stores::Cached);
    // SAFETY: the caller promises that the procedure suits the box, and rules out races.
    unsafe { steps::run(current, None, procedure, workspace, &mut |_| {}) };
    copy(&procedure.stores, workspace, current.args.setting.volume.stores());
}

/// Keeps three boxes under way. The *next* box is being loaded, the *loaded* box has its steps run,
/// and the *finished* box is being stored.
struct Pipeline<'a> {
    cursor: Cursor<'a>,
    /// A second cursor, for looking at the next box meanwhile.
    ahead: Cursor<'a>,
    traffic: &'a mut Traffic,
    /// The workspace in which the steps are taken.
    working: &'a mut [u8],
    /// The workspace that the traffic stores from and loads into meanwhile.
    moving: &'a mut [u8],
}

impl<'a> Pipeline<'a> {
    /// Runs these boxes.
    ///
    /// # Safety
    ///
    /// Each box's way suits it, and no other thread races for the boxes' elements.
    unsafe fn run(mut self, boxes: impl Iterator<Item = PickedBox<'a>>) {
        let (mut boxes, mut loaded, mut finished) = (boxes.peekable(), None, None);
        loop {
            let next =
                boxes.next_if(|next| finished.is_none_or(|finished| !next.clashes_with(finished)));
            if next.or(loaded).or(finished).is_none() {
                return;
            }
            self.queue(next, finished);
            // SAFETY: all three boxes come from `boxes`, for which the caller rules out races.
            unsafe { self.work(loaded, next) };
            std::mem::swap(&mut self.working, &mut self.moving);
            (loaded, finished) = (next, loaded);
        }
    }

    /// Gives the traffic the loads of the next box, and the stores of the finished one.
    #[inline(always)]
    fn queue(&mut self, next: Option<PickedBox<'a>>, finished: Option<PickedBox<'a>>) {
        let (Traffic { loads, stores, .. }, workspace) =
            (&mut *self.traffic, SharedBytes::writing(self.moving));
        loads.clear();
        stores.clear();
        if let Some(PickedBox { placed, index, way: Way::Procedure(procedure) }) = next {
            let current = self.cursor.at(placed, index);
            for load in &procedure.loads {
                current.each_runs(load, workspace, |runs| loads.add(runs));
            }
            for source in procedure.unloaded.iter().filter(|source| !source.is_prefetched) {
                current.each_runs(&source.load, workspace, |runs| loads.add_prefetch(runs));
            }
        }
        if let Some(PickedBox { placed, index, way: Way::Procedure(procedure) }) = finished {
            let current = self.cursor.at(placed, index);
            for store in &procedure.stores {
                current.each_runs(store, workspace, |runs| stores.add(runs));
            }
        }
    }

    /// Works on the loaded box if there is one, and meanwhile lets the traffic empty its queues.
    ///
    /// # Safety
    ///
    /// The loaded box's way suits it. No other thread races for its elements, or for those in the
    /// queues.
    #[inline(always)]
    unsafe fn work(&mut self, loaded: Option<PickedBox<'a>>, next: Option<PickedBox<'a>>) {
        let setting = self.cursor.args.setting;
        let (simd, stores) = (setting.simd, setting.volume.stores());
        let work = loaded.and_then(PickedBox::procedure).map_or(0, |procedure| procedure.work);
        self.traffic.begin(work + 1, stores, prefetch_distance());
        // SAFETY: the caller rules out races for the queued elements, and nothing else uses
        // `moving` meanwhile.
        let mut advance = |work| unsafe { self.traffic.advance(simd, work) };
        // The traffic was given one more unit of work than the procedure has, and this call reports
        // that unit as done. If there is no loaded box, or its way is not `Way::Procedure`, that
        // unit is the only one. All bursts are then due, so this call empties the queues.
        advance(1);
        let Some(PickedBox { placed, index, way }) = loaded else { return };
        match way {
            Way::Procedure(procedure) => {
                let next = next.filter(|next| std::ptr::eq(next.placed.region, placed.region));
                let next = next.map(|next| self.ahead.at(next.placed, next.index));
                let current = self.cursor.at(placed, index);
                // SAFETY: the caller promises that the procedure suits the box, and rules out races.
                unsafe {
                    steps::run(&current, next.as_ref(), procedure, self.working, &mut advance)
                }
            }
            // SAFETY: the caller promises that the procedure suits the box, and rules out races.
            Way::AtOnce(procedure) => unsafe {
                do_at_once(&self.cursor.at(placed, index), procedure, self.working)
            },
            Way::Listed(transfers) => {
                let current = self.cursor.at(placed, index);
                // SAFETY: the caller rules out races for the box's elements.
                transfers.iter().for_each(|transfer| unsafe { current.copy_listed(transfer) });
            }
            Way::Straight(straight) => {
                let prefetches = match next {
                    Some(PickedBox { placed, index, way: Way::Straight(next) }) => {
                        self.cursor.at(placed, index).prefetches_for(next)
                    }
                    _ => Prefetches::default(),
                };
                let starts = self
                    .cursor
                    .at(placed, index)
                    .starts_of(straight)
                    .expect("it was picked for this box");
                // SAFETY: `starts_of` checks the bounds and the alignment, and the caller rules out
                // races for the box's elements.
                unsafe {
                    match &straight.rearrangement {
                        Rearrangement::Transpose(own) => {
                            own.run_all(simd, starts, stores, prefetches)
                        }
                        Rearrangement::Shuffle(own) => {
                            own.run_all(simd, starts, stores, prefetches)
                        }
                    }
                }
            }
        }
    }
}
