//! Recognizes the programs that a recode can run: a plain cast, a quantize and a dequantize.

use restride_common::DataType;
use restride_cpu_kernels::convert::recode::{Formula, Parameters, Scaling};
use restride_cpu_kernels::{Pair, Simd};
use restride_plan::{BinaryFn, FloatProgram, InputId, Node, NodeId, Piece, Program};

use crate::schedule::steps::program::is_parameter;

/// The *terms* of a program are what a recode needs to know of it: how it scales, and where its
/// scale and its zero point come from.
pub(crate) struct Terms<'a> {
    pub(super) program: &'a FloatProgram,
    pub(super) scaling: Scaling,
    /// The nodes that give the scale and the zero point.
    pub(super) nodes: Parameters<Option<NodeId>>,
}

impl<'a> Terms<'a> {
    /// The terms of `program`, which belongs to `piece`. None unless a recode can run that program
    /// between these types.
    pub(crate) fn of(
        simd: Simd,
        piece: &Piece,
        program: &'a Program,
        types: Pair<DataType>,
    ) -> Option<Self> {
        let Program::Float(program) = program else { return None };
        let rounds_as_usual = !program.mode.toward_zero || types.to.is_float();
        if program.number_type != DataType::F32 || !rounds_as_usual || !Formula::exists(simd, types)
        {
            return None;
        }
        // The operations are matched from the program's result backward, until only the source
        // should be left.
        let mut rest = program.result();
        let mut take = |function: BinaryFn| match program.nodes[rest] {
            Node::Binary(own, x, y)
                if own == function && is_parameter(piece, &program.nodes, y) =>
            {
                rest = x;
                Some(y)
            }
            _ => None,
        };
        let added = if types.to.is_float() { None } else { take(BinaryFn::Add) };
        let (scaling, scale) = match take(BinaryFn::Mul) {
            Some(factor) => (Scaling::Times, Some(factor)),
            None => take(BinaryFn::Div)
                .map_or((Scaling::None, None), |divisor| (Scaling::Over, Some(divisor))),
        };
        let subtracted = if types.from.is_float() { None } else { take(BinaryFn::Sub) };
        let nodes = Parameters { scale, zero_point: added.or(subtracted) };
        (program.nodes[rest] == Node::Input(InputId::SOURCE)).then_some(Self {
            program,
            scaling,
            nodes,
        })
    }
}
