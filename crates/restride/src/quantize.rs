//! A reorder that finds its own scales and zero points.

use restride_common::{
    ExponentRule, MemoryDesc, Operation, PostOp, Problem, Result, Rounding, Scale, Scaling, Scheme,
    Search, ZeroPoint,
};
use restride_plan::Role;

use crate::builder::{IntoProblem, Shared, lookup_methods, setters, shared_methods};
use crate::{Binding, Engine, Input, Output, Primitive};

/// A checked and compiled quantization. See [`Scheme`] for its arithmetic.
///
/// ```
/// use restride::{DataType, Engine, MemoryDesc, Quantize, Scale};
///
/// let engine = Engine::cpu();
/// let src = MemoryDesc::row_major(&[2, 2], DataType::F32)?;
/// let dst = src.with_data_type(DataType::S8)?;
/// let quantize = Quantize::builder(&src, &dst, Scale::per_dim(0)).limit(127.0).build(&engine)?;
///
/// let (mut codes, mut scales) = ([0i8; 4], [0f32; 2]);
/// quantize.bind(&[254f32, -4.0, 1.0, 63.5], &mut codes, &mut scales).run_and_wait()?;
/// assert_eq!((codes, scales), ([127, -2, 2, 127], [2.0, 0.5]));
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantize(Primitive);

impl Quantize {
    /// Starts a quantization of f32, f16 or bf16 to s8, u8, s4, u4, fp8 or fp4. `scale` gives the
    /// groups, and the type and layout of their scales.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc, scale: Scale) -> QuantizeBuilder {
        let (src, dst) = (src.clone(), dst.clone());
        QuantizeBuilder { src, dst, scheme: Scheme::new(scale), shared: Shared::default() }
    }

    /// The tensor that its scales make up, which tells the size of their buffer.
    pub fn scales(&self) -> &MemoryDesc {
        self.parameter(Role::DstScale(0)).expect("a quantize finds scales")
    }

    /// Likewise for the zero points, if it finds any.
    pub fn zero_points(&self) -> Option<&MemoryDesc> {
        self.parameter(Role::DstZeroPoint)
    }

    fn parameter(&self, role: Role) -> Option<&MemoryDesc> {
        self.0.arguments().iter().find(|arg| arg.role == role).map(|arg| &arg.desc)
    }

    /// Names the source, and where the codes and the scales go.
    pub fn bind<'a>(
        &self,
        src: impl Into<Input<'a>>,
        dst: impl Into<Output<'a>>,
        scales: impl Into<Output<'a>>,
    ) -> Binding<'a> {
        self.0.bind([src], [dst]).found_scales(scales)
    }
}

/// The choices for a [`Quantize`].
#[derive(Clone, Debug)]
#[must_use]
pub struct QuantizeBuilder {
    src: MemoryDesc,
    dst: MemoryDesc,
    scheme: Scheme,
    shared: Shared,
}

impl QuantizeBuilder {
    setters! {
        in scheme;
        /// With the scale's groups, zero points are found and go to
        /// [`Binding::found_zero_points`]. With a value, it shifts symmetric codes.
        zero_point: ZeroPoint;
        /// A second scale for the whole tensor. As [`Scale::single`], it is found and goes to
        /// [`Binding::found_global_scale`]. One that is known is a [`Scale::value`], or a
        /// [`Self::given_global_scale`].
        global_scale: Scale;
        /// What a group's largest magnitude becomes.
        limit: f32;
        /// How an e8m0 scale picks its power of two.
        exponent_rule: ExponentRule;
        /// The scale of a group of zeros.
        zero_group_scale: f32;
        /// How the elements are rounded.
        rounding: Rounding;
        /// The least that a group's largest magnitude counts as.
        magnitude_floor: f32;
        /// The most that a group's largest magnitude counts as. Larger elements saturate.
        magnitude_ceiling: f32;
        /// The least scale.
        scale_floor: f32;
        /// The greatest scale. Where scales are powers of two, it is raised to one too.
        scale_ceiling: f32;
        /// Whether the scale divides, or its reciprocal multiplies.
        scaling: Scaling;
        /// Tries other scales and zero points too, and keeps those with the least squared error. An
        /// importance is read from [`Binding::importance`].
        search: Search;
    }

    /// Raises each scale to the next power of two, after its floor and its ceiling.
    pub fn power_of_two(mut self) -> Self {
        self.scheme.power_of_two = true;
        self
    }

    /// A second scale that is read from [`Binding::dst_global_scale`]. It may vary along dims
    /// on which the scale has groups of 1, as one for each expert does.
    pub fn given_global_scale(mut self, scale: Scale) -> Self {
        (self.scheme.global_scale, self.scheme.global_scale_is_given) = (Some(scale), true);
        self
    }

    /// Appends a post-op, which is applied before the scales are found.
    pub fn post_op(mut self, post_op: PostOp) -> Self {
        self.scheme.post_ops.push(post_op);
        self
    }

    /// Replaces all choices, the scale included.
    pub fn scheme(self, scheme: Scheme) -> Self {
        Self { scheme, ..self }
    }
}

impl IntoProblem for QuantizeBuilder {
    fn into_problem(self) -> Result<Problem> {
        let Self { src, dst, scheme, shared } = self;
        let operation = Operation::Quantize(Box::new(scheme));
        Ok(shared.added_to(Problem::new(operation, vec![src], vec![dst])))
    }
}

shared_methods!(Quantize, QuantizeBuilder);
lookup_methods!(QuantizeBuilder);
