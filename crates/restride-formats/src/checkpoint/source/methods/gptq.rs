//! GPTQ's format: codes of 4 or 8 bits with a word for several inputs of each output, and groups in any order.

use restride::DataType::{self, Bf16, F16, F32, S32, U4, U8};
use restride::Result;
use serde_json::Value;

use super::parts::{Parts, Weight, bytes};
use super::{Method, Understood, size};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{Groups, Matrix, Scaling, ZeroPoints};
use crate::checkpoint::source::{Model, Tensor};

pub(super) struct Gptq {
    code_type: DataType,
    /// Without one, a group is a whole row.
    group_size: Option<usize>,
    /// Whether the groups were formed in the order of the activations, so that only `g_idx` tells them.
    is_reordered: bool,
    /// The first format stores each zero point less 1.
    zero_point_bias: u8,
}

impl Gptq {
    pub(super) fn new(settings: &Value) -> Understood<Self> {
        let code_type = match settings["bits"].as_u64() {
            Some(4) => U4,
            Some(8) => U8,
            _ => return Err(format!("weights of {} bits", settings["bits"])),
        };
        let formats = ["checkpoint_format", "format"].map(|key| &settings[key]);
        let zero_point_bias = match formats.into_iter().find(|format| !format.is_null()) {
            _ if settings["is_marlin_format"] == true => {
                return Err("the GPTQ format \"marlin\"".into());
            }
            None => 1,
            Some(format) if format == "gptq" => 1,
            Some(format) if format == "gptq_v2" => 0,
            Some(format) => return Err(format!("the GPTQ format {format}")),
        };
        let group_size = match &settings["group_size"] {
            value if value == -1 => None,
            value => Some(size(value).ok_or_else(|| format!("the group size {value}"))?),
        };
        let is_reordered = settings["desc_act"] == true && group_size.is_some();
        Ok(Self { code_type, group_size, is_reordered, zero_point_bias })
    }
}

impl Method for Gptq {
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>> {
        if codes.leaf() != "qweight" {
            return Ok(None);
        }
        let (mut parts, in_a_word) =
            (Parts::new(model, codes), 32 / self.code_type.bits() as usize);
        let ([words, rows], _) = parts.matrix(codes, &[S32])?;
        let columns = words * in_a_word;
        let size = self.group_size.unwrap_or(columns);
        let count = columns.div_ceil(size);
        let (scales, zero_points) = (parts.required("scales")?, parts.required("qzeros")?);
        let scale_type = parts.check(scales, &[count, rows], &[F16, Bf16, F32])?;
        parts.check(zero_points, &[count, rows.div_ceil(in_a_word)], &[S32])?;
        let order = match self.is_reordered {
            true => Some(parts.required("g_idx")?),
            false => parts.optional("g_idx"),
        };
        let tag = format!("bA{in_a_word}a");
        let stored = Array::tagged([rows, count], self.code_type, &tag, bytes(zero_points))?;
        let scaling = Scaling {
            groups: [Groups::Runs(1), parts.groups(order, columns, size)?],
            scales: Array::tagged([rows, count], scale_type, "ba", bytes(scales))?,
            global_scale: None,
            zero_points: ZeroPoints::Own { stored, bias: self.zero_point_bias },
        };
        let tag = format!("Ba{in_a_word}b");
        let codes = Array::tagged([rows, columns], self.code_type, &tag, bytes(codes))?;
        Ok(Some(parts.finish(Matrix { codes, scaling: Some(scaling) })))
    }
}
