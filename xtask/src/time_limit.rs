//! Stops a test program that hangs, so that the test command fails instead of waiting for ever.
//!
//! Cargo has no such limit, but it can start each test program through a runner. That runner is
//! xtask itself, under a hidden command.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{cargo, command};

/// The whole test command takes less than this on two cores, so one program that needs it hangs.
const LIMIT: Duration = Duration::from_secs(20 * 60);
const POLLING_PERIOD: Duration = Duration::from_millis(20);
const HIDDEN_COMMAND: &str = "within-time-limit";

/// `cargo test` with these words, and with the limit on each test program.
pub(crate) fn cargo_test(words: &str) -> Result<Command> {
    // A list of strings in JSON is one in TOML too.
    let runner = serde_json::to_string(&(std::env::current_exe()?, HIDDEN_COMMAND))?;
    let mut test = cargo("test --locked --no-fail-fast --config");
    test.arg(format!("target.'cfg(all())'.runner={runner}")).args(words.split_whitespace());
    Ok(test)
}

/// As [`command`], with the limit.
pub(crate) fn limited(program: impl AsRef<OsStr>, words: &str) -> Result<Command> {
    let mut runner = command(std::env::current_exe()?, HIDDEN_COMMAND);
    runner.arg(program).args(words.split_whitespace());
    Ok(runner)
}

/// The hidden command: runs a program with its arguments.
pub(crate) fn supervise(words: &[OsString]) -> Result<()> {
    let (program, arguments) = words.split_first().context("there is no program to run")?;
    run_within(Command::new(program).args(arguments), LIMIT)
}

fn run_within(command: &mut Command, limit: Duration) -> Result<()> {
    let name = command.get_program().display().to_string();
    let start = Instant::now();
    let mut child = command.spawn().with_context(|| format!("starting {name}"))?;
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{name} ended with {status}");
            return Ok(());
        }
        std::thread::sleep(POLLING_PERIOD);
    }
    child.kill()?;
    child.wait()?;
    bail!("{name} was stopped, since it had not ended after {limit:?}")
}

#[test]
#[cfg(unix)]
fn a_program_that_hangs_or_fails_is_an_error() {
    let hung = run_within(&mut command("sleep", "60"), Duration::from_millis(50)).unwrap_err();
    assert!(hung.to_string().contains("was stopped"), "{hung}");
    assert!(run_within(&mut command("false", ""), LIMIT).is_err());
    run_within(&mut command("true", ""), LIMIT).unwrap();
}
