//! A cell's source that its steps read where it is.

use crate::transfer::{Place, Transfer};
use crate::worker::{Arguments, Tensor};

#[derive(Debug)]
pub(crate) struct Source {
    /// The load that it does without, which says what to prefetch.
    pub(crate) load: Transfer,
    /// How many bytes the steps may read from the cell's first element on.
    pub(crate) reach: usize,
    /// Whether a step prefetches it, so that the traffic need not.
    pub(crate) is_prefetched: bool,
}

impl Source {
    /// Those bytes, for the box with these ranges. None if they pass the buffer's end, are
    /// misaligned, or may be written meanwhile.
    #[inline(always)]
    pub(crate) fn bytes<'a>(
        &self,
        args: &Arguments<'a>,
        ranges: &[(i64, i64)],
    ) -> Option<&'a [u8]> {
        let Place::Buffer(buffer) = self.load.ends[0].place else { return None };
        let Tensor { memory, shift } = args.tensor(buffer);
        let (first, size) = (self.load.first(0, ranges) + shift, self.load.bits as usize / 8);
        let bytes = memory.read_only()?.get(first as usize * size..)?;
        bytes.get(..self.reach).filter(|bytes| bytes.as_ptr().addr() & (size - 1) == 0)
    }
}
