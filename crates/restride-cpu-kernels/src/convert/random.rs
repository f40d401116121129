//! Stochastic rounding: draws the random words of a chunk's elements, and rounds by them.
//!
//! Each element has an *index*, which is its row-major position in its tensor. Its *random word* is
//! 32 bits that follow from that index and a seed. The *generator* is Philox, and one call of it
//! gives the words of four consecutive indices. Its input is their *counter*, which is any of those
//! indices divided by 4.

use bytemuck::cast;
use restride_common::DataType;

use super::{CHUNK, GRAIN};
use crate::simd::{BLOCK, Comparison, Floats, Isa, Kernel, Lanes, Simd, Words, each, keep_loop};

/// Neighbouring elements of a chunk whose indices are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct IndexRun {
    /// The first of the elements.
    pub start: u32,
    /// How many there are.
    pub len: u32,
    /// The index of the first, counted from [`Draw::base`].
    pub index: u64,
}

impl IndexRun {
    /// If runs of consecutive indices have at least this many elements on average, it pays to use
    /// all four words of each call of the generator.
    pub const LEAST_SHARING_LEN: usize = BLOCK;
}

/// Fills an array with the random word of each element.
#[derive(Debug)]
pub struct Draw<'a> {
    /// The generator's key.
    pub seed: u64,
    /// What is added to all indices.
    pub base: u64,
    /// How much the index grows from one element of a run to the next.
    pub stride: u64,
    /// The runs that cover the chunk's elements.
    pub runs: &'a [IndexRun],
    /// The words.
    pub words: &'a mut [u32],
}

impl Draw<'_> {
    /// Draws the words.
    pub fn draw(self, simd: Simd) {
        simd.run(self)
    }
}

impl Kernel for Draw<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        if self.stride == 1 && self.runs.len() * IndexRun::LEAST_SHARING_LEN <= self.words.len() {
            self.in_fours(isa)
        } else {
            self.one_by_one(isa)
        }
    }
}

impl Draw<'_> {
    /// Uses all four words of each counter, which needs consecutive indices.
    #[inline(always)]
    fn in_fours<I: Isa>(self, isa: I) {
        // The counters are put into each vector in such an order that the transpose in `in_order`,
        // which stays within the lanes, leaves the words in the order of their indices.
        let per_vector = size_of::<I::Wide>() / 4;
        let place =
            |at: usize| at - at % per_vector + at % 4 * (per_vector / 4) + at % per_vector / 4;
        let places = Words::of(isa, each(|at| place(at) as u32));
        for &IndexRun { start, len, index } in self.runs {
            let (mut index, mut words) =
                (self.base.wrapping_add(index), &mut self.words[start as usize..][..len as usize]);
            while !words.is_empty() {
                let (counter, skipped) = (index / 4, index as usize % 4);
                let low = places + counter as u32;
                // The low half of a counter carries into the high half if the addition has wrapped.
                // Since the added numbers are small, that is so just if the top bit has changed
                // from 1 to 0.
                let carries = ((low ^ u32::MAX) & counter as u32) >> 31;
                let drawn = in_order(philox(self.seed, low, carries + (counter >> 32) as u32));
                let own;
                (own, words) = words.split_at_mut(words.len().min(drawn.len() - skipped));
                match own.as_mut_array() {
                    Some(all) => *all = drawn,
                    None => own.copy_from_slice(&drawn[skipped..][..own.len()]),
                }
                index += own.len() as u64;
            }
        }
    }

    /// Gives each element a counter of its own, and uses one of its words.
    #[inline(always)]
    fn one_by_one<I: Isa>(self, isa: I) {
        let [mut lows, mut highs] = [[0; CHUNK + GRAIN]; 2];
        for &IndexRun { start, len, index } in self.runs {
            let halves =
                lows[start as usize..][..len as usize].iter_mut().zip(&mut highs[start as usize..]);
            for (at, (low, high)) in halves.enumerate() {
                let index =
                    self.base.wrapping_add(index).wrapping_add(self.stride.wrapping_mul(at as u64));
                (*low, *high) = (index as u32, (index >> 32) as u32);
            }
        }
        let indices = lows.as_chunks().0.iter().zip(highs.as_chunks().0);
        for (words, (&low, &high)) in self.words.as_chunks_mut::<BLOCK>().0.iter_mut().zip(indices)
        {
            let (low, high, zero) =
                (Words::of(isa, low), Words::of(isa, high), Words::splat(isa, 0));
            let [first, second, third, fourth] =
                philox(self.seed, low >> 2 | high << 30, high >> 2);
            let of_lower = second.when(low << 31, Comparison::LessSigned, zero, first);
            let of_upper = fourth.when(low << 31, Comparison::LessSigned, zero, third);
            *words = cast(of_upper.when(low << 30, Comparison::LessSigned, zero, of_lower).block());
            keep_loop();
        }
    }
}

/// The four words of Philox-4x32-10 for each of a block of counters, which are given as their
/// halves.
#[inline(always)]
fn philox<I: Isa>(seed: u64, low: Words<I>, high: Words<I>) -> [Words<I>; 4] {
    let zero = Words::splat(low.isa(), 0);
    let (mut words, mut key) = ([low, high, zero, zero], [seed as u32, (seed >> 32) as u32]);
    for _ in 0..10 {
        let (first, second) =
            (words[0].multiply_wide(0xd251_1f53), words[2].multiply_wide(0xcd9e_8d57));
        words = [
            second.high ^ (words[1] ^ key[0]),
            second.low,
            first.high ^ (words[3] ^ key[1]),
            first.low,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    words
}

/// Puts the four words of each counter side by side, by a transpose within each lane.
#[inline(always)]
fn in_order<I: Isa>([first, second, third, fourth]: [Words<I>; 4]) -> [u32; 4 * BLOCK] {
    let (mut all, blocks) =
        ([0; 4 * BLOCK], [first.block(), second.block(), third.block(), fourth.block()]);
    for (at, own) in all.chunks_exact_mut(size_of::<I::Wide>()).enumerate() {
        let vector = |word: usize| blocks[word].as_ref()[at];
        // SAFETY: a `Words<I>` holds an `I`, which proves that the processor has these vectors.
        let vectors = unsafe {
            let ([a, b], [c, d]) = (vector(0).zip::<4>(vector(1)), vector(2).zip::<4>(vector(3)));
            [a.zip::<8>(c), b.zip::<8>(d)]
        };
        bytemuck::cast_slice_mut(own).copy_from_slice(bytemuck::bytes_of(&vectors));
    }
    all
}

/// Rounds a block as [`round_stochastic_f64`](restride_common::convert::round_stochastic_f64) does,
/// in integers of 32 bits.
#[inline(always)]
pub(super) fn round_block_randomly<I: Isa>(
    ty: DataType,
    numbers: Floats<I>,
    random: Words<I>,
) -> Floats<I> {
    let (isa, magnitudes) = (numbers.isa(), numbers.abs().bits());
    let (mantissa, bias): (u32, u32) = match ty {
        DataType::F16 => (10, 15),
        DataType::F8E4m3 => (3, 7),
        DataType::F8E5m2 => (2, 15),
        DataType::F4E2m1 => (1, 1),
        // A bf16 has the exponents of an f32, so every number just loses its low 16 bits.
        DataType::Bf16 => {
            let rounded = ((numbers.bits() >> 16) + is_below(random, magnitudes << 16)) << 16;
            return numbers.unless_nan(rounded, f32::NAN.to_bits()).as_floats();
        }
        _ => return numbers,
    };
    let least_exponent = 128 - bias;
    // The *spacing* is the distance between the numbers of `ty` near each magnitude. It is a power
    // of two with this exponent field. Dividing by it is exact, and gives less than 2^11.
    let exponents = (magnitudes >> 23).max(least_exponent) - mantissa;
    let in_spacings =
        magnitudes.as_floats() * ((Words::splat(isa, 254) - exponents) << 23).as_floats();
    let significands = in_spacings.bits() & 0x7f_ffff | 1 << 23;
    // This many bits of each significand lie below the binary point. The limit of 149 matters only
    // to infinities and NaNs.
    let below = Words::splat(isa, 150) - (in_spacings.bits() >> 23).min(149);
    let fractions =
        significands << (Words::splat(isa, 32) - below.min(32)) >> (below.max(32) - 32).min(31);
    let spacings = (significands >> below.min(31)) + is_below(random, fractions);
    let rounded = (spacings.signed_to_floats() * (exponents << 23).as_floats()).bits()
        | numbers.bits() & 1 << 31;
    let infinity = Words::splat(isa, f32::INFINITY.to_bits());
    rounded.when(magnitudes, Comparison::LessSigned, infinity, numbers.bits()).as_floats()
}

/// 1 where `x` is below `y`, and else 0. Flipping the top bits lets signed integers compare them.
#[inline(always)]
fn is_below<I: Isa>(x: Words<I>, y: Words<I>) -> Words<I> {
    let zero = Words::splat(x.isa(), 0);
    (zero + 1).when(x ^ 1 << 31, Comparison::LessSigned, y ^ 1 << 31, zero)
}
