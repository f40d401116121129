//! NVIDIA GPUs from sm_70 on as restride engines, each on its device's primary context. Kernels go
//! to the driver as PTX, so no toolkit is needed, and the driver is loaded at run time.
//!
//! ```
//! for (index, device) in restride_cuda::devices().unwrap_or_default().iter().enumerate() {
//!     let engine = restride_cuda::open(index)?;
//!     assert_eq!(engine.info().name, device.name);
//! }
//! # Ok::<(), restride_common::Error>(())
//! ```

mod assemble;
mod context;
mod device;
mod discover;
mod interop;
mod memory;
mod program;
mod queue;
mod sys;

pub use discover::{devices, open, open_with, ordinal, survey};
pub use interop::{address, adopt_stream, signal, wait_for, wrap};
pub use restride_xpu as xpu;
