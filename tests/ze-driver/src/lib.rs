//! A Level Zero driver for tests, which forwards to Intel's CPU OpenCL.
//!
//! It does no work until something waits, so a missing synchronization gives wrong data. It aborts
//! if a command meets a destroyed object, and on request it fails any call or stalls the device.
//! It can also be [`awkward`] in the ways that real drivers are.

mod awkward;
mod calls;
mod properties;
mod state;

use std::ffi::c_void;

use crate::state::lock;

/// Makes the call after `skipped` more fail with `status`, once.
#[unsafe(no_mangle)]
pub extern "C" fn restride_fail_call(skipped: u64, status: u32) {
    lock().failure = Some((skipped, status));
}

/// Withdraws the failure, and tells whether it was still to come.
#[unsafe(no_mangle)]
pub extern "C" fn restride_withdraw_failure() -> bool {
    lock().failure.take().is_some()
}

/// While this is set, no wait ends but by its timeout.
#[unsafe(no_mangle)]
pub extern "C" fn restride_stall(is_stalled: bool) {
    lock().is_stalled = is_stalled;
}

/// How many objects and allocations are alive.
#[unsafe(no_mangle)]
pub extern "C" fn restride_live_objects() -> usize {
    lock().objects.len()
}

/// Exports the loader's tables. A number is a function's position in its table in `ze_ddi.h`.
macro_rules! tables {
    ($($name:ident { $($position:literal: $function:path),* })*) => {$(
        /// Fills in one table.
        ///
        /// # Safety
        ///
        /// `table` is the one of this name.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(_version: u32, _table: *mut *const c_void) -> u32 {
            // SAFETY: the table has an entry at each of these positions.
            $(unsafe { _table.add($position).write($function as *const c_void) };)*
            0
        }
    )*};
}

tables! {
    zeGetGlobalProcAddrTable { 0: properties::init, 1: properties::init_drivers }
    zeGetDriverProcAddrTable { 0: properties::drivers, 1: properties::api_version, 2: properties::driver, 4: properties::extensions }
    zeGetDeviceProcAddrTable {
        0: properties::devices, 2: properties::device, 3: properties::compute, 4: properties::module,
        5: properties::queue_groups, 6: properties::memories
    }
    zeGetContextProcAddrTable { 0: calls::create_context, 1: calls::destroy }
    zeGetCommandListProcAddrTable {
        1: calls::create_list, 2: calls::destroy, 6: calls::barrier, 8: calls::copy, 9: calls::fill,
        22: calls::launch, 28: calls::wait_for_list
    }
    zeGetModuleProcAddrTable { 0: calls::create_module, 1: calls::destroy, 3: calls::bytes }
    zeGetModuleBuildLogProcAddrTable { 0: calls::destroy, 1: calls::bytes }
    zeGetKernelProcAddrTable { 0: calls::create_kernel, 1: calls::destroy, 3: calls::set_group_size, 6: calls::set_argument }
    zeGetMemProcAddrTable { 0: calls::alloc_shared, 1: calls::alloc_device, 2: calls::alloc_host, 3: calls::free }
    zeGetEventPoolProcAddrTable { 0: calls::create_pool, 1: calls::destroy }
    zeGetEventProcAddrTable { 0: calls::create_event, 1: calls::destroy, 3: calls::wait_for_event, 6: calls::timestamp }
    zeGetCommandQueueProcAddrTable {}
    zeGetFenceProcAddrTable {}
    zeGetImageProcAddrTable {}
    zeGetPhysicalMemProcAddrTable {}
    zeGetSamplerProcAddrTable {}
    zeGetVirtualMemProcAddrTable {}
}
