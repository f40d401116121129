//! The readable form of a kernel. It also prints kernels that the verifier rejects.

use std::fmt::{self, Display, Formatter};

use crate::ids::{BlockId, Value};
use crate::kernel::{Inst, Kernel, Param};
use crate::op::{Conversion, Loop, Op, Type};
use crate::send::{Memory, SendKind, SendMessage};

/// Shows a variant's name in lower case.
struct Lower<T>(T);

impl<T: fmt::Debug> Display for Lower<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:?}", self.0).to_lowercase())
    }
}

/// Shows values with commas between them.
struct List<'a>(&'a [Value]);

impl Display for List<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (position, value) in self.0.iter().enumerate() {
            write!(f, "{}{value}", if position == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Lower(self).fmt(f)
    }
}

impl Display for Conversion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let flag = |set: bool, name: &'static str| if set { name } else { "" };
        match *self {
            Self::IntToFloat { signed } => write!(f, "to_float{}", flag(signed, ".signed")),
            Self::FloatToInt { signed, toward_zero } => {
                write!(f, "to_int{}{}", flag(signed, ".signed"), flag(toward_zero, ".toward_zero"))
            }
            Self::Decode(format) => write!(f, "decode.{}", Lower(format)),
            Self::Encode { format, saturate } => {
                write!(f, "encode.{}{}", Lower(format), flag(saturate, ".saturate"))
            }
            Self::SignExtend => f.write_str("sign_extend"),
            Self::ZeroExtend => f.write_str("zero_extend"),
            Self::Bitcast | Self::Truncate | Self::Resize => Lower(self).fmt(f),
        }
    }
}

impl Display for SendMessage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{} ", Lower(self.op), self.bytes)?;
        match &self.kind {
            SendKind::Scattered => {}
            SendKind::Block(count) => write!(f, "block of {count} ")?,
            SendKind::Surface(surface) => {
                let along = if surface.transposed { "columns" } else { "rows" };
                write!(f, "{} {along} of surface({}) ", surface.count, List(&surface.operands))?;
            }
        }
        match self.memory {
            Memory::Global(buffer) => write!(f, "{buffer}[{}", self.offset)?,
            Memory::Local(local) => write!(f, "local{}[{}", local.index(), self.offset)?,
        }
        match self.displacement {
            0 => f.write_str("]")?,
            displacement => write!(f, " {displacement:+}]")?,
        }
        if !self.data.is_empty() {
            write!(f, ", {}", List(&self.data))?;
        }
        self.mask.map_or(Ok(()), |mask| write!(f, " where {mask}"))
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Const(Type::Bool, bits) => write!(f, "{}", bits != 0),
            Self::Const(Type::F32, bits) => write!(f, "{:?}", f32::from_bits(bits as u32)),
            Self::Const(Type::F64, bits) => write!(f, "{:?}", f64::from_bits(bits)),
            Self::Const(Type::I32, bits) if bits > 0xffff => write!(f, "{bits:#x}"),
            Self::Const(_, bits) => write!(f, "{}", bits as i64),
            Self::Param(param) => write!(f, "param{}", param.index()),
            Self::Buffer(param, index) => write!(f, "param{}[{index}]", param.index()),
            Self::Builtin(builtin) => Lower(builtin).fmt(f),
            Self::Unary(op, x) => write!(f, "{} {x}", Lower(op)),
            Self::Binary(op, x, y) => write!(f, "{} {x}, {y}", Lower(op)),
            Self::Compare(op, x, y) => write!(f, "{} {x}, {y}", Lower(op)),
            Self::Select(condition, x, y) => write!(f, "select {condition}, {x}, {y}"),
            Self::Convert(conversion, _, x) => write!(f, "{conversion} {x}"),
            Self::Send(ref send) => send.fmt(f),
            Self::Barrier => f.write_str("barrier"),
            Self::If(condition, ..) => write!(f, "if {condition}"),
            Self::Loop(ref repeated) => {
                let Loop { count, initial, .. } = &**repeated;
                write!(f, "loop {count} times from ({})", List(initial))
            }
        }
    }
}

impl Kernel {
    /// One instruction as the printer shows it, without the blocks inside it.
    pub(crate) fn line(&self, inst: &Inst) -> String {
        let typed = |&value: &Value| format!("{value}: {}", self.type_of(value));
        let results: Vec<String> = inst.results.iter().map(typed).collect();
        format!("{}{}{}", results.join(", "), if results.is_empty() { "" } else { " = " }, inst.op)
    }

    fn print_block(
        &self,
        f: &mut Formatter<'_>,
        id: BlockId,
        depth: usize,
        printed: &mut [bool],
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        match printed.get_mut(id.index()) {
            Some(printed @ false) => *printed = true,
            _ => return writeln!(f, "{indent}(block {} is unknown or repeated)", id.index()),
        }
        let block = self.block(id);
        if let [iteration, carried @ ..] = &block.params[..] {
            writeln!(f, "{indent}iteration {iteration} with ({})", List(carried))?;
        }
        for inst in &block.insts {
            write!(f, "{indent}{}", self.line(inst))?;
            if let Op::If(_, then, otherwise) = inst.op {
                f.write_str(" {\n")?;
                self.print_block(f, then, depth + 1, printed)?;
                if self.blocks.get(otherwise.index()) != Some(&Default::default()) {
                    writeln!(f, "{indent}}} else {{")?;
                    self.print_block(f, otherwise, depth + 1, printed)?;
                }
                write!(f, "{indent}}}")?;
            } else if let Op::Loop(repeated) = &inst.op {
                f.write_str(" {\n")?;
                self.print_block(f, repeated.body, depth + 1, printed)?;
                write!(f, "{indent}}}")?;
            }
            writeln!(f)?;
        }
        if !block.yields.is_empty() {
            writeln!(f, "{indent}yield {}", List(&block.yields))?;
        }
        Ok(())
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, group_size, max_groups, .. } = self;
        writeln!(f, "kernel {name}, up to {max_groups} groups of {group_size} threads {{")?;
        if let Some(size) = self.sub_group_size {
            writeln!(f, "  sub-groups of {size}")?;
        }
        for (index, param) in self.params.iter().enumerate() {
            write!(f, "  param{index}: ")?;
            match *param {
                Param::Scalar { ty, range: None } => writeln!(f, "{ty}")?,
                Param::Scalar { ty, range: Some((low, high)) } => {
                    writeln!(f, "{ty} in {low}..={high}")?;
                }
                Param::Buffers { count, writable } => {
                    writeln!(f, "{count} x {}buffer", if writable { "writable " } else { "" })?;
                }
            }
        }
        for (index, bytes) in self.locals.iter().enumerate() {
            writeln!(f, "  local{index}: {bytes} bytes")?;
        }
        self.print_block(f, BlockId::new(0), 1, &mut vec![false; self.blocks.len()])?;
        writeln!(f, "}}")
    }
}
