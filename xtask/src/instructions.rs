//! Counts the instructions that the CPU's hot loops execute for each element, with NEON and with AVX2.
//!
//! qemu logs each instruction when it first translates it, and again each time that it runs it. That shows what no
//! timing here can: that the code for Arm is vector code.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::platforms::{self, ARM, EMULATOR};
use crate::runtimes::Runtimes;
use crate::shell::{command, output, root, run};

const X86: &str = "x86_64-unknown-linux-gnu";
/// In a loop that is vector code, at least this share of the instructions work on vectors. A transpose needs
/// about as many others for the addresses of its rows.
const LEAST_VECTOR_SHARE: f64 = 0.4;

#[derive(Clone, Copy, Default)]
struct Count {
    all: u64,
    on_vectors: u64,
}

/// What one of the traced program's runs has executed.
struct Run {
    name: String,
    per_element: f64,
    vector_share: f64,
}

pub(crate) fn count(runtimes: &Runtimes) -> Result<()> {
    let (tools, folder) = (platforms::install(runtimes)?, root().join("target/platforms"));
    let traced = |target: &str, emulator: &str| {
        let words = format!(
            "build --locked --release --package restride-cpu --example traced --target {target}"
        );
        run(platforms::cargo(&tools, &folder, &words).env("CARGO_PROFILE_RELEASE_STRIP", "none"))?;
        trace(emulator, &folder.join(target).join("release/examples/traced"))
    };
    let (arm, x86) = (traced(ARM, EMULATOR)?, traced(X86, "qemu-x86_64 -cpu max,-erms")?);
    println!("| Loop | NEON | AVX2 |\n|---|--:|--:|");
    let cell = |run: &Run| format!("{:.2} ({:.0}%)", run.per_element, 100.0 * run.vector_share);
    for (arm, x86) in arm.iter().zip(&x86) {
        println!("| {} | {} | {} |", arm.name, cell(arm), cell(x86));
    }
    let scalar = Vec::from_iter(
        arm.iter().filter(|run| run.vector_share < LEAST_VECTOR_SHARE).map(|run| &run.name),
    );
    ensure!(scalar.is_empty(), "these are not vector code with NEON: {scalar:?}");
    Ok(())
}

fn trace(emulator: &str, program: &Path) -> Result<Vec<Run>> {
    let log = tempfile::NamedTempFile::new()?;
    let (emulator, words) = emulator.split_once(' ').context("an emulator has options")?;
    let mut emulated = command(emulator, words);
    // These are the older and the newer name for translating one instruction at a time.
    emulated.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1");
    // One trace must have all of a run.
    emulated.env("RAYON_NUM_THREADS", "1");
    let printed =
        output(emulated.args(["-d", "in_asm,exec,nochain", "-D"]).arg(log.path()).arg(program))?;
    let counts = between_marks(&std::fs::read_to_string(log.path())?)?;
    ensure!(
        counts.len() == printed.lines().count(),
        "the trace has {} runs for: {printed}",
        counts.len()
    );
    let runs = printed.lines().zip(counts).map(|(line, Count { all, on_vectors })| {
        let (elements, name) = line.split_once(' ').context("a line has a count and a name")?;
        let (per_element, vector_share) =
            (all as f64 / elements.parse::<f64>()?, on_vectors as f64 / all as f64);
        Ok(Run { name: name.to_owned(), per_element, vector_share })
    });
    runs.collect()
}

/// What is executed between each two calls of the function `mark`.
fn between_marks(log: &str) -> Result<Vec<Count>> {
    let (mut is_on_vectors, mut runs, mut current) = (HashMap::new(), Vec::new(), None::<Count>);
    let mut was_in_mark = false;
    for line in log.lines() {
        if let Some((address, text)) = line.strip_prefix("0x").and_then(|rest| rest.split_once(':'))
        {
            let has_vector = text.split(|own: char| !own.is_alphanumeric()).any(is_vector_register);
            // qemu's disassembler lacks a few instructions of AVX2, and shows their first byte.
            is_on_vectors
                .insert(u64::from_str_radix(address, 16)?, has_vector || text.contains(".byte"));
        } else if line.starts_with("Trace") {
            let address =
                u64::from_str_radix(line.split('/').nth(1).context("a trace has an address")?, 16)?;
            let is_in_mark = line.contains("traced4mark");
            let enters_mark = is_in_mark && !was_in_mark;
            was_in_mark = is_in_mark;
            match &mut current {
                None if enters_mark => current = Some(Count::default()),
                Some(_) if enters_mark => runs.extend(current.take()),
                Some(count) => {
                    count.all += 1;
                    count.on_vectors += u64::from(is_on_vectors[&address]);
                }
                None => {}
            }
        }
    }
    Ok(runs)
}

fn is_vector_register(word: &str) -> bool {
    let kind = word.trim_end_matches(|own: char| own.is_ascii_digit());
    kind.len() < word.len() && ["v", "q", "xmm", "ymm"].contains(&kind)
}
