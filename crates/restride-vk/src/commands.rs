//! What goes into a command buffer.

use std::sync::Arc;

use ash::vk;
use restride_xpu::driver::{self, Held, Memory, concrete};

use crate::call::{Binding, Call};
use crate::memory::{Range, range};

pub(crate) enum Command<'a> {
    Zero(&'a Arc<Range>),
    /// Each side has an offset.
    Copy {
        src: (&'a Arc<Range>, u64),
        dst: (&'a Arc<Range>, u64),
        bytes: u64,
    },
    Launch(&'a Arc<Call>),
    Timestamp(vk::QueryPool),
}

/// What a barrier orders.
#[derive(Clone, Copy)]
pub(crate) enum Between {
    /// One of our launches, and the next.
    Launches,
    /// All that comes before on the queue, whoever submitted it, and all that comes after.
    Commands,
    /// Those, and the host's reads.
    CommandsAndHost,
}

/// # Safety
///
/// The buffer is recording outside a render pass, and no other thread uses it or its pool.
pub(crate) unsafe fn barrier(device: &ash::Device, buffer: vk::CommandBuffer, between: Between) {
    use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
    let (stage, write, read) = match between {
        Between::Launches => (Stage::COMPUTE_SHADER, Access::SHADER_WRITE, Access::SHADER_READ),
        _ => (Stage::ALL_COMMANDS, Access::MEMORY_WRITE, Access::MEMORY_READ),
    };
    let (host, host_read) = match between {
        Between::CommandsAndHost => (Stage::HOST, Access::HOST_READ),
        _ => Default::default(),
    };
    let memory = vk::MemoryBarrier::default()
        .src_access_mask(write)
        .dst_access_mask(read | write | host_read);
    // SAFETY: the caller vouches for the buffer.
    unsafe {
        device.cmd_pipeline_barrier(
            buffer,
            stage,
            stage | host,
            Default::default(),
            &[memory],
            &[],
            &[],
        )
    };
}

impl<'a> Command<'a> {
    /// Each side is an allocation and an offset.
    pub(crate) fn copy(sides: [(&'a dyn Memory, u64); 2], bytes: u64) -> Self {
        let [src, dst] = sides.map(|(memory, offset)| (range(memory), offset));
        Self::Copy { src, dst, bytes }
    }

    pub(crate) fn launch(binding: &'a dyn driver::Binding) -> Self {
        Self::Launch(&concrete::<Binding>(binding).0)
    }

    /// Records the command, and adds what it uses to `held`.
    ///
    /// # Safety
    ///
    /// As for [`barrier`] and for [`Queue`](restride_xpu::driver::Queue).
    pub(crate) unsafe fn record(
        &self,
        device: &ash::Device,
        buffer: vk::CommandBuffer,
        held: &mut Held,
    ) {
        // SAFETY: the caller vouches for the buffer and the command.
        unsafe {
            match *self {
                Self::Zero(range) => {
                    held.keep(range.clone());
                    device.cmd_fill_buffer(buffer, range.buffer, range.start, range.len, 0);
                }
                Self::Copy { src: (src, from), dst: (dst, to), bytes } => {
                    [src, dst].into_iter().for_each(|range| held.keep(range.clone()));
                    let region = vk::BufferCopy {
                        src_offset: src.start + from,
                        dst_offset: dst.start + to,
                        size: bytes,
                    };
                    device.cmd_copy_buffer(buffer, src.buffer, dst.buffer, &[region]);
                }
                Self::Launch(call) => {
                    held.keep(call.clone());
                    let (point, layout) =
                        (vk::PipelineBindPoint::COMPUTE, call.pipeline.layout.raw);
                    device.cmd_bind_pipeline(buffer, point, call.pipeline.compiled.raw);
                    if let Some((set, _)) = call.set {
                        device.cmd_bind_descriptor_sets(buffer, point, layout, 0, &[set], &[]);
                    }
                    if !call.pushed.is_empty() {
                        device.cmd_push_constants(
                            buffer,
                            layout,
                            vk::ShaderStageFlags::COMPUTE,
                            0,
                            &call.pushed,
                        );
                    }
                    device.cmd_dispatch(buffer, call.groups, 1, 1);
                }
                Self::Timestamp(pool) => {
                    device.cmd_reset_query_pool(buffer, pool, 0, 1);
                    device.cmd_write_timestamp(
                        buffer,
                        vk::PipelineStageFlags::BOTTOM_OF_PIPE,
                        pool,
                        0,
                    );
                }
            }
        }
    }
}
