//! Times cases inside a replayed CUDA graph, where the host's cost of a launch does not count.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::Parser;
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use restride::{Engine, Stream, cuda};
use restride_bench::{Trial, Values};
use restride_tests::cases;

const CALLS_IN_A_GRAPH: usize = 20;
const REPLAYS: usize = 10;
const BATCHES: usize = 7;

#[derive(Parser)]
struct Args {
    /// Batch files, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
}

fn main() -> Result<()> {
    let engine = Engine::open("cuda:0")?;
    let own = CudaContext::new(0)?.new_stream()?;
    let runtime = engine.runtime().context("a GPU has a runtime")?;
    // SAFETY: the CUDA stream outlives this one, and this one outlives the graphs.
    let stream = unsafe { cuda::adopt_stream(runtime, own.cu_stream().cast()) }?;
    let stream = Stream::from_runtime(&engine, stream)?;
    for case in cases(&Args::parse().files)? {
        let trial = Trial::new(case.problem()?, &stream, 0, Values::Ordinary)?;
        let bound = trial.bind(&trial.create(&engine, None)?).prepare()?;
        own.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        (0..CALLS_IN_A_GRAPH).try_for_each(|_| bound.run(&stream))?;
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = own.end_capture(flags)?.context("nothing was captured")?;

        let batch = |_| {
            let start = Instant::now();
            (0..REPLAYS).try_for_each(|_| graph.launch())?;
            own.synchronize()?;
            Ok(start.elapsed().as_secs_f64() * 1e6 / (REPLAYS * CALLS_IN_A_GRAPH) as f64)
        };
        let mut times = (0..BATCHES).map(batch).collect::<Result<Vec<f64>>>()?;
        times.sort_by(f64::total_cmp);
        if let Some(mismatch) = trial.check(Some(1 << 17), &mut Vec::new())? {
            bail!("{case}: {mismatch}");
        }
        let name = case.name().map_or_else(|| case.to_string(), str::to_owned);
        println!("{name}: {:.2} us", times[BATCHES / 2]);
    }
    Ok(())
}
