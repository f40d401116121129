//! Checks that a kernel is within a device's limits and features.

use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Block, Conversion, Features, Kernel, Op, Param, SmallFloat, Type};

use crate::DeviceInfo;

pub(crate) fn check(kernel: &Kernel, info: &DeviceInfo) -> Result<()> {
    let refusal = |problem: String, fix| {
        Error::new(ErrorKind::Unsupported, format!("kernel {}", kernel.name()), problem, fix)
    };
    let (mut buffers, mut scalars) = (0, 0);
    for param in kernel.params() {
        match *param {
            Param::Scalar { .. } => scalars += 1,
            Param::Buffers { count, .. } => buffers += u64::from(count),
        }
    }
    let local = kernel.locals().iter().map(|&bytes| u64::from(bytes).next_multiple_of(16)).sum();
    let max_args = info.max_buffer_args.saturating_add(DeviceInfo::SCALAR_ARGS);
    for (what, needed, limit) in [
        ("threads in a work-group", kernel.group_size().into(), info.max_group_size),
        ("bytes of local memory", local, info.local_memory_bytes),
        ("buffer arguments", buffers, info.max_buffer_args),
        ("arguments", buffers + scalars, max_args),
    ] {
        if needed > u64::from(limit) {
            let problem = format!("needs {needed} {what}, but {} allows {limit}", info.name);
            return Err(refusal(problem, "keep to the limits in `DeviceInfo`"));
        }
    }
    match missing_feature(kernel, kernel.body(), info.features) {
        None => Ok(()),
        Some((feature, fix)) => {
            Err(refusal(format!("needs {feature}, which {} lacks", info.name), fix))
        }
    }
}

/// The first thing in the block that the device cannot do, and the way out.
fn missing_feature(
    kernel: &Kernel,
    block: &Block,
    features: Features,
) -> Option<(String, &'static str)> {
    block.insts.iter().find_map(|inst| {
        if !features.f64 && inst.results.iter().any(|&value| kernel.type_of(value) == Type::F64) {
            return Some(("f64".to_owned(), "use another type or another device"));
        }
        match inst.op {
            Op::If(_, then, otherwise) => [then, otherwise]
                .into_iter()
                .find_map(|inner| missing_feature(kernel, kernel.block(inner), features)),
            Op::Convert(Conversion::Decode(format) | Conversion::Encode { format, .. }, _, x) => {
                let native = features.f16_conversions
                    && format == SmallFloat::F16
                    && kernel.type_of(x) != Type::F64;
                let fix = "pass it through `restride_ir::compile` with the device's features";
                (!native).then(|| (format!("a conversion of {format:?}"), fix))
            }
            _ => None,
        }
    })
}
