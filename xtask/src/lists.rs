//! Runs batch files through `restride bench`, and counts the outcomes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::runtimes::Runtimes;
use crate::shell::{command, json_lines, restride, root};

const DRIVERS: [&str; 2] = ["reorder", "concat"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of benchdnn's lists, in `reorder/` and `concat/`
    #[arg(long)]
    inputs: PathBuf,
    /// The engines [default: cpu, interp, and each device]
    #[arg(long)]
    engine: Vec<String>,
    /// Runs every Nth case [default: all on cpu, and fewer where each needs a kernel]
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
}

/// One of benchdnn's batch files.
pub(crate) struct List {
    /// `reorder` or `concat`.
    pub(crate) driver: &'static str,
    pub(crate) path: PathBuf,
}

impl List {
    /// The tensors of such a list are thousands of times larger than the others'.
    pub(crate) fn is_from_models(&self) -> bool {
        self.path.to_string_lossy().contains("fwks")
    }
}

pub(crate) fn all(inputs: &Path) -> Result<Vec<List>> {
    let mut lists = Vec::new();
    for driver in DRIVERS {
        let entries = std::fs::read_dir(std::path::absolute(inputs)?.join(driver))?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        lists.extend(paths.into_iter().map(|path| List { driver, path }));
    }
    Ok(lists)
}

type Counts = BTreeMap<String, usize>;

/// Runs one list, and reports each case that did not pass.
fn bench(
    mut bench: Command,
    driver: &str,
    list: &Path,
    engine: &str,
    counts: &mut Counts,
) -> Result<()> {
    bench.args(["--json", &format!("--{driver}"), "--engine", engine, "--batch"]).arg(list);
    for row in json_lines(&mut bench, true)? {
        let field = |name: &str| row[name].as_str().unwrap_or_default();
        if field("status") != "passed" {
            println!(
                "{} on {engine}: --{driver} {}: {}",
                field("status"),
                field("case"),
                field("reason")
            );
        }
        *counts.entry(field("status").to_owned()).or_default() += 1;
    }
    Ok(())
}

fn conclude(engine: &str, counts: &Counts) -> Result<()> {
    println!("{engine}: {counts:?}");
    let is_good = |status: &String| status == "passed" || status == "skipped";
    ensure!(
        counts.contains_key("passed") && counts.keys().all(is_good),
        "not all cases passed on {engine}"
    );
    Ok(())
}

/// The engines that `restride devices` lists, or only the CPU and real GPUs.
fn devices(mut command: Command, only_gpus: bool) -> Result<Vec<String>> {
    let rows = json_lines(command.args(["devices", "--json"]), false)?;
    let wanted =
        rows.iter().filter(|row| !only_gpus || row["gpu"] == true || row["engine"] == "cpu");
    Ok(wanted.filter_map(|row| row["engine"].as_str().map(str::to_owned)).collect())
}

/// Runs every `stride`th case of each list. None leaves a list out.
fn run_lists(
    binary: &Path,
    inputs: &Path,
    engine: &str,
    runtimes: &Runtimes,
    stride: impl Fn(bool) -> Option<usize>,
) -> Result<()> {
    let mut counts = Counts::new();
    for list in all(inputs)? {
        let Some(stride) = stride(list.is_from_models()) else { continue };
        let mut command = command(binary, &format!("bench --sample={stride}"));
        command.envs(&runtimes.variables);
        bench(command, list.driver, &list.path, engine, &mut counts)?;
    }
    conclude(engine, &counts)
}

pub(crate) fn conformance(args: &Args, runtimes: &Runtimes) -> Result<()> {
    let (binary, mut engines) = (restride("--release")?, args.engine.clone());
    if engines.is_empty() {
        let mut command = command(&binary, "");
        command.envs(&runtimes.variables);
        engines = [devices(command, false)?, vec!["interp".to_owned()]].concat();
    }
    engines.iter().try_for_each(|engine| {
        // Primes, so that a sample does not keep meeting the same values of the lists.
        run_lists(&binary, &args.inputs, engine, runtimes, |from_models| match from_models {
            _ if args.sample.is_some() => args.sample,
            _ if engine == "cpu" => Some(1),
            true => (!engine.starts_with("interp")).then_some(13),
            false => Some(if engine.starts_with("interp") { 1 } else { 7 }),
        })
    })
}

/// A sample that is small enough for every test run.
pub(crate) fn smoke(binary: &Path, inputs: &Path, runtimes: &Runtimes) -> Result<()> {
    let engines = [("cpu", 23), ("interp", 53), ("interp:pvc", 59)].into_iter();
    engines.chain(runtimes.engines().into_iter().map(|engine| (engine, 499))).try_for_each(
        |(engine, stride)| {
            run_lists(binary, inputs, engine, runtimes, |from_models| {
                (!from_models).then_some(stride)
            })
        },
    )
}

pub(crate) fn large(mut engines: Vec<String>) -> Result<()> {
    let binary = restride("--release")?;
    if engines.is_empty() {
        engines = devices(command(&binary, ""), true)?;
    }
    engines.iter().try_for_each(|engine| {
        let mut counts = Counts::new();
        for driver in DRIVERS {
            bench(
                command(&binary, "bench"),
                driver,
                &root().join(format!("tests/cases/large.{driver}")),
                engine,
                &mut counts,
            )?;
        }
        conclude(engine, &counts)
    })
}
