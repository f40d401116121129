//! The loader, its status codes as typed errors, and handles that destroy themselves.

use std::sync::{Arc, OnceLock};

use restride_common::{Error, ErrorKind, Result};
use restride_xpu::driver;

use crate::ffi::{self, Functions, Handle};

/// Calls the loader, and gives a `Result<()>`. It needs an `unsafe` block around it.
macro_rules! ze {
    ($function:ident($($argument:expr),*)) => {
        $crate::api::functions().and_then(|ze| $crate::api::check(stringify!($function), (ze.$function)($($argument),*)))
    };
}

pub(crate) fn unavailable(problem: impl std::fmt::Display, fix: &str) -> Error {
    driver::unavailable("ze", problem, fix)
}

pub(crate) fn no_device() -> Error {
    let fix = "for an Intel GPU, install its driver (libze-intel-gpu1 on Debian), and on Linux join \
               the group `render`";
    unavailable("no Level Zero driver offers a device", fix)
}

/// All items of a query that first gives their count.
pub(crate) fn listed<T: Clone>(
    blank: T,
    query: impl Fn(*mut u32, *mut T) -> Result<()>,
) -> Result<Vec<T>> {
    let mut count = 0;
    query(&raw mut count, std::ptr::null_mut())?;
    let mut items = vec![blank; count as usize];
    // With a count of zero, the second call would only ask for the count again.
    if count > 0 {
        query(&raw mut count, items.as_mut_ptr())?;
    }
    items.truncate(count as usize);
    Ok(items)
}

/// The text in a fixed array, up to its NUL.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

pub(crate) fn functions() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    let load = || {
        let name = if cfg!(windows) { "ze_loader.dll" } else { "libze_loader.so.1" };
        let fix =
            "for an Intel GPU, install it (libze1 on Debian) and the driver (libze-intel-gpu1)";
        // SAFETY: the loader's initializers ask nothing of their process.
        let library = unsafe { libloading::Library::new(name) }
            .map_err(|_| unavailable(format_args!("{name} cannot be loaded"), fix))?;
        // SAFETY: it is the loader, and it is never unloaded.
        let functions = unsafe { Functions::find(Box::leak(Box::new(library))) };
        functions.map_err(|missing| {
            unavailable(
                format_args!("{name} lacks {missing}"),
                "install a loader for Level Zero 1.6 or later",
            )
        })
    };
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

pub(crate) fn check(function: &str, status: u32) -> Result<()> {
    let lacks_memory = match status {
        ffi::ZE_RESULT_SUCCESS => return Ok(()),
        ffi::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
        | ffi::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        | ffi::ZE_RESULT_ERROR_UNSUPPORTED_SIZE => true,
        ffi::ZE_RESULT_ERROR_DEVICE_LOST => {
            let problem = format!("{function} lost the device ({status:#x})");
            return Err(Error::new(
                ErrorKind::Device,
                "Level Zero",
                problem,
                "open the engine again",
            ));
        }
        ffi::ZE_RESULT_ERROR_UNINITIALIZED => return Err(no_device()),
        _ => false,
    };
    Err(driver::failure("Level Zero", function, format_args!("{status:#x}"), lacks_memory))
}

/// A handle that is destroyed before what it was made from.
pub(crate) struct Owned {
    pub(crate) raw: Handle,
    /// It gets the parent's handle too. None if the caller owns this one.
    destroy: Option<unsafe fn(Handle, Handle) -> Result<()>>,
    parent: Option<Arc<Owned>>,
}

// SAFETY: a handle may be used on any thread. Those that two threads may not use at once are behind
// a lock, or are not changed once they are shared.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Owned {
    /// Keeps the handle that `create` writes.
    pub(crate) fn new(
        parent: Option<&Arc<Self>>,
        create: impl FnOnce(*mut Handle) -> Result<()>,
        destroy: unsafe fn(Handle, Handle) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let mut raw = std::ptr::null_mut();
        create(&raw mut raw)?;
        Ok(Arc::new(Self { raw, destroy: Some(destroy), parent: parent.cloned() }))
    }

    pub(crate) fn borrowed(raw: Handle) -> Arc<Self> {
        Arc::new(Self { raw, destroy: None, parent: None })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let parent = self.parent.as_ref().map_or(std::ptr::null_mut(), |parent| parent.raw);
        // SAFETY: queues hold what they use, so the device is done with it. A failure has no remedy.
        let _ = self.destroy.map(|destroy| unsafe { destroy(self.raw, parent) });
    }
}

/// An [`Owned`] from a call whose last argument is the new handle, and the function that destroys
/// it. It needs an `unsafe` block around it.
macro_rules! owned {
    ($parent:expr, $create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::api::Owned::new($parent, |raw| ze!($create($($argument,)* raw)), |raw, _| ze!($destroy(raw)))
    };
}
