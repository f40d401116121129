//! Names a primitive's arguments, checks them, and runs it.

#[cfg(feature = "ndarray")]
mod arrays;

use std::borrow::Cow;
use std::collections::HashMap;

use restride_common::{Error, ErrorKind, Result};
use restride_plan::{BufferArg, BufferFacts, Plan, Role};

use super::bound::Resolved;
use crate::argument::{Argument, Data};
use crate::element::check_type;
use crate::{Bound, Input, Output, Primitive, Stream};

/// A primitive with its arguments. Errors in them show when it is run or prepared.
#[must_use = "nothing happens until it is run or prepared"]
#[derive(Debug)]
pub struct Binding<'a> {
    pub(crate) primitive: Primitive,
    pub(crate) arguments: Vec<(Role, Argument<'a>)>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($index:ident)?) => $role:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $($index: usize,)? values: impl Into<Input<'a>>) -> Self {
            self.input($role, values)
        }
    )*};
}

impl<'a> Binding<'a> {
    /// Names any argument that is read. The last binding of a role holds.
    pub fn input(mut self, role: Role, values: impl Into<Input<'a>>) -> Self {
        self.arguments.push((role, values.into().0));
        self
    }

    /// Names any argument that is written. The last binding of a role holds.
    pub fn output(mut self, role: Role, values: impl Into<Output<'a>>) -> Self {
        self.arguments.push((role, values.into().0));
        self
    }

    setters! {
        /// The scales of a reorder's source.
        src_scales() => Role::SrcScale(0);
        /// The scales of a reorder's destination.
        dst_scales() => Role::DstScale(0);
        /// The second, single scale of a reorder's source.
        src_global_scale() => Role::SrcGlobalScale;
        /// The second, single scale of a reorder's destination, or a quantize's if it is known.
        dst_global_scale() => Role::DstGlobalScale;
        /// The zero points of a reorder's source.
        src_zero_points() => Role::SrcZeroPoint;
        /// The zero points of a reorder's destination.
        dst_zero_points() => Role::DstZeroPoint;
        /// The scales of one of a concat's inputs.
        input_scales(input) => Role::SrcScale(input);
        /// The scales of one of a split's outputs.
        output_scales(output) => Role::DstScale(output);
        /// The tensor of the binary, select or prelu post-op at this position in the chain.
        operand(post_op) => Role::Operand(post_op);
        /// The condition of the select post-op at this position in the chain.
        condition(post_op) => Role::Condition(post_op);
        /// The one integer that says where the destinations with a [`Slide`](crate::Slide) are.
        /// Its buffer holds nothing else.
        position() => Role::Position;
    }

    /// Where a quantize writes the zero points that it finds.
    pub fn found_zero_points(self, values: impl Into<Output<'a>>) -> Self {
        self.output(Role::DstZeroPoint, values)
    }

    /// Where a quantize writes the global scale that it finds.
    pub fn found_global_scale(self, value: impl Into<Output<'a>>) -> Self {
        self.output(Role::DstGlobalScale, value)
    }

    /// Where a reorder writes the sums of its [`Compensation`](crate::Compensation) with this number.
    pub fn compensation(self, number: usize, sums: impl Into<Output<'a>>) -> Self {
        self.output(Role::Compensation(number), sums)
    }

    /// Replaces the seed of stochastic rounding.
    pub fn seed(mut self, seed: u64) -> Self {
        self.arguments.push((Role::Seed, Argument::new(Data::Number(seed), None)));
        self
    }

    /// Checks the arguments and runs the primitive. Nothing is written if a check fails.
    ///
    /// With buffers of the primitive's own engine, this only enqueues. Host slices and other
    /// engines' buffers are transferred as needed, and the call then returns when the work is done.
    pub fn run(self, stream: &Stream) -> Result<()> {
        stream.check_engine("primitive", self.primitive.engine())?;
        #[cfg(feature = "ndarray")]
        if self.arguments.iter().any(|(_, argument)| argument.array.is_some()) {
            return arrays::run(self, stream);
        }
        self.resolve()?.run(stream)
    }

    /// As [`Self::run`] on a new stream, and returns when the work is done. It suits the CPU, and
    /// a device that is used now and then.
    pub fn run_and_wait(self) -> Result<()> {
        let stream = self.primitive.engine().stream()?;
        self.run(&stream).and_then(|()| stream.wait())
    }

    /// Checks the arguments once, for any number of runs. All must be buffers of the primitive's
    /// own engine.
    pub fn prepare(self) -> Result<Bound> {
        self.resolve()?.prepare()
    }

    pub(crate) fn resolve(self) -> Result<Resolved<'a>> {
        let mut primitive = self.described_primitive()?;
        if self.gives_global_scale() && primitive.plan().writes(Role::DstGlobalScale) {
            primitive = primitive
                .given(primitive.plan().buffer(Role::DstGlobalScale).expect("it is written"));
        }
        let plan = primitive.plan();
        let name = |role: Role| role.name(plan.operation());
        let mut given: HashMap<Role, Argument<'a>> = self.arguments.into_iter().collect();
        let mut data = Vec::with_capacity(plan.arguments().len());
        for arg in plan.arguments() {
            let argument =
                given.remove(&arg.role).filter(|given| !matches!(given.data, Data::Number(_)));
            let argument = argument.ok_or_else(|| {
                let fix = format!("bind a buffer or a slice that holds {}", arg.desc);
                Error::new(ErrorKind::MissingArgument, name(arg.role), "has no buffer", fix)
            })?;
            if arg.is_written != argument.is_output {
                return Err(wrong_direction(plan, arg));
            }
            if let (true, Data::Buffer(buffer)) = (arg.is_written, &argument.data) {
                buffer.check_writable(|| name(arg.role))?;
            }
            check_type(|| name(arg.role), argument.data_type, Some(arg.desc.data_type()))?;
            data.push(argument.data);
        }
        let scalars = plan.scalars().iter().map(|arg| match given.remove(&arg.role) {
            None => Ok(arg.bits),
            Some(Argument { data: Data::Number(bits), .. }) => Ok(bits),
            Some(_) => {
                let fix = "bind a number, or create it as `single` to read it from a buffer";
                Err(Error::new(
                    ErrorKind::InvalidArgument,
                    name(arg.role),
                    "was created with a value, but is bound to a buffer",
                    fix,
                ))
            }
        });
        let scalars = scalars.collect::<Result<_>>()?;
        if let Some(spare) = given.into_keys().map(name).min() {
            let problem = format!("is bound, but the {} was created without it", plan.operation());
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                spare,
                problem,
                "leave it out, or give it to the builder too",
            ));
        }
        let facts = |data: &Data<'_>| {
            let (identity, len) = data.identity_and_len();
            BufferFacts { identity, len: len as u64 }
        };
        plan.check_arguments(&data.iter().map(facts).collect::<Vec<_>>())?;
        Ok(Resolved { primitive, data, scalars })
    }

    /// Whether the destination's global scale is bound to be read.
    fn gives_global_scale(&self) -> bool {
        let global_scale = self.arguments.iter().rfind(|(role, _)| *role == Role::DstGlobalScale);
        global_scale.is_some_and(|(_, argument)| !argument.is_output)
    }

    /// The primitive for the descriptors that came with the arguments.
    fn described_primitive(&self) -> Result<Primitive> {
        let mut problem = Cow::Borrowed(self.primitive.problem());
        for &(role, ref argument) in &self.arguments {
            let Some(desc) = argument.own_desc()? else { continue };
            let desc = match role {
                Role::Src(at) if problem.srcs.get(at).is_none_or(|own| own == desc) => continue,
                Role::Dst(at) if problem.dsts.get(at).is_none_or(|own| own == desc) => continue,
                Role::Src(_) | Role::Dst(_) => desc,
                // As a view with no tag, a parameter may lie in a larger buffer.
                _ => &desc.shifted(0)?,
            };
            if !problem.to_mut().describe(role, desc) {
                let name = role.name(problem.operation.kind());
                let fix = "bind the buffer alone, and only for what the builder was given";
                return Err(Error::new(
                    ErrorKind::InvalidArgument,
                    name,
                    format!("is a view, {desc}"),
                    fix,
                ));
            }
        }
        match problem {
            Cow::Borrowed(_) => Ok(self.primitive.clone()),
            Cow::Owned(problem) => self.primitive.redescribed(problem),
        }
    }
}

/// The error for an argument that is bound to be read although it is written, or the other way round.
fn wrong_direction(plan: &Plan, arg: &BufferArg) -> Error {
    let can_be_found =
        matches!(arg.role, Role::DstScale(_) | Role::DstGlobalScale | Role::DstZeroPoint);
    let (problem, fix) = match (arg.is_written, can_be_found) {
        (true, true) => (
            "is bound to be read, but a quantize finds it and would overwrite it",
            "use a `Reorder` if the scales and zero points are known; to have them found, give \
             `bind` and `found_zero_points` buffers to fill",
        ),
        (false, true) => (
            "is bound to be found, but a reorder only reads it",
            "use a `Quantize` to find it, or bind a known one with `dst_zero_points` or \
             `dst_global_scale`",
        ),
        (true, false) => ("is bound to be read, but is written", "bind it with `output`"),
        (false, false) => ("is bound to be written, but is only read", "bind it with `input`"),
    };
    Error::new(ErrorKind::InvalidArgument, arg.role.name(plan.operation()), problem, fix)
}
