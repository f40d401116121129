//! Computes the inputs that a [`Grouping`] finds, such as a quantize's scales, in stages of their
//! own. That serves engines which cannot hold a whole group at once.

use restride_common::{MemoryDesc, Result};

use super::Draft;
use super::check::WHOLE_DIM;
use crate::{
    Accumulator, BufferId, Found, Grouping, InputId, Mapping, Node, Operand, Piece, Program,
    Reduce, Side, Stage, Work,
};

/// The moved dims, cut into groups.
#[derive(Clone, Copy)]
pub(super) struct Groups<'a> {
    pub(super) dims: &'a [usize],
    /// The size of a group on each dim, or [`WHOLE_DIM`].
    pub(super) sizes: &'a [usize],
}

impl Groups<'_> {
    /// How many groups there are along each dim.
    pub(super) fn counts(self) -> Vec<usize> {
        self.dims.iter().zip(self.sizes).map(|(size, &group)| size.div_ceil(group)).collect()
    }
}

impl Draft<'_> {
    /// Adds the stages that compute and store every input that `grouping` finds for a piece. A fill
    /// clears the accumulators, a reduce combines the piece's source into them, and then one map for
    /// each found input computes that input from the accumulators.
    pub(super) fn add_finding(
        &mut self,
        groups: Groups<'_>,
        piece: &Piece,
        grouping: &Grouping,
    ) -> Result<()> {
        // The accumulators of one group's reductions lie side by side.
        let (counts, per_group) = (groups.counts(), grouping.reductions.len());
        let dense = MemoryDesc::row_major(&counts, grouping.reductions[0].accumulator_type())?;
        let strides: Vec<isize> =
            dense.strides().iter().map(|stride| stride * per_group as isize).collect();
        let layout = MemoryDesc::with_strides(&counts, dense.data_type(), &strides, 0)?;
        let len = dense.element_count() * per_group;
        let buffer = self.add_scratch(MemoryDesc::row_major(&[len], dense.data_type())?)?;
        self.add_fill(buffer);
        let accumulators: Vec<Accumulator> = (grouping.reductions.iter().zip(0..))
            .map(|(&reduction, distance)| Accumulator { reduction, distance })
            .collect();
        let result_at = |base| {
            let mapping = Mapping { base, ..Mapping::of(&layout, self.varying_dim()) };
            Operand { mapping, ..self.operand(buffer) }
        };
        let reduced: Vec<Operand> =
            accumulators.iter().map(|own| result_at(own.distance)).collect();

        // The post-ops' tensors follow the source among the inputs, and the parameters come after them.
        let read =
            grouping.prelude.iter().flat_map(|prelude| &prelude.nodes).filter_map(
                |node| match node {
                    Node::Input(input) => Some(input.index()),
                    _ => None,
                },
            );
        let inputs = piece.inputs[..=read.max().unwrap_or(0)].to_vec();
        let dst = self.grouped(reduced[0].clone(), groups.dims, groups.sizes);
        let work = Work::Reduce(Reduce { prelude: grouping.prelude.clone(), accumulators });
        self.add_stage(self.with_lookups(Stage::single(self.piece(
            groups.dims,
            dst,
            inputs,
            work,
        ))));

        for found in &grouping.found {
            let stage = Stage::single(self.map_groups(&counts, piece, found, &reduced));
            self.add_stage(self.with_lookups_of_groups(stage, groups.sizes));
        }
        Ok(())
    }

    /// The piece that computes one found input of the piece `elements`. It has one point for each
    /// of that piece's groups. `reduced` has an operand with the results of each reduction.
    fn map_groups(
        &self,
        counts: &[usize],
        elements: &Piece,
        found: &Found,
        reduced: &[Operand],
    ) -> Piece {
        let Program::Float(mut program) = found.program.clone() else {
            unreachable!("only a float program can read a reduction")
        };
        let mut inputs = Vec::new();
        for node in &mut program.nodes {
            let operand = match *node {
                Node::Reduced(reduction) => reduced[reduction].clone(),
                Node::Input(input) => self.by_group(&elements.inputs[input], counts),
                _ => continue,
            };
            *node = Node::Input(InputId::push(&mut inputs, operand));
        }
        let (dst, work) = (
            self.by_group(&elements.inputs[found.input], counts),
            Work::map(Program::Float(program)),
        );
        Piece { scalars: elements.scalars.clone(), ..self.piece(counts, dst, inputs, work) }
    }

    /// A parameter of the destination's elements, as an operand of a piece with a point for each
    /// group.
    pub(super) fn by_group(&self, parameter: &Operand, counts: &[usize]) -> Operand {
        let buffer: BufferId = parameter.buffer().expect("a group's parameters are in buffers");
        if parameter.mapping.looked_up.is_empty() {
            return self.broadcast_operand(buffer, counts);
        }
        let sizes = self.desc(buffer).dims().iter().zip(&parameter.mapping.axes);
        let groups =
            sizes.map(|(&size, axis)| if size == 1 && !axis.is_looked_up { WHOLE_DIM } else { 1 });
        self.parameter(buffer, counts, &groups.collect::<Vec<_>>(), Side::Destination)
    }
}
