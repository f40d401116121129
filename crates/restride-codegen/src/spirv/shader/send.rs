//! Memory messages in a shader.

use restride_common::Result;
use restride_ir::{Memory, SendKind, SendMessage, SendOp, Type, Value};
use rspirv::spirv::{BuiltIn, Op, Scope, Word};

use super::memory::{Place, Region};
use super::{Interface, Slot};
use crate::buffers::BufferParam;
use crate::lacks;
use crate::spirv::Emitter;

impl Emitter<'_, Interface> {
    pub(super) fn message(&mut self, send: &SendMessage) -> Result<Vec<Word>> {
        if send.kind != SendKind::Scattered || send.op == SendOp::AtomicFloatAdd {
            return Err(lacks(self.kernel, "Vulkan", (send.op, &send.kind)));
        }
        let buffer = match send.memory {
            Memory::Global(buffer) => buffer,
            Memory::Local(local) => {
                let offset = self.short_offset(send, self.local_start(local.index()));
                return Ok(self.access(send, Place::Array { region: Region::Local, offset }));
            }
        };
        let (param, index) = self.flavour.buffers[&buffer];
        let BufferParam { count, writable } = BufferParam::of(self.kernel, param.index());
        let Slot::Binding(first) = self.flavour.slots[param.index()] else {
            let address = self.address(send, buffer);
            return Ok(self.access(send, Place::Address { address, writable }));
        };
        let offset = self.short_offset(send, 0);
        let place = |index: u32| Place::Array {
            region: Region::Binding { binding: first + index.min(count - 1), writable },
            offset,
        };
        Ok(match self.flavour.constants.get(&index).copied().or((count == 1).then_some(0)) {
            Some(index) => self.access(send, place(index)),
            None => self.access_one_of(send, self.id(buffer), (0..count).map(place).collect()),
        })
    }

    /// A descriptor spans at most 4 GiB, so the low half of an offset is all of it.
    fn short_offset(&mut self, send: &SendMessage, start: u32) -> Word {
        let (offset, fixed) =
            (self.as_word(send.offset), start.wrapping_add(send.displacement as u32));
        let offset = self.m.with_constant(Op::IAdd, Type::I32, offset, fixed.into());
        self.per_thread(offset, 32)
    }

    /// The same address, but the driver cannot tell that threads share it.
    fn per_thread(&mut self, address: Word, bits: u32) -> Word {
        if !self.flavour.target.loads_ahead {
            return address;
        }
        let (word, ty) = (self.m.int(32), self.m.int(bits));
        let triple = self.m.vector(word, 3);
        // The grid has one row.
        let factors =
            [(BuiltIn::WorkgroupId, 1), (BuiltIn::LocalInvocationId, 0)].map(|(id, at)| {
                let coordinates = self.m.builtin(id, triple);
                self.m.extract(word, coordinates, at)
            });
        let zero = self.m.op(Op::IMul, word, &factors);
        let zero = if bits == 32 { zero } else { self.m.op(Op::UConvert, ty, &[zero]) };
        self.m.op(Op::IAdd, ty, &[address, zero])
    }

    fn address(&mut self, send: &SendMessage, buffer: Value) -> Word {
        let (long, mut offset) = (self.m.int(64), self.id(send.offset));
        if self.kernel.type_of(send.offset) == Type::I32 {
            offset = self.m.op(Op::SConvert, long, &[offset]);
        }
        let sum = self.m.op(Op::IAdd, long, &[self.id(buffer), offset]);
        let sum = self.m.with_constant(Op::IAdd, Type::I64, sum, send.displacement as u64);
        self.per_thread(sum, 64)
    }

    /// A switch, since indexing descriptors differently in each thread is an optional feature.
    fn access_one_of(&mut self, send: &SendMessage, index: Word, places: Vec<Place>) -> Vec<Word> {
        let (labels, end) = self.m.switch(index, places.len());
        let arms = places.into_iter().zip(labels).map(|(place, label)| {
            self.m.start(label);
            (self.access(send, place), self.m.jump(end))
        });
        let (arms, word): (Vec<_>, _) = (arms.collect(), self.m.int(32));
        self.m.merge(end, &vec![word; arms[0].0.len()], &arms)
    }

    fn access(&mut self, send: &SendMessage, place: Place) -> Vec<Word> {
        let data: Vec<Word> = send.data.iter().map(|&value| self.id(value)).collect();
        match send.op {
            SendOp::Load => return self.read(place, send.bytes),
            SendOp::Store => self.write(place, send.bytes, &data),
            SendOp::AtomicAdd => _ = self.atomic(Op::AtomicIAdd, place, data[0]),
            SendOp::AtomicMax => _ = self.atomic(Op::AtomicSMax, place, data[0]),
            SendOp::AtomicExchange => return vec![self.atomic(Op::AtomicExchange, place, data[0])],
            SendOp::ExchangedFloatAdd => {
                let (pointer, scope, float) =
                    (self.pointer(place, 4), self.scope(place), self.m.float(32));
                let addend = self.m.op(Op::Bitcast, float, &data);
                self.m.exchange_float_sum(pointer, scope, addend);
            }
            SendOp::Prefetch | SendOp::AtomicFloatAdd => {}
        }
        Vec::new()
    }

    fn read(&mut self, place: Place, bytes: u8) -> Vec<Word> {
        let (word, words) = (self.m.int(32), 0..usize::from(bytes / 4));
        if self.has_width(place, bytes) {
            let value = self.load(place, bytes);
            return match bytes {
                ..4 => vec![self.m.op(Op::UConvert, word, &[value])],
                4 => vec![value],
                _ => words.map(|at| self.m.extract(word, value, at)).collect(),
            };
        }
        if bytes > 4 {
            return self.words(place, bytes).into_iter().map(|word| self.load(word, 4)).collect();
        }
        let (place, shift) = self.enclosing_word(place);
        let whole = self.load(place, 4);
        let lowered = self.m.op(Op::ShiftRightLogical, word, &[whole, shift]);
        vec![self.m.with_constant(Op::BitwiseAnd, Type::I32, lowered, (1 << (8 * bytes)) - 1)]
    }

    fn write(&mut self, place: Place, bytes: u8, data: &[Word]) {
        if self.has_width(place, bytes) {
            let ty = self.element(bytes);
            let value = match bytes {
                ..4 => self.m.op(Op::UConvert, ty, data),
                4 => data[0],
                _ => self.m.op(Op::CompositeConstruct, ty, data),
            };
            return self.store(place, bytes, value);
        }
        if bytes > 4 {
            let words = self.words(place, bytes).into_iter().zip(data);
            return words.for_each(|(word, &value)| self.store(word, 4, value));
        }
        // Other threads may be writing the rest of the word.
        let ((place, shift), m) = (self.enclosing_word(place), &mut *self.m);
        let (word, ones) = (m.int(32), m.constant(Type::I32, (1 << (8 * bytes)) - 1));
        let code = m.op(Op::BitwiseAnd, word, &[data[0], ones]);
        let [field, code] = [ones, code].map(|x| m.op(Op::ShiftLeftLogical, word, &[x, shift]));
        let rest = m.op(Op::Not, word, &[field]);
        self.atomic(Op::AtomicAnd, place, rest);
        self.atomic(Op::AtomicOr, place, code);
    }

    fn words(&mut self, place: Place, bytes: u8) -> Vec<Place> {
        let word = |offset: u8| {
            let mut place = place;
            let (position, ty) = place.position();
            *position = self.m.with_constant(Op::IAdd, ty, *position, offset.into());
            place
        };
        (0..bytes).step_by(4).map(word).collect()
    }

    /// The word around a narrow element, and the element's first bit in it.
    fn enclosing_word(&mut self, mut place: Place) -> (Place, Word) {
        let ((position, ty), word) = (place.position(), self.m.int(32));
        let mut byte = self.m.with_constant(Op::BitwiseAnd, ty, *position, 3);
        let integer = self.m.scalar(ty);
        *position = self.m.op(Op::ISub, integer, &[*position, byte]);
        if ty == Type::I64 {
            byte = self.m.op(Op::UConvert, word, &[byte]);
        }
        (place, self.m.with_constant(Op::ShiftLeftLogical, Type::I32, byte, 3))
    }

    fn scope(&mut self, place: Place) -> Word {
        let scope = if place.is_local() { Scope::Workgroup } else { Scope::Device };
        self.m.constant(Type::I32, scope as u64)
    }

    /// Gives the old value.
    fn atomic(&mut self, op: Op, place: Place, operand: Word) -> Word {
        let (pointer, scope) = (self.pointer(place, 4), self.scope(place));
        let (word, relaxed) = (self.m.int(32), self.m.constant(Type::I32, 0));
        self.m.op(op, word, &[pointer, scope, relaxed, operand])
    }
}
