//! Shares tasks between the calling thread and those of the current `rayon` pool.
//!
//! A parallel iterator would let the caller run unrelated `rayon` jobs while it waits, and would
//! wait for threads that are busy. Either can deadlock a caller that holds a lock on its buffers.
//! Here the caller works too, and waits only for threads that are in the middle of the caller's
//! tasks.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use crate::pool::Pool;

/// About how many turns each thread should get. A *turn* is a range of tasks that a thread takes at
/// once. With many small turns, a slow thread holds nobody up for long.
const TURNS: usize = 32;

/// The tasks that one thread starts with. Neighbouring tasks touch neighbouring memory, so threads
/// with tasks of their own rarely wait for the same new page, and find their bytes in their own
/// caches when an execution is repeated. The alignment gives each counter its own cache lines.
#[repr(align(128))]
struct OwnTasks {
    next: AtomicUsize,
    end: usize,
}

impl OwnTasks {
    /// Takes up to `len` tasks, unless none is left.
    fn take(&self, len: usize) -> Option<Range<usize>> {
        let first = self.next.fetch_add(len, Relaxed);
        (first < self.end).then(|| first..self.end.min(first + len))
    }
}

/// Calls `task` on this thread and on each thread of the pool that joins in. Each call gets an
/// iterator of numbers, and every number below `count` comes from exactly one of those iterators.
pub(crate) fn share(count: usize, task: impl Fn(&mut dyn Iterator<Item = usize>) + Sync) {
    share_until(count, &|| false, task);
}

/// As [`share`], but no more turns are handed out once `should_stop` says so. Only the calling
/// thread asks `should_stop`, before each of its own turns.
pub(crate) fn share_until(
    count: usize,
    should_stop: &dyn Fn() -> bool,
    task: impl Fn(&mut dyn Iterator<Item = usize>) + Sync,
) {
    let pool = Pool::get();
    let threads = pool.threads().min(count).max(1);
    let turn = (count / (threads * TURNS)).max(1);
    let tasks_of = |at: usize| OwnTasks {
        next: AtomicUsize::new(count * at / threads),
        end: count * (at + 1) / threads,
    };
    let all = Vec::from_iter((0..threads).map(tasks_of));
    let panic = Mutex::new(None);
    let work_until = |own: usize, should_stop: &dyn Fn() -> bool| {
        // A thread that has finished its own tasks helps with those of the others.
        let mut unfinished = all[own..].iter().chain(&all[..own]).peekable();
        let next_turn = || {
            if should_stop() {
                all.iter().for_each(|tasks| tasks.next.store(tasks.end, Relaxed));
            }
            loop {
                match unfinished.peek()?.take(turn) {
                    Some(tasks) => return Some(tasks),
                    None => unfinished.next(),
                };
            }
        };
        let mut numbers = std::iter::from_fn(next_turn).flatten();
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(&mut numbers))) {
            *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    };
    // The caller starts on the first range of tasks, so the pool's threads start on later ones.
    let work = || {
        let own = 1 + rayon::current_thread_index().unwrap_or(0) % (threads - 1);
        work_until(own, &|| false)
    };
    // SAFETY: the pool's threads use the reference only under the read lock. Dropping the `Offer`
    // below takes the reference away under the write lock before this function ends, even if it
    // unwinds.
    let lent = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), Work>(&work) };
    let offer = Offer(Arc::new(RwLock::new(Some(lent))));
    for _ in 1..threads {
        let offer = Arc::clone(&offer.0);
        pool.spawn(move || {
            offer.read().unwrap_or_else(PoisonError::into_inner).iter().for_each(|work| work())
        });
    }
    work_until(0, should_stop);
    drop(offer);
    if let Some(payload) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

/// The caller's work, with its lifetime erased so that the pool's threads can hold it.
type Work = &'static (dyn Fn() + Sync);

/// Work that is on offer to the pool's threads. When this is dropped, it waits for the threads that
/// have started on the work, and leaves nothing for those that start later.
struct Offer(Arc<RwLock<Option<Work>>>);

impl Drop for Offer {
    fn drop(&mut self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
