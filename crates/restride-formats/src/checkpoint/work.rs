//! Carries out the steps of a plan, a slab at a time, and hands the bytes to the target.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use restride::{DataType, Error, Result};

use super::arithmetic::Calculators;
use super::arithmetic::array::first_byte;
use super::arithmetic::matrix::Slab;
use super::arithmetic::packing::{Choosing, Packing, divisor_for, global_scale_for};
use super::arithmetic::values::{self, Flaw, Squares};
use super::plan::{Action, Step, Way};
use super::source::{Model, Sheet, Tensor};
use super::target::tensors;
use crate::Cancellation;
use crate::safetensors::Entry;

/// How many slabs of one tensor are under way at once. While an engine works on one, others are read,
/// measured and written.
const LANES: usize = 4;

/// Writes bytes at an offset in one of the output's tensors.
pub(super) type Write<'a> = &'a (dyn Fn(&Entry, usize, &[u8]) -> Result<()> + Sync);

pub(super) struct Worker<'a, 'b> {
    model: &'a Model,
    calculators: &'b Calculators,
    cancellation: &'b Cancellation,
    /// The largest magnitude of each weight that a global scale depends on, by its name.
    magnitudes: BTreeMap<&'a str, f32>,
}

/// One slab of a tensor.
struct Portion<'a> {
    /// The position of its sheet among the tensor's.
    number: usize,
    sheet: &'a Sheet,
    rows: Range<usize>,
}

impl<'a, 'b> Worker<'a, 'b> {
    pub(super) fn new(
        model: &'a Model,
        calculators: &'b Calculators,
        cancellation: &'b Cancellation,
    ) -> Self {
        Self { model, calculators, cancellation, magnitudes: BTreeMap::new() }
    }

    /// Measures the weights that these steps' global scales depend on. That is done just before the first
    /// step that needs a weight, so that it is read from the disk only once.
    pub(super) fn prepare(&mut self, steps: &[&Step<'a>]) -> Result<()> {
        self.cancellation.check()?;
        let mut missing: BTreeMap<&str, &Tensor> = BTreeMap::new();
        for step in steps {
            if let Action::Pack { way: Way::Quantize { scaled_with, .. }, .. } = &step.action {
                let new = scaled_with
                    .iter()
                    .filter(|weight| !self.magnitudes.contains_key(weight.name()));
                missing.extend(new.map(|&weight| (weight.name(), weight)));
            }
        }
        let host = &self.calculators.host;
        let measure = |(name, weight): (&'a str, &Tensor)| {
            let each = self.each_slab(&weight.sheets()?, 1, |_, slab| {
                values::largest_magnitude(host, &slab)
            })?;
            Ok((name, each.into_iter().fold(0.0, f32::max)))
        };
        let measured = missing.into_par_iter().map(measure).collect::<Result<Vec<_>>>()?;
        self.magnitudes.extend(measured);
        Ok(())
    }

    /// Writes a step's tensors, and gives its relative error.
    pub(super) fn run(&self, step: &Step<'_>, write: Write<'_>) -> Result<f64> {
        let squares = match &step.action {
            Action::Copy => {
                let bytes = step.tensor.bytes().expect("only the file's own tensors are copied");
                return write(&step.outputs[0], 0, bytes).map(|()| 0.0);
            }
            Action::Cast(to) => self.cast(step, *to, write)?,
            Action::Pack { packing, container, way } => {
                self.pack(step, &tensors::sheets(*container, step.tensor)?, packing, way, write)?
            }
        };
        Ok(squares.into_iter().fold(Squares::default(), Squares::add).relative_error())
    }

    /// What `work` gives for each slab of some sheets, in order. The error is that of the first slab with one.
    fn each_slab<T: Send>(
        &self,
        sheets: &[Sheet],
        block_rows: usize,
        work: impl Fn(&Portion<'_>, Slab) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut portions = Vec::new();
        for (number, sheet) in sheets.iter().enumerate() {
            portions.extend(sheet.matrix.slabs(block_rows).into_iter().map(|rows| Portion {
                number,
                sheet,
                rows,
            }));
        }
        let one = |portion: &Portion<'_>| {
            self.cancellation.check()?;
            work(portion, portion.sheet.matrix.slab(&self.calculators.host, &portion.rows)?)
        };
        let lanes = portions.par_chunks(portions.len().div_ceil(LANES).max(1));
        let lanes: Vec<Result<Vec<T>>> = lanes.map(|lane| lane.iter().map(one).collect()).collect();
        Ok(lanes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn cast(&self, step: &Step<'_>, to: DataType, write: Write<'_>) -> Result<Vec<Squares>> {
        let is_only_checked = step.tensor.bytes().is_some() && step.tensor.data_type() == Some(to);
        let element_bytes = to.bits() as usize / 8;
        self.each_slab(&step.tensor.sheets_in_any_shape()?, 1, |portion, slab| {
            let values = slab.values(&self.calculators.chosen, to)?;
            // Rows that do not follow each other in the tensor are written one by one.
            let (sheet, [rows, columns]) = (portion.sheet, values.dims());
            let at_a_time = if sheet.strides[0] == columns { rows } else { 1 };
            let runs = values.bytes.chunks(at_a_time * columns * element_bytes);
            for (row, run) in portion.rows.clone().step_by(at_a_time).zip(runs) {
                write(&step.outputs[0], sheet.position(row, 0) * element_bytes, run)?;
            }
            self.compare(
                step,
                portion,
                &slab,
                (!is_only_checked).then(|| Slab::plain(values)).as_ref(),
            )
        })
    }

    fn pack(
        &self,
        step: &Step<'_>,
        sheets: &[Sheet],
        packing: &Packing,
        way: &Way<'_>,
        write: Write<'_>,
    ) -> Result<Vec<Squares>> {
        let Calculators { chosen, host } = self.calculators;
        let (factor, divisor) = match way {
            Way::Repack => {
                let own =
                    sheets[0].matrix.scaling.as_ref().and_then(|scaling| scaling.global_scale);
                (None, own.map(divisor_for))
            }
            Way::Quantize { scaled_with, .. } => {
                let largest = scaled_with
                    .iter()
                    .map(|weight| self.magnitudes[weight.name()])
                    .reduce(f32::max);
                let factor = largest.map(global_scale_for);
                (factor, factor.map(f32::recip))
            }
        };
        if let Some(bytes) = tensors::last_bytes(packing, step.tensor, divisor) {
            write(&step.outputs[step.outputs.len() - 1], 0, &bytes)?;
        }
        let whole = packing.descs(sheets[0].matrix.dims())?;
        self.each_slab(sheets, packing.group[0], |portion, slab| {
            let Portion { number, sheet, rows } = portion;
            let (packed, source) = match way {
                Way::Repack => (packing.repack(host, &sheet.matrix, rows)?, slab),
                Way::Quantize { searches, importance, .. } => {
                    let choosing = match searches {
                        true => Choosing::BySearch { importance: importance.get(*number) },
                        false => Choosing::Plainly,
                    };
                    let values = slab.floats(chosen)?;
                    (packing.quantize(chosen, &values, choosing, factor)?, Slab::plain(values))
                }
            };
            for ((array, desc), entry) in packed.iter().zip(whole.iter()).zip(&step.outputs) {
                let row = rows.start * desc.dims()[0] / sheet.matrix.dims()[0];
                write(entry, number * desc.size_in_bytes() + first_byte(desc, row), &array.bytes)?;
            }
            let result = packing.matrix(packed, divisor).slab(host, &(0..rows.len()))?;
            self.compare(step, portion, &source, Some(&result))
        })
    }

    fn compare(
        &self,
        step: &Step<'_>,
        portion: &Portion<'_>,
        source: &Slab,
        result: Option<&Slab>,
    ) -> Result<Squares> {
        values::compare(&self.calculators.host, source, result)?
            .map_err(|flaw| self.blame(step.tensor, portion, flaw))
    }

    /// The error for a value that cannot be converted, which gives its index in the tensor.
    fn blame(&self, tensor: &Tensor, portion: &Portion<'_>, flaw: Flaw) -> Error {
        let (position, columns) = (flaw.position, portion.sheet.matrix.dims()[1]);
        let mut rest =
            portion.sheet.position(portion.rows.start + position / columns, position % columns);
        let mut index = tensor.entry.shape.clone();
        for at in index.iter_mut().rev() {
            (rest, *at) = (rest / *at, rest % *at);
        }
        let (problem, fix) = flaw.explained(&index);
        self.model.fault(tensor, problem, fix)
    }
}
