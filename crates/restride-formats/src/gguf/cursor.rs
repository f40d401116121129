//! Reads little-endian numbers and texts from a file, and refuses to pass its end.

use std::fmt::Display;
use std::path::Path;

use ::bytes::{Buf, Bytes};
use restride::Result;

use crate::file::invalid;

pub(crate) struct Cursor<'a> {
    path: &'a Path,
    /// What the file should be, for messages.
    kind: &'static str,
    bytes: Bytes,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(path: &'a Path, kind: &'static str, bytes: Bytes) -> Self {
        Self { path, kind, bytes, position: 0 }
    }

    pub(crate) fn refuse<T>(&self, cause: impl Display) -> Result<T> {
        let problem = format!("is no valid {}: {cause}", self.kind);
        Err(invalid(self.path, problem, "make or download it again"))
    }

    /// Refuses a file that does not have this many more bytes.
    pub(super) fn check_has(&self, len: u64) -> Result<()> {
        let (start, size) = (self.position, self.bytes.len());
        if len > (size - start) as u64 {
            return self.refuse(format!(
                "it needs {len} bytes from byte {start} on, but has {size} in all"
            ));
        }
        Ok(())
    }

    pub(crate) fn take(&mut self, len: u64) -> Result<Bytes> {
        self.check_has(len)?;
        let start = self.position;
        self.position += len as usize;
        Ok(self.bytes.slice(start..self.position))
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        Ok(self.take(4)?.get_u32_le())
    }

    pub(crate) fn u64(&mut self) -> Result<u64> {
        Ok(self.take(8)?.get_u64_le())
    }

    /// A name of this many bytes.
    pub(crate) fn text(&mut self, len: u64) -> Result<String> {
        const MOST_BYTES: u64 = u16::MAX as u64;
        let start = self.position;
        match str::from_utf8(&self.take(len)?) {
            Ok(text) if (1..=MOST_BYTES).contains(&len) => Ok(text.to_owned()),
            _ => self.refuse(format!("the {len} bytes from byte {start} on are no name")),
        }
    }

    /// The bytes that `read` passes.
    pub(super) fn passing(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<Bytes> {
        let start = self.position;
        read(self)?;
        Ok(self.bytes.slice(start..self.position))
    }

    /// All bytes from the next multiple of `alignment` on.
    pub(super) fn rest_from_multiple_of(&self, alignment: u64) -> Bytes {
        let start = (self.position as u64).next_multiple_of(alignment);
        self.bytes.slice(start.min(self.bytes.len() as u64) as usize..)
    }
}
