//! The checks before a release: that the packages work by themselves.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, command, root, run};

const DRIVERS: [&str; 7] =
    ["ash", "opencl3", "libloading", "restride-cuda", "restride-ocl", "restride-vk", "restride-ze"];
const MAIN_JOB: &str = "reorder image.npy planar.npy --stag=nhwc --dtag=nchw --ddt=f16";

/// The name of each package that is published, and the facade's features.
fn published() -> Result<(Vec<String>, Vec<String>)> {
    let packages = crate::shell::packages()?;
    let names =
        packages.iter().filter(|x| x["publish"].is_null()).filter_map(|x| x["name"].as_str());
    let facade = packages.iter().find(|x| x["name"] == "restride").context("there is no facade")?;
    let features = facade["features"].as_object().into_iter().flat_map(|all| all.keys().cloned());
    Ok((names.map(str::to_owned).collect(), features.collect()))
}

/// Each crate and each of the facade's features builds alone, and the command that is installed from
/// the last commit or built from the `.crate` files does its main job.
pub(crate) fn packages() -> Result<()> {
    let ((names, features), folder) = (published()?, tempfile::tempdir()?);
    let strictly =
        |words: String| run(&mut cargo(&format!("clippy --locked {words} -- -D warnings")));
    names.iter().try_for_each(|name| strictly(format!("--package {name}")))?;
    for feature in features {
        strictly(format!("--package restride --no-default-features --features {feature}"))?;
    }
    let interop = "--no-default-features --features dlpack,half,ndarray,serde";
    let tree =
        cargo(&format!("tree --package restride {interop} -e normal --prefix none")).output()?;
    let used = Vec::from_iter(str::from_utf8(&tree.stdout)?.split_whitespace());
    ensure!(used.contains(&"ndarray"), "cargo tree failed");
    ensure!(!DRIVERS.iter().any(|driver| used.contains(driver)), "the facade pulls a driver in");

    let outside = |words: &str| {
        let mut cargo = cargo(words);
        cargo.current_dir(folder.path()).env("CARGO_TARGET_DIR", root().join("target/packages"));
        cargo
    };
    let url = format!("file://{}", root().display());
    run(outside("install restride-cli --locked --debug --root from-git --git").arg(url))?;
    main_job(&folder.path().join("from-git"))?;

    run(cargo("package --locked --no-verify").args(names.iter().flat_map(|name| ["-p", name])))?;
    let mut install = outside("install --debug --root from-crates --path");
    let version = env!("CARGO_PKG_VERSION");
    install.arg(format!("restride-cli-{version}"));
    for name in &names {
        let archive = root().join(format!("target/package/{name}-{version}.crate"));
        run(command("tar", "-xzf").arg(archive).current_dir(folder.path()))?;
        install.arg(format!("--config=patch.crates-io.{name}.path='{name}-{version}'"));
    }
    run(&mut install)?;
    main_job(&folder.path().join("from-crates"))
}

fn main_job(installed: &Path) -> Result<()> {
    std::fs::copy(root().join("docs/samples/image.npy"), installed.join("image.npy"))?;
    run(command(installed.join("bin/restride"), MAIN_JOB).current_dir(installed))?;
    let result = std::fs::read(installed.join("planar.npy"))?;
    let header = String::from_utf8_lossy(&result);
    ensure!(header.contains("'<f2'") && header.contains("(1, 3, 4, 4)"), "it wrote {header:?}");
    Ok(())
}
