//! OpenCL devices as restride engines. The driver is loaded at run time, so nothing links to it.
//!
//! ```
//! for (index, device) in restride_ocl::devices().unwrap_or_default().iter().enumerate() {
//!     let engine = restride_ocl::open(index)?;
//!     assert_eq!(engine.info().name, device.name);
//! }
//! # Ok::<(), restride_common::Error>(())
//! ```

mod allocation;
mod compile;
mod describe;
mod device;
mod discover;
mod error;
mod interop;
mod owned;
mod program;
pub mod query;
mod queue;
mod usm;

pub use device::Allocator;
pub use discover::{devices, open, open_with, survey};
pub use interop::{
    Handles, adopt, adopt_queue, buffer_object, handles, signal, usm_address, wait_for, wrap,
    wrap_usm,
};
pub use {opencl3, restride_xpu as xpu};
