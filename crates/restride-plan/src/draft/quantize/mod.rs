//! The stages of a quantize, which is a reorder that finds its destination's scales and zero
//! points.
//!
//! A quantize *finds* a value when it computes that value from the source and stores it, instead of
//! reading it from the caller. The *parameters* of a group are its scale and its zero point. A
//! *global scale* is one more factor, which all groups share.

mod rules;

use std::sync::Arc;

use restride_common::convert::Mode;
use restride_common::{Attributes, DataType, MemoryDesc, Result, Role, Scheme};

use self::rules::{Rules, SIZE};
use super::elements::Ends;
use super::formula::Formula;
use super::groups::group_sizes;
use super::{Draft, check, pad};
use crate::{
    BufferId, FloatProgram, Found, Grouping, InputId, Node, Piece, PieceScalarId, Program,
    Reduction, ScalarId, Stage, Work,
};

impl<'a> Draft<'a> {
    /// The two ways to quantize. The first finds each group's parameters in the stage that writes
    /// the codes, so it reads the source once. The second finds them in a pass of their own.
    pub(super) fn quantize(mut self, scheme: &Scheme) -> Result<Vec<Self>> {
        let mut attributes = Attributes::default();
        attributes.dst_scale = Some(scheme.scale.clone());
        attributes.dst_global_scale = scheme.global_scale.clone();
        attributes.dst_zero_point = scheme.zero_point.clone();
        attributes.rounding = scheme.rounding;
        let mut piece = self.reorder(&attributes)?;
        let (src, dst) = (self.desc(self.src(0)).clone(), piece.dst.data_type);
        let rules = Rules::new(src.data_type(), dst, scheme)?;
        for arg in &mut self.plan.buffers[2..] {
            check::destination(&arg.role.name(self.plan.operation), &arg.desc)?;
            arg.is_written = true;
        }
        if src.is_empty() {
            return Ok(vec![self]);
        }

        let grouping = self.grouping(&piece, &rules);
        if let Some(global) = self.input_with(&piece, Role::DstGlobalScale) {
            // Every group's scale depends on the global scale, so both plans find that first, in
            // stages of its own.
            let found = vec![found(global, rules.global_scale(Node::Reduced(SIZE)))];
            let whole = Grouping { reductions: vec![Reduction::LargestMagnitude], found };
            self.add_finding(src.dims(), &with_grouping(&piece, &whole), &whole)?;
        }
        let placings = self.find_in_scratch(src.dims(), &mut piece, &grouping)?;
        let fused_piece = with_grouping(&piece, &grouping);

        let (mut fused, mut apart) = (self.clone(), self);
        apart.add_finding(src.dims(), &fused_piece, &grouping)?;
        apart.add_stage(Stage::single(piece));
        fused.add_stage(Stage::single(fused_piece));
        for placing in placings {
            fused.add_stage(Stage::single(placing.clone()));
            apart.add_stage(Stage::single(placing));
        }
        Ok(vec![fused, apart])
    }

    /// The input of a piece that is the argument with this role.
    fn input_with(&self, piece: &Piece, role: Role) -> Option<InputId> {
        let buffer = self.plan.buffer(role)?;
        piece.inputs.iter().position(|input| input.buffer() == Some(buffer)).map(InputId::new)
    }

    /// The grouping by which the piece that writes the codes finds its scales. It finds the zero
    /// points too, unless the scheme has none or gives their value.
    fn grouping(&self, piece: &Piece, rules: &Rules) -> Grouping {
        let is_global = |&scalar: &ScalarId| self.plan.scalars[scalar].role == Role::DstGlobalScale;
        let global_value = piece.scalars.iter().position(is_global).map(PieceScalarId::new);
        let global_input = self.input_with(piece, Role::DstGlobalScale);
        let global = global_input.map(Node::Input).or(global_value.map(Node::Scalar));
        let scale = self.input_with(piece, Role::DstScale(0)).expect("a quantize finds scales");
        let mut all = vec![found(scale, rules.scale(global))];
        if let Some(zero_point) = self.input_with(piece, Role::DstZeroPoint) {
            all.push(found(zero_point, rules.zero_point(Node::Input(scale))));
        }
        Grouping { reductions: rules.reductions.to_vec(), found: all }
    }

    /// Redirects the parameters that cannot be stored directly to scratch buffers, and gives the
    /// pieces that then copy them from there to the caller's buffers.
    ///
    /// A piece stores what it finds as whole bytes, and writes no padding for it. So this is needed
    /// for parameters of 4 bits, and for those whose layout has padding.
    fn find_in_scratch(
        &mut self,
        dims: &[usize],
        piece: &mut Piece,
        grouping: &Grouping,
    ) -> Result<Vec<Piece>> {
        let sizes = group_sizes(&with_grouping(piece, grouping));
        let mut placings = Vec::new();
        for found in &grouping.found {
            let place: BufferId = piece.inputs[found.input].buffer().expect("it is an argument");
            let desc = self.desc(place).clone();
            let is_narrow = desc.data_type().bits() < 8;
            if !is_narrow && desc.dims() == desc.padded_dims() {
                continue;
            }
            let ty = if is_narrow { DataType::S8 } else { desc.data_type() };
            let scratch = self.add_scratch(MemoryDesc::row_major(desc.dims(), ty)?)?;
            piece.inputs[found.input] = self.grouped_operand(scratch, dims, &sizes);
            let ends = Ends { part: 0, src: scratch, dst: place };
            let mut placing = self.map_elements(ends, desc.dims(), &Attributes::default())?;
            pad(&mut placing, &desc);
            placings.push(placing);
        }
        Ok(placings)
    }
}

fn found(input: InputId, formula: Formula) -> Found {
    let program = FloatProgram {
        number_type: DataType::F32,
        source_to_odd: false,
        nodes: formula.nodes,
        mode: Mode::default(),
    };
    Found { input, program: Program::Float(program) }
}

/// A copy of a map's piece that finds the grouping's inputs instead of reading them.
fn with_grouping(piece: &Piece, grouping: &Grouping) -> Piece {
    let program = piece.work.program().expect("a reorder is a map").clone();
    Piece {
        work: Arc::new(Work::Map { program, grouping: Some(grouping.clone()) }),
        ..piece.clone()
    }
}
