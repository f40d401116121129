//! Compiles the model cases with Intel's GPU compiler, and reads the machine code.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cases;
use crate::runtimes::Runtimes;
use crate::shell::{command, output};

const DEVICES: [&str; 3] = ["dg2", "pvc", "bmg"];
/// The flag with which the Level Zero engine always builds, and the one for devices with f64.
const LARGE_BUFFERS: &str = "-ze-opt-greater-than-4GB-buffer-required";
const EXACT_DIVISION: &str = "-cl-fp32-correctly-rounded-divide-sqrt";
const NEED_BLOCKS: [&str; 2] = ["cast_f32_bf16", "fuse_qkv"];
/// On the devices that have them.
const NEED_2D: [&str; 2] = ["nchw_to_nhwc_f32", "transpose_bf16"];

/// Checks every case on each device, or only those that must have certain messages.
pub(crate) fn compile(restride: &Path, runtimes: &Runtimes, all: bool) -> Result<()> {
    let (mut failures, mut unseen) = (Vec::new(), [NEED_BLOCKS, NEED_2D].concat());
    for driver in ["reorder", "concat"] {
        for case in &cases::read(&format!("models.{driver}"))? {
            let name = case.split('"').nth(1).context("a case has no name")?;
            if !all && !NEED_BLOCKS.contains(&name) && !NEED_2D.contains(&name) {
                continue;
            }
            unseen.retain(|&needed| needed != name);
            let on = |device| {
                check(restride, runtimes, (driver, name, case), device)
                    .with_context(|| format!("{name} on {device}"))
            };
            let outcomes = std::thread::scope(|scope| {
                DEVICES.map(|device| scope.spawn(move || on(device))).map(|thread| thread.join())
            });
            for outcome in outcomes {
                failures.extend(
                    outcome
                        .ok()
                        .context("a check panicked")?
                        .err()
                        .map(|error| format!("{error:#}")),
                );
            }
        }
    }
    ensure!(unseen.is_empty(), "there are no cases {unseen:?}");
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn check(
    restride: &Path,
    runtimes: &Runtimes,
    (driver, name, case): (&str, &str, &str),
    device: &str,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let output = |x: &mut Command| output(x.current_dir(&folder).envs(&runtimes.variables));
    let mut log = output(&mut command(
        restride,
        &format!("explain --{driver} --engine=interp:{device} --emit=spirv -o k.spv {case}"),
    ))?;
    output(&mut command("spirv-val", "k.spv"))?;
    let words = format!(
        "compile -spirv_input -file k.spv -device {device} -output k -output_no_suffix -out_dir . -options"
    );
    let division = if device == "dg2" { "" } else { EXACT_DIVISION };
    log += &output(command("ocloc", &words).arg(format!("{LARGE_BUFFERS} {division}")))?;
    output(&mut command("ocloc", &format!("disasm -file k.bin -device {device} -dump code")))?;
    let mut code = String::new();
    for entry in std::fs::read_dir(folder.path().join("code"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "asm")
            || path.ends_with(".ze_info")
        {
            code += &std::fs::read_to_string(path)?;
        }
    }

    // A block's type ends in `t`. Those with 32-bit addresses only fetch the kernel's arguments.
    let has_block = |verb: &str| {
        let is_block =
            |word: &str| word.starts_with(&format!("{verb}.ugm.")) && word.contains("t.a64");
        code.split_whitespace().any(is_block)
            || code.contains(&format!("block {}", if verb == "load" { "read" } else { "write" }))
    };
    let (blocks, surfaces) = (
        has_block("load") && has_block("store"),
        code.contains("load_block2d") && code.contains("store_block2d"),
    );
    println!("{name:28} {device}  blocks: {blocks:5}  2D: {surfaces}");
    ensure!(code.contains("send"), "there is no disassembly");
    ensure!(!log.contains("spill") && !code.contains("spill_size"), "it spills: {log}");
    ensure!(blocks || !NEED_BLOCKS.contains(&name), "it has no block messages");
    ensure!(surfaces || !NEED_2D.contains(&name) || device == "dg2", "it has no 2D messages");
    Ok(())
}
