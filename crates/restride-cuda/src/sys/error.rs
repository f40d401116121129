//! The driver's results as typed errors.

use std::ffi::CStr;
use std::fmt;

use restride_common::{Error, Result};
use restride_xpu::driver;

use crate::sys::{self, CUresult};

pub(crate) const INSTALL: &str = "for an NVIDIA GPU, install its driver; no CUDA toolkit is needed";

impl CUresult {
    /// Says what the failed call was for, as in "allocating a buffer".
    pub(crate) fn doing(self, action: &str) -> Result<()> {
        if self == sys::CUDA_SUCCESS {
            return Ok(());
        }
        let error = driver::failure("CUDA", action, self, self == sys::CUDA_ERROR_OUT_OF_MEMORY);
        if self == sys::CUDA_ERROR_UNSUPPORTED_PTX_VERSION {
            return Err(Error::new(
                error.kind(),
                "CUDA",
                error.problem(),
                "update NVIDIA's driver",
            ));
        }
        Err(error)
    }
}

/// The driver's own name for it, or else its number.
impl fmt::Display for CUresult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = std::ptr::null();
        // SAFETY: the name has a place to go, and the driver leaves it null or gives a static text.
        let name = unsafe {
            let _ = sys::cuGetErrorName(*self, &raw mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name))
        };
        match name {
            Some(name) => f.write_str(&name.to_string_lossy()),
            None => write!(f, "error {}", self.0),
        }
    }
}

pub(crate) fn unavailable(problem: impl fmt::Display, fix: &str) -> Error {
    driver::unavailable("cuda", problem, fix)
}
