//! What all primitives share: a problem, its plan, and the engine's code for it.

use std::sync::Arc;

use restride_common::{Attributes, MemoryDesc, Result, Scale, Scheme, Slide};
use restride_gpu::Options;
use restride_plan::{Plan, Role, Ways};
use restride_xpu::KernelBlob;

use crate::engine::check_no_blob;
use crate::stage::Stage;
use crate::{Engine, Explanation};

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Reorder(Box<Attributes>),
    Concat { axis: isize, scales: Vec<Option<Scale>> },
    Split { axis: isize, scales: Vec<Option<Scale>> },
    Quantize(Box<Scheme>),
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) operation: Operation,
    pub(crate) srcs: Vec<MemoryDesc>,
    pub(crate) dsts: Vec<MemoryDesc>,
    pub(crate) slides: Vec<(usize, Slide)>,
    pub(crate) implementation: Option<String>,
}

pub(crate) struct Primitive {
    pub(crate) problem: Problem,
    pub(crate) plan: Arc<Plan>,
    pub(crate) engine: Engine,
    pub(crate) stages: Vec<Stage>,
    /// The sizes of the buffers that only its stages see.
    pub(crate) scratch: Vec<usize>,
}

impl Problem {
    /// With `varying_shapes`, a GPU's kernels also serve other sizes and offsets.
    pub(crate) fn create(self, engine: &Engine, varying_shapes: bool) -> Result<Arc<Primitive>> {
        // SAFETY: there is no blob.
        unsafe { self.create_with(engine, varying_shapes, None) }
    }

    /// # Safety
    ///
    /// As for [`KernelBlob::open`].
    pub(crate) unsafe fn create_with(
        self,
        engine: &Engine,
        varying_shapes: bool,
        blob: Option<&[u8]>,
    ) -> Result<Arc<Primitive>> {
        let (plan, ways) = self.plan()?;
        let blob = match (engine.runtime(), blob) {
            (Some(runtime), Some(blob)) => {
                // SAFETY: the caller vouches for the blob.
                Some(unsafe { KernelBlob::open(blob, runtime, &self.identity(&plan)) }?)
            }
            _ => check_no_blob(blob).map(|()| None)?,
        };
        let mut options = Options::default();
        options.implementation = self.implementation.as_deref();
        (options.varying_shapes, options.blob) = (varying_shapes, blob.as_ref());
        let plan = Arc::new(plan);
        let (stages, scratch) = match ways {
            Some(ways) => Stage::first_of(ways, &plan, engine, options)?,
            None => (vec![Stage::whole(&plan, engine, options)?], Vec::new()),
        };
        let primitive =
            Arc::new(Primitive { problem: self, plan, engine: engine.clone(), stages, scratch });
        tracing::debug!("{}", Explanation(Arc::clone(&primitive)).to_string().trim_end());
        Ok(primitive)
    }

    /// The whole problem's plan, and the ways to do it in stages if it cannot run as it is.
    fn plan(&self) -> Result<(Plan, Option<Vec<Vec<Plan>>>)> {
        let Self { srcs, dsts, .. } = self;
        let plan = match &self.operation {
            Operation::Reorder(attributes) => Plan::reorder(&srcs[0], &dsts[0], attributes),
            Operation::Concat { axis, scales } => Plan::concat(srcs, scales, *axis, &dsts[0]),
            Operation::Split { axis, scales } => Plan::split(&srcs[0], *axis, dsts, scales),
            Operation::Quantize(scheme) => {
                let Ways { signature, ways, .. } = Ways::quantize(&srcs[0], &dsts[0], scheme)?;
                return Ok((signature, Some(ways)));
            }
        };
        Ok((plan?.sliding(&self.slides)?, None))
    }

    /// What a cache blob must agree on. The values of host scalars are arguments, and do not count.
    fn identity(&self, plan: &Plan) -> String {
        let rules = match &self.operation {
            Operation::Quantize(x) => {
                format!("{:?}", (x.limit, x.exponent_rule, x.zero_group_scale))
            }
            _ => String::new(),
        };
        format!("{plan}{rules}{:?}", self.implementation)
    }
}

impl Primitive {
    /// This quantize without the stages that find its global scale, which it then only reads.
    pub(crate) fn with_given_global_scale(&self) -> Self {
        let plan = self.plan.with_given_global_scale();
        let finding = self.stages.iter().position(|stage| stage.plan.writes(Role::DstGlobalScale));
        let later = self.stages[finding.map_or(0, |at| at + 1)..].to_vec();
        let (stages, scratch) = Stage::connected(later, &plan);
        Self {
            problem: self.problem.clone(),
            plan: Arc::new(plan),
            engine: self.engine.clone(),
            stages,
            scratch,
        }
    }

    pub(crate) fn cache_blob(&self) -> Result<Vec<u8>> {
        let Some(engine) = self.engine.runtime() else { return Ok(Vec::new()) };
        let codes = self.stages.iter().filter_map(Stage::on_gpu);
        let kernels: Vec<_> = codes.flat_map(restride_gpu::Primitive::kernels).collect();
        KernelBlob::save(engine, &self.problem.identity(&self.plan), &kernels)
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Primitive").field(&self.problem).field(&self.engine).finish()
    }
}
