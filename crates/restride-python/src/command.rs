//! The `restride` command, and its `convert` as a function.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use restride_cli::Launcher;
use restride_cli::convert::{Args, as_json};
use restride_formats::Cancellation;

use crate::device::SIGNAL_PERIOD;
use crate::errors::raised;

/// Runs the command, and gives its exit status.
#[pyfunction]
pub(crate) fn main(py: Python<'_>, words: Vec<OsString>, interpreter: PathBuf) -> u8 {
    py.detach(|| restride_cli::main(words, &Launcher::Python(interpreter)))
}

/// The options of `restride convert`, as a dict has them.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Options {
    to: String,
    group_size: Option<usize>,
    include: Vec<String>,
    exclude: Vec<String>,
    mix: Vec<String>,
    imatrix: Option<PathBuf>,
    search: bool,
    engine: String,
    dry_run: bool,
    force: bool,
}

/// Converts a model, and gives the report as JSON.
#[pyfunction]
pub(crate) fn convert(
    py: Python<'_>,
    model: PathBuf,
    out: PathBuf,
    options: Options,
) -> PyResult<String> {
    let Options { to, group_size, include, exclude, mix, imatrix, search, engine, dry_run, force } =
        options;
    let (no_search, json) = (!search, true);
    let args = Args {
        model,
        out,
        to,
        group_size,
        include,
        exclude,
        mix,
        imatrix,
        no_search,
        engine,
        dry_run,
        force,
        json,
    };
    // The work gets threads of its own. This one stays free for signals, and a forked process lacks
    // those of the global pool.
    let pool = rayon::ThreadPoolBuilder::new().build();
    let pool = pool.map_err(|error| PyRuntimeError::new_err(format!("threads: {error}")))?;
    let cancellation = Cancellation::new();
    let report = py.detach(|| {
        let (sender, outcomes) = mpsc::channel();
        pool.in_place_scope(|scope| {
            let (args, cancellation) = (&args, &cancellation);
            scope.spawn(move |_| {
                _ = sender.send(restride_cli::convert::convert(args, cancellation))
            });
            loop {
                match outcomes.recv_timeout(SIGNAL_PERIOD) {
                    Ok(outcome) => return outcome.map_err(raised),
                    // The scope passes the thread's panic on.
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(PyRuntimeError::new_err("it panicked"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals())
                            .inspect_err(|_| cancellation.cancel())?;
                    }
                }
            }
        })
    });
    Ok(as_json(&report?).to_string())
}
