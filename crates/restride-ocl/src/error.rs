//! The driver's status codes as typed errors.

use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, ClError,
    error_text,
};
use restride_common::{Error, Result};
use restride_xpu::driver::{self, failure};

pub(crate) trait Doing<T> {
    /// Says what the failed call was for, as in "allocating a buffer".
    fn doing(self, action: &str) -> Result<T>;
}

impl<T, E: Into<ClError>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let ClError(code) = error.into();
            let lacks =
                [CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_INVALID_BUFFER_SIZE];
            let status = format!("{} ({code})", error_text(code));
            failure("OpenCL", action, status, lacks.contains(&code))
        })
    }
}

pub(crate) fn unavailable(problem: &str, fix: &str) -> Error {
    driver::unavailable("opencl", problem, fix)
}
