//! Bounds on integers, read as signed, and on `Bool`s.

use crate::op::{BinaryOp, CompareOp, Type};

/// Inclusive bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range(pub(super) i64, pub(super) i64);

impl Range {
    pub(super) fn full(ty: Type) -> Self {
        match ty {
            Type::Bool => Self(0, 1),
            Type::I32 => Self(i32::MIN.into(), i32::MAX.into()),
            _ => Self(i64::MIN, i64::MAX),
        }
    }

    pub(super) fn within(self, other: Self) -> bool {
        other.0 <= self.0 && self.1 <= other.1
    }

    pub(super) fn fits_i32(self) -> bool {
        self.within(Self::full(Type::I32))
    }

    pub(super) fn single(self) -> Option<i64> {
        (self.0 == self.1).then_some(self.0)
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    pub(super) fn intersect(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    /// None if nothing is known or the result may wrap.
    pub(super) fn binary(op: BinaryOp, ty: Type, x: Self, y: Self) -> Option<Self> {
        use BinaryOp::*;
        let corners = |f: fn(i64, i64) -> Option<i64>| {
            let values = [f(x.0, y.0)?, f(x.0, y.1)?, f(x.1, y.0)?, f(x.1, y.1)?];
            Some(Self(values.into_iter().min()?, values.into_iter().max()?))
        };
        let shifts = y.within(Self(0, i64::from(ty.width()) - 1));
        let range = match op {
            Add => corners(i64::checked_add)?,
            Sub => corners(i64::checked_sub)?,
            Mul => corners(i64::checked_mul)?,
            Min => Self(x.0.min(y.0), x.1.min(y.1)),
            Max => Self(x.0.max(y.0), x.1.max(y.1)),
            Div if x.0 >= 0 && y.0 >= 0 => Self(x.0 / y.1.max(1), x.1 / y.0.max(1)),
            Rem if y.0 >= 0 && y.1 > 0 => {
                Self(0, if x.0 >= 0 { x.1.min(y.1 - 1) } else { y.1 - 1 })
            }
            And => Self(0, [x, y].iter().filter(|side| side.0 >= 0).map(|side| side.1).min()?),
            Or | Xor if x.0 >= 0 && y.0 >= 0 => {
                Self(0, i64::MAX >> ((x.1 | y.1).leading_zeros() - 1))
            }
            Shl if shifts && y.1 < 63 => corners(|x, y| x.checked_mul(1 << y))?,
            Shr if shifts && x.0 < 0 && y.0 > 0 => Self(0, (ty.all_ones() >> y.0) as i64),
            Shr | Sar if shifts && (op == Sar || x.0 >= 0) => corners(|x, y| Some(x >> y))?,
            _ => return None,
        };
        range.within(Self::full(ty)).then_some(range)
    }

    /// The outcome of a comparison of integers, if the bounds decide it.
    pub(super) fn compare(op: CompareOp, x: Self, y: Self) -> Option<bool> {
        let (always, never) = match op {
            CompareOp::Below if x.0 < 0 || y.0 < 0 => return None,
            CompareOp::Lt | CompareOp::Below => (x.1 < y.0, x.0 >= y.1),
            CompareOp::Le => (x.1 <= y.0, x.0 > y.1),
            CompareOp::Eq => (false, x.1 < y.0 || y.1 < x.0),
            CompareOp::Ne => (x.1 < y.0 || y.1 < x.0, false),
        };
        (always || never).then_some(always)
    }
}
