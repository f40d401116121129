//! The part of `ze_api.h` that restride uses, under the header's names.
//!
//! No crate has these right, so they are written out. The tables at the end of each macro let a test
//! hold every constant, size and offset against the header.

#![allow(non_camel_case_types, non_snake_case, missing_docs, missing_debug_implementations)]

use std::ffi::{c_char, c_void};

pub type Handle = *mut c_void;

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub const $name: u32 = $value;)*
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

/// A name, an offset and a size.
pub type Field = (&'static str, usize, usize);

macro_rules! structs {
    ($($name:ident $(($stype:ident))? { $($field:ident: $ty:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $ty),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers and pointers.
                    Self { $(stype: $stype,)? ..unsafe { std::mem::zeroed() } }
                }
            }
        )*
        pub const STRUCTS: &[(&str, usize, &[Field])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$ty>())),*],
        )),*];
    };
}

macro_rules! functions {
    (
        required { $($name:ident($($ty:ty),*);)* }
        optional { $($newer:ident($($newer_ty:ty),*);)* }
    ) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($ty),*) -> u32,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_ty),*) -> u32>,)*
        }

        impl Functions {
            /// # Safety
            ///
            /// The library is Level Zero's loader, and stays loaded.
            pub unsafe fn find(library: &libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: each function has the type that the header gives it.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                        $($newer: library.get(stringify!($newer)).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }

        /// Each function with the sizes of its arguments.
        pub const FUNCTIONS: &[(&str, &[usize])] = &[
            $((stringify!($name), &[$(size_of::<$ty>()),*]),)*
            $((stringify!($newer), &[$(size_of::<$newer_ty>()),*]),)*
        ];
    };
}

pub const ZE_DEVICE_IP_VERSION_EXT_NAME: &str = "ZE_extension_device_ip_version";
pub const ZE_EU_COUNT_EXT_NAME: &str = "ZE_extension_eu_count";
pub const ZE_FLOAT_ATOMICS_EXT_NAME: &str = "ZE_extension_float_atomics";
pub const ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME: &str = "ZE_experimental_relaxed_allocation_limits";

/// `ZE_MAKE_VERSION`, for the API and for SPIR-V.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

constants! {
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_NOT_READY = 1,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x7000_0001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003,
    ZE_RESULT_ERROR_MODULE_BUILD_FAILURE = 0x7000_0004,
    ZE_RESULT_ERROR_UNINITIALIZED = 0x7800_0001,
    ZE_RESULT_ERROR_UNSUPPORTED_VERSION = 0x7800_0002,
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003,
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x7800_0004,
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
    ZE_RESULT_ERROR_INVALID_KERNEL_NAME = 0x7800_0011,
    ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1,
    ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES = 0x4,
    ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES = 0x5,
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6,
    ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7,
    ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
    ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10,
    ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11,
    ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
    ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
    ZE_STRUCTURE_TYPE_MODULE_DESC = 0x1b,
    ZE_STRUCTURE_TYPE_KERNEL_DESC = 0x1d,
    ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES = 0x1_0003,
    ZE_STRUCTURE_TYPE_EU_COUNT_EXT = 0x1_0005,
    ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT = 0x1_000f,
    ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC = 0x2_0001,
    ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 = 0x2_0006,
    ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC = 0x2_0021,
    ZE_INIT_FLAG_GPU_ONLY = 1,
    ZE_INIT_DRIVER_TYPE_FLAG_GPU = 1,
    ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1,
    ZE_DEVICE_TYPE_GPU = 1,
    ZE_DEVICE_TYPE_CPU = 2,
    ZE_DEVICE_TYPE_VPU = 5,
    ZE_DEVICE_MODULE_FLAG_FP16 = 1,
    ZE_DEVICE_MODULE_FLAG_FP64 = 2,
    ZE_DEVICE_FP_FLAG_DENORM = 1,
    ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT = 1 << 6,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    ZE_COMMAND_QUEUE_FLAG_IN_ORDER = 2,
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
    ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1,
    ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP = 4,
    ZE_EVENT_SCOPE_FLAG_HOST = 4,
    ZE_MODULE_FORMAT_IL_SPIRV = 0,
    ZE_MODULE_FORMAT_NATIVE = 1,
}

structs! {
    ze_init_driver_type_desc_t(ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC) { stype: u32, pNext: Handle, flags: u32 }
    ze_driver_extension_properties_t { name: [u8; 256], version: u32 }
    ze_relaxed_allocation_limits_exp_desc_t(ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC) {
        stype: u32, pNext: Handle, flags: u32,
    }
    ze_driver_properties_t(ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES) { stype: u32, pNext: Handle, uuid: [u8; 16], driverVersion: u32 }
    ze_device_properties_t(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2) {
        stype: u32, pNext: Handle, r#type: u32, vendorId: u32, deviceId: u32, flags: u32,
        subdeviceId: u32, coreClockRate: u32, maxMemAllocSize: u64, maxHardwareContexts: u32,
        maxCommandQueuePriority: u32, numThreadsPerEU: u32, physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32, numSubslicesPerSlice: u32, numSlices: u32, timerResolution: u64,
        timestampValidBits: u32, kernelTimestampValidBits: u32, uuid: [u8; 16], name: [u8; 256],
    }
    ze_device_ip_version_ext_t(ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT) { stype: u32, pNext: Handle, ipVersion: u32 }
    ze_eu_count_ext_t(ZE_STRUCTURE_TYPE_EU_COUNT_EXT) { stype: u32, pNext: Handle, numTotalEUs: u32 }
    ze_device_compute_properties_t(ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES) {
        stype: u32, pNext: Handle, maxTotalGroupSize: u32, maxGroupSizeX: u32, maxGroupSizeY: u32,
        maxGroupSizeZ: u32, maxGroupCountX: u32, maxGroupCountY: u32, maxGroupCountZ: u32,
        maxSharedLocalMemory: u32, numSubGroupSizes: u32, subGroupSizes: [u32; 8],
    }
    ze_device_module_properties_t(ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES) {
        stype: u32, pNext: Handle, spirvVersionSupported: u32, flags: u32, fp16flags: u32,
        fp32flags: u32, fp64flags: u32, maxArgumentsSize: u32, printfBufferSize: u32,
        nativeKernelSupported: [u8; 16],
    }
    ze_float_atomic_ext_properties_t(ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES) {
        stype: u32, pNext: Handle, fp16Flags: u32, fp32Flags: u32, fp64Flags: u32,
    }
    ze_device_memory_properties_t(ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES) {
        stype: u32, pNext: Handle, flags: u32, maxClockRate: u32, maxBusWidth: u32, totalSize: u64,
        name: [u8; 256],
    }
    ze_command_queue_group_properties_t(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES) {
        stype: u32, pNext: Handle, flags: u32, maxMemoryFillPatternSize: usize, numQueues: u32,
    }
    ze_context_desc_t(ZE_STRUCTURE_TYPE_CONTEXT_DESC) { stype: u32, pNext: Handle, flags: u32 }
    ze_command_queue_desc_t(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC) {
        stype: u32, pNext: Handle, ordinal: u32, index: u32, flags: u32, mode: u32, priority: u32,
    }
    ze_event_pool_desc_t(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC) { stype: u32, pNext: Handle, flags: u32, count: u32 }
    ze_event_desc_t(ZE_STRUCTURE_TYPE_EVENT_DESC) { stype: u32, pNext: Handle, index: u32, signal: u32, wait: u32 }
    ze_kernel_timestamp_data_t { kernelStart: u64, kernelEnd: u64 }
    ze_kernel_timestamp_result_t { global: ze_kernel_timestamp_data_t, context: ze_kernel_timestamp_data_t }
    ze_device_mem_alloc_desc_t(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC) { stype: u32, pNext: Handle, flags: u32, ordinal: u32 }
    ze_host_mem_alloc_desc_t(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC) { stype: u32, pNext: Handle, flags: u32 }
    ze_module_desc_t(ZE_STRUCTURE_TYPE_MODULE_DESC) {
        stype: u32, pNext: Handle, format: u32, inputSize: usize, pInputModule: *const u8,
        pBuildFlags: *const c_char, pConstants: Handle,
    }
    ze_kernel_desc_t(ZE_STRUCTURE_TYPE_KERNEL_DESC) { stype: u32, pNext: Handle, flags: u32, pKernelName: *const c_char }
    ze_group_count_t { groupCountX: u32, groupCountY: u32, groupCountZ: u32 }
}

functions! {
    required {
        zeInit(u32);
        zeDriverGet(*mut u32, *mut Handle);
        zeDriverGetApiVersion(Handle, *mut u32);
        zeDriverGetExtensionProperties(Handle, *mut u32, *mut ze_driver_extension_properties_t);
        zeDriverGetProperties(Handle, *mut ze_driver_properties_t);
        zeDeviceGet(Handle, *mut u32, *mut Handle);
        zeDeviceGetProperties(Handle, *mut ze_device_properties_t);
        zeDeviceGetComputeProperties(Handle, *mut ze_device_compute_properties_t);
        zeDeviceGetModuleProperties(Handle, *mut ze_device_module_properties_t);
        zeDeviceGetMemoryProperties(Handle, *mut u32, *mut ze_device_memory_properties_t);
        zeDeviceGetCommandQueueGroupProperties(Handle, *mut u32, *mut ze_command_queue_group_properties_t);
        zeContextCreate(Handle, *const ze_context_desc_t, *mut Handle);
        zeContextDestroy(Handle);
        zeMemAllocDevice(Handle, *const ze_device_mem_alloc_desc_t, usize, usize, Handle, *mut Handle);
        zeMemAllocHost(Handle, *const ze_host_mem_alloc_desc_t, usize, usize, *mut Handle);
        zeMemAllocShared(
            Handle, *const ze_device_mem_alloc_desc_t, *const ze_host_mem_alloc_desc_t, usize, usize,
            Handle, *mut Handle
        );
        zeMemFree(Handle, Handle);
        zeCommandListCreateImmediate(Handle, Handle, *const ze_command_queue_desc_t, *mut Handle);
        zeCommandListDestroy(Handle);
        zeCommandListHostSynchronize(Handle, u64);
        zeCommandListAppendBarrier(Handle, Handle, u32, *mut Handle);
        zeCommandListAppendMemoryCopy(Handle, Handle, *const c_void, usize, Handle, u32, *mut Handle);
        zeCommandListAppendMemoryFill(Handle, Handle, *const c_void, usize, usize, Handle, u32, *mut Handle);
        zeCommandListAppendLaunchKernel(Handle, Handle, *const ze_group_count_t, Handle, u32, *mut Handle);
        zeEventPoolCreate(Handle, *const ze_event_pool_desc_t, u32, *mut Handle, *mut Handle);
        zeEventPoolDestroy(Handle);
        zeEventCreate(Handle, *const ze_event_desc_t, *mut Handle);
        zeEventDestroy(Handle);
        zeEventHostSynchronize(Handle, u64);
        zeEventQueryKernelTimestamp(Handle, *mut ze_kernel_timestamp_result_t);
        zeModuleCreate(Handle, Handle, *const ze_module_desc_t, *mut Handle, *mut Handle);
        zeModuleDestroy(Handle);
        zeModuleGetNativeBinary(Handle, *mut usize, *mut u8);
        zeModuleBuildLogGetString(Handle, *mut usize, *mut c_char);
        zeModuleBuildLogDestroy(Handle);
        zeKernelCreate(Handle, *const ze_kernel_desc_t, *mut Handle);
        zeKernelDestroy(Handle);
        zeKernelSetGroupSize(Handle, u32, u32, u32);
        zeKernelSetArgumentValue(Handle, u32, usize, *const c_void);
    }
    optional {
        zeInitDrivers(*mut u32, *mut Handle, *mut ze_init_driver_type_desc_t);
    }
}
