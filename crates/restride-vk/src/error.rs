//! The driver's results as typed errors.

use ash::vk;
use gpu_allocator::AllocationError;
use restride_common::{Error, ErrorKind, Result};

pub(crate) trait Doing<T> {
    /// Says what the failed call was for, as in "allocating a buffer".
    fn doing(self, action: &str) -> Result<T>;
}

fn failure(action: &str, cause: impl std::fmt::Debug, lacks_memory: bool) -> Error {
    let (kind, fix) = match lacks_memory {
        true => (ErrorKind::OutOfMemory, "free some buffers or use smaller ones"),
        false => (ErrorKind::Device, "check the driver and the device's health"),
    };
    Error::new(kind, "Vulkan", format!("{action} failed with {cause:?}"), fix)
}

impl<T> Doing<T> for Result<T, vk::Result> {
    fn doing(self, action: &str) -> Result<T> {
        let lacks = [vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, vk::Result::ERROR_OUT_OF_HOST_MEMORY];
        self.map_err(|code| failure(action, code, lacks.contains(&code)))
    }
}

impl<T> Doing<T> for Result<T, AllocationError> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|error| failure(action, &error, matches!(error, AllocationError::OutOfMemory)))
    }
}

pub(crate) fn unavailable(problem: impl std::fmt::Display, fix: &str) -> Error {
    Error::new(ErrorKind::EngineUnavailable, "engine vulkan", problem, fix)
}
