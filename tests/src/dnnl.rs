//! Just enough of the real oneDNN's C interface to run its reorder and concat on the CPU.

#![allow(missing_docs, reason = "the names are oneDNN's")]
#![allow(clippy::not_unsafe_ptr_arg_deref, reason = "handles come from here, and are never freed")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::DerefMut;
use std::ptr::{null, null_mut};

use libloading::Library;
use restride::{DataType, MemoryDesc};

type Handle = *mut c_void;
type Dims = [i64; 12];

const CPU: c_int = 1;
const IN_ORDER: u32 = 1;
const QUERY_IMPLEMENTATION: c_int = 8;
const QUERY_STRIDES: c_int = 14;
const QUERY_DST: c_int = 133;
const QUERY_OFFSET: c_int = 259;
const QUERY_PADDED_DIMS: c_int = 260;
const UNIMPLEMENTED: c_int = 3;
pub const SRC: c_int = 1;
pub const DST: c_int = 17;
pub const MULTIPLE_SRC: c_int = 1024;
pub const SCALES: c_int = 4096;
pub const ZERO_POINTS: c_int = 8192;

/// Calls a function by name, with each argument's C type spelled out. Without a result type, the
/// status must be success.
macro_rules! call {
    ($dnnl:expr, $name:ident($($value:expr => $ty:ty),*) -> $result:ty) => {
        // SAFETY: the types are those in `dnnl.h`, and every pointer is to something that lives.
        unsafe {
            $dnnl.library.get::<unsafe extern "C" fn($($ty),*) -> $result>(stringify!($name)).unwrap()($($value),*)
        }
    };
    ($dnnl:expr, $name:ident($($arguments:tt)*)) => {
        assert_eq!(call!($dnnl, $name($($arguments)*) -> c_int), 0, stringify!($name))
    };
}

/// The library with an engine and a stream. Its small objects are never freed.
pub struct Dnnl {
    library: ManuallyDrop<Library>,
    engine: Handle,
    stream: Handle,
}

#[derive(Clone, Copy)]
pub struct Desc(Handle, usize);

/// A descriptor's size in bytes, padded dims, strides and offset.
pub type Fields = (usize, Vec<usize>, Vec<isize>, usize);

/// The masks of scales and zero points by argument, and the scale of a sum.
#[derive(Default)]
pub struct Attr {
    pub scales: Vec<(c_int, c_int)>,
    pub zero_points: Vec<(c_int, c_int)>,
    pub sum: Option<f32>,
}

#[repr(C)]
struct ExecArg(c_int, Handle);

fn padded(values: &[usize]) -> Dims {
    std::array::from_fn(|at| values.get(at).map_or(0, |&value| value as i64))
}

/// Whether oneDNN's CPU reorder has this type.
pub fn has_type(ty: DataType) -> bool {
    known_code(ty).is_some()
}

fn type_code(ty: DataType) -> c_int {
    known_code(ty).expect("oneDNN's CPU reorder has this type")
}

fn known_code(ty: DataType) -> Option<c_int> {
    use DataType::*;
    let codes = [
        (F16, 1),
        (Bf16, 2),
        (F32, 3),
        (S32, 4),
        (S8, 5),
        (U8, 6),
        (F8E5m2, 9),
        (F8E4m3, 10),
        (S4, 11),
        (U4, 12),
        (F4E2m1, 14),
    ];
    codes.iter().find(|known| known.0 == ty).map(|known| known.1)
}

impl Dnnl {
    pub fn open(path: &str) -> Self {
        // SAFETY: oneDNN's initializers ask nothing of their process.
        let library = ManuallyDrop::new(unsafe { Library::new(path) }.unwrap());
        let mut dnnl = Self { library, engine: null_mut(), stream: null_mut() };
        call!(dnnl, dnnl_engine_create(&raw mut dnnl.engine => *mut Handle, CPU => c_int, 0 => usize));
        call!(dnnl, dnnl_stream_create(&raw mut dnnl.stream => *mut Handle, dnnl.engine => Handle, IN_ORDER => u32));
        dnnl
    }

    pub fn desc(&self, dims: &[usize], ty: DataType, tag: &str) -> Desc {
        let (mut desc, tag) = (null_mut(), CString::new(tag).unwrap());
        call!(self, dnnl_memory_desc_create_with_string_tag(
            &raw mut desc => *mut Handle, dims.len() as c_int => c_int, &padded(dims) => &Dims,
            type_code(ty) => c_int, tag.as_ptr() => *const c_char
        ));
        Desc(desc, dims.len())
    }

    /// None if oneDNN has no such sub-memory.
    pub fn window(&self, parent: Desc, dims: &[usize], origin: &[usize]) -> Option<Desc> {
        let mut desc = null_mut();
        let status = call!(self, dnnl_memory_desc_create_submemory(
            &raw mut desc => *mut Handle, parent.0 => Handle, &padded(dims) => &Dims, &padded(origin) => &Dims
        ) -> c_int);
        (status == 0).then_some(Desc(desc, parent.1))
    }

    pub fn fields(&self, desc: Desc) -> Fields {
        let dims = |query: c_int| {
            let mut dims: *const Dims = null();
            call!(self, dnnl_memory_desc_query(desc.0 => Handle, query => c_int, &raw mut dims => *mut *const Dims));
            // SAFETY: the query succeeded, so this points into the descriptor.
            unsafe { *dims }.into_iter().take(desc.1)
        };
        let mut offset = 0;
        call!(self, dnnl_memory_desc_query(desc.0 => Handle, QUERY_OFFSET => c_int, &raw mut offset => *mut i64));
        let size = call!(self, dnnl_memory_desc_get_size(desc.0 => Handle) -> usize);
        (
            size,
            dims(QUERY_PADDED_DIMS).map(|x| x as usize).collect(),
            dims(QUERY_STRIDES).map(|x| x as isize).collect(),
            offset as usize,
        )
    }

    fn attr(&self, attr: &Attr) -> Handle {
        let (mut handle, mut post_ops) = (null_mut(), null_mut());
        call!(self, dnnl_primitive_attr_create(&raw mut handle => *mut Handle));
        for &(arg, mask) in &attr.scales {
            call!(self, dnnl_primitive_attr_set_scales_mask(handle => Handle, arg => c_int, mask => c_int));
        }
        for &(arg, mask) in &attr.zero_points {
            call!(self, dnnl_primitive_attr_set_zero_points_mask(handle => Handle, arg => c_int, mask => c_int));
        }
        if let Some(scale) = attr.sum {
            call!(self, dnnl_post_ops_create(&raw mut post_ops => *mut Handle));
            call!(self, dnnl_post_ops_append_sum(post_ops => Handle, scale => f32, 0 => i32, 0 => c_int));
            call!(self, dnnl_primitive_attr_set_post_ops(handle => Handle, post_ops => Handle));
        }
        handle
    }

    /// A primitive descriptor, or None if oneDNN has no implementation.
    pub fn reorder(&self, src: Desc, dst: Desc, attr: &Attr) -> Option<Handle> {
        let (mut pd, attr) = (null_mut(), self.attr(attr));
        let status = call!(self, dnnl_reorder_primitive_desc_create(
            &raw mut pd => *mut Handle, src.0 => Handle, self.engine => Handle, dst.0 => Handle,
            self.engine => Handle, attr => Handle
        ) -> c_int);
        assert!(status == 0 || status == UNIMPLEMENTED, "status {status}");
        (status == 0).then_some(pd)
    }

    /// As [`Self::reorder`], with the destination that oneDNN picks if there is none.
    pub fn concat(
        &self,
        srcs: &[Desc],
        axis: usize,
        dst: Option<Desc>,
        attr: &Attr,
    ) -> Option<(Handle, Desc)> {
        let (mut pd, attr, handles) =
            (null_mut(), self.attr(attr), Vec::from_iter(srcs.iter().map(|src| src.0)));
        let status = call!(self, dnnl_concat_primitive_desc_create(
            &raw mut pd => *mut Handle, self.engine => Handle, dst.map_or(null_mut(), |dst| dst.0) => Handle,
            srcs.len() as c_int => c_int, axis as c_int => c_int, handles.as_ptr() => *const Handle, attr => Handle
        ) -> c_int);
        assert!(status == 0 || status == UNIMPLEMENTED, "status {status}");
        let picked = || call!(self, dnnl_primitive_desc_query_md(pd => Handle, QUERY_DST => c_int, 0 => c_int) -> Handle);
        (status == 0).then(|| (pd, Desc(picked(), srcs[0].1)))
    }

    /// Whether a primitive descriptor stands for generated code.
    pub fn is_jit(&self, pd: Handle) -> bool {
        let mut name: *const c_char = null();
        call!(self, dnnl_primitive_desc_query(
            pd => Handle, QUERY_IMPLEMENTATION => c_int, 0 => c_int, &raw mut name => *mut *const c_char
        ));
        // SAFETY: the query succeeded, so this is the descriptor's own string.
        unsafe { CStr::from_ptr(name) }.to_bytes().starts_with(b"jit")
    }

    /// Runs a primitive on buffers that are as large as their descriptors.
    pub fn execute(&self, pd: Handle, buffers: &mut [(c_int, Desc, Vec<u8>)]) {
        self.with_primitive(pd, buffers, |run| run());
    }

    /// Lends a function that runs the primitive.
    pub fn with_primitive<T>(
        &self,
        pd: Handle,
        buffers: &mut [(c_int, Desc, impl DerefMut<Target = [u8]>)],
        body: impl FnOnce(&dyn Fn()) -> T,
    ) -> T {
        let mut primitive = null_mut();
        call!(self, dnnl_primitive_create(&raw mut primitive => *mut Handle, pd => Handle));
        let args = buffers.iter_mut().map(|(arg, desc, bytes)| {
            assert_eq!(bytes.len(), self.fields(*desc).0);
            let mut memory = null_mut();
            call!(self, dnnl_memory_create(
                &raw mut memory => *mut Handle, desc.0 => Handle, self.engine => Handle, bytes.as_mut_ptr() => *mut u8
            ));
            ExecArg(*arg, memory)
        });
        let args: Vec<ExecArg> = args.collect();
        type Execute = unsafe extern "C" fn(Handle, Handle, c_int, *const ExecArg) -> c_int;
        // SAFETY: that is its type in `dnnl.h`. It is looked up once, so that it can be timed.
        let execute = unsafe { self.library.get::<Execute>("dnnl_primitive_execute") }.unwrap();
        // SAFETY: the primitive and its buffers live until the body ends.
        let run = || unsafe { execute(primitive, self.stream, args.len() as c_int, args.as_ptr()) };
        let result = body(&|| assert_eq!(run(), 0));
        call!(self, dnnl_stream_wait(self.stream => Handle));
        call!(self, dnnl_primitive_destroy(primitive => Handle));
        result
    }

    /// The descriptor of a whole tensor.
    pub fn desc_of(&self, desc: &MemoryDesc) -> Desc {
        self.desc(desc.dims(), desc.data_type(), &desc.nearest_tag().to_string())
    }
}
