//! The tilings that are worth trying for one box.

use restride_xpu::DeviceInfo;

use super::WORD_BITS;
use super::digits::{div_ceil, round_up};
use super::footprint::Footprint;
use super::outline::{Outline, ragged_pieces};
use super::tensor::Tensor;
use super::tiling::{Path, Tiling, box_order, reads_dst};
use super::walk::Ends;
use crate::form::Form;

/// A work-group with fewer threads than this is not tried, unless it has as many threads as the
/// box's [usual tiling](Tiling::new), or twice as many.
const FEW_THREADS: i64 = 128;
/// No work-group with more threads than this is tried.
const MOST_THREADS: u32 = 512;
/// A clipped store takes at most this many points, because its thread has to keep each point's
/// address in the image.
const MOST_CLIPPED_POINTS: i64 = 8;

/// A *variant* is a box with all the choices of a tiling but two: the size of a work-group and the
/// order of the boxes. An outline depends on neither, so one serves all tilings of the variant.
pub(super) struct Variant {
    /// The variant's tiling that has the usual size of work-group and the usual order.
    pub(super) tiling: Tiling,
    pub(super) outline: Outline,
}

/// The values of [`Tiling::dst_axes_first`] to try for a box. They stand for the destination's
/// order, and for the source's if that differs.
pub(super) fn orders(form: &Form, extents: &[i64]) -> Vec<usize> {
    let differ = box_order(form, extents, usize::MAX) != box_order(form, extents, 0);
    if differ { vec![usize::MAX, 0] } else { vec![usize::MAX] }
}

/// The usual variant of a box, and those with other choices that may be better.
pub(super) fn variants(
    form: &Form,
    path: Path,
    extents: Vec<i64>,
    info: &DeviceInfo,
) -> Vec<Variant> {
    let mut usual = Tiling::new(form, path, extents, info);
    let is_staged = path == Path::Local;
    let is_misaligned = Tensor::sources(form).any(|source| {
        let run = Footprint::new(source, &usual.extents).run;
        run.alignment * source.bits() < WORD_BITS && run.len > 1
    });
    let converts = form.one_src && form.one_dst && !form.work().is_copy();
    let outline = Outline::new(form, &usual);
    if outline.stores[0].ends == Ends::Clipped {
        usual.vector = usual.vector.min(MOST_CLIPPED_POINTS);
    }

    let lengths = vector_lengths(form, &usual, &outline).into_iter();
    let mut all: Vec<Tiling> = lengths.map(|vector| Tiling { vector, ..usual.clone() }).collect();
    // Adds a changed copy of each tiling so far.
    let mut also = |change: fn(&mut Tiling)| {
        let known = all.len();
        all.extend_from_within(..);
        all[known..].iter_mut().for_each(change);
    };
    if is_staged && converts && !reads_dst(form) && form.per_group().is_none() {
        also(|tiling| tiling.converts_first = !tiling.converts_first);
    }
    if path == Path::Vectors && ragged_pieces(form).is_some() {
        also(|tiling| tiling.by_piece = true);
    }
    if path == Path::Vectors && is_misaligned && usual.vector >= 4 {
        // The source is misaligned, so vectors of a quarter of the length are tried too. A tiling
        // that keeps to one piece is left out, because it realigns a whole vector, which is faster
        // than loading several short ones.
        let across_pieces = all.iter().filter(|tiling| !tiling.by_piece);
        all.extend(Vec::from_iter(
            across_pieces.map(|tiling| Tiling { vector: tiling.vector / 4, ..tiling.clone() }),
        ));
    }
    let variant = |tiling: Tiling| Variant { outline: Outline::new(form, &tiling), tiling };
    let mut all: Vec<Variant> = all.into_iter().map(variant).collect();
    if is_staged && is_misaligned && outline.packed_runs.is_none() {
        // Each variant is also tried with realigned loads, unless its load walk is widened, which
        // is faster than realigning.
        let narrow = all.iter().filter(|own| !own.outline.is_widened());
        all.extend(Vec::from_iter(
            narrow.map(|own| variant(Tiling { realigns: true, ..own.tiling.clone() })),
        ));
    }
    all
}

/// The lengths of a store to try, the usual one first.
///
/// Where a thread reads single elements from local memory, it needs an address for each element of
/// its vector. So shorter vectors are tried there too. The shortest is one word, with which the
/// lanes seldom conflict in a bank.
fn vector_lengths(form: &Form, usual: &Tiling, outline: &Outline) -> Vec<i64> {
    let (store, mut lengths) = (&outline.stores[0], vec![usual.vector]);
    let is_irregular = !form.one_src
        || outline.is_skewed()
        || store.ends == Ends::Clipped
        || store.period().is_some()
        || outline.is_widened();
    if usual.path == Path::Local && is_irregular {
        let (half, word) = (usual.vector / 2, (WORD_BITS / Tensor::guide(form).bits()).max(1));
        lengths.extend((half >= 4).then_some(half));
        lengths.extend((word < half).then_some(word));
    }
    lengths
}

/// The sizes of work-group to try for a variant. These are the usual size, half of it and twice it.
/// One more size lets each round of the first walk count through some digits completely. For a
/// staged box, further sizes let each round of the stores take whole periods, or one band of a long
/// period.
pub(super) fn work_group_sizes(variant: &Variant, info: &DeviceInfo) -> Vec<i64> {
    let Variant { tiling, outline: Outline { loads, stores, .. } } = variant;
    let (lanes, most) = (i64::from(info.lanes), i64::from(info.max_group_size.min(MOST_THREADS)));
    let first = loads.first().unwrap_or(&stores[0]);
    let whole = first.whole_rounds().take_while(|&units| units <= most).last();
    let fitting = whole.filter(|&units| units > FEW_THREADS);
    let fitting = fitting.map(|units| round_up(units, lanes).min(most));
    let doubled = Some(2 * tiling.threads).filter(|&size| size <= most && size <= first.units());
    let halved = Some(tiling.threads / 2).filter(|&size| size >= FEW_THREADS && size % lanes == 0);
    let mut sizes: Vec<i64> = [tiling.threads].into_iter().chain(halved).chain(doubled).collect();
    let in_periods =
        stores[0].period().filter(|_| tiling.path == Path::Local).into_iter().flat_map(|period| {
            [most / 2, most].map(|limit| {
                let band = div_ceil(period, div_ceil(period, limit));
                round_up(band.max(limit / period * period), lanes)
            })
        });
    for size in fitting.into_iter().chain(in_periods.filter(|&size| size >= FEW_THREADS)) {
        sizes.extend((!sizes.contains(&size)).then_some(size));
    }
    sizes
}
