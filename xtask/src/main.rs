//! Development commands.

mod assemble;
mod bench;
mod c_library;
mod cases;
mod checks;
mod debian;
mod drivers;
mod fit;
mod fuzz;
mod instructions;
mod large_drivers;
mod lists;
mod platforms;
mod python;
mod release;
mod runtimes;
mod shell;
mod tidy;
mod time_limit;
mod xe;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::large_drivers::LargeDriver;
use crate::runtimes::Runtimes;

/// Development commands.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Installs the runtimes, then checks format, lints, docs and layering, and runs all tests
    Test {
        /// Gives every engine all cases of the long tests
        #[arg(long)]
        thorough: bool,
    },
    /// Installs the software runtimes outside the source tree, and prints their `export` lines
    Runtimes {
        /// Installs the large drivers of `cargo xtask drivers` too
        #[arg(long)]
        all: bool,
    },
    /// Checks that each crate depends only on lower layers
    Tidy,
    /// Runs benchdnn's lists on every engine present
    Conformance(lists::Args),
    /// Runs the suite on Rusticl, and has Intel's and AMD's GPU drivers build and launch the lists
    Drivers(drivers::Args),
    /// Tests for Arm under qemu, and compiles for macOS and Windows, with the oldest Rust
    Platforms,
    /// Counts the instructions of the CPU's hot loops with NEON and with AVX2, under qemu
    Instructions,
    /// Runs the cases past 2^32 bytes or elements, which need up to 33 GiB
    Large {
        /// The engines [default: cpu, and each GPU]
        #[arg(long)]
        engine: Vec<String>,
    },
    /// Downloads two models, and compares their reordered weights with NumPy's
    Weights,
    /// Installs PyTorch, and has transformers, vLLM and other loaders judge converted models
    Checkpoints {
        /// The checks [default: all]
        #[arg(value_parser = [
            "compressed-tensors", "fp8-block", "libraries", "loaders", "experts", "sources",
            "quality", "sweep", "vllm-sweep", "memory", "speed", "growth", "gguf-architectures",
            "gguf-tokenizers", "gguf-bytes", "gguf-quality", "gguf-shards", "gguf-speed",
        ])]
        checks: Vec<String>,
    },
    /// Builds the wheel and the source distribution, installs them, and tests with PyTorch and JAX too
    Python,
    /// Builds and runs the C and C++ programs, which the test command does too
    CPrograms,
    /// Builds the C library, and installs it with its header and its files for pkg-config and CMake
    InstallC {
        /// The folder that gets `include` and `lib`
        prefix: PathBuf,
    },
    /// Compiles every model case for dg2, pvc and bmg, and checks for spills and block messages
    Xe,
    /// Checks every benchmark case's kernel with spirv-val, and with ptxas for spills
    Assemble,
    /// Runs the interop examples on the software runtimes, wgpu's too
    Examples,
    /// Runs the suite and the benchmarks on this machine's GPU
    Gpu {
        /// The engine
        #[arg(default_value = "gpu")]
        engine: String,
    },
    /// Times the CPU, or this machine's GPU, beside its peers, and redraws the charts
    Bench {
        /// `cpu`, or GPU engines separated by commas. The peers are compared with the first
        #[arg(default_value = "cuda,opencl,vulkan")]
        engines: String,
    },
    /// Rewrites the weights of the GPU cost model from the timings in tests/timings
    Fit,
    /// Fuzzes the parsers and the descriptor arithmetic with libFuzzer
    Fuzz(fuzz::Args),
    /// Runs 100,000 mixed operations from eight threads on the CPU, and 10,000 on each runtime
    Stress,
    /// Checks the command's time and memory on files of 1 and 10 GiB, in 20 GiB of disk
    LargeFiles,
    /// Checks that each crate and feature builds alone, and that the packaged command runs
    Packages,
    /// Packs the tests, the command and the cases into a folder that runs without cargo
    Pack {
        /// The folder to fill
        folder: PathBuf,
    },
    /// Runs a test program, and stops it if it hangs
    #[command(hide = true, disable_help_flag = true)]
    WithinTimeLimit {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { thorough } => checks::test(thorough),
        Task::Runtimes { all } => {
            let mut runtimes = Runtimes::install()?;
            for driver in LargeDriver::ALL.into_iter().filter(|_| all) {
                driver.install(&mut runtimes)?;
            }
            runtimes.print_exports();
            Ok(())
        }
        Task::Tidy => tidy::layers(),
        Task::Conformance(args) => lists::conformance(&args, &Runtimes::install()?),
        Task::Drivers(args) => drivers::check(&args, &mut Runtimes::install()?),
        Task::Platforms => platforms::check(&Runtimes::install()?),
        Task::Instructions => instructions::count(&Runtimes::none()?),
        Task::Large { engine } => lists::large(engine),
        Task::Weights => checks::weights(&Runtimes::install()?),
        Task::Checkpoints { checks } => checks::checkpoints(&checks, &Runtimes::none()?),
        Task::Python => python::check_all(&Runtimes::install()?),
        Task::CPrograms => c_library::check(),
        Task::InstallC { prefix } => c_library::install(&prefix, "--release --package restride-c"),
        Task::Xe => xe::compile(&shell::restride("--release")?, &Runtimes::install()?, true),
        Task::Assemble => assemble::check(&shell::restride("--release")?, &Runtimes::install()?, 1),
        Task::Examples => checks::examples(&Runtimes::install()?, true),
        Task::Gpu { engine } => checks::gpu(&engine),
        Task::Bench { engines } => bench::bench(&engines),
        Task::Fit => fit::weights(&Runtimes::install()?),
        Task::Fuzz(args) => fuzz::fuzz(&args),
        Task::Stress => checks::stress(&Runtimes::install()?),
        Task::LargeFiles => checks::large_files(&Runtimes::install()?),
        Task::Packages => release::packages(),
        Task::Pack { folder } => bench::pack(&folder),
        Task::WithinTimeLimit { words } => time_limit::supervise(&words),
    }
}
