//! Runs a piece's program on many elements, one step at a time.

use std::ops::{Add, Div, Mul, Neg, Sub};

use restride_common::DataType;
use restride_common::convert::{self, Mode};
use restride_plan::{BinaryFn, FloatProgram, Node, Piece, Test, UnaryFn};

/// Runs `$body` with `$ty` known to the compiler, so that a loop in it does not look at the type.
macro_rules! with_constant {
    ($ty:ident, $body:expr) => {
        with_constant!($ty, $body, F32 F16 Bf16 F8E4m3 F8E5m2 S32 S8 U8 S4 U4)
    };
    ($ty:ident, $body:expr, $($name:ident)*) => {
        match $ty {
            $(DataType::$name => {
                let $ty = || DataType::$name;
                $body
            })*
            other => {
                let $ty = || other;
                $body
            }
        }
    };
}

/// The type of a program's steps.
pub(crate) trait Float:
    Copy
    + PartialOrd
    + Into<f64>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn nearest(value: f64) -> Self;
    fn decode(ty: DataType, code: u64) -> Self;
    fn encode(self, ty: DataType, mode: Mode) -> u64;
}

macro_rules! float {
    ($float:ty, $decode:ident, $encode:ident) => {
        impl Float for $float {
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn decode(ty: DataType, code: u64) -> Self {
                convert::$decode(ty, code)
            }

            #[inline(always)]
            fn encode(self, ty: DataType, mode: Mode) -> u64 {
                convert::$encode(ty, self, mode)
            }
        }
    };
}

float!(f32, decode_f32, encode_f32);
float!(f64, decode_f64, encode_f64);

/// What a program reads.
pub(crate) struct Inputs<'a> {
    pub(crate) piece: &'a Piece,
    /// The codes of each of the piece's inputs.
    pub(crate) codes: &'a [Vec<u64>],
    /// The plan's scalars.
    pub(crate) scalars: &'a [u64],
    /// Each element's logical index, if the program rounds stochastically.
    pub(crate) indices: &'a [i64],
}

/// Fills `results` with the destination's codes. `steps` is scratch.
pub(crate) fn run<F: Float>(
    program: &FloatProgram,
    inputs: &Inputs<'_>,
    steps: &mut Vec<Vec<F>>,
    results: &mut Vec<u64>,
) {
    let Inputs { piece, codes, scalars, indices } = *inputs;
    let count = codes[0].len();
    steps.resize_with(program.nodes.len(), Vec::new);
    for (at, &node) in program.nodes.iter().enumerate() {
        let (earlier, rest) = steps.split_at_mut(at);
        let step = &mut rest[0];
        step.clear();
        match node {
            Node::Input(input) => {
                let ty = piece.inputs[input].data_type;
                with_constant!(
                    ty,
                    step.extend(codes[input].iter().map(|&code| F::decode(ty(), code)))
                );
            }
            Node::Scalar(scalar) => {
                step.resize(count, F::nearest(f64::from_bits(scalars[piece.scalars[scalar]])))
            }
            Node::Const(bits) => step.resize(count, F::nearest(f64::from_bits(bits))),
            Node::Unary(function, x) => unary(function, &earlier[x], step),
            Node::Binary(function, x, y) => binary(function, &earlier[x], &earlier[y], step),
            Node::Select { test, left, right, then, otherwise } => {
                step.extend((0..count).map(|i| {
                    let (left, right) = (earlier[left][i], earlier[right][i]);
                    let holds = match test {
                        Test::Eq => left == right,
                        Test::Lt => left < right,
                        Test::Le => left <= right,
                    };
                    earlier[if holds { then } else { otherwise }][i]
                }))
            }
        }
    }
    let (values, ty) = (&mut steps[program.nodes.len() - 1], piece.dst.data_type);
    if let Some(seed) = program.seed {
        for (value, &index) in values.iter_mut().zip(indices) {
            let random = convert::philox(scalars[piece.scalars[seed]], index as u64);
            *value = F::nearest(convert::round_stochastic_f64(ty, (*value).into(), random));
        }
    }
    let mode = Mode { toward_zero: program.toward_zero, saturate_fp8: program.saturate_fp8 };
    with_constant!(ty, results.extend(values.iter().map(|value| value.encode(ty(), mode))));
}

/// An f64 has over twice an f32's precision, so a square root through it is rounded correctly.
fn unary<F: Float>(function: UnaryFn, x: &[F], step: &mut Vec<F>) {
    let wide = match function {
        UnaryFn::Neg => return step.extend(x.iter().map(|&x| -x)),
        UnaryFn::Reciprocal => return step.extend(x.iter().map(|&x| F::nearest(1.0) / x)),
        UnaryFn::Abs => f64::abs,
        UnaryFn::Round => f64::round_ties_even,
        UnaryFn::Sqrt => f64::sqrt,
        UnaryFn::Exp => f64::exp,
        UnaryFn::Expm1 => f64::exp_m1,
        UnaryFn::Log => f64::ln,
        UnaryFn::Log1p => f64::ln_1p,
        UnaryFn::Tanh => f64::tanh,
        UnaryFn::Erf => libm::erf,
    };
    step.extend(x.iter().map(|&x| F::nearest(wide(x.into()))));
}

fn binary<F: Float>(function: BinaryFn, x: &[F], y: &[F], step: &mut Vec<F>) {
    let pairs = x.iter().zip(y);
    match function {
        BinaryFn::Add => step.extend(pairs.map(|(&x, &y)| x + y)),
        BinaryFn::Sub => step.extend(pairs.map(|(&x, &y)| x - y)),
        BinaryFn::Mul => step.extend(pairs.map(|(&x, &y)| x * y)),
        BinaryFn::Div => step.extend(pairs.map(|(&x, &y)| x / y)),
        BinaryFn::Pow => step.extend(pairs.map(|(&x, &y)| F::nearest(x.into().powf(y.into())))),
    }
}
