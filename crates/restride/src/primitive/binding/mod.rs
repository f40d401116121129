//! Names a primitive's arguments, checks them, and runs it.

#[cfg(feature = "ndarray")]
mod arrays;
mod resolve;

use restride_common::{Operation, Problem, Result, Role, Sources};

use crate::argument::{Argument, Data};
use crate::{Bound, Input, Output, Primitive, Stream};

/// A primitive with its arguments. Errors in them show when it is run or prepared.
#[must_use = "nothing happens until it is run or prepared"]
#[derive(Debug)]
pub struct Binding<'a> {
    primitive: Primitive,
    arguments: Vec<(Place, Argument<'a>)>,
    /// The item that the next arguments are for.
    item: Option<usize>,
}

/// What an argument is bound as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Place {
    /// None stands for every item that takes the role.
    item: Option<usize>,
    role: Role,
}

/// The places of a problem's sources or destinations, item by item. They go on past the last one, so
/// that a surplus argument gets an error that names it.
fn places(
    items: &[Problem],
    count: fn(&Problem) -> usize,
    role: fn(usize) -> Role,
) -> impl Iterator<Item = Place> {
    let of_item = move |(item, count): (usize, usize)| {
        (0..count).map(move |number| Place { item: Some(item), role: role(number) })
    };
    let before_last = &items[..items.len().saturating_sub(1)];
    before_last.iter().map(count).chain([usize::MAX]).enumerate().flat_map(of_item)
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
    pub(super) fn new(
        primitive: &Primitive,
        srcs: impl Iterator<Item = Input<'a>>,
        dsts: impl Iterator<Item = Output<'a>>,
    ) -> Self {
        let problem = primitive.problem();
        let shares = matches!(problem.operation, Operation::Batch { sources: Sources::Shared, .. });
        let owners = if shares { &[] } else { problem.items() };
        let src_places = places(owners, |item| item.srcs.len(), Role::Src);
        let src_places =
            src_places.map(|place| Place { item: place.item.filter(|_| !shares), ..place });
        let dst_places = places(problem.items(), |item| item.dsts.len(), Role::Dst);
        let arguments =
            src_places.zip(srcs.map(|src| src.0)).chain(dst_places.zip(dsts.map(|dst| dst.0)));
        Self { primitive: primitive.clone(), arguments: arguments.collect(), item: None }
    }

    fn with(mut self, role: Role, argument: Argument<'a>) -> Self {
        self.arguments.push((Place { item: self.item, role }, argument));
        self
    }

    /// Gives the arguments that follow to one item of a batch alone.
    pub fn item(self, number: usize) -> Self {
        Self { item: Some(number), ..self }
    }

    /// Names any argument that is read. The last binding of a role holds.
    pub fn input(self, role: Role, values: impl Into<Input<'a>>) -> Self {
        self.with(role, values.into().0)
    }

    /// Names any argument that is written. The last binding of a role holds.
    pub fn output(self, role: Role, values: impl Into<Output<'a>>) -> Self {
        self.with(role, values.into().0)
    }

    setters! {
        /// The scales of a reorder's source.
        src_scales() => Role::SrcScale(0);
        /// The scales of a reorder's destination.
        dst_scales() => Role::DstScale(0);
        /// The second scale of a reorder's source.
        src_global_scale() => Role::SrcGlobalScale;
        /// The second scale of a reorder's destination, or the one that a quantize is given.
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
        /// The importance of the elements in a quantize's [`Search`](crate::Search).
        importance() => Role::Importance;
        /// What a quantize's scales are [multiples](crate::Multiples) of.
        scale_base() => Role::ScaleBase;
        /// What its offsets are multiples of.
        offset_base() => Role::OffsetBase;
        /// The one integer that says where the destinations with a [`Slide`](crate::Slide) are.
        /// Its buffer holds nothing else.
        position() => Role::Position;
        /// The integers of the source's [`Index`](crate::Index).
        src_index() => Role::SrcIndex;
        /// The integers of the destination's [`Index`](crate::Index).
        dst_index() => Role::DstIndex;
        /// The integers of the [`Count`](crate::Count).
        count() => Role::Count;
        /// Where each request's pages start in the page table of a [`Slots`](crate::Slots).
        starts() => Role::Starts;
    }

    /// Where a quantize in a batch writes the scales that it finds.
    pub fn found_scales(self, values: impl Into<Output<'a>>) -> Self {
        self.output(Role::DstScale(0), values)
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
    pub fn seed(self, seed: u64) -> Self {
        self.with(Role::Seed, Argument::new(Data::Number(seed), None))
    }

    /// Checks the arguments and runs the primitive. Nothing is written if a check fails.
    ///
    /// With buffers of the primitive's own engine, this only enqueues. Host slices and other
    /// engines' buffers are transferred as needed, and the call then returns when the work is done.
    /// An index or a count is never taken from another engine's buffer.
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
}
