//! Another GGUF file as the source. Its keys and its tensors' names stay.

use std::path::Path;

use restride::Result;

use super::Contents;
use super::weight::{Change, Part, Values, Weight};
use crate::checkpoint::loaders::gguf_architectures::{ARCHITECTURES, has_tensor};
use crate::file::invalid;
use crate::gguf::{File, Record, Tensor};

/// Published models have up to 512.
const MOST_EXPERTS: usize = 4096;

pub(super) fn read(path: &Path) -> Result<Contents> {
    let mut file = File::open(path)?;
    // Which tensors may be quantized depends on the architecture.
    let architecture = file.text("general.architecture").unwrap_or_default();
    if !ARCHITECTURES.iter().any(|known| known.name == architecture) {
        let mut names = Vec::from_iter(ARCHITECTURES.iter().map(|known| known.name));
        names.dedup();
        let fix = format!("use llama-quantize, or a model of {}", names.join(", "));
        return Err(invalid(
            path,
            format!("has the architecture {architecture:?}, which restride does not know"),
            fix,
        ));
    } else if file.tensors.is_empty() {
        return Err(invalid(path, "has no tensors", "name a model's file"));
    }
    for Tensor { record: Record { name, shape, .. }, .. } in &file.tensors {
        let experts =
            shape.iter().rev().skip(2).fold(1usize, |all, &size| all.saturating_mul(size));
        if !has_tensor(architecture, name) {
            let problem =
                format!("has the tensor {name:?}, which restride does not know in {architecture}");
            return Err(invalid(path, problem, "use llama-quantize"));
        } else if experts > MOST_EXPERTS {
            let problem =
                format!("has {experts} experts in {name}, and the limit is {MOST_EXPERTS}");
            return Err(invalid(path, problem, "make or download it again"));
        }
    }
    // These describe how the old tensors were made.
    file.keys.retain(|key, _| !key.starts_with("quantize."));
    Ok(Contents {
        stored_bytes: file.tensors.iter().map(|tensor| tensor.bytes.len() as u64).sum(),
        weights: file.tensors.into_iter().map(|tensor| weight(path, tensor)).collect(),
        keys: file.keys,
        files: file.paths,
        dropped_tensors: Vec::new(),
    })
}

fn weight(path: &Path, Tensor { record, bytes }: Tensor) -> Weight {
    let dims = match record.shape[..] {
        [.., rows, columns] => [rows, columns],
        _ => [record.element_count() / record.ty.elements, record.ty.elements],
    };
    let Record { name, shape, ty } = record;
    let len = ty.bytes_for(dims[0] * dims[1]).max(1);
    let part = |start| Part {
        name: name.clone(),
        file: path.display().to_string(),
        values: Values::Stored { ty, dims, bytes: bytes.slice(start..start + len) },
    };
    let parts = (0..bytes.len()).step_by(len).map(part).collect();
    Weight { name, shape, parts, own_type: ty, change: Change::None }
}
