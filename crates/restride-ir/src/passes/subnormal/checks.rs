//! The checks under which the target's own arithmetic gives a region's exact results.

use rustc_hash::FxHashMap;

use super::magnitude::{constant_exponent, is_safe, least_exponent};
use super::tolerance::{MODERATE_EXPONENT, Need, Tolerance, need, shared_factor};
use super::{Facts, operands};
use crate::builder::Builder;
use crate::ids::Value;
use crate::op::BinaryOp::{Add, Mul, Sub};
use crate::op::CompareOp::Below;
use crate::op::Op;
use crate::op::UnaryOp::{Abs, Neg, Not};
use crate::passes::term::{Format, rewrite};

/// No data is checked against more than two to this power.
const GREATEST_WANTED_EXPONENT: i64 = -60;

/// A bound on the magnitude of a float.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Check {
    pub(super) value: Value,
    bound: Bound,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Bound {
    /// It is zero, or at least two to this power.
    AtLeast(i64),
    /// It is below two to this power, which a NaN is not.
    Below(i64),
}

impl Check {
    /// Whether it holds for `x`, which is its value in the new kernel.
    pub(super) fn emit(self, b: &mut Builder, x: Value) -> Value {
        rewrite(b, [x], |[x]| {
            // The shifts drop the sign.
            let size = x.cast() << 1;
            let power = |exponent| Format::of(x.ty()).power_of_two(exponent) << 1;
            match self.bound {
                // The subtraction takes a zero to the top.
                Bound::AtLeast(exponent) => (size - 1).is(Below, power(exponent) - 1).unary(Not),
                Bound::Below(exponent) => size.is(Below, power(exponent)),
            }
        })
    }
}

/// The checks for these values, which are in order. The outputs among them must be exact.
pub(super) fn plan(facts: &Facts<'_>, values: &[Value], outputs: &[Value]) -> Vec<Check> {
    let needs = needs(facts, values, outputs);
    let wanted = wanted_exponents(facts, values, &needs);
    let mut planner =
        Planner { facts, wanted, checks: Vec::new(), least_exponents: FxHashMap::default() };
    for (&value, need) in values.iter().zip(needs) {
        planner.meet(facts.operation(value), need);
        let least = least_exponent(facts, value, |x| planner.least_exponent(x));
        planner.least_exponents.insert(value, least);
    }
    planner.checks
}

/// What each value's operation needs, found from the outputs backwards.
fn needs(facts: &Facts<'_>, values: &[Value], outputs: &[Value]) -> Vec<Need> {
    let mut tolerances: FxHashMap<Value, Tolerance> =
        outputs.iter().map(|&value| (value, Tolerance::NONE)).collect();
    let mut needs = Vec::new();
    for value in values.iter().rev() {
        let op = facts.operation(*value);
        let need = need(facts, op, tolerances.get(value).copied().unwrap_or(Tolerance::MOST));
        for operand in operands(op) {
            let granted = match need {
                Need::Operands(tolerance) => tolerance,
                Need::Factors { moderate, other, .. } if operand != moderate => other,
                Need::Factors { .. } | Need::Exactness => Tolerance::NONE,
            };
            let tolerance = tolerances.entry(operand).or_insert(Tolerance::MOST);
            *tolerance = tolerance.and(granted);
        }
        needs.push(need);
    }
    needs.reverse();
    needs
}

/// For each operand, the least exponent with which all that follows from it needs no further check.
/// Checking for that saves checks, and checking for no more keeps the careful forms rare.
fn wanted_exponents(facts: &Facts<'_>, values: &[Value], needs: &[Need]) -> FxHashMap<Value, i64> {
    let mut wanted = FxHashMap::<Value, i64>::default();
    for (value, _) in values.iter().zip(needs).rev().filter(|x| matches!(x.1, Need::Exactness)) {
        let (op, format) = (facts.operation(*value), Format::of(facts.kernel.type_of(*value)));
        let result = wanted.get(value).copied().unwrap_or(format.least_normal_exponent());
        let exponent = match *op {
            _ if !facts.kernel.type_of(*value).is_float() => continue,
            Op::Binary(Mul, x, y) => {
                let scale = constant_exponent(facts, shared_factor(facts, x, y));
                result - scale.unwrap_or(-MODERATE_EXPONENT).min(0)
            }
            Op::Binary(Add | Sub, ..) => result + format.stored,
            Op::Select(..) | Op::Unary(Neg | Abs, _) => result,
            _ => continue,
        };
        // Ordinary data must pass, so a long chain gets a check in its middle.
        if exponent <= GREATEST_WANTED_EXPONENT {
            for operand in operands(op) {
                wanted.entry(operand).and_modify(|x| *x = exponent.max(*x)).or_insert(exponent);
            }
        }
    }
    wanted
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    /// See [`wanted_exponents`].
    wanted: FxHashMap<Value, i64>,
    checks: Vec<Check>,
    /// What is known beyond the facts, if the checks so far pass.
    least_exponents: FxHashMap<Value, i64>,
}

impl Planner<'_> {
    fn least_exponent(&self, value: Value) -> i64 {
        let known = self.least_exponents.get(&value).copied();
        known.unwrap_or_else(|| self.facts.least_exponent(value))
    }

    /// Adds the checks that an operation still needs.
    fn meet(&mut self, op: &Op, need: Need) {
        let (Op::Binary(_, x, y) | Op::Compare(_, x, y)) = *op else { return };
        let format = Format::of(self.facts.kernel.type_of(x));
        let normal = format.least_normal_exponent();
        match need {
            Need::Operands(_) => {}
            Need::Factors { moderate, ceiling, .. } => {
                self.at_least(moderate, normal);
                let check = Check { value: moderate, bound: Bound::Below(ceiling) };
                if !self.checks.contains(&check) {
                    self.checks.push(check);
                }
            }
            Need::Exactness if is_safe(self.facts, op, |x| self.least_exponent(x)) => {}
            Need::Exactness if matches!(op, Op::Binary(Mul, ..)) => {
                let scale = shared_factor(self.facts, x, y);
                self.at_least(scale, -MODERATE_EXPONENT);
                let needed = normal - self.least_exponent(scale).min(0);
                self.at_least(if scale == x { y } else { x }, needed);
            }
            Need::Exactness => {
                let cancels = matches!(op, Op::Binary(..));
                for operand in [x, y] {
                    self.at_least(operand, if cancels { normal + format.stored } else { normal });
                }
            }
        }
    }

    /// Checks that a value is zero or at least `2^needed`, unless that is known.
    fn at_least(&mut self, value: Value, needed: i64) {
        if self.least_exponent(value) < needed {
            let checked = self.wanted.get(&value).map_or(needed, |&wanted| wanted.max(needed));
            self.least_exponents.insert(value, checked);
            self.checks.push(Check { value, bound: Bound::AtLeast(checked) });
        }
    }
}
