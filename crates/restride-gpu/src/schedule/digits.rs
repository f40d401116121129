//! A box of points as one operand sees it: digits in the order of their strides.

use restride_ir::symbolic::gcd;
use smallvec::SmallVec;

use super::tiling::{Path, Tiling};
use crate::form::{Class, Form, Num, Operand, Parts};

/// A digit of a coordinate in a box. It counts to `size`, and each step adds `weight` to the
/// coordinate and `stride` to the offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub(crate) axis: usize,
    pub(crate) weight: i64,
    pub(crate) size: i64,
    pub(crate) stride: i64,
}

impl Digit {
    /// Its lowest `size` values as one digit, and the rest as another.
    pub(super) fn split(self, size: i64) -> [Self; 2] {
        let (weight, stride) = (self.weight * size, self.stride.saturating_mul(size));
        [Self { size, ..self }, Self { weight, size: self.size / size, stride, ..self }]
    }
}

pub(super) type Digits = SmallVec<[Digit; 8]>;

/// A side's digits over the whole window, with each block complete.
pub(super) fn all_digits(side: Side<'_>) -> Vec<Digit> {
    let mut extents = side.form.extents();
    for (extent, axis) in extents.iter_mut().zip(&side.operand.mapping.axes) {
        let block = axis.block();
        *extent = (*extent + block - 1) / block * block;
    }
    side.digits(&extents).into_vec()
}

/// How many of the finest digits a vector crosses.
pub(super) fn crossed(digits: &[Digit], vector: i64) -> usize {
    (0..digits.len()).take_while(|&n| volume(&digits[..n]) % vector != 0).count()
}

pub(super) fn volume(digits: &[Digit]) -> i64 {
    digits.iter().map(|digit| digit.size).product()
}

/// One operand of one class.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) form: &'a Form,
    pub(super) class: &'a Class,
    pub(super) operand: &'a Operand,
    /// Whether all classes share it.
    pub(super) shared: bool,
}

/// The elements of a box that lie next to each other in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// How many of the box's digits it spans.
    pub(super) digits: usize,
    pub(super) len: i64,
    /// A power of two that divides the offset of each run's start.
    pub(super) alignment: i64,
}

impl<'a> Side<'a> {
    pub(super) fn sources(form: &'a Form) -> impl Iterator<Item = Self> + Clone {
        Self::all(form, form.one_src, Class::src)
    }

    pub(super) fn destinations(form: &'a Form) -> impl Iterator<Item = Self> + Clone {
        Self::all(form, form.one_dst, |class| &class.dst)
    }

    /// The sources and then the destinations, each with whether it is stored.
    pub(super) fn both(form: &'a Form) -> impl Iterator<Item = (Self, bool)> {
        let sources = Self::sources(form).map(|side| (side, false));
        sources.chain(Self::destinations(form).map(|side| (side, true)))
    }

    fn all(
        form: &'a Form,
        shared: bool,
        pick: fn(&Class) -> &Operand,
    ) -> impl Iterator<Item = Self> + Clone {
        let classes = form.classes.iter().take(if shared { 1 } else { usize::MAX });
        classes.map(move |class| Self { form, class, operand: pick(class), shared })
    }

    /// The side whose order a schedule follows: the destination, or else the one that all share.
    pub(super) fn lead(form: &'a Form) -> Self {
        let class = &form.classes[0];
        Self {
            form,
            class,
            operand: if form.one_dst { &class.dst } else { class.src() },
            shared: true,
        }
    }

    pub(super) fn bits(self) -> i64 {
        self.operand.data_type.bits().into()
    }

    /// The share of the form's points that go through it.
    pub(super) fn share(self) -> f64 {
        let Some(axis) = self.own_axis() else { return 1.0 };
        self.class.spans[axis].extent as f64 / self.form.window[axis].extent as f64
    }

    /// The share of the work-groups that run its code.
    pub(super) fn presence(self, tiling: &Tiling) -> f64 {
        let Some(axis) = self.own_axis().filter(|_| tiling.path == Path::Local) else { return 1.0 };
        (self.share() + tiling.extents[axis] as f64 / self.form.window[axis].extent as f64).min(1.0)
    }

    /// The join axis, if this covers only a stretch of it.
    pub(super) fn own_axis(self) -> Option<usize> {
        self.form.join_axis.filter(|_| !self.shared)
    }

    /// Where its stretch of the join axis starts and how long that is in whole blocks, if a box
    /// with these extents always holds all of it.
    pub(super) fn stretch(self, extents: &[i64]) -> Option<(i64, i64)> {
        let axis = self.own_axis()?;
        let (span, end) = (self.class.spans[axis], self.form.window[axis].padded_end.constant()?);
        let block = self.operand.mapping.axes[axis].block();
        (extents[axis] >= end)
            .then_some((span.start.constant()?, (span.extent + block - 1) / block * block))
    }

    /// A box with the padding of this side's last blocks, on the axes that it covers whole.
    pub(super) fn in_whole_blocks(self, extents: &[i64]) -> Vec<i64> {
        let axes = extents.iter().zip(&self.operand.mapping.axes).zip(&self.form.window);
        let each = axes.map(|((&extent, map), span)| {
            let is_whole = self.shared && span.padded_end == Num::Const(extent);
            if is_whole { (extent + map.block() - 1) / map.block() * map.block() } else { extent }
        });
        each.collect()
    }

    /// The digits of a box, finest stride first. Those that do not move the offset come last.
    pub(super) fn digits(self, extents: &[i64]) -> Digits {
        let mut digits = Digits::new();
        for (axis, (map, &extent)) in self.operand.mapping.axes.iter().zip(extents).enumerate() {
            let mut rest = Digit { axis, weight: 1, size: extent, stride: 0 };
            if self.own_axis() == Some(axis) {
                rest.size = self.stretch(extents).map_or(extent, |stretch| stretch.1);
                if let Parts::Uniform { width, .. } = self.class.parts
                    && rest.size % width == 0
                {
                    let parts;
                    [rest, parts] = rest.split(width);
                    digits.push(Digit { stride: i64::MAX, ..parts });
                }
            }
            let mut stride = map.rank;
            for block in &map.digits {
                if rest.size % block.size != 0 {
                    stride = block.stride;
                    break;
                }
                let low;
                [low, rest] = rest.split(block.size);
                digits.push(Digit { stride: block.stride, ..low });
            }
            digits.push(Digit { stride, ..rest });
        }
        digits.retain(|digit| digit.size > 1);
        digits.sort_by_key(|digit| digit.stride.unsigned_abs().wrapping_sub(1));
        digits
    }

    /// How many sectors a box's elements would fill, and about how many more hold them.
    pub(super) fn sectors(self, extents: &[i64]) -> (f64, f64) {
        let axes =
            self.operand.mapping.axes.iter().zip(extents).filter(|axis| axis.0.repeats() > 0);
        let steps =
            axes.map(|(map, extent)| (map.stride_at(1).abs(), (extent - 1) / map.repeats() + 1));
        let mut steps: SmallVec<[_; 8]> = steps.collect();
        steps.sort_unstable();
        let run = steps
            .iter()
            .fold(1, |run, &(stride, count)| if stride == run { run * count } else { run });
        let elements: f64 = steps.iter().map(|step| step.1 as f64).product();
        let per_sector = (super::SECTOR_BITS / self.bits()) as f64;
        let filled = elements / per_sector;
        (filled, elements / (run as f64).min(per_sector) - filled)
    }

    /// About how many pages hold a box's elements.
    pub(super) fn pages(self, extents: &[i64]) -> f64 {
        const PAGE_BITS: f64 = (16 << 20) as f64;
        let digits = self.digits(extents).into_iter().filter(|digit| digit.stride != i64::MAX);
        let per_step = |digit: Digit| digit.stride.abs() as f64 * self.bits() as f64 / PAGE_BITS;
        digits.map(|digit| 1.0 + (digit.size - 1) as f64 * per_step(digit).min(1.0)).product()
    }

    /// The run that starts a box's `digits`.
    pub(super) fn run(self, extents: &[i64], digits: &[Digit]) -> Run {
        let mut covered: SmallVec<[i64; 8]> = smallvec::smallvec![1; extents.len()];
        let (mut count, mut len) = (0, 1);
        for digit in digits {
            if digit.stride != len || digit.weight != covered[digit.axis] {
                break;
            }
            let size = self.unbroken(extents, digit);
            (count, len) = (count + 1, len * size);
            covered[digit.axis] *= size;
            if size < digit.size {
                break;
            }
        }
        let axes = covered.iter().enumerate();
        let steps = axes.map(|(axis, &covered)| self.start_multiple(extents, axis, covered));
        let multiple = steps.fold(self.operand.mapping.base.multiple(), gcd);
        Run { digits: count, len, alignment: 1 << (multiple | 1 << 12).trailing_zeros() }
    }

    /// How many of a digit's values pass before a block or a part may end.
    fn unbroken(self, extents: &[i64], digit: &Digit) -> i64 {
        let mut size = digit.size;
        if self.own_axis() == Some(digit.axis) {
            size = size.min((self.part_width(digit.axis) / digit.weight).max(1));
        }
        let map = &self.operand.mapping.axes[digit.axis];
        let ends = map.digits.iter().scan(1, |end, block| {
            *end *= block.size;
            Some(*end)
        });
        match ends.into_iter().find(|&end| end > digit.weight) {
            Some(end)
                if end / digit.weight < size
                    || extents[digit.axis] < self.form.window[digit.axis].extent =>
            {
                gcd(size, end / digit.weight)
            }
            _ => size,
        }
    }

    /// About how many of its elements lie between two seams.
    pub(super) fn seam_distance(self) -> i64 {
        let stride = |axis: usize| self.operand.mapping.axes[axis].stride_at(1);
        self.own_axis().map_or(i64::MAX, |axis| self.part_width(axis).saturating_mul(stride(axis)))
    }

    /// A power of two that divides the position of every seam between its parts and others.
    pub(super) fn seam_alignment(self) -> i64 {
        let Some(axis) = self.own_axis() else { return 1 << 12 };
        let (span, stride) = (self.class.spans[axis], self.operand.mapping.axes[axis].stride_at(1));
        let seams = span.start.multiple() | span.end.multiple() | self.class.parts.spacing();
        1 << (seams.wrapping_mul(stride) | 1 << 12).trailing_zeros()
    }

    fn part_width(self, axis: usize) -> i64 {
        match self.class.parts {
            Parts::One => self.class.spans[axis].extent,
            Parts::Uniform { width, .. } | Parts::Ragged { mean_width: width, .. } => width,
        }
    }

    /// What divides all that one axis adds to the start of a run that covers this much of it.
    fn start_multiple(self, extents: &[i64], axis: usize, covered: i64) -> i64 {
        let (map, span) = (&self.operand.mapping.axes[axis], self.form.window[axis]);
        let mut whole = span.padded_end.constant();
        let mut step = map.shift.multiple();
        if self.own_axis() == Some(axis) {
            let spacing = self.class.parts.spacing();
            match (self.stretch(extents), self.class.parts) {
                (Some(_), Parts::One | Parts::Uniform { .. }) => {
                    whole = Some(self.part_width(axis))
                }
                _ => {
                    step = [self.class.spans[axis].start.multiple(), spacing, extents[axis]]
                        .into_iter()
                        .fold(step, gcd)
                }
            }
        } else if self.operand.mapping.relative {
            step = gcd(step, span.start.multiple());
        }
        if whole.is_none_or(|whole| covered < whole) {
            step = gcd(step, covered);
        }
        let mut multiple = 0;
        for block in &map.digits {
            if step % block.size == 0 {
                step /= block.size;
            } else {
                multiple = gcd(multiple, gcd(step, block.size).wrapping_mul(block.stride));
                step = 1;
            }
        }
        gcd(multiple, step.wrapping_mul(Num::multiple(map.stride)))
    }
}

impl Run {
    /// The most elements, up to 16 bytes, that one aligned access can take from it.
    pub(super) fn vector(self, bits: i64) -> i64 {
        1 << (self.len | self.alignment | (128 / bits)).trailing_zeros()
    }
}
