//! Runs the conformance suite's random problems for any seeds, on any engine.

use clap::Parser;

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
}

fn main() -> anyhow::Result<()> {
    let Args { engine, first, count, points } = Args::parse();
    let engine = restride_tests::open(&engine)?;
    let accepted = restride_tests::conformance(&engine, first..first + count, points);
    println!("passed: {:?}", accepted.map_err(anyhow::Error::msg)?);
    Ok(())
}
