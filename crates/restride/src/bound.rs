//! Runs a primitive's stages on checked arguments.

use std::sync::{Arc, Mutex, PoisonError};

use restride_common::{Error, ErrorKind, Result};
use restride_cpu::Memory;

use crate::argument::Data;
use crate::buffer::Storage;
use crate::host::{Several, lock_all};
use crate::primitive::Primitive;
use crate::stage::Code;
use crate::{Buffer, Stream, transfer};

/// Checked arguments, in the order of the plan's.
pub(crate) struct Resolved<'a> {
    pub(crate) primitive: Arc<Primitive>,
    pub(crate) data: Vec<Data<'a>>,
    pub(crate) scalars: Vec<u64>,
}

impl Resolved<'_> {
    /// Whether the engine can use this where it is.
    pub(crate) fn is_local(&self, data: &Data<'_>) -> bool {
        match data {
            Data::Buffer(buffer) => buffer.engine().same_as(&self.primitive.engine),
            _ => self.primitive.engine.gpu.is_none(),
        }
    }

    pub(crate) fn run(mut self, stream: &Stream) -> Result<()> {
        if !self.data.iter().all(|data| self.is_local(data)) {
            return transfer::run(self, stream);
        }
        if self.primitive.engine.gpu.is_some() {
            return self.prepare()?.run(stream);
        }
        let scratch = self.scratch()?;
        let data = self.data.iter_mut().map(|data| match data {
            Data::Slice(bytes) => OnHost::Slice(Memory::Read(bytes)),
            Data::SliceMut(bytes) => OnHost::Slice(Memory::Write(bytes)),
            Data::Buffer(buffer) => OnHost::Buffer(buffer),
            Data::Number(_) => unreachable!("numbers are among the scalars"),
        });
        run_on_host(&self.primitive, data.chain(scratch.iter().map(OnHost::Buffer)), &self.scalars)
    }

    fn scratch(&self) -> Result<Vec<Buffer>> {
        self.primitive.scratch.iter().map(|&len| self.primitive.engine.alloc_bytes(len)).collect()
    }

    pub(crate) fn prepare(self) -> Result<Bound> {
        let plan = &self.primitive.plan;
        let buffers = self.data.iter().zip(plan.buffers()).map(|(data, arg)| match data {
            Data::Buffer(buffer) if self.is_local(data) => Ok(buffer.clone()),
            _ => {
                let problem = format!(
                    "is not a buffer of the engine {}",
                    self.primitive.engine.device().engine()
                );
                Err(Error::new(
                    ErrorKind::InvalidArgument,
                    arg.role.name(plan.primitive()),
                    problem,
                    "upload it first, or call `run` without `prepare`",
                ))
            }
        });
        let mut buffers: Vec<Buffer> = buffers.collect::<Result<_>>()?;
        buffers.append(&mut self.scratch()?);
        let work = if self.primitive.engine.gpu.is_none() {
            Work::Host { buffers: buffers.into(), scalars: self.scalars.into() }
        } else {
            let on_device = |&at: &usize| match &buffers[at].storage {
                Storage::Device(buffer) => Some(buffer.clone()),
                Storage::Host(_) => None,
            };
            let stages = self.primitive.stages.iter().filter_map(|stage| {
                let buffers: Several<_> = stage.buffers.iter().filter_map(on_device).collect();
                let scalars: Several<_> =
                    stage.scalars.iter().map(|&at| self.scalars[at]).collect();
                Some(stage.on_gpu()?.bind(&buffers, &scalars))
            });
            let turn = (self.primitive.stages.len() > 1).then(Arc::default);
            Work::Device { stages: stages.collect::<Result<_>>()?, turn }
        };
        Ok(Bound { primitive: self.primitive, work })
    }
}

/// An argument of the CPU.
enum OnHost<'a> {
    Slice(Memory<'a>),
    Buffer(&'a Buffer),
}

fn run_on_host<'a>(
    primitive: &Primitive,
    data: impl Iterator<Item = OnHost<'a>>,
    scalars: &[u64],
) -> Result<()> {
    let (mut memories, mut uses, mut indices) = (Several::new(), Several::new(), Several::new());
    for (at, data) in data.enumerate() {
        indices.push(memories.len());
        match data {
            OnHost::Slice(memory) => memories.push(memory),
            OnHost::Buffer(Buffer { storage: Storage::Host(buffer), .. }) => {
                let arg = primitive.plan.buffers().get(at);
                uses.push((at, buffer, arg.is_none_or(|arg| arg.is_written)))
            }
            OnHost::Buffer(_) => unreachable!("other engines' buffers were transferred"),
        }
    }
    let mut guards = lock_all(uses.iter().map(|&(_, buffer, writes)| (buffer, writes)));
    for (at, buffer, _) in uses {
        indices[at] = memories.len() + guards.partition_point(|guard| guard.0 < buffer.identity());
    }
    let locked = guards.iter_mut().map(|guard| guard.1.memory());
    let mut memories: Several<_> =
        memories.into_iter().map(|x| x as Memory<'_>).chain(locked).collect();
    primitive.stages.iter().try_for_each(|stage| {
        let Code::Cpu(code) = &stage.code else { unreachable!("only the CPU runs on host memory") };
        let buffers: Several<_> = stage.buffers.iter().map(|&at| indices[at]).collect();
        let scalars: Several<_> = stage.scalars.iter().map(|&at| scalars[at]).collect();
        code.run(&mut memories, &buffers, &scalars)
    })
}

/// A primitive whose arguments are checked and fixed. It keeps its buffers alive.
#[derive(Clone, Debug)]
pub struct Bound {
    primitive: Arc<Primitive>,
    work: Work,
}

#[derive(Clone, Debug)]
enum Work {
    Host {
        buffers: Arc<[Buffer]>,
        scalars: Arc<[u64]>,
    },
    /// Two threads take turns, so that neither enqueues its stages between the other's.
    Device {
        stages: Vec<restride_gpu::Bound>,
        turn: Option<Arc<Mutex<()>>>,
    },
}

impl Bound {
    /// Enqueues the work on a device, without allocating or waiting. On the CPU, does the work.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        stream.check_engine("primitive", &self.primitive.engine)?;
        match &self.work {
            Work::Device { stages, turn } => {
                let _turn = turn.as_ref().map(|x| x.lock().unwrap_or_else(PoisonError::into_inner));
                stream
                    .queue
                    .iter()
                    .try_for_each(|queue| stages.iter().try_for_each(|x| x.run(queue)))
            }
            Work::Host { buffers, scalars } => {
                run_on_host(&self.primitive, buffers.iter().map(OnHost::Buffer), scalars)
            }
        }
    }
}
