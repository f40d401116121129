//! The kernel of `gpu::small`, which moves a few tensors, the *parts*, into or out of one tensor,
//! the *whole*.
//!
//! Its first parameters are the whole's sizes and the number of threads that have something to
//! move. Then the whole, and after it each part, has these parameters: its buffer, its strides,
//! where it ends on the seam axis (only if it is one of several parts), and its base.

use restride_common::DataType;
use restride_ir::symbolic::{
    Bits, BridgeError, Context, Element, Expr, Place, Requirement, SendPlan,
};
use restride_ir::{BinaryOp, Builder, Kernel, Param};
use restride_plan::Program;
use restride_xpu::DeviceInfo;

use super::convert::Typed;
use super::program::{self, Input, Reads};
use super::unflatten;

/// The most threads in a launch. The first limit is for a kernel whose threads take single
/// elements, and the second for one whose threads take vectors. Above these, a planned kernel saves
/// more time than the planning takes.
const MOST_POINTS: [i64; 2] = [1 << 18, 1 << 21];
/// The kernel assumes that no stride is longer than this.
pub(crate) const MOST_STRIDE: i64 = 1 << 34;

/// All that one of these kernels is generated from, as a [`Form`](crate::form::Form) is for other
/// kernels. Everything else is an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SmallForm {
    pub(crate) from: DataType,
    pub(crate) to: DataType,
    /// Whether the whole is the destination.
    pub(crate) joins: bool,
    pub(crate) parts: usize,
    /// How many of the whole's dims are longer than 1.
    pub(crate) axes: usize,
    /// How many neighbouring elements a thread copies. All sizes and offsets count such vectors.
    pub(crate) vector: i64,
    /// The axis on which the parts lie end to end, if there are several.
    pub(crate) join: Option<usize>,
}

impl SmallForm {
    pub(crate) fn most_points(self) -> i64 {
        MOST_POINTS[usize::from(self.vector > 1)]
    }

    /// How many parameters are numbers.
    pub(crate) fn numbers(self) -> usize {
        (self.axes + 1) * (2 + self.parts) + self.parts * usize::from(self.join.is_some())
    }
}

/// The size of a work-group.
pub(crate) fn threads(info: &DeviceInfo) -> i64 {
    info.max_group_size.min(256).into()
}

/// Writes the kernel. `program` must read nothing but the source's element.
pub(crate) fn kernel(
    form: SmallForm,
    program: &Program,
    info: &DeviceInfo,
) -> Result<Kernel, BridgeError> {
    let (threads, most) = (threads(info), form.most_points());
    let work_groups = (most as u64).div_ceil(threads as u64);
    let mut context = Context::new(Builder::new("strided", threads as u32, work_groups));
    let cx = &mut context;
    let number = |cx: &mut Context, least, greatest| {
        cx.parameter(Requirement { multiple: 1, least, greatest })
    };
    let sizes: Vec<Expr> = (0..form.axes).map(|_| number(cx, 1, most)).collect();
    let (count, index) = (number(cx, 1, most), &cx.group() * threads + &cx.thread());
    let inside = cx.less(&index, &count);
    let point = if sizes.is_empty() { Vec::new() } else { unflatten(cx, &index, &sizes) };

    let (mut srcs, mut dsts, mut start) = (Vec::new(), Vec::new(), Expr::from(0));
    for view in 0..=form.parts {
        let writable = form.joins == (view == 0);
        let place = Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable }));
        let mut element = Element::at(0.into(), inside.clone());
        for at in &point {
            let stride = number(cx, -MOST_STRIDE, MOST_STRIDE);
            element.offset = element.offset + &cx.mul(at, &stride);
        }
        if let Some(at) = form.join.filter(|_| view > 0).map(|axis| &point[axis]) {
            let end = number(cx, 1, most);
            let own = cx.at_least(at, &start).and(&cx.less(at, &end));
            (element.mask, start) = (element.mask.and(&own), end);
        }
        element.offset = element.offset + &number(cx, -1 << 56, 1 << 56);
        let each = (0..form.vector)
            .map(|at| Element { offset: &element.offset * form.vector + at, ..element.clone() });
        if writable { &mut dsts } else { &mut srcs }.push((place, each.collect::<Vec<_>>()));
    }

    // A point lies in only one source. The loads from the other sources are masked off, and give
    // zero.
    let bits = form.from.bits();
    let mut layers: Vec<_> =
        srcs.iter().map(|(place, elements)| cx.load(bits, elements, *place)).collect();
    if *program != Program::Copy {
        layers = vec![vec![converted(cx, &layers.concat(), form, program)]];
    }
    for (place, elements) in dsts {
        SendPlan::new(cx, form.to.bits(), &elements).store(cx, place, &layers)?;
    }
    Ok(context.builder.finish())
}

/// Converts a point's element. `layers` has one entry for each source, and all are zero except that
/// of the source which has the point.
fn converted(cx: &mut Context, layers: &[Bits], form: SmallForm, program: &Program) -> Bits {
    let (b, from) = (&mut cx.builder, form.from);
    let first = layers[0].code(b, from.bits());
    let code = layers[1..].iter().fold(first, |code, layer| {
        let own = layer.code(b, from.bits());
        b.binary(BinaryOp::Or, code, own)
    });
    let source = Input::Element(Typed { bits: Bits::of(b, code), ty: from });
    let reads =
        Reads { inputs: vec![source], scalars: Vec::new(), reduced: Vec::new(), candidate: None };
    let result = program::run(cx, program, &reads, form.to);
    Bits::of(&mut cx.builder, result)
}
