//! The calls that make, use and destroy objects. A reference stands for each pointer that the API
//! requires, and a `usize` for a handle.

use std::ffi::{CStr, c_void};
use std::time::Duration;

use opencl3::kernel::Kernel;
use opencl3::memory::{CL_MEM_READ_WRITE, svm_alloc, svm_free};
use opencl3::program::Program;
use restride_ze::ffi::*;

use crate::awkward::{Way, way_of};
use crate::properties::SMALL_BUFFER_BYTES;
use crate::state::{Argument, Command, Object, State, call, lock, opencl};

fn create(parent: usize, object: Object, handle: &mut usize) -> u32 {
    call(|state| {
        *handle = state.add(parent, object);
        Ok(())
    })
}

fn append(
    list: usize,
    signal: usize,
    waits: u32,
    make: impl FnOnce(&mut State) -> (Command, Vec<usize>),
) -> u32 {
    assert!(signal == 0 && waits == 0, "only barriers take events here");
    call(|state| {
        let (command, uses) = make(state);
        state.append(list, command, uses);
        Ok(())
    })
}

pub(crate) extern "C" fn create_context(driver: usize, _: usize, handle: &mut usize) -> u32 {
    create(0, Object::Context(way_of(driver)), handle)
}

pub(crate) extern "C" fn create_pool(
    context: usize,
    _: usize,
    _: u32,
    _: usize,
    handle: &mut usize,
) -> u32 {
    create(context, Object::EventPool, handle)
}

pub(crate) extern "C" fn create_event(pool: usize, _: usize, handle: &mut usize) -> u32 {
    create(pool, Object::Event(None, None), handle)
}

pub(crate) extern "C" fn create_list(
    context: usize,
    _: usize,
    desc: &ze_command_queue_desc_t,
    handle: &mut usize,
) -> u32 {
    assert!(desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0, "lists run in order here");
    create(context, Object::List(Default::default()), handle)
}

/// An object is gone even if its call is the one to fail, since the caller can do nothing else.
pub(crate) extern "C" fn destroy(handle: usize) -> u32 {
    lock().remove(handle);
    call(|_| Ok(()))
}

/// `next` is what the application has chained to its descriptor.
unsafe fn alloc(
    context: usize,
    next: Handle,
    bytes: usize,
    alignment: usize,
    address: &mut usize,
) -> u32 {
    // SAFETY: this is the only structure that an application may chain there.
    let relaxed = unsafe { next.cast::<ze_relaxed_allocation_limits_exp_desc_t>().as_ref() };
    let is_lifted =
        relaxed.is_some_and(|x| x.flags == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE);
    call(|state| {
        let is_limited = state.way_of(context) == Some(Way::SmallBuffers) && !is_lifted;
        if is_limited && bytes as u64 > SMALL_BUFFER_BYTES {
            return Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
        }
        // SAFETY: the context lives as long as the process, and the new bytes are all writable.
        unsafe {
            let start =
                svm_alloc(opencl().context.get(), CL_MEM_READ_WRITE, bytes, alignment as u32);
            *address = start.map_err(|_| ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)? as usize;
            std::ptr::write_bytes(*address as *mut u8, 0xcd, bytes);
        }
        state.objects.insert(*address, (context, Object::Memory(bytes)));
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn alloc_host(
    context: usize,
    desc: &ze_host_mem_alloc_desc_t,
    bytes: usize,
    alignment: usize,
    address: &mut usize,
) -> u32 {
    // SAFETY: the application vouches for its chain.
    unsafe { alloc(context, desc.pNext, bytes, alignment, address) }
}

pub(crate) unsafe extern "C" fn alloc_device(
    context: usize,
    desc: &ze_device_mem_alloc_desc_t,
    bytes: usize,
    alignment: usize,
    _: usize,
    address: &mut usize,
) -> u32 {
    // SAFETY: the application vouches for its chain.
    unsafe { alloc(context, desc.pNext, bytes, alignment, address) }
}

pub(crate) unsafe extern "C" fn alloc_shared(
    context: usize,
    desc: &ze_device_mem_alloc_desc_t,
    _: usize,
    bytes: usize,
    alignment: usize,
    _: usize,
    address: &mut usize,
) -> u32 {
    // SAFETY: the application vouches for its chain.
    unsafe { alloc(context, desc.pNext, bytes, alignment, address) }
}

pub(crate) extern "C" fn free(_: usize, address: usize) -> u32 {
    let status = destroy(address);
    // SAFETY: it was a live allocation that no command needs.
    let _ = unsafe { svm_free(opencl().context.get(), address as *mut c_void) };
    status
}

pub(crate) unsafe extern "C" fn barrier(
    list: usize,
    signal: usize,
    count: u32,
    waits: *const usize,
) -> u32 {
    call(|state| {
        // SAFETY: the application gives this many events.
        let waits = (0..count as usize).map(|at| unsafe { *waits.add(at) });
        waits.for_each(|event| state.append(list, Command::Wait(event), vec![event]));
        if signal != 0 {
            *state.get(signal) = Object::Event(Some(list), None);
            state.append(list, Command::Signal(signal), vec![signal]);
        }
        Ok(())
    })
}

pub(crate) extern "C" fn copy(
    list: usize,
    to: usize,
    from: usize,
    bytes: usize,
    signal: usize,
    waits: u32,
    _: usize,
) -> u32 {
    append(list, signal, waits, |state| {
        (
            Command::Copy { to, from, bytes },
            [to, from].into_iter().filter_map(|at| state.allocation(at, bytes)).collect(),
        )
    })
}

pub(crate) extern "C" fn fill(
    list: usize,
    to: usize,
    &byte: &u8,
    pattern: usize,
    bytes: usize,
    signal: usize,
    waits: u32,
    _: usize,
) -> u32 {
    assert!(pattern == 1, "patterns have one byte here");
    append(list, signal, waits, |state| {
        (Command::Fill { to, byte, bytes }, Vec::from_iter(state.allocation(to, bytes)))
    })
}

pub(crate) extern "C" fn launch(
    list: usize,
    kernel: usize,
    groups: &ze_group_count_t,
    signal: usize,
    waits: u32,
    _: usize,
) -> u32 {
    if lock().way_of(list) == Some(Way::AbortsAtLaunch) {
        std::process::abort();
    }
    append(list, signal, waits, |state| {
        let Object::Kernel { ref args, group_size, .. } = *state.get(kernel) else {
            panic!("this is no kernel")
        };
        let args = args.clone();
        let memories = args.iter().filter_map(|arg| {
            if let Argument::Memory(address) = *arg { state.allocation(address, 0) } else { None }
        });
        let threads = groups.groupCountX as usize * group_size;
        (
            Command::Launch { kernel, args: args.clone(), threads, group_size },
            memories.chain([kernel]).collect(),
        )
    })
}

/// Runs a wait. One without a timeout first sits out a stall.
fn wait(timeout: u64, body: impl FnOnce(&mut State) -> Result<(), u32>) -> u32 {
    while timeout == u64::MAX && lock().is_stalled {
        std::thread::sleep(Duration::from_millis(1));
    }
    call(|state| if state.is_stalled { Err(ZE_RESULT_NOT_READY) } else { body(state) })
}

/// A kernel outlasts any timeout, so that both ends of such a wait are met.
pub(crate) extern "C" fn wait_for_list(list: usize, timeout: u64) -> u32 {
    wait(timeout, |state| {
        let way = state.way_of(list);
        let Object::List(commands) = state.get(list) else { panic!("this is no list") };
        let has_kernel = commands.iter().any(|x| matches!(x.0, Command::Launch { .. }));
        if has_kernel && way == Some(Way::LostDevice) {
            commands.clear();
            return Err(ZE_RESULT_ERROR_DEVICE_LOST);
        } else if has_kernel && timeout < u64::MAX {
            return Err(ZE_RESULT_NOT_READY);
        }
        state.run(list, None);
        Ok(())
    })
}

pub(crate) extern "C" fn wait_for_event(event: usize, timeout: u64) -> u32 {
    wait(timeout, |state| {
        state.reach(event);
        Ok(())
    })
}

pub(crate) extern "C" fn timestamp(event: usize, times: &mut ze_kernel_timestamp_result_t) -> u32 {
    call(|state| {
        let Object::Event(_, Some(time)) = *state.get(event) else {
            return Err(ZE_RESULT_ERROR_INVALID_ARGUMENT);
        };
        times.global.kernelEnd = time;
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn create_module(
    context: usize,
    _: usize,
    desc: &ze_module_desc_t,
    handle: &mut usize,
    log: &mut usize,
) -> u32 {
    let status = call(|_| Ok(()));
    if status != ZE_RESULT_SUCCESS {
        return status;
    }
    // SAFETY: the application vouches for its descriptor.
    let code = unsafe { std::slice::from_raw_parts(desc.pInputModule, desc.inputSize) };
    let extension = b"SPV_INTEL_2d_block_io";
    if code.windows(extension.len()).any(|text| text == extension) {
        match lock().way_of(context) {
            Some(Way::NewCompiler) => return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
            _ => std::process::exit(10),
        }
    }
    // SAFETY: the application vouches for its code and its flags.
    let (program, flags) = unsafe {
        let program = match desc.format {
            ZE_MODULE_FORMAT_NATIVE => {
                Program::create_from_binary(&opencl().context, &[opencl().device.id()], &[code])
            }
            _ => Program::create_from_il(&opencl().context, code),
        };
        (program, CStr::from_ptr(desc.pBuildFlags).to_string_lossy())
    };
    // Outside the lock, so that threads compile side by side.
    let flags: Vec<&str> = flags.split(' ').filter(|flag| flag.starts_with("-cl-")).collect();
    let built =
        program.map_err(|error| format!("the code is invalid: {error}")).and_then(|mut program| {
            match program.build(&[opencl().device.id()], &flags.join(" ")) {
                Ok(()) => Ok(program),
                Err(_) => Err(program.get_build_log(opencl().device.id()).unwrap_or_default()),
            }
        });
    let mut state = lock();
    *log = state.add(0, Object::Log(built.as_ref().err().cloned().unwrap_or_default()));
    built.map_or(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, |program| {
        *handle = state.add(context, Object::Module(program));
        ZE_RESULT_SUCCESS
    })
}

/// A module's binary, or a log's text.
pub(crate) unsafe extern "C" fn bytes(handle: usize, count: &mut usize, to: *mut u8) -> u32 {
    call(|state| {
        let bytes = match state.get(handle) {
            Object::Module(program) => {
                program.get_binaries().map_err(|_| ZE_RESULT_ERROR_INVALID_ARGUMENT)?.remove(0)
            }
            Object::Log(text) => [text.as_bytes(), b"\0"].concat(),
            _ => return Err(ZE_RESULT_ERROR_INVALID_ARGUMENT),
        };
        if !to.is_null() {
            // SAFETY: the application has room for `count` bytes.
            unsafe { std::ptr::copy(bytes.as_ptr(), to, bytes.len().min(*count)) };
        }
        *count = bytes.len();
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn create_kernel(
    module: usize,
    desc: &ze_kernel_desc_t,
    handle: &mut usize,
) -> u32 {
    call(|state| {
        let Object::Module(program) = state.get(module) else { panic!("this is no module") };
        // SAFETY: the application gives a terminated name.
        let name = unsafe { CStr::from_ptr(desc.pKernelName) }.to_string_lossy();
        let kernel =
            Kernel::create(program, &name).map_err(|_| ZE_RESULT_ERROR_INVALID_KERNEL_NAME)?;
        let args =
            vec![Argument::Bytes(Vec::new()); kernel.num_args().unwrap_or_default() as usize];
        *handle = state.add(module, Object::Kernel { kernel, args, group_size: 1 });
        Ok(())
    })
}

pub(crate) extern "C" fn set_group_size(kernel: usize, size: u32, _: u32, _: u32) -> u32 {
    call(|state| {
        let Object::Kernel { group_size, .. } = state.get(kernel) else {
            panic!("this is no kernel")
        };
        *group_size = size as usize;
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn set_argument(
    kernel: usize,
    index: u32,
    size: usize,
    value: *const u8,
) -> u32 {
    // SAFETY: the application gives a value of this size.
    let bytes = unsafe { std::slice::from_raw_parts(value, size) };
    call(|state| {
        let address = bytes
            .try_into()
            .ok()
            .map(usize::from_ne_bytes)
            .filter(|&address| state.allocation(address, 0).is_some());
        let Object::Kernel { args, .. } = state.get(kernel) else { panic!("this is no kernel") };
        *args.get_mut(index as usize).ok_or(ZE_RESULT_ERROR_INVALID_ARGUMENT)? =
            address.map_or(Argument::Bytes(bytes.to_vec()), Argument::Memory);
        Ok(())
    })
}
