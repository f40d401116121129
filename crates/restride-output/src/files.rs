//! Single files, each of which takes its place in one rename.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use restride_common::Result;

use crate::staging::Staging;
use crate::{Access, Cancellation, Durability, Target, failed, hidden_name, is_taken};

/// Files that are being written under hidden names. Those that are not placed vanish with this.
#[derive(Debug)]
pub struct StagedFiles {
    cancellation: Cancellation,
    durability: Durability,
    /// One staging folder for each folder that gets a file.
    stagings: HashMap<PathBuf, Staging>,
    created: usize,
}

/// One of the [`StagedFiles`].
#[derive(Debug)]
pub struct StagedFile {
    /// The output as the user named it, for messages.
    name: PathBuf,
    target: PathBuf,
    hidden: PathBuf,
}

impl StagedFiles {
    /// Starts with no file.
    pub fn new(cancellation: &Cancellation) -> Self {
        Self {
            cancellation: cancellation.clone(),
            durability: Durability::Flushed,
            stagings: HashMap::new(),
            created: 0,
        }
    }

    /// Makes an empty file that is to become `target`, the path that [`Target::File`] has for `name`.
    pub fn create(&mut self, name: &Path, target: &Path) -> Result<(StagedFile, File)> {
        let mut create = || {
            let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
            if !self.stagings.contains_key(folder) {
                self.stagings.insert(folder.to_owned(), staging_for(target, &self.cancellation)?);
            }
            self.created += 1;
            let hidden = self.stagings[folder].path.join(self.created.to_string());
            let file = self.cancellation.uninterrupted(|_| File::create_new(&hidden))?;
            Ok((StagedFile { name: name.to_owned(), target: target.to_owned(), hidden }, file))
        };
        create().map_err(|error| failed(name, "written", &error))
    }

    /// Waits until the files are on the disk, and then gives them their names. If that fails for
    /// one, the others are taken back. Windows needs them and their targets to be unmapped first.
    pub fn place(&self, files: &[(StagedFile, &Access)]) -> Result<()> {
        for (file, access) in files {
            self.cancellation.check()?;
            let sealed = access.seal_file(&file.hidden, &file.target, self.durability);
            self.cancellation.check()?;
            sealed.map_err(|error| failed(&file.name, "written", &error))?;
        }
        let mut files = Vec::from_iter(files.iter().map(|(file, _)| file));
        // New files come first. A kill in between then loses nothing if an output replaces the input.
        files.sort_by_cached_key(|file| file.replaces_a_file());
        let Some(first) = files.first() else { return Ok(()) };
        let renamed = self.cancellation.uninterrupted(|_| rename_all(&files));
        renamed.map_err(|error| failed(&first.name, "written", &error))
    }
}

impl StagedFile {
    /// Where the file is until it is placed.
    pub fn hidden_path(&self) -> &Path {
        &self.hidden
    }

    /// Whether there is a file in its place now.
    pub fn replaces_a_file(&self) -> bool {
        is_taken(&self.target)
    }
}

/// Makes a staging folder beside `target`. Writers of one target each take the lowest free number.
fn staging_for(target: &Path, cancellation: &Cancellation) -> io::Result<Staging> {
    const MOST_UNUSABLE: usize = 16;
    let name = target.file_name().unwrap_or_default();
    let numbered = |number: usize| target.with_file_name(hidden_name(name, &number.to_string()));
    let mut unusable = 0;
    let mut number = 0;
    let staging = loop {
        let was_there = Staging::exists(&numbered(number));
        match Staging::try_new(&numbered(number), cancellation) {
            Ok(Some(staging)) => break staging,
            Ok(None) => {}
            // It is another user's.
            Err(_) if was_there && unusable < MOST_UNUSABLE => unusable += 1,
            Err(error) => return Err(error),
        }
        number += 1;
    };
    for later in (number + 1..).map(numbered).take_while(|later| Staging::exists(later)) {
        Staging::clear_if_abandoned(&later, cancellation);
    }
    Ok(staging)
}

/// How to take back a file that has been placed.
enum Undo<'a> {
    Remove(&'a Path),
    Restore { backup: PathBuf, target: &'a Path },
}

fn rename_all(files: &[&StagedFile]) -> io::Result<()> {
    let mut undos = Vec::new();
    for (at, file) in files.iter().enumerate() {
        let target = &*file.target;
        let backup = file.hidden.with_extension("old");
        let is_last = at + 1 == files.len();
        let undo = if !is_taken(target) {
            Some(Undo::Remove(target))
        } else if !is_last && fs::hard_link(target, &backup).is_ok() {
            Some(Undo::Restore { backup, target })
        } else {
            // Nothing can fail after the last file. Without hard links, the new file stays.
            None
        };
        if let Err(error) = fs::rename(&file.hidden, target) {
            for undo in undos.into_iter().rev() {
                // A file that cannot be taken back is the new one, whole.
                let _ = match undo {
                    Undo::Remove(target) => fs::remove_file(target),
                    Undo::Restore { backup, target } => fs::rename(backup, target),
                };
            }
            return Err(io::Error::other(failed(&file.name, "written", &error)));
        }
        undos.extend(undo);
    }
    Ok(())
}

/// Writes a stream, or a file that appears whole or not at all.
pub fn write_whole(
    name: &Path,
    bytes: &[u8],
    access: &Access,
    durability: Durability,
    cancellation: &Cancellation,
) -> Result<()> {
    let failed = |error| failed(name, "written", &error);
    match Target::new(name)? {
        Target::Stream(stream) => stream.write(bytes).map_err(failed),
        Target::File(target) => {
            let mut files = StagedFiles { durability, ..StagedFiles::new(cancellation) };
            let (staged, mut file) = files.create(name, &target)?;
            file.write_all(bytes).map_err(failed)?;
            drop(file);
            files.place(&[(staged, access)])
        }
    }
}
