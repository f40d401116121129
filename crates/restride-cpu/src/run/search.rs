//! Tries one candidate of a search on the groups of a box.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_cpu_kernels::convert::BLOCK;
use restride_cpu_kernels::search::{Trial, TrialLoop, keep_winners};
use smallvec::SmallVec;

use super::current::CurrentBox;
use crate::schedule::image::Image;
use crate::schedule::steps::Trying;

/// A list of loops with inline room for any rank, so that an execution allocates nothing.
type Loops = SmallVec<[TrialLoop; 24]>;

const ONE_ITERATION: TrialLoop = TrialLoop { size: 1, values: 0, importance: 0, groups: 0 };

/// The loops over the current box, of which there are at least two. The first has the least stride
/// in the image of the values. If the box is not full, the loops leave out the stale elements
/// beyond it, which would count toward the sums.
fn loops(current: &CurrentBox<'_>, step: &Trying) -> Loops {
    let shared = current.shares.iter().map(|share| share.count as usize);
    let each =
        step.own_sizes.iter().copied().chain(shared).enumerate().map(|(at, size)| TrialLoop {
            size,
            values: step.values.strides[at],
            importance: step.importance.as_ref().map_or(0, |image| image.strides[at]),
            groups: step.sums.strides[at],
        });
    let mut all: Loops = each.filter(|own| own.size > 1).collect();
    all.sort_unstable_by_key(|own| own.values);
    let strides = |own: &TrialLoop| [own.values, own.importance, own.groups];
    all.dedup_by(|next, last| {
        let continues = strides(last).map(|stride| stride * last.size) == strides(next);
        last.size *= if continues { next.size } else { 1 };
        continues
    });
    all.resize(all.len().max(2), ONE_ITERATION);
    // The kernel is fastest if one of its two loops stays within a group.
    if let Some(within) = all.iter().position(|own| own.groups == 0).filter(|&at| at > 1) {
        all.swap(1, within);
    }
    all
}

pub(super) fn run(current: &CurrentBox<'_>, step: &Trying, workspace: &mut [u8]) {
    let Trying { sums, least_sums, winners, .. } = step;
    let (before, winners) = workspace.split_at_mut(winners.address.offset);
    let (before, least_sums) = before.split_at_mut(least_sums.address.offset);
    let (before, own) = before.split_at_mut(sums.address.offset);
    let numbers = |image: &Image| {
        let bytes = image.bytes() + BLOCK * size_of::<f32>();
        cast_slice::<u8, f32>(&before[image.address.offset..][..bytes])
    };
    let bytes = sums.bytes();
    let sums: &mut [u32] = cast_slice_mut(&mut own[..bytes]);
    sums.fill(0);

    let loops = loops(current, step);
    for mut rest in 0..loops[2..].iter().map(|own| own.size).product() {
        let (mut value, mut importance, mut group) = (0, 0, 0);
        for own in &loops[2..] {
            let at = rest % own.size;
            rest /= own.size;
            value += at * own.values;
            importance += at * own.importance;
            group += at * own.groups;
        }
        let kernel = Trial {
            grid: step.grid,
            most_error: step.most_error,
            inner: loops[0],
            outer: loops[1],
            values: &numbers(&step.values)[value..],
            importance: step.importance.as_ref().map(|image| &numbers(image)[importance..]),
            of_groups: step.of_groups.each_ref().map(|image| &numbers(image)[group..]),
            sums: &mut sums[group..],
        };
        kernel.sum(current.args.setting.simd);
    }
    let [least_sums, winners] = [least_sums, winners].map(|own| cast_slice_mut(&mut own[..bytes]));
    keep_winners(step.candidate, sums, least_sums, winners);
}
