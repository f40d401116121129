//! Cuts a box's transfer into spans, and checks their addresses.

use super::{Kind, Span};
use crate::memory::Shared;
use crate::transfer::{Place, Runs, SPAN_BYTES, Transfer, runs_in_span};
use crate::worker::{Arguments, Tensor};

/// A box, and the memories that its transfers go between.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) ranges: &'a [(i64, i64)],
    pub(crate) args: &'a Arguments<'a>,
    pub(crate) scratch: Shared<'a>,
}

impl Route<'_> {
    /// Gives a transfer's spans, of which those of whole bytes have up to `MOST`. It writes indices
    /// at once.
    ///
    /// # Safety
    ///
    /// No other thread is using the scratch memory.
    #[inline(always)]
    pub(crate) unsafe fn spans<const MOST: usize>(
        self,
        transfer: &Transfer,
        mut visit: impl FnMut(Span),
    ) {
        let size = i64::from(transfer.bits.div_ceil(8));
        let [(from, from_base), (to, to_base)] =
            [self.memory(transfer.ends[0].place), self.memory(transfer.ends[1].place)];
        assert!(to.writable, "a run checks that its destinations are writable");
        let is_load = matches!(transfer.ends[1].place, Place::Scratch(_));
        transfer.each_runs(
            self.ranges,
            #[inline(always)]
            |runs| {
                let starts =
                    [(runs.starts[0] + from_base) * size, (runs.starts[1] + to_base) * size];
                let strides = [runs.strides[0] * size, runs.strides[1] * size];
                let (ends, scaled) =
                    ([from, to], Runs { starts, strides, len: runs.len * size, ..runs });
                match (transfer.ends[0].place, transfer.bits, is_load) {
                    // SAFETY: it is in the caller's scratch memory.
                    (Place::Indices, ..) => unsafe { write_indices(to, runs) },
                    _ if transfer.is_packed => {
                        let [starts, strides] = [starts, strides].map(|x| [x[0] / 2, x[1] / 2]);
                        let bytes = Runs { starts, strides, len: runs.len / 2, ..runs };
                        cut::<0, 0>(ends, bytes, (usize::from(!is_load), MOST), &mut visit)
                    }
                    (_, 4, true) => cut::<1, 0>(ends, scaled, (0, 2 * SPAN_BYTES), &mut visit),
                    (_, 4, false) => cut::<0, 1>(ends, scaled, (1, 2 * SPAN_BYTES), &mut visit),
                    _ => cut::<0, 0>(ends, scaled, (usize::from(!is_load), MOST), &mut visit),
                }
            },
        );
    }

    /// A place's memory, and how many elements further on than planned everything lies in it.
    #[inline(always)]
    fn memory(&self, place: Place) -> (Shared<'_>, i64) {
        match place {
            Place::Buffer(buffer) => {
                let Tensor { memory, shift } = self.args.tensor(buffer);
                (memory, shift)
            }
            Place::Scratch(offset) => (self.scratch.skipping(offset), 0),
            Place::Indices => (self.scratch, 0),
        }
    }
}

/// The runs count bytes, or nibbles at an end whose parameter is 1. One of more than `most` is cut
/// where the `outer` end is a multiple of that.
#[inline(always)]
fn cut<const FROM: usize, const TO: usize>(
    memories: [Shared<'_>; 2],
    Runs { starts, strides, count, len }: Runs,
    (outer, most): (usize, usize),
    visit: &mut impl FnMut(Span),
) {
    let (most, shifts) = (most as i64, [FROM, TO]);
    let checked = |end: usize| {
        let last = starts[end] + (count - 1) * strides[end];
        let past = (starts[end].max(last) + len + shifts[end] as i64) >> shifts[end];
        let first = starts[end].min(last) >> shifts[end];
        memories[end].at(first, (past - first) as usize).wrapping_offset(-first as isize)
    };
    let origins = [checked(0), checked(1)];
    let span = |(run, count): (i64, i64), done: i64, len: i64| {
        let (from, to) = (starts[0] + run * strides[0] + done, starts[1] + run * strides[1] + done);
        Span {
            from: origins[0].wrapping_offset(from as isize >> FROM),
            to: origins[1].wrapping_offset(to as isize >> TO),
            strides: [strides[0] as isize >> FROM, strides[1] as isize >> TO],
            len: len as u32,
            count: count as u16,
            kind: [Kind::Bytes, Kind::Unpack, Kind::Pack][FROM + 2 * TO],
            is_odd: from as usize & FROM | to as usize & TO == 1,
        }
    };
    if len <= most {
        let alternates = strides[0] as usize & FROM | strides[1] as usize & TO == 1;
        let together =
            if alternates { 1 } else { runs_in_span(len as usize, most as usize) as i64 };
        let mut run = 0;
        while run < count {
            visit(span((run, together.min(count - run)), 0, len));
            run += together;
        }
        return;
    }
    for run in 0..count {
        let start =
            (origins[outer].addr() << (FROM | TO)) as i64 + starts[outer] + run * strides[outer];
        let (mut done, mut next) = (0, most - (start & (most - 1)));
        while done < len {
            visit(span((run, 1), done, next - done));
            (done, next) = (next, len.min(next + most));
        }
    }
}

/// # Safety
///
/// Nothing else is using `image`.
unsafe fn write_indices(image: Shared<'_>, Runs { starts, strides, count, len }: Runs) {
    for (run, step) in (0..count).flat_map(|run| (0..len).map(move |step| (run, step))) {
        let [index, at] = [0, 1].map(|end| starts[end] + run * strides[end] + step);
        // SAFETY: as the caller says.
        unsafe { image.write(64, at, (index as u64).to_le()) };
    }
}
