//! The test command, and the checks that it leaves for other times and machines.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::runtimes::Runtimes;
use crate::shell::{
    AS_TESTED, build, built, cargo, command, restride, root, run, run_validated, side_by_side, tool,
};
use crate::time_limit::{cargo_test, limited};
use crate::{assemble, c_library, cases, lists, python, tidy, xe};

/// Where oneDNN's lists are looked for. They are not part of this project.
const INPUTS: &str = "../shared/onednn/inputs";

/// Leaves out the tests that do not depend on `RESTRIDE_ENGINES`.
pub(crate) const OWN_ENGINES_SKIPPED: &str = "--skip awkward:: --skip cpu:: --skip onednn --skip oclgrind --skip ml_dtypes --skip level_zero --skip xe:: --skip many_tilings";

/// The engines that take a third of the long tests' cases, since others run most of their code.
const SAMPLED: &str = "interp:pvc,interp:dg2,interp:bmg,ze";
/// The engines that take a sixth of the cases with heavy kernels, since the CPU and `interp` run all of them. They take
/// turns in this order, so those that share a compiler get different cases.
const SAMPLED_IF_HEAVY: &str = "interp:pvc,interp:dg2,interp:bmg,ze,opencl,vulkan,interp:minimal";

/// Many steps keep only one core busy, so two lanes of them run side by side.
pub(crate) fn test(thorough: bool) -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    tidy::layers()?;
    // `--bins` is left out, because it would replace this program's own file while it runs.
    let mut first_build = cargo("build --locked --workspace --lib --tests --examples");
    let runtimes = &side_by_side(Runtimes::install, || run(&mut first_build))?;
    // The builds come first, since cargo would make one lane wait for the other's.
    let programs = Programs { restride: restride(AS_TESTED)?, dlpack: built("dlpack", AS_TESTED)? };
    side_by_side(
        || workspace_tests(runtimes, thorough),
        || {
            examples(runtimes, false)?;
            bindings_and_lints(runtimes)?;
            consumers(runtimes, &programs)?;
            bare_vulkan(runtimes, thorough)
        },
    )?;
    let mut left_out = Vec::from_iter(runtimes.left_out.iter().map(ToString::to_string));
    if !root().join(INPUTS).is_dir() {
        left_out.push(format!("oneDNN's lists, which are not in {INPUTS}"));
    }
    match &left_out[..] {
        [] => eprintln!("all checks passed"),
        left_out => eprintln!("the checks passed, but without {}", left_out.join(", ")),
    }
    Ok(())
}

fn workspace_tests(runtimes: &Runtimes, thorough: bool) -> Result<()> {
    let engines = [
        &["cpus", "interp", "interp:minimal", "interp:pvc", "interp:dg2", "interp:bmg"],
        &runtimes.engines()[..],
    ]
    .concat();
    run_validated(
        cargo_test("--workspace")?
            .envs(&runtimes.variables)
            .env("RESTRIDE_ENGINES", engines.join(","))
            .env("RESTRIDE_SAMPLED", if thorough { "" } else { SAMPLED })
            .env("RESTRIDE_SAMPLED_IF_HEAVY", if thorough { "" } else { SAMPLED_IF_HEAVY })
            // oneDNN's idle threads would spin beside the other tests.
            .env("OMP_WAIT_POLICY", "passive"),
    )
}

/// The checks that need cargo.
fn bindings_and_lints(runtimes: &Runtimes) -> Result<()> {
    c_library::check()?;
    runtimes.python_path().into_iter().try_for_each(|python| python::check_with_numpy(python))?;
    run(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    run(&mut cargo("clippy --locked --package restride --no-default-features -- -D warnings"))?;
    run(cargo("doc --locked --no-deps --features restride/dlpack")
        .env("RUSTDOCFLAGS", "-D warnings"))
}

/// What the scripts and the compilers' checks run.
struct Programs {
    restride: PathBuf,
    dlpack: PathBuf,
}

/// The checks by Python's scripts, by the GPUs' compilers and by oneDNN's lists.
fn consumers(runtimes: &Runtimes, programs: &Programs) -> Result<()> {
    if let Some(python) = runtimes.python_path() {
        python::lint(python)?;
        for script in ["convert", "files", "gguf_files", "progress"] {
            run(limited(python, &format!("tests/python/{script}.py"))?.arg(&programs.restride))?;
        }
        run(limited(python, "tests/python/dlpack.py")?.arg(&programs.dlpack))?;
    }
    if runtimes.engines().contains(&"vulkan") && runtimes.variables.contains_key("RESTRIDE_PTXAS") {
        assemble::check(&programs.restride, runtimes, 6)?;
    }
    if runtimes.variables.contains_key("RESTRIDE_ZE_HEADERS") {
        xe::compile(&programs.restride, runtimes, false)?;
    }
    if root().join(INPUTS).is_dir() {
        lists::smoke(&programs.restride, &root().join(INPUTS), runtimes)?;
    }
    Ok(())
}

/// The suite again, on narrower sub-groups and without the optional features.
fn bare_vulkan(runtimes: &Runtimes, thorough: bool) -> Result<()> {
    if !runtimes.engines().contains(&"vulkan") {
        return Ok(());
    }
    let mut suite = cargo_test(&format!("--workspace --test suite -- {OWN_ENGINES_SKIPPED}"))?;
    suite.envs(&runtimes.variables).env("LP_NATIVE_VECTOR_WIDTH", "128");
    suite.env("RESTRIDE_SAMPLED_IF_HEAVY", if thorough { "" } else { "vulkan" });
    run_validated(suite.env("RESTRIDE_ENGINES", "vulkan:bare"))
}

pub(crate) fn examples(runtimes: &Runtimes, with_wgpu: bool) -> Result<()> {
    let all = [
        ("opencl", "histogram"),
        ("opencl", "opencl"),
        ("ze", "level_zero"),
        ("vulkan", "ash"),
        ("vulkan", "wgpu"),
    ];
    let features = if with_wgpu { "--features wgpu" } else { "" };
    let built = build(&format!("build {AS_TESTED} {features}"))?;
    let run_example = |name: &str, words: &str| {
        let found =
            built.iter().find(|x| x.0 == name).with_context(|| format!("no example {name}"));
        run_validated(limited(&found?.1, words)?.envs(&runtimes.variables))
    };
    for name in ["preprocess", "kv_cache", "pack_weights"] {
        ["cpu"].into_iter().chain(runtimes.engines()).try_for_each(|x| run_example(name, x))?;
    }
    for (engine, name) in all {
        if runtimes.engines().contains(&engine) && (with_wgpu || name != "wgpu") {
            run_example(name, "")?;
        }
    }
    Ok(())
}

pub(crate) fn stress(runtimes: &Runtimes) -> Result<()> {
    let program = tool("stress")?;
    let runs = runtimes.engines().into_iter().chain(["interp"]).map(|x| format!("{x} 10000"));
    let mut runs = ["cpu 100000".to_owned()].into_iter().chain(runs);
    runs.try_for_each(|words| run_validated(command(&program, &words).envs(&runtimes.variables)))
}

pub(crate) fn large_files(runtimes: &Runtimes) -> Result<()> {
    let python = runtimes.python_path().context("this needs Python")?;
    let mut script = command(python, "tests/python/large_files.py");
    run(script.arg(restride("--release")?).args(["target", "1", "10"]))
}

pub(crate) fn weights(runtimes: &Runtimes) -> Result<()> {
    let mut script =
        command(runtimes.python_path().context("this needs Python")?, "tests/python/weights.py");
    script.arg(restride("--release")?).arg(runtimes.home.join("weights.safetensors")).arg("cpu");
    run(script.args(runtimes.engines()).envs(&runtimes.variables))
}

pub(crate) fn checkpoints(checks: &[String], runtimes: &Runtimes) -> Result<()> {
    let python = runtimes.torch()?;
    let mut script = command(&python, "-u -m checkpoints");
    let folders = [runtimes.vllm(&python)?, runtimes.quantizers(&python)?];
    script.env("PYTHONPATH", std::env::join_paths(folders)?);
    script.env("RESTRIDE_LLAMA_CPP", runtimes.llama_cpp(&python)?);
    run(script.arg(restride("--release")?).args(checks).current_dir(root().join("tests/python")))
}

/// Installs nothing, since the software runtimes would hide the machine's own drivers.
pub(crate) fn gpu(engine: &str) -> Result<()> {
    for words in ["", "-- --ignored"] {
        let mut suite =
            cargo_test(&format!("--release --package restride-tests --test suite {words}"))?;
        run(suite.env("RESTRIDE_ENGINES", engine).env_remove("CI"))?;
    }
    let binary = restride("--release")?;
    cases::FILES.iter().try_for_each(|file| {
        let driver = cases::driver(file);
        run(command(
            &binary,
            &format!("bench --mode=P --{driver} --batch=tests/cases/{file} --engine"),
        )
        .arg(engine))
    })
}
