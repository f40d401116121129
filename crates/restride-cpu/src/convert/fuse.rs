//! Finds the conversions that one loop can do.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_plan::BinaryFn;

use super::codes::BLOCK;
use super::scaled::{AHEAD_BYTES, has_loop};
use super::spread::Spread;
use super::{Conversion, GRAIN, Op, Place};
use crate::layout::element_bytes;
use crate::simd::Simd;

/// The operations of a quantize or a dequantize, as one.
#[derive(Debug)]
pub(super) struct Scaled {
    pub(super) codes: Place,
    pub(super) from: DataType,
    pub(super) to: DataType,
    pub(super) mode: Mode,
    pub(super) scale: Spread,
    pub(super) zero_point: Option<Spread>,
    /// How far it prefetches its source, in bytes.
    pub(super) lead: usize,
}

/// The operations that are left to match, and the values that the next must read.
struct Chain<'a> {
    rest: &'a [(Op, Place)],
    values: Place,
}

impl<'a> Chain<'a> {
    /// Takes the next operation, if `matches` finds something in it and it reads the last result.
    fn take<T>(&mut self, matches: impl Fn(&'a Op) -> Option<(Place, T)>) -> Option<T> {
        let ((op, result), rest) = self.rest.split_first()?;
        let (_, found) = matches(op).filter(|found| found.0 == self.values)?;
        *self = Self { rest, values: *result };
        Some(found)
    }

    fn decoded(&mut self) -> Option<DataType> {
        self.take(|op| if let Op::Decode(ty, x) = *op { Some((x, ty)) } else { None })
    }

    fn parameter(&mut self, function: BinaryFn) -> Option<&'a Spread> {
        self.take(|op| match op {
            Op::By(own, x, spread) if *own == function => Some((*x, spread)),
            _ => None,
        })
    }

    fn encoded(&mut self) -> Option<(DataType, Mode)> {
        self.take(|op| if let Op::Encode(ty, mode, x) = *op { Some((x, (ty, mode))) } else { None })
    }
}

impl Conversion {
    /// The same conversion, as a single operation if it only quantizes or dequantizes.
    pub(crate) fn fused(mut self, simd: Simd) -> Self {
        if let Some((scaled, result)) = self.as_scaled(simd) {
            if scaled.codes.is_source {
                let spilled = if scaled.scale.spills(BLOCK) { GRAIN } else { 0 };
                self.source_reach =
                    (self.len.next_multiple_of(GRAIN) + spilled) * element_bytes(scaled.from);
            }
            self.each = vec![(Op::Scaled(Box::new(scaled)), result)];
        }
        self
    }

    /// Whether it prefetches the source that it reads. That overlaps better than turns of traffic.
    pub(crate) fn prefetches(&self) -> bool {
        matches!(&self.each[..], [(Op::Scaled(scaled), _)] if scaled.lead > 0)
    }

    fn as_scaled(&self, simd: Simd) -> Option<(Scaled, Place)> {
        let (Op::Decode(_, codes) | Op::By(_, codes, _)) = self.each.first()?.0 else {
            return None;
        };
        let mut chain = Chain { rest: &self.each, values: codes };
        let from = chain.decoded().unwrap_or(self.number);
        let before = (!from.is_float()).then(|| chain.parameter(BinaryFn::Sub)).flatten();
        let (scale, after) = (chain.parameter(BinaryFn::Mul)?, chain.parameter(BinaryFn::Add));
        let (to, mode) = chain.encoded().unwrap_or((self.number, Mode::default()));
        let zero_point = before.or(after);
        let suits = chain.rest.is_empty()
            && self.number == DataType::F32
            && has_loop(simd, from, to)
            && !mode.toward_zero
            && (after.is_none() || !to.is_float())
            && zero_point.is_none_or(|own| own.lines_up_with(scale))
            // Short stretches would waste too much of their blocks.
            && 2 * scale.len_in(BLOCK) <= 3 * self.len.next_multiple_of(GRAIN);
        let is_long = self.len * element_bytes(from) >= 2 * AHEAD_BYTES;
        let lead = if codes.is_source && is_long { AHEAD_BYTES } else { 0 };
        suits.then(|| {
            let (scale, zero_point) = (scale.clone(), zero_point.cloned());
            (Scaled { codes, from, to, mode, scale, zero_point, lead }, chain.values)
        })
    }
}
