//! A kernel's buffer parameters.

use restride_ir::{Kernel, Param};

#[derive(Clone, Copy)]
pub(crate) struct BufferParam {
    pub(crate) count: u32,
    pub(crate) writable: bool,
}

impl BufferParam {
    pub(crate) fn of(kernel: &Kernel, param: usize) -> Self {
        match kernel.params()[param] {
            Param::Buffers { count, writable } => Self { count, writable },
            Param::Scalar { .. } => unreachable!("the verifier checks a parameter's kind"),
        }
    }
}
