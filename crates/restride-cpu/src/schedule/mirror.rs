//! A source with negative strides is loaded in long runs, into a *mirror*.
//!
//! A mirror is an image in which some loops go backward, as they do in the tensor. A move then
//! turns it into an ordinary image.

use restride_cpu_kernels::moves::{Address, Move, SignedLoops};
use restride_cpu_kernels::{LINE, Loop, Pair, Simd};

use super::image::Image;
use super::nest::Few;
use super::tiling::BoxLoops;
use super::transfer::End;

/// A backward loop with a longer stride than this does not go backward in the mirror. The runs that
/// it repeats are long enough, so the load itself can put them in forward order.
const MOST_STRIDE_BYTES: u64 = 2 * LINE as u64;

/// Says for each loop of a box whether it goes backward in the mirror.
pub(super) struct Mirror(Few<bool>);

impl Mirror {
    pub(super) fn new(loops: &BoxLoops, strides: &[i64], element_bytes: usize) -> Self {
        let is_backward = |(size, &stride): (usize, &i64)| {
            size > 1
                && stride < 0
                && stride.unsigned_abs() <= MOST_STRIDE_BYTES / element_bytes as u64
        };
        Self(loops.sizes().zip(strides).map(is_backward).collect())
    }

    /// Whether any loop goes backward. If none does, the mirror is an ordinary image already.
    pub(super) fn goes_backward(&self) -> bool {
        self.0.contains(&true)
    }

    /// These strides, with the other sign in the loops that go backward.
    pub(super) fn turned(&self, strides: impl IntoIterator<Item = i64>) -> Few<i64> {
        let each = strides.into_iter().zip(&self.0);
        each.map(|(stride, &is_backward)| if is_backward { -stride } else { stride }).collect()
    }

    /// The [`End`] at which a load writes, so that the mirror comes to lie in the bytes of `image`.
    pub(super) fn end(&self, loops: &BoxLoops, image: &Image) -> End {
        let forward = End::of_image(image);
        let strides = self.turned(forward.strides.iter().copied());
        let base = loops
            .sizes()
            .zip(&strides)
            .map(|(size, &stride)| (size as i64 - 1) * (-stride).max(0))
            .sum();
        End { base, strides, ..forward }
    }

    /// The moves from the mirror to an ordinary image of the same layout.
    pub(super) fn moves(
        &self,
        simd: Simd,
        loops: &BoxLoops,
        Pair { from, to }: Pair<&Image>,
    ) -> Vec<Move> {
        let (End { base, strides, .. }, bytes) = (self.end(loops, from), from.element_bytes());
        let each = loops.sizes().zip(strides).zip(&to.strides).filter(|(_, to)| **to > 0);
        let loops: SignedLoops =
            each.map(|((size, from), &to)| Loop { size, from: from as isize, to }).collect();
        let first = Address::in_workspace(from.address.offset + base as usize * bytes);
        Move::plan_signed(simd, first, to.address.offset, &loops, bytes)
    }
}
