//! Memory messages.

use smallvec::SmallVec;

use crate::ids::{LocalId, Value};

/// A memory message. [`SendMessage::new`] makes one, whose fields can then be set.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SendMessage {
    /// What the message does.
    pub op: SendOp,
    /// How its threads share it.
    pub kind: SendKind,
    /// What it addresses.
    pub memory: Memory,
    /// A signed `I32` or `I64` count of bytes. Only its sum with `displacement` has to be inside
    /// the memory and aligned, and only where `mask` holds.
    pub offset: Value,
    /// Bytes added to `offset` after it is widened, which targets fold into the instruction.
    pub displacement: i64,
    /// The width of a scattered message, 1, 2, 4, 8 or 16, or else of one element, 1, 2 or 4.
    pub bytes: u8,
    /// Where this `Bool` is false nothing is accessed, and a load gives zeros.
    pub mask: Option<Value>,
    /// What is written or added: `I32`s that each hold an element in their low bytes, or four
    /// little-endian bytes of a wider one. A load has results of the same shape, zero-extended.
    pub data: SmallVec<[Value; 4]>,
}

impl SendMessage {
    /// A scattered message with no displacement, mask or data.
    pub fn new(op: SendOp, memory: Memory, offset: Value, bytes: u8) -> Self {
        let (kind, data) = (SendKind::Scattered, SmallVec::new());
        Self { op, kind, memory, offset, displacement: 0, bytes, mask: None, data }
    }

    /// How many words it gives each thread.
    pub fn loaded_words(&self) -> usize {
        if matches!(self.op, SendOp::Load | SendOp::AtomicExchange) { self.words() } else { 0 }
    }

    /// How many `I32` words carry each thread's data.
    pub fn words(&self) -> usize {
        match &self.kind {
            SendKind::Scattered => usize::from(self.bytes).div_ceil(4),
            &SendKind::Block(count) => count.into(),
            SendKind::Surface(surface) => surface.count.into(),
        }
    }
}

/// What a message does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SendOp {
    /// Reads.
    Load,
    /// Writes.
    Store,
    /// Hints that a load will follow. It does nothing in local memory.
    Prefetch,
    /// Adds a 32-bit integer in one step. Only scattered messages do this.
    AtomicAdd,
    /// Keeps the greater of two signed 32-bit integers in one step. Only scattered messages do this.
    AtomicMax,
    /// Replaces a 32-bit integer in one step, and gives the old one. Only scattered messages do this.
    AtomicExchange,
    /// Adds the `F32` with these bits in one step. Only scattered messages do this.
    AtomicFloatAdd,
    /// The same by compare and exchange, which [`compile`](crate::compile) picks if it must.
    ExchangedFloatAdd,
}

impl SendOp {
    /// Whether the message carries data to memory.
    pub(crate) fn writes(self) -> bool {
        !matches!(self, Self::Load | Self::Prefetch)
    }

    /// Whether it reads and writes in one step.
    pub(crate) fn is_atomic(self) -> bool {
        self.writes() && self != Self::Store
    }
}

/// How threads share a message. Those of a whole sub-group are for global memory, and need every
/// thread of it to arrive with the same address, mask and operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SendKind {
    /// Each thread has its own address, a multiple of the width.
    Scattered,
    /// A sub-group takes 1, 2, 4 or 8 elements for each thread from one address, a multiple of 16.
    /// Neighbouring threads get neighbouring elements.
    Block(u8),
    /// A sub-group of 16 takes a rectangle of the surface at the address, a multiple of 64.
    Surface(Box<Surface>),
}

/// A rectangle of a surface. What lies outside the surface is loaded as zero and is not stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Surface {
    /// As `I32`s: the surface's width in bytes, its height, and its pitch in bytes, then the
    /// rectangle's first column and row.
    ///
    /// The width is a multiple of 4 and at least 64, the pitch a multiple of 16 and at least the
    /// width, and all three are below 2^24. The column starts on a multiple of 4 bytes.
    pub operands: [Value; 5],
    /// How many elements each thread takes from its column: a power of two up to 32, or up to 8
    /// for a store. Elements have 2 or 4 bytes, and those of a prefetch 4.
    pub count: u8,
    /// Whether each thread takes 8 elements of 4 bytes from its row instead. Only loads do.
    pub transposed: bool,
}

impl Surface {
    /// The size of the sub-group that takes a rectangle.
    pub const LANES: u32 = 16;
    /// Widths, heights and pitches are below this.
    pub(crate) const LIMIT: i64 = 1 << 24;

    /// A rectangle that is not transposed.
    pub fn new(operands: [Value; 5], count: u8) -> Self {
        Self { operands, count, transposed: false }
    }
}

/// The memory that a message addresses. A buffer starts on a multiple of 64 bytes, and a local
/// array on one of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The buffer that this value names.
    Global(Value),
    /// An array that the work-group shares.
    Local(LocalId),
}
