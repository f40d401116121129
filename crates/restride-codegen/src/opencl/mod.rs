//! OpenCL C 1.2: the program around a kernel's body.

mod body;
mod expression;

use std::collections::BTreeSet;

use restride_common::Result;
use restride_ir::{Kernel, Param, Type, VerifiedKernel};

use self::body::Body;
use self::expression::c_type;
use crate::buffers::BufferParam;

/// A program in OpenCL C 1.2 with this one kernel, named by [`Kernel::entry_point`].
///
/// It takes the parameters in order, each buffer as an argument of its own. Division and square
/// root of `F32` are correctly rounded only with `-cl-fp32-correctly-rounded-divide-sqrt`.
///
/// Conversions of bf16 and fp8 become inline PTX, which only NVIDIA's driver takes.
///
/// # Errors
///
/// If the kernel has a conversion of a small float that no target has.
pub fn opencl_c(kernel: &VerifiedKernel) -> Result<String> {
    let Body { text, mut needs } = Body::emit(kernel)?;
    if kernel.params().iter().any(|param| matches!(param, Param::Scalar { ty: Type::F64, .. })) {
        needs.insert(Need::F64);
    }
    let prelude: String = needs.iter().map(|need| need.definition(kernel) + "\n").collect();
    let name = kernel.entry_point();
    let sub_groups = kernel.sub_group_size().map_or(NOT_VECTORIZED.to_owned(), |size| {
        format!(" __attribute__((intel_reqd_sub_group_size({size})))")
    });
    let size = kernel.group_size();
    let params = parameters(kernel);
    let locals: String = (kernel.locals().iter().enumerate())
        .map(|(id, bytes)| {
            let len = bytes.div_ceil(16);
            format!("    __local uint4 local{id}[{len}] __attribute__((aligned(16)));\n")
        })
        .collect();
    Ok(format!(
        "{HEADER}\n{prelude}__kernel __attribute__((reqd_work_group_size({size}, 1, 1))){sub_groups}\n\
         void {name}({params})\n{{\n{locals}{text}}}\n"
    ))
}

/// Intel's CPU runtime merges threads into vectors, and can then store where a thread's condition
/// forbids it. This attribute turns that off, and no other driver has its extension.
const NOT_VECTORIZED: &str =
    "\n#ifdef cl_intel_vec_len_hint\n__attribute__((intel_vec_len_hint(1)))\n#endif";

/// Accesses of different widths meet in one memory, so their types opt out of alias analysis.
const HEADER: &str = "\
#pragma OPENCL FP_CONTRACT OFF
typedef uchar __attribute__((may_alias)) bytes1;
typedef ushort __attribute__((may_alias)) bytes2;
typedef uint __attribute__((may_alias)) bytes4;
typedef uint2 __attribute__((may_alias)) bytes8;
typedef uint4 __attribute__((may_alias)) bytes16;
";

/// Something that a body uses and that has to stand before it, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    F64,
    DecodeF16,
    EncodeF16,
    /// The conversions of bf16 and fp8.
    Ptx,
    Rough,
    AddFloat,
    /// The choice among the buffers of the parameter with this index.
    Choice(usize),
}

type Needs = BTreeSet<Need>;

// These two need no cl_khr_fp16, and compilers turn them into one conversion between registers.
const DECODE_F16: &str = "\
static inline float decode_f16(uint code)
{
    const bytes2 bits = (ushort)code;
    return vload_half(0, (const __private half *)&bits);
}
";
// AMD's compiler would fuse a product with its conversion, and add a zero that loses the sign of -0.
const ENCODE_F16: &str = "\
static inline uint encode_f16(float value)
{
#ifdef __AMDGCN__
    __asm__(\"\" : \"+v\"(value));
#endif
    bytes2 bits;
    vstore_half_rte(value, 0, (__private half *)&bits);
    return bits;
}
";

// A function that is not called is not compiled, so an older card can have those that it knows.
const PTX: &str = "\
#define ENCODE(name, instruction) static inline uint encode_##name(float value) \\
    { ushort code; asm(instruction : \"=h\"(code) : \"f\"(value)); return code; }
#define DECODE(name) static inline float decode_##name(uint code) \\
    { uint pair; float value; \\
      asm(\"cvt.rn.f16x2.\" #name \"x2 %0, %1;\" : \"=r\"(pair) : \"h\"((ushort)code)); \\
      asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(value) : \"h\"((ushort)pair)); return value; }
ENCODE(bf16, \"cvt.rn.bf16.f32 %0, %1;\")
ENCODE(e4m3, \"cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;\")
ENCODE(e5m2, \"cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;\")
DECODE(e4m3)
DECODE(e5m2)
";

// OpenCL's `native_` functions promise no accuracy at all. NVIDIA's instructions do.
const ROUGH: &str = "\
#ifdef __NV_CL_C_VERSION
static inline float rough_exp2(float x)
{
    asm(\"ex2.approx.ftz.f32 %0, %0;\" : \"+f\"(x));
    return x;
}
static inline float rough_reciprocal(float x)
{
    asm(\"rcp.approx.ftz.f32 %0, %0;\" : \"+f\"(x));
    return x;
}
#else
#define rough_exp2(x) exp2(x)
#define rough_reciprocal(x) (1.0f / (x))
#endif
";

const ADD_FLOAT: &str = "\
#define ADD_FLOAT(word, bits) \\
    for (uint old = 0, seen; (seen = atomic_cmpxchg(word, old, as_uint(as_float(old) + as_float(bits)))) != old;) old = seen
";

impl Need {
    fn definition(self, kernel: &Kernel) -> String {
        match self {
            Self::F64 => "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n".to_owned(),
            Self::DecodeF16 => DECODE_F16.to_owned(),
            Self::EncodeF16 => ENCODE_F16.to_owned(),
            Self::Ptx => PTX.to_owned(),
            Self::Rough => ROUGH.to_owned(),
            Self::AddFloat => ADD_FLOAT.to_owned(),
            Self::Choice(param) => choice(param, BufferParam::of(kernel, param)),
        }
    }
}

impl BufferParam {
    /// The address space and qualifier of what its pointers point to.
    fn space(self) -> &'static str {
        if self.writable { "__global" } else { "__global const" }
    }
}

/// `restrict` holds by the rule of [`Param::Buffers`]. With `const`, it lets a compiler use the
/// read-only cache and move loads above stores.
fn parameters(kernel: &Kernel) -> String {
    let mut list = Vec::new();
    for (index, param) in kernel.params().iter().enumerate() {
        if let Param::Scalar { ty, .. } = *param {
            list.push(format!("\n    const {} p{index}", c_type(ty)));
        } else {
            let buffers = BufferParam::of(kernel, index);
            let declare = |i| format!("\n    {} uchar *restrict p{index}_{i}", buffers.space());
            list.extend((0..buffers.count).map(declare));
        }
    }
    if list.is_empty() { "void".to_owned() } else { list.join(",") }
}

/// Defines `BUFFER_Pn(index)`. OpenCL C cannot index its arguments, and an array of them would be
/// written to memory by every thread, so this is a switch. A real call would do the same to the
/// arguments, so it is always inlined.
fn choice(param: usize, buffers: BufferParam) -> String {
    let pointer = format!("{} uchar *", buffers.space());
    let each = |item: &dyn Fn(u32) -> String| (0..buffers.count).map(item).collect::<String>();
    let formals = each(&|i| format!(",\n    {pointer}b{i}"));
    let actuals = each(&|i| format!(", \\\n    p{param}_{i}"));
    // Mesa turns a switch into nested conditions, of which its software device takes at most 80.
    const MOST_CASES: u32 = 64;
    let mut switches = String::new();
    for first in (0..buffers.count).step_by(MOST_CASES as usize) {
        let end = buffers.count.min(first + MOST_CASES);
        let guard =
            if end < buffers.count { format!("if (index < {end}) ") } else { String::new() };
        switches += &format!("    {guard}switch (index) {{\n    default: return b{first};\n");
        switches.extend((first + 1..end).map(|i| format!("    case {i}: return b{i};\n")));
        switches += "    }\n";
    }
    format!(
        "static inline __attribute__((always_inline)) {pointer}buffer_p{param}(uint index{formals})\n\
         {{\n{switches}}}\n\
         #define BUFFER_P{param}(index) buffer_p{param}(index{actuals})\n"
    )
}
