//! How a primitive runs, and why.

use std::fmt;
use std::sync::Arc;

use restride_codegen::Target;
use restride_common::{Error, ErrorKind, Result};
use restride_plan::Refusal;

use crate::primitive::Primitive;
use crate::stage::{Code, Stage, stores_elements};

/// A stage on the way from a problem to a kernel. Its text is for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Emit {
    /// The plan.
    Plan,
    /// Each kernel in the IR, after the passes.
    Ir,
    /// Each kernel in OpenCL C.
    OpenCl,
    /// The first kernel as a SPIR-V module, in the Kernel flavour.
    Spirv,
    /// The first kernel as a SPIR-V module for Vulkan.
    SpirvVulkan,
    /// The first kernel as a PTX module.
    Ptx,
}

/// How a primitive runs, and why. It prints as a short report, whose words may change.
#[derive(Clone, Debug)]
pub struct Explanation(pub(crate) Arc<Primitive>);

impl Explanation {
    /// The code that writes the destination. A quantize may have more, for its scales.
    fn main(&self) -> Option<&Code> {
        self.0.stages.iter().find(|stage| stores_elements(&stage.plan)).map(|stage| &*stage.code)
    }

    /// The implementation that runs it. If a GPU's launches use several, they are joined by `+`.
    pub fn implementation(&self) -> String {
        match self.main().filter(|_| !self.0.plan.pieces().is_empty()) {
            None => "empty".to_owned(),
            Some(Code::Cpu(code)) => code.implementation().to_owned(),
            Some(Code::Gpu(code)) => code.implementations().join("+"),
        }
    }

    /// Why the implementations before it declined.
    pub fn refusals(&self) -> &[Refusal] {
        match self.main() {
            None => &[],
            Some(Code::Cpu(code)) => code.refusals(),
            Some(Code::Gpu(code)) => code.refusals(),
        }
    }

    /// A line for each kernel launch, or each of the CPU's regions, on how it shares its work.
    pub fn launches(&self) -> Vec<String> {
        let each = self.0.stages.iter().flat_map(|stage| match &*stage.code {
            Code::Cpu(code) => code.schedules(),
            Code::Gpu(code) => code.schedules(),
        });
        each.collect()
    }

    /// How often a run reads the source: once, unless a quantize measures it first. A global
    /// scale in a buffer counts as one that is found; a run that is given it makes one pass less.
    pub fn passes(&self) -> usize {
        let pieces = self.0.stages.iter().filter_map(|stage| stage.plan.pieces().first());
        1 + pieces.filter(|piece| piece.merges()).count()
    }

    /// One stage, as UTF-8 unless it is a binary. The CPU has only a plan.
    pub fn emit(&self, stage: Emit) -> Result<Vec<u8>> {
        let stages = self.0.stages.iter();
        if stage == Emit::Plan {
            return Ok(stages.flat_map(|stage| stage.plan.to_string().into_bytes()).collect());
        }
        let Some(engine) = self.0.engine.runtime() else {
            let problem = format!("is {stage:?}, but the cpu engine has no kernels");
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "emit",
                problem,
                "use a GPU engine, or interp",
            ));
        };
        let kernels = stages
            .filter_map(Stage::on_gpu)
            .flat_map(|code| code.kernels())
            .map(|(kernel, _)| kernel);
        let (target, most) = match stage {
            Emit::OpenCl => (Target::OpenClC, usize::MAX),
            Emit::Spirv => (Target::Spirv, 1),
            #[cfg(feature = "vulkan")]
            Emit::SpirvVulkan => {
                (Target::Vulkan(restride_vk::target(engine).unwrap_or_default()), 1)
            }
            #[cfg(not(feature = "vulkan"))]
            Emit::SpirvVulkan => (Target::Vulkan(Default::default()), 1),
            Emit::Ptx => (Target::Ptx, 1),
            _ => return Ok(kernels.flat_map(|kernel| kernel.to_string().into_bytes()).collect()),
        };
        let each = kernels.take(most).map(|kernel| target.emit(&kernel, engine.info().features));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusals().iter().try_for_each(|refusal| writeln!(f, "{refusal}"))?;
        writeln!(
            f,
            "{} runs it on {}",
            self.implementation(),
            self.0.engine.device().engine_name()
        )?;
        self.launches().iter().try_for_each(|launch| writeln!(f, "{launch}"))
    }
}
