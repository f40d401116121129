//! One of the plans that a primitive runs in order, and the engine's code for it.

use std::sync::Arc;

use restride_common::{ErrorKind, Result};
use restride_gpu::Options;
use restride_plan::{Plan, REFERENCE, Role};

use crate::Engine;

pub(crate) enum Code {
    Cpu(restride_cpu::Primitive),
    Gpu(restride_gpu::Primitive),
}

#[derive(Clone)]
pub(crate) struct Stage {
    pub(crate) plan: Arc<Plan>,
    pub(crate) code: Arc<Code>,
    /// Its arguments, as positions among the primitive's. Scratch buffers come after the others.
    pub(crate) buffers: Vec<usize>,
    pub(crate) scalars: Vec<usize>,
}

impl Stage {
    /// The only stage of a primitive.
    pub(crate) fn whole(plan: &Arc<Plan>, engine: &Engine, options: Options<'_>) -> Result<Self> {
        let code = match &engine.gpu {
            Some(gpu) => Code::Gpu(gpu.create(Arc::clone(plan), options)?),
            None => {
                let mut own = restride_cpu::Options::default();
                (own.simd, own.implementation) = (engine.simd, options.implementation);
                Code::Cpu(restride_cpu::Primitive::new(Arc::clone(plan), own)?)
            }
        };
        let (buffers, scalars) = (0..plan.buffers().len(), 0..plan.scalars().len());
        Ok(Self {
            plan: Arc::clone(plan),
            code: Arc::new(code),
            buffers: buffers.collect(),
            scalars: scalars.collect(),
        })
    }

    /// The stages of the first way that the engine accepts, and the size of each scratch buffer.
    pub(crate) fn first_of(
        ways: Vec<Vec<Plan>>,
        signature: &Plan,
        engine: &Engine,
        options: Options<'_>,
    ) -> Result<(Vec<Self>, Vec<usize>)> {
        let mut result = Ok(Default::default());
        for way in ways {
            let stages = way.into_iter().map(|plan| {
                // Only the reference is sure to accept the small stages too.
                let applies = |name: &&str| *name == REFERENCE || stores_elements(&plan);
                let mut own = options;
                own.implementation = options.implementation.filter(applies);
                Self::whole(&plan.into(), engine, own)
            });
            let stages: Result<Vec<Self>> = stages.collect();
            result = stages.map(|stages| Self::connected(stages, signature));
            if result.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Unsupported) {
                break;
            }
        }
        result
    }

    /// Points each stage at its arguments among the signature's, and gives the size of each scratch
    /// buffer that they need besides.
    pub(crate) fn connected(stages: Vec<Self>, signature: &Plan) -> (Vec<Self>, Vec<usize>) {
        let mut scratch = Vec::new();
        let stages =
            stages.into_iter().map(|stage| stage.within(signature, &mut scratch)).collect();
        (stages, scratch.into_iter().map(|(_, size)| size).collect())
    }

    /// Finds its arguments by their roles, and adds the scratch buffers that are new.
    fn within(self, signature: &Plan, scratch: &mut Vec<(Role, usize)>) -> Self {
        let buffers = self.plan.buffers().iter().map(|arg| {
            let shared = signature.buffers().iter().map(|own| own.role);
            let known = shared.chain(scratch.iter().map(|x| x.0)).position(|role| role == arg.role);
            known.unwrap_or_else(|| {
                scratch.push((arg.role, arg.desc.size_in_bytes()));
                signature.buffers().len() + scratch.len() - 1
            })
        });
        let position = |role| signature.scalars().iter().position(|own| own.role == role);
        let scalars = self.plan.scalars().iter().filter_map(|arg| position(arg.role));
        Self { buffers: buffers.collect(), scalars: scalars.collect(), ..self }
    }

    pub(crate) fn on_gpu(&self) -> Option<&restride_gpu::Primitive> {
        match &*self.code {
            Code::Gpu(code) => Some(code),
            Code::Cpu(_) => None,
        }
    }
}

/// Whether a plan writes the primitive's destinations.
pub(crate) fn stores_elements(plan: &Plan) -> bool {
    plan.buffers().iter().any(|arg| matches!(arg.role, Role::Dst(_)))
}
