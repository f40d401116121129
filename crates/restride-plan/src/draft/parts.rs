//! The stage of a concat or a split.
//!
//! The *whole* tensor is a concat's destination or a split's source. The *parts* are the tensors on
//! the other side, and the stage has a piece for each part that is not empty.
//!
//! The `axis` of a concat or a split is the caller's name for the dim along which the parts lie. If
//! it is negative, it counts from the last dim.

use restride_common::{
    Attributes, DataType, DisplayDims, Error, ErrorKind, MAX_PARTS, MemoryDesc, Problem, Result,
    Scale, Tag,
};

use super::elements::Ends;
use super::{Draft, check, pad};
use crate::{Arrangement, AxisId, InputId, Join, Piece, Side, Span, Stage};

impl Draft<'_> {
    /// Adds the stage of a concat or a split. `whole_side` says on which side the whole tensor is:
    /// the destination for a concat, and the source for a split.
    pub(super) fn add_parts(
        &mut self,
        problem: &Problem,
        whole_side: Side,
        axis: isize,
        scales: &[Option<Scale>],
    ) -> Result<()> {
        let tensors = Tensors::of(problem, whole_side);
        let dim = tensors.check(self, axis, scales)?;
        self.check_seams(dim)?;
        let join = Join { axis: AxisId::new(dim), whole: whole_side };
        let mut pieces: Vec<Piece> = Vec::new();
        // A split's parts have padding of their own, so a part may start later on the stage's axis
        // than it does in the whole tensor.
        let mut start_in_whole = 0;
        for (part, desc) in tensors.parts.iter().enumerate() {
            let mut piece =
                self.part(part, desc, scales.get(part).cloned().flatten(), whole_side)?;
            if piece.spans.iter().any(|span| span.data_len() == 0) {
                continue;
            }
            match whole_side {
                Side::Destination => {
                    piece.dst.mapping.axes[dim].shift += start_in_whole;
                    pad(&mut piece, tensors.whole);
                    piece.spans[dim].padded_end = piece.spans[dim].end;
                }
                Side::Source => {
                    piece.inputs[InputId::SOURCE].mapping.axes[dim].shift += start_in_whole;
                    pad(&mut piece, desc);
                }
            }
            start_in_whole += desc.dims()[dim] as i64;
            let start = pieces.last().map_or(0, |before| before.spans[dim].padded_end);
            move_along(&mut piece, join.axis, start);
            pieces.push(piece);
        }
        if let (Some(last), Side::Destination) = (pieces.last_mut(), whole_side) {
            last.spans[dim].padded_end = tensors.whole.padded_dims()[dim] as i64;
        }
        self.plan.join_dim = Some(dim);
        self.add_stage(self.with_lookups(Stage::arranged(Arrangement::Joined(join), pieces)));
        Ok(())
    }

    /// The piece of one part, placed as if that part started at the first element of the whole
    /// tensor.
    fn part(
        &mut self,
        part: usize,
        desc: &MemoryDesc,
        scale: Option<Scale>,
        whole_side: Side,
    ) -> Result<Piece> {
        let mut attributes = Attributes::default();
        let ends = match whole_side {
            Side::Destination => {
                attributes.src_scale = scale;
                Ends { part, src: self.src(part), dst: self.dst(0) }
            }
            Side::Source => {
                attributes.dst_scale = scale;
                Ends { part, src: self.src(0), dst: self.dst(part) }
            }
        };
        self.map_elements(ends, &self.moved_dims(desc.dims(), whole_side.other()), &attributes)
    }
}

/// Adds `distance` to a piece's coordinates on an axis, and adjusts its mappings so that every
/// point keeps its offsets.
fn move_along(piece: &mut Piece, axis: AxisId, distance: i64) {
    piece.operands_mut().for_each(|operand| operand.mapping.axes[axis].shift -= distance);
    let Span { start, end, padded_end, .. } = &mut piece.spans[axis];
    [start, end, padded_end].into_iter().for_each(|bound| *bound += distance);
}

/// The tensors of a concat or a split, and what messages call them.
struct Tensors<'a> {
    parts: &'a [MemoryDesc],
    part_name: &'static str,
    whole: &'a MemoryDesc,
    whole_name: &'static str,
    whole_side: Side,
}

impl<'a> Tensors<'a> {
    fn of(Problem { srcs, dsts, .. }: &'a Problem, whole_side: Side) -> Self {
        match whole_side {
            Side::Destination => Self {
                parts: srcs,
                part_name: "src",
                whole: &dsts[0],
                whole_name: "dst",
                whole_side,
            },
            Side::Source => Self {
                parts: dsts,
                part_name: "dst",
                whole: &srcs[0],
                whole_name: "src",
                whole_side,
            },
        }
    }

    /// Checks that the parts make up the whole, and gives the dim along which they do.
    fn check(&self, draft: &Draft<'_>, axis: isize, scales: &[Option<Scale>]) -> Result<usize> {
        let Self { parts, part_name, whole, whole_name, whole_side } = *self;
        let JoinedShape { axis, dims } = joined(part_name, parts, axis)?;
        draft.check_lengths(&dims, whole_side.other())?;
        draft.check_lengths(whole.dims(), whole_side)?;
        if draft.moved_dims(whole.dims(), whole_side) != draft.moved_dims(&dims, whole_side.other())
        {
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
        Ok(axis)
    }
}

/// The shape of the tensor that some parts make when they are joined.
struct JoinedShape {
    /// The dim along which they are joined, counted from the front.
    axis: usize,
    dims: Vec<usize>,
}

/// Checks that the parts can be joined along `axis`, and gives the resulting shape. Messages call
/// each part `name`.
fn joined(name: &str, parts: &[MemoryDesc], axis: isize) -> Result<JoinedShape> {
    check::list_length(&format!("{name}s"), parts.len(), MAX_PARTS)?;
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
    for (number, part) in parts.iter().enumerate().skip(1) {
        let agrees = |dim: usize| dim == axis || part.dims()[dim] == dims[dim];
        if part.rank() != dims.len() || !(0..dims.len()).all(agrees) {
            let problem = format!("is {}, but {name} 0 is {first}", DisplayDims(part.dims()));
            let fix = format!("make them agree on every dim but the axis, {axis}");
            return Err(Error::new(
                ErrorKind::DimsMismatch,
                format!("{name} {number}"),
                problem,
                fix,
            ));
        }
        dims[axis] = dims[axis].saturating_add(part.dims()[axis]);
    }
    Ok(JoinedShape { axis, dims })
}

/// The destination that a concat picks when it is given none. Its type defaults to
/// [the narrowest](DataType::narrowest_holding) that holds every value of each input's type.
///
/// The layout follows oneDNN's rule. If any input has blocks, it is the layout of the first such
/// input, provided that every seam falls between two of its blocks. Otherwise it is the layout of
/// the first input that has no blocks, is not empty, and has a size above 1 on the axis. If there
/// is no such input either, it is row-major.
pub fn concat_destination(
    srcs: &[MemoryDesc],
    axis: isize,
    data_type: Option<DataType>,
) -> Result<MemoryDesc> {
    let JoinedShape { axis, dims } = joined("src", srcs, axis)?;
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
