//! Decides from their layouts whether a view that is written shares a byte with another view of
//! the same buffer.
//!
//! Each view becomes a few [`Pattern`]s, and groups of patterns are divided until none can conflict:
//!
//! 1. Patterns whose bytes lie in different stretches of the buffer go into different groups. So do
//!    those that lie in different stretches of every row, for each length of row that the strides
//!    suggest. One sort for each length separates the tokens, heads or columns of a cache, however
//!    many elements those have.
//! 2. A group that stays large is cut in two at the middle of its bytes.
//!
//! Each round at least halves either a group's patterns or its bytes. The answer is exact, and even
//! for strides that have nothing in common, the work grows only with the views' runs of bytes.

mod pattern;

use std::ops::Range;

use self::pattern::{Halves, Owner, Pattern};
use crate::BufferArg;

/// The length of a row that holds any whole buffer.
const WHOLE_BUFFER: i64 = i64::MAX;

/// Two arguments that share a byte, as positions in a plan's buffers.
pub(crate) struct Conflict {
    pub(crate) written: usize,
    pub(crate) other: usize,
}

/// A conflict among the arguments at the positions `sharing`, which are views of one buffer.
pub(crate) fn find(arguments: &[BufferArg], sharing: &[usize]) -> Option<Conflict> {
    let mut patterns = Vec::with_capacity(sharing.len());
    for &argument in sharing {
        let BufferArg { desc, is_written, .. } = &arguments[argument];
        Pattern::add_view(desc, Owner { argument, is_written: *is_written }, &mut patterns);
    }
    let mut pending = vec![patterns];
    while let Some(patterns) = pending.pop() {
        let count = patterns.len();
        for group in separated(patterns) {
            if let Some(conflict) = conflict_of_first_runs(&group) {
                return Some(conflict);
            }
            if 2 * group.len() <= count {
                pending.push(group);
            } else {
                let Halves { below, above } = halved(without_repetition(group));
                pending.extend([above, below]);
            }
        }
    }
    None
}

/// Whether some of these patterns are written, and they are not all of one view.
fn could_conflict<'a>(patterns: impl Iterator<Item = &'a Pattern> + Clone) -> bool {
    let mut owners = patterns.map(|pattern| pattern.owner);
    let written = owners.clone().find(|owner| owner.is_written);
    written.is_some_and(|written| owners.any(|owner| owner != written))
}

/// Looks only at each pattern's first run. That is all of it once a group is down to one byte.
fn conflict_of_first_runs(group: &[Pattern]) -> Option<Conflict> {
    let written = group.iter().find(|pattern| pattern.owner.is_written)?;
    let ours = written.first_run();
    let other = group.iter().find(|pattern| {
        let theirs = pattern.first_run();
        pattern.owner != written.owner && theirs.start < ours.end && ours.start < theirs.end
    })?;
    Some(Conflict { written: written.owner.argument, other: other.owner.argument })
}

/// The groups of patterns that could conflict. No byte is in two groups.
fn separated(patterns: Vec<Pattern>) -> Vec<Vec<Pattern>> {
    let row_lengths = row_lengths(&patterns);
    let mut groups = vec![patterns];
    for row in row_lengths {
        groups = groups.iter().flat_map(|group| separated_within_rows(group, row)).collect();
    }
    groups
}

/// The whole buffer, the largest stride, and then the greatest common divisor of ever more strides.
/// Each of those divides the one before, so there are few.
fn row_lengths(patterns: &[Pattern]) -> Vec<i64> {
    let mut strides: Vec<i64> = patterns.iter().flat_map(Pattern::strides).collect();
    strides.sort_unstable();
    strides.dedup();
    let (mut lengths, mut divisor) = (vec![WHOLE_BUFFER], 0);
    for &stride in strides.iter().rev() {
        divisor = gcd(divisor, stride);
        lengths.push(divisor);
    }
    lengths.dedup();
    lengths
}

/// Takes the buffer for rows of `row` bytes, and parts the patterns at each column that none spans.
fn separated_within_rows(patterns: &[Pattern], row: i64) -> Vec<Vec<Pattern>> {
    struct Placed<'a> {
        columns: Range<i64>,
        pattern: &'a Pattern,
        starts_group: bool,
    }
    let place =
        |pattern| Placed { columns: Pattern::columns(pattern, row), pattern, starts_group: false };
    let mut placed: Vec<Placed<'_>> = patterns.iter().map(place).collect();
    placed.sort_by_key(|own| own.columns.start);

    // A pattern that passes the end of a row goes on in the first columns of the next.
    let mut reach = placed.iter().map(|own| own.columns.end - row).fold(0, i64::max);
    for own in &mut placed {
        own.starts_group = own.columns.start >= reach;
        reach = reach.max(own.columns.end);
    }
    // Those that it meets there belong to its group, which is the last one.
    let first_start = placed.iter().position(|own| own.starts_group).unwrap_or(0);
    placed.rotate_left(first_start);

    let groups = placed.chunk_by(|_, next| !next.starts_group);
    let groups = groups.map(|group| group.iter().map(|own| own.pattern));
    groups
        .filter(|group| could_conflict(group.clone()))
        .map(|group| group.cloned().collect())
        .collect()
}

/// Drops the bytes from where the patterns only repeat themselves.
///
/// If two patterns that both repeat with some period share a byte beyond their first periods, they
/// also share the byte one period earlier. So the first conflict lies in some pattern's first period.
fn without_repetition(group: Vec<Pattern>) -> Vec<Pattern> {
    let outer_strides = || group.iter().filter_map(|pattern| pattern.strides().last());
    let common_multiple = outer_strides()
        .try_fold(1i64, |multiple, stride| (multiple / gcd(multiple, stride)).checked_mul(stride));
    let periods = outer_strides().max().into_iter().chain(common_multiple);
    let ends = periods
        .filter_map(|period| group.iter().map(|pattern| pattern.end_of_first_period(period)).max());
    match ends.min() {
        Some(end) => Halves::of(group, end).below,
        None => group,
    }
}

fn halved(group: Vec<Pattern>) -> Halves {
    let start = group.iter().map(|pattern| pattern.first_run().start).min().unwrap_or(0);
    let end = group.iter().map(Pattern::end).max().unwrap_or(0);
    Halves::of(group, start.midpoint(end))
}

fn gcd(x: i64, y: i64) -> i64 {
    if y == 0 { x } else { gcd(y, x % y) }
}
