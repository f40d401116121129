//! Finds a quantized weight among a model's tensors, and checks that its parts agree.

use restride::DataType::{
    self, Bf16, E8m0, F4E2m1, F8E4m3, F8E5m2, F16, F32, S8, S32, S64, U4, U8,
};
use restride::Result;

use super::quantization::{Quantization, Scheme};
use super::{Model, Tensor};
use crate::checkpoint::matrix::{Matrix, Rows, Scaling};
use crate::checkpoint::packing::{self, BLOCK_SCALE, GLOBAL_SCALE, INT4_TAG, PACKED, SCALE, SHAPE};

const ZERO_POINT: &str = "weight_zero_point";
/// The names of a weight's scales. The last two are DeepSeek's and Mistral's own.
const SCALES: [&str; 4] = [SCALE, BLOCK_SCALE, "scale", "qscale_weight"];
const FIX: &str = "save the model again with the library that made it";

pub(crate) struct QuantizedWeight<'a> {
    pub(crate) dims: [usize; 2],
    /// The tensors that it is stored in, with the codes first.
    pub(crate) tensors: Vec<&'a Tensor>,
    rows: Rows<'a>,
    group: [usize; 2],
    scales: Rows<'a>,
    zero_points: Option<Rows<'a>>,
    global_scale: Option<&'a [u8]>,
}

struct Parts<'a, 'b> {
    model: &'a Model,
    module: &'b str,
    has_integers: bool,
    /// The schemes that the configuration may mean for this module.
    schemes: Vec<&'b Scheme>,
}

impl<'a> QuantizedWeight<'a> {
    /// Gives nothing unless `codes` is the main tensor of a quantized weight.
    pub(crate) fn find(
        model: &'a Model,
        codes: &'a Tensor,
        quantization: &Quantization,
    ) -> Result<Option<Self>> {
        let is_packed = codes.leaf() == PACKED;
        let has_codes = matches!(codes.data_type(), Some(S8 | F8E4m3 | F8E5m2));
        if !(is_packed || codes.leaf() == "weight" && has_codes) {
            return Ok(None);
        }
        let module = codes.module();
        let schemes = quantization.schemes_for(module);
        let parts = Parts { model, module, has_integers: quantization.has_integers, schemes };
        if let Some(order) = parts.get("weight_g_idx").or(parts.get("weight").filter(|_| is_packed))
        {
            let problem = format!("stands beside {}, which cannot be decoded so", codes.entry.name);
            return Err(model.fault(order, problem, "decode it with the library that made it"));
        }
        let Some(scales) = SCALES.iter().find_map(|name| parts.get(name)) else {
            return Err(model.fault(codes, "has no scales".into(), FIX));
        };
        let (dims, rows) = parts.codes(codes, is_packed)?;
        let (group, counts) = parts.groups(scales, dims)?;
        let scale_type = match scales.data_type() {
            Some(U8) => E8m0,
            Some(own @ (F32 | F16 | Bf16 | F8E4m3 | E8m0)) => own,
            _ => return parts.unexpected(scales, "floats or exponents"),
        };
        let global_scale = match parts.get(GLOBAL_SCALE) {
            Some(scale) if scale.data_type() != Some(F32) || model.bytes(scale).len() != 4 => {
                return parts.unexpected(scale, "one F32");
            }
            None if scale_type == F8E4m3 => {
                return Err(model.fault(scales, "has no global scale".into(), FIX));
            }
            scale => scale.map(|scale| model.bytes(scale)),
        };
        let others = [GLOBAL_SCALE, SHAPE, ZERO_POINT].into_iter().filter_map(|x| parts.get(x));
        Ok(Some(Self {
            tensors: [codes, scales].into_iter().chain(others).collect(),
            zero_points: parts.zero_points(&rows, group, counts)?,
            scales: Rows::plain(scale_type, model.bytes(scales)),
            dims,
            rows,
            group,
            global_scale,
        }))
    }

    pub(crate) fn matrix(&self) -> Result<Matrix<'a>> {
        let (dims, group, codes) = (self.dims, self.group, self.rows.clone());
        let counts = [0, 1].map(|dim| dims[dim].div_ceil(group[dim]));
        let scales = match self.global_scale {
            Some(global) => packing::divided(&self.scales, counts, global)?,
            None => self.scales.clone(),
        };
        let is_shifted = matches!(codes.data_type, U4 | U8);
        let offset = i32::from(is_shifted) << (codes.data_type.bits() - 1);
        let zero_points = self.zero_points.clone();
        Ok(Matrix { dims, codes, scaling: Some(Scaling { group, scales, zero_points, offset }) })
    }
}

impl<'a> Parts<'a, '_> {
    fn get(&self, name: &str) -> Option<&'a Tensor> {
        self.model.get(self.module, name)
    }

    fn unexpected<T>(&self, tensor: &Tensor, expected: &str) -> Result<T> {
        let problem = format!("is {} {:?}, not {expected}", tensor.entry.dtype, tensor.entry.shape);
        Err(self.model.fault(tensor, problem, FIX))
    }

    fn codes(&self, tensor: &'a Tensor, is_packed: bool) -> Result<([usize; 2], Rows<'a>)> {
        let (&[rows @ (1..), columns @ (1..)], Some(own)) =
            (&tensor.entry.shape[..], tensor.data_type())
        else {
            return self.unexpected(tensor, "a matrix of codes");
        };
        let codes = |ty: DataType, tag| Rows { tag, ..Rows::plain(ty, self.model.bytes(tensor)) };
        match (is_packed, own) {
            (false, S8) if !self.has_integers => self.unexpected(tensor, "fp8"),
            (false, _) => Ok(([rows, columns], codes(own, "ab"))),
            (true, U8) => Ok(([rows, 2 * columns], codes(F4E2m1, "ab"))),
            (true, S32) => {
                let dims = self.shape(tensor)?;
                let fits = |bits: &usize| dims[0] == rows && dims[1].div_ceil(32 / bits) == columns;
                match self.schemes.iter().filter_map(|scheme| scheme.bits).find(fits) {
                    Some(4) => Ok((dims, codes(U4, INT4_TAG))),
                    Some(_) => Ok((dims, codes(U8, "aB4b"))),
                    None => self.unexpected(tensor, &format!("the packed codes of {dims:?}")),
                }
            }
            _ => self.unexpected(tensor, "I32 or U8"),
        }
    }

    fn shape(&self, codes: &Tensor) -> Result<[usize; 2]> {
        let shape = self.get(SHAPE);
        let shape = shape.ok_or_else(|| self.model.fault(codes, format!("has no {SHAPE}"), FIX))?;
        if !matches!(shape.data_type(), Some(S64 | S32)) || shape.entry.shape != [2] {
            return self.unexpected(shape, "two integers");
        }
        let bytes = self.model.bytes(shape);
        let (rows, columns) = bytes.split_at(bytes.len() / 2);
        Ok([rows, columns].map(|dim| dim.iter().rfold(0, |sum, &x| sum << 8 | usize::from(x))))
    }

    /// The size of a group, and how many there are.
    fn groups(&self, scales: &Tensor, dims: [usize; 2]) -> Result<([usize; 2], [usize; 2])> {
        let counts = match scales.entry.shape[..] {
            [] => [1, 1],
            [rows] => [rows, 1],
            [rows, columns] => [rows, columns],
            _ => [0, 0],
        };
        let fits = |group: &[usize; 2]| [0, 1].map(|dim| dims[dim].div_ceil(group[dim])) == counts;
        // The shapes alone do not give the size of a group if the last is partial.
        let mut declared = self.schemes.iter().filter_map(|scheme| scheme.group).filter(fits);
        let Some(group) = declared.next().or([[1, dims[1]], dims].into_iter().find(fits)) else {
            return self.unexpected(scales, &format!("the config's scales for {dims:?}"));
        };
        let covered = |group: [usize; 2]| [0, 1].map(|dim| group[dim].min(dims[dim]));
        match declared.find(|&other| covered(other) != covered(group)) {
            Some(other) => {
                let problem = format!("fits the config's groups of both {group:?} and {other:?}");
                Err(self.model.fault(scales, problem, "name its module in one group's targets"))
            }
            None => Ok((group, counts)),
        }
    }

    fn zero_points(
        &self,
        codes: &Rows<'_>,
        group: [usize; 2],
        counts: [usize; 2],
    ) -> Result<Option<Rows<'a>>> {
        let Some(tensor) = self.get(ZERO_POINT) else { return Ok(None) };
        let bytes = self.model.bytes(tensor);
        let rows = match (tensor.data_type(), codes.data_type) {
            (Some(S32), U4) if group[0] == 1 => Rows { tag: "Ab8a", ..Rows::plain(U4, bytes) },
            (Some(S32), U8) if group[0] == 1 => Rows { tag: "Ab4a", ..Rows::plain(U8, bytes) },
            (Some(S8), S8) => Rows::plain(S8, bytes),
            (Some(S8), packed @ (U4 | U8)) => {
                let shifted = bytes.iter().map(|byte| byte.wrapping_add(1 << (packed.bits() - 1)));
                Rows::plain(U8, shifted.collect::<Vec<_>>())
            }
            _ if bytes.iter().all(|&byte| byte == 0) && codes.data_type.is_float() => {
                return Ok(None);
            }
            _ => return self.unexpected(tensor, "zero points for these codes"),
        };
        if rows.desc(counts)?.size_in_bytes() != bytes.len() {
            return self.unexpected(tensor, &format!("the zero points of {counts:?} groups"));
        }
        Ok(Some(rows))
    }
}

/// Whether a tensor looks like codes that mean nothing without scales beside them.
pub(crate) fn looks_like_codes(model: &Model, tensor: &Tensor) -> bool {
    let is_narrow_float = tensor.data_type().is_some_and(|own| own.is_float() && own.bits() <= 8);
    let is_named_so = tensor.leaf().contains("weight") || tensor.leaf().ends_with("_blocks");
    if tensor.float_type().is_some() || !(is_narrow_float || is_named_so) {
        return false;
    }
    let prefix = format!("{}.", tensor.module());
    let after_prefix = model.tensors.range(prefix.clone()..).map(|(name, _)| name);
    let mut neighbours = after_prefix.map_while(|name| name.strip_prefix(&prefix));
    neighbours.any(|name| ["scale", "absmax", "SCB"].iter().any(|word| name.contains(word)))
}
