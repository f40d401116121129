//! Lays a box out in local memory.
//!
//! Local memory has *banks*, each of which serves one word at a time. Lanes that want different
//! words of one bank take turns, which is a *conflict*. A few unused elements between rows, a
//! *gap*, move the rows to different banks. So several gaps are tried on a sample of each walk, and
//! are compared by the cycles that they take and the memory that they add.

use restride_ir::Builder;
use restride_ir::symbolic::{Context, Dim, Expr, Layout};
use restride_plan::AxisId;

use super::digits::{Digit, Digits, round_up, volume};
use super::walk::Walk;
use super::{VECTOR_BITS, WORD_BITS};

/// How many banks local memory is taken to have.
const BANKS: i64 = 32;

/// The layout of a box in local memory.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    /// The lowest coordinates in the image, relative to the box's origin. They are negative where
    /// there is a halo.
    corner: Vec<i64>,
    /// The box's digits, with strides that count elements in local memory.
    digits: Digits,
    /// The bits that an element takes in local memory.
    pub(crate) bits: i64,
    /// The point at `corner` has the same offset in the image as in the source, modulo this number.
    /// The number is the length of a vector if a widened walk fills the image, and 1 otherwise.
    modulus: i64,
}

/// What an image must be like.
pub(super) struct Needs<'a> {
    /// The lowest coordinates in the image, relative to the box's origin. They are negative where
    /// there is a halo.
    pub(super) corner: &'a [i64],
    /// The box's digits in the order that the image is to have, with the strides of the tensor that
    /// has this order.
    pub(super) digits: &'a [Digit],
    pub(super) bits: i64,
    /// No gap may lie inside a vector of this many elements.
    pub(super) vector: i64,
    /// No gap may lie among the points that this many of the first digits count through.
    pub(super) dense_digits: usize,
    /// As [`Image::modulus`].
    pub(super) modulus: i64,
    pub(super) most_bytes: i64,
}

/// Unused elements that make one digit's stride longer.
#[derive(Clone, Copy)]
struct Gap {
    /// The digit's position.
    digit: usize,
    elements: i64,
}

impl Image {
    /// The image that serves these samples best, and its cost. The cost is the samples' cycles,
    /// times a factor that grows with the memory that the gaps take. None if no image fits.
    pub(super) fn best(needs: &Needs<'_>, samples: &[Sample]) -> Option<(Self, f64)> {
        let mut images =
            if needs.modulus > 1 { Self::congruent(needs) } else { Self::with_gaps(needs) };
        let least_bytes = images[0].bytes() as f64;
        images.retain(|image| image.bytes() <= needs.most_bytes);
        let costs = images.into_iter().map(|image| {
            let cycles: f64 = samples.iter().map(|sample| sample.cycles(&image)).sum();
            let growth = image.bytes() as f64 / least_bytes;
            (image, cycles * growth.sqrt())
        });
        costs.min_by(|(_, x), (_, y)| x.total_cmp(y))
    }

    /// The images for a widened walk. The first has no gap, and is the smallest. Each stride
    /// differs from the source's by whole vectors, so that a vector which is aligned there is
    /// aligned here too. No two runs share a vector.
    fn congruent(needs: &Needs<'_>) -> Vec<Self> {
        let Needs { digits, dense_digits, modulus: vector, .. } = *needs;
        let with_gap = |gap: Option<Gap>| {
            let (mut digits, mut least) =
                (Digits::from(digits), volume(&digits[..dense_digits]) + vector - 1);
            for (at, digit) in digits.iter_mut().enumerate().skip(dense_digits) {
                least += gap.filter(|own| own.digit == at).map_or(0, |own| own.elements);
                digit.stride = least + (digit.stride - least).rem_euclid(vector);
                least = digit.stride * digit.size;
            }
            Self::with_strides(needs, digits)
        };
        let gaps = (dense_digits..digits.len()).flat_map(|digit| {
            (1..4).map(move |vectors| Some(Gap { digit, elements: vectors * vector }))
        });
        [None].into_iter().chain(gaps).map(with_gap).collect()
    }

    /// The image without a gap, and then each image with a gap that is worth trying.
    fn with_gaps(needs: &Needs<'_>) -> Vec<Self> {
        let Needs { digits, bits, vector, .. } = *needs;
        let mut images = vec![Self::new(needs, digits.into(), None)];
        for (at, digit) in digits.iter().enumerate().skip(needs.dense_digits) {
            // A gap may come after every value of the digit, or after every 2, 4 and so on.
            for low_size in [1, 2, 4, 8, 16, 32, 64] {
                let before_gap = volume(&digits[..at]) * low_size;
                if low_size >= digit.size || digit.size % low_size != 0 || before_gap % vector != 0
                {
                    continue;
                }
                let (mut split, [low, high]) = (Digits::from(digits), digit.split(low_size));
                split[at] = low;
                split.insert(at + 1, high);
                let lengths = [1, 2, 4, 8].map(|words| words * WORD_BITS / bits).into_iter();
                for elements in
                    lengths.filter(|&elements| elements > 0 && elements * 4 <= before_gap)
                {
                    let gap = Gap { digit: at + 1, elements };
                    images.push(Self::new(needs, split.clone(), Some(gap)));
                }
            }
        }
        images
    }

    /// The image in which these digits, the finest first, follow each other with nothing unused but
    /// the given gap.
    fn new(needs: &Needs<'_>, mut digits: Digits, gap: Option<Gap>) -> Self {
        let mut stride = 1;
        for (at, digit) in digits.iter_mut().enumerate() {
            let gap = gap.filter(|gap| gap.digit == at);
            digit.stride = stride + gap.map_or(0, |gap| gap.elements);
            stride = digit.stride * digit.size;
        }
        Self::with_strides(needs, digits)
    }

    fn with_strides(needs: &Needs<'_>, mut digits: Digits) -> Self {
        digits.retain(|digit| digit.size > 1);
        digits.sort_by_key(|digit| (digit.axis, digit.place_value));
        Self { corner: needs.corner.to_vec(), digits, bits: needs.bits, modulus: needs.modulus }
    }

    /// Its size in bytes, rounded up to a multiple of the widest access.
    pub(crate) fn bytes(&self) -> i64 {
        let last: i64 = self.digits.iter().map(|digit| (digit.size - 1) * digit.stride).sum();
        round_up((last + self.modulus) * self.bits, VECTOR_BITS) / 8
    }

    /// The offset of each point, by its coordinates relative to the box's origin.
    pub(crate) fn layout(&self) -> Layout {
        let dim = |(axis, &corner): (AxisId, &i64)| {
            let digits = self.digits.iter().filter(|digit| digit.axis == axis);
            let mut blocks: Vec<_> =
                digits.map(|digit| (digit.size, digit.stride.into())).collect();
            let stride = blocks.pop().map_or(0.into(), |(_, stride)| stride);
            Dim { shift: (-corner).into(), blocks, stride }
        };
        Layout { base: 0.into(), dims: AxisId::each(&self.corner).map(dim).collect() }
    }

    fn offset(&self, point: &[i64]) -> i64 {
        let value = |digit: &Digit| {
            (point[digit.axis] - self.corner[digit.axis]) / digit.place_value % digit.size
        };
        self.digits.iter().map(|digit| value(digit) * digit.stride).sum()
    }
}

/// Whether a misaligned vector of this length is *realigned*. Such a vector is loaded as whole
/// words, with a few narrow loads for its ends, and is then shifted into place. Any other
/// misaligned vector is loaded element by element.
pub(super) fn is_realigned(len: i64, bits: i64) -> bool {
    len >= 8 && bits < WORD_BITS
}

/// How many loads a misaligned vector of `len` elements of `bits` each takes.
pub(super) fn misaligned_loads(len: i64, bits: i64) -> i64 {
    if is_realigned(len, bits) { len * bits / WORD_BITS + 16 / bits } else { len }
}

/// A *sample* is the first points of a walk. Their conflicts stand for those of the whole walk.
pub(super) struct Sample {
    /// All points of the first unit.
    unit: Vec<Vec<i64>>,
    /// The first point of each lane.
    lanes: Vec<Vec<i64>>,
    /// How many units the whole walk has.
    units: i64,
    /// Whether its vectors may start anywhere in the image.
    is_skewed: bool,
}

impl Sample {
    pub(super) fn of(walk: &Walk, lanes: i64) -> Self {
        // With a constant for the unit's index, the walk's expressions all come out as constants.
        let mut cx = Context::new(Builder::new("sample", 1, 1));
        let constants = |at: &[Expr]| at.iter().filter_map(Expr::as_constant).collect::<Vec<_>>();
        let unit = |cx: &mut Context, index: i64, stride: i64| {
            let mut offset =
                |_: &mut Context, at: &[Expr]| (constants(at).iter().sum::<i64>() * stride).into();
            walk.unit(cx, &index.into(), &mut offset)
        };
        let first =
            unit(&mut cx, 0, 0).points(&mut cx).iter().map(|own| constants(&own.at)).collect();
        // The destination's real strides are not known here. Any odd stride, such as 13, will do,
        // because it moves neighbouring runs back by different amounts.
        let first_point = |lane| constants(&unit(&mut cx, lane, 13).point(&mut cx, 0).at);
        let lanes = (0..lanes.min(walk.units())).map(first_point).collect();
        Self { unit: first, lanes, units: walk.units(), is_skewed: walk.is_skewed() }
    }

    /// The cycles for which the whole walk keeps the banks busy, plus half a cycle for each
    /// message.
    fn cycles(&self, image: &Image) -> f64 {
        let mut own: Vec<i64> = self.unit.iter().map(|point| image.offset(point)).collect();
        own.sort_unstable();
        let starts: Vec<i64> = self.lanes.iter().map(|point| image.offset(point)).collect();
        let vector = self.longest_vector(image, &own, &starts);
        let (words, loads) = match self.is_skewed {
            false => ((vector * image.bits / WORD_BITS).max(1), 1),
            true => (1, misaligned_loads(vector, image.bits)),
        };
        // An access of several words takes as many banks, so fewer lanes are served at once.
        let at_once = BANKS / words;
        let turns = starts.chunks(at_once as usize).map(|starts| {
            let mut accessed: Vec<i64> =
                starts.iter().map(|start| start * image.bits / WORD_BITS / words).collect();
            accessed.sort_unstable();
            accessed.dedup();
            let mut per_bank = [0; BANKS as usize];
            accessed.iter().for_each(|address| per_bank[(address % at_once) as usize] += 1);
            per_bank.into_iter().max().unwrap_or(0)
        });
        let messages =
            (own.len() as i64 / vector * loads * self.units) as f64 / self.lanes.len() as f64;
        messages * (f64::from(turns.sum::<i32>()) + 0.5)
    }

    /// The longest vector in which a thread can access an image. `own` is the sorted offsets of the
    /// first thread's unit, and `starts` is the offset of each lane's first point.
    fn longest_vector(&self, image: &Image, own: &[i64], starts: &[i64]) -> i64 {
        let coarsest = image.digits.iter().map(|digit| digit.stride).max();
        let fits = |&len: &i64| {
            let vectors = own.chunks(len as usize);
            let mut firsts = vectors.clone().map(|vector| &vector[0]).chain(starts);
            let is_aligned = firsts.all(|first| first % len == 0)
                && coarsest.is_none_or(|stride| stride % len == 0 || stride < len * 4);
            let is_dense =
                vectors.clone().all(|vector| vector[vector.len() - 1] - vector[0] == len - 1);
            is_dense && (is_aligned || self.is_skewed)
        };
        let mut lengths = (1..=(VECTOR_BITS / image.bits).ilog2()).rev().map(|power| 1 << power);
        lengths.find(fits).unwrap_or(1)
    }
}
