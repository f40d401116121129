//! Compiled kernels, and launches whose arguments are checked once.

use std::fmt;
use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Param, Type};

use crate::driver::{Argument, Binding, Memory, Program};
use crate::order::{Access, History};
use crate::{Buffer, Engine, Signature};

/// The value of one of a kernel's parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Arg {
    /// A number's bits. A 32-bit integer may be zero- or sign-extended.
    Scalar(u64),
    /// As many buffers as the parameter declares.
    Buffers(Vec<Buffer>),
}

impl Arg {
    fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Scalar(_) => &[],
            Self::Buffers(list) => list,
        }
    }
}

/// A program and its signature. It holds no engine, since the engine's cache holds it.
pub(crate) struct Compiled {
    pub(crate) program: Box<dyn Program>,
    pub(crate) name: String,
    pub(crate) params: Vec<Param>,
    pub(crate) max_groups: u64,
    /// What it was made with, unless it came from the IR.
    pub(crate) signature: Option<Signature>,
}

impl Compiled {
    pub(crate) fn new(kernel: &restride_ir::Kernel, program: Box<dyn Program>) -> Self {
        let (name, params) = (kernel.name().to_owned(), kernel.params().to_vec());
        Self { program, name, params, max_groups: kernel.max_groups(), signature: None }
    }
}

/// A kernel compiled for one engine.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) compiled: Arc<Compiled>,
    pub(crate) engine: Engine,
    source: Option<Arc<str>>,
}

impl Kernel {
    pub(crate) fn new(engine: &Engine, compiled: Arc<Compiled>) -> Self {
        Self { compiled, engine: engine.clone(), source: None }
    }

    /// The same kernel, which keeps this source of its program for a debugger or a profiler. One
    /// that was built from source has that already.
    #[must_use]
    pub fn with_source(self, source: impl Into<Arc<str>>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// The source of its program, if it has kept that.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The native binary of its module.
    pub fn binary(&self) -> Result<Vec<u8>> {
        self.compiled.program.binary()
    }

    /// Checks a grid and arguments, and fixes them for any number of runs. A launch of 0
    /// work-groups does nothing.
    ///
    /// # Safety
    ///
    /// With this grid and these arguments the kernel must not fault in the interpreter, whatever
    /// the buffers hold when it runs: it stays in bounds and is free of races. One that is
    /// not from the IR must also have the signature that it was given.
    pub unsafe fn bind(&self, groups: u64, args: Vec<Arg>) -> Result<Launch> {
        let Compiled { program, name, params, max_groups, .. } = &*self.compiled;
        let within = |error: Error| error.within(format_args!("kernel {name}"));
        let limit = self.engine.info().max_groups.min(*max_groups);
        if groups > limit {
            return Err(within(Error::new(
                ErrorKind::LimitExceeded,
                "grid",
                format!("has {groups} work-groups, but at most {limit} fit one launch"),
                "split it into several launches",
            )));
        }
        if args.len() != params.len() {
            let problem = format!("number {}, but it takes {}", args.len(), params.len());
            let fix = "give one for each parameter";
            return Err(within(Error::new(ErrorKind::InvalidArgument, "arguments", problem, fix)));
        }
        let mut buffers = Vec::with_capacity(args.iter().map(|arg| arg.buffers().len()).sum());
        let mut memories = Vec::with_capacity(buffers.capacity());
        memories.extend(args.iter().flat_map(Arg::buffers).map(Buffer::memory));
        let (mut arguments, mut rest) = (Vec::with_capacity(args.len()), &memories[..]);
        for (index, (param, arg)) in params.iter().zip(&args).enumerate() {
            let own;
            (own, rest) = rest.split_at(arg.buffers().len());
            arguments.push(self.check(index, param, (arg, own)).map_err(within)?);
        }
        // SAFETY: the grid and the arguments were just checked, and the launch keeps the buffers.
        let binding = (groups > 0).then(|| unsafe { program.bind(groups, &arguments) });
        let binding = binding.transpose()?;

        for pair in params.iter().zip(args) {
            if let (&Param::Buffers { writable, .. }, Arg::Buffers(list)) = pair {
                let access = if writable { Access::Write } else { Access::Read };
                buffers.extend(list.into_iter().map(|buffer| (buffer, access)));
            }
        }
        Ok(Launch(Arc::new(Bound { binding, buffers, kernel: self.clone() })))
    }

    fn check<'a>(
        &self,
        index: usize,
        param: &Param,
        (arg, memories): (&Arg, &'a [&'a dyn Memory]),
    ) -> Result<Argument<'a>> {
        let mismatch = |problem: String| {
            let fix = "give what the parameter declares";
            Error::new(ErrorKind::InvalidArgument, format!("argument {index}"), problem, fix)
        };
        match (param, arg) {
            (&Param::Scalar { ty, range }, &Arg::Scalar(bits)) => {
                scalar_bits(ty, range, bits).map(Argument::Scalar).map_err(mismatch)
            }
            (&Param::Buffers { count, writable }, Arg::Buffers(buffers)) => {
                if buffers.len() != count as usize {
                    return Err(mismatch(format!("has {} buffers, not {count}", buffers.len())));
                }
                for (position, buffer) in buffers.iter().enumerate() {
                    let name = format_args!("argument {index}, buffer {position}");
                    self.engine.check_owns(name, buffer.engine())?;
                    if writable {
                        buffer.check_writable(name)?;
                    }
                }
                Ok(Argument::Buffers(memories))
            }
            (Param::Scalar { .. }, _) => Err(mismatch("is buffers, not a number".to_owned())),
            (Param::Buffers { .. }, _) => Err(mismatch("is a number, not buffers".to_owned())),
        }
    }
}

/// The zero-extended bits of a number that fits its parameter, or what is wrong with it.
fn scalar_bits(ty: Type, range: Option<(i64, i64)>, bits: u64) -> Result<u64, String> {
    let (signed, kept) = match ty {
        Type::I32 | Type::F32 => (i64::from(bits as i32), u64::from(bits as u32)),
        _ => (bits as i64, bits),
    };
    if bits != kept && (ty, bits) != (Type::I32, signed as u64) {
        return Err(format!("has the bits {bits:#x}, which do not fit an {ty:?}"));
    }
    match range {
        Some((min, max)) if !(min..=max).contains(&signed) => {
            Err(format!("is {signed}, outside {min}..={max}"))
        }
        _ => Ok(kept),
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.compiled.name).field(&self.engine).finish()
    }
}

/// A kernel with its grid and arguments, for [`Stream::launch`](crate::Stream::launch). It keeps
/// its buffers alive.
#[derive(Clone)]
pub struct Launch(Arc<Bound>);

struct Bound {
    /// None for an empty grid. It comes first so that it is dropped before its buffers.
    binding: Option<Box<dyn Binding>>,
    buffers: Vec<(Buffer, Access)>,
    kernel: Kernel,
}

impl Launch {
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.kernel.engine
    }

    pub(crate) fn binding(&self) -> Option<&dyn Binding> {
        self.0.binding.as_deref()
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = (&History, Access)> + Clone {
        let ordered = self.0.buffers.iter().filter(|(buffer, _)| buffer.is_ordered());
        ordered.map(|(buffer, access)| (buffer.history(), *access))
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Launch").field(&self.0.kernel).finish()
    }
}
