//! Computes the inputs that a [`Grouping`] finds, such as a quantize's scales, in stages of their
//! own. That serves engines which cannot hold a whole group at once.

use restride_common::{MemoryDesc, Result};

use super::{Draft, check};
use crate::{
    Accumulator, BufferId, Found, Grouping, InputId, Mapping, Node, Operand, Piece, Program, Stage,
    Work,
};

impl Draft<'_> {
    /// Adds the stages that compute and store every input that `grouping` finds for a piece with
    /// these dims. A fill clears the accumulators, a reduce combines the piece's source into them,
    /// and then one map for each found input computes that input from the accumulators.
    pub(super) fn add_finding(
        &mut self,
        dims: &[usize],
        piece: &Piece,
        grouping: &Grouping,
    ) -> Result<()> {
        let first_found = &piece.inputs[grouping.found[0].input];
        let counts = self.desc(buffer_of(first_found)).dims().to_vec();
        let layout = MemoryDesc::row_major(&counts, grouping.reductions[0].accumulator_type())?;
        let group_count = layout.element_count();

        // The accumulators of all reductions lie one after the other in one buffer.
        let len = group_count * grouping.reductions.len();
        let buffer = self.add_scratch(MemoryDesc::row_major(&[len], layout.data_type())?)?;
        self.add_fill(buffer);
        let distances = (0..).step_by(group_count);
        let accumulators: Vec<Accumulator> = (grouping.reductions.iter().zip(distances))
            .map(|(&reduction, distance)| Accumulator { reduction, distance })
            .collect();

        let mapping = Mapping::grouped(&layout, dims, &group_sizes(piece));
        let (dst, src) =
            (Operand { mapping, ..self.operand(buffer) }, &piece.inputs[InputId::SOURCE]);
        let reduce = self.piece(dims, dst, vec![src.clone()], Work::Reduce(accumulators.clone()));
        self.add_stage(Stage::single(reduce));

        let result_of = |accumulator: &Accumulator| {
            let mapping = Mapping { base: accumulator.distance, ..Mapping::of(&layout) };
            Operand { mapping, ..self.operand(buffer) }
        };
        let reduced: Vec<Operand> = accumulators.iter().map(result_of).collect();
        for found in &grouping.found {
            self.add_stage(Stage::single(self.map_groups(piece, found, &reduced)));
        }
        Ok(())
    }

    /// The piece that computes one found input of the piece `elements`. It has one point for each
    /// of that piece's groups. `reduced` has an operand with the results of each reduction.
    fn map_groups(&self, elements: &Piece, found: &Found, reduced: &[Operand]) -> Piece {
        let Program::Float(mut program) = found.program.clone() else {
            unreachable!("only a float program can read a reduction")
        };
        let dst = buffer_of(&elements.inputs[found.input]);
        let (counts, mut inputs) = (self.desc(dst).dims(), Vec::new());
        for node in &mut program.nodes {
            let operand = match *node {
                Node::Reduced(reduction) => reduced[reduction].clone(),
                Node::Input(input) => {
                    let buffer = buffer_of(&elements.inputs[input]);
                    let groups = check::broadcast_groups(self.desc(buffer));
                    self.grouped_operand(buffer, counts, &groups)
                }
                _ => continue,
            };
            *node = Node::Input(InputId::push(&mut inputs, operand));
        }
        let work = Work::map(Program::Float(program));
        Piece {
            scalars: elements.scalars.clone(),
            ..self.piece(counts, self.operand(dst), inputs, work)
        }
    }
}

fn buffer_of(operand: &Operand) -> BufferId {
    operand.buffer().expect("what a group's program reads and finds is in buffers")
}

/// The size on each dim of the groups of a piece that has a grouping.
pub(super) fn group_sizes(piece: &Piece) -> Vec<usize> {
    let sizes = piece.group_sizes().expect("the piece has a grouping");
    sizes.into_iter().map(|size| size as usize).collect()
}
