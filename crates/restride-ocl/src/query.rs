//! Questions to a driver about its devices, programs and kernels.

use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::kernel::{Kernel, get_kernel_data};
use opencl3::program::{
    CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_DEVICES, Program, get_program_info,
};
use opencl3::types::cl_program;
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::FloatAtomics;

use crate::compile::build;
use crate::error::Doing;

/// A question about a device that belongs to an extension. A driver without that extension may
/// still answer, and mean something else.
#[derive(Clone, Copy)]
struct Question {
    extension: &'static str,
    code: u32,
}

const fn of(extension: &'static str, code: u32) -> Question {
    Question { extension, code }
}

const IP_VERSION: Question = of("cl_intel_device_attribute_query", 0x4250);
const FEATURES: Question = of("cl_intel_device_attribute_query", 0x4256);
const SUB_GROUP_SIZES: Question = of("cl_intel_required_subgroup_size", 0x4108);
const COMPUTE_CAPABILITY: [Question; 2] =
    [of("cl_nv_device_attribute_query", 0x4000), of("cl_nv_device_attribute_query", 0x4001)];
const WARP_SIZE: Question = of("cl_nv_device_attribute_query", 0x4003);
const WAVEFRONT_WIDTH: Question = of("cl_amd_device_attribute_query", 0x4043);
const UUID: Question = of("cl_khr_device_uuid", 0x106a);
/// For f16, f32 and f64.
const FLOAT_ATOMICS: [Question; 3] = [
    of("cl_ext_float_atomics", 0x4233),
    of("cl_ext_float_atomics", 0x4231),
    of("cl_ext_float_atomics", 0x4232),
];
const DPAS: u64 = 1 << 1;
const KERNEL_BINARY: u32 = 0x407d;

/// Whether the compiler takes this source, with no options. It keeps and logs nothing.
pub fn try_build(context: &Context, source: &str) -> bool {
    // The driver would read an empty text up to the next NUL in memory.
    let module = Program::create_from_source(context, &format!("{source}\n"));
    module.is_ok_and(|module| build(&module, context.devices(), "").is_ok())
}

/// The type of a kernel's scalar argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they have their names in OpenCL C")]
pub enum ArgType {
    Char,
    Uchar,
    Short,
    Ushort,
    Int,
    Uint,
    Long,
    Ulong,
    Half,
    Float,
    Double,
}

/// None if the argument is no scalar, or the driver does not say. Most only do for a program built
/// from source with `-cl-kernel-arg-info`.
pub fn arg_type(kernel: &Kernel, index: u32) -> Option<ArgType> {
    use ArgType::*;
    let name = kernel.get_arg_type_name(index).ok()?;
    let all = [Char, Uchar, Short, Ushort, Int, Uint, Long, Ulong, Half, Float, Double];
    all.into_iter().find(|ty| format!("{ty:?}").to_lowercase() == name)
}

/// [`arg_type`] for each argument.
pub fn arg_types(kernel: &Kernel) -> Result<Vec<Option<ArgType>>> {
    let count = kernel.num_args().doing("counting a kernel's arguments")?;
    Ok((0..count).map(|index| arg_type(kernel, index)).collect())
}

/// A program, or a kernel that stands for its program.
pub trait Built: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn program_handle(&self) -> super::Result<super::cl_program>;
    }
}

impl Built for Program {}

impl sealed::Sealed for Program {
    fn program_handle(&self) -> Result<cl_program> {
        Ok(self.get())
    }
}

impl Built for Kernel {}

impl sealed::Sealed for Kernel {
    fn program_handle(&self) -> Result<cl_program> {
        self.program().doing("finding a kernel's program")
    }
}

/// A program, and a device's position in its lists.
fn locate(built: &impl Built, device: Device) -> Result<(cl_program, usize)> {
    let program = built.program_handle()?;
    let devices =
        get_program_info(program, CL_PROGRAM_DEVICES).doing("examining a program")?.to_vec_intptr();
    let position = devices.iter().position(|&id| id == device.id() as isize).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidArgument,
            "device",
            "is not one of the program's",
            "give one that it was built for",
        )
    })?;
    Ok((program, position))
}

/// A program's binary for a device, which can be loaded again.
pub fn program_binary(built: &impl Built, device: Device) -> Result<Vec<u8>> {
    let (program, position) = locate(built, device)?;
    let binaries =
        get_program_info(program, CL_PROGRAM_BINARIES).doing("reading a program's binary")?;
    Ok(binaries.to_vec_vec_uchar().swap_remove(position))
}

/// The size of [`program_binary`].
pub fn program_binary_size(built: &impl Built, device: Device) -> Result<usize> {
    let (program, position) = locate(built, device)?;
    Ok(get_program_info(program, CL_PROGRAM_BINARY_SIZES)
        .doing("examining a program")?
        .to_vec_size()[position])
}

/// One kernel's machine code. Only Intel's GPU driver gives it.
pub fn kernel_binary(kernel: &Kernel) -> Result<Vec<u8>> {
    get_kernel_data(kernel.get(), KERNEL_BINARY).doing("reading a kernel's binary")
}

/// The answer's bytes. There are none if the device lacks the extension or the driver fails.
fn ask(device: Device, Question { extension, code }: Question) -> Vec<u8> {
    let declared = device.extensions().unwrap_or_default();
    let has_it = declared.split_whitespace().any(|name| name == extension);
    if has_it { device.get_data(code).unwrap_or_default() } else { Vec::new() }
}

/// A number of any width, or 0 if there is no answer.
fn number(device: Device, question: Question) -> u64 {
    let mut bytes = ask(device, question);
    bytes.resize(8, 0);
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// How many threads an NVIDIA or AMD GPU runs in step.
pub(crate) fn lanes(device: Device) -> Option<u32> {
    [WARP_SIZE, WAVEFRONT_WIDTH].map(|x| number(device, x) as u32).into_iter().find(|&x| x > 0)
}

/// An NVIDIA GPU's major and minor compute capability, or zeros.
pub(crate) fn compute_capability(device: Device) -> [u32; 2] {
    COMPUTE_CAPABILITY.map(|question| number(device, question) as u32)
}

pub(crate) fn uuid(device: Device) -> Option<[u8; 16]> {
    ask(device, UUID).try_into().ok()
}

/// An Intel GPU's packed architecture, release and revision, or 0.
pub fn ip_version(device: Device) -> u32 {
    let version = number(device, IP_VERSION) as u32;
    // Drivers before 2023 give a byte to each number, and count the releases of Xe otherwise.
    let release = match version.to_be_bytes() {
        [0, 12, 0, _] => 0,
        [0, 12, 5, _] => 50,
        [0, 12, 7, 0] => 70,
        [0, 12, 7, _] => 55,
        [0, 12, 8, _] => 60,
        _ => return version,
    };
    12 << 22 | release << 14
}

/// How many execution units an Intel GPU has.
pub fn eu_count(device: Device) -> Result<u32> {
    device.max_compute_units().doing("counting compute units")
}

/// Whether the driver reports systolic arrays.
pub fn has_systolic(device: Device) -> bool {
    number(device, FEATURES) & DPAS != 0
}

/// The float atomics that the hardware does itself.
pub fn float_atomics(device: Device) -> FloatAtomics {
    FloatAtomics::from_flags(FLOAT_ATOMICS.map(|query| number(device, query)), ip_version(device))
}

/// The sub-group sizes that a kernel can ask for.
pub fn sub_group_sizes(device: Device) -> Vec<u32> {
    let bytes = ask(device, SUB_GROUP_SIZES);
    bytes.as_chunks().0.iter().map(|&size| usize::from_ne_bytes(size) as u32).collect()
}
