//! Captures one step of an inference engine in a CUDA graph: keys and values go to a paged cache, and
//! each expert's rows are quantized. The graph is replayed while the slots and the counts change.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use restride::DataType::{F32, S8, S32, S64};
use restride::{
    Batch, Count, Engine, ErrorKind, Index, MemoryDesc, PageLayout, Quantize, Reorder, Scale,
    Stream, cuda,
};

const STEPS: usize = 50;
/// The most tokens of a step. One with fewer marks the rest with negative slots.
const TOKENS: usize = 8;
const EXPERTS: usize = 4;
const HEADS: usize = 2;
const WIDTH: usize = 128;
const SLOTS: usize = 32 * 16;

fn main() -> Result<()> {
    let engine = Engine::open("cuda:0")?;
    let own = CudaContext::new(0)?.new_stream()?;
    let runtime = engine.runtime().context("a GPU has a runtime")?;
    // SAFETY: the CUDA stream outlives this one, and this one outlives the graph.
    let stream = unsafe { cuda::adopt_stream(runtime, own.cu_stream().cast()) }?;
    let stream = Stream::from_runtime(&engine, stream)?;

    let tokens = MemoryDesc::row_major(&[TOKENS, HEADS, WIDTH], F32)?;
    let cache = MemoryDesc::paged([SLOTS / 16, 16, HEADS, WIDTH], F32, PageLayout::Hnd)?;
    let by_slot = Index::along(0, &MemoryDesc::row_major(&[TOKENS], S64)?);
    let (mut new, mut slots) = (engine.alloc(&tokens)?, engine.alloc(&by_slot.desc)?);
    let mut caches = [engine.alloc(&cache)?, engine.alloc(&cache)?];
    let write = Reorder::builder(&tokens, &cache).dst_index(by_slot);
    let write = Batch::builder().items([write.clone(), write]).build(&engine)?;
    let write = write.bind([&new, &new], &mut caches).dst_index(&slots).prepare()?;

    let rows = MemoryDesc::row_major(&[EXPERTS, TOKENS, WIDTH], F32)?;
    let by_expert = Count::along(1, &MemoryDesc::row_major(&[EXPERTS, 1, 1], S32)?);
    let (mut activations, mut counts) = (engine.alloc(&rows)?, engine.alloc(&by_expert.desc)?);
    let quantize =
        Quantize::builder(&rows, &rows.with_data_type(S8)?, Scale::per_group(&[(0, 1), (1, 1)]));
    let quantize = quantize.limit(127.0).count(by_expert).build(&engine)?;
    let (mut codes, mut scales) =
        (engine.alloc_bytes(rows.element_count())?, engine.alloc(quantize.scales())?);
    let quantize = quantize.bind(&activations, &mut codes, &mut scales).count(&counts).prepare()?;

    own.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    write.run(&stream)?;
    quantize.run(&stream)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = own.end_capture(flags)?.context("nothing was captured")?;

    // Every element of a step holds that step's number, times 127 among the activations.
    let (mut by_slot, mut by_row) = ([0.0; SLOTS], [0.0; EXPERTS * TOKENS]);
    for step in 1..=STEPS {
        let slot = |token| {
            if token <= step % TOKENS { ((step * 29 + token * 67) % SLOTS) as i64 } else { -1 }
        };
        let step_slots: [i64; TOKENS] = std::array::from_fn(slot);
        let step_counts: [i32; EXPERTS] =
            std::array::from_fn(|expert| (step * (expert + 1) % (TOKENS + 1)) as i32);
        stream.write(&mut new, 0, &[step as f32; TOKENS * HEADS * WIDTH])?;
        stream.write(&mut activations, 0, &[127.0 * step as f32; EXPERTS * TOKENS * WIDTH])?;
        stream.write(&mut slots, 0, &step_slots)?;
        stream.write(&mut counts, 0, &step_counts)?;
        graph.launch()?;

        step_slots
            .iter()
            .filter(|&&slot| slot >= 0)
            .for_each(|&slot| by_slot[slot as usize] = step as f32);
        for (rows, count) in by_row.chunks_mut(TOKENS).zip(step_counts) {
            rows[..count as usize].fill(step as f32);
        }
        ensure!(stream.read::<f32>(&scales)? == by_row, "the scales of step {step}");
        for buffer in &caches {
            let values = stream.read::<f32>(buffer)?;
            let last = |slot| {
                values[cache.offset_of(&[slot, HEADS - 1, WIDTH - 1]).expect("it is inside")]
            };
            ensure!((0..SLOTS).map(last).eq(by_slot), "the cache of step {step}");
        }
    }

    stream.write(&mut slots, 0, &[SLOTS as i64])?;
    graph.launch()?;
    let error = stream.wait().err().context("a slot that is too large must be an error")?;
    ensure!(error.kind() == ErrorKind::IndexOutOfRange, error);
    stream.wait()?;
    println!(
        "one graph served {STEPS} steps on {}, and then said: {error}",
        engine.device().name()
    );
    Ok(())
}
