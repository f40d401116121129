//! The boxes worth trying for a form.

use restride_xpu::DeviceInfo;
use rustc_hash::FxHashSet;

use super::cost::cost;
use super::digits::{Digit, Side};
use crate::form::Form;

/// The most points in a box. Its code is unrolled, so this bounds a kernel's size.
const MOST_POINTS: i64 = 1 << 16;

/// How elements get from a source to a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Through registers, in the widest accesses.
    Vectors,
    /// Through registers, one destination word at a time.
    Words,
    /// Through local memory.
    Local,
}

/// The free choices of a schedule, which the cost model ranks. Only tuning tools make their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The way that elements take.
    pub path: Path,
    /// The size of a work-group's box on each axis.
    pub extents: Vec<i64>,
    /// The size of a work-group.
    pub threads: i64,
    /// The most elements in a store.
    pub vector: i64,
    /// Whether the program runs before local memory, not after it.
    pub early: bool,
    /// How wide the accesses that cross local memory should be.
    pub row_bits: i64,
    /// How many axes work-groups count in the destination's order before the source's finest.
    pub dst_axes_first: usize,
}

/// Every tiling that fits the device, with its cost, cheapest first.
pub(crate) fn tilings(form: &Form, path: Path, info: &DeviceInfo) -> Vec<(f64, Tiling)> {
    let lead = Side::lead(form);
    let others = Side::sources(form).chain(Side::destinations(form));
    let others = others.filter(|side| !std::ptr::eq(side.operand, lead.operand));
    let other = others.max_by(|x, y| x.share().total_cmp(&y.share())).unwrap_or(lead);
    let (ours, theirs) = (boxes(lead), boxes(other));
    let mut seen = FxHashSet::default();
    let mut ranked = Vec::new();
    let mut extents = form.extents();
    for (x, y) in ours.iter().flat_map(|x| theirs.iter().map(move |y| (x, y))) {
        extents.iter_mut().zip(x.iter().zip(y)).for_each(|(both, (x, y))| *both = *x.max(y));
        if extents.iter().product::<i64>() <= MOST_POINTS && !seen.contains(&extents) {
            seen.insert(extents.clone());
            let tiling = Tiling::new(form, path, extents.clone(), info);
            ranked.extend(cost(form, &tiling, info).map(|cost| (cost, tiling)));
        }
    }
    ranked.sort_by(|x, y| x.0.total_cmp(&y.0));
    ranked
}

/// A side's digits over the whole window, with each block complete.
fn all_digits(side: Side<'_>) -> Vec<Digit> {
    let mut extents = side.form.extents();
    for (extent, axis) in extents.iter_mut().zip(&side.operand.mapping.axes) {
        let block = axis.block();
        *extent = (*extent + block - 1) / block * block;
    }
    side.digits(&extents).into_vec()
}

/// The boxes that hold a side's finest digits whole, and some of the next.
fn boxes(side: Side<'_>) -> Vec<Vec<i64>> {
    let mut whole = vec![1; side.form.window.len()];
    let mut boxes = vec![whole.clone()];
    for digit in all_digits(side) {
        let covering = |count: i64| {
            let mut extents = whole.clone();
            extents[digit.axis] = extents[digit.axis].max(count.saturating_mul(digit.weight));
            let points = extents.iter().fold(1i64, |points, &extent| points.saturating_mul(extent));
            (points <= MOST_POINTS).then_some(extents)
        };
        boxes.extend(counts(digit.size).into_iter().filter_map(covering));
        match covering(digit.size) {
            Some(extents) => whole = extents,
            None => break,
        }
    }
    boxes
}

/// How many of a digit's values a box might take: powers of two, and near-equal shares.
fn counts(size: i64) -> Vec<i64> {
    let powers = (1..=MOST_POINTS.ilog2()).map(|power| 1 << power);
    let divisors = (3..=256).filter(|count| size % count == 0 && (count % 4 == 0 || *count < 16));
    let shares = (2..=4).map(|parts| (size + 16 * parts - 1) / (16 * parts) * 16);
    let mut counts: Vec<i64> = powers.chain(divisors).chain(shares).filter(|&n| n < size).collect();
    counts.push(size);
    counts.sort_unstable();
    counts.dedup();
    counts
}

impl Tiling {
    fn new(form: &Form, path: Path, extents: Vec<i64>, info: &DeviceInfo) -> Self {
        let src_bits = Side::sources(form).map(Side::bits).fold(4, i64::max);
        let dst_bits = Side::destinations(form).map(Side::bits).fold(4, i64::max);
        let vector = match path {
            Path::Vectors => (128 / dst_bits).min(256 / src_bits),
            Path::Words => (32 / dst_bits).max(1),
            Path::Local => 128 / dst_bits,
        };
        // An operand that is as large as the tensor is most often laid out like the destination.
        let is_large = |input: &crate::form::Operand| {
            input
                .mapping
                .axes
                .iter()
                .all(|axis| axis.rank != 0 && axis.digits.iter().all(|digit| digit.stride != 0))
        };
        let reads_more = form.classes[0].inputs[1..].iter().any(is_large);
        let early = form.one_dst && (!form.one_src || (dst_bits < src_bits && !reads_more));
        let units = extents.iter().product::<i64>() / vector.min(128 / src_bits.min(dst_bits));
        let (lanes, most) = (i64::from(info.lanes), i64::from(info.max_group_size.min(256)));
        let threads = ((units + lanes - 1) / lanes * lanes).clamp(1, most);
        Self { path, extents, threads, vector, early, row_bits: 32, dst_axes_first: usize::MAX }
    }

    /// The axes in the order in which work-groups count their boxes. Neighbouring groups run at
    /// the same time, so they should touch neighbouring memory.
    pub(super) fn group_order(&self, form: &Form) -> Vec<usize> {
        let beyond = |side| {
            let outside = |digit: &Digit| digit.weight * digit.size > self.extents[digit.axis];
            all_digits(side).into_iter().filter(outside).map(|digit| digit.axis).collect::<Vec<_>>()
        };
        let (dst, src) = (beyond(Side::lead(form)), Side::sources(form).next().map(beyond));
        let src_first = src.iter().flatten().take(1);
        let preferred = dst.iter().take(self.dst_axes_first).chain(src_first).chain(&dst).copied();
        let mut order = Vec::new();
        for axis in preferred.chain(0..self.extents.len()) {
            if !order.contains(&axis) {
                order.push(axis);
            }
        }
        order
    }
}
