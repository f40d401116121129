//! A *slide* makes a destination a window in a larger tensor, and reads one *position* that says
//! how far that window has moved.

use restride_common::{DataType, Error, ErrorKind, MemoryDesc, OperationKind, Result, Role, Slide};

use super::{Draft, check};
use crate::{AxisMap, LookedUp, Lookup, LookupId, Mapping, Operand, Rule};

/// The id of a slide's lookup. It is the first, since a problem with a slide has no other lookup.
const LOOKUP: LookupId = LookupId::new(0);

fn invalid(argument: &str, problem: String, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}

impl Draft<'_> {
    /// Makes each destination that has a slide move by the position, which all of them share.
    ///
    /// The position is read by a lookup from a tensor of a single element. Every stage gets that
    /// lookup, so that a position out of range skips all points, and nothing at all is written.
    pub(super) fn slide(&mut self, slides: &[Option<Slide>]) -> Result<()> {
        let Some(first) = slides.iter().flatten().next() else { return Ok(()) };
        if self.is(OperationKind::Quantize) || self.is(OperationKind::Slots) {
            let problem = format!("is for a {}", self.plan.operation);
            return Err(invalid("slide", problem, "slide a reorder, or use a dst index"));
        } else if !self.lookups.is_empty() {
            let problem = "is set beside an index or a count".into();
            return Err(invalid("slide", problem, "use a dst index in its place"));
        }
        let mut bound = i64::MAX;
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
            bound = bound.min(track.positions as i64);
            maps[buffer] = Some(AxisMap::linear(track.stride as i64));
            self.plan.buffers[buffer].desc = slide.whole().clone();
        }

        let desc = MemoryDesc::row_major(&[], first.type_of_position())?;
        let buffer = self.add_input(Role::Position, desc);
        let integer = self.operand(buffer);
        for stage in &mut self.plan.stages {
            for operand in stage.operands_mut() {
                let map = operand.buffer().and_then(|buffer| maps[buffer].clone());
                operand.mapping.looked_up.extend(map.map(|map| LookedUp { lookup: LOOKUP, map }));
            }
            let mut integers = integer.clone();
            integers.mapping.axes.resize(stage.rank(), AxisMap::default());
            // A slide picks no slices, so every point gets the slice number 0.
            let slice_number = Operand::offsets(DataType::S64, Mapping::constant(0, stage.rank()));
            stage.lookups.push(Lookup { integers, slice_number, rule: Rule::Slide { bound } });
        }
        Ok(())
    }
}
