//! Memory messages in the Kernel flavour.

use restride_ir::{Memory, SendKind, SendMessage, SendOp, Surface, Type};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, MemoryAccess, Op, OpenclStd100Op, Scope, StorageClass, Word};

use super::Function;
use crate::spirv::Emitter;
use crate::spirv::module::WELL_FORMED;

impl Emitter<'_, Function> {
    pub(super) fn message(&mut self, send: &SendMessage) -> Vec<Word> {
        let (word, element) = (self.m.int(32), self.m.int(8 * u32::from(send.bytes.min(4))));
        let resize = |emitter: &mut Self, to: Word, x: Word| {
            if element == word { x } else { emitter.m.op(Op::UConvert, to, &[x]) }
        };
        let data: Vec<Word> =
            send.data.iter().map(|&value| resize(self, element, self.id(value))).collect();
        let loaded = if let SendKind::Surface(surface) = &send.kind {
            self.surface(send, surface, element, &data)
        } else {
            self.linear(send, element, &data)
        };
        loaded.into_iter().map(|x| resize(self, word, x)).collect()
    }

    /// A message to an address, and not to a surface.
    fn linear(&mut self, send: &SendMessage, element: Word, data: &[Word]) -> Vec<Word> {
        match send.op {
            SendOp::Load | SendOp::Store => self.vector(send, element, data),
            SendOp::Prefetch if matches!(send.memory, Memory::Local(_)) => Vec::new(),
            SendOp::Prefetch => {
                let (byte, void, bytes) = (
                    self.m.int(8),
                    self.m.b.type_void(),
                    self.m.constant(Type::I64, send.bytes.into()),
                );
                let operands = [self.pointer(send, byte), bytes];
                self.m.call(OpenclStd100Op::prefetch as Word, void, &operands);
                Vec::new()
            }
            SendOp::AtomicAdd
            | SendOp::AtomicMax
            | SendOp::AtomicFloatAdd
            | SendOp::AtomicExchange
            | SendOp::ExchangedFloatAdd => Vec::from_iter(self.atomic(send, data[0])),
        }
    }

    fn vector(&mut self, send: &SendMessage, element: Word, data: &[Word]) -> Vec<Word> {
        let (ty, is_block) =
            (self.m.vector(element, send.words()), send.kind != SendKind::Scattered);
        let pointer = self.pointer(send, if is_block { element } else { ty });
        let (aligned, alignment) =
            (Some(MemoryAccess::ALIGNED), [Operand::LiteralBit32(send.bytes.into())]);
        let m = &mut self.m;
        if is_block {
            m.require_extension("SPV_INTEL_subgroups", Capability::SubgroupBufferBlockIOINTEL);
        }
        if send.op == SendOp::Store {
            let value =
                if data.len() == 1 { data[0] } else { m.op(Op::CompositeConstruct, ty, data) };
            match is_block {
                true => m.effect(Op::SubgroupBlockWriteINTEL, &[pointer, value]),
                false => m.b.store(pointer, value, aligned, alignment).expect(WELL_FORMED),
            }
            return Vec::new();
        }
        let value = match is_block {
            true => m.op(Op::SubgroupBlockReadINTEL, ty, &[pointer]),
            false => m.b.load(ty, None, pointer, aligned, alignment).expect(WELL_FORMED),
        };
        if ty == element {
            vec![value]
        } else {
            (0..send.words()).map(|at| m.extract(element, value, at)).collect()
        }
    }

    fn surface(
        &mut self,
        send: &SendMessage,
        surface: &Surface,
        element: Word,
        data: &[Word],
    ) -> Vec<Word> {
        let (byte, word) = (self.m.int(8), self.m.int(32));
        let (base, [width, height, pitch, x, y]) =
            (self.pointer(send, byte), surface.operands.map(|operand| self.id(operand)));
        let m = &mut self.m;
        m.require_extension("SPV_INTEL_2d_block_io", Capability::Subgroup2DBlockIOINTEL);
        let (count, pair) = (u32::from(surface.count), m.vector(word, 2));
        let (columns, rows) =
            if surface.transposed { (count, Surface::LANES) } else { (Surface::LANES, count) };
        let shape =
            [send.bytes.into(), columns, rows, 1].map(|size| m.constant(Type::I32, size.into()));
        let place = [base, width, height, pitch, m.op(Op::CompositeConstruct, pair, &[x, y])];
        if send.op == SendOp::Prefetch {
            m.effect(Op::Subgroup2DBlockPrefetchINTEL, &[&shape[..], &place].concat());
            return Vec::new();
        }
        let (array, slot) =
            (m.array(element, count), m.b.type_pointer(None, StorageClass::Function, element));
        let (own, zero) = (m.variable(array, StorageClass::Function), m.constant(Type::I32, 0));
        let slots = (0..count).map(|at| {
            let index = m.constant(Type::I32, at.into());
            m.op(Op::InBoundsPtrAccessChain, slot, &[own, zero, index])
        });
        let slots: Vec<Word> = slots.collect();
        let bytes = m.b.type_pointer(None, StorageClass::Function, byte);
        let own = m.op(Op::Bitcast, bytes, &[own]);
        if send.op == SendOp::Store {
            slots.iter().zip(data).for_each(|(&slot, &value)| m.effect(Op::Store, &[slot, value]));
            m.effect(Op::Subgroup2DBlockStoreINTEL, &[&shape[..], &[own], &place].concat());
            return Vec::new();
        }
        let mut op = Op::Subgroup2DBlockLoadINTEL;
        if surface.transposed {
            m.require(Capability::Subgroup2DBlockTransposeINTEL);
            op = Op::Subgroup2DBlockLoadTransposeINTEL;
        }
        m.effect(op, &[&shape[..], &place, &[own]].concat());
        slots.into_iter().map(|slot| m.op(Op::Load, element, &[slot])).collect()
    }

    /// Gives the old value if the message loads it.
    fn atomic(&mut self, send: &SendMessage, addend: Word) -> Option<Word> {
        let (word, float) = (self.m.int(32), self.m.float(32));
        let pointer =
            self.pointer(send, if send.op == SendOp::AtomicFloatAdd { float } else { word });
        let m = &mut self.m;
        let scope =
            if matches!(send.memory, Memory::Local(_)) { Scope::Workgroup } else { Scope::Device };
        let (scope, relaxed) = (m.constant(Type::I32, scope as u64), m.constant(Type::I32, 0));
        if send.op == SendOp::AtomicExchange {
            return Some(m.op(Op::AtomicExchange, word, &[pointer, scope, relaxed, addend]));
        } else if let SendOp::AtomicAdd | SendOp::AtomicMax = send.op {
            let op = if send.op == SendOp::AtomicAdd { Op::AtomicIAdd } else { Op::AtomicSMax };
            m.op(op, word, &[pointer, scope, relaxed, addend]);
            return None;
        }
        let addend = m.op(Op::Bitcast, float, &[addend]);
        if send.op == SendOp::AtomicFloatAdd {
            m.require_extension("SPV_EXT_shader_atomic_float_add", Capability::AtomicFloat32AddEXT);
            m.op(Op::AtomicFAddEXT, float, &[pointer, scope, relaxed, addend]);
            return None;
        }
        m.exchange_float_sum(pointer, scope, addend);
        None
    }

    /// The message's address, as a pointer to this type.
    fn pointer(&mut self, send: &SendMessage, pointee: Word) -> Word {
        let (byte, long, mut offset) = (self.m.int(8), self.m.int(64), self.id(send.offset));
        let (class, mut base) = match send.memory {
            Memory::Global(buffer) => (StorageClass::CrossWorkgroup, self.id(buffer)),
            Memory::Local(local) => (StorageClass::Workgroup, self.flavour.locals[local.index()]),
        };
        let m = &mut self.m;
        let [bytes, typed] = [byte, pointee].map(|ty| m.b.type_pointer(None, class, ty));
        if class == StorageClass::Workgroup {
            base = m.op(Op::Bitcast, bytes, &[base]);
        }
        if self.kernel.type_of(send.offset) == Type::I32 {
            offset = m.op(Op::SConvert, long, &[offset]);
        }
        if send.displacement != 0 {
            let displacement = m.constant(Type::I64, send.displacement as u64);
            offset = m.op(Op::IAdd, long, &[offset, displacement]);
        }
        let address = m.op(Op::InBoundsPtrAccessChain, bytes, &[base, offset]);
        if typed == bytes { address } else { m.op(Op::Bitcast, typed, &[address]) }
    }
}
