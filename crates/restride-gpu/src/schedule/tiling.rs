//! The boxes worth trying for a form.

use restride_plan::Program;
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::cost::Estimate;
use super::digits::{Digit, Side};
use super::groups::grain;
use super::{Outline, View, ragged_parts};
use crate::form::{Class, Form, Parts};

/// The most points in a box. Its code is unrolled, so this bounds a kernel's size.
const MOST_POINTS: i64 = 1 << 16;

/// The most boxes whose tilings are all estimated, which bounds the time of a creation.
const MOST_BOXES_TRIED: usize = 96;

type Change = fn(&mut Tiling);

/// How elements get from a source to a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Path {
    /// Through registers, in the widest accesses.
    Vectors,
    /// Through registers, one destination word at a time.
    Words,
    /// Through local memory.
    Local,
}

/// The free choices of a schedule, which the cost model ranks. Only tuning tools make their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whether a staged box is loaded in long runs even if they are misaligned.
    pub realigns: bool,
    /// Whether a work-group keeps to one of many ragged parts.
    pub by_part: bool,
}

/// The `count` cheapest tilings that fit the device, with their costs and the cheapest first.
pub(crate) fn tilings(
    form: &Form,
    path: Path,
    info: &DeviceInfo,
    count: usize,
) -> Vec<(f64, Tiling)> {
    let mut ranked: Vec<(f64, Tiling)> = Vec::new();
    let mut fitted = 0;
    for (least, estimate, extents) in ranked_boxes(form, path) {
        let is_hopeless = ranked.get(count - 1).is_some_and(|worst| worst.0 <= least);
        if is_hopeless || fitted >= MOST_BOXES_TRIED.max(count) {
            break;
        }
        let before = ranked.len();
        for tiling in Tiling::new(form, path, extents, info).variants(form, info) {
            ranked.extend(
                estimate.clone().with_threads(form, &tiling, info).map(|all| (all.cost(), tiling)),
            );
        }
        fitted += usize::from(ranked.len() > before);
        ranked.sort_by(|x, y| x.0.total_cmp(&y.0));
        ranked.truncate(count);
    }
    ranked
}

/// What the cost of a tiling is made of.
pub(crate) fn terms(
    form: &Form,
    tiling: &Tiling,
    info: &DeviceInfo,
) -> Option<Vec<(&'static str, f64)>> {
    let estimate = Estimate::of_box(form, tiling.path, &tiling.extents);
    Some(estimate.with_threads(form, tiling, info)?.terms())
}

/// Every box worth trying, by the least that it can cost.
fn ranked_boxes(form: &Form, path: Path) -> Vec<(f64, Estimate, Vec<i64>)> {
    let lead = Side::lead(form);
    let others = Side::sources(form).chain(Side::destinations(form));
    let others = others.filter(|side| !std::ptr::eq(side.operand, lead.operand));
    let other = others.max_by(|x, y| x.share().total_cmp(&y.share())).unwrap_or(lead);
    let (ours, mut theirs) = (boxes(lead), boxes(other));
    // What a thread has looked up for one row, it keeps for the next.
    let looks_up = |class: &Class| class.parts != Parts::One || class.inputs.len() > 1;
    if form.classes.iter().any(looks_up) {
        theirs.extend(stacks(form));
    }
    let mut seen = FxHashSet::default();
    let mut ranked = Vec::new();
    let (mut extents, grain) = (form.extents(), grain(form).unwrap_or_default());
    for (x, y) in ours.iter().flat_map(|x| theirs.iter().map(move |y| (x, y))) {
        extents.iter_mut().zip(x.iter().zip(y)).for_each(|(both, (x, y))| *both = *x.max(y));
        for (extent, grain) in extents.iter_mut().zip(&grain) {
            *extent = ((*extent - 1) / grain + 1) * grain;
        }
        let points = extents.iter().fold(1i64, |points, &extent| points.saturating_mul(extent));
        if points <= MOST_POINTS && !seen.contains(&extents) {
            seen.insert(extents.clone());
            let estimate = Estimate::of_box(form, path, &extents);
            ranked.push((estimate.cost(), estimate, extents.clone()));
        }
    }
    ranked.sort_by(|x, y| x.0.total_cmp(&y.0));
    ranked
}

/// The boxes of a few steps along one axis.
fn stacks(form: &Form) -> impl Iterator<Item = Vec<i64>> {
    form.window.iter().enumerate().flat_map(move |(axis, span)| {
        (1..=6).map(move |power| {
            let mut extents = vec![1; form.window.len()];
            extents[axis] = span.extent.min(1 << power);
            extents
        })
    })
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

/// A program that does must run after local memory, since a halo is another work-group's to store.
pub(super) fn reads_dst(form: &Form) -> bool {
    let (class, mut inputs) = (&form.classes[0], form.classes[0].inputs.iter().enumerate());
    inputs.any(|(at, input)| form.buffers[input.buffers].writable && !class.finds(at))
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
        let early = form.one_dst && (!form.one_src || (dst_bits < src_bits && !reads_dst(form)));
        let units = extents.iter().product::<i64>() / vector.min(128 / src_bits.min(dst_bits));
        let (lanes, most) = (i64::from(info.lanes), i64::from(info.max_group_size.min(256)));
        let threads = ((units.max(1) + lanes - 1) / lanes * lanes).min(most);
        let (row_bits, dst_axes_first, realigns, by_part) = (32, usize::MAX, false, false);
        Self { path, extents, threads, vector, early, row_bits, dst_axes_first, realigns, by_part }
    }

    /// This tiling, and those with the same box that may be better.
    fn variants(self, form: &Form, info: &DeviceInfo) -> Vec<Self> {
        let is_staged = self.path == Path::Local;
        let is_misaligned = Side::sources(form).any(|side| {
            let run = View::new(side, &self.extents).run;
            run.alignment * side.bits() < 32 && run.len > 1
        });
        let converts = form.one_src && form.one_dst && *form.classes[0].program != Program::Copy;
        let is_irregular = !form.one_src || Outline::new(form, &self).is_skewed();
        let by_source = Self { dst_axes_first: 0, ..self.clone() };
        let changes: [(bool, Change); 6] = [
            (is_staged && is_irregular && self.vector >= 8, |tiling| tiling.vector /= 2),
            (self.group_order(form) != by_source.group_order(form), |tiling| {
                tiling.dst_axes_first = 0
            }),
            (is_staged && converts && !reads_dst(form) && form.search().is_none(), |tiling| {
                tiling.early ^= true
            }),
            (is_staged && is_misaligned, |tiling| tiling.realigns = true),
            (self.path == Path::Vectors && is_misaligned && self.vector >= 4, |tiling| {
                tiling.vector /= 4
            }),
            (self.path == Path::Vectors && ragged_parts(form).is_some(), |tiling| {
                tiling.by_part = true
            }),
        ];
        let mut all = vec![self];
        for (_, change) in changes.into_iter().filter(|change| change.0) {
            let from = all.len();
            all.extend_from_within(..);
            all[from..].iter_mut().for_each(change);
        }
        let resized = all.iter().flat_map(|tiling| {
            let sizes = tiling.group_sizes(form, info).into_iter();
            sizes.map(|threads| Self { threads, ..tiling.clone() })
        });
        resized.collect()
    }

    /// Its own size of work-group, half and twice that, and a size at which rounds take whole digits.
    fn group_sizes(&self, form: &Form, info: &DeviceInfo) -> Vec<i64> {
        let Outline { loads, stores, .. } = Outline::new(form, self);
        let (lanes, most) = (i64::from(info.lanes), i64::from(info.max_group_size.min(512)));
        let first = loads.first().unwrap_or(&stores[0]);
        let whole = first.whole_rounds().take_while(|&units| units <= most);
        let fitting = whole.last().filter(|&units| units > 128);
        let fitting = fitting.map(|units| ((units + lanes - 1) / lanes * lanes).min(most));
        let doubled = Some(2 * self.threads).filter(|&size| size <= most && size <= first.units());
        let halved = Some(self.threads / 2).filter(|&size| size >= 128 && size % lanes == 0);
        let mut sizes: Vec<i64> = [self.threads].into_iter().chain(halved).chain(doubled).collect();
        sizes.extend(fitting.filter(|size| !sizes.contains(size)));
        sizes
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
