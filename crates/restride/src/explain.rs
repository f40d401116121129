//! How a primitive runs, and why.

use std::fmt;
use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};
use restride_plan::Refusal;

use crate::primitive::{Code, Primitive};

/// A stage on the way from a problem to a kernel. Its text is for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emit {
    /// The plan.
    Plan,
    /// Each kernel in the IR, after the passes.
    Ir,
    /// Each kernel in OpenCL C.
    OpenCl,
    /// The first kernel as a SPIR-V module, in the Kernel flavour.
    SpirV,
}

/// How a primitive runs, and why. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Explanation(pub(crate) Arc<Primitive>);

impl Explanation {
    /// The implementation that runs it. If a GPU's launches use several, they are joined by `+`.
    pub fn implementation(&self) -> String {
        match &self.0.code {
            _ if self.0.plan.pieces().is_empty() => "empty".to_owned(),
            Code::Cpu(code) => code.implementation().to_owned(),
            Code::Gpu(code) => code.implementations().join("+"),
        }
    }

    /// Why the implementations before it declined.
    pub fn refusals(&self) -> &[Refusal] {
        match &self.0.code {
            Code::Cpu(code) => code.refusals(),
            Code::Gpu(code) => code.refusals(),
        }
    }

    /// A line for each kernel launch, on how it shares its work. The CPU has none.
    pub fn launches(&self) -> Vec<String> {
        match &self.0.code {
            Code::Cpu(_) => Vec::new(),
            Code::Gpu(code) => code.schedules(),
        }
    }

    /// One stage, as UTF-8 unless it is a binary. The CPU has only a plan.
    pub fn emit(&self, stage: Emit) -> Result<Vec<u8>> {
        let kernels = match (&self.0.code, stage) {
            (_, Emit::Plan) => return Ok(self.0.plan.to_string().into()),
            (Code::Gpu(code), _) => code.kernels(),
            (Code::Cpu(_), _) => {
                let (problem, fix) = (
                    format!("is {stage:?}, but the cpu engine has no kernels"),
                    "use a GPU engine, or interp",
                );
                return Err(Error::new(ErrorKind::InvalidArgument, "emit", problem, fix));
            }
        };
        let each = kernels.iter().take(if stage == Emit::SpirV { 1 } else { usize::MAX }).map(
            |(kernel, _)| match stage {
                Emit::OpenCl => restride_codegen::opencl_c(kernel).map(String::into_bytes),
                Emit::SpirV => restride_codegen::spirv(kernel),
                _ => Ok(kernel.to_string().into_bytes()),
            },
        );
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusals().iter().try_for_each(|refusal| writeln!(f, "{refusal}"))?;
        writeln!(f, "{} runs it on {}", self.implementation(), self.0.engine.device().engine())?;
        self.launches().iter().try_for_each(|launch| writeln!(f, "{launch}"))
    }
}
