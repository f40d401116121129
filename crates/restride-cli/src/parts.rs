//! `restride concat` and `restride split`.

use std::path::PathBuf;

use restride::{Concat, DisplayDims, ErrorKind, MemoryDesc, Operation, Problem, Result};
use restride_bench::parse_part_scales;

use crate::files::{self, EngineArgs, Extras};
use crate::inputs::{Inputs, Source};
use crate::invalid;

#[derive(clap::Args)]
pub(crate) struct ConcatArgs {
    /// Each FILE.npy, FILE.safetensors:NAME, FILE.gguf:NAME, or raw bytes
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// As IN, but for GGUF
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The logical axis; a negative one counts from the end
    #[arg(long, allow_negative_numbers = true)]
    axis: isize,
    /// The inputs' types: one, or a:b:c [default: the files']
    #[arg(long, value_name = "TYPES")]
    sdt: Option<String>,
    /// The destination's type [default: the narrowest that holds every value of the inputs' types]
    #[arg(long, value_name = "TYPE")]
    ddt: Option<String>,
    /// What the inputs' axes mean: one tag, or a:b:c [default: row-major]
    #[arg(long, value_name = "TAGS")]
    stag: Option<String>,
    /// The destination's layout, or any to have one picked [default: the inputs', if they agree]
    #[arg(long, value_name = "TAG")]
    dtag: Option<String>,
    /// The logical dims of raw or padded inputs: one, or a:b:c
    #[arg(long)]
    dims: Option<String>,
    /// As in msrc0:common:0.5+msrc2:per_dim_1
    #[arg(long, value_name = "SCALES")]
    attr_scales: Option<String>,
    /// An input's scales, once for each that is not common
    #[arg(long, value_name = "FILE")]
    src_scales: Vec<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(clap::Args)]
pub(crate) struct SplitArgs {
    /// FILE.npy, FILE.safetensors:NAME, FILE.gguf:NAME, or raw bytes
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Each as IN
    #[arg(short, long, value_name = "OUT", required = true, num_args = 1..)]
    output: Vec<PathBuf>,
    /// The logical axis; a negative one counts from the end
    #[arg(long, allow_negative_numbers = true)]
    axis: isize,
    /// The outputs' sizes on the axis: one, or a:b:c [default: equal ones]
    #[arg(long)]
    sizes: Option<String>,
    /// The source's type [default: the file's]
    #[arg(long, value_name = "TYPE")]
    sdt: Option<String>,
    /// The outputs' types: one, or a:b:c [default: the source's]
    #[arg(long, value_name = "TYPES")]
    ddt: Option<String>,
    /// What the source's axes mean [default: row-major]
    #[arg(long, value_name = "TAG")]
    stag: Option<String>,
    /// The outputs' layouts: one, or a:b:c [default: the source's]
    #[arg(long, value_name = "TAGS")]
    dtag: Option<String>,
    /// The logical dims of a raw or padded source, as in 2x3x4
    #[arg(long)]
    dims: Option<String>,
    /// As in mdst0:common:0.5+mdst2:per_dim_1
    #[arg(long, value_name = "SCALES")]
    attr_scales: Option<String>,
    /// An output's scales, once for each that is not common
    #[arg(long, value_name = "FILE")]
    dst_scales: Vec<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

/// An option's value for each of `count` files. An empty one is the default.
fn each<'a>(option: &str, value: &'a Option<String>, count: usize) -> Result<Vec<Option<&'a str>>> {
    let values = value.as_deref().unwrap_or_default().split(':');
    match values.map(|value| Some(value).filter(|value| !value.is_empty())).collect::<Vec<_>>() {
        values if values.len() == count => Ok(values),
        values if values.len() == 1 => Ok(vec![values[0]; count]),
        values => Err(invalid(
            option,
            format!("has {} values for {count} files", values.len()),
            "give one, or one for each",
        )),
    }
}

pub(crate) fn concat(args: &ConcatArgs) -> Result<()> {
    let count = args.inputs.len();
    let (types, tags, dims) = (
        each("--sdt", &args.sdt, count)?,
        each("--stag", &args.stag, count)?,
        each("--dims", &args.dims, count)?,
    );
    let mut inputs = Inputs::default();
    let read = |at: usize| {
        let path = &args.inputs[at];
        inputs.source(&Source { path, data_type: types[at], tag: tags[at], dims: dims[at] })
    };
    let (tensors, srcs): (Vec<_>, Vec<MemoryDesc>) = (0..count).map(read).collect::<Result<_>>()?;
    let picked = picked_destination(&srcs, args)?;
    let (model, tag) = match args.dtag.as_deref() {
        None if srcs.iter().all(|src| src.tag() == srcs[0].tag()) => (&srcs[0], None),
        None | Some("any" | "undef") => (&picked, None),
        tag => (&picked, tag),
    };
    let dst = files::like(model, picked.dims(), Some(picked.data_type().name()), tag)?;
    let scales = parse_part_scales("msrc", &srcs, args.attr_scales.as_deref())?;
    let problem = Problem::new(Operation::Concat { axis: args.axis, scales }, srcs, vec![dst]);
    let extras = Extras { src_scales: &args.src_scales, ..Extras::default() };
    let outputs = std::slice::from_ref(&args.output);
    files::run(problem, inputs, tensors, extras, outputs, &args.engine)
}

/// The destination that the library picks, in the type of `--ddt` if that is given.
fn picked_destination(srcs: &[MemoryDesc], args: &ConcatArgs) -> Result<MemoryDesc> {
    let builder = Concat::builder(srcs, args.axis);
    match &args.ddt {
        Some(name) => builder.dst_type(name.parse()?).dst_desc(),
        None => builder.dst_desc().map_err(|error| match error.kind() {
            ErrorKind::TypeMismatch => invalid("--ddt", error.problem(), "add --ddt=TYPE"),
            _ => error,
        }),
    }
}

pub(crate) fn split(args: &SplitArgs) -> Result<()> {
    let source = Source {
        path: &args.input,
        data_type: args.sdt.as_deref(),
        tag: args.stag.as_deref(),
        dims: args.dims.as_deref(),
    };
    let mut inputs = Inputs::default();
    let (tensor, src) = inputs.source(&source)?;
    let count = args.output.len();
    let rank = src.rank() as isize;
    if !(-rank..rank).contains(&args.axis) {
        let problem = format!("is {}, but the source is {}", args.axis, DisplayDims(src.dims()));
        let fix = match rank {
            0 => "split a tensor that has a dim".to_owned(),
            _ => format!("give one from {} to {}", -rank, rank - 1),
        };
        return Err(invalid("--axis", problem, fix));
    }
    let sizes = args.sizes.as_ref().map(|sizes| sizes.replace(',', ":"));
    let axis = args.axis.rem_euclid(rank) as usize;
    let (sizes, types, tags) = (
        each("--sizes", &sizes, count)?,
        each("--ddt", &args.ddt, count)?,
        each("--dtag", &args.dtag, count)?,
    );
    let dst = |at: usize| {
        let (mut dims, whole) = (src.dims().to_vec(), src.dims()[axis]);
        dims[axis] = match sizes[at] {
            Some(size) => size.parse().map_err(|_| {
                invalid(
                    "--sizes",
                    format!("{size:?} is no size"),
                    "write whole numbers joined by colons",
                )
            })?,
            None if whole % count == 0 => whole / count,
            None => {
                return Err(invalid(
                    "--sizes",
                    format!("is missing, and {whole} is no multiple of {count}"),
                    "give a size for each output",
                ));
            }
        };
        files::like(&src, &dims, types[at], tags[at])
    };
    let dsts = (0..count).map(dst).collect::<Result<Vec<_>>>()?;
    let scales = parse_part_scales("mdst", &dsts, args.attr_scales.as_deref())?;
    let problem = Problem::new(Operation::Split { axis: args.axis, scales }, vec![src], dsts);
    let extras = Extras { dst_scales: &args.dst_scales, ..Extras::default() };
    files::run(problem, inputs, vec![tensor], extras, &args.output, &args.engine)
}
