//! The Level Zero engine against the real header, loader and layers, on the test driver.

use std::fmt::Write;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use libloading::Library;
use restride::DataType::{F32, S8, U8};
use restride::{Buffer, Concat, Engine, ErrorKind, Reorder, Result, Scale, Stream};
use restride_tests::{conformance, runtime};
use restride_xpu::ir::Param;
use restride_xpu::{Arg, KernelContext, MemoryKind, Signature};
use restride_ze::ffi;

use crate::{desc, in_child};

/// Runs `body` alone in a process with the test driver, and gives the leak checker's table.
pub(crate) fn on_test_driver(
    variables: &[(&str, &str)],
    body: impl FnOnce(&Library) -> Result<()>,
) -> Option<String> {
    let path = runtime("ZE_ENABLE_ALT_DRIVERS")?;
    let table = in_child(variables, || {
        // SAFETY: the test driver has no initializers.
        body(Box::leak(Box::new(unsafe { Library::new(path) }.unwrap()))).unwrap()
    })?;
    assert!(table.contains("Check balance"), "the leak checker is off: {table}");
    Some(table)
}

pub(crate) fn assert_no_leak(table: Option<String>) {
    assert!(table.as_ref().is_none_or(|table| !table.contains("LEAK")), "{table:?}");
}

fn loader() -> ffi::Functions {
    // SAFETY: this is the loader, and it is never unloaded.
    unsafe { ffi::Functions::find(Box::leak(Box::new(Library::new("libze_loader.so.1").unwrap()))) }
        .unwrap()
}

#[test]
fn every_constant_size_and_offset_is_the_headers() {
    let Some(headers) = runtime("RESTRIDE_ZE_HEADERS") else { return };
    let header = std::fs::read_to_string(format!("{headers}/ze_api.h")).unwrap();
    let header =
        header.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n");
    let mut facts: Vec<(String, usize)> =
        ffi::CONSTANTS.iter().map(|&(name, value)| (name.to_owned(), value as usize)).collect();
    for (name, text) in [
        ("ZE_DEVICE_IP_VERSION_EXT_NAME", ffi::ZE_DEVICE_IP_VERSION_EXT_NAME),
        ("ZE_EU_COUNT_EXT_NAME", ffi::ZE_EU_COUNT_EXT_NAME),
        ("ZE_FLOAT_ATOMICS_EXT_NAME", ffi::ZE_FLOAT_ATOMICS_EXT_NAME),
        ("ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME", ffi::ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME),
    ] {
        assert!(header.contains(&format!("#define {name}  {text:?}")), "{name}");
    }
    for &(name, size, fields) in ffi::STRUCTS {
        facts.push((format!("sizeof({name})"), size));
        for &(field, offset, size) in fields {
            let field = field.trim_start_matches("r#");
            facts.extend([
                (format!("offsetof({name}, {field})"), offset),
                (format!("sizeof((({name} *)0)->{field})"), size),
            ]);
        }
    }
    for &(name, sizes) in ffi::FUNCTIONS {
        let params: Vec<&str> = header
            .split(&format!("\n{name}("))
            .nth(1)
            .unwrap()
            .split(')')
            .next()
            .unwrap()
            .split(',')
            .collect();
        assert_eq!(params.len(), sizes.len(), "{name}");
        facts.extend(params.iter().zip(sizes).map(|(param, &size)| {
            (format!("sizeof({})", param.trim().rsplit_once(' ').unwrap().0), size)
        }));
    }
    let holds = |facts: &[(String, usize)]| {
        let mut source = "#include <stddef.h>\n#include <ze_api.h>\n".to_owned();
        facts.iter().for_each(|(fact, value)| {
            writeln!(source, "_Static_assert({fact} == {value}, \"{fact}\");").unwrap()
        });
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source).unwrap();
        let output = Command::new("cc")
            .args(["-fsyntax-only", "-I", &headers])
            .arg(file.path())
            .output()
            .unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    };
    assert_eq!(holds(&facts), Ok(()));
    assert!(holds(&[("ZE_STRUCTURE_TYPE_MODULE_DESC".to_owned(), 0x1d)]).is_err());
}

#[test]
fn the_validation_layer_and_the_leak_checker_are_awake() {
    let table = on_test_driver(&[], |_| {
        let engine = restride_ze::open(0)?;
        let (desc, mut context) =
            (ffi::ze_context_desc_t { stype: 0, ..Default::default() }, null_mut());
        // SAFETY: the driver is live, and the descriptor outlives the call.
        let status = unsafe {
            (loader().zeContextCreate)(restride_ze::handles(&engine)?.driver, &desc, &mut context)
        };
        assert_eq!(status, ffi::ZE_RESULT_ERROR_INVALID_ARGUMENT);
        std::mem::forget(engine.alloc(4)?);
        Ok(())
    });
    assert!(table.is_none_or(|table| table.contains("LEAK = 1")));
}

/// Uses every kind of object, and two streams that depend on each other.
fn whole_life(blob: &[u8]) -> Result<Vec<u8>> {
    let engine = Engine::open("ze")?;
    let (from, to) = (desc(&[2, 3], F32, "ab"), desc(&[2, 3], S8, "ba"));
    let builder = Reorder::builder(&from, &to).dst_scale(Scale::value(0.5));
    let reorder = if blob.is_empty() {
        builder.build(&engine)
    } else {
        // SAFETY: the blob is this primitive's.
        unsafe { builder.build_from_blob(&engine, blob) }
    }?;
    let (first, second, runtime) = (engine.stream()?, engine.stream()?, engine.runtime().unwrap());
    let (src, mut middle) = (
        first.upload(&from, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?,
        Buffer::from_runtime(&engine, runtime.alloc_in(MemoryKind::Host, 6)?)?,
    );
    let mut dst = Buffer::from_runtime(&engine, runtime.alloc_in(MemoryKind::Shared, 6)?)?;
    let timed = runtime.timed_stream()?;
    let start = timed.record()?;
    reorder.bind(&src, &mut middle).run(&first)?;
    drop(src);
    second.copy((&middle, 0), (&mut dst, 0), 6)?;
    drop(middle);
    timed.record()?.since(&start)?;
    assert_eq!(second.read::<i8>(&dst)?, [2, 8, 4, 10, 6, 12]);
    reorder.cache_blob()
}

#[test]
fn each_call_may_fail_and_nothing_leaks() {
    on_test_driver(&[], |driver| {
        // SAFETY: these are the test driver's own functions, with their types.
        let (fail, withdraw, live) = unsafe {
            let fail = *driver.get::<extern "C" fn(u64, u32)>("restride_fail_call").unwrap();
            (
                fail,
                *driver.get::<extern "C" fn() -> bool>("restride_withdraw_failure").unwrap(),
                *driver.get::<extern "C" fn() -> usize>("restride_live_objects").unwrap(),
            )
        };
        let blob = whole_life(&[])?;
        let failures = [
            (ffi::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, ErrorKind::OutOfMemory, &[][..]),
            (ffi::ZE_RESULT_ERROR_DEVICE_LOST, ErrorKind::Device, &blob),
        ];
        for (status, kind, blob) in failures {
            let mut errors = 0;
            for call in 0.. {
                fail(call, status);
                let outcome = whole_life(blob);
                assert_eq!(live(), 0, "call {call}");
                if withdraw() {
                    outcome?;
                    eprintln!("{errors} of {call} calls gave {kind:?}");
                    break;
                }
                // Only the failures of calls that destroy or wait in a destructor have no one to tell.
                errors += outcome
                    .err()
                    .inspect(|error| assert_eq!(error.kind(), kind, "call {call}: {error}"))
                    .iter()
                    .len();
            }
            assert!(errors > 45, "{errors}");
        }
        Ok(())
    })
    .inspect(|report| {
        eprintln!(
            "{}",
            report
                .lines()
                .filter(|line| line.contains("calls gave"))
                .collect::<Vec<_>>()
                .join("\n")
        )
    });
}

#[test]
fn work_is_put_off_until_something_waits() {
    assert_no_leak(on_test_driver(&[], |_| {
        let engine = restride_ze::open(0)?;
        let (stream, shared) = (engine.stream()?, engine.alloc_in(MemoryKind::Shared, 1)?);
        let address = restride_ze::address(&shared)?.cast::<u8>();
        // SAFETY: the byte is allocated, and the test driver only works on a waiting thread.
        let peek = || unsafe { address.read_volatile() };
        stream.copy(&engine.upload(&[7])?, 0, &shared, 0, 1)?;
        assert_eq!(peek(), 0);
        stream.wait()?;
        assert_eq!(peek(), 7);
        Ok(())
    }));
}

#[test]
fn a_long_wait_holds_up_no_other_thread() {
    assert_no_leak(on_test_driver(&[], |driver| {
        // SAFETY: this is the test driver's own function, with its type.
        let stall = *unsafe { driver.get::<extern "C" fn(bool)>("restride_stall") }.unwrap();
        let engine = restride_ze::open(0)?;
        let (stream, other) = (engine.stream()?, engine.stream()?);
        let (src, dst, mut bytes) = (engine.upload(&[1, 2, 3])?, engine.alloc(4)?, [0; 4]);
        // Only the stream keeps this source alive.
        stream.copy(&engine.upload(&[7])?, 0, &dst, 0, 1)?;
        stall(true);
        let (copied, watch) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| stream.wait());
            std::thread::sleep(Duration::from_millis(50));
            scope.spawn(|| {
                let copy = |(on, at): (&restride_xpu::Stream, _)| on.copy(&src, at, &dst, at, 1);
                copied.send([(&stream, 1), (&other, 2)].map(|x| copy(x).is_ok()))
            });
            let (outcome, has_ended) =
                (watch.recv_timeout(Duration::from_secs(20)), waiter.is_finished());
            stall(false);
            assert_eq!((outcome, has_ended), (Ok([true; 2]), false));
            waiter.join().unwrap()
        })?;
        stream.read(&dst, 0, &mut bytes)?;
        assert_eq!(bytes, [7, 2, 3, 0]);
        Ok(())
    }));
}

#[test]
fn a_macro_reaches_the_pair_as_it_was_defined() {
    assert_no_leak(on_test_driver(&[], |_| {
        let engine = restride_ze::open(0)?;
        let kernels = engine.kernels_from_source(
            "__kernel void k(__global uchar *x) { *x = VALUE; }",
            &KernelContext::default().define("VALUE", "1.5e+2f"),
            &[Signature::new("k", &[Param::Buffers { count: 1, writable: true }], 1)],
        )?;
        let (stream, dst, mut byte) = (engine.stream()?, engine.alloc(1)?, [0]);
        // SAFETY: the one thread writes the one byte.
        stream.launch(&unsafe { kernels[0].bind(1, vec![Arg::Buffers(vec![dst.clone()])]) }?)?;
        stream.read(&dst, 0, &mut byte)?;
        assert_eq!(byte, [150]);
        Ok(())
    }));
}

#[test]
fn the_callers_context_and_list_are_used_and_left_alive() {
    assert_no_leak(on_test_driver(&[], |_| {
        let (ze, own) = (loader(), restride_ze::handles(&restride_ze::open(0)?)?);
        let (mut context, mut list) = (null_mut(), null_mut());
        let in_order = ffi::ze_command_queue_desc_t {
            flags: ffi::ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
            ..Default::default()
        };
        // SAFETY: the context and the list are made here, and outlive all that uses them.
        unsafe {
            assert_eq!((ze.zeContextCreate)(own.driver, &Default::default(), &mut context), 0);
            assert_eq!(
                (ze.zeCommandListCreateImmediate)(context, own.device, &in_order, &mut list),
                0
            );
            {
                let runtime = restride_ze::adopt(own.driver, own.device, Some(context))?;
                assert_eq!(restride_ze::handles(&runtime)?.context, context);
                let (engine, mut joined) = (Engine::from_runtime(runtime.clone()), [0u8; 4]);
                let stream =
                    Stream::from_runtime(&engine, restride_ze::adopt_list(&runtime, list)?)?;
                Concat::builder(&vec![desc(&[2, 1], U8, "ab"); 2], 1)
                    .build(&engine)?
                    .bind([&[1u8, 2], &[3, 4]], &mut joined)
                    .run(&stream)?;
                assert_eq!(joined, [1, 3, 2, 4]);
                assert_eq!(
                    restride_ze::paired_opencl(&runtime)?.unwrap().info().uuid,
                    Some(own.uuid)
                );
            }
            assert_eq!([(ze.zeCommandListDestroy)(list), (ze.zeContextDestroy)(context)], [0, 0]);
        }
        Ok(())
    }));
}

#[test]
fn a_blob_of_kernels_from_source_needs_no_compiler() {
    let Some(_) = runtime("ZE_ENABLE_ALT_DRIVERS") else { return };
    const BLOB: &str = "RESTRIDE_SAVED_KERNELS";
    let file = tempfile::NamedTempFile::new().unwrap();
    if std::env::var_os(BLOB).is_none() {
        let engine = restride_ze::open(0).unwrap();
        let source = "__kernel void k(__global uchar *x) { *x = 7; }";
        let signature = Signature::new("k", &[Param::Buffers { count: 1, writable: true }], 1);
        let kernels = engine.kernels_from_source(source, &KernelContext::default(), &[signature]);
        std::fs::write(&file, engine.save_kernels(&kernels.unwrap()).unwrap()).unwrap();
    }
    let variables = [("RESTRIDE_ZE_UNPAIRED", "1"), (BLOB, file.path().to_str().unwrap())];
    assert_no_leak(on_test_driver(&variables, |_| {
        let (engine, blob) = (restride_ze::open(0)?, std::fs::read(std::env::var(BLOB).unwrap()));
        let (stream, dst, mut byte) = (engine.stream()?, engine.alloc(1)?, [0]);
        // SAFETY: the first process saved the blob, and the kernel's one thread writes the one byte.
        unsafe {
            let kernels = engine.kernels_from_cache_blob(&blob.unwrap(), &["k"])?;
            stream.launch(&kernels[0].bind(1, vec![Arg::Buffers(vec![dst.clone()])])?)?;
        }
        stream.read(&dst, 0, &mut byte)?;
        assert_eq!(byte, [7]);
        Ok(())
    }));
}

#[test]
fn without_a_pair_only_opencl_c_is_refused() {
    assert_no_leak(on_test_driver(&[("RESTRIDE_ZE_UNPAIRED", "1")], |_| {
        let engine = Engine::open("ze")?;
        let runtime = engine.runtime().unwrap();
        assert!(restride_ze::paired_opencl(runtime)?.is_none());
        let refused = runtime.kernels_from_source(
            "__kernel void k() {}",
            &KernelContext::default(),
            &[Signature::new("k", &[], 1)],
        );
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(conformance(&engine, 70..74, 2000).map(|accepted| accepted["ref:any"]), Ok(4));
        Ok(())
    }));
}
