//! restride's primitives for Intel GPUs: a transposing reorder on 2D block messages, and the
//! `xe:any` concat. Nothing here knows which driver runs them.
//!
//! ```
//! use restride_gpu::Gpu;
//! use restride_xpu::Engine;
//!
//! let engine = Engine::interpreter(Some("pvc"))?;
//! let gpu = Gpu::with_extensions(engine.clone(), &restride_intel::extensions(engine.info()));
//! assert_eq!(gpu.implementations()[..2], ["xe:2d", "stream"]);
//! # Ok::<(), restride_common::Error>(())
//! ```

mod concat;
mod transpose;

use std::sync::Arc;

use restride_gpu::extend::Extension;
use restride_xpu::DeviceInfo;

/// The implementations for one engine, if its device has the messages that they use.
pub fn extensions(device: &DeviceInfo) -> Vec<Arc<dyn Extension>> {
    let all: [(bool, Arc<dyn Extension>); 2] = [
        (device.features.surfaces, Arc::new(transpose::Transpose::default())),
        (device.features.blocks, Arc::new(concat::XeAny)),
    ];
    all.into_iter().filter_map(|(usable, extension)| usable.then_some(extension)).collect()
}
