//! Creates primitives for an engine, and caches their choices and kernels by form.
//!
//! An *engine* is an opened device, a [`restride_xpu::Engine`].

mod primitive;
mod small;

use std::sync::{Arc, Mutex, MutexGuard};

use restride_common::{Error, Result};
use restride_ir::compile;
use restride_plan::{Known, Piece, Plan, REFERENCE, Stage};
use restride_xpu::{Engine, Kernel, KernelBlob};
use rustc_hash::FxHashMap;

pub use self::primitive::{Bound, Primitive};
use self::primitive::{Compiled, CompiledJob, CompiledKernel, CompiledStage, Wishes};
pub use self::small::{SmallCall, View};
use crate::choice::{Choice, SavedChoice};
use crate::choose::{Chosen, Implementations};
use crate::emit::strided::Shape;
use crate::extend::{Extension, Request};
use crate::form::{Form, Job, Openness, classes_by_launch};
use crate::general::has_long_runs;

/// A stage with more jobs than this leaves all their numbers open, so that they can share kernels.
/// Compiling a kernel for each job would cost more time than those kernels save.
const MOST_SPECIALIZED_LAUNCHES: usize = 4;
/// A job gets its sizes and strides built in, even if they were to be open, when it has more points
/// than this and no long runs. For such a job, a large transpose for example, the faster kernel
/// saves more time than its compilation takes.
const MOST_GENERIC_POINTS: i64 = 1 << 22;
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
    /// What to use for each launch of the main stage, in place of the cost model's choice. Creation
    /// fails if it is not safe for one of those launches.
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
#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    form: Arc<Form>,
    implementation: Option<&'static str>,
}

/// An engine with the kernels generated for it. A clone shares them.
#[derive(Clone)]
pub struct Gpu {
    engine: Engine,
    implementations: Arc<Implementations>,
    cache: Arc<Mutex<FxHashMap<CacheKey, Arc<Compiled>>>>,
    small_kernels: Arc<Mutex<FxHashMap<Shape, Kernel>>>,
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
        Self { engine, implementations, cache: Arc::default(), small_kernels: Arc::default() }
    }

    /// The names of its implementations, in the order in which they are tried.
    pub fn implementations(&self) -> Vec<&'static str> {
        self.implementations.names()
    }

    /// The engine.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn small_kernels(&self) -> MutexGuard<'_, FxHashMap<Shape, Kernel>> {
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
        let openness = match (options.varying_shapes, plan.layouts_known()) {
            (true, _) => Openness::Everything,
            (false, Known::AtExecution) => Openness::Layouts,
            (false, Known::AtCreation) => Openness::Nothing,
        };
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
        let stages = plan.stages().iter().map(|stage| {
            let implementation = plan.implementation_for(stage, wishes.implementation);
            let choice = wishes.choice.as_ref().filter(|_| plan.is_main(stage));
            let compiler =
                StageCompiler { gpu: self, plan: &plan, stage, implementation, choice, blob };
            compiler.compile(wishes.openness).map(Arc::new)
        });
        let stages = stages.collect::<Result<_>>()?;
        Ok(Primitive { gpu: self.clone(), wishes, plan, stages })
    }
}

/// Takes one stage from its pieces to its compiled jobs.
#[derive(Clone, Copy)]
struct StageCompiler<'a> {
    gpu: &'a Gpu,
    plan: &'a Plan,
    stage: &'a Stage,
    implementation: Option<&'static str>,
    choice: Option<&'a Choice>,
    blob: Option<&'a KernelBlob<'a>>,
}

impl StageCompiler<'_> {
    /// Compiles all the stage's jobs, with the wanted openness unless the stage or the
    /// implementation needs another.
    fn compile(self, mut openness: Openness) -> Result<CompiledStage> {
        let launches = classes_by_launch(self.stage, self.gpu.engine.info());
        if launches.len() > MOST_SPECIALIZED_LAUNCHES {
            openness = Openness::Everything;
        }
        let named =
            self.implementation.map(|name| self.gpu.implementations.find(name)).transpose()?;
        if named.is_some_and(|named| named.needs_known_shapes()) && openness > Openness::Bases {
            openness = Openness::Nothing;
        }
        let mut stage = CompiledStage::default();
        for classes in &launches {
            let whole = self.compile_job(self.job(classes, openness))?;
            stage.add_refusals(&whole.compiled.decision.refusals);
            if whole.compiled.kernel.is_some() {
                stage.jobs.push(whole);
                continue;
            }
            // The reference was chosen for several destinations, so each piece becomes a job of its
            // own.
            let reference = Self { implementation: Some(REFERENCE), choice: None, ..self };
            for piece in classes.iter().flat_map(|class| class.chunks(1)) {
                stage.jobs.push(reference.compile_job(reference.job(&[piece], openness))?);
            }
        }
        Ok(stage)
    }

    /// The job for these classes, with more or fewer numbers open than was asked where that pays.
    fn job(self, classes: &[&[Piece]], openness: Openness) -> Job {
        let job =
            |openness| Job::new(self.plan, self.stage, classes, openness, self.gpu.engine.info());
        if self.implementation == Some(REFERENCE) {
            // The reference is slow either way, so one kernel may as well serve all sizes.
            return job(Openness::Everything);
        }
        let generic = job(openness);
        let is_worth_its_own_kernel = openness > Openness::Bases
            && generic.points() > MOST_GENERIC_POINTS
            && !has_long_runs(&generic.form);
        if is_worth_its_own_kernel { job(Openness::Bases) } else { generic }
    }

    fn compile_job(self, job: Job) -> Result<CompiledJob> {
        let key = CacheKey { form: Arc::clone(&job.form), implementation: self.implementation };
        let uses_cache = self.choice.is_none() && self.blob.is_none();
        if let Some(compiled) = bounded(&self.gpu.cache).get(&key).filter(|_| uses_cache) {
            return Ok(CompiledJob { job, compiled: Arc::clone(compiled) });
        }
        let Chosen { decision, kernel } = self.choose(&job.form)?;
        let kernel = kernel.map(|kernel| self.compile_kernel(kernel)).transpose()?;
        let compiled = Arc::new(Compiled { decision, kernel });
        if uses_cache && compiled.decision.is_by_form {
            bounded(&self.gpu.cache).insert(key, Arc::clone(&compiled));
        }
        Ok(CompiledJob { job, compiled })
    }

    fn choose(self, form: &Form) -> Result<Chosen> {
        let Self { gpu, plan, stage, blob, .. } = self;
        let request = Request { plan, stage, engine: &gpu.engine, blob, form };
        let saved = blob.map(|blob| SavedChoice::find(blob, form)).transpose()?.flatten();
        match (self.choice, saved) {
            (Some(choice), _) => gpu.implementations.follow(&request, choice),
            (None, Some(saved)) => gpu.implementations.restore(&request, &saved),
            (None, None) => gpu.implementations.choose(&request, self.implementation),
        }
    }

    fn compile_kernel(self, kernel: restride_ir::Kernel) -> Result<CompiledKernel> {
        let (engine, name) = (&self.gpu.engine, kernel.name().to_owned());
        let ir = compile(kernel, engine.info().features)
            .map_err(|error| Error::internal(name, error))?;
        let kernel = match self.blob {
            Some(blob) => engine.kernel_from_blob(&ir, blob)?,
            None => engine.kernel(&ir)?,
        };
        Ok(CompiledKernel { ir, kernel })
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
