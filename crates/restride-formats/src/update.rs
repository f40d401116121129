//! Writes tensors into a safetensors file, and keeps its others.
//!
//! Several writers may update one file at once. Each fills its own tensors without a lock, in a new
//! file that has gaps for the others. It takes the lock only to fill those gaps from the file as it
//! is by then, and to replace that file.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use restride::Result;
use restride_output::{StagedFiles, Target};

use crate::bytes::Bytes;
use crate::new_file::NewFile;
use crate::safetensors::{self, Entry};

/// The tensors that go into one safetensors file.
pub(crate) struct Update {
    /// The file as the user named it, for messages.
    name: PathBuf,
    target: Target,
    entries: Vec<Entry>,
    /// Where each of them is in the new file.
    ranges: Vec<Range<usize>>,
}

/// Where everything is in the updated file.
struct Layout {
    header: Vec<u8>,
    len: usize,
    /// The bytes of each tensor that is written.
    written: Vec<Range<usize>>,
    kept: Vec<Kept>,
}

/// The bytes of a tensor that is kept, in the old file and in the new one.
struct Kept {
    old: Range<usize>,
    new: Range<usize>,
}

impl Update {
    /// Makes the new file, with room for `entries` and for the other tensors that `target` has now.
    pub(crate) fn start(
        name: &Path,
        target: Target,
        entries: Vec<Entry>,
        staged_files: &mut StagedFiles,
    ) -> Result<(Self, NewFile)> {
        let mut update = Self { name: name.to_owned(), target, entries, ranges: Vec::new() };
        let layout = update.layout(update.read_old()?.as_deref())?;
        let file = update.new_file(&layout, staged_files)?;
        update.ranges = layout.written;
        Ok((update, file))
    }

    /// Where each entry is in the new file.
    pub(crate) fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// The file that is updated, unless the output is a stream.
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.target {
            Target::File(path) => Some(path),
            Target::Stream(_) => None,
        }
    }

    /// Adds the old file's other tensors to `file`. The caller holds the old file's lock.
    pub(crate) fn complete(
        &self,
        mut file: NewFile,
        staged_files: &mut StagedFiles,
    ) -> Result<NewFile> {
        let old = self.read_old()?;
        let layout = self.layout(old.as_deref())?;
        if !file.bytes.starts_with(&layout.header) {
            // Another writer has changed the list of tensors, so the gaps no longer fit.
            let mut moved = self.new_file(&layout, staged_files)?;
            for (from, to) in self.ranges.iter().zip(layout.written) {
                moved.bytes[to].copy_from_slice(&file.bytes[from.clone()]);
            }
            file = moved;
        }
        let old = old.as_deref().unwrap_or_default();
        for kept in layout.kept {
            file.bytes[kept.new].copy_from_slice(&old[kept.old]);
        }
        Ok(file)
    }

    /// The file as it is now. An empty one, such as `mktemp` makes, has no tensor to keep.
    fn read_old(&self) -> Result<Option<Bytes>> {
        let Some(path) = self.path() else { return Ok(None) };
        // A file that cannot be looked at may have tensors, so reading it reports the error.
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        Ok(Some(Bytes::read(path)?).filter(|bytes| !bytes.is_empty()))
    }

    fn layout(&self, old: Option<&[u8]>) -> Result<Layout> {
        let mut notes = None;
        let mut others = Vec::new();
        if let Some(old) = old {
            let (metadata, start) = safetensors::contents(&self.name, old)?;
            notes.clone_from(metadata.metadata());
            let written = HashSet::<_>::from_iter(self.entries.iter().map(|entry| &entry.name));
            let all = safetensors::entries(&metadata, start);
            others.extend(all.filter(|(entry, _)| !written.contains(&entry.name)));
        }
        let all = others.iter().map(|(entry, _)| entry).chain(&self.entries);
        let (header, metadata) = safetensors::header(&self.name, notes, all.collect())?;
        let range = |entry: &Entry| {
            let (start, end) = metadata.info(&entry.name).map_or((0, 0), |info| info.data_offsets);
            header.len() + start..header.len() + end
        };
        Ok(Layout {
            len: header.len() + metadata.data_len(),
            written: self.entries.iter().map(range).collect(),
            kept: others.into_iter().map(|(entry, old)| Kept { old, new: range(&entry) }).collect(),
            header,
        })
    }

    fn new_file(&self, layout: &Layout, staged_files: &mut StagedFiles) -> Result<NewFile> {
        let mut file = NewFile::new(&self.name, &self.target, layout.len, staged_files)?;
        file.bytes[..layout.header.len()].copy_from_slice(&layout.header);
        Ok(file)
    }
}
