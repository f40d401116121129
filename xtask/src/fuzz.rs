//! Fuzzes the targets of `tests/fuzz` with libFuzzer, on the stable compiler.

use anyhow::{Context, Result};

use crate::shell::{command, json_lines, root, run};

const TARGETS: [&str; 8] =
    ["tags", "cases", "attributes", "blobs", "descriptors", "files", "gguf", "sentencepiece"];
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares --cfg=fuzzing";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The targets [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

/// The corpus, and an input that fails, are kept in `target/fuzz`.
pub(crate) fn fuzz(args: &Args) -> Result<()> {
    // With a target named, the flags do not reach the build scripts.
    let mut build = crate::shell::cargo(
        "build --locked --package restride-fuzz --target host-tuple --target-dir target/fuzz \
         --features libfuzzer,libfuzzer-sys/link_libfuzzer --message-format=json-render-diagnostics \
         --config profile.dev.package.restride-cpu.opt-level=1",
    );
    let messages = json_lines(build.env("RUSTFLAGS", COVERAGE), false)?;
    let program =
        messages.iter().find_map(|x| x["executable"].as_str()).context("none was built")?;
    let is_wanted = |name: &&str| args.targets.is_empty() || args.targets.iter().any(|x| x == name);
    TARGETS.into_iter().filter(is_wanted).try_for_each(|target| {
        let corpus = root().join("target/fuzz/corpus").join(target);
        std::fs::create_dir_all(&corpus)?;
        let limits =
            "-timeout=5 -rss_limit_mb=2048 -max_len=2048 -verbosity=0 -print_final_stats=1";
        let mut fuzzer = command(program, &format!("{limits} -max_total_time={}", args.seconds));
        fuzzer.arg(format!("-artifact_prefix=target/fuzz/{target}-")).arg(corpus);
        run(fuzzer.env("RESTRIDE_FUZZ_TARGET", target))
    })
}
