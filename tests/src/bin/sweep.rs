//! Times many tilings of each case on an OpenCL device, to tune the cost model with. It prints one
//! line of tab-separated fields for each, and checks no result: `restride bench` does that.
//!
//! Several processes can share the cases and compile side by side. A lock file keeps their timing
//! apart.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Parser;
use restride_bench::{Case, Driver, Operation, Rng, parse};
use restride_gpu::{Gpu, Options, Path, Primitive, Tiling, tilings};
use restride_plan::{Plan, Role};
use restride_xpu::{Buffer, DeviceInfo, Engine, Stream};

#[derive(Parser)]
struct Args {
    /// Batch files, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
    /// Which of the processes this is.
    #[arg(long, default_value_t = 0)]
    process: usize,
    #[arg(long, default_value_t = 1)]
    processes: usize,
    /// How many tilings of each path to try besides the variations of the cheapest.
    #[arg(long, default_value_t = 16)]
    tilings: usize,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut cases = Vec::new();
    for file in &args.files {
        let joins = file.extension().is_some_and(|extension| extension == "concat");
        let driver = if joins { Driver::Concat } else { Driver::Reorder };
        cases.extend(parse(driver, &[format!("--batch={}", file.display())])?);
    }
    let gpu = Gpu::new(restride_ocl::open(0)?);
    let lock = File::create(std::env::temp_dir().join("restride-sweep.lock"))?;
    for case in cases.iter().skip(args.process).step_by(args.processes) {
        let plan = Arc::new(plan(case)?);
        let mut compiled = Vec::new();
        for (path, implementation) in [(Path::Vectors, "stream"), (Path::Local, "stage")] {
            for (cost, tiling) in variants(&plan, path, gpu.engine().info(), args.tilings) {
                let options = Options {
                    implementation: Some(implementation),

                    tiling: Some(&tiling),
                    ..Options::default()
                };
                compiled.extend(
                    gpu.create(Arc::clone(&plan), options)
                        .map(|primitive| (cost, tiling, primitive)),
                );
            }
        }
        lock.lock()?;
        report(case, &plan, gpu.engine(), &compiled)?;
        lock.unlock()?;
    }
    Ok(())
}

fn plan(case: &Case) -> Result<Plan> {
    let problem = case.problem()?;
    Ok(match &problem.operation {
        Operation::Reorder(attributes) => {
            Plan::reorder(&problem.srcs[0], &problem.dsts[0], attributes)?
        }
        Operation::Concat { axis, scales } => {
            Plan::concat(&problem.srcs, scales, *axis, &problem.dsts[0])?
        }
        _ => bail!("{case} is neither a reorder nor a concat"),
    })
}

/// The cheapest tiling with each choice changed, the runners-up, and a sample of the plausible rest.
fn variants(plan: &Plan, path: Path, info: &DeviceInfo, count: usize) -> Vec<(f64, Tiling)> {
    let ranked = tilings(plan, path, info);
    let Some((least, best)) = ranked.first().cloned() else { return Vec::new() };
    let mut changes: Vec<fn(&mut Tiling)> = vec![
        |tiling| tiling.threads = (tiling.threads / 2).max(32),
        |tiling| tiling.threads *= 2,
        |tiling| tiling.dst_axes_first = 0,
        |tiling| tiling.dst_axes_first = 1,
        |tiling| tiling.dst_axes_first = usize::MAX,
        |tiling| tiling.vector = (tiling.vector / 2).max(1),
    ];
    if path == Path::Local {
        changes.extend::<[fn(&mut Tiling); 3]>([
            |tiling| tiling.row_bits = 0,
            |tiling| tiling.row_bits = 64,
            |tiling| tiling.row_bits = 128,
        ]);
        if plan.pieces().len() == 1
            && plan.pieces()[0].dst.data_type != plan.pieces()[0].inputs[0].data_type
        {
            changes.push(|tiling| tiling.early ^= true);
        }
    }
    let mut all: Vec<_> = ranked.iter().take(count / 3 + 1).cloned().collect();
    let changed = |mut tiling: Tiling, change: &fn(&mut Tiling)| {
        change(&mut tiling);
        tiling
    };
    all.extend(changes.iter().map(|change| (least, changed(best.clone(), change))));
    let (plausible, mut rng) =
        (ranked.partition_point(|other| other.0 < least + 0.12), Rng::new(0));
    for _ in 0..count * 2 / 3 {
        let (cost, tiling) = rng.pick(&ranked[..plausible]);
        all.push((
            cost,
            if rng.one_in(2) { changed(tiling, &changes[rng.below(2)]) } else { tiling },
        ));
    }
    let first = |&(at, variant): &(usize, &(f64, Tiling))| {
        !all[..at].iter().any(|other| other.1 == variant.1)
    };
    all.iter().enumerate().filter(first).map(|variant| variant.1.clone()).collect()
}

fn report(
    case: &Case,
    plan: &Plan,
    engine: &Engine,
    compiled: &[(f64, Tiling, Primitive)],
) -> Result<()> {
    let (stream, half) = (engine.stream()?, case.problem()?.bytes()? as u64 / 2);
    let (src, dst) = (varied(&stream, half)?, engine.alloc(half)?);
    let copy = time(&stream, || stream.copy(&src, 0, &dst, 0, half))?;
    let buffers =
        plan.buffers().iter().map(|arg| match (arg.role, arg.desc.size_in_bytes() as u64) {
            (Role::Dst(_), bytes) => engine.alloc(bytes),
            (_, bytes) => varied(&stream, bytes),
        });
    let buffers = buffers.collect::<restride::Result<Vec<_>>>()?;
    let scalars: Vec<u64> = plan.scalars().iter().map(|scalar| scalar.bits).collect();
    for (cost, tiling, primitive) in compiled {
        let bound = primitive.bind(&buffers, &scalars)?;
        let fraction = time(&stream, || bound.run(&stream)).map_or(0.0, |time| copy / time);
        let Tiling { vector, early, row_bits, dst_axes_first, .. } = tiling;
        let (name, schedule) = (case.name().unwrap_or_default(), &primitive.schedules()[0]);
        println!(
            "{name}\t{fraction:.3}\t{cost:.3}\tv{vector} e{} r{row_bits} o{}\t{schedule}",
            u8::from(*early),
            dst_axes_first.min(&9)
        );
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
    batch(2)?;
    Ok(batch(16)?.min(batch(16)?))
}
