//! The `restride` command, as a library that its executable and the Python package both call. Its
//! options are promised, but this crate's items are not.

mod bench;
mod cases;
pub mod convert;
mod devices;
mod doctor;
mod explain;
mod files;
mod help;
mod inputs;
mod inspect;
mod parts;
mod reorder;
mod signals;
mod terminal;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};
use restride::{Error, ErrorKind, Result};

use crate::terminal::{note, print};

/// Changes tensors' layouts and types, quantizes, joins and splits them, at the speed of a copy.
#[derive(Parser)]
#[command(name = "restride", version, after_help = help::MAIN)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Lists the engines that this machine has
    #[command(after_help = help::DEVICES)]
    Devices(devices::Args),
    /// Tries each driver and device, and says what works and what to install
    #[command(after_help = help::DOCTOR)]
    Doctor(doctor::Args),
    /// Changes a tensor's layout and type
    #[command(after_help = help::REORDER)]
    Reorder(Box<reorder::Args>),
    /// Joins tensors along an axis
    #[command(after_help = help::CONCAT)]
    Concat(parts::ConcatArgs),
    /// Cuts a tensor along an axis
    #[command(after_help = help::SPLIT)]
    Split(parts::SplitArgs),
    /// Quantizes a Hugging Face model, makes a GGUF file of it, or turns a quantized one back into floats
    #[command(after_help = help::CONVERT)]
    Convert(convert::Args),
    /// Shows the metadata and the tensors of a file or a model
    #[command(after_help = help::INSPECT)]
    Inspect(inspect::Args),
    /// Checks or times cases in benchdnn's syntax
    #[command(after_help = help::BENCH)]
    Bench(bench::Args),
    /// Shows how a case runs, and its plan or kernel
    #[command(after_help = help::EXPLAIN)]
    Explain(explain::Args),
    /// Prints the script that completes this command's options in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

/// How the command starts itself again, as `doctor` does.
#[derive(Clone, Debug)]
pub enum Launcher {
    /// It is this process's executable.
    Executable,
    /// This Python interpreter has it as the module `restride`.
    Python(std::path::PathBuf),
}

/// Runs the command with these words, of which the first is its name, and gives its exit status. It
/// takes over the process's logging and signals, and may end the process.
pub fn main(words: Vec<OsString>, launcher: &Launcher) -> u8 {
    terminal::start_logging();
    let outcome = run(Cli::parse_from(cases::set_cases_apart(words)).command, launcher);
    signals::end_if_received();
    match outcome {
        Ok(went_well) => u8::from(!went_well),
        Err(error) => {
            note(format_args!("restride: {error}"));
            exit_status(&error)
        }
    }
}

/// Gives whether all went well: `bench` and `doctor` report what failed themselves.
fn run(command: Command, launcher: &Launcher) -> Result<bool> {
    // Any command that compiles a kernel writes to the cache, so all of them watch for signals.
    signals::cancellation()?;
    match command {
        Command::Devices(args) => devices::run(&args)?,
        Command::Doctor(args) => return doctor::run(&args, launcher),
        Command::Reorder(args) => reorder::run(&args)?,
        Command::Concat(args) => parts::concat(&args)?,
        Command::Split(args) => parts::split(&args)?,
        Command::Convert(args) => convert::run(&args)?,
        Command::Inspect(args) => inspect::run(&args)?,
        Command::Bench(args) => return bench::run(&args),
        Command::Explain(args) => explain::run(&args)?,
        Command::Completions { shell } => completions(shell)?,
    }
    Ok(true)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "restride", &mut script);
    print(script)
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

fn invalid(
    argument: impl std::fmt::Display,
    problem: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}
