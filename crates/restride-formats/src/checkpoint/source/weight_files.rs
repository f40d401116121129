//! Finds the safetensors files that make up each model in a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use restride::Result;
use serde_json::Value;

use super::{names_in, read_json};
use crate::checkpoint::json::Object;
use crate::checkpoint::loaders::table::{GPTQ_FILE, VARIANTS, WEIGHT_STEMS};
use crate::file::invalid;

/// One file, or an index and the shards that it names.
pub(super) struct WeightFiles {
    pub(super) shards: Vec<String>,
    pub(super) index: Option<Index>,
    pub(super) renaming: Option<Renaming>,
}

/// A part of the files' names that would no longer be true in the output, as `.fp16` in
/// `model.fp16.safetensors`. A loader opens the plain name without being told.
pub(super) struct Renaming {
    pub(super) from: String,
    pub(super) to: &'static str,
}

pub(crate) struct Index {
    pub(crate) name: String,
    pub(crate) metadata: Object,
    /// The shard of each tensor.
    pub(super) weight_map: BTreeMap<String, String>,
}

impl Index {
    fn read(folder: &Path, name: &str) -> Result<Self> {
        const FIX: &str = "have it map each tensor to a .safetensors file in its own folder";
        let path = folder.join(name);
        let index = read_json(&path)?.object;
        let Some(Value::Object(listed)) = index.get("weight_map") else {
            return Err(invalid(&path, "has no weight_map", FIX));
        };
        let mut weight_map = BTreeMap::new();
        for (tensor, shard) in listed {
            let is_plain =
                |name: &&str| name.ends_with(".safetensors") && !name.contains(['/', '\\', ':']);
            let Some(file) = shard.as_str().filter(is_plain) else {
                return Err(invalid(&path, format!("names the shard {shard} for {tensor}"), FIX));
            };
            weight_map.insert(tensor.clone(), file.to_owned());
        }
        let metadata = index.get("metadata").and_then(Value::as_object).cloned();
        Ok(Self { name: name.to_owned(), metadata: metadata.unwrap_or_default(), weight_map })
    }
}

impl WeightFiles {
    pub(super) fn single(name: &str) -> Self {
        Self { shards: vec![name.to_owned()], index: None, renaming: None }
    }

    fn indexed(index: Index) -> Self {
        let shards: BTreeSet<&String> = index.weight_map.values().collect();
        Self { shards: shards.into_iter().cloned().collect(), index: Some(index), renaming: None }
    }

    /// The files that a loader would open in this folder, if their names are a loader's.
    pub(super) fn of_a_loader(folder: &Path) -> Result<Option<Self>> {
        let variants = [None].into_iter().chain(VARIANTS.iter().map(Some));
        for stem in WEIGHT_STEMS.iter() {
            for variant in variants.clone() {
                let infix = variant.map_or(String::new(), |variant| format!(".{variant}"));
                let single = format!("{stem}{infix}.safetensors");
                let index = format!("{stem}.safetensors.index{infix}.json");
                if let Some(files) = Self::named(folder, &single, &index)? {
                    let renaming = variant.map(|_| Renaming { from: infix, to: "" });
                    return Ok(Some(Self { renaming, ..files }));
                }
            }
        }
        // AutoGPTQ names its only file after its settings, or as its user wishes.
        let mut names = names_in(folder)?;
        names.retain(|name| name.ends_with(".safetensors") && !name.starts_with('.'));
        Ok(match &names[..] {
            [only] if folder.join(GPTQ_FILE).exists() => {
                let renaming = Renaming { from: only.clone(), to: "model.safetensors" };
                Some(Self { renaming: Some(renaming), ..Self::single(only) })
            }
            _ => None,
        })
    }

    fn named(folder: &Path, single: &str, index: &str) -> Result<Option<Self>> {
        let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
        if !has(index) {
            return Ok(has(single).then(|| Self::single(single)));
        }
        let indexed = Self::indexed(Index::read(folder, index)?);
        // An index that does not name the single file beside it is left from an earlier save.
        let is_stale = has(single) && !indexed.shards.iter().any(|shard| shard == single);
        Ok(Some(if is_stale { Self::single(single) } else { indexed }))
    }

    /// Each index in the folder with its shards, and each other safetensors file by itself.
    pub(super) fn all(folder: &Path) -> Result<Vec<Self>> {
        let names = names_in(folder)?;
        let visible = || names.iter().filter(|name| !name.starts_with('.'));
        let mut all = Vec::new();
        for name in visible().filter(|name| name.ends_with(".safetensors.index.json")) {
            all.push(Self::indexed(Index::read(folder, name)?));
        }
        let shards: BTreeSet<String> = all.iter().flat_map(|files| files.shards.clone()).collect();
        for name in visible().filter(|x| x.ends_with(".safetensors") && !shards.contains(*x)) {
            if name.contains("-of-") {
                let problem = "is one shard of several, but the index that lists them is missing";
                return Err(invalid(&folder.join(name), problem, "download the whole model again"));
            }
            all.push(Self::single(name));
        }
        Ok(all)
    }
}
