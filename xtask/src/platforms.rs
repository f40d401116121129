//! Checks other processors and systems from x86-64 Linux, with the oldest Rust that restride takes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian;
use crate::runtimes::Runtimes;
use crate::shell::{command, exists, root, run, write_script};

const RUST: &str = "1.94.0";
pub(crate) const ARM: &str = "aarch64-unknown-linux-gnu";
const TARGETS: [&str; 3] = [ARM, "aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
pub(crate) const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
/// These start their own program again or preload a library, which an emulated process cannot.
const NOT_EMULATED: &str = "--skip doctor --skip faults::a_ --skip cuda --skip missing_driver \
                            --skip a_second_process --skip the_environment_moves";

pub(crate) fn check(runtimes: &Runtimes) -> Result<()> {
    let tools = install(runtimes)?;
    run(&mut command(tools.join("actionlint"), ""))?;
    let folder = root().join("target/platforms");
    let cargo = |words: &str| cargo(&tools, &folder, words);
    run(&mut cargo("check --locked --workspace --all-targets"))?;
    for target in TARGETS {
        let mut check =
            cargo(&format!("check --locked --workspace --all-targets --target {target}"));
        // A dependency that wants a C compiler for the target fails on this one.
        run(check.env("TARGET_CC", "false"))?;
    }

    let wrapper = folder.join("restride-on-arm");
    let binary = format!("$(dirname \"$0\")/{ARM}/debug/restride");
    write_script(&wrapper, &format!("exec {EMULATOR} \"{binary}\" \"$@\"\n"))?;
    let tests = "--package restride-cpu-kernels --package restride-cpu --package restride-cli --package restride-tests --tests";
    let mut test =
        cargo(&format!("test --locked --no-fail-fast --target {ARM} {tests} -- {NOT_EMULATED}"));
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR);
    // The runtimes are for this processor, so their tests have to be left out.
    runtimes
        .variables
        .keys()
        .filter(|&&name| name != "PATH")
        .for_each(|name| _ = test.env_remove(name));
    run(test.env("RESTRIDE_ENGINES", "cpus").env("RESTRIDE_COMMAND", wrapper).env_remove("CI"))?;
    eprintln!("the tests pass on Arm, and all compiles for {}", TARGETS.join(", "));
    Ok(())
}

/// Gives the folder of that Rust's programs.
pub(crate) fn install(runtimes: &Runtimes) -> Result<PathBuf> {
    debian::install(&["qemu-user", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let libraries = TARGETS.map(|target| format!("rust-std-{target}={RUST}")).join(" ");
    let packages = format!("actionlint rust={RUST} {libraries}");
    let prefix = runtimes.once("cross", &packages, |prefix| {
        ensure!(exists("micromamba"), "micromamba is not installed");
        let words = format!("create --yes --quiet --channel conda-forge {packages} --prefix");
        run(command("micromamba", &words).arg(prefix))
    })?;
    Ok(prefix.join("bin"))
}

/// That Rust's cargo, with warnings denied.
pub(crate) fn cargo(tools: &Path, folder: &Path, words: &str) -> Command {
    let mut cargo = command(tools.join("cargo"), words);
    cargo.env("RUSTC", tools.join("rustc")).env("CARGO_TARGET_DIR", folder);
    cargo.env("RUSTFLAGS", "-D warnings").env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo
}
