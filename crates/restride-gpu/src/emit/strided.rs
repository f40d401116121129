//! The kernel of small problems on strided views.
//!
//! Its parameters are the whole tensor's sizes and its count of elements. Then for the whole and for
//! each part come its buffer, its strides, where it ends if it is one of several, and its base.

use restride_common::DataType;
use restride_ir::symbolic::{
    Bits, BridgeError, Context, Element, Expr, Place, Requirement, SendPlan,
};
use restride_ir::{BinaryOp, Builder, Kernel, Param, Type};
use restride_plan::Program;
use restride_xpu::DeviceInfo;

use super::{convert, unflatten};

/// With more elements, a planned kernel gains more time than its plan takes.
pub(crate) const MOST_POINTS: i64 = 1 << 18;
pub(crate) const MOST_STRIDE: i64 = 1 << 38;

/// What tells these kernels apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) from: DataType,
    pub(crate) to: DataType,
    /// Whether the whole is the destination.
    pub(crate) joins: bool,
    pub(crate) parts: usize,
    pub(crate) axes: usize,
    /// The axis on which the parts lie end to end, if there are several.
    pub(crate) join: Option<usize>,
}

impl Shape {
    /// How many parameters are numbers.
    pub(crate) fn numbers(self) -> usize {
        (self.axes + 1) * (2 + self.parts) + self.parts * usize::from(self.join.is_some())
    }
}

pub(crate) fn threads(info: &DeviceInfo) -> i64 {
    info.max_group_size.min(128).into()
}

/// `program` only converts.
pub(crate) fn kernel(
    shape: Shape,
    program: &Program,
    info: &DeviceInfo,
) -> Result<Kernel, BridgeError> {
    let threads = threads(info);
    let groups = (MOST_POINTS as u64).div_ceil(threads as u64);
    let mut context = Context::new(Builder::new("strided", threads as u32, groups));
    let cx = &mut context;
    let number = |cx: &mut Context, least, greatest| {
        cx.parameter(Requirement { multiple: 1, least, greatest })
    };
    let sizes: Vec<Expr> = (0..shape.axes).map(|_| number(cx, 1, MOST_POINTS)).collect();
    let (count, index) = (number(cx, 1, MOST_POINTS), &cx.group() * threads + &cx.thread());
    let inside = cx.less(&index, &count);
    let point = if sizes.is_empty() { Vec::new() } else { unflatten(cx, &index, &sizes) };

    let (mut srcs, mut dsts, mut start) = (Vec::new(), Vec::new(), Expr::from(0));
    for view in 0..=shape.parts {
        let writable = shape.joins == (view == 0);
        let place = Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable }));
        let mut element = Element::at(0.into(), inside.clone());
        for at in &point {
            let stride = number(cx, -MOST_STRIDE, MOST_STRIDE);
            element.offset = element.offset + &cx.mul(at, &stride);
        }
        if let Some(at) = shape.join.filter(|_| view > 0).map(|axis| &point[axis]) {
            let end = number(cx, 1, MOST_POINTS);
            let own = cx.at_least(at, &start).and(&cx.less(at, &end));
            (element.mask, start) = (element.mask.and(&own), end);
        }
        element.offset = element.offset + &number(cx, -1 << 58, 1 << 58);
        if writable { &mut dsts } else { &mut srcs }.push((place, element));
    }

    // All but one of the loads are masked off, and give zero.
    let bits = shape.from.bits();
    let mut code = cx.builder.int(if bits == 64 { Type::I64 } else { Type::I32 }, 0);
    for (place, element) in srcs {
        let own = cx.load(bits, &[element], place)[0].code(&mut cx.builder, bits);
        code = cx.builder.binary(BinaryOp::Or, code, own);
    }
    let b = &mut cx.builder;
    let source = Bits::of(b, code);
    let result = match program {
        Program::Copy => code,
        Program::Integer => convert::integer(b, source, shape.from, shape.to),
        Program::Float(program) => {
            let value = convert::decode(
                b,
                (source, shape.from),
                if program.double { Type::F64 } else { Type::F32 },
            );
            convert::encode(b, value, shape.to, program)
        }
    };
    let result = [vec![Bits::of(b, result)]];
    for (place, element) in dsts {
        SendPlan::new(cx, shape.to.bits(), &[element]).store(cx, place, &result)?;
    }
    Ok(context.builder.finish())
}
