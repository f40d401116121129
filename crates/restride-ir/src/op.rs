//! The operations of the concrete IR and what each one means.

use crate::ids::{BlockId, ParamId, Value};
use crate::send::{Memory, SendKind, SendMessage};
pub use crate::types::{SmallFloat, Type};

/// One instruction, without its results. The two large kinds are boxed, which keeps a kernel's
/// many other instructions small and its passes fast.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A constant of this type with these low bits; the other bits are zero.
    Const(Type, u64),
    /// The value of a scalar parameter.
    Param(ParamId),
    /// One buffer of a buffer parameter, by an integer index that may differ between threads.
    Buffer(ParamId, Value),
    /// The thread's place in the grid, as an `I64`.
    Builtin(Builtin),
    /// An operation on one value, with a result of the same type.
    Unary(UnaryOp, Value),
    /// An operation on two values of one type, with a result of that type.
    Binary(BinaryOp, Value, Value),
    /// A comparison of two values of one type, giving a `Bool`.
    Compare(CompareOp, Value, Value),
    /// The second value if the first is true, else the third. Not for buffers.
    Select(Value, Value, Value),
    /// A conversion to the given type.
    Convert(Conversion, Type, Value),
    /// A memory message.
    Send(Box<SendMessage>),
    /// Waits for the whole work-group and orders its accesses to local memory.
    Barrier,
    /// Runs the first block if the value is true, else the second, and gives what that yields.
    If(Value, BlockId, BlockId),
    /// Runs a block a number of times, and gives what the last iteration yields.
    Loop(Box<Loop>),
}

/// A counted loop. Each iteration starts with the *carried* values that the one before yielded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The number of iterations, as a signed `I32` that may differ between threads. If it is not
    /// positive, the results are the initial values.
    pub count: Value,
    /// The carried values of the first iteration.
    pub initial: Vec<Value>,
    /// Its parameters are the iteration's number, an `I32` from 0 on, and then the carried values.
    pub body: BlockId,
}

impl Op {
    /// The blocks inside it.
    pub fn blocks(&self) -> Vec<BlockId> {
        match *self {
            Self::If(_, then, otherwise) => vec![then, otherwise],
            Self::Loop(ref repeated) => vec![repeated.body],
            _ => Vec::new(),
        }
    }

    /// Visits the values that the operation itself reads, but not those of its blocks.
    pub fn for_each_operand(&mut self, mut visit: impl FnMut(&mut Value)) {
        match self {
            Self::Const(..) | Self::Param(_) | Self::Builtin(_) | Self::Barrier => {}
            Self::Buffer(_, x) | Self::Unary(_, x) | Self::Convert(_, _, x) | Self::If(x, ..) => {
                visit(x);
            }
            Self::Binary(_, x, y) | Self::Compare(_, x, y) => [x, y].into_iter().for_each(visit),
            Self::Select(condition, x, y) => [condition, x, y].into_iter().for_each(visit),
            Self::Loop(repeated) => {
                std::iter::once(&mut repeated.count).chain(&mut repeated.initial).for_each(visit)
            }
            Self::Send(send) => {
                if let Memory::Global(buffer) = &mut send.memory {
                    visit(buffer);
                }
                if let SendKind::Surface(surface) = &mut send.kind {
                    surface.operands.iter_mut().for_each(&mut visit);
                }
                visit(&mut send.offset);
                send.mask.iter_mut().chain(&mut send.data).for_each(visit);
            }
        }
    }
}

/// A coordinate in the one-dimensional grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// The work-group's index, below [`Kernel::max_groups`](crate::Kernel::max_groups).
    Group,
    /// The thread's index in its work-group.
    Thread,
}

/// An operation on one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Inverts a `Bool` or an integer's bits.
    Not,
    /// Flips a float's sign.
    Neg,
    /// Clears a float's sign.
    Abs,
    /// The nearest whole float, ties to even.
    Round,
    /// The square root, correctly rounded.
    Sqrt,
    /// `e^x`. This and the functions below may be a few units in the last place off, and may be
    /// zero in place of a tiny result on a target without subnormals.
    Exp,
    /// `e^x - 1`. For a positive `F32`, the error may grow with `x`.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `ln(1 + x)`, for an `x` from 0 to 1 or a NaN.
    Log1p,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function. For an `F32`, the units are those in the last place of 1.
    Erf,
    /// `2^x` of an `F32`, by the target's quickest instruction. This and the other *rough*
    /// operations may be a few units in the last place off, and may take any subnormal for zero.
    RoughExp2,
    /// `1 / x` of an `F32`.
    RoughReciprocal,
}

/// An operation on two values. Integers wrap. Floats round to nearest even, and only the
/// rough operations are ever fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    /// The sum of integers or floats.
    Add,
    /// The difference of integers or floats.
    Sub,
    /// The product of integers or floats.
    Mul,
    /// The high half of the unsigned product.
    MulHigh,
    /// The quotient: unsigned for integers, where a zero divisor is a fault, and correctly
    /// rounded for floats.
    Div,
    /// The remainder of unsigned integers. A zero divisor is a fault.
    Rem,
    /// The smaller of two signed integers.
    Min,
    /// The larger of two signed integers.
    Max,
    /// Conjunction of `Bool`s or of integers' bits.
    And,
    /// Disjunction of `Bool`s or of integers' bits.
    Or,
    /// Exclusive or of `Bool`s or of integers' bits.
    Xor,
    /// A left shift. In all shifts, an amount outside `0..width` is a fault.
    Shl,
    /// A right shift that brings in zeros.
    Shr,
    /// A right shift that brings in the sign.
    Sar,
    /// A float to a power, which may be a few units in the last place off.
    Pow,
    /// A sum of floats that the target may fuse with a [`Self::RoughMul`]. Both may take any
    /// subnormal for zero.
    RoughAdd,
    /// A product of floats that the target may fuse with a [`Self::RoughAdd`].
    RoughMul,
    /// A quotient of `F32`s that is only to be rounded to a type of 8 bits or fewer, or to f16. It
    /// compares with every number of 12 significant bits as the correctly rounded quotient does, unless
    /// both are below `2^-60`. The divisor must be from `2^-23` to 4, or else 0, infinite or NaN, and
    /// its sign bit must be clear. Most of the work depends on the divisor alone, so this is far
    /// faster than [`Self::Div`] where many quotients share one.
    CoarseDiv,
}

/// A comparison. With a NaN, only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CompareOp {
    /// Equal.
    Eq,
    /// Not equal.
    Ne,
    /// Less, for floats and signed integers.
    Lt,
    /// Less or equal, for floats and signed integers.
    Le,
    /// Less, for unsigned integers.
    Below,
}

/// How a value becomes one of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    /// The same bits, between an integer and a float of one width.
    Bitcast,
    /// `I32` to `I64`, signed.
    SignExtend,
    /// `I32` to `I64`, unsigned.
    ZeroExtend,
    /// The low half of an `I64`.
    Truncate,
    /// Between `F32` and `F64`, to nearest even.
    Resize,
    /// An integer to the nearest float, ties to even.
    IntToFloat {
        /// Whether the integer has a sign.
        signed: bool,
    },
    /// A float to an integer. It saturates, and NaN gives 0.
    FloatToInt {
        /// Whether the integer has a sign.
        signed: bool,
        /// Rounds toward zero instead of to nearest even.
        toward_zero: bool,
    },
    /// An `I32` that holds a small float's code and nothing above it, to its exact `F32`.
    Decode(SmallFloat),
    /// An `F32` or `F64` to a small float's code in an `I32`, rounded once to nearest even.
    Encode {
        /// The format of the code.
        format: SmallFloat,
        /// Whether the 8-bit formats give their largest number on overflow, not NaN or infinity.
        /// The 16-bit formats never do and the 4-bit one always does.
        saturate: bool,
    },
}
