//! Runs other programs.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A program with some words, to run in the workspace.
pub(crate) fn command(program: impl AsRef<OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace()).current_dir(root());
    command
}

pub(crate) fn cargo(words: &str) -> Command {
    command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), words)
}

fn name(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// Runs a command with its output on standard error, which leaves ours for results.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    eprintln!("$ {}", name(command));
    let status = command.stdout(std::io::stderr()).status().with_context(|| name(command))?;
    ensure!(status.success(), "`{}` ended with {status}", name(command));
    Ok(())
}

/// As [`run`], and fails too if a validation layer or the leak checker complains, which leaves the
/// status at 0.
pub(crate) fn run_validated(command: &mut Command) -> Result<()> {
    eprintln!("$ {}", name(command));
    let status = watched(command, true)?.0;
    ensure!(status.success(), "`{}` ended with {status}", name(command));
    Ok(())
}

/// Does two jobs at once, and gives the result of the first.
pub(crate) fn side_by_side<T>(
    first: impl FnOnce() -> Result<T>,
    second: impl FnOnce() -> Result<()> + Send,
) -> Result<T> {
    std::thread::scope(|scope| {
        let (other, result) = (scope.spawn(second), first());
        other.join().ok().context("a job panicked")?.and(result)
    })
}

/// A pipe's lines without the leak checker's balanced tables. With `echo` they are passed on too.
fn lines(pipe: impl Read, echo: bool) -> Vec<String> {
    let all = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
    let kept = all.map(|line| String::from_utf8_lossy(&line).into_owned()).filter(|line| {
        let in_table =
            ["\\--->", "Check balance", "--------"].iter().any(|mark| line.contains(mark))
                || line.trim_start().starts_with("ze") && line.ends_with('|');
        !in_table || line.contains("LEAK =")
    });
    let pass_on = |line: &String| {
        if echo {
            eprintln!("{line}");
        }
    };
    kept.inspect(pass_on).collect()
}

/// Runs a command, and gives its standard output.
fn watched(command: &mut Command, echo: bool) -> Result<(ExitStatus, Vec<String>)> {
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| name(command))?;
    let (output, errors) =
        child.stdout.take().zip(child.stderr.take()).context("there is no pipe")?;
    let watcher = std::thread::spawn(move || lines(errors, true));
    let (output, status) = (lines(output, echo), child.wait()?);
    let errors = watcher.join().ok().context("the watcher panicked")?;
    let complains = |line: &&String| {
        ["LEAK =", "Validation Error", "Validation Warning"].iter().any(|mark| line.contains(mark))
    };
    if let Some(complaint) = output.iter().chain(&errors).find(complains) {
        bail!("`{}` reported {complaint}", name(command));
    }
    Ok((status, output))
}

/// A command's output, as one JSON value a line. The command may fail only if `may_fail`.
pub(crate) fn json_lines(command: &mut Command, may_fail: bool) -> Result<Vec<Value>> {
    let (status, lines) = watched(command, false)?;
    let reported = may_fail && status.code() == Some(1) && !lines.is_empty();
    ensure!(status.success() || reported, "`{}` ended with {status}", name(command));
    lines.iter().map(|line| Ok(line.parse()?)).collect()
}

/// Writes a shell's script that can be run, and the folder that holds it.
pub(crate) fn write_script(path: &Path, text: &str) -> Result<()> {
    std::fs::create_dir_all(path.parent().context("a script needs a folder")?)?;
    std::fs::write(path, format!("#!/bin/sh\n{text}"))?;
    run(command("chmod", "+x").arg(path))
}

pub(crate) fn exists(program: &str) -> bool {
    std::env::var_os("PATH").is_some_and(|path| {
        std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
    })
}

/// Builds with these words, and gives each executable and shared library by its target's name.
pub(crate) fn build(words: &str) -> Result<Vec<(String, PathBuf)>> {
    let messages = json_lines(
        cargo(words).args(["--locked", "--message-format=json-render-diagnostics"]),
        false,
    )?;
    let executable = |message: &Value| {
        let is_library = message["target"]["crate_types"][0] == "cdylib";
        let path = if is_library { &message["filenames"][0] } else { &message["executable"] };
        Some((message["target"]["name"].as_str()?.to_owned(), path.as_str()?.into()))
    };
    Ok(messages.iter().filter_map(executable).collect())
}

/// The words with which cargo picks the same features as for the tests, and so builds nothing twice.
pub(crate) const AS_TESTED: &str = "--workspace --examples";

/// Builds the `restride` command, with more words for cargo.
pub(crate) fn restride(words: &str) -> Result<PathBuf> {
    built("restride", &format!("--bin restride {words}"))
}

/// Builds one of the programs in `tests/src/bin`.
pub(crate) fn tool(name: &str) -> Result<PathBuf> {
    built(name, &format!("--bin {name} --features restride-tests/tools {AS_TESTED}"))
}

/// Builds with these words, and gives one program or shared library.
pub(crate) fn built(name: &str, words: &str) -> Result<PathBuf> {
    let found = build(&format!("build {words}"))?.into_iter().find(|built| built.0 == name);
    Ok(found.with_context(|| format!("cargo built no {name}"))?.1)
}

/// All that a command prints, which is the error if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{text}");
    Ok(text)
}

/// The workspace's packages, as cargo describes them.
pub(crate) fn packages() -> Result<Vec<Value>> {
    let metadata =
        json_lines(&mut cargo("metadata --format-version=1 --no-deps"), false)?.remove(0);
    metadata["packages"].as_array().cloned().context("cargo lists no packages")
}
