//! Names the code that cache blobs and kernel cache entries come from.
//!
//! The version is not enough. Two checkouts with one version number can compile the same IR into
//! different machine code, describe the same device differently, or choose different kernels.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// The crates that describe a device, that stand between a kernel's IR and its binary, or that note
/// in the cache which kernel they have chosen.
const CRATES: [&str; 8] = ["ir", "codegen", "xpu", "cuda", "ocl", "vk", "ze", "gpu"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut digest = Sha256::new();
    for name in CRATES {
        let sources = PathBuf::from(format!("../restride-{name}/src"));
        // A published crate has no such neighbours. It never changes, so its version is enough.
        if sources.is_dir() {
            println!("cargo::rerun-if-changed={}", sources.display());
            add_sources(&sources, &mut digest)?;
        }
    }
    let short: String = digest.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    println!("cargo::rustc-env=RESTRIDE_SOURCE_DIGEST={short}");
    Ok(())
}

/// Adds each Rust file below a folder, in the order of their names.
fn add_sources(folder: &Path, digest: &mut Sha256) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        if path.is_dir() {
            add_sources(&path, digest)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            digest.update(fs::read(path)?);
        }
    }
    Ok(())
}
