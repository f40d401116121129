//! Runs a program on an image in scratch memory: a chunk at a time, and on it a step at a time.

mod arithmetic;
mod build;
mod codes;
mod fixed;
mod fuse;
pub(crate) mod number;
mod scaled;
mod spread;

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::convert::Mode;
use restride_plan::{BinaryFn, Node, Piece, Program, Test, UnaryFn};

use self::arithmetic::{Arithmetic, Operation, Parameter};
pub(crate) use self::build::convert;
use self::codes::{Decode, DecodeToOdd, Encode};
use self::fuse::Scaled;
use self::number::{Float, Number, evaluate, round_randomly};
use self::scaled::Scaling;
use self::spread::Spread;
use crate::layout::element_bytes;
use crate::simd::Simd;

/// The elements of a chunk. Those of a few steps fit the fastest cache.
const CHUNK: usize = 1024;
/// Each step runs on a multiple of this many elements, and each array has this many to spare.
pub(crate) const GRAIN: usize = 64;

/// An array in scratch memory, or in the source itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    is_source: bool,
    offset: usize,
    /// Its bytes for each element, if it has all chunks, and 0 if it has the current one.
    step: usize,
}

#[derive(Debug)]
enum Op {
    Decode(DataType, Place),
    Encode(DataType, Mode, Place),
    /// A step of the program that reads no input.
    Fill(usize),
    Spread(Spread),
    /// With a parameter as the second operand.
    By(BinaryFn, Place, Spread),
    Unary(UnaryFn, Place),
    Binary(BinaryFn, [Place; 2]),
    Select(Test, [Place; 4]),
    /// Rounds stochastically, with this one of the plan's scalars, these values and these indices.
    Round(usize, [Place; 2]),
    Scaled(Box<Scaled>),
}

#[derive(Debug)]
pub(crate) struct Conversion {
    program: Arc<Program>,
    /// What it computes in.
    number: DataType,
    len: usize,
    source_reach: usize,
    /// The operations for all chunks together, and those for each, with their results.
    once: Vec<(Op, Place)>,
    each: Vec<(Op, Place)>,
}

/// What an operation runs on.
struct Chunk<'a> {
    simd: Simd,
    piece: &'a Piece,
    program: &'a Program,
    scalars: &'a [u64],
    source: &'a [u8],
    start: usize,
    len: usize,
}

/// Scratch memory without the array that is being written.
struct Others<'a> {
    before: &'a [u8],
    after: &'a [u8],
    gap: usize,
}

impl<'a> Others<'a> {
    /// Everything from an offset up to the gap or the end.
    fn from(&self, offset: usize) -> &'a [u8] {
        match offset.checked_sub(self.before.len() + self.gap) {
            Some(offset) => &self.after[offset..],
            None => &self.before[offset..],
        }
    }
}

impl Op {
    /// About how long it takes on a chunk, in units of a move.
    fn work(&self) -> usize {
        match self {
            Self::Decode(ty, _) | Self::Encode(ty, ..) if ty.is_float() && ty.bits() <= 8 => 3,
            Self::Encode(..) => 2,
            Self::Scaled(_) => 3,
            _ => 1,
        }
    }
}

impl Conversion {
    pub(crate) fn work(&self) -> usize {
        self.len.div_ceil(CHUNK) * self.each.iter().map(|each| each.0.work()).sum::<usize>()
    }

    pub(crate) fn name(&self) -> &'static str {
        if let [(Op::Scaled(_), _)] = self.each[..] { "scale" } else { "convert" }
    }

    pub(crate) fn source_reach(&self) -> usize {
        self.source_reach
    }

    /// `scalars` are the plan's. It tells `done` of its work, bit by bit.
    pub(crate) fn run(
        &self,
        simd: Simd,
        (piece, scalars): (&Piece, &[u64]),
        (source, scratch): (&[u8], &mut [u8]),
        done: &mut dyn FnMut(usize),
    ) {
        for start in (0..self.len).step_by(CHUNK) {
            let len = (self.len - start).min(CHUNK).next_multiple_of(GRAIN);
            let chunk = Chunk { simd, piece, program: &self.program, scalars, source, start, len };
            let mut run = |(op, result): &(Op, Place)| match self.number {
                DataType::F32 => chunk.compute::<f32>(op, *result, scratch),
                DataType::F64 => chunk.compute::<f64>(op, *result, scratch),
                _ => chunk.transcode::<i64>(op, *result, scratch),
            };
            self.once.iter().filter(|_| start == 0).for_each(&mut run);
            for each in &self.each {
                run(each);
                done(each.0.work());
            }
        }
    }
}

impl Chunk<'_> {
    fn split<'a>(
        &self,
        scratch: &'a mut [u8],
        place: Place,
        gap: usize,
    ) -> (&'a mut [u8], Others<'a>) {
        let (before, rest) = scratch.split_at_mut(place.offset + self.start * place.step);
        let (own, after) = rest.split_at_mut(gap);
        (own, Others { before, after, gap })
    }

    /// The chunk's share of an array, and what follows it.
    fn from<'a>(&'a self, others: &Others<'a>, place: Place) -> &'a [u8] {
        let offset = place.offset + self.start * place.step;
        if place.is_source { &self.source[offset..] } else { others.from(offset) }
    }

    fn bytes<'a>(&'a self, others: &Others<'a>, place: Place, size: usize) -> &'a [u8] {
        &self.from(others, place)[..self.len * size]
    }

    fn values<'a, T: Pod>(&'a self, others: &Others<'a>, place: Place) -> &'a [T] {
        cast_slice(self.bytes(others, place, size_of::<T>()))
    }

    fn parameter<'a, F: Pod>(&self, others: &Others<'a>, spread: &'a Spread) -> Parameter<'a, F> {
        spread.in_chunk(self.start / CHUNK, cast_slice(others.from(spread.offset)))
    }

    #[inline(always)]
    fn transcode<N: Number>(&self, op: &Op, result: Place, scratch: &mut [u8]) {
        match *op {
            Op::Decode(ty, codes) => {
                let (values, others) = self.split(scratch, result, self.len * size_of::<N>());
                let codes = self.bytes(&others, codes, element_bytes(ty));
                let decode = Decode::<N> { ty, codes, values: cast_slice_mut(values) };
                match self.program {
                    Program::Float(program) if program.source_to_odd => {
                        self.simd.run(DecodeToOdd(decode))
                    }
                    _ => self.simd.run(decode),
                }
            }
            Op::Encode(ty, mode, values) => {
                let (codes, others) = self.split(scratch, result, self.len * element_bytes(ty));
                self.simd.run(Encode::<N> {
                    ty,
                    mode,
                    values: self.values(&others, values),
                    codes,
                });
            }
            _ => unreachable!("integers have no arithmetic"),
        }
    }

    #[inline(always)]
    fn compute<F: Float>(&self, op: &Op, result: Place, scratch: &mut [u8]) {
        let spare = match op {
            Op::Decode(..) | Op::Encode(..) => return self.transcode::<F>(op, result, scratch),
            Op::Scaled(scaled) => return self.scale(scaled, result, scratch),
            Op::Spread(_) | Op::By(..) => GRAIN,
            _ => 0,
        };
        let (results, others) = self.split(scratch, result, (self.len + spare) * size_of::<F>());
        let (results, values) = (cast_slice_mut(results), |place| self.values::<F>(&others, place));
        let operation = match *op {
            Op::Fill(node) => Operation::Fill(self.constant(node)),
            Op::Spread(ref spread) => Operation::Spread(self.parameter(&others, spread)),
            Op::By(function, x, ref spread) => {
                let x = cast_slice(self.from(&others, x));
                Operation::By(function, x, self.parameter(&others, spread))
            }
            Op::Unary(function, x) => Operation::Unary(function, values(x)),
            Op::Binary(function, [x, y]) => Operation::Binary(function, [values(x), values(y)]),
            Op::Select(test, operands) => Operation::Select(test, operands.map(values)),
            Op::Round(seed, [x, indices]) => {
                let (ty, indices) =
                    (self.piece.dst.data_type, self.values::<u64>(&others, indices));
                for ((result, &x), &index) in results.iter_mut().zip(values(x)).zip(indices) {
                    *result = round_randomly(x, ty, self.scalars[seed], index);
                }
                return;
            }
            Op::Decode(..) | Op::Encode(..) | Op::Scaled(_) => return,
        };
        self.simd.run(Arithmetic(operation, results));
    }

    #[inline(always)]
    fn scale(&self, scaled: &Scaled, result: Place, scratch: &mut [u8]) {
        let Scaled { codes, from, to, mode, lead, .. } = *scaled;
        let (own, others) = self.split(scratch, result, (self.len + GRAIN) * element_bytes(to));
        Scaling {
            from: (from, self.from(&others, codes)),
            to: (to, own),
            scale: self.parameter(&others, &scaled.scale),
            zero_point: scaled.zero_point.as_ref().map(|own| self.parameter(&others, own)),
            saturate_fp8: mode.saturate_fp8,
            lead,
        }
        .run(self.simd);
    }

    fn constant<F: Float>(&self, node: usize) -> F {
        let Program::Float(program) = self.program else { unreachable!("it has steps") };
        let node: Node = program.nodes[node];
        let scalar = |at: usize| self.scalars[self.piece.scalars[at]];
        evaluate(node, |at| self.constant(at), |_| unreachable!("it reads no input"), scalar)
    }
}
