//! What the transcendental functions need of a number, so that they are written once for f32 and
//! f64.

use std::f64::consts::FRAC_1_SQRT_2;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use crate::simd::{Comparison, Floats, Isa};

/// One float or a block of them.
pub(super) trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// How many bits of its mantissa are stored.
    const STORED: u32;
    const BIAS: u32;

    /// `value` in the same type as `self`, whose own value is ignored.
    fn like(self, value: f64) -> Self;
    /// `self * factor + term`, which is rounded once or twice.
    fn times_plus(self, factor: Self, term: Self) -> Self;
    /// The reciprocal of a number of moderate size, to about a unit in the last place.
    fn rough_reciprocal(self) -> Self;
    fn abs(self) -> Self;
    /// Its magnitude with the sign of another.
    fn with_sign_of(self, other: Self) -> Self;
    /// The lesser of it and a limit. A NaN stays a NaN.
    fn at_most(self, limit: f64) -> Self;
    /// The greater of it and a limit. A NaN stays a NaN.
    fn at_least(self, limit: f64) -> Self;
    /// Itself if `x < y`, and else `otherwise`.
    fn when_less(self, x: Self, y: Self, otherwise: Self) -> Self;
    /// Itself if `x == y`, and else `otherwise`.
    fn when_equal(self, x: Self, y: Self, otherwise: Self) -> Self;
    /// The same float with the lower half of its mantissa cleared. A product of two such floats is
    /// exact.
    fn upper_half(self) -> Self;
    /// The float whose exponent field is this one's lowest bits.
    fn low_bits_as_exponent(self) -> Self;
    /// Takes a positive normal number apart.
    fn split(self) -> Split<Self>;
}

/// The number `mantissa * 2^exponent`, whose mantissa is as near to 1 as it can be.
pub(super) struct Split<R> {
    pub(super) mantissa: R,
    pub(super) exponent: R,
}

impl<I: Isa> Real for Floats<I> {
    const STORED: u32 = 23;
    const BIAS: u32 = 127;

    #[inline(always)]
    fn like(self, value: f64) -> Self {
        Self::splat(self.isa(), value as f32)
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, term: Self) -> Self {
        self.times_plus(factor, term)
    }

    #[inline(always)]
    fn rough_reciprocal(self) -> Self {
        self.rough_reciprocal()
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.abs()
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        (self.abs().bits() | other.bits() & 1 << 31).as_floats()
    }

    #[inline(always)]
    fn at_most(self, limit: f64) -> Self {
        self.at_most(limit as f32)
    }

    #[inline(always)]
    fn at_least(self, limit: f64) -> Self {
        self.at_least(limit as f32)
    }

    #[inline(always)]
    fn when_less(self, x: Self, y: Self, otherwise: Self) -> Self {
        self.bits().when(x.bits(), Comparison::LessFloats, y.bits(), otherwise.bits()).as_floats()
    }

    #[inline(always)]
    fn when_equal(self, x: Self, y: Self, otherwise: Self) -> Self {
        self.bits().when(x.bits(), Comparison::EqualFloats, y.bits(), otherwise.bits()).as_floats()
    }

    #[inline(always)]
    fn upper_half(self) -> Self {
        (self.bits() & u32::MAX << 12).as_floats()
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        (self.bits() << Self::STORED).as_floats()
    }

    #[inline(always)]
    fn split(self) -> Split<Self> {
        let least = (FRAC_1_SQRT_2 as f32).to_bits();
        let moved = self.bits() + (1f32.to_bits() - least);
        Split {
            mantissa: ((moved & ((1 << Self::STORED) - 1)) + least).as_floats(),
            exponent: ((moved >> Self::STORED) - Self::BIAS).signed_to_floats(),
        }
    }
}

/// One f64, for the instruction set `I`. The compiler makes vector code of a loop over these.
#[derive(Clone, Copy)]
pub(super) struct Double<I>(pub(super) f64, PhantomData<I>);

impl<I> Double<I> {
    #[inline(always)]
    pub(super) fn new(value: f64) -> Self {
        Self(value, PhantomData)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<I> $operator for Double<I> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::new(self.0.$method(other.0))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<I: Isa> Real for Double<I> {
    const STORED: u32 = 52;
    const BIAS: u32 = 1023;

    #[inline(always)]
    fn like(self, value: f64) -> Self {
        Self::new(value)
    }

    #[inline(always)]
    fn times_plus(self, factor: Self, term: Self) -> Self {
        if I::IS_NATIVE {
            Self::new(self.0.mul_add(factor.0, term.0))
        } else {
            self * factor + term
        }
    }

    #[inline(always)]
    fn rough_reciprocal(self) -> Self {
        Self::new(1.0 / self.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self::new(self.0.abs())
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        Self::new(self.0.copysign(other.0))
    }

    #[inline(always)]
    fn at_most(self, limit: f64) -> Self {
        if limit < self.0 { Self::new(limit) } else { self }
    }

    #[inline(always)]
    fn at_least(self, limit: f64) -> Self {
        if limit > self.0 { Self::new(limit) } else { self }
    }

    #[inline(always)]
    fn when_less(self, x: Self, y: Self, otherwise: Self) -> Self {
        if x.0 < y.0 { self } else { otherwise }
    }

    #[inline(always)]
    fn when_equal(self, x: Self, y: Self, otherwise: Self) -> Self {
        if x.0 == y.0 { self } else { otherwise }
    }

    #[inline(always)]
    fn upper_half(self) -> Self {
        Self::new(f64::from_bits(self.0.to_bits() & u64::MAX << 27))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self::new(f64::from_bits(self.0.to_bits() << Self::STORED))
    }

    #[inline(always)]
    fn split(self) -> Split<Self> {
        let (least, power) = (FRAC_1_SQRT_2.to_bits(), 1u64 << Self::STORED);
        let moved = self.0.to_bits().wrapping_add(1f64.to_bits() - least);
        // The last bit of the float `2^STORED` is worth 1. So putting the exponent field into its
        // low bits gives a float that is larger by the value of that field.
        let counted = f64::from_bits((power as f64).to_bits() | moved >> Self::STORED);
        Split {
            mantissa: Self::new(f64::from_bits(moved % power + least)),
            exponent: Self::new(counted - (power + u64::from(Self::BIAS)) as f64),
        }
    }
}
