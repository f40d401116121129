//! Spells out attributes' arithmetic as the elementary steps of a program.

// The enums of restride-common are non-exhaustive, so each match on one needs a wildcard arm. This
// lint warns when a new post-op would fall into that arm.
#![warn(clippy::wildcard_enum_match_arm)]

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use restride_common::{Binary, Eltwise};

use crate::BinaryFn::{Add, Div, Mul, Pow, Sub};
use crate::{BinaryFn, Comparison, Node, NodeId, Test, UnaryFn};

/// From about this `x` on, `e^x` is too large for an f32.
const EXP_OVERFLOWS: f64 = 88.7228;

/// A growing list of steps. Each method adds some, and returns the one with its result.
#[derive(Default)]
pub(super) struct Formula {
    pub(super) nodes: Vec<Node>,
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
        NodeId::push(&mut self.nodes, node)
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

    /// `x` where it is positive, else `otherwise`.
    pub(super) fn positive_or(&mut self, x: NodeId, otherwise: NodeId) -> NodeId {
        let zero = self.constant(0);
        self.select(less(zero, x), x, otherwise)
    }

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
            Eltwise::Elu { alpha } => {
                let curve = self.unary(UnaryFn::Expm1, x);
                let scaled = self.with_constant(Mul, curve, alpha);
                self.positive_or(x, scaled)
            }
            Eltwise::Tanh => self.unary(UnaryFn::Tanh, x),
            Eltwise::Exp => self.unary(UnaryFn::Exp, x),
            Eltwise::Log => self.unary(UnaryFn::Log, x),
            Eltwise::Logistic => {
                let negated = self.unary(UnaryFn::Neg, x);
                let power = self.unary(UnaryFn::Exp, negated);
                let divisor = self.with_constant(Add, power, 1);
                self.unary(UnaryFn::Reciprocal, divisor)
            }
            Eltwise::SoftRelu { alpha } => {
                let scaled = self.with_constant(Mul, x, alpha);
                let power = self.unary(UnaryFn::Exp, scaled);
                let logarithm = self.unary(UnaryFn::Log1p, power);
                let curve = self.with_constant(Div, logarithm, alpha);
                let limit = self.constant(EXP_OVERFLOWS);
                self.select(at_most(limit, scaled), x, curve)
            }
            Eltwise::Swish { alpha } => {
                let scaled = self.with_constant(Mul, x, alpha);
                let gate = self.eltwise(Eltwise::Logistic, scaled);
                self.binary(Mul, x, gate)
            }
            Eltwise::Mish => {
                let soft = self.eltwise(Eltwise::SoftRelu { alpha: 1.0 }, x);
                let gate = self.unary(UnaryFn::Tanh, soft);
                self.binary(Mul, x, gate)
            }
            Eltwise::GeluTanh => {
                let square = self.binary(Mul, x, x);
                let small = self.with_constant(Mul, square, 0.044715);
                let factor = self.with_constant(Add, small, 1);
                let scaled = self.with_constant(Mul, x, FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                let argument = self.binary(Mul, scaled, factor);
                self.gelu(x, UnaryFn::Tanh, argument)
            }
            Eltwise::GeluErf => {
                let argument = self.with_constant(Mul, x, FRAC_1_SQRT_2);
                self.gelu(x, UnaryFn::Erf, argument)
            }
            Eltwise::Pow { alpha, beta } => {
                let power = self.with_constant(Pow, x, beta);
                self.with_constant(Mul, power, alpha)
            }
            _ => unreachable!("restride-common is released with this crate"),
        }
    }

    fn gelu(&mut self, x: NodeId, curve: UnaryFn, argument: NodeId) -> NodeId {
        let curve = self.unary(curve, argument);
        let gate = self.with_constant(Add, curve, 1);
        let half = self.with_constant(Mul, x, 0.5);
        self.binary(Mul, half, gate)
    }
}
