//! Unpacks Intel's newest compiler and Level Zero's headers from Debian sid. They need a newer C
//! library than the system's, so they are never installed, and `ocloc` runs on its own.

use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{command, run};

pub(crate) const PACKAGES: &str = "intel-ocloc intel-opencl-icd libze-dev";

const OCLOC: &str = r#"#!/bin/sh
root=$(dirname "$0")/../root/usr
lib=$root/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root"/bin/ocloc-[0-9]* "$@"
"#;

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

pub(crate) fn unpack(folder: &Path) -> Result<()> {
    for part in ["lists/partial", "archives/partial", "bin"] {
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
        folder.join("sid.list"),
        format!("deb [signed-by={keyring}] {mirror} sid main\n"),
    )?;
    std::fs::write(folder.join("status"), "")?;
    let places = [
        ("Etc::SourceList", "sid.list"),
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
        &format!("install --yes --quiet --download-only --no-install-recommends {PACKAGES}"),
    )
    .args(&options))?;
    for entry in std::fs::read_dir(folder.join("archives"))? {
        let archive = entry?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            run(command("dpkg-deb", "--extract").arg(archive).arg(folder.join("root")))?;
        }
    }
    std::fs::write(folder.join("bin/ocloc"), OCLOC)?;
    run(command("chmod", "+x").arg(folder.join("bin/ocloc")))
}
