//! Operations without effects. A float operation that names its rounding is never fused.

use restride_common::Result;
use restride_ir::{
    BinaryOp, Builtin, CompareOp, Conversion, Op, ParamId, SmallFloat, Type, UnaryOp, Value,
};

use super::{Architecture, Emitter, Fact, Register, emit};
use crate::buffers::BufferParam;
use crate::lacks;

impl Emitter<'_> {
    pub(super) fn value(&mut self, op: &Op, result: Value) -> Result<()> {
        let (d, kernel) = (self.register(result), self.kernel);
        let missing = || lacks(kernel, "PTX", op);
        match *op {
            Op::Const(Type::Bool, bits) => emit!(self, "setp.ne.u32 {d}, {bits}, 0"),
            Op::Const(_, bits) => {
                self.facts[result.index()] = Fact::Constant(bits);
                emit!(self, "mov.b{} {d}, {bits:#x}", d.width());
            }
            Op::Param(param) => {
                let offset = 8 * self.slots[param.index()];
                emit!(self, "ld.param.b{} {d}, [arguments+{offset}]", d.width());
            }
            Op::Buffer(param, index) => self.buffer(result, param, index),
            Op::Builtin(builtin) => {
                let register = match builtin {
                    Builtin::Group => "ctaid",
                    Builtin::Thread => "tid",
                };
                emit!(self, "mov.u32 %t, %{register}.x");
                emit!(self, "cvt.u64.u32 {d}, %t");
            }
            Op::Unary(op, x) => {
                let (name, x) = (unary(op, d).ok_or_else(missing)?, self.register(x));
                emit!(self, "{name}.{} {d}, {x}", d.typed('b'));
            }
            Op::Binary(BinaryOp::CoarseDiv, x, y) => self.divide_coarsely(d, x, y),
            Op::Binary(op, x, y) => {
                match (op, self.facts[x.index()], self.facts[y.index()]) {
                    (BinaryOp::Shl, Fact::Half, Fact::Constant(16)) => {
                        self.facts[result.index()] = Fact::Upper(x);
                    }
                    // In this form the assembler converts both at once, at four times the rate.
                    (BinaryOp::Or, Fact::Half, Fact::Upper(upper)) => {
                        let [lower, upper] = [x, upper].map(|half| self.register(half));
                        emit!(self, "cvt.u16.u32 %h, {lower}");
                        emit!(self, "cvt.u16.u32 %g, {upper}");
                        emit!(self, "mov.b32 {d}, {{%h, %g}}");
                        return Ok(());
                    }
                    _ => {}
                }
                let (name, kind) = binary(op, d).ok_or_else(missing)?;
                let (x, mut y) = (self.register(x), self.register(y).to_string());
                if d.0 == Type::I64 && name.starts_with("sh") {
                    emit!(self, "cvt.u32.u64 %t, {y}");
                    y = "%t".to_owned();
                }
                emit!(self, "{name}.{} {d}, {x}, {y}", d.typed(kind));
            }
            Op::Compare(op, x, y) => {
                let (x, y) = (self.register(x), self.register(y));
                let (name, kind) = match op {
                    CompareOp::Eq => ("eq", 's'),
                    CompareOp::Ne if x.0.is_float() => ("neu", 's'),
                    CompareOp::Ne => ("ne", 's'),
                    CompareOp::Lt => ("lt", 's'),
                    CompareOp::Le => ("le", 's'),
                    CompareOp::Below => ("lt", 'u'),
                };
                emit!(self, "setp.{name}.{} {d}, {x}, {y}", x.typed(kind));
            }
            Op::Select(condition, x, y) => {
                let [condition, x, y] = [condition, x, y].map(|value| self.register(value));
                if d.0 == Type::Bool {
                    emit!(self, "mov.pred {d}, {y}");
                    emit!(self, "@{condition} mov.pred {d}, {x}");
                } else {
                    emit!(self, "selp.b{} {d}, {x}, {y}, {condition}", d.width());
                }
            }
            Op::Convert(conversion, _, x) => {
                self.convert(conversion, d, self.register(x)).ok_or_else(missing)?
            }
            Op::Send(_) | Op::Barrier | Op::If(..) | Op::Loop(_) => {
                unreachable!("a block emits these itself")
            }
        }
        Ok(())
    }

    fn buffer(&mut self, result: Value, param: ParamId, index: Value) {
        let BufferParam { count, writable } = BufferParam::of(self.kernel, param.index());
        let (d, first) = (self.register(result), 8 * u64::from(self.slots[param.index()]));
        match (self.facts[index.index()], count) {
            (_, 1) => emit!(self, "ld.param.u64 {d}, [arguments+{first}]"),
            (Fact::Constant(index), _) => {
                let offset = first + 8 * index.min(u64::from(count - 1));
                emit!(self, "ld.param.u64 {d}, [arguments+{offset}]");
            }
            _ => {
                let index = self.register(index);
                emit!(self, "cvt.u32.u{} %t, {index}", index.width());
                emit!(self, "mov.u64 %w, arguments");
                emit!(self, "mad.wide.u32 %w, %t, 8, %w");
                emit!(self, "ld.param.u64 {d}, [%w+{first}]");
            }
        }
        emit!(self, "cvta.to.global.u64 {d}, {d}");
        if !writable {
            self.facts[result.index()] = Fact::ReadOnlyBuffer;
        }
    }

    fn convert(&mut self, conversion: Conversion, d: Register, x: Register) -> Option<()> {
        let kind = |signed: bool| if signed { 's' } else { 'u' };
        match conversion {
            Conversion::Bitcast => emit!(self, "mov.b{} {d}, {x}", d.width()),
            Conversion::SignExtend => emit!(self, "cvt.s64.s32 {d}, {x}"),
            Conversion::ZeroExtend => emit!(self, "cvt.u64.u32 {d}, {x}"),
            Conversion::Truncate => emit!(self, "cvt.u32.u64 {d}, {x}"),
            Conversion::Resize if d.0 == Type::F64 => emit!(self, "cvt.f64.f32 {d}, {x}"),
            Conversion::Resize => emit!(self, "cvt.rn.f32.f64 {d}, {x}"),
            Conversion::IntToFloat { signed } => {
                emit!(self, "cvt.rn.f{}.{} {d}, {x}", d.width(), x.typed(kind(signed)));
            }
            Conversion::FloatToInt { signed, toward_zero } => {
                let (rounding, from) = (if toward_zero { "rzi" } else { "rni" }, x.typed('f'));
                emit!(self, "cvt.{rounding}.{}.{from} {d}, {x}", d.typed(kind(signed)));
                // With 64 bits on either side, a NaN gives the highest bit instead of 0.
                if d.width().max(x.width()) == 64 {
                    emit!(self, "setp.nan.{from} %q, {x}, {x}");
                    emit!(self, "selp.b{} {d}, 0, {d}, %q", d.width());
                }
            }
            Conversion::Decode(format) => {
                emit!(self, "cvt.u16.u32 %h, {x}");
                if format != SmallFloat::F16 {
                    let pair = self.fp8_pair(format)?;
                    emit!(self, "cvt.rn.f16x2.{pair} %t, %h");
                    emit!(self, "cvt.u16.u32 %h, %t");
                }
                emit!(self, "cvt.f32.f16 {d}, %h");
            }
            Conversion::Encode { .. } if x.0 == Type::F64 => return None,
            Conversion::Encode { format, saturate } => {
                match format {
                    SmallFloat::F16 => emit!(self, "cvt.rn.f16.f32 %h, {x}"),
                    SmallFloat::Bf16 => {
                        self.architecture = self.architecture.max(Architecture::Ampere);
                        emit!(self, "cvt.rn.bf16.f32 %h, {x}");
                    }
                    SmallFloat::E4m3 | SmallFloat::E5m2 | SmallFloat::E2m1 => {
                        let pair = self.fp8_pair(format).filter(|_| saturate)?;
                        emit!(self, "cvt.rn.satfinite.{pair}.f32 %h, 0f00000000, {x}");
                    }
                }
                emit!(self, "cvt.u32.u16 {d}, %h");
                if matches!(format, SmallFloat::F16 | SmallFloat::Bf16) {
                    self.facts[d.1] = Fact::Half;
                }
            }
        }
        Some(())
    }

    /// Multiplies by the reciprocal, which quotients with one divisor share, and corrects the product
    /// by its exact remainder.
    fn divide_coarsely(&mut self, d: Register, dividend: Value, divisor: Value) {
        let (x, y) = (self.register(dividend), self.register(divisor));
        if self.inverted.replace(divisor) != Some(divisor) {
            emit!(self, "rcp.rn.f32 %inverse, {y}");
        }
        emit!(self, "mul.rn.f32 {d}, {x}, %inverse");
        // With these signs a zero keeps its own.
        emit!(self, "neg.f32 %t, {x}");
        emit!(self, "fma.rn.f32 %t, {d}, {y}, %t");
        emit!(self, "neg.f32 %t, %t");
        emit!(self, "fma.rn.f32 %t, %t, %inverse, {d}");
        // An infinity or a zero divisor makes a NaN of that, and then the product is right.
        emit!(self, "setp.num.f32 %q, %t, %t");
        emit!(self, "selp.f32 {d}, %t, {d}, %q");
    }

    fn fp8_pair(&mut self, format: SmallFloat) -> Option<&'static str> {
        self.architecture = Architecture::Ada;
        match format {
            SmallFloat::E4m3 => Some("e4m3x2"),
            SmallFloat::E5m2 => Some("e5m2x2"),
            SmallFloat::F16 | SmallFloat::Bf16 | SmallFloat::E2m1 => None,
        }
    }
}

fn unary(op: UnaryOp, d: Register) -> Option<&'static str> {
    match op {
        UnaryOp::Not => Some("not"),
        UnaryOp::Neg => Some("neg"),
        UnaryOp::Abs => Some("abs"),
        UnaryOp::Round => Some(if d.0 == Type::F32 { "cvt.rni.f32" } else { "cvt.rni.f64" }),
        UnaryOp::Sqrt => Some("sqrt.rn"),
        UnaryOp::RoughExp2 => Some("ex2.approx.ftz"),
        UnaryOp::RoughReciprocal => Some("rcp.approx.ftz"),
        UnaryOp::Exp | UnaryOp::Expm1 | UnaryOp::Log | UnaryOp::Log1p => None,
        UnaryOp::Tanh | UnaryOp::Erf => None,
    }
}

/// The instruction, and the kind of integer that it takes.
fn binary(op: BinaryOp, d: Register) -> Option<(&'static str, char)> {
    let either = |integer, float| if d.0.is_float() { float } else { integer };
    Some(match op {
        BinaryOp::Add => (either("add", "add.rn"), 's'),
        BinaryOp::Sub => (either("sub", "sub.rn"), 's'),
        BinaryOp::Mul => (either("mul.lo", "mul.rn"), 's'),
        BinaryOp::Div | BinaryOp::CoarseDiv => (either("div", "div.rn"), 'u'),
        BinaryOp::MulHigh => ("mul.hi", 'u'),
        BinaryOp::Rem => ("rem", 'u'),
        BinaryOp::Min => ("min", 's'),
        BinaryOp::Max => ("max", 's'),
        BinaryOp::And => ("and", 'b'),
        BinaryOp::Or => ("or", 'b'),
        BinaryOp::Xor => ("xor", 'b'),
        BinaryOp::Shl => ("shl", 'b'),
        BinaryOp::Shr => ("shr", 'u'),
        BinaryOp::Sar => ("shr", 's'),
        BinaryOp::RoughAdd => ("add", 's'),
        BinaryOp::RoughMul => ("mul", 's'),
        BinaryOp::Pow => return None,
    })
}
