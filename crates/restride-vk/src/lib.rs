//! Vulkan devices as restride engines. The loader is opened at run time, so nothing links to it.
//!
//! A device needs Vulkan 1.2 and `shaderInt64`. All of an engine's streams feed one queue.
//!
//! ```
//! for (index, device) in restride_vk::devices().unwrap_or_default().iter().enumerate() {
//!     let engine = restride_vk::open(index)?;
//!     assert_eq!(engine.info().name, device.name);
//! }
//! # Ok::<(), restride_common::Error>(())
//! ```

mod call;
mod commands;
mod context;
mod describe;
mod device;
mod discover;
mod error;
mod features;
mod floats;
mod handles;
mod interop;
mod logical;
mod memory;
mod pipeline;
mod program;
mod queue;
mod recorder;

pub use discover::{devices, open, open_with, survey};
pub use features::Features;
pub use handles::Handles;
pub use interop::{adopt, buffer_object, handles, record_into, signal, target, wait_for, wrap};
pub use {ash, restride_xpu as xpu};
