//! A box's *footprint* is what it covers in one tensor: its runs, their alignment, and the walk
//! that follows them.

use restride_ir::symbolic::gcd;
use restride_plan::AxisId;
use smallvec::SmallVec;

use super::digits::{Digit, Digits, common_power_of_two, div_ceil, volume};
use super::tensor::{MOST_ALIGNMENT, Tensor};
use super::tiling::Path;
use super::walk::Walk;
use super::{VECTOR_BITS, WORD_BITS};
use crate::form::Pieces;

/// Where a box's points lie in the memory of one tensor.
pub(super) struct Footprint<'a> {
    pub(super) tensor: Tensor<'a>,
    /// The box's digits, the finest stride first.
    pub(super) digits: Digits,
    pub(super) run: Run,
}

/// What all runs of a box in one tensor have in common.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// How many of the box's finest digits count through one run.
    pub(super) digits: usize,
    /// Its number of elements.
    pub(super) len: i64,
    /// A power of two that divides the offset of each run's start.
    pub(super) alignment: i64,
}

/// How the runs of a skewed box are moved back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Skew {
    /// The axis on which a run's points can come to lie before the box's origin.
    pub(super) axis: AxisId,
    /// How many coordinates before the origin they can lie.
    pub(super) halo: i64,
    /// Each run starts at an offset that is a multiple of this.
    pub(super) alignment: i64,
    /// Whether the tensor's rows may start or end in the middle of a byte.
    pub(super) splits_bytes: bool,
}

impl Run {
    /// The most elements of `bits` each that one aligned access can take from the run.
    pub(super) fn vector(self, bits: i64) -> i64 {
        common_power_of_two([self.len, self.alignment, VECTOR_BITS / bits])
    }
}

impl<'a> Footprint<'a> {
    pub(super) fn new(tensor: Tensor<'a>, extents: &[i64]) -> Self {
        let digits = tensor.digits(extents);
        // How many coordinates of each axis the run covers so far.
        let mut covered: SmallVec<[i64; 8]> = smallvec::smallvec![1; extents.len()];
        let (mut count, mut len) = (0, 1);
        for digit in &digits {
            let continues = digit.stride == len && digit.place_value == covered[digit.axis];
            if !continues || tensor.map(digit.axis).is_looked_up {
                break;
            }
            let size = unbroken(tensor, extents, digit);
            (count, len) = (count + 1, len * size);
            covered[digit.axis] *= size;
            if size < digit.size {
                break;
            }
        }
        let multiples = AxisId::each(&covered)
            .map(|(axis, &covered)| start_multiple(tensor, extents, axis, covered));
        let of_base = common_power_of_two([tensor.operand.mapping.base_multiple(), MOST_ALIGNMENT]);
        let alignment = multiples.fold(of_base, |all, own| common_power_of_two([all, own]));
        Self { tensor, digits, run: Run { digits: count, len, alignment } }
    }

    /// The skew that aligns the stores to this tensor, if they need one and the box has room for
    /// it.
    pub(super) fn skew(&self, path: Path, extents: &[i64]) -> Option<Skew> {
        let Self { tensor, run, .. } = *self;
        let (form, alignment) = (tensor.form, tensor.form.sector_bits / tensor.bits());
        let run_digits = &self.digits[..run.digits];
        let last = *run_digits.last()?;
        // A skew moves points from one box to the next, so it would cut groups. It also needs runs
        // of at least two whole sectors. The axis of a run's coarsest digit must have more than one
        // box, because the points move along that axis.
        let is_possible = form.one_dst
            && form.per_group().is_none()
            && path != Path::Words
            && run.len == volume(run_digits)
            && run.len % alignment == 0
            && run.len >= 2 * alignment
            && last.place_value == tensor.map(last.axis).block()
            && extents[last.axis] < form.window[last.axis].extent;
        let splits_bytes = run.alignment * tensor.bits() < 8;
        let may_split_bytes =
            || path == Path::Local && self.is_plain() && form.known_window().is_some();
        let is_needed = run.alignment < alignment && (!splits_bytes || may_split_bytes());
        let halo = div_ceil(alignment, last.stride) * last.place_value;
        (is_possible && is_needed).then_some(Skew {
            axis: last.axis,
            halo,
            alignment,
            splits_bytes,
        })
    }

    /// Whether a staged box stores this tensor by a clipped walk. It does if the box is one long
    /// run in the tensor, and the widest aligned access to that run would be at least a byte but
    /// less than a word.
    pub(super) fn is_clipped(&self, path: Path, extents: &[i64]) -> bool {
        /// In a shorter run, the narrow accesses at the two ends would take too much of the time.
        const LEAST_BITS: i64 = 32 * VECTOR_BITS;
        let Self { tensor, run, .. } = self;
        path == Path::Local
            && (8..WORD_BITS).contains(&(run.vector(tensor.bits()) * tensor.bits()))
            && run.len == extents.iter().product::<i64>()
            && run.len * tensor.bits() >= LEAST_BITS
            && self.is_plain()
    }

    /// Whether the tensor has no blocks, and its form has no seams, lookups or groups.
    fn is_plain(&self) -> bool {
        let Tensor { form, operand, .. } = self.tensor;
        form.is_plain() && operand.mapping.axes.iter().all(|map| map.digits.is_empty())
    }

    /// Whether this source suits a widened walk. It does if the source is dense, its runs are at
    /// least a few vectors long, and the widest aligned access to them would be less than a word. A
    /// staged box then loads it by such a walk, unless the tiling converts first or realigns.
    pub(super) fn is_widened(&self) -> bool {
        /// In a shorter run, too much of what is loaded would lie beyond its ends.
        const LEAST_BITS: i64 = 3 * VECTOR_BITS;
        let Self { tensor, run, .. } = self;
        tensor.form.has_dense_source
            && run.vector(tensor.bits()) * tensor.bits() < WORD_BITS
            && run.len * tensor.bits() >= LEAST_BITS
    }

    /// Walks the box from `corner` in this tensor's order, with vectors of up to `vector` elements.
    pub(super) fn walk(
        &self,
        mut corner: Vec<i64>,
        extents: &[i64],
        vector: i64,
        skew: Option<Skew>,
    ) -> Walk {
        let Self { tensor, digits, run } = self;
        if let (Some(axis), Some(stretch)) = (tensor.own_axis(), tensor.stretch(extents)) {
            corner[axis] = stretch.start;
        }
        match skew {
            Some(skew) => Walk::new(corner, digits, vector.min(VECTOR_BITS / tensor.bits()))
                .skewed(run.digits, skew.alignment),
            None => Walk::new(corner, digits, vector.min(run.vector(tensor.bits()))),
        }
    }
}

/// How many consecutive values of a digit are taken to lie in one run. The offset jumps where a
/// block of the layout or a piece ends. For pieces this is only an estimate, which goes by their
/// [typical width](Tensor::piece_width).
fn unbroken(tensor: Tensor<'_>, extents: &[i64], digit: &Digit) -> i64 {
    let mut size = digit.size;
    if tensor.own_axis() == Some(digit.axis) {
        size = size.min((tensor.piece_width(digit.axis) / digit.place_value).max(1));
    }
    let mut block = 1;
    for own in &tensor.map(digit.axis).digits {
        block *= own.size;
        if block > digit.place_value {
            // If there are several boxes along the axis, one may start inside the block.
            let starts_inside = extents[digit.axis] < tensor.form.window[digit.axis].extent;
            let in_block = block / digit.place_value;
            return if in_block < size || starts_inside { gcd(size, in_block) } else { size };
        }
    }
    size
}

/// A number that divides whatever one axis adds to the offset of a run's start. Each run covers
/// `covered` coordinates of that axis. The result is 0 if the axis adds nothing.
fn start_multiple(tensor: Tensor<'_>, extents: &[i64], axis: AxisId, covered: i64) -> i64 {
    let (map, span, class) = (tensor.map(axis), tensor.form.window[axis], tensor.class);
    // First find a number that divides each coordinate at which a run starts.
    let (mut divisor, mut length) = (map.shift.multiple(), span.padded_end.constant());
    if tensor.own_axis() == Some(axis) {
        if tensor.stretch(extents).is_some() && !matches!(class.pieces, Pieces::Ragged(_)) {
            length = Some(tensor.piece_width(axis));
        } else {
            let cuts = [class.spans[axis].start.multiple(), class.pieces.spacing(), extents[axis]];
            divisor = cuts.into_iter().fold(divisor, gcd);
        }
    } else if tensor.operand.mapping.is_relative {
        divisor = gcd(divisor, span.start.multiple());
    }
    if length.is_none_or(|length| covered < length) {
        divisor = gcd(divisor, covered);
    }
    // Then cut such a coordinate into the mapping's digits, and find what divides the offset that
    // they add up to.
    let mut multiple = 0;
    for digit in &map.digits {
        if divisor % digit.size == 0 {
            divisor /= digit.size;
        } else {
            multiple = gcd(multiple, gcd(divisor, digit.size).wrapping_mul(digit.stride));
            divisor = 1;
        }
    }
    gcd(multiple, divisor.wrapping_mul(map.stride.multiple()))
}
