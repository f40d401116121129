//! Encodes the weights of a plan into its file, with a slab for each thread at a time.

use std::ops::Range;

use bytes::Bytes;
use rayon::prelude::*;
use restride::{Engine, Error, Result};

use super::weight::Change;
use super::{FILE, Plan, Step};
use crate::checkpoint::arithmetic::Calculators;
use crate::checkpoint::arithmetic::blocks::{self, BlockType};
use crate::checkpoint::arithmetic::matrix::{ROWS_IN_A_WORD, Slab, cut};
use crate::checkpoint::arithmetic::packing::Choosing;
use crate::checkpoint::arithmetic::values::{self, Squares};
use crate::checkpoint::draft::Draft;
use crate::checkpoint::target::scattered_file::ScatteredFile;
use crate::checkpoint::{Progress, Report};
use crate::gguf::write;

/// A slab goes through several passes, and one of this size stays in the caches meanwhile.
const CPU_SLAB_ELEMENTS: usize = 1 << 18;
/// On a GPU each pass waits for a launch and two copies, so fewer and larger slabs are faster.
const GPU_SLAB_ELEMENTS: usize = 1 << 20;
/// Progress is reported, and the disk is started, after about this many elements.
const BATCH_ELEMENTS: usize = 1 << 26;

/// One slab of a weight.
struct Portion<'a> {
    step: &'a Step,
    part: usize,
    rows: Range<usize>,
    /// Where its bytes go in the file.
    place: Range<usize>,
}

impl Step {
    /// `start` is where the tensor is in the file.
    fn portions(&self, start: usize, slab_elements: usize) -> Vec<Portion<'_>> {
        let whole_heads = match self.weight.change {
            Change::Interleaved { head } => head,
            Change::None | Change::PlusOne => 1,
        };
        let mut all = Vec::new();
        for (part, [height, columns]) in
            self.weight.parts.iter().map(|part| part.dims()).enumerate()
        {
            let byte_of = |row| start + self.record.ty.bytes_for((part * height + row) * columns);
            let slabs =
                cut([height, columns], slab_elements, whole_heads * ROWS_IN_A_WORD).into_iter();
            all.extend(slabs.map(|rows| Portion {
                step: self,
                part,
                place: byte_of(rows.start)..byte_of(rows.end),
                rows,
            }));
        }
        all
    }
}

impl Plan {
    pub(crate) fn write(
        self,
        draft: Draft,
        engine: &Engine,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Report> {
        let Self { keys, steps, searches, mut report, .. } = self;
        let layout = write::layout(&keys, &Vec::from_iter(steps.iter().map(|step| &step.record)));
        let slab_elements =
            if engine.device().is_gpu() { GPU_SLAB_ELEMENTS } else { CPU_SLAB_ELEMENTS };
        let portions = Vec::from_iter(
            steps
                .iter()
                .zip(layout.starts)
                .flat_map(|(step, start)| step.portions(start, slab_elements)),
        );
        let (calculators, mut squares) =
            (Calculators::new(engine), vec![Squares::default(); report.converted.len()]);

        let file = ScatteredFile::new(draft.create(FILE)?, draft.name(FILE), layout.len)?;
        file.write(0, &layout.header)?;
        let work = |portion: &Portion<'_>| {
            draft.cancellation().check()?;
            let (bytes, squares) = portion.encode(&calculators, searches)?;
            file.write(portion.place.start, &bytes).map(|()| squares)
        };
        file.fill(|flush| {
            let mut done = 0;
            for batch in portions.chunks(BATCH_ELEMENTS / slab_elements) {
                progress(Progress {
                    tensor: &batch[0].step.record.name,
                    done,
                    total: report.bytes_after,
                });
                let outcomes: Vec<Result<Squares>> = batch.par_iter().map(work).collect();
                for (portion, own) in batch.iter().zip(outcomes) {
                    let own = own?;
                    portion
                        .step
                        .converted
                        .into_iter()
                        .for_each(|at| squares[at] = squares[at].add(own));
                    done += portion.place.len() as u64;
                }
                flush();
            }
            Ok(())
        })?;
        drop(file);
        for (converted, squares) in report.converted.iter_mut().zip(squares) {
            converted.relative_error = Some(squares.relative_error());
        }
        Ok(Report { existing_files: draft.finish()?, ..report })
    }
}

impl Portion<'_> {
    fn encode(&self, calculators: &Calculators, searches: bool) -> Result<(Bytes, Squares)> {
        let (Calculators { chosen, host }, Step { weight, record, importance, converted }) =
            (calculators, self.step);
        let (part, ty) = (&weight.parts[self.part], record.ty);
        if let Some(bytes) = part.stored(&self.rows).filter(|_| converted.is_none()) {
            return Ok((bytes, Squares::default()));
        }
        let mut source = part.slab(calculators, &self.rows)?;
        if weight.change == Change::PlusOne {
            source = Slab::plain(source.floats(chosen)?.plus_one(chosen)?);
        }
        let columns = part.dims()[1];
        let (bytes, result) = match (ty.plain(), BlockType::of(ty)) {
            (Some(plain), _) => source.values(chosen, plain).map(|own| (own.bytes.clone(), own))?,
            (_, Some(ty)) => {
                let choosing = match searches {
                    true => Choosing::BySearch { importance: importance.get(self.part) },
                    false => Choosing::Plainly,
                };
                let floats = source.floats(chosen)?;
                let planes = blocks::encode(chosen, ty, &floats, choosing)?;
                source = Slab::plain(floats);
                (planes.pack().into(), planes.values(host, columns)?)
            }
            _ => return Err(Error::internal(ty.name, "cannot be encoded")),
        };
        let squares =
            values::compare(host, &source, Some(&Slab::plain(result)))?.map_err(|flaw| {
                let index = [self.rows.start + flaw.position / columns, flaw.position % columns];
                let (problem, fix) = flaw.explained(&index[..weight.shape.len().min(2)]);
                part.fault(problem, fix)
            })?;
        Ok(match weight.change {
            Change::Interleaved { head } => {
                (interleaved(&bytes, ty.bytes_for(columns), head), squares)
            }
            Change::None | Change::PlusOne => (bytes, squares),
        })
    }
}

/// Each row is encoded by itself, so rows can change places as bytes.
fn interleaved(bytes: &[u8], row_bytes: usize, head: usize) -> Bytes {
    let mut rows = Vec::with_capacity(bytes.len());
    for own in bytes.chunks(head * row_bytes) {
        let (first, second) = own.split_at(own.len() / 2);
        for pair in first.chunks(row_bytes).zip(second.chunks(row_bytes)) {
            rows.extend_from_slice(pair.0);
            rows.extend_from_slice(pair.1);
        }
    }
    rows.into()
}
