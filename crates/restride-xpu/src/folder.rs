//! The kernel cache on disk: a folder with a cache blob for each kernel, and for each note. A
//! *note* tells which kernel has won a tuning or a review.
//!
//! An entry appears whole or not at all, so processes can share the folder. One that cannot be read
//! or written only costs a compilation. A writer therefore does not wait for the disk: if a power
//! cut damages an entry, its checksum shows that.
//!
//! Entries are machine code, and their checksums stop no forger. So a folder or an entry that
//! another user can write is not used.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use etcetera::BaseStrategy;
use restride_output::{
    Access, Cancellation, Durability, other_writers, private_folder, write_whole,
};
use sha2::{Digest, Sha256};

use crate::DeviceInfo;
use crate::blob::{open, seal};

const VARIABLE: &str = "RESTRIDE_CACHE_DIR";
const KIND: &str = "a cached kernel";
const EXTENSION: &str = "kernel";
/// Beyond this, the entries that were written longest ago are removed.
const MOST_BYTES: u64 = 256 << 20;
/// The folder is measured after one write in this many.
const PRUNING_PERIOD: u8 = 32;

/// The folder that the environment names, or else restride's among the user's caches.
pub(crate) fn default_folder() -> Option<PathBuf> {
    match std::env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
        Some(value) => (value != "off").then(|| value.into()),
        None => Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("restride")),
    }
}

/// Whether no other user can write to the folder. If one can, this warns once for each folder.
fn is_trusted(folder: &Path) -> bool {
    static WARNED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let Ok(metadata) = folder.metadata() else { return false };
    let Some(writers) = other_writers(&metadata) else { return true };
    if WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.to_owned()) {
        tracing::warn!(
            "the kernel cache in {folder:?} is not used: {writers} can write to that folder, and so \
             could have their code run; let only yourself write to it, or name another in {VARIABLE}"
        );
    }
    false
}

/// The place of one kernel for one device.
pub(crate) struct Entry<'a> {
    folder: &'a Path,
    info: &'a DeviceInfo,
    key: [u8; 32],
}

impl<'a> Entry<'a> {
    pub(crate) fn new(folder: &'a Path, info: &'a DeviceInfo, ir: &str) -> Self {
        // Two cards of one kind share their kernels.
        let device = serde_json::to_vec(&DeviceInfo { uuid: None, ..info.clone() });
        let digest = Sha256::new_with_prefix(crate::blob::LIBRARY);
        let digest = digest.chain_update(device.expect("it is plain data")).chain_update(ir);
        Self { folder, info, key: digest.finalize().into() }
    }

    fn path(&self) -> PathBuf {
        let name: String = self.key.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name).with_extension(EXTENSION)
    }

    /// The kernel's binary, if the entry is there, whole and trusted.
    pub(crate) fn read(&self) -> Option<Vec<u8>> {
        if !is_trusted(self.folder) {
            return None;
        }
        // The open file is checked too, since it may be from a time when the folder was open to
        // others, or the folder may have been exchanged just now.
        let mut file = File::open(self.path()).ok()?;
        if other_writers(&file.metadata().ok()?).is_some() {
            return None;
        }
        let mut blob = Vec::new();
        file.read_to_end(&mut blob).ok()?;
        match open(&blob, KIND, self.info).ok()?[..] {
            [key, binary] if key == self.key => Some(binary.to_vec()),
            _ => None,
        }
    }

    pub(crate) fn write(&self, binary: Vec<u8>) -> io::Result<()> {
        private_folder().recursive(true).create(self.folder)?;
        if !is_trusted(self.folder) {
            return Ok(());
        }
        // The new entry must not follow a link or take over an owner that somebody else left here.
        let path = self.path();
        if path.symlink_metadata().is_ok_and(|old| !old.is_file() || other_writers(&old).is_some())
        {
            fs::remove_file(&path)?;
        }
        let blob = seal(KIND, self.info, vec![self.key.to_vec(), binary]);
        write_whole(
            &path,
            &blob,
            &Access::private(),
            Durability::Unflushed,
            Cancellation::of_process(),
        )
        .map_err(io::Error::other)?;
        if self.key[0].is_multiple_of(PRUNING_PERIOD) {
            prune(self.folder, MOST_BYTES)
        } else {
            Ok(())
        }
    }
}

/// Removes the oldest entries until the rest fit. The folder's other files stay.
fn prune(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let is_entry = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == EXTENSION)
            && path.file_stem().is_some_and(|stem| stem.len() == 64)
    };
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_entry);
    let described = paths.filter_map(|path| {
        let metadata = path.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), path))
    });
    let (mut entries, mut total): (Vec<_>, _) = (described.collect(), 0);
    entries.sort();
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > most_bytes {
            // Another process may have removed it.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[test]
fn pruning_keeps_the_newest_entries_and_all_other_files() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let entry = |digit: &str| digit.repeat(64) + ".kernel";
    let names = ["notes.kernel".to_owned(), entry("b"), entry("a"), entry("c")];
    for (seconds, name) in (0..).zip(&names) {
        let mut file = fs::File::create(folder.path().join(name))?;
        io::Write::write_all(&mut file, &[0; 100])?;
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds))?;
    }
    prune(folder.path(), 250)?;
    assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false, true, true]);
    Ok(())
}
