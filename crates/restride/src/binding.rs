//! Names a primitive's arguments, checks them, and runs it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::Memory;
use restride_plan::{BufferFacts, Role};

use crate::argument::{Argument, Data};
use crate::buffer::Storage;
use crate::element::check_type;
use crate::host::{Several, lock_all};
use crate::primitive::{Code, Primitive};
use crate::{Buffer, Input, Output, Stream, transfer};

/// A primitive with its arguments. Errors in them show when it is run or prepared.
#[must_use = "nothing happens until it is run or prepared"]
pub struct Binding<'a> {
    primitive: Arc<Primitive>,
    arguments: Vec<(Role, Argument<'a>)>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($index:ident)?) => $role:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $($index: usize,)? values: impl Into<Input<'a>>) -> Self {
            self.arguments.push(($role, values.into().0));
            self
        }
    )*};
}

impl<'a> Binding<'a> {
    pub(crate) fn new(
        primitive: &Arc<Primitive>,
        srcs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        dsts: impl IntoIterator<Item = impl Into<Output<'a>>>,
    ) -> Self {
        let srcs = srcs.into_iter().enumerate().map(|(at, src)| (Role::Src(at), src.into().0));
        let dsts = dsts.into_iter().enumerate().map(|(at, dst)| (Role::Dst(at), dst.into().0));
        Self { primitive: Arc::clone(primitive), arguments: srcs.chain(dsts).collect() }
    }

    setters! {
        /// The scales of a reorder's source.
        src_scales() => Role::SrcScale(0);
        /// The scales of a reorder's destination.
        dst_scales() => Role::DstScale(0);
        /// The second, single scale of a reorder's source.
        src_global_scale() => Role::SrcGlobalScale;
        /// The second, single scale of a reorder's destination.
        dst_global_scale() => Role::DstGlobalScale;
        /// The zero points of a reorder's source.
        src_zero_points() => Role::SrcZeroPoint;
        /// The zero points of a reorder's destination.
        dst_zero_points() => Role::DstZeroPoint;
        /// The scales of one of a concat's inputs.
        input_scales(input) => Role::SrcScale(input);
        /// The scales of one of a split's outputs.
        output_scales(output) => Role::DstScale(output);
        /// The tensor of the binary, select or prelu post-op at this position in the chain.
        operand(post_op) => Role::Operand(post_op);
        /// The condition of the select post-op at this position in the chain.
        condition(post_op) => Role::Condition(post_op);
        /// The one integer that says where the destinations with a [`Slide`](crate::Slide) are.
        position() => Role::Position;
    }

    /// Replaces the seed of stochastic rounding.
    pub fn seed(mut self, seed: u64) -> Self {
        self.arguments.push((Role::Seed, Argument::new(Data::Number(seed), None)));
        self
    }

    /// Checks the arguments and runs the primitive. Nothing is written if a check fails.
    ///
    /// With buffers of the primitive's own engine, this only enqueues. Host slices and other
    /// engines' buffers are transferred as needed, and the call then returns when the work is done.
    pub fn run(self, stream: &Stream) -> Result<()> {
        stream.check_engine("primitive", &self.primitive.engine)?;
        self.resolve()?.run(stream)
    }

    /// Checks the arguments once, for any number of runs. All must be buffers of the primitive's
    /// own engine.
    pub fn prepare(self) -> Result<Bound> {
        self.resolve()?.prepare()
    }

    fn resolve(self) -> Result<Resolved<'a>> {
        let primitive = self.described_primitive()?;
        let plan = &primitive.plan;
        let name = |role: Role| role.name(plan.primitive());
        let mut given: HashMap<Role, Argument<'a>> = self.arguments.into_iter().collect();
        let mut data = Vec::with_capacity(plan.buffers().len());
        for arg in plan.buffers() {
            let argument =
                given.remove(&arg.role).filter(|given| !matches!(given.data, Data::Number(_)));
            let argument = argument.ok_or_else(|| {
                let fix = format!("bind a buffer or a slice that holds {}", arg.desc);
                Error::new(ErrorKind::MissingArgument, name(arg.role), "has no buffer", fix)
            })?;
            check_type(|| name(arg.role), argument.data_type, Some(arg.desc.data_type()))?;
            data.push(argument.data);
        }
        let scalars = plan.scalars().iter().map(|arg| match given.remove(&arg.role) {
            None => Ok(arg.bits),
            Some(Argument { data: Data::Number(bits), .. }) => Ok(bits),
            Some(_) => {
                let fix = "bind a number, or create it as `single` to read it from a buffer";
                Err(Error::new(
                    ErrorKind::InvalidArgument,
                    name(arg.role),
                    "was created with a value, but is bound to a buffer",
                    fix,
                ))
            }
        });
        let scalars = scalars.collect::<Result<_>>()?;
        if let Some(spare) = given.into_keys().map(name).min() {
            let problem = format!("is bound, but the {} was created without it", plan.primitive());
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                spare,
                problem,
                "leave it out, or give it to the builder too",
            ));
        }
        let facts = |data: &Data<'_>| {
            let (identity, len) = data.identity_and_len();
            BufferFacts { identity, len: len as u64 }
        };
        plan.check_buffers(&data.iter().map(facts).collect::<Vec<_>>())?;
        Ok(Resolved { primitive, data, scalars })
    }

    /// The primitive for the descriptors that came with the arguments.
    fn described_primitive(&self) -> Result<Arc<Primitive>> {
        let mut problem = Cow::Borrowed(&self.primitive.problem);
        for (role, argument) in &self.arguments {
            let Some(desc) = argument.desc else { continue };
            let differs =
                |descs: &[MemoryDesc], at: usize| descs.get(at).is_some_and(|own| own != desc);
            match *role {
                Role::Src(at) if differs(&problem.srcs, at) => {
                    problem.to_mut().srcs[at] = desc.clone()
                }
                Role::Dst(at) if differs(&problem.dsts, at) => {
                    problem.to_mut().dsts[at] = desc.clone()
                }
                Role::Src(_) | Role::Dst(_) => {}
                role => {
                    let (name, fix) = (
                        role.name(self.primitive.plan.primitive()),
                        "give its layout to the builder, and bind the buffer alone",
                    );
                    return Err(Error::new(
                        ErrorKind::InvalidArgument,
                        name,
                        format!("is a view, {desc}"),
                        fix,
                    ));
                }
            }
        }
        match problem {
            Cow::Borrowed(_) => Ok(Arc::clone(&self.primitive)),
            Cow::Owned(problem) => problem.create(&self.primitive.engine, true),
        }
    }
}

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
        match &self.primitive.code {
            Code::Cpu(_) => {
                let data = self.data.iter_mut().map(|data| match data {
                    Data::Slice(bytes) => OnHost::Slice(Memory::Read(bytes)),
                    Data::SliceMut(bytes) => OnHost::Slice(Memory::Write(bytes)),
                    Data::Buffer(buffer) => OnHost::Buffer(buffer),
                    Data::Number(_) => unreachable!("numbers are among the scalars"),
                });
                run_on_host(&self.primitive, data, &self.scalars)
            }
            Code::Gpu(_) => self.prepare()?.run(stream),
        }
    }

    fn prepare(self) -> Result<Bound> {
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
        let buffers: Vec<Buffer> = buffers.collect::<Result<_>>()?;
        let work = match &self.primitive.code {
            Code::Cpu(_) => Work::Host { buffers: buffers.into(), scalars: self.scalars.into() },
            Code::Gpu(code) => {
                let on_device = buffers.into_iter().filter_map(|buffer| match buffer.storage {
                    Storage::Device(buffer) => Some(buffer),
                    Storage::Host(_) => None,
                });
                Work::Device(code.bind(&on_device.collect::<Vec<_>>(), &self.scalars)?)
            }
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
    let Code::Cpu(code) = &primitive.code else { unreachable!("only the CPU runs on host memory") };
    let (mut memories, mut uses, mut indices) = (Several::new(), Several::new(), Several::new());
    for (at, (data, arg)) in data.zip(primitive.plan.buffers()).enumerate() {
        indices.push(memories.len());
        match data {
            OnHost::Slice(memory) => memories.push(memory),
            OnHost::Buffer(Buffer { storage: Storage::Host(buffer), .. }) => {
                uses.push((at, buffer, matches!(arg.role, Role::Dst(_))))
            }
            OnHost::Buffer(_) => unreachable!("other engines' buffers were transferred"),
        }
    }
    let mut guards = lock_all(uses.iter().map(|&(_, buffer, writes)| (buffer, writes)));
    for (at, buffer, _) in uses {
        indices[at] = memories.len() + guards.partition_point(|guard| guard.0 < buffer.identity());
    }
    let locked = guards.iter_mut().map(|guard| guard.1.memory());
    code.run(
        &mut memories
            .into_iter()
            .map(|memory| memory as Memory<'_>)
            .chain(locked)
            .collect::<Several<_>>(),
        &indices,
        scalars,
    )
}

/// A primitive whose arguments are checked and fixed. It keeps its buffers alive.
#[derive(Clone, Debug)]
pub struct Bound {
    primitive: Arc<Primitive>,
    work: Work,
}

#[derive(Clone, Debug)]
enum Work {
    Host { buffers: Arc<[Buffer]>, scalars: Arc<[u64]> },
    Device(restride_gpu::Bound),
}

impl Bound {
    /// Enqueues the work on a device, without allocating or waiting. On the CPU, does the work.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        stream.check_engine("primitive", &self.primitive.engine)?;
        match &self.work {
            Work::Device(bound) => stream.queue.iter().try_for_each(|queue| bound.run(queue)),
            Work::Host { buffers, scalars } => {
                run_on_host(&self.primitive, buffers.iter().map(OnHost::Buffer), scalars)
            }
        }
    }
}
