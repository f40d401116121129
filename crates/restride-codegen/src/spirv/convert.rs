//! Roundings and conversions, in the forms that every driver gets right.

use restride_common::Result;
use restride_ir::{Conversion, SmallFloat, Type, UnaryOp, Value};
use rspirv::spirv::{GlslStd450Op as Glsl, Op as S, Word};

use super::body::unary;
use super::module::Library;
use super::{Emitter, Flavour};
use crate::lacks;

impl<F: Flavour> Emitter<'_, F> {
    /// The nearest whole number, ties to even.
    pub(super) fn rounded(&mut self, x: Word, ty: Type) -> Word {
        if ty != Type::F64 || self.flavour.rounds_doubles() {
            return self.apply(unary(UnaryOp::Round, ty), ty, &[x]).expect("both libraries round");
        }
        // From 2^52 on the doubles are the integers, so a sum that lands there is rounded to one.
        let m = &mut self.m;
        let [double, long, flag] = [Type::F64, Type::I64, Type::Bool].map(|ty| m.scalar(ty));
        let (whole, bits) =
            (m.constant(Type::F64, 2f64.powi(52).to_bits()), m.op(S::Bitcast, long, &[x]));
        let sign = m.with_constant(S::BitwiseAnd, Type::I64, bits, 1 << 63);
        let magnitude = m.call(Glsl::FAbs as Word, double, &[x]);
        let sum = m.op(S::FAdd, double, &[magnitude, whole]);
        let nearest = m.op(S::FSub, double, &[sum, whole]);
        let nearest = m.op(S::Bitcast, long, &[nearest]);
        let signed = m.op(S::BitwiseOr, long, &[nearest, sign]);
        let signed = m.op(S::Bitcast, double, &[signed]);
        let has_fraction = m.op(S::FOrdLessThan, flag, &[magnitude, whole]);
        m.op(S::Select, double, &[has_fraction, signed, x])
    }

    /// An `I64` as an `F64`. A driver may skip a plain conversion's rounding if another follows.
    fn by_halves(&mut self, op: S, x: Word) -> Word {
        let m = &mut self.m;
        let (word, double, weight) =
            (m.int(32), m.float(64), m.constant(Type::F64, 2f64.powi(32).to_bits()));
        let halves =
            [(op, m.with_constant(S::ShiftRightLogical, Type::I64, x, 32)), (S::ConvertUToF, x)];
        let [high, low] = halves.map(|(op, half)| {
            let half = m.op(S::UConvert, word, &[half]);
            m.op(op, double, &[half])
        });
        let high = m.op(S::FMul, double, &[high, weight]);
        m.op(S::FAdd, double, &[high, low])
    }

    /// Truncates a float. Drivers' own saturation is missing, or wrong for a NaN, too often.
    fn saturated(&mut self, x: Word, (from, to): (Type, Type), signed: bool) -> Word {
        let m = &mut self.m;
        let bits = if to == Type::I32 { 32 } else { 64 } - u32::from(signed);
        let (greatest, least) = (u64::MAX >> (64 - bits), if signed { 1u64 << bits } else { 0 });
        let [float, integer, flag] = [from, to, Type::Bool].map(|ty| m.scalar(ty));
        let [zero, floor, ceiling] = [0.0, -(least as f64), 2f64.powi(bits as i32)].map(|value| {
            let single = (value as f32).to_bits().into();
            m.constant(from, if from == Type::F32 { single } else { value.to_bits() })
        });
        let too_low = m.op(S::FOrdLessThan, flag, &[x, floor]);
        let raised = m.op(S::Select, float, &[too_low, floor, x]);
        let fits = m.op(S::FOrdLessThan, flag, &[x, ceiling]);
        let safe = m.op(S::Select, float, &[fits, raised, zero]);
        let whole = m.op(if signed { S::ConvertFToS } else { S::ConvertFToU }, integer, &[safe]);
        let (too_high, greatest) =
            (m.op(S::FOrdGreaterThanEqual, flag, &[x, ceiling]), m.constant(to, greatest));
        m.op(S::Select, integer, &[too_high, greatest, whole])
    }

    pub(super) fn convert(&mut self, conversion: Conversion, to: Type, x: Value) -> Result<Word> {
        let (from, ty, x) = (self.kernel.type_of(x), self.m.scalar(to), self.id(x));
        let m = &mut self.m;
        let op = match conversion {
            Conversion::Bitcast => S::Bitcast,
            Conversion::SignExtend => S::SConvert,
            Conversion::ZeroExtend | Conversion::Truncate => S::UConvert,
            Conversion::Resize => S::FConvert,
            Conversion::IntToFloat { signed } => {
                let op = if signed { S::ConvertSToF } else { S::ConvertUToF };
                if (from, to, m.library) == (Type::I64, Type::F64, Library::Glsl) {
                    return Ok(self.by_halves(op, x));
                }
                op
            }
            Conversion::FloatToInt { signed, toward_zero } => {
                let x = if toward_zero { x } else { self.rounded(x, from) };
                return Ok(self.saturated(x, (from, to), signed));
            }
            // A pair of halves is a word, so no 16-bit integer is needed.
            Conversion::Decode(SmallFloat::F16) => {
                let half = m.float(16);
                let halves = m.vector(half, 2);
                let pair = m.op(S::Bitcast, halves, &[x]);
                let low = m.extract(half, pair, 0);
                return Ok(m.op(S::FConvert, ty, &[low]));
            }
            Conversion::Encode { format: SmallFloat::F16, .. } if from == Type::F32 => {
                let (half, zero) = (m.float(16), m.constant(Type::F32, 0));
                let (halves, both) =
                    (m.vector(half, 2), [x, zero].map(|x| m.op(S::FConvert, half, &[x])));
                let pair = m.op(S::CompositeConstruct, halves, &both);
                return Ok(m.op(S::Bitcast, ty, &[pair]));
            }
            Conversion::Decode(_) | Conversion::Encode { .. } => {
                return Err(lacks(self.kernel, "SPIR-V", conversion));
            }
        };
        Ok(m.op(op, ty, &[x]))
    }
}
