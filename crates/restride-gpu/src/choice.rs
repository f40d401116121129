//! The outcome of choosing, as a value that can be stored.

use std::hash::BuildHasher;

use restride_common::{Error, ErrorKind, Result};
use restride_xpu::KernelBlob;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::form::Form;
use crate::schedule::{Path, Tiling};

/// All that is decided about a launch before its kernel is written. One form and one choice always
/// give the same kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Choice {
    /// The name of the implementation.
    pub implementation: String,
    /// Its tiling, if it is one of the implementations that have a schedule.
    pub tiling: Option<Tiling>,
}

impl Choice {
    /// A tiling, with the implementation that takes any tiling on its path.
    pub fn tiled(tiling: Tiling) -> Self {
        let implementation = match tiling.path {
            Path::Vectors => "stream",
            Path::Local => "stage",
            Path::Words => "gather",
        };
        Self { implementation: implementation.to_owned(), tiling: Some(tiling) }
    }
}

/// A choice as a cache blob holds it, so that creation from the blob ranks no tilings.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedChoice {
    /// The [`fingerprint`] of the form that it is for.
    pub(crate) form: u64,
    pub(crate) choice: Choice,
    /// Why the implementations before it declined.
    pub(crate) refusals: Vec<SavedRefusal>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedRefusal {
    pub(crate) implementation: String,
    pub(crate) needs: String,
    pub(crate) found: String,
}

/// A number that tells a form from the few others of its problem. Only the same build of restride
/// opens a blob, so this need not be the same in another.
pub(crate) fn fingerprint(form: &Form) -> u64 {
    FxBuildHasher.hash_one(form)
}

impl SavedChoice {
    /// The note of a blob with these choices.
    pub(crate) fn to_note(choices: &[Self]) -> Vec<u8> {
        serde_json::to_vec(choices).expect("they are plain data")
    }

    /// The choice that a blob has for a form, if it has one.
    pub(crate) fn find(blob: &KernelBlob<'_>, form: &Form) -> Result<Option<Self>> {
        let all: Vec<Self> = serde_json::from_slice(blob.note()).map_err(|error| {
            let problem = format!("has no choices of a primitive ({error})");
            Error::new(ErrorKind::InvalidBlob, "cache blob", problem, "create without it")
        })?;
        let wanted = fingerprint(form);
        Ok(all.into_iter().find(|saved| saved.form == wanted))
    }
}
