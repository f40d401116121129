//! The devices that the interpreter can pose as.

use restride_common::{Error, ErrorKind, Result};

use crate::{DeviceInfo, DeviceKind, FloatAtomics, IntelGpu};

const GIB: u64 = 1 << 30;

type Profile = (&'static str, fn(&mut DeviceInfo));

/// The first is the default.
const PROFILES: [Profile; 6] = [
    ("h100", h100),
    ("v100", v100),
    ("pvc", pvc),
    ("dg2", dg2),
    ("bmg", bmg),
    ("minimal", minimal),
];

pub(crate) fn find(profile: Option<&str>) -> Result<DeviceInfo> {
    let wanted = profile.unwrap_or(PROFILES[0].0);
    let (name, describe) = PROFILES.iter().find(|(name, _)| *name == wanted).ok_or_else(|| {
        Error::new(
            ErrorKind::EngineUnavailable,
            "interpreter profile",
            format!("there is none named {wanted:?}"),
            format!("use one of {}", PROFILES.map(|(name, _)| name).join(", ")),
        )
    })?;
    let driver = concat!("restride ", env!("CARGO_PKG_VERSION"));
    let name = format!("interpreter as {name}");
    let mut info = DeviceInfo::minimal(&name, driver, DeviceKind::Interpreter);
    describe(&mut info);
    Ok(info)
}

/// NVIDIA V100 through CUDA.
fn v100(info: &mut DeviceInfo) {
    info.describe_cuda((7, 0), 80, 32 * GIB);
}

/// NVIDIA H100 through CUDA.
fn h100(info: &mut DeviceInfo) {
    info.describe_cuda((9, 0), 132, 79 * GIB);
}

/// What Level Zero reports for an Intel GPU.
fn xe(
    info: &mut DeviceInfo,
    (architecture, release): (u32, u32),
    eu_count: u32,
    sub_group_sizes: &[u32],
) {
    info.max_group_size = 1024;
    info.describe_grid(u32::MAX);
    let features = &mut info.features;
    (features.f64, features.f16_conversions, features.subnormals) = (true, true, true);
    (features.exact_division, features.functions) = (true, true);
    let ip_version = architecture << 22 | release << 14;
    (info.intel, info.compute_units) = (IntelGpu::new(ip_version, eu_count, true), eu_count);
    info.sub_group_sizes = sub_group_sizes.to_vec();
    info.float_atomics = FloatAtomics::from_flags([0, 0x7_0007, 0], ip_version);
    info.derive_features();
    info.lanes = 16;
    info.local_memory_bytes = 128 << 10;
    info.describe_parameters(2048);
}

/// One stack of an Intel Data Center GPU Max.
fn pvc(info: &mut DeviceInfo) {
    xe(info, (12, 60), 512, &[16, 32]);
    (info.max_alloc_bytes, info.memory_bytes) = (64 * GIB, 64 * GIB);
}

/// Intel Arc A770.
fn dg2(info: &mut DeviceInfo) {
    xe(info, (12, 55), 512, &[8, 16, 32]);
    info.local_memory_bytes = 64 << 10;
    (info.max_alloc_bytes, info.memory_bytes) = (16 * GIB, 16 * GIB);
    // Intel's drivers divide exactly only with the help of f64.
    (info.features.f64, info.features.exact_division) = (false, false);
}

/// Intel Arc B580.
fn bmg(info: &mut DeviceInfo) {
    xe(info, (20, 1), 160, &[16, 32]);
    (info.max_alloc_bytes, info.memory_bytes) = (12 * GIB, 12 * GIB);
}

/// Small problems reach its limits. It keeps f64, for which there is no rewrite.
fn minimal(info: &mut DeviceInfo) {
    info.max_groups = 7;
    info.features.f64 = true;
}
