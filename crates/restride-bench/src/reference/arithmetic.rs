//! The post-ops' formulas, one rounded operation at a time.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use restride::{Binary, Eltwise};

/// How far a transcendental function's result may be off: this share of it, plus this much of its
/// argument's size or 1, whichever is more.
const TOLERANCE: f64 = 4e-6;

/// Rounds each result to f32 unless it is `double`.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic {
    pub(super) double: bool,
    /// How much of the tolerance is added to each transcendental post-op: -1, 0 or 1.
    pub(super) error: f64,
}

pub(super) fn is_exact(function: Eltwise) -> bool {
    use Eltwise::*;
    matches!(
        function,
        Relu { .. }
            | Linear { .. }
            | Clip { .. }
            | Abs
            | Square
            | Sqrt
            | Round
            | HardSigmoid { .. }
            | HardSwish { .. }
    )
}

impl Arithmetic {
    /// An f64 has over twice an f32's precision, so rounding twice does no harm here.
    pub(super) fn round(self, value: f64) -> f64 {
        if self.double { value } else { f64::from(value as f32) }
    }

    pub(super) fn binary(self, op: Binary, v: f64, y: f64) -> f64 {
        let flag = |holds: bool| f64::from(u8::from(holds));
        self.round(match op {
            Binary::Add => v + y,
            Binary::Sub => v - y,
            Binary::Mul => v * y,
            Binary::Div => v / y,
            Binary::Min if v < y => v,
            Binary::Max if v > y => v,
            Binary::Min | Binary::Max => y,
            Binary::Ge => flag(v >= y),
            Binary::Gt => flag(v > y),
            Binary::Le => flag(v <= y),
            Binary::Lt => flag(v < y),
            Binary::Eq => flag(v == y),
            Binary::Ne => flag(v != y),
            _ => unreachable!("restride is released with this crate"),
        })
    }

    pub(super) fn eltwise(self, function: Eltwise, x: f64) -> f64 {
        let y = self.formula(function, x);
        if is_exact(function) || !y.is_finite() || self.error == 0.0 {
            return y;
        }
        // Only these subtract nearly equal numbers and then multiply by the argument.
        let cancels = matches!(function, Eltwise::GeluTanh | Eltwise::GeluErf);
        let floor = if cancels { x.abs().max(1.0) } else { 1.0 };
        self.round(y + self.error * TOLERANCE * (y.abs() + floor))
    }

    fn formula(self, function: Eltwise, x: f64) -> f64 {
        let r = |value: f64| self.round(value);
        let gelu = |curve: f64| r(r(x * 0.5) * r(r(curve) + 1.0));
        r(match function {
            Eltwise::Relu { .. } | Eltwise::Elu { .. } if x > 0.0 => x,
            Eltwise::Relu { alpha } => x * f64::from(alpha),
            Eltwise::Elu { alpha } => r(x.exp_m1()) * f64::from(alpha),
            Eltwise::Linear { alpha, beta } => r(x * f64::from(alpha)) + f64::from(beta),
            Eltwise::Clip { alpha, beta } => {
                match if x > alpha.into() { x } else { alpha.into() } {
                    y if y > beta.into() => beta.into(),
                    y => y,
                }
            }
            Eltwise::Abs => x.abs(),
            Eltwise::Square => x * x,
            Eltwise::Sqrt => x.sqrt(),
            Eltwise::Round => x.round_ties_even(),
            Eltwise::HardSigmoid { alpha, beta } => {
                match self.formula(Eltwise::Linear { alpha, beta }, x) {
                    ..=0.0 => 0.0,
                    1.0.. => 1.0,
                    y => y,
                }
            }
            Eltwise::HardSwish { alpha, beta } => {
                x * self.formula(Eltwise::HardSigmoid { alpha, beta }, x)
            }
            Eltwise::Tanh => x.tanh(),
            Eltwise::Exp => x.exp(),
            Eltwise::Log => x.ln(),
            Eltwise::Logistic => 1.0 / r(r((-x).exp()) + 1.0),
            Eltwise::SoftRelu { alpha } => match r(x * f64::from(alpha)) {
                scaled if scaled >= r(88.7228) => x,
                scaled => r(r(scaled.exp()).ln_1p()) / f64::from(alpha),
            },
            Eltwise::Swish { alpha } => {
                x * self.formula(Eltwise::Logistic, r(x * f64::from(alpha)))
            }
            Eltwise::Mish => x * r(self.formula(Eltwise::SoftRelu { alpha: 1.0 }, x).tanh()),
            Eltwise::GeluTanh => {
                gelu(r(r(x * FRAC_2_PI.sqrt()) * r(r(r(x * x) * 0.044715) + 1.0)).tanh())
            }
            Eltwise::GeluErf => gelu(libm::erf(x * FRAC_1_SQRT_2)),
            Eltwise::Pow { alpha, beta } => r(libm::pow(x, beta.into())) * f64::from(alpha),
            _ => unreachable!("restride is released with this crate"),
        })
    }
}
