//! Finds a kernel's *settled* choice, which overrules the cost model. It comes from a cache blob,
//! from earlier tuning, or from tuning now.

use restride_common::{ErrorKind, Result};

use super::CacheKey;
use super::compile::Compiler;
use super::tune::Contender;
use crate::choice::SavedChoice;
use crate::choose::{Chosen, Implementations};
use crate::extend::Request;
use crate::form::Form;
use crate::schedule::Tiling;

/// Whether a kernel goes into the engine's caches.
#[derive(Clone, Copy)]
pub(super) enum Keeping {
    Cached,
    /// It is only compiled to be timed.
    Uncached,
}

/// How a form gets its implementation and its tiling.
pub(super) enum Pick<'a> {
    ByModel,
    Saved(&'a SavedChoice),
    /// One of the form's candidates, which is to be timed.
    Candidate(&'a Tiling),
}

impl<'a> Pick<'a> {
    /// How to choose and keep a kernel that is to be timed. Without a tiling it is the cost model's
    /// kernel, which is cached because it often wins.
    pub(super) fn for_timing(tiling: Option<&'a Tiling>) -> (Self, Keeping) {
        tiling.map_or((Self::ByModel, Keeping::Cached), |own| {
            (Self::Candidate(own), Keeping::Uncached)
        })
    }

    pub(super) fn choose(
        &self,
        all: &Implementations,
        request: &Request<'_>,
        named: Option<&str>,
    ) -> Result<Chosen> {
        match self {
            Self::ByModel => all.choose(request, named),
            // A saved choice may name an extension, which can decline this problem although it took
            // another of the same form.
            Self::Saved(saved) => {
                all.restore(request, saved).or_else(|_| all.choose(request, named))
            }
            Self::Candidate(tiling) => {
                Implementations::new(&[]).with_tiling(request, named, tiling)
            }
        }
    }
}

impl Compiler<'_> {
    /// The settled choice for the kernel with this key, if it has one. `form` is the form that the
    /// choice is for, since a bundle's key has several. `contender` compiles the kernel with a
    /// tiling of that form, or with the cost model's choice if it is given None. It returns None if
    /// there is nothing to time.
    pub(super) fn settled_choice(
        self,
        key: &CacheKey,
        form: &Form,
        contender: impl Fn(Option<&Tiling>) -> Result<Option<Contender>> + Sync,
    ) -> Result<Option<SavedChoice>> {
        let engine = &self.gpu.engine;
        if let Some(blob) = self.blob {
            return SavedChoice::find(blob, key.fingerprint());
        }
        let subject = format_args!("the choice for {key:?}");
        let earlier = engine.note(subject).and_then(|note| serde_json::from_slice(&note).ok());
        let (None, Some(tuner)) = (&earlier, self.tuner) else { return Ok(earlier) };
        let Some(usual) = contender(None)? else { return Ok(None) };

        // A driver may refuse a kernel that the cost model would not have picked.
        let tuned = match tuner
            .fastest(form, usual, |tiling| contender(Some(tiling)).ok().flatten())
        {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                tracing::warn!("a kernel is not tuned, for lack of room to time it in: {error}");
                None
            }
            tuned => tuned?,
        };
        if let Some(saved) = &tuned {
            engine.keep_note(subject, serde_json::to_vec(saved).expect("it is plain data"));
        }
        Ok(tuned)
    }
}
