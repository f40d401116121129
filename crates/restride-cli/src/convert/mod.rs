//! `restride convert`.

mod summary;

use std::path::PathBuf;

use restride::{Engine, Result};
use restride_formats::Cancellation;
use restride_formats::checkpoint::{Conversion, Format, LinearWeights, Origin, Report, Support};
use serde_json::{Value, json};

use self::summary::Run;
use crate::terminal::{self, print};
use crate::{invalid, signals};

/// What to convert, and how.
#[derive(clap::Args, Debug)]
pub struct Args {
    /// A model's folder; for the plain types also a pipeline, an adapter or a .safetensors file; or a GGUF file
    pub model: PathBuf,
    /// The folder to write, or a file that ends in .gguf
    pub out: PathBuf,
    /// fp8-block, int8, fp8, int4, int4-asym, mxfp4, mxfp8 or nvfp4; for GGUF Q4_K_M, Q5_K_M, Q6_K, Q8_0 or Q4_0; or f32, f16 or bf16
    #[arg(long, value_name = "SCHEME")]
    pub to: String,
    /// How many weights of a row share a scale [default: 128 for fp8-block; for int4 and int4-asym, one that fits]
    #[arg(long, value_name = "N")]
    pub group_size: Option<usize>,
    /// Converts only the tensors that match, such as 'mlp', 'layers.*.o_proj' or 're:.*o_proj$'
    #[arg(long, value_name = "PATTERN")]
    pub include: Vec<String>,
    /// Leaves the tensors that match alone, with the layers fused with them; into a quantized model, quantized ones are decoded
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Gives another scheme to the tensors that match, as in 'down_proj=int8'
    #[arg(long, value_name = "PATTERN=SCHEME")]
    pub mix: Vec<String>,
    /// Weighs the search for scales by an importance matrix from llama-imatrix
    #[arg(long, value_name = "FILE")]
    pub imatrix: Option<PathBuf>,
    /// Takes each scale from its group's largest magnitude, as other tools do
    #[arg(long)]
    pub no_search: bool,
    /// An engine that `restride devices` lists, or gpu; all give the same files
    #[arg(long, default_value = "cpu")]
    pub engine: String,
    /// Says what would be done, and writes nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replaces the files of a model in OUT, and keeps all others
    #[arg(long)]
    pub force: bool,
    /// The report as one JSON object, with every tensor and file
    #[arg(long)]
    pub json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let report = convert(args, &signals::cancellation()?)?;
    let run = if args.dry_run { Run::Dry } else { Run::Real };
    print(match args.json {
        true => format!("{}\n", as_json(&report)),
        false => summary::lines(&report, args.to.parse()?, run).join("\n") + "\n",
    })
}

/// Converts a model with a progress bar on a terminal, and prints nothing else.
pub fn convert(args: &Args, cancellation: &Cancellation) -> Result<Report> {
    let format: Format = args.to.parse()?;
    let conversion = Conversion::new(&args.model, format).overwrite(args.force);
    let conversion = args.group_size.into_iter().fold(conversion, Conversion::group_size);
    let conversion = args.include.iter().fold(conversion, Conversion::include);
    let conversion = args.exclude.iter().fold(conversion, Conversion::exclude);
    let conversion = args.mix.iter().try_fold(conversion, |own, text| with_mix(own, text))?;
    let conversion = args.imatrix.iter().fold(conversion, Conversion::importance_matrix);
    let conversion = conversion.search(!args.no_search).engine(&Engine::open(&args.engine)?);
    if args.dry_run {
        return conversion.dry_run(&args.out);
    }
    let bar = terminal::bar();
    conversion.cancellation(cancellation).write_with_progress(&args.out, |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
        bar.set_message(progress.tensor.escape_debug().to_string());
    })
}

fn with_mix(conversion: Conversion, text: &str) -> Result<Conversion> {
    // A regular expression may have an equals sign of its own.
    let Some((pattern, scheme)) = text.rsplit_once('=') else {
        return Err(invalid(
            "--mix",
            format!("is {text:?}"),
            "give a pattern and a scheme, as in down_proj=int8",
        ));
    };
    Ok(conversion.mix(pattern, scheme.parse()?))
}

/// The report as `--json` prints it.
pub fn as_json(report: &Report) -> Value {
    let names = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|x| x.display().to_string()));
    let converted = report.converted.iter().map(|tensor| {
        json!({
            "name": tensor.name,
            "to": tensor.format.to_string(),
            "not_quantized": tensor.not_quantized.map(|reason| reason.to_string()),
            "repacked": tensor.origin == Origin::Repacked,
            "rounded_twice": tensor.is_rounded_twice(),
            "has_importance": tensor.has_importance,
            "is_fallback": tensor.is_fallback,
            "relative_error": tensor.relative_error,
        })
    });
    let left_alone = report.left_alone.iter();
    let left_alone =
        left_alone.map(|left| json!({"name": left.name, "reason": left.reason.to_string()}));
    let share = |linear: LinearWeights| linear.quantized.weights as f64 / linear.all.weights as f64;
    let loaders = report.loaders.iter().map(|verdict| {
        json!({
            "name": verdict.loader.to_string(),
            "takes_it": !matches!(verdict.support, Support::Refuses { .. }),
            "decodes_on_load": verdict.support == Support::Decodes,
            "tried_with_architecture": verdict.knows_architecture,
            "note": verdict.to_string(),
        })
    });
    json!({
        "bytes_before": report.bytes_before,
        "bytes_after": report.bytes_after,
        "quantized_share": report.linear_weights.map(share),
        "group_size": report.group_size,
        "suggested_group_size": report.suggested_group_size,
        "loaders": Vec::from_iter(loaders),
        "converted": Vec::from_iter(converted),
        "left_alone": Vec::from_iter(left_alone),
        "dropped_tensors": report.dropped_tensors,
        "carried_files": names(&report.carried_files),
        "skipped_files": names(&report.skipped_files),
        "replaced_files": names(&report.existing_files.replaced),
        "removed_files": names(&report.existing_files.removed),
        "kept_files": names(&report.existing_files.kept),
    })
}
