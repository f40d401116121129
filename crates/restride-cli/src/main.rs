//! The `restride` command.

mod bench;
mod convert;
mod devices;
mod explain;
mod files;
mod parts;
mod reorder;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use restride::{Error, ErrorKind, Result};

/// Changes tensors' layouts and types, quantizes, joins and splits them, at the speed of a copy.
#[derive(Parser)]
#[command(name = "restride", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the engines that this machine has
    Devices(devices::Args),
    /// Changes a tensor's layout and type
    Reorder(reorder::Args),
    /// Joins tensors along an axis
    Concat(parts::ConcatArgs),
    /// Cuts a tensor along an axis
    Split(parts::SplitArgs),
    /// Quantizes a Hugging Face model, or turns a quantized one back into floats
    Convert(convert::Args),
    /// Checks or times cases in benchdnn's syntax
    Bench(bench::Args),
    /// Shows how a case runs, and its plan or kernel
    Explain(explain::Args),
}

fn main() -> ExitCode {
    let outcome =
        match Cli::parse_from(bench::set_cases_apart(std::env::args_os().collect())).command {
            Command::Devices(args) => devices::run(&args).map(|()| true),
            Command::Reorder(args) => reorder::run(&args).map(|()| true),
            Command::Concat(args) => parts::concat(&args).map(|()| true),
            Command::Split(args) => parts::split(&args).map(|()| true),
            Command::Convert(args) => convert::run(&args).map(|()| true),
            Command::Bench(args) => bench::run(&args),
            Command::Explain(args) => explain::run(&args).map(|()| true),
        };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            note(format_args!("restride: {error}"));
            ExitCode::from(exit_status(&error))
        }
    }
}

/// 2 for a wrong call or bad input, and 1 for anything else.
fn exit_status(error: &Error) -> u8 {
    use ErrorKind::{Device, EngineUnavailable, Internal, Io, OutOfMemory, Unsupported};
    if matches!(
        error.kind(),
        Device | EngineUnavailable | Internal | Io | OutOfMemory | Unsupported
    ) {
        1
    } else {
        2
    }
}

/// Prints to standard output, which may be closed or full.
fn print(output: impl AsRef<[u8]>) -> Result<()> {
    std::io::stdout().write_all(output.as_ref()).map_err(|error| {
        Error::new(ErrorKind::Io, "standard output", error, "send it somewhere that takes it all")
    })
}

/// Prints a line to standard error. If that fails, there is nowhere left to say so.
fn note(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

fn invalid(
    argument: impl std::fmt::Display,
    problem: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}
