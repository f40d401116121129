//! The atoms of expressions, and what is known about them.

use rustc_hash::FxHashMap;

use super::expr::{AtomId, Expr, gcd};
use crate::BinaryOp::{Div, Rem};
use crate::{Builder, Builtin, Type, Value};

/// What a kernel assumes about a number that it gets at launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// A positive number that divides it.
    pub multiple: i64,
    /// Its lower bound.
    pub least: i64,
    /// Its upper bound, inclusive.
    pub greatest: i64,
}

impl Requirement {
    /// What a launch passes for this value, or `None` if the value does not meet the requirement.
    pub fn argument(&self, value: i64) -> Option<i64> {
        let holds = value % self.multiple == 0 && (self.least..=self.greatest).contains(&value);
        holds.then(|| value / self.multiple)
    }

    /// The bounds of what a launch passes.
    pub fn argument_bounds(&self) -> (i64, i64) {
        (self.least / self.multiple, self.greatest / self.multiple)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    Value(Value),
    /// The quotient, rounded down.
    Div(Expr, i64),
    /// What that leaves, which is never negative.
    Mod(Expr, i64),
    Product(Expr, Expr),
}

/// Inclusive bounds. They saturate far beyond any `i64`.
type Bounds = (i128, i128);

#[derive(Debug)]
pub(super) struct Facts {
    pub(super) atom: Atom,
    bounds: Bounds,
    /// Whether all threads of a group have the same value.
    pub(super) uniform: bool,
    /// Whether the threads of a sub-group may have different values.
    per_lane: bool,
    /// The same number with no remainder at its top level.
    expanded: Expr,
}

/// A kernel under construction, with the atoms of its expressions.
///
/// # Panics
///
/// Whatever takes one may panic on an expression of another, and on a divisor, a block's size or a
/// requirement's multiple that is not positive.
#[derive(Debug)]
pub struct Context {
    /// The kernel. Branches and loops go through [`Context::branch`] and [`Context::repeat`], which
    /// know what values they hide.
    pub builder: Builder,
    pub(super) facts: Vec<Facts>,
    interned: FxHashMap<Atom, AtomId>,
    pub(super) lowered: FxHashMap<Expr, Value>,
    /// That of the latest message.
    pub(super) last_address: Expr,
    group: Expr,
    thread: Expr,
    /// The thread's index in its sub-group, if the kernel has those.
    lane: Option<Expr>,
    /// How many branches are open.
    pub(super) depth: usize,
}

impl Context {
    /// Continues a kernel.
    pub fn new(mut builder: Builder) -> Self {
        let (groups, threads) = (builder.kernel().max_groups(), builder.kernel().group_size());
        let (group, thread) = (builder.builtin(Builtin::Group), builder.builtin(Builtin::Thread));
        let mut cx = Self {
            builder,
            facts: Vec::new(),
            interned: FxHashMap::default(),
            lowered: FxHashMap::default(),
            last_address: Expr::default(),
            group: Expr::default(),
            thread: Expr::default(),
            lane: None,
            depth: 0,
        };
        cx.group = cx.symbol(group, (0, groups as i64 - 1), true);
        cx.thread = cx.symbol(thread, (0, i64::from(threads) - 1), false);
        // A size of 0 is left for the verifier to refuse.
        if let Some(size @ 1..) = cx.builder.kernel().sub_group_size().map(i64::from) {
            let [sub_group, lane] = [Div, Rem].map(|op| cx.builder.binary_imm(op, thread, size));
            let sub_group = cx.symbol(sub_group, (0, i64::from(threads) / size - 1), false);
            sub_group.terms.iter().for_each(|term| cx.facts[term.0 as usize].per_lane = false);
            let lane = cx.symbol(lane, (0, size - 1), false);
            (cx.thread, cx.lane) = (&sub_group * size + &lane, Some(lane));
        }
        cx
    }

    /// The work-group's index.
    pub fn group(&self) -> Expr {
        self.group.clone()
    }

    /// The thread's index in its work-group.
    pub fn thread(&self) -> Expr {
        self.thread.clone()
    }

    /// An `I64` that is always within these inclusive bounds, and is `uniform` if a whole
    /// work-group shares it.
    pub fn symbol(&mut self, value: Value, bounds: (i64, i64), uniform: bool) -> Expr {
        self.intern(Atom::Value(value), (bounds.0.into(), bounds.1.into()), uniform)
    }

    /// Declares the next parameter, for which a launch passes [`Requirement::argument`].
    pub fn parameter(&mut self, requirement: Requirement) -> Expr {
        let bounds = requirement.argument_bounds();
        let value = self.builder.scalar(Type::I64, Some(bounds));
        &self.symbol(value, bounds, true) * requirement.multiple
    }

    fn intern(&mut self, atom: Atom, bounds: Bounds, uniform: bool) -> Expr {
        if bounds.0 == bounds.1 {
            return (bounds.0 as i64).into();
        }
        let next = self.facts.len() as AtomId;
        let id = *self.interned.entry(atom.clone()).or_insert(next);
        if id == next {
            let per_lane = match &atom {
                Atom::Value(_) => !uniform,
                Atom::Div(x, _) | Atom::Mod(x, _) => self.is_per_lane(x),
                Atom::Product(x, y) => self.is_per_lane(x) || self.is_per_lane(y),
            };
            self.facts.push(Facts { atom, bounds, uniform, per_lane, expanded: Expr::atom(id) });
        }
        Expr::atom(id)
    }

    pub(super) fn bounds(&self, x: &Expr) -> Bounds {
        let start = (x.constant.into(), x.constant.into());
        x.terms.iter().fold(start, |(least, greatest): Bounds, &(atom, factor)| {
            let term =
                product_bounds(self.facts[atom as usize].bounds, (factor.into(), factor.into()));
            (least.saturating_add(term.0), greatest.saturating_add(term.1))
        })
    }

    /// An upper bound.
    pub fn greatest(&self, x: &Expr) -> i64 {
        self.bounds(x).1.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Whether all threads of a group have the same value.
    pub fn is_uniform(&self, x: &Expr) -> bool {
        x.terms.iter().all(|&(atom, _)| self.facts[atom as usize].uniform)
    }

    pub(super) fn is_per_lane(&self, x: &Expr) -> bool {
        x.terms.iter().any(|&(atom, _)| self.facts[atom as usize].per_lane)
    }

    /// The thread's index in its sub-group and their size, where all its threads are sure to be.
    pub(super) fn whole_sub_group(&self) -> Option<(&Expr, i64)> {
        let size = self.builder.kernel().sub_group_size().filter(|_| self.depth == 0)?;
        Some((self.lane.as_ref()?, size.into()))
    }

    /// The product. Constant parts stay outside the new atom, so neighbours share it.
    pub fn mul(&mut self, x: &Expr, y: &Expr) -> Expr {
        let (left, right) = (x.without_constant(), y.without_constant());
        let linear = x * y.constant + &(&right * x.constant);
        let (left_factor, right_factor) = (left.common_factor(), right.common_factor());
        if left_factor == 0 || right_factor == 0 {
            return linear;
        }
        let (left, right) = (left.split(left_factor).0, right.split(right_factor).0);
        let bounds = product_bounds(self.bounds(&left), self.bounds(&right));
        let uniform = self.is_uniform(&left) && self.is_uniform(&right);
        let product = self.intern(Atom::Product(left, right), bounds, uniform);
        linear + &(&product * left_factor.wrapping_mul(right_factor))
    }

    /// The quotient by a positive constant, rounded down, and the remainder.
    pub fn div_mod(&mut self, x: &Expr, divisor: i64) -> (Expr, Expr) {
        let (high, low) = x.split(divisor);
        let (least, greatest) = self.bounds(&low);
        let buckets = (least.div_euclid(divisor.into()), greatest.div_euclid(divisor.into()));
        if buckets.0 == buckets.1 {
            let carry = buckets.0 as i64;
            return (high + carry, low + carry.wrapping_mul(-divisor));
        }
        if let Some((step, coarse, fine)) = self.separate(&low, divisor) {
            let (quotient, remainder) = self.div_mod(&coarse, divisor / step);
            return (high + &quotient, &remainder * step + &fine);
        }
        let uniform = self.is_uniform(&low);
        let quotient = match self.as_quotient(&low, divisor) {
            Some((dividend, both)) => self.div_mod(&dividend, both).0,
            None => self.intern(Atom::Div(low.clone(), divisor), buckets, uniform),
        };
        let expanded = self.expand(&(low.clone() - &(&quotient * divisor)));
        let remainder = self.intern(Atom::Mod(low, divisor), (0, i128::from(divisor) - 1), uniform);
        self.facts[remainder.terms[0].0 as usize].expanded = expanded;
        (high + &quotient, remainder)
    }

    /// `(step, coarse, fine)` with `x = step * coarse + fine`, where `step` divides `divisor` and
    /// `fine` is too small ever to carry.
    pub(super) fn separate(&self, x: &Expr, divisor: i64) -> Option<(i64, Expr, Expr)> {
        let mut factors: Vec<i64> = x.terms.iter().map(|term| term.1).collect();
        factors.sort_by_key(|factor| std::cmp::Reverse(factor.unsigned_abs()));
        let steps = factors.into_iter().scan(divisor, |step, factor| {
            *step = gcd(*step, factor);
            (*step > 1).then_some(*step)
        });
        steps.into_iter().find_map(|step| {
            let (coarse, fine) = x.split(step);
            let (least, greatest) = self.bounds(&fine);
            (least >= 0 && greatest < step.into()).then_some((step, coarse, fine))
        })
    }

    /// A quotient of a quotient is one division, by the product of the divisors.
    fn as_quotient(&self, x: &Expr, divisor: i64) -> Option<(Expr, i64)> {
        let [(atom, 1)] = x.terms[..] else { return None };
        let Atom::Div(dividend, first) = &self.facts[atom as usize].atom else { return None };
        let both = first.checked_mul(divisor)?;
        Some((dividend.clone() + x.constant * first, both))
    }

    /// The same number with each remainder written as `x - m * (x / m)`. Its bounds get worse,
    /// but the digits of a contiguous run cancel and an alignment shows in its factors.
    pub fn expand(&self, x: &Expr) -> Expr {
        x.terms.iter().fold(x.constant.into(), |sum, &(atom, factor)| {
            sum + &(&self.facts[atom as usize].expanded * factor)
        })
    }
}

fn product_bounds(x: Bounds, y: Bounds) -> Bounds {
    const FAR: i128 = 1 << 100;
    let corners = [(x.0, y.0), (x.0, y.1), (x.1, y.0), (x.1, y.1)];
    let corners = corners.map(|(x, y)| x.saturating_mul(y).clamp(-FAR, FAR));
    corners.iter().fold((FAR, -FAR), |(least, greatest), &x| (least.min(x), greatest.max(x)))
}
