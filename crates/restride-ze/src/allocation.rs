//! An allocation on the device.

use std::sync::Arc;

use restride_xpu::driver;

use crate::api::Owned;

pub(crate) struct Allocation(pub(crate) Arc<Owned>);

impl driver::Memory for Allocation {}
