//! Replaces the operations that a target lacks.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::term::rewrite;
use super::{Pass, Results, exact, functions, small_float, subnormal};
use crate::builder::Builder;
use crate::features::Features;
use crate::ids::Value;
use crate::op::{BinaryOp, Builtin, Conversion, Op, SmallFloat, Type, UnaryOp};
use crate::send::{SendKind, SendMessage, SendOp};

pub(super) struct Legalize {
    features: Features,
    /// The integers that follow from a small float's encoding.
    encoded: FxHashSet<Value>,
    /// The constants that are [small exponents](functions::is_small_exponent).
    small_exponents: FxHashMap<Value, f32>,
}

impl Pass for Legalize {
    fn inst(&mut self, b: &mut Builder, mut op: Op, types: &[Type]) -> Results {
        let mut is_encoded = matches!(op, Op::Convert(Conversion::Encode { .. }, ..));
        op.for_each_operand(|operand| is_encoded |= self.encoded.contains(operand));
        let constant = match op {
            Op::Const(Type::F32, bits) => Some(f32::from_bits(bits as u32)),
            _ => None,
        };
        let results = self.legal(b, op, types);
        if let Some(exponent) = constant.filter(|&own| functions::is_small_exponent(own)) {
            self.small_exponents.insert(results[0], exponent);
        }
        if is_encoded && types == [Type::I32] {
            self.encoded.extend(&results);
        }
        results
    }

    fn join(&mut self, result: Value, alternatives: [Value; 2]) {
        if alternatives.iter().any(|value| self.encoded.contains(value)) {
            self.encoded.insert(result);
        }
    }

    /// What a loop's body yields is not known yet, so any of these may be an encoding.
    fn carry(&mut self, values: &[Value]) {
        self.encoded.extend(values);
    }
}

impl Legalize {
    pub(super) fn new(mut features: Features) -> Self {
        // The rewrites of these take subnormals apart as integers, which the target's own would not.
        features.exact_division &= features.subnormals;
        features.functions &= features.subnormals;
        Self { features, encoded: FxHashSet::default(), small_exponents: FxHashMap::default() }
    }

    fn legal(&self, b: &mut Builder, op: Op, types: &[Type]) -> Results {
        let inexact = types.iter().any(|ty| ty.is_float()) && !self.features.exact_division;
        smallvec![match op {
            Op::Convert(conversion, to, x) => self.convert(b, conversion, to, x),
            Op::Binary(BinaryOp::Div, x, y) if inexact => divide(b, [x, y]),
            Op::Binary(BinaryOp::CoarseDiv, x, y) if !self.features.coarse_division => {
                let one = b.float(Type::F32, 1.0);
                // It has no branch, so that the optimizer finds the quotients that share it.
                let reciprocal = match inexact {
                    true => rewrite(b, [one, y], exact::divide),
                    false => b.binary(BinaryOp::Div, one, y),
                };
                rewrite(b, [x, y, reciprocal], exact::divide_coarsely)
            }
            Op::Unary(UnaryOp::Sqrt, x) if inexact => rewrite(b, [x], exact::square_root),
            Op::Binary(BinaryOp::Pow, x, y) if self.small_exponents.contains_key(&y) => {
                rewrite(b, [x], |[x]| functions::small_pow(x, self.small_exponents[&y]))
            }
            Op::Binary(BinaryOp::Pow, x, y) if !self.features.functions => {
                rewrite(b, [x, y], functions::pow)
            }
            // In `F32` the rewrites are faster than a target's own functions, which are more precise.
            Op::Unary(op, x) => match functions::unary(op)
                .filter(|_| !self.features.functions || types == [Type::F32])
            {
                Some(formula) => rewrite(b, [x], formula),
                None => b.unary(op, x),
            },
            Op::Send(send) => return self.send(b, *send),
            _ => return b.push(op, types.iter().copied()),
        }]
    }

    fn convert(&self, b: &mut Builder, conversion: Conversion, to: Type, x: Value) -> Value {
        match conversion {
            Conversion::Resize if !self.features.subnormals => rewrite(b, [x], subnormal::resize),
            // A driver may drop a conversion and its reverse, and the rounding with them.
            Conversion::Decode(format) if self.encoded.contains(&x) => {
                small_float::decode(b, format, x)
            }
            _ if self.features.converts(conversion, b.type_of(x)) => b.convert(conversion, to, x),
            Conversion::Encode { .. } if b.type_of(x) == Type::F64 => {
                let nearest = self.convert(b, Conversion::Resize, Type::F32, x);
                let back = self.convert(b, Conversion::Resize, Type::F64, nearest);
                let odd = small_float::round_to_odd(b, x, nearest, back);
                self.convert(b, conversion, to, odd)
            }
            Conversion::Encode { format: SmallFloat::E2m1, .. } => {
                rewrite(b, [x], small_float::encode_e2m1)
            }
            Conversion::Encode { format, saturate } => small_float::encode(b, format, saturate, x),
            Conversion::Decode(format) if format.bits() <= 8 && self.features.f16_conversions => {
                rewrite(b, [x], |[code]| small_float::decode_as_f16(format, code))
            }
            Conversion::Decode(format) => small_float::decode(b, format, x),
            _ => unreachable!("every target has the other conversions"),
        }
    }

    fn send(&self, b: &mut Builder, mut send: SendMessage) -> Results {
        if send.op == SendOp::AtomicFloatAdd && !self.features.float_atomics {
            send.op = SendOp::ExchangedFloatAdd;
        }
        // No target has a block prefetch.
        let lacking = !self.features.blocks || send.op == SendOp::Prefetch;
        let (SendKind::Block(count), Some(lanes), true) =
            (&send.kind, b.kernel().sub_group_size(), lacking)
        else {
            return b.send(send);
        };
        let (thread, bytes) = (b.builtin(Builtin::Thread), i64::from(send.bytes));
        let lane = b.binary_imm(BinaryOp::Rem, thread, lanes.into());
        let own = b.binary_imm(BinaryOp::Mul, lane, bytes);
        let start = if b.type_of(send.offset) == Type::I32 {
            b.convert(Conversion::SignExtend, Type::I64, send.offset)
        } else {
            send.offset
        };
        let offset = b.binary(BinaryOp::Add, start, own);
        let element = |at: u8| {
            let displacement = send.displacement + i64::from(at) * i64::from(lanes) * bytes;
            let data = send.data.get(usize::from(at)).into_iter().copied().collect();
            b.send(SendMessage { kind: SendKind::Scattered, offset, displacement, data, ..send })
        };
        (0..*count).flat_map(element).collect()
    }
}

/// A correctly rounded quotient. In `F32` a short way serves all but extreme operands.
fn divide(b: &mut Builder, operands: [Value; 2]) -> Value {
    if b.type_of(operands[0]) != Type::F32 {
        return rewrite(b, operands, exact::divide);
    }
    let are_moderate = rewrite(b, operands, exact::are_moderate);
    let [short, long] = [exact::divide_moderate, exact::divide].map(|formula| {
        let outer = b.open_block();
        let quotient = rewrite(b, operands, formula);
        b.close_block(outer, vec![quotient])
    });
    b.branch(are_moderate, short, long)[0]
}
