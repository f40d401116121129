//! The boxes worth trying for a form, ranked by their cost.

use restride_xpu::DeviceInfo;
use rustc_hash::FxHashSet;

use super::cost::Estimate;
use super::digits::{Side, all_digits};
use super::groups::grain;
use super::{Path, Tiling};
use crate::extend::{Declined, require};
use crate::form::{AxisForm, Class, Form, Parts};

/// The most points in a box. Its code is unrolled, so this bounds a kernel's size.
const MOST_POINTS: i64 = 1 << 16;

/// The most boxes whose tilings are all estimated, which bounds the time of a creation.
const MOST_BOXES_TRIED: usize = 384;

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
        let is_hopeless = ranked.get(count.wrapping_sub(1)).is_some_and(|worst| worst.0 <= least);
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

/// Declines a caller's tiling unless the search could have made it.
///
/// The emitter trusts a tiling. With a box that cuts a group, for one, two work-groups would race
/// to store that group's scale. So only what bears on nothing but speed may differ from the search's
/// own tilings: the size and order of work-groups, and a narrower vector.
pub(crate) fn check_forced(
    form: &Form,
    path: Path,
    tiling: &Tiling,
    info: &DeviceInfo,
) -> Result<(), Declined> {
    let found = format!("the forced tiling is {tiling:?}");
    require(tiling.path == path, format_args!("a tiling on the path {path:?}"), &found)?;

    let is_known_box = ranked_boxes(form, path).iter().any(|(.., known)| *known == tiling.extents);
    let needs = match grain(form) {
        Some(_) => "a box that holds whole groups and that the search would try",
        None => "a box that the search would try",
    };
    require(is_known_box, needs, &found)?;

    let is_whole_sub_groups = (1..=i64::from(info.max_group_size)).contains(&tiling.threads)
        && tiling.threads % i64::from(info.lanes) == 0;
    let variants = Tiling::new(form, path, tiling.extents.clone(), info).variants(form, info);
    let is_variant = variants.iter().any(|own| {
        (own.early, own.realigns, own.by_part) == (tiling.early, tiling.realigns, tiling.by_part)
            && (tiling.threads == own.threads || is_whole_sub_groups)
            && tiling.vector > 0
            && own.vector % tiling.vector == 0
    });
    require(is_variant, "choices that suit its box and the device", &found)?;

    let fits = terms(form, tiling, info).is_some();
    require(fits, "a box that fits its threads and the local memory", &found)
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
        let point = vec![1; form.window.len()];
        let column = column(other).filter(|column| *column != point);
        theirs.extend([point].iter().chain(&column).flat_map(|base| stacks(form, base)));
    }
    // A group that neither side runs along would have its parameter loaded by many boxes.
    let is_across = |axis| {
        [lead, other].iter().all(|&side| all_digits(side).first().is_some_and(|x| x.axis != axis))
    };
    for (axis, size) in parameter_groups(form).filter(|group| is_across(group.0)) {
        let whole = theirs.iter().filter(|extents| extents[axis] < size).map(|extents| {
            let mut extents = extents.clone();
            extents[axis] = size;
            extents
        });
        theirs.extend(whole.collect::<Vec<_>>());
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

/// The axes along which the source's first parameter repeats for a while, and for how long.
fn parameter_groups(form: &Form) -> impl Iterator<Item = (usize, i64)> {
    let axes = form.classes[0].inputs.get(1).into_iter().flat_map(|input| &input.mapping.axes);
    axes.map(AxisForm::repeats).enumerate().filter(|&(_, size)| size > 1)
}

/// The box of a side's digits below the join axis, if it has many parts there.
fn column(side: Side<'_>) -> Option<Vec<i64>> {
    let axis = side.own_axis().filter(|_| side.class.parts != Parts::One)?;
    let mut extents = vec![1; side.form.window.len()];
    for digit in all_digits(side).into_iter().take_while(|digit| digit.axis != axis) {
        extents[digit.axis] = extents[digit.axis].max(digit.size * digit.weight);
    }
    Some(extents)
}

/// The boxes that take `base` a few steps along one axis.
fn stacks(form: &Form, base: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    form.window.iter().enumerate().flat_map(move |(axis, span)| {
        (1..=6).map(move |power| {
            let mut extents = base.to_vec();
            extents[axis] = span.extent.min(1 << power).max(base[axis]);
            extents
        })
    })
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
