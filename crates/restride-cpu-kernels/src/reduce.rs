//! Takes a maximum or a sum of each group of elements.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::function::Reduction;

use crate::simd::{Isa, Kernel, keep_loop};
use crate::{Loop, Simd};

/// How many elements of a long group are combined side by side. The rest of the group is taken a
/// quarter as many at a time, and the last few one by one.
const SIDE_BY_SIDE: usize = 64;

/// Combines the elements of two loops into their groups' results.
///
/// A loop's `to` stride is 0 if it stays within a group. A maximum of floats is left as a code of
/// the elements' own type. It is computed by comparing codes as integers, since floats without a
/// sign have the same order as their codes. A sum is left as an s32, and is not yet multiplied by
/// its factor.
#[derive(Debug)]
pub struct Reduce<'a> {
    /// What is taken of each group.
    pub reduction: Reduction,
    /// The type of the elements: f32, f16 or bf16 for a maximum, and s32 or up to 8 bits for a sum.
    pub data_type: DataType,
    /// The inner loop. Its strides count elements.
    pub inner: Loop,
    /// The outer loop.
    pub outer: Loop,
    /// The elements, aligned to their size.
    pub codes: &'a [u8],
    /// The results so far, which start as zero bits.
    pub results: &'a mut [u8],
}

impl Kernel for Reduce<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // Results start at 0, and codes are compared as signed integers, so a code with its sign
        // bit set never wins. So that negative numbers can win, `LargestNegative` first flips that
        // bit, and `LargestMagnitude` clears it.
        macro_rules! maximum {
            ($integer:ty) => {{
                let (flip, keep) = match self.reduction {
                    Reduction::LargestPositive => (0, -1),
                    Reduction::LargestNegative => (<$integer>::MIN, -1),
                    _ => (0, <$integer>::MAX),
                };
                self.fold(
                    |code| (<$integer>::from_le(code) ^ flip) & keep,
                    <$integer>::max,
                    <$integer>::to_le,
                )
            }};
        }
        match (self.reduction, self.data_type) {
            (Reduction::Sum { .. }, DataType::S32) => {
                self.fold(i32::from_le, i32::wrapping_add, i32::to_le)
            }
            (Reduction::Sum { .. }, ty) => {
                let is_signed = matches!(ty, DataType::S8 | DataType::S4);
                let sign_bit = i32::from(is_signed) << (ty.bits() - 1);
                let value = |code: u8| (i32::from(code) ^ sign_bit) - sign_bit;
                self.fold(value, i32::wrapping_add, i32::to_le)
            }
            (_, DataType::F32) => maximum!(i32),
            _ => maximum!(i16),
        }
    }
}

impl Reduce<'_> {
    /// Combines the elements.
    pub fn combine(self, simd: Simd) {
        simd.run(self)
    }

    /// Combines each element into its group's result. `value` gives what an element contributes,
    /// and `swap` converts a result between little-endian and native order.
    #[inline(always)]
    fn fold<Code: Pod, R: Pod>(
        self,
        value: impl Fn(Code) -> R,
        combine: impl Fn(R, R) -> R,
        swap: impl Fn(R) -> R,
    ) {
        let Self { inner, outer, .. } = self;
        let (codes, results) =
            (cast_slice::<u8, Code>(self.codes), cast_slice_mut::<u8, R>(self.results));
        let update = |result: &mut R, value: R| *result = swap(combine(swap(*result), value));
        // Short groups that follow each other get a copy of the loop for each common length. With
        // that length as a constant, the compiler can reduce a group without an inner loop.
        macro_rules! in_groups_of {
            ($($len:literal),*) => {$(
                if (inner.from, inner.to, inner.size, outer.from, outer.to) == (1, 0, $len, $len, 1) {
                    for (result, group) in results[..outer.size].iter_mut().zip(codes.as_chunks::<$len>().0) {
                        update(result, group.iter().map(|&code| value(code)).fold(R::zeroed(), &combine));
                        keep_loop();
                    }
                    return;
                }
            )*};
        }
        in_groups_of!(16, 32, 64, 128);
        for row in 0..outer.size {
            let (codes, results) = (&codes[row * outer.from..], &mut results[row * outer.to..]);
            match (inner.from, inner.to) {
                (1, 0) => {
                    let (long, rest) = codes[..inner.size].as_chunks::<SIDE_BY_SIDE>();
                    let (short, rest) = rest.as_chunks::<{ SIDE_BY_SIDE / 4 }>();
                    let of_arrays = combine(
                        side_by_side(long, &value, &combine),
                        side_by_side(short, &value, &combine),
                    );
                    update(
                        &mut results[0],
                        rest.iter().map(|&code| value(code)).fold(of_arrays, &combine),
                    );
                }
                (1, 1) => {
                    for (result, &code) in results[..inner.size].iter_mut().zip(codes) {
                        update(result, value(code));
                    }
                }
                (from, to) => {
                    for at in 0..inner.size {
                        update(&mut results[at * to], value(codes[at * from]));
                    }
                }
            }
        }
    }
}

/// Combines the values of all elements of some arrays. It keeps `N` partial results, so that the
/// loop becomes vector code.
#[inline(always)]
fn side_by_side<Code: Pod, R: Pod, const N: usize>(
    arrays: &[[Code; N]],
    value: &impl Fn(Code) -> R,
    combine: &impl Fn(R, R) -> R,
) -> R {
    if arrays.is_empty() {
        return R::zeroed();
    }
    let mut partial = [R::zeroed(); N];
    for array in arrays {
        (0..N).for_each(|at| partial[at] = combine(partial[at], value(array[at])));
        keep_loop();
    }
    partial.into_iter().fold(R::zeroed(), combine)
}
