//! Times many tilings of each case on a GPU, to fit the cost model to. It prints a line of JSON for
//! each case, and checks no result: `restride bench` does that.
//!
//! Several processes can share the cases and compile side by side. Loading a kernel disturbs the GPU,
//! so a lock file keeps each one's timing apart from all else.

mod timings;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use restride_bench::{Case, Rng};
use restride_gpu::{Candidate, Choice, Gpu, Options, Path, Primitive, Tiling, Tuning};
use restride_plan::{Plan, Role};
use restride_tests::{cases, unless_declined};
use restride_xpu::{Buffer, DeviceInfo, DeviceKind, Engine, Stream};

use self::timings::{TimedCase, Timing};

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
    /// How many of those are the cheapest by the present weights. The others are a sample.
    #[arg(long, default_value_t = 6)]
    cheapest: usize,
    /// Begins no case after this many seconds.
    #[arg(long, default_value_t = 3600)]
    seconds: u64,
    /// Times nothing. The files are earlier output, which it prints with the model's terms.
    #[arg(long)]
    terms: bool,
}

/// A case whose kernels are compiled.
struct Ready<'a> {
    case: &'a Case,
    plan: Arc<Plan>,
    variants: Vec<Variant>,
}

struct Variant {
    tiling: Tiling,
    primitive: Primitive,
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    if args.terms {
        return args
            .files
            .iter()
            .try_for_each(|file| timings::print_terms(file, &h100(args.runtime)));
    }
    let cases = cases(&args.files)?;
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
        let plan = Arc::new(Plan::of(&*case.problem()?)?);
        let tuning = Tuning::new(&plan, gpu.engine().info()).context("a case is empty")?;
        let compile = |tiling: Tiling| {
            let (mut options, choice) = (Options::default(), Choice::tiled(tiling.clone()));
            options.choice = Some(&choice);
            let primitive = unless_declined(gpu.create(Arc::clone(&plan), options)).transpose()?;
            Some(primitive.map(|primitive| Variant { tiling, primitive }))
        };
        let (all, begun) = (tilings(&tuning, &args), Instant::now());
        let in_time = all.into_iter().take_while(|_| begun.elapsed() < MOST_COMPILING);
        let variants = in_time.filter_map(compile).collect::<restride::Result<Vec<_>>>()?;
        ready.push(Ready { case, plan, variants });
    }
    lock.unlock()?;
    lock.lock()?;
    ready.into_iter().try_for_each(|ready| report(ready, gpu.engine()))
}

/// What a runtime says of the device on which the repository's timings were taken.
fn h100(runtime: Runtime) -> DeviceInfo {
    let mut info = DeviceInfo::minimal("H100", "CUDA", DeviceKind::Gpu);
    info.describe_cuda((9, 0), 132, 80 << 30);
    if let Runtime::Vulkan = runtime {
        info.local_bytes_per_thread = 16;
    }
    info
}

/// The cheapest tilings, and a sample of the plausible rest, some with a choice changed.
fn tilings(tuning: &Tuning<'_>, args: &Args) -> Vec<Tiling> {
    const CHANGES: [fn(&mut Tiling); 4] = [
        |tiling| tiling.threads = (tiling.threads / 64 * 32).max(32),
        |tiling| tiling.threads = (tiling.threads * 2).min(1024),
        |tiling| tiling.vector = (tiling.vector / 2).max(1),
        |tiling| tiling.dst_axes_first = 1,
    ];
    let paths = [Path::Vectors, Path::Local].map(|path| tuning.cheapest(path, 6 * args.tilings));
    let least = paths.iter().flatten().map(|ranked| ranked.cost).fold(f64::MAX, f64::min);
    let (mut all, mut rng) = (Vec::new(), Rng::new(args.tilings as u64));
    for ranked in &paths {
        let Some(best) = ranked.first().filter(|best| best.cost < least + 0.5) else { continue };
        // A path that seems to lose gets a third as many.
        let share = if best.cost < least + 0.1 { 1 } else { 3 };
        let plausible: &[Candidate] =
            &ranked[..ranked.partition_point(|other| other.cost < best.cost + 0.2)];
        all.extend(
            plausible.iter().take(args.cheapest.div_ceil(share)).map(|own| own.tiling.clone()),
        );
        let sampled = args.tilings.saturating_sub(args.cheapest) / share;
        for at in 0..sampled {
            let changes_best = at < CHANGES.len().min(sampled / 3);
            let mut tiling =
                if changes_best { best.tiling.clone() } else { rng.pick(plausible).tiling };
            if changes_best || rng.one_in(3) {
                CHANGES[if changes_best { at } else { rng.below(CHANGES.len()) }](&mut tiling);
            }
            all.extend(Some(tiling).filter(|tiling| !all.contains(tiling)));
        }
    }
    all
}

fn report(Ready { case, plan, variants }: Ready<'_>, engine: &Engine) -> Result<()> {
    let stream = engine.stream()?;
    let buffers =
        plan.buffers().iter().map(|arg| match (arg.role, arg.desc.byte_range().end as u64) {
            (Role::Dst(_), bytes) => engine.alloc(bytes),
            (_, bytes) => varied(&stream, bytes),
        });
    let buffers = buffers.collect::<restride::Result<Vec<_>>>()?;
    let scalars: Vec<u64> = plan.scalars().iter().map(|scalar| scalar.bits).collect();
    // What disturbs a batch can only slow it down, and seldom hits the same one in each pass.
    let mut times = vec![f64::MAX; variants.len()];
    for _ in 0..PASSES {
        for (least, Variant { primitive, .. }) in times.iter_mut().zip(&variants) {
            let bound = primitive.bind(&buffers, &scalars)?;
            *least = least.min(time(&stream, || bound.run(&stream))?);
        }
    }
    let timings =
        variants.iter().zip(times).map(|(own, seconds)| Timing::new(&own.tiling, seconds));
    println!("{}", serde_json::to_string(&TimedCase::new(case, timings.collect()))?);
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
