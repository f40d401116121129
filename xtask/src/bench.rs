//! Benchmarks, here or packed for another machine.

use std::path::Path;

use anyhow::{Context, Result};

use crate::cases;
use crate::runtimes::Runtimes;
use crate::shell::{build, command, restride, root, run};

/// For a GPU it installs nothing, since the software runtimes would hide its driver. The CPU's peers are among the runtimes.
pub(crate) fn bench(engines: &str) -> Result<()> {
    let runtimes = engines.starts_with("cpu").then(Runtimes::install).transpose()?;
    let python = runtimes.as_ref().map_or(Ok("python3".into()), Runtimes::torch)?;
    let (mut script, charts) = (command(python, "-m bench --engines"), root().join("docs/charts"));
    std::fs::create_dir_all(&charts)?;
    build("build --release --package restride-tests --bin peers")?;
    let binary = restride("--release")?;
    script.arg(engines).arg("--programs").args(binary.parent()).arg("--out").arg(charts);
    script.args(cases::FILES.map(|file| root().join("tests/cases").join(file)));
    script.args(
        cases::SLOW
            .iter()
            .chain([&cases::QUANTIZES])
            .map(|file| root().join("tests/cases").join(file)),
    );
    script.envs(runtimes.iter().flat_map(|runtimes| &runtimes.variables));
    run(script.current_dir(root().join("tests/python")))
}

pub(crate) fn pack(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder.join("bench"))?;
    let mut files = build("test --release --no-run --package restride-tests --test suite")?;
    files.push(("restride".to_owned(), restride("--release")?));
    files.extend(build("build --release --package restride-examples --examples")?);
    files.extend(build("build --release --package restride-tests --features tools --bins")?);
    files.push(("dlpack.py".to_owned(), root().join("tests/python/dlpack.py")));
    for (from, to) in [("tests/cases", ""), ("tests/python/bench", "bench/")] {
        for entry in
            std::fs::read_dir(root().join(from))?.flatten().filter(|entry| entry.path().is_file())
        {
            files.push((format!("{to}{}", entry.file_name().display()), entry.path()));
        }
    }
    for (name, path) in files {
        std::fs::copy(&path, folder.join(name))
            .with_context(|| format!("copying {}", path.display()))?;
    }
    eprintln!(
        "in {}, run `RESTRIDE_ENGINES=gpu ./suite` and `python3 -m bench models.*`",
        folder.display()
    );
    Ok(())
}
