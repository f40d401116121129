//! Names the modules that a loader must leave alone.
//!
//! A configuration claims all linear layers but those that it ignores, since only that form reaches
//! the layers that vLLM fuses. So whatever was not quantized has to be ignored, whether or not it
//! looks like a linear layer, and so has whatever a loader adds that is in no file.

use std::collections::{BTreeMap, BTreeSet};

use crate::checkpoint::Format;
use crate::checkpoint::layers::fused;
use crate::checkpoint::layers::{
    Layer, Layers, experts_module, is_repeated, merged_experts_module,
};
use crate::checkpoint::recipe::Recipe;

/// The modules of one model.
#[derive(Default)]
pub(crate) struct Claims<'a> {
    quantized: BTreeSet<&'a str>,
    /// The scheme of each of those.
    pub(super) formats: BTreeMap<&'a str, Format>,
    /// Those with a matrix that was left alone, other than experts.
    left: BTreeSet<&'a str>,
    /// The modules that hold a layer's experts, where those were left alone.
    left_experts: BTreeSet<String>,
    /// The towers in which nothing was quantized.
    left_towers: BTreeSet<&'a str>,
}

impl<'a> Claims<'a> {
    pub(crate) fn of(recipe: &Recipe<'a>, layers: &Layers<'_>) -> Self {
        let mut claims = Self::default();
        for choice in recipe.choices.values().filter(|choice| choice.layer != Layer::NoMatrix) {
            let module = choice.tensor.module();
            let experts = experts_module(module).map(str::to_owned);
            match experts.or_else(|| merged_experts_module(choice.tensor)) {
                _ if choice.reason.is_none() => _ = claims.formats.insert(module, choice.format),
                Some(experts) => _ = claims.left_experts.insert(experts),
                None => _ = claims.left.insert(module),
            }
            claims.left_towers.extend(layers.tower(module));
        }
        claims.quantized = claims.formats.keys().copied().collect();
        for part in claims.quantized.iter().flat_map(|module| module.split('.')) {
            claims.left_towers.remove(part);
        }
        claims
    }

    /// The quantized modules outside the repeated layers, such as a head that was included.
    fn quantized_outside(&self) -> impl Iterator<Item = &'a str> {
        self.quantized.iter().copied().filter(|module| !is_repeated(module))
    }

    /// The modules' whole names, which are all that vLLM's fp8 reads.
    pub(super) fn ignored_names(&self) -> Vec<String> {
        // A tied head is in no file, and some readers of these lists know no patterns.
        let head =
            Some("lm_head").filter(|x| !self.quantized.contains(x) && !self.left.contains(x));
        let experts = self.left_experts.iter().map(String::as_str);
        head.into_iter().chain(self.left.iter().copied()).chain(experts).map(String::from).collect()
    }

    /// Whether transformers' fp8 would take this entry for a quantized module too. It matches an
    /// entry to either end of a name.
    pub(super) fn is_ambiguous(&self, entry: &str) -> bool {
        let is_parent =
            |module: &str| module.strip_prefix(entry).is_some_and(|x| x.starts_with('.'));
        !is_repeated(entry) && self.quantized.iter().any(|x| x.ends_with(entry) || is_parent(x))
    }

    /// Regular expressions for the same modules, which still match when a loader has renamed their
    /// parents, and for all that lies outside the repeated layers.
    pub(super) fn ignored_patterns(&self) -> Vec<String> {
        let fused = fused::layers(&self.quantized);
        let parts = Vec::from_iter(self.quantized.iter().flat_map(|module| fused::parts(module)));
        let claimed = (self.quantized.iter().copied())
            .chain(parts.iter().map(String::as_str))
            .chain(self.quantized.iter().filter_map(|module| experts_module(module)))
            .chain(fused.iter().map(|layer| layer.module.as_str()));
        let taken: BTreeSet<&str> = claimed.flat_map(endings).collect();
        let own_ending = |module| endings(module).find(|ending| !taken.contains(ending));

        // A few of vLLM's layers have an empty name, and these patterns must not match that.
        let outside = alternatives(self.quantized_outside().map(last_part));
        let mut patterns = vec![match outside {
            Some(names) => format!(r"(?!(.*\.)?(\d+\.|({names})$)).+"),
            None => r"(?!(.*\.)?\d+\.).+".to_owned(),
        }];
        // Some of vLLM's models look a fused layer up only by its own name.
        let left_fused = fused::layers(&self.left);
        let left = self.left.iter().copied().chain(left_fused.iter().map(|x| x.module.as_str()));
        let layers = alternatives(left.filter_map(own_ending));
        patterns.extend(layers.map(|names| format!(r"(.*\.)?({names})$")));
        let experts = self.left_experts.iter().filter_map(|module| own_ending(module));
        let holders = alternatives(experts.chain(self.left_towers.iter().copied()));
        patterns.extend(holders.map(|names| format!(r"(.*\.)?({names})(\..*)?$")));
        patterns
    }
}

pub(super) fn last_part(module: &str) -> &str {
    module.rsplit('.').next().unwrap_or(module)
}

/// A name's last part, its last two, and so on up to the whole.
pub(super) fn endings(module: &str) -> impl Iterator<Item = &str> {
    module.rmatch_indices('.').map(|(dot, _)| &module[dot + 1..]).chain([module])
}

/// A regular expression for any of these names, unless there are none.
pub(super) fn alternatives<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let escaped: BTreeSet<_> = names.map(fancy_regex::escape).collect();
    (!escaped.is_empty()).then(|| Vec::from_iter(escaped).join("|"))
}
