//! A problem with seeded data on an engine, and the comparison of its result with the reference.

mod item;

use std::fmt;

use restride::{Binding, Buffer, Engine, ErrorKind, Primitive, Result, Stream};

use self::item::Item;
use crate::data::Rng;
use crate::reference::names_one_of;
use crate::scenario::Scenario;

/// The bytes on each side of a destination that must stay as they are.
const GUARD_BYTES: usize = 256;

/// The first difference from the reference.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

/// What a trial's tensors hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Nothing near the subnormals, on which some processors stall. These are for timing.
    Ordinary,
    /// Subnormals too, and for a quantize stretches of extreme values and a few NaNs.
    Odd,
}

impl Scenario {
    /// The same problem, with each destination moved back to make room for guard bytes before it.
    pub fn guarded(mut self) -> Result<Self> {
        let dsts = self.items_mut().iter_mut().flat_map(|item| &mut item.dsts);
        // A view has no spare nibble, so a tensor with one keeps its place.
        for dst in dsts.filter(|dst| dst.spare_nibble().is_none()) {
            *dst = dst.shifted(GUARD_BYTES as isize * 8 / dst.data_type().bits() as isize)?;
        }
        Ok(self)
    }
}

/// A problem with its buffers. Padding, gaps and destinations start as garbage.
pub struct Trial {
    problem: Scenario,
    /// One for each item of a batch, or else a single one.
    items: Vec<Item>,
    stream: Stream,
}

impl Trial {
    /// Fills the buffers. Guard bytes follow each destination, and in a [`Scenario::guarded`] they
    /// also come before it.
    pub fn new(problem: Scenario, stream: &Stream, seed: u64, values: Values) -> Result<Self> {
        let (mut rng, mut items) = (Rng::new(seed), Vec::<Item>::new());
        for own in problem.each_item() {
            let mut item = Item::new(own, stream, &mut rng, values)?;
            if let Some(first) = items.first() {
                item.share_indices_of(first);
                if problem.shares_source() {
                    item.share_source_of(first);
                }
            }
            items.push(item);
        }
        Ok(Self { problem, items, stream: stream.clone() })
    }

    /// Its problem.
    pub fn problem(&self) -> &Scenario {
        &self.problem
    }

    /// The sources, the destinations, and the parameters in the order of [`Scenario::parameters`]. Of a
    /// batch, these are the first item's.
    pub fn buffers(&self) -> [&[Buffer]; 3] {
        let Item { srcs, dsts, parameters, .. } = &self.items[0];
        [srcs, dsts, parameters]
    }

    /// Creates the primitive. If the descriptors come late, it is one for tensors elsewhere.
    pub fn create(&self, engine: &Engine, implementation: Option<&str>) -> Result<Primitive> {
        let mut problem = self.problem.clone();
        let srcs = problem.items_mut().iter_mut().flat_map(|item| &mut item.srcs);
        for src in srcs.filter(|_| self.problem.described_late) {
            *src = src.shifted(64)?;
        }
        problem.create(engine, implementation)
    }

    /// Binds all buffers to the problem's primitive.
    pub fn bind<'a>(&'a self, primitive: &Primitive) -> Binding<'a> {
        let owners = if self.problem.shares_source() { &self.items[..1] } else { &self.items };
        let srcs = owners.iter().flat_map(|item| item.srcs.iter().zip(&item.problem.srcs));
        let dsts = self.items.iter().flat_map(|item| item.dsts.iter().zip(&item.problem.dsts));
        let (srcs, dsts) =
            (srcs.map(|(src, desc)| src.view(desc)), dsts.map(|(dst, desc)| dst.view_mut(desc)));
        let items = self.items.iter().enumerate();
        items.fold(primitive.bind(srcs, dsts), |binding, (number, item)| {
            item.bind_parameters(binding.item(number))
        })
    }

    /// Gives the destinations their first contents again.
    pub(crate) fn reset(&self) -> Result<()> {
        self.items.iter().try_for_each(Item::reset)
    }

    /// Compares the destinations with what one run must make of them: every element or about
    /// `sample` of them, and every byte that belongs to none. `scratch` is reused between calls.
    pub fn check(&self, sample: Option<usize>, scratch: &mut Vec<u8>) -> Result<Option<Mismatch>> {
        let sample = sample.map(|sample| (sample / self.items.len().max(1)).max(256));
        self.first_mismatch(|item| item.check(sample, scratch))
    }

    /// As [`Self::check`], for a run that may have met an index that is too large. `outcome` is what
    /// the run gave. The CPU must refuse such a run and write nothing, and a device must do the rest and
    /// give the error once, at the next wait.
    pub fn check_run(
        &self,
        outcome: Result<()>,
        sample: Option<usize>,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<Mismatch>> {
        let (was_refused, faults) =
            (outcome.is_err(), Vec::from_iter(self.items.iter().flat_map(Item::faults)));
        let problem = match outcome.and_then(|()| self.stream.wait()) {
            Err(error) if error.kind() != ErrorKind::IndexOutOfRange => return Err(error),
            Err(error) if !names_one_of(&error, &faults) => format!("gave a wrong error: {error}"),
            Err(_) if was_refused != self.stream.engine().runtime().is_none() => {
                "gave its error at the wrong time".into()
            }
            Err(_) if was_refused => return self.first_mismatch(Item::check_untouched),
            Ok(()) if !faults.is_empty() => format!("gave no error, although {}", faults[0]),
            _ => return self.check(sample, scratch),
        };
        Ok(Some(Mismatch(problem)))
    }

    fn first_mismatch(
        &self,
        mut check: impl FnMut(&Item) -> Result<Option<String>>,
    ) -> Result<Option<Mismatch>> {
        for (number, item) in self.items.iter().enumerate() {
            if let Some(problem) = check(item)? {
                let item =
                    if self.items.len() > 1 { format!("item {number} ") } else { String::new() };
                return Ok(Some(Mismatch(item + &problem)));
            }
        }
        Ok(None)
    }
}

impl std::fmt::Debug for Trial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trial").field("problem", &self.problem).finish_non_exhaustive()
    }
}
