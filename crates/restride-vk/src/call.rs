//! A dispatch whose arguments are fixed.

use std::sync::Arc;

use ash::vk;
use restride_xpu::driver;

use crate::context::Owned;
use crate::memory::Range;
use crate::pipeline::Pipeline;

/// A dispatch with all that it uses.
pub(crate) struct Call {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) groups: u32,
    pub(crate) pushed: Vec<u8>,
    pub(crate) set: Option<(vk::DescriptorSet, Owned<vk::DescriptorPool>)>,
    pub(crate) _ranges: Vec<Arc<Range>>,
}

pub(crate) struct Binding(pub(crate) Arc<Call>);

impl driver::Binding for Binding {}
