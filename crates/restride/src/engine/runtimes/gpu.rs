//! This build's driver interfaces, and the engines on their devices.

use std::sync::Arc;

use restride_common::Result;
use restride_gpu::Gpu;
use restride_xpu::{DeviceInfo, DeviceKind};

use super::Runtime;
use crate::engine::Backend;
use crate::{Device, Engine};

/// The entry of a runtime's crate, given its functions that list its devices and open one.
#[allow(unused_macros, reason = "a build may have the interpreter alone")]
macro_rules! runtime {
    ($name:literal, $survey:expr, $open:expr) => {
        Runtime {
            name: $name,
            survey: || {
                let each = $survey()?.into_iter().enumerate();
                Ok(each
                    .map(|(index, info)| Ok(device(format!("{}:{index}", $name), &info?)))
                    .collect())
            },
            open: |index, blob| {
                Ok(Engine::on_device(format!("{}:{index}", $name), $open(index, blob)?))
            },
        }
    };
}

/// Where two offer one GPU, the earlier one is its maker's own.
pub(crate) const RUNTIMES: &[Runtime] = &[
    #[cfg(feature = "cuda")]
    runtime!("cuda", restride_cuda::survey, restride_cuda::open_with),
    #[cfg(feature = "ze")]
    runtime!("ze", restride_ze::survey, restride_ze::open_with),
    #[cfg(feature = "opencl")]
    runtime!("opencl", restride_ocl::survey, |index, blob| restride_ocl::open_with(
        index,
        Default::default(),
        blob
    )),
    #[cfg(feature = "vulkan")]
    runtime!("vulkan", restride_vk::survey, |index, blob| restride_vk::open_with(
        index, None, blob
    )),
];

fn device(engine_name: String, info: &DeviceInfo) -> Device {
    Device {
        engine_name,
        name: info.name.clone(),
        driver: info.driver.clone(),
        is_gpu: info.kind == DeviceKind::Gpu,
        keeps_subnormals: info.features.subnormals,
        memory_bytes: Some(info.memory_bytes),
        max_buffer_bytes: Some(info.max_alloc_bytes),
    }
}

impl Engine {
    pub(crate) fn on_device(name: String, engine: restride_xpu::Engine) -> Self {
        tracing::info!("{name} is {} ({})", engine.info().name, engine.info().driver);
        let (device, extensions) =
            (Arc::new(device(name, engine.info())), restride_intel::extensions(engine.info()));
        Self { device, backend: Backend::Gpu(Arc::new(Gpu::with_extensions(engine, &extensions))) }
    }

    pub(crate) fn interpreter(
        name: &str,
        profile: Option<&str>,
        blob: Option<&[u8]>,
    ) -> Result<Self> {
        let engine = restride_xpu::Engine::interpreter(profile)?;
        blob.map(|blob| engine.info().replaced_by(blob)).transpose()?;
        Ok(Self::on_device(name.to_owned(), engine))
    }
}
