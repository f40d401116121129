//! A change of layout and type.

use restride_common::{
    Attributes, Compensation, Fp8Overflow, MemoryDesc, PostOp, Problem, Result, Rounding, Scale,
    Scaling, Slide, ZeroPoint,
};

use crate::builder::{IntoProblem, Shared, lookup_methods, setters, shared_methods};
use crate::{Binding, Element, Engine, Input, Output, Primitive};

/// Reorders one host slice into another on the CPU. Each comes with the tag of its layout, and
/// their element types may differ.
pub fn reorder<S: Element, D: Element>(
    dims: &[usize],
    src: (&[S], &str),
    dst: (&mut [D], &str),
) -> Result<()> {
    let from = MemoryDesc::new(dims, S::DATA_TYPE, src.1).map_err(|error| error.within("src"))?;
    let to = MemoryDesc::new(dims, D::DATA_TYPE, dst.1).map_err(|error| error.within("dst"))?;
    let (src, dst) = (Input::from(src.0).described(&from), Output::from(dst.0).described(&to));
    Engine::cpu().stream()?.reorder(src, dst)
}

/// A checked and compiled change of layout and type. See [`Attributes`] for its arithmetic.
#[derive(Clone, Debug)]
pub struct Reorder(Primitive);

impl Reorder {
    /// Starts a reorder between two tensors with the same dims, except where an index looks one up.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc) -> ReorderBuilder {
        ReorderBuilder {
            src: src.clone(),
            dst: dst.clone(),
            attributes: Attributes::default(),
            slide: None,
            shared: Shared::default(),
        }
    }

    /// Names the source and the destination.
    pub fn bind<'a>(&self, src: impl Into<Input<'a>>, dst: impl Into<Output<'a>>) -> Binding<'a> {
        self.0.bind([src], [dst])
    }
}

/// The choices for a [`Reorder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReorderBuilder {
    src: MemoryDesc,
    dst: MemoryDesc,
    attributes: Attributes,
    slide: Option<Slide>,
    shared: Shared,
}

impl ReorderBuilder {
    setters! {
        in attributes;
        /// Multiplies the source.
        src_scale: Scale;
        /// Divides the destination.
        dst_scale: Scale;
        /// A second scale of the source, usually a single one.
        src_global_scale: Scale;
        /// A second scale of the destination, usually a single one.
        dst_global_scale: Scale;
        /// Is taken from the source.
        src_zero_point: ZeroPoint;
        /// Is added to the destination.
        dst_zero_point: ZeroPoint;
        /// Whether the destination's scale divides, or its reciprocal multiplies.
        scaling: Scaling;
        /// How the last step rounds.
        rounding: Rounding;
        /// What a value too large for an fp8 destination becomes.
        fp8_overflow: Fp8Overflow;
    }

    /// Appends a post-op.
    pub fn post_op(mut self, post_op: PostOp) -> Self {
        self.attributes.post_ops.push(post_op);
        self
    }

    /// Appends sums of the destination's codes to write, which go to [`Binding::compensation`].
    pub fn compensation(mut self, compensation: Compensation) -> Self {
        self.attributes.compensations.push(compensation);
        self
    }

    /// Replaces all attributes.
    pub fn attributes(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    /// Makes the destination a window that moves with [`Binding::position`].
    pub fn slide(self, slide: Slide) -> Self {
        Self { slide: Some(slide), ..self }
    }
}

impl IntoProblem for ReorderBuilder {
    fn into_problem(self) -> Result<Problem> {
        let Self { src, dst, attributes, slide, shared } = self;
        let mut problem = shared.added_to(Problem::reorder(src, dst, attributes));
        problem.slides = Vec::from_iter(slide.map(Some));
        Ok(problem)
    }
}

shared_methods!(Reorder, ReorderBuilder);
lookup_methods!(ReorderBuilder);
