//! How a primitive runs, and why.

#[cfg(feature = "gpu")]
mod emit;

use std::fmt;

use restride_common::{Error, ErrorKind, Result, Role};
use restride_plan::{Piece, Refusal, Work};

use crate::Primitive;
use crate::primitive::Code;

/// A form that a problem takes on its way to a kernel. Its text is for people, and may change.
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
pub struct Explanation(pub(crate) Primitive);

impl Explanation {
    /// The implementation that runs it. If a GPU's launches use several, they are joined by `+`.
    pub fn implementation(&self) -> String {
        let names = match self.0.code() {
            Code::Cpu(code) => Vec::from_iter(code.implementation()),
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => code.implementations(),
        };
        if names.is_empty() { "empty".to_owned() } else { names.join("+") }
    }

    /// Why the implementations before it declined.
    pub fn refusals(&self) -> &[Refusal] {
        match self.0.code() {
            Code::Cpu(code) => code.refusals(),
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => code.refusals(),
        }
    }

    /// A line for each kernel launch, or each of the CPU's regions, on how it shares its work.
    pub fn launches(&self) -> Vec<String> {
        match self.0.code() {
            Code::Cpu(code) => code.schedules(),
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => code.schedules(),
        }
    }

    /// How often a run reads the source: once, unless a quantize measures it first. A global
    /// scale in a buffer counts as one that is found; a run that is given it makes one pass less. For a
    /// batch it is the most of any item.
    pub fn passes(&self) -> usize {
        let plan = self.0.plan();
        let measured_item = |piece: &Piece| {
            let arg = &plan.buffers()[piece.src()?.buffer()?];
            (matches!(*piece.work, Work::Reduce(_)) && arg.role == Role::Src(0)).then_some(arg.item)
        };
        let mut items: Vec<usize> =
            plan.stages().iter().filter_map(|stage| measured_item(&stage.pieces()[0])).collect();
        items.sort_unstable();
        1 + items.chunk_by(|x, y| x == y).map(<[_]>::len).max().unwrap_or(0)
    }

    /// One of its forms, as UTF-8 unless that is a binary. The CPU has only a plan.
    pub fn emit(&self, form: Emit) -> Result<Vec<u8>> {
        match self.0.code() {
            _ if form == Emit::Plan => Ok(self.0.plan().to_string().into_bytes()),
            Code::Cpu(_) => {
                let problem = format!("is {form:?}, but the cpu engine has no kernels");
                Err(Error::new(
                    ErrorKind::InvalidArgument,
                    "emit",
                    problem,
                    "use a GPU engine, or interp",
                ))
            }
            #[cfg(feature = "gpu")]
            Code::Gpu(code) => {
                emit::emit(code, self.0.engine().runtime().expect("it has kernels"), form)
            }
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusals().iter().try_for_each(|refusal| writeln!(f, "{refusal}"))?;
        writeln!(
            f,
            "{} runs it on {}",
            self.implementation(),
            self.0.engine().device().engine_name()
        )?;
        self.launches().iter().try_for_each(|launch| writeln!(f, "{launch}"))
    }
}
