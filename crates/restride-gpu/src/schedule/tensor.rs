//! An operand of a form, and how a box's points lie in it.

use restride_plan::{AxisId, Side};
use smallvec::SmallVec;

use super::digits::{Digit, Digits, common_power_of_two, round_up};
use crate::form::{AxisForm, Class, Form, Num, Operand, Pieces, Ragged};

/// No schedule gains from knowing of a larger alignment than this many elements.
pub(super) const MOST_ALIGNMENT: i64 = 1 << 12;
/// Stands for the stride of a digit that counts pieces, each of which has its own buffer. Such a
/// digit has no real stride, and this value sorts it after the digits that count within one buffer.
pub(super) const OTHER_BUFFER: i64 = i64::MAX;

/// One operand, with the class and the form that it belongs to.
#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    pub(super) form: &'a Form,
    pub(super) class: &'a Class,
    pub(super) operand: &'a Operand,
    /// Whether it counts as one tensor that all pieces of all classes share. If not, it stands for
    /// the tensors of its class's pieces, and covers only that class's span of the seam axis.
    pub(super) is_shared: bool,
}

/// If a box covers the whole seam axis, a class's walk need not count through all of that axis, but
/// only through the class's own coordinates. Those are the class's *stretch*.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub(super) start: i64,
    /// Its length, rounded up to the tensor's blocks.
    pub(super) len: i64,
}

/// How many sectors a box's elements of one tensor take up.
#[derive(Clone, Copy)]
pub(super) struct Sectors {
    /// The sectors that the elements would fill if they lay next to each other.
    pub(super) filled: f64,
    /// About how many more sectors they take up because they are scattered.
    pub(super) spare: f64,
}

impl<'a> Tensor<'a> {
    /// The one source that all pieces share, or each class's own.
    pub(super) fn sources(form: &'a Form) -> impl Iterator<Item = Self> + Clone {
        Self::on(form, Side::Source)
    }

    /// The one [target](Class::target) that all pieces share, or each class's own.
    pub(super) fn targets(form: &'a Form) -> impl Iterator<Item = Self> + Clone {
        Self::on(form, Side::Destination)
    }

    /// The sources and then the targets, each with its side.
    pub(super) fn on_both_sides(form: &'a Form) -> impl Iterator<Item = (Self, Side)> {
        let on = move |side| Self::on(form, side).map(move |tensor| (tensor, side));
        on(Side::Source).chain(on(Side::Destination))
    }

    fn on(form: &'a Form, side: Side) -> impl Iterator<Item = Self> + Clone {
        let all = form.classes.iter().map(move |class| Self::of(form, class, side));
        all.enumerate().filter(|(at, tensor)| *at == 0 || !tensor.is_shared).map(|(_, own)| own)
    }

    /// A class's source or target.
    pub(super) fn of(form: &'a Form, class: &'a Class, side: Side) -> Self {
        match side {
            Side::Source => Self { form, class, operand: class.src(), is_shared: form.one_src },
            Side::Destination => {
                Self { form, class, operand: class.target(), is_shared: form.one_dst }
            }
        }
    }

    /// The *guide*, which is the tensor whose order a schedule follows: the target if all pieces
    /// share it, or else the source.
    pub(super) fn guide(form: &'a Form) -> Self {
        let side = if form.one_dst { Side::Destination } else { Side::Source };
        Self { is_shared: true, ..Self::of(form, &form.classes[0], side) }
    }

    /// The bits of an element.
    pub(super) fn bits(self) -> i64 {
        self.operand.bits()
    }

    /// What one axis adds to this tensor's offsets.
    pub(super) fn map(self, axis: AxisId) -> &'a AxisForm {
        &self.operand.mapping.axes[axis]
    }

    /// The seam axis, if this tensor covers only its own class's span of that axis.
    pub(super) fn own_axis(self) -> Option<AxisId> {
        self.form.seam_axis().filter(|_| !self.is_shared)
    }

    /// The fraction of the form's points that have an element in this tensor.
    pub(super) fn fraction(self) -> f64 {
        let Some(axis) = self.own_axis() else { return 1.0 };
        self.class.spans[axis].extent as f64 / self.form.window[axis].extent as f64
    }

    /// Its class's stretch, if a box with these extents covers the whole seam axis. None for a
    /// shared tensor, and if the bounds are open.
    pub(super) fn stretch(self, extents: &[i64]) -> Option<Stretch> {
        let axis = self.own_axis()?;
        let (span, end) = (self.class.spans[axis], self.form.window[axis].padded_end.constant()?);
        let stretch = Stretch {
            start: span.start.constant()?,
            len: round_up(span.extent, self.map(axis).block()),
        };
        (extents[axis] >= end).then_some(stretch)
    }

    /// A box's extents, rounded up to this tensor's whole blocks on each axis where the box covers
    /// the entire window. For a tensor that is not shared, the extents stay as they are.
    pub(super) fn in_whole_blocks(self, extents: &[i64]) -> Vec<i64> {
        let rounded_up = |(axis, &extent): (AxisId, &i64)| {
            let is_whole =
                self.is_shared && self.form.window[axis].padded_end == Num::Const(extent);
            if is_whole { round_up(extent, self.map(axis).block()) } else { extent }
        };
        AxisId::each(extents).map(rounded_up).collect()
    }

    /// The digits of a box in this tensor, the shortest stride first. Those with stride 0 come
    /// last.
    pub(super) fn digits(self, extents: &[i64]) -> Digits {
        let mut digits = Digits::new();
        let mut add = |digit: Digit| {
            if digit.size > 1 {
                digits.push(digit);
            }
        };
        for (axis, &extent) in AxisId::each(extents) {
            let mut rest = Digit { axis, place_value: 1, size: extent, stride: 0 };
            if self.own_axis() == Some(axis) {
                rest.size = self.stretch(extents).map_or(extent, |stretch| stretch.len);
                if let Pieces::Uniform { width, .. } = self.class.pieces
                    && rest.size % width == 0
                {
                    let piece;
                    [rest, piece] = rest.split(width);
                    add(Digit { stride: OTHER_BUFFER, ..piece });
                }
            }
            let mut stride = self.map(axis).sort_stride;
            for block in &self.map(axis).digits {
                if rest.size % block.size != 0 {
                    stride = block.stride;
                    break;
                }
                let low;
                [low, rest] = rest.split(block.size);
                add(Digit { stride: block.stride, ..low });
            }
            add(Digit { stride, ..rest });
        }
        // Subtracting 1 wraps the stride 0 round to the largest key.
        digits.sort_by_key(|digit| digit.stride.unsigned_abs().wrapping_sub(1));
        digits
    }

    /// Its digits over the whole window, with each block complete.
    pub(super) fn window_digits(self) -> Digits {
        let whole = |axis: AxisId| round_up(self.form.window[axis].extent, self.map(axis).block());
        self.digits(&self.form.axes().map(whole).collect::<Vec<_>>())
    }

    /// The sectors that hold a box's elements, for a tensor in which points may share an element.
    pub(super) fn sectors(self, extents: &[i64]) -> Sectors {
        let elements_along = |(axis, &extent): (AxisId, &i64)| {
            let (map, place_value) = (self.map(axis), self.map(axis).repeats()?);
            let size = (extent - 1) / place_value + 1;
            Some(Digit { axis, place_value, size, stride: map.stride_at(1).abs() })
        };
        let mut digits: SmallVec<[Digit; 8]> =
            AxisId::each(extents).filter_map(elements_along).collect();
        digits.sort_unstable_by_key(|digit| (digit.stride, digit.size));
        let continued =
            |run: i64, digit: &Digit| if digit.stride == run { run * digit.size } else { run };
        let run = digits.iter().fold(1, continued);
        let elements: f64 = digits.iter().map(|digit| digit.size as f64).product();
        let per_sector = (self.form.sector_bits / self.bits()) as f64;
        let filled = elements / per_sector;
        Sectors { filled, spare: elements / (run as f64).min(per_sector) - filled }
    }

    /// About how many pages of memory hold a box's elements.
    pub(super) fn pages(self, extents: &[i64]) -> f64 {
        const PAGE_BITS: f64 = (16 << 20) as f64;
        let digits = self.digits(extents).into_iter().filter(|digit| digit.stride != OTHER_BUFFER);
        let pages_per_value =
            |digit: Digit| digit.stride.abs() as f64 * self.bits() as f64 / PAGE_BITS;
        digits
            .map(|digit| 1.0 + (digit.size - 1) as f64 * pages_per_value(digit).min(1.0))
            .product()
    }

    /// About how many coordinates one piece of its class has on the seam axis.
    pub(super) fn piece_width(self, axis: AxisId) -> i64 {
        match self.class.pieces {
            Pieces::One => self.class.spans[axis].extent,
            Pieces::Uniform { width, .. } | Pieces::Ragged(Ragged { mean_width: width, .. }) => {
                width
            }
        }
    }

    /// How many rows a box has, if this source's parts are ragged and
    /// [have packed rows](Class::has_packed_rows), and the box is at least four times as wide as
    /// the average part. All of a part's rows in the box are then one run.
    pub(super) fn packed_rows(self, extents: &[i64]) -> Option<i64> {
        let (axis, Pieces::Ragged(ragged)) = (self.own_axis()?, self.class.pieces) else {
            return None;
        };
        let rows = extents.iter().product::<i64>() / extents[axis];
        (self.class.has_packed_rows && extents[axis] >= 4 * ragged.mean_width).then_some(rows)
    }

    /// About how many of its elements lie between two seams.
    pub(super) fn seam_distance(self) -> i64 {
        let distance = |axis| self.piece_width(axis).saturating_mul(self.map(axis).stride_at(1));
        self.own_axis().map_or(i64::MAX, distance)
    }

    /// A power of two that divides the number of elements before each seam of its pieces.
    pub(super) fn seam_alignment(self) -> i64 {
        let Some(axis) = self.own_axis() else { return MOST_ALIGNMENT };
        let span = self.class.spans[axis];
        let seams = span.start.multiple() | span.end.multiple() | self.class.pieces.spacing();
        common_power_of_two([seams.wrapping_mul(self.map(axis).stride_at(1)), MOST_ALIGNMENT])
    }
}
