//! Typed pointers into a shader's memory, which has one view for each width of access.

use restride_ir::Type;
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, StorageClass, Word};

use super::Interface;
use crate::spirv::Emitter;
use crate::spirv::module::WELL_FORMED;

const EXPLICIT_LAYOUT: &str = "SPV_KHR_workgroup_memory_explicit_layout";

/// Memory that is reached through variables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Region {
    /// All local arrays, one after the other.
    Local,
    Binding {
        binding: u32,
        writable: bool,
    },
}

/// Where an access goes.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Address {
        address: Word,
        writable: bool,
    },
    /// The offset is an `I32` count of bytes.
    Array {
        region: Region,
        offset: Word,
    },
}

impl Place {
    pub(super) fn is_local(self) -> bool {
        matches!(self, Self::Array { region: Region::Local, .. })
    }

    /// The integer that says where, and its type.
    pub(super) fn position(&mut self) -> (&mut Word, Type) {
        match self {
            Self::Address { address, .. } => (address, Type::I64),
            Self::Array { offset, .. } => (offset, Type::I32),
        }
    }

    fn alignment(self, bytes: u8) -> (Option<MemoryAccess>, Option<Operand>) {
        let needed = matches!(self, Self::Address { .. });
        needed.then_some((MemoryAccess::ALIGNED, Operand::LiteralBit32(bytes.into()))).unzip()
    }
}

impl Emitter<'_, Interface> {
    /// Where local array `index` starts, or with their count, where the last one ends.
    pub(super) fn local_start(&self, index: usize) -> u32 {
        self.kernel.locals()[..index].iter().map(|bytes| bytes.next_multiple_of(16)).sum()
    }

    /// Whether there is a view of this width. There is always one of words.
    pub(super) fn has_width(&self, place: Place, bytes: u8) -> bool {
        let target = &self.flavour.target;
        let narrow =
            if place.is_local() { target.narrow_locals } else { Some(target.narrow_buffers) };
        bytes == 4 || narrow.is_some_and(|narrow| bytes > 4 || narrow[usize::from(bytes - 1)])
    }

    /// An integer of this width, or a vector of words.
    pub(super) fn element(&mut self, bytes: u8) -> Word {
        let integer = self.m.int(8 * u32::from(bytes.min(4)));
        self.m.vector(integer, usize::from(bytes).div_ceil(4))
    }

    pub(super) fn load(&mut self, place: Place, bytes: u8) -> Word {
        let (ty, pointer) = (self.element(bytes), self.pointer(place, bytes));
        let (aligned, alignment) = place.alignment(bytes);
        self.m.b.load(ty, None, pointer, aligned, alignment).expect(WELL_FORMED)
    }

    pub(super) fn store(&mut self, place: Place, bytes: u8, value: Word) {
        let (pointer, (aligned, alignment)) = (self.pointer(place, bytes), place.alignment(bytes));
        self.m.b.store(pointer, value, aligned, alignment).expect(WELL_FORMED);
    }

    pub(super) fn pointer(&mut self, place: Place, bytes: u8) -> Word {
        match (bytes, place.is_local()) {
            (1, false) => self.m.require(Capability::StorageBuffer8BitAccess),
            (2, false) => self.m.require(Capability::StorageBuffer16BitAccess),
            (1, true) => self.m.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR),
            (2, true) => self.m.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR),
            _ => {}
        }
        let (element, zero) = (self.element(bytes), self.m.constant(Type::I32, 0));
        let (class, chain) = match place {
            Place::Address { address, writable } => {
                let ty = self.address_type(writable, bytes);
                let block = self.m.op(Op::ConvertUToPtr, ty, &[address]);
                (StorageClass::PhysicalStorageBuffer, vec![block, zero])
            }
            Place::Array { region, offset } => {
                let shift = bytes.ilog2().into();
                let index = self.m.with_constant(Op::ShiftRightLogical, Type::I32, offset, shift);
                let view = self.view(region, bytes);
                match (region, self.flavour.target.narrow_locals) {
                    (Region::Local, None) => (StorageClass::Workgroup, vec![view, index]),
                    (Region::Local, _) => (StorageClass::Workgroup, vec![view, zero, index]),
                    _ => (StorageClass::StorageBuffer, vec![view, zero, index]),
                }
            }
        };
        let ty = self.m.b.type_pointer(None, class, element);
        self.m.op(Op::AccessChain, ty, &chain)
    }

    /// A struct of one member, as a buffer's type has to be.
    fn block_of(&mut self, member: Word, writable: bool) -> Word {
        let (block, b) = (self.m.b.id(), &mut self.m.b);
        b.type_struct_id(Some(block), [member]);
        b.decorate(block, Decoration::Block, []);
        b.member_decorate(block, 0, Decoration::Offset, [Operand::LiteralBit32(0)]);
        if !writable {
            b.member_decorate(block, 0, Decoration::NonWritable, []);
            b.member_decorate(block, 0, Decoration::Restrict, []);
        }
        block
    }

    fn address_type(&mut self, writable: bool, bytes: u8) -> Word {
        if let Some(&known) = self.flavour.pointers.get(&(writable, bytes)) {
            return known;
        }
        let element = self.element(bytes);
        let block = self.block_of(element, writable);
        let ty = self.m.b.type_pointer(None, StorageClass::PhysicalStorageBuffer, block);
        *self.flavour.pointers.entry((writable, bytes)).or_insert(ty)
    }

    fn view(&mut self, region: Region, bytes: u8) -> Word {
        if let Some(&known) = self.flavour.views.get(&(region, bytes)) {
            return known;
        }
        let view = match region {
            Region::Local => self.local_view(bytes),
            Region::Binding { binding, writable } => {
                let array = self.strided_array(bytes, None);
                let block = self.block_of(array, writable);
                let view = self.m.variable(block, StorageClass::StorageBuffer);
                self.m.b.decorate(view, Decoration::DescriptorSet, [Operand::LiteralBit32(0)]);
                self.m.b.decorate(view, Decoration::Binding, [Operand::LiteralBit32(binding)]);
                if writable {
                    self.m.b.decorate(view, Decoration::Aliased, []);
                }
                view
            }
        };
        *self.flavour.views.entry((region, bytes)).or_insert(view)
    }

    fn local_view(&mut self, bytes: u8) -> Word {
        let len = self.local_start(self.kernel.locals().len()).max(16) / u32::from(bytes);
        if self.flavour.target.narrow_locals.is_none() {
            let word = self.m.int(32);
            let array = self.m.array(word, len);
            return self.m.variable(array, StorageClass::Workgroup);
        }
        self.m.require_extension(EXPLICIT_LAYOUT, Capability::WorkgroupMemoryExplicitLayoutKHR);
        let array = self.strided_array(bytes, Some(len));
        let block = self.block_of(array, true);
        let view = self.m.variable(block, StorageClass::Workgroup);
        self.m.b.decorate(view, Decoration::Aliased, []);
        view
    }

    fn strided_array(&mut self, bytes: u8, len: Option<u32>) -> Word {
        let (element, id) = (self.element(bytes), self.m.b.id());
        match len.map(|len| self.m.constant(Type::I32, len.into())) {
            Some(len) => self.m.b.type_array_id(Some(id), element, len),
            None => self.m.b.type_runtime_array_id(Some(id), element),
        };
        self.m.b.decorate(id, Decoration::ArrayStride, [Operand::LiteralBit32(bytes.into())]);
        id
    }
}
