//! Cuts a tensor along an axis.

use restride_common::{MemoryDesc, Operation, Problem, Result, Scale, Slide};

use crate::builder::{IntoProblem, Shared, by_part, lookup_methods, shared_methods};
use crate::{Binding, Engine, Input, Output, Primitive};

/// A checked and compiled split: the inverse of a concat, with a layout and type per output.
#[derive(Clone, Debug)]
pub struct Split(Primitive);

impl Split {
    /// Starts a split along `axis`, which counts from the end if it is negative. The outputs' dims
    /// say where the cuts are.
    pub fn builder(src: &MemoryDesc, axis: isize, dsts: &[MemoryDesc]) -> SplitBuilder {
        SplitBuilder {
            src: src.clone(),
            axis,
            dsts: dsts.to_vec(),
            scales: Vec::new(),
            slides: Vec::new(),
            shared: Shared::default(),
        }
    }

    /// Names the source and the outputs.
    pub fn bind<'a>(
        &self,
        src: impl Into<Input<'a>>,
        dsts: impl IntoIterator<Item = impl Into<Output<'a>>>,
    ) -> Binding<'a> {
        self.0.bind([src], dsts)
    }
}

/// The choices for a [`Split`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SplitBuilder {
    src: MemoryDesc,
    axis: isize,
    dsts: Vec<MemoryDesc>,
    scales: Vec<(usize, Scale)>,
    slides: Vec<(usize, Slide)>,
    shared: Shared,
}

impl SplitBuilder {
    /// Divides one output.
    pub fn scale(mut self, output: usize, scale: Scale) -> Self {
        self.scales.push((output, scale));
        self
    }

    /// Makes one output a window that moves. All that do share one [`Binding::position`].
    pub fn slide(mut self, output: usize, slide: Slide) -> Self {
        self.slides.push((output, slide));
        self
    }
}

impl IntoProblem for SplitBuilder {
    fn into_problem(self) -> Result<Problem> {
        let Self { src, axis, dsts, scales, slides, shared } = self;
        let (scales, slides) =
            (by_part("scale", scales, dsts.len())?, by_part("slide", slides, dsts.len())?);
        let mut problem = Problem::new(Operation::Split { axis, scales }, vec![src], dsts);
        problem.slides = slides;
        Ok(shared.added_to(problem))
    }
}

shared_methods!(Split, SplitBuilder);
lookup_methods!(SplitBuilder);
