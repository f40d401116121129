//! Checks that a kernel is within a device's limits and features.

use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Features, Inst, Kernel, Op, Param, SendKind, SendOp, Type};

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
    if let Some(size) = kernel.sub_group_size().filter(|size| !info.sub_group_sizes.contains(size))
    {
        let problem =
            format!("needs sub-groups of {size}, but {} has {:?}", info.name, info.sub_group_sizes);
        return Err(refusal(problem, "keep to the sizes in `DeviceInfo`"));
    }
    match kernel.insts().find_map(|inst| missing_feature(kernel, inst, info.features)) {
        None => Ok(()),
        Some((feature, fix)) => {
            Err(refusal(format!("needs {feature}, which {} lacks", info.name), fix))
        }
    }
}

/// What an instruction needs that the device cannot do, and the way out.
fn missing_feature(
    kernel: &Kernel,
    inst: &Inst,
    features: Features,
) -> Option<(String, &'static str)> {
    const REWRITE: &str = "pass it through `restride_ir::compile` with the device's features";
    let lacks = |has: bool, what: &str, fix| (!has).then(|| (what.to_owned(), fix));
    match inst.op {
        _ if !features.f64
            && inst.results.iter().any(|&value| kernel.type_of(value) == Type::F64) =>
        {
            lacks(false, "f64", "use another type or another device")
        }
        Op::Convert(conversion, _, x) => (!features.converts(conversion, kernel.type_of(x)))
            .then(|| (format!("the conversion {conversion:?}"), REWRITE)),
        Op::Send(ref send) => match send.kind {
            SendKind::Surface(_) => lacks(features.surfaces, "2D messages", "use other messages"),
            SendKind::Block(_) => lacks(features.blocks, "block messages", REWRITE),
            SendKind::Scattered => lacks(
                features.float_atomics || send.op != SendOp::AtomicFloatAdd,
                "float atomics",
                REWRITE,
            ),
        },
        _ => None,
    }
}
