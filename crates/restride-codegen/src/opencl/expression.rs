//! Operations without effects, as C expressions. Integers are unsigned, so they wrap.

use restride_ir::{BinaryOp, Builtin, CompareOp, Conversion, SmallFloat, Type, UnaryOp};

use super::{Need, Needs};

pub(super) fn c_type(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "uint",
        Type::I64 => "ulong",
        Type::F32 => "float",
        Type::F64 => "double",
        Type::Buffer => unreachable!("a buffer's type comes from its parameter"),
    }
}

/// `x` with its integer read as signed.
pub(super) fn signed(ty: Type, x: &str) -> String {
    match ty {
        Type::I32 => format!("as_int({x})"),
        Type::I64 => format!("as_long({x})"),
        Type::Bool | Type::F32 | Type::F64 | Type::Buffer => x.to_owned(),
    }
}

pub(super) fn constant(ty: Type, bits: u64) -> String {
    let integer = if bits < 1 << 16 { bits.to_string() } else { format!("{bits:#x}") };
    match ty {
        Type::Bool => (bits != 0).to_string(),
        Type::I32 => format!("{integer}u"),
        Type::F32 => format!("as_float({integer}u)"),
        Type::F64 => format!("as_double({integer}ul)"),
        Type::I64 | Type::Buffer => format!("{integer}ul"),
    }
}

pub(super) fn builtin(builtin: Builtin, sub_group_size: Option<u32>) -> String {
    match builtin {
        Builtin::Group => "get_group_id(0)".to_owned(),
        Builtin::Thread => match sub_group_size {
            // OpenCL leaves open which threads make a sub-group, so they are numbered by it.
            Some(size) => format!("get_sub_group_id() * {size} + get_sub_group_local_id()"),
            None => "get_local_id(0)".to_owned(),
        },
    }
}

pub(super) fn unary(op: UnaryOp, ty: Type, x: &str, needs: &mut Needs) -> String {
    if matches!(op, UnaryOp::RoughExp2 | UnaryOp::RoughReciprocal) {
        needs.insert(Need::Rough);
    }
    let function = match op {
        UnaryOp::Not if ty == Type::Bool => return format!("!{x}"),
        UnaryOp::Not => return format!("~{x}"),
        UnaryOp::Neg => return format!("-{x}"),
        UnaryOp::Abs => "fabs",
        UnaryOp::Round => "rint",
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Exp => "exp",
        UnaryOp::Expm1 => "expm1",
        UnaryOp::Log => "log",
        UnaryOp::Log1p => "log1p",
        UnaryOp::Tanh => "tanh",
        UnaryOp::Erf => "erf",
        UnaryOp::RoughExp2 => "rough_exp2",
        UnaryOp::RoughReciprocal => "rough_reciprocal",
    };
    format!("{function}({x})")
}

pub(super) fn binary(op: BinaryOp, ty: Type, x: &str, y: &str) -> String {
    let (name, signed_x, signed_y) = (c_type(ty), signed(ty, x), signed(ty, y));
    let operator = match op {
        BinaryOp::MulHigh => return format!("mul_hi({x}, {y})"),
        BinaryOp::Pow => return format!("pow({x}, {y})"),
        BinaryOp::Min => return format!("as_{name}(min({signed_x}, {signed_y}))"),
        BinaryOp::Max => return format!("as_{name}(max({signed_x}, {signed_y}))"),
        BinaryOp::Sar => return format!("as_{name}({signed_x} >> {y})"),
        BinaryOp::Add | BinaryOp::RoughAdd => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul | BinaryOp::RoughMul => "*",
        BinaryOp::Div | BinaryOp::CoarseDiv => "/",
        BinaryOp::Rem => "%",
        BinaryOp::And => "&",
        BinaryOp::Or => "|",
        BinaryOp::Xor => "^",
        BinaryOp::Shl => "<<",
        BinaryOp::Shr => ">>",
    };
    format!("{x} {operator} {y}")
}

pub(super) fn compare(op: CompareOp, ty: Type, x: &str, y: &str) -> String {
    match op {
        CompareOp::Eq => format!("{x} == {y}"),
        CompareOp::Ne => format!("{x} != {y}"),
        CompareOp::Below => format!("{x} < {y}"),
        CompareOp::Lt => format!("{} < {}", signed(ty, x), signed(ty, y)),
        CompareOp::Le => format!("{} <= {}", signed(ty, x), signed(ty, y)),
    }
}

/// None if OpenCL C has no such conversion.
pub(super) fn convert(
    conversion: Conversion,
    (from, to): (Type, Type),
    x: &str,
    needs: &mut Needs,
) -> Option<String> {
    let name = c_type(to);
    Some(match conversion {
        Conversion::Bitcast => format!("as_{name}({x})"),
        Conversion::SignExtend | Conversion::IntToFloat { signed: true } => {
            format!("({name}){}", signed(from, x))
        }
        Conversion::ZeroExtend
        | Conversion::Truncate
        | Conversion::Resize
        | Conversion::IntToFloat { .. } => format!("({name}){x}"),
        Conversion::FloatToInt { signed, toward_zero } => {
            let rounding = if toward_zero { "rtz" } else { "rte" };
            let target = if signed { name.trim_start_matches('u') } else { name };
            let saturated = format!("as_{name}(convert_{target}_sat_{rounding}({x}))");
            // OpenCL promises 0 for a NaN, but not every driver gives it.
            format!("{x} == {x} ? {saturated} : 0")
        }
        Conversion::Decode(SmallFloat::F16) => {
            needs.insert(Need::DecodeF16);
            format!("decode_f16({x})")
        }
        Conversion::Encode { format: SmallFloat::F16, .. } if from == Type::F32 => {
            needs.insert(Need::EncodeF16);
            format!("encode_f16({x})")
        }
        Conversion::Decode(format @ (SmallFloat::E4m3 | SmallFloat::E5m2)) => {
            needs.insert(Need::Ptx);
            format!("decode_{}({x})", format!("{format:?}").to_lowercase())
        }
        Conversion::Encode { format: format @ SmallFloat::Bf16, .. }
        | Conversion::Encode {
            format: format @ (SmallFloat::E4m3 | SmallFloat::E5m2),
            saturate: true,
        } if from == Type::F32 => {
            needs.insert(Need::Ptx);
            format!("encode_{}({x})", format!("{format:?}").to_lowercase())
        }
        Conversion::Decode(_) | Conversion::Encode { .. } => return None,
    })
}
