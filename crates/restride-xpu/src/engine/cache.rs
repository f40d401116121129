//! Compiled kernels by their IR, with the least recently used one evicted first.

use std::sync::Arc;

use restride_ir::VerifiedKernel;
use rustc_hash::FxHashMap;

use super::kernel::Compiled;

/// Far more kernels than a model has shapes, and still only megabytes.
const CAPACITY: usize = 256;

#[derive(Default)]
pub(crate) struct Cache {
    entries: FxHashMap<VerifiedKernel, Entry>,
    clock: u64,
}

struct Entry {
    compiled: Arc<Compiled>,
    last_used: u64,
}

impl Cache {
    pub(crate) fn get(&mut self, kernel: &VerifiedKernel) -> Option<Arc<Compiled>> {
        let entry = self.entries.get_mut(kernel)?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(Arc::clone(&entry.compiled))
    }

    pub(crate) fn insert(&mut self, kernel: &VerifiedKernel, compiled: Arc<Compiled>) {
        self.clock += 1;

        self.entries.insert(kernel.clone(), Entry { compiled, last_used: self.clock });
        if self.entries.len() > CAPACITY {
            let oldest = self.entries.values().map(|entry| entry.last_used).min();
            self.entries.retain(|_, entry| Some(entry.last_used) != oldest);
        }
    }
}
