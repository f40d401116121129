//! Creation, binding and running.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use restride_common::{Error, Result};
use restride_ir::{VerifiedKernel, compile};
use restride_plan::{BufferFacts, Piece, Plan, Refusal};
use restride_xpu::{Arg, Buffer, Engine, Kernel, Launch, Stream};
use rustc_hash::FxHashMap;

use crate::dispatch::{Choice, List, Options, REFERENCE};
use crate::emit::strided::Shape;
use crate::extend::{Extension, Request};
use crate::form::{Form, Job, Varying, Word, batches};
use crate::general::streams;

/// With more launches than this, a kernel for each would take longer to compile than it saves.
const MOST_SPECIALIZED_LAUNCHES: usize = 4;
/// Above this many points, a rearrangement is worth a kernel that knows its shape.
const MOST_GENERIC_POINTS: i64 = 1 << 22;
/// A cache starts afresh when it has more forms than this.
const MOST_CACHED_FORMS: usize = 1024;

/// What dispatch made of a form.
struct Compiled {
    choice: Choice,
    kernel: Option<(VerifiedKernel, Kernel)>,
}

type Cache = FxHashMap<(Arc<Form>, Option<&'static str>), Arc<Compiled>>;

/// An engine with the kernels generated for it. A clone shares them.
#[derive(Clone)]
pub struct Gpu {
    engine: Engine,
    list: Arc<List>,
    cache: Arc<Mutex<Cache>>,
    small_kernels: Arc<Mutex<FxHashMap<Shape, Kernel>>>,
}

impl Gpu {
    /// Generates kernels for this engine.
    pub fn new(engine: Engine) -> Self {
        Self::with_extensions(engine, &[])
    }

    /// The same, with more implementations than the general ones.
    pub fn with_extensions(engine: Engine, extensions: &[Arc<dyn Extension>]) -> Self {
        let (cache, small_kernels) = Default::default();
        Self { engine, list: Arc::new(List::new(extensions)), cache, small_kernels }
    }

    /// The names of its implementations, in the order in which they are tried.
    pub fn implementations(&self) -> Vec<&'static str> {
        self.list.names()
    }

    /// The engine.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn small_kernels(&self) -> MutexGuard<'_, FxHashMap<Shape, Kernel>> {
        bounded(&self.small_kernels)
    }

    /// Picks implementations for a plan, and compiles their kernels.
    pub fn create(&self, plan: Arc<Plan>, options: Options<'_>) -> Result<Primitive> {
        self.create_with(plan, options, Varying::Nothing)
    }

    /// `least` is what the kernels leave open even if shapes do not vary.
    fn create_with(
        &self,
        plan: Arc<Plan>,
        mut options: Options<'_>,
        least: Varying,
    ) -> Result<Primitive> {
        let named = self.list.find(options.implementation)?;
        let batches = batches(&plan, self.engine.info());
        options.varying_shapes |= batches.len() > MOST_SPECIALIZED_LAUNCHES;
        // Extensions only take shapes that they know.
        options.varying_shapes &= !named.is_some_and(|(_, is_extension)| is_extension);
        let (mut launches, mut refusals) = (Vec::new(), Vec::new());
        for classes in &batches {
            let (job, compiled) = self.prepare(&plan, classes, options, least)?;
            refusals.extend(compiled.choice.refusals.iter().cloned());
            if compiled.kernel.is_some() {
                launches.push((job, compiled));
                continue;
            }
            for piece in classes.iter().flat_map(|class| class.chunks(1)) {
                let options = Options { implementation: Some(REFERENCE), ..options };
                launches.push(self.prepare(&plan, &[piece], options, least)?);
            }
        }
        let refusals = each_once(refusals, Refusal::eq);
        let (named, varying_shapes) = (named.map(|named| named.0), options.varying_shapes);
        Ok(Primitive { gpu: self.clone(), named, varying_shapes, plan, launches, refusals })
    }

    fn prepare(
        &self,
        plan: &Plan,
        classes: &[&[Piece]],
        options: Options<'_>,
        least: Varying,
    ) -> Result<(Job, Arc<Compiled>)> {
        let varies = options.varying_shapes || options.implementation == Some(REFERENCE);
        let mut job = Job::new(plan, classes, if varies { Varying::Shapes } else { least });
        let points =
            job.window.iter().fold(1i64, |n, range| n.saturating_mul(range.end - range.start));
        if options.varying_shapes && points > MOST_GENERIC_POINTS && !streams(&job.form) {
            job = Job::new(plan, classes, Varying::Bases);
        }
        let key =
            (Arc::clone(&job.form), self.list.find(options.implementation)?.map(|named| named.0));

        if let Some(compiled) = bounded(&self.cache)
            .get(&key)
            .filter(|_| options.tiling.is_none() && options.blob.is_none())
        {
            return Ok((job, Arc::clone(compiled)));
        }
        let info = self.engine.info();
        let (choice, kernel) = self.list.dispatch(
            &Request { plan, engine: &self.engine, blob: options.blob, form: &job.form },
            options,
        )?;
        let kernel = kernel.map(|kernel| {
            let ir = compile(kernel, info.features)
                .map_err(|error| Error::internal(choice.implementation, error))?;
            let kernel = options.blob.map_or_else(
                || self.engine.kernel(&ir),
                |blob| self.engine.kernel_from_blob(&ir, blob),
            );
            kernel.map(|kernel| (ir, kernel))
        });
        let compiled = Arc::new(Compiled { kernel: kernel.transpose()?, choice });
        if compiled.choice.reusable {
            bounded(&self.cache).insert(key, Arc::clone(&compiled));
        }
        Ok((job, compiled))
    }
}

fn bounded<K, V>(cache: &Mutex<FxHashMap<K, V>>) -> MutexGuard<'_, FxHashMap<K, V>> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.len() > MOST_CACHED_FORMS {
        cache.clear();
    }
    cache
}

fn each_once<T>(items: impl IntoIterator<Item = T>, same: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.iter().any(|known| same(known, &item)) {
            kept.push(item);
        }
    }
    kept
}

/// A plan with its compiled kernels.
pub struct Primitive {
    gpu: Gpu,
    named: Option<&'static str>,
    varying_shapes: bool,
    plan: Arc<Plan>,
    launches: Vec<(Job, Arc<Compiled>)>,
    refusals: Vec<Refusal>,
}

impl Primitive {
    /// The implementations that run it, each once. An empty tensor needs none.
    pub fn implementations(&self) -> Vec<&'static str> {
        each_once(self.launches.iter().map(|launch| launch.1.choice.implementation), |x, y| x == y)
    }

    /// Why earlier implementations declined.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// A line on how each launch shares its work.
    pub fn schedules(&self) -> Vec<String> {
        self.launches.iter().map(|(job, compiled)| compiled.choice.describe(job)).collect()
    }

    /// Its kernels, each once and with its IR.
    pub fn kernels(&self) -> Vec<(VerifiedKernel, Kernel)> {
        each_once(self.launches.iter().filter_map(|launch| launch.1.kernel.clone()), |x, y| {
            x.0 == y.0
        })
    }

    /// Checks and fixes a buffer for each of the plan's buffers, and the bits of each of its scalars.
    pub fn bind(&self, buffers: &[Buffer], scalars: &[u64]) -> Result<Bound> {
        let facts = buffers
            .iter()
            .map(|buffer| BufferFacts { identity: buffer.identity(), len: buffer.len() });
        self.plan.check_buffers(&facts.collect::<Vec<_>>())?;
        self.plan.check_scalars(scalars)?;
        if buffers.iter().all(|buffer| buffer.lead() == 0) {
            return self.bind_checked(buffers, scalars);
        }
        // A caller's buffer may start anywhere, so it needs kernels that assume less.
        let plan = self.plan.with_leads(&buffers.iter().map(Buffer::lead).collect::<Vec<_>>())?;
        let (implementation, varying_shapes) = (self.named, self.varying_shapes);
        let options = Options { implementation, varying_shapes, ..Options::default() };
        self.gpu.create_with(plan.into(), options, Varying::Bases)?.bind_checked(buffers, scalars)
    }

    fn bind_checked(&self, buffers: &[Buffer], scalars: &[u64]) -> Result<Bound> {
        let mut launches = Vec::new();
        for (job, compiled) in &self.launches {
            let Some((_, kernel)) = &compiled.kernel else { continue };
            let pick = |list: &Vec<usize>| {
                Arg::Buffers(list.iter().map(|&at| buffers[at].clone()).collect())
            };
            let mut args: Vec<Arg> = job.buffers.iter().map(pick).collect();
            if job.form.has_table {
                let table: Vec<u8> =
                    job.table.iter().flat_map(|word| word.bits(scalars).to_le_bytes()).collect();
                args.push(Arg::Buffers(vec![self.gpu.engine.upload(&table)?]));
            }
            args.extend(job.args.iter().map(|word| Arg::Scalar(Word::bits(*word, scalars))));
            let (grid, groups) = (compiled.choice.grid, compiled.choice.groups(job));
            for first in (0..groups).step_by(grid.per_launch as usize) {
                let mut args = args.clone();
                args.extend((grid.total > grid.per_launch).then_some(Arg::Scalar(first)));
                // SAFETY: the kernel accesses only elements of the plan's descriptors and writes
                // each byte from one thread, or atomically. The buffers hold those elements and do not overlap.
                launches.push(unsafe { kernel.bind(grid.per_launch.min(groups - first), args) }?);
            }
        }
        Ok(Bound(launches.into()))
    }
}

/// A primitive with its arguments, ready to run any number of times.
#[derive(Clone, Debug)]
pub struct Bound(Arc<[Launch]>);

impl Bound {
    /// Enqueues the work, without allocating or waiting.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        self.0.iter().try_for_each(|launch| stream.launch(launch))
    }
}
