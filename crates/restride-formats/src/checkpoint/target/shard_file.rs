//! A safetensors file whose header is written first, and whose tensors come in any order.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};

use restride::{Error, Result};
use safetensors::tensor::Metadata;

use crate::file::failed;
use crate::safetensors::{Entry, header};

pub(super) struct ShardFile {
    name: PathBuf,
    file: File,
    /// Guards the file's position.
    cursor: Mutex<()>,
    contents: Metadata,
    start: usize,
}

impl ShardFile {
    /// Writes the header to `file`, which is empty. `name` is for messages.
    pub(super) fn new(
        mut file: File,
        name: PathBuf,
        mut notes: HashMap<String, String>,
        entries: Vec<&Entry>,
    ) -> Result<Self> {
        notes.entry("format".into()).or_insert("pt".into());
        let (header, contents) = header(&name, Some(notes), entries)?;
        file.write_all(&header).map_err(|error| failed(&name, "written", &error))?;
        Ok(Self { name, file, cursor: Mutex::new(()), contents, start: header.len() })
    }

    fn named<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| failed(&self.name, "written", &error))
    }

    pub(super) fn write(&self, entry: &Entry, offset: usize, bytes: &[u8]) -> Result<()> {
        let info = self.contents.info(&entry.name);
        let info = info.ok_or_else(|| Error::internal(&entry.name, "is not in the header"))?;
        let position = SeekFrom::Start((self.start + info.data_offsets.0 + offset) as u64);
        let _cursor = self.cursor.lock().unwrap_or_else(PoisonError::into_inner);
        self.named((&self.file).seek(position).and_then(|_| (&self.file).write_all(bytes)))
    }

    /// Runs `fill`, and waits until the file is on the disk. Each time that `fill` calls its
    /// argument, the disk starts on what is written so far.
    pub(super) fn fill(&self, fill: impl FnOnce(&dyn Fn()) -> Result<()>) -> Result<()> {
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let flush = || receiver.into_iter().try_for_each(|()| self.file.sync_data());
            let flusher = self.named(std::thread::Builder::new().spawn_scoped(scope, flush))?;
            fill(&move || sender.try_send(()).unwrap_or_default())?;
            self.named(flusher.join().map_err(|_| Error::internal("the flusher", "panicked"))?)
        })?;
        self.named(self.file.sync_all())
    }
}
