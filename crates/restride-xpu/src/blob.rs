//! Cache blobs: compiled kernels or a device's description, for another process to reuse.
//!
//! A blob is the 8 bytes `restride`, a 32-bit format version, sections, and the SHA-256 of all that.
//! A section is a 64-bit length and its bytes, and numbers are little-endian. The first three
//! sections are the blob's kind, the library's version and the device with its driver. For an
//! engine, its description follows as JSON. For kernels, the SHA-256 of the problem follows, and
//! then each kernel's name, the SHA-256 of its IR and its binary, and last the note. For named kernels, each
//! module follows as its signatures and source in JSON, and its binary. An entry of the kernel cache
//! has the SHA-256 that names its file, and its binary.

use restride_common::{Error, ErrorKind, Result};
use sha2::{Digest, Sha256};

use crate::DeviceInfo;

const MAGIC: &[u8] = b"restride";
const FORMAT: u32 = 1;
const CHECKSUM_BYTES: usize = 32;
/// The library's version, with the digest of its sources that `build.rs` makes.
pub(crate) const LIBRARY: &str =
    concat!("restride ", env!("CARGO_PKG_VERSION"), "+", env!("RESTRIDE_SOURCE_DIGEST"));

pub(crate) fn refused(problem: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::InvalidBlob,
        "cache blob",
        problem,
        "create without it, and save a new one",
    )
}

fn header(kind: &str, info: &DeviceInfo) -> [String; 3] {
    [kind.to_owned(), LIBRARY.to_owned(), format!("{} with {}", info.name, info.driver)]
}

pub(crate) fn seal(kind: &str, info: &DeviceInfo, sections: Vec<Vec<u8>>) -> Vec<u8> {
    let mut blob = [MAGIC, &FORMAT.to_le_bytes()].concat();
    for section in header(kind, info).map(String::into_bytes).into_iter().chain(sections) {
        blob.extend((section.len() as u64).to_le_bytes().into_iter().chain(section));
    }
    blob.extend(Sha256::digest(&blob));
    blob
}

/// The sections after the header, if the blob is whole and is for this device.
pub(crate) fn open<'a>(blob: &'a [u8], kind: &str, info: &DeviceInfo) -> Result<Vec<&'a [u8]>> {
    let damaged = || refused(format_args!("of {} bytes is cut or altered", blob.len()));
    let (contents, checksum) = blob.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(damaged)?;
    let (format, mut rest) =
        contents.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    if u32::from_le_bytes(*format) != FORMAT {
        return Err(refused(format_args!(
            "has format {}, not {FORMAT}",
            u32::from_le_bytes(*format)
        )));
    } else if Sha256::digest(contents)[..] != *checksum {
        return Err(damaged());
    }
    let mut sections = Vec::new();
    while let Some((len, after)) = rest.split_first_chunk() {
        let section;
        (section, rest) =
            after.split_at_checked(u64::from_le_bytes(*len) as usize).ok_or_else(damaged)?;
        sections.push(section);
    }
    for (at, ours) in header(kind, info).iter().enumerate() {
        let theirs = sections.get(at).ok_or_else(damaged)?;
        if *theirs != ours.as_bytes() {
            return Err(refused(format_args!(
                "is for {}, not {ours}",
                String::from_utf8_lossy(theirs)
            )));
        }
    }
    Ok(sections.split_off(3))
}

impl DeviceInfo {
    /// This description as a blob, from which an engine opens without asking the driver again.
    pub fn cache_blob(&self) -> Vec<u8> {
        seal("an engine", self, vec![serde_json::to_vec(self).expect("it is plain data")])
    }

    /// The description in a blob, if that is for the device with this name and driver.
    pub fn from_cache_blob(blob: &[u8], name: &str, driver: &str) -> Result<Self> {
        let sections =
            open(blob, "an engine", &Self::minimal(name, driver, crate::DeviceKind::Gpu))?;
        serde_json::from_slice(sections.first().unwrap_or(&&[][..])).map_err(refused)
    }

    /// The description in a blob, if that is for this device or its twin. The UUID stays this one's.
    pub fn replaced_by(&self, blob: &[u8]) -> Result<Self> {
        Ok(Self { uuid: self.uuid, ..Self::from_cache_blob(blob, &self.name, &self.driver)? })
    }
}
