//! AutoAWQ's GEMM format: 4-bit codes with a row for each input, and eight outputs in a word.

use restride::DataType::{Bf16, F16, F32, S32, U4};
use restride::{Block, MemoryDesc, Result};
use serde_json::Value;

use super::parts::{Parts, Weight, bytes};
use super::{Method, Understood, size};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{Groups, Matrix, Scaling, ZeroPoints};
use crate::checkpoint::source::{Model, Tensor};

pub(super) struct Awq {
    /// Without one, a group is a whole row.
    group_size: Option<usize>,
}

impl Awq {
    /// AutoAWQ's own file has other names for two of the settings than transformers' configuration.
    pub(super) fn new(settings: &Value) -> Understood<Self> {
        let either = |key: &str, own: &str| settings.get(key).or(settings.get(own));
        let is = |key: &str, known: &[&str]| match &settings[key] {
            Value::Null => Ok(()),
            Value::String(text) if known.contains(&text.to_ascii_lowercase().as_str()) => Ok(()),
            other => Err(format!("the AWQ {key} {other}")),
        };
        is("version", &["gemm"])?;
        is("format", &["gemm"])?;
        if settings["backend"] == "llm-awq" {
            return Err("the AWQ backend \"llm-awq\"".into());
        } else if settings["zero_point"] == false {
            return Err("AWQ without zero points".into());
        } else if let Some(bits) = either("bits", "w_bit").filter(|&bits| bits != 4) {
            return Err(format!("weights of {bits} bits"));
        }
        match either("group_size", "q_group_size") {
            Some(value) if value == -1 => Ok(Self { group_size: None }),
            Some(value) if size(value).is_some() => Ok(Self { group_size: size(value) }),
            other => Err(format!("the group size {}", other.unwrap_or(&Value::Null))),
        }
    }
}

/// The codes or the zero points, with a row for each output. The nibbles of a word hold its outputs 0, 2, 4,
/// 6, 1, 3, 5 and 7.
fn interleaved(tensor: &Tensor, dims: [usize; 2]) -> Result<Array> {
    let blocks = [
        Block { dim: 0, size: 2, stride: 4 },
        Block { dim: 0, size: 4, stride: 1 },
        Block { dim: 0, size: dims[0] / 8, stride: 8 },
        Block { dim: 1, size: dims[1], stride: dims[0] as isize },
    ];
    Ok(Array { desc: MemoryDesc::with_blocks(&dims, U4, &blocks, 0)?, bytes: bytes(tensor) })
}

impl Method for Awq {
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>> {
        let mut parts = Parts::new(model, codes);
        if codes.leaf() == "scales" && model.get(codes.module(), "qweight").is_none() {
            let problem =
                "divides an activation, which no loader does in a model of another format";
            return Err(model.fault(codes, problem.into(), "start from the unquantized model"));
        } else if codes.leaf() != "qweight" {
            return Ok(None);
        }
        let ([columns, words], _) = parts.matrix(codes, &[S32])?;
        let (rows, size) = (8 * words, self.group_size.unwrap_or(columns));
        let count = columns.div_ceil(size);
        let (scales, zero_points) = (parts.required("scales")?, parts.required("qzeros")?);
        let scale_type = parts.check(scales, &[count, rows], &[F16, Bf16, F32])?;
        parts.check(zero_points, &[count, words], &[S32])?;
        let scaling = Scaling {
            groups: [1, size].map(Groups::Runs),
            scales: Array::tagged([rows, count], scale_type, "ba", bytes(scales))?,
            global_scale: None,
            zero_points: ZeroPoints::Own {
                stored: interleaved(zero_points, [rows, count])?,
                bias: 0,
            },
        };
        let matrix = Matrix { codes: interleaved(codes, [rows, columns])?, scaling: Some(scaling) };
        Ok(Some(parts.finish(matrix)))
    }
}
