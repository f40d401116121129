//! Debian's packages, either installed or only unpacked.
//!
//! Those of another release may need a newer C library than the system's, so they are unpacked
//! with all that they depend on, and never installed.

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::shell::{command, exists, run};

/// The first line of a command's output that `wanted` picks.
fn line_of(program: &str, words: &[&str], wanted: impl Fn(&str) -> bool) -> Result<String> {
    let output =
        command(program, "").args(words).output().with_context(|| format!("running {program}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines()
        .find(|line| wanted(line))
        .map(str::to_owned)
        .with_context(|| format!("`{program} {}` gives nothing of use", words.join(" ")))
}

/// Unpacks packages of a release, such as `sid`, into `root` within a folder.
pub(crate) fn unpack(folder: &Path, release: &str, packages: &str) -> Result<()> {
    for part in ["lists/partial", "archives/partial"] {
        std::fs::create_dir_all(folder.join(part))?;
    }
    let mirror = line_of(
        "apt-get",
        &["indextargets", "--no-release-info", "--format", "$(REPO_URI)"],
        |uri| uri.ends_with("/debian/"),
    )?;
    let keyring = line_of("dpkg", &["--listfiles", "debian-archive-keyring"], |file| {
        file.ends_with("/debian-archive-keyring.gpg")
    })?;
    std::fs::write(
        folder.join("sources.list"),
        format!("deb [signed-by={keyring}] {mirror} {release} main\n"),
    )?;
    std::fs::write(folder.join("status"), "")?;
    let places = [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "none"),
        ("State::Lists", "lists"),
        ("State::status", "status"),
        ("Cache", ""),
    ];
    let options =
        places.map(|(name, part)| format!("-oDir::{name}={}", folder.join(part).display()));
    run(command("apt-get", "update --quiet").args(&options))?;
    run(command(
        "apt-get",
        &format!("install --yes --quiet --download-only --no-install-recommends {packages}"),
    )
    .args(&options))?;
    for entry in std::fs::read_dir(folder.join("archives"))? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            run(command("dpkg-deb", "--extract").arg(archive).arg(folder.join("root")))?;
        }
    }
    Ok(())
}

/// Installs Debian packages unless they are there, and lists their files.
pub(crate) fn install(packages: &[&str]) -> Result<Vec<String>> {
    let files = || {
        let listed = command("dpkg", "--listfiles")
            .args(packages)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&listed.stdout).lines().map(str::to_owned).collect())
    };
    if let Some(files) = files() {
        return Ok(files);
    }
    if !exists("apt-get") || command("id", "-u").output()?.stdout != b"0\n" {
        bail!("run `sudo apt-get install {}` first", packages.join(" "));
    }
    run(&mut command("apt-get", "update --quiet"))?;
    run(command("apt-get", "install --yes --quiet --no-install-recommends")
        .args(packages)
        .env("DEBIAN_FRONTEND", "noninteractive"))?;
    files().context("dpkg does not list what was installed")
}
