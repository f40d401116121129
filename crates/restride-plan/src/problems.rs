//! From a reorder, a concat or a split to its plan.

use restride_common::{
    Attributes, DataType, DisplayDims, Error, ErrorKind, MAX_PARTS, MemoryDesc, Result, Scale, Tag,
};

use crate::piece::Ends;
use crate::{BufferArg, Plan, Primitive, Role, Span, check};

impl Plan {
    /// Plans a change of layout and type.
    pub fn reorder(src: &MemoryDesc, dst: &MemoryDesc, attributes: &Attributes) -> Result<Self> {
        if src.dims() != dst.dims() {
            let (from, to) = (DisplayDims(src.dims()), DisplayDims(dst.dims()));
            let problem = format!("has dims {to}, but src has {from}");
            let fix = "give both the same logical dims, and let their layouts differ";
            return Err(Error::new(ErrorKind::DimsMismatch, "dst", problem, fix));
        }
        let mut plan = Self::with_tensors(Primitive::Reorder, [src], [dst])?;
        let mut piece = plan.piece(Ends { part: 0, src: 0, dst: 1 }, src.dims(), attributes)?;
        piece.pad(dst, None);
        plan.pieces.extend((!dst.is_empty()).then_some(piece));
        plan.simplify();
        Ok(plan)
    }

    /// Plans joining `srcs` along `axis`, which counts from the end if it is negative. `scales`
    /// multiply the first inputs, and may be shorter than `srcs`.
    pub fn concat(
        srcs: &[MemoryDesc],
        scales: &[Option<Scale>],
        axis: isize,
        dst: &MemoryDesc,
    ) -> Result<Self> {
        Self::parts(Primitive::Concat, srcs, scales, axis, dst)
    }

    /// Plans cutting `src` along `axis`, which counts from the end if it is negative. `scales`
    /// divide the first outputs, and may be shorter than `dsts`.
    pub fn split(
        src: &MemoryDesc,
        axis: isize,
        dsts: &[MemoryDesc],
        scales: &[Option<Scale>],
    ) -> Result<Self> {
        Self::parts(Primitive::Split, dsts, scales, axis, src)
    }

    fn parts(
        primitive: Primitive,
        parts: &[MemoryDesc],
        scales: &[Option<Scale>],
        axis: isize,
        whole: &MemoryDesc,
    ) -> Result<Self> {
        let joins = primitive == Primitive::Concat;
        let (part_name, whole_name) = if joins { ("src", "dst") } else { ("dst", "src") };
        let (axis, dims) = joined_dims(part_name, parts, axis)?;
        if whole.dims() != dims {
            let (found, joined) = (DisplayDims(whole.dims()), DisplayDims(&dims));
            let problem =
                format!("is {found}, but the {part_name}s join to {joined} on axis {axis}");
            return Err(Error::new(
                ErrorKind::DimsMismatch,
                whole_name,
                problem,
                "make them agree",
            ));
        }
        if scales.len() > parts.len() {
            let problem = format!("one is for {part_name} {} of {}", scales.len() - 1, parts.len());
            return Err(Error::new(ErrorKind::InvalidArgument, "scales", problem, "count from 0"));
        }
        let mut plan = match joins {
            true => Self::with_tensors(primitive, parts, [whole])?,
            false => Self::with_tensors(primitive, [whole], parts)?,
        };
        // A split's outputs have padding of their own, so these two run apart.
        let (mut in_whole, mut in_plan) = (0, 0);
        for (part, desc) in parts.iter().enumerate() {
            let mut attributes = Attributes::default();
            let scale = if joins { &mut attributes.src_scale } else { &mut attributes.dst_scale };
            *scale = scales.get(part).cloned().flatten();
            let (src, dst) = if joins { (part, parts.len()) } else { (0, part + 1) };
            let mut piece = plan.piece(Ends { part, src, dst }, desc.dims(), &attributes)?;
            if desc.is_empty() {
                continue;
            }
            let shared = if joins { &mut piece.dst } else { &mut piece.inputs[0] };
            shared.mapping.axes[axis].shift += in_whole;
            in_whole += desc.dims()[axis] as i64;
            match joins {
                true => piece.pad(whole, Some(axis)),
                false => piece.pad(desc, None),
            }
            piece.mappings_mut().for_each(|mapping| mapping.axes[axis].shift -= in_plan);
            let Span { end, padded_end, .. } = piece.spans[axis];
            piece.spans[axis] =
                Span { start: in_plan, end: in_plan + end, padded_end: in_plan + padded_end };
            in_plan += padded_end;
            plan.pieces.push(piece);
        }
        if let Some(last) = plan.pieces.last_mut().filter(|_| joins) {
            last.spans[axis].padded_end = whole.padded_dims()[axis] as i64;
        }
        plan.join_dim = Some(axis);
        plan.join_axis = (plan.pieces.len() > 1).then_some(axis);
        plan.simplify();
        Ok(plan)
    }

    pub(crate) fn with_tensors<'a>(
        primitive: Primitive,
        srcs: impl IntoIterator<Item = &'a MemoryDesc>,
        dsts: impl IntoIterator<Item = &'a MemoryDesc>,
    ) -> Result<Self> {
        let arg = |role, desc: &MemoryDesc| BufferArg::new(role, desc.clone());
        let srcs = srcs.into_iter().enumerate();
        let mut buffers: Vec<_> = srcs.map(|(index, desc)| arg(Role::Src(index), desc)).collect();
        for (index, desc) in dsts.into_iter().enumerate() {
            check::destination(&Role::Dst(index).name(primitive), desc)?;
            buffers.push(arg(Role::Dst(index), desc));
        }
        Ok(Self {
            primitive,
            pieces: Vec::new(),
            join_axis: None,
            join_dim: None,
            position: None,
            buffers,
            scalars: Vec::new(),
        })
    }
}

/// The axis counted from the front, and the dims of all `parts` together.
fn joined_dims(name: &str, parts: &[MemoryDesc], axis: isize) -> Result<(usize, Vec<usize>)> {
    if !(1..=MAX_PARTS).contains(&parts.len()) {
        let kind =
            if parts.is_empty() { ErrorKind::InvalidArgument } else { ErrorKind::LimitExceeded };
        let (problem, fix) =
            (format!("there are {}", parts.len()), format!("give 1 to {MAX_PARTS}"));
        return Err(Error::new(kind, format!("{name}s"), problem, fix));
    }
    let first = DisplayDims(parts[0].dims());
    let rank = parts[0].rank() as isize;
    if !(-rank..rank).contains(&axis) {
        let problem = format!("is {axis}, but {name} 0 is {first}");
        let fix = match rank {
            0 => "reshape the tensors to have a dim".to_owned(),
            _ => format!("give one from {} to {}", -rank, rank - 1),
        };
        return Err(Error::new(ErrorKind::InvalidArgument, "axis", problem, fix));
    }
    let axis = axis.rem_euclid(rank) as usize;
    let mut dims = parts[0].dims().to_vec();
    for (index, part) in parts.iter().enumerate().skip(1) {
        let agrees = |dim: usize| dim == axis || part.dims()[dim] == dims[dim];
        if part.rank() != dims.len() || !(0..dims.len()).all(agrees) {
            let problem = format!("is {}, but {name} 0 is {first}", DisplayDims(part.dims()));
            let fix = format!("make them agree on every dim but the axis, {axis}");
            return Err(Error::new(
                ErrorKind::DimsMismatch,
                format!("{name} {index}"),
                problem,
                fix,
            ));
        }
        dims[axis] = dims[axis].saturating_add(part.dims()[axis]);
    }
    Ok((axis, dims))
}

/// The destination that a concat picks when it is given none. Its type defaults to
/// [the narrowest](DataType::narrowest_holding) that holds every value of each input's type.
///
/// The layout follows oneDNN's rule. It is the first blocked input's if every seam falls between
/// that layout's blocks, or else the first plain input's that says something about the axis, or
/// else row-major.
pub fn concat_destination(
    srcs: &[MemoryDesc],
    axis: isize,
    data_type: Option<DataType>,
) -> Result<MemoryDesc> {
    let (axis, dims) = joined_dims("src", srcs, axis)?;
    let is_plain = |src: &&MemoryDesc| (0..src.rank()).all(|dim| src.blocks_of(dim).len() == 1);
    let blocked =
        srcs.iter().find(|src| !is_plain(src)).map(MemoryDesc::nearest_tag).filter(|tag| {
            let blocks = tag.inner_blocks().iter().filter(|&&(dim, _)| dim == axis);
            let block: usize = blocks.map(|&(_, size)| size).product();
            srcs[..srcs.len() - 1].iter().all(|src| src.dims()[axis] % block == 0)
        });
    let plain =
        || srcs.iter().filter(is_plain).find(|src| !src.is_empty() && src.dims()[axis] != 1);
    let tag = blocked.or_else(|| plain().map(MemoryDesc::nearest_tag));
    let tag = tag.unwrap_or_else(|| Tag::row_major(dims.len()));
    let data_type = data_type.map_or_else(|| lossless_type(srcs), Ok)?;
    MemoryDesc::with_tag(&dims, data_type, &tag).map_err(|error| error.within("dst"))
}

/// The narrowest type in which a concat of these inputs changes no value.
fn lossless_type(srcs: &[MemoryDesc]) -> Result<DataType> {
    let mut types = Vec::new();
    for src in srcs {
        if !types.contains(&src.data_type()) {
            types.push(src.data_type());
        }
    }
    DataType::narrowest_holding(&types).ok_or_else(|| {
        let names: Vec<&str> = types.iter().map(|ty| ty.name()).collect();
        let problem =
            format!("is not given, and no type holds every value of {}", names.join(" and "));
        let fix = "name one with `dst_type`, or give the destination with `dst`";
        Error::new(ErrorKind::TypeMismatch, "dst type", problem, fix)
    })
}
