//! Lints the Python code, and builds and tests the Python package.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::runtimes::Runtimes;
use crate::shell::{command, output, root, run};
use crate::time_limit::limited;

const PACKAGE: &str = "crates/restride-python";
const MOST_WHEEL_BYTES: u64 = 15_000_000;
const MOST_IMPORT_SECONDS: f64 = 0.05;

pub(crate) fn lint(python: impl AsRef<OsStr>) -> Result<()> {
    ["-m ruff check .", "-m ruff format --check .", "-m mypy"]
        .iter()
        .try_for_each(|words| run(&mut command(&python, words)))
}

/// Has maturin build one file into an empty folder, and gives its path.
fn built(python: &str, words: &str, folder: &Path) -> Result<PathBuf> {
    run(command(python, &format!("-m maturin {words} --out"))
        .arg(folder)
        .current_dir(root().join(PACKAGE)))?;
    Ok(std::fs::read_dir(folder)?.next().context("maturin built nothing")??.path())
}

/// The command that runs the package's tests on these libraries, with the package in a folder of its own.
fn tests(python: impl AsRef<OsStr>, wheel: &Path, libraries: &str) -> Result<Command> {
    let site = wheel.with_file_name("site");
    if !site.exists() {
        run(command(&python, "-m pip install --quiet --no-index --no-deps --target")
            .args([&site, wheel]))?;
    }
    let mut tests = limited(python, "-m pytest --quiet -p no:cacheprovider tests/python/package")?;
    tests.env("PYTHONPATH", site).env("RESTRIDE_LIBRARIES", libraries);
    Ok(tests)
}

/// Tests a wheel that is built as the other tests are.
pub(crate) fn check_with_numpy(python: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // With this feature cargo keeps the lower crates of the tests. Any other could hide one that the package lacks.
    let features = "--features restride/serde";
    let wheel =
        built(python, &format!("build --locked --compatibility linux {features}"), folder.path())?;
    run(&mut tests(python, &wheel, "numpy")?)
}

/// Tests the released wheel with every library on the CPU, and each way to install the package.
pub(crate) fn check_all(runtimes: &Runtimes) -> Result<()> {
    let python = runtimes.python_path().context("this needs Python")?;
    let folder = tempfile::tempdir()?;
    let wheel = built(python, "build --locked --release", &folder.path().join("wheel"))?;
    let bytes = wheel.metadata()?.len();
    ensure!(bytes < MOST_WHEEL_BYTES, "the wheel has {bytes} bytes");
    run(tests(python, &wheel, "numpy")?.env("RESTRIDE_CALLS", "1000000"))?;
    run(&mut tests(runtimes.torch()?, &wheel, "torch")?)?;
    run(tests(runtimes.jax()?, &wheel, "jax")?.env("RESTRIDE_SEEDS", "40"))?;

    let sources = built(python, "sdist", &folder.path().join("sources"))?;
    let url = format!("git+file://{}#subdirectory={PACKAGE}", root().display());
    for (name, source) in
        [("wheel", wheel.as_os_str()), ("sources", sources.as_os_str()), ("git", url.as_ref())]
    {
        let seconds = check_install(source, &folder.path().join(format!("from-{name}")))?;
        eprintln!("from the {name}, the import takes {:.0} ms", seconds * 1e3);
    }
    eprintln!("the package passes, and its wheel has {bytes} bytes");
    Ok(())
}

/// Installs the package in a new environment, tries it, and gives the seconds that its import takes.
fn check_install(source: &OsStr, environment: &Path) -> Result<f64> {
    run(command("python3", "-m venv").arg(environment))?;
    let inside = |program: &str, words: &str| {
        let mut command = command(environment.join("bin").join(program), words);
        // The checkout's settings for cargo must not help.
        command
            .current_dir(environment)
            .env_remove("PYO3_BUILD_EXTENSION_MODULE")
            .env_remove("PYO3_NO_PYTHON");
        command
    };
    run(inside("python", "-m pip install --quiet --no-cache-dir").arg(source))?;
    run(inside("restride", "reorder").arg(root().join("docs/samples/image.npy")).args([
        "planar.npy",
        "--stag=nhwc",
        "--dtag=nchw",
    ]))?;
    let program = "import time; start = time.perf_counter(); import restride; print(time.perf_counter() - start); \
                   import numpy; assert restride.contiguous(numpy.load('planar.npy').T).shape == (4, 4, 3, 1)";
    let seconds: f64 = output(inside("python", "-c").arg(program))?.trim().parse()?;
    ensure!(seconds < MOST_IMPORT_SECONDS, "the import takes {seconds} s");
    Ok(seconds)
}
