//! Runs restride on the [large drivers](crate::large_drivers).

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::checks::OWN_ENGINES_SKIPPED;
use crate::large_drivers::LargeDriver;
use crate::lists;
use crate::runtimes::Runtimes;
use crate::shell::{AS_TESTED, build, command, json_lines, output, restride, run};
use crate::time_limit::limited;

/// A prime that leaves over 500 of the lists' cases.
const SAMPLE_STRIDE: usize = 37;
const LEAST_CASES: usize = 500;
/// Its source has 4 GiB and 1 MiB.
const LARGE_CASE: &str = "--reorder --sdt=f32 --ddt=u4 4097x262144";
const SCALED_TO_F16: &str = "--reorder --sdt=f32 --ddt=f16 --attr-scales=src:per_dim_0 37x41";
/// This is all that AMD's own library does for that function.
const STORE_HALF: &str = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define vstore_half_rte(value, at, to) ((to)[at] = (half)(value))
";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of benchdnn's lists, in `reorder/` and `concat/`
    #[arg(long)]
    inputs: PathBuf,
    /// The drivers [default: all]
    drivers: Vec<LargeDriver>,
}

pub(crate) fn check(args: &Args, runtimes: &mut Runtimes) -> Result<()> {
    let binary = restride(AS_TESTED)?;
    let wanted = |driver: &LargeDriver| args.drivers.is_empty() || args.drivers.contains(driver);
    for driver in LargeDriver::ALL.into_iter().filter(wanted) {
        let script = driver.install(runtimes)?;
        let restride = || {
            let mut inside = command(&script, "");
            inside.arg(&binary);
            inside
        };
        match driver {
            LargeDriver::Rusticl => suite(&script)?,
            LargeDriver::IntelGpu => {
                takes_lists(restride, "opencl", &args.inputs)?;
                let large = taken(
                    restride().args(["bench", "--engine=opencl"]).args(LARGE_CASE.split(' ')),
                )?;
                ensure!(large == 1, "a buffer of over 4 GiB was refused");
            }
            LargeDriver::Amd => {
                keeps_the_sign_of_zero(&script, &binary)?;
                takes_lists(restride, "vulkan", &args.inputs)?;
            }
        }
    }
    Ok(())
}

fn suite(script: &Path) -> Result<()> {
    let built = build("test --no-run --workspace --test suite")?;
    let suite = built.into_iter().find(|built| built.0 == "suite").context("there is no suite")?.1;
    let mut inside = limited(script, "")?;
    // The tests of CUDA build a driver of their own, and there is no C compiler inside.
    inside.arg(suite).args(OWN_ENGINES_SKIPPED.split(' ')).args(["--skip", "cuda"]);
    run(inside.env("RESTRIDE_ENGINES", "opencl").env_remove("CI"))
}

/// A driver that computes nothing builds and launches a sample of the lists without an error.
fn takes_lists(restride: impl Fn() -> Command, engine: &str, inputs: &Path) -> Result<()> {
    let mut count = 0;
    for list in lists::all(inputs)?.into_iter().filter(|list| !list.is_from_models()) {
        let words = format!("bench --engine={engine} --sample={SAMPLE_STRIDE} --{}", list.driver);
        // The lists are outside what the driver's file system shows, but for this copy.
        let folder = tempfile::tempdir_in("/tmp")?;
        let siblings = list.path.parent().context("a list has a folder")?.join(".");
        output(command("cp", "--recursive --dereference").arg(siblings).arg(folder.path()))?;
        let copy = folder.path().join(list.path.file_name().context("a list has a name")?);
        count += taken(restride().args(words.split(' ')).arg("--batch").arg(copy))?;
    }
    println!("{engine} took {count} cases without an error");
    ensure!(count >= LEAST_CASES, "that is too few");
    Ok(())
}

/// Counts the cases that ran up to the comparison of their results. An error on the way fails.
fn taken(bench: &mut Command) -> Result<usize> {
    let mut count = 0;
    for row in json_lines(bench.arg("--json"), true)? {
        let reason = row["reason"].as_str().unwrap_or_default();
        if row["status"] == "passed" || reason.starts_with("dst 0 ") {
            count += 1;
        } else {
            let is_refused = row["status"] == "skipped" || reason.contains("needs f64");
            ensure!(is_refused, "{}: {reason}", row["case"]);
        }
    }
    Ok(count)
}

/// LLVM would fuse a product with its conversion to f16 by adding +0, which turns -0 into +0.
fn keeps_the_sign_of_zero(script: &Path, restride: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in("/tmp")?;
    let explain = format!("explain --engine=interp --emit=opencl -o kernel.cl {SCALED_TO_F16}");
    output(command(restride, &explain).current_dir(&folder))?;
    std::fs::write(folder.path().join("store_half.h"), STORE_HALF)?;
    let fuses = |more: &str| {
        let words = format!(
            "clang -x cl -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O3 -S -o - \
             -include store_half.h {more} kernel.cl"
        );
        output(command(script, &words).current_dir(&folder)).map(|code| code.contains("v_fma_mix"))
    };
    ensure!(fuses("-U__AMDGCN__")?, "this compiler does not fuse, so it shows nothing");
    ensure!(!fuses("")?, "a product is fused with its conversion");
    println!("LLVM for gfx1100 keeps the sign of zero");
    Ok(())
}
