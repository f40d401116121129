//! One thread's work on a box, and its scratch memory.

use restride_common::convert::convert_integer;
use restride_plan::{Piece, Program};

use crate::boxes::{Boxes, Ranges};
use crate::memory::Shared;
use crate::program::{self, Inputs};

/// What all threads of a run share: a memory for each of the plan's buffers, and its scalars.
pub(crate) struct Arguments<'a> {
    pub(crate) memories: &'a [Shared<'a>],
    pub(crate) scalars: &'a [u64],
}

#[derive(Default)]
pub(crate) struct Worker {
    offsets: Vec<i64>,
    more_offsets: Vec<i64>,
    codes: Vec<Vec<u64>>,
    results: Vec<u64>,
    singles: Vec<Vec<f32>>,
    doubles: Vec<Vec<f64>>,
}

impl Worker {
    /// Writes one box of a piece. With `by_rows`, its first axis is copied with `memcpy`.
    ///
    /// # Safety
    ///
    /// No other thread writes this box or anything that the piece reads.
    pub(crate) unsafe fn run(
        &mut self,
        args: &Arguments<'_>,
        (piece, boxes): (&Piece, &Boxes),
        index: usize,
        by_rows: bool,
    ) {
        let (dst, bits) = (args.memories[piece.dst.buffer], piece.dst.data_type.bits());
        let mut data = boxes.ranges(piece, index);
        for (axis, span) in piece.spans.iter().enumerate() {
            let mut padding = data.clone();
            padding[axis].start = padding[axis].start.max(span.end);
            data[axis].end = data[axis].end.min(span.end);
            if !padding[axis].is_empty() {
                boxes.offsets(&piece.dst.mapping, &padding, &mut self.offsets);
                self.results.clear();
                self.results.resize(self.offsets.len(), 0);
                // SAFETY: these points are in the caller's box.
                unsafe { dst.scatter(bits, &self.offsets, &self.results) };
            }
            if data[axis].is_empty() {
                return;
            }
        }
        // SAFETY: these points are in the caller's box.
        unsafe {
            if by_rows {
                self.copy_rows(args, piece, boxes, data)
            } else {
                self.convert(args, piece, boxes, &data)
            }
        }
    }

    unsafe fn copy_rows(
        &mut self,
        args: &Arguments<'_>,
        piece: &Piece,
        boxes: &Boxes,
        mut data: Ranges,
    ) {
        let (src, dst, row) = (&piece.inputs[0], &piece.dst, &mut data[boxes.order[0]]);
        let size = i64::from(dst.data_type.bits() / 8);
        let bytes = ((row.end - row.start) * size) as usize;
        row.end = row.start + 1;
        boxes.offsets(&src.mapping, &data, &mut self.offsets);
        boxes.offsets(&dst.mapping, &data, &mut self.more_offsets);
        for (from, to) in self.offsets.iter().zip(&self.more_offsets) {
            // SAFETY: as for `run`.
            unsafe {
                args.memories[dst.buffer].copy_from(
                    to * size,
                    (args.memories[src.buffer], from * size),
                    bytes,
                )
            };
        }
    }

    unsafe fn convert(
        &mut self,
        args: &Arguments<'_>,
        piece: &Piece,
        boxes: &Boxes,
        data: &Ranges,
    ) {
        self.codes.resize_with(piece.inputs.len(), Vec::new);
        for (input, codes) in piece.inputs.iter().zip(&mut self.codes) {
            boxes.offsets(&input.mapping, data, &mut self.offsets);
            // SAFETY: as for `run`.
            unsafe {
                args.memories[input.buffer].gather(input.data_type.bits(), &self.offsets, codes)
            };
        }
        if let Some(mapping) = &piece.logical_index {
            boxes.offsets(mapping, data, &mut self.offsets);
        }
        let (from, to) = (piece.inputs[0].data_type, piece.dst.data_type);
        let inputs =
            Inputs { piece, codes: &self.codes, scalars: args.scalars, indices: &self.offsets };
        self.results.clear();
        match &*piece.program {
            Program::Copy => std::mem::swap(&mut self.results, &mut self.codes[0]),
            Program::Integer => self
                .results
                .extend(self.codes[0].iter().map(|&code| convert_integer(from, to, code))),
            Program::Float(steps) if steps.double => {
                program::run(steps, &inputs, &mut self.doubles, &mut self.results)
            }
            Program::Float(steps) => {
                program::run(steps, &inputs, &mut self.singles, &mut self.results)
            }
        }
        boxes.offsets(&piece.dst.mapping, data, &mut self.offsets);
        // SAFETY: as for `run`.
        unsafe { args.memories[piece.dst.buffer].scatter(to.bits(), &self.offsets, &self.results) };
    }
}
