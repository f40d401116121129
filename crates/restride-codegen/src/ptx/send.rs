//! Memory messages. A mask is the instruction's predicate.

use restride_common::Result;
use restride_ir::{Memory, SendKind, SendMessage, SendOp, Value};

use super::{Emitter, Fact, emit};
use crate::lacks;

impl Emitter<'_> {
    pub(super) fn send(&mut self, send: &SendMessage, results: &[Value]) -> Result<()> {
        // The hardware's float addition flushes subnormals.
        if send.kind != SendKind::Scattered || send.op == SendOp::AtomicFloatAdd {
            return Err(lacks(self.kernel, "PTX", (send.op, &send.kind)));
        }
        let (space, address) = self.address(send);
        let guard = send.mask.map_or(String::new(), |mask| format!("@{} ", self.register(mask)));
        let words = if send.op == SendOp::Load { results } else { &send.data };
        let words: Vec<String> =
            words.iter().map(|&word| self.register(word).to_string()).collect();
        let (ty, data) = match send.bytes {
            ..=4 => (format!("u{}", 8 * send.bytes), words.concat()),
            _ => (format!("v{}.u32", send.words()), format!("{{{}}}", words.join(", "))),
        };
        match send.op {
            SendOp::Load => {
                for word in words.iter().filter(|_| send.mask.is_some()) {
                    emit!(self, "mov.b32 {word}, 0");
                }
                let is_constant = matches!(send.memory, Memory::Global(buffer)
                    if matches!(self.facts[buffer.index()], Fact::ReadOnlyBuffer));
                let cache = if is_constant { ".nc" } else { "" };
                emit!(self, "{guard}ld.{space}{cache}.{ty} {data}, {address}");
            }
            SendOp::Store => emit!(self, "{guard}st.{space}.{ty} {address}, {data}"),
            SendOp::Prefetch if space == "global" => {
                emit!(self, "{guard}prefetch.global.L2 {address}")
            }
            SendOp::AtomicAdd => emit!(self, "{guard}red.{space}.add.u32 {address}, {data}"),
            SendOp::AtomicMax => emit!(self, "{guard}red.{space}.max.s32 {address}, {data}"),
            SendOp::AtomicExchange => {
                let old = self.register(results[0]);
                emit!(self, "mov.b32 {old}, 0");
                emit!(self, "{guard}atom.{space}.exch.b32 {old}, {address}, {data}");
            }
            SendOp::ExchangedFloatAdd => {
                let label = self.text.len();
                if let Some(mask) = send.mask.map(|mask| self.register(mask)) {
                    emit!(self, "@!{mask} bra ADDED{label}");
                }
                self.text += &format!(
                    "    {{\n    .reg .b32 old, seen;\n    mov.b32 seen, 0;\nADD{label}:\n    \
                     mov.b32 old, seen;\n    add.rn.f32 %u, old, {data};\n    \
                     atom.{space}.cas.b32 seen, {address}, old, %u;\n    \
                     setp.ne.b32 %q, seen, old;\n    @%q bra ADD{label};\n    }}\nADDED{label}:\n"
                );
            }
            SendOp::Prefetch | SendOp::AtomicFloatAdd => {}
        }
        Ok(())
    }

    /// Computes the address in a scratch register. Gives the state space and the operand.
    fn address(&mut self, send: &SendMessage) -> (&'static str, String) {
        let (offset, displacement) = (self.register(send.offset), send.displacement);
        match send.memory {
            Memory::Local(local) => {
                emit!(self, "cvt.u32.u{} %u, {offset}", offset.width());
                emit!(self, "mov.u32 %t, local{}", local.index());
                emit!(self, "add.s32 %t, %t, %u");
                emit!(self, "add.s32 %t, %t, {}", displacement as i32);
                ("shared", "[%t]".to_owned())
            }
            Memory::Global(buffer) => {
                let buffer = self.register(buffer);
                emit!(self, "cvt.s64.s{} %w, {offset}", offset.width());
                emit!(self, "add.s64 %w, {buffer}, %w");
                match i32::try_from(displacement) {
                    Ok(short) => ("global", format!("[%w+{short}]")),
                    Err(_) => {
                        emit!(self, "add.s64 %w, %w, {displacement}");
                        ("global", "[%w]".to_owned())
                    }
                }
            }
        }
    }
}
