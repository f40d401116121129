//! The caller's own memory and events, and what happens when a driver or its memory is missing.

use restride::DataType::{F16, F32, U8};
use restride::vulkan::ash::vk;
use restride::{Buffer, Engine, ErrorKind, Reorder, Result, cuda, opencl, vulkan, ze};
use restride_bench::{Rng, random_problem};
use restride_tests::{engines, has_driver, has_f64, numbers, run, runtime, share};

use crate::{desc, in_child};

fn drivers() -> impl Iterator<Item = Engine> {
    engines().into_iter().filter(has_driver)
}

/// Part of a buffer, by way of its native handle. On Vulkan it has an address only if `addressed`.
fn wrap(whole: &Buffer, offset: usize, len: usize, addressed: bool) -> Result<Buffer> {
    let (own, offset, len) = (whole.runtime().unwrap(), offset as u64, len as u64);
    let engine = own.engine();
    // SAFETY: each test keeps the whole buffer, and waits between its uses of the two.
    let wrapped = unsafe {
        if let Ok(address) = cuda::address(own) {
            cuda::wrap(engine, address + offset, len)
        } else if let Ok(address) = ze::address(own) {
            ze::wrap(engine, address.byte_add(offset as usize), len)
        } else if let Ok((buffer, _)) = opencl::buffer_object(own) {
            opencl::wrap(engine, buffer, offset, len)
        } else {
            let mut usage = vk::BufferUsageFlags::STORAGE_BUFFER;
            if addressed {
                usage |= vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
            }
            vulkan::wrap(engine, vulkan::buffer_object(own)?.0, usage, offset, len)
        }
    };
    Buffer::from_runtime(whole.engine(), wrapped?)
}

#[test]
fn wrapped_memory_works_at_any_element_and_its_neighbours_stay() -> Result<()> {
    for engine in drivers() {
        let (stream, mut rng) = (engine.stream()?, Rng::new(5));
        let problems = (500..).map(|seed| random_problem(seed, 20_000));
        let plain = problems.filter(|problem| problem.parameters().unwrap().is_empty());
        let runnable = plain.filter(|problem| {
            has_f64(&engine)
                || restride_tests::unless_declined(problem.create(&engine, None)).unwrap().is_some()
        });
        for (at, problem) in share(&engine, runnable.take(12).enumerate()) {
            let mut place = |desc: &restride::MemoryDesc, fill: Option<u8>| {
                let size = desc.data_type().bits().div_ceil(8) as usize;
                let (offset, len) = (rng.below(70) * size, desc.byte_range().end);
                let bytes: Vec<u8> =
                    (0..offset + len + 64).map(|_| fill.unwrap_or(rng.bits() as u8)).collect();
                let whole = stream.upload_slice(&bytes).unwrap();
                (wrap(&whole, offset, len, at % 3 > 0).unwrap(), whole, offset..offset + len, bytes)
            };
            let srcs: Vec<_> = problem.srcs.iter().map(|src| place(src, None)).collect();
            let mut dsts: Vec<_> = problem.dsts.iter().map(|dst| place(dst, Some(0xff))).collect();
            let inputs = srcs.iter().map(|src| &src.0);
            let outputs = dsts.iter_mut().map(|dst| &mut dst.0);
            problem.create(&engine, None)?.bind(inputs, outputs).run(&stream)?;

            let contents: Vec<&[u8]> = srcs.iter().map(|src| &src.3[src.2.clone()]).collect();
            for ((wrapped, whole, range, mut bytes), result) in
                dsts.into_iter().zip(run(&engine, &problem, &contents)?)
            {
                bytes[range].copy_from_slice(&result);
                assert!(stream.read::<u8>(&whole)? == bytes, "{engine:?} {problem:?}");
                assert!(stream.read::<u8>(&wrapped)? == result, "{engine:?} {problem:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn memory_that_is_wrapped_inside_an_element_is_refused() -> Result<()> {
    for engine in drivers() {
        let (stream, src, dst) = (engine.stream()?, desc(&[8], F32, "a"), desc(&[8], F16, "a"));
        let (whole, mut halves) = (stream.upload_slice(&numbers(F32, 0..9))?, engine.alloc(&dst)?);
        let reorder = Reorder::builder(&src, &dst).build(&engine)?;
        let error =
            reorder.bind(&wrap(&whole, 2, 32, true)?, &mut halves).run(&stream).unwrap_err();
        assert!(
            error.to_string().contains("src: starts 2 bytes into an element of f32"),
            "{error}"
        );
        reorder.bind(&wrap(&whole, 4, 32, true)?, &mut halves).run(&stream)?;
        assert_eq!(stream.read::<u8>(&halves)?, numbers(F16, 1..9));
    }
    Ok(())
}

#[test]
fn a_vulkan_stream_waits_for_and_signals_the_callers_semaphore() -> Result<()> {
    for engine in drivers() {
        let Ok(vulkan::Handles { device, .. }) = vulkan::handles(engine.runtime().unwrap()) else {
            continue;
        };
        let (stream, flat) = (engine.stream()?, desc(&[3], U8, "a"));
        let (src, mut dst) = (stream.upload_slice(&[1u8, 2, 3])?, engine.alloc(&flat)?);
        let bound =
            Reorder::builder(&flat, &flat).build(&engine)?.bind(&src, &mut dst).prepare()?;
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: the semaphore counts up, and is destroyed when the queue has passed it.
        unsafe {
            let semaphore = device
                .create_semaphore(
                    &vk::SemaphoreCreateInfo::default().push_next(&mut timeline),
                    None,
                )
                .unwrap();
            let semaphores = [semaphore];
            let done = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&[2]);
            vulkan::wait_for(stream.runtime().unwrap(), semaphore, Some(1))?;
            bound.run(&stream)?;
            vulkan::signal(stream.runtime().unwrap(), semaphore, Some(2))?;
            assert_eq!(device.wait_semaphores(&done, 50_000_000), Err(vk::Result::TIMEOUT));
            device
                .signal_semaphore(&vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(1))
                .unwrap();
            assert_eq!(device.wait_semaphores(&done, u64::MAX), Ok(()));
            assert_eq!(stream.read::<u8>(&dst)?, [1, 2, 3]);
            device.destroy_semaphore(semaphore, None);
        }
    }
    Ok(())
}

#[test]
fn a_vulkan_read_that_is_held_back_holds_up_no_other_thread() -> Result<()> {
    for engine in drivers() {
        let Ok(vulkan::Handles { device, .. }) = vulkan::handles(engine.runtime().unwrap()) else {
            continue;
        };
        let (stream, other) = (engine.stream()?, engine.stream()?);
        let (src, mut dst) = (stream.upload_slice(&[1u8, 2, 3])?, engine.alloc_bytes(3)?);
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let request = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        // SAFETY: the semaphore counts up, and is destroyed when the queue has passed it.
        unsafe {
            let semaphore = device.create_semaphore(&request, None).unwrap();
            vulkan::wait_for(stream.runtime().unwrap(), semaphore, Some(1))?;
            let (copied, watch) = std::sync::mpsc::channel();
            std::thread::scope(|scope| {
                let reader = scope.spawn(|| stream.read::<u8>(&src));
                std::thread::sleep(std::time::Duration::from_millis(50));
                scope.spawn(|| {
                    copied.send(
                        [&other, &stream].map(|x| x.copy((&src, 0), (&mut dst, 0), 3).is_ok()),
                    )
                });
                let outcome = watch.recv_timeout(std::time::Duration::from_secs(20));
                let signal = vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(1);
                device.signal_semaphore(&signal).unwrap();
                assert_eq!(
                    (outcome, reader.join().unwrap().unwrap()),
                    (Ok([true; 2]), vec![1, 2, 3])
                );
            });
            vulkan::signal(stream.runtime().unwrap(), semaphore, Some(2))?;
            stream.wait()?;
            assert_eq!(device.get_semaphore_counter_value(semaphore), Ok(2));
            device.destroy_semaphore(semaphore, None);
        }
    }
    Ok(())
}

#[test]
fn a_threads_default_cuda_stream_serves_no_other_thread() -> Result<()> {
    for engine in drivers().filter(|engine| engine.device().engine_name().starts_with("cuda")) {
        // SAFETY: this handle is always valid.
        let own = unsafe { restride::cuda::adopt_stream(engine.runtime().unwrap(), 2 as _) }?;
        own.wait()?;
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| own.wait()).join().unwrap());
        assert_eq!(elsewhere.unwrap_err().kind(), restride::ErrorKind::InvalidArgument);
    }
    Ok(())
}

#[test]
fn a_cuda_stream_waits_for_and_signals_the_callers_event() -> Result<()> {
    for engine in drivers().filter(|engine| engine.device().engine_name().starts_with("cuda")) {
        let event = cudarc::driver::CudaContext::new(0).unwrap().new_event(None).unwrap();
        let (first, second, flat) = (engine.stream()?, engine.stream()?, desc(&[1 << 28], U8, "a"));
        let (src, mut dst, mut last) =
            (first.upload_slice(&vec![7u8; 1 << 28])?, engine.alloc(&flat)?, [0u8]);
        // Only the event orders the second stream, since it reads through a wrapping.
        let end = wrap(&dst, (1 << 28) - 1, 1, true)?;
        let busy = Reorder::builder(&flat, &flat)
            .build(&engine)?
            .bind(&src, &mut engine.alloc(&flat)?)
            .prepare()?;
        (0..50).try_for_each(|_| busy.run(&first))?;
        first.copy((&src, 0), (&mut dst, 0), 1 << 28)?;
        // SAFETY: the event is alive.
        unsafe {
            cuda::signal(first.runtime().unwrap(), event.cu_event().cast())?;
            cuda::wait_for(second.runtime().unwrap(), event.cu_event().cast())?;
        }
        second.read_into(&end, 0, &mut last)?;
        assert_eq!(last, [7]);
    }
    Ok(())
}

/// Runs `body` in a second process, whose CUDA driver is that of `strict_cuda.c`.
#[cfg(target_os = "linux")]
pub(crate) fn with_strict_cuda(body: impl FnOnce() -> restride::Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["strict.c", "libcuda.so.1"].map(|name| folder.path().join(name));
    std::fs::write(&source, include_str!("strict_cuda.c")).unwrap();
    let mut cc = std::process::Command::new("cc");
    let built = cc.args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
    assert!(built.expect("Rust links with `cc` on Linux, so there is one").success());
    // A toolkit's stub has this name, and must not be taken for the driver.
    let mut stub = std::process::Command::new("cc");
    stub.args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(folder.path().join("libcuda.so"));
    assert!(stub.status().unwrap().success());
    in_child(&[("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], || body().unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn cuda_waits_before_it_frees_or_unloads_but_spoils_no_capture() {
    use std::ffi::c_void;

    use restride::xpu::Signature;

    // SAFETY: this driver runs nothing, `waits` is its own function, and the caller's stream is
    // destroyed after the one that adopts it.
    let body = || unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        let waits = *driver.get::<extern "C" fn() -> i32>("waits").unwrap();
        let waits_in_dropping = |object: Box<dyn Send>| {
            let before = waits();
            drop(object);
            waits() - before
        };
        let engine = cuda::open(0)?;
        let (stream, dst, src, unused) =
            (engine.stream()?, engine.alloc(8)?, engine.alloc(8)?, engine.alloc(8)?);
        stream.copy(&src, 0, &dst, 0, 8)?;
        assert_eq!([src, unused].map(|buffer| waits_in_dropping(Box::new(buffer))), [1, 0]);
        let kernel = engine.kernels_from_binary(&[0], &[Signature::new("k", &[], 1)])?.remove(0);
        stream.launch(&kernel.bind(1, Vec::new())?)?;
        assert_eq!(waits_in_dropping(Box::new(kernel)), 1);

        let (mut own, src, unused) =
            (std::ptr::null_mut::<c_void>(), engine.alloc(8)?, engine.alloc(8)?);
        let call = |name: &str, argument: *mut c_void| {
            assert_eq!(driver.get::<extern "C" fn(*mut c_void) -> i32>(name).unwrap()(argument), 0);
        };
        call("cuStreamCreate", (&raw mut own).cast());
        let adopted = cuda::adopt_stream(&engine, own)?;
        adopted.copy(&src, 0, &dst, 0, 8)?;
        call("cuStreamBeginCapture_v2", own);
        assert_eq!(waits_in_dropping(Box::new(unused)), 0);
        drop(adopted);
        call("cuStreamDestroy_v2", own);
        assert_eq!(waits_in_dropping(Box::new(src)), 0);
        Ok::<_, restride::Error>(())
    };
    with_strict_cuda(body);
}

#[test]
fn the_vulkan_validation_layer_checks_calls_and_hazards() {
    if runtime("VK_INSTANCE_LAYERS").is_none() {
        return;
    }
    let report = in_child(&[(crate::PLANTED, "1")], || {
        let engine = vulkan::open(0).unwrap();
        let (handles, own) = (vulkan::handles(&engine).unwrap(), engine.alloc(64).unwrap());
        let (device, buffer) = (&handles.device, vulkan::buffer_object(&own).unwrap().0);
        // SAFETY: the faulty commands are only recorded, and never run.
        unsafe {
            let pool = device.create_command_pool(&Default::default(), None).unwrap();
            let one =
                vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            let commands = device.allocate_command_buffers(&one).unwrap()[0];
            device.begin_command_buffer(commands, &Default::default()).unwrap();
            [0, 0, 128]
                .into_iter()
                .for_each(|offset| device.cmd_fill_buffer(commands, buffer, offset, 4, 0));
            device.destroy_command_pool(pool, None);
        }
    });
    for message in ["VUID-vkCmdFillBuffer-dstOffset", "SYNC-HAZARD-WRITE-AFTER-WRITE"] {
        assert!(report.as_ref().is_none_or(|report| report.contains(message)), "{report:?}");
    }
}

#[test]
fn a_missing_driver_says_what_to_install() {
    let hidden =
        [("VK_DRIVER_FILES", "none"), ("VK_ICD_FILENAMES", "none"), ("CUDA_VISIBLE_DEVICES", "")];
    in_child(&hidden, || {
        for name in ["vulkan", "cuda"] {
            let error = Engine::open(name).unwrap_err();
            assert!(
                error.kind() == ErrorKind::EngineUnavailable && error.fix().contains("install"),
                "{error}"
            );
        }
        assert!(restride::devices().iter().all(|device| !device.engine_name().starts_with(['v'])
            && !device.engine_name().starts_with("cuda")));
    });
}

#[test]
fn a_device_without_64_bit_integers_is_refused() {
    if drivers().any(|engine| vulkan::handles(engine.runtime().unwrap()).is_ok()) {
        let error = vulkan::open_with(0, Some(Default::default()), None).unwrap_err();
        assert!(error.problem().contains("without shaderInt64"), "{error}");
    }
}

#[test]
fn an_empty_source_never_reaches_a_driver_as_such() {
    for engine in drivers() {
        let runtime = engine.runtime().unwrap();
        let kernel = [restride::xpu::Signature::new("k", &[], 1)];
        let error = runtime.kernels_from_source("", &Default::default(), &kernel).unwrap_err();
        assert_eq!((error.kind(), error.argument()), (ErrorKind::InvalidArgument, "source"));
        if let Ok(opencl::Handles { context, .. }) = opencl::handles(runtime) {
            // A driver would read past the end of this one, and into the fault.
            let [empty, blank] =
                [&"#error"[..0], " "].map(|x| opencl::query::try_build(context, x));
            assert_eq!(empty, blank);
        }
    }
}

#[test]
fn a_source_without_kernels_is_an_error() {
    for engine in drivers() {
        let (runtime, none) = (engine.runtime().unwrap(), Default::default());
        let kernel = [restride::xpu::Signature::new("k", &[], 1)];
        for source in [" ", "// k", "int k(void) { return 1; }"] {
            assert!(runtime.kernels_from_source(source, &none, &kernel).is_err(), "{source}");
        }
    }
}

#[test]
fn opencl_refuses_usm_on_a_device_without_the_extension() {
    for engine in drivers().filter(|engine| engine.device().engine_name() == "opencl:0") {
        // Its platform has the functions all the same.
        let mut claims = engine.runtime().unwrap().info().clone();
        claims.extensions.retain(|name| name != "cl_intel_unified_shared_memory");
        let opened = opencl::open_with(0, opencl::Allocator::Usm, Some(&claims.cache_blob()));
        assert_eq!(opened.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn a_buffer_past_the_limit_is_refused_with_both_sizes() {
    for engine in drivers() {
        let limit = engine.device().max_buffer_bytes().unwrap();
        let error = engine.alloc_bytes(limit as usize + 1).unwrap_err();
        let has = |size: u64| error.problem().contains(&size.to_string());
        assert!(error.kind() == ErrorKind::OutOfMemory && has(limit) && has(limit + 1), "{error}");
    }
}

#[test]
#[ignore = "it takes all of a device's memory, so it runs alone"]
fn an_engine_survives_running_out_of_memory() -> Result<()> {
    // A software device has the host's memory, which overcommits.
    for engine in drivers().filter(|engine| engine.device().is_gpu()) {
        let flat = desc(&[3], U8, "a");
        let (copy, stream) = (Reorder::builder(&flat, &flat).build(&engine)?, engine.stream()?);
        let size = engine.device().max_buffer_bytes().unwrap().min(1 << 30) as usize;
        let mut held = Vec::new();
        let error = loop {
            match engine.alloc_bytes(size) {
                Ok(buffer) => held.push(buffer),
                Err(error) => break error,
            }
        };
        assert!(error.kind() == ErrorKind::OutOfMemory && !held.is_empty(), "{error}");
        drop(held);
        let mut dst = engine.alloc_bytes(size)?;
        copy.bind(&[1u8, 2, 3], &mut dst).run(&stream)?;
        let mut first = [0u8; 4];
        stream.read_into(&dst, 0, &mut first)?;
        assert_eq!(first, [1, 2, 3, 0]);
    }
    Ok(())
}
