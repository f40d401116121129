//! The Vulkan flavour: a compute shader, whose memory has types.

mod lasting;
mod masks;
mod memory;
mod send;
mod target;

use std::collections::{BTreeMap, HashMap, HashSet};

use restride_common::Result;
use restride_ir::{Builtin, Kernel, Op as Ir, ParamId, SendMessage, Type, Value, VerifiedKernel};
use rspirv::dr::Operand;
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, MemoryModel, Op, StorageClass, Word,
};

use self::lasting::factors_of_lasting_products;
use self::masks::mistaken_masks;
use self::memory::{Place, Region};
pub use self::target::{Slot, VulkanTarget};
use super::module::{Library, Module, WELL_FORMED};
use super::{Emitter, Flavour};

/// A compute shader, and how it takes its arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shader {
    /// A SPIR-V 1.5 module whose entry point is `main`.
    pub words: Vec<u32>,
    /// Where each parameter goes.
    pub slots: Vec<Slot>,
    /// How many 64-bit words are pushed.
    pub pushed_words: u32,
    /// How many are in the table. With none, there is no table.
    pub table_words: u32,
}

/// A kernel as a compute shader for Vulkan 1.2.
///
/// # Errors
///
/// If the kernel has transcendental functions, sub-group messages, float atomics, or conversions of
/// a small float other than f16.
pub fn spirv_vulkan(kernel: &VerifiedKernel, target: &VulkanTarget) -> Result<Shader> {
    let mut m = Module::new(Library::Glsl);
    m.require(Capability::Shader);
    let mut addressing = AddressingModel::Logical;
    if target.addresses {
        m.require(Capability::PhysicalStorageBufferAddresses);
        addressing = AddressingModel::PhysicalStorageBuffer64;
    }
    m.b.memory_model(addressing, MemoryModel::GLSL450);
    let (slots, [pushed_words, table_words]) = target.slots(kernel);
    let void = m.b.type_void();
    let signature = m.b.type_function(void, []);
    let main = m.b.begin_function(void, None, FunctionControl::NONE, signature).expect(WELL_FORMED);
    let constants = kernel.insts().filter_map(|inst| {
        let Ir::Const(Type::I32 | Type::I64, bits) = inst.op else { return None };
        Some((inst.results[0], bits as u32))
    });
    let interface = Interface {
        target: *target,
        hidden: hidden_uses(kernel, target),
        slots,
        pushed: (pushed_words > 0).then(|| push_constants(&mut m, pushed_words)),
        constants: constants.collect(),
        buffers: HashMap::new(),
        views: BTreeMap::new(),
        pointers: HashMap::new(),
    };
    let Interface { slots, pushed, views, .. } = Emitter::run(kernel, &mut m, interface)?;

    let globals = m.builtins.values().chain(views.values()).chain(&pushed).copied();
    m.b.entry_point(ExecutionModel::GLCompute, main, "main", globals.collect::<Vec<_>>());
    m.b.execution_mode(main, ExecutionMode::LocalSize, [kernel.group_size(), 1, 1]);
    let controls = [
        (target.round_to_nearest, Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE),
        (target.keep_subnormals, Capability::DenormPreserve, ExecutionMode::DenormPreserve),
        (
            target.keep_specials,
            Capability::SignedZeroInfNanPreserve,
            ExecutionMode::SignedZeroInfNanPreserve,
        ),
    ];
    for (widths, capability, mode) in controls {
        for (bits, _) in [16, 32, 64].into_iter().zip(widths).filter(|width| width.1) {
            m.require(capability);
            m.b.execution_mode(main, mode, [bits]);
        }
    }
    Ok(Shader { words: m.assemble(), slots, pushed_words, table_words })
}

fn push_constants(m: &mut Module, words: u32) -> Word {
    let (long, block) = (m.int(64), m.b.id());
    m.b.type_struct_id(Some(block), vec![long; words as usize]);
    m.b.decorate(block, Decoration::Block, []);
    for at in 0..words {
        m.b.member_decorate(block, at, Decoration::Offset, [Operand::LiteralBit32(8 * at)]);
    }
    m.variable(block, StorageClass::PushConstant)
}

/// An operand of a binary operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Use {
    /// The operation's result.
    by: Value,
    operand: Value,
}

/// The operands whose values the driver must not know, since it would compile their operations wrongly.
fn hidden_uses(kernel: &Kernel, target: &VulkanTarget) -> HashSet<Use> {
    let mut hidden = HashSet::new();
    if target.recomputes_wrongly {
        hidden.extend(factors_of_lasting_products(kernel));
    }
    if target.mistakes_masks {
        hidden.extend(mistaken_masks(kernel));
    }
    hidden
}

struct Interface {
    target: VulkanTarget,
    /// See [`hidden_uses`].
    hidden: HashSet<Use>,
    slots: Vec<Slot>,
    pushed: Option<Word>,
    /// The kernel's integer constants, for the indices of buffers.
    constants: HashMap<Value, u32>,
    /// The parameter and the index of each buffer value.
    buffers: HashMap<Value, (ParamId, Value)>,
    /// The variable that shows a region as elements of a width.
    views: BTreeMap<(Region, u8), Word>,
    /// The type that points to an element of a width at an address, by whether it is writable.
    pointers: HashMap<(bool, u8), Word>,
}

impl Emitter<'_, Interface> {
    fn pushed(&mut self, at: u32) -> Word {
        let (long, at) = (self.m.int(64), self.m.constant(Type::I32, at.into()));
        let ty = self.m.b.type_pointer(None, StorageClass::PushConstant, long);
        let block = self.flavour.pushed.expect("a slot is pushed");
        let member = self.m.op(Op::AccessChain, ty, &[block, at]);
        self.m.op(Op::Load, long, &[member])
    }

    /// The 64 bits of a parameter's argument. The index is an `I32`.
    fn argument(&mut self, param: ParamId, index: Word) -> Word {
        let first = match self.flavour.slots[param.index()] {
            Slot::Pushed(at) => return self.pushed(at),
            Slot::Table(first) => first,
            Slot::Binding(_) => unreachable!("a binding has no bits"),
        };
        let entry = self.m.with_constant(Op::IAdd, Type::I32, index, first.into());
        let offset = self.m.with_constant(Op::ShiftLeftLogical, Type::I32, entry, 3);
        let long = self.m.int(64);
        let place = if self.flavour.target.addresses {
            let (table, offset) = (self.pushed(0), self.m.op(Op::UConvert, long, &[offset]));
            Place::Address { address: self.m.op(Op::IAdd, long, &[table, offset]), writable: false }
        } else {
            Place::Array { region: Region::Binding { binding: 0, writable: false }, offset }
        };
        let halves = self.load(place, 8);
        self.m.op(Op::Bitcast, long, &[halves])
    }

    fn as_word(&mut self, value: Value) -> Word {
        let word = self.m.int(32);
        let (id, is_word) = (self.id(value), self.kernel.type_of(value) == Type::I32);
        if is_word { id } else { self.m.op(Op::UConvert, word, &[id]) }
    }
}

impl Flavour for Interface {
    fn rounds_doubles(&self) -> bool {
        self.target.rounds_doubles
    }

    /// To a hidden operand, this adds a zero that the driver cannot see through. In 64 bits that sum has a
    /// carry, so the driver also keeps its product in registers.
    fn operand(e: &mut Emitter<'_, Self>, result: Value, operand: Value) -> Word {
        let value = e.id(operand);
        if !e.flavour.hidden.contains(&Use { by: result, operand }) {
            return value;
        }
        let (word, own) = (e.m.int(32), e.m.scalar(e.kernel.type_of(operand)));
        let triple = e.m.vector(word, 3);
        // The grid has one row.
        let coordinates = e.m.builtin(BuiltIn::WorkgroupId, triple);
        let row = e.m.extract(word, coordinates, 1);
        let zero = if own == word { row } else { e.m.op(Op::UConvert, own, &[row]) };
        e.m.op(Op::IAdd, own, &[value, zero])
    }

    fn scalar(e: &mut Emitter<'_, Self>, param: ParamId, ty: Type) -> Word {
        let zero = e.m.constant(Type::I32, 0);
        let (mut bits, word, id) = (e.argument(param, zero), e.m.int(32), e.m.scalar(ty));
        if matches!(ty, Type::I32 | Type::F32) {
            bits = e.m.op(Op::UConvert, word, &[bits]);
        }
        if matches!(ty, Type::F32 | Type::F64) { e.m.op(Op::Bitcast, id, &[bits]) } else { bits }
    }

    /// The buffer's address, or else its index.
    fn buffer(e: &mut Emitter<'_, Self>, result: Value, param: ParamId, index: Value) -> Word {
        e.flavour.buffers.insert(result, (param, index));
        let index = e.as_word(index);
        if e.flavour.target.addresses { e.argument(param, index) } else { index }
    }

    fn builtin(e: &mut Emitter<'_, Self>, builtin: Builtin) -> Word {
        let id = match builtin {
            Builtin::Group => BuiltIn::WorkgroupId,
            Builtin::Thread => BuiltIn::LocalInvocationId,
        };
        let (word, long) = (e.m.int(32), e.m.int(64));
        let triple = e.m.vector(word, 3);
        let coordinates = e.m.builtin(id, triple);
        let x = e.m.extract(word, coordinates, 0);
        e.m.op(Op::UConvert, long, &[x])
    }

    fn send(e: &mut Emitter<'_, Self>, send: &SendMessage) -> Result<Vec<Word>> {
        e.message(send)
    }
}
