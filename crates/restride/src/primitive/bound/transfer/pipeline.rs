//! Cuts a reorder between engines into slices, so that one travels while another is computed.

use std::ops::Range;

use restride_common::{Attributes, Operation, QuantParam, Result, Role, Rounding};
use restride_plan::{BufferArg, Variation};

use super::{keeps_old_bytes, receive, send};
use crate::argument::Data;
use crate::primitive::bound::Resolved;
use crate::{Buffer, Primitive, Stream};

/// Long enough to hide a transfer's latency. Two slices of each side are on the device at a time.
const SLICE_BYTES: usize = 16 << 20;
/// A slice keeps its address modulo this, and so its alignment.
const ALIGNMENT: usize = 256;
/// The source and the destination, as positions in a reorder's buffers.
const SIDES: [usize; 2] = [0, 1];

pub(super) struct Pipeline {
    dim: usize,
    slices: Vec<Range<usize>>,
    /// Whether each side travels in slices. If not, it is on the engine whole.
    carried: [bool; 2],
}

/// Every other slice goes through one of these.
struct Lane {
    stream: Stream,
    staging: [Buffer; 2],
    /// The bytes of the destination that its staging buffer is about to hold.
    pending: Option<Range<usize>>,
}

/// The size of a parameter's groups on a dim, if it varies there.
fn group(param: &impl AsRef<QuantParam>, dim: usize) -> Option<usize> {
    param.as_ref().groups().iter().find(|group| group.0 == dim).map(|group| group.1)
}

impl Pipeline {
    /// None if the problem is small, or cannot be cut.
    pub(super) fn new(resolved: &Resolved<'_>) -> Result<Option<Self>> {
        let descs =
            SIDES.map(|side| resolved.primitive.plan().buffers().get(side).map(|arg| &arg.desc));
        let (Operation::Reorder(attributes), [Some(src), Some(dst)]) =
            (&resolved.primitive.problem().operation, descs)
        else {
            return Ok(None);
        };
        let (descs, remote) =
            ([src, dst], SIDES.map(|side| !resolved.is_local(&resolved.data[side])));
        let largest = SIDES
            .into_iter()
            .filter(|&side| remote[side])
            .map(|side| descs[side])
            .max_by_key(|desc| desc.byte_range().len());
        // These all depend on more of the tensor than a slice knows of.
        let whole_only = matches!(attributes.rounding, Rounding::Stochastic { .. })
            || dst.spare_nibble().is_some()
            || resolved.primitive.plan().stages().iter().any(|stage| !stage.lookups().is_empty())
            || !attributes.compensations.is_empty();
        // The CPU's work is done when its call returns, so there is nothing to overlap.
        let whole_only = whole_only || resolved.primitive.engine().is_cpu();
        let Some(lead) =
            largest.filter(|lead| lead.byte_range().len() > 2 * SLICE_BYTES && !whole_only)
        else {
            return Ok(None);
        };
        let Some(&dim) = lead.nearest_tag().order().iter().find(|&&dim| lead.dims()[dim] > 1)
        else {
            return Ok(None);
        };

        let size = lead.dims()[dim];
        let Attributes { src_scale, dst_scale, src_global_scale, dst_global_scale, .. } =
            &**attributes;
        let scales = [src_scale, dst_scale, src_global_scale, dst_global_scale]
            .into_iter()
            .flatten()
            .filter_map(|scale| group(scale, dim));
        let zero_points = [&attributes.src_zero_point, &attributes.dst_zero_point]
            .into_iter()
            .flatten()
            .filter_map(|zero_point| group(zero_point, dim));
        let blocks = descs
            .map(|desc| desc.blocks_of(dim).iter().rev().skip(1).map(|block| block.size).product());
        let granule =
            scales.chain(zero_points).chain(blocks).fold(1, |both: usize, step: usize| {
                (both..size).step_by(both).find(|multiple| multiple % step == 0).unwrap_or(size)
            });
        let step = size.div_ceil(lead.byte_range().len() / SLICE_BYTES).next_multiple_of(granule);
        let slices: Vec<_> =
            (0..size).step_by(step).map(|start| start..size.min(start + step)).collect();
        let mut carried = remote;
        for side in SIDES {
            let ranges =
                slices.iter().map(|slice| Ok(descs[side].narrow(dim, slice.clone())?.byte_range()));
            carried[side] &=
                ranges.collect::<Result<Vec<_>>>()?.is_sorted_by(|x, y| x.end <= y.start);
        }
        Ok((slices.len() > 1 && carried.contains(&true)).then_some(Self { dim, slices, carried }))
    }

    /// Whether it takes care of this one of the plan's buffers.
    pub(super) fn carries(&self, buffer: usize) -> bool {
        self.carried.get(buffer) == Some(&true)
    }

    /// Runs a reorder whose other arguments are all on its engine, and waits for it.
    pub(super) fn run(&self, mut whole: Resolved<'_>) -> Result<()> {
        let (engine, plan) = (whole.primitive.engine().clone(), whole.primitive.plan().clone());
        let mut sizes = [0; 2];
        for (side, slice) in SIDES
            .into_iter()
            .filter(|&side| self.carried[side])
            .flat_map(|side| self.slices.iter().map(move |slice| (side, slice)))
        {
            sizes[side] = sizes[side].max(
                plan.buffers()[side].desc.narrow(self.dim, slice.clone())?.byte_range().len()
                    + ALIGNMENT,
            );
        }
        let lane = || -> Result<Lane> {
            Ok(Lane {
                stream: engine.stream()?,
                staging: [engine.alloc_bytes(sizes[0])?, engine.alloc_bytes(sizes[1])?],
                pending: None,
            })
        };
        let (mut current, mut previous) = (lane()?, lane()?);
        for slice in &self.slices {
            self.start(&whole, slice.clone(), &mut current)?;
            previous.finish(&mut whole.data[1])?;
            std::mem::swap(&mut current, &mut previous);
        }
        previous.finish(&mut whole.data[1])
    }

    /// Sends a slice, and starts its kernel.
    fn start(&self, whole: &Resolved<'_>, slice: Range<usize>, lane: &mut Lane) -> Result<()> {
        let (plan, problem) = (whole.primitive.plan(), whole.primitive.problem());
        let mut descs = Vec::new();
        for side in SIDES {
            let desc = plan.buffers()[side].desc.narrow(self.dim, slice.clone())?;
            let (range, bits) = (desc.byte_range(), desc.data_type().bits() as usize);
            if !self.carried[side] {
                descs.push(desc);
                continue;
            }
            if side == 0 || keeps_old_bytes(plan, &desc) {
                send(
                    &whole.data[side],
                    range.clone(),
                    &lane.stream,
                    &mut lane.staging[side],
                    range.start % ALIGNMENT,
                )?;
            }
            descs.push(desc.shifted(-((range.start / ALIGNMENT * ALIGNMENT * 8 / bits) as isize))?);
            lane.pending = (side == 1).then_some(range);
        }
        let Operation::Reorder(attributes) = &problem.operation else {
            unreachable!("only reorders are cut")
        };
        let mut problem = problem.clone();
        (problem.dsts, problem.srcs) = (descs.split_off(1), descs);
        for arg in &plan.arguments()[SIDES.len()..] {
            if let Some(group) = self.group_of(attributes, arg) {
                let window =
                    arg.desc.narrow(self.dim, slice.start / group..slice.end.div_ceil(group))?;
                assert!(
                    problem.describe(arg.role, &window),
                    "it is one of the problem's arguments"
                );
            }
        }
        let primitive =
            Primitive::varying(problem, whole.primitive.engine(), &Variation::AllBut(Vec::new()))?;
        let data = whole.data.iter().enumerate().map(|(at, data)| match data {
            Data::Buffer(buffer) if !self.carries(at) => Data::Buffer(buffer.clone()),
            _ => Data::Buffer(lane.staging[at].clone()),
        });
        Resolved { primitive, data: data.collect(), scalars: whole.scalars.clone() }
            .run(&lane.stream)?;
        lane.stream.flush()
    }

    /// How many coordinates of the dim that is cut share one value of a parameter, if that varies there.
    fn group_of(&self, attributes: &Attributes, arg: &BufferArg) -> Option<usize> {
        match arg.role {
            Role::SrcScale(_) => group(attributes.src_scale.as_ref()?, self.dim),
            Role::DstScale(_) => group(attributes.dst_scale.as_ref()?, self.dim),
            Role::SrcGlobalScale => group(attributes.src_global_scale.as_ref()?, self.dim),
            Role::DstGlobalScale => group(attributes.dst_global_scale.as_ref()?, self.dim),
            Role::SrcZeroPoint => group(attributes.src_zero_point.as_ref()?, self.dim),
            Role::DstZeroPoint => group(attributes.dst_zero_point.as_ref()?, self.dim),
            Role::Operand(_) | Role::Condition(_) => (arg.desc.dims()[self.dim] > 1).then_some(1),
            _ => None,
        }
    }
}

impl Lane {
    /// Waits for its slice, and brings the result back.
    fn finish(&mut self, dst: &mut Data<'_>) -> Result<()> {
        match self.pending.take() {
            Some(range) => {
                receive(dst, range.clone(), &self.stream, &self.staging[1], range.start % ALIGNMENT)
            }
            None => self.stream.wait(),
        }
    }
}
