//! `restride convert`.

use std::path::PathBuf;

use indicatif::DecimalBytes;
use restride::Result;
use restride_formats::checkpoint::{Conversion, Format, Reason, Report};
use serde_json::{Value, json};

use crate::signals;
use crate::terminal::{self, print};

const WORST_SHOWN: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder with config.json and safetensors files
    model: PathBuf,
    /// The folder to write
    out: PathBuf,
    /// fp8-block, int8, fp8, int4, mxfp4, mxfp8 or nvfp4; or f32, f16 or bf16, which undo those
    #[arg(long, value_name = "SCHEME")]
    to: String,
    /// How many weights of a row share a scale [default: 128 for int4 and fp8-block]
    #[arg(long, value_name = "N")]
    group_size: Option<usize>,
    /// Converts only the tensors that match, such as 'mlp' or 'layers.*.q_proj'
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Copies the tensors that match as they are
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Says what would be done, and writes nothing
    #[arg(long)]
    dry_run: bool,
    /// Replaces the files of a model in OUT, and keeps all others
    #[arg(long)]
    force: bool,
    /// The report as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let format: Format = args.to.parse()?;
    let conversion = Conversion::new(&args.model, format).overwrite(args.force);
    let conversion = args.group_size.into_iter().fold(conversion, Conversion::group_size);
    let conversion = args.include.iter().fold(conversion, Conversion::include);
    let conversion = args.exclude.iter().fold(conversion, Conversion::exclude);
    let report = match args.dry_run {
        true => conversion.dry_run(&args.out)?,
        false => write(&conversion, args)?,
    };
    print(match args.json {
        true => format!("{}\n", as_json(&report)),
        false => as_lines(&report, format, args.dry_run).join("\n") + "\n",
    })
}

fn write(conversion: &Conversion, args: &Args) -> Result<Report> {
    let bar = terminal::bar();
    let conversion = conversion.clone().cancellation(&signals::cancellation()?);
    conversion.write_with_progress(&args.out, |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
        bar.set_message(progress.tensor.escape_debug().to_string());
    })
}

fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.display().to_string()).collect()
}

fn as_json(report: &Report) -> Value {
    let converted = report
        .converted
        .iter()
        .map(|x| json!({"name": x.name, "relative_error": x.relative_error}));
    let left_alone =
        report.left_alone.iter().map(|x| json!({"name": x.name, "reason": x.reason.to_string()}));
    json!({
        "bytes_before": report.bytes_before,
        "bytes_after": report.bytes_after,
        "converted": Vec::from_iter(converted),
        "left_alone": Vec::from_iter(left_alone),
        "suggested_group_size": report.suggested_group_size,
        "dropped_tensors": report.dropped_tensors,
        "skipped_files": Vec::from_iter(report.skipped_files.iter().map(|x| x.to_string_lossy())),
        "replaced_files": names(&report.existing_files.replaced),
        "removed_files": names(&report.existing_files.removed),
        "kept_files": names(&report.existing_files.kept),
    })
}

/// The long lists come first, so that the summary stays on the screen.
fn as_lines(report: &Report, format: Format, is_dry: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let mut list = |title: &str, items: Vec<String>| {
        lines.extend((!items.is_empty()).then(|| format!("{title}:")));
        lines.extend(items.iter().map(|item| format!("  {}", item.escape_debug())));
    };
    let mut left_alone = Vec::from_iter(&report.left_alone);
    left_alone.sort_by_key(|left| left.reason);
    for same in left_alone.chunk_by(|x, y| x.reason == y.reason) {
        let title = format!("Left alone ({})", same[0].reason);
        list(&title, same.iter().map(|left| left.name.clone()).collect());
    }
    list("Dropped, since only a quantized model uses them", report.dropped_tensors.clone());
    let files = report.skipped_files.iter().map(|path| path.display().to_string());
    list("Files not carried over", files.collect());
    let existing = &report.existing_files;
    list(if is_dry { "Would replace" } else { "Replaced" }, names(&existing.replaced));
    list(if is_dry { "Would remove" } else { "Removed" }, names(&existing.removed));
    list(if is_dry { "Would keep" } else { "Kept" }, names(&existing.kept));
    let errors = report.converted.iter().filter_map(|x| Some((x.relative_error?, &x.name)));
    let mut errors: Vec<_> = errors.collect();
    errors.sort_by(|x, y| y.0.total_cmp(&x.0));
    let worst = errors.iter().take(WORST_SHOWN).map(|(error, name)| format!("{error:.4}  {name}"));
    list("Worst relative errors", worst.collect());

    lines.push(format!(
        "{} {} tensors to {format} and {} {} alone. Size: {} before, {} after.",
        if is_dry { "Would convert" } else { "Converted" },
        report.converted.len(),
        if is_dry { "leave" } else { "left" },
        left_alone.len(),
        DecimalBytes(report.bytes_before),
        DecimalBytes(report.bytes_after),
    ));
    if let Some(size) = report.suggested_group_size {
        let count = left_alone.iter().filter(|left| left.reason == Reason::GroupSize).count();
        lines.push(format!(
            "The group size does not divide {count} weights; try --group-size={size}."
        ));
    }
    lines
}
