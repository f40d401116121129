//! What all primitives share: a problem, and the engine's code for it.

mod binding;
mod bound;
mod explain;
mod relatives;

use std::sync::{Arc, OnceLock};

use restride_common::{ErrorKind, Problem, Result};
use restride_plan::{BufferArg, Plan, Variation};

pub use self::binding::Binding;
pub use self::bound::Bound;
#[cfg(feature = "gpu")]
pub(crate) use self::bound::check_addresses;
pub use self::explain::{Emit, Explanation};
use self::relatives::Relatives;
use crate::engine::{Backend, check_no_blob};
use crate::{Buffer, Engine, Input, Output};

/// A checked and compiled [`Problem`] of any operation. [`Reorder`](crate::Reorder) and the others are
/// this, with methods for their own arguments.
///
/// ```
/// use restride::{Attributes, DataType, Engine, MemoryDesc, Primitive, Problem, Role, Scale};
///
/// let mut attributes = Attributes::default();
/// attributes.src_scale = Some(Scale::per_dim(0));
/// let desc = MemoryDesc::row_major(&[2], DataType::F32)?;
/// let primitive = Primitive::new(Problem::reorder(desc.clone(), desc, attributes), &Engine::cpu())?;
///
/// let mut scaled = [0f32; 2];
/// primitive.bind([&[1f32, 2.0]], [&mut scaled]).input(Role::SrcScale(0), &[3f32, 4.0]).run_and_wait()?;
/// assert_eq!(scaled, [3.0, 8.0]);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone)]
pub struct Primitive(Arc<Parts>);

struct Parts {
    problem: Problem,
    engine: Engine,
    code: Code,
    relatives: Relatives,
    /// Whether each argument's elements fill its bytes. Only a run at the host's addresses asks.
    dense_arguments: OnceLock<Vec<bool>>,
}

/// A plan, with what its engine has made of it.
pub(crate) enum Code {
    Cpu(restride_cpu::Primitive),
    #[cfg(feature = "gpu")]
    Gpu(restride_gpu::Primitive),
}

impl Primitive {
    /// Checks, plans and compiles.
    pub fn new(problem: Problem, engine: &Engine) -> Result<Self> {
        Self::varying(problem, engine, &Variation::Nothing)
    }

    /// As [`Self::new`], for a program whose next problem will have other sizes. As in the one-step calls,
    /// sizes, strides and offsets are arguments of the kernels, so a few of those serve all such problems.
    /// An item that names a [varying dim](Problem::varying_dim) has only that size open.
    pub fn for_changing_sizes(problem: Problem, engine: &Engine) -> Result<Self> {
        Self::varying(problem, engine, &Variation::AllBut(Vec::new()))
    }

    /// Checks and plans, and takes the kernels from a [`Self::cache_blob`]. One that is damaged, or is for
    /// another problem, device, driver or version of restride, is refused.
    ///
    /// # Safety
    ///
    /// The blob is not forged. Its checksum finds accidents, but it holds machine code.
    pub unsafe fn from_blob(problem: Problem, engine: &Engine, blob: &[u8]) -> Result<Self> {
        match &engine.backend {
            Backend::Cpu(_) => {
                Self::new(problem, engine).and_then(|own| check_no_blob(Some(blob)).map(|()| own))
            }
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => {
                // SAFETY: the caller vouches for the blob.
                let blob = unsafe {
                    restride_xpu::KernelBlob::open(blob, gpu.engine(), &blob_identity(&problem)?)
                }?;
                Self::with_first_accepted(
                    problem,
                    engine,
                    &Variation::Nothing,
                    |plan, implementation| create_on_gpu(gpu, plan, implementation, Some(&blob)),
                )
            }
        }
    }

    /// As [`Self::new`], with kernels that also serve the problems that differ by this variation.
    pub(crate) fn varying(
        problem: Problem,
        engine: &Engine,
        variation: &Variation,
    ) -> Result<Self> {
        Self::with_first_accepted(problem, engine, variation, |plan, implementation| match &engine
            .backend
        {
            &Backend::Cpu(simd) => {
                let mut options = restride_cpu::Options::default();
                (options.simd, options.implementation) = (simd, implementation);
                restride_cpu::Primitive::new(plan, options).map(Code::Cpu)
            }
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => create_on_gpu(gpu, plan, implementation, None),
        })
    }

    /// The primitive of the first of a problem's plans that `create` does not decline.
    fn with_first_accepted(
        problem: Problem,
        engine: &Engine,
        variation: &Variation,
        create: impl Fn(Arc<Plan>, Option<&str>) -> Result<Code>,
    ) -> Result<Self> {
        let mut plans = Plan::alternatives(&problem, variation)?.into_iter().peekable();
        let code = loop {
            let plan = plans.next().expect("a problem has a plan");
            match create(Arc::new(plan), problem.implementation.as_deref()) {
                Err(error) if error.kind() == ErrorKind::Unsupported && plans.peek().is_some() => {}
                created => break created?,
            }
        };
        let (engine, relatives) = (engine.clone(), Relatives::default());
        let dense_arguments = OnceLock::new();
        let primitive = Self(Arc::new(Parts { problem, engine, code, relatives, dense_arguments }));
        tracing::debug!("{}", primitive.explain().to_string().trim_end());
        Ok(primitive)
    }

    /// The problem that it was created from.
    pub fn problem(&self) -> &Problem {
        &self.0.problem
    }

    /// The engine that it runs on.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// A number that its clones share, and no other primitive has while this one lives.
    #[cfg(feature = "gpu")]
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// A new buffer for each of the plan's scratch buffers.
    pub(crate) fn new_scratch(&self) -> Result<Vec<Buffer>> {
        self.plan().scratch().iter().map(|arg| self.engine().alloc(&arg.desc)).collect()
    }

    pub(crate) fn code(&self) -> &Code {
        &self.0.code
    }

    pub(crate) fn plan(&self) -> &Arc<Plan> {
        match self.code() {
            Code::Cpu(code) => code.plan(),
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => code.plan(),
        }
    }

    /// Each argument that a run needs a buffer for.
    pub fn arguments(&self) -> &[BufferArg] {
        self.plan().arguments()
    }

    /// Names the sources and the destinations. [`Binding::input`] and [`Binding::output`] name the others.
    /// For a batch it works as [`Batch::bind`](crate::Batch::bind) does.
    pub fn bind<'a>(
        &self,
        srcs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        dsts: impl IntoIterator<Item = impl Into<Output<'a>>>,
    ) -> Binding<'a> {
        Binding::new(self, srcs.into_iter().map(Into::into), dsts.into_iter().map(Into::into))
    }

    /// How it runs, and why.
    pub fn explain(&self) -> Explanation {
        Explanation(self.clone())
    }

    /// Its compiled kernels, for another process to give to [`Self::from_blob`].
    pub fn cache_blob(&self) -> Result<Vec<u8>> {
        match self.code() {
            Code::Cpu(_) => Ok(Vec::new()),
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => code.cache_blob(&blob_identity(self.problem())?),
        }
    }
}

#[cfg(feature = "gpu")]
fn create_on_gpu(
    gpu: &restride_gpu::Gpu,
    plan: Arc<Plan>,
    implementation: Option<&str>,
    blob: Option<&restride_xpu::KernelBlob<'_>>,
) -> Result<Code> {
    let mut options = restride_gpu::Options::default();
    (options.implementation, options.blob) = (implementation, blob);
    gpu.create(plan, options).map(Code::Gpu)
}

/// What a cache blob must agree on. The values of scalars are arguments, and are not in a plan's text.
#[cfg(feature = "gpu")]
fn blob_identity(problem: &Problem) -> Result<String> {
    Ok(format!("{}{:?}", Plan::of(problem)?, problem.implementation))
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Primitive").field(self.problem()).field(self.engine()).finish()
    }
}
