//! Finds a quantized weight among a model's tensors, and checks that its parts agree.

use restride::DataType::{
    self, Bf16, E8m0, F4E2m1, F8E4m3, F8E5m2, F16, F32, S8, S32, S64, U4, U8,
};
use restride::Result;

use super::config::Quantization;
use super::matrix::{Matrix, Rows, Scaling};
use super::model::{Model, Source};
use super::packing::{self, BLOCK_SCALE, GLOBAL_SCALE, INT4_TAG, PACKED, SCALE, SHAPE};

const ZERO_POINT: &str = "weight_zero_point";
/// The tensors of a quantized weight, beside its codes.
pub(super) const PARAMETERS: [&str; 5] = [SCALE, BLOCK_SCALE, GLOBAL_SCALE, SHAPE, ZERO_POINT];
const FIX: &str = "save the model again with the library that made it";

pub(super) struct Stored<'a> {
    pub(super) dims: [usize; 2],
    rows: Rows<'a>,
    group: [usize; 2],
    scales: Rows<'a>,
    zero_points: Option<Rows<'a>>,
    global_scale: Option<&'a [u8]>,
}

struct Parts<'a, 'b> {
    model: &'a Model,
    module: &'b str,
    quantization: &'b Quantization,
}

impl<'a> Stored<'a> {
    /// Gives nothing if the module's weight is not quantized.
    pub(super) fn find(
        model: &'a Model,
        module: &str,
        quantization: &Quantization,
    ) -> Result<Option<Self>> {
        let parts = Parts { model, module, quantization };
        let Some(codes) = parts.get(PACKED).or(parts.get("weight")) else { return Ok(None) };
        let is_packed = parts.get(PACKED).is_some();
        if !is_packed && !matches!(codes.data_type(), Some(S8 | F8E4m3 | F8E5m2)) {
            return Ok(None);
        }
        if let Some(order) = parts.get("weight_g_idx").or(parts.get("weight").filter(|_| is_packed))
        {
            let problem = format!("stands beside {}, which cannot be decoded so", codes.entry.name);
            return Err(model.fault(order, problem, "decode it with the library that made it"));
        }
        let Some(scales) = parts.get(SCALE).or(parts.get(BLOCK_SCALE)) else {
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
        Ok(Some(Self {
            zero_points: parts.zero_points(&rows, group, counts)?,
            scales: Rows::plain(scale_type, model.bytes(scales)),
            dims,
            rows,
            group,
            global_scale,
        }))
    }

    pub(super) fn matrix(&self) -> Result<Matrix<'a>> {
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
    fn get(&self, name: &str) -> Option<&'a Source> {
        self.model.tensors.get(&format!("{}.{name}", self.module))
    }

    fn unexpected<T>(&self, source: &Source, expected: &str) -> Result<T> {
        let problem = format!("is {} {:?}, not {expected}", source.entry.dtype, source.entry.shape);
        Err(self.model.fault(source, problem, FIX))
    }

    fn codes(&self, source: &'a Source, is_packed: bool) -> Result<([usize; 2], Rows<'a>)> {
        let (&[rows @ (1..), columns @ (1..)], Some(own)) =
            (&source.entry.shape[..], source.data_type())
        else {
            return self.unexpected(source, "a matrix of codes");
        };
        let codes = |ty: DataType, tag| Rows { tag, ..Rows::plain(ty, self.model.bytes(source)) };
        match (is_packed, own) {
            (false, S8) if !self.quantization.has_integers => self.unexpected(source, "fp8"),
            (false, _) => Ok(([rows, columns], codes(own, "ab"))),
            (true, U8) => Ok(([rows, 2 * columns], codes(F4E2m1, "ab"))),
            (true, S32) => {
                let dims = self.shape(source)?;
                let fits =
                    |&&bits: &&usize| dims[0] == rows && dims[1].div_ceil(32 / bits) == columns;
                match self.quantization.bits.iter().find(fits) {
                    Some(4) => Ok((dims, codes(U4, INT4_TAG))),
                    Some(_) => Ok((dims, codes(U8, "aB4b"))),
                    None => self.unexpected(source, &format!("the packed codes of {dims:?}")),
                }
            }
            _ => self.unexpected(source, "I32 or U8"),
        }
    }

    fn shape(&self, codes: &Source) -> Result<[usize; 2]> {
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
    fn groups(&self, scales: &Source, dims: [usize; 2]) -> Result<([usize; 2], [usize; 2])> {
        let counts = match scales.entry.shape[..] {
            [] => [1, 1],
            [rows] => [rows, 1],
            [rows, columns] => [rows, columns],
            _ => [0, 0],
        };
        let fits = |group: &[usize; 2]| [0, 1].map(|dim| dims[dim].div_ceil(group[dim])) == counts;
        // The shapes alone do not give the size of a group if the last is partial.
        let known = self.quantization.groups.iter().copied();
        match known.chain([[1, dims[1]], dims]).find(fits) {
            Some(group) => Ok((group, counts)),
            None => self.unexpected(scales, &format!("the config's scales for {dims:?}")),
        }
    }

    fn zero_points(
        &self,
        codes: &Rows<'_>,
        group: [usize; 2],
        counts: [usize; 2],
    ) -> Result<Option<Rows<'a>>> {
        let Some(source) = self.get(ZERO_POINT) else { return Ok(None) };
        let bytes = self.model.bytes(source);
        let rows = match (source.data_type(), codes.data_type) {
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
            _ => return self.unexpected(source, "zero points for these codes"),
        };
        if rows.desc(counts)?.size_in_bytes() != bytes.len() {
            return self.unexpected(source, &format!("the zero points of {counts:?} groups"));
        }
        Ok(Some(rows))
    }
}
