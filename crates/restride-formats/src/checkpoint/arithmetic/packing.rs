//! Makes the codes and scales of a scheme, either by quantizing floats or by repacking other codes.

use std::ops::Range;

use restride::DataType::{self, Bf16, E8m0, F8E4m3, F16, F32, U4};
use restride::{
    Attributes, ExponentRule, MemoryDesc, Operation, Problem, Result, Role, Scale, Scheme, Search,
    ZeroPoint, bf16,
};

use super::Calculator;
use super::array::{Argument, Array, with_arguments};
use super::matrix::{GlobalScale, Groups, Matrix, Part, Scaling, ZeroPoints};
use crate::checkpoint::format::{Coding, Offsets};

/// Eight codes fill a word, and each row starts a new one.
pub(crate) const INT4_TAG: &str = "aB8b";
/// The zero points of eight rows fill a word.
pub(crate) const INT4_ZERO_POINT_TAG: &str = "Ab8a";
/// The code of 0 in symmetric int4.
const INT4_MIDDLE: i32 = 8;

/// The code of 0 in symmetric 8-bit integers that are packed without a sign.
const UINT8_MIDDLE: i32 = 128;

/// How one weight is stored.
#[derive(Clone)]
pub(crate) struct Packing {
    pub(crate) coding: &'static Coding,
    /// The rows and columns that share a scale.
    pub(crate) group: [usize; 2],
    pub(crate) scale_type: DataType,
    /// These are the coding's, or else the middle of the codes is stored for each group.
    pub(crate) offsets: Offsets,
}

/// How the scales of a weight's groups are chosen.
#[derive(Clone, Copy)]
pub(crate) enum Choosing<'a> {
    /// From each group's largest magnitude or range.
    Plainly,
    BySearch {
        /// One row, with the importance of each column.
        importance: Option<&'a Array>,
    },
}

/// What a weight, or a slab of one, is stored as.
pub(crate) struct Packed<T> {
    pub(crate) codes: T,
    pub(crate) scales: T,
    pub(crate) zero_points: Option<T>,
}

impl<T> Packed<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.codes, &self.scales].into_iter().chain(&self.zero_points)
    }
}

impl Packed<MemoryDesc> {
    /// Runs a quantize, and gives the bytes of its results these layouts.
    pub(super) fn found_by(
        self,
        calculator: &Calculator,
        problem: Problem,
        source: &[u8],
        arguments: &[Argument<'_>],
    ) -> Result<Packed<Array>> {
        let room = |desc: &MemoryDesc| vec![0u8; desc.size_in_bytes()];
        let (mut codes, mut scales) = (room(&self.codes), room(&self.scales));
        let mut zero_points = self.zero_points.as_ref().map(room);
        let binding = calculator.primitive(problem)?.bind([source], [&mut codes]);
        let mut binding = with_arguments(binding, arguments).found_scales(&mut scales);
        if let Some(zero_points) = &mut zero_points {
            binding = binding.found_zero_points(zero_points);
        }
        binding.run(&calculator.engine.stream()?)?;
        let array = |desc, bytes: Vec<u8>| Array { desc, bytes: bytes.into() };
        Ok(Packed {
            codes: array(self.codes, codes),
            scales: array(self.scales, scales),
            zero_points: self.zero_points.zip(zero_points).map(|(desc, bytes)| array(desc, bytes)),
        })
    }
}

impl Packing {
    /// The layouts for a matrix with these dims.
    pub(crate) fn descs(&self, dims: [usize; 2]) -> Result<Packed<MemoryDesc>> {
        let (codes, counts) = (self.coding.codes, [0, 1].map(|dim| dims[dim] / self.group[dim]));
        let zero_points = MemoryDesc::new(&counts, U4, INT4_ZERO_POINT_TAG)?;
        Ok(Packed {
            codes: MemoryDesc::new(&dims, codes, if codes == U4 { INT4_TAG } else { "ab" })?,
            scales: MemoryDesc::row_major(&counts, self.scale_type)?,
            zero_points: (self.coding.offsets == Offsets::Own).then_some(zero_points),
        })
    }

    fn scheme(&self, descs: &Packed<MemoryDesc>) -> Scheme {
        let groups = [(0, self.group[0]), (1, self.group[1])];
        let mut scheme = Scheme::new(Scale::per_group(&groups).layout(&descs.scales));
        scheme.zero_point = match self.offsets {
            Offsets::None => None,
            Offsets::Middle => Some(ZeroPoint::value(INT4_MIDDLE)),
            Offsets::Own => {
                descs.zero_points.as_ref().map(|own| ZeroPoint::per_group(&groups).layout(own))
            }
        };
        if self.coding.has_global_scale {
            (scheme.global_scale, scheme.global_scale_is_given) = (Some(Scale::single()), true);
        }
        // These are compressed-tensors' rules. It gives a group of zeros the epsilon of the scale's type.
        match self.scale_type {
            E8m0 => scheme.exponent_rule = ExponentRule::Even { mantissa_bits: 1 },
            _ if self.coding.compressed_tensors.is_none() => {}
            F8E4m3 => scheme.zero_group_scale = Some(0.125),
            Bf16 => scheme.zero_group_scale = Some(1.0 / 128.0),
            F16 => scheme.zero_group_scale = Some(1.0 / 1024.0),
            _ => scheme.zero_group_scale = Some(f32::EPSILON),
        }
        scheme
    }

    /// `global_scale` multiplies all scales, if the scheme has one.
    pub(crate) fn quantize(
        &self,
        calculator: &Calculator,
        values: &Array,
        choosing: Choosing<'_>,
        global_scale: Option<f32>,
    ) -> Result<Packed<Array>> {
        let mut descs = self.descs(values.dims())?;
        let mut scheme = self.scheme(&descs);
        let global_scale = global_scale.map(f32::to_le_bytes);
        let mut arguments = Vec::from_iter(
            global_scale.iter().map(|bytes| Argument { role: Role::DstGlobalScale, bytes }),
        );
        match choosing {
            Choosing::Plainly => {}
            Choosing::BySearch { importance: None } => scheme.search = Some(Search::new()),
            Choosing::BySearch { importance: Some(Array { desc, bytes }) } => {
                scheme.search = Some(Search::weighted(desc));
                arguments.push(Argument { role: Role::Importance, bytes });
            }
        }
        let operation = Operation::Quantize(Box::new(scheme));
        let problem = Problem::new(operation, vec![values.desc.clone()], vec![descs.codes.clone()]);

        if self.offsets == Offsets::Own {
            return descs.found_by(calculator, problem, &values.bytes, &arguments);
        }
        let middles = descs.zero_points.take().map(|desc| Array {
            bytes: vec![INT4_MIDDLE as u8 * 0x11; desc.size_in_bytes()].into(),
            desc,
        });
        Ok(Packed {
            zero_points: middles,
            ..descs.found_by(calculator, problem, &values.bytes, &arguments)?
        })
    }

    /// The packing that holds a matrix's own codes in this scheme and these groups, if there is one. Its
    /// scales may have another type than this one's.
    pub(crate) fn for_repacking(&self, host: &Calculator, matrix: &Matrix) -> Result<Option<Self>> {
        let Some(scaling) = &matrix.scaling else { return Ok(None) };
        let (dims, own) = (matrix.dims(), scaling.scales.data_type());
        let scale_type = match (self.coding.scales, own) {
            (Some(fixed), _) => fixed,
            (None, F16 | Bf16) => own,
            (None, _) => F32,
        };
        let fits = (matrix.codes.data_type() == self.coding.codes || self.adds_sign_to(matrix))
            && (0..2).all(|dim| scaling.groups[dim].hold_runs_of(self.group[dim], dims[dim]))
            && scaling.global_scale.is_some() == self.coding.has_global_scale
            && [own, F32].contains(&scale_type);
        let needed = match self.offsets {
            _ if !fits => return Ok(None),
            Offsets::Own => return Ok(Some(Self { scale_type, ..self.clone() })),
            Offsets::Middle => INT4_MIDDLE,
            Offsets::None if self.adds_sign_to(matrix) => UINT8_MIDDLE,
            Offsets::None => 0,
        };
        let whole = Part { rows: &(0..dims[0]), columns: dims[1], group: self.group };
        let is_symmetric = match scaling.zero_points_of(host, &whole)? {
            ZeroPoints::Same(value) => value == needed,
            ZeroPoints::Own { stored, .. } => {
                let wide = stored.mapped(host, DataType::S16, Attributes::default(), &[])?;
                let mut all = wide.bytes.as_chunks().0.iter().copied().map(i16::from_le_bytes);
                all.all(|own| i32::from(own) == needed)
            }
        };
        Ok(is_symmetric.then(|| Self { scale_type, ..self.clone() }))
    }

    /// Whether a matrix has 8-bit codes without a sign, and this scheme has them with one.
    fn adds_sign_to(&self, matrix: &Matrix) -> bool {
        matrix.codes.data_type() == DataType::U8 && self.coding.codes == DataType::S8
    }

    /// Some rows of a matrix that this packing is [for](Self::for_repacking).
    pub(crate) fn repack(
        &self,
        host: &Calculator,
        matrix: &Matrix,
        rows: &Range<usize>,
    ) -> Result<Packed<Array>> {
        let scaling = matrix.scaling.as_ref().expect("only codes are repacked");
        let part = Part { rows, columns: matrix.dims()[1], group: self.group };
        let descs = self.descs([rows.len(), part.columns])?;
        let zero_points = |desc: MemoryDesc| match scaling.zero_points_of(host, &part)? {
            ZeroPoints::Own { stored, .. } => stored.reordered(host, desc),
            ZeroPoints::Same(value) => {
                let counts = [desc.dims()[0], desc.dims()[1]];
                let bytes = vec![value as u8; desc.element_count()];
                Array::row_major(counts, DataType::U8, bytes.into())?.reordered(host, desc)
            }
        };
        let (codes, mut attributes) = (matrix.codes.rows(rows)?, Attributes::default());
        attributes.src_zero_point =
            self.adds_sign_to(matrix).then(|| ZeroPoint::value(UINT8_MIDDLE));
        let problem = Problem::reorder(codes.desc, descs.codes, attributes);
        Ok(Packed {
            codes: Array::computed(host, problem, &codes.bytes, &[])?,
            scales: scaling.of_part(host, &scaling.scales, &part)?.reordered(host, descs.scales)?,
            zero_points: descs.zero_points.map(zero_points).transpose()?,
        })
    }

    /// The matrix that a loader will see. It divides the scales by `divisor`.
    pub(crate) fn matrix(&self, packed: Packed<Array>, divisor: Option<f32>) -> Matrix {
        let zero_points = match packed.zero_points {
            Some(stored) => ZeroPoints::Own { stored, bias: 0 },
            None if self.coding.offsets == Offsets::Middle => ZeroPoints::Same(INT4_MIDDLE),
            None => ZeroPoints::Same(0),
        };
        let scaling = Scaling {
            groups: self.group.map(Groups::Runs),
            scales: packed.scales,
            global_scale: divisor.map(GlobalScale::Divisor),
            zero_points,
        };
        Matrix { codes: packed.codes, scaling: Some(scaling) }
    }
}

/// The global scale with which this magnitude is the largest e2m1 code times the largest e4m3 scale.
pub(crate) fn global_scale_for(largest: f32) -> f32 {
    /// `Quantize` takes no smaller one. Weights below it are as good as zeros.
    const LEAST: f32 = 1.0 / (1u128 << 100) as f32;
    let scale = largest / (6.0 * 448.0);
    if scale < LEAST { 1.0 } else { scale }
}

/// The divisor that compressed-tensors stores for a global scale.
///
/// No f32 is a factor's exact reciprocal, and a value that lies half-way between two of bf16 can then round
/// the other way. So this takes the nearest one with which every code and scale decodes to the same bf16.
pub(crate) fn divisor_for(global_scale: GlobalScale) -> f32 {
    let factor = match global_scale {
        GlobalScale::Divisor(divisor) => return divisor,
        GlobalScale::Factor(factor) => factor,
    };
    // Powers of two change no rounding, so the mantissas of e4m3 and of e2m1 stand for all of them.
    let agrees = |divisor: &f32| {
        (8u8..16).map(f32::from).all(|scale| {
            [1.0, 1.5].iter().all(|code| {
                bf16::from_f32(scale * factor * code) == bf16::from_f32(scale / divisor * code)
            })
        })
    };
    let nearest = factor.recip();
    [nearest, nearest.next_up(), nearest.next_down()].into_iter().find(agrees).unwrap_or(nearest)
}
