//! What NumPy cannot show of DLPack, which `tests/python/dlpack.py` checks against it.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use restride::DataType::{self, *};
use restride::{Buffer, Engine, ErrorKind, MemoryDesc, Result, dlpack};
use restride_tests::engines;

use crate::desc;

/// A `DLManagedTensorVersioned` of one dim, with its data behind it.
#[repr(C)]
struct Foreign {
    version: [u32; 2],
    deletions: AtomicUsize,
    deleter: unsafe extern "C" fn(*mut Foreign),
    flags: u64,
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code_and_bits: [u8; 2],
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    size: i64,
    bytes: [u8; 4],
}

/// Imports the bytes `21 43 65` after a change to their tensor, and checks that it is deleted once.
fn with_imported(
    change: impl FnOnce(&mut Foreign),
    check: impl FnOnce(Result<(Buffer, MemoryDesc)>),
) {
    unsafe extern "C" fn count(tensor: *mut Foreign) {
        // SAFETY: the tensor outlives its import.
        unsafe { (*tensor).deletions.fetch_add(1, SeqCst) };
    }
    let mut tensor = Foreign {
        version: [1, 9],
        deletions: AtomicUsize::new(0),
        deleter: count,
        flags: 0,
        data: std::ptr::null_mut(),
        device: [1, 0],
        rank: 1,
        code_and_bits: [1, 8],
        lanes: 1,
        shape: std::ptr::null(),
        strides: std::ptr::null(),
        byte_offset: 1,
        size: 3,
        bytes: [0xff, 0x21, 0x43, 0x65],
    };
    (tensor.data, tensor.shape) = ((&raw mut tensor.bytes).cast(), &raw const tensor.size);
    change(&mut tensor);
    let pointer = NonNull::new((&raw mut tensor).cast::<c_void>()).unwrap();
    // SAFETY: it is whole, and nothing else uses it.
    let imported = unsafe { dlpack::import(&Engine::cpu(), pointer) };
    assert_eq!(tensor.deletions.load(SeqCst), usize::from(imported.is_err()));
    check(imported);
    assert_eq!(tensor.deletions.load(SeqCst), 1);
}

fn values(buffer: &Buffer, view: &MemoryDesc) -> Result<Vec<f32>> {
    let dense = MemoryDesc::row_major(view.dims(), F32)?;
    let (result, stream) = (buffer.engine().alloc(&dense)?, buffer.engine().stream()?);
    stream.reorder(buffer.view(view), result.view_mut(&dense))?;
    stream.read(&result)
}

#[test]
fn lanes_are_a_dim_of_their_own() {
    let as_pairs_of_fp4 = |x: &mut Foreign| (x.code_and_bits, x.lanes) = ([17, 4], 2);
    with_imported(as_pairs_of_fp4, |imported| {
        let (buffer, view) = imported.unwrap();
        assert_eq!((view.dims(), view.data_type()), (&[3, 2][..], F4E2m1));
        assert_eq!(values(&buffer, &view).unwrap(), [0.5, 1.0, 1.5, 2.0, 3.0, 4.0]);
    });
}

#[test]
fn pairs_of_fp4_go_out_as_two_lanes() -> Result<()> {
    let engine = Engine::cpu();
    let buffer = engine.stream()?.upload_slice(&[0x21u8, 0x43, 0x65, 0x07, 0x9a, 0xbc])?;
    let views = [(F4E2m1, [-4, 1], 2), (F4E2m1, [3, 1], 1), (F4E2m1, [1, 4], 1), (U4, [2, 1], 1)];
    for (ty, strides, lanes) in views {
        let view = MemoryDesc::from_lowest(&[3, 2], ty, &strides)?;
        let tensor = dlpack::export(&buffer, &view)?;
        let fields = tensor.cast::<Foreign>().as_ptr();
        // SAFETY: it was just exported, so it has those fields, and nothing else uses it.
        let (found, (back, same)) =
            unsafe { (((*fields).rank, (*fields).lanes), dlpack::import(&engine, tensor)?) };
        assert_eq!((found, &same), ((3 - i32::from(lanes), lanes), &view));
        assert_eq!(values(&back, &same)?, values(&buffer, &view)?);
    }
    Ok(())
}

#[test]
fn a_tensor_that_cannot_be_used_is_refused_and_given_back() {
    type Change = fn(&mut Foreign);
    let changes: [(Change, &str); 8] = [
        (|x| x.version = [2, 0], "version 2.0"),
        (|x| x.device = [2, 0], "cpu cannot reach"),
        (|x| x.code_and_bits = [8, 8], "type code 8"),
        (|x| (x.code_and_bits, x.flags) = ([17, 4], 4), "packed"),
        (|x| x.rank = -1, "-1 dims"),
        (|x| x.size = -3, "negative"),
        (|x| x.size = i64::MAX, "over 2^63 bits"),
        (|x| x.data = std::ptr::null_mut(), "no data"),
    ];
    for (change, message) in changes {
        with_imported(change, |imported| {
            let error = imported.unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        });
    }
}

#[test]
fn a_read_only_tensor_is_never_written() {
    let check = |imported: Result<(Buffer, MemoryDesc)>| {
        let ((mut buffer, view), stream) = (imported.unwrap(), Engine::cpu().stream().unwrap());
        let other = stream.upload_slice(&[0u8; 3]).unwrap();
        // SAFETY: it was just exported.
        let again =
            unsafe { dlpack::import(stream.engine(), dlpack::export(&buffer, &view).unwrap()) };
        let attempts = [
            stream.reorder(other.view(&view), buffer.view_mut(&view)),
            stream.write(&mut buffer.untyped(), 0, &[0u8]),
            stream.copy((&other, 0), (&mut buffer, 0), 1),
            stream.write(&mut again.unwrap().0, 0, &[0u8]),
            dlpack::export_legacy(&buffer, &view).map(drop),
        ];
        assert!(
            attempts.iter().all(|x| x.as_ref().is_err_and(|x| x.problem().contains("read-only")))
        );
        assert_eq!(values(&buffer, &view).unwrap(), [33.0, 67.0, 101.0]);
    };
    with_imported(|x| x.flags = 1, check);
}

/// Tries to write and to copy to a device's buffer of three bytes, through each of its handles.
fn assert_no_handle_writes(read_only: &Buffer) -> Result<()> {
    let (engine, view) = (read_only.engine(), desc(&[3], U8, "a"));
    let (stream, other) = (engine.stream()?, engine.alloc(&view)?);
    let (queue, handle) = (stream.runtime().unwrap(), read_only.runtime().unwrap());
    let mut rewrapped = Buffer::from_runtime(engine, handle.clone())?;
    let attempts = [
        stream.write(&mut rewrapped, 0, &[0u8]),
        stream.copy((&other, 0), (&mut rewrapped, 0), 1),
        queue.write(handle, 0, &[0]),
        queue.copy(other.runtime().unwrap(), 0, handle, 0, 1),
    ];
    for error in attempts.map(Result::unwrap_err) {
        assert!(error.problem().contains("read-only"), "{engine:?}: {error}");
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_tensor_on_cuda_stays_so_through_its_runtimes_buffer() {
    crate::interop::with_strict_cuda(|| {
        let engine = Engine::from_runtime(restride::cuda::open(0)?);
        let view = desc(&[3], U8, "a");
        let tensor = dlpack::export(&engine.alloc(&view)?, &view)?;
        // SAFETY: it was just exported, so it has those fields, and nothing else uses it.
        let (read_only, _) = unsafe {
            (*tensor.cast::<Foreign>().as_ptr()).flags = 1;
            dlpack::import(&engine, tensor)?
        };
        assert_no_handle_writes(&read_only)
    });
}

#[test]
fn a_runtimes_read_only_buffer_can_be_read_but_no_kernel_writes_it() -> Result<()> {
    for engine in engines().iter().filter(|engine| engine.runtime().is_some()) {
        let (stream, view) = (engine.stream()?, desc(&[3], U8, "a"));
        let buffer = stream.upload(&view, &[1u8, 2, 3])?;
        let (runtime, handle) = (engine.runtime().unwrap(), buffer.runtime().unwrap());
        handle.make_read_only();
        assert_no_handle_writes(&buffer)?;
        let error = stream.reorder(engine.alloc(&view)?.view(&view), buffer.view_mut(&view));
        assert!(error.unwrap_err().problem().contains("read-only"), "{engine:?}");

        let plan = restride_plan::Plan::reorder(&view, &view, &Default::default())?;
        let copy =
            restride_gpu::Gpu::new(runtime.clone()).create(plan.into(), Default::default())?;
        let error = copy.bind(&[runtime.alloc(3)?, handle.clone()], &[]).unwrap_err();
        assert!(error.problem().contains("read-only"), "{error}");
        assert_eq!(values(&buffer, &view)?, [1.0, 2.0, 3.0]);
    }
    Ok(())
}

#[test]
fn every_type_goes_out_and_comes_back() -> Result<()> {
    for engine in engines() {
        let stream = engine.stream()?;
        let buffer = stream.upload_slice(&Vec::from_iter((0..192u8).map(|x| x % 60)))?;
        if let Err(error) = dlpack::device(&engine) {
            assert_eq!(
                dlpack::export(&buffer, &desc(&[1], U8, "a")).unwrap_err().kind(),
                error.kind()
            );
            continue;
        }
        for &ty in DataType::ALL {
            let view = MemoryDesc::with_strides(&[3, 4], ty, &[-6, 1], 14)?;
            // SAFETY: it was just exported, and only one of the two is used at a time.
            let (back, same) = unsafe { dlpack::import(&engine, dlpack::export(&buffer, &view)?) }?;
            assert_eq!((same.data_type(), values(&back, &same)?), (ty, values(&buffer, &view)?));
        }
        for view in [desc(&[4, 4], U8, "aB2b"), desc(&[4], U4, "a").shifted(1)?] {
            assert_eq!(
                dlpack::export(&buffer, &view).unwrap_err().kind(),
                ErrorKind::InvalidArgument
            );
        }
    }
    Ok(())
}
