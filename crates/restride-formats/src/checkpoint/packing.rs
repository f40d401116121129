//! Quantizes a weight into the tensors of a format.

use restride::DataType::{self, Bf16, E8m0, F4E2m1, F8E4m3, F16, F32, S8, U4};
use restride::{
    Binary, Engine, ExponentRule, MemoryDesc, PostOp, Quantize, Reorder, Result, Scale, ZeroPoint,
};
use safetensors::Dtype;

use super::Format;
use super::matrix::{Matrix, Rows, Scaling};
use crate::safetensors::{Entry, dtype};

pub(super) const PACKED: &str = "weight_packed";
pub(super) const SCALE: &str = "weight_scale";
pub(super) const BLOCK_SCALE: &str = "weight_scale_inv";
pub(super) const GLOBAL_SCALE: &str = "weight_global_scale";
pub(super) const SHAPE: &str = "weight_shape";
/// Eight codes fill a word, and each row starts a new one.
pub(super) const INT4_TAG: &str = "aB8b";
pub(super) const INT4_OFFSET: i32 = 8;

/// How one weight is quantized.
pub(super) struct Packing {
    pub(super) format: Format,
    pub(super) dims: [usize; 2],
    /// The rows and columns that share a scale.
    pub(super) group: [usize; 2],
    pub(super) source_type: DataType,
}

/// The bytes of a quantized weight's tensors.
pub(super) struct Packed {
    codes: Vec<u8>,
    scales: Vec<u8>,
    /// The shape or the global scale, where the format has one.
    extra: Vec<u8>,
}

impl Packed {
    /// In the order of [`Packing::entries`].
    pub(super) fn tensors(&self) -> [&[u8]; 3] {
        [&self.codes, &self.scales, &self.extra]
    }
}

impl Packing {
    fn codes<'a>(&self, bytes: &'a [u8]) -> Rows<'a> {
        match self.format {
            Format::Int4 => Rows { tag: INT4_TAG, ..Rows::plain(U4, bytes) },
            Format::Int8 => Rows::plain(S8, bytes),
            Format::Mxfp4 | Format::Nvfp4 => Rows::plain(F4E2m1, bytes),
            _ => Rows::plain(F8E4m3, bytes),
        }
    }

    fn scale_type(&self) -> DataType {
        match self.format {
            Format::Fp8Block => F32,
            Format::Mxfp4 | Format::Mxfp8 => E8m0,
            Format::Nvfp4 => F8E4m3,
            _ => self.source_type,
        }
    }

    fn counts(&self) -> [usize; 2] {
        [0, 1].map(|dim| self.dims[dim] / self.group[dim])
    }

    /// The codes, the scales, and a third tensor in some formats.
    pub(super) fn entries(&self, module: &str) -> Vec<Entry> {
        let entry = |name: &str, dtype, shape: &[usize]| Entry {
            name: format!("{module}.{name}"),
            dtype,
            shape: shape.into(),
        };
        let [rows, columns] = self.dims;
        let codes = match self.format {
            Format::Int4 => entry(PACKED, Dtype::I32, &[rows, columns.div_ceil(8)]),
            Format::Mxfp4 | Format::Nvfp4 => entry(PACKED, Dtype::U8, &[rows, columns / 2]),
            Format::Int8 => entry("weight", Dtype::I8, &self.dims),
            _ => entry("weight", Dtype::F8_E4M3, &self.dims),
        };
        let name = if self.format == Format::Fp8Block { BLOCK_SCALE } else { SCALE };
        let stored = dtype(self.scale_type()).filter(|&dtype| dtype != Dtype::F8_E8M0);
        let extra = match self.format {
            Format::Int4 => Some(entry(SHAPE, Dtype::I64, &[2])),
            Format::Nvfp4 => Some(entry(GLOBAL_SCALE, Dtype::F32, &[1])),
            _ => None,
        };
        let scales = entry(name, stored.unwrap_or(Dtype::U8), &self.counts());
        [codes, scales].into_iter().chain(extra).collect()
    }

    /// `largest` is the magnitude that a global scale has to reach, if the format has one.
    pub(super) fn pack(&self, source: &[u8], largest: f32) -> Result<Packed> {
        let global = global_scale(largest);
        let (engine, dst) = (Engine::cpu(), self.codes(&[]).desc(self.dims)?);
        let layout = MemoryDesc::row_major(&self.counts(), self.scale_type())?;
        let scale = Scale::per_group(&[(0, self.group[0]), (1, self.group[1])]).layout(&layout);
        let src = MemoryDesc::row_major(&self.dims, self.source_type)?;
        let builder = Quantize::builder(&src, &dst, scale);
        // compressed-tensors gives a group of zeros the epsilon of the scale's type.
        let with_epsilon = builder.clone().zero_group_scale(match self.scale_type() {
            F8E4m3 => 0.125,
            Bf16 => 1.0 / 128.0,
            F16 => 1.0 / 1024.0,
            _ => f32::EPSILON,
        });
        let builder = match self.format {
            Format::Fp8Block => builder,
            Format::Mxfp4 | Format::Mxfp8 => {
                builder.exponent_rule(ExponentRule::Even { mantissa_bits: 1 })
            }
            Format::Nvfp4 => with_epsilon.global_scale(Scale::value(global)),
            Format::Int4 => with_epsilon.zero_point(ZeroPoint::value(INT4_OFFSET)),
            _ => with_epsilon,
        };
        let [mut codes, mut scales] = [dst, layout].map(|desc| vec![0; desc.size_in_bytes()]);
        builder.build(&engine)?.bind(source, &mut codes, &mut scales).run(&engine.stream()?)?;
        let extra = match self.format {
            Format::Int4 => self.dims.iter().flat_map(|&dim| (dim as u64).to_le_bytes()).collect(),
            Format::Nvfp4 => global.recip().to_le_bytes().into(),
            _ => Vec::new(),
        };
        Ok(Packed { codes, scales, extra })
    }

    /// The weight as a loader will see it.
    pub(super) fn matrix<'a>(&self, packed: &'a Packed) -> Result<Matrix<'a>> {
        let mut scales = Rows::plain(self.scale_type(), &packed.scales);
        if self.format == Format::Nvfp4 {
            scales = divided(&scales, self.counts(), &packed.extra)?;
        }
        let offset = if self.format == Format::Int4 { INT4_OFFSET } else { 0 };
        let scaling = Some(Scaling { group: self.group, scales, zero_points: None, offset });
        Ok(Matrix { dims: self.dims, codes: self.codes(&packed.codes), scaling })
    }
}

/// The global scale with which this magnitude is the largest e2m1 code times the largest e4m3 scale.
fn global_scale(largest: f32) -> f32 {
    /// `Quantize` takes no smaller one. Weights below it are as good as zeros.
    const LEAST: f32 = 1.0 / (1u128 << 100) as f32;
    let scale = largest / (6.0 * 448.0);
    if scale < LEAST { 1.0 } else { scale }
}

/// Scales over the f32 in `global`. A product with its reciprocal would round in another way.
pub(super) fn divided(scales: &Rows<'_>, dims: [usize; 2], global: &[u8]) -> Result<Rows<'static>> {
    let (engine, dst) = (Engine::cpu(), MemoryDesc::row_major(&dims, F32)?);
    let mut bytes = vec![0; dst.size_in_bytes()];
    Reorder::builder(&scales.desc(dims)?, &dst)
        .post_op(PostOp::Binary(Binary::Div, MemoryDesc::row_major(&[1, 1], F32)?))
        .build(&engine)?
        .bind(&scales.bytes[..], &mut bytes)
        .operand(0, global)
        .run(&engine.stream()?)?;
    Ok(Rows::plain(F32, bytes))
}
