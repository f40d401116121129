//! Computes the inputs that a [`Grouping`] finds, such as a quantize's scales, in stages of their
//! own. Those stages serve engines that cannot hold a whole group at once.

use restride_common::{DataType, MemoryDesc, Result};

use super::Draft;
use super::check::WHOLE_DIM;
use super::formula::{Formula, less};
use crate::{
    Accumulator, BufferId, FloatProgram, Grouping, InputId, Mapping, Node, Operand, Piece, Program,
    Reduce, Reduction, Side, Stage, Trials, Work,
};

/// The [moved dims](super::indices) of a tensor, and the groups into which they are cut.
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

    /// How many points the largest group has.
    pub(super) fn points_in_one(self) -> usize {
        self.dims.iter().zip(self.sizes).map(|(&size, &group)| size.min(group)).product()
    }
}

/// The piece whose inputs are being found, and the results of earlier stages that its programs
/// read.
struct Finding<'a> {
    groups: Groups<'a>,
    piece: &'a Piece,
    /// The results of each reduction, as an operand with an element for each group.
    reduced: Vec<Operand>,
    /// The number of each group's winning candidate, once the stages of a search have been added.
    winners: Option<Operand>,
}

impl Draft<'_> {
    /// Adds the stages that compute and store every input that `grouping` finds for a piece. A fill
    /// clears the accumulators, a reduce combines the piece's source into them, and then one map
    /// for each found input computes that input from the accumulators.
    pub(super) fn add_finding(
        &mut self,
        groups: Groups<'_>,
        piece: &Piece,
        grouping: &Grouping,
    ) -> Result<()> {
        // The reduce needs only the source and the post-ops' tensors, which the prelude reads.
        // Those come first among the piece's inputs, so the parameters after them are cut off.
        let read = grouping.prelude.iter().flat_map(|prelude| &prelude.nodes);
        let read = read.filter_map(|node| match node {
            Node::Input(input) => Some(input.index()),
            _ => None,
        });
        let inputs = piece.inputs[..=read.max().unwrap_or(0)].to_vec();
        let (prelude, reductions) = (grouping.prelude.clone(), &grouping.reductions);
        let reduced = self.add_reductions(groups, inputs, prelude, reductions)?;

        let mut finding = Finding { groups, piece, reduced, winners: None };
        if let Some(trials) = &grouping.trials {
            finding.winners = Some(self.add_trials(&finding, grouping, trials)?);
        }
        for found in &grouping.found {
            self.add_found(&finding, found.input, found.program.clone());
        }
        Ok(())
    }

    /// Adds the stages that reduce each group of the first input. For each reduction, it gives an
    /// operand that holds the results.
    pub(super) fn add_reductions(
        &mut self,
        groups: Groups<'_>,
        inputs: Vec<Operand>,
        prelude: Option<FloatProgram>,
        reductions: &[Reduction],
    ) -> Result<Vec<Operand>> {
        let results =
            self.add_accumulators(groups, reductions.len(), reductions[0].accumulator_type())?;
        let accumulators = reductions.iter().zip(0..);
        let accumulators =
            accumulators.map(|(&reduction, distance)| Accumulator { reduction, distance });
        let dst = self.grouped(results[0].clone(), groups.dims, groups.sizes);
        let work = Work::Reduce(Reduce { prelude, accumulators: accumulators.collect() });
        let stage = Stage::single(self.piece(groups.dims, dst, inputs, work));
        self.add_stage(self.with_lookups(stage));
        Ok(results)
    }

    /// Adds a scratch buffer with `count` accumulators side by side for each group, and the stage
    /// that clears it. It gives `count` operands, of which the `n`th holds the `n`th accumulator of
    /// every group.
    fn add_accumulators(
        &mut self,
        groups: Groups<'_>,
        count: usize,
        data_type: DataType,
    ) -> Result<Vec<Operand>> {
        let dense = MemoryDesc::row_major(&groups.counts(), data_type)?;
        let strides: Vec<isize> =
            dense.strides().iter().map(|stride| stride * count as isize).collect();
        let layout = MemoryDesc::with_strides(dense.dims(), data_type, &strides, 0)?;
        let buffer =
            self.add_scratch(MemoryDesc::row_major(&[dense.element_count() * count], data_type)?)?;
        self.add_fill(buffer);
        let accumulator = |base| {
            let mapping = Mapping { base, ..Mapping::of(&layout, self.varying_dim()) };
            Operand { mapping, ..self.operand(buffer) }
        };
        Ok((0..count as i64).map(accumulator).collect())
    }

    /// Adds the stages of a search, and gives an operand with the number of each group's winning
    /// candidate. The candidates are tried in turn: their found inputs are stored in the buffers
    /// that will hold the winner's in the end, and a reduce sums the errors that they give.
    fn add_trials(
        &mut self,
        finding: &Finding<'_>,
        grouping: &Grouping,
        trials: &Trials,
    ) -> Result<Operand> {
        let Finding { groups, piece, .. } = *finding;
        let sums = self.add_accumulators(groups, trials.candidates, DataType::S32)?;
        let mut error = trials.error.clone();
        let mut inputs = piece.inputs.clone();
        for node in &mut error.nodes {
            if let Node::Reduced(reduction) = *node {
                let results = finding.reduced[reduction].clone();
                let results = self.grouped(results, groups.dims, groups.sizes);
                *node = Node::Input(InputId::push(&mut inputs, results));
            }
        }
        for (candidate, own) in sums.iter().enumerate() {
            for found in &grouping.found {
                self.add_found(finding, found.input, found.program.for_candidate(candidate));
            }
            let sum = Accumulator { reduction: Reduction::Sum { factor: 1 }, distance: 0 };
            let work =
                Work::Reduce(Reduce { prelude: Some(error.clone()), accumulators: vec![sum] });
            let dst = self.grouped(own.clone(), groups.dims, groups.sizes);
            let summing = self.piece(groups.dims, dst, inputs.clone(), work);
            self.add_stage(Stage::single(Piece { scalars: piece.scalars.clone(), ..summing }));
        }

        let winners = self.add_scratch(MemoryDesc::row_major(&groups.counts(), DataType::F32)?)?;
        let work = Work::map(Program::Float(first_of_the_least(sums.len())));
        self.add_stage(Stage::single(self.piece(
            &groups.counts(),
            self.operand(winners),
            sums,
            work,
        )));
        Ok(self.operand(winners))
    }

    /// Adds the stage that computes one found input. It has a point for each group.
    fn add_found(&mut self, finding: &Finding<'_>, input: InputId, mut program: FloatProgram) {
        let Finding { groups, piece, .. } = *finding;
        let (counts, mut inputs) = (groups.counts(), Vec::new());
        for node in &mut program.nodes {
            let operand = match *node {
                Node::Reduced(reduction) => finding.reduced[reduction].clone(),
                Node::Candidate => finding.winners.clone().expect("the search has ended"),
                Node::Input(input) => self.by_group(&piece.inputs[input], &counts),
                _ => continue,
            };
            *node = Node::Input(InputId::push(&mut inputs, operand));
        }
        let dst = self.by_group(&piece.inputs[input], &counts);
        let by_group = self.piece(&counts, dst, inputs, Work::map(Program::Float(program)));
        let stage = Stage::single(Piece { scalars: piece.scalars.clone(), ..by_group });
        self.add_stage(self.with_lookups_of_groups(stage, groups.sizes));
    }

    /// Makes a parameter's operand for a piece that has one point for each group. `parameter` is
    /// its operand in the piece that has one point for each of the destination's elements. `counts`
    /// says how many groups there are along each dim.
    pub(super) fn by_group(&self, parameter: &Operand, counts: &[usize]) -> Operand {
        let buffer: BufferId = parameter.buffer().expect("a group's parameters are in buffers");
        if parameter.mapping.looked_up.is_empty() {
            return self.broadcast_operand(buffer, counts);
        }
        let sizes = self.desc(buffer).dims().iter().zip(&parameter.mapping.axes);
        let group_sizes =
            sizes.map(|(&size, axis)| if size == 1 && !axis.is_looked_up { WHOLE_DIM } else { 1 });
        self.parameter(buffer, counts, &group_sizes.collect::<Vec<_>>(), Side::Destination)
    }
}

/// The program that compares `count` inputs, and gives the number of the least one. In a tie, the
/// first one wins.
fn first_of_the_least(count: usize) -> FloatProgram {
    let mut formula = Formula::default();
    let (mut least, mut winner) = (formula.push(Node::Input(InputId::SOURCE)), formula.constant(0));
    for input in InputId::all(count).skip(1) {
        let (own, number) =
            (formula.push(Node::Input(input)), formula.constant(input.index() as f64));
        let is_less = less(own, least);
        least = formula.select(is_less, own, least);
        winner = formula.select(is_less, number, winner);
    }
    formula.into_program()
}
