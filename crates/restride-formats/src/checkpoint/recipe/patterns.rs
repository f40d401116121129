//! The patterns that include and exclude tensors.

use fancy_regex::Regex;
use restride::{Error, ErrorKind, Result};
use wildmatch::WildMatch;

use crate::checkpoint::Conversion;
use crate::checkpoint::loaders::python_pattern;
use crate::checkpoint::loaders::table::{HEADS, USUAL_LINEAR_WEIGHTS, USUALLY_IGNORED};
use crate::checkpoint::source::Source;

enum Pattern {
    /// Whole parts of a dotted name.
    Parts(WildMatch),
    /// A regular expression for a module's name, as llm-compressor's recipes have them.
    Python(Regex),
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        match python_pattern(text) {
            None => Ok(Self::Parts(WildMatch::new(&format!("*.{text}.*")))),
            Some(Ok(pattern)) => Ok(Self::Python(pattern)),
            Some(Err(error)) => {
                let problem = format!("{text:?} is no regular expression: {error}");
                Err(invalid(problem, "mend it, or leave `re:` out and use * for any text"))
            }
        }
    }

    fn matches(&self, tensor: &str) -> bool {
        match self {
            Self::Parts(pattern) => pattern.matches(&format!(".{tensor}.")),
            Self::Python(pattern) => {
                let module = tensor.rsplit_once('.').map_or(tensor, |(module, _)| module);
                [module, tensor].iter().any(|name| pattern.is_match(*name).unwrap_or(false))
            }
        }
    }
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
}

impl Patterns {
    /// A pattern that matches nothing is most likely a slip, and is refused.
    pub(crate) fn new(conversion: &Conversion, source: &Source) -> Result<Self> {
        let mut names = Vec::new();
        for model in &source.models {
            names.extend(model.tensors.keys().map(|name| model.full_name(name)));
        }
        let compile = |text: &String, absent: &[String]| {
            let pattern = Pattern::new(text)?;
            // A pattern such as `mlp` matches a router too, but is meant for more.
            let is_harmless = absent.iter().any(|name| pattern.matches(name))
                && !USUAL_LINEAR_WEIGHTS.iter().any(|name| pattern.matches(name));
            if is_harmless || names.iter().any(|name| pattern.matches(name)) {
                return Ok(pattern);
            }
            let example = names.get(names.len() / 2).map_or("", String::as_str);
            let fix = format!("give whole parts of a name such as {example}, with * for any text");
            Err(invalid(format!("{text:?} matches no tensor"), fix))
        };
        let harmless = USUALLY_IGNORED.iter().chain(HEADS.iter());
        let harmless: Vec<String> = harmless.map(|module| format!("{module}.weight")).collect();
        Ok(Self {
            included: conversion.included.iter().map(|x| compile(x, &[])).collect::<Result<_>>()?,
            excluded: (conversion.excluded.iter())
                .map(|text| compile(text, &harmless))
                .collect::<Result<_>>()?,
        })
    }

    /// `tensor` is a full name.
    pub(crate) fn wish(&self, tensor: &str) -> Wish {
        let any_matches = |patterns: &[Pattern]| patterns.iter().any(|x| x.matches(tensor));
        match &self.included[..] {
            _ if any_matches(&self.excluded) => Wish::Excluded,
            [] => Wish::None,
            included if any_matches(included) => Wish::Included,
            _ => Wish::NotIncluded,
        }
    }
}
