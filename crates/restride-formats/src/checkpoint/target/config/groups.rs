//! The `config_groups` of compressed-tensors, which give each linear layer its scheme.

use std::collections::BTreeSet;

use restride::DataType::{E8m0, F8E4m3};
use serde_json::{Value, json};

use super::claims::{Claims, alternatives, endings, last_part};
use crate::checkpoint::Format;
use crate::checkpoint::format::Offsets;
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::{experts_module, fused, is_repeated};
use crate::checkpoint::loaders::support::{Traits, Usage};

/// The first group claims every linear layer, in the scheme that most layers outside the experts have. The
/// others name their layers, which takes precedence.
pub(super) fn all(traits: &Traits<'_>, claims: &Claims<'_>) -> Object {
    let modules_with = |is_wanted: &dyn Fn(Format) -> bool| -> BTreeSet<&str> {
        claims
            .formats
            .iter()
            .filter(|(_, format)| is_wanted(**format))
            .map(|(module, _)| *module)
            .collect()
    };
    let outside_experts = |usage: &&Usage| {
        modules_with(&|format| format == usage.format)
            .iter()
            .filter(|x| experts_module(x).is_none())
            .count()
    };
    let usual = traits.usages.iter().max_by_key(outside_experts).expect("something is quantized");

    // A head is no linear layer to vLLM, so it needs a target of its own.
    let heads =
        modules_with(&|format| format == usual.format).into_iter().filter(|x| !is_repeated(x));
    let heads = alternatives(heads.map(last_part))
        .map(|names| format!(r"re:(?!(.*\.)?\d+\.)(.*\.)?({names})$"));
    let mut groups = vec![group(usual, ["Linear".to_owned()].into_iter().chain(heads).collect())];
    for usage in traits.usages.iter().filter(|usage| usage.format != usual.format) {
        let own = modules_with(&|format| format == usage.format);
        let others = modules_with(&|format| format != usage.format);
        let targets = [layers_target(&own, &others), experts_target(&own, &others)];
        groups.extend(targets.into_iter().flatten().map(|target| group(usage, vec![target])));
    }
    groups.into_iter().enumerate().map(|(at, group)| (format!("group_{at}"), group)).collect()
}

/// A regular expression for the shortest endings that tell these names from the others. Those still match
/// when a loader has renamed the modules' parents.
fn own_endings<'a>(
    own: impl Iterator<Item = &'a str>,
    others: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let taken: BTreeSet<&str> = others.flat_map(endings).collect();
    alternatives(
        own.map(|name| endings(name).find(|ending| !taken.contains(ending)).unwrap_or(name)),
    )
}

/// The target for those of `own` that are no expert's, under their names in the file and in vLLM.
fn layers_target(own: &BTreeSet<&str>, others: &BTreeSet<&str>) -> Option<String> {
    let with_fused = |modules: &BTreeSet<&str>| -> Vec<String> {
        let fused = fused::layers(modules).into_iter().map(|layer| layer.module);
        modules.iter().map(|&module| module.to_owned()).chain(fused).collect()
    };
    let own = with_fused(
        &own.iter().copied().filter(|module| experts_module(module).is_none()).collect(),
    );
    let names =
        own_endings(own.iter().map(String::as_str), with_fused(others).iter().map(String::as_str))?;
    // transformers decodes the experts by the first target that has their name, even as in `shared_experts`.
    Some(format!(r"re:(.*\.)?({})$", names.replace("experts", "expert[s]")))
}

fn experts_target(own: &BTreeSet<&str>, others: &BTreeSet<&str>) -> Option<String> {
    let experts = || own.iter().copied().filter(|module| experts_module(module).is_some());
    let holders = own_endings(
        experts().filter_map(experts_module),
        others.iter().copied().filter_map(experts_module),
    )?;
    // vLLM may ask for an expert's layers under these names, whatever the file calls them.
    let layers =
        alternatives(experts().map(last_part).chain(["gate_proj", "up_proj", "down_proj"]))?;
    Some(format!(r"re:(.*\.)?({holders})\.\d+\.({layers})$"))
}

fn group(usage: &Usage, targets: Vec<String>) -> Value {
    let coding = usage.format.coding().expect("only quantized formats are used");
    let (bits, kind) = (coding.codes.bits(), if coding.codes.is_float() { "float" } else { "int" });
    let strategy = match usage.group_size {
        _ if coding.has_global_scale => "tensor_group",
        Some(_) => "group",
        None => "channel",
    };
    let mut weights = json!({
        "num_bits": bits,
        "type": kind,
        "strategy": strategy,
        "group_size": usage.group_size,
        "symmetric": coding.offsets != Offsets::Own,
        "dynamic": false,
    });
    match coding.scales {
        Some(E8m0) => weights["scale_dtype"] = "torch.uint8".into(),
        Some(F8E4m3) => weights["scale_dtype"] = "torch.float8_e4m3fn".into(),
        _ => {}
    }
    let mut group =
        json!({"targets": targets, "format": coding.compressed_tensors, "weights": weights});
    if strategy == "channel" {
        // vLLM picks its 8-bit kernels by this. The scales are found at run time, so none is stored.
        group["input_activations"] = json!({
            "num_bits": bits,
            "type": kind,
            "strategy": "token",
            "symmetric": true,
            "dynamic": true,
        });
    }
    group
}
