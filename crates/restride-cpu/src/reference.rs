//! Computes one element at a time, which any plan allows.

use std::ops::Range;

use restride_common::convert::{convert_integer, round_integer_to_odd};
use restride_plan::{FloatProgram, Piece, Program};
use smallvec::SmallVec;

use crate::convert::number::{Float, Number, evaluate, mode, round_randomly};
use crate::worker::Arguments;

/// The points of a piece, padding included.
pub(crate) fn points(piece: &Piece) -> usize {
    piece.spans.iter().map(|span| (span.padded_end - span.start) as usize).product()
}

/// Writes some of a piece's points, by their row-major index.
///
/// # Safety
///
/// No other thread accesses their elements in the destination, or stores to what they read.
pub(crate) unsafe fn run(args: &Arguments<'_>, piece: &Piece, indices: Range<usize>) {
    let mut point: SmallVec<[i64; 12]> = smallvec::smallvec![0; piece.spans.len()];
    for index in indices {
        let mut rest = index as i64;
        for (at, span) in point.iter_mut().zip(&piece.spans).rev() {
            let size = span.padded_end - span.start;
            (*at, rest) = (span.start + rest % size, rest / size);
        }
        let read = |input: usize| {
            let input = &piece.inputs[input];
            // SAFETY: as the caller says.
            unsafe {
                args.memories[input.buffer].read(
                    input.data_type.bits(),
                    input.mapping.offset(&point) + args.shift(input.buffer),
                )
            }
        };
        if let Some(search) = piece.search.as_ref().filter(|search| search.merges) {
            let bits = f32::decode(piece.inputs[0].data_type, read(0)).to_bits();
            for found in &search.found {
                let input = &piece.inputs[found.input];
                let (memory, offset) = (args.memories[input.buffer], input.mapping.offset(&point));
                // SAFETY: the other threads run this same piece.
                unsafe { memory.raise(offset, found.measure.of(bits)) };
            }
            continue;
        }
        let code = match &*piece.program {
            _ if point.iter().zip(&piece.spans).any(|(at, span)| *at >= span.end) => 0,
            Program::Copy => read(0),
            Program::Integer => {
                convert_integer(piece.inputs[0].data_type, piece.dst.data_type, read(0))
            }
            Program::Float(program) if program.double => {
                compute::<f64>(args, (piece, program), &point, read)
            }
            Program::Float(program) => compute::<f32>(args, (piece, program), &point, read),
        };
        let dst = &piece.dst;
        // SAFETY: as the caller says.
        unsafe {
            args.memories[dst.buffer].write(
                dst.data_type.bits(),
                dst.mapping.offset(&point) + args.shift(dst.buffer),
                code,
            )
        };
    }
}

fn compute<F: Float>(
    args: &Arguments<'_>,
    (piece, program): (&Piece, &FloatProgram),
    point: &[i64],
    read: impl Fn(usize) -> u64,
) -> u64 {
    let (mut values, ty) = (SmallVec::<[F; 32]>::new(), piece.dst.data_type);
    let scalar = |at: usize| args.scalars[piece.scalars[at]];
    let input = |at: usize| {
        let (ty, code) = (piece.inputs[at].data_type, read(at));
        F::decode(ty, if program.source_to_odd { round_integer_to_odd(ty, code) } else { code })
    };
    for &node in &program.nodes {
        values.push(evaluate(node, |at| values[at], input, scalar));
    }
    let mut value = values[values.len() - 1];
    if let Some((seed, indices)) = program.seed.zip(piece.logical_index.as_ref()) {
        value = round_randomly(value, ty, scalar(seed), indices.offset(point) as u64);
    }
    value.encode(ty, mode(program))
}
