//! The boxes worth trying for a form, and the cheapest tilings of those.

use restride_plan::AxisId;
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashSet;

use super::cost::Estimate;
use super::digits::round_up;
use super::groups::least_extents;
use super::tensor::Tensor;
use super::tiling::{Path, Tiling};
use super::variants::{Variant, orders, variants, work_group_sizes};
use crate::declined::{Declined, require};
use crate::form::{Class, Form, Pieces};

/// The most points in a box. A thread has registers and code for each of its points, so this bounds
/// a kernel's size.
const MOST_POINTS: i64 = 1 << 16;

/// The most boxes that are tried, unless more tilings than this are asked for. The limit bounds the
/// time that it takes to create a primitive.
///
/// A box counts towards the limit if one of its tilings fits the device. It also counts if it is
/// dropped early, because it is too costly in every [order of the boxes](Tiling::dst_axes_first).
const MOST_BOXES_TRIED: usize = 384;

/// A tiling that the cost model has ranked, with its estimated time. It has nothing to do with the
/// candidate scales of a quantize's search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The estimated time, as a multiple of the time of a plain copy.
    pub cost: f64,
    /// The tiling.
    pub tiling: Tiling,
}

impl Candidate {
    pub(crate) fn by_cost(&self, other: &Self) -> std::cmp::Ordering {
        self.cost.total_cmp(&other.cost)
    }
}

/// A box's size on each axis.
type Extents = Vec<i64>;

/// A box on a path, with its [own estimate](Estimate::of_box).
struct RatedBox {
    path: Path,
    extents: Extents,
    estimate: Estimate,
    /// The cost of that estimate, which is a lower bound on the cost of all the box's tilings.
    least_cost: f64,
}

/// An order of the boxes, with the sum of the box's estimate and that order's.
struct RatedOrder {
    dst_axes_first: usize,
    estimate: Estimate,
}

impl RatedBox {
    fn new(form: &Form, path: Path, extents: Extents) -> Self {
        let estimate = Estimate::of_box(form, path, &extents);
        Self { path, extents, least_cost: estimate.cost(), estimate }
    }

    fn orders(&self, form: &Form) -> Vec<RatedOrder> {
        let rated = |dst_axes_first| {
            let of_order = Estimate::of_order(form, self.path, &self.extents, dst_axes_first);
            RatedOrder { dst_axes_first, estimate: self.estimate.plus(&of_order) }
        };
        orders(form, &self.extents).into_iter().map(rated).collect()
    }

    /// The box's tilings in these orders that fit the device. `sizes` gives the sizes of work-group
    /// to try for each variant.
    fn candidates(
        self,
        form: &Form,
        orders: &[RatedOrder],
        sizes: impl Fn(&Variant) -> Vec<i64>,
        info: &DeviceInfo,
    ) -> Vec<Candidate> {
        let mut all = Vec::new();
        for variant in variants(form, self.path, self.extents, info) {
            for threads in sizes(&variant) {
                let tiling = Tiling { threads, ..variant.tiling.clone() };
                let Some(of_threads) = Estimate::of_threads(form, &tiling, &variant.outline, info)
                else {
                    continue;
                };
                all.extend(orders.iter().map(|order| Candidate {
                    cost: order.estimate.plus(&of_threads).cost(),
                    tiling: Tiling { dst_axes_first: order.dst_axes_first, ..tiling.clone() },
                }));
            }
        }
        all
    }
}

/// The `count` cheapest tilings on a path that fit the device, the cheapest first.
pub(crate) fn cheapest(form: &Form, path: Path, info: &DeviceInfo, count: usize) -> Vec<Candidate> {
    let (mut best, mut boxes_tried): (Vec<Candidate>, _) = (Vec::new(), 0);
    for rated in rated_boxes(form, path) {
        let to_beat = best.get(count.wrapping_sub(1)).map_or(f64::INFINITY, |last| last.cost);
        if rated.least_cost >= to_beat || boxes_tried >= MOST_BOXES_TRIED.max(count) {
            break;
        }
        // The estimate for the threads takes longest, so hopeless orders are dropped before it.
        let mut orders = rated.orders(form);
        orders.retain(|order| order.estimate.cost() < to_beat);
        if orders.is_empty() {
            boxes_tried += 1;
            continue;
        }
        let fitting = rated.candidates(form, &orders, |own| work_group_sizes(own, info), info);
        boxes_tried += usize::from(!fitting.is_empty());
        best.extend(fitting);
        best.sort_by(Candidate::by_cost);
        best.truncate(count);
    }
    best
}

/// The cheapest tiling on a path that has the same box and as many threads as `model`, which is a
/// tiling of another form. None if that box is not worth trying for this form, or does not fit.
pub(crate) fn cheapest_like(
    form: &Form,
    path: Path,
    model: &Tiling,
    info: &DeviceInfo,
) -> Option<Candidate> {
    if !boxes(form).contains(&model.extents) {
        return None;
    }
    let rated = RatedBox::new(form, path, model.extents.clone());
    let orders = rated.orders(form);
    let all = rated.candidates(form, &orders, |_| vec![model.threads], info);
    all.into_iter().min_by(Candidate::by_cost)
}

/// The cheapest few tilings that have the same box and path as `tiling`. The cost model tries only
/// two orders of the boxes, the destination's and the source's. So `tiling` is also listed with a
/// mix of the two, if that changes its order.
pub(crate) fn others_of_its_box(form: &Form, tiling: &Tiling, info: &DeviceInfo) -> Vec<Tiling> {
    const FEW: usize = 11;
    let rated = RatedBox::new(form, tiling.path, tiling.extents.clone());
    let orders = rated.orders(form);
    let mut all = rated.candidates(form, &orders, |own| work_group_sizes(own, info), info);
    all.sort_by(Candidate::by_cost);
    let mixed = Tiling { dst_axes_first: 1, ..tiling.clone() };
    let is_new = mixed.box_order(form) != tiling.box_order(form);
    is_new
        .then_some(mixed)
        .into_iter()
        .chain(all.into_iter().take(FEW).map(|own| own.tiling))
        .collect()
}

/// Declines a caller's tiling unless it could have been a candidate.
///
/// The emitter trusts a tiling. If a box cut a group, for example, two work-groups would race to
/// store that group's scale. So a tiling may differ from a candidate only in what affects nothing
/// but speed: the size and order of work-groups, and a shorter vector.
pub(crate) fn check_safe(form: &Form, tiling: &Tiling, info: &DeviceInfo) -> Result<(), Declined> {
    let (path, found) = (tiling.path, format!("the given tiling is {tiling:?}"));
    let is_known_box = boxes(form).contains(&tiling.extents);
    let needs = match least_extents(form) {
        Some(_) => "a box that holds whole groups and is among the candidates",
        None => "a box that is among the candidates",
    };
    require(is_known_box, needs, &found)?;

    let is_whole_lanes = (1..=i64::from(info.max_group_size)).contains(&tiling.threads)
        && tiling.threads % i64::from(info.lanes) == 0;
    let is_variant = variants(form, path, tiling.extents.clone(), info).iter().any(|variant| {
        let own = &variant.tiling;
        own.converts_first == tiling.converts_first
            && own.realigns == tiling.realigns
            && own.by_piece == tiling.by_piece
            && (is_whole_lanes || work_group_sizes(variant, info).contains(&tiling.threads))
            && tiling.vector > 0
            && own.vector % tiling.vector == 0
    });
    require(is_variant, "choices that suit its box and the device", &found)?;

    let fits = Estimate::of(form, tiling, info).is_some();
    require(fits, "a box that fits its threads and the local memory", &found)
}

/// Every box worth trying, sorted by the least that it can cost.
fn rated_boxes(form: &Form, path: Path) -> Vec<RatedBox> {
    let rate = |extents| RatedBox::new(form, path, extents);
    let mut rated: Vec<RatedBox> = boxes(form).into_iter().map(rate).collect();
    rated.sort_by(|x, y| x.least_cost.total_cmp(&y.least_cost));
    rated
}

/// Every box worth trying. Each comes from a pair of boxes, of which one suits the guide and the
/// other suits the rest of the form. It is the smallest box that contains both, rounded up to whole
/// groups if the work needs those.
fn boxes(form: &Form) -> Vec<Extents> {
    let guide = Tensor::guide(form);
    let (for_guide, for_rest) = (boxes_along(guide), boxes_for_the_rest(form, guide));
    let least = least_extents(form).unwrap_or_default();
    let (mut all, mut seen, mut both) = (Vec::new(), FxHashSet::default(), form.extents());
    for (x, y) in for_guide.iter().flat_map(|x| for_rest.iter().map(move |y| (x, y))) {
        form.axes().for_each(|axis| both[axis] = x[axis].max(y[axis]));
        for (extent, &least) in both.iter_mut().zip(&least) {
            *extent = ((*extent - 1) / least + 1) * least;
        }
        if points(&both) <= MOST_POINTS && !seen.contains(&both) {
            seen.insert(both.clone());
            all.push(both.clone());
        }
    }
    all
}

fn points(extents: &[i64]) -> i64 {
    extents.iter().copied().fold(1, i64::saturating_mul)
}

/// The boxes that suit the largest tensor other than the guide, and those that save loads of scales
/// or the work of finding pieces.
fn boxes_for_the_rest(form: &Form, guide: Tensor<'_>) -> Vec<Extents> {
    let others = Tensor::sources(form).chain(Tensor::targets(form));
    let others = others.filter(|tensor| !std::ptr::eq(tensor.operand, guide.operand));
    let other = others.max_by(|x, y| x.fraction().total_cmp(&y.fraction())).unwrap_or(guide);
    let mut all = boxes_along(other);

    // A thread with points in several rows can reuse their piece or their scale, so boxes with
    // several rows are tried.
    let loads_more = |class: &Class| class.pieces != Pieces::One || class.extras().next().is_some();
    if form.classes.iter().any(loads_more) {
        let point = vec![1; form.window.len()];
        let below_seams = box_below_seams(other).filter(|own| *own != point);
        all.extend([point].iter().chain(&below_seams).flat_map(|base| stacks(form, base)));
    }

    // A form that rereads its source works in strips. The few hundred bytes that a strip has of one
    // slice are too few for a box, so boxes that take several slices are tried.
    if let Some(axis) = form.rereading_axis {
        let strips: Vec<Extents> =
            all.iter().filter(|extents| extents[axis] == 1).cloned().collect();
        for (mut extents, power) in
            strips.iter().flat_map(|strip| (1..=4).map(|power| (strip.clone(), power)))
        {
            extents[axis] = form.window[axis].extent.min(1 << power);
            all.push(extents);
        }
    }

    // A scale's groups may lie along an axis that neither tensor's runs follow. The boxes so far
    // then cut those groups, so that several boxes load the same scale. Each such box is therefore
    // also tried with a whole group on that axis.
    let is_across = |axis: AxisId| {
        [guide, other].iter().all(|own| own.window_digits().first().is_some_and(|x| x.axis != axis))
    };
    let first_extra = form.classes[0].extras().next();
    for (axis, map) in first_extra.into_iter().flat_map(|extra| AxisId::each(&extra.mapping.axes)) {
        let Some(group) = map.repeats().filter(|&size| size > 1 && is_across(axis)) else {
            continue;
        };
        let cutting = all.iter().filter(|extents| extents[axis] < group);
        let mut whole: Vec<Extents> = cutting.cloned().collect();
        whole.iter_mut().for_each(|extents| extents[axis] = group);
        all.append(&mut whole);
    }
    all
}

/// The box that covers all of a tensor's digits that are finer than the seam axis. None unless the
/// tensor's class has several pieces.
fn box_below_seams(tensor: Tensor<'_>) -> Option<Extents> {
    let axis = tensor.own_axis().filter(|_| tensor.class.pieces != Pieces::One)?;
    let mut extents = vec![1; tensor.form.window.len()];
    for digit in tensor.window_digits().into_iter().take_while(|digit| digit.axis != axis) {
        extents[digit.axis] = extents[digit.axis].max(digit.size * digit.place_value);
    }
    Some(extents)
}

/// The boxes that result from growing `base` to 2, 4 and so on up to 64 coordinates on one of the
/// axes.
fn stacks(form: &Form, base: &[i64]) -> impl Iterator<Item = Extents> {
    AxisId::each(&form.window).flat_map(move |(axis, span)| {
        (1..=6).map(move |power| {
            let mut extents = base.to_vec();
            extents[axis] = span.extent.min(1 << power).max(base[axis]);
            extents
        })
    })
}

/// The boxes that hold a tensor's finest digits whole, and some values of the next digit.
fn boxes_along(tensor: Tensor<'_>) -> Vec<Extents> {
    let mut whole = vec![1; tensor.form.window.len()];
    let mut boxes = vec![whole.clone()];
    for digit in tensor.window_digits() {
        let covering = |count: i64| {
            let mut extents = whole.clone();
            extents[digit.axis] = extents[digit.axis].max(count.saturating_mul(digit.place_value));
            (points(&extents) <= MOST_POINTS).then_some(extents)
        };
        boxes.extend(counts(digit.size).into_iter().filter_map(covering));
        match covering(digit.size) {
            Some(extents) => whole = extents,
            None => break,
        }
    }
    boxes
}

/// How many of a digit's values a box might take: a power of two, a divisor, about a half, a third
/// or a quarter, or all.
fn counts(size: i64) -> Vec<i64> {
    let powers = (1..=MOST_POINTS.ilog2()).map(|power| 1 << power);
    let divisors = (3..=256).filter(|count| size % count == 0 && (count % 4 == 0 || *count < 16));
    let fractions = (2..=4).map(|parts| round_up(size, 16 * parts) / parts);
    let mut counts: Vec<i64> =
        powers.chain(divisors).chain(fractions).filter(|&count| count < size).collect();
    counts.push(size);
    counts.sort_unstable();
    counts.dedup();
    counts
}
