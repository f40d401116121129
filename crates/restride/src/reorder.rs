//! A change of layout and type.

use restride_common::{
    Attributes, Compensation, Fp8Overflow, MemoryDesc, PostOp, Problem, Result, Rounding, Scale,
    Slide, ZeroPoint,
};

use crate::builder::{setters, shared_methods};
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
    Reorder::builder(&from, &to).build(&Engine::cpu())?.bind(src.0, dst.0).run_and_wait()
}

/// A checked and compiled change of layout and type. See [`Attributes`] for its arithmetic.
#[derive(Clone, Debug)]
pub struct Reorder(Primitive);

impl Reorder {
    /// Starts a reorder between two tensors with the same dims.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc) -> ReorderBuilder {
        ReorderBuilder {
            src: src.clone(),
            dst: dst.clone(),
            attributes: Attributes::default(),
            slide: None,
            implementation: None,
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
    implementation: Option<String>,
}

impl ReorderBuilder {
    setters! {
        in attributes;
        /// Multiplies the source.
        src_scale: Scale;
        /// Divides the destination.
        dst_scale: Scale;
        /// A second, single scale of the source.
        src_global_scale: Scale;
        /// A second, single scale of the destination.
        dst_global_scale: Scale;
        /// Is taken from the source.
        src_zero_point: ZeroPoint;
        /// Is added to the destination.
        dst_zero_point: ZeroPoint;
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

    fn problem(self) -> Result<Problem> {
        let Self { src, dst, attributes, slide, implementation } = self;
        let mut problem = Problem::reorder(src, dst, attributes);
        (problem.slides, problem.implementation) =
            (Vec::from_iter(slide.map(Some)), implementation);
        Ok(problem)
    }
}

shared_methods!(Reorder, ReorderBuilder);
