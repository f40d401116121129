//! Turns the tensors that hold all of a layer's experts into a weight for each, and back.

use std::collections::BTreeMap;

use restride::Result;

use super::{Model, Sheet, Tensor};
use crate::checkpoint::layers::experts_module;
use crate::checkpoint::loaders::model_type;
use crate::checkpoint::loaders::table::{
    EXPERT_MODULES, ExpertModules, MERGED_DOWN, MERGED_GATE_AND_UP, Merged,
};
use crate::safetensors::Entry;

const FIX: &str = "save the model again with transformers";

fn modules_of(model: &Model) -> Option<&'static ExpertModules> {
    EXPERT_MODULES.iter().find(|own| own.architectures.has(model_type(model.config())))
}

/// Whether a tensor holds floats for one weight of all of a layer's experts, under transformers' name.
pub(crate) fn is_merged(tensor: &Tensor) -> bool {
    [MERGED_GATE_AND_UP, MERGED_DOWN].contains(&tensor.leaf())
        && tensor.module().ends_with(".experts")
        && tensor.entry.shape.len() == 3
        && tensor.float_type().is_some()
        && tensor.element_count() > 0
}

/// Gives each expert weights of its own, if the model's loaders take those.
pub(crate) fn split(model: &mut Model) -> Result<()> {
    let Some(modules) = modules_of(model) else { return Ok(()) };
    let merged = model.tensors.extract_if(.., |_, tensor| is_merged(tensor));
    let merged: Vec<Tensor> = merged.map(|(_, own)| own).collect();
    // A layer's two tensors are neighbours, since they are sorted by name.
    for layer in merged.chunk_by(|one, other| one.module() == other.module()) {
        if let [down, gate_and_up] = layer {
            check_shapes(model, modules.merged, gate_and_up, down)?;
        }
    }
    let [gate, up, down] = &modules.layers;
    for whole in &merged {
        let layers = if whole.leaf() == MERGED_DOWN { vec![down] } else { vec![gate, up] };
        for (expert, sheet) in whole.sheets()?.into_iter().enumerate() {
            let all = match modules.merged {
                Merged::ByOutputs => sheet.matrix,
                Merged::ByInputs => sheet.matrix.transposed()?,
            };
            let [rows, columns] = all.dims();
            if !rows.is_multiple_of(layers.len()) {
                let problem = format!("has {rows} outputs, of which no half is the gate's");
                return Err(model.fault(whole, problem, FIX));
            }
            let rows = rows / layers.len();
            for (at, layer) in layers.iter().enumerate() {
                let name = format!("{}.{expert}.{layer}.weight", whole.module());
                let entry = Entry { name, dtype: whole.entry.dtype, shape: vec![rows, columns] };
                let sheets = Sheet::stacked([all.rows(&(at * rows..(at + 1) * rows))?]);
                add(model, Tensor::derived(entry, whole.stored().to_vec(), sheets))?;
            }
        }
    }
    let parents = merged.iter().filter_map(|whole| whole.module().strip_suffix("mlp.experts"));
    for (layer, parent) in parents.zip(modules.parent.into_iter().cycle()) {
        let old = format!("{layer}mlp.");
        let inside = model.tensors.extract_if(old.clone()..format!("{layer}mlp/"), |_, _| true);
        for (name, mut tensor) in inside.collect::<Vec<_>>() {
            tensor.entry.name = format!("{layer}{parent}.{}", &name[old.len()..]);
            add(model, tensor)?;
        }
    }
    Ok(())
}

/// Another architecture's order of dims would be cut into weights that mean nothing.
fn check_shapes(model: &Model, merged: Merged, gate_and_up: &Tensor, down: &Tensor) -> Result<()> {
    let &[experts, rows, columns] = &down.entry.shape[..] else { return Ok(()) };
    let needed = match merged {
        Merged::ByOutputs => [experts, 2 * columns, rows],
        Merged::ByInputs => [experts, columns, 2 * rows],
    };
    if gate_and_up.entry.shape == needed {
        return Ok(());
    }
    let problem = format!(
        "is {:?}, but beside {} it must be {needed:?}",
        gate_and_up.entry.shape,
        down.name()
    );
    Err(model.fault(gate_and_up, problem, FIX))
}

fn add(model: &mut Model, tensor: Tensor) -> Result<()> {
    match model.tensors.insert(tensor.entry.name.clone(), tensor) {
        Some(other) => Err(model.fault(
            &other,
            "is there twice, as the file has its experts in both forms".into(),
            FIX,
        )),
        None => Ok(()),
    }
}

/// Merges the weights of each layer's experts, if transformers takes the model's floats only so.
pub(crate) fn join(model: &mut Model) -> Result<()> {
    let Some(modules) = modules_of(model).filter(|own| own.merged == Merged::ByInputs) else {
        return Ok(());
    };
    let mut by_layer = BTreeMap::<String, BTreeMap<String, Tensor>>::new();
    for (name, tensor) in
        model.tensors.extract_if(.., |_, own| experts_module(own.module()).is_some())
    {
        let holder = experts_module(tensor.module()).unwrap_or_default().to_owned();
        by_layer.entry(holder).or_default().insert(name, tensor);
    }
    let [gate, up, down] = modules.layers;
    for (holder, weights) in by_layer {
        let experts = Experts { model, holder: &holder, weights: &weights };
        let merged = [
            experts.merged(MERGED_GATE_AND_UP, &[gate, up])?,
            experts.merged(MERGED_DOWN, &[down])?,
        ];
        merged.into_iter().try_for_each(|tensor| add(model, tensor))?;
    }
    Ok(())
}

/// The experts of one layer, each with three weights of its own.
struct Experts<'a> {
    model: &'a Model,
    holder: &'a str,
    weights: &'a BTreeMap<String, Tensor>,
}

impl Experts<'_> {
    /// The tensor in which each expert has a row for each input, with these layers' outputs side by side.
    fn merged(&self, leaf: &str, layers: &[&str]) -> Result<Tensor> {
        let (count, any) =
            (self.weights.len().div_ceil(3), self.weights.values().next().expect("it has one"));
        let weight = |expert: usize, layer: &str| {
            let name = format!("{}.{expert}.{layer}.weight", self.holder);
            let found = self.weights.get(&name).filter(|own| own.float_type().is_some());
            found.ok_or_else(|| {
                self.model.fault(any, format!("is an expert's, but there is no {name}"), FIX)
            })
        };
        let first = weight(0, layers[0])?;
        let [outputs, inputs] = first.weight_dims().unwrap_or_default();
        let (width, mut stored, mut sheets) = (layers.len() * outputs, Vec::new(), Vec::new());
        for expert in 0..count {
            for (at, layer) in layers.iter().enumerate() {
                let own = weight(expert, layer)?;
                if own.weight_dims() != Some([outputs, inputs]) {
                    let problem = format!(
                        "is {:?}, but {} is {:?}",
                        own.entry.shape,
                        first.name(),
                        first.entry.shape
                    );
                    return Err(self.model.fault(own, problem, FIX));
                }
                let matrix = own.sheets()?[0].matrix.transposed()?;
                sheets.push(Sheet {
                    matrix,
                    first: expert * inputs * width + at * outputs,
                    strides: [width, 1],
                });
                stored.extend_from_slice(own.stored());
            }
        }
        let name = format!("{}.{leaf}", self.holder);
        let entry = Entry { name, dtype: first.entry.dtype, shape: vec![count, inputs, width] };
        Ok(Tensor::derived(entry, stored, sheets))
    }
}
