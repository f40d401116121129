//! Linear forms over atoms.

use std::ops::{Add, Mul, Sub};

use smallvec::{SmallVec, smallvec};

/// An atom's position in its [`Context`](super::Context).
pub(super) type AtomId = u32;

/// A constant plus multiples of atoms, which a [`Context`](super::Context) defines.
///
/// Arithmetic wraps, as the kernel's does: only offsets that a mask rules out get that large.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr {
    /// Sorted by atom, with no factor of zero.
    pub(super) terms: SmallVec<[(AtomId, i64); 6]>,
    pub(super) constant: i64,
}

/// Writing a kernel clones expressions all the time. The derived method would clone the terms one
/// by one, and this one copies them at once.
impl Clone for Expr {
    fn clone(&self) -> Self {
        Self { terms: SmallVec::from_slice(&self.terms), constant: self.constant }
    }
}

/// The greatest common divisor, which is never negative. That of zeros is zero.
pub fn gcd(x: i64, y: i64) -> i64 {
    let (mut x, mut y) = (x.unsigned_abs(), y.unsigned_abs());
    while y != 0 {
        (x, y) = (y, x % y);
    }
    i64::try_from(x).unwrap_or(1 << 62)
}

impl Expr {
    pub(super) fn atom(id: AtomId) -> Self {
        Self { terms: smallvec![(id, 1)], constant: 0 }
    }

    /// Its value, if it has no atoms.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// What all its atoms' factors share.
    pub(super) fn common_factor(&self) -> i64 {
        self.terms.iter().fold(0, |shared, &(_, factor)| gcd(shared, factor))
    }

    pub(super) fn without_constant(&self) -> Self {
        Self { constant: 0, ..self.clone() }
    }

    /// `(high, low)` with `self = divisor * high + low`. `low` has the terms that are no multiples
    /// of `divisor`, and a constant in `0..divisor`.
    pub(super) fn split(&self, divisor: i64) -> (Self, Self) {
        let mut high = Self::from(self.constant.div_euclid(divisor));
        let mut low = Self::from(self.constant.rem_euclid(divisor));
        for &(atom, factor) in &self.terms {
            match factor % divisor {
                0 => high.terms.push((atom, factor / divisor)),
                _ => low.terms.push((atom, factor)),
            }
        }
        (high, low)
    }
}

impl From<i64> for Expr {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl Add<&Expr> for Expr {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        for &(atom, factor) in &other.terms {
            match self.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) => match self.terms[at].1.wrapping_add(factor) {
                    0 => _ = self.terms.remove(at),
                    sum => self.terms[at].1 = sum,
                },
                Err(at) => self.terms.insert(at, (atom, factor)),
            }
        }
        self.constant = self.constant.wrapping_add(other.constant);
        self
    }
}

impl Add<i64> for Expr {
    type Output = Self;

    fn add(self, other: i64) -> Self {
        Self { constant: self.constant.wrapping_add(other), ..self }
    }
}

impl Sub<&Expr> for Expr {
    type Output = Self;

    fn sub(self, other: &Self) -> Self {
        self + &(other * -1)
    }
}

impl Mul<i64> for &Expr {
    type Output = Expr;

    fn mul(self, other: i64) -> Expr {
        let mut product = Expr::from(self.constant.wrapping_mul(other));
        for &(atom, factor) in &self.terms {
            match factor.wrapping_mul(other) {
                0 => {}
                factor => product.terms.push((atom, factor)),
            }
        }
        product
    }
}
