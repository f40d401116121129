//! The patterns that include and exclude tensors.

use restride::{Error, ErrorKind, Result};
use wildmatch::WildMatch;

use super::Conversion;
use super::model::Model;

pub(super) struct Patterns {
    included: Vec<WildMatch>,
    excluded: Vec<WildMatch>,
}

fn any_matches(patterns: &[WildMatch], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(&format!(".{name}.")))
}

impl Patterns {
    pub(super) fn new(conversion: &Conversion, model: &Model) -> Result<Self> {
        let compile = |text: &String| {
            let pattern = [WildMatch::new(&format!("*.{text}.*"))];
            if !model.tensors.keys().any(|name| any_matches(&pattern, name)) {
                let example = model.tensors.keys().nth(model.tensors.len() / 2);
                let fix = format!(
                    "give whole parts of a name such as {}, with * for any text",
                    example.map_or("", String::as_str)
                );
                let problem = format!("{text:?} matches no tensor");
                return Err(Error::new(ErrorKind::InvalidArgument, "pattern", problem, fix));
            }
            let [pattern] = pattern;
            Ok(pattern)
        };
        Ok(Self {
            included: conversion.included.iter().map(compile).collect::<Result<_>>()?,
            excluded: conversion.excluded.iter().map(compile).collect::<Result<_>>()?,
        })
    }

    pub(super) fn includes(&self, name: &str) -> bool {
        any_matches(&self.included, name)
    }

    pub(super) fn excludes(&self, name: &str) -> bool {
        any_matches(&self.excluded, name)
    }

    pub(super) fn leaves_out(&self, name: &str) -> bool {
        self.excludes(name) || !self.included.is_empty() && !self.includes(name)
    }
}
