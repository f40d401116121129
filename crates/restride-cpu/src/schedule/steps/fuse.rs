//! Finds the conversions that only quantize or dequantize, and makes each a single instruction.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_cpu_kernels::convert::{BLOCK, GRAIN, Scaling};
use restride_cpu_kernels::moves::Area;
use restride_cpu_kernels::{Pair, Simd, element_bytes};
use restride_plan::BinaryFn;

use super::conversion::{Conversion, Instruction, Op, Scaled, Slot};
use super::spread::Spread;

/// How far the prefetches run ahead in a source that is not loaded. Prefetching from within the
/// loop overlaps better with its work than the traffic's prefetches do.
const PREFETCH_BYTES: usize = 4096;

/// Walks along instructions of which each reads the result of the one before.
struct Chain<'a> {
    rest: &'a [Instruction],
    /// What the next instruction must read.
    values: Slot,
}

impl<'a> Chain<'a> {
    /// Takes the next instruction if it reads the previous result and `matches` accepts its
    /// operation. It gives what `matches` returned.
    fn take<T>(&mut self, matches: impl Fn(&'a Op) -> Option<T>) -> Option<T> {
        let (next, rest) = self.rest.split_first()?;
        let found = matches(&next.op).filter(|_| operand(&next.op) == Some(self.values))?;
        *self = Self { rest, values: next.result };
        Some(found)
    }

    fn take_parameter(&mut self, function: BinaryFn) -> Option<&'a Spread> {
        self.take(|op| match op {
            Op::WithParameter(own, _, spread) if *own == function => Some(spread),
            _ => None,
        })
    }
}

/// What an operation reads, if it is of a kind that can be fused.
fn operand(op: &Op) -> Option<Slot> {
    match *op {
        Op::Decode(_, slot) | Op::WithParameter(_, slot, _) | Op::Encode(_, _, slot) => Some(slot),
        _ => None,
    }
}

/// The same conversion, as a single instruction if it can be one.
pub(super) fn fused(mut conversion: Conversion, simd: Simd) -> Conversion {
    let Some(scaled) = as_scaled(&conversion, simd) else { return conversion };
    if scaled.codes.address.area == Area::Source {
        let beyond = if scaled.scale.starts_within_blocks(BLOCK) { GRAIN } else { 0 };
        conversion.source_reach =
            (conversion.len.next_multiple_of(GRAIN) + beyond) * element_bytes(scaled.types.from);
    }
    let result = conversion.per_chunk[conversion.per_chunk.len() - 1].result;
    Conversion {
        per_chunk: vec![Instruction { op: Op::Scaled(Box::new(scaled)), result }],
        ..conversion
    }
}

fn as_scaled(conversion: &Conversion, simd: Simd) -> Option<Scaled> {
    let Conversion { number_type, len, .. } = *conversion;
    let codes = operand(&conversion.per_chunk.first()?.op)?;
    let mut chain = Chain { rest: &conversion.per_chunk, values: codes };
    let decoded = chain.take(|op| if let Op::Decode(ty, _) = *op { Some(ty) } else { None });
    let from = decoded.unwrap_or(number_type);
    let src_zero_point = (!from.is_float()).then(|| chain.take_parameter(BinaryFn::Sub)).flatten();
    let scale = chain.take_parameter(BinaryFn::Mul)?;
    let dst_zero_point = chain.take_parameter(BinaryFn::Add);
    let encoded =
        chain.take(|op| if let Op::Encode(ty, mode, _) = *op { Some((ty, mode)) } else { None });
    let (to, mode) = encoded.unwrap_or((number_type, Mode::default()));

    let (types, zero_point) = (Pair { from, to }, src_zero_point.or(dst_zero_point));
    let has_kernel = chain.rest.is_empty()
        && number_type == DataType::F32
        && Scaling::exists(simd, types)
        && !mode.toward_zero
        && (dst_zero_point.is_none() || !to.is_float())
        && zero_point.is_none_or(|own| own.lines_up_with(scale));
    // The kernel rounds each stretch up to whole blocks. With short stretches that wastes too much,
    // so it is used only if the rounding adds at most half to the work.
    let is_worthwhile = 2 * scale.len_in_blocks_of(BLOCK) <= 3 * len.next_multiple_of(GRAIN);
    let prefetches =
        codes.address.area == Area::Source && len * element_bytes(from) >= 2 * PREFETCH_BYTES;
    (has_kernel && is_worthwhile).then(|| Scaled {
        codes,
        types,
        mode,
        scale: scale.clone(),
        zero_point: zero_point.cloned(),
        prefetch_distance: if prefetches { PREFETCH_BYTES } else { 0 },
    })
}
