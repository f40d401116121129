//! Memory messages as C statements.

use restride_ir::{Memory, SendKind, SendMessage, SendOp, Surface, Value};

use super::Emitter;
use crate::opencl::Need;
use crate::opencl::expression::signed;

impl Emitter<'_> {
    pub(super) fn send(&mut self, send: &SendMessage, results: &[Value]) {
        let guard = send.mask.map(|mask| format!("if ({}) ", self.text(mask))).unwrap_or_default();
        let data: Vec<&str> = send.data.iter().map(|&word| self.text(word)).collect();
        let (data, (space, address)) = (data.join(", "), self.address(send));
        let element = ["uchar", "ushort", "uint"][usize::from(send.bytes.min(4) / 2)];
        // A scattered message is one access of its full width, so the compiler knows its alignment.
        let (ty, load, store) = match &send.kind {
            SendKind::Surface(surface) => {
                return self.surface(send, surface, (&guard, element, &address, &data), results);
            }
            SendKind::Scattered => {
                let place = format!("*({space} bytes{} *)({address})", send.bytes);
                (
                    format!("bytes{}", send.bytes),
                    place.clone(),
                    format!("{place} = (bytes{})({data})", send.bytes),
                )
            }
            &SendKind::Block(count) => {
                let count = if count == 1 { String::new() } else { count.to_string() };
                let suffix = ["_uc", "_us", ""][usize::from(send.bytes / 2)].to_owned() + &count;
                let pointer = format!("({space} {element} *)({address})");
                let store = format!(
                    "intel_sub_group_block_write{suffix}({pointer}, ({element}{count})({data}))"
                );
                (
                    format!("{element}{count}"),
                    format!("intel_sub_group_block_read{suffix}({pointer})"),
                    store,
                )
            }
        };
        let word = format!("(volatile {space} uint *)({address})");
        let statement = match send.op {
            SendOp::Load => return self.load(&guard, &ty, &load, results),
            SendOp::Store => store,
            SendOp::Prefetch if matches!(send.memory, Memory::Local(_)) => return,
            SendOp::Prefetch => {
                format!("prefetch((__global const uchar *)({address}), {})", send.bytes)
            }
            SendOp::AtomicAdd => format!("atomic_add({word}, {data})"),
            SendOp::AtomicMax => {
                format!("atomic_max((volatile {space} int *)({address}), as_int({data}))")
            }
            SendOp::AtomicExchange => {
                return self.load(&guard, &ty, &format!("atomic_xchg({word}, {data})"), results);
            }
            // OpenCL C 1.2 has no other way to add floats.
            SendOp::AtomicFloatAdd | SendOp::ExchangedFloatAdd => {
                self.body.needs.insert(Need::AddFloat);
                format!("ADD_FLOAT({word}, {data})")
            }
        };
        self.line(&format!("{guard}{statement};"));
    }

    fn load(&mut self, guard: &str, ty: &str, expression: &str, results: &[Value]) {
        let loaded = format!("m{}", results[0].index());
        if guard.is_empty() {
            self.line(&format!("const {ty} {loaded} = {expression};"));
        } else {
            self.line(&format!("{ty} {loaded} = ({ty})(0);"));
            self.line(&format!("{guard}{loaded} = {expression};"));
        }
        match *results {
            [only] => self.define(only, &loaded),
            _ => results
                .iter()
                .enumerate()
                .for_each(|(at, &word)| self.define(word, &format!("{loaded}.s{at}"))),
        }
    }

    fn surface(
        &mut self,
        send: &SendMessage,
        surface: &Surface,
        (guard, element, address, data): (&str, &str, &str, &str),
        results: &[Value],
    ) {
        let [width, height, pitch, x, y] =
            surface.operands.map(|operand| self.text(operand).to_owned());
        let shape = match surface.transposed {
            true => "transpose_32b_16r8x1c".to_owned(),
            false => format!("{}b_{}r16x1c", 8 * send.bytes, surface.count),
        };
        let call = |verb: &str, rest: &str| {
            format!(
                "intel_sub_group_2d_block_{verb}_{shape}((__global void *)({address}), {width}, {height}, {pitch}, (int2)({x}, {y}){rest});"
            )
        };
        match send.op {
            SendOp::Prefetch => self.line(&format!("{guard}{}", call("prefetch", ""))),
            SendOp::Load => {
                let loaded = format!("m{}", results[0].index());
                self.line(&format!("{element} {loaded}[{}] = {{0}};", surface.count));
                self.line(&format!("{guard}{}", call("read", &format!(", {loaded}"))));
                results
                    .iter()
                    .enumerate()
                    .for_each(|(at, &word)| self.define(word, &format!("{loaded}[{at}]")));
            }
            SendOp::Store => self.line(&format!(
                "{guard}{{ {element} rows[] = {{{data}}}; {} }}",
                call("write", ", rows")
            )),
            SendOp::AtomicAdd
            | SendOp::AtomicMax
            | SendOp::AtomicExchange
            | SendOp::AtomicFloatAdd
            | SendOp::ExchangedFloatAdd => unreachable!("the verifier keeps atomics off surfaces"),
        }
    }

    /// The address space and the address. Offset and displacement are summed first, since only
    /// their sum is inside the memory.
    fn address(&self, send: &SendMessage) -> (&'static str, String) {
        let (space, base) = match send.memory {
            Memory::Global(buffer) => {
                (self.values[buffer.index()].space, self.text(buffer).to_owned())
            }
            Memory::Local(id) => ("__local", format!("(__local uchar *)local{}", id.index())),
        };
        let offset = signed(self.kernel.type_of(send.offset), self.text(send.offset));
        let offset = match send.displacement {
            0 => format!("(long){offset}"),
            bytes @ 1.. => format!("((long){offset} + {bytes}l)"),
            bytes => format!("((long){offset} - {}l)", bytes.unsigned_abs()),
        };
        (space, format!("{base} + {offset}"))
    }
}
