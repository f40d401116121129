//! The checks on descriptors and attributes that every primitive shares.

use restride_common::DataType::{
    Bf16, E8m0, F4E2m1, F8E4m3, F8E5m2, F16, F32, S4, S8, S32, U4, U8,
};
use restride_common::{
    Attributes, Block, DataType, DisplayDims, Eltwise, Error, ErrorKind, MAX_PARTS, MAX_POST_OPS,
    MemoryDesc, OperationKind, PostOp, Problem, QuantParam, Result, Role, Rounding,
};

/// The group size which means that a whole dim is one group.
pub(super) const WHOLE_DIM: usize = usize::MAX;

/// A tensor that has one element for each group of another tensor's elements.
pub(super) struct GroupedTensor {
    pub(super) desc: MemoryDesc,
    /// The size of a group on each dim.
    pub(super) group_sizes: Vec<usize>,
}

/// Checks that a problem has as many sources and destinations as its operation takes.
pub(super) fn tensor_counts(problem: &Problem) -> Result<()> {
    let most = |several| if problem.operation.kind() == several { MAX_PARTS } else { 1 };
    list_length("srcs", problem.srcs.len(), most(OperationKind::Concat))?;
    list_length("dsts", problem.dsts.len(), most(OperationKind::Split))
}

/// Checks that `tensor` has a dim with the number `dim`. `name` is what the error calls the setting
/// that asks for that dim.
pub(super) fn dim(name: &str, dim: usize, tensor: &MemoryDesc) -> Result<()> {
    if dim < tensor.rank() {
        return Ok(());
    }
    let problem = format!("is for dim {dim}, but the tensor is {}", DisplayDims(tensor.dims()));
    Err(Error::new(ErrorKind::DimsMismatch, name, problem, "count dims from 0"))
}

/// Checks that the list called `name`, whose length is `count`, has from 1 to `most` entries.
pub(super) fn list_length(name: &str, count: usize, most: usize) -> Result<()> {
    let kind = match count {
        0 => ErrorKind::InvalidArgument,
        _ if count > most => ErrorKind::LimitExceeded,
        _ => return Ok(()),
    };
    let fix = if most == 1 { "give one".to_owned() } else { format!("give 1 to {most}") };
    Err(Error::new(kind, name, format!("there are {count}"), fix))
}

/// Refuses a destination in which two elements could share an offset, or which has a negative
/// stride.
///
/// The layout's digits are taken in the order of their strides, without those that take only one
/// value. Each stride must be positive, and must exceed the highest offset that the digits before
/// it can reach, so that every offset belongs to one element only. This rule also refuses the rare
/// strides that interleave without colliding.
pub fn destination(name: &str, desc: &MemoryDesc) -> Result<()> {
    scattered_destination(name, desc, None)
}

/// As [`destination`], except that the dim which a destination's index looks up may have a negative
/// stride, since its slices are written in no particular order anyway.
pub(super) fn scattered_destination(
    name: &str,
    desc: &MemoryDesc,
    looked_up: Option<usize>,
) -> Result<()> {
    let forwards = |&digit: &Block| match Some(digit.dim) == looked_up {
        true => Block { stride: digit.stride.saturating_abs(), ..digit },
        false => digit,
    };
    let digits = (0..desc.rank()).flat_map(|dim| desc.blocks_of(dim)).map(forwards);
    let mut digits: smallvec::SmallVec<[_; 8]> =
        digits.filter(|digit| digit.size > 1 && !desc.is_empty()).collect();
    digits.sort_by_key(|digit| digit.stride);
    let mut reach = 0;
    for digit in digits {
        if digit.stride <= reach {
            let (dim, stride) = (digit.dim, digit.stride);
            let problem = if stride < 0 {
                format!("{desc} runs backwards on dim {dim}")
            } else {
                format!(
                    "{desc} overlaps itself: dim {dim} has stride {stride}, within the {} elements that finer dims span",
                    reach + 1
                )
            };
            let fix = "give each dim a positive stride beyond the span of those with smaller ones";
            return Err(Error::new(ErrorKind::Overlap, name, problem, fix));
        }
        reach += (digit.size as isize - 1) * digit.stride;
    }
    Ok(())
}

/// Checks the post-ops and the rounding mode, for a destination of this type.
pub(super) fn attributes(attributes: &Attributes, dst_type: DataType) -> Result<()> {
    let count = attributes.post_ops.len();
    if count > MAX_POST_OPS {
        let (problem, fix) = (format!("there are {count}"), format!("use at most {MAX_POST_OPS}"));
        return Err(Error::new(ErrorKind::LimitExceeded, "post-ops", problem, fix));
    }
    for (number, post_op) in attributes.post_ops.iter().enumerate() {
        let (problem, fix) = match *post_op {
            PostOp::Sum { data_type: Some(ty), .. } if ty.bits() != dst_type.bits() => {
                (format!("sum reads the {dst_type} dst as {ty}"), "name a type of the same width")
            }
            PostOp::Eltwise(Eltwise::Clip { alpha, beta })
                if alpha > beta || alpha.is_nan() || beta.is_nan() =>
            {
                (format!("clips to {alpha}..{beta}"), "give the lower bound first")
            }
            PostOp::Eltwise(Eltwise::SoftRelu { alpha: 0.0 }) => {
                ("is a soft relu that divides by its alpha of 0".into(), "give 1 for the usual one")
            }
            _ => continue,
        };
        return Err(Error::new(
            ErrorKind::InvalidArgument,
            format!("post-op {number}"),
            problem,
            fix,
        ));
    }
    let (mode, suitable_types) = match attributes.rounding {
        Rounding::TowardZero if dst_type.is_float() => ("toward zero", "an integer type"),
        Rounding::Stochastic { .. } if ![F16, Bf16, F8E4m3, F8E5m2, F4E2m1].contains(&dst_type) => {
            ("stochastic", "f16, bf16, fp8 or fp4")
        }
        _ => return Ok(()),
    };
    let problem = format!("is {mode}, but dst is {dst_type}");
    let fix = format!("leave it at its default, or convert to {suitable_types}");
    Err(Error::new(ErrorKind::InvalidArgument, "rounding", problem, fix))
}

/// Checks a scale or a zero point for a tensor with these dims, and describes the tensor that holds
/// its values.
pub(super) fn quant_param(
    name: &str,
    role: Role,
    param: &QuantParam,
    dims: &[usize],
) -> Result<GroupedTensor> {
    let invalid = |kind, problem: String, fix: &str| Err(Error::new(kind, name, problem, fix));
    let ty = param.data_type();
    if matches!(role, Role::SrcZeroPoint | Role::DstZeroPoint) {
        if !ty.is_float() && ![S32, S8, U8, S4, U4].contains(&ty) {
            let fix = "store it as s32, s8, u8, s4, u4 or a float type";
            return invalid(ErrorKind::TypeMismatch, format!("is {ty}"), fix);
        }
    } else if ![F32, F16, Bf16, F8E4m3, F8E5m2, E8m0].contains(&ty) {
        let fix = "store it as f32, f16, bf16, f8_e4m3, f8_e5m2 or e8m0";
        return invalid(ErrorKind::TypeMismatch, format!("is {ty}"), fix);
    }
    let mut group_sizes = vec![None; dims.len()];
    for &(dim, group) in param.groups() {
        let Some(size_on_dim) = group_sizes.get_mut(dim) else {
            let problem = format!("varies on dim {dim}, but the tensor is {}", DisplayDims(dims));
            return invalid(ErrorKind::DimsMismatch, problem, "count dims from 0");
        };
        if group == 0 || size_on_dim.replace(group).is_some() {
            let problem = format!("varies on (dim, group) {:?}", param.groups());
            let fix = "name each dim once, with a group of at least 1";
            return invalid(ErrorKind::InvalidArgument, problem, fix);
        }
    }
    let counts =
        dims.iter().zip(&group_sizes).map(|(size, group)| group.map_or(1, |g| size.div_ceil(g)));
    let counts: Vec<usize> = counts.collect();
    let desc = match param.layout() {
        Some(layout) if layout.dims() != counts => {
            let problem = format!("has the layout {layout}, but {} groups", DisplayDims(&counts));
            return invalid(ErrorKind::DimsMismatch, problem, "give the layout those dims");
        }
        Some(layout) => layout.with_data_type(ty),
        None => MemoryDesc::row_major(&counts, ty),
    };
    let group_sizes = group_sizes.iter().map(|group| group.unwrap_or(WHOLE_DIM)).collect();
    Ok(GroupedTensor { desc: desc.map_err(|error| error.within(name))?, group_sizes })
}

/// Checks a tensor that is broadcast, such as a post-op's, against the destination's dims. The
/// tensor is repeated along the dims on which it has size 1.
pub(super) fn broadcast(name: &str, desc: &MemoryDesc, dims: &[usize]) -> Result<()> {
    let fits = desc.dims().iter().zip(dims).all(|(&own, &size)| own == size || own == 1);
    if !fits || desc.rank() != dims.len() {
        let problem = format!("is {}, but dst is {}", DisplayDims(desc.dims()), DisplayDims(dims));
        let fix = "give it dst's rank, with each dim equal to dst's or 1";
        return Err(Error::new(ErrorKind::DimsMismatch, name, problem, fix));
    }
    Ok(())
}

/// Checks that a tensor holds integers that can be looked up.
pub(super) fn integers(name: &str, desc: &MemoryDesc) -> Result<()> {
    if ![S32, DataType::S64].contains(&desc.data_type()) {
        let problem = format!("is {}", desc.data_type());
        return Err(Error::new(ErrorKind::TypeMismatch, name, problem, "use s32 or s64"));
    }
    if (0..desc.rank()).any(|dim| desc.blocks_of(dim).len() > 1) {
        let (problem, fix) = (format!("is {desc}, which has blocks"), "give it plain strides");
        return Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix));
    }
    Ok(())
}

/// As [`integers`], for a tensor that must also have exactly one dim.
pub(super) fn list_of_integers(name: &str, desc: &MemoryDesc) -> Result<()> {
    if desc.rank() != 1 {
        let (problem, fix) = (format!("is {}", DisplayDims(desc.dims())), "reshape it to one dim");
        return Err(Error::new(ErrorKind::DimsMismatch, name, problem, fix));
    }
    integers(name, desc)
}
