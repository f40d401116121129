//! Emits a plan's element-wise program: once for each point, or once for all of them in a loop.

use std::collections::VecDeque;

use restride_common::DataType;
use restride_ir::symbolic::{Bits, Context, Expr};
use restride_ir::{BinaryOp, Builder, CompareOp, Conversion, Type, UnaryOp, Value};
use restride_plan::{BinaryFn, FloatProgram, Found, InputId, Node, NodeId, Program, Test, UnaryFn};

use super::convert::{self, Typed};
use super::stochastic;

/// A program with fewer instructions than this is always written out for each point, so that the
/// device can overlap the points' instructions.
const LEAST_LOOPED_INSTRUCTIONS: usize = 200;
/// About how many instructions a transcendental function takes.
const FUNCTION_INSTRUCTIONS: usize = 40;

/// What a program can read at one point.
#[derive(Clone)]
pub(super) struct Reads {
    pub(super) inputs: Vec<Input>,
    /// The bits of each scalar, in an `I64`.
    pub(super) scalars: Vec<Value>,
    /// The results of the group's reductions. Only a program that finds an input has any.
    pub(super) reduced: Vec<Typed>,
    /// If the work searches for its scales, the number of the candidate that is being tried or has
    /// won, as an `F32`.
    pub(super) candidate: Option<Value>,
}

/// One input's value at one point.
#[derive(Clone, PartialEq)]
pub(super) enum Input {
    Element(Typed),
    /// The value of an input that is not in memory, and whose element is the point's offset.
    /// Stochastic rounding uses that as the *counter* of its random numbers.
    Offset(Expr),
}

impl Reads {
    /// Computes a found input of this type, which later programs then read, and gives its code.
    pub(super) fn find(&mut self, cx: &mut Context, found: &Found, ty: DataType) -> Value {
        let number = evaluate(cx, &found.program, self, ty);
        let code = convert::encode(&mut cx.builder, number, ty, found.program.mode);
        self.inputs[found.input] = Input::Element(Typed { bits: Bits::Field(code, 0), ty });
        code
    }

    fn element(&self, input: InputId) -> Typed {
        match self.inputs[input] {
            Input::Element(element) => element,
            Input::Offset(_) => unreachable!("a program reads offsets only as a counter"),
        }
    }

    fn offset(&self, input: InputId) -> &Expr {
        match &self.inputs[input] {
            Input::Offset(offset) => offset,
            Input::Element(_) => unreachable!("a counter is an input of offsets"),
        }
    }
}

/// What a program makes of one point, as the code of an element of type `to`.
pub(super) fn run(cx: &mut Context, program: &Program, reads: &Reads, to: DataType) -> Value {
    match program {
        Program::Copy => reads.element(InputId::SOURCE).bits.code(&mut cx.builder, to.bits()),
        Program::Integer => convert::integer(&mut cx.builder, reads.element(InputId::SOURCE), to),
        Program::Float(program) => {
            let number = evaluate(cx, program, reads, to);
            convert::encode(&mut cx.builder, number, to, program.mode)
        }
    }
}

/// The result of a program's nodes, which is going to be converted to the type `to`.
pub(super) fn evaluate(
    cx: &mut Context,
    program: &FloatProgram,
    reads: &Reads,
    to: DataType,
) -> Value {
    let mut values: Vec<Value> = Vec::new();
    for (id, &node) in NodeId::each(&program.nodes) {
        let (b, is_single) = (&mut cx.builder, program.number_type == DataType::F32);
        let faster = match node {
            _ if is_single && program.is_rough[id] => rough_node(b, node, &values),
            Node::Binary(BinaryFn::Div, x, y)
                if is_single && id == program.result() && is_coarse(to) =>
            {
                Some(divide_coarsely(b, values[x], values[y]))
            }
            _ => None,
        };
        values.push(faster.unwrap_or_else(|| exact_node(cx, program, node, &values, reads)));
    }
    values[program.result()]
}

/// Whether a [`BinaryOp::CoarseDiv`] gives the same code of this type as an exact division.
fn is_coarse(ty: DataType) -> bool {
    ty == DataType::F16 || ty.bits() <= 8 && ![DataType::Bool, DataType::E8m0].contains(&ty)
}

/// Emits a [`BinaryOp::CoarseDiv`] of any two `F32`s. That operation needs a divisor in a narrow
/// range. So both operands are first multiplied by the signed power of two that brings the divisor
/// there.
fn divide_coarsely(b: &mut Builder, x: Value, y: Value) -> Value {
    let bits = b.convert(Conversion::Bitcast, Type::I32, y);
    let (sign, exponent) =
        (b.binary_imm(BinaryOp::And, bits, 1 << 31), b.binary_imm(BinaryOp::And, bits, 0xff << 23));
    let (mirror, exponent) =
        (b.int(Type::I32, 254 << 23), b.binary_imm(BinaryOp::Min, exponent, 253 << 23));
    let inverse = b.binary(BinaryOp::Sub, mirror, exponent);
    let factor = b.binary(BinaryOp::Or, inverse, sign);
    let factor = b.convert(Conversion::Bitcast, Type::F32, factor);
    let [x, y] = [x, y].map(|operand| b.binary(BinaryOp::Mul, operand, factor));
    b.binary(BinaryOp::CoarseDiv, x, y)
}

/// Emits a [rough](FloatProgram::is_rough) node in f32, if the device has a faster way for it.
fn rough_node(b: &mut Builder, node: Node, values: &[Value]) -> Option<Value> {
    Some(match node {
        Node::Unary(UnaryFn::Exp2, x) => b.unary(UnaryOp::RoughExp2, values[x]),
        Node::Unary(UnaryFn::Reciprocal, x) => b.unary(UnaryOp::RoughReciprocal, values[x]),
        Node::Binary(BinaryFn::Add, x, y) => b.binary(BinaryOp::RoughAdd, values[x], values[y]),
        Node::Binary(BinaryFn::Mul, x, y) => b.binary(BinaryOp::RoughMul, values[x], values[y]),
        _ => return None,
    })
}

/// Emits one node of a program. `values` holds the values of the nodes before it.
fn exact_node(
    cx: &mut Context,
    program: &FloatProgram,
    node: Node,
    values: &[Value],
    reads: &Reads,
) -> Value {
    let (b, ty) = (&mut cx.builder, convert::number_type(program));
    match node {
        Node::Input(input) => convert::decode_input(b, reads.element(input), program),
        Node::Reduced(reduction) => convert::decode(b, reads.reduced[reduction], ty),
        Node::Candidate => reads.candidate.expect("only a search has candidates"),
        Node::Scalar(scalar) => {
            let mut bits = reads.scalars[scalar];
            if ty == Type::F32 {
                bits = b.convert(Conversion::Truncate, Type::I32, bits);
            }
            b.convert(Conversion::Bitcast, ty, bits)
        }
        Node::Const(bits) => b.float(ty, f64::from_bits(bits)),
        Node::Unary(function, x) => match (function, program.nodes[x]) {
            (UnaryFn::Reciprocal, Node::Input(input))
                if reads.element(input).ty == DataType::E8m0 =>
            {
                convert::reciprocal_of_e8m0(b, reads.element(input).bits, ty)
            }
            _ => unary(b, function, values[x]),
        },
        Node::Binary(function, x, y) => b.binary(binary(function), values[x], values[y]),
        Node::Select { condition, then, otherwise } => {
            let op = match condition.test {
                Test::Eq => CompareOp::Eq,
                Test::Lt => CompareOp::Lt,
                Test::Le => CompareOp::Le,
            };
            let holds = b.compare(op, values[condition.left], values[condition.right]);
            b.select(holds, values[then], values[otherwise])
        }
        Node::RoundRandomly { value, to, seed, counter } => {
            let random = stochastic::philox(cx, reads.scalars[seed], reads.offset(counter));
            stochastic::round(&mut cx.builder, values[value], to, random)
        }
    }
}

/// Whether to emit a program once, in a loop over this many points. The program must be long. It
/// must also have at least as many instructions as the moves between registers that
/// [`run_in_a_loop`] adds to each iteration.
pub(super) fn is_worth_a_loop(program: &FloatProgram, points: usize, inputs: usize) -> bool {
    let instructions = |node: &Node| match node {
        Node::Unary(function, _) if function.is_transcendental() => FUNCTION_INSTRUCTIONS,
        Node::Binary(BinaryFn::Pow, ..) => FUNCTION_INSTRUCTIONS,
        Node::Const(_) => 0,
        _ => 1,
    };
    let instructions: usize = program.nodes.iter().map(instructions).sum();
    points > 1 && instructions >= LEAST_LOOPED_INSTRUCTIONS.max(points * (inputs + 1))
}

/// As [`run`] for each of some points of one piece, but the program is emitted only once.
///
/// Registers cannot be indexed by the loop's counter. So each input that differs between the points
/// is a queue of values that the loop carries from one iteration to the next, and the results are
/// such a queue too. An iteration uses the front of each queue, and then rotates the queue by one.
pub(super) fn run_in_a_loop(
    cx: &mut Context,
    program: &Program,
    points: &[Reads],
    to: DataType,
) -> Vec<Value> {
    let (first, count) = (&points[0], points.len());
    let differs =
        |&input: &InputId| points.iter().any(|own| own.inputs[input] != first.inputs[input]);
    let queued: Vec<InputId> = InputId::all(first.inputs.len()).filter(differs).collect();
    let mut initial = Vec::new();
    for &input in &queued {
        initial.extend(points.iter().map(|own| match &own.inputs[input] {
            Input::Element(element) => element.bits.code(&mut cx.builder, element.ty.bits()),
            Input::Offset(offset) => cx.lower(offset),
        }));
    }
    let no_result = cx.builder.int(if to.bits() == 64 { Type::I64 } else { Type::I32 }, 0);
    initial.resize(initial.len() + count, no_result);

    let mut last = cx.repeat(count as i32, &initial, |cx, _, carried| {
        let mut queues: Vec<VecDeque<Value>> =
            carried.chunks(count).map(|queue| queue.iter().copied().collect()).collect();
        let mut reads = first.clone();
        for (&input, queue) in queued.iter().zip(&queues) {
            match &mut reads.inputs[input] {
                Input::Element(element) => element.bits = Bits::of(&mut cx.builder, queue[0]),
                Input::Offset(offset) => *offset = cx.symbol(queue[0], (0, i64::MAX), false),
            }
        }
        queues[queued.len()][0] = run(cx, program, &reads, to);
        queues.iter_mut().for_each(|queue| queue.rotate_left(1));
        queues.into_iter().flatten().collect()
    });
    last.split_off(queued.len() * count)
}

fn unary(b: &mut Builder, function: UnaryFn, x: Value) -> Value {
    let op = match function {
        UnaryFn::Reciprocal => {
            let one = b.float(b.type_of(x), 1.0);
            return b.binary(BinaryOp::Div, one, x);
        }
        UnaryFn::Exp2 => {
            let factor = b.float(b.type_of(x), std::f64::consts::LN_2);
            let exponent = b.binary(BinaryOp::Mul, x, factor);
            return b.unary(UnaryOp::Exp, exponent);
        }
        UnaryFn::Binade => {
            let ty = b.type_of(x);
            let int_type = if ty == Type::F64 { Type::I64 } else { Type::I32 };
            let both = [x, b.float(ty, f64::INFINITY)];
            let [bits, exponent] = both.map(|x| b.convert(Conversion::Bitcast, int_type, x));
            let kept = b.binary(BinaryOp::And, bits, exponent);
            return b.convert(Conversion::Bitcast, ty, kept);
        }
        UnaryFn::Neg => UnaryOp::Neg,
        UnaryFn::Abs => UnaryOp::Abs,
        UnaryFn::Round => UnaryOp::Round,
        UnaryFn::Sqrt => UnaryOp::Sqrt,
        UnaryFn::Exp => UnaryOp::Exp,
        UnaryFn::Expm1 => UnaryOp::Expm1,
        UnaryFn::Log => UnaryOp::Log,
        UnaryFn::Log1p => UnaryOp::Log1p,
        UnaryFn::Tanh => UnaryOp::Tanh,
        UnaryFn::Erf => UnaryOp::Erf,
    };
    b.unary(op, x)
}

fn binary(function: BinaryFn) -> BinaryOp {
    match function {
        BinaryFn::Add => BinaryOp::Add,
        BinaryFn::Sub => BinaryOp::Sub,
        BinaryFn::Mul => BinaryOp::Mul,
        BinaryFn::Div => BinaryOp::Div,
        BinaryFn::Pow => BinaryOp::Pow,
    }
}
