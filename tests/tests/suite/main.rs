//! The suite. Each test runs on all of `restride_tests::engines`.

mod addresses;
mod arrays;
#[cfg(target_os = "linux")]
mod awkward;
mod batches;
mod blobs;
mod c_interop;
mod cache;
mod compensation;
mod conformance;
mod conversions;
mod cpu;
mod division;
mod dlpack;
mod faults;
mod inference;
mod interop;
mod kernels;
mod late_shapes;
mod level_zero;
mod lookups;
mod messages;
mod mixed_types;
mod oclgrind;
mod onednn;
mod post_ops;
mod quantize;
mod search;
mod serving;
mod slides;
mod stochastic;
mod stored;
mod threads;
mod tilings;
mod transfers;
mod tuning;
mod views;
mod xe;

use std::process::Command;

use restride_tests::{case, desc};

/// The variable with which a child says that it expects messages from the validation layer.
const PLANTED: &str = "RESTRIDE_PLANTED_FAULT";

/// Runs `body` in a second process of the current test, with these variables. The first process
/// gets its output, and the second gets `None`.
fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    const INSIDE: &str = "RESTRIDE_INSIDE_CHILD";
    if std::env::var_os(INSIDE).is_some() {
        body();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let output = command.env(INSIDE, "1").envs(variables.iter().copied()).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    let planted = variables.iter().any(|variable| variable.0 == PLANTED);
    assert!(planted || !stdout.contains("Validation "), "{stdout}");
    Some(stderr + &stdout)
}
