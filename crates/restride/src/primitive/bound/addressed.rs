//! Runs a primitive on the caller's own memory, which is named by addresses and not by buffers.

use std::ops::Range;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::{Gapped, Memory};
use restride_plan::{BufferArg, BufferFacts, Plan};

use crate::engine::Storage;
use crate::host::{Guard, Several};
use crate::primitive::Code;
use crate::{Primitive, Stream};

impl Primitive {
    /// Runs it on the caller's own memory. For each of its [`arguments`](Self::arguments), `addresses`
    /// has where that argument's buffer starts. They are the host's addresses on the CPU, and else
    /// the device's. That works on CUDA, on Level Zero, and on OpenCL with USM.
    ///
    /// This is the cheapest way to run on memory that changes from call to call. Arguments that overlap
    /// are checked exactly, as views of one buffer are. A stream keeps its launches for the
    /// addresses that it has seen lately.
    ///
    /// # Safety
    ///
    /// The engine can reach each argument's elements, and the bytes between them, until the work has
    /// run. Meanwhile nothing else writes an element, or reads one that is written. The caller
    /// orders the work with that of other streams.
    pub unsafe fn run_at(&self, stream: &Stream, addresses: &[usize]) -> Result<()> {
        let scalars: Several<u64> = self.plan().scalars().iter().map(|arg| arg.bits).collect();
        // SAFETY: the caller vouches for the addresses.
        unsafe { self.run_at_with(stream, addresses, &scalars) }
    }

    /// As [`Self::run_at`], with the bits of each of the plan's scalars.
    ///
    /// # Safety
    ///
    /// As for [`Self::run_at`].
    pub(super) unsafe fn run_at_with(
        &self,
        stream: &Stream,
        addresses: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        stream.check_engine("primitive", self.engine())?;
        match self.code() {
            // SAFETY: the caller vouches for the addresses.
            Code::Cpu(code) => unsafe { self.run_on_host(code, stream, addresses, scalars) },
            #[cfg(feature = "gpu")]
            // SAFETY: the caller vouches for the addresses.
            Code::Gpu(code) => unsafe { stream.launch_at(self, code, addresses, scalars) },
        }
    }

    /// # Safety
    ///
    /// As for [`Self::run_at`].
    unsafe fn run_on_host(
        &self,
        code: &restride_cpu::Primitive,
        stream: &Stream,
        addresses: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        check_addresses(self.plan(), addresses)?;
        let scratch = self.new_scratch()?;
        let mut guards: Vec<Guard<'_>> = Vec::new();
        for buffer in &scratch {
            match &buffer.storage {
                Storage::Host(own) => guards.push(Guard::Write(own.write())),
                #[cfg(feature = "gpu")]
                Storage::Device(_) => unreachable!("the CPU allocates on the host"),
            }
        }
        let mut memories = Several::new();
        let arguments = self.arguments();
        let dense = (self.0.dense_arguments)
            .get_or_init(|| arguments.iter().map(|arg| is_dense(&arg.desc)).collect());
        for ((arg, &address), &is_dense) in arguments.iter().zip(addresses).zip(dense) {
            // SAFETY: the caller lends the elements, and none that is written is in two arguments.
            memories.push(unsafe { borrow(arg, address, is_dense) });
        }
        memories.extend(guards.iter_mut().map(Guard::memory));
        let each_its_own: Several<usize> = (0..memories.len()).collect();
        code.run_until(&mut memories, &each_its_own, scalars, &|| stream.is_interrupted())
    }
}

/// An argument's bytes. They are a slice only if all of them are its own.
///
/// # Safety
///
/// The argument's elements are at this address, and are borrowed for `'a`. If `is_dense` is true, they
/// fill the argument's bytes.
unsafe fn borrow<'a>(arg: &BufferArg, address: usize, is_dense: bool) -> Memory<'a> {
    let (start, len) = (std::ptr::with_exposed_provenance_mut(address), arg.desc.byte_range().end);
    // SAFETY: the caller lends the elements, and a slice holds nothing else.
    unsafe {
        match (len > 0 && is_dense, arg.is_written) {
            (true, true) => Memory::Write(std::slice::from_raw_parts_mut(start, len)),
            (true, false) => Memory::Read(std::slice::from_raw_parts(start, len)),
            (false, is_written) => Memory::Gapped(Gapped::new(start, len, is_written)),
        }
    }
}

/// Whether a tensor's elements and padding fill its buffer from the first byte on.
fn is_dense(desc: &MemoryDesc) -> bool {
    let blocks = || (0..desc.rank()).flat_map(|dim| desc.blocks_of(dim));
    let mut filled = 1;
    while let Some(next) = blocks().find(|own| own.size > 1 && own.stride.unsigned_abs() == filled)
    {
        filled *= next.size;
    }
    let is_whole = |dim| {
        desc.blocks_of(dim).iter().map(|own| own.size).product::<usize>() == desc.padded_dims()[dim]
    };
    filled * desc.data_type().bits() as usize == desc.byte_range().end * 8
        && (0..desc.rank()).all(is_whole)
}

/// Checks that each argument has an address, and that no written byte belongs to two of them.
pub(crate) fn check_addresses(plan: &Plan, addresses: &[usize]) -> Result<()> {
    let arguments = plan.arguments();
    if addresses.len() != arguments.len() {
        let problem = format!("number {}, but it takes {}", addresses.len(), arguments.len());
        let fix = "give one for each of `Primitive::arguments`";
        return Err(Error::new(ErrorKind::InvalidArgument, "addresses", problem, fix));
    }
    let mut spans = Several::new();
    for (position, (arg, &address)) in arguments.iter().zip(addresses).enumerate() {
        let Range { start, end } = arg.desc.byte_range();
        if end > 0 && (address == 0 || address.checked_add(end).is_none()) {
            let (name, problem) = (plan.name(arg.item, arg.role), format!("is at {address:#x}"));
            let fix = format!("give the address of {}", arg.desc);
            return Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix));
        } else if end > 0 {
            spans.push(Span { bytes: address + start..address + end, position });
        }
    }
    spans.sort_unstable_by_key(|span| span.bytes.start);

    let mut meetings = Vec::new();
    let mut rest = &spans[..];
    while let Some(first) = rest.first() {
        let mut end = first.bytes.end;
        let meets = |span: &&Span| {
            let meets = span.bytes.start < end;
            end = if meets { end.max(span.bytes.end) } else { end };
            meets
        };
        let meeting;
        (meeting, rest) = rest.split_at(rest.iter().take_while(meets).count());
        if meeting.len() > 1 && meeting.iter().any(|span| arguments[span.position].is_written) {
            meetings.push(meeting);
        }
    }
    if meetings.is_empty() { Ok(()) } else { check_as_views(plan, addresses, &meetings) }
}

/// The addresses from an argument's lowest element to its highest.
struct Span {
    bytes: Range<usize>,
    /// The argument's position among the plan's.
    position: usize,
}

/// Checks the arguments of each *meeting*, whose spans overlap, as views of one buffer.
fn check_as_views(plan: &Plan, addresses: &[usize], meetings: &[&[Span]]) -> Result<()> {
    let mut leads = vec![0; plan.buffers().len()];
    let apart = (0..addresses.len()).map(|identity| BufferFacts { identity, len: u64::MAX });
    let mut facts = Vec::from_iter(apart);
    for meeting in meetings {
        let lowest =
            meeting.iter().map(|span| addresses[span.position]).fold(usize::MAX, usize::min);
        let lead = |span: &Span, margin: usize| addresses[span.position] - lowest + margin;
        // The shared buffer starts where each argument lies a whole number of its elements further on.
        let suits_all = |&margin: &usize| {
            let bits = |span: &Span| plan.arguments()[span.position].desc.data_type().bits();
            meeting.iter().all(|span| (lead(span, margin) * 8).is_multiple_of(bits(span) as usize))
        };
        let margin = (0..8).find(suits_all).unwrap_or(0);
        for span in *meeting {
            leads[span.position] = lead(span, margin) as u64;
            facts[span.position].identity = meeting[0].position;
        }
    }
    plan.with_leads(&leads)?.check_arguments(&facts)
}
