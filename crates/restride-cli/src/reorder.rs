//! `restride reorder`.

use std::path::PathBuf;

use restride::{Fp8Overflow, Index, MemoryDesc, PostOp, Problem, Result};
use restride_bench::parse_attributes;

use crate::files::{self, EngineArgs, Extras};
use crate::inputs::{Inputs, Source};
use crate::invalid;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// FILE.npy, FILE.safetensors:NAME, FILE.gguf:NAME, or raw bytes
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// As IN, but for GGUF
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The source's type [default: the file's]
    #[arg(long, value_name = "TYPE")]
    sdt: Option<String>,
    /// The destination's type [default: the source's]
    #[arg(long, value_name = "TYPE")]
    ddt: Option<String>,
    /// What the source's axes mean, as in nhwc or aBcd16b [default: row-major]
    #[arg(long, value_name = "TAG")]
    stag: Option<String>,
    /// The destination's layout [default: the source's]
    #[arg(long, value_name = "TAG")]
    dtag: Option<String>,
    /// The logical dims of a raw or padded source, as in 2x3x4
    #[arg(long)]
    dims: Option<String>,
    /// Gathers the slices that these int32 or int64 numbers name; a negative one gives zeros
    #[arg(long, value_name = "FILE")]
    src_index: Option<PathBuf>,
    /// The dim that --src-index looks up, from the end if it is negative [default: 0]
    #[arg(long, allow_negative_numbers = true, requires = "src_index")]
    axis: Option<isize>,
    /// As in src:common:0.5+dst:per_dim_1
    #[arg(long, value_name = "SCALES")]
    attr_scales: Option<String>,
    /// As in src:common:128
    #[arg(long, value_name = "ZERO_POINTS")]
    attr_zero_points: Option<String>,
    /// As in sum:0.5+relu+add:f32:per_dim_1
    #[arg(long, value_name = "CHAIN")]
    attr_post_ops: Option<String>,
    /// dst:environment, dst:toward_zero or dst:stochastic[:SEED]
    #[arg(long, value_name = "MODE")]
    attr_rounding_mode: Option<String>,
    /// Lets fp8 overflow to NaN or infinity, not to its largest number
    #[arg(long)]
    no_fp8_saturation: bool,
    /// The source's scales, unless they are common
    #[arg(long, value_name = "FILE")]
    src_scales: Option<PathBuf>,
    /// The destination's scales, unless they are common
    #[arg(long, value_name = "FILE")]
    dst_scales: Option<PathBuf>,
    /// The source's zero points, unless they are common
    #[arg(long, value_name = "FILE")]
    src_zero_points: Option<PathBuf>,
    /// The destination's zero points, unless they are common
    #[arg(long, value_name = "FILE")]
    dst_zero_points: Option<PathBuf>,
    /// The tensor of a binary or prelu post-op, once for each; a select takes two
    #[arg(long, value_name = "FILE")]
    operand: Vec<PathBuf>,
    /// What a sum post-op adds to
    #[arg(long, value_name = "FILE")]
    accumulate: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
}

fn looked_up_dim(axis: isize, src: &MemoryDesc) -> Result<usize> {
    let rank = src.rank() as isize;
    if !(-rank..rank).contains(&axis) {
        let problem = format!("is {axis}, but the source has {rank} dims");
        return Err(invalid("--axis", problem, "count from 0, or from -1 for the last"));
    }
    Ok(axis.rem_euclid(rank) as usize)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let source = Source {
        path: &args.input,
        data_type: args.sdt.as_deref(),
        tag: args.stag.as_deref(),
        dims: args.dims.as_deref(),
    };
    let mut inputs = Inputs::default();
    let (tensor, src) = inputs.source(&source)?;
    let (mut dims, mut index, mut integers) = (src.dims().to_vec(), None, None);
    if let Some(path) = &args.src_index {
        let dim = looked_up_dim(args.axis.unwrap_or(0), &src)?;
        let (tensor, desc) = inputs.index(path).map_err(|error| error.within("--src-index"))?;
        dims[dim] = desc.element_count();
        (index, integers) = (Some(Index::along(dim, &desc)), Some(tensor));
    }
    let dst = files::like(&src, &dims, args.ddt.as_deref(), args.dtag.as_deref())?;
    let options =
        [&args.attr_scales, &args.attr_zero_points, &args.attr_post_ops, &args.attr_rounding_mode];
    let mut attributes = parse_attributes(&dims, options.map(Option::as_deref))?;
    for post_op in &mut attributes.post_ops {
        // benchdnn lays a prelu's weights out channels-last. In a file they are row-major, as the
        // operand of any other post-op is.
        if let PostOp::Prelu(weights) = post_op {
            *weights = MemoryDesc::row_major(weights.dims(), weights.data_type())?;
        }
    }
    if args.no_fp8_saturation {
        attributes.fp8_overflow = Fp8Overflow::NonFinite;
    }
    let extras = Extras {
        src_scales: args.src_scales.as_slice(),
        dst_scales: args.dst_scales.as_slice(),
        src_zero_points: args.src_zero_points.as_slice(),
        dst_zero_points: args.dst_zero_points.as_slice(),
        operands: &args.operand,
        accumulate: args.accumulate.as_slice(),
        src_index: integers,
    };
    let mut problem = Problem::reorder(src, dst, attributes);
    problem.src_index = index;
    files::run(
        problem,
        inputs,
        vec![tensor],
        extras,
        std::slice::from_ref(&args.output),
        &args.engine,
    )
}
