//! Most activations multiply a number by a *gate*, which is an S-shaped function with values from 0
//! to 1. One loop here computes the gate and the product.

use bytemuck::{cast_slice, cast_slice_mut};

use super::functions::{exp2, f32_erf};
use crate::simd::{Floats, Isa, Kernel, Simd, keep_loop};

/// The shape of a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// `1 / (2^t + 1)`.
    Logistic,
    /// `erf(t) / 2 + 1 / 2`.
    Normal,
}

/// Computes the gate of each element of a chunk, and multiplies that by a second number if there is
/// one.
#[derive(Debug)]
pub struct Gating<'a> {
    /// The gate's shape.
    pub curve: Curve,
    /// What each argument is multiplied by first.
    pub factor: f32,
    /// The arguments.
    pub arguments: &'a [f32],
    /// The numbers that the gates are multiplied by. Without them, the results are the gates
    /// themselves.
    pub passing: Option<&'a [f32]>,
    /// The results.
    pub results: &'a mut [f32],
}

impl Gating<'_> {
    /// Computes the results.
    pub fn compute(self, simd: Simd) {
        simd.run(self)
    }
}

impl Kernel for Gating<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { curve, factor, arguments, passing, results } = self;
        let (half, one) = (Floats::splat(isa, 0.5), Floats::splat(isa, 1.0));
        for (at, (results, &x)) in
            cast_slice_mut(results).iter_mut().zip(cast_slice(arguments)).enumerate()
        {
            let t = Floats::of(isa, x) * Floats::splat(isa, factor);
            let gate = match curve {
                Curve::Logistic => one / (exp2(t) + one),
                Curve::Normal => f32_erf(t).times_plus(half, half),
            };
            *results = match passing {
                Some(passing) => (Floats::of(isa, passing.as_chunks().0[at]) * gate).numbers(),
                None => gate.numbers(),
            };
            keep_loop();
        }
    }
}
