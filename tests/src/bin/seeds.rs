//! Runs the conformance suite's random problems for any seeds, on any engine.

use clap::Parser;
use restride_bench::{random_problem, random_quantize, random_serving};
use restride_tests::conformance_of;

#[derive(Parser)]
struct Args {
    engine: String,
    /// The first seed.
    first: u64,
    /// How many seeds.
    count: u64,
    /// About the most elements in a problem.
    #[arg(default_value_t = 6000)]
    points: usize,
    /// Runs quantizes instead of reorders, concats and splits.
    #[arg(long)]
    quantize: bool,
    /// Runs problems with indices, counts and batches instead.
    #[arg(long, conflicts_with = "quantize")]
    serving: bool,
}

fn main() -> anyhow::Result<()> {
    let Args { engine, first, count, points, quantize, serving } = Args::parse();
    let engine = restride_tests::open(&engine)?;
    let generate = match (quantize, serving) {
        (true, _) => random_quantize,
        (_, true) => random_serving,
        _ => random_problem,
    };
    let accepted = conformance_of(&engine, first..first + count, |seed| generate(seed, points));
    println!("passed: {:?}", accepted.map_err(anyhow::Error::msg)?);
    Ok(())
}
