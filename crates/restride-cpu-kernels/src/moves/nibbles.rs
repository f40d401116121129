//! Transposes 4-bit elements without unpacking them.
//!
//! A *square* is two neighbouring elements of one row and the two below them, which is two bytes.
//! Each square is transposed within those bytes, and then an ordinary move of bytes does the rest.

use std::ops::Range;

use super::Loops;
use super::repeats::Repeats;
use crate::Loop;

/// The kernel that transposes each square of some pairs of rows.
#[derive(Debug)]
pub(super) struct Squares {
    /// The bytes of a row.
    bytes: usize,
    /// The bytes from the first row of a pair to the second.
    distance: usize,
    pub(super) repeats: Repeats,
}

/// Whether a move with these loops over nibbles transposes whole squares, and its source's rows
/// have at least 64 nibbles, which is long enough for vector code.
pub fn has_squares(loops: &[Loop]) -> bool {
    const LEAST_ROW: usize = 64;
    let find = |stride: fn(&Loop) -> usize| loops.iter().position(|x| x.size > 1 && stride(x) == 1);
    let Some((across, down)) = find(|x| x.from).zip(find(|x| x.to)) else { return false };
    let is_even = |(at, x): (usize, &Loop)| {
        let src = if at == across { x.size } else { x.from };
        let dst = if at == down { x.size } else { x.to };
        x.size == 1 || (src | dst) % 2 == 0
    };
    across != down && loops[across].size >= LEAST_ROW && loops.iter().enumerate().all(is_even)
}

impl Squares {
    /// Splits a transpose whose loops [`has_squares`] accepts into two moves. It gives the kernel
    /// for the squares, and the loops of the move of bytes that follows.
    pub(super) fn new(loops: &[Loop]) -> (Self, Loops) {
        let (mut bytes, mut distance, mut rows, mut moved) = (0, 0, Loops::new(), Loops::new());
        let loops = loops.iter().filter(|x| x.size > 1);
        let column = loops.clone().find(|x| x.from == 1).map_or(0, |x| x.to / 2);
        for &Loop { size, from, to } in loops {
            if from == 1 {
                bytes = size / 2;
                moved.push(Loop { size: size / 2, from: 1, to });
            } else if to == 1 {
                distance = from / 2;
                rows.push(Loop { size: size / 2, from, to: 1 });
                // The second row of a pair ends up with the odd columns.
                moved.push(Loop { size: 2, from: distance, to: column });
            } else {
                rows.push(Loop { size, from: from / 2, to: to / 2 });
            }
        }
        moved.extend_from_slice(&rows);
        (Self { bytes, distance, repeats: Repeats::new(&super::signed(&rows)) }, moved)
    }

    pub(super) fn bytes(&self) -> usize {
        2 * self.bytes
    }

    /// # Safety
    ///
    /// The array is valid for its loops, and no two of its rows overlap.
    #[inline(always)]
    pub(super) unsafe fn run(&self, range: Range<usize>, array: *mut u8) {
        self.repeats.each(
            range,
            array,
            array,
            #[inline(always)]
            |first, _| {
                // SAFETY: the caller promises that each row is valid and overlaps no other.
                let row = |start: *const u8| unsafe {
                    std::slice::from_raw_parts_mut(start.cast_mut(), self.bytes)
                };
                transpose(row(first), row(first.wrapping_add(self.distance)));
            },
        );
    }
}

#[inline(always)]
fn transpose(even: &mut [u8], odd: &mut [u8]) {
    for (x, y) in even.iter_mut().zip(odd) {
        (*x, *y) = (*x & 0xf | *y << 4, *x >> 4 | *y & 0xf0);
    }
}
