//! The reference implementation, which computes one element at a time. It can run any stage except
//! a map that finds inputs, since that needs a whole group at once.

use std::ops::Range;

use restride_common::DataType;
use restride_common::convert::{convert_integer, round_integer_to_odd};
use restride_cpu_kernels::convert::Float;
use restride_plan::{Accumulator, FloatProgram, InputId, Operand, Piece, Program, Work};
use smallvec::SmallVec;

use super::Arguments;
use super::groups::{accumulate, result_of_one};
use super::lookups::{Fate, Integers};
use super::scalar::{Inputs, evaluate};

/// A point whose elements no other thread stores to.
struct Point<'a> {
    args: &'a Arguments<'a>,
    piece: &'a Piece,
    coordinates: &'a [i64],
    integers: &'a [i64],
}

/// Runs those of a piece's points whose row-major positions are in `numbers`.
///
/// # Safety
///
/// No other thread stores to the elements that these points read. No other thread accesses the
/// elements that they write, except to accumulate atomically.
pub(super) unsafe fn run(args: &Arguments<'_>, piece: &Piece, numbers: Range<usize>) {
    let mut coordinates: SmallVec<[i64; 12]> = smallvec::smallvec![0; piece.spans.len()];
    let (dst, memory) = (&piece.dst, args.memories[piece.dst_buffer()]);
    let mut integers = Integers::new();
    for number in numbers {
        let mut rest = number as i64;
        for (at, span) in coordinates.iter_mut().zip(&piece.spans).rev() {
            (*at, rest) = (span.start + rest % span.padded_len(), rest / span.padded_len());
        }
        let fate = args.look_up(&coordinates, &mut integers);
        let point = Point { args, piece, coordinates: &coordinates, integers: &integers };
        let is_padding = fate == Fate::Padding
            || coordinates.iter().zip(&piece.spans).any(|(at, span)| *at >= span.end);
        let code = match &*piece.work {
            _ if fate == Fate::Skipped => continue,
            Work::Reduce(_) if is_padding => continue,
            Work::Fill => 0,
            Work::Map { .. } if is_padding => 0,
            Work::Map { program, .. } => point.map(program),
            Work::Reduce(reduce) => {
                let (ty, code) = match &reduce.prelude {
                    Some(prelude) => {
                        let ty = piece.work.prelude_type();
                        (ty, point.compute::<f32>(prelude, ty))
                    }
                    None => (piece.inputs[InputId::SOURCE].data_type, point.code(InputId::SOURCE)),
                };
                for &Accumulator { reduction, distance } in &reduce.accumulators {
                    let result = result_of_one(reduction, ty, code);
                    // SAFETY: the caller promises that other threads access the accumulator only
                    // atomically.
                    unsafe {
                        accumulate(reduction, memory, point.offset_in(dst) + distance, result)
                    };
                }
                continue;
            }
        };
        // SAFETY: the caller promises that no other thread accesses the element.
        unsafe { memory.write(dst.data_type.bits(), point.offset_in(dst), code) };
    }
}

impl Point<'_> {
    fn offset_in(&self, operand: &Operand) -> i64 {
        operand.mapping.offset(self.coordinates) + operand.mapping.looked_up_offset(self.integers)
    }

    fn code(&self, input: InputId) -> u64 {
        let operand = &self.piece.inputs[input];
        // SAFETY: no other thread stores to a `Point`'s elements.
        unsafe { self.args.read(operand, self.offset_in(operand)) }
    }

    /// The code of its element in the destination.
    fn map(&self, program: &Program) -> u64 {
        match program {
            Program::Copy => self.code(InputId::SOURCE),
            Program::Integer => {
                let from = self.piece.inputs[InputId::SOURCE].data_type;
                convert_integer(from, self.piece.dst.data_type, self.code(InputId::SOURCE))
            }
            Program::Float(program) if program.number_type == DataType::F64 => {
                self.compute::<f64>(program, self.piece.dst.data_type)
            }
            Program::Float(program) => self.compute::<f32>(program, self.piece.dst.data_type),
        }
    }

    fn compute<F: Float>(&self, program: &FloatProgram, to: DataType) -> u64 {
        let inputs = Decoding { point: self, to_odd: program.source_to_odd };
        let value: F = evaluate(&program.nodes, self.piece, self.args.scalars, &inputs);
        value.encode(to, program.mode)
    }
}

/// A point's inputs as a program reads them.
struct Decoding<'a> {
    point: &'a Point<'a>,
    to_odd: bool,
}

impl<F: Float> Inputs<F> for Decoding<'_> {
    fn number(&self, input: InputId) -> F {
        let (ty, code) = (self.point.piece.inputs[input].data_type, self.point.code(input));
        F::decode(ty, if self.to_odd { round_integer_to_odd(ty, code) } else { code })
    }

    fn offset(&self, input: InputId) -> u64 {
        self.point.code(input)
    }
}
