//! Level Zero devices as restride engines. The loader is opened at run time, so nothing links to it.
//!
//! ```
//! for (index, device) in restride_ze::devices().unwrap_or_default().iter().enumerate() {
//!     let engine = restride_ze::open(index)?;
//!     assert_eq!(restride_ze::handles(&engine)?.uuid, device.uuid.unwrap());
//! }
//! # Ok::<(), restride_common::Error>(())
//! ```

#[macro_use]
mod api;
mod allocation;
mod describe;
mod device;
mod discover;
mod drivers;
#[doc(hidden)] // For the tests, their driver and the example.
pub mod ffi;
mod interop;
mod module;
mod place;
mod queue;

pub use discover::{devices, open, open_with, survey};
pub use interop::{
    Handles, address, adopt, adopt_list, handles, paired_opencl, signal, wait_for, wrap,
};
pub use restride_xpu as xpu;
