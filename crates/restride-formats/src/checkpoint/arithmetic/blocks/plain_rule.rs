//! llama.cpp's own rule for symmetric blocks of one group, which gives its very bytes.
//!
//! The codes come from a scale that is not yet rounded to f16, and ties do not go to even.

use restride::DataType::{F16, F32, S8, S16, U8};
use restride::{Attributes, Eltwise, PostOp, Result, Role, Rounding};

use super::{BlockType, GroupFloats, Planes, for_each_row};
use crate::checkpoint::arithmetic::Calculator;
use crate::checkpoint::arithmetic::array::Array;
use crate::gguf::types::Meaning;

pub(super) fn encode(calculator: &Calculator, ty: BlockType, values: &Array) -> Result<Planes> {
    let groups =
        values.in_rows_of(ty.elements)?.mapped(calculator, F32, Attributes::default(), &[])?;
    let middle = match ty.block.codes.meaning {
        Meaning::Centred(bits) => Some((1 << (bits - 1)) as f32),
        _ => None,
    };
    let extremes = groups.bytes.chunks(ty.elements * size_of::<f32>()).map(first_extreme);
    let scales = Vec::from_iter(
        extremes.map(|extreme| middle.map_or(extreme.abs() / 127.0, |own| extreme / -own)),
    );
    let column = |number: fn(f32) -> f32| {
        let bytes = scales.iter().flat_map(|&scale| number(scale).to_le_bytes());
        Array::row_major([scales.len(), 1], F32, bytes.collect())
    };
    let factors = column(|scale| if scale == 0.0 { 0.0 } else { scale.recip() })?;
    let truncated = |to, post_ops: &[Eltwise]| {
        let mut attributes = Attributes::default();
        (attributes.src_scale, attributes.rounding) =
            (for_each_row(&factors), Rounding::TowardZero);
        attributes.post_ops.extend(post_ops.iter().copied().map(PostOp::Eltwise));
        groups.mapped(calculator, to, attributes, &[factors.as_argument(Role::SrcScale(0))])
    };
    let codes = match middle {
        Some(middle) => {
            let clip = Eltwise::Clip { alpha: 0.0, beta: 2.0 * middle - 1.0 };
            truncated(U8, &[Eltwise::Linear { alpha: 1.0, beta: middle + 0.5 }, clip])?
        }
        // Ties go away from 0. An odd count of whole halves is at or past a tie, and a little over half of that
        // count rounds the same way.
        None => {
            let mut attributes = Attributes::default();
            attributes.post_ops.push(PostOp::Eltwise(Eltwise::Linear { alpha: 0.5005, beta: 0.0 }));
            truncated(S16, &[Eltwise::Linear { alpha: 2.0, beta: 0.0 }])?.mapped(
                calculator,
                S8,
                attributes,
                &[],
            )?
        }
    };
    let bases = column(|scale| scale)?.mapped(calculator, F16, Attributes::default(), &[])?;
    Ok(Planes { ty, codes, scales: GroupFloats { bases, multipliers: None }, offsets: None })
}

/// The first element with the largest magnitude, in which a NaN is above all. The library's reductions take their
/// elements in any order, so none of them can pick it.
fn first_extreme(group: &[u8]) -> f32 {
    let values = group.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    values.fold(
        0.0,
        |first: f32, next| if next.abs().to_bits() > first.abs().to_bits() { next } else { first },
    )
}
