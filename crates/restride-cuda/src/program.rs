//! From machine code to a function, and a function with its arguments.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use restride_common::Result;
use restride_xpu::Signature;
use restride_xpu::driver::{self, Argument};

use crate::context::{Context, Owned};
use crate::memory::allocation;
use crate::sys::{self, CUdeviceptr, CUfunction, CUmodule};

struct Module {
    loaded: Owned<CUmodule>,
    /// Words, since the driver reads it as an ELF file.
    image: Vec<u64>,
    len: usize,
}

pub(crate) struct Program {
    function: Arc<Owned<CUfunction>>,
    group_size: u32,
    module: Arc<Module>,
}

impl Program {
    /// Each function takes one array of 64-bit words, as those of [`restride_codegen::ptx`] do.
    ///
    /// # Safety
    ///
    /// The binary is a cubin for this device.
    pub(crate) unsafe fn load(
        context: &Arc<Context>,
        cubin: &[u8],
        signatures: &[Signature],
    ) -> Result<Vec<Box<dyn driver::Program>>> {
        let mut image = vec![0u64; cubin.len() / 8 + 1];
        // SAFETY: the image has room, and the caller vouches for it.
        let loaded = unsafe {
            image.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(cubin.as_ptr(), cubin.len());
            let load = |raw| sys::cuModuleLoadData(raw, image.as_ptr().cast());
            context
                .own("loading a kernel", null_mut(), load, sys::cuModuleUnload)?
                .outlasting_work()
        };
        let module = Arc::new(Module { loaded, image, len: cubin.len() });
        let program = |Signature { name, group_size, .. }: &Signature| {
            let (symbol, mut raw) = (CString::new(&**name).unwrap_or_default(), null_mut());
            // SAFETY: the module is live, and the name ends in a NUL.
            let find = || unsafe {
                sys::cuModuleGetFunction(&raw mut raw, module.loaded.raw, symbol.as_ptr())
            };
            context.call(&format!("finding the function {name}"), find)?;
            let function = Arc::new(context.borrow(raw));
            Ok(Box::new(Self { function, group_size: *group_size, module: Arc::clone(&module) })
                as _)
        };
        signatures.iter().map(program).collect()
    }
}

/// A launch with all that it uses.
pub(crate) struct Call {
    pub(crate) function: Arc<Owned<CUfunction>>,
    pub(crate) groups: u32,
    pub(crate) group_size: u32,
    pub(crate) words: Vec<u64>,
    _uses: (Arc<Module>, Vec<Arc<Owned<CUdeviceptr>>>),
}

pub(crate) struct Binding(pub(crate) Arc<Call>);

impl driver::Binding for Binding {}

impl driver::Program for Program {
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn driver::Binding>> {
        let (mut words, mut buffers) = (Vec::with_capacity(args.len()), Vec::new());
        for arg in args {
            match arg {
                &Argument::Scalar(bits) => words.push(bits),
                Argument::Buffers(list) => {
                    words.extend(list.iter().map(|&memory| allocation(memory).raw));
                    buffers.extend(list.iter().map(|&memory| Arc::clone(allocation(memory))));
                }
            }
        }
        Ok(Box::new(Binding(Arc::new(Call {
            function: Arc::clone(&self.function),
            groups: groups as u32,
            group_size: self.group_size,
            words,
            _uses: (Arc::clone(&self.module), buffers),
        }))))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self
            .module
            .image
            .iter()
            .flat_map(|word| word.to_ne_bytes())
            .take(self.module.len)
            .collect())
    }
}
