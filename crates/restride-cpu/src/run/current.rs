//! The box that a thread is working on: where its elements are in this run's memories, and which of
//! its region's [ways](crate::schedule::region) suit it.

use restride_cpu_kernels::copy::{Direction, Runs, Unit};
use restride_cpu_kernels::moves::Prefetches;
use restride_cpu_kernels::{LINE, Pair, SharedBytes, Stores, element_bytes};
use restride_plan::Piece;

use super::Arguments;
use super::lookups::Fate;
use super::slices::{Slice, each_zeros};
use crate::schedule::outline::Translation;
use crate::schedule::procedure::{Procedure, UnloadedSource};
use crate::schedule::straight::Straight;
use crate::schedule::tiling::Share;
use crate::schedule::transfer::{End, Home, RunOffsets, Transfer};

/// One box of a region, with all that is needed to find its addresses.
#[derive(Clone, Copy)]
pub(super) struct CurrentBox<'a> {
    pub(super) args: &'a Arguments<'a>,
    /// The position of the stage's slide, if it has one.
    pub(super) slide: Option<i64>,
    /// How the box's pieces and buffers differ from those that its region was scheduled for.
    pub(super) translation: &'a Translation,
    /// Which steps of each shared loop the box has.
    pub(super) shares: &'a [Share],
}

/// A memory, and the offset of the box's first element in it.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) memory: SharedBytes<'a>,
    pub(super) first: i64,
}

impl Located<'_> {
    /// The address of the first element. It panics unless the memory has `reach` bytes from there
    /// on.
    #[inline(always)]
    fn address(self, element_bytes: usize, reach: usize) -> *mut u8 {
        self.memory.address(self.first * element_bytes as i64, reach)
    }
}

impl<'a> CurrentBox<'a> {
    /// This box's counterpart of the piece at the position `original`, which is a piece that its
    /// region was scheduled for.
    pub(super) fn piece(&self, original: usize) -> &'a Piece {
        &self.args.stage.pieces()[original + self.translation.pieces]
    }

    /// Where the box's first element is at this end of a transfer, which must be in a buffer.
    #[inline(always)]
    pub(super) fn in_tensor(&self, end: &End) -> Located<'a> {
        let Home::Buffer(original, looked_up) = &end.home else {
            unreachable!("this end is a tensor")
        };
        let replacement = self.translation.replacement(*original);
        let slid = |position| looked_up.iter().map(|own| own.map.offset(position)).sum::<i64>();
        let moved = self.slide.map_or(0, slid);
        let first = end.first(self.shares) + replacement.distance + moved;
        Located { memory: self.args.memories[replacement.buffer], first }
    }

    /// Calls `visit` with the runs that a transfer copies for this box. A load of an input of
    /// offsets has nothing to copy from, so this writes those offsets into the workspace itself.
    ///
    /// # Safety
    ///
    /// No other thread uses the workspace.
    #[inline(always)]
    pub(super) unsafe fn each_runs(
        &self,
        transfer: &Transfer,
        workspace: SharedBytes<'_>,
        mut visit: impl FnMut(&Runs<'_>),
    ) {
        let in_workspace = |offset: usize| Located { memory: workspace.skipping(offset), first: 0 };
        let Pair { from, to } = &transfer.ends;
        let (from, to, direction) = match (&from.home, &to.home) {
            (Home::Offsets, &Home::Workspace(offset)) => {
                // SAFETY: the caller promises that no other thread uses the workspace.
                return unsafe { self.write_offsets(transfer, workspace.skipping(offset)) };
            }
            (_, &Home::Workspace(offset)) => {
                (self.in_tensor(from), in_workspace(offset), Direction::Load)
            }
            (&Home::Workspace(offset), _) => {
                (in_workspace(offset), self.in_tensor(to), Direction::Store)
            }
            _ => (self.in_tensor(from), self.in_tensor(to), Direction::Direct),
        };
        let is_unpacked = transfer.data_type.bits() == 4 && !transfer.stays_packed;
        let unit = if is_unpacked { Unit::Nibble } else { Unit::Byte };
        let (size, halving) =
            (element_bytes(transfer.data_type) as i64, u32::from(transfer.stays_packed));
        let in_units = |elements: i64| (elements * size) >> halving;
        let runs = |RunOffsets { starts, strides, count, len }, distance: Pair<i64>| Runs {
            memories: Pair { from: from.memory, to: to.memory },
            starts: Pair {
                from: in_units(from.first + starts.from + distance.from),
                to: in_units(to.first + starts.to + distance.to),
            },
            strides: Pair { from: in_units(strides.from), to: in_units(strides.to) },
            count,
            len: in_units(len),
            unit,
            direction,
        };
        transfer.each_runs(
            self.shares,
            #[inline(always)]
            |offsets| {
                let Some(slices) = &transfer.slices else {
                    return visit(&runs(offsets, Pair::default()));
                };
                self.each_slice(
                    &transfer.ends,
                    slices,
                    #[inline(always)]
                    |Slice { distance, fate }| match fate {
                        Fate::Live => visit(&runs(offsets, distance)),
                        Fate::Padding if direction != Direction::Load => {
                            each_zeros(&runs(offsets, distance), &mut visit)
                        }
                        Fate::Padding | Fate::Skipped => {}
                    },
                )
            },
        );
    }

    /// Fills the image of an input whose elements are their own offsets.
    ///
    /// # Safety
    ///
    /// No other thread uses the image.
    unsafe fn write_offsets(&self, transfer: &Transfer, image: SharedBytes<'_>) {
        let first = transfer.ends.from.first(self.shares);
        transfer.each_runs(self.shares, |RunOffsets { starts, strides, count, len }| {
            for run in 0..count {
                let (from, to) =
                    (first + starts.from + run * strides.from, starts.to + run * strides.to);
                // SAFETY: the caller promises that no other thread uses the image.
                (0..len)
                    .for_each(|step| unsafe { image.write(64, to + step, (from + step) as u64) });
            }
        });
    }

    /// The bytes that the steps may read of a source that stays in its tensor. None if they pass
    /// the end of the buffer, are misaligned, or are in a memory that is writable or gapped.
    #[inline(always)]
    pub(super) fn unloaded(&self, source: &UnloadedSource) -> Option<&'a [u8]> {
        let Located { memory, first } = self.in_tensor(&source.load.ends.from);
        let size = element_bytes(source.load.data_type);
        let bytes = memory.as_slice()?.get(first as usize * size..)?.get(..source.reach)?;
        (bytes.as_ptr().addr() & (size - 1) == 0).then_some(bytes)
    }

    /// Whether this box can use one of its region's shortcuts. A shortcut with steps must be able
    /// to read each source in its tensor. One without steps copies directly, and if its stores are
    /// streamed, they must be whole cache lines.
    #[inline(always)]
    pub(super) fn allows(&self, shortcut: &Procedure) -> bool {
        if !shortcut.steps.is_empty() {
            return shortcut.unloaded.iter().all(|source| self.unloaded(source).is_some());
        }
        let stores_lines = |store: &Transfer| {
            let start = self.in_tensor(&store.ends.to).address(element_bytes(store.data_type), 0);
            store.stores_lines_from(start.addr())
        };
        self.args.setting.volume.stores() == Stores::Cached
            || shortcut.stores.iter().all(stores_lines)
    }

    /// The addresses at which a straight transpose of this box starts, in the source and in the
    /// destination. None if `straight` is for boxes of another size, or if its streamed stores
    /// would not be whole cache lines.
    #[inline(always)]
    pub(super) fn starts_of(&self, straight: &Straight) -> Option<Pair<*mut u8>> {
        if !self.shares.iter().map(|share| &share.count).eq(&straight.counts) {
            return None;
        }
        let Straight { ends, reach, element_bytes, .. } = straight;
        let from = self.in_tensor(&ends.from).address(*element_bytes, reach.from);
        let to = self.in_tensor(&ends.to).address(*element_bytes, reach.to);
        let is_cached = self.args.setting.volume.stores() == Stores::Cached;
        (is_cached || to.addr().is_multiple_of(LINE)).then_some(Pair { from, to })
    }

    /// The cache lines that a straight transpose of this box will read.
    pub(super) fn prefetches_for<'s>(&self, straight: &'s Straight) -> Prefetches<'s> {
        let of = |starts: Pair<*mut u8>| Prefetches {
            start: starts.from,
            lines: &straight.source_lines,
        };
        self.starts_of(straight).map(of).unwrap_or_default()
    }
}
