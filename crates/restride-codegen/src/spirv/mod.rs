//! SPIR-V in the Kernel flavour, for Level Zero and OpenCL.

mod body;
mod module;
mod send;

use restride_common::Result;
use restride_ir::{Kernel, Param, VerifiedKernel};
use rspirv::binary::Assemble;
use rspirv::dr::Operand;
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl,
    FunctionParameterAttribute, MemoryModel, StorageClass, Word,
};

use self::module::{Module, WELL_FORMED};

/// The bytes of a SPIR-V 1.2 module with this one kernel, named by
/// [`Kernel::entry_point`]. It takes the same arguments as [`opencl_c`](crate::opencl_c).
///
/// # Errors
///
/// If the kernel converts a small float other than f16 to or from `F32`.
pub fn spirv(kernel: &VerifiedKernel) -> Result<Vec<u8>> {
    let mut emitter = Emitter::new(kernel);
    emitter.block(kernel.body())?;
    Ok(emitter.finish().into_iter().flat_map(u32::to_le_bytes).collect())
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    m: Module,
    function: Word,
    /// The arguments of each parameter.
    params: Vec<Vec<Word>>,
    locals: Vec<Word>,
    values: Vec<Word>,
}

impl<'a> Emitter<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let mut m = Module::new();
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
        let entry = m.b.id();
        m.start(entry);
        Self { kernel, m, function, params, locals, values: vec![0; kernel.value_count()] }
    }

    fn finish(self) -> Vec<u32> {
        let Self { kernel, mut m, function, .. } = self;
        m.b.ret().and_then(|()| m.b.end_function()).expect(WELL_FORMED);
        let inputs: Vec<Word> = m.builtins.values().copied().collect();
        m.b.entry_point(ExecutionModel::Kernel, function, kernel.entry_point(), inputs);
        m.b.execution_mode(function, ExecutionMode::LocalSize, [kernel.group_size(), 1, 1]);
        m.b.execution_mode(function, ExecutionMode::ContractionOff, []);
        if let Some(size) = kernel.sub_group_size() {
            m.require(Capability::SubgroupDispatch);
            m.b.execution_mode(function, ExecutionMode::SubgroupSize, [size]);
        }
        m.b.module().assemble()
    }
}
