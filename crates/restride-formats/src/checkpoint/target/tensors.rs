//! The tensors that a quantized weight becomes.

use restride::DataType::{E8m0, F4E2m1, U4};
use restride::Result;
use safetensors::Dtype;

use crate::checkpoint::arithmetic::packing::Packing;
use crate::checkpoint::format::Offsets;
use crate::checkpoint::loaders::table::{
    BLOCK_SCALE, GLOBAL_SCALE, GPT_OSS_CODES, GPT_OSS_SCALES, PACKED, SCALE, SHAPE, ZERO_POINT,
};
use crate::checkpoint::recipe::Container;
use crate::checkpoint::source::{Sheet, Tensor};
use crate::safetensors::{Entry, dtype};

/// The matrices of a weight, each with a row for each output.
pub(crate) fn sheets(container: Container, weight: &Tensor) -> Result<Vec<Sheet>> {
    match container {
        Container::GptOss => weight.sheets()?.iter().map(Sheet::transposed).collect(),
        Container::CompressedTensors | Container::FineGrainedFp8 => weight.sheets(),
    }
}

/// The codes, the scales and any zero points, and then the tensor of [`last_bytes`] if there is one.
pub(crate) fn entries(container: Container, packing: &Packing, weight: &Tensor) -> Vec<Entry> {
    let Packing { coding, group, scale_type, .. } = *packing;
    // Loaders read exponents as plain bytes.
    let scale_dtype = dtype(scale_type).filter(|_| scale_type != E8m0).unwrap_or(Dtype::U8);
    if let [experts, columns, rows] = weight.entry.shape[..] {
        let entry = |ending, shape| Entry {
            name: format!("{}{ending}", weight.name()),
            dtype: Dtype::U8,
            shape,
        };
        let scales = vec![experts, rows, columns / group[1]];
        return vec![
            entry(GPT_OSS_CODES, [&scales[..], &[group[1] / 2]].concat()),
            entry(GPT_OSS_SCALES, scales),
        ];
    }
    let entry = |leaf: &str, dtype, shape: &[usize]| Entry {
        name: format!("{}.{leaf}", weight.module()),
        dtype,
        shape: shape.into(),
    };
    let [rows, columns] = weight.weight_dims().unwrap_or_default();
    let counts = [rows / group[0], columns / group[1]];
    let codes = match coding.codes {
        U4 => entry(PACKED, Dtype::I32, &[rows, columns.div_ceil(8)]),
        F4E2m1 => entry(PACKED, Dtype::U8, &[rows, columns / 2]),
        own => entry(
            "weight",
            dtype(own).expect("safetensors has each type of 8 bits"),
            &[rows, columns],
        ),
    };
    let scales = if container == Container::FineGrainedFp8 { BLOCK_SCALE } else { SCALE };
    let mut all = vec![codes, entry(scales, scale_dtype, &counts)];
    if coding.offsets == Offsets::Own {
        all.push(entry(ZERO_POINT, Dtype::I32, &[rows.div_ceil(8), counts[1]]));
    }
    all.extend((coding.codes == U4).then(|| entry(SHAPE, Dtype::I64, &[2])));
    all.extend(coding.has_global_scale.then(|| entry(GLOBAL_SCALE, Dtype::F32, &[1])));
    all
}

/// The bytes of a weight's shape or of its global scale, if its scheme stores one of those.
pub(crate) fn last_bytes(
    packing: &Packing,
    weight: &Tensor,
    divisor: Option<f32>,
) -> Option<Vec<u8>> {
    let shape = || weight.entry.shape.iter().flat_map(|&dim| (dim as u64).to_le_bytes()).collect();
    divisor.map(|own| own.to_le_bytes().into()).or((packing.coding.codes == U4).then(shape))
}
