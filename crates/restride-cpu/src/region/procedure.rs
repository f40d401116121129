//! What is done for each box of a region: its loads, its steps and its stores.

use super::source::Source;
use super::through::Through;
use crate::recipe::Step;
use crate::transfer::{Place, Transfer};
use crate::worker::{Arguments, Size, Tensor};

#[derive(Debug, Default)]
pub(crate) struct Procedure {
    pub(crate) loads: Vec<Transfer>,
    pub(crate) steps: Vec<Step>,
    pub(crate) stores: Vec<Transfer>,
    /// The scratch memory of a box, and its steps' work.
    pub(crate) bytes: usize,
    pub(crate) work: usize,
    pub(crate) sources: Vec<Source>,
    /// All that it does, if it needs no scratch memory.
    pub(crate) through: Option<Through>,
}

impl Procedure {
    /// Whether the box with these ranges allows its shortcut.
    #[inline(always)]
    pub(crate) fn suits(&self, args: &Arguments<'_>, ranges: &[(i64, i64)]) -> bool {
        let stores_lines = |store: &Transfer| {
            let Place::Buffer(buffer) = store.ends[1].place else { return false };
            let Tensor { memory, shift } = args.tensor(buffer);
            let first = (store.first(1, ranges) + shift) * i64::from(store.bits / 8);
            store.stores_lines_from(memory.at(first, 0))
        };
        match &self.through {
            Some(through) => through.ends(args, ranges).is_some(),
            None if self.steps.is_empty() => {
                args.size != Size::Streamed || self.stores.iter().all(stores_lines)
            }
            None => self.sources.iter().all(|source| source.bytes(args, ranges).is_some()),
        }
    }
}
