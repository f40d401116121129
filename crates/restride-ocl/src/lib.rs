//! OpenCL devices as restride engines. The driver is loaded at run time, so nothing links to it.
//!
//! ```
//! for (index, device) in restride_ocl::devices().unwrap_or_default().iter().enumerate() {
//!     let engine = restride_ocl::open(index)?;
//!     assert_eq!(engine.info().name, device.name);
//! }
//! # Ok::<(), restride_common::Error>(())
//! ```

mod device;
mod discover;
mod error;
mod program;
mod queue;

pub use discover::{devices, open};
