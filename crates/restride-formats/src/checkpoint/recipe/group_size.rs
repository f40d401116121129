//! Finds a group size that divides a model's weights. Loaders take no partial groups.

use std::collections::BTreeMap;

use super::{Choice, Set};
use crate::checkpoint::arithmetic::matrix::Groups;
use crate::checkpoint::format::GroupSizes;

/// The sizes that vLLM has kernels for.
const USUAL_SIZES: [usize; 3] = [32, 64, 128];
/// Smaller groups save too little.
const LEAST_SIZE: usize = 8;
const GREATEST_SIZE: usize = 128;

fn greatest_common_divisor(first: usize, second: usize) -> usize {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}

/// The number that a weight's group size has to divide.
pub(super) fn width(choice: &Choice<'_>) -> usize {
    match (&choice.tensor.entry.shape[..], choice.format.groups()) {
        (&[rows, columns], Some(GroupSizes::Blocks(_))) => greatest_common_divisor(rows, columns),
        // The only merged experts that are ever quantized have a row for each input.
        (&[_, inputs] | &[_, inputs, _], _) => inputs,
        _ => 0,
    }
}

/// The number that it has to divide for the weight to keep the codes that it may have already.
pub(super) fn width_that_keeps_codes(choice: &Choice<'_>) -> usize {
    let wanted = choice.format.coding().map(|coding| coding.codes);
    let coded = choice.tensor.coded().filter(|matrix| Some(matrix.codes.data_type()) == wanted);
    match coded.and_then(|matrix| matrix.scaling.as_ref()).map(|scaling| &scaling.groups[1]) {
        Some(&Groups::Runs(size)) => greatest_common_divisor(width(choice), size),
        Some(Groups::Listed(_)) | None => width(choice),
    }
}

/// How many weights have each width.
pub(super) struct Widths(BTreeMap<usize, u64>);

impl Widths {
    /// A size fits a set only if it fits each of its members.
    pub(super) fn of<'a>(
        sets: impl Iterator<Item = &'a Set<'a>>,
        width: fn(&Choice<'_>) -> usize,
    ) -> Self {
        let mut counts = BTreeMap::new();
        for set in sets {
            let widths = set.iter().map(width);
            let weights: u64 = set.iter().map(|choice| choice.tensor.element_count()).sum();
            *counts.entry(widths.fold(0, greatest_common_divisor)).or_default() += weights;
        }
        Self(counts)
    }

    fn weights_fitted(&self, size: usize) -> u64 {
        self.0.iter().filter(|(width, _)| width.is_multiple_of(size)).map(|(_, count)| count).sum()
    }

    /// The largest of the sizes that fit the most weights. Kernels prefer a power of two.
    fn best_of(&self, sizes: impl IntoIterator<Item = usize>) -> usize {
        let merit = |&size: &usize| (self.weights_fitted(size), size.is_power_of_two(), size);
        sizes.into_iter().max_by_key(merit).unwrap_or(GREATEST_SIZE)
    }

    /// One of the usual sizes, unless each of them leaves most of the weights alone.
    pub(super) fn best_size(&self) -> usize {
        let usual = self.best_of(USUAL_SIZES);
        match 2 * self.weights_fitted(usual) >= self.weights_fitted(1) {
            true => usual,
            false => self.best_of(LEAST_SIZE..=GREATEST_SIZE),
        }
    }

    /// A size that fits more weights than this one.
    pub(super) fn better_size(&self, size: usize) -> Option<usize> {
        let best = self.best_of(LEAST_SIZE..=GREATEST_SIZE);
        (self.weights_fitted(best) > self.weights_fitted(size)).then_some(best)
    }
}
