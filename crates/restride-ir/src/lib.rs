//! The kernel IR of restride, in two levels.
//!
//! [`symbolic`] has layouts and send plans over expressions, and the bridge that lowers them. The
//! concrete level is typed SSA with structured control flow: a [`Builder`] makes a [`Kernel`],
//! [`compile`] optimizes it for a target, and [`interpret`] defines what it means.
//!
//! ```
//! use restride_ir::{Builder, Builtin, Conversion, Memory, Param, SendMessage, SendOp, Type};
//! use restride_ir::{Features, InterpArg, compile, interpret};
//!
//! // Each of 4 threads stores its own index.
//! let mut b = Builder::new("iota", 4, 1);
//! let param = b.declare(Param::Buffers { count: 1, writable: true });
//! let (zero, offset) = (b.int(Type::I32, 0), b.builtin(Builtin::Thread));
//! let memory = Memory::Global(b.buffer(param, zero));
//! let mut store = SendMessage::new(SendOp::Store, memory, offset, 1);
//! store.data.push(b.convert(Conversion::Truncate, Type::I32, offset));
//! b.send(store);
//!
//! let kernel = compile(b.finish(), Features::default())?;
//! let mut bytes = [9; 4];
//! interpret(&kernel, 1, &[InterpArg::Buffers(vec![0])], &mut [&mut bytes])?;
//! assert_eq!(bytes, [0, 1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod eval;
mod features;
mod ids;
mod interp;
mod kernel;
mod op;
mod passes;
mod print;
mod send;
pub mod symbolic;
mod types;
mod verify;

pub use builder::Builder;
pub use features::Features;
pub use ids::{BlockId, LocalId, ParamId, Value};
pub use interp::{Fault, FaultKind, InterpArg, interpret, interpret_as};
pub use kernel::{Block, Inst, Kernel, Param};
pub use op::{BinaryOp, Builtin, CompareOp, Conversion, Loop, Op, SmallFloat, Type, UnaryOp};
pub use passes::compile;
pub use send::{Memory, SendKind, SendMessage, SendOp, Surface};
pub use verify::{VerifiedKernel, VerifyError, VerifyErrorKind, verify};
