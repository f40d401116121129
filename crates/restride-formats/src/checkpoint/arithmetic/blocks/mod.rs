//! llama.cpp's blocks, between their bytes and their values.
//!
//! On the way they are [`Planes`]: an array for each kind of number that a block has. Only bits move between
//! bytes and planes, and the library's primitives do the arithmetic between planes and values.

mod encode;
mod plain_rule;

use restride::DataType::{self, F16, F32, S8, U8};
use restride::{Attributes, Binary, PostOp, Result, Role, Scale, ZeroPoint};

pub(crate) use self::encode::encode;
use super::Calculator;
use super::array::Array;
use crate::gguf::fields::{self, Field, field};
use crate::gguf::types::{Block, Contents, Floats, Integers, Meaning, Offsets, Scales, Type};

/// A type that has blocks.
#[derive(Clone, Copy)]
pub(crate) struct BlockType {
    elements: usize,
    bytes: usize,
    block: &'static Block,
}

/// The numbers of some blocks.
pub(crate) struct Planes {
    ty: BlockType,
    /// A row for each group.
    codes: Array,
    scales: GroupFloats,
    offsets: Option<GroupFloats>,
}

/// A float for each group.
struct GroupFloats {
    /// A row for each block, or for each group if there are no multipliers.
    bases: Array,
    /// A row for each block.
    multipliers: Option<Array>,
}

fn f16_at(first_byte: usize) -> [Field; 1] {
    [field(first_byte, 8, 2)]
}

impl Meaning {
    fn data_type(self) -> DataType {
        match self {
            Self::Unsigned(_) | Self::Centred(_) => U8,
            Self::Signed | Self::Listed(_) => S8,
        }
    }

    fn zero_point(self) -> Option<ZeroPoint> {
        match self {
            Self::Centred(bits) => Some(ZeroPoint::value(1 << (bits - 1))),
            Self::Unsigned(_) | Self::Signed | Self::Listed(_) => None,
        }
    }
}

impl BlockType {
    pub(crate) fn of(ty: &'static Type) -> Option<Self> {
        match &ty.contents {
            Contents::Blocks(block) => Some(Self { elements: ty.elements, bytes: ty.bytes, block }),
            _ => None,
        }
    }

    fn groups(self) -> usize {
        self.elements / self.block.group
    }

    /// Where its scales are, unless they are bytes.
    fn scales(self) -> Option<Floats> {
        match self.block.scales {
            Scales::Floats(floats) => Some(floats),
            Scales::Bytes(_) => None,
        }
    }

    fn offsets(self) -> Option<Floats> {
        match self.block.offsets {
            Offsets::None => None,
            Offsets::Added(floats) | Offsets::Subtracted(floats) => Some(floats),
        }
    }

    /// `count` integers of each block as one row. Those that stand for listed numbers become those.
    fn integers(self, integers: Integers, count: usize, blocks: &[u8]) -> Result<Array> {
        let mut bytes = fields::unpack(integers.fields, count, blocks, self.bytes);
        if let Meaning::Listed(numbers) = integers.meaning {
            bytes.iter_mut().for_each(|byte| *byte = numbers[usize::from(*byte)] as u8);
        }
        Array::row_major([bytes.len() / count, count], integers.meaning.data_type(), bytes.into())
    }

    fn floats(self, floats: Floats, blocks: &[u8]) -> Result<GroupFloats> {
        let bases = fields::unpack(&f16_at(floats.base), 2, blocks, self.bytes);
        Ok(GroupFloats {
            bases: Array::row_major([bases.len() / 2, 1], F16, bases.into())?,
            multipliers: floats
                .multipliers
                .map(|own| self.integers(own, self.groups(), blocks))
                .transpose()?,
        })
    }

    pub(crate) fn unpack(self, blocks: &[u8]) -> Result<Planes> {
        let scales = match self.block.scales {
            Scales::Floats(floats) => self.floats(floats, blocks)?,
            Scales::Bytes(value) => {
                let bytes = blocks.chunks(self.bytes).flat_map(|block| &block[..self.groups()]);
                let values: Vec<u8> = bytes.flat_map(|&byte| value(byte).to_le_bytes()).collect();
                GroupFloats {
                    bases: Array::row_major([values.len() / 4, 1], F32, values.into())?,
                    multipliers: None,
                }
            }
        };
        Ok(Planes {
            ty: self,
            codes: self
                .integers(self.block.codes, self.elements, blocks)?
                .in_rows_of(self.block.group)?,
            scales,
            offsets: self.offsets().map(|own| self.floats(own, blocks)).transpose()?,
        })
    }
}

/// The scale that an array with one column gives each row of another.
fn for_each_row(scales: &Array) -> Option<Scale> {
    Some(Scale::per_dim(0).data_type(scales.data_type()))
}

impl GroupFloats {
    /// One row for each group.
    fn values(&self, calculator: &Calculator, place: Option<Floats>) -> Result<Array> {
        let (Some(multipliers), Some(integers)) =
            (&self.multipliers, place.and_then(|own| own.multipliers))
        else {
            return Ok(self.bases.clone());
        };
        let mut attributes = Attributes::default();
        (attributes.src_scale, attributes.src_zero_point) =
            (for_each_row(&self.bases), integers.meaning.zero_point());
        multipliers
            .mapped(calculator, F32, attributes, &[self.bases.as_argument(Role::SrcScale(0))])?
            .in_rows_of(1)
    }
}

impl Planes {
    /// Their values in f32, in rows of this length.
    pub(crate) fn values(&self, calculator: &Calculator, columns: usize) -> Result<Array> {
        let (ty, mut attributes) = (self.ty, Attributes::default());
        let scales = self.scales.values(calculator, ty.scales())?;
        (attributes.src_scale, attributes.src_zero_point) =
            (for_each_row(&scales), ty.block.codes.meaning.zero_point());
        let mut arguments = vec![scales.as_argument(Role::SrcScale(0))];
        let offsets =
            self.offsets.as_ref().map(|own| own.values(calculator, ty.offsets())).transpose()?;
        if let Some(offsets) = &offsets {
            let op = if matches!(ty.block.offsets, Offsets::Added(_)) {
                Binary::Add
            } else {
                Binary::Sub
            };
            attributes.post_ops.push(PostOp::Binary(op, offsets.desc.clone()));
            arguments.push(offsets.as_argument(Role::Operand(0)));
        }
        self.codes.mapped(calculator, F32, attributes, &arguments)?.in_rows_of(columns)
    }

    /// The blocks' bytes, for a type that [`encode`] makes.
    pub(crate) fn pack(&self) -> Vec<u8> {
        let ty = self.ty;
        let mut blocks = vec![0; self.codes.bytes.len() / ty.elements * ty.bytes];
        let mut put = |fields: &[Field], array: &Array| {
            fields::pack(fields, &array.bytes, &mut blocks, ty.bytes)
        };
        put(ty.block.codes.fields, &self.codes);
        let both = [ty.scales().zip(Some(&self.scales)), ty.offsets().zip(self.offsets.as_ref())];
        for (place, floats) in both.into_iter().flatten() {
            put(&f16_at(place.base), &floats.bases);
            if let Some((integers, multipliers)) =
                place.multipliers.zip(floats.multipliers.as_ref())
            {
                put(integers.fields, multipliers);
            }
        }
        blocks
    }
}
