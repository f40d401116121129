//! Arithmetic on a *block* of 32 numbers, which is a few vectors of any instruction set.
//!
//! Each operation goes through all of a block's vectors before the next operation starts. The
//! vectors do not depend on each other, so the processor stays busy even in a long chain of
//! operations that each need the result of the one before. In a loop over single vectors it would
//! wait.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use bytemuck::{Zeroable, cast};

use super::{Comparison, Isa, Product};

/// How many elements are worked on side by side.
pub const BLOCK: usize = 32;

/// A block of unsigned 32-bit integers, whose arithmetic wraps.
#[derive(Clone, Copy)]
pub(crate) struct Words<I: Isa> {
    isa: I,
    block: I::Block,
}

/// A block of f32 numbers.
#[derive(Clone, Copy)]
pub(crate) struct Floats<I: Isa>(Words<I>);

/// Builds a block by evaluating `$vector` once for each of its vectors. Within that expression,
/// each operand's name stands for the corresponding vector of that operand.
macro_rules! each_vector {
    ($isa:expr, |$($operand:ident),*| $vector:expr) => {{
        let mut block = <I::Block>::zeroed();
        for (at, own) in block.as_mut().iter_mut().enumerate() {
            $(let $operand = $operand.block.as_ref()[at];)*
            *own = $vector;
        }
        Words::new($isa, block)
    }};
}

impl<I: Isa> Words<I> {
    #[inline(always)]
    pub(crate) fn new(isa: I, block: I::Block) -> Self {
        Self { isa, block }
    }

    #[inline(always)]
    pub(crate) fn of(isa: I, words: [u32; BLOCK]) -> Self {
        Self::new(isa, cast(words))
    }

    #[inline(always)]
    pub(crate) fn splat(isa: I, word: u32) -> Self {
        let mut block = I::Block::zeroed();
        block.as_mut().fill(isa.splat(word));
        Self { isa, block }
    }

    #[inline(always)]
    pub(crate) fn isa(self) -> I {
        self.isa
    }

    #[inline(always)]
    pub(crate) fn block(self) -> I::Block {
        self.block
    }

    #[inline(always)]
    pub(crate) fn words(self) -> [u32; BLOCK] {
        cast(self.block)
    }

    /// See [`Isa::keep_together`].
    #[inline(always)]
    pub(crate) fn together(self) -> Self {
        Self::new(self.isa, self.isa.keep_together(self.block))
    }

    /// The floats that have these bits.
    #[inline(always)]
    pub(crate) fn as_floats(self) -> Floats<I> {
        Floats(self)
    }

    /// The floats that are nearest to these words as signed integers.
    #[inline(always)]
    pub(crate) fn signed_to_floats(self) -> Floats<I> {
        let x = self;
        Floats(each_vector!(self.isa, |x| self.isa.signed_to_floats(x)))
    }

    #[inline(always)]
    pub(crate) fn min(self, limit: u32) -> Self {
        let x = self;
        each_vector!(self.isa, |x| self.isa.min(x, self.isa.splat(limit)))
    }

    #[inline(always)]
    pub(crate) fn max(self, limit: u32) -> Self {
        let x = self;
        each_vector!(self.isa, |x| self.isa.max(x, self.isa.splat(limit)))
    }

    #[inline(always)]
    pub(crate) fn multiply_wide(self, factor: u32) -> Product<Self> {
        let (mut low, mut high) = (self, self);
        for (at, &vector) in self.block.as_ref().iter().enumerate() {
            let product = self.isa.multiply_wide(vector, factor);
            (low.block.as_mut()[at], high.block.as_mut()[at]) = (product.low, product.high);
        }
        Product { low, high: high.together() }
    }

    /// Its words where the comparison holds between `x` and `y`, and else those of `otherwise`.
    #[inline(always)]
    pub(crate) fn when(self, x: Self, comparison: Comparison, y: Self, otherwise: Self) -> Self {
        let then = self;
        each_vector!(self.isa, |x, y, then, otherwise| self
            .isa
            .select(comparison, [x, y, then, otherwise]))
    }
}

impl<I: Isa> Floats<I> {
    #[inline(always)]
    pub(crate) fn of(isa: I, numbers: [f32; BLOCK]) -> Self {
        Self(Words::new(isa, cast(numbers)))
    }

    #[inline(always)]
    pub(crate) fn splat(isa: I, number: f32) -> Self {
        Self(Words::splat(isa, number.to_bits()))
    }

    #[inline(always)]
    pub(crate) fn isa(self) -> I {
        self.0.isa
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> Words<I> {
        self.0
    }

    #[inline(always)]
    pub(crate) fn numbers(self) -> [f32; BLOCK] {
        cast(self.0.block)
    }

    #[inline(always)]
    pub(crate) fn abs(self) -> Self {
        Self(self.0 & u32::MAX >> 1)
    }

    /// Lowers the numbers that are above a limit. A NaN stays a NaN.
    #[inline(always)]
    pub(crate) fn at_most(self, limit: f32) -> Self {
        let Self(x @ Words { isa, .. }) = self;
        Self(each_vector!(isa, |x| isa.min_floats(isa.splat(limit.to_bits()), x)))
    }

    /// Raises the numbers that are below a limit. A NaN stays a NaN.
    #[inline(always)]
    pub(crate) fn at_least(self, limit: f32) -> Self {
        let Self(x @ Words { isa, .. }) = self;
        Self(each_vector!(isa, |x| isa.max_floats(isa.splat(limit.to_bits()), x)))
    }

    /// `self * factor + term`, which is rounded once or twice.
    #[inline(always)]
    pub(crate) fn times_plus(self, Self(factor): Self, Self(term): Self) -> Self {
        let Self(x @ Words { isa, .. }) = self;
        Self(each_vector!(isa, |x, factor, term| isa.multiply_add(x, factor, term)).together())
    }

    /// See [`Isa::rough_reciprocal`].
    #[inline(always)]
    pub(crate) fn rough_reciprocal(self) -> Self {
        let Self(x @ Words { isa, .. }) = self;
        Self(each_vector!(isa, |x| isa.rough_reciprocal(x)))
    }

    /// See [`Isa::round_floats`].
    #[inline(always)]
    pub(crate) fn round(self) -> Self {
        let Self(x @ Words { isa, .. }) = self;
        Self(each_vector!(isa, |x| isa.round_floats(x)).together())
    }

    /// See [`Isa::round_to_integers`].
    #[inline(always)]
    pub(crate) fn round_to_integers(self) -> Words<I> {
        let Self(x @ Words { isa, .. }) = self;
        each_vector!(isa, |x| isa.round_to_integers(x))
    }

    /// `words` where these floats are not NaNs, and `of_nan` where they are.
    #[inline(always)]
    pub(crate) fn unless_nan(self, words: Words<I>, of_nan: u32) -> Words<I> {
        words.when(self.0, Comparison::EqualFloats, self.0, Words::splat(self.0.isa, of_nan))
    }
}

/// Defines operators between two blocks of words, and between a block and one word for all.
macro_rules! word_operators {
    ($($operator:ident::$method:ident => $operation:ident),*) => {$(
        impl<I: Isa> $operator for Words<I> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, y: Self) -> Self {
                let x = self;
                each_vector!(self.isa, |x, y| self.isa.$operation(x, y))
            }
        }

        impl<I: Isa> $operator<u32> for Words<I> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, y: u32) -> Self {
                self.$method(Self::splat(self.isa, y))
            }
        }
    )*};
}

word_operators!(BitAnd::bitand => and, BitOr::bitor => or, BitXor::bitxor => xor);
word_operators!(Add::add => add, Sub::sub => subtract, Mul::mul => multiply);
word_operators!(Shl::shl => shift_left, Shr::shr => shift_right);

macro_rules! float_operators {
    ($($operator:ident::$method:ident => $operation:ident),*) => {$(
        impl<I: Isa> $operator for Floats<I> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, Self(y): Self) -> Self {
                let Self(x @ Words { isa, .. }) = self;
                Self(each_vector!(isa, |x, y| isa.$operation(x, y)).together())
            }
        }
    )*};
}

float_operators!(Add::add => add_floats, Sub::sub => subtract_floats);
float_operators!(Mul::mul => multiply_floats, Div::div => divide_floats);
