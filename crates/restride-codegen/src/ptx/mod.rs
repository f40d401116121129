//! PTX, which NVIDIA's driver compiles without a toolkit.

mod send;
mod value;

use std::fmt::Write;

use restride_common::Result;
use restride_ir::{Block, Inst, Kernel, Loop, Op, Param, Type, Value, VerifiedKernel};

/// Scratch registers of 16, 32 and 64 bits, and a predicate. Only `%inverse` is live between
/// instructions.
const SCRATCH: &str = "    .reg .b16 %h, %g;\n    .reg .b32 %t, %u;\n    .reg .b64 %w;\n    .reg .pred %q;\n    .reg .f32 %inverse;\n";

/// A PTX module with this one kernel, named by [`Kernel::entry_point`], for the oldest architecture
/// from sm_70 on that has its conversions.
///
/// Its one parameter is an array of 64-bit words, with a word for each number and each buffer.
///
/// # Errors
///
/// If the kernel has transcendental functions, sub-group messages, float atomics, or conversions
/// that no architecture has.
pub fn ptx(kernel: &VerifiedKernel) -> Result<String> {
    let mut words = 0;
    let slots = kernel.params().iter().map(|param| {
        let count = if let Param::Buffers { count, .. } = *param { count } else { 1 };
        words += count;
        words - count
    });
    let mut emitter = Emitter {
        kernel,
        slots: slots.collect(),
        facts: vec![Fact::None; kernel.value_count()],
        inverted: None,
        text: String::new(),
        architecture: Architecture::Volta,
    };
    emitter.block(kernel.body(), &[])?;
    let (version, target) = match emitter.architecture {
        Architecture::Volta => ("6.3", "sm_70"),
        Architecture::Ampere => ("7.0", "sm_80"),
        Architecture::Ada => ("8.1", "sm_89"),
    };
    let arguments = if words == 0 {
        String::new()
    } else {
        format!(".param .align 8 .b8 arguments[{}]", 8 * words)
    };
    let locals = kernel.locals().iter().enumerate();
    let locals: String = locals
        .map(|(id, bytes)| format!("    .shared .align 16 .b8 local{id}[{bytes}];\n"))
        .collect();
    let (name, threads, values) =
        (kernel.entry_point(), kernel.group_size(), kernel.value_count() + 1);
    Ok(format!(
        ".version {version}\n.target {target}\n.address_size 64\n\n\
         .visible .entry {name}({arguments})\n.maxntid {threads}, 1, 1\n{{\n\
         {locals}{SCRATCH}    .reg .pred %p<{values}>;\n    .reg .b32 %r<{values}>;\n    \
         .reg .b64 %d<{values}>;\n{}    ret;\n}}\n",
        emitter.text
    ))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Architecture {
    Volta,
    Ampere,
    Ada,
}

/// What later instructions can use of a value's definition.
#[derive(Clone, Copy)]
enum Fact {
    None,
    Constant(u64),
    ReadOnlyBuffer,
    /// It is a 16-bit float's code.
    Half,
    /// It is the code in this value, moved to the upper half.
    Upper(Value),
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    /// The first word of each parameter.
    slots: Vec<u32>,
    facts: Vec<Fact>,
    /// The value whose reciprocal is in the register `%inverse`, on every way to this instruction.
    inverted: Option<Value>,
    text: String,
    architecture: Architecture,
}

/// Appends a formatted instruction.
macro_rules! emit {
    ($emitter:expr, $($format:tt)*) => {
        $emitter.instruction(format_args!($($format)*))
    };
}
use emit;

/// A value's register. Integers and floats of one width share theirs.
#[derive(Clone, Copy)]
struct Register(Type, usize);

impl std::fmt::Display for Register {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let file = match self.0 {
            Type::Bool => 'p',
            Type::I32 | Type::F32 => 'r',
            Type::I64 | Type::F64 | Type::Buffer => 'd',
        };
        write!(f, "%{file}{}", self.1)
    }
}

impl Register {
    fn width(self) -> u32 {
        if matches!(self.0, Type::I32 | Type::F32) { 32 } else { 64 }
    }

    /// The type of an instruction that reads it as an integer of this kind, unless it is none.
    fn typed(self, integer: char) -> String {
        match self.0 {
            Type::Bool => "pred".to_owned(),
            Type::F32 | Type::F64 => format!("f{}", self.width()),
            Type::I32 | Type::I64 | Type::Buffer => format!("{integer}{}", self.width()),
        }
    }
}

impl Emitter<'_> {
    fn instruction(&mut self, text: std::fmt::Arguments<'_>) {
        writeln!(self.text, "    {text};").expect("a string takes any text");
    }

    fn register(&self, value: Value) -> Register {
        Register(self.kernel.type_of(value), value.index())
    }

    /// Emits a block, and moves what it yields to `results`.
    #[expect(clippy::wildcard_enum_match_arm, reason = "`value` tells the others apart")]
    fn block(&mut self, block: &Block, results: &[Value]) -> Result<()> {
        self.inverted = None;
        for Inst { op, results, .. } in &block.insts {
            match *op {
                Op::Send(ref send) => self.send(send, results)?,
                Op::Barrier => emit!(self, "bar.sync 0"),
                Op::If(condition, then, otherwise) => {
                    let (condition, label) = (self.register(condition), then.index());
                    emit!(self, "@!{condition} bra ELSE{label}");
                    self.block(self.kernel.block(then), results)?;
                    self.text += &format!("    bra END{label};\nELSE{label}:\n");
                    self.block(self.kernel.block(otherwise), results)?;
                    self.text += &format!("END{label}:\n");
                }
                Op::Loop(ref repeated) => self.repeat(repeated, results)?,
                _ => self.value(op, results[0])?,
            }
        }
        self.assign(results, &block.yields);
        self.inverted = None;
        Ok(())
    }

    fn assign(&mut self, targets: &[Value], sources: &[Value]) {
        for (&target, &source) in targets.iter().zip(sources) {
            let (target, source) = (self.register(target), self.register(source));
            emit!(self, "mov.{} {target}, {source}", target.typed('b'));
        }
    }

    /// The carried values live in the results. Each iteration reads copies of them, so that the
    /// order of its moves does not matter.
    fn repeat(&mut self, repeated: &Loop, results: &[Value]) -> Result<()> {
        let (body, label) = (self.kernel.block(repeated.body), repeated.body.index());
        let (iteration, count) = (self.register(body.params[0]), self.register(repeated.count));
        self.assign(results, &repeated.initial);
        emit!(self, "mov.b32 {iteration}, 0");
        self.text += &format!("LOOP{label}:\n");
        emit!(self, ".pragma \"nounroll\"");
        emit!(self, "setp.ge.s32 %q, {iteration}, {count}");
        emit!(self, "@%q bra END{label}");
        self.assign(&body.params[1..], results);
        self.block(body, results)?;
        emit!(self, "add.s32 {iteration}, {iteration}, 1");
        self.text += &format!("    bra LOOP{label};\nEND{label}:\n");
        Ok(())
    }
}
