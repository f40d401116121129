//! The suite. Each test runs on all of `restride_tests::engines`.

mod conformance;
mod conversions;
mod dnnl;
mod faults;
mod inference;
mod oclgrind;
mod onednn;
mod stochastic;
mod transfers;

use restride::{DataType, MemoryDesc};

fn desc(dims: &[usize], ty: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, ty, tag).unwrap()
}
