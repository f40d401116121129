//! Transposes part of the program's own OpenCL buffer, on its context and between its events.

use anyhow::{Context as _, Result, ensure};
use restride::DataType::F32;
use restride::opencl::opencl3::command_queue::CommandQueue;
use restride::opencl::opencl3::context::Context;
use restride::opencl::opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use restride::opencl::opencl3::memory::{self, CL_MEM_READ_WRITE, ClMem};
use restride::opencl::opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};
use restride::{Buffer, Engine, MemoryDesc, Reorder, Stream, opencl};

fn main() -> Result<()> {
    let device = *get_all_devices(CL_DEVICE_TYPE_ALL)?.first().context("there is no device")?;
    let context = Context::from_device(&Device::new(device))?;
    #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
    let [transfers, computes] = [(); 2].map(|()| CommandQueue::create_default(&context, 0));
    let (transfers, computes) = (transfers?, computes?);
    let (values, mut result) = ([0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [0f32; 6]);
    let (rows, columns) =
        (MemoryDesc::new(&[2, 3], F32, "ab")?, MemoryDesc::new(&[2, 3], F32, "ba")?);

    // SAFETY: the objects and the host's arrays outlive the work, the two wrapped ranges are apart,
    // and the events order the transfers around the reorder.
    unsafe {
        let mut arena =
            memory::Buffer::<f32>::create(&context, CL_MEM_READ_WRITE, 13, std::ptr::null_mut())?;
        let runtime = opencl::adopt(context.get(), device, opencl::Allocator::Buffers)?;
        let engine = Engine::from_runtime(runtime.clone());
        let queue = opencl::adopt_queue(&runtime, computes.get())?;
        let src = Buffer::from_runtime(&engine, opencl::wrap(&runtime, arena.get(), 4, 24)?)?;
        let mut dst = Buffer::from_runtime(&engine, opencl::wrap(&runtime, arena.get(), 28, 24)?)?;
        let reorder = Reorder::builder(&rows, &columns).build(&engine)?;

        let written =
            transfers.enqueue_write_buffer(&mut arena, CL_NON_BLOCKING, 0, &values, &[])?;
        transfers.flush()?;
        opencl::wait_for(&queue, written.get())?;
        reorder.bind(&src, &mut dst).run(&Stream::from_runtime(&engine, queue.clone())?)?;
        let done = opencl::signal(&queue)?;
        transfers.enqueue_read_buffer(&arena, CL_BLOCKING, 28, &mut result, &[done.get()])?;
    }
    ensure!(result == [1.0, 4.0, 2.0, 5.0, 3.0, 6.0], "{result:?}");
    println!("{result:?}");
    Ok(())
}
