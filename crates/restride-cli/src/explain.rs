//! `restride explain`.

use std::path::PathBuf;

use restride::{Emit, Engine, Result};
use restride_output::{Access, Durability, write_whole};

use crate::cases::Cases;
use crate::terminal::{note, print};
use crate::{invalid, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    cases: Cases,
    /// cpu, cuda[:N], vulkan[:N], opencl[:N], ze[:N], gpu or interp[:PROFILE] [default: cpu, or interp for a kernel]
    #[arg(long)]
    engine: Option<String>,
    /// Prints only this stage; the report then goes to standard error
    #[arg(long, value_parser = ["plan", "ir", "opencl", "spirv", "spirv-vulkan", "ptx"])]
    emit: Option<String>,
    /// Writes to a file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let stage = match args.emit.as_deref() {
        Some("ir") => Emit::Ir,
        Some("opencl") => Emit::OpenCl,
        Some("spirv") => Emit::Spirv,
        Some("spirv-vulkan") => Emit::SpirvVulkan,
        Some("ptx") => Emit::Ptx,
        _ => Emit::Plan,
    };
    let default = if stage == Emit::Plan { "cpu" } else { "interp" };
    let engine = Engine::open(args.engine.as_deref().unwrap_or(default))?;
    engine.set_tuning(args.cases.tune);
    let (cases, mut output) = (args.cases.parse()?, Vec::new());
    if cases.len() > 1 && matches!(stage, Emit::Spirv | Emit::SpirvVulkan | Emit::Ptx) {
        let problem = format!("gives one module, but there are {} cases", cases.len());
        return Err(invalid("--emit", problem, "give one case"));
    }
    for case in cases {
        let explanation = case.create(&engine)?.explain();
        let report = format!("{case}\n{explanation}");
        match args.emit {
            Some(_) => note(report.trim_end()),
            None => output.extend(report.bytes()),
        }
        output.extend(explanation.emit(stage)?);
    }
    match &args.output {
        Some(path) => write_whole(
            path,
            &output,
            &Access::default(),
            Durability::Flushed,
            &signals::cancellation()?,
        ),
        None => print(output),
    }
}
