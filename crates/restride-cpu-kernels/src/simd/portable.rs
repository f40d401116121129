//! Plain Rust, which the compiler vectorizes for its target.

use super::{Isa, Kernel, Lanes, Lent};

#[derive(Clone, Copy)]
struct Portable;

#[inline(never)]
pub(super) fn run<K: Kernel>(kernel: Lent<'_, K>) -> K::Output {
    kernel.take().run(Portable)
}

impl Isa for Portable {
    type Wide = [u8; 16];
    type Medium = [u8; 16];
    type Narrow = [u8; 16];
}

impl Lanes for [u8; 16] {
    #[inline(always)]
    unsafe fn gather(lane: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller gives the address of a lane.
        unsafe { lane(0).cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn zip<const BYTES: usize>(self, other: Self) -> [Self; 2] {
        let mut both = [0; 32];
        for at in 0..16 / BYTES {
            both[2 * at * BYTES..][..BYTES].copy_from_slice(&self[at * BYTES..][..BYTES]);
            both[(2 * at + 1) * BYTES..][..BYTES].copy_from_slice(&other[at * BYTES..][..BYTES]);
        }
        bytemuck::cast(both)
    }
}
