//! Builds a module, and fixes its kernels' arguments.

use std::ptr::from_ref;
use std::sync::Arc;

use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::program::Program as Module;
use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Param, Type};
use restride_xpu::Signature;
use restride_xpu::driver::{self, Argument, Code, Slot};

use crate::allocation::{Handle, handle};
use crate::compile::build;
use crate::error::Doing;
use crate::owned::Owned;
use crate::query::{ArgType, arg_types, program_binary};
use crate::usm::status;

pub(crate) struct Program {
    module: Arc<Owned<Module>>,
    device: Device,
    signature: Signature,
    /// The type of each argument, where the driver knows it.
    types: Vec<Option<ArgType>>,
}

/// A kernel object of its own, so that a run sets no argument.
pub(crate) struct Binding {
    pub(crate) kernel: Owned<Kernel>,
    pub(crate) threads: usize,
    pub(crate) group_size: usize,
}

// SAFETY: only setting a kernel's arguments is not thread-safe, and that ends before it is shared.
unsafe impl Sync for Binding {}

impl driver::Binding for Binding {}

impl Program {
    /// # Safety
    ///
    /// As for [`driver::Device::load`].
    pub(crate) unsafe fn build(
        (context, device): (&Context, Device),
        code: Code<'_>,
        options: &str,
        signatures: &[Signature],
    ) -> Result<Vec<Box<dyn driver::Program>>> {
        let (module, more) = match code {
            Code::OpenClC { source, options } => {
                (Module::create_from_source(context, source), options)
            }
            Code::Native(binary) => {
                // SAFETY: the context has this device, and the caller vouches for the binary.
                (unsafe { Module::create_from_binary(context, &[device.id()], &[binary]) }, "")
            }
            _ => return Err(driver::only_the_ir()),
        };
        let module = module.doing("creating a program")?;
        if let Err(error) = build(&module, &[device.id()], &format!("{options} {more}")) {
            let problem = format!(
                "building a program failed with {error}: {}",
                module.get_build_log(device.id()).unwrap_or_default().trim()
            );
            return Err(Error::new(
                ErrorKind::Device,
                "OpenCL",
                problem,
                "mend the source, or if it is restride's, update the driver",
            ));
        }
        let module = Arc::new(Owned::new(module));
        let program = |signature: &Signature| {
            let kernel = Kernel::create(&module, &signature.name)
                .doing(&format!("creating the kernel {}", signature.name))?;
            let types = arg_types(&Owned::new(kernel))?;
            Ok(Box::new(Self {
                module: Arc::clone(&module),
                device,
                signature: signature.clone(),
                types,
            }) as _)
        };
        signatures.iter().map(program).collect()
    }

    /// Checks the signature against what the driver knows.
    fn check_types(&self) -> Result<()> {
        use ArgType::{Double, Float, Int, Long, Uint, Ulong};
        let declared = self.signature.params.iter().flat_map(|param| match *param {
            Param::Scalar { ty, .. } => std::iter::repeat_n(ty, 1),
            Param::Buffers { count, .. } => std::iter::repeat_n(Type::Buffer, count as usize),
        });
        let fits = |pair: &(Type, &Option<ArgType>)| {
            matches!(
                pair,
                (_, None)
                    | (Type::I32, Some(Int | Uint))
                    | (Type::I64, Some(Long | Ulong))
                    | (Type::F32, Some(Float))
                    | (Type::F64, Some(Double))
            )
        };
        let (kind, problem) =
            match declared.clone().zip(&self.types).enumerate().find(|(_, pair)| !fits(pair)) {
                Some((index, (given, Some(taken)))) => (
                    ErrorKind::TypeMismatch,
                    format!("takes {taken:?} as argument {index}, not {given}"),
                ),
                _ if declared.clone().count() != self.types.len() => (
                    ErrorKind::InvalidArgument,
                    format!("takes {} arguments, not {}", self.types.len(), declared.count()),
                ),
                _ => return Ok(()),
            };
        Err(Error::new(
            kind,
            format!("kernel {}", self.signature.name),
            problem,
            "make its signature agree with its source",
        ))
    }
}

impl driver::Program for Program {
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn driver::Binding>> {
        self.check_types()?;
        let kernel = Kernel::create(&self.module, &self.signature.name).map(Owned::new);
        let kernel = kernel.doing("creating a kernel")?;
        for (index, slot) in driver::slots(&self.signature, args) {
            let raw = kernel.get();
            // SAFETY: each pointer is to a live value of that size, which is the parameter's.
            let set = unsafe {
                match slot {
                    Slot::Narrow(bits) => set_kernel_arg(raw, index, 4, from_ref(&bits).cast()),
                    Slot::Wide(bits) => set_kernel_arg(raw, index, 8, from_ref(&bits).cast()),
                    Slot::Buffer(memory) => match handle(memory) {
                        Handle::Buffer(buffer) => set_kernel_arg(
                            raw,
                            index,
                            size_of_val(&buffer),
                            from_ref(&buffer).cast(),
                        ),
                        Handle::Usm(pointer, usm) => status((usm.set_arg)(raw, index, pointer)),
                    },
                }
            };
            set.doing("setting a kernel's argument")?;
        }
        let group_size = self.signature.group_size as usize;
        Ok(Box::new(Binding { kernel, threads: groups as usize * group_size, group_size }))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        program_binary(&**self.module, self.device)
    }
}
