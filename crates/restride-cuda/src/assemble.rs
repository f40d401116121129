//! From PTX to machine code.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use restride_common::{Error, Result};
use restride_ir::VerifiedKernel;

use crate::context::Context;
use crate::sys;

const LOG_BYTES: usize = 4096;
/// Those of a multiprocessor, on every architecture. A warp takes them in steps of 8 for each lane.
const REGISTERS: u32 = 1 << 16;
/// With no more threads at once on a multiprocessor, the memory idles while they compute.
const FEW_THREADS: u32 = 512;

/// A kernel's machine code.
///
/// Where the PTX bounds a work-group's size, the driver spends registers freely, up to all that one
/// group may have. That is as fast on average, and faster for some 4-bit transposes, but slower if it
/// leaves room for few threads. Without the bound it is thrifty.
pub(crate) fn machine_code(context: &Arc<Context>, kernel: &VerifiedKernel) -> Result<Vec<u8>> {
    let (ptx, group_size) = (restride_codegen::ptx(kernel)?, kernel.group_size());
    let (lavish, log) = assemble(context, &ptx)?;
    let Some(few) = threads_at_once(&log, group_size).filter(|&count| count <= FEW_THREADS) else {
        return Ok(lavish);
    };
    let (thrifty, log) = assemble(context, &without_bound(&ptx))?;
    // It then has fewer registers, so a work-group still fits.
    Ok(if threads_at_once(&log, group_size) > Some(few) { thrifty } else { lavish })
}

fn without_bound(ptx: &str) -> String {
    ptx.split_inclusive('\n').filter(|line| !line.starts_with(".maxntid")).collect()
}

/// How many the registers allow, if the log tells. Asking a loaded function would mean unloading
/// one, which waits for the device.
fn threads_at_once(log: &str, group_size: u32) -> Option<u32> {
    let (before, _) = log.rsplit_once(" registers")?;
    let registers: u8 = before.rsplit(' ').next()?.parse().ok()?;
    let lanes = group_size.next_multiple_of(32);
    Some(REGISTERS.checked_div(u32::from(registers).next_multiple_of(8) * lanes)? * lanes)
}

/// The machine code of a PTX module, and the log. Loading the text would hide that code, and a blob
/// needs it.
fn assemble(context: &Arc<Context>, ptx: &str) -> Result<(Vec<u8>, String)> {
    let mut text = [ptx.as_bytes(), b"\0"].concat();
    let (mut errors, mut notes) = (vec![0u8; LOG_BYTES], vec![0u8; LOG_BYTES]);
    let number = std::ptr::without_provenance_mut::<c_void>;
    let (mut options, mut values): (Vec<_>, Vec<_>) = [
        (sys::CU_JIT_ERROR_LOG_BUFFER, errors.as_mut_ptr().cast()),
        (sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, number(LOG_BYTES)),
        (sys::CU_JIT_INFO_LOG_BUFFER, notes.as_mut_ptr().cast()),
        (sys::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, number(LOG_BYTES)),
        (sys::CU_JIT_LOG_VERBOSE, number(1)),
    ]
    .into_iter()
    .unzip();
    let (action, (mut start, mut len)) = ("compiling a kernel", (null_mut(), 0));
    // SAFETY: the logs and the options outlive the link, and its output is copied before it ends.
    let cubin = unsafe {
        let count = options.len() as u32;
        let create =
            |raw| sys::cuLinkCreate_v2(count, options.as_mut_ptr(), values.as_mut_ptr(), raw);
        let link = context.own(action, null_mut(), create, sys::cuLinkDestroy)?;
        let (kind, data) = (sys::CU_JIT_INPUT_PTX, text.as_mut_ptr().cast());
        let add = || {
            sys::cuLinkAddData_v2(
                link.raw,
                kind,
                data,
                text.len(),
                c"kernel".as_ptr(),
                0,
                null_mut(),
                null_mut(),
            )
        };
        context
            .call(action, add)
            .and_then(|()| {
                context.call(action, || sys::cuLinkComplete(link.raw, &raw mut start, &raw mut len))
            })
            .map(|()| std::slice::from_raw_parts(start.cast::<u8>(), len).to_vec())
    };
    let [errors, notes] = [errors, notes].map(|log| {
        String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    });
    cubin.map(|cubin| (cubin, notes)).map_err(|error| {
        Error::new(error.kind(), "CUDA", format!("{}: {errors}", error.problem()), error.fix())
    })
}

#[cfg(test)]
mod tests {
    use restride_ir::{Builder, verify};

    use super::*;

    #[test]
    fn a_log_tells_how_many_threads_fit() {
        let log = |count: &str| format!("info    : used {count} registers, 0 stack, 0 bytes smem");
        for (registers, group_size, threads) in [
            ("139", 256, Some(256)),
            ("128", 256, Some(512)),
            ("81", 256, Some(512)),
            ("80", 256, Some(768)),
            ("44", 117, Some(1280)),
            ("0", 256, None),
            ("no", 256, None),
        ] {
            assert_eq!(threads_at_once(&log(registers), group_size), threads, "{registers}");
        }
        assert_eq!(threads_at_once("", 256), None);
    }

    #[test]
    fn the_bound_is_one_line_of_the_ptx() {
        let kernel = verify(Builder::new("empty", 96, 1).finish()).unwrap();
        let ptx = restride_codegen::ptx(&kernel).unwrap();
        assert_eq!(without_bound(&ptx).replace("()\n", "()\n.maxntid 96, 1, 1\n"), ptx);
    }
}
