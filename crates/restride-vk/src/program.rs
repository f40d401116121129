//! A kernel's pipelines, and its arguments in the places where they look for them.

use std::sync::{Arc, OnceLock};

use ash::vk;
use restride_codegen::Slot;
use restride_common::{Error, ErrorKind, Result};
use restride_ir::VerifiedKernel;
use restride_xpu::driver::{self, Argument};

use crate::call::{Binding, Call};
use crate::context::Owned;
use crate::error::Doing;
use crate::memory::{Range, range};
use crate::pipeline::Pipeline;
use crate::queue::Queue;

pub(crate) struct Program {
    /// Uploads tables.
    setup: Arc<Queue>,
    kernel: VerifiedKernel,
    usual: Arc<Pipeline>,
    /// For a caller's buffer without an address, on a device where others have one.
    with_descriptors: OnceLock<Arc<Pipeline>>,
}

fn to_bytes(words: Vec<u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl Program {
    /// # Safety
    ///
    /// As for [`Pipeline::new`].
    pub(crate) unsafe fn new(
        setup: &Arc<Queue>,
        kernel: &VerifiedKernel,
        cached: &[u8],
    ) -> Result<Self> {
        let context = &setup.context;
        // SAFETY: the caller vouches for the cache.
        let usual = unsafe { Pipeline::new(context, kernel, &context.description.target, cached) }?;
        Ok(Self {
            setup: Arc::clone(setup),
            kernel: kernel.clone(),
            usual,
            with_descriptors: OnceLock::new(),
        })
    }

    fn pipeline(&self, ranges: &[Arc<Range>]) -> Result<&Arc<Pipeline>> {
        if self.usual.set_layout.is_some() || ranges.iter().all(|range| range.address.is_some()) {
            return Ok(&self.usual);
        } else if let Some(pipeline) = self.with_descriptors.get() {
            return Ok(pipeline);
        }
        let mut target = self.setup.context.description.target;
        target.addresses = false;
        // SAFETY: there is no cache.
        let pipeline = unsafe { Pipeline::new(&self.setup.context, &self.kernel, &target, &[]) }?;
        Ok(self.with_descriptors.get_or_init(|| pipeline))
    }

    /// A set that has these ranges from binding `first` on.
    fn descriptors(
        &self,
        layout: vk::DescriptorSetLayout,
        first: u32,
        ranges: &[Arc<Range>],
    ) -> Result<(vk::DescriptorSet, Owned<vk::DescriptorPool>)> {
        let (context, ty) = (&self.setup.context, vk::DescriptorType::STORAGE_BUFFER);
        let limits = &context.description.limits;
        let described = ranges.iter().map(|range| {
            // Only a range that has an address may start where a descriptor cannot.
            let (most, step) = (limits.max_storage_buffer_range, limits.min_storage_buffer_offset_alignment);
            if range.len > most.into() || range.start % step != 0 {
                let Range { len, start, .. } = **range;
                let problem = format!("has {len} bytes at {start}, but a descriptor spans {most} at a multiple of {step}");
                let fix = "give every buffer of the call a device address, or wrap smaller ranges";
                return Err(Error::new(ErrorKind::LimitExceeded, "buffer", problem, fix));
            }
            Ok([vk::DescriptorBufferInfo { buffer: range.buffer, offset: range.start, range: range.len }])
        });
        let described: Vec<_> = described.collect::<Result<_>>()?;
        let sizes = [vk::DescriptorPoolSize { ty, descriptor_count: first + ranges.len() as u32 }];
        let (device, action, layouts) = (context.device(), "binding buffers", [layout]);
        // SAFETY: the pool has room for the layout, whose bindings get these checked ranges.
        // Commands hold the pool until they are done.
        unsafe {
            let pool = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&pool, None).doing(action)?;
            let pool = context.own(pool, ash::Device::destroy_descriptor_pool);
            let request = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool.raw)
                .set_layouts(&layouts);
            let set = device.allocate_descriptor_sets(&request).doing(action)?[0];
            let writes = (first..).zip(&described).map(|(binding, buffer)| {
                vk::WriteDescriptorSet::default()
                    .dst_set(set)
                    .dst_binding(binding)
                    .descriptor_type(ty)
                    .buffer_info(buffer)
            });
            device.update_descriptor_sets(&writes.collect::<Vec<_>>(), &[]);
            Ok((set, pool))
        }
    }
}

impl driver::Program for Program {
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn driver::Binding>> {
        let buffers = args.iter().flat_map(|arg| match arg {
            Argument::Buffers(list) => &list[..],
            Argument::Scalar(_) => &[],
        });
        let mut ranges: Vec<_> = buffers.map(|&memory| Arc::clone(range(memory))).collect();
        let pipeline = Arc::clone(self.pipeline(&ranges)?);
        let shader = &pipeline.shader;
        let [mut pushed, mut table] =
            [shader.pushed_words, shader.table_words].map(|len| vec![0; len as usize]);
        for (slot, arg) in shader.slots.iter().zip(args) {
            let words = match *slot {
                Slot::Pushed(at) => &mut pushed[at as usize..],
                Slot::Table(at) => &mut table[at as usize..],
                Slot::Binding(_) => continue,
                _ => unreachable!("restride-codegen is released with this crate"),
            };
            match arg {
                &Argument::Scalar(bits) => words[0] = bits,
                Argument::Buffers(list) => (words.iter_mut().zip(*list))
                    .for_each(|(word, &memory)| *word = range(memory).address.unwrap_or(0)),
            }
        }
        if !table.is_empty() {
            ranges.insert(0, self.setup.upload(&to_bytes(table))?);
            if let (None, Some(address)) = (&pipeline.set_layout, ranges[0].address) {
                pushed[0] = address;
            }
        }
        let first = u32::from(shader.table_words == 0);
        let set =
            pipeline.set_layout.as_ref().map(|layout| self.descriptors(layout.raw, first, &ranges));
        let (set, pushed) = (set.transpose()?, to_bytes(pushed));
        let call = Call { pipeline, groups: groups as u32, pushed, set, _ranges: ranges };
        Ok(Box::new(Binding(Arc::new(call))))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        self.usual.cached()
    }
}
