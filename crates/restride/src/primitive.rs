//! What reorder, concat and split share: a problem, its plan, and the engine's code for it.

use std::sync::Arc;

use restride_common::{Attributes, Error, ErrorKind, MemoryDesc, Result, Scale};
use restride_gpu::Options;
use restride_plan::Plan;

use crate::Engine;

#[derive(Clone, Debug)]
pub(crate) enum Operation {
    Reorder(Box<Attributes>),
    Concat { axis: isize, scales: Vec<Option<Scale>> },
    Split { axis: isize, scales: Vec<Option<Scale>> },
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) operation: Operation,
    pub(crate) srcs: Vec<MemoryDesc>,
    pub(crate) dsts: Vec<MemoryDesc>,
    pub(crate) implementation: Option<String>,
}

/// The scales of a concat's inputs or a split's outputs, by position.
pub(crate) fn scales_by_part(
    given: Vec<(usize, Scale)>,
    parts: usize,
) -> Result<Vec<Option<Scale>>> {
    let mut scales = vec![None; if given.is_empty() { 0 } else { parts }];
    for (index, scale) in given {
        *scales.get_mut(index).ok_or_else(|| {
            let problem = format!("is for part {index}, but there are {parts}");
            Error::new(ErrorKind::InvalidArgument, "scale", problem, "count from 0")
        })? = Some(scale);
    }
    Ok(scales)
}

pub(crate) enum Code {
    Cpu(restride_cpu::Primitive),
    Gpu(restride_gpu::Primitive),
}

pub(crate) struct Primitive {
    pub(crate) problem: Problem,
    pub(crate) plan: Arc<Plan>,
    pub(crate) engine: Engine,
    pub(crate) code: Code,
}

impl Problem {
    /// With `varying_shapes`, a GPU's kernels also serve other sizes and offsets.
    pub(crate) fn create(self, engine: &Engine, varying_shapes: bool) -> Result<Arc<Primitive>> {
        let plan = Arc::new(match &self.operation {
            Operation::Reorder(attributes) => {
                Plan::reorder(&self.srcs[0], &self.dsts[0], attributes)
            }
            Operation::Concat { axis, scales } => {
                Plan::concat(&self.srcs, scales, *axis, &self.dsts[0])
            }
            Operation::Split { axis, scales } => {
                Plan::split(&self.srcs[0], *axis, &self.dsts, scales)
            }
        }?);
        let implementation = self.implementation.as_deref();
        let options = Options { implementation, varying_shapes, ..Options::default() };
        let code = match &engine.gpu {
            Some(gpu) => Code::Gpu(gpu.create(Arc::clone(&plan), options)?),
            None => Code::Cpu(restride_cpu::Primitive::new(Arc::clone(&plan), implementation)?),
        };
        Ok(Arc::new(Primitive { problem: self, plan, engine: engine.clone(), code }))
    }
}

impl std::fmt::Debug for Primitive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Primitive").field(&self.problem).field(&self.engine).finish()
    }
}
