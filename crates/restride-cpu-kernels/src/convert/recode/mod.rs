//! A *recode* decodes elements, scales them and encodes them in one loop, so that their numbers
//! stay in registers.
//!
//! It serves a plain cast, a quantize and a dequantize, in f32 and rounding to nearest. Its
//! elements come as a list of *rows*, each with its own place on both sides. So it can read a
//! tensor and write another, with no copy in a workspace.

mod kernel;

use std::ops::Range;

use restride_common::DataType;

use super::{BLOCK, Pattern};
use crate::{LINE, Pair, SharedBytes, Simd, Stores, element_bytes};

const HALF_BLOCK: usize = BLOCK / 2;

/// How a number and its scale are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaling {
    /// There is no scale.
    None,
    /// The number is multiplied by it.
    Times,
    /// The number is divided by it.
    Over,
}

/// How elements of 4 bits lie in an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Each has a byte, as in a workspace.
    Bytes,
    /// Two share a byte, as in a tensor. Each row then has whole bytes.
    Pairs,
}

/// One value for the scale, and one for the zero point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters<T> {
    /// The value for the scale.
    pub scale: T,
    /// The value for the zero point.
    pub zero_point: T,
}

/// What a recode does to each element.
#[derive(Clone, Copy, Debug)]
pub struct Formula {
    /// The types of the codes that it reads and writes.
    pub types: Pair<DataType>,
    /// How those codes lie, if they have 4 bits.
    pub packings: Pair<Packing>,
    /// What it does with the scale.
    pub scaling: Scaling,
    /// Whether the side that has integers has a zero point. It is subtracted before the scaling, or
    /// added after it.
    pub has_zero_point: bool,
    /// Which values the elements of a stretch get.
    pub patterns: Parameters<Pattern>,
    /// Whether a value that is too large for an fp8 destination becomes the largest one.
    pub saturate_fp8: bool,
}

/// A *row* is some elements that are neighbours on both sides. It consists of `count`
/// [stretches](super::Stretch) of `len` elements each.
///
/// A stretch has at least a [`BLOCK`] of elements, and its last block may overlap the one before.
/// The only exception is a row with an even number of stretches that each have exactly half a
/// block.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The offsets of its first element.
    pub starts: Pair<u32>,
    /// The elements of each stretch.
    pub len: u32,
    /// The number of stretches.
    pub count: u32,
    /// For each parameter, the position of the first element's value in that parameter's array.
    pub firsts: Parameters<u32>,
    /// For each parameter, how far that position advances from one stretch to the next.
    pub strides: Parameters<u32>,
}

impl Row {
    /// Whether its stretches have lengths that the kernel can take, as described for [`Row`].
    pub fn has_blocks(&self) -> bool {
        let are_halves = self.len as usize == HALF_BLOCK && self.count.is_multiple_of(2);
        self.count > 0 && (self.len as usize >= BLOCK || are_halves)
    }

    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.len as usize * self.count as usize
    }
}

/// A planned recode.
#[derive(Debug)]
pub struct Recode {
    formula: Formula,
    rows: Vec<Row>,
    /// The bytes of each side, up to the end of its last element.
    reach: Pair<usize>,
    /// The bytes of each parameter, up to the end of the last value that is read.
    parameter_reach: Parameters<usize>,
}

/// The arrays of a recode, each from its first element on.
#[derive(Clone, Copy, Debug)]
pub struct Arrays<'a> {
    /// The codes that are read and written.
    pub codes: Pair<SharedBytes<'a>>,
    /// The values of the parameters, as f32.
    pub parameters: Parameters<SharedBytes<'a>>,
    /// How the codes are written.
    pub stores: Stores,
    /// While the kernel works on a row, it prefetches the source of the row that comes this many
    /// later. This is at most the number of rows.
    pub rows_ahead: usize,
    /// Where the source starts the next time that this recode runs. Prefetches that pass the last
    /// row go on there.
    pub next_source: *const u8,
}

impl Formula {
    /// Whether there is a kernel for these types.
    pub fn exists(simd: Simd, types: Pair<DataType>) -> bool {
        simd.is_native() && kernel::exists(types)
    }

    /// The bits that an element takes on each side.
    fn bits(&self) -> Pair<usize> {
        let bits = |ty: DataType, packing| match packing {
            Packing::Bytes => 8 * element_bytes(ty),
            Packing::Pairs => ty.bits() as usize,
        };
        Pair {
            from: bits(self.types.from, self.packings.from),
            to: bits(self.types.to, self.packings.to),
        }
    }
}

impl Recode {
    /// The recode of some rows, which it takes in this order.
    ///
    /// # Panics
    ///
    /// If [`Row::has_blocks`] is false for a row, or if a stretch starts or ends within a byte.
    pub fn new(formula: Formula, rows: Vec<Row>) -> Self {
        let (bits, mut reach, mut parameter_reach) =
            (formula.bits(), Pair::default(), Parameters::default());
        for row in &rows {
            assert!(row.has_blocks(), "a row is planned as blocks");
            let extend = |reach: &mut usize, start: u32, bits: usize| {
                assert!(
                    ((start | row.len) as usize * bits).is_multiple_of(8),
                    "a stretch has whole bytes"
                );
                *reach = (*reach).max((start as usize + row.elements()) * bits / 8);
            };
            extend(&mut reach.from, row.starts.from, bits.from);
            extend(&mut reach.to, row.starts.to, bits.to);
            let extend = |reach: &mut usize, first: u32, stride: u32, pattern| {
                let last = first as usize + (row.count as usize - 1) * stride as usize;
                let values = if pattern == Pattern::Same { 1 } else { row.len as usize };
                *reach = (*reach).max((last + values) * size_of::<f32>());
            };
            let Row { firsts, strides, .. } = row;
            if formula.scaling != Scaling::None {
                extend(
                    &mut parameter_reach.scale,
                    firsts.scale,
                    strides.scale,
                    formula.patterns.scale,
                );
            }
            if formula.has_zero_point {
                let pattern = formula.patterns.zero_point;
                extend(
                    &mut parameter_reach.zero_point,
                    firsts.zero_point,
                    strides.zero_point,
                    pattern,
                );
            }
        }
        Self { formula, rows, reach, parameter_reach }
    }

    /// The types of the codes that it reads and writes.
    pub fn types(&self) -> Pair<DataType> {
        self.formula.types
    }

    /// Its rows.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// How many bytes each side must have.
    pub fn reach(&self) -> Pair<usize> {
        self.reach
    }

    /// Whether its stores can be streamed, provided that its destination starts on a cache line.
    /// That needs blocks that do not overlap, and that are each aligned to their size or to a line.
    pub fn can_stream(&self) -> bool {
        let aligned = BLOCK.min(8 * LINE / self.formula.bits().to);
        self.rows.iter().all(|row| {
            let len = if row.len as usize == HALF_BLOCK { BLOCK } else { row.len as usize };
            len.is_multiple_of(BLOCK) && (row.starts.to as usize).is_multiple_of(aligned)
        })
    }

    /// Recodes a range of its rows.
    ///
    /// # Safety
    ///
    /// No other thread stores to what it reads, or accesses what it writes, and what it reads does
    /// not overlap what it writes. With streamed stores, [`Self::can_stream`] is true and the
    /// destination starts on a cache line.
    pub unsafe fn run(&self, simd: Simd, arrays: &Arrays<'_>, rows: Range<usize>) {
        let Arrays { codes, parameters, .. } = arrays;
        assert!(codes.to.is_writable(), "an execution checks that its destinations are writable");
        let checked = kernel::Checked {
            recode: self,
            arrays,
            rows,
            codes: Pair {
                from: codes.from.address(0, self.reach.from),
                to: codes.to.address(0, self.reach.to),
            },
            parameters: Parameters {
                scale: parameters.scale.address(0, self.parameter_reach.scale).cast(),
                zero_point: parameters
                    .zero_point
                    .address(0, self.parameter_reach.zero_point)
                    .cast(),
            },
        };
        checked.run(simd)
    }
}
