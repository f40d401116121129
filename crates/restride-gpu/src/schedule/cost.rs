//! Estimates a tiling's time, as a multiple of a plain copy's.

use restride_xpu::DeviceInfo;

use super::digits::Side;
use super::tiling::{Path, Tiling};
use super::{SECTOR_BITS, View};
use crate::form::Form;

/// None if the tiling does not fit the device.
pub(super) fn cost(form: &Form, tiling: &Tiling, info: &DeviceInfo) -> Option<f64> {
    let extents = &tiling.extents;
    let points: i64 = extents.iter().product();
    let lead = View::new(Side::lead(form), extents);
    let skew = lead.skew(extents).filter(|_| form.one_dst && tiling.path != Path::Words);
    let staged =
        skew.map_or(points, |skew| points / extents[skew.axis] * (extents[skew.axis] + skew.halo));
    if points > tiling.threads * tiling.vector.max(info.elements_per_thread.into()) {
        return None;
    }
    let (mut bytes, mut traffic, mut messages) = (0.0, 0.0, 0.0);
    let sides = Side::sources(form).map(|side| (side, false));
    for (side, stores) in sides.chain(Side::destinations(form).map(|side| (side, true))) {
        if tiling.path == Path::Local && stores == tiling.early {
            let local_bits = staged * side.bits().max(if tiling.early { 8 } else { 4 });
            if local_bits / 8 > i64::from(info.local_memory_bytes).min(48 << 10) {
                return None;
            }
        }
        let mut run = View::new(side, extents).run;
        if let Some(skew) = skew.filter(|_| stores) {
            run.alignment = skew.alignment;
        }
        if stores && side.bits() == 4 && run.vector(4) == 1 {
            traffic += 100.0;
        }
        let own = side.share() * side.bits() as f64 / 8.0;
        let run_bytes = (run.len * side.bits()) as f64 / 8.0;
        let whole = (run.alignment | run.len) * side.bits();
        let waste = match (whole.trailing_zeros() < SECTOR_BITS.ilog2(), stores) {
            (true, true) => 96.0,
            (true, false) => 24.0,
            _ if whole.trailing_zeros() == SECTOR_BITS.ilog2() => 20.0,
            _ => 12.0,
        };
        bytes += own;
        traffic += own * (1.0 + waste / run_bytes);
        let vector = run.vector(side.bits());
        messages += side.share()
            / (if tiling.path == Path::Local { vector } else { vector.min(tiling.vector) }) as f64;
    }
    let boxes =
        form.window.iter().zip(extents).map(|(span, extent)| (span.extent + extent - 1) / extent);
    let groups: f64 = boxes.map(|count| count as f64).product();
    let filled = form.window.iter().map(|span| span.extent as f64).product::<f64>() / groups;
    let per_thread = messages * staged as f64 / tiling.threads as f64;
    let ideal_bytes = if tiling.path == Path::Local { 32768.0 } else { 16384.0 };
    // A small tensor is done soonest, and compiled soonest, in many small boxes.
    let ideal_bytes = (filled * groups * bytes / 256.0).clamp(4096.0, ideal_bytes);
    let size = (filled * bytes / ideal_bytes).log2();
    let idle = points as f64 / filled - 1.0;
    let halo = staged as f64 / points as f64 - 1.0;
    Some(
        traffic / bytes
            + 0.3 * messages / bytes
            + 0.01 * size * size
            + 0.1 * idle
            + 0.2 * halo
            + 0.002 * (per_thread - 32.0).max(0.0),
    )
}
