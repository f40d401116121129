//! `restride inspect`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indicatif::{DecimalBytes, HumanCount};
use restride::{DisplayDims, Result};
use restride_formats::{Inspection, TensorSummary};
use serde_json::{Value, json};

use crate::terminal::print;

/// A longer value, such as a chat template, is cut.
const MOST_VALUE_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF, safetensors or .npy file, or a model's folder
    path: PathBuf,
    /// All of it as one JSON object, with every tensor
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let inspection = Inspection::of(&args.path)?;
    print(if args.json {
        format!("{}\n", as_json(&inspection))
    } else {
        lines(&inspection).join("\n") + "\n"
    })
}

/// The elements and the bytes of some tensors.
struct Size {
    elements: u64,
    bytes: u64,
}

impl Size {
    fn of(tensors: &[TensorSummary]) -> Self {
        let elements =
            tensors.iter().map(TensorSummary::element_count).fold(0, u64::saturating_add);
        Self { elements, bytes: tensors.iter().map(|tensor| tensor.bytes).sum() }
    }

    fn of_one(tensor: &TensorSummary) -> Self {
        Self::of(std::slice::from_ref(tensor))
    }

    fn bits_for_each(&self) -> f64 {
        8.0 * self.bytes as f64 / self.elements.max(1) as f64
    }
}

fn as_json(inspection: &Inspection) -> Value {
    let tensor = |tensor: &TensorSummary| {
        json!({
            "name": tensor.name,
            "type": tensor.type_name,
            "shape": tensor.shape,
            "bytes": tensor.bytes,
            "bits_per_weight": Size::of_one(tensor).bits_for_each(),
        })
    };
    let all = Size::of(&inspection.tensors);
    json!({
        "scheme": inspection.scheme,
        "weights": all.elements,
        "bytes": all.bytes,
        "bits_per_weight": all.bits_for_each(),
        "metadata": inspection.metadata,
        "tensors": Vec::from_iter(inspection.tensors.iter().map(tensor)),
    })
}

fn lines(inspection: &Inspection) -> Vec<String> {
    let all = Size::of(&inspection.tensors);
    let mut lines = Vec::from_iter(
        inspection.scheme.iter().map(|scheme| format!("Scheme: {}", scheme.escape_debug())),
    );
    lines.push(format!(
        "{} tensors with {} weights in {}, which is {:.2} bits for each.",
        inspection.tensors.len(),
        HumanCount(all.elements),
        DecimalBytes(all.bytes),
        all.bits_for_each(),
    ));
    lines.extend((!inspection.metadata.is_empty()).then(|| "Metadata:".to_owned()));
    for (key, value) in &inspection.metadata {
        let mut text = value.to_string();
        if let Some((end, _)) = text.char_indices().nth(MOST_VALUE_CHARACTERS) {
            text.replace_range(end.., "…");
        }
        lines.push(format!("  {}: {text}", key.escape_debug()));
    }
    lines.extend(by_layer(&inspection.tensors));
    lines
}

/// Where a tensor is: in which list of layers, in which of those, and under which name there.
struct Place<'a> {
    list: String,
    layer: Option<u64>,
    name: Vec<&'a str>,
}

fn place(name: &str) -> Place<'_> {
    let parts: Vec<&str> = name.split('.').collect();
    let number = |part: &str| part.parse::<u64>().ok();
    match parts[..parts.len() - 1].iter().position(|part| number(part).is_some()) {
        // A further number is that of an expert.
        Some(at) => Place {
            list: parts[..at].join("."),
            layer: number(parts[at]),
            name: parts[at + 1..]
                .iter()
                .map(|&part| if number(part).is_some() { "*" } else { part })
                .collect(),
        },
        None => Place { list: String::new(), layer: None, name: parts },
    }
}

/// Layers that are alike are shown once.
fn by_layer(tensors: &[TensorSummary]) -> Vec<String> {
    let places = Vec::from_iter(tensors.iter().map(|tensor| place(&tensor.name)));
    let width = places
        .iter()
        .map(|own| own.name.join(".").len())
        .max()
        .unwrap_or(0)
        .min(MOST_VALUE_CHARACTERS);
    let mut layers = BTreeMap::<(String, Option<u64>), BTreeMap<String, usize>>::new();
    for (tensor, Place { list, layer, name }) in tensors.iter().zip(places) {
        let (name, shape) =
            (name.join(".").escape_debug().to_string(), DisplayDims(&tensor.shape).to_string());
        let bits = Size::of_one(tensor).bits_for_each();
        let row = format!("  {name:width$}  {:8}  {shape:16}  {bits:5.2} bits", tensor.type_name);
        *layers.entry((list, layer)).or_default().entry(row).or_default() += 1;
    }
    let mut alike = BTreeMap::<(String, Vec<String>), Vec<u64>>::new();
    for ((list, layer), rows) in layers {
        let rows = rows
            .into_iter()
            .map(|(row, count)| if count > 1 { format!("{row}, {count} times") } else { row });
        alike.entry((list, rows.collect())).or_default().extend(layer);
    }
    let mut groups = Vec::from_iter(alike);
    groups.sort_by_key(|((list, _), layers)| (list.clone(), layers.first().copied()));
    let group = |((list, rows), layers): ((String, Vec<String>), Vec<u64>)| {
        let title = if layers.is_empty() {
            "Tensors:".into()
        } else {
            format!("{} {}:", list.escape_debug(), ranges(&layers))
        };
        [title].into_iter().chain(rows)
    };
    groups.into_iter().flat_map(group).collect()
}

/// Rising numbers, as in `0-2, 5`.
fn ranges(numbers: &[u64]) -> String {
    let runs = numbers.chunk_by(|last, next| next - last == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(", ")
}
