//! What a problem's indices and its count make of each slice, straight from the definition.

use restride::{Error, ErrorKind, Role};

use super::{Inputs, Locator};
use crate::data::Contents;
use crate::number;
use crate::scenario::Scenario;

/// What becomes of a point of the moved dims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Moved,
    /// It is written as zero bits.
    Zero,
    LeftOut,
}

/// The integers of one index.
struct Picks {
    dim: usize,
    integers: Vec<i64>,
    /// How many slices its tensor has.
    slices: usize,
}

struct Counts<'a> {
    dim: usize,
    dims: &'a [usize],
    locator: Locator,
    contents: &'a Contents,
}

pub(super) struct Lookups<'a> {
    src: Option<Picks>,
    dst: Option<Picks>,
    /// Each integer of the destination's index with its position, in rising order.
    by_slice: Vec<(i64, usize)>,
    counts: Option<Counts<'a>>,
}

fn integer(locator: &Locator, contents: &Contents, index: impl IntoIterator<Item = usize>) -> i64 {
    let code = contents.code(locator.data_type.bits(), locator.offset(index));
    number::integer(locator.data_type, code) as i64
}

impl Counts<'_> {
    fn admit(&self, point: &[usize]) -> bool {
        let own = self.dims.iter().zip(point.iter().chain(std::iter::repeat(&0)));
        let own = own.map(|(&size, &at)| if size == 1 { 0 } else { at });
        (point[self.dim] as i64) < integer(&self.locator, self.contents, own)
    }

    /// The dims along which the counts differ.
    fn varying(&self) -> impl Iterator<Item = usize> {
        (0..self.dims.len()).filter(|&dim| self.dims[dim] != 1)
    }
}

impl<'a> Lookups<'a> {
    pub(super) fn new(problem: &'a Scenario, inputs: &'a Inputs) -> Self {
        let contents = |role: Role| {
            let found = inputs.parameters.iter().find(|(parameter, _)| parameter.role == role);
            &found.expect("every index is a parameter").1
        };
        let sides = [
            (&problem.src_index, Role::SrcIndex, &problem.srcs[0]),
            (&problem.dst_index, Role::DstIndex, &problem.dsts[0]),
        ];
        let [src, dst] = sides.map(|(index, role, tensor)| {
            let index = index.as_ref()?;
            let (locator, contents) = (Locator::new(&index.desc), contents(role));
            let integers =
                (0..index.desc.element_count()).map(|at| integer(&locator, contents, [at]));
            Some(Picks {
                dim: index.dim,
                integers: integers.collect(),
                slices: tensor.dims()[index.dim],
            })
        });
        let mut by_slice: Vec<_> =
            dst.iter().flat_map(|own| own.integers.iter().copied().zip(0..)).collect();
        by_slice.sort_unstable();
        let counts = problem.count.as_ref().map(|count| Counts {
            dim: count.dim,
            dims: count.desc.dims(),
            locator: Locator::new(&count.desc),
            contents: contents(Role::Count),
        });
        Self { src, dst, by_slice, counts }
    }

    pub(super) fn are_none(&self) -> bool {
        self.src.is_none() && self.dst.is_none() && self.counts.is_none()
    }

    /// Whether a destination's padding on this dim belongs to no slice, and so is never written.
    pub(super) fn leave_padding_on(&self, dim: usize) -> bool {
        self.dst.as_ref().is_some_and(|own| own.dim == dim)
            || self
                .counts
                .iter()
                .any(|own| own.dim == dim || own.varying().any(|other| other == dim))
    }

    /// The points of the moved dims that go to an element of a destination. `groups` has the size of
    /// that element's group on each dim. A lookup counts only if it is the same for a whole group.
    pub(super) fn points_for(
        &self,
        index: &[usize],
        groups: impl Fn(usize) -> usize,
    ) -> Vec<Vec<usize>> {
        let first = index.iter().enumerate().map(|(dim, &at)| at.saturating_mul(groups(dim)));
        let first: Vec<usize> = first.collect();
        let Some(dim) = self.dst.as_ref().map(|own| own.dim).filter(|&dim| groups(dim) == 1) else {
            return vec![first];
        };
        let from = self.by_slice.partition_point(|&(slice, _)| slice < index[dim] as i64);
        let named =
            self.by_slice[from..].iter().take_while(|&&(slice, _)| slice == index[dim] as i64);
        let point = |&(_, position): &(i64, usize)| {
            let mut point = first.clone();
            point[dim] = position;
            point
        };
        named.map(point).collect()
    }

    /// What becomes of the group that starts at a point, with `groups` as in [`Self::points_for`].
    pub(super) fn fate(&self, point: &[usize], groups: impl Fn(usize) -> usize) -> Fate {
        let counts = self.counts.iter().find(|own| own.varying().all(|dim| groups(dim) == 1));
        let [src, dst] = [&self.src, &self.dst].map(|picks| {
            let Picks { dim, integers, slices } =
                picks.as_ref().filter(|own| groups(own.dim) == 1)?;
            Some((integers.get(point[*dim]).copied().unwrap_or(-1), *slices as i64))
        });
        let is_left_out = counts.is_some_and(|own| !own.admit(point))
            || dst.is_some_and(|(slice, slices)| slice < 0 || slice >= slices)
            || src.is_some_and(|(slice, slices)| slice >= slices);
        match src {
            _ if is_left_out => Fate::LeftOut,
            Some((..0, _)) => Fate::Zero,
            _ => Fate::Moved,
        }
    }

    /// Where a point that is moved lies in the source.
    pub(super) fn in_src(&self, mut point: Vec<usize>) -> Vec<usize> {
        self.src.iter().for_each(|own| point[own.dim] = own.integers[point[own.dim]] as usize);
        point
    }

    /// The start of the error's text for each index that is too large, and that some count admits.
    pub(super) fn faults(&self, dims: &[usize]) -> Vec<String> {
        let mut all = Vec::new();
        for (name, picks) in [("src index", &self.src), ("dst index", &self.dst)] {
            let Some(Picks { dim, integers, slices }) = picks else { continue };
            for (position, value) in
                integers.iter().enumerate().filter(|(_, own)| **own >= *slices as i64)
            {
                if self.is_ever_counted(dims, *dim, position) {
                    all.push(format!("{name}: is {value} at {position},"));
                }
            }
        }
        all
    }

    /// Whether the count admits any point with this position on a dim.
    fn is_ever_counted(&self, dims: &[usize], dim: usize, position: usize) -> bool {
        let Some(counts) = &self.counts else { return true };
        (0..counts.varying().map(|dim| dims[dim]).product()).any(|mut rest: usize| {
            let mut point = vec![0; dims.len()];
            for dim in counts.varying() {
                (point[dim], rest) = (rest % dims[dim], rest / dims[dim]);
            }
            point[dim] = position;
            counts.admit(&point)
        })
    }
}

/// Whether an error names one of the faults that [`Lookups::faults`] gave.
pub(crate) fn names_one_of(error: &Error, faults: &[String]) -> bool {
    let text = format!("{}: {}", error.argument(), error.problem());
    error.kind() == ErrorKind::IndexOutOfRange && faults.iter().any(|fault| text.starts_with(fault))
}
