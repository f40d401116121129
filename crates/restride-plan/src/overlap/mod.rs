//! Decides from their layouts whether a view that is written shares a byte with another view of
//! the same buffer.
//!
//! A *view* is the tensor that one argument describes in the buffer. Each view becomes a few
//! [`Pattern`]s, which together have exactly its bytes. A *conflict* is a byte that is in two
//! views, of which at least one is written. A *cluster* is some patterns that may share bytes with
//! each other, but share none with any other cluster. All patterns start in one cluster, and the
//! check keeps dividing clusters until it meets a conflict or no cluster can have one:
//!
//! 1. Patterns whose bytes lie in different stretches of the buffer go into different clusters.
//!    Then the buffer is viewed as a matrix of bytes, once for each length of row that the strides
//!    suggest, and patterns that lie in different stretches of columns go into different clusters
//!    too. This takes one sorting of the patterns for each length of row. It is enough to separate
//!    the tokens or the heads of a KV cache, however many elements each of them has.
//! 2. A cluster that still has more than half of the patterns is cut in two at the middle of its
//!    bytes.
//!
//! Together, the two steps at least halve either the number of a cluster's patterns or the range of
//! its bytes. The answer is exact. Even for strides that have nothing in common, the time depends
//! only on how many runs of bytes the views have.

mod pattern;

use std::ops::Range;

use self::pattern::{Halves, Owner, Pattern};
use crate::BufferArg;

/// A row length so large that any buffer is a single row.
const WHOLE_BUFFER: i64 = i64::MAX;

/// Two arguments that share a byte, each given by its number in a plan's buffers.
pub(crate) struct Conflict {
    pub(crate) written: usize,
    pub(crate) other: usize,
}

/// A conflict among the arguments whose numbers are in `sharing`, if they have one. They are all
/// views of one buffer.
pub(crate) fn find(arguments: &[BufferArg], sharing: &[usize]) -> Option<Conflict> {
    let mut patterns = Vec::with_capacity(sharing.len());
    for &argument in sharing {
        let BufferArg { desc, is_written, .. } = &arguments[argument];
        Pattern::add_view(desc, Owner { argument, is_written: *is_written }, &mut patterns);
    }
    let mut pending = vec![patterns];
    while let Some(patterns) = pending.pop() {
        let count = patterns.len();
        for cluster in separated(patterns) {
            if let Some(conflict) = conflict_of_first_runs(&cluster) {
                return Some(conflict);
            }
            if 2 * cluster.len() <= count {
                pending.push(cluster);
            } else {
                let Halves { below, above } = halved(without_repetition(cluster));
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

/// Looks for a conflict between the first run of the first written pattern and the first runs of
/// the others. That misses nothing once a cluster has been cut down to one byte.
fn conflict_of_first_runs(cluster: &[Pattern]) -> Option<Conflict> {
    let written = cluster.iter().find(|pattern| pattern.owner.is_written)?;
    let ours = written.first_run();
    let other = cluster.iter().find(|pattern| {
        let theirs = pattern.first_run();
        pattern.owner != written.owner && theirs.start < ours.end && ours.start < theirs.end
    })?;
    Some(Conflict { written: written.owner.argument, other: other.owner.argument })
}

/// Divides patterns into clusters that share no byte with each other, and keeps only the clusters
/// that could have a conflict.
fn separated(patterns: Vec<Pattern>) -> Vec<Vec<Pattern>> {
    let row_lengths = row_lengths(&patterns);
    let mut clusters = vec![patterns];
    for row in row_lengths {
        clusters =
            clusters.iter().flat_map(|cluster| separated_within_rows(cluster, row)).collect();
    }
    clusters
}

/// The row lengths at which to try separating the patterns. The first is the whole buffer. Then
/// come the largest stride, the greatest common divisor of the two largest, that of the three
/// largest, and so on. Each of these divisors divides the one before it, so few of them differ.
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

/// Views the buffer as rows of `row` bytes, and divides the patterns at each border between two
/// columns that no pattern crosses. It keeps only the clusters that could have a conflict.
fn separated_within_rows(patterns: &[Pattern], row: i64) -> Vec<Vec<Pattern>> {
    struct Placed<'a> {
        columns: Range<i64>,
        pattern: &'a Pattern,
        starts_cluster: bool,
    }
    let place = |pattern| Placed {
        columns: Pattern::columns(pattern, row),
        pattern,
        starts_cluster: false,
    };
    let mut placed: Vec<Placed<'_>> = patterns.iter().map(place).collect();
    placed.sort_by_key(|own| own.columns.start);

    // A pattern that passes the end of a row goes on in the first columns of the next.
    let mut reach = placed.iter().map(|own| own.columns.end - row).fold(0, i64::max);
    for own in &mut placed {
        own.starts_cluster = own.columns.start >= reach;
        reach = reach.max(own.columns.end);
    }
    // A pattern that passes the end of a row belongs to the last cluster. So do the patterns that
    // it meets in the first columns, which are moved from the front of the list to its end.
    let first_start = placed.iter().position(|own| own.starts_cluster).unwrap_or(0);
    placed.rotate_left(first_start);

    let clusters = placed.chunk_by(|_, next| !next.starts_cluster);
    let clusters = clusters.map(|cluster| cluster.iter().map(|own| own.pattern));
    clusters
        .filter(|cluster| could_conflict(cluster.clone()))
        .map(|cluster| cluster.cloned().collect())
        .collect()
}

/// Drops the end of a cluster, starting at the byte from which all its patterns only repeat
/// themselves.
///
/// If two patterns that both repeat with some period share a byte beyond their first periods, they
/// also share the byte one period earlier. So the first conflict lies in some pattern's first
/// period.
fn without_repetition(cluster: Vec<Pattern>) -> Vec<Pattern> {
    let outer_strides = || cluster.iter().filter_map(|pattern| pattern.strides().last());
    let common_multiple = outer_strides()
        .try_fold(1i64, |multiple, stride| (multiple / gcd(multiple, stride)).checked_mul(stride));
    let periods = outer_strides().max().into_iter().chain(common_multiple);
    let ends = periods.filter_map(|period| {
        cluster.iter().map(|pattern| pattern.end_of_first_period(period)).max()
    });
    match ends.min() {
        Some(end) => Halves::of(cluster, end).below,
        None => cluster,
    }
}

/// Cuts a cluster in two, midway between its first byte and its last.
fn halved(cluster: Vec<Pattern>) -> Halves {
    let start = cluster.iter().map(|pattern| pattern.first_run().start).min().unwrap_or(0);
    let end = cluster.iter().map(Pattern::end).max().unwrap_or(0);
    Halves::of(cluster, start.midpoint(end))
}

fn gcd(x: i64, y: i64) -> i64 {
    if y == 0 { x } else { gcd(y, x % y) }
}
