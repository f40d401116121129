//! Lends a buffer to another library.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use restride_common::{DataType, MemoryDesc, Result};

use super::abi::{self, Deleter, Legacy, Tensor, Versioned};
use super::{device, invalid};
use crate::Buffer;
use crate::element::check_type;
use crate::engine::Storage;

/// What a consumer is given, and behind it what that points to.
#[repr(C)]
struct Lent<Managed> {
    managed: Managed,
    numbers: Vec<i64>,
    buffer: Buffer,
}

/// A `DLManagedTensorVersioned` for a view in a buffer, which it keeps alive until its deleter is
/// called. Any thread may do that.
///
/// It waits for nothing. So wait for the streams that use the buffer, or have them signal an event.
/// restride cannot see what the consumer then does with the bytes, and must be given no work on them
/// meanwhile that conflicts with it.
///
/// If the last dim of an fp4 tensor is the two elements of a byte, it goes as two lanes. That is
/// PyTorch's `float4_e2m1fn_x2`, the only fp4 that it takes, and the way in which it is imported.
pub fn export(buffer: &Buffer, desc: &MemoryDesc) -> Result<NonNull<c_void>> {
    let flags = if buffer.is_read_only() { abi::READ_ONLY } else { 0 };
    lend(buffer, desc, |tensor, deleter| Versioned {
        version: abi::VERSION,
        context: null_mut(),
        deleter,
        flags,
        tensor,
    })
}

/// As [`export`], but a `DLManagedTensor`, which cannot be read-only.
pub fn export_legacy(buffer: &Buffer, desc: &MemoryDesc) -> Result<NonNull<c_void>> {
    buffer.check_writable(|| "a legacy DLPack tensor".into())?;
    lend(buffer, desc, |tensor, deleter| Legacy { tensor, context: null_mut(), deleter })
}

fn ends_in_fp4_pairs(desc: &MemoryDesc) -> bool {
    let mut dims = desc.dims().iter().copied().zip(desc.strides()).rev();
    desc.data_type() == DataType::F4E2m1
        && dims.next() == Some((2, 1))
        && dims.all(|(size, stride)| size <= 1 || stride % 2 == 0)
}

fn lend<Managed>(
    buffer: &Buffer,
    desc: &MemoryDesc,
    manage: impl FnOnce(Tensor, Deleter) -> Managed,
) -> Result<NonNull<c_void>> {
    unsafe extern "C" fn delete<Managed>(managed: *mut c_void) {
        // SAFETY: a consumer calls this once, with the pointer that it was given.
        drop(unsafe { Box::from_raw(managed.cast::<Lent<Managed>>()) });
    }

    let (ty, device) = (desc.data_type(), device(buffer.engine())?);
    check_type(|| "buffer".into(), buffer.data_type, Some(ty))?;
    buffer.check_range("buffer", 0, desc.byte_range().end)?;
    let first_bit = desc.offset() * ty.bits() as usize;
    if (0..desc.rank()).any(|dim| desc.blocks_of(dim).len() > 1) || !first_bit.is_multiple_of(8) {
        let fix = "reorder it to a plain layout, or describe its blocks as dims of their own";
        return Err(invalid(
            format!("cannot have blocks or start inside a byte, as {desc} does"),
            fix,
        ));
    }
    let start = match &buffer.storage {
        _ if desc.is_empty() => null_mut(),
        Storage::Host(own) if buffer.is_read_only() => own.read().as_ptr().cast_mut(),
        Storage::Host(own) => own.write().as_mut_ptr(),
        #[cfg(feature = "cuda")]
        Storage::Device(own) => restride_cuda::address(own)? as *mut u8,
        #[cfg(all(feature = "gpu", not(feature = "cuda")))]
        Storage::Device(_) => unreachable!("no other device has a DLPack number"),
    };
    let (rank, lanes) =
        if ends_in_fp4_pairs(desc) { (desc.rank() - 1, 2) } else { (desc.rank(), 1) };
    let sizes = desc.dims().iter().take(rank).map(|&size| size as i64);
    let strides = desc.strides().into_iter().take(rank).map(|x| x as i64 / i64::from(lanes));
    let numbers: Vec<i64> = sizes.chain(strides).collect();
    let tensor = Tensor {
        // The large frameworks put the offset here too, and some take no other.
        data: start.wrapping_add(if desc.is_empty() { 0 } else { first_bit / 8 }).cast(),
        device: device.into(),
        rank: rank as i32,
        code: abi::code(ty),
        bits: ty.bits() as u8,
        lanes,
        shape: numbers.as_ptr(),
        strides: numbers[rank..].as_ptr(),
        byte_offset: 0,
    };
    let managed = manage(tensor, Some(delete::<Managed>));
    Ok(NonNull::from(Box::leak(Box::new(Lent { managed, numbers, buffer: buffer.clone() }))).cast())
}
