//! The patterns that include and exclude tensors, and that give them other schemes.

use fancy_regex::Regex;
use restride::{Error, ErrorKind, Result};
use wildmatch::WildMatch;

use super::Orders;
use crate::checkpoint::Format;
use crate::checkpoint::loaders::python_pattern;
use crate::checkpoint::loaders::table::{HEADS, USUAL_LINEAR_WEIGHTS, USUALLY_IGNORED};
use crate::checkpoint::source::{Model, Source, Tensor};

struct Pattern {
    text: String,
    matcher: Matcher,
}

enum Matcher {
    /// Whole parts of a dotted name.
    Parts(WildMatch),
    /// A regular expression for a module's name, as llm-compressor's recipes have them.
    Python(Regex),
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        let matcher = match python_pattern(text) {
            None => Matcher::Parts(WildMatch::new(&format!("*.{text}.*"))),
            Some(Ok(pattern)) => Matcher::Python(pattern),
            Some(Err(error)) => {
                let problem = format!("{text:?} is no regular expression: {error}");
                return Err(invalid(problem, "mend it, or leave `re:` out and use * for any text"));
            }
        };
        Ok(Self { text: text.to_owned(), matcher })
    }

    fn matches(&self, tensor: &str) -> bool {
        match &self.matcher {
            Matcher::Parts(pattern) => pattern.matches(&format!(".{tensor}.")),
            Matcher::Python(pattern) => {
                let module = tensor.rsplit_once('.').map_or(tensor, |(module, _)| module);
                [module, tensor].iter().any(|name| pattern.is_match(*name).unwrap_or(false))
            }
        }
    }

    fn matches_any(&self, mut names: impl Iterator<Item = impl AsRef<str>>) -> bool {
        names.any(|name| self.matches(name.as_ref()))
    }
}

/// The name of a tensor, and those of the file's tensors that it is made of.
fn names<'a>(model: &'a Model, tensor: &'a Tensor) -> impl Iterator<Item = String> + Clone {
    let all =
        [tensor].into_iter().chain(tensor.stored().iter().filter(|_| tensor.bytes().is_none()));
    all.map(|own| model.full_name(own.name()))
}

fn invalid(problem: String, fix: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, "pattern", problem, fix)
}

/// What the patterns say of a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wish {
    Excluded,
    Included,
    /// Other tensors are included, and this one is not.
    NotIncluded,
    None,
}

pub(crate) struct Patterns {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
    mixed: Vec<MixedPattern>,
}

struct MixedPattern {
    pattern: Pattern,
    format: Format,
}

impl Patterns {
    pub(crate) fn new(orders: &Orders) -> Result<Self> {
        let compile =
            |texts: &[String]| texts.iter().map(|text| Pattern::new(text)).collect::<Result<_>>();
        let mixed = orders.mixes.iter().map(|mix| {
            Ok(MixedPattern { pattern: Pattern::new(&mix.pattern)?, format: mix.format })
        });
        Ok(Self {
            included: compile(&orders.included)?,
            excluded: compile(&orders.excluded)?,
            mixed: mixed.collect::<Result<_>>()?,
        })
    }

    /// A pattern that matches nothing is most likely a slip, and is refused.
    pub(crate) fn check_each_matches(&self, source: &Source) -> Result<()> {
        let all = source
            .models
            .iter()
            .flat_map(|model| model.tensors.values().flat_map(|own| names(model, own)));
        self.check_each_matches_one_of(&Vec::from_iter(all))
    }

    pub(crate) fn check_each_matches_one_of(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let absent =
            USUALLY_IGNORED.iter().chain(HEADS.iter()).map(|module| format!("{module}.weight"));
        // A pattern such as `mlp` matches a router too, but is meant for more.
        let is_harmless = |pattern: &Pattern| {
            absent.clone().any(|name| pattern.matches(&name))
                && !USUAL_LINEAR_WEIGHTS.iter().any(|name| pattern.matches(name))
        };
        let excluded = self.excluded.iter().filter(|pattern| !is_harmless(pattern));
        let mut all =
            self.included.iter().chain(excluded).chain(self.mixed.iter().map(|own| &own.pattern));
        let Some(idle) = all.find(|pattern| !pattern.matches_any(names.iter())) else {
            return Ok(());
        };
        let example = names.get(names.len() / 2).map(AsRef::as_ref);
        let fix = format!(
            "give whole parts of a name such as {}, with * for any text",
            example.unwrap_or_default()
        );
        Err(invalid(format!("{:?} matches no tensor", idle.text), fix))
    }

    pub(crate) fn wish(&self, model: &Model, tensor: &Tensor) -> Wish {
        self.wish_for(names(model, tensor))
    }

    /// The wish for a tensor that has all of these names.
    pub(crate) fn wish_for(&self, names: impl Iterator<Item = impl AsRef<str>> + Clone) -> Wish {
        let any_matches =
            |patterns: &[Pattern]| patterns.iter().any(|x| x.matches_any(names.clone()));
        match &self.included[..] {
            _ if any_matches(&self.excluded) => Wish::Excluded,
            [] => Wish::None,
            included if any_matches(included) => Wish::Included,
            _ => Wish::NotIncluded,
        }
    }

    pub(crate) fn leave_out(&self, model: &Model, tensor: &Tensor) -> bool {
        matches!(self.wish(model, tensor), Wish::Excluded | Wish::NotIncluded)
    }

    /// A mix that matches none of the tensors that are `quantized` would be ignored, and is refused.
    pub(super) fn check_mixes_reach<'a>(
        &self,
        model: &'a Model,
        quantized: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Result<()> {
        let all = quantized.flat_map(|tensor| names(model, tensor));
        let Some(idle) = self.mixed.iter().find(|own| !own.pattern.matches_any(all.clone())) else {
            return Ok(());
        };
        let problem = format!("{:?} matches only tensors that are left alone", idle.pattern.text);
        Err(invalid(
            problem,
            "name those with --include too, or leave this mix out; --dry-run says why each is left",
        ))
    }

    /// The scheme of the last pattern that matches one of these tensors.
    pub(super) fn mixed_format<'a>(
        &self,
        model: &'a Model,
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Option<Format> {
        self.format_for(tensors.flat_map(|tensor| names(model, tensor)))
    }

    pub(crate) fn format_for(
        &self,
        names: impl Iterator<Item = impl AsRef<str>> + Clone,
    ) -> Option<Format> {
        self.mixed.iter().rfind(|own| own.pattern.matches_any(names.clone())).map(|own| own.format)
    }
}
