//! Only global memory has prefetches, also in a kernel that was verified and not compiled.

use restride_codegen::{opencl_c, ptx, spirv};
use restride_ir::{Builder, Memory, Param, SendMessage, SendOp, Type, verify};
use rspirv::binary::Disassemble;

#[test]
fn a_prefetch_of_local_memory_is_left_out() {
    for is_global in [true, false] {
        let mut b = Builder::new("hint", 1, 1);
        let (param, zero) =
            (b.declare(Param::Buffers { count: 1, writable: false }), b.int(Type::I32, 0));
        let memory = match is_global {
            true => Memory::Global(b.buffer(param, zero)),
            false => Memory::Local(b.local(16)),
        };
        b.send(SendMessage::new(SendOp::Prefetch, memory, zero, 4));
        let kernel = verify(b.finish()).unwrap();
        let module = rspirv::dr::load_bytes(spirv(&kernel).unwrap()).unwrap();
        for text in [opencl_c(&kernel).unwrap(), module.disassemble(), ptx(&kernel).unwrap()] {
            assert_eq!(text.contains("prefetch"), is_global, "{text}");
        }
    }
}
