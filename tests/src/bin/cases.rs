//! Writes realistic random problems as the batch files `random.reorder` and `random.concat`.

use std::path::PathBuf;

use clap::Parser;
use restride_bench::{Driver, realistic_case};

#[derive(Parser)]
struct Args {
    /// The first seed.
    first: u64,
    /// How many seeds.
    count: u64,
    folder: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let Args { first, count, folder } = Args::parse();
    std::fs::create_dir_all(&folder)?;
    for (wanted, file) in [(Driver::Reorder, "random.reorder"), (Driver::Concat, "random.concat")] {
        let cases = (first..first + count).map(realistic_case).filter(|case| case.0 == wanted);
        std::fs::write(folder.join(file), cases.map(|case| case.1 + "\n").collect::<String>())?;
    }
    Ok(())
}
