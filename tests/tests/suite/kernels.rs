//! Kernels from other places than the IR, and the runtimes' own services.

use std::time::Duration;

use restride::DataType::{S32, U8};
use restride::{Concat, ErrorKind, Result};
use restride_ir::{Param, Type};
use restride_ocl::opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use restride_ocl::opencl3::{context::Context, kernel, program::Program};
use restride_ocl::{Allocator, query};
use restride_tests::{conformance, engines, numbers};
use restride_xpu::{
    Arg, DeviceInfo, Engine, Generator, Kernel, KernelContext, MemoryKind, Signature,
};

use crate::desc;

const SOURCE: &str = "
    __kernel void add(__global int *x, int y) { x[get_global_id(0)] += y + BIAS; }
    __kernel void negate(__global int *x) { x[get_global_id(0)] *= -1; }";

fn signatures(scalar: Type) -> [Signature; 2] {
    let params =
        [Param::Buffers { count: 1, writable: true }, Param::Scalar { ty: scalar, range: None }];
    [Signature::new("add", &params, 2), Signature::new("negate", &params[..1], 2)]
}

/// The engines that take OpenCL C.
fn drivers() -> Vec<Engine> {
    engines()
        .iter()
        .filter_map(|engine| engine.runtime().cloned())
        .filter(|engine| {
            restride_ocl::handles(engine).is_ok() || restride_ze::handles(engine).is_ok()
        })
        .collect()
}

fn opencl() -> Option<Engine> {
    drivers().into_iter().find(|engine| restride_ocl::handles(engine).is_ok())
}

fn from_source(engine: &Engine, scalar: Type) -> Result<Vec<Kernel>> {
    engine.kernels_from_source(
        SOURCE,
        &KernelContext::default().define("BIAS", 100).option("-cl-mad-enable"),
        &signatures(scalar),
    )
}

/// Adds 5 to the numbers 0 to 3 with the first kernel, and negates them with the second if there is one.
fn apply(engine: &Engine, kind: MemoryKind, kernels: &[Kernel]) -> Result<Vec<u8>> {
    let (stream, buffer, mut bytes) =
        (engine.stream()?, engine.alloc_in(kind, 16)?, numbers(S32, 0..4));
    stream.write(&buffer, 0, &bytes)?;
    for (kernel, count) in kernels.iter().zip([2, 1]) {
        // SAFETY: each of the 4 threads changes its own number.
        stream.launch(&unsafe {
            kernel.bind(2, [Arg::Buffers(vec![buffer.clone()]), Arg::Scalar(5)][..count].to_vec())
        }?)?;
    }
    stream.read(&buffer, 0, &mut bytes).map(|()| bytes)
}

struct Recorded(Vec<u8>);

// SAFETY: it is only given the binary that its engine made of `SOURCE`.
unsafe impl Generator for Recorded {
    fn generate(&self, _: &DeviceInfo) -> Result<(Vec<u8>, Signature)> {
        Ok((self.0.clone(), signatures(Type::I32)[0].clone()))
    }
}

#[test]
fn kernels_come_from_source_binaries_and_generators() -> Result<()> {
    for engine in drivers() {
        let (built, expected) =
            (from_source(&engine, Type::I32)?, numbers(S32, [-105, -106, -107, -108]));
        assert_eq!(apply(&engine, MemoryKind::Device, &built)?, expected);
        // SAFETY: the engine just made this binary.
        let loaded =
            unsafe { engine.kernels_from_binary(&built[1].binary()?, &signatures(Type::I32)) }?;
        assert_eq!(apply(&engine, MemoryKind::Host, &loaded)?, expected);
        let generated = engine.kernel_from_generator(&Recorded(built[0].binary()?))?;
        assert_eq!(apply(&engine, MemoryKind::Device, &[generated])?, numbers(S32, 105..109));
    }
    Ok(())
}

#[test]
fn kernels_from_source_come_back_from_one_blob_by_name() -> Result<()> {
    for engine in drivers() {
        let built = from_source(&engine, Type::I32)?;
        let blob = engine.save_kernels(&built)?;
        assert!(blob.len() < 2 * built[0].binary()?.len(), "they share one binary");
        // SAFETY: the blob is this engine's, or fails its checks.
        let load =
            |blob: &[u8], names: &[&str]| unsafe { engine.kernels_from_cache_blob(blob, names) };
        let mut loaded = load(&blob, &["negate", "add"])?;
        loaded.reverse();
        let expected = numbers(S32, [-105, -106, -107, -108]);
        assert_eq!(apply(&engine, MemoryKind::Device, &loaded)?, expected);
        assert!(built.iter().chain(&loaded).all(|kernel| kernel.source() == Some(SOURCE)));

        let unknown = load(&blob, &["add", "subtract"]).unwrap_err();
        assert!(unknown.kind() == ErrorKind::InvalidBlob && unknown.problem().contains("subtract"));
        for other in [&blob[1..], &engine.info().cache_blob()] {
            assert_eq!(load(other, &["add"]).unwrap_err().kind(), ErrorKind::InvalidBlob);
        }
        let twice = engine.save_kernels(&[built[0].clone(), loaded[0].clone()]).unwrap_err();
        assert_eq!(twice.kind(), ErrorKind::InvalidArgument);

        // SAFETY: the engine just made this binary.
        let bare =
            unsafe { engine.kernels_from_binary(&built[0].binary()?, &signatures(Type::I32)) }?;
        let blob = engine.save_kernels(&[bare[0].clone().with_source("kept"), bare[1].clone()])?;
        let loaded = load(&blob, &["add", "negate"])?;
        assert_eq!([loaded[0].source(), loaded[1].source()], [Some("kept"), None]);
    }
    Ok(())
}

#[test]
fn a_failed_build_says_why() {
    for engine in drivers() {
        let build = |context: KernelContext, signatures: &[Signature]| {
            engine.kernels_from_source(SOURCE, &context, signatures).unwrap_err()
        };
        let undefined = build(KernelContext::default(), &signatures(Type::I32));
        assert!(
            undefined.kind() == ErrorKind::Device && undefined.problem().contains("BIAS"),
            "{undefined}"
        );
        let named = |name| build(KernelContext::default().file_name(name), &signatures(Type::I32));
        let log = named("my own.cl");
        // NVIDIA's log and Rusticl's each have their own name for any source.
        let places = ["my own.cl:2", "<kernel>:", "input.cl:"];
        assert!(places.iter().any(|place| log.problem().contains(place)), "{log}");
        assert_eq!(named("a\"\n#include \"b").kind(), ErrorKind::InvalidArgument);
        let injected =
            build(KernelContext::default().define("BIAS", "1 -I /"), &signatures(Type::I32));
        assert_eq!(injected.kind(), ErrorKind::InvalidArgument);
        let missing =
            build(KernelContext::default().define("BIAS", 1), &[Signature::new("absent", &[], 1)]);
        assert!(missing.to_string().contains("absent"), "{missing}");
    }
}

#[test]
fn events_time_the_work_between_them() -> Result<()> {
    for engine in engines().iter().filter_map(restride::Engine::runtime) {
        let (stream, src, dst) =
            (engine.timed_stream()?, engine.alloc(1 << 26)?, engine.alloc(1 << 26)?);
        let (clock, start) = (std::time::Instant::now(), stream.record()?);
        stream.copy(&src, 0, &dst, 0, 1 << 26)?;
        let end = stream.record()?;
        let elapsed = end.since(&start)?;
        assert_eq!(start.since(&end)?, std::time::Duration::ZERO, "{engine:?}");
        assert_eq!(engine.stream()?.record().unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert!(
            elapsed > Duration::from_micros(10) && elapsed <= clock.elapsed(),
            "{engine:?} {elapsed:?}"
        );
    }
    Ok(())
}

#[test]
fn opencl_tells_argument_types_and_refuses_a_wrong_scalar() -> Result<()> {
    let Some(engine) = opencl() else { return Ok(()) };
    let error = apply(&engine, MemoryKind::Device, &from_source(&engine, Type::F32)?).unwrap_err();
    assert!(
        error.kind() == ErrorKind::TypeMismatch
            && error.problem().contains("Int as argument 1, not f32"),
        "{error}"
    );

    let restride_ocl::Handles { context, device, .. } = restride_ocl::handles(&engine)?;
    let source = "__kernel void k(__global int *a, uchar b, long c, float d) { *a = b + c + d; }";
    assert!(query::try_build(context, source) && !query::try_build(context, SOURCE));
    let program =
        Program::create_and_build_from_source(context, source, "-cl-kernel-arg-info").unwrap();
    let kernel = kernel::Kernel::create(&program, "k").unwrap();
    assert_eq!(
        query::arg_types(&kernel)?,
        [
            None,
            Some(query::ArgType::Uchar),
            Some(query::ArgType::Long),
            Some(query::ArgType::Float)
        ]
    );
    assert_eq!(
        query::program_binary(&kernel, device)?.len(),
        query::program_binary_size(&program, device)?
    );
    assert_eq!(query::kernel_binary(&kernel).is_ok(), engine.info().intel.is_some());
    assert_eq!(query::eu_count(device)?, engine.info().compute_units);
    Ok(())
}

#[test]
fn opencl_works_on_the_callers_context_and_queue() -> Result<()> {
    let Some(device) = opencl().map(|engine| restride_ocl::handles(&engine).unwrap().device) else {
        return Ok(());
    };
    let context = Context::from_device(&device).unwrap();
    #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
    let [ordered, unordered] = [0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE]
        .map(|properties| CommandQueue::create_default(&context, properties).unwrap());
    // SAFETY: the context and the queues are alive.
    let (runtime, stream) = unsafe {
        let runtime = restride_ocl::adopt(context.get(), device.id(), Allocator::Buffers)?;
        assert!(
            restride_ocl::adopt_queue(&runtime, unordered.get())
                .unwrap_err()
                .problem()
                .contains("out of order")
        );
        (runtime.clone(), restride_ocl::adopt_queue(&runtime, ordered.get())?)
    };
    drop((context, ordered));
    let engine = restride::Engine::from_runtime(runtime);
    let (stream, mut joined) = (restride::Stream::from_runtime(&engine, stream)?, [0u8; 4]);
    Concat::builder(&vec![desc(&[2, 1], U8, "ab"); 2], 1)
        .build(&engine)?
        .bind([&[1u8, 2], &[3, 4]], &mut joined)
        .run(&stream)?;
    assert_eq!(joined, [1, 3, 2, 4]);
    Ok(())
}

#[test]
fn opencl_runs_on_unified_shared_memory() -> Result<()> {
    let Some(plain) = opencl() else { return Ok(()) };
    assert_eq!(plain.alloc_in(MemoryKind::Shared, 4).unwrap_err().kind(), ErrorKind::Unsupported);
    let opened = restride_ocl::open_with(0, Allocator::Usm, None);
    assert_eq!(
        opened.is_ok(),
        plain.info().extensions.iter().any(|name| name == "cl_intel_unified_shared_memory")
    );
    let Ok(engine) = opened else { return Ok(()) };
    let kernels = from_source(&engine, Type::I32)?;
    for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared] {
        assert_eq!(apply(&engine, kind, &kernels[..1])?, numbers(S32, 105..109));
    }
    let (whole, mut bytes) = (engine.upload(&[1, 2, 3, 4])?, [0; 2]);
    // SAFETY: the whole buffer outlives the read.
    let part = unsafe {
        restride_ocl::wrap_usm(&engine, restride_ocl::usm_address(&whole)?.byte_add(1), 2)
    }?;
    engine.stream()?.read(&part, 0, &mut bytes)?;
    assert_eq!(bytes, [2, 3]);
    assert_eq!(
        conformance(&restride::Engine::from_runtime(engine), 40..44, 2000)
            .map(|accepted| accepted["ref:any"]),
        Ok(4)
    );
    Ok(())
}
