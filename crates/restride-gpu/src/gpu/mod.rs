//! Creates primitives for an engine, and caches their choices and kernels by form.
//!
//! An *engine* is an opened device, a [`restride_xpu::Engine`].

mod bound;
mod bundle;
mod compile;
mod launch;
mod primitive;
mod settled;
mod small;
mod tune;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use restride_common::Result;
use restride_plan::{Plan, Refusal};
use restride_xpu::{Engine, Kernel, KernelBlob, Stream};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::bound::Bound;
use self::compile::{Compiler, Wishes};
use self::launch::Compiled;
pub use self::primitive::Primitive;
pub use self::small::{SmallCall, View};
use self::tune::Tuner;
use crate::choice::Choice;
use crate::choose::Implementations;
use crate::emit::strided::SmallForm;
use crate::extend::Extension;
use crate::fault::Records;
use crate::form::{BundleForm, Form, Openness};

/// A cache starts afresh when it has more forms than this.
const MOST_CACHED_FORMS: usize = 1024;

/// What a caller can ask of [`Gpu::create`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The only implementation to try for the main stage.
    pub implementation: Option<&'a str>,
    /// Whether the kernels should serve any extents and strides, even those that the plan knows at
    /// creation.
    pub varying_shapes: bool,
    /// A *cache blob*, which is bytes from [`Primitive::cache_blob`]. Creation takes the choices
    /// and the kernels from it, and compiles nothing. Binding a caller's memory that is not aligned
    /// to 64 bytes may still compile other kernels.
    pub blob: Option<&'a KernelBlob<'a>>,
    /// What to use for each kernel of the main stage, in place of the cost model's choice. Creation
    /// fails if it is not safe for one of those kernels.
    pub choice: Option<&'a Choice>,
}

impl<'a> Options<'a> {
    /// Tries no other implementation than this one.
    pub fn only(implementation: &'a str) -> Self {
        Self { implementation: Some(implementation), ..Self::default() }
    }
}

/// All that a cached kernel depends on. A kernel that comes from a caller's choice or from a cache
/// blob depends on more, so it is not cached.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CacheKey {
    forms: Forms,
    /// For each form, the implementation that the caller has named.
    implementations: Vec<Option<&'static str>>,
}

impl CacheKey {
    /// The hash by which a saved choice names its kernel. See
    /// [`SavedChoice::kernel`](crate::choice::SavedChoice::kernel).
    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

/// What a kernel has code for.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Forms {
    Job(Arc<Form>),
    Bundle(BundleForm),
}

/// An entry of the cache: the outcome of compiling a job's form, or a bundle's.
#[derive(Clone)]
struct Cached {
    /// None if the job or the bundle needs several kernels. That is so if the jobs of a bundle
    /// cannot agree, or if the reference was chosen for several destinations.
    compiled: Option<Arc<Compiled>>,
    /// Why implementations declined a job's form.
    refusals: Vec<Refusal>,
}

/// An engine with the kernels generated for it. A clone shares them.
#[derive(Clone)]
pub struct Gpu {
    engine: Engine,
    implementations: Arc<Implementations>,
    cache: Arc<Mutex<FxHashMap<CacheKey, Cached>>>,
    records: Arc<Records>,
    small_kernels: Arc<Mutex<FxHashMap<SmallForm, Kernel>>>,
    tunes: Arc<AtomicBool>,
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gpu").field("engine", &self.engine).finish_non_exhaustive()
    }
}

impl Gpu {
    /// Generates kernels for this engine.
    pub fn new(engine: Engine) -> Self {
        Self::with_extensions(engine, &[])
    }

    /// Generates kernels for this engine, and also tries these implementations for its family of
    /// devices, such as those of `restride-intel`.
    pub fn with_extensions(engine: Engine, extensions: &[Arc<dyn Extension>]) -> Self {
        let implementations = Arc::new(Implementations::new(extensions));
        let (cache, records, small_kernels, tunes) = Default::default();
        Self { engine, implementations, cache, records, small_kernels, tunes }
    }

    /// The names of its implementations, in the order in which they are tried.
    pub fn implementations(&self) -> Vec<&'static str> {
        self.implementations.names()
    }

    /// The engine.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// While this is true, a kernel that has not been tuned yet gets the fastest of several
    /// tilings, by timing them. The engine's cache folder keeps the winner for later processes,
    /// which use it even if their tuning is off.
    pub fn set_tuning(&self, tunes: bool) {
        self.tunes.store(tunes, Ordering::Relaxed);
    }

    /// Gives the error of an index that was too large in a stream's work since the last call. It
    /// waits for that work if it has any indices.
    pub fn check_indices(&self, stream: &Stream) -> Result<()> {
        self.records.check(stream)
    }

    /// As [`Self::check_indices`], but it waits only if the device has reported such an index
    /// already.
    pub fn poll_indices(&self, stream: &Stream) -> Result<()> {
        self.records.poll(stream)
    }

    fn small_kernels(&self) -> MutexGuard<'_, FxHashMap<SmallForm, Kernel>> {
        bounded(&self.small_kernels)
    }

    /// Chooses implementations for a plan, and compiles their kernels.
    ///
    /// # Errors
    ///
    /// If the named implementation is unknown or declines, if the device lacks a type or cannot
    /// hold a quantize's groups, if a kernel is not in the blob, or if the driver fails.
    pub fn create(&self, plan: Arc<Plan>, options: Options<'_>) -> Result<Primitive> {
        let named =
            options.implementation.map(|name| self.implementations.find(name)).transpose()?;
        let openness =
            if options.varying_shapes { Openness::Everything } else { Openness::Nothing };
        let implementation = named.map(|named| named.name);
        let wishes = Wishes { implementation, choice: options.choice.cloned(), openness };
        self.create_with(plan, wishes, options.blob)
    }

    fn create_with(
        &self,
        plan: Arc<Plan>,
        wishes: Wishes,
        blob: Option<&KernelBlob<'_>>,
    ) -> Result<Primitive> {
        let launches = {
            let tuner = self.tunes.load(Ordering::Relaxed).then(|| Tuner::new(&self.engine, &plan));
            Compiler { gpu: self, plan: &plan, wishes: &wishes, blob, tuner: tuner.as_ref() }
                .launches()?
        };
        if plan.checks_indices() {
            self.records.likely(&self.engine)?;
        }
        Ok(Primitive::new(self.clone(), wishes, plan, launches))
    }
}

/// Locks a cache, and first empties it if it has grown past [`MOST_CACHED_FORMS`].
fn bounded<K, V>(cache: &Mutex<FxHashMap<K, V>>) -> MutexGuard<'_, FxHashMap<K, V>> {
    let mut cache = restride_xpu::driver::lock(cache);
    if cache.len() > MOST_CACHED_FORMS {
        cache.clear();
    }
    cache
}
