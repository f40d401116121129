//! The test command, and the checks that it leaves for other times and machines.

use std::path::Path;

use anyhow::{Context, Result};

use crate::runtimes::Runtimes;
use crate::shell::{build, cargo, command, restride, root, run};
use crate::{lists, tidy};

/// Where oneDNN's lists are looked for. They are not part of this project.
const INPUTS: &str = "../shared/onednn/inputs";

pub(crate) fn test(runtimes: &Runtimes) -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    tidy::layers()?;
    if let Some(python) = runtimes.python_path() {
        for words in ["-m ruff check .", "-m ruff format --check .", "-m mypy ."] {
            run(command(python, words).current_dir(root().join("tests/python")))?;
        }
    }
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    run(&mut cargo("clippy --locked --package restride --no-default-features -- -D warnings"))?;
    run(cargo("doc --locked --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;
    let engines =
        format!("cpu,interp,interp:minimal{}", if runtimes.has_opencl() { ",opencl" } else { "" });
    run(cargo("test --locked --workspace")
        .envs(&runtimes.variables)
        .env("RESTRIDE_ENGINES", engines))?;
    if root().join(INPUTS).is_dir() {
        lists::smoke(&root().join(INPUTS), runtimes)?;
    }
    match &runtimes.left_out[..] {
        [] => eprintln!("all checks passed"),
        left_out => eprintln!("the checks passed, but without {}", left_out.join(", ")),
    }
    Ok(())
}

pub(crate) fn weights(runtimes: &Runtimes) -> Result<()> {
    let mut script =
        command(runtimes.python_path().context("this needs Python")?, "tests/python/weights.py");
    script.arg(restride("--release")?).arg(runtimes.home.join("weights.safetensors")).arg("cpu");
    run(script.args(runtimes.has_opencl().then_some("opencl")).envs(&runtimes.variables))
}

pub(crate) fn pack(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut files = build("test --release --no-run --package restride-tests --test suite")?;
    files.push(("restride".to_owned(), restride("--release")?));
    for entry in std::fs::read_dir(root().join("tests/cases"))? {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
    }
    for (name, path) in files {
        std::fs::copy(&path, folder.join(name))
            .with_context(|| format!("copying {}", path.display()))?;
    }
    eprintln!("in {}, run `RESTRIDE_ENGINES=gpu ./suite` and `./restride bench`", folder.display());
    Ok(())
}
