//! Seeded indices and counts.

use restride::{MemoryDesc, Problem, Role};

use crate::data::{Contents, Rng};
use crate::reference::Locator;
use crate::trial::Values;

/// What the indices of a trial look like. They name slices in a random order, and each slice once
/// before any twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexPattern {
    /// How many neighbouring indices name neighbouring slices, as those of a page do.
    pub run: usize,
    /// Whether some name a slice that another names too. If not, a destination's never do.
    pub has_repeats: bool,
    /// Whether a few are too large.
    pub has_faults: bool,
}

impl Default for IndexPattern {
    fn default() -> Self {
        Self { run: 1, has_repeats: false, has_faults: false }
    }
}

fn shuffle<T>(rng: &mut Rng, items: &mut [T]) {
    (1..items.len()).for_each(|at| items.swap(at, rng.below(at + 1)));
}

/// The contents of a problem's index or of its count. With odd values some indices are negative, and
/// a count may be anything. Otherwise all slices are moved.
pub(crate) fn integers(
    rng: &mut Rng,
    problem: &Problem,
    role: Role,
    pattern: IndexPattern,
    values: Values,
) -> Contents {
    let (index, tensor) = match role {
        Role::SrcIndex => (&problem.src_index, &problem.srcs[0]),
        Role::DstIndex => (&problem.dst_index, &problem.dsts[0]),
        _ => return counts(rng, problem, values),
    };
    let index = index.as_ref().expect("the role is one of the problem's");
    let (len, slices, run) =
        (index.desc.element_count(), tensor.dims()[index.dim], pattern.run.max(1));
    let mut firsts: Vec<usize> = (0..slices).step_by(run).collect();
    shuffle(rng, &mut firsts);
    let rounds = if role == Role::SrcIndex { usize::MAX } else { firsts.len() };
    let mut firsts: Vec<usize> =
        firsts.into_iter().cycle().take(rounds.min(len.div_ceil(run))).collect();
    shuffle(rng, &mut firsts);
    let named = firsts.into_iter().flat_map(|first| first..slices.min(first + run));
    let mut all: Vec<i64> =
        named.map(|slice| slice as i64).chain(std::iter::repeat(-1)).take(len).collect();

    let greatest = i64::MAX >> (64 - index.desc.data_type().bits());
    for at in 0..len {
        if values == Values::Odd && rng.one_in(8) {
            all[at] = rng.pick(&[-1, -1, -2, -greatest - 1, -greatest / 2 - 1]);
        } else if pattern.has_repeats && rng.one_in(3) {
            all[at] = all[rng.below(len)];
        } else if pattern.has_faults && rng.one_in(len.div_ceil(2)) {
            all[at] = rng.pick(&[slices as i64, slices as i64 + 7, greatest, greatest / 2 + 1]);
        }
    }
    contents(&index.desc, all)
}

fn counts(rng: &mut Rng, problem: &Problem, values: Values) -> Contents {
    let count = problem.count.as_ref().expect("the role is one of the problem's");
    let size = problem.moved_dims(0)[count.dim] as i64;
    let greatest = i64::MAX >> (64 - count.desc.data_type().bits());
    let one = |_| match rng.below(8) {
        _ if values == Values::Ordinary => size,
        0 => rng.pick(&[0, -1, -greatest - 1, size, size + 1, greatest]),
        _ => rng.below(size as usize + 1) as i64,
    };
    contents(&count.desc, (0..count.desc.element_count()).map(one).collect())
}

/// A buffer with these integers in row-major order. What lies between them is far too large.
fn contents(desc: &MemoryDesc, integers: Vec<i64>) -> Contents {
    let (locator, size) = (Locator::new(desc), desc.data_type().bits() as usize / 8);
    let mut bytes = vec![0x7f; desc.byte_range().end];
    for (mut rest, integer) in integers.into_iter().enumerate() {
        let mut index = desc.dims().to_vec();
        for at in index.iter_mut().rev() {
            (*at, rest) = (rest % *at, rest / *at);
        }
        bytes[locator.offset(index) * size..][..size]
            .copy_from_slice(&integer.to_le_bytes()[..size]);
    }
    Contents::exactly(bytes)
}
