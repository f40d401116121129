//! Runs a primitive on the CPU, with its buffers locked.

use restride_common::Result;
use restride_cpu::Memory;
use restride_plan::Plan;

use crate::engine::Storage;
use crate::host::{Lock, Locks, Several};
use crate::primitive::Code;
use crate::{Buffer, Primitive, Stream};

/// All that can be worked out before a run.
#[derive(Debug)]
pub(crate) struct OnHost {
    /// The run's memories are these buffers, and then its slices.
    locks: Locks,
    /// For each of the plan's buffers, the position of its memory.
    memories: Several<usize>,
    scalars: Vec<u64>,
}

impl OnHost {
    /// `buffers` has an entry for each of the plan's, which is None for a slice.
    pub(crate) fn new<'a>(
        plan: &Plan,
        buffers: impl Iterator<Item = Option<&'a Buffer>>,
        scalars: Vec<u64>,
    ) -> Self {
        let on_host = |buffer: &'a Buffer| match &buffer.storage {
            Storage::Host(buffer) => buffer,
            #[cfg(feature = "gpu")]
            Storage::Device(_) => unreachable!("other engines' buffers were transferred"),
        };
        let buffers: Several<_> = buffers.map(|buffer| buffer.map(on_host)).collect();
        let uses = buffers.iter().zip(plan.buffers());
        let locks = Locks::new(uses.filter_map(|(&buffer, arg)| {
            Some(Lock { buffer: buffer?.clone(), is_written: arg.is_written })
        }));
        let mut slices = locks.len()..;
        let memory =
            |buffer: &Option<_>| buffer.map(|own| locks.position(own)).or_else(|| slices.next());
        Self { memories: buffers.iter().filter_map(memory).collect(), locks, scalars }
    }

    pub(crate) fn run<'a>(
        &self,
        primitive: &Primitive,
        slices: impl Iterator<Item = Memory<'a>>,
        stream: &Stream,
    ) -> Result<()> {
        let (mut guards, mut memories) = (Several::new(), Several::new());
        // These are plain loops because `extend` is not inlined, which a tiny run notices.
        for lock in self.locks.in_order() {
            guards.push(lock.guard());
        }
        for guard in &mut guards {
            memories.push(guard.memory());
        }
        for slice in slices {
            memories.push(slice);
        }
        match primitive.code() {
            Code::Cpu(code) => {
                code.run_until(&mut memories, &self.memories, &self.scalars, &|| {
                    stream.is_interrupted()
                })
            }
            #[cfg(feature = "gpu")]
            Code::Gpu(_) => unreachable!("it runs on host memory"),
        }
    }
}
