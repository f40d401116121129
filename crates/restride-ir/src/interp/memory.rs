//! Memory that remembers who touched each byte.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Fault, FaultKind, InterpArg};
use crate::kernel::{Kernel, Param};
use crate::send::SendOp;

/// A multiple of every access's width, so that an aligned access stays in one page.
const PAGE: usize = 1024;

pub(super) struct Access<'a> {
    /// The thread's index in the whole grid.
    pub(super) thread: u64,
    pub(super) address: i64,
    pub(super) op: SendOp,
    pub(super) data: &'a mut [u8],
}

impl Access<'_> {
    fn fault(&self, kind: FaultKind, what: impl std::fmt::Display) -> Fault {
        let (verb, bytes) = (if self.op.writes() { "stores" } else { "loads" }, self.data.len());
        let Self { thread, address, .. } = self;
        Fault::new(kind, format!("thread {thread} {verb} {bytes} bytes at {address}, {what}"))
    }

    fn range(&self, len: usize) -> Result<Range<usize>, Fault> {
        let start = usize::try_from(self.address).ok().filter(|at| at + self.data.len() <= len);
        match start {
            None => Err(self.fault(FaultKind::OutOfBounds, format_args!("outside 0..{len}"))),
            Some(start) if start % self.data.len() != 0 => {
                Err(self.fault(FaultKind::Misaligned, "which is not aligned"))
            }
            Some(start) => Ok(start..start + self.data.len()),
        }
    }

    /// Notes the access under the name `owner`, which no other party has.
    fn claim(&self, uses: &mut [Use], owner: u64) -> Result<(), Fault> {
        for previous in uses {
            *previous = match (*previous, self.op.writes()) {
                (known, _) if self.op == SendOp::Prefetch => known,
                (Use::None | Use::Added, _) if self.op.is_atomic() => Use::Added,
                (Use::None, false) => Use::Read(owner),
                (Use::None, true) => Use::Written(owner),
                (Use::Written(other), _) | (Use::Read(other), true) if other == owner => {
                    Use::Written(owner)
                }
                (Use::Read(other), false) if other == owner => Use::Read(owner),
                (Use::Read(_) | Use::Shared, false) => Use::Shared,
                _ => {
                    let what = "which another thread or argument uses too";
                    return Err(self.fault(FaultKind::Race, what));
                }
            };
        }
        Ok(())
    }

    fn transfer(self, bytes: &mut [u8]) {
        let word =
            |bytes: &[u8]| u32::from_le_bytes(bytes.try_into().expect("an atomic has 4 bytes"));
        let result = match self.op {
            SendOp::Load | SendOp::Prefetch => return self.data.copy_from_slice(bytes),
            SendOp::Store => return bytes.copy_from_slice(self.data),
            SendOp::AtomicExchange => return bytes.swap_with_slice(self.data),
            SendOp::AtomicAdd => word(bytes).wrapping_add(word(self.data)),
            SendOp::AtomicMax => (word(bytes) as i32).max(word(self.data) as i32) as u32,
            SendOp::AtomicFloatAdd | SendOp::ExchangedFloatAdd => {
                (f32::from_bits(word(bytes)) + f32::from_bits(word(self.data))).to_bits()
            }
        };
        bytes.copy_from_slice(&result.to_le_bytes());
    }
}

/// What has happened to a byte since the last point that orders accesses.
#[derive(Clone, Copy)]
enum Use {
    None,
    Read(u64),
    /// Read by several.
    Shared,
    Written(u64),
    /// Changed by atomics alone.
    Added,
}

pub(super) struct Local {
    bytes: Vec<u8>,
    written: Vec<bool>,
    uses: Vec<Use>,
}

impl Local {
    pub(super) fn new(bytes: u32) -> Self {
        let len = bytes as usize;
        Self { bytes: vec![0; len], written: vec![false; len], uses: vec![Use::None; len] }
    }

    pub(super) fn clear(&mut self) {
        self.written.fill(false);
        self.barrier();
    }

    pub(super) fn barrier(&mut self) {
        self.uses.fill(Use::None);
    }

    pub(super) fn access(&mut self, access: Access<'_>) -> Result<(), Fault> {
        let range = access.range(self.bytes.len())?;
        if access.op == SendOp::Store {
            self.written[range.clone()].fill(true);
        } else if self.written[range.clone()].contains(&false) {
            return Err(access.fault(FaultKind::Unwritten, "which nothing has stored"));
        }
        access.claim(&mut self.uses[range.clone()], access.thread)?;
        access.transfer(&mut self.bytes[range]);
        Ok(())
    }
}

/// One place in the arguments at which a buffer appears.
#[derive(Clone, Copy)]
struct Appearance {
    number: u64,
    buffer: usize,
    writable: bool,
    /// See [`Builder::allow_collisions`](crate::Builder::allow_collisions).
    may_collide: bool,
}

pub(super) struct Globals<'a, 'b> {
    buffers: &'a mut [&'b mut [u8]],
    params: Vec<Vec<Appearance>>,
    appearances: u64,
    /// Per buffer that some appearance may write, the uses of each page that was touched.
    uses: Vec<Option<FxHashMap<usize, Vec<Use>>>>,
}

impl<'a, 'b> Globals<'a, 'b> {
    pub(super) fn new(
        kernel: &Kernel,
        args: &[InterpArg],
        buffers: &'a mut [&'b mut [u8]],
    ) -> Self {
        let uses = vec![None; buffers.len()];
        let mut globals = Self { buffers, params: Vec::new(), appearances: 0, uses };
        for (param, pair) in kernel.params().iter().zip(args).enumerate() {
            let may_collide = kernel.colliding.iter().any(|id| id.index() == param);
            let mut appearances = Vec::new();
            if let (&Param::Buffers { writable, .. }, InterpArg::Buffers(list)) = pair {
                for &buffer in list {
                    appearances.push(Appearance {
                        number: globals.appearances,
                        buffer,
                        writable,
                        may_collide,
                    });
                    globals.appearances += 1;
                    if writable {
                        globals.uses[buffer] = Some(FxHashMap::default());
                    }
                }
            }
            globals.params.push(appearances);
        }
        globals
    }

    pub(super) fn access(
        &mut self,
        param: usize,
        index: u32,
        access: Access<'_>,
    ) -> Result<(), Fault> {
        let Some(&Appearance { number, buffer, writable, may_collide }) =
            self.params[param].get(index as usize)
        else {
            let what = format_args!("in buffer {index} of {}", self.params[param].len());
            return Err(access.fault(FaultKind::OutOfBounds, what));
        };
        if access.op.writes() && !writable {
            return Err(access.fault(FaultKind::ReadOnly, "in a buffer that is not writable"));
        }
        let range = access.range(self.buffers[buffer].len())?;
        if let Some(pages) = self.uses[buffer].as_mut().filter(|_| !may_collide) {
            let page = pages.entry(range.start / PAGE).or_insert_with(|| vec![Use::None; PAGE]);
            let owner = access.thread.wrapping_mul(self.appearances).wrapping_add(number);
            access.claim(&mut page[range.start % PAGE..][..range.len()], owner)?;
        }
        access.transfer(&mut self.buffers[buffer][range]);
        Ok(())
    }
}
