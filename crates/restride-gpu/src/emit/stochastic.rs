//! Emits *stochastic rounding*, which rounds up or down at random. It must give the same bits as
//! `restride_common::convert`.

use restride_common::DataType;
use restride_ir::BinaryOp::{Add, And, Max, Min, Mul, MulHigh, Or, Shl, Shr, Sub, Xor};
use restride_ir::CompareOp::{Below, Eq, Lt};
use restride_ir::Conversion::{Bitcast, IntToFloat, ZeroExtend};
use restride_ir::Type::{F32, I32, I64};
use restride_ir::symbolic::{Bits, Context, Expr};
use restride_ir::{Builder, SmallFloat, Value};

fn halves(b: &mut Builder, x: Value) -> [Value; 2] {
    let Bits::Pair(low, high) = Bits::of(b, x) else { unreachable!("it has 64 bits") };
    [low, high]
}

/// The 32 random bits for the element with this index. One call of the generator Philox-4x32-10
/// gives the bits of four neighbouring elements. That call is emitted for each of the four, and the
/// IR's passes merge the identical instructions.
pub(super) fn philox(cx: &mut Context, seed: Value, index: &Expr) -> Value {
    let (counter, word) = cx.div_mod(index, 4);
    let (counter, word) = (cx.lower(&counter), cx.lower(&word));
    let b = &mut cx.builder;
    let ([low, high], zero, mut key) = (halves(b, counter), b.int(I32, 0), halves(b, seed));
    let mut words = [low, high, zero, zero];
    for _ in 0..10 {
        let mut mix = |x: Value, factor: i64, other: Value, key: Value| {
            let (high, low) = (b.binary_imm(MulHigh, x, factor), b.binary_imm(Mul, x, factor));
            let mixed = b.binary(Xor, high, other);
            (b.binary(Xor, mixed, key), low)
        };
        let first = mix(words[2], 0xcd9e_8d57, words[1], key[0]);
        let second = mix(words[0], 0xd251_1f53, words[3], key[1]);
        words = [first.0, first.1, second.0, second.1];
        key = [b.binary_imm(Add, key[0], 0x9e37_79b9), b.binary_imm(Add, key[1], 0xbb67_ae85)];
    }
    (1..4).fold(words[0], |chosen, at| {
        let wanted = b.compare_imm(Eq, word, at as i64);
        b.select(wanted, words[at], chosen)
    })
}

/// Rounds `x` to one of the two nearest numbers of the type `to`. The nearer one is the likelier,
/// and `random` decides. The result still has the type of `x`, and the caller encodes it. If `to`
/// is not a small float, `x` is returned as it is.
pub(super) fn round(b: &mut Builder, x: Value, to: DataType, random: Value) -> Value {
    let Some((kept, bias)) = SmallFloat::of(to).map(SmallFloat::mantissa_and_bias) else {
        return x;
    };
    let ty = b.type_of(x);
    let (int_type, stored, own_bias, sign_bit) =
        if ty == F32 { (I32, 23, 127, 1 << 31) } else { (I64, 52, 1023, i64::MIN) };
    let bits = b.convert(Bitcast, int_type, x);
    let (sign, magnitude) = (b.binary_imm(And, bits, sign_bit), b.binary_imm(And, bits, !sign_bit));
    let field = b.binary_imm(Shr, magnitude, stored);
    let exponent = b.binary_imm(Max, field, 1);
    let above = b.binary_imm(Sub, exponent, 1);
    let above = b.binary_imm(Shl, above, stored);
    let mantissa = b.binary(Sub, magnitude, above);

    // Below the format's least normal exponent, the spacing of its numbers stops shrinking. `short`
    // is how far the exponent of `x` lies below that exponent.
    let least = b.int(int_type, own_bias + 1 - bias);
    let short = b.binary(Sub, least, exponent);
    let short = b.binary_imm(Max, short, 0);
    let [mantissa, short] =
        [mantissa, short].map(|x| if int_type == I32 { b.convert(ZeroExtend, I64, x) } else { x });
    // `fixed_point` is the mantissa as a multiple of the format's spacing, with 32 bits of
    // fraction. That fraction is the chance of rounding up.
    let lift = (32 - (stored - kept)).max(0);
    let lifted = b.binary_imm(Shl, mantissa, lift);
    let shift = b.binary_imm(Add, short, stored - kept + lift - 32);
    let shift = b.binary_imm(Min, shift, 63);
    let fixed_point = b.binary(Shr, lifted, shift);
    let [fraction, spacings] = halves(b, fixed_point);
    let up = b.compare(Below, random, fraction);

    let down = b.binary_imm(And, magnitude, -1 << (stored - kept));
    let next = b.binary_imm(Add, down, 1 << (stored - kept));
    let normal = b.select(up, next, down);
    let more = b.binary_imm(Add, spacings, 1);
    let spacings = b.select(up, more, spacings);
    let spacings = b.convert(IntToFloat { signed: true }, ty, spacings);
    let spacing = b.float(ty, 2f64.powi((1 - bias - kept) as i32));
    let subnormal = b.binary(Mul, spacings, spacing);
    let subnormal = b.convert(Bitcast, int_type, subnormal);
    let is_normal = b.compare_imm(Eq, short, 0);
    let rounded = b.select(is_normal, normal, subnormal);
    let rounded = b.binary(Or, rounded, sign);
    let is_finite = b.compare_imm(Lt, field, 2 * own_bias + 1);
    let bits = b.select(is_finite, rounded, bits);
    b.convert(Bitcast, ty, bits)
}
