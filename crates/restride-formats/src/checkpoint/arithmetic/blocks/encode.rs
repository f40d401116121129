//! Finds the codes, scales and offsets of blocks.
//!
//! Where a block has multipliers, a first quantize finds each group's plain scale, and the largest of those give
//! the blocks' bases. The search then tries only multiples of these, so it judges what will be stored.

use restride::DataType::{F16, F32, S8, U8};
use restride::{
    Attributes, Binary, Eltwise, Error, MemoryDesc, Multiples, Operation, PostOp, Problem, Result,
    Role, Scale, Scheme, Search, ZeroPoint,
};

use super::{BlockType, GroupFloats, Planes, for_each_row, plain_rule};
use crate::checkpoint::arithmetic::Calculator;
use crate::checkpoint::arithmetic::array::{Argument, Array};
use crate::checkpoint::arithmetic::packing::{Choosing, Packed};
use crate::gguf::types::{Integers, Meaning};

/// The least positive f16. A base must not be 0, since it divides.
const LEAST_F16: f32 = 1.0 / (1 << 24) as f32;

/// The blocks of some row-major floats.
pub(crate) fn encode(
    calculator: &Calculator,
    ty: BlockType,
    values: &Array,
    choosing: Choosing<'_>,
) -> Result<Planes> {
    let place =
        ty.scales().ok_or_else(|| Error::internal("a type of blocks", "is only decoded"))?;
    let [rows, columns] = values.dims();
    let encoder = Encoder {
        calculator,
        ty,
        values,
        dims: [rows, columns / ty.elements, ty.groups(), ty.block.group],
    };
    match (place.multipliers, ty.block.codes.meaning, choosing) {
        (Some(multipliers), ..) => encoder.with_multipliers(multipliers, choosing),
        (None, Meaning::Signed, _) | (None, Meaning::Centred(_), Choosing::Plainly) => {
            plain_rule::encode(calculator, ty, values)
        }
        (None, ..) => encoder.with_floats(choosing),
    }
}

struct Encoder<'a> {
    calculator: &'a Calculator,
    ty: BlockType,
    values: &'a Array,
    /// The rows, the blocks of a row, the groups of a block, and the elements of a group.
    dims: [usize; 4],
}

impl Encoder<'_> {
    /// The plain scheme of the type's codes, with scales of f32.
    fn scheme(&self) -> Scheme {
        let groups = [0, 1, 2];
        let mut scheme = Scheme::new(Scale::per_dims(&groups));
        scheme.zero_group_scale = Some(LEAST_F16);
        match self.ty.block.codes.meaning {
            meaning @ Meaning::Centred(bits) => {
                (scheme.code_bits, scheme.zero_point) = (Some(bits), meaning.zero_point());
                (scheme.signed_scales, scheme.limit) = (true, Some((1 << (bits - 1)) as f32));
            }
            Meaning::Unsigned(bits) => {
                (scheme.code_bits, scheme.fractional_zero_points) = (Some(bits), true);
                scheme.zero_point = Some(ZeroPoint::per_dims(&groups).data_type(F32));
            }
            Meaning::Signed | Meaning::Listed(_) => unreachable!("no search makes such codes"),
        }
        scheme
    }

    /// The codes have a row for each group, and the scales and zero points one for each block.
    fn quantize<'a>(
        &self,
        mut scheme: Scheme,
        choosing: Choosing<'a>,
        mut arguments: Vec<Argument<'a>>,
    ) -> Result<Packed<Array>> {
        let [_, blocks, groups, group] = self.dims;
        match choosing {
            Choosing::Plainly => {}
            Choosing::BySearch { importance: None } => scheme.search = Some(Search::new()),
            Choosing::BySearch { importance: Some(importance) } => {
                scheme.search = Some(Search::weighted(&MemoryDesc::row_major(
                    &[1, blocks, groups, group],
                    F32,
                )?));
                arguments.push(importance.as_argument(Role::Importance));
            }
        }
        let src = MemoryDesc::row_major(&self.dims, self.values.data_type())?;
        let count = src.element_count() / group;
        let (scale_type, has_zero_points) =
            (scheme.scale.as_ref().data_type(), scheme.fractional_zero_points);
        let scales = MemoryDesc::row_major(&[count / groups, groups], scale_type)?;
        let descs = Packed {
            codes: MemoryDesc::row_major(&[count, group], U8)?,
            zero_points: has_zero_points.then(|| scales.with_data_type(F32)).transpose()?,
            scales,
        };
        let problem = Problem::new(
            Operation::Quantize(Box::new(scheme)),
            vec![src.clone()],
            vec![src.with_data_type(U8)?],
        );
        descs.found_by(self.calculator, problem, &self.values.bytes, &arguments)
    }

    /// For a block that is one group.
    fn with_floats(&self, choosing: Choosing<'_>) -> Result<Planes> {
        let mut scheme = self.scheme();
        scheme.scale = scheme.scale.data_type(F16);
        let Packed { codes, scales, zero_points } = self.quantize(scheme, choosing, Vec::new())?;
        // Such a block adds the value of its least code.
        let offsets = |zero_points: Array| {
            let mut attributes = Attributes::default();
            attributes.src_scale = for_each_row(&scales);
            attributes.post_ops.push(PostOp::Eltwise(Eltwise::Linear { alpha: -1.0, beta: 0.0 }));
            let bases = zero_points.mapped(
                self.calculator,
                F16,
                attributes,
                &[scales.as_argument(Role::SrcScale(0))],
            );
            bases.map(|bases| GroupFloats { bases, multipliers: None })
        };
        let offsets = zero_points.map(offsets).transpose()?;
        Ok(Planes {
            ty: self.ty,
            codes,
            scales: GroupFloats { bases: scales, multipliers: None },
            offsets,
        })
    }

    fn with_multipliers(&self, multipliers: Integers, choosing: Choosing<'_>) -> Result<Planes> {
        let most = match multipliers.meaning {
            Meaning::Unsigned(bits) => (1 << bits) - 1,
            _ => i8::MAX as u16,
        };
        let mut scheme = self.scheme();
        let plain = self.quantize(scheme.clone(), Choosing::Plainly, Vec::new())?;
        let scale_bases = self.bases(&plain.scales, most)?;
        let offset_bases = self.offsets(&plain)?.map(|own| self.bases(&own, most)).transpose()?;

        let multiples =
            Multiples::new(&MemoryDesc::row_major(&[self.dims[0], self.dims[1], 1, 1], F16)?, most);
        scheme.offset_multiples = offset_bases.as_ref().map(|_| multiples.clone());
        scheme.scale_multiples = Some(multiples);
        let mut arguments = vec![scale_bases.as_argument(Role::ScaleBase)];
        arguments.extend(offset_bases.iter().map(|own| own.as_argument(Role::OffsetBase)));
        let best = self.quantize(scheme, choosing, arguments)?;

        let divided = |floats: &Array, bases: Array| {
            let mut attributes = Attributes::default();
            attributes.dst_scale = for_each_row(&bases);
            let to = multipliers.meaning.data_type();
            let multipliers = floats.mapped(
                self.calculator,
                to,
                attributes,
                &[bases.as_argument(Role::DstScale(0))],
            );
            multipliers.map(|own| GroupFloats { bases, multipliers: Some(own) })
        };
        let offsets = self
            .offsets(&best)?
            .zip(offset_bases)
            .map(|(own, bases)| divided(&own, bases))
            .transpose()?;
        Ok(Planes {
            ty: self.ty,
            scales: divided(&best.scales, scale_bases)?,
            codes: best.codes,
            offsets,
        })
    }

    /// Each group's zero point times its scale.
    fn offsets(&self, packed: &Packed<Array>) -> Result<Option<Array>> {
        let Some(zero_points) = &packed.zero_points else { return Ok(None) };
        let mut attributes = Attributes::default();
        attributes.post_ops.push(PostOp::Binary(Binary::Mul, zero_points.desc.clone()));
        packed
            .scales
            .mapped(self.calculator, F32, attributes, &[zero_points.as_argument(Role::Operand(0))])
            .map(Some)
    }

    /// For each row, the f16 of which its largest magnitude is `most` times as much.
    fn bases(&self, floats: &Array, most: u16) -> Result<Array> {
        let mut scheme = Scheme::new(Scale::per_dim(0).data_type(F16));
        (scheme.limit, scheme.zero_group_scale) = (Some(most.into()), Some(LEAST_F16));
        let descs = Packed {
            codes: floats.desc.with_data_type(S8)?,
            scales: MemoryDesc::row_major(&[floats.dims()[0], 1], F16)?,
            zero_points: None,
        };
        let problem = Problem::new(
            Operation::Quantize(Box::new(scheme)),
            vec![floats.desc.clone()],
            vec![descs.codes.clone()],
        );
        Ok(descs.found_by(self.calculator, problem, &floats.bytes, &[])?.scales)
    }
}
