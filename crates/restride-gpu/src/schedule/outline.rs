//! A schedule's *outline* is those of its details that are quick to work out. The cost model needs
//! only the outline, so it can rank many tilings.

use restride_plan::AxisId;

use super::VECTOR_BITS;
use super::digits::{Digit, div_ceil, round_up};
use super::footprint::{Footprint, Skew};
use super::groups::Groups;
use super::packed_runs::PackedRuns;
use super::tensor::Tensor;
use super::tiling::{Path, Tiling};
use super::walk::{Ends, Walk};
use crate::form::{Form, Pieces, Ragged};

/// A schedule without its image, which takes long to choose.
pub(super) struct Outline {
    /// The halo on each axis.
    pub(super) halo: Vec<i64>,
    /// See [`Skew::splits_bytes`].
    pub(super) splits_bytes: bool,
    /// The extents of what is loaded: the box with its halo. For a staged box without seams they
    /// are also rounded up to the source's whole blocks, and to whole vectors if the tiling
    /// realigns.
    pub(super) loaded: Vec<i64>,
    /// A walk for each source, if the box is staged.
    pub(super) loads: Vec<Walk>,
    /// A walk for each target if the box is staged, and otherwise one walk for everything.
    pub(super) stores: Vec<Walk>,
    pub(super) packed_runs: Option<PackedRuns>,
    pub(super) by_piece: Option<ByPiece>,
    pub(super) groups: Option<Groups>,
}

/// The numbers for a schedule in which each work-group copies from one piece, so that it looks that
/// piece up only once. A box that meets several ragged pieces gets a work-group for each of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ByPiece {
    /// The seam axis.
    pub(crate) axis: AxisId,
    /// The most boxes along the axis that two neighbouring pieces can both meet.
    pub(crate) shared_boxes: i64,
    /// How many more work-groups than boxes there are along the axis.
    pub(super) repeated_boxes: i64,
}

impl Outline {
    pub(super) fn new(form: &Form, tiling: &Tiling) -> Self {
        let extents = &tiling.extents;
        let guide = Footprint::new(Tensor::guide(form), extents);
        let skew = guide.skew(tiling.path, extents);
        let mut halo = vec![0; extents.len()];
        if let Some(skew) = skew {
            halo[skew.axis] = skew.halo;
        }
        let mut loaded: Vec<i64> = form.axes().map(|axis| extents[axis] + halo[axis]).collect();
        let (mut loads, mut stores, packed_runs) =
            (Vec::new(), Vec::new(), PackedRuns::of(form, tiling.path, extents));
        if tiling.path == Path::Local {
            if let Some(src) = Tensor::sources(form).next().filter(|_| form.seam_axis().is_none()) {
                loaded = src.in_whole_blocks(&loaded);
                if tiling.realigns && src.bits() >= 8 && form.per_group().is_none() {
                    lengthen_to_vectors(src, &mut loaded);
                }
            }
            loads.extend(Tensor::sources(form).map(|src| staged_load(src, tiling, &halo, &loaded)));
            let store = |target: Tensor<'_>| {
                let (own, rank) = (Footprint::new(target, extents), extents.len());
                if skew.is_some() || !own.is_clipped(tiling.path, extents) {
                    return own.walk(vec![0; rank], extents, tiling.vector, skew);
                }
                let sector = (form.sector_bits / target.bits()).max(tiling.vector);
                Walk::clipped(rank, &own.digits, tiling.vector, sector)
            };
            stores.extend(Tensor::targets(form).map(store));
            if let Some(packed_runs) = packed_runs {
                stores[0] = stores[0].clone().in_columns(packed_runs.width);
            }
        } else {
            stores.push(direct_walk(&guide, tiling, skew));
        }
        let by_piece = form.seam_axis().zip(ragged_pieces(form)).filter(|_| tiling.by_piece);
        let by_piece = by_piece.map(|(axis, Ragged { count, .. })| {
            let shared_boxes = 1 + div_ceil(halo[axis], extents[axis]);
            ByPiece { axis, shared_boxes, repeated_boxes: shared_boxes * (count - 1) }
        });
        let groups = Groups::new(form, extents, &loaded);
        Self {
            halo,
            splits_bytes: skew.is_some_and(|skew| skew.splits_bytes),
            loaded,
            loads,
            stores,
            packed_runs,
            by_piece,
            groups,
        }
    }

    pub(super) fn is_widened(&self) -> bool {
        self.loads.first().is_some_and(|walk| walk.ends == Ends::Widened)
    }

    /// About how many elements the image of a staged box has room for.
    pub(super) fn image_len(&self) -> i64 {
        match self.is_widened() {
            true => self.loads[0].units() * self.loads[0].vector,
            false => self.loaded.iter().product(),
        }
    }

    pub(super) fn is_skewed(&self) -> bool {
        self.halo.iter().any(|&halo| halo > 0)
    }
}

/// Lengthens the source's long runs to a whole number of vectors, if a halo or an odd extent has
/// left them with a fraction of one.
fn lengthen_to_vectors(src: Tensor<'_>, loaded: &mut [i64]) {
    let (Footprint { digits, run, .. }, vector) =
        (Footprint::new(src, loaded), VECTOR_BITS / src.bits());
    let is_plain = |digit: &&Digit| digit.stride == 1 && src.map(digit.axis).digits.is_empty();
    let finest = digits.first().filter(is_plain).filter(|digit| digit.size >= 4 * vector);
    if let Some(finest) = finest.filter(|_| run.len % vector != 0) {
        loaded[finest.axis] = round_up(finest.size, vector);
    }
}

/// The walk that brings one source's points of a box into local memory.
fn staged_load(src: Tensor<'_>, tiling: &Tiling, halo: &[i64], loaded: &[i64]) -> Walk {
    // A halo on the seam axis may reach into any class, so each class must then walk the whole box,
    // as it would for a shared source.
    let is_shared = src.own_axis().is_none_or(|axis| halo[axis] > 0);
    let mut footprint = Footprint::new(Tensor { is_shared, ..src }, loaded);
    let corner = halo.iter().map(|halo| -halo).collect();
    if !tiling.converts_first && !tiling.realigns && footprint.is_widened() {
        let vector = VECTOR_BITS / src.bits();
        return Walk::widened(corner, &footprint.digits, footprint.run.digits, vector);
    }
    footprint.run.alignment = match tiling.realigns {
        // An alignment of 0 sets no limit, because every number divides 0. So only the length of
        // the runs limits this walk's vectors.
        true => 0,
        false => footprint.run.alignment.min(Footprint::new(src, loaded).run.alignment),
    };
    footprint.walk(corner, loaded, i64::MAX, None)
}

/// The one walk of a box that goes through registers.
fn direct_walk(guide: &Footprint<'_>, tiling: &Tiling, skew: Option<Skew>) -> Walk {
    let origin = vec![0; tiling.extents.len()];
    let walk = guide.walk(origin.clone(), &tiling.extents, tiling.vector, skew);
    // One thread must store both nibbles of a byte. So the walk takes pairs of elements, even if it
    // is not known here that each pair starts a byte. That is safe, because the implementation
    // declines if the emitter cannot prove it.
    let stores_nibbles = Tensor::targets(guide.tensor.form).any(|target| target.bits() == 4);
    if stores_nibbles && walk.vector < 2 { Walk::new(origin, &guide.digits, 2) } else { walk }
}

/// How many bits an element is expected to take in local memory, or 0 if the box is not staged.
/// This is an estimate, because an outline has no image yet.
pub(super) fn staged_bits(form: &Form, tiling: &Tiling, outline: &Outline) -> i64 {
    if tiling.path != Path::Local {
        0
    } else if tiling.converts_first {
        Tensor::targets(form).map(Tensor::bits).fold(8, i64::max)
    } else {
        // 4-bit elements are expected to stay two to a byte if a widened walk loads them, or if the
        // stores can take several rows at once. The latter needs runs of at least a line.
        let guide = Footprint::new(Tensor::guide(form), &tiling.extents);
        let is_short = guide.run.len * guide.tensor.bits() < form.line_bits;
        let least = if is_short && !outline.is_widened() { 8 } else { 4 };
        Tensor::sources(form).map(Tensor::bits).fold(least, i64::max)
    }
}

/// The form's ragged pieces, if work-groups could take them one at a time. For that the form must
/// have only one class. Its destination's type must also be wider than 4 bits, so that no two
/// pieces share a byte.
pub(super) fn ragged_pieces(form: &Form) -> Option<Ragged> {
    let [class] = &form.classes[..] else { return None };
    match class.pieces {
        Pieces::Ragged(ragged) if class.dst.bits() > 4 => Some(ragged),
        _ => None,
    }
}
