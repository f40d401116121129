//! Casts a matrix, and measures how far a conversion moved its values.

use std::ops::Range;

use rayon::prelude::*;
use restride::{DataType, Error, Result};

use super::matrix::Matrix;

/// A value that cannot be converted.
pub(super) struct Flaw {
    /// Its place in row-major order.
    pub(super) position: usize,
    pub(super) value: f64,
}

/// Makes the error for a flaw.
pub(super) type Blame<'a> = &'a (dyn Fn(Flaw) -> Error + Sync);

/// The sums of the squares of the values, and of their changes.
#[derive(Clone, Copy, Default)]
struct Squares {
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
    sums.into_iter().chain(rest).map(f64::from).sum()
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

    fn add(self, other: Self) -> Self {
        Self { values: self.values + other.values, changes: self.changes + other.changes }
    }
}

#[derive(Default)]
struct Scratch {
    before: Vec<f32>,
    after: Vec<f32>,
    bytes: Vec<u8>,
}

/// Gives a band's new values, and may keep bytes from one call to the next.
type Changed<'a> = &'a (dyn Fn(&Range<usize>, &mut Vec<u8>, &mut [f32]) -> Result<()> + Sync);

/// Without a change, it only looks for flaws.
fn relative_error(
    matrix: &Matrix<'_>,
    bands: &[Range<usize>],
    blame: Blame<'_>,
    changed: Option<Changed<'_>>,
) -> Result<f64> {
    let (reader, columns) = (matrix.reader(bands, DataType::F32)?, matrix.dims[1]);
    let measure = |Scratch { before, after, bytes }: &mut Scratch, band: &Range<usize>| {
        before.resize(band.len() * columns, 0.0);
        after.resize(before.len(), 0.0);
        reader.read(band, &mut before[..])?;
        let after = match changed {
            Some(changed) => changed(band, bytes, after).map(|()| &*after)?,
            None => &*before,
        };
        let squares = Squares::of(before, after);
        let is_f64 = matrix.codes.data_type == DataType::F64;
        if !is_f64 && (1e-20..f64::INFINITY).contains(&(squares.values + squares.changes)) {
            return Ok(Ok(squares));
        }
        let exact: Vec<f64> = if is_f64 {
            let elements = &matrix.codes.bytes.as_chunks().0[band.start * columns..];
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
    if let Some(&Flaw { position, value }) = flaws.min_by_key(|flaw| flaw.value.is_finite()) {
        return Err(blame(Flaw { position, value }));
    }
    let sums = each.into_iter().flatten().fold(Squares::default(), Squares::add);
    Ok(if sums.changes == 0.0 { 0.0 } else { (sums.changes / sums.values).sqrt() })
}

/// The largest magnitude among a matrix's finite values. The others are reported where they stand.
pub(super) fn largest_magnitude(matrix: &Matrix<'_>) -> Result<f32> {
    let bands = matrix.bands();
    let reader = matrix.reader(&bands, DataType::F32)?;
    let measure = |values: &mut Vec<f32>, band: &Range<usize>| {
        values.resize(band.len() * matrix.dims[1], 0.0);
        reader.read(band, &mut values[..])?;
        // Magnitudes have the order of their bits, and a maximum of integers becomes vector code.
        let bits = values.iter().map(|value| value.abs().to_bits());
        let finite = bits.map(|bits| if bits < f32::INFINITY.to_bits() { bits } else { 0 });
        Ok(finite.fold(0, u32::max))
    };
    let each = bands.par_iter().map_init(Vec::new, measure);
    each.try_reduce(|| 0, |first, second| Ok(first.max(second))).map(f32::from_bits)
}

/// The relative error of a quantized matrix.
pub(super) fn compare(source: &Matrix<'_>, result: &Matrix<'_>, blame: Blame<'_>) -> Result<f64> {
    let bands = result.bands();
    let reader = result.reader(&bands, DataType::F32)?;
    relative_error(source, &bands, blame, Some(&|band, _, after| reader.read(band, after)))
}

/// Hands `write` each band in the type `to` with its offset, and gives the relative error.
pub(super) fn cast(
    source: &Matrix<'_>,
    to: DataType,
    blame: Blame<'_>,
    write: impl Fn(usize, &[u8]) -> Result<()> + Sync + Send,
) -> Result<f64> {
    if source.scaling.is_none() && source.codes.data_type == to {
        let copy = || write(0, &source.codes.bytes);
        let (written, checked) =
            rayon::join(copy, || relative_error(source, &source.bands(), blame, None));
        return written.and(checked);
    }
    let (bands, result) = (source.bands(), Matrix::plain(source.dims, to, &[]));
    let (there, back) = (source.reader(&bands, to)?, result.reader(&bands, DataType::F32)?);
    let row_bytes = source.dims[1] * to.bits() as usize / 8;
    let changed: Changed<'_> = &|band, bytes, after| {
        bytes.resize(band.len() * row_bytes, 0);
        there.read(band, &mut bytes[..])?;
        write(band.start * row_bytes, bytes)?;
        back.read_from(bytes, band.len(), after)
    };
    relative_error(source, &bands, blame, Some(changed))
}
