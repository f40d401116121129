//! Runs a primitive's stages on the CPU, with its buffers locked.

use restride_common::Result;
use restride_cpu::Memory;

use crate::Buffer;
use crate::buffer::Storage;
use crate::host::{Locks, Several};
use crate::primitive::Primitive;
use crate::stage::Code;

/// All that can be worked out before a run.
#[derive(Debug)]
pub(crate) struct OnHost {
    /// Its memories are these buffers, and then the slices.
    locks: Locks,
    /// Each stage's memories and scalars.
    stages: Vec<(Vec<usize>, Vec<u64>)>,
}

impl OnHost {
    /// An argument that is no buffer is a slice.
    pub(crate) fn new<'a>(
        primitive: &Primitive,
        arguments: impl Iterator<Item = Option<&'a Buffer>>,
        scalars: &[u64],
    ) -> Self {
        let on_host = |buffer: &'a Buffer| match &buffer.storage {
            Storage::Host(buffer) => buffer,
            Storage::Device(_) => unreachable!("other engines' buffers were transferred"),
        };
        let arguments: Several<_> = arguments.map(|buffer| buffer.map(on_host)).collect();
        let writes = |at: usize| primitive.plan.buffers().get(at).is_none_or(|arg| arg.is_written);
        let uses = arguments.iter().enumerate();
        let locks = Locks::new(uses.filter_map(|(at, &buffer)| Some((buffer?, writes(at)))));
        let mut slices = locks.len()..;
        let memory =
            |buffer: &Option<_>| buffer.map(|x| locks.position(x)).or_else(|| slices.next());
        let memories: Several<usize> = arguments.iter().filter_map(memory).collect();
        let stages = primitive.stages.iter().map(|stage| {
            let own = stage.buffers.iter().map(|&at| memories[at]);
            (own.collect(), stage.scalars.iter().map(|&at| scalars[at]).collect())
        });
        Self { stages: stages.collect(), locks }
    }

    pub(crate) fn run<'a>(
        &self,
        primitive: &Primitive,
        slices: impl Iterator<Item = Memory<'a>>,
    ) -> Result<()> {
        let (mut guards, mut memories) = (Several::new(), Several::new());
        self.locks.each().for_each(|guard| guards.push(guard));
        guards.iter_mut().for_each(|guard| memories.push(guard.memory()));
        slices.for_each(|slice| memories.push(slice));
        primitive.stages.iter().zip(&self.stages).try_for_each(|(stage, (buffers, scalars))| {
            let Code::Cpu(code) = &*stage.code else { unreachable!("it runs on host memory") };
            code.run(&mut memories, buffers, scalars)
        })
    }
}
