//! The fp8 and NVFP4 formats of NVIDIA's Model Optimizer.

use restride::DataType::{Bf16, F4E2m1, F8E4m3, F16, F32, U8};
use restride::Result;
use serde_json::Value;

use super::parts::{Parts, Weight, bytes};
use super::{Method, Understood};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{GlobalScale, Groups, Matrix, Scaling, ZeroPoints};
use crate::checkpoint::loaders::table::{MERGED_DOWN, MERGED_GATE_AND_UP};
use crate::checkpoint::source::{Model, Tensor};

/// Its other algorithms store integers, or move factors from the weights to the activations.
const ALGORITHMS: [&str; 5] =
    ["FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4", "W4A16_NVFP4"];
const FP8_BLOCK_SIDE: usize = 128;
const NVFP4_GROUP_SIZE: usize = 16;

/// Among those algorithms, each weight's types and shapes tell which it has.
pub(super) struct ModelOpt;

impl ModelOpt {
    pub(super) fn new(settings: &Value) -> Understood<Self> {
        let each = match settings["quantized_layers"].as_object() {
            Some(layers) if settings["quant_algo"] == "MIXED_PRECISION" => {
                layers.values().collect()
            }
            _ => vec![settings],
        };
        for algorithm in each.into_iter().map(|own| &own["quant_algo"]) {
            if !ALGORITHMS.iter().any(|known| algorithm == known) {
                return Err(format!("the quant_algo {algorithm}"));
            }
        }
        Ok(Self)
    }
}

impl Method for ModelOpt {
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>> {
        let is_merged = [MERGED_GATE_AND_UP, MERGED_DOWN].contains(&codes.leaf());
        if codes.float_type().is_some() || !(is_merged || codes.leaf() == "weight") {
            return Ok(None);
        }
        let mut parts = Parts::new(model, codes);
        if is_merged {
            return merged_experts(parts, codes).map(Some);
        } else if let Some(factors) = parts.optional("pre_quant_scale") {
            let problem = "scales the inputs, which the configuration's quant_algo does not do";
            return parts.refuse(factors, problem.into());
        }
        let ([rows, bytes_in_a_row], stored_type) = parts.matrix(codes, &[F8E4m3, U8])?;
        let scales = parts.required("weight_scale")?;
        let (code_type, columns) = match stored_type {
            U8 => (F4E2m1, 2 * bytes_in_a_row),
            _ => (F8E4m3, bytes_in_a_row),
        };
        let dims = [rows, columns];
        let counts = |group: [usize; 2]| [0, 1].map(|dim| dims[dim].div_ceil(group[dim]));
        let (group, scale_type, global_scale) = if code_type == F4E2m1 {
            let (group, global) = ([1, NVFP4_GROUP_SIZE], parts.required("weight_scale_2")?);
            let scale_type = parts.check(scales, &counts(group), &[F8E4m3])?;
            (group, scale_type, Some(GlobalScale::Factor(parts.number(global)?)))
        } else {
            let blocks = counts([FP8_BLOCK_SIDE; 2]);
            let group = match scales.entry.shape[..] {
                [] | [1] => dims,
                [own] | [own, 1] if own == rows => [1, columns],
                [down, 1, across, 1] | [down, across] if [down, across] == blocks => {
                    [FP8_BLOCK_SIDE; 2]
                }
                _ => {
                    return parts.unexpected(
                        scales,
                        &format!("the scales of {dims:?}, its rows or its blocks"),
                    );
                }
            };
            (group, parts.check(scales, &scales.entry.shape, &[F32, F16, Bf16])?, None)
        };
        let scaling = Scaling {
            groups: group.map(Groups::Runs),
            scales: Array::row_major(counts(group), scale_type, bytes(scales))?,
            global_scale,
            zero_points: ZeroPoints::Same(0),
        };
        let codes = Array::row_major(dims, code_type, bytes(codes))?;
        Ok(Some(parts.finish(Matrix { codes, scaling: Some(scaling) })))
    }

    fn is_accessory(&self, tensor: &Tensor) -> bool {
        let is_of_cache =
            ["q_scale", "k_scale", "v_scale", "k_bias", "v_bias"].contains(&tensor.leaf());
        tensor.leaf().ends_with("input_scale") || is_of_cache && tensor.module().ends_with("_proj")
    }
}

/// One weight of all of a layer's experts, as Llama 4 and gpt-oss have it. Codes and scales have a row for each input.
fn merged_experts(mut parts: Parts<'_>, codes: &Tensor) -> Result<Weight> {
    let (
        &[experts @ (1..), stored_rows @ (1..), outputs @ (1..)],
        Some(stored_type @ (F8E4m3 | U8)),
    ) = (&codes.entry.shape[..], codes.data_type())
    else {
        return parts.unexpected(codes, "f8_e4m3 or u8 [experts, inputs, outputs]");
    };
    let (is_nvfp4, leaf) = (stored_type == U8, codes.leaf());
    let inputs = if is_nvfp4 { 2 * stored_rows } else { stored_rows };
    let scales = parts.required(&format!("{leaf}_weight_scale"))?;
    let (group, scale_type, global_scale) = if is_nvfp4 {
        let global = parts.required(&format!("{leaf}_weight_scale_2"))?;
        let shape = [experts, inputs.div_ceil(NVFP4_GROUP_SIZE), outputs];
        let global_scale = GlobalScale::Factor(parts.number(global)?);
        ([NVFP4_GROUP_SIZE, 1], parts.check(scales, &shape, &[F8E4m3])?, Some(global_scale))
    } else {
        let group = match scales.entry.shape[..] {
            [] | [1] => [inputs, outputs],
            [down, across] | [down, 1, across] if [down, across] == [experts, outputs] => {
                [inputs, 1]
            }
            _ => {
                return parts
                    .unexpected(scales, "one scale, or one for each output of each expert");
            }
        };
        (group, parts.check(scales, &scales.entry.shape, &[F32, F16, Bf16])?, None)
    };
    let matrix = |expert: usize| {
        let own_share = |tensor: &Tensor| {
            let (all, is_shared) = (bytes(tensor), tensor.element_count() == 1);
            let len = all.len() / experts;
            if is_shared { all } else { all.slice(expert * len..(expert + 1) * len) }
        };
        let counts = [inputs.div_ceil(group[0]), outputs / group[1]];
        let scaling = Scaling {
            groups: group.map(Groups::Runs),
            scales: Array::row_major(counts, scale_type, own_share(scales))?,
            global_scale,
            zero_points: ZeroPoints::Same(0),
        };
        // A byte of NVFP4 has two inputs of one output.
        let (code_type, tag) = if is_nvfp4 { (F4E2m1, "Ab2a") } else { (F8E4m3, "ab") };
        let codes = Array::tagged([inputs, outputs], code_type, tag, own_share(codes))?;
        Ok(Matrix { codes, scaling: Some(scaling) })
    };
    let matrices = (0..experts).map(matrix).collect::<Result<_>>()?;
    Ok(parts.finish_as(codes.name().to_owned(), vec![experts, inputs, outputs], matrices))
}
