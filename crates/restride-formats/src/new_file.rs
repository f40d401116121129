//! One output as bytes in memory, until it is saved.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use restride::Result;
use restride_output::{StagedFile, StagedFiles, Stream, Target};

use crate::bytes::{BytesMut, Permit};
use crate::file::{failed, reserve};

/// An output of zeros that is being filled.
pub(crate) struct NewFile {
    pub(crate) bytes: BytesMut,
    /// The output as the user named it, for messages.
    name: PathBuf,
    backing: Backing,
}

/// How the bytes get to the output.
enum Backing {
    /// They are the staged file's own.
    Mapped(StagedFile),
    /// They are written to the staged file in the end.
    Copied(StagedFile),
    /// They are written to the stream in the end.
    Streamed(Stream),
}

impl NewFile {
    pub(crate) fn new(
        name: &Path,
        target: &Target,
        len: usize,
        staged_files: &mut StagedFiles,
    ) -> Result<Self> {
        let failed = |error| failed(name, "written", &error);
        let scratch = || BytesMut::scratch(len).map_err(failed);
        let (bytes, backing) = match target {
            Target::Stream(stream) => (scratch()?, Backing::Streamed(stream.clone())),
            Target::File(path) => {
                let (staged, file) = staged_files.create(name, path)?;
                reserve(&file, path.parent().unwrap_or(path), len).map_err(failed)?;
                // Not every file system lets a file be mapped for writing.
                let map = |permit| BytesMut::of_file(&file, permit).ok();
                match Permit::for_len(len).and_then(map) {
                    Some(bytes) => (bytes, Backing::Mapped(staged)),
                    None => (scratch()?, Backing::Copied(staged)),
                }
            }
        };
        Ok(Self { bytes, name: name.to_owned(), backing })
    }

    /// Writes the bytes out and unmaps them. Unless it is a stream, this gives the file to place.
    pub(crate) fn save(self) -> Result<Option<StagedFile>> {
        let Self { bytes, name, backing } = self;
        let save = || -> io::Result<_> {
            match backing {
                Backing::Mapped(staged) => {
                    if let BytesMut::Mapped { map, .. } = &bytes {
                        map.flush()?;
                    }
                    Ok(Some(staged))
                }
                Backing::Copied(staged) => {
                    File::options().write(true).open(staged.hidden_path())?.write_all(&bytes)?;
                    Ok(Some(staged))
                }
                Backing::Streamed(stream) => stream.write(&bytes).map(|()| None),
            }
        };
        save().map_err(|error| failed(&name, "written", &error))
    }
}
