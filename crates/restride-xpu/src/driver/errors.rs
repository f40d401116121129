//! The errors that every runtime words alike.

use std::fmt::Display;

use restride_common::{Error, ErrorKind, Result};

use crate::MemoryKind;

/// The runtime of this name has no driver, or no device that will do.
pub fn unavailable(runtime: &str, problem: impl Display, fix: &str) -> Error {
    Error::new(ErrorKind::EngineUnavailable, format!("engine {runtime}"), problem, fix)
}

/// A call to a driver failed. `action` says what it was for, as in "allocating a buffer".
pub fn failure(driver: &str, action: &str, status: impl Display, lacks_memory: bool) -> Error {
    let (kind, fix) = match lacks_memory {
        true => (ErrorKind::OutOfMemory, "free some buffers or use smaller ones"),
        false => (ErrorKind::Device, "check the driver and the device's health"),
    };
    Error::new(kind, driver, format!("{action} failed with {status}"), fix)
}

/// The device at an index among all that the runtime of this name found, or why it cannot be used.
pub fn device_at<'a, T>(runtime: &str, all: &'a [Result<T>], index: usize) -> Result<&'a T> {
    let found = all.get(index).ok_or_else(|| {
        let problem = format!("there is no device {index} among the {}", all.len());
        unavailable(runtime, problem, "count from 0; `restride devices` lists them")
    })?;
    found.as_ref().map_err(Clone::clone)
}

/// The devices that can be used, of a list that has them first. If there is none, the reason for the first.
pub fn usable<T>(all: Vec<Result<T>>) -> Result<Vec<T>> {
    match all.first() {
        Some(Err(reason)) => Err(reason.clone()),
        _ => Ok(all.into_iter().flatten().collect()),
    }
}

/// The refusal of a kind of memory that a runtime does not know.
pub fn no_such_memory(kind: MemoryKind) -> Error {
    let problem = format!("is {kind:?}, which this engine lacks");
    Error::new(ErrorKind::Unsupported, "memory kind", problem, "use `MemoryKind::Device`")
}

/// The refusal of a [`Device::load`](super::Device::load).
pub fn only_the_ir() -> Error {
    let fix = "build the kernel from the IR, or use an OpenCL or Level Zero engine";
    Error::new(ErrorKind::Unsupported, "engine", "does not take this kind of code", fix)
}
