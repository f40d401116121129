//! The formats of compressed-tensors, and transformers' fine-grained fp8, whose tensors are much alike.

mod settings;

use restride::DataType::{Bf16, E8m0, F4E2m1, F8E4m3, F8E5m2, F16, F32, S8, S32, S64, U4, U8};
use restride::Result;

pub(super) use self::settings::CompressedTensors;
use self::settings::Scheme;
use super::Method;
use super::parts::{Parts, Weight, bytes};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{GlobalScale, Groups, Matrix, Scaling, ZeroPoints};
use crate::checkpoint::arithmetic::packing::{INT4_TAG, INT4_ZERO_POINT_TAG};
use crate::checkpoint::loaders::table::{
    BLOCK_SCALE, GLOBAL_SCALE, PACKED, SCALE, SHAPE, ZERO_POINT,
};
use crate::checkpoint::source::{Model, Tensor};

/// The names of a weight's scales. The last two are DeepSeek's and Mistral's own.
const SCALES: [&str; 4] = [SCALE, BLOCK_SCALE, "scale", "qscale_weight"];

impl Method for CompressedTensors {
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>> {
        let has_codes = matches!(codes.data_type(), Some(S8 | F8E4m3 | F8E5m2));
        if !(codes.leaf() == PACKED || codes.leaf() == "weight" && has_codes) {
            return Ok(None);
        }
        let (parts, schemes) = (Parts::new(model, codes), self.schemes_for(codes.module()));
        let mut module = Module { parts, schemes, has_integers: self.has_integers };
        let matrix = module.matrix(codes)?;
        Ok(Some(module.parts.finish(matrix)))
    }

    fn is_accessory(&self, tensor: &Tensor) -> bool {
        self.declares(tensor)
    }

    fn can_decode_some(&self) -> bool {
        true
    }
}

struct Module<'a> {
    parts: Parts<'a>,
    /// The schemes that the configuration may mean for it.
    schemes: Vec<&'a Scheme>,
    has_integers: bool,
}

impl<'a> Module<'a> {
    /// Whether something holds for each of the schemes that it may have.
    fn surely(&self, holds: impl Fn(&Scheme) -> bool) -> bool {
        !self.schemes.is_empty() && self.schemes.iter().all(|scheme| holds(scheme))
    }

    /// A tensor that the module must have if its scheme `needs` it.
    fn part(&mut self, leaf: &str, needs: fn(&Scheme) -> bool) -> Result<Option<&'a Tensor>> {
        match self.surely(needs) {
            true => self.parts.required(leaf).map(Some),
            false => Ok(self.parts.optional(leaf)),
        }
    }

    fn matrix(&mut self, stored: &Tensor) -> Result<Matrix> {
        let Some(scales) = SCALES.iter().find_map(|name| self.parts.optional(name)) else {
            return self.parts.refuse(stored, "has no scales".into());
        };
        let codes = self.codes(stored)?;
        let dims = codes.dims();
        let group = self.group(scales, dims)?;
        let counts = [0, 1].map(|dim| dims[dim].div_ceil(group[dim]));
        let scale_type = match scales.data_type() {
            Some(U8) => E8m0,
            Some(own @ (F32 | F16 | Bf16 | F8E4m3 | E8m0)) => own,
            _ => return self.parts.unexpected(scales, "floats or exponents"),
        };
        let global_scale = match self.parts.optional(GLOBAL_SCALE) {
            Some(divisor) => Some(GlobalScale::Divisor(self.parts.number(divisor)?)),
            None if scale_type == F8E4m3 => {
                return self.parts.refuse(scales, "has no global scale".into());
            }
            None => None,
        };
        // An order that was never worked out is all -1.
        let order = self.part("weight_g_idx", |scheme| scheme.is_reordered)?;
        let order = order.filter(|order| bytes(order).iter().any(|&byte| byte != 0xff));
        let scaling = Scaling {
            groups: [Groups::Runs(group[0]), self.parts.groups(order, dims[1], group[1])?],
            scales: Array::row_major(counts, scale_type, bytes(scales))?,
            global_scale,
            zero_points: self.zero_points(&codes, group, counts)?,
        };
        Ok(Matrix { codes, scaling: Some(scaling) })
    }

    fn codes(&mut self, tensor: &Tensor) -> Result<Array> {
        let shape = self.parts.optional(SHAPE);
        let (&[rows @ (1..), columns @ (1..)], Some(own)) =
            (&tensor.entry.shape[..], tensor.data_type())
        else {
            return self.parts.unexpected(tensor, "a matrix of codes");
        };
        match (tensor.leaf() == PACKED, own) {
            (false, S8) if !self.has_integers => self.parts.unexpected(tensor, "fp8"),
            (false, _) => Array::row_major([rows, columns], own, bytes(tensor)),
            (true, U8) if self.surely(|scheme| !scheme.has_float_codes) => {
                self.parts.unexpected(tensor, "the I32 of packed integers")
            }
            (true, S32) if self.surely(|scheme| scheme.has_float_codes) => {
                self.parts.unexpected(tensor, "the U8 of packed floats")
            }
            (true, U8) => Array::row_major([rows, 2 * columns], F4E2m1, bytes(tensor)),
            (true, S32) => {
                let Some(shape) = shape else {
                    return self.parts.refuse(tensor, format!("has no {SHAPE}"));
                };
                let dims = self.dims(shape)?;
                let fits = |bits: &usize| dims[0] == rows && dims[1].div_ceil(32 / bits) == columns;
                match self.schemes.iter().filter_map(|scheme| scheme.bits).find(fits) {
                    Some(4) => Array::tagged(dims, U4, INT4_TAG, bytes(tensor)),
                    Some(_) => Array::tagged(dims, U8, "aB4b", bytes(tensor)),
                    None => self.parts.unexpected(tensor, &format!("the packed codes of {dims:?}")),
                }
            }
            _ => self.parts.unexpected(tensor, "I32 or U8"),
        }
    }

    fn dims(&self, shape: &Tensor) -> Result<[usize; 2]> {
        if !matches!(shape.data_type(), Some(S64 | S32)) || shape.entry.shape != [2] {
            return self.parts.unexpected(shape, "two integers");
        }
        let bytes = bytes(shape);
        let (rows, columns) = bytes.split_at(bytes.len() / 2);
        Ok([rows, columns].map(|dim| dim.iter().rfold(0, |sum, &x| sum << 8 | usize::from(x))))
    }

    /// The rows and columns that share a scale.
    fn group(&self, scales: &Tensor, dims: [usize; 2]) -> Result<[usize; 2]> {
        let counts = match scales.entry.shape[..] {
            [] => [1, 1],
            [rows] => [rows, 1],
            [rows, columns] => [rows, columns],
            _ => [0, 0],
        };
        let fits = |group: &[usize; 2]| [0, 1].map(|dim| dims[dim].div_ceil(group[dim])) == counts;
        // The shapes alone do not give the size of a group if the last is partial.
        let mut declared = self.schemes.iter().filter_map(|scheme| scheme.group).filter(fits);
        let row_or_tensor = [[1, dims[1]], dims].into_iter().find(fits);
        let row_or_tensor = row_or_tensor.filter(|_| !self.surely(|scheme| scheme.group.is_some()));
        let Some(group) = declared.next().or(row_or_tensor) else {
            return self.parts.unexpected(scales, &format!("the config's scales for {dims:?}"));
        };
        let covered = |group: [usize; 2]| [0, 1].map(|dim| group[dim].min(dims[dim]));
        match declared.find(|&other| covered(other) != covered(group)) {
            Some(other) => {
                let problem = format!("fits the config's groups of both {group:?} and {other:?}");
                self.parts.refuse_with(scales, problem, "name its module in one group's targets")
            }
            None => Ok(group),
        }
    }

    fn zero_points(
        &mut self,
        codes: &Array,
        group: [usize; 2],
        counts: [usize; 2],
    ) -> Result<ZeroPoints> {
        // Packed integers are stored without a sign, from their least on.
        let code_type = codes.data_type();
        let middle = u8::from(matches!(code_type, U4 | U8)) << (code_type.bits() - 1);
        let Some(tensor) = self.part(ZERO_POINT, |scheme| scheme.has_zero_points)? else {
            return Ok(ZeroPoints::Same(middle.into()));
        };
        let (stored_type, tag, bias) = match (tensor.data_type(), code_type) {
            (Some(S32), U4) if group[0] == 1 => (U4, INT4_ZERO_POINT_TAG, 0),
            (Some(S32), U8) if group[0] == 1 => (U8, "Ab4a", 0),
            (Some(S8), S8) => (S8, "ab", 0),
            (Some(S8), U4 | U8) => (U8, "ab", middle),
            _ if code_type.is_float() && bytes(tensor).iter().all(|&byte| byte == 0) => {
                return Ok(ZeroPoints::Same(0));
            }
            _ => return self.parts.unexpected(tensor, "zero points for these codes"),
        };
        let stored = Array::tagged(counts, stored_type, tag, bytes(tensor))?;
        let is_transposed = matches!(tensor.entry.shape[..], [_, across] if across != counts[1]);
        if stored.desc.size_in_bytes() != stored.bytes.len() || is_transposed {
            return self.parts.unexpected(tensor, &format!("the zero points of {counts:?} groups"));
        }
        Ok(ZeroPoints::Own { stored, bias })
    }
}
