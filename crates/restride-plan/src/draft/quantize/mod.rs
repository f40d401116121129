//! The stages of a quantize, which is a reorder that finds its destination's scales and zero
//! points.
//!
//! A quantize *finds* a value when it computes that value from the source and stores it, instead of
//! reading it from the caller. Its modules share these words:
//!
//! - The *scheme* is the caller's description of the quantize, a [`Scheme`].
//! - The *codes* are the destination's elements.
//! - The *parameters* of a group are its scale and its zero point. A *global scale* is one more
//!   factor, which many groups share.
//! - A group's *amplitude* is the largest magnitude of its elements. If zero points are found, it
//!   is instead half the width of the least range that holds all the elements and 0.
//! - The *limit* is the number that the amplitude should become when it is divided by the scale,
//!   such as 127.5 for s8.
//! - The *plain formula* is the one that [`Scheme`] documents: in essence, the scale is the
//!   amplitude divided by the limit. A *search* tries other scales beside that one.

mod candidates;
mod multiples;
mod rules;
mod search;

use std::sync::Arc;

use restride_common::grid::Grid;
use restride_common::{DataType, Error, ErrorKind, MemoryDesc, Result, Role, Scheme};

use self::multiples::Lattices;
use self::rules::{LARGEST, Rules};
use super::check::{self, WHOLE_DIM};
use super::formula::Formula;
use super::groups::Groups;
use super::{Draft, pad};
use crate::{
    BufferId, FloatProgram, Found, Grouping, InputId, Node, NodeId, Piece, PieceScalarId, Program,
    Reduction, ScalarId, Side, Stage, Timing, Work,
};

/// The nodes with which a program reads the parameters of its point's group.
#[derive(Clone, Copy)]
struct Parameters {
    scale: Node,
    global_scale: Option<Node>,
    zero_point: Option<Node>,
}

impl<'a> Draft<'a> {
    /// The drafts for the two ways to quantize. The first finds each group's parameters in the
    /// stage that writes the codes, so it needs no separate pass over the source for them. The
    /// second finds them in earlier stages of their own. If a global scale is to be found, both
    /// drafts find it beforehand, in a further pass over the source. The first draft is left out if
    /// the points of a group can look up different integers.
    pub(super) fn quantize(mut self, scheme: &Scheme) -> Result<Vec<Self>> {
        let mut piece = self.reorder(&scheme.attributes())?;
        let dims = self.moved_dims(self.desc(self.src(0)).dims(), Side::Source);
        let sizes = self.group_sizes(scheme, dims.len())?;
        let groups = Groups { dims: &dims, sizes: &sizes };
        let (from, to) = (piece.inputs[InputId::SOURCE].data_type, piece.dst.data_type);
        let rules = Rules::new(from, to, scheme, groups)?;
        self.check_count_within(&sizes)?;
        self.mark_found_as_written(scheme)?;
        self.check_search(scheme, groups)?;
        let importance = self.add_importance(scheme, &dims)?;
        let lattices = self.add_lattices(scheme, groups, &mut piece)?;
        if dims.contains(&0) {
            self.zero_found();
            return Ok(vec![self]);
        }

        if scheme.code_bits.is_some() {
            let Grid { least, greatest, .. } = rules.codes;
            let clamp = |formula: &mut Formula, code| _ = formula.clamp(code, least, greatest);
            piece.work =
                Arc::new(Work::map(Program::Float(Formula::extend(program_of(&piece), clamp))));
        }
        let (prelude, to_codes) = self.split_at_scale(&piece);
        let mut grouping = self.grouping(&piece, &rules, lattices, prelude.clone());
        if scheme.search.is_some() {
            let importance =
                importance.map(|given| self.add_relative(given, groups)).transpose()?;
            let importance = importance.map(|own| InputId::push(&mut piece.inputs, own));
            let parameters = self.parameters(&piece);
            grouping.trials =
                Some(Box::new(search::trials(&rules, parameters, importance, groups)));
        }
        if let Some(global) =
            self.input_with(&piece, Role::DstGlobalScale).filter(|_| !scheme.global_scale_is_given)
        {
            // Every group's scale depends on the global scale, so both plans find that first, in
            // stages of its own.
            let found = vec![found(global, rules.global_scale(Node::Reduced(LARGEST)))];
            let reductions = vec![Reduction::LargestMagnitude];
            let of_tensor = Grouping { prelude, reductions, found, trials: None };
            let one_group = Groups { dims: &dims, sizes: &vec![WHOLE_DIM; dims.len()] };
            self.add_finding(one_group, &piece, &of_tensor)?;
        }
        let completing = self.complete_parameters(groups, &mut piece, &grouping)?;
        let work = Work::Map { program: to_codes, grouping: Some(grouping.clone()) };
        let fused_piece = Piece { work: Arc::new(work), ..piece.clone() };

        let mut drafts = Vec::new();
        if self.groups_share_lookups(&sizes) {
            drafts.push((self.clone(), fused_piece));
        }
        self.add_finding(groups, &piece, &grouping)?;
        drafts.push((self, piece));
        let finish = |(mut draft, main): (Self, Piece)| {
            draft.add_stage(draft.with_lookups(Stage::single(main)));
            completing.iter().for_each(|stage| draft.add_stage(stage.clone()));
            draft
        };
        Ok(drafts.into_iter().map(finish).collect())
    }

    /// The size of a group on each dim. Along the dim of a destination's index, a group must be one
    /// slice or the whole dim, since the index may send neighbouring slices anywhere.
    fn group_sizes(&self, scheme: &Scheme, rank: usize) -> Result<Vec<usize>> {
        let mut sizes = vec![WHOLE_DIM; rank];
        for &(dim, size) in scheme.scale.as_ref().groups() {
            if size > 1 && self.index(Side::Destination).is_some_and(|index| index.dim == dim) {
                let problem =
                    format!("has groups of {size} on dim {dim}, which the dst index looks up");
                let fix = "give each slice scales of its own, or let them not vary on that dim";
                return Err(Error::new(ErrorKind::InvalidArgument, "dst scale", problem, fix));
            }
            sizes[dim] = size;
        }
        Ok(sizes)
    }

    /// Marks the buffers of the found parameters as written, and checks them as destinations. They
    /// were added as inputs, since a reorder only reads its parameters.
    fn mark_found_as_written(&mut self, scheme: &Scheme) -> Result<()> {
        let global = (!scheme.global_scale_is_given).then_some(Role::DstGlobalScale);
        for role in [Role::DstScale(0), Role::DstZeroPoint].into_iter().chain(global) {
            let Some(buffer) = self.plan.buffer(role) else { continue };
            check::destination(&self.name(role), self.desc(buffer))?;
            self.check_whole_bytes(buffer)?;
            self.plan.buffers[buffer].is_written = true;
        }
        Ok(())
    }

    /// Adds the fills that zero the found parameters of an empty tensor, since its groups have no
    /// elements to compute them from.
    fn zero_found(&mut self) {
        for buffer in BufferId::all(self.plan.buffers.len()) {
            let is_found = self.plan.buffers[buffer].is_written && buffer != self.dst(0);
            if is_found && !self.leaves_slices_alone() {
                self.add_fill(buffer);
            }
        }
    }

    /// Cuts the program that writes the codes in two, just before the node that reads the scale.
    /// The first program has the post-ops, and is `None` if there are none. The second turns their
    /// results into codes.
    fn split_at_scale(&self, piece: &Piece) -> (Option<FloatProgram>, Program) {
        let program = program_of(piece);
        let scale = self.input_with(piece, Role::DstScale(0)).map(Node::Input);
        let before = program.nodes.iter().take_while(|&&node| Some(node) != scale).count();
        let [post_ops, rest] = program.split_after(NodeId::new(before - 1));
        ((before > 1).then_some(post_ops), Program::Float(rest))
    }

    /// The input of a piece that is the argument with this role.
    fn input_with(&self, piece: &Piece, role: Role) -> Option<InputId> {
        let buffer = self.plan.buffer(role)?;
        piece.inputs.iter().position(|input| input.buffer() == Some(buffer)).map(InputId::new)
    }

    /// The nodes that read the destination's parameters in the piece that writes the codes.
    fn parameters(&self, piece: &Piece) -> Parameters {
        let node_of = |role: Role| {
            let has_role = |&scalar: &ScalarId| self.plan.scalars[scalar].role == role;
            let value = piece.scalars.iter().position(has_role).map(PieceScalarId::new);
            self.input_with(piece, role).map(Node::Input).or(value.map(Node::Scalar))
        };
        Parameters {
            scale: node_of(Role::DstScale(0)).expect("a quantize finds scales"),
            global_scale: node_of(Role::DstGlobalScale),
            zero_point: node_of(Role::DstZeroPoint),
        }
    }

    /// The grouping by which the piece that writes the codes finds its scales. It finds the zero
    /// points too, unless the scheme has none or gives their value.
    fn grouping(
        &self,
        piece: &Piece,
        rules: &Rules,
        lattices: Lattices,
        prelude: Option<FloatProgram>,
    ) -> Grouping {
        let scale = self.input_with(piece, Role::DstScale(0)).expect("a quantize finds scales");
        let mut all =
            vec![found(scale, rules.scale(self.parameters(piece).global_scale, lattices.scales))];
        if let Some(zero_point) = self.input_with(piece, Role::DstZeroPoint) {
            all.push(found(
                zero_point,
                rules.zero_point(Node::Input(scale), lattices.group_offsets),
            ));
        }
        Grouping { prelude, reductions: rules.reductions.to_vec(), found: all, trials: None }
    }

    /// The stages that finish writing the parameters which `piece` finds. They are to follow the
    /// stage that writes the codes.
    ///
    /// A piece can store a found parameter only in whole bytes, and does not write the padding of
    /// the parameter's tensor. So for a parameter of 8 bits or more, fills write that padding, in
    /// the same phase as the codes. A parameter of 4 bits is redirected to a scratch buffer, and a
    /// later stage copies it from there and writes its padding.
    fn complete_parameters(
        &mut self,
        groups: Groups<'_>,
        piece: &mut Piece,
        grouping: &Grouping,
    ) -> Result<Vec<Stage>> {
        let (counts, mut stages) = (groups.counts(), Vec::new());
        for found in &grouping.found {
            let place = self.by_group(&piece.inputs[found.input], &counts);
            let buffer = place.buffer().expect("it is an argument");
            let desc = self.desc(buffer).clone();
            // `by_group` drops the digits of each dim that has a single group. Such a dim may still
            // have padding, so the operand is made again with all its digits.
            let place = if place.mapping.looked_up.is_empty() {
                self.operand(buffer)
            } else {
                self.tensor(buffer, Side::Destination)
            };
            let mut of_parameter = self.piece(&counts, place, Vec::new(), Work::Fill);
            pad(&mut of_parameter, &desc);
            if desc.data_type().bits() >= 8 {
                stages.extend(self.padding_fills(&of_parameter, groups));
                continue;
            }
            let scratch = self.add_scratch(MemoryDesc::row_major(&counts, DataType::S8)?)?;
            piece.inputs[found.input] = self.grouped_operand(scratch, groups.dims, groups.sizes);
            of_parameter.inputs.push(self.operand(scratch));
            of_parameter.work = Arc::new(Work::map(Program::Integer));
            stages.push(self.with_lookups_of_groups(Stage::single(of_parameter), groups.sizes));
        }
        Ok(stages)
    }

    /// The stages that zero a parameter's padding, one for each dim that is not looked up.
    /// `of_parameter` is a fill of the parameter's entire tensor. The stage of a dim without
    /// padding has no points, so [`Self::add_stage`] drops it.
    fn padding_fills(&self, of_parameter: &Piece, groups: Groups<'_>) -> Vec<Stage> {
        let (mut rest, mut stages) = (of_parameter.clone(), Vec::new());
        let looked_up = of_parameter.dst.mapping.axes.iter().position(|axis| axis.is_looked_up);
        for dim in (0..of_parameter.spans.len()).filter(|&dim| Some(dim) != looked_up) {
            let (mut piece, span) = (rest.clone(), of_parameter.spans[dim]);
            piece.dst.mapping.axes[dim].shift += span.end;
            piece.spans[dim].end = span.padded_end - span.end;
            piece.spans[dim].padded_end = piece.spans[dim].end;
            rest.spans[dim].padded_end = span.end;
            let stage = Stage { timing: Timing::Independent, ..Stage::single(piece) };
            stages.push(if looked_up.is_some() {
                self.with_lookups_of_padding(stage, groups.sizes, dim)
            } else {
                stage
            });
        }
        stages
    }
}

fn found(input: InputId, formula: Formula) -> Found {
    Found { input, program: formula.into_program() }
}

/// The program of the piece that writes the codes.
fn program_of(piece: &Piece) -> &FloatProgram {
    match piece.work.program() {
        Some(Program::Float(program)) => program,
        _ => unreachable!("a scale is applied in floating point"),
    }
}
