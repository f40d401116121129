//! Runs a conversion: a chunk of its elements at a time, and on each chunk one instruction at a
//! time.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_cpu_kernels::convert::{
    CHUNK, Draw, Float, GRAIN, Gating, Number, Operation, Parameter,
};
use restride_cpu_kernels::moves::Area;
use restride_cpu_kernels::{Simd, element_bytes};
use restride_plan::{Piece, PieceScalarId};

use super::current::CurrentBox;
use super::scalar::{NoInputs, evaluate};
use crate::schedule::steps::{Conversion, Indices, Instruction, Op, Slot, Spread};
use crate::schedule::tiling::Share;

/// Runs a [`Conversion`] on the current box. As it goes, it calls `advance` with the units of work
/// that it has done since the last call.
pub(super) fn run(
    current: &CurrentBox<'_>,
    conversion: &Conversion,
    source: &[u8],
    workspace: &mut [u8],
    advance: &mut dyn FnMut(usize),
) {
    let (args, piece) = (current.args, current.piece(conversion.piece));
    for start in (0..conversion.len).step_by(CHUNK) {
        let len = (conversion.len - start).min(CHUNK).next_multiple_of(GRAIN);
        let chunk = Chunk {
            simd: args.setting.simd,
            piece,
            scalars: args.scalars,
            shares: current.shares,
            source,
            start,
            len,
        };
        let mut execute = |instruction: &Instruction| match conversion.number_type {
            DataType::F32 => chunk.compute::<f32>(instruction, workspace),
            DataType::F64 => chunk.compute::<f64>(instruction, workspace),
            _ => chunk.decode_or_encode::<i64>(instruction, workspace),
        };
        conversion.once.iter().filter(|_| start == 0).for_each(&mut execute);
        for instruction in &conversion.per_chunk {
            execute(instruction);
            advance(instruction.op.work());
        }
    }
}

/// The `len` elements from `start` on, and what their instructions need besides the workspace.
struct Chunk<'a> {
    simd: Simd,
    piece: &'a Piece,
    /// The plan's scalars.
    scalars: &'a [u64],
    shares: &'a [Share],
    source: &'a [u8],
    start: usize,
    len: usize,
}

/// What an instruction can read while it writes its result: the source, and the workspace on both
/// sides of that result.
struct Reader<'a> {
    chunk: &'a Chunk<'a>,
    before_result: &'a [u8],
    after_result: &'a [u8],
    result_bytes: usize,
}

impl<'a> Reader<'a> {
    /// The workspace from an offset on. It ends where the result starts if the offset is before the
    /// result, and else at the end of the workspace.
    fn workspace_from(&self, offset: usize) -> &'a [u8] {
        match offset.checked_sub(self.before_result.len() + self.result_bytes) {
            Some(offset) => &self.after_result[offset..],
            None => &self.before_result[offset..],
        }
    }

    /// The chunk's elements of a slot, and whatever follows them.
    fn bytes_from(&self, slot: Slot) -> &'a [u8] {
        let offset = slot.address.offset + self.chunk.start * slot.advance;
        match slot.address.area {
            Area::Source => &self.chunk.source[offset..],
            Area::Workspace => self.workspace_from(offset),
        }
    }

    fn codes(&self, slot: Slot, ty: DataType) -> &'a [u8] {
        &self.bytes_from(slot)[..self.chunk.len * element_bytes(ty)]
    }

    fn values<T: Pod>(&self, slot: Slot) -> &'a [T] {
        cast_slice(&self.bytes_from(slot)[..self.chunk.len * size_of::<T>()])
    }

    fn parameter<F: Pod>(&self, spread: &'a Spread) -> Parameter<'a, F> {
        spread.in_chunk(self.chunk.start / CHUNK, cast_slice(self.workspace_from(spread.offset)))
    }
}

impl Chunk<'_> {
    /// Splits the workspace into the `bytes` that an instruction writes at `result`, and a reader
    /// for all the rest.
    fn split<'a>(
        &'a self,
        workspace: &'a mut [u8],
        result: Slot,
        bytes: usize,
    ) -> (&'a mut [u8], Reader<'a>) {
        let (before_result, rest) =
            workspace.split_at_mut(result.address.offset + self.start * result.advance);
        let (own, after_result) = rest.split_at_mut(bytes);
        (own, Reader { chunk: self, before_result, after_result, result_bytes: bytes })
    }

    #[inline(always)]
    fn decode_or_encode<N: Number>(
        &self,
        &Instruction { ref op, result }: &Instruction,
        workspace: &mut [u8],
    ) {
        match *op {
            Op::Decode(ty, codes) => {
                let (values, reader) = self.split(workspace, result, self.len * size_of::<N>());
                N::decode_all(self.simd, ty, reader.codes(codes, ty), cast_slice_mut(values));
            }
            Op::Encode(ty, mode, values) => {
                let (codes, reader) = self.split(workspace, result, self.len * element_bytes(ty));
                N::encode_all(self.simd, ty, mode, reader.values(values), codes);
            }
            _ => unreachable!("integers have no arithmetic"),
        }
    }

    #[inline(always)]
    fn compute<F: Float>(&self, instruction: &Instruction, workspace: &mut [u8]) {
        let beyond = match &instruction.op {
            Op::Decode(..) | Op::Encode(..) => {
                return self.decode_or_encode::<F>(instruction, workspace);
            }
            Op::Draw(indices, seed) => {
                return self.draw(indices, *seed, instruction.result, workspace);
            }
            Op::Spread(_) | Op::WithParameter(..) => GRAIN,
            _ => 0,
        };
        let (results, reader) =
            self.split(workspace, instruction.result, (self.len + beyond) * size_of::<F>());
        let (results, values) = (cast_slice_mut::<u8, F>(results), |slot| reader.values::<F>(slot));
        let operation = match instruction.op {
            Op::Fill(ref nodes) => {
                Operation::Fill(evaluate(nodes, self.piece, self.scalars, &NoInputs))
            }
            Op::Spread(ref spread) => Operation::Spread(reader.parameter(spread)),
            Op::WithParameter(function, x, ref spread) => Operation::WithParameter(
                function,
                cast_slice(reader.bytes_from(x)),
                reader.parameter(spread),
            ),
            Op::Unary(function, x) => Operation::Unary(function, values(x)),
            Op::Binary(function, operands) => Operation::Binary(function, operands.map(values)),
            Op::Select(test, operands) => Operation::Select(test, operands.map(values)),
            Op::DecodeToOdd(ty, codes) => {
                return F::decode_all_to_odd(self.simd, ty, reader.codes(codes, ty), results);
            }
            Op::Gate { curve, factor, arguments, passing } => {
                let (arguments, passing) =
                    (reader.values(arguments), passing.map(|own| reader.values(own)));
                return Gating {
                    curve,
                    factor,
                    arguments,
                    passing,
                    results: cast_slice_mut(results),
                }
                .compute(self.simd);
            }
            Op::RoundRandomly { values: x, to, words } => {
                Operation::RoundRandomly(to, values(x), reader.values(words))
            }
            Op::Decode(..) | Op::Encode(..) | Op::Draw(..) => unreachable!("they were done above"),
        };
        F::compute(self.simd, operation, results);
    }

    fn draw(&self, indices: &Indices, seed: PieceScalarId, result: Slot, workspace: &mut [u8]) {
        let (words, _) = self.split(workspace, result, self.len * size_of::<u32>());
        let kernel = Draw {
            seed: self.scalars[self.piece.scalars[seed]],
            base: indices.end.first(self.shares) as u64,
            stride: indices.stride as u64,
            runs: &indices.runs[self.start / CHUNK],
            words: cast_slice_mut(words),
        };
        kernel.draw(self.simd);
    }
}
