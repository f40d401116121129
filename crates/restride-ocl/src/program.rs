//! Builds a kernel's OpenCL C, and fixes its arguments.

use opencl3::context::Context;
use opencl3::kernel::Kernel;
use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Param, Type, VerifiedKernel};
use restride_xpu::driver::{self, Argument};

use crate::device::handle;
use crate::error::Doing;

pub(crate) struct Program {
    program: opencl3::program::Program,
    entry_point: String,
    params: Vec<Param>,
    group_size: usize,
}

/// A kernel object of its own, so that a run sets no argument.
pub(crate) struct Binding {
    pub(crate) kernel: Kernel,
    pub(crate) threads: usize,
    pub(crate) group_size: usize,
}

// SAFETY: only setting a kernel's arguments is not thread-safe, and that ends before it is shared.
unsafe impl Sync for Binding {}

impl driver::Binding for Binding {}

impl Program {
    pub(crate) fn build(context: &Context, kernel: &VerifiedKernel, options: &str) -> Result<Self> {
        let source = restride_codegen::opencl_c(kernel)?;
        let program =
            opencl3::program::Program::create_and_build_from_source(context, &source, options)
                .map_err(|log| {
                    let problem =
                        format!("the driver cannot build kernel {}: {}", kernel.name(), log.trim());
                    Error::new(
                        ErrorKind::Device,
                        "OpenCL",
                        problem,
                        "update the driver, or report this",
                    )
                })?;
        Ok(Self {
            program,
            entry_point: format!("restride_{}", kernel.name()),
            params: kernel.params().to_vec(),
            group_size: kernel.group_size() as usize,
        })
    }
}

impl driver::Program for Program {
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn driver::Binding>> {
        let kernel = Kernel::create(&self.program, &self.entry_point).doing("creating a kernel")?;
        let mut index = 0;
        let mut set = |size: usize, value: *const std::ffi::c_void| {
            index += 1;
            // SAFETY: below, `value` points to `size` live bytes of the parameter's own type.
            unsafe { opencl3::kernel::set_kernel_arg(kernel.get(), index - 1, size, value) }
                .doing("setting a kernel's argument")
        };
        for pair in self.params.iter().zip(args) {
            match pair {
                (Param::Scalar { ty: Type::I32 | Type::F32, .. }, &Argument::Scalar(bits)) => {
                    set(4, std::ptr::from_ref(&(bits as u32)).cast())?;
                }
                (_, Argument::Scalar(bits)) => set(8, std::ptr::from_ref(bits).cast())?,
                (_, Argument::Buffers(buffers)) => {
                    for memory in buffers.iter().map(|&memory| handle(memory)) {
                        set(size_of_val(&memory), std::ptr::from_ref(&memory).cast())?;
                    }
                }
            }
        }
        let (threads, group_size) = (groups as usize * self.group_size, self.group_size);
        Ok(Box::new(Binding { kernel, threads, group_size }))
    }
}
