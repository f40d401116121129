//! Chooses how a staged box is written to local memory and read from it.
//!
//! The image keeps the points in the order of either the source or the destination. The walks of
//! that side go *along* the image, and the other side's walks go *across* it. In a walk across, a
//! word of the image holds elements from several neighbouring rows. So a thread takes all those
//! rows at once, and can still access whole words.

use restride_plan::Side;
use restride_xpu::DeviceInfo;

use super::WORD_BITS;
use super::groups::Groups;
use super::image::{Image, Needs, Sample, is_realigned};
use super::outline::Outline;
use super::tensor::Tensor;
use super::tiling::Tiling;
use super::walk::{Ends, Walk};
use crate::form::Form;

/// How a box gets into local memory, and how it lies there.
#[derive(Clone, Debug)]
pub(crate) struct Staging {
    /// One walk for all classes if they share a source, or one for each.
    pub(crate) loads: Vec<Walk>,
    pub(crate) image: Image,
    /// The cost of that image, from [`Image::best`].
    pub(super) cost: f64,
}

/// One way to stage a box.
pub(super) struct Staged {
    pub(super) staging: Staging,
    /// The walks that take the box out of local memory again.
    pub(super) stores: Vec<Walk>,
}

/// Stages a box with an image in the source's order or in the destination's, whichever is cheaper.
/// None if neither is possible in the device's local memory.
pub(super) fn stage(
    form: &Form,
    tiling: &Tiling,
    outline: &Outline,
    info: &DeviceInfo,
) -> Option<Staged> {
    let orders = [Side::Source, Side::Destination].into_iter();
    let ways = orders.filter_map(|order| in_order_of(order, form, tiling, outline, info));
    ways.min_by(|x, y| x.staging.cost.total_cmp(&y.staging.cost))
}

/// Stages a box with an image in the order of one side. None if that side is not one tensor that
/// all pieces share, or if the image does not fit.
fn in_order_of(
    order: Side,
    form: &Form,
    tiling: &Tiling,
    outline: &Outline,
    info: &DeviceInfo,
) -> Option<Staged> {
    let (src, dst) = (Tensor::sources(form).next()?, Tensor::targets(form).next()?);
    let (tensor, along, other, across) = match order {
        Side::Source => (src, &outline.loads, dst, &outline.stores),
        Side::Destination => (dst, &outline.stores, src, &outline.loads),
    };
    if !tensor.is_shared || outline.is_widened() && order == Side::Destination {
        return None;
    }
    let (digits, vector) = (tensor.digits(&outline.loaded), along[0].vector);
    let bits = if tiling.converts_first { dst.bits() } else { src.bits() };
    // Two 4-bit elements share a byte of the image only if the loads bring whole words of them
    // unconverted. Otherwise each takes a byte, so that no two threads store to the same byte.
    let keeps_nibbles_packed = order == Side::Source && !tiling.converts_first && vector >= 8;
    let bits = if keeps_nibbles_packed { bits } else { bits.max(8) };

    let with_rows = |walk: &Walk| match digits.first() {
        Some(finest) => {
            walk.clone().with_rows(finest.axis, WORD_BITS / bits, form.line_bits / other.bits())
        }
        None => walk.clone(),
    };
    let (along, across): (_, Vec<Walk>) = (along.clone(), across.iter().map(with_rows).collect());
    // A widened walk is not sampled for bank conflicts, because it fills the image with whole
    // vectors, one after the other.
    let sampled = along.iter().chain(&across).filter(|walk| walk.ends != Ends::Widened);
    let samples: Vec<Sample> = sampled.map(|walk| Sample::of(walk, info.lanes.into())).collect();
    let needs = Needs {
        corner: &outline.halo.iter().map(|halo| -halo).collect::<Vec<_>>(),
        digits: &digits,
        bits,
        vector,
        // A widened walk writes each run in whole vectors, so the image must not have a gap inside
        // a run. The same holds if a skewed store walk realigns what it reads from the image,
        // because it reads whole words. A run that is read element by element gains from gaps.
        dense_digits: match is_realigned(vector, bits) {
            _ if outline.is_widened() => along[0].inner.len(),
            true => along[0].skewed_digits(),
            false => 0,
        },
        modulus: if outline.is_widened() { vector } else { 1 },
        most_bytes: i64::from(info.local_memory_bytes)
            - outline.groups.as_ref().map_or(0, Groups::bytes),
    };
    let (image, cost) = Image::best(&needs, &samples)?;
    let (loads, stores) = if order == Side::Source { (along, across) } else { (across, along) };
    Some(Staged { staging: Staging { loads, image, cost }, stores })
}
