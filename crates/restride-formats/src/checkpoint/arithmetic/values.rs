//! Measures a slab's values, in *bands* of rows that stay in the cache.

use std::ops::Range;

use rayon::prelude::*;
use restride::{DataType, Primitive, Result};

use super::Calculator;
use super::array::with_arguments;
use super::matrix::{ROWS_IN_A_WORD, Slab, cut};

const BAND_ELEMENTS: usize = 1 << 15;

/// A value that cannot be converted.
pub(crate) struct Flaw {
    /// Its place in the slab, in row-major order.
    pub(crate) position: usize,
    pub(crate) value: f64,
}

impl Flaw {
    /// What is wrong with the element at this index of its tensor, and the fix.
    pub(crate) fn explained(&self, index: &[usize]) -> (String, &'static str) {
        const EXCLUDE: &str = "mend the model, or exclude the tensor to copy it as it is";
        let value = self.value;
        match value as f32 {
            single if single.is_finite() => (
                format!("has {single:?} at {index:?}, which is too large for the format"),
                "convert to a wider type, or exclude the tensor to copy it as it is",
            ),
            _ if value.is_finite() => {
                (format!("has {value:e} at {index:?}, which is too large even for f32"), EXCLUDE)
            }
            _ => (format!("has {value} at {index:?}"), EXCLUDE),
        }
    }
}

/// The sums of the squares of the values, and of their changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Squares {
    values: f64,
    changes: f64,
}

/// Adds up in many lanes, which the compiler turns into vectors.
fn sum(before: &[f32], after: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    const LANES: usize = 32;
    let (before, after) = (before.as_chunks::<LANES>(), after.as_chunks::<LANES>());
    let sums = before.0.iter().zip(after.0).fold([0f32; LANES], |sums, (old, new)| {
        std::array::from_fn(|lane| sums[lane] + term(old[lane], new[lane]))
    });
    let rest = before.1.iter().zip(after.1).map(|(&old, &new)| term(old, new));
    // If the compiler sees that the lanes are added one by one here, it also takes the vectors apart
    // in the loop above, which then takes three times as long.
    std::hint::black_box(sums).into_iter().chain(rest).map(f64::from).sum()
}

impl Squares {
    fn of(before: &[f32], after: &[f32]) -> Self {
        let values = sum(before, before, |old, _| old * old);
        Self { values, changes: sum(before, after, |old, new| (new - old) * (new - old)) }
    }

    /// For f64, for values that are not finite, and for those whose squares leave f32's range.
    fn carefully(before: &[f64], after: &[f32]) -> std::result::Result<Self, Flaw> {
        let flaw = |position| Flaw { position, value: before[position] };
        // One such value spoils its whole group, so it comes before those that were spoilt.
        let is_lost = |at: &usize| before[*at] != f64::from(after[*at]) && !after[*at].is_finite();
        let lost = (0..before.len()).filter(is_lost);
        if let Some(position) = lost.min_by_key(|&at| before[at].is_finite()) {
            return Err(flaw(position));
        }
        let pairs = before.iter().zip(after).filter(|pair| pair.0.is_finite());
        Ok(pairs.fold(Self::default(), |sums, (&old, &new)| {
            let new = f64::from(new);
            sums.add(Self { values: old * old, changes: (new - old) * (new - old) })
        }))
    }

    pub(crate) fn add(self, other: Self) -> Self {
        Self { values: self.values + other.values, changes: self.changes + other.changes }
    }

    /// The Euclidean norm of the change over that of the values.
    pub(crate) fn relative_error(self) -> f64 {
        if self.changes == 0.0 { 0.0 } else { (self.changes / self.values).sqrt() }
    }
}

/// Decodes the bands of a slab to f32.
struct Reader<'a> {
    slab: &'a Slab,
    /// The reorders of the first band and of the last, which may have fewer rows.
    ends: [Primitive; 2],
}

impl<'a> Reader<'a> {
    fn new(host: &Calculator, slab: &'a Slab, bands: &[Range<usize>]) -> Result<Self> {
        let reorder = |band| host.primitive(slab.rows(band)?.decoding(DataType::F32)?);
        Ok(Self { slab, ends: [reorder(&bands[0])?, reorder(&bands[bands.len() - 1])?] })
    }

    fn read(&self, band: &Range<usize>, into: &mut Vec<f32>) -> Result<()> {
        let [rows, columns] = self.slab.codes.dims();
        let (own, reorder) = (self.slab.rows(band)?, &self.ends[usize::from(band.end == rows)]);
        into.resize(band.len() * columns, 0.0);
        with_arguments(reorder.bind([&own.codes.bytes[..]], [into]), &own.arguments())
            .run_and_wait()
    }
}

fn bands(slab: &Slab) -> Vec<Range<usize>> {
    cut(slab.codes.dims(), BAND_ELEMENTS, ROWS_IN_A_WORD)
}

#[derive(Default)]
struct Scratch {
    before: Vec<f32>,
    after: Vec<f32>,
}

/// How far a result is from its source, or the first value that it has lost. Without a result, it only
/// looks for values that no result could keep.
pub(crate) fn compare(
    host: &Calculator,
    source: &Slab,
    result: Option<&Slab>,
) -> Result<std::result::Result<Squares, Flaw>> {
    let (bands, columns) = (bands(source), source.codes.dims()[1]);
    let old = Reader::new(host, source, &bands)?;
    let new = result.map(|result| Reader::new(host, result, &bands)).transpose()?;
    let measure = |Scratch { before, after }: &mut Scratch, band: &Range<usize>| {
        old.read(band, before)?;
        let after = match &new {
            Some(new) => new.read(band, after).map(|()| &*after)?,
            None => &*before,
        };
        let squares = Squares::of(before, after);
        let is_f64 = source.codes.data_type() == DataType::F64;
        if !is_f64 && (1e-20..f64::INFINITY).contains(&(squares.values + squares.changes)) {
            return Ok(Ok(squares));
        }
        let exact: Vec<f64> = if is_f64 {
            let elements = &source.codes.bytes.as_chunks().0[band.start * columns..];
            elements[..before.len()].iter().copied().map(f64::from_le_bytes).collect()
        } else {
            before.iter().copied().map(f64::from).collect()
        };
        let shifted = |flaw: Flaw| Flaw { position: band.start * columns + flaw.position, ..flaw };
        Ok(Squares::carefully(&exact, after).map_err(shifted))
    };
    let each: Vec<_> =
        bands.par_iter().map_init(Scratch::default, measure).collect::<Result<_>>()?;
    let flaws = each.iter().filter_map(|band| band.as_ref().err());
    Ok(match flaws.min_by_key(|flaw| flaw.value.is_finite()) {
        Some(&Flaw { position, value }) => Err(Flaw { position, value }),
        None => Ok(each.into_iter().flatten().fold(Squares::default(), Squares::add)),
    })
}

/// The largest magnitude among a slab's finite values. The others are reported where they stand.
pub(crate) fn largest_magnitude(host: &Calculator, slab: &Slab) -> Result<f32> {
    let bands = bands(slab);
    let reader = Reader::new(host, slab, &bands)?;
    let measure = |values: &mut Vec<f32>, band: &Range<usize>| {
        reader.read(band, values)?;
        // Magnitudes have the order of their bits, and a maximum of integers becomes vector code.
        let bits = values.iter().map(|value| value.abs().to_bits());
        let finite = bits.map(|bits| if bits < f32::INFINITY.to_bits() { bits } else { 0 });
        Ok(finite.fold(0, u32::max))
    };
    let each = bands.par_iter().map_init(Vec::new, measure);
    each.try_reduce(|| 0, |first, second| Ok(first.max(second))).map(f32::from_bits)
}
