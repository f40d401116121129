//! Times many tilings of each case on a GPU, to fit the cost model to. It prints a line of JSON for
//! each, and checks no result: `restride bench` does that.
//!
//! Several processes can share the cases and compile side by side. Loading a kernel disturbs the GPU,
//! so a lock file keeps each one's timing apart from all else.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use restride_bench::{Case, Rng};
use restride_gpu::{Gpu, Options, Path, Primitive, Tiling, Tuning};
use restride_plan::{Plan, Role};
use restride_tests::{cases, plan, unless_declined};
use restride_xpu::{Buffer, DeviceInfo, DeviceKind, Engine, Stream};
use serde::{Deserialize, Serialize};

/// The speed that counts as 1. The fit needs only the ratios within a case.
const COPY_BYTES_PER_SECOND: f64 = 3e12;
const PASSES: usize = 2;
/// For one case. No process times anything until all have compiled.
const MOST_COMPILING: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    Cuda,
    Opencl,
    Vulkan,
}

#[derive(Parser)]
struct Args {
    /// Batch files, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
    #[arg(long, default_value = "cuda")]
    runtime: Runtime,
    /// Which of the processes this is.
    #[arg(long, default_value_t = 0)]
    process: usize,
    #[arg(long, default_value_t = 1)]
    processes: usize,
    /// About how many tilings of each case to try.
    #[arg(long, default_value_t = 32)]
    tilings: usize,
    /// Begins no case after this many seconds.
    #[arg(long, default_value_t = 3600)]
    seconds: u64,
    /// Times nothing, and prints this earlier output with the terms of the model as it is now.
    #[arg(long)]
    terms_of: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    name: String,
    fraction: f64,
    tiling: Tiling,
    #[serde(skip_deserializing)]
    terms: Vec<(&'static str, f64)>,
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    let cases = cases(&args.files)?;
    if let Some(path) = &args.terms_of {
        return add_terms(&cases, args.runtime, &std::fs::read_to_string(path)?);
    }
    let lock = File::create(std::env::temp_dir().join("restride-sweep.lock"))?;
    lock.lock_shared()?;
    let gpu = Gpu::new(match args.runtime {
        Runtime::Cuda => restride_cuda::open(0),
        Runtime::Opencl => restride_ocl::open(0),
        Runtime::Vulkan => restride_vk::open(0),
    }?);
    gpu.engine().set_cache_folder(None);
    let mut ready = Vec::new();
    let own = cases.iter().skip(args.process).step_by(args.processes);
    for case in own.take_while(|_| start.elapsed() < Duration::from_secs(args.seconds)) {
        let plan = Arc::new(plan(&case.problem()?)?);
        let tuning = Tuning::new(&plan, gpu.engine().info()).context("a case is empty")?;
        let compile = |tiling: Tiling| {
            let mut options =
                Options::only(if tiling.path == Path::Local { "stage" } else { "stream" });
            options.tiling = Some(&tiling);
            let primitive = unless_declined(gpu.create(Arc::clone(&plan), options)).transpose()?;
            Some(primitive.map(|primitive| (tiling, primitive)))
        };
        let (all, begun) = (variants(&tuning, args.tilings), Instant::now());
        let in_time = all.into_iter().take_while(|_| begun.elapsed() < MOST_COMPILING);
        let compiled = in_time.filter_map(compile).collect::<restride::Result<Vec<_>>>()?;
        ready.push((case, plan, compiled));
    }
    lock.unlock()?;
    lock.lock()?;
    ready.into_iter().try_for_each(|(case, plan, all)| report(case, &plan, gpu.engine(), all))
}

fn add_terms(cases: &[Case], runtime: Runtime, timed: &str) -> Result<()> {
    let mut info = DeviceInfo::minimal("H100", "CUDA", DeviceKind::Gpu);
    info.describe_cuda((9, 0), 132, 80 << 30);
    if let Runtime::Vulkan = runtime {
        info.local_bytes_per_thread = 16;
    }
    let mut lines: Vec<Line> = timed.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for case in cases {
        let tuning = Tuning::new(&plan(&case.problem()?)?, &info).context("a case is empty")?;
        for line in lines.iter_mut().filter(|line| case.name() == Some(&line.name)) {
            line.terms = tuning.terms(&line.tiling).unwrap_or_default();
            println!("{}", serde_json::to_string(line)?);
        }
    }
    Ok(())
}

/// The cheapest tilings, and a sample of the plausible rest, some with a choice changed.
fn variants(tuning: &Tuning<'_>, count: usize) -> Vec<Tiling> {
    const CHANGES: [fn(&mut Tiling); 4] = [
        |tiling| tiling.threads = (tiling.threads / 64 * 32).max(32),
        |tiling| tiling.threads = (tiling.threads * 2).min(1024),
        |tiling| tiling.vector = (tiling.vector / 2).max(1),
        |tiling| tiling.dst_axes_first = 1,
    ];
    let paths = [Path::Vectors, Path::Local].map(|path| tuning.cheapest(path, 6 * count));
    let least = paths.iter().flatten().map(|ranked| ranked.0).fold(f64::MAX, f64::min);
    let (mut all, mut rng) = (Vec::new(), Rng::new(count as u64));
    for ranked in
        paths.iter().filter(|ranked| ranked.first().is_some_and(|best| best.0 < least + 0.5))
    {
        let count = if ranked[0].0 < least + 0.1 { count } else { count / 3 };
        let ranked = &ranked[..ranked.partition_point(|other| other.0 < ranked[0].0 + 0.2)];
        all.extend(ranked.iter().take(count / 6 + 1).map(|ranked| ranked.1.clone()));
        for at in 0..count * 5 / 6 {
            let own = at < CHANGES.len().min(count / 4);
            let mut tiling = if own { ranked[0].1.clone() } else { rng.pick(ranked).1 };
            if own || rng.one_in(3) {
                CHANGES[if own { at } else { rng.below(CHANGES.len()) }](&mut tiling);
            }
            all.extend(Some(tiling).filter(|tiling| !all.contains(tiling)));
        }
    }
    all
}

fn report(
    case: &Case,
    plan: &Plan,
    engine: &Engine,
    compiled: Vec<(Tiling, Primitive)>,
) -> Result<()> {
    let (stream, bytes) = (engine.stream()?, case.problem()?.bytes()? as f64);
    let buffers =
        plan.buffers().iter().map(|arg| match (arg.role, arg.desc.byte_range().end as u64) {
            (Role::Dst(_), bytes) => engine.alloc(bytes),
            (_, bytes) => varied(&stream, bytes),
        });
    let buffers = buffers.collect::<restride::Result<Vec<_>>>()?;
    let scalars: Vec<u64> = plan.scalars().iter().map(|scalar| scalar.bits).collect();
    // What disturbs a batch can only slow it down, and seldom hits the same one in each pass.
    let mut times = vec![f64::MAX; compiled.len()];
    for _ in 0..PASSES {
        for (least, (_, primitive)) in times.iter_mut().zip(&compiled) {
            let bound = primitive.bind(&buffers, &scalars)?;
            *least = least.min(time(&stream, || bound.run(&stream))?);
        }
    }
    for ((tiling, _), seconds) in compiled.into_iter().zip(times) {
        let fraction = bytes / seconds / COPY_BYTES_PER_SECOND;
        let name = case.name().unwrap_or_default().to_owned();
        println!("{}", serde_json::to_string(&Line { name, fraction, tiling, terms: Vec::new() })?);
    }
    Ok(())
}

/// Bytes that are ordinary numbers in every type.
fn varied(stream: &Stream, bytes: u64) -> restride::Result<Buffer> {
    let (buffer, mut rng) = (stream.engine().alloc(bytes)?, Rng::new(bytes));
    let mut filled = bytes.min(1 << 16);
    stream.write(
        &buffer,
        0,
        &(0..filled).map(|_| 0x30 + rng.below(32) as u8).collect::<Vec<_>>(),
    )?;
    while filled < bytes {
        stream.copy(&buffer, 0, &buffer, filled, filled.min(bytes - filled))?;
        filled *= 2;
    }
    Ok(buffer)
}

fn time(stream: &Stream, run: impl Fn() -> restride::Result<()>) -> restride::Result<f64> {
    let batch = |runs: u32| -> restride::Result<f64> {
        let start = Instant::now();
        (0..runs).try_for_each(|_| run()).and_then(|()| stream.wait())?;
        Ok(start.elapsed().as_secs_f64() / f64::from(runs))
    };
    batch(1).and_then(|_| batch(6))
}
