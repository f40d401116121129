//! The kernel IR of restride: symbolic layouts, SSA, passes and a checking interpreter.

mod builder;
mod features;
mod kernel;
mod op;

pub use builder::Builder;
pub use features::Features;
pub use kernel::{Block, BlockId, Inst, Kernel, LocalId, Param, ParamId, Value};
pub use op::{
    BinaryOp, Builtin, CompareOp, Conversion, Memory, Op, Send, SendOp, SmallFloat, Type, UnaryOp,
};
