//! Hands the benchmark cases' kernels to `spirv-val` and `ptxas`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::runtimes::Runtimes;
use crate::shell::{command, root};

pub(crate) const CASE_FILES: [&str; 3] = ["ttc57.reorder", "models.reorder", "models.concat"];

pub(crate) const QUANTIZES: &str = "quantize.reorder";

/// The engine that plans, what it emits, and the checker with its words.
const CHECKS: [(&str, &str, &str, &str); 4] = [
    ("vulkan", "spirv-vulkan", "spirv-val", "--target-env vulkan1.2"),
    ("interp:h100", "spirv-vulkan", "spirv-val", "--target-env vulkan1.2"),
    (
        "interp:v100",
        "ptx",
        "ptxas",
        "-arch=sm_70 --warn-on-spills --warning-as-error -o kernel.cubin",
    ),
    (
        "interp:h100",
        "ptx",
        "ptxas",
        "-arch=sm_90 --warn-on-spills --warning-as-error -o kernel.cubin",
    ),
];

/// Checks every `stride`th case.
pub(crate) fn check(restride: &Path, runtimes: &Runtimes, stride: usize) -> Result<()> {
    let (folder, mut count) = (tempfile::tempdir()?, 0);
    let succeeds = |command: &mut Command| {
        let output = command.current_dir(&folder).envs(&runtimes.variables).output()?;
        let text = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&text));
        Ok(())
    };
    for file in CASE_FILES.into_iter().chain([QUANTIZES]) {
        let driver = file.rsplit('.').next().unwrap_or_default();
        let cases = std::fs::read_to_string(root().join("tests/cases").join(file))?;
        for case in cases.lines().filter(|line| line.starts_with("--")).step_by(stride) {
            for (engine, emit, checker, words) in CHECKS {
                let explain =
                    format!("explain --{driver} --engine={engine} --emit={emit} -o kernel {case}");
                succeeds(&mut command(restride, &explain))
                    .and_then(|()| succeeds(command(checker, words).arg("kernel")))
                    .with_context(|| format!("{checker} {words}, for {engine}: {case:.200}"))?;
            }
            count += 1;
        }
    }
    println!("spirv-val and ptxas accept the kernels of {count} cases");
    Ok(())
}
