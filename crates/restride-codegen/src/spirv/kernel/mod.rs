//! The Kernel flavour, for Level Zero and OpenCL: arguments are a function's, and memory is bytes.

mod send;

use restride_common::Result;
use restride_ir::{Builtin, Kernel, Param, ParamId, SendMessage, Type, Value, VerifiedKernel};
use rspirv::dr::Operand;
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel,
    FunctionControl, FunctionParameterAttribute, MemoryModel, Op as S, StorageClass, Word,
};

use super::module::{Library, Module, WELL_FORMED};
use super::{Emitter, Flavour};

/// The bytes of a SPIR-V 1.2 module with this one kernel, named by
/// [`Kernel::entry_point`]. It takes the same arguments as [`opencl_c`](crate::opencl_c).
///
/// # Errors
///
/// If the kernel converts a small float other than f16 to or from `F32`.
pub fn spirv(kernel: &VerifiedKernel) -> Result<Vec<u8>> {
    let (mut m, function, flavour) = Function::declare(kernel);
    Emitter::run(kernel, &mut m, flavour)?;
    let inputs: Vec<Word> = m.builtins.values().copied().collect();
    m.b.entry_point(ExecutionModel::Kernel, function, kernel.entry_point(), inputs);
    m.b.execution_mode(function, ExecutionMode::LocalSize, [kernel.group_size(), 1, 1]);
    m.b.execution_mode(function, ExecutionMode::ContractionOff, []);
    if let Some(size) = kernel.sub_group_size() {
        m.require(Capability::SubgroupDispatch);
        m.b.execution_mode(function, ExecutionMode::SubgroupSize, [size]);
    }
    Ok(m.assemble().into_iter().flat_map(u32::to_le_bytes).collect())
}

struct Function {
    /// The arguments of each parameter.
    params: Vec<Vec<Word>>,
    locals: Vec<Word>,
}

impl Function {
    fn declare(kernel: &Kernel) -> (Module, Word, Self) {
        let mut m = Module::new(Library::OpenCl);
        [Capability::Addresses, Capability::Kernel]
            .into_iter()
            .for_each(|needed| m.require(needed));
        m.b.memory_model(AddressingModel::Physical64, MemoryModel::OpenCL);
        let byte = m.int(8);
        let buffer = m.b.type_pointer(None, StorageClass::CrossWorkgroup, byte);
        let types = kernel.params().iter().map(|param| match *param {
            Param::Scalar { ty, .. } => vec![m.scalar(ty)],
            Param::Buffers { count, .. } => vec![buffer; count as usize],
        });
        let types: Vec<Vec<Word>> = types.collect();
        let locals = kernel.locals().iter().map(|bytes| {
            let word = m.int(32);
            let element = m.vector(word, 4);
            let array = m.array(element, bytes.div_ceil(16));
            let variable = m.variable(array, StorageClass::Workgroup);
            m.b.decorate(variable, Decoration::Alignment, [Operand::LiteralBit32(16)]);
            variable
        });
        let locals = locals.collect();

        let void = m.b.type_void();
        let signature = m.b.type_function(void, types.concat());
        let function =
            m.b.begin_function(void, None, FunctionControl::NONE, signature).expect(WELL_FORMED);
        let mut argument = |param: &Param, ty: Word| {
            let id = m.b.function_parameter(ty).expect(WELL_FORMED);
            if let Param::Buffers { writable, .. } = *param {
                let attributes =
                    [FunctionParameterAttribute::NoAlias, FunctionParameterAttribute::NoWrite];
                for attribute in attributes.into_iter().take(2 - usize::from(writable)) {
                    m.b.decorate(
                        id,
                        Decoration::FuncParamAttr,
                        [Operand::FunctionParameterAttribute(attribute)],
                    );
                }
            }
            id
        };
        let params = kernel
            .params()
            .iter()
            .zip(types)
            .map(|(param, types)| types.into_iter().map(|ty| argument(param, ty)).collect());
        let params = params.collect();
        (m, function, Self { params, locals })
    }
}

impl Flavour for Function {
    fn scalar(e: &mut Emitter<'_, Self>, param: ParamId, _: Type) -> Word {
        e.flavour.params[param.index()][0]
    }

    fn buffer(e: &mut Emitter<'_, Self>, _: Value, param: ParamId, index: Value) -> Word {
        let choices = e.flavour.params[param.index()].clone();
        if let [only] = choices[..] {
            return only;
        }
        let (mut selector, word) = (e.id(index), e.m.int(32));
        if e.kernel.type_of(index) == Type::I64 {
            selector = e.m.op(S::UConvert, word, &[selector]);
        }
        let ty = e.m.scalar(Type::Buffer);
        let (labels, end) = e.m.switch(selector, choices.len());
        let incoming = choices.into_iter().zip(labels).flat_map(|(choice, label)| {
            e.m.start(label);
            [choice, e.m.jump(end)]
        });
        let incoming: Vec<Word> = incoming.collect();
        e.m.start(end);
        e.m.op(S::Phi, ty, &incoming)
    }

    fn builtin(e: &mut Emitter<'_, Self>, builtin: Builtin) -> Word {
        let long = e.m.int(64);
        let id = match (builtin, e.kernel.sub_group_size()) {
            (Builtin::Group, _) => BuiltIn::WorkgroupId,
            (Builtin::Thread, None) => BuiltIn::LocalInvocationId,
            // It is left open which threads make a sub-group, so they are numbered by it.
            (Builtin::Thread, Some(size)) => {
                let (word, size) = (e.m.int(32), e.m.constant(Type::I32, size.into()));
                let [sub_group, lane] = [BuiltIn::SubgroupId, BuiltIn::SubgroupLocalInvocationId]
                    .map(|id| e.m.builtin(id, word));
                let first = e.m.op(S::IMul, word, &[sub_group, size]);
                let thread = e.m.op(S::IAdd, word, &[first, lane]);
                return e.m.op(S::UConvert, long, &[thread]);
            }
        };
        let triple = e.m.vector(long, 3);
        let coordinates = e.m.builtin(id, triple);
        e.m.extract(long, coordinates, 0)
    }

    fn send(e: &mut Emitter<'_, Self>, send: &SendMessage) -> Result<Vec<Word>> {
        Ok(e.message(send))
    }
}
