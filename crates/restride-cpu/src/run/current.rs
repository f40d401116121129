//! The box that a thread is working on: where its elements are in this execution's memories, and
//! which of its region's [ways](crate::schedule::region) suit it.

use restride_common::DataType;
use restride_cpu_kernels::copy::{Direction, Measure, Runs};
use restride_cpu_kernels::moves::{Prefetches, StraightShuffle};
use restride_cpu_kernels::{LINE, Pair, SharedBytes, Stores, element_bytes};
use restride_plan::Piece;

use super::Arguments;
use super::lookups::Fate;
use super::slices::{Slice, each_zeros};
use crate::schedule::outline::Translation;
use crate::schedule::procedure::{Procedure, UnloadedSource};
use crate::schedule::straight::{Rearrangement, Straight};
use crate::schedule::tiling::Share;
use crate::schedule::transfer::{End, Home, RunOffsets, Transfer};

/// One box of a region, with all that is needed to find its addresses.
#[derive(Clone, Copy)]
pub(super) struct CurrentBox<'a> {
    pub(super) args: &'a Arguments<'a>,
    /// The integer that the stage's slide has read, if it has a slide.
    pub(super) slide: Option<i64>,
    /// How the box's pieces and buffers differ from those that its region was scheduled for.
    pub(super) translation: &'a Translation,
    /// Which iterations of each shared loop the box has.
    pub(super) shares: &'a [Share],
}

/// A memory, and the offset of the box's first element in it.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) memory: SharedBytes<'a>,
    pub(super) first: i64,
}

impl<'a> Located<'a> {
    /// The byte of the first element.
    #[inline(always)]
    fn first_byte(self, data_type: DataType) -> i64 {
        self.first * i64::from(data_type.bits() / 4) / 2
    }

    /// The memory from the first element on.
    #[inline(always)]
    pub(super) fn bytes(self, data_type: DataType) -> SharedBytes<'a> {
        self.memory.skipping(self.first_byte(data_type) as usize)
    }

    /// The address of the first element. It panics unless the memory has `reach` bytes from there
    /// on.
    #[inline(always)]
    pub(super) fn address(self, data_type: DataType, reach: usize) -> *mut u8 {
        self.memory.address(self.first_byte(data_type), reach)
    }
}

impl<'a> CurrentBox<'a> {
    /// The piece that this box has in place of the one at the position `original`, for which its
    /// region was scheduled.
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

    /// Where the box's first element is at one end of a transfer. Unlike in [`Self::in_tensor`],
    /// that end may be in the workspace.
    #[inline(always)]
    fn locate<'m>(&self, end: &End, workspace: SharedBytes<'m>) -> Located<'m>
    where
        'a: 'm,
    {
        match end.home {
            Home::Workspace(offset) => {
                Located { memory: workspace.skipping(offset), first: end.base }
            }
            Home::Buffer(..) | Home::Offsets => self.in_tensor(end),
        }
    }

    /// Calls `visit` with the runs that a transfer copies for this box.
    #[inline(always)]
    pub(super) fn each_runs(
        &self,
        transfer: &Transfer,
        workspace: SharedBytes<'_>,
        mut visit: impl FnMut(&Runs<'_>),
    ) {
        let direction = match (&transfer.ends.from.home, &transfer.ends.to.home) {
            (_, Home::Workspace(_)) => Direction::Load,
            (Home::Workspace(_), _) => Direction::Store,
            _ => Direction::Direct,
        };
        let (from, to) = (
            self.locate(&transfer.ends.from, workspace),
            self.locate(&transfer.ends.to, workspace),
        );
        let is_unpacked = transfer.data_type.bits() == 4 && !transfer.stays_packed;
        let measure = if is_unpacked { Measure::Nibble } else { Measure::Byte };
        let (size, halving) =
            (element_bytes(transfer.data_type) as i64, u32::from(transfer.stays_packed));
        let measured = |elements: i64| (elements * size) >> halving;
        let runs = |RunOffsets { starts, strides, count, len }, distance: Pair<i64>| Runs {
            memories: Pair { from: from.memory, to: to.memory },
            starts: Pair {
                from: measured(from.first + starts.from + distance.from),
                to: measured(to.first + starts.to + distance.to),
            },
            strides: Pair { from: measured(strides.from), to: measured(strides.to) },
            count,
            len: measured(len),
            measure,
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

    /// The bytes that the steps may read of a source that stays in its tensor. None if they pass
    /// the end of the buffer, are misaligned, or are in a memory that is writable or gapped.
    #[inline(always)]
    pub(super) fn unloaded(&self, source: &UnloadedSource) -> Option<&'a [u8]> {
        let (located, ty) = (self.in_tensor(&source.load.ends.from), source.load.data_type);
        let bytes = located
            .memory
            .as_slice()?
            .get(located.first_byte(ty) as usize..)?
            .get(..source.reach)?;
        (bytes.as_ptr().addr() & (element_bytes(ty) - 1) == 0).then_some(bytes)
    }

    /// Whether the box has this many iterations of each shared loop.
    #[inline(always)]
    fn has_counts(&self, counts: &[i64]) -> bool {
        self.shares.iter().map(|share| &share.count).eq(counts)
    }

    /// Whether this box can use one of its region's shortcuts. The box must have the size that the
    /// shortcut is for, and the steps must be able to read each unloaded source in its tensor. If
    /// the stores are streamed, whatever the shortcut writes without going through the workspace
    /// must also be whole cache lines.
    #[inline(always)]
    pub(super) fn allows(&self, shortcut: &Procedure) -> bool {
        let direct = if shortcut.steps.is_empty() { &shortcut.stores } else { &shortcut.unstored };
        let stores_lines = |store: &Transfer| {
            store.stores_lines_from(
                self.in_tensor(&store.ends.to).address(store.data_type, 0).addr(),
            )
        };
        shortcut.counts.as_ref().is_none_or(|counts| self.has_counts(counts))
            && (self.args.setting.volume.stores() == Stores::Cached
                || direct.iter().all(stores_lines))
            && shortcut.unloaded.iter().all(|source| self.unloaded(source).is_some())
    }

    /// The addresses at which a straight way starts for this box, in the source and in the
    /// destination. None if `straight` is for boxes of another size, or if its streamed stores
    /// would not be whole cache lines. A shuffle also reads between and past the elements, so it
    /// also gets None if it would pass the end of the source's memory, or if that memory is
    /// writable or gapped.
    #[inline(always)]
    pub(super) fn starts_of(&self, straight: &Straight) -> Option<Pair<*mut u8>> {
        if !self.has_counts(&straight.counts) {
            return None;
        }
        let Straight { ends, reach, data_type, .. } = straight;
        let src = self.in_tensor(&ends.from);
        if let Rearrangement::Shuffle(_) = straight.rearrangement {
            let reach =
                src.first_byte(*data_type) as usize + reach.from + StraightShuffle::OVERREACH;
            src.memory.as_slice()?.get(..reach)?;
        }
        let from = src.address(*data_type, reach.from);
        let to = self.in_tensor(&ends.to).address(*data_type, reach.to);
        let is_cached = self.args.setting.volume.stores() == Stores::Cached;
        (is_cached || to.addr().is_multiple_of(LINE)).then_some(Pair { from, to })
    }

    /// The cache lines that a straight way will read for this box.
    pub(super) fn prefetches_for<'s>(&self, straight: &'s Straight) -> Prefetches<'s> {
        let of = |starts: Pair<*mut u8>| Prefetches {
            start: starts.from,
            lines: &straight.source_lines,
        };
        self.starts_of(straight).map(of).unwrap_or_default()
    }
}
