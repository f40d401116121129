//! A module under construction: its types, constants, capabilities and control flow.

use std::collections::BTreeMap;

use restride_ir::Type;
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::grammar::{self, INSTRUCTION_TABLE};
use rspirv::spirv::{
    BuiltIn, Capability, Decoration, LoopControl, Op, SelectionControl, StorageClass, Word,
};
use rustc_hash::FxHashMap;

pub(super) const WELL_FORMED: &str = "the emitter opens and closes blocks in order";

/// The functions that a module can call. GLSL's come with a shader's rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Library {
    OpenCl,
    Glsl,
}

pub(super) struct Module {
    pub(super) b: Builder,
    pub(super) builtins: BTreeMap<BuiltIn, Word>,
    /// The block that instructions go to.
    pub(super) label: Word,
    /// The builder would find a type again too, but by a search through all types and constants.
    scalars: FxHashMap<Type, Word>,
    constants: FxHashMap<(Word, u64), Word>,
    /// The grammar of each operation so far. `Instruction::new` would search all operations for it.
    grammars: FxHashMap<Op, &'static grammar::Instruction<'static>>,
    pub(super) library: Library,
    import: Word,
}

impl Module {
    pub(super) fn new(library: Library) -> Self {
        let mut b = Builder::new();
        let (minor, name) = match library {
            Library::OpenCl => (2, "OpenCL.std"),
            Library::Glsl => (5, "GLSL.std.450"),
        };
        b.set_version(1, minor);
        let import = b.ext_inst_import(name);
        Self {
            b,
            builtins: BTreeMap::new(),
            label: 0,
            scalars: FxHashMap::default(),
            constants: FxHashMap::default(),
            grammars: FxHashMap::default(),
            library,
            import,
        }
    }

    pub(super) fn assemble(self) -> Vec<u32> {
        self.b.module().assemble()
    }

    pub(super) fn require(&mut self, capability: Capability) {
        let known = &self.b.module_ref().capabilities;
        if !known.iter().any(|known| known.operands == [Operand::Capability(capability)]) {
            self.b.capability(capability);
        }
    }

    pub(super) fn require_extension(&mut self, name: &str, capability: Capability) {
        self.require(capability);
        if !self.b.module_ref().extensions.iter().any(|known| known.operands == [name.into()]) {
            self.b.extension(name);
        }
    }

    pub(super) fn int(&mut self, bits: u32) -> Word {
        let capabilities =
            [(8, Capability::Int8), (16, Capability::Int16), (64, Capability::Int64)];
        // A shader only stores the narrow ones, for which it has other capabilities.
        let computes = bits == 64 || self.library == Library::OpenCl;
        capabilities
            .into_iter()
            .filter(|needed| needed.0 == bits && computes)
            .for_each(|needed| self.require(needed.1));
        self.b.type_int(bits, 0)
    }

    pub(super) fn float(&mut self, bits: u32) -> Word {
        let capabilities = [(16, Capability::Float16), (64, Capability::Float64)];
        capabilities
            .into_iter()
            .filter(|needed| needed.0 == bits)
            .for_each(|needed| self.require(needed.1));
        self.b.type_float(bits, None)
    }

    pub(super) fn scalar(&mut self, ty: Type) -> Word {
        if let Some(&id) = self.scalars.get(&ty) {
            return id;
        }
        let id = match ty {
            Type::Bool => self.b.type_bool(),
            Type::I32 => self.int(32),
            Type::I64 => self.int(64),
            Type::F32 => self.float(32),
            Type::F64 => self.float(64),
            Type::Buffer => {
                let byte = self.int(8);
                self.b.type_pointer(None, StorageClass::CrossWorkgroup, byte)
            }
        };
        self.scalars.insert(ty, id);
        id
    }

    /// A vector, or for one element that element's type.
    pub(super) fn vector(&mut self, element: Word, count: usize) -> Word {
        if count > 4 {
            self.require(Capability::Vector16);
        }
        if count == 1 { element } else { self.b.type_vector(element, count as u32) }
    }

    pub(super) fn array(&mut self, element: Word, len: u32) -> Word {
        let len = self.constant(Type::I32, len.into());
        self.b.type_array(element, len)
    }

    pub(super) fn constant(&mut self, ty: Type, bits: u64) -> Word {
        let id = self.scalar(ty);
        *self.constants.entry((id, bits)).or_insert_with(|| match ty {
            Type::Bool if bits == 0 => self.b.constant_false(id),
            Type::Bool => self.b.constant_true(id),
            Type::I32 | Type::F32 => self.b.constant_bit32(id, bits as u32),
            Type::I64 | Type::F64 | Type::Buffer => self.b.constant_bit64(id, bits),
        })
    }

    /// A variable of the module, or at the start of the function.
    pub(super) fn variable(&mut self, ty: Word, class: StorageClass) -> Word {
        let (pointer, id) = (self.b.type_pointer(None, class, ty), self.b.id());
        let declaration = Instruction::new(
            Op::Variable,
            Some(pointer),
            Some(id),
            vec![Operand::StorageClass(class)],
        );
        let module = self.b.module_mut();
        if class == StorageClass::Function {
            module.functions[0].blocks[0].instructions.insert(0, declaration);
        } else {
            module.types_global_values.push(declaration);
        }
        id
    }

    pub(super) fn builtin(&mut self, builtin: BuiltIn, ty: Word) -> Word {
        if !self.builtins.contains_key(&builtin) {
            let variable = self.variable(ty, StorageClass::Input);
            self.b.decorate(variable, Decoration::BuiltIn, [Operand::BuiltIn(builtin)]);
            if self.library == Library::OpenCl {
                self.b.decorate(variable, Decoration::Constant, []);
            }
            self.builtins.insert(builtin, variable);
        }
        self.op(Op::Load, ty, &[self.builtins[&builtin]])
    }

    /// An instruction whose operands are all ids.
    pub(super) fn op(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        let id = self.b.id();
        self.push(op, Some((ty, id)), operands);
        if self.library == Library::Glsl && [Op::FAdd, Op::FSub, Op::FMul, Op::FDiv].contains(&op) {
            self.b.decorate(id, Decoration::NoContraction, []);
        }
        id
    }

    /// An operation on an integer and a constant of its type.
    pub(super) fn with_constant(&mut self, op: Op, ty: Type, x: Word, bits: u64) -> Word {
        let (id, y) = (self.scalar(ty), self.constant(ty, bits));
        if bits == 0 && op != Op::BitwiseAnd { x } else { self.op(op, id, &[x, y]) }
    }

    /// As [`Self::op`], with no result.
    pub(super) fn effect(&mut self, op: Op, operands: &[Word]) {
        self.push(op, None, operands);
    }

    pub(super) fn push(&mut self, op: Op, result: Option<(Word, Word)>, operands: &[Word]) {
        let (result_type, result_id) = result.unzip();
        let class = *self.grammars.entry(op).or_insert_with(|| INSTRUCTION_TABLE.get(op));
        let operands = operands.iter().map(|&id| Operand::IdRef(id)).collect();
        let instruction = Instruction { class, result_type, result_id, operands };
        self.b.insert_into_block(InsertPoint::End, instruction).expect(WELL_FORMED);
    }

    pub(super) fn call(&mut self, function: Word, ty: Word, operands: &[Word]) -> Word {
        let operands = operands.iter().map(|&id| Operand::IdRef(id));
        self.b.ext_inst(ty, None, self.import, function, operands).expect(WELL_FORMED)
    }

    pub(super) fn extract(&mut self, ty: Word, composite: Word, index: usize) -> Word {
        self.b.composite_extract(ty, None, composite, [index as u32]).expect(WELL_FORMED)
    }

    pub(super) fn start(&mut self, label: Word) {
        self.label = self.b.begin_block(Some(label)).expect(WELL_FORMED);
    }

    /// Ends the current block with a jump, and gives its label.
    pub(super) fn jump(&mut self, to: Word) -> Word {
        self.b.branch(to).expect(WELL_FORMED);
        self.label
    }

    /// Comes just before a branch. A shader must say where its arms meet.
    pub(super) fn will_merge_at(&mut self, label: Word) {
        if self.library == Library::Glsl {
            self.b.selection_merge(label, SelectionControl::NONE).expect(WELL_FORMED);
        }
    }

    /// Branches to one of `count` arms. Gives their labels, and the one where they are to meet.
    pub(super) fn switch(&mut self, selector: Word, count: usize) -> (Vec<Word>, Word) {
        let (labels, end): (Vec<Word>, _) =
            ((0..count).map(|_| self.b.id()).collect(), self.b.id());
        let cases =
            (0..).zip(&labels).skip(1).map(|(case, &label)| (Operand::LiteralBit32(case), label));
        self.will_merge_at(end);
        self.b.switch(selector, labels[0], cases).expect(WELL_FORMED);
        (labels, end)
    }

    /// Starts the block where arms meet. Each comes with its values and its last block.
    pub(super) fn merge(
        &mut self,
        label: Word,
        types: &[Word],
        arms: &[(Vec<Word>, Word)],
    ) -> Vec<Word> {
        self.start(label);
        let phi = |(at, &ty): (usize, &Word)| {
            let incoming: Vec<Word> =
                arms.iter().flat_map(|(ids, from)| [ids[at], *from]).collect();
            self.op(Op::Phi, ty, &incoming)
        };
        types.iter().enumerate().map(phi).collect()
    }

    /// Adds an `F32` to the word at `pointer`, by compare and exchange.
    pub(super) fn exchange_float_sum(&mut self, pointer: Word, scope: Word, addend: Word) {
        let (word, float, m) = (self.int(32), self.float(32), self);
        let relaxed = m.constant(Type::I32, 0);
        let ([again, done, seen], zero, flag) =
            ([(); 3].map(|()| m.b.id()), m.constant(Type::I32, 0), m.scalar(Type::Bool));
        let before = m.jump(again);
        m.start(again);
        let guess = m.op(Op::Phi, word, &[zero, before, seen, again]);
        let old = m.op(Op::Bitcast, float, &[guess]);
        let sum = m.op(Op::FAdd, float, &[old, addend]);
        let new = m.op(Op::Bitcast, word, &[sum]);
        m.push(
            Op::AtomicCompareExchange,
            Some((word, seen)),
            &[pointer, scope, relaxed, relaxed, new, guess],
        );
        let was_right = m.op(Op::IEqual, flag, &[seen, guess]);
        if m.library == Library::Glsl {
            m.b.loop_merge(done, again, LoopControl::NONE, []).expect(WELL_FORMED);
        }
        m.b.branch_conditional(was_right, done, again, []).expect(WELL_FORMED);
        m.start(done);
    }
}
