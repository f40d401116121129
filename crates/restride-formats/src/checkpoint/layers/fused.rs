//! Finds the weights that a loader joins into one, and that therefore have one format.

use std::collections::{BTreeMap, BTreeSet};

use super::experts_module;
use crate::checkpoint::loaders::table::FUSIONS;
use crate::checkpoint::source::{Model, Tensor};

/// Linear layers that vLLM loads into one weight, with one global scale.
pub(crate) struct FusedLayer<'a> {
    /// Its name in vLLM.
    pub(crate) module: String,
    /// The modules of the file that it is made of.
    pub(crate) members: Vec<&'a str>,
}

/// The fused layers among these modules, which have weight matrices.
pub(crate) fn layers<'a>(modules: &BTreeSet<&'a str>) -> Vec<FusedLayer<'a>> {
    let parents: BTreeSet<&str> =
        modules.iter().filter_map(|module| Some(module.rsplit_once('.')?.0)).collect();
    let mut fused = Vec::new();
    for parent in parents {
        let mut taken = BTreeSet::new();
        for fusion in FUSIONS {
            let find = |name: &str| {
                let module = modules.get(format!("{parent}.{name}").as_str()).copied();
                module.filter(|module| !taken.contains(module))
            };
            let Some(mut members) = fusion.needed.iter().map(find).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            members.extend(fusion.optional.iter().filter_map(find));
            taken.extend(members.iter().copied());
            fused.push(FusedLayer { module: format!("{parent}.{}", fusion.name), members });
        }
    }
    fused
}

/// The layers that vLLM takes a module to be made of, if the file already has it fused.
pub(crate) fn parts(module: &str) -> Vec<String> {
    let (parent, leaf) = module.rsplit_once('.').unwrap_or_default();
    let fusions = FUSIONS.iter().filter(|fusion| fusion.name == leaf);
    let names = fusions.flat_map(|fusion| fusion.needed.iter().chain(fusion.optional.iter()));
    names.map(|name| format!("{parent}.{name}")).collect()
}

/// The modules of a model that have weight matrices.
pub(crate) fn matrix_modules(model: &Model) -> BTreeSet<&str> {
    let matrices = model.tensors.values().filter(|tensor| tensor.weight_dims().is_some());
    matrices.map(Tensor::module).collect()
}

/// The sets of modules that must all be quantized or all be left alone: each layer's experts, and
/// each fused layer outside them. No module is in two.
pub(crate) fn sets_of_one_format<'a>(modules: &BTreeSet<&'a str>) -> Vec<Vec<&'a str>> {
    let mut experts = BTreeMap::<&str, Vec<&str>>::new();
    let mut others = BTreeSet::new();
    for &module in modules {
        match experts_module(module) {
            Some(holder) => experts.entry(holder).or_default().push(module),
            None => drop(others.insert(module)),
        }
    }
    let fused = layers(&others).into_iter().map(|layer| layer.members);
    experts.into_values().chain(fused).collect()
}
