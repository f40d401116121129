//! The steps of a search. For each candidate, conversions first compute what is the same for a
//! whole group, such as its scale. One more step then sums each group's errors. A group's *winner*
//! is the candidate with the least sum so far.

use restride_common::DataType::{F32, U32};
use restride_common::grid::Grid;
use restride_cpu_kernels::convert::BLOCK;
use restride_plan::{FloatProgram, Grouping, InputId, Node, Program, Trials};

use super::fold::folded;
use super::program::{self, Readable};
use super::{Cell, REDUCED_PER_UNIT, Step, Steps};
use crate::schedule::image::{Image, Spacing};
use crate::schedule::nest::Few;

/// Sums each group's errors under one candidate, and makes that candidate the winner of each group
/// for which no earlier one was as good.
#[derive(Clone, Debug)]
pub(crate) struct Trying {
    pub(crate) candidate: usize,
    pub(crate) grid: Grid,
    pub(crate) most_error: f32,
    /// The sizes of the cell's own loops.
    pub(crate) own_sizes: Few<usize>,
    /// How many elements a full box has.
    points: usize,
    /// The source's elements as f32s. All images of a trial are in the workspace.
    pub(crate) values: Image,
    pub(crate) importance: Option<Image>,
    /// The three values of [`Trials::of_group`]. These images, `sums`, `least_sums` and `winners`
    /// all have the same layout, with one element for each group.
    pub(crate) of_groups: [Image; 3],
    /// `sums`, `least_sums` and `winners` lie in this order, after all other images of the trial.
    pub(crate) sums: Image,
    pub(crate) least_sums: Image,
    pub(crate) winners: Image,
}

impl Trying {
    pub(crate) fn work(&self) -> usize {
        4 * self.points.div_ceil(REDUCED_PER_UNIT)
    }
}

/// A cell, and the same cell with one point for each of its groups.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub(super) points: &'a Cell<'a>,
    pub(super) groups: &'a Cell<'a>,
}

impl Steps {
    /// Adds the steps of all candidates, and gives the image of the winners. Meanwhile, the images
    /// of the found inputs hold the scales and zero points of the candidate that is being tried.
    pub(super) fn add_trials(
        &mut self,
        Cells { points, groups }: Cells<'_>,
        grouping: &Grouping,
        trials: &Trials,
        readable: Readable<'_>,
    ) -> Image {
        let inputs = readable.inputs;
        let layout = &inputs[grouping.found[0].input];
        let of_points = layout_of_points(points, &inputs[InputId::SOURCE], layout);
        let mut step = Trying {
            candidate: 0,
            grid: trials.codes,
            most_error: trials.most_error as f32,
            own_sizes: points.own_sizes(),
            points: points.loops.sizes().product(),
            values: self.decoded(points, trials, &inputs[InputId::SOURCE], &of_points),
            importance: (trials.importance)
                .map(|input| self.rearranged(points, &inputs[input], &of_points)),
            of_groups: [F32; 3].map(|ty| self.reserve_like(layout, ty)),
            sums: self.reserve_like(layout, U32),
            least_sums: self.reserve_like(layout, F32),
            winners: self.reserve_like(layout, F32),
        };
        let run = |steps: &mut Self, program: &FloatProgram, results: &Image| {
            let program = Program::Float(program.clone());
            steps
                .with_temporaries(|steps| program::add(steps, groups, &program, readable, results));
        };
        // Neighbouring candidates may differ in their zero points alone, so a program runs again
        // only if it, or an input that it reads, has changed.
        let mut last_programs = vec![None; grouping.found.len()];
        for candidate in 0..trials.candidates {
            let mut changed: Vec<Node> = Vec::new();
            let reads_any = |program: &FloatProgram, inputs: &[Node]| {
                program.nodes.iter().any(|node| inputs.contains(node))
            };
            for (found, last) in grouping.found.iter().zip(&mut last_programs) {
                let program = folded(&found.program.for_candidate(candidate));
                if last.as_ref() != Some(&program) || reads_any(&program, &changed) {
                    run(self, &program, &inputs[found.input]);
                    changed.push(Node::Input(found.input));
                }
                *last = Some(program);
            }
            for (program, results) in trials.of_group.iter().zip(&step.of_groups) {
                if candidate == 0 || reads_any(program, &changed) {
                    run(self, program, results);
                }
            }
            step.candidate = candidate;
            self.list.push(Step::Try(Box::new(step.clone())));
        }
        step.winners
    }

    /// Adds the steps that give each point its source's element as an f32.
    fn decoded(&mut self, cell: &Cell<'_>, trials: &Trials, src: &Image, layout: &Image) -> Image {
        let values = self.reserve_like(layout, F32);
        let (nodes, is_rough) = (vec![Node::Input(InputId::SOURCE)], vec![false]);
        let program = Program::Float(FloatProgram { nodes, is_rough, ..trials.error.clone() });
        self.with_temporaries(|steps| {
            let source = [steps.rearranged(cell, src, layout)];
            program::add(steps, cell, &program, Readable::of(&source), &values);
        });
        values
    }
}

/// The layout of a trial's points. If a box has at least as many groups as a group has points, the
/// first row has the first point of every group, in the order of `of_groups`, the next row has the
/// second point, and so on. Otherwise the points keep the source's order.
fn layout_of_points(cell: &Cell<'_>, src: &Image, of_groups: &Image) -> Image {
    let mut layout = src.compacted(&cell.loops, Spacing::Dense);
    if of_groups.len.pow(2) < layout.len {
        return layout;
    }
    let sizes: Few<usize> = cell.loops.sizes().collect();
    let mut within: Few<usize> =
        (0..sizes.len()).filter(|&at| sizes[at] > 1 && of_groups.strides[at] == 0).collect();
    within.sort_by_key(|&at| layout.strides[at]);
    (layout.strides, layout.len) = (of_groups.strides.clone(), of_groups.len);
    // Rows whose length is an odd multiple of `BLOCK` do not crowd into a few sets of the cache.
    let mut stride = (of_groups.len.div_ceil(BLOCK) | 1) * BLOCK;
    for at in within {
        layout.strides[at] = stride;
        layout.len += (sizes[at] - 1) * stride;
        stride *= sizes[at];
    }
    layout
}
