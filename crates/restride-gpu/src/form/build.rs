//! From the classes of one launch to its job.

use std::sync::Arc;

use restride_plan::{self as plan, Mapping, Piece, Plan, Primitive, Program};

use super::numbers::{Numbers, Varying};
use super::{
    AxisForm, Buffers, Class, Form, Job, MappingForm, Num, Operand, Parts, Position, Span, Word,
};

/// Above every real stride that is known, with room for a stand-in per axis.
const UNKNOWN_STRIDE: i64 = 1 << 62;

impl Job {
    pub(crate) fn new(plan: &Plan, classes: &[&[Piece]], varying: Varying) -> Self {
        let pieces = || classes.iter().copied().flatten();
        let first = &classes[0][0];
        let window: Vec<_> = (0..first.spans.len())
            .map(|axis| plan::Span {
                start: first.spans[axis].start,
                end: pieces().map(|piece| piece.spans[axis].end).fold(0, i64::max),
                padded_end: pieces().map(|piece| piece.spans[axis].padded_end).fold(0, i64::max),
            })
            .collect();
        let is_inner = |axis: usize| {
            let mut ends = classes.iter().flat_map(|class| [&class[0].dst, &class[0].inputs[0]]);
            ends.any(|end| end.mapping.axes[axis].lowest_stride() == 1)
        };
        let mut builder = Builder {
            plan,
            join_axis: plan.join_axis(),
            inner: (0..window.len()).map(is_inner).collect(),
            numbers: Numbers { varying, ..Numbers::default() },
            bounds: vec![Vec::new(); window.len()],
            buffers: Vec::new(),
        };
        let spans = builder.spans(&window);
        let one_dst = pieces().all(|piece| piece.dst == first.dst);
        let one_src = pieces().all(|piece| piece.inputs[0] == first.inputs[0]);
        let mut shared = |one: bool, operand: &plan::Operand| {
            let counts_from_start =
                pieces().count() == 1 && operand.mapping.axes.iter().any(|axis| axis.shift < 0);
            one.then(|| builder.operand(&[(first, operand)], counts_from_start))
        };
        let (dst, src) = (shared(one_dst, &first.dst), shared(one_src, &first.inputs[0]));
        let classes = classes.iter().map(|class| builder.class(class, &dst, &src)).collect();
        let position = plan.position().map(|position| builder.position(position));

        let Builder { numbers, buffers, join_axis, .. } = builder;
        let param = |list: &Vec<usize>| Buffers {
            count: list.len() as u32,
            writable: plan.buffers()[list[0]].is_written,
        };
        let volume =
            window.iter().fold(1i64, |n, span| n.saturating_mul(span.padded_end - span.start));
        let form = Form {
            window: spans,
            join_axis,
            classes,
            one_dst,
            one_src,
            buffers: buffers.iter().map(param).collect(),
            args: numbers.requirements,
            has_table: !numbers.table.is_empty(),
            position,
            large: volume > 1 << 28,
        };
        Self {
            form: Arc::new(form),
            window: window.iter().map(|span| span.start..span.padded_end).collect(),
            dst_shifts: first.dst.mapping.axes.iter().map(|axis| axis.shift).collect(),
            buffers,
            args: numbers.args,
            table: numbers.table,
        }
    }
}

struct Builder<'a> {
    plan: &'a Plan,
    join_axis: Option<usize>,
    /// Per axis, whether a source or a destination is contiguous along it.
    inner: Vec<bool>,
    numbers: Numbers,
    /// Per axis, the bounds so far. One that recurs is the same number, so its masks merge.
    bounds: Vec<Vec<(i64, Num)>>,
    buffers: Vec<Vec<usize>>,
}

impl Builder<'_> {
    fn spans(&mut self, spans: &[plan::Span]) -> Vec<Span> {
        let span = |(axis, span): (usize, &plan::Span)| {
            let mut extent = span.padded_end - span.start;
            if self.numbers.varying == Varying::Shapes {
                extent = 1 << (extent.ilog2() & !1).min(14);
            }
            let [start, end, padded_end] = [span.start, span.end, span.padded_end].map(|bound| {
                let known = self.bounds[axis].iter().find(|known| known.0 == bound);
                known.map(|known| known.1).unwrap_or_else(|| {
                    let number = self.numbers.often_zero(&[bound], self.inner[axis]);
                    self.bounds[axis].push((bound, number));
                    number
                })
            });
            Span { start, end, padded_end, extent }
        };
        spans.iter().enumerate().map(span).collect()
    }

    fn class(&mut self, pieces: &[Piece], dst: &Option<Operand>, src: &Option<Operand>) -> Class {
        let (first, last) = (&pieces[0], &pieces[pieces.len() - 1]);
        // The last piece fills the rows up, so that a kernel does not depend on the exact count.
        let rows = pieces.iter().chain(std::iter::repeat(last));
        let rows: Vec<&Piece> = rows.take(pieces.len().next_power_of_two()).collect();
        let whole = first.spans.iter().zip(&last.spans);
        let whole: Vec<_> =
            whole.map(|(from, to)| plan::Span { start: from.start, ..*to }).collect();
        let spans = self.spans(&whole);
        let (parts, part_len) = match self.join_axis.filter(|_| pieces.len() > 1) {
            Some(axis) => {
                self.parts(&rows.iter().map(|piece| piece.spans[axis]).collect::<Vec<_>>())
            }
            None => (Parts::One, None),
        };
        let mut operand = |shared: Option<&Operand>, pick: &dyn Fn(&Piece) -> &plan::Operand| {
            let own: Vec<_> = rows.iter().map(|&piece| (piece, pick(piece))).collect();
            shared.cloned().unwrap_or_else(|| self.operand(&own, true))
        };
        let dst = operand(dst.as_ref(), &|piece| &piece.dst);
        let input =
            |at: usize| operand(src.as_ref().filter(|_| at == 0), &|piece| &piece.inputs[at]);
        let inputs = (0..first.inputs.len()).map(input).collect();
        let scalar = |at: usize| {
            let single =
                matches!(&*first.program, Program::Float(p) if !p.double && p.seed != Some(at));
            let word = |piece: &&Piece| Word::Scalar { index: piece.scalars[at], single };
            self.numbers.scalar(&rows.iter().map(word).collect::<Vec<_>>())
        };
        let scalars = (0..first.scalars.len()).map(scalar).collect();
        Class {
            spans,
            parts,
            part_len,
            dst,
            inputs,
            scalars,
            logical_index: first
                .logical_index
                .as_ref()
                .map(|index| self.mapping(&[(first, index)], true)),
            spare_nibble: first.spare_nibble.map(|offset| self.numbers.number(&[offset], false)),
            program: Arc::clone(&first.program),
            search: first.search.clone(),
        }
    }

    fn parts(&mut self, rows: &[plan::Span]) -> (Parts, Option<Num>) {
        let column = |pick: fn(&plan::Span) -> i64| rows.iter().map(pick).collect::<Vec<_>>();
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        let mut others = rows.iter().take_while(|&&span| span != last);
        let (width, count) = (first.padded_end - first.start, others.clone().count() as i64 + 1);
        // A concat's padding belongs to the tensor that all parts share, not to the last part.
        let last_end =
            if self.plan.primitive() == Primitive::Concat { last.end } else { last.padded_end };
        let uniform = last_end - last.start <= width
            && others.clone().all(|span| span.padded_end - span.start == width);
        let parts = match uniform && self.numbers.varying != Varying::Shapes {
            true => Parts::Uniform { width, rows: rows.len() as i64 },
            false => Parts::Ragged {
                starts: self.numbers.number(&column(|span| span.start), true),
                rows: rows.len() as i64,
                mean_width: 1 << ((last.end - first.start) / count).ilog2().min(14),
            },
        };
        let padded = others.any(|span| span.end != span.padded_end);
        (parts, padded.then(|| self.numbers.number(&column(|span| span.end - span.start), true)))
    }

    fn operand(&mut self, rows: &[(&Piece, &plan::Operand)], relative: bool) -> Operand {
        let mut list: Vec<usize> = rows.iter().map(|row| row.1.buffer).collect();
        if list.iter().all(|&buffer| buffer == list[0]) {
            list.truncate(1);
        }
        let buffers = self.parameter(list);
        let mappings: Vec<_> =
            rows.iter().map(|&(piece, operand)| (piece, &operand.mapping)).collect();
        let mut mapping = self.mapping(&mappings, relative);
        let steps: Vec<i64> =
            rows.iter().map(|row| self.plan.buffers()[row.1.buffer].step).collect();
        mapping.base = self.numbers.sliding(mapping.base, &steps);
        Operand { data_type: rows[0].1.data_type, buffers, mapping }
    }

    fn parameter(&mut self, list: Vec<usize>) -> usize {
        self.buffers.iter().position(|known| *known == list).unwrap_or_else(|| {
            self.buffers.push(list);
            self.buffers.len() - 1
        })
    }

    fn position(&mut self, plan::Position { buffer, count }: plan::Position) -> Position {
        let desc = &self.plan.buffers()[buffer].desc;
        Position {
            buffers: self.parameter(vec![buffer]),
            bits: desc.data_type().bits(),
            offset: self.numbers.base(&[desc.offset() as i64]),
            count: self.numbers.number(&[count], false),
            slides: std::mem::take(&mut self.numbers.slides),
        }
    }

    fn mapping(&mut self, rows: &[(&Piece, &Mapping)], relative: bool) -> MappingForm {
        let first = rows[0].1;
        let lower_digits = first.axes.iter().flat_map(|axis| &axis.digits);
        let fixed = lower_digits.map(|digit| digit.stride.abs()).fold(1, i64::max);
        let axis = |axis: usize| {
            let shift = |&(piece, mapping): &(&Piece, &Mapping)| {
                mapping.axes[axis].shift + if relative { piece.spans[axis].start } else { 0 }
            };
            let shifts: Vec<i64> = rows.iter().map(shift).collect();
            let strides: Vec<i64> = rows.iter().map(|row| row.1.axes[axis].stride).collect();
            let stride = match strides.iter().all(|&x| x == strides[0] && x.abs() <= fixed) {
                true => Num::Const(strides[0]),
                false => self.numbers.number(&strides, true),
            };
            let finer = first.axes.iter().filter(|other| other.stride.abs() < strides[0].abs());
            AxisForm {
                shift: self.numbers.often_zero(&shifts, true),
                digits: first.axes[axis].digits.clone(),
                stride,
                rank: stride.constant().unwrap_or_else(|| UNKNOWN_STRIDE + finer.count() as i64),
            }
        };
        let axes = (0..first.axes.len()).map(axis).collect();
        let bases: Vec<i64> = rows.iter().map(|row| row.1.base).collect();
        MappingForm { base: self.numbers.base(&bases), axes, relative }
    }
}
