//! Reduces the groups of a box, and combines results into the accumulators in a buffer.

use restride_common::DataType;
use restride_common::convert::{convert_integer, decode_f32};
use restride_cpu_kernels::moves::Area;
use restride_cpu_kernels::reduce::Reduce;
use restride_cpu_kernels::{Loop, Pair, SharedBytes};
use restride_plan::Reduction;
use smallvec::SmallVec;

use super::current::{CurrentBox, Located};
use crate::schedule::steps::{Accumulating, REDUCED_PER_UNIT, Reducing};

const SIGN_BIT: u32 = 1 << 31;

/// A list of loops with inline room for any rank, so that an execution allocates nothing.
type Loops = SmallVec<[Loop; 24]>;

/// The loops over the current box, with the strides `from` and `to`, sorted by rising `from`
/// stride. Loops of a single iteration are appended so that there are at least two.
///
/// The last box along a loop may be smaller than a full one. Moves, conversions and recodes ignore
/// that and work on a full box. A reduction must not, because the stale bytes beyond the box would
/// count toward a result.
fn loops(
    current: &CurrentBox<'_>,
    own_sizes: &[usize],
    from: &[usize],
    to: impl Fn(usize) -> usize,
) -> Loops {
    let sizes =
        own_sizes.iter().copied().chain(current.shares.iter().map(|share| share.count as usize));
    let each = sizes.enumerate().map(|(at, size)| Loop { size, from: from[at], to: to(at) });
    let mut all: Loops = each.filter(|own| own.size > 1 && (own.from, own.to) != (0, 0)).collect();
    all.sort_unstable_by_key(|own| own.from);
    all.dedup_by(|next, last| {
        let continues = last.is_continued_by(*next);
        last.size *= if continues { next.size } else { 1 };
        continues
    });
    all.resize(all.len().max(2), Loop { size: 1, from: 0, to: 0 });
    all
}

/// The offsets of each point of some loops.
fn offsets(loops: &[Loop]) -> impl Iterator<Item = Pair<usize>> {
    (0..loops.iter().map(|own| own.size).product()).map(|mut rest: usize| {
        loops.iter().fold(Pair::default(), |Pair { from, to }, own| {
            let at = rest % own.size;
            rest /= own.size;
            Pair { from: from + at * own.from, to: to + at * own.to }
        })
    })
}

/// Runs a [`Reducing`] step on the current box. As it goes, it calls `advance` with the units of
/// work that it has done since the last call.
pub(super) fn reduce(
    current: &CurrentBox<'_>,
    step: &Reducing,
    source: &[u8],
    workspace: &mut [u8],
    advance: &mut dyn FnMut(usize),
) {
    let Reducing { reduction, own_sizes, src, results: image, .. } = step;
    let loops = loops(current, own_sizes, &src.strides, |at| image.strides[at]);
    let (before, after) = workspace.split_at_mut(image.address.offset);
    let area = if src.address.area == Area::Source { source } else { before };
    let (codes, results) =
        (&area[src.address.offset..][..src.bytes()], &mut after[..image.bytes()]);
    results.fill(0);
    let (inner, outer, mut work_left) = (loops[0], loops[1], step.work());
    let rows_at_a_time = (2 * REDUCED_PER_UNIT).div_ceil(inner.size);
    for Pair { from, to } in offsets(&loops[2..]) {
        for first in (0..outer.size).step_by(rows_at_a_time) {
            let rows = Loop { size: rows_at_a_time.min(outer.size - first), ..outer };
            let kernel = Reduce {
                reduction: *reduction,
                data_type: src.data_type,
                inner,
                outer: rows,
                codes: &codes[(from + first * outer.from) * src.element_bytes()..],
                results: &mut results[(to + first * outer.to) * image.element_bytes()..],
            };
            kernel.combine(current.args.setting.simd);
            let work = work_left.min(inner.size * rows.size / REDUCED_PER_UNIT);
            work_left -= work;
            advance(work);
        }
    }
    advance(work_left);
}

/// Runs an [`Accumulating`] step, which combines the box's results into the accumulators.
///
/// # Safety
///
/// Other threads access the accumulators only atomically.
pub(super) unsafe fn accumulate_all(
    current: &CurrentBox<'_>,
    step: &Accumulating,
    workspace: &[u8],
) {
    let Accumulating { reduction, own_sizes, results, accumulators } = step;
    let (Located { memory, first }, bytes) =
        (current.in_tensor(accumulators), results.element_bytes());
    let loops = loops(current, own_sizes, &results.strides, |at| accumulators.strides[at] as usize);
    for Pair { from, to } in offsets(&loops[1..]) {
        for at in 0..loops[0].size {
            let (start, mut code) =
                (results.address.offset + (from + at * loops[0].from) * bytes, [0; 8]);
            code[..bytes].copy_from_slice(&workspace[start..][..bytes]);
            let result = match (reduction, u64::from_le_bytes(code)) {
                (Reduction::Sum { .. }, sum) => sum as u32,
                // The reducing step has left every kind of maximum without a sign, so it only has
                // to be widened to an f32.
                (_, code) => result_of_one(Reduction::LargestMagnitude, results.data_type, code),
            };
            // SAFETY: the caller promises that other threads access the accumulators only
            // atomically.
            unsafe {
                accumulate(*reduction, memory, first + (to + at * loops[0].to) as i64, result)
            };
        }
    }
}

/// The bits of the result of reducing a single element. A sum is not yet multiplied by its factor.
pub(super) fn result_of_one(reduction: Reduction, ty: DataType, code: u64) -> u32 {
    let float = || decode_f32(ty, code).to_bits();
    match reduction {
        Reduction::LargestMagnitude => float() & !SIGN_BIT,
        Reduction::LargestPositive => {
            if float() < SIGN_BIT {
                float()
            } else {
                0
            }
        }
        Reduction::LargestNegative => float().saturating_sub(SIGN_BIT),
        Reduction::Sum { .. } => convert_integer(ty, DataType::S32, code) as u32,
    }
}

/// Combines a result into the accumulator with this offset.
///
/// # Safety
///
/// Other threads access the accumulator only atomically.
pub(super) unsafe fn accumulate(
    reduction: Reduction,
    memory: SharedBytes<'_>,
    offset: i64,
    result: u32,
) {
    let combined = |old: u32| match reduction {
        Reduction::Sum { factor } => old.wrapping_add(result.wrapping_mul(factor as u32)),
        Reduction::LargestMagnitude | Reduction::LargestPositive | Reduction::LargestNegative => {
            old.max(result)
        }
    };
    // SAFETY: the caller promises that other threads access the accumulator only atomically.
    unsafe { memory.update(offset, combined) }
}
