//! A reorder that finds its own scales and zero points.

use restride_common::{
    ExponentRule, MemoryDesc, Operation, Problem, Result, Rounding, Scale, Scheme, ZeroPoint,
};
use restride_plan::Role;

use crate::builder::{setters, shared_methods};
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
        QuantizeBuilder { src, dst, scheme: Scheme::new(scale), implementation: None }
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
        self.0.arguments().find(|&(own, _)| own == role).map(|(_, desc)| desc)
    }

    /// Names the source, and where the codes and the scales go.
    pub fn bind<'a>(
        &self,
        src: impl Into<Input<'a>>,
        dst: impl Into<Output<'a>>,
        scales: impl Into<Output<'a>>,
    ) -> Binding<'a> {
        self.0.bind([src], [dst]).output(Role::DstScale(0), scales)
    }
}

/// The choices for a [`Quantize`].
#[derive(Clone, Debug)]
#[must_use]
pub struct QuantizeBuilder {
    src: MemoryDesc,
    dst: MemoryDesc,
    scheme: Scheme,
    implementation: Option<String>,
}

impl QuantizeBuilder {
    setters! {
        in scheme;
        /// With the scale's groups, zero points are found and go to
        /// [`Binding::found_zero_points`]. With a value, it shifts symmetric codes.
        zero_point: ZeroPoint;
        /// A second scale for the whole tensor. As [`Scale::single`], it is in a buffer: a known one
        /// is read from [`Binding::dst_global_scale`], or else it is found and goes to
        /// [`Binding::found_global_scale`].
        global_scale: Scale;
        /// What a group's largest magnitude becomes.
        limit: f32;
        /// How an e8m0 scale picks its power of two.
        exponent_rule: ExponentRule;
        /// The scale of a group of zeros.
        zero_group_scale: f32;
        /// How the elements are rounded.
        rounding: Rounding;
    }

    /// Replaces all choices, the scale included.
    pub fn scheme(self, scheme: Scheme) -> Self {
        Self { scheme, ..self }
    }

    fn problem(self) -> Result<Problem> {
        let Self { src, dst, scheme, implementation } = self;
        let mut problem = Problem::new(Operation::Quantize(Box::new(scheme)), vec![src], vec![dst]);
        problem.implementation = implementation;
        Ok(problem)
    }
}

shared_methods!(Quantize, QuantizeBuilder);
