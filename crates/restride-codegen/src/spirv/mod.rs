//! SPIR-V. One emitter writes the arithmetic and the control flow of both flavours.

mod body;
mod convert;
mod kernel;
mod module;
mod shader;

use restride_common::Result;
use restride_ir::{Builtin, Kernel, ParamId, SendMessage, Type, Value};
use rspirv::spirv::Word;

pub use self::kernel::spirv;
use self::module::{Module, WELL_FORMED};
pub use self::shader::{Shader, Slot, VulkanTarget, spirv_vulkan};

/// How a kernel reaches its arguments, its place in the grid, and memory.
trait Flavour: Sized {
    fn scalar(e: &mut Emitter<'_, Self>, param: ParamId, ty: Type) -> Word;

    fn buffer(e: &mut Emitter<'_, Self>, result: Value, param: ParamId, index: Value) -> Word;

    fn builtin(e: &mut Emitter<'_, Self>, builtin: Builtin) -> Word;

    /// Emits a message without its mask, and gives the words that it loads.
    fn send(e: &mut Emitter<'_, Self>, send: &SendMessage) -> Result<Vec<Word>>;

    /// Whether the library's rounding to an integer can be used on an `F64`.
    fn rounds_doubles(&self) -> bool {
        true
    }

    /// The id of an operand of the binary operation that gives `result`.
    fn operand(e: &mut Emitter<'_, Self>, _result: Value, operand: Value) -> Word {
        e.id(operand)
    }
}

struct Emitter<'a, F> {
    kernel: &'a Kernel,
    m: &'a mut Module,
    values: Vec<Word>,
    flavour: F,
}

impl<'a, F: Flavour> Emitter<'a, F> {
    /// Fills and ends the function that the module has begun.
    fn run(kernel: &'a Kernel, m: &'a mut Module, flavour: F) -> Result<F> {
        let entry = m.b.id();
        m.start(entry);
        let mut emitter = Self { kernel, m, values: vec![0; kernel.value_count()], flavour };
        emitter.block(kernel.body())?;
        emitter.m.b.ret().and_then(|()| emitter.m.b.end_function()).expect(WELL_FORMED);
        Ok(emitter.flavour)
    }
}
