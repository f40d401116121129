//! A file whose parts are written in any order, by several threads.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};

use restride::{Error, Result};

use crate::file::failed;

pub(super) struct ScatteredFile {
    name: PathBuf,
    file: File,
    /// Guards the file's position.
    cursor: Mutex<()>,
}

impl ScatteredFile {
    /// Makes an empty file this many zeros. `name` is for messages.
    pub(super) fn new(file: File, name: PathBuf, len: usize) -> Result<Self> {
        let file = Self { name, file, cursor: Mutex::new(()) };
        file.named(file.file.set_len(len as u64)).map(|()| file)
    }

    fn named<T>(&self, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| failed(&self.name, "written", &error))
    }

    pub(super) fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        let _cursor = self.cursor.lock().unwrap_or_else(PoisonError::into_inner);
        let position = SeekFrom::Start(position as u64);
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
