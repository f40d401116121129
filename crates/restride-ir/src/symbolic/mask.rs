//! Conditions on expressions, in a form that neighbouring elements share.

use smallvec::{SmallVec, smallvec};

use super::context::{Atom, Context};
use super::expr::Expr;
use crate::{BinaryOp, CompareOp, Type, Value};

/// A conjunction of inequalities.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mask(
    /// Sorted expressions that must be negative, or `None` for a mask that never holds.
    Option<SmallVec<[Expr; 1]>>,
);

impl Mask {
    /// The mask that always holds.
    pub fn always() -> Self {
        Self(Some(SmallVec::new()))
    }

    /// Whether it is known never to hold.
    pub fn is_never(&self) -> bool {
        self.0.is_none()
    }

    /// The mask that holds where both do.
    #[must_use]
    pub fn and(self, other: &Self) -> Self {
        let (Some(mut all), Some(others)) = (self.0, &other.0) else { return Self(None) };
        for negative in others {
            match all.binary_search_by(|known| known.terms.cmp(&negative.terms)) {
                Ok(at) => all[at].constant = all[at].constant.max(negative.constant),
                Err(at) => all.insert(at, negative.clone()),
            }
        }
        Self(Some(all))
    }
}

impl Context {
    /// `x < y`, with common factors taken out: `8t + 1 < 64` and `8t + 7 < 64` are one mask.
    pub fn less(&self, x: &Expr, y: &Expr) -> Mask {
        let difference = x.clone() - y;
        match self.bounds(&difference) {
            (_, ..0) => return Mask::always(),
            (0.., _) => return Mask(None),
            _ => {}
        }
        // What is too small to carry cannot change the sign.
        if let Some((_, coarse, _)) = self.separate(&difference, 0) {
            return self.less(&coarse, &0.into());
        }
        let mut own = difference.terms.iter().filter(|term| !self.facts[term.0 as usize].uniform);
        if let (Some(&(atom, sign @ (1 | -1))), None) = (own.next(), own.next())
            && let Atom::Div(dividend, divisor) = &self.facts[atom as usize].atom
        {
            // A bound on a quotient is one on its dividend, where neighbours differ by constants.
            let bound = &(&Expr::atom(atom) * sign - &difference) * sign;
            let (least, greatest) = self.bounds(&bound);
            if least.abs().max(greatest.abs()).saturating_mul((*divisor).into()) < 1 << 61 {
                return match sign {
                    1 => self.less(dividend, &(&bound * *divisor)),
                    _ => self.at_least(dividend, &(&(bound + 1) * *divisor)),
                };
            }
        }
        Mask(Some(smallvec![difference]))
    }

    /// `x >= y`.
    pub fn at_least(&self, x: &Expr, y: &Expr) -> Mask {
        self.less(&(y.clone() + -1), x)
    }

    pub(super) fn is_mask_per_lane(&self, mask: &Mask) -> bool {
        mask.0.iter().flatten().any(|negative| self.is_per_lane(negative))
    }

    /// A mask that holds where a `Bool` does.
    pub fn mask_of(&mut self, holds: Value) -> Mask {
        let [one, zero] = [1, 0].map(|value| self.builder.int(Type::I64, value));
        let flag = self.builder.select(holds, one, zero);
        let flag = self.symbol(flag, (0, 1), false);
        self.less(&0.into(), &flag)
    }

    /// Emits a mask as a `Bool`.
    pub fn lower_mask(&mut self, mask: &Mask) -> Value {
        let mut all = self.builder.constant(Type::Bool, mask.0.is_some().into());
        for negative in mask.0.iter().flatten() {
            let variable = self.lower(&negative.without_constant());
            let bound = negative.constant.wrapping_neg();
            let holds = self.builder.compare_imm(CompareOp::Lt, variable, bound);
            all = self.builder.binary(BinaryOp::And, holds, all);
        }
        all
    }
}
