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
    storage: ZeroPointStorage,
    is_symmetric: bool,
}

/// How the stored zero points differ from the true ones.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ZeroPointStorage {
    /// They do not, in the second format.
    AsTheyAre,
    /// In the first format each is 1 less, within its own bits.
    LessOne,
    /// GPTQModel subtracts those ones from whole words, so a zero point of 0 borrows from the next.
    LessOneWithBorrows,
}

impl ZeroPointStorage {
    /// `descriptions` are the configuration's settings and the library's own file.
    fn of(descriptions: [&Value; 2]) -> Understood<Self> {
        let named = descriptions.iter().flat_map(|own| [&own["checkpoint_format"], &own["format"]]);
        let mut formats = Vec::from_iter(named.filter(|format| !format.is_null()));
        formats.dedup();
        let is_by_gptqmodel = descriptions
            .iter()
            .any(|own| own["meta"]["quantizer"].to_string().contains("gptqmodel"));
        let first = if is_by_gptqmodel { Self::LessOneWithBorrows } else { Self::LessOne };
        match formats[..] {
            _ if descriptions[0]["is_marlin_format"] == true => {
                Err("the GPTQ format \"marlin\"".into())
            }
            [] => Ok(first),
            [format] if format == "gptq" => Ok(first),
            [format] if format == "gptq_v2" => Ok(Self::AsTheyAre),
            [format] => Err(format!("the GPTQ format {format}")),
            [one, other, ..] => Err(format!("both the GPTQ formats {one} and {other}")),
        }
    }
}

impl Gptq {
    /// `own_file` is what the library's own file has, if there is one.
    pub(super) fn new(settings: &Value, own_file: &Value) -> Understood<Self> {
        let code_type = match settings["bits"].as_u64() {
            Some(4) => U4,
            Some(8) => U8,
            _ => return Err(format!("weights of {} bits", settings["bits"])),
        };
        let storage = ZeroPointStorage::of([settings, own_file])?;
        let group_size = match &settings["group_size"] {
            value if value == -1 => None,
            value => Some(size(value).ok_or_else(|| format!("the group size {value}"))?),
        };
        let is_reordered = settings["desc_act"] == true && group_size.is_some();
        let is_symmetric = settings["sym"] == true;
        Ok(Self { code_type, group_size, is_reordered, storage, is_symmetric })
    }

    /// `dims` count the rows and their groups.
    fn zero_points(
        &self,
        parts: &Parts<'_>,
        tensor: &Tensor,
        dims: [usize; 2],
    ) -> Result<ZeroPoints> {
        let (bits, stored) = (self.code_type.bits(), bytes(tensor));
        let words = || stored.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        // These words have 1, and the middle code, for each zero point.
        let ones = u32::MAX / ((1 << bits) - 1);
        let middles = ones << (bits - 1);
        let bias = u8::from(self.storage != ZeroPointStorage::AsTheyAre);

        let in_other_format = if bias == 1 { middles } else { middles - ones };
        if self.is_symmetric && words().all(|word| word == in_other_format) {
            let problem = "has the zero points of another GPTQ format than the configuration names";
            let fix = "set its checkpoint_format to \"gptq\" or \"gptq_v2\", whichever it is not";
            return parts.refuse_with(tensor, problem.into(), fix);
        }
        let array =
            |bytes| Array::tagged(dims, self.code_type, &format!("bA{}a", 32 / bits), bytes);
        // A borrow is rare, and only a tensor that has one needs a copy in memory.
        let has_borrow = |word: u32| (word.wrapping_add(ones) ^ word) & ones != ones;
        if self.storage == ZeroPointStorage::LessOneWithBorrows && words().any(has_borrow) {
            let restored = words().flat_map(|word| word.wrapping_add(ones).to_le_bytes());
            return Ok(ZeroPoints::Own { stored: array(restored.collect())?, bias: 0 });
        }
        Ok(ZeroPoints::Own { stored: array(stored.clone())?, bias })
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
        let scaling = Scaling {
            groups: [Groups::Runs(1), parts.groups(order, columns, size)?],
            scales: Array::tagged([rows, count], scale_type, "ba", bytes(scales))?,
            global_scale: None,
            zero_points: self.zero_points(&parts, zero_points, [rows, count])?,
        };
        let tag = format!("Ba{in_a_word}b");
        let codes = Array::tagged([rows, columns], self.code_type, &tag, bytes(codes))?;
        Ok(Some(parts.finish(Matrix { codes, scaling: Some(scaling) })))
    }
}
