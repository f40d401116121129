//! Spells out attributes' arithmetic as the elementary nodes of a program.

// The post-op enums of restride-common are non-exhaustive, so each match on one needs a wildcard
// arm. This lint warns when a new post-op would fall into that arm.
#![warn(clippy::wildcard_enum_match_arm)]

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use restride_common::convert::Mode;
use restride_common::{Binary, DataType, Eltwise};

use crate::BinaryFn::{Add, Div, Mul, Pow, Sub};
use crate::{BinaryFn, Comparison, FloatProgram, Node, NodeId, Test, UnaryFn};

/// A [rough](FloatProgram::is_rough) function that changes its formula at zero compares its
/// argument with this number instead of 0. All subnormals then take the same formula as 0 does, so
/// it does not matter whether a device flushes them.
const NEARLY_ZERO: f32 = f32::MIN_POSITIVE;

/// A program that is being written, as a growing list of nodes. Most methods add some nodes, and
/// return the node that holds their result.
#[derive(Default)]
pub(super) struct Formula {
    pub(super) nodes: Vec<Node>,
    /// See [`FloatProgram::is_rough`].
    is_rough: Vec<bool>,
}

pub(super) fn less(left: NodeId, right: NodeId) -> Comparison {
    Comparison { left, test: Test::Lt, right }
}

pub(super) fn at_most(left: NodeId, right: NodeId) -> Comparison {
    Comparison { left, test: Test::Le, right }
}

pub(super) fn equal(left: NodeId, right: NodeId) -> Comparison {
    Comparison { left, test: Test::Eq, right }
}

impl Formula {
    pub(super) fn push(&mut self, node: Node) -> NodeId {
        self.is_rough.push(false);
        NodeId::push(&mut self.nodes, node)
    }

    /// The program that has these nodes, computes in f32, and converts its result in the usual way.
    pub(super) fn into_program(self) -> FloatProgram {
        let Self { nodes, is_rough } = self;
        let (number_type, mode) = (DataType::F32, Mode::default());
        FloatProgram { number_type, source_to_odd: false, nodes, is_rough, mode }
    }

    /// A copy of `program` with more nodes at its end. `add` writes them, and is given the node
    /// with the result of `program`.
    pub(super) fn extend(
        program: &FloatProgram,
        add: impl FnOnce(&mut Self, NodeId),
    ) -> FloatProgram {
        let mut formula = Self { nodes: program.nodes.clone(), is_rough: program.is_rough.clone() };
        add(&mut formula, program.result());
        FloatProgram { nodes: formula.nodes, is_rough: formula.is_rough, ..*program }
    }

    /// Adds some nodes, and marks them as rough.
    fn roughly(&mut self, add: impl FnOnce(&mut Self) -> NodeId) -> NodeId {
        let first = self.nodes.len();
        let result = add(self);
        self.is_rough[first..].fill(true);
        result
    }

    pub(super) fn constant(&mut self, value: impl Into<f64>) -> NodeId {
        self.push(Node::Const(value.into().to_bits()))
    }

    pub(super) fn unary(&mut self, function: UnaryFn, x: NodeId) -> NodeId {
        self.push(Node::Unary(function, x))
    }

    pub(super) fn binary(&mut self, function: BinaryFn, x: NodeId, y: NodeId) -> NodeId {
        self.push(Node::Binary(function, x, y))
    }

    pub(super) fn with_constant(
        &mut self,
        function: BinaryFn,
        x: NodeId,
        y: impl Into<f64>,
    ) -> NodeId {
        let y = self.constant(y);
        self.binary(function, x, y)
    }

    pub(super) fn select(
        &mut self,
        condition: Comparison,
        then: NodeId,
        otherwise: NodeId,
    ) -> NodeId {
        self.push(Node::Select { condition, then, otherwise })
    }

    /// `x`, limited to the range from `least` to `greatest`. A NaN stays a NaN.
    pub(super) fn clamp(&mut self, x: NodeId, least: f32, greatest: f32) -> NodeId {
        let (least, greatest) = (self.constant(least), self.constant(greatest));
        let x = self.select(less(x, least), least, x);
        self.select(less(greatest, x), greatest, x)
    }

    /// `x` where it is positive, else `otherwise`.
    pub(super) fn positive_or(&mut self, x: NodeId, otherwise: NodeId) -> NodeId {
        let zero = self.constant(0);
        self.select(less(zero, x), x, otherwise)
    }

    /// Applies a binary post-op to the value `v` and to `y`, the element of the post-op's tensor.
    pub(super) fn post_op(&mut self, op: Binary, v: NodeId, y: NodeId) -> NodeId {
        let (condition, value_if_true) = match op {
            Binary::Add => return self.binary(Add, v, y),
            Binary::Sub => return self.binary(Sub, v, y),
            Binary::Mul => return self.binary(Mul, v, y),
            Binary::Div => return self.binary(Div, v, y),
            Binary::Min => return self.select(less(v, y), v, y),
            Binary::Max => return self.select(less(y, v), v, y),
            Binary::Ge => (at_most(y, v), 1),
            Binary::Gt => (less(y, v), 1),
            Binary::Le => (at_most(v, y), 1),
            Binary::Lt => (less(v, y), 1),
            Binary::Eq => (equal(v, y), 1),
            Binary::Ne => (equal(v, y), 0),
            _ => unreachable!("restride-common is released with this crate"),
        };
        let (then, otherwise) = (self.constant(value_if_true), self.constant(1 - value_if_true));
        self.select(condition, then, otherwise)
    }

    pub(super) fn eltwise(&mut self, function: Eltwise, x: NodeId) -> NodeId {
        match function {
            Eltwise::Relu { alpha } => {
                let scaled = self.with_constant(Mul, x, alpha);
                self.positive_or(x, scaled)
            }
            Eltwise::Linear { alpha, beta } => {
                let scaled = self.with_constant(Mul, x, alpha);
                self.with_constant(Add, scaled, beta)
            }
            Eltwise::Clip { alpha, beta } => {
                let (low, high) = (self.constant(alpha), self.constant(beta));
                let y = self.select(less(low, x), x, low);
                self.select(less(high, y), high, y)
            }
            Eltwise::Abs => self.unary(UnaryFn::Abs, x),
            Eltwise::Square => self.binary(Mul, x, x),
            Eltwise::Sqrt => self.unary(UnaryFn::Sqrt, x),
            Eltwise::Round => self.unary(UnaryFn::Round, x),
            Eltwise::HardSigmoid { alpha, beta } => {
                let y = self.eltwise(Eltwise::Linear { alpha, beta }, x);
                let (zero, one) = (self.constant(0), self.constant(1));
                let capped = self.select(at_most(one, y), one, y);
                self.select(at_most(y, zero), zero, capped)
            }
            Eltwise::HardSwish { alpha, beta } => {
                let gate = self.eltwise(Eltwise::HardSigmoid { alpha, beta }, x);
                self.binary(Mul, x, gate)
            }
            Eltwise::Elu { alpha } => self.roughly(|formula| {
                let (curve, least) =
                    (formula.unary(UnaryFn::Expm1, x), formula.constant(NEARLY_ZERO));
                let scaled = formula.with_constant(Mul, curve, alpha);
                formula.select(less(least, x), x, scaled)
            }),
            Eltwise::Tanh => self.unary(UnaryFn::Tanh, x),
            Eltwise::Exp => self.unary(UnaryFn::Exp, x),
            Eltwise::Log => self.unary(UnaryFn::Log, x),
            Eltwise::Logistic => self.roughly(|formula| formula.logistic(x, 1.0)),
            Eltwise::SoftRelu { alpha } => self.roughly(|formula| formula.soft_relu(x, alpha)),
            Eltwise::Swish { alpha } => self.roughly(|formula| {
                let gate = formula.logistic(x, alpha.into());
                formula.binary(Mul, x, gate)
            }),
            Eltwise::Mish => self.roughly(|formula| formula.mish(x)),
            // Half of `1 + tanh(u)` is the logistic function of `2u`.
            Eltwise::GeluTanh => self.roughly(|formula| {
                let square = formula.binary(Mul, x, x);
                let small = formula.with_constant(Mul, square, 0.044715);
                let factor = formula.with_constant(Add, small, 1);
                let cubic = formula.binary(Mul, x, factor);
                let gate = formula.logistic(cubic, 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                formula.binary(Mul, x, gate)
            }),
            Eltwise::GeluErf => self.roughly(|formula| {
                let argument = formula.with_constant(Mul, x, FRAC_1_SQRT_2);
                let curve = formula.unary(UnaryFn::Erf, argument);
                let half = formula.with_constant(Mul, curve, 0.5);
                let gate = formula.with_constant(Add, half, 0.5);
                formula.binary(Mul, x, gate)
            }),
            Eltwise::Pow { alpha, beta } => {
                let power = self.with_constant(Pow, x, beta);
                self.with_constant(Mul, power, alpha)
            }
            _ => unreachable!("restride-common is released with this crate"),
        }
    }

    /// `1 / (1 + e^(-factor * x))`.
    fn logistic(&mut self, x: NodeId, factor: f64) -> NodeId {
        let exponent = self.with_constant(Mul, x, -factor * LOG2_E);
        let power = self.unary(UnaryFn::Exp2, exponent);
        let divisor = self.with_constant(Add, power, 1);
        self.unary(UnaryFn::Reciprocal, divisor)
    }

    /// `ln(1 + e^s) / alpha` for `s = alpha * x`. That logarithm is `max(s, 0) + ln(1 + e^-|s|)`.
    fn soft_relu(&mut self, x: NodeId, alpha: f32) -> NodeId {
        let (scaled, zero) = (self.with_constant(Mul, x, alpha), self.constant(0));
        let (least, magnitude) = (self.constant(NEARLY_ZERO), self.unary(UnaryFn::Abs, scaled));
        let exponent = self.with_constant(Mul, magnitude, -LOG2_E);
        let power = self.unary(UnaryFn::Exp2, exponent);
        let logarithm = self.unary(UnaryFn::Log1p, power);
        let (bend, ramp) = (
            self.with_constant(Mul, logarithm, 1.0 / f64::from(alpha)),
            self.select(less(least, scaled), x, zero),
        );
        self.binary(Add, ramp, bend)
    }

    /// `x * tanh(ln(1 + e^x))`, whose second factor is `n / (n + 2)` for `n = e^x * (e^x + 2)`.
    fn mish(&mut self, x: NodeId) -> NodeId {
        let exponent = self.with_constant(Mul, x, LOG2_E);
        let power = self.unary(UnaryFn::Exp2, exponent);
        let above = self.with_constant(Add, power, 2);
        let n = self.binary(Mul, power, above);
        let divisor = self.with_constant(Add, n, 2);
        let reciprocal = self.unary(UnaryFn::Reciprocal, divisor);
        let gate = self.binary(Mul, n, reciprocal);
        let curve = self.binary(Mul, x, gate);
        // Above 20, the second factor is 1 even in f64, and `n` would soon overflow.
        let threshold = self.constant(20);
        self.select(less(threshold, x), x, curve)
    }
}
