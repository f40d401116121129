//! Times each case on the CPU engine, and then with oneDNN and `strided-perm` on as many threads and
//! the same kind of pages. It prints a line of JSON for each, with the times in microseconds.
//!
//! A peer's time counts only if its output is right. A wrong one makes the exit status 1.

mod job;
mod onednn;
mod strided;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use restride::Engine;
use restride_bench::{Mode, Runner, Status};
use restride_tests::cases;
use restride_tests::dnnl::Dnnl;
use threadteam::Pool;

use crate::job::Job;

#[derive(Parser)]
struct Args {
    /// Batch files, named `*.reorder` or `*.concat`.
    files: Vec<PathBuf>,
    #[arg(long, default_value = "cpu")]
    engine: String,
    /// oneDNN's library. Without it, that peer is left out.
    #[arg(long)]
    dnnl: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let engine = Engine::open(&args.engine)?;
    let mut runner = Runner::new(&engine)?;
    let dnnl = args.dnnl.as_deref().map(Dnnl::open);
    let pool = Pool::builder().threads(rayon::current_num_threads()).build()?;
    let mut failures = Vec::new();
    for case in cases(&args.files)? {
        let outcome = runner.run(&case, Mode::Performance);
        ensure!(outcome.status == Status::Passed, "{case}: {outcome:?}");

        let mut peers = serde_json::Map::new();
        let mut record = |peer: &str, time_us: Result<Option<f64>>| match time_us {
            Ok(time_us) => drop(peers.insert(peer.to_owned(), time_us.into())),
            Err(error) => failures.push(format!("{peer} on {case}: {error}")),
        };
        if let Some(mut job) = Job::new(&engine, case.problem()?)? {
            if let Some(dnnl) = &dnnl {
                record("oneDNN", job.measure(|job, timer| onednn::run(dnnl, job, timer)));
            }
            record("strided-perm", job.measure(|job, timer| strided::run(&pool, job, timer)));
        }
        let line = serde_json::json!({
            "name": case.name(),
            "case": case.to_string(),
            "time_us": outcome.time_us,
            "copy_us": outcome.copy_us,
            "above_limit": outcome.is_above_limit(),
            "peers": peers,
        });
        println!("{line}");
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
