//! Which implementation and tiling a job got, as a value that a caller can read, store and pass
//! back.

use restride_common::{Error, ErrorKind, Result};
use restride_xpu::KernelBlob;
use serde::{Deserialize, Serialize};

use crate::schedule::{Path, Tiling};

/// An implementation with its tiling, which is all that is decided about a job before its kernel is
/// written. The same choice always gives the same kernel for the same problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The name of the implementation.
    pub implementation: String,
    /// Its tiling, if it is one of the implementations that have a schedule.
    pub tiling: Option<Tiling>,
}

impl Choice {
    /// The choice that uses this tiling. Its implementation is the most general one for the
    /// tiling's [`Path`], which may still decline a job.
    pub fn tiled(tiling: Tiling) -> Self {
        let implementation = match tiling.path {
            Path::Vectors => "stream",
            Path::Local => "stage",
            Path::Words => "gather",
        };
        Self { implementation: implementation.to_owned(), tiling: Some(tiling) }
    }
}

/// A choice as it is saved in the kernel cache, or in a *cache blob*, the bytes that carry a
/// primitive's kernels to another process. With the choice at hand, that process need not rank the
/// tilings again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedChoice {
    /// A hash that tells the choice's kernel from the few other kernels in the same blob. Only the
    /// build of restride that saved a blob can open it, so the hash need not be stable between
    /// builds.
    pub(crate) kernel: u64,
    pub(crate) choice: Choice,
    /// Whether tuning has picked it, by timing it and other choices on the device.
    pub(crate) is_tuned: bool,
    /// Why the implementations that were tried before the chosen one declined.
    pub(crate) refusals: Vec<SavedRefusal>,
}

/// A [`restride_plan::Refusal`] as it is saved in a cache blob.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedRefusal {
    pub(crate) implementation: String,
    pub(crate) needs: String,
    pub(crate) found: String,
}

impl SavedChoice {
    /// Encodes choices as a blob's *note*, which is the bytes that it carries beside its kernels.
    pub(crate) fn to_note(choices: &[Self]) -> Vec<u8> {
        serde_json::to_vec(choices).expect("they are plain data")
    }

    /// The choice that a blob has for a [kernel](Self::kernel), if it has one.
    pub(crate) fn find(blob: &KernelBlob<'_>, kernel: u64) -> Result<Option<Self>> {
        let all: Vec<Self> = serde_json::from_slice(blob.note()).map_err(|error| {
            let problem = format!("has no choices of a primitive ({error})");
            Error::new(ErrorKind::InvalidBlob, "cache blob", problem, "create without it")
        })?;
        Ok(all.into_iter().find(|saved| saved.kernel == kernel))
    }
}
