//! Splits a fused QKV projection into a query and two KV caches, on the program's own CUDA stream
//! and memory. The split is captured in a graph once, and replayed for each token.

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaSlice, DevicePtr};
use restride::DataType::{F16, F32};
use restride::{Buffer, Engine, MemoryDesc, Slide, Split, Stream, cuda, f16};

const TOKENS: usize = 100;
const HEADS: [usize; 3] = [32, 8, 8];
const WIDTH: usize = 128;

fn projection(token: usize, head: usize, at: usize) -> f32 {
    ((token * 31 + head * 7 + at) % 2048) as f32
}

fn main() -> Result<()> {
    let engine = Engine::open("cuda:0")?;
    let runtime = engine.runtime().context("a GPU has a runtime")?;
    let context = CudaContext::new(0)?;
    // SAFETY: everything here is on one stream.
    unsafe { context.disable_event_tracking() };
    let own = context.new_stream()?;

    let fused = MemoryDesc::row_major(&[HEADS.iter().sum(), 1, WIDTH], F32)?;
    let query = MemoryDesc::row_major(&[HEADS[0], 1, WIDTH], F16)?;
    let cache = MemoryDesc::row_major(&[HEADS[1], TOKENS, WIDTH], F16)?;
    let slot = cache.window(&[HEADS[1], 1, WIDTH], &[0; 3])?;
    let split = Split::builder(&fused, 0, &[query.clone(), slot.clone(), slot])
        .slide(1, Slide::along(&cache, 1))
        .slide(2, Slide::along(&cache, 1))
        .build(&engine)?;

    let bytes = |count: usize| own.alloc_zeros::<u8>(count);
    let (mut input, mut position) = (bytes(fused.size_in_bytes())?, bytes(4)?);
    let outputs = [
        bytes(query.size_in_bytes())?,
        bytes(cache.size_in_bytes())?,
        bytes(cache.size_in_bytes())?,
    ];
    let wrap = |slice: &CudaSlice<u8>| {
        // SAFETY: the slices outlive the work, and one stream orders all accesses to them.
        Buffer::from_runtime(&engine, unsafe {
            cuda::wrap(runtime, slice.device_ptr(&own).0, slice.len() as u64)
        }?)
    };
    let mut dsts = outputs.iter().map(wrap).collect::<Result<Vec<_>, _>>()?;
    let bound = split.bind(&wrap(&input)?, &mut dsts).position(&wrap(&position)?).prepare()?;
    // SAFETY: the CUDA stream outlives this one, and this one outlives the graph.
    let stream = Stream::from_runtime(&engine, unsafe {
        cuda::adopt_stream(runtime, own.cu_stream().cast())
    }?)?;

    own.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    bound.run(&stream)?;
    ensure!(stream.wait().is_err(), "a captured stream cannot wait");
    drop((bound, split));
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = own.end_capture(flags)?.context("nothing was captured")?;

    // The last replay is past the end of the caches, so it writes nothing.
    for token in 0..=TOKENS {
        let values = (0..fused.element_count()).map(|at| projection(token, at / WIDTH, at % WIDTH));
        own.memcpy_htod(bytemuck::cast_slice::<_, u8>(&values.collect::<Vec<_>>()), &mut input)?;
        own.memcpy_htod(&(token as i32).to_le_bytes(), &mut position)?;
        graph.launch()?;
    }
    for (dst, first_head, tokens) in
        [(0, 0, TOKENS - 1..TOKENS), (1, 32, 0..TOKENS), (2, 40, 0..TOKENS)]
    {
        for (at, value) in stream.read::<f16>(&dsts[dst])?.into_iter().enumerate() {
            let (head, token) =
                (at / WIDTH / tokens.len(), tokens.start + at / WIDTH % tokens.len());
            ensure!(
                value.to_f32() == projection(token, first_head + head, at % WIDTH),
                "output {dst} at {at}"
            );
        }
    }
    println!("one graph appended {TOKENS} tokens on {}", engine.device().name());
    Ok(())
}
