//! Plans the operations in which a coordinate is read from a tensor when the plan runs.
//!
//! A *gather* reads one index for each slice of its destination. A *slide* makes a destination a
//! window in a larger tensor, and reads one *position* that says how far that window has moved.

use restride_common::{
    Attributes, DataType, DisplayDims, Error, ErrorKind, MemoryDesc, OperationKind, Problem,
    Result, Role, Slide,
};

use super::elements::Ends;
use super::{Draft, Variation, check};
use crate::{AxisMap, InputId, LookedUp, Lookup, LookupId, Plan, Stage};

/// The id of the lookup that a gather or a slide adds. No plan has a second one.
const LOOKUP: LookupId = LookupId::new(0);

fn invalid(argument: &str, problem: String, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}

impl Plan {
    /// Plans a reorder whose destination's slice `i` along `dim` is the source's slice `index[i]`.
    /// A slice whose index is outside the source is left as it was.
    pub fn gather(
        src: &MemoryDesc,
        dst: &MemoryDesc,
        dim: usize,
        index: &MemoryDesc,
    ) -> Result<Self> {
        check_gather(src, dst, dim, index)?;
        let problem = Problem::reorder(src.clone(), dst.clone(), Attributes::default());
        let mut draft = Draft::new(&problem, &Variation::Nothing)?;
        let ends = Ends { part: 0, src: draft.src(0), dst: draft.dst(0) };
        let mut piece = draft.map_elements(ends, dst.dims(), &Attributes::default())?;
        let mapping = &mut piece.inputs[InputId::SOURCE].mapping;
        let map = std::mem::take(&mut mapping.axes[dim]);
        mapping.looked_up.push(LookedUp { lookup: LOOKUP, map });

        let buffer = draft.add_input(Role::SrcIndex, index.clone());
        let mut index = draft.operand(buffer);
        let along =
            std::mem::replace(&mut index.mapping.axes, vec![AxisMap::default(); dst.rank()]);
        index.mapping.axes[dim] = along[0].clone();
        let lookups = vec![Lookup { index, count: src.dims()[dim] as i64 }];
        draft.add_stage(Stage { lookups, ..Stage::single(piece) });
        draft.finish(&problem)
    }
}

fn check_gather(src: &MemoryDesc, dst: &MemoryDesc, dim: usize, index: &MemoryDesc) -> Result<()> {
    let agrees = |other: usize| other == dim || src.dims()[other] == dst.dims()[other];
    let fits = dim < src.rank()
        && src.rank() == dst.rank()
        && (0..src.rank()).all(agrees)
        && index.dims() == [dst.dims()[dim]];
    if !fits || src.is_empty() || dst.dims() != dst.padded_dims() {
        let problem = format!("is {} on dim {dim}, from {src} to {dst}", DisplayDims(index.dims()));
        let fix =
            "give one index for each slice of a dst without padding, whose other dims are src's";
        return Err(invalid("src index", problem, fix));
    }
    match index.data_type() {
        DataType::S32 | DataType::S64 => Ok(()),
        ty => Err(invalid("src index", format!("is {ty}"), "use s32 or s64")),
    }
}

impl Draft<'_> {
    /// Makes each destination that has a slide move by the position, which all of them share.
    ///
    /// The position is a lookup whose index has a single element. Every stage gets that lookup, so
    /// that a position out of range skips all points, and nothing at all is written.
    pub(super) fn slide(&mut self, slides: &[Option<Slide>]) -> Result<()> {
        let Some(first) = slides.iter().flatten().next() else { return Ok(()) };
        if self.is(OperationKind::Quantize) {
            return Err(invalid("slide", "is for a quantize".into(), "slide a reorder"));
        }
        let mut count = i64::MAX;
        let mut maps = vec![None; self.plan.buffers.len() + 1];
        for (number, slide) in slides.iter().enumerate() {
            let Some(slide) = slide else { continue };
            let (name, buffer) = (self.name(Role::Dst(number)), self.dst(number));
            if self.plan.buffers.get(buffer.index()).is_none_or(|arg| arg.role != Role::Dst(number))
            {
                let problem = format!("is for {name}, which is not there");
                return Err(invalid("slide", problem, "count from 0"));
            }
            let (own, shared) = (slide.type_of_position(), first.type_of_position());
            if own != shared {
                let problem = format!("of {name} has an {own} position, but another has {shared}");
                return Err(invalid("slide", problem, "give all one type, since they share it"));
            }
            let track = slide.track(self.desc(buffer)).map_err(|error| error.within(&name))?;
            check::destination(&name, slide.whole())?;
            count = count.min(track.positions as i64);
            maps[buffer] = Some(AxisMap { stride: track.stride as i64, ..AxisMap::default() });
            self.plan.buffers[buffer].desc = slide.whole().clone();
        }

        let desc = MemoryDesc::row_major(&[], first.type_of_position())?;
        let buffer = self.add_input(Role::Position, desc);
        let position = self.operand(buffer);
        for stage in &mut self.plan.stages {
            for operand in stage.operands_mut() {
                let map = operand.buffer().and_then(|buffer| maps[buffer].clone());
                operand.mapping.looked_up.extend(map.map(|map| LookedUp { lookup: LOOKUP, map }));
            }
            let mut index = position.clone();
            index.mapping.axes.resize(stage.rank(), AxisMap::default());
            stage.lookups.push(Lookup { index, count });
        }
        Ok(())
    }
}
