//! Builds a module, and fixes its kernels' arguments.

use std::ffi::{CStr, CString};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};
use restride_xpu::Signature;
use restride_xpu::driver::{self, Argument, Slot, concrete};

use crate::allocation::Allocation;
use crate::api::Owned;
use crate::ffi::{self, Handle};
use crate::place::Place;

pub(crate) struct Program {
    module: Arc<Owned>,
    signature: Signature,
}

/// A kernel object of its own, so that a run sets no argument.
pub(crate) struct Call {
    pub(crate) kernel: Arc<Owned>,
    pub(crate) groups: ffi::ze_group_count_t,
    _memories: Vec<Arc<Owned>>,
}

pub(crate) struct Binding(pub(crate) Arc<Call>);

impl driver::Binding for Binding {}

/// The bytes of a query that first gives their count.
fn bytes(query: impl Fn(*mut usize, *mut u8) -> Result<()>) -> Result<Vec<u8>> {
    let mut count = 0;
    query(&raw mut count, null_mut())?;
    let mut bytes = vec![0; count];
    query(&raw mut count, bytes.as_mut_ptr()).map(|()| bytes)
}

impl Program {
    /// Builds a module from a format, its bytes and flags.
    ///
    /// # Safety
    ///
    /// The bytes are valid in that format, for this device.
    pub(crate) unsafe fn build(
        place: &Place,
        (format, code, flags): (u32, &[u8], &CStr),
        signatures: &[Signature],
    ) -> Result<Vec<Box<dyn driver::Program>>> {
        let desc = ffi::ze_module_desc_t {
            format,
            inputSize: code.len(),
            pInputModule: code.as_ptr(),
            pBuildFlags: flags.as_ptr(),
            ..Default::default()
        };
        let mut log: Handle = null_mut();
        // SAFETY: the caller vouches for the code. The log is read and destroyed only if it was made.
        let module = unsafe {
            let create = |raw| {
                ze!(zeModuleCreate(
                    place.context.raw,
                    place.found.device,
                    &raw const desc,
                    raw,
                    &raw mut log
                ))
            };
            let module =
                Owned::new(Some(&place.context), create, |raw, _| ze!(zeModuleDestroy(raw)));
            let module = module.map_err(|error| {
                let text = (!log.is_null()).then(|| {
                    bytes(|count, text| ze!(zeModuleBuildLogGetString(log, count, text.cast())))
                        .ok()
                });
                let text = String::from_utf8_lossy(&text.flatten().unwrap_or_default())
                    .trim_end_matches(['\0', '\n'])
                    .to_owned();
                Error::new(
                    error.kind(),
                    error.argument(),
                    format!("{}: {text}", error.problem()),
                    error.fix(),
                )
            });
            if !log.is_null() {
                let _ = ze!(zeModuleBuildLogDestroy(log));
            }
            module?
        };
        let program = |signature: &Signature| {
            let program = Self { module: Arc::clone(&module), signature: signature.clone() };
            program.kernel().map(|_| Box::new(program) as _)
        };
        signatures.iter().map(program).collect()
    }

    fn kernel(&self) -> Result<Arc<Owned>> {
        let name = &self.signature.name;
        let text = CString::new(name.as_str()).map_err(|error| {
            Error::new(ErrorKind::InvalidArgument, "kernel name", error, "give an identifier")
        })?;
        let desc = ffi::ze_kernel_desc_t { pKernelName: text.as_ptr(), ..Default::default() };
        // SAFETY: the module is live, and the name outlives the call.
        unsafe {
            owned!(
                Some(&self.module),
                zeKernelCreate(self.module.raw, &raw const desc),
                zeKernelDestroy
            )
        }
        .map_err(|error| error.within(format_args!("kernel {name} on")))
    }
}

impl driver::Program for Program {
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn driver::Binding>> {
        let (kernel, mut memories) = (self.kernel()?, Vec::new());
        // SAFETY: the kernel is new, and each pointer is to a live value of the parameter's size.
        unsafe {
            ze!(zeKernelSetGroupSize(kernel.raw, self.signature.group_size, 1, 1))?;
            for (index, slot) in driver::slots(&self.signature, args) {
                let (size, value) = match &slot {
                    Slot::Narrow(bits) => (4, from_ref(bits).cast()),
                    Slot::Wide(bits) => (8, from_ref(bits).cast()),
                    &Slot::Buffer(memory) => {
                        let Allocation(memory) = concrete(memory);
                        memories.push(Arc::clone(memory));
                        (size_of::<Handle>(), from_ref(&memory.raw).cast())
                    }
                };
                ze!(zeKernelSetArgumentValue(kernel.raw, index, size, value))?;
            }
        }
        let groups =
            ffi::ze_group_count_t { groupCountX: groups as u32, groupCountY: 1, groupCountZ: 1 };
        Ok(Box::new(Binding(Arc::new(Call { kernel, groups, _memories: memories }))))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        // SAFETY: the module is live, and `bytes` makes room for what it counts.
        bytes(|count, binary| unsafe {
            ze!(zeModuleGetNativeBinary(self.module.raw, count, binary))
        })
    }
}
