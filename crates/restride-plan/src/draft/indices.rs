//! Gives a draft's stages the lookups of its problem's indices and count.
//!
//! The stages run over the *moved dims*. Those are a tensor's own dims, except that the dim which
//! an index looks up has the length of that index. For example, if an index picks 3 rows of a
//! 100x64 source, the moved dims are 3x64.

use restride_common::{
    Count, DataType, DisplayDims, Error, ErrorKind, Index, IndexKind, MemoryDesc, OperationKind,
    Result, Role,
};

use super::Draft;
use super::check::{self, WHOLE_DIM};
use crate::{AxisMap, BufferId, Lookup, LookupId, Mapping, Operand, Rule, Side, Stage};

/// An index or a count, from which each stage that needs it gets a [`Lookup`].
#[derive(Clone)]
pub(super) struct DraftLookup {
    buffer: BufferId,
    /// The dim whose slices it picks or counts.
    dim: usize,
    /// The dims along which its integers differ.
    varies_on: Vec<usize>,
    rule: Rule,
}

fn role_and_kind(side: Side) -> (Role, IndexKind) {
    match side {
        Side::Source => (Role::SrcIndex, IndexKind::Source),
        Side::Destination => (Role::DstIndex, IndexKind::Destination),
    }
}

impl<'a> Draft<'a> {
    /// Checks the problem's count and its indices, and adds their buffers.
    pub(super) fn add_lookups(&mut self) -> Result<()> {
        // The count comes first, since an index may hold anything for the slices that the count
        // skips.
        if let Some(count) = &self.problem.count {
            self.add_count(count)?;
        }
        for (side, tensors) in
            [(Side::Source, &self.problem.srcs), (Side::Destination, &self.problem.dsts)]
        {
            let Some(&Index { dim, ref desc, .. }) = self.index(side) else { continue };
            let (role, kind) = role_and_kind(side);
            check::list_of_integers(&self.name(role), desc)?;
            tensors.iter().try_for_each(|tensor| check::dim(&self.name(role), dim, tensor))?;
            let rule = Rule::Index { bound: tensors[0].dims()[dim] as i64, kind };
            let buffer = self.add_input(role, desc.clone());
            self.lookups.push(DraftLookup { buffer, dim, varies_on: vec![dim], rule });
        }
        for number in 0..self.problem.dsts.len() {
            self.check_whole_bytes(self.dst(number))?;
        }
        if self.is(OperationKind::Slots) && !self.lookups.is_empty() {
            let name = self.name(self.plan.buffers[self.lookups[0].buffer].role);
            let (problem, fix) =
                ("is set for a slots operation", "mark padding with negative requests");
            return Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix));
        }
        Ok(())
    }

    fn add_count(&mut self, &Count { dim, ref desc, .. }: &Count) -> Result<()> {
        const NAME: &str = "count";
        check::integers(NAME, desc)?;
        check::dim(NAME, dim, &self.problem.dsts[0])?;
        let varies_on: Vec<usize> = (0..desc.rank()).filter(|&dim| desc.dims()[dim] != 1).collect();
        if !varies_on.is_empty() {
            let dims = self.moved_dims(self.problem.dsts[0].dims(), Side::Destination);
            check::broadcast(NAME, desc, &dims)?;
        }
        if varies_on.contains(&dim) {
            let problem = format!("is {}, but counts along dim {dim}", DisplayDims(desc.dims()));
            return Err(Error::new(
                ErrorKind::DimsMismatch,
                NAME,
                problem,
                "give it the size 1 there",
            ));
        }
        let buffer = self.add_input(Role::Count, desc.clone());
        self.lookups.push(DraftLookup { buffer, dim, varies_on, rule: Rule::Count });
        Ok(())
    }

    pub(super) fn index(&self, side: Side) -> Option<&'a Index> {
        match side {
            Side::Source => self.problem.src_index.as_ref(),
            Side::Destination => self.problem.dst_index.as_ref(),
        }
    }

    /// Whether an execution may leave some slices of the destinations as they were.
    pub(super) fn leaves_slices_alone(&self) -> bool {
        self.problem.dst_index.is_some() || self.problem.count.is_some()
    }

    /// The moved dims of a tensor with these dims.
    pub(super) fn moved_dims(&self, dims: &[usize], side: Side) -> Vec<usize> {
        let mut dims = dims.to_vec();
        if let Some(index) = self.index(side).filter(|index| index.dim < dims.len()) {
            dims[index.dim] = index.desc.element_count();
        }
        dims
    }

    /// The inverse of [`Self::moved_dims`]: the dims of the tensor on this side that has these
    /// moved dims.
    pub(super) fn tensor_dims(&self, moved: &[usize], side: Side) -> Vec<usize> {
        let mut dims = moved.to_vec();
        if let Some(lookup) = self.lookup_of(side).map(|id| &self.lookups[id]) {
            dims[lookup.dim] = lookup.rule.bound().expect("an index has a bound") as usize;
        }
        dims
    }

    /// Checks the length of the index on the side opposite to `side`, if there is one. `dims` are
    /// the dims of the tensor on `side`, and the index needs an integer for each slice of that
    /// tensor that is moved.
    pub(super) fn check_lengths(&self, dims: &[usize], side: Side) -> Result<()> {
        let Some(Index { dim, desc, .. }) = self.index(side.other()) else { return Ok(()) };
        let (len, slices) = (desc.element_count(), self.moved_dims(dims, side).get(*dim).copied());
        let Some(slices) = slices.filter(|&slices| slices != len) else { return Ok(()) };
        let name = if side == Side::Source { "src" } else { "dst" };
        let problem =
            format!("has {len} integers, but {slices} slices of {name} are moved on dim {dim}");
        let fix = format!("give one for each, or take a view of {name} with `MemoryDesc::narrow`");
        Err(Error::new(
            ErrorKind::DimsMismatch,
            self.name(role_and_kind(side.other()).0),
            problem,
            fix,
        ))
    }

    /// Refuses an index or a count that depends on `dim`, along which the parts of a concat or a
    /// split lie.
    pub(super) fn check_seams(&self, dim: usize) -> Result<()> {
        let Some(lookup) = self.lookups.iter().find(|own| own.depends_on(dim)) else {
            return Ok(());
        };
        let problem = format!("runs along dim {dim}, which is the {}'s axis", self.plan.operation);
        let fix = "use a batch of reorders, and give each a view of the integers";
        let name = self.name(self.plan.buffers[lookup.buffer].role);
        Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix))
    }

    /// Refuses a written tensor of 4-bit elements in which two slices that the destination's index
    /// picks could each write one half of a byte. Their threads would race for it.
    pub(super) fn check_whole_bytes(&self, buffer: BufferId) -> Result<()> {
        let desc = self.desc(buffer);
        let Some(&Index { dim, .. }) = self.index(Side::Destination) else { return Ok(()) };
        if desc.data_type().bits() > 4 || desc.is_empty() {
            return Ok(());
        }
        let name = self.name(self.plan.buffers[buffer].role);
        if desc.dims()[dim] > 1 && !has_whole_bytes(desc, dim) {
            let problem = format!("is {desc}, whose slices on dim {dim} may share bytes");
            let fix =
                "give it an even offset, and even strides but for a stride of 1 on another dim";
            return Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix));
        }
        // The index may send two slices to the same place, and the count may differ between them.
        // If the count can also skip just one half of a byte, each slice could write a different
        // half of the same byte, and their threads would race for it.
        let count = self.lookups.iter().find(|own| own.rule == Rule::Count && own.depends_on(dim));
        let has_odd_stride =
            |dim| desc.blocks_of(dim).iter().any(|digit| digit.size > 1 && digit.stride % 2 != 0);
        let cuts_bytes = |&other: &usize| {
            other != dim && has_odd_stride(other) && count.is_some_and(|own| own.depends_on(other))
        };
        (0..desc.rank()).find(cuts_bytes).map_or(Ok(()), |other| {
            let problem = format!(
                "differs along dims {dim} and {other} of {name}, which is {desc}, so its slices may share bytes"
            );
            let fix = format!("give one count for all of dim {other}, or use a wider type");
            Err(Error::new(ErrorKind::InvalidArgument, "count", problem, fix))
        })
    }

    /// The lookup of this side's index, if the side has one.
    fn lookup_of(&self, side: Side) -> Option<LookupId> {
        let is_own =
            |own: &DraftLookup| self.plan.buffers[own.buffer].role == role_and_kind(side).0;
        self.lookups.iter().position(is_own).map(LookupId::new)
    }

    /// A buffer's tensor as the source or the destination of a piece. It is looked up by that
    /// side's index, if there is one. A scratch buffer never is, since it already has the moved
    /// dims.
    pub(super) fn tensor(&self, buffer: BufferId, side: Side) -> Operand {
        let mut operand = self.operand(buffer);
        let is_scratch = matches!(self.plan.buffers[buffer].role, Role::Scratch(_));
        if let Some(id) = self.lookup_of(side).filter(|_| !is_scratch) {
            operand.mapping.look_up(self.lookups[id].dim, id);
        }
        operand
    }

    /// As [`Self::grouped_operand`], for the scales or zero points of one side. If they vary along
    /// the dim of that side's index, the index looks them up just as it does the side's tensor.
    pub(super) fn parameter(
        &self,
        buffer: BufferId,
        dims: &[usize],
        group_sizes: &[usize],
        side: Side,
    ) -> Operand {
        let Some(id) =
            self.lookup_of(side).filter(|&id| group_sizes[self.lookups[id].dim] != WHOLE_DIM)
        else {
            return self.grouped_operand(buffer, dims, group_sizes);
        };
        let (dim, mut dims) = (self.lookups[id].dim, dims.to_vec());
        dims[dim] = WHOLE_DIM;
        let mut operand = self.grouped_operand(buffer, &dims, group_sizes);
        operand.mapping.look_up(dim, id);
        operand
    }

    /// Whether all points of a group read the same integers.
    pub(super) fn groups_share_lookups(&self, group_sizes: &[usize]) -> bool {
        self.lookups.iter().all(|lookup| lookup.is_constant_within(group_sizes))
    }

    /// Refuses a count that differs within a group, if an index gives each group one integer.
    ///
    /// An index may hold anything for the slices that the count skips. The stage that stores the
    /// scales has one point for each group, and must read the group's integer. With several counts
    /// in one group, that stage could not tell whether the integer is valid.
    pub(super) fn check_count_within(&self, group_sizes: &[usize]) -> Result<()> {
        let is_shared = |own: &&DraftLookup| own.is_constant_within(group_sizes);
        let (counts, indices): (Vec<_>, Vec<_>) =
            self.lookups.iter().partition(|own| own.rule == Rule::Count);
        let differing = counts.into_iter().find(|own| !is_shared(own));
        let (Some(count), Some(index)) = (differing, indices.into_iter().find(is_shared)) else {
            return Ok(());
        };
        let problem = format!(
            "is {}, so it differs within a group of scales, but the {} has one integer for each group",
            DisplayDims(self.desc(count.buffer).dims()),
            self.name(self.plan.buffers[index.buffer].role)
        );
        let fix = "give the scales groups of 1 on each dim along which the count differs";
        Err(Error::new(ErrorKind::InvalidArgument, "count", problem, fix))
    }

    /// Gives all lookups to a stage that runs over the moved dims.
    pub(super) fn with_lookups(&self, stage: Stage) -> Stage {
        let Some(rank) = stage.pieces.first().map(|piece| piece.spans.len()) else { return stage };
        self.with_lookups_of_groups(stage, &vec![1; rank])
    }

    /// Gives lookups to a stage that has one point for each group of the moved dims. It gets only
    /// the lookups from which all points of a group read the same integer. A count skips a group if
    /// it skips the group's first point.
    pub(super) fn with_lookups_of_groups(&self, mut stage: Stage, group_sizes: &[usize]) -> Stage {
        let kept =
            || LookupId::each(&self.lookups).filter(|(_, own)| own.is_constant_within(group_sizes));
        for looked_up in stage.operands_mut().flat_map(|operand| &mut operand.mapping.looked_up) {
            let id = kept().position(|(id, _)| id == looked_up.lookup);
            looked_up.lookup = LookupId::new(id.expect("an operand's own lookup is kept"));
        }
        for (_, own) in kept() {
            stage.lookups.push(self.lookup(own, group_sizes));
            // With a destination's index or a count, the stage writes only the slices that the
            // index picks or the count includes. The padding on a dim that such a lookup depends on
            // is in none of those slices, so it is dropped from the piece. With a source's index,
            // all padding is still written.
            for piece in stage.pieces.iter_mut().filter(|_| !own.rule.pads()) {
                for &dim in own.varies_on.iter().chain([&own.dim]) {
                    piece.spans[dim].padded_end = piece.spans[dim].end;
                }
            }
        }
        stage
    }

    /// As [`Self::with_lookups_of_groups`], for a stage that fills a parameter's padding on `dim`.
    /// If a destination's index or a count depends on that dim, the padding belongs to no slice,
    /// and the stage is left without a piece.
    pub(super) fn with_lookups_of_padding(
        &self,
        mut stage: Stage,
        group_sizes: &[usize],
        dim: usize,
    ) -> Stage {
        let mut skipping = self.lookups.iter().filter(|own| !own.rule.pads());
        if skipping.any(|own| own.depends_on(dim)) {
            stage.pieces.clear();
        }
        // A source's index along this dim has no integers for the padding. Treating the dim as one
        // group leaves that lookup out.
        let mut group_sizes = group_sizes.to_vec();
        group_sizes[dim] = WHOLE_DIM;
        self.with_lookups_of_groups(stage, &group_sizes)
    }

    /// Makes the lookup for a stage that has one point for each group of these sizes.
    fn lookup(&self, own: &DraftLookup, group_sizes: &[usize]) -> Lookup {
        let desc = self.desc(own.buffer);
        let [mut integers, mut slice_number] =
            [desc.offset() as i64, 0].map(|base| Mapping::constant(base, group_sizes.len()));
        let strides = Mapping::of(desc, (desc.rank() == 1).then_some(0)).axes;
        for &dim in &own.varies_on {
            integers.axes[dim] = strides[if own.rule == Rule::Count { dim } else { 0 }].clone();
        }
        if group_sizes[own.dim] != WHOLE_DIM {
            slice_number.axes[own.dim] =
                AxisMap::linear(group_sizes[own.dim].min(i32::MAX as usize) as i64);
        }
        Lookup {
            integers: Operand { mapping: integers, ..self.operand(own.buffer) },
            slice_number: Operand::offsets(DataType::S64, slice_number),
            rule: own.rule,
        }
    }
}

impl DraftLookup {
    /// Whether a point's coordinate on this dim can affect which integer the point reads, or
    /// whether the point is skipped.
    fn depends_on(&self, dim: usize) -> bool {
        self.dim == dim || self.varies_on.contains(&dim)
    }

    /// Whether all points in a group of these sizes read the same integer.
    fn is_constant_within(&self, group_sizes: &[usize]) -> bool {
        self.varies_on.iter().all(|&dim| group_sizes[dim] == 1)
    }
}

/// Whether each byte of a 4-bit tensor belongs to at most one slice on `dim`. That is certain if
/// the tensor's offset and all its strides are even, except that another dim may have the stride 1.
fn has_whole_bytes(desc: &MemoryDesc, dim: usize) -> bool {
    let mut digits = (0..desc.rank()).flat_map(|dim| desc.blocks_of(dim));
    desc.offset().is_multiple_of(2)
        && digits.all(|digit| {
            digit.size <= 1 || digit.stride % 2 == 0 || digit.stride == 1 && digit.dim != dim
        })
}
