//! The fp8 and NVFP4 formats of NVIDIA's Model Optimizer.

use restride::DataType::{Bf16, F4E2m1, F8E4m3, F16, F32, U8};
use restride::Result;
use serde_json::Value;

use super::parts::{Parts, Weight, bytes};
use super::{Method, Understood};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{GlobalScale, Groups, Matrix, Scaling, ZeroPoints};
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
        if codes.leaf() != "weight" || codes.float_type().is_some() {
            return Ok(None);
        }
        let mut parts = Parts::new(model, codes);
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
        tensor.leaf() == "input_scale" || is_of_cache && tensor.module().ends_with("_proj")
    }
}
