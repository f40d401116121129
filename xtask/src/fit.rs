//! Fits the GPU cost model to the timings in the repository.

use anyhow::{Context, Result};

use crate::runtimes::Runtimes;
use crate::shell::{command, output, root, run, tool};

pub(crate) fn weights(runtimes: &Runtimes) -> Result<()> {
    let sweep = tool("sweep")?;
    let mut fit =
        command(runtimes.python_path().context("this needs Python")?, "tests/python/fit.py");
    for device in ["h100-cuda", "h200-cuda", "h200-vulkan"] {
        let terms = root().join(format!("target/{device}.terms"));
        let words = format!("--terms {device} tests/timings/{device}.jsonl");
        std::fs::write(&terms, output(&mut command(&sweep, &words))?)?;
        fit.arg(terms);
    }
    run(&mut fit)
}
