//! The stages of a slots operation, which computes where tokens lie in a paged KV cache.
//!
//! Such a cache is a list of *pages* of equal size, and a *slot* is the place for one token in it.
//! Each token belongs to a *request*, which is one sequence, and has a *position* in that sequence.
//! The *page table* lists the pages of each request, and one of its elements is an *entry*. The
//! table has a row for each request, or else a single dim. In the latter case, the *starts* say at
//! which entry each request begins.
//!
//! The stages need no arithmetic of their own. Each table access in the formula of [`Paging`] is a
//! lookup, and the slot is the offset that a mapping computes from the looked-up integers.

use restride_common::{DataType, DisplayDims, Error, ErrorKind, IndexKind, Paging, Result, Role};

use super::{Draft, check};
use crate::{
    AxisMap, Digit, LookedUp, Lookup, LookupId, Mapping, Operand, Program, Rule, Stage, Work,
};

/// The bound on the number of slots, which keeps offsets from overflowing.
const MOST_SLOTS: i64 = 1 << 60;
const MOST_PAGE_SIZE: usize = 1 << 24;

/// The lookups of each token, in the order in which they are read.
#[derive(Default)]
struct Chain(Vec<Lookup>);

impl Chain {
    /// Adds a lookup that reads these integers, and requires them to be below `bound`.
    fn push(&mut self, integers: Operand, bound: i64, kind: IndexKind) -> LookupId {
        let token = Mapping { axes: vec![AxisMap::linear(1)], ..Mapping::constant(0, 1) };
        let slice_number = Operand::offsets(DataType::S64, token);
        LookupId::push(
            &mut self.0,
            Lookup { integers, slice_number, rule: Rule::Index { bound, kind } },
        )
    }

    /// Adds the lookups that locate a token's entry in a page table of one dim, which has `entries`
    /// entries. It gives the last lookup, whose integer is the number of the token's entry.
    fn push_entry(
        &mut self,
        starts: Operand,
        token: Token,
        page_size: i64,
        entries: i64,
    ) -> LookupId {
        let by_request = &starts.mapping.axes[0];
        let [start, end] = [0, 1].map(|next| {
            let base = starts.mapping.base + by_request.offset(next);
            let mapping = through(base, [(token.request, by_request.clone())]);
            self.push(Operand { mapping, ..starts.clone() }, entries + 1, IndexKind::Start)
        });
        let (start, end) = ((start, AxisMap::linear(1)), (end, AxisMap::linear(-1)));
        let page = (token.position, AxisMap::linear(1).in_groups_of(page_size));
        // The entry must be below `end`, where its request's entries end, but a lookup's bound has
        // to be a constant. So this lookup checks the same thing in another form: the *overrun*,
        // `entry - end + entries`, must be below `entries`. Without the added `entries`, a valid
        // entry would give a negative integer, which would skip the token.
        let overrun = through(entries, [start.clone(), page.clone(), end]);
        let overrun =
            self.push(Operand::offsets(DataType::S64, overrun), entries, IndexKind::Overrun);
        // The overrun adds nothing to the entry. The entry's mapping includes it all the same,
        // because a lookup is not read if its mapping uses an integer that is out of range.
        let entry = through(0, [start, page, (overrun, AxisMap::default())]);
        self.push(Operand::offsets(DataType::S64, entry), entries, IndexKind::Overrun)
    }
}

/// The lookups that give a token's request, and its position in that request.
#[derive(Clone, Copy)]
struct Token {
    request: LookupId,
    position: LookupId,
}

/// The mapping whose offset is `base` plus what the integers of these lookups add. The token's own
/// coordinate adds nothing.
fn through<const N: usize>(base: i64, maps: [(LookupId, AxisMap); N]) -> Mapping {
    let looked_up = maps.into_iter().map(|(lookup, map)| LookedUp { lookup, map }).collect();
    Mapping { looked_up, ..Mapping::constant(base, 1) }
}

impl Draft<'_> {
    /// Adds a stage that sets every slot to -1, and then a stage that writes the slots of the
    /// tokens which no lookup skips.
    pub(super) fn add_slots(&mut self, paging: &Paging) -> Result<()> {
        self.check_paging(paging)?;
        let (page_size, mut chain) = (paging.page_size as i64, Chain::default());
        let (table, sizes) = (self.operand(self.src(0)), self.desc(self.src(0)).dims().to_vec());
        let (base, pages) = (table.mapping.base, sizes[sizes.len() - 1] as i64);

        let requests = self.add_input(Role::Requests, paging.requests.clone());
        let request_count =
            paging.starts.as_ref().map_or(sizes[0], |starts| starts.element_count() - 1);
        let request = chain.push(self.operand(requests), request_count as i64, IndexKind::Request);
        // A negative request marks a token that is only padding, and the position of such a token
        // may hold anything. So the mapping of the positions lists the request's lookup. That adds
        // nothing to the offset, but it keeps the position from being read when the request is out
        // of range.
        let positions = self.add_input(Role::Positions, paging.positions.clone());
        let mut positions = self.operand(positions);
        positions.mapping.looked_up.push(LookedUp { lookup: request, map: AxisMap::default() });
        let room = pages.saturating_mul(page_size).min(MOST_SLOTS);
        let position = chain.push(positions, room, IndexKind::Position);

        let entry = match &paging.starts {
            None => {
                let [rows, columns] = [0, 1].map(|dim| table.mapping.axes[dim].clone());
                through(base, [(request, rows), (position, columns.in_groups_of(page_size))])
            }
            Some(starts) => {
                let starts = self.add_input(Role::Starts, starts.clone());
                let entry = chain.push_entry(
                    self.operand(starts),
                    Token { request, position },
                    page_size,
                    pages,
                );
                through(base, [(entry, table.mapping.axes[0].clone())])
            }
        };
        let slots = self.desc(self.dst(0)).clone();
        let most_slots = if slots.data_type() == DataType::S32 { 1 << 31 } else { MOST_SLOTS };
        let page = chain.push(
            Operand { mapping: entry, ..table },
            most_slots / page_size,
            IndexKind::Page,
        );
        let digits = smallvec::smallvec![Digit { size: page_size, stride: 1 }];
        let in_page = AxisMap { digits, ..AxisMap::default() };
        let slot = through(0, [(page, AxisMap::linear(page_size)), (position, in_page)]);

        for (mapping, lookups) in [(Mapping::constant(-1, 1), Vec::new()), (slot, chain.0)] {
            let (dst, src) = (self.operand(self.dst(0)), Operand::offsets(DataType::S64, mapping));
            let piece = self.piece(slots.dims(), dst, vec![src], Work::map(Program::Integer));
            self.add_stage(Stage { lookups, ..Stage::single(piece) });
        }
        Ok(())
    }

    fn check_paging(
        &self,
        Paging { page_size, requests, positions, starts, .. }: &Paging,
    ) -> Result<()> {
        let (table, slots) = (self.desc(self.src(0)), self.desc(self.dst(0)));
        if !(1..=MOST_PAGE_SIZE).contains(page_size) {
            let (problem, fix) = (format!("is {page_size}"), format!("give 1 to {MOST_PAGE_SIZE}"));
            return Err(Error::new(ErrorKind::InvalidArgument, "page size", problem, fix));
        }
        check::integers("page table", table)?;
        if table.rank() != 2 - usize::from(starts.is_some()) {
            let problem = format!("is {}", DisplayDims(table.dims()));
            let fix =
                "give a row for each request, or one dim and the starts of the requests in it";
            return Err(Error::new(ErrorKind::DimsMismatch, "page table", problem, fix));
        }
        starts.iter().try_for_each(|starts| check::list_of_integers("starts", starts))?;
        if starts.as_ref().is_some_and(|starts| starts.is_empty()) {
            let fix = "give the start of each request, and then the end of the last";
            return Err(Error::new(ErrorKind::DimsMismatch, "starts", "are empty", fix));
        }
        for (name, desc) in [("slots", slots), ("requests", requests), ("positions", positions)] {
            check::list_of_integers(name, desc)?;
            if desc.dims() != slots.dims() {
                let problem =
                    format!("are {}, but there are {} slots", desc.dims()[0], slots.dims()[0]);
                return Err(Error::new(
                    ErrorKind::DimsMismatch,
                    name,
                    problem,
                    "give one for each token",
                ));
            }
        }
        Ok(())
    }
}
