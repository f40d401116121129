//! How much memory the CPU engine allocates.
//!
//! These tests are a program of their own, because their allocator would slow the suite down.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use restride::DataType::*;
use restride::{Engine, Reorder, Scale};
use restride_bench::{Scenario, random_problem, realistic_case};
use restride_tests::{case, cpus, desc};

thread_local! {
    /// The bytes that the current thread has asked for.
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: as the caller says.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: as the caller says.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as the caller says.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocated_by(work: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    work();
    ALLOCATED.get().wrapping_sub(before)
}

#[test]
fn the_tokens_of_a_cache_are_planned_once() -> restride::Result<()> {
    let (tokens, cache) =
        (desc(&[1024, 8, 128], F16, "abc"), desc(&[1024, 8, 128], F16, "AbC16a8c"));
    let roles = (0..1024).map(|role| cache.narrow(0, role..role + 1));
    let builder =
        restride::Split::builder(&tokens, 0, &roles.collect::<restride::Result<Vec<_>>>()?);
    // A region of its own takes over 10 KiB.
    let bytes = allocated_by(|| drop(builder.build(&Engine::cpu()).unwrap()));
    assert!(bytes / 1024 < 8 << 10, "{} bytes for each view", bytes / 1024);
    Ok(())
}

#[test]
fn a_small_prepared_reorder_allocates_nothing() {
    for engine in cpus() {
        let (src, stream) = (desc(&[4, 16, 4, 4], F32, "abcd"), engine.stream().unwrap());
        for dst in [desc(src.dims(), F32, "acdb"), desc(src.dims(), S4, "ABcd8a8b")] {
            let reorder = Reorder::builder(&src, &dst).dst_scale(Scale::per_dim(1)).build(&engine);
            let from = stream.upload(&src, &[6f32; 1024]).unwrap();
            let (scales, mut to) =
                (stream.upload_slice(&[2f32; 16]).unwrap(), engine.alloc(&dst).unwrap());
            let bound =
                reorder.unwrap().bind(&from, &mut to).dst_scales(&scales).prepare().unwrap();
            assert_eq!(allocated_by(|| bound.run(&stream).unwrap()), 0, "{engine:?} to {dst}");
            let first = stream.read::<u8>(&to.untyped()).unwrap()[..4].to_vec();
            assert_eq!(first, if dst.data_type() == F32 { 3f32.to_le_bytes() } else { [0x33; 4] });
        }
    }
}

/// A run on a new thread allocates that thread's scratch memory.
#[test]
fn scratch_memory_is_at_most_a_mebibyte() {
    let engine = Engine::cpu();
    let realistic =
        (0..).map(realistic_case).map(|(driver, line)| case(driver, &line).problem().unwrap());
    // The others have further outputs, or indices that zeros would not do for.
    let is_plain = |own: &Scenario| {
        own.scheme().is_none() && own.src_index.is_none() && own.dst_index.is_none()
    };
    let realistic = realistic.filter(is_plain).take(12);
    let mut most = 0;
    for problem in (0..60).map(|seed| random_problem(seed, 400_000)).chain(realistic) {
        let zeros =
            |desc: &restride::MemoryDesc| engine.alloc_bytes(desc.byte_range().end).unwrap();
        let (srcs, mut dsts): (Vec<_>, Vec<_>) =
            (problem.srcs.iter().map(zeros).collect(), problem.dsts.iter().map(zeros).collect());
        let parameters: Vec<_> =
            problem.parameters().unwrap().iter().map(|x| (x.role, zeros(&x.desc))).collect();
        let primitive = problem.create(&engine, None).unwrap();
        let binding = primitive.bind(&srcs, &mut dsts);
        let bound = parameters
            .iter()
            .fold(binding, |all, (role, values)| all.input(*role, values))
            .prepare()
            .unwrap();
        let stream = engine.stream().unwrap();
        let run = move || allocated_by(|| bound.run(&stream).unwrap());
        most = most.max(std::thread::spawn(run).join().unwrap());
    }
    assert!((128 << 10..=1 << 20).contains(&most), "{most} bytes");
}
