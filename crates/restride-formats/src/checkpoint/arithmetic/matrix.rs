//! A weight as a file has it, and the *slabs* of rows in which it is converted.
//!
//! A [`Matrix`] may have any of the sources' layouts and quirks. A [`Slab`] has none of them, so one reorder
//! decodes it.

use std::ops::Range;
use std::sync::Arc;

use restride::DataType::{self, F32, U4, U8};
use restride::{Attributes, Binary, MemoryDesc, PostOp, Problem, Result, Role, Scale, ZeroPoint};

use super::Calculator;
use super::array::{Argument, Array};

/// Enough to keep a GPU busy, and few enough that a model of any size converts in little memory.
const SLAB_ELEMENTS: usize = 1 << 22;
/// Packed codes and zero points have up to this many rows in a word.
pub(crate) const ROWS_IN_A_WORD: usize = 8;

/// Floats, or codes with what turns them into values.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub(crate) codes: Array,
    pub(crate) scaling: Option<Scaling>,
}

/// A value is its code less its group's zero point, times its group's scale.
#[derive(Clone)]
pub(crate) struct Scaling {
    /// How the rows, and how the columns, fall into groups.
    pub(crate) groups: [Groups; 2],
    pub(crate) scales: Array,
    pub(crate) global_scale: Option<GlobalScale>,
    pub(crate) zero_points: ZeroPoints,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Groups {
    /// Each has this many neighbours, but the last may have fewer.
    Runs(usize),
    /// Each row or column has the number of its group.
    Listed(Arc<[i32]>),
}

/// What all scales have in common. A product with a reciprocal would round in another way than a quotient.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GlobalScale {
    Factor(f32),
    Divisor(f32),
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a weight has one, beside two more arrays")]
pub(crate) enum ZeroPoints {
    /// All groups have this one.
    Same(i32),
    /// Each group has its own. It is the stored one plus `bias`, within the bits of a code.
    Own { stored: Array, bias: u8 },
}

impl Groups {
    /// Whether each run of this many has only one group in it. There are `len` in all.
    pub(crate) fn hold_runs_of(&self, size: usize, len: usize) -> bool {
        matches!(*self, Self::Runs(own) if own >= len || own.is_multiple_of(size))
    }

    /// The group of every `step`th of some rows or columns.
    fn of_each(&self, range: Range<usize>, step: usize) -> Vec<i32> {
        let group = |at: usize| match self {
            Self::Runs(size) => (at / size) as i32,
            Self::Listed(groups) => groups[at],
        };
        range.step_by(step).map(group).collect()
    }
}

impl Matrix {
    pub(crate) fn plain(values: Array) -> Self {
        Self { codes: values, scaling: None }
    }

    pub(crate) fn dims(&self) -> [usize; 2] {
        self.codes.dims()
    }

    pub(crate) fn transposed(&self) -> Result<Self> {
        let mut matrix = Self { codes: self.codes.transposed()?, scaling: self.scaling.clone() };
        if let Some(scaling) = &mut matrix.scaling {
            scaling.groups.reverse();
            scaling.scales = scaling.scales.transposed()?;
            if let ZeroPoints::Own { stored, .. } = &mut scaling.zero_points {
                *stored = stored.transposed()?;
            }
        }
        Ok(matrix)
    }

    /// Some of its rows. This serves only the matrices of merged experts: they store no zero points, and
    /// have either scales for each row or one scale for all.
    pub(crate) fn rows(&self, rows: &Range<usize>) -> Result<Self> {
        let mut matrix = Self { codes: self.codes.rows(rows)?, scaling: self.scaling.clone() };
        if let Some(scaling) = matrix.scaling.as_mut().filter(|own| own.scales.dims()[0] > 1) {
            assert!(scaling.groups[0] == Groups::Runs(1), "each row has scales of its own");
            scaling.scales = scaling.scales.rows(rows)?;
        }
        Ok(matrix)
    }

    /// The rows of each slab. All but the last have a multiple of `block_rows`.
    pub(crate) fn slabs(&self, block_rows: usize) -> Vec<Range<usize>> {
        let mut multiples = (block_rows..).step_by(block_rows);
        let step = multiples.find(|rows| rows.is_multiple_of(ROWS_IN_A_WORD)).unwrap_or(block_rows);
        cut(self.dims(), SLAB_ELEMENTS, step)
    }

    pub(crate) fn slab(&self, host: &Calculator, rows: &Range<usize>) -> Result<Slab> {
        let columns = match self.scaling.as_ref().map(|scaling| &scaling.groups[1]) {
            Some(&Groups::Runs(size)) => size,
            Some(Groups::Listed(_)) | None => 1,
        };
        let parameters = |scaling: &Scaling| {
            let part = Part { rows, columns: self.dims()[1], group: [1, columns] };
            let scales =
                scaling.with_global(host, scaling.of_part(host, &scaling.scales, &part)?)?;
            Ok(Parameters { columns, scales, zero_points: scaling.zero_points_of(host, &part)? })
        };
        let parameters = self.scaling.as_ref().map(parameters).transpose();
        let mut codes = self.codes.rows(rows)?;
        if !codes.has_plain_rows() {
            codes =
                codes.reordered(host, MemoryDesc::row_major(&codes.dims(), codes.data_type())?)?;
        }
        parameters.map(|parameters| Slab { codes, parameters })
    }
}

/// Ranges of rows with about this many elements each, which start at multiples of `step`.
pub(crate) fn cut([rows, columns]: [usize; 2], elements: usize, step: usize) -> Vec<Range<usize>> {
    let height = (elements / columns.max(1)).max(1).next_multiple_of(step);
    (0..rows).step_by(height).map(|start| start..rows.min(start + height)).collect()
}

/// Some rows of a matrix, in groups that each lie within one of the matrix's own.
pub(super) struct Part<'a> {
    pub(super) rows: &'a Range<usize>,
    pub(super) columns: usize,
    pub(super) group: [usize; 2],
}

impl Scaling {
    /// The scales or the zero points of a part's groups.
    pub(super) fn of_part(&self, host: &Calculator, all: &Array, part: &Part<'_>) -> Result<Array> {
        let [by_rows, by_columns] = &self.groups;
        let rows = match by_rows {
            Groups::Runs(1) if part.group[0] == 1 => all.rows(part.rows)?,
            _ => all.gathered(host, 0, &by_rows.of_each(part.rows.clone(), part.group[0]))?,
        };
        if *by_columns == Groups::Runs(part.group[1]) {
            return Ok(rows);
        }
        rows.gathered(host, 1, &by_columns.of_each(0..part.columns, part.group[1]))
    }

    /// The zero points of a part's groups, with no bias.
    pub(super) fn zero_points_of(&self, host: &Calculator, part: &Part<'_>) -> Result<ZeroPoints> {
        let ZeroPoints::Own { stored, bias } = &self.zero_points else {
            return Ok(self.zero_points.clone());
        };
        let mut own = self.of_part(host, stored, part)?;
        if *bias != 0 {
            let mask = if own.data_type() == U4 { 0x0f } else { 0xff };
            own = own.reordered(host, MemoryDesc::row_major(&own.dims(), U8)?)?;
            own.bytes = own.bytes.iter().map(|byte| byte.wrapping_add(*bias) & mask).collect();
        }
        Ok(ZeroPoints::Own { stored: own, bias: 0 })
    }

    /// Some scales with the global scale in them.
    fn with_global(&self, host: &Calculator, scales: Array) -> Result<Array> {
        let (op, number) = match self.global_scale {
            None => return Ok(scales),
            Some(GlobalScale::Factor(factor)) => (Binary::Mul, factor),
            Some(GlobalScale::Divisor(divisor)) => (Binary::Div, divisor),
        };
        let mut attributes = Attributes::default();
        attributes.post_ops.push(PostOp::Binary(op, MemoryDesc::row_major(&[1, 1], F32)?));
        let dst = MemoryDesc::row_major(&scales.dims(), F32)?;
        let operand = Argument { role: Role::Operand(0), bytes: &number.to_le_bytes() };
        Array::computed(
            host,
            Problem::reorder(scales.desc, dst, attributes),
            &scales.bytes,
            &[operand],
        )
    }
}

/// Some rows of a matrix, each of which is one run and has scales of its own.
pub(crate) struct Slab {
    pub(super) codes: Array,
    parameters: Option<Parameters>,
}

struct Parameters {
    /// How many columns a group has.
    columns: usize,
    scales: Array,
    /// They have no bias.
    zero_points: ZeroPoints,
}

impl Slab {
    pub(crate) fn plain(values: Array) -> Self {
        Self { codes: values, parameters: None }
    }

    pub(super) fn rows(&self, rows: &Range<usize>) -> Result<Self> {
        let parameters = |Parameters { columns, scales, zero_points }: &Parameters| -> Result<_> {
            let zero_points = match zero_points {
                ZeroPoints::Own { stored, .. } => {
                    ZeroPoints::Own { stored: stored.rows(rows)?, bias: 0 }
                }
                same @ ZeroPoints::Same(_) => same.clone(),
            };
            Ok(Parameters { columns: *columns, scales: scales.rows(rows)?, zero_points })
        };
        let parameters = self.parameters.as_ref().map(parameters).transpose()?;
        Ok(Self { codes: self.codes.rows(rows)?, parameters })
    }

    /// The reorder that gives its values in a type, row by row.
    pub(super) fn decoding(&self, to: DataType) -> Result<Problem> {
        let mut attributes = Attributes::default();
        if let Some(Parameters { columns, scales, zero_points }) = &self.parameters {
            let groups = [(0, 1), (1, *columns)];
            attributes.src_scale = Some(Scale::per_group(&groups).layout(&scales.desc));
            attributes.src_zero_point = match zero_points {
                ZeroPoints::Same(0) => None,
                ZeroPoints::Same(value) => Some(ZeroPoint::value(*value)),
                ZeroPoints::Own { stored, .. } => {
                    Some(ZeroPoint::per_group(&groups).layout(&stored.desc))
                }
            };
        }
        let dst = MemoryDesc::row_major(&self.codes.dims(), to)?;
        Ok(Problem::reorder(self.codes.desc.clone(), dst, attributes))
    }

    /// What that reorder reads beside the codes.
    pub(super) fn arguments(&self) -> Vec<Argument<'_>> {
        let Some(Parameters { scales, zero_points, .. }) = &self.parameters else {
            return Vec::new();
        };
        let mut all = vec![Argument { role: Role::SrcScale(0), bytes: &scales.bytes }];
        if let ZeroPoints::Own { stored, .. } = zero_points {
            all.push(Argument { role: Role::SrcZeroPoint, bytes: &stored.bytes });
        }
        all
    }

    /// Its values in a type, in row-major order.
    pub(crate) fn values(&self, calculator: &Calculator, to: DataType) -> Result<Array> {
        let mut problem = self.decoding(to)?;
        // With this a GPU compiles one kernel for all plain tensors of a type, and not one for each size.
        problem.varying_dim = self.parameters.is_none().then_some(0);
        let is_dense = self.codes.bytes.len() == problem.dsts[0].size_in_bytes();
        if self.parameters.is_none() && self.codes.data_type() == to && is_dense {
            return Ok(self.codes.clone());
        }
        Array::computed(calculator, problem, &self.codes.bytes, &self.arguments())
    }

    /// Its values in a type that a quantize takes, and that holds them.
    pub(crate) fn floats(&self, calculator: &Calculator) -> Result<Array> {
        match (&self.parameters, self.codes.data_type()) {
            (Some(_), _) | (_, DataType::F64) => self.values(calculator, F32),
            (None, own) => self.values(calculator, own),
        }
    }
}
