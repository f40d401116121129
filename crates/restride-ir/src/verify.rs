//! Checks that a kernel is well formed, which everything after it relies on.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::ids::{BlockId, Value};
use crate::kernel::{Inst, Kernel, Param};
use crate::op::Type::{Bool, Buffer, F32, F64, I32, I64};
use crate::op::{BinaryOp, CompareOp, Conversion, Loop, Op, Type, UnaryOp};
use crate::send::{Memory, SendKind, SendMessage, SendOp, Surface};

/// More than any device allows, and small enough for the interpreter's tables.
const MAX_GROUP_SIZE: u32 = 1 << 14;
/// Leaves room for a 64-bit index of every thread in a launch.
const MAX_GROUPS: u64 = 1 << 48;
/// Far more than any device has, and few enough for an emitter to list and the interpreter to hold.
const MAX_BUFFERS: u64 = 1 << 16;
const MAX_LOCAL_BYTES: u64 = 1 << 24;

const INTEGERS: &[Type] = &[I32, I64];
const FLOATS: &[Type] = &[F32, F64];
const NUMBERS: &[Type] = &[I32, I64, F32, F64];
const BITS: &[Type] = &[Bool, I32, I64];
const SCALARS: &[Type] = &[Bool, I32, I64, F32, F64];

/// A kernel that [`verify`] accepted. Clones share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VerifiedKernel(Arc<Kernel>);

impl Deref for VerifiedKernel {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl fmt::Display for VerifiedKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The rule that a kernel breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VerifyErrorKind {
    /// The name is not a plain identifier.
    Name,
    /// The size or the number of work-groups is zero or too large.
    Grid,
    /// A parameter or a local array is badly declared, or together they are too large.
    Declaration,
    /// A value, parameter or local array does not exist where it is used.
    Undefined,
    /// An operand has a type that the operation does not take.
    Type,
    /// A send has a bad width or the wrong number of words.
    Send,
    /// A block is used twice, the two blocks of an `If` yield different types, or a loop's body
    /// yields other types than it carries.
    Block,
}

/// Why [`verify`] rejected a kernel, and where.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("in `{place}`: {problem}")]
pub struct VerifyError {
    kind: VerifyErrorKind,
    place: String,
    problem: String,
}

/// Prints the message, since this is what `unwrap` shows to people.
impl std::fmt::Debug for VerifyError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl VerifyError {
    /// The rule that is broken.
    pub fn kind(&self) -> VerifyErrorKind {
        self.kind
    }

    /// The instruction at fault as the printer shows it, or the declaration's name.
    pub fn place(&self) -> &str {
        &self.place
    }
}

type Checked<T = ()> = Result<T, VerifyError>;

/// An error whose place the caller fills in.
fn fail<T>(kind: VerifyErrorKind, problem: impl Into<String>) -> Checked<T> {
    Err(VerifyError { kind, place: String::new(), problem: problem.into() })
}

/// Names the place of an error that has none yet.
fn within(result: Checked, place: impl FnOnce() -> String) -> Checked {
    result.map_err(|error| match error.place.is_empty() {
        true => VerifyError { place: place(), ..error },
        false => error,
    })
}

/// Checks a kernel's declarations, and the scope and type of every operand.
pub fn verify(kernel: Kernel) -> Result<VerifiedKernel, VerifyError> {
    within(check_header(&kernel), || format!("kernel {}", kernel.name.escape_default()))?;
    for (index, param) in kernel.params.iter().enumerate() {
        within(check_param(param), || format!("param{index}"))?;
    }
    if let Some(index) = kernel.locals.iter().position(|&bytes| bytes == 0) {
        let empty = fail(VerifyErrorKind::Declaration, "a local array needs at least one byte");
        within(empty, || format!("local{index}"))?;
    }
    let visible = vec![false; kernel.value_count()];
    let entered = vec![false; kernel.blocks.len()];
    Verifier { kernel: &kernel, visible, entered }.block(BlockId::new(0))?;
    Ok(VerifiedKernel(Arc::new(kernel)))
}

fn check_header(kernel: &Kernel) -> Checked {
    let Kernel { name, group_size, max_groups, .. } = kernel;
    if !name.starts_with(|first: char| first.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        let problem = "a name is an ASCII letter followed by letters, digits and underscores";
        return fail(VerifyErrorKind::Name, problem);
    }
    if !(1..=MAX_GROUP_SIZE).contains(group_size) {
        let problem = format!("the group size is {group_size}, outside 1..={MAX_GROUP_SIZE}");
        return fail(VerifyErrorKind::Grid, problem);
    }
    if let Some(size) =
        kernel.sub_group_size.filter(|size| !size.is_power_of_two() || group_size % size != 0)
    {
        return fail(
            VerifyErrorKind::Grid,
            format!("sub-groups of {size} do not fill a group of {group_size}"),
        );
    }
    if !(1..=MAX_GROUPS).contains(max_groups) {
        let problem = format!("the most groups is {max_groups}, outside 1..={MAX_GROUPS}");
        return fail(VerifyErrorKind::Grid, problem);
    }
    let buffers = kernel.params.iter().map(|param| match *param {
        Param::Buffers { count, .. } => u64::from(count),
        Param::Scalar { .. } => 0,
    });
    let local_bytes = kernel.locals.iter().map(|&bytes| u64::from(bytes));
    for (what, count, most) in [
        ("buffers", buffers.sum::<u64>(), MAX_BUFFERS),
        ("bytes of local memory", local_bytes.sum(), MAX_LOCAL_BYTES),
    ] {
        if count > most {
            let problem = format!("it declares {count} {what}, more than {most}");
            return fail(VerifyErrorKind::Declaration, problem);
        }
    }
    Ok(())
}

fn check_param(param: &Param) -> Checked {
    let problem = match *param {
        Param::Buffers { count: 0, .. } => "a buffer parameter needs at least one buffer",
        Param::Scalar { ty: Bool | Buffer, .. } => "a scalar is an integer or a float",
        Param::Scalar { ty: F32 | F64, range: Some(_) } => "only integers have a range",
        Param::Scalar { range: Some((low, high)), .. } if low > high => "the range is empty",
        Param::Scalar { ty: I32, range: Some((low, high)) }
            if low < i32::MIN.into() || high > i32::MAX.into() =>
        {
            "the range goes beyond a signed i32"
        }
        _ => return Ok(()),
    };
    fail(VerifyErrorKind::Declaration, problem)
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    visible: Vec<bool>,
    entered: Vec<bool>,
}

impl Verifier<'_> {
    /// Checks a block, and gives the types that it yields.
    fn block(&mut self, id: BlockId) -> Checked<Vec<Type>> {
        match self.entered.get_mut(id.index()) {
            Some(entered @ false) => *entered = true,
            _ => return fail(VerifyErrorKind::Block, "a block is unknown or already in use"),
        }
        let block = self.kernel.block(id);
        block.params.iter().for_each(|value| self.visible[value.index()] = true);
        for inst in &block.insts {
            within(self.inst(inst), || self.kernel.line(inst))?;
            inst.results.iter().for_each(|value| self.visible[value.index()] = true);
        }
        let yields = block.yields.iter().map(|&value| self.operand(value, SCALARS)).collect();
        for value in block.insts.iter().flat_map(|inst| &inst.results).chain(&block.params) {
            self.visible[value.index()] = false;
        }
        yields
    }

    fn operand(&self, value: Value, allowed: &[Type]) -> Checked<Type> {
        if self.visible.get(value.index()) != Some(&true) {
            return fail(VerifyErrorKind::Undefined, format!("{value} is not in scope"));
        }
        let ty = self.kernel.type_of(value);
        if !allowed.contains(&ty) {
            let names: Vec<String> = allowed.iter().map(Type::to_string).collect();
            let problem = format!("{value} is {ty}, not {}", names.join(" or "));
            return fail(VerifyErrorKind::Type, problem);
        }
        Ok(ty)
    }

    fn pair(&self, x: Value, y: Value, allowed: &[Type]) -> Checked<Type> {
        self.operand(y, &[self.operand(x, allowed)?])
    }

    fn inst(&mut self, inst: &Inst) -> Checked {
        use BinaryOp::*;
        let params = &self.kernel.params;
        let result = match inst.op {
            Op::Const(Buffer, _) => return fail(VerifyErrorKind::Type, "no buffer is a constant"),
            Op::Const(ty, _) => ty,
            Op::Param(id) => match params.get(id.index()) {
                Some(&Param::Scalar { ty, .. }) => ty,
                _ => return fail(VerifyErrorKind::Undefined, "there is no such scalar parameter"),
            },
            Op::Buffer(id, index) => match params.get(id.index()) {
                Some(Param::Buffers { .. }) => self.operand(index, INTEGERS).and(Ok(Buffer))?,
                _ => return fail(VerifyErrorKind::Undefined, "there is no such buffer parameter"),
            },
            Op::Builtin(_) => I64,
            Op::Unary(UnaryOp::Not, x) => self.operand(x, BITS)?,
            Op::Unary(UnaryOp::RoughExp2 | UnaryOp::RoughReciprocal, x) => {
                self.operand(x, &[Type::F32])?
            }
            Op::Unary(_, x) => self.operand(x, FLOATS)?,
            Op::Binary(Add | Sub | Mul | Div, x, y) => self.pair(x, y, NUMBERS)?,
            Op::Binary(Rem | MulHigh | Min | Max | Shl | Shr | Sar, x, y) => {
                self.pair(x, y, INTEGERS)?
            }
            Op::Binary(And | Or | Xor, x, y) => self.pair(x, y, BITS)?,
            Op::Binary(Pow | RoughAdd | RoughMul, x, y) => self.pair(x, y, FLOATS)?,
            Op::Binary(CoarseDiv, x, y) => self.pair(x, y, &[Type::F32])?,
            Op::Compare(CompareOp::Below, x, y) => self.pair(x, y, INTEGERS).and(Ok(Bool))?,
            Op::Compare(_, x, y) => self.pair(x, y, NUMBERS).and(Ok(Bool))?,
            Op::Select(condition, x, y) => {
                self.operand(condition, &[Bool])?;
                self.pair(x, y, SCALARS)?
            }
            Op::Convert(conversion, to, x) => match sources(conversion, to) {
                [] => return fail(VerifyErrorKind::Type, format!("{conversion} cannot give {to}")),
                from => self.operand(x, from).and(Ok(to))?,
            },
            Op::Send(ref send) => return self.send(send),
            Op::Barrier => return Ok(()),
            Op::Loop(ref repeated) => return self.repeated(repeated),
            Op::If(condition, then, otherwise) => {
                self.operand(condition, &[Bool])?;
                let (then, otherwise) = (self.block(then)?, self.block(otherwise)?);
                if then != otherwise {
                    let problem = format!("the blocks yield {then:?} and {otherwise:?}");
                    return fail(VerifyErrorKind::Block, problem);
                }
                return Ok(());
            }
        };
        match inst.results[..] {
            [value] if self.kernel.type_of(value) == result => Ok(()),
            _ => fail(VerifyErrorKind::Type, format!("the result has to be one {result}")),
        }
    }

    fn repeated(&mut self, Loop { count, initial, body }: &Loop) -> Checked {
        self.operand(*count, &[I32])?;
        let carried = initial.iter().map(|&value| self.operand(value, SCALARS));
        let carried = carried.collect::<Checked<Vec<Type>>>()?;
        let yielded = self.block(*body)?;
        if yielded != carried {
            let problem = format!("it carries {carried:?}, but its body yields {yielded:?}");
            return fail(VerifyErrorKind::Block, problem);
        }
        Ok(())
    }

    fn send(&self, send: &SendMessage) -> Checked {
        match send.memory {
            Memory::Global(buffer) => _ = self.operand(buffer, &[Buffer])?,
            Memory::Local(local) if local.index() < self.kernel.locals.len() => {}
            Memory::Local(_) => {
                return fail(VerifyErrorKind::Undefined, "there is no such local array");
            }
        }
        self.operand(send.offset, INTEGERS)?;
        send.mask.map(|mask| self.operand(mask, &[Bool])).transpose()?;
        if let SendKind::Surface(surface) = &send.kind {
            surface
                .operands
                .iter()
                .try_for_each(|&operand| self.operand(operand, &[I32]).map(drop))?;
        }
        if let Some(problem) = misshapen(send, self.kernel.sub_group_size) {
            return fail(VerifyErrorKind::Send, problem);
        }
        let words = if send.op.writes() { send.words() } else { 0 };
        if send.data.len() != words {
            let problem = format!("it carries {} words, not {words}", send.data.len());
            return fail(VerifyErrorKind::Send, problem);
        }
        send.data.iter().try_for_each(|&word| self.operand(word, &[I32]).map(drop))
    }
}

/// The rule on a message's shape that it breaks.
fn misshapen(send: &SendMessage, sub_group_size: Option<u32>) -> Option<&'static str> {
    let SendMessage { op, bytes, .. } = *send;
    let shared = !op.is_atomic() && matches!(send.memory, Memory::Global(_));
    let (holds, rule) = match &send.kind {
        SendKind::Scattered if op.is_atomic() => (bytes == 4, "an atomic has 4 bytes"),
        SendKind::Scattered => {
            (matches!(bytes, 1 | 2 | 4 | 8 | 16), "the width has to be 1, 2, 4, 8 or 16 bytes")
        }
        _ if !shared => (false, "a sub-group's message is for global memory, and is no atomic"),
        SendKind::Block(count) => (
            sub_group_size.is_some()
                && matches!(bytes, 1 | 2 | 4)
                && matches!(count, 1 | 2 | 4 | 8),
            "a block needs a sub-group size, and has 1, 2, 4 or 8 elements of 1, 2 or 4 bytes",
        ),
        SendKind::Surface(_) if sub_group_size != Some(Surface::LANES) => {
            (false, "a surface needs sub-groups of 16")
        }
        SendKind::Surface(surface) => {
            let most = match (op, bytes, surface.transposed) {
                (SendOp::Load, 4, true) => {
                    return (surface.count != 8).then_some("a transposed load has 8 elements");
                }
                (SendOp::Load, 2 | 4, false) | (SendOp::Prefetch, 4, false) => 32,
                (SendOp::Store, 2 | 4, false) => 8,
                _ => 0,
            };
            (
                surface.count.is_power_of_two() && surface.count <= most,
                "no rectangle has this shape",
            )
        }
    };
    (!holds).then_some(rule)
}

/// The types from which a conversion can give `to`.
fn sources(conversion: Conversion, to: Type) -> &'static [Type] {
    use Conversion::*;
    match (conversion, to) {
        (Bitcast | Decode(_), F32) | (SignExtend | ZeroExtend, I64) => &[I32],
        (Bitcast, F64) | (Truncate, I32) => &[I64],
        (Bitcast, I32) | (Resize, F64) => &[F32],
        (Bitcast, I64) | (Resize, F32) => &[F64],
        (IntToFloat { .. }, F32 | F64) => INTEGERS,
        (FloatToInt { .. }, I32 | I64) | (Encode { .. }, I32) => FLOATS,
        _ => &[],
    }
}
