//! Picks the `rayon` pool whose threads help with an execution.
//!
//! That is the caller's own pool, or else the global one. But a process that was forked has none of
//! its parent's threads, so it gets a pool of its own.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The id of the process in which restride first used the global pool, or 0 before that. These
/// statics have no locks, because a lock that another thread holds during a fork is never released
/// in the child.
static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
static AFTER_FORK: AtomicPtr<AfterFork> = AtomicPtr::new(null_mut());

/// The pool of a forked process. It is never freed: if the process forks again, the child inherits
/// the pool without its threads, and so could not shut it down.
struct AfterFork {
    process: u32,
    /// None if the system gave no threads.
    pool: Option<ThreadPool>,
}

#[derive(Clone, Copy)]
pub(crate) enum Pool {
    /// The calling thread's pool, or the global one.
    Current,
    AfterFork(&'static ThreadPool),
    /// The calling thread works alone.
    None,
}

impl Pool {
    pub(crate) fn get() -> Self {
        if rayon::current_thread_index().is_some() {
            return Self::Current;
        }
        let process = std::process::id();
        match FIRST_PROCESS.compare_exchange(0, process, Relaxed, Relaxed) {
            Err(first) if first != process => {
                after_fork(process).pool.as_ref().map_or(Self::None, Self::AfterFork)
            }
            _ => Self::Current,
        }
    }

    pub(crate) fn threads(self) -> usize {
        match self {
            Self::Current => rayon::current_num_threads(),
            Self::AfterFork(pool) => pool.current_num_threads(),
            Self::None => 1,
        }
    }

    pub(crate) fn spawn(self, job: impl FnOnce() + Send + 'static) {
        match self {
            Self::Current => rayon::spawn(job),
            Self::AfterFork(pool) => pool.spawn(job),
            Self::None => job(),
        }
    }
}

fn after_fork(process: u32) -> &'static AfterFork {
    let known = AFTER_FORK.load(Acquire);
    // SAFETY: the pointer is null, or comes from `Box::leak` below.
    if let Some(own) = unsafe { known.as_ref() }.filter(|own| own.process == process) {
        return own;
    }
    let new =
        Box::leak(Box::new(AfterFork { process, pool: ThreadPoolBuilder::new().build().ok() }));
    // If another thread has stored its pool first, that one is kept, and ours is used only this
    // once.
    _ = AFTER_FORK.compare_exchange(known, new, AcqRel, Relaxed);
    new
}
