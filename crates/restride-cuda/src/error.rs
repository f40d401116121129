//! The driver's results as typed errors.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use restride_common::{Error, ErrorKind, Result};

pub(crate) trait Doing<T> {
    /// Says what the failed call was for, as in "allocating a buffer".
    fn doing(self, action: &str) -> Result<T>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|DriverError(code)| {
            let (kind, fix) = match code {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    (ErrorKind::OutOfMemory, "free some buffers or use smaller ones")
                }
                CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                    (ErrorKind::Device, "update NVIDIA's driver")
                }
                _ => (ErrorKind::Device, "check the driver and the device's health"),
            };
            Error::new(kind, "CUDA", format!("{action} failed with {code:?}"), fix)
        })
    }
}

impl Doing<()> for CUresult {
    fn doing(self, action: &str) -> Result<()> {
        self.result().doing(action)
    }
}

pub(crate) fn unavailable(problem: impl std::fmt::Display, fix: &str) -> Error {
    Error::new(ErrorKind::EngineUnavailable, "engine cuda", problem, fix)
}
