//! Times what a call costs beside its work: creation, a tiny launch, and the one-step calls.

mod bare;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use restride::DataType::{F16, F32};
use restride::{Concat, Engine, MemoryDesc, Reorder, Stream};
use restride_tests::cases;

const CALLS: usize = 512;
const TOKENS: usize = 4096;

#[derive(Parser)]
struct Args {
    /// `cpu`, `cuda`, `opencl` or `vulkan`.
    engine: String,
    /// Batch files whose creation is timed, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
}

fn main() -> Result<()> {
    let Args { engine: name, files } = Args::parse();
    let engine = Engine::open(&name)?;
    engine.set_cache_folder(None);
    let stream = engine.stream()?;
    launches(&stream)?;
    one_step_calls(&stream)?;
    appends(&stream)?;

    let (cases, folder) = (cases(&files)?, tempfile::tempdir()?);
    for source in ["nothing", "the disk"].into_iter().filter(|_| !cases.is_empty()) {
        let mut times = Vec::new();
        for case in &cases {
            let (engine, problem) = (Engine::open(&name)?, case.problem()?);
            engine.set_cache_folder(Some(&folder.path().join(times.len().to_string())));
            engine.allow_compiling(source == "nothing");
            let start = Instant::now();
            let _primitive = problem.create(&engine, None)?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        let (middle, slowest) = (median(&mut times), times[times.len() - 1]);
        println!("creation from {source}: median {middle:.1} ms, slowest {slowest:.1} ms");
    }
    Ok(())
}

fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the median time of a call in batches that each end with `wait`.
fn report(
    name: &str,
    mut call: impl FnMut() -> Result<()>,
    wait: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut batch = |_| {
        let start = Instant::now();
        let each = || start.elapsed().as_secs_f64() * 1e6 / CALLS as f64;
        let enqueued = (0..CALLS).try_for_each(|_| call()).map(|()| each())?;
        wait().map(|()| (each(), enqueued))
    };
    let (mut whole, mut enqueued): (Vec<_>, Vec<_>) =
        (0..TOKENS / CALLS).map(&mut batch).collect::<Result<_>>()?;
    let (whole, enqueued) = (median(&mut whole), median(&mut enqueued));
    println!("{name}: {whole:.2} us, {enqueued:.2} of them to enqueue");
    Ok(())
}

fn launches(stream: &Stream) -> Result<()> {
    let (engine, wait) = (stream.engine(), || Ok(stream.wait()?));
    if engine.runtime().is_some() {
        bare::report(stream)?;
    }
    let [rows, columns] = ["ab", "ba"].map(|tag| MemoryDesc::new(&[8, 8], F32, tag));
    let (rows, columns, both) = (rows?, columns?, MemoryDesc::row_major(&[8, 16], F32)?);
    let src = stream.upload(&rows, &Vec::from_iter((0..64u8).map(f32::from)))?;
    let (mut transposed, mut joined) = (engine.alloc(&columns)?, engine.alloc(&both)?);
    let reorder =
        Reorder::builder(&rows, &columns).build(engine)?.bind(&src, &mut transposed).prepare()?;
    report("a tiny reorder", || Ok(reorder.run(stream)?), wait)?;
    let concat = Concat::builder(&[rows.clone(), rows], 1).build(engine)?;
    let concat = concat.bind([&src, &src], &mut joined).prepare()?;
    report("a tiny concat", || Ok(concat.run(stream)?), wait)?;
    ensure!(stream.read::<f32>(&transposed)?[1] == 8.0 && stream.read::<f32>(&joined)?[9] == 1.0);
    Ok(())
}

/// Reorders of 1,024 elements, prepared and in one step.
fn one_step_calls(stream: &Stream) -> Result<()> {
    let (engine, wait) = (stream.engine(), || Ok(stream.wait()?));
    let rows = MemoryDesc::row_major(&[32, 32], F32)?;
    for (name, ty, tag) in [("copy", F32, "ab"), ("cast", F16, "ab"), ("transpose", F32, "ba")] {
        let to = MemoryDesc::new(rows.dims(), ty, tag)?;
        let (src, mut dst) = (engine.alloc(&rows)?, engine.alloc(&to)?);
        let bound = Reorder::builder(&rows, &to).build(engine)?.bind(&src, &mut dst).prepare()?;
        report(&format!("a prepared {name} of 1,024"), || Ok(bound.run(stream)?), wait)?;
        let at_once = || Ok(stream.reorder(src.view(&rows), dst.view_mut(&to))?);
        report(&format!("a one-step {name} of 1,024"), at_once, wait)?;
    }
    Ok(())
}

/// Appends at every length: into a cache with room, and by a concat of the cache and the token.
fn appends(stream: &Stream) -> Result<()> {
    let (engine, wait) = (stream.engine(), || Ok(stream.wait()?));
    let tokens = |count: usize| MemoryDesc::row_major(&[1, 2, count, 64], F16);
    let (token, whole, keys) = (tokens(1)?, tokens(TOKENS + 1)?, [0x3cu8; 256]);
    let (keys, mut caches) =
        (stream.upload_slice(&keys)?, [engine.alloc(&whole)?, engine.alloc(&whole)?]);
    let (mut len, before) = (0, engine.compilations());
    let append = || {
        let slot = whole.window(token.dims(), &[0, 0, len, 0])?;
        len += 1;
        Ok(stream.reorder(keys.view(&token), caches[0].view_mut(&slot))?)
    };
    report("a one-step append in place", append, wait)?;
    let (mut len, between) = (0, engine.compilations());
    let grow = || {
        len += 1;
        let (old, new) = (tokens(len)?, tokens(len + 1)?);
        stream.concat([caches[0].view(&old), keys.view(&token)], 2, caches[1].view_mut(&new))?;
        caches.swap(0, 1);
        Ok(())
    };
    report("a one-step append by concat", grow, wait)?;
    let counts = (between - before, engine.compilations() - between);
    println!("kernels for {TOKENS} lengths: {} in place, {} by concat", counts.0, counts.1);
    let mut last = [0u8; 128];
    stream.read_into(&caches[0], whole.size_in_bytes() - 128, &mut last)?;
    ensure!(last == [0x3c; 128], "the last token is missing");
    Ok(())
}
