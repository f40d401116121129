//! An empty kernel, launched through each driver's own calls.

use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::{CudaContext, result};
use restride::opencl::opencl3::command_queue::CommandQueue;
use restride::opencl::opencl3::kernel::Kernel;
use restride::opencl::opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use restride::opencl::opencl3::program::Program;
use restride::vulkan::ash::vk;
use restride::{Stream, opencl, vulkan};
use restride_ir::{Builder, VerifiedKernel};
use restride_xpu::Engine;

const NAME: &str = "a bare launch";

pub(crate) fn report(stream: &Stream) -> Result<()> {
    let engine = stream.engine().runtime().context("the CPU launches nothing")?;
    let kernel = restride_ir::compile(Builder::new("empty", 32, 1).finish(), Default::default())?;
    let own = engine.stream()?;
    // SAFETY: the kernel takes and touches nothing.
    let launch = unsafe { engine.kernel(&kernel)?.bind(1, Vec::new()) }?;
    crate::report("an empty kernel on a stream", || Ok(own.launch(&launch)?), || Ok(own.wait()?))?;
    match stream.engine().device().engine_name() {
        "cuda:0" => on_cuda(&kernel),
        name if name.starts_with("opencl") => on_opencl(engine),
        name if name.starts_with("vulkan") => on_vulkan(engine, &kernel),
        name => bail!("there is no bare launch for {name}"),
    }
}

fn on_cuda(kernel: &VerifiedKernel) -> Result<()> {
    let (text, name) = (restride_codegen::ptx(kernel)? + "\0", kernel.entry_point());
    // Another thread has the context, so that restride's calls later find none.
    let measure = move || {
        let stream = CudaContext::new(0)?.new_stream()?;
        // SAFETY: the text is PTX and ends in a NUL, and the kernel takes and touches nothing.
        unsafe {
            let module = result::module::load_data(text.as_ptr().cast())?;
            let function = result::module::get_function(module, std::ffi::CString::new(name)?)?;
            let raw = stream.cu_stream();
            let launch =
                || Ok(result::launch_kernel(function, (1, 1, 1), (32, 1, 1), 0, raw, &mut [])?);
            crate::report(NAME, launch, || Ok(stream.synchronize()?))
        }
    };
    std::thread::spawn(measure).join().ok().context("the thread panicked")?
}

/// The driver spends time on each buffer of a launch, so a second kernel takes as many as a concat.
fn on_opencl(engine: &Engine) -> Result<()> {
    const SOURCE: &str =
        "kernel void none() {} kernel void three(global int* a, global int* b, global int* c) {}";
    let context = opencl::handles(engine)?.context;
    let program =
        Program::create_and_build_from_source(context, SOURCE, "").map_err(anyhow::Error::msg)?;
    let queue = CommandQueue::create_default(context, 0)?;
    let driver = cl3::load_library().as_ref().ok().context("there is no OpenCL")?;
    for (name, entry, count) in [(NAME, "none", 0), ("a bare launch with 3 buffers", "three", 3)] {
        let (kernel, mut buffers) = (Kernel::create(&program, entry)?, Vec::new());
        for index in 0..count {
            // SAFETY: there is no host pointer, and the kernel takes this buffer and leaves it alone.
            unsafe {
                let buffer = Buffer::<i32>::create(context, CL_MEM_READ_WRITE, 64, null_mut())?;
                kernel.set_arg(index, &buffer.get())?;
                buffers.push(buffer);
            }
        }
        let launch = || {
            let (queue, kernel, no_event) = (queue.get(), kernel.get(), null_mut());
            let status = driver.clEnqueueNDRangeKernel(
                queue,
                kernel,
                1,
                null(),
                &32,
                &32,
                0,
                null(),
                no_event,
            );
            ensure!(status == Some(0), "the launch gave {status:?}");
            Ok(())
        };
        crate::report(name, launch, || Ok(queue.finish()?))?;
    }
    Ok(())
}

/// A launch is a dispatch behind a barrier, and a whole batch is one submission.
fn on_vulkan(engine: &Engine, kernel: &VerifiedKernel) -> Result<()> {
    let vulkan::Handles { device, queue, queue_family, .. } = vulkan::handles(engine)?;
    let words = restride_codegen::spirv_vulkan(kernel, &vulkan::target(engine)?)?.words;
    // SAFETY: the shader takes and touches nothing, the engine is idle, and so is the queue when
    // the objects are reused or destroyed.
    unsafe {
        let module = device
            .create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None)?;
        let layout = device.create_pipeline_layout(&Default::default(), None)?;
        let stage =
            vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let request = vk::ComputePipelineCreateInfo::default().layout(layout);
        let request = [request.stage(stage.module(module).name(c"main"))];
        let pipeline = device
            .create_compute_pipelines(Default::default(), &request, None)
            .map_err(|error| error.1)?[0];
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(*queue_family);
        let pool = device.create_command_pool(&pool, None)?;
        let one =
            vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        let commands = device.allocate_command_buffers(&one)?;
        let begin = || device.begin_command_buffer(commands[0], &Default::default());
        let written = [vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::SHADER_WRITE)
            .dst_access_mask(vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE)];
        let launch = || {
            let compute = vk::PipelineStageFlags::COMPUTE_SHADER;
            device.cmd_pipeline_barrier(
                commands[0],
                compute,
                compute,
                Default::default(),
                &written,
                &[],
                &[],
            );
            device.cmd_bind_pipeline(commands[0], vk::PipelineBindPoint::COMPUTE, pipeline);
            device.cmd_dispatch(commands[0], 1, 1, 1);
            Ok(())
        };
        let wait = || {
            device.end_command_buffer(commands[0])?;
            device.queue_submit(
                *queue,
                &[vk::SubmitInfo::default().command_buffers(&commands)],
                Default::default(),
            )?;
            device.queue_wait_idle(*queue)?;
            device.reset_command_pool(pool, Default::default())?;
            Ok(begin()?)
        };
        begin()?;
        crate::report(NAME, launch, wait)?;
        device.destroy_command_pool(pool, None);
        device.destroy_pipeline(pipeline, None);
        device.destroy_pipeline_layout(layout, None);
        device.destroy_shader_module(module, None);
    }
    Ok(())
}
