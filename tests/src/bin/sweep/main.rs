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
use restride_gpu::{
    Candidate, Choice, Gpu, Options, Path, Primitive, Tiling, Tuning, sample_buffers,
};
use restride_plan::Plan;
use restride_tests::{cases, unless_declined};
use restride_xpu::{Engine, Stream};

use self::timings::{TimedCase, TimedDevice, Timing};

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
    /// How many of those come from the shortlist of the present weights. The others are a sample.
    #[arg(long, default_value_t = 16)]
    shortlisted: usize,
    /// Begins no case after this many seconds.
    #[arg(long, default_value_t = 3600)]
    seconds: u64,
    /// Times nothing. The files are earlier output from this device, which it prints with the model's terms.
    #[arg(long)]
    terms: Option<TimedDevice>,
}

/// A case whose kernels are compiled.
struct Ready<'a> {
    case: &'a Case,
    plan: Arc<Plan>,
    /// The cost model's own choice.
    usual: Primitive,
    variants: Vec<Variant>,
}

struct Variant {
    tiling: Tiling,
    primitive: Primitive,
}

fn main() -> Result<()> {
    let (args, start) = (Args::parse(), Instant::now());
    if let Some(device) = args.terms {
        return args.files.iter().try_for_each(|file| timings::print_terms(file, device));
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
        // A quantize that needs two passes is refused, since its plan has only one.
        let Some(usual) = unless_declined(gpu.create(Arc::clone(&plan), Options::default()))?
        else {
            continue;
        };
        let (all, begun) = (tilings(&tuning, &args), Instant::now());
        let in_time = all.into_iter().take_while(|_| begun.elapsed() < MOST_COMPILING);
        let variants = in_time.filter_map(compile).collect::<restride::Result<Vec<_>>>()?;
        ready.push(Ready { case, plan, usual, variants });
    }
    lock.unlock()?;
    lock.lock()?;
    ready.into_iter().try_for_each(|ready| report(ready, gpu.engine()))
}

/// Some tilings of the shortlist, and a sample of the plausible rest, some with a choice changed.
fn tilings(tuning: &Tuning<'_>, args: &Args) -> Vec<Tiling> {
    const CHANGES: [fn(&mut Tiling); 4] = [
        |tiling| tiling.threads = (tiling.threads / 64 * 32).max(32),
        |tiling| tiling.threads = (tiling.threads * 2).min(1024),
        |tiling| tiling.vector = (tiling.vector / 2).max(1),
        |tiling| tiling.dst_axes_first = 1,
    ];
    let paths = [Path::Vectors, Path::Local].map(|path| tuning.cheapest(path, 6 * args.tilings));
    let least = paths.iter().flatten().map(|ranked| ranked.cost).fold(f64::MAX, f64::min);
    let (mut all, mut rng) = (tuning.shortlist(), Rng::new(args.tilings as u64));
    while all.len() > args.shortlisted {
        all.remove(rng.below(all.len()));
    }
    for ranked in &paths {
        let Some(best) = ranked.first().filter(|best| best.cost < least + 0.5) else { continue };
        // A path that seems to lose gets a third as many.
        let share = if best.cost < least + 0.1 { 1 } else { 3 };
        let plausible: &[Candidate] =
            &ranked[..ranked.partition_point(|other| other.cost < best.cost + 0.2)];
        let sampled = args.tilings.saturating_sub(args.shortlisted) / share;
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

fn report(Ready { case, plan, usual, variants }: Ready<'_>, engine: &Engine) -> Result<()> {
    let stream = engine.stream()?;
    let buffers = sample_buffers(&plan, &stream)?;
    let scalars: Vec<u64> = plan.scalars().iter().map(|scalar| scalar.bits).collect();
    // What disturbs a batch can only slow it down, and seldom hits the same one in each pass.
    let all = Vec::from_iter(variants.iter().map(|own| &own.primitive).chain([&usual]));
    let mut times = vec![f64::MAX; all.len()];
    for _ in 0..PASSES {
        for (least, primitive) in times.iter_mut().zip(&all) {
            let bound = primitive.bind(&buffers, &scalars)?;
            *least = least.min(time(&stream, || bound.run(&stream))?);
        }
    }
    let speed = |seconds: f64| case.problem()?.bytes().map(|bytes| bytes as f64 / seconds / 1e9);
    let (usual, best) = (times[variants.len()], times.iter().copied().fold(f64::MAX, f64::min));
    eprintln!("{:.0} GB/s, and {:.0} at best: {case}", speed(usual)?, speed(best)?);
    let timings =
        variants.iter().zip(times).map(|(own, seconds)| Timing::new(&own.tiling, seconds));
    println!("{}", serde_json::to_string(&TimedCase::new(case, timings.collect()))?);
    Ok(())
}

fn time(stream: &Stream, run: impl Fn() -> restride::Result<()>) -> restride::Result<f64> {
    let batch = |runs: u32| -> restride::Result<f64> {
        let start = Instant::now();
        (0..runs).try_for_each(|_| run()).and_then(|()| stream.wait())?;
        Ok(start.elapsed().as_secs_f64() / f64::from(runs))
    };
    batch(1).and_then(|_| batch(6))
}
