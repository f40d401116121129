//! A problem with the way in which it is run, and what the reference needs to know of it.

use std::ops::{Deref, DerefMut};

use restride::{
    Attributes, Engine, Index, MemoryDesc, Operation, PostOp, Primitive, Problem, QuantParam,
    Result, Role, Scheme, Sources,
};

use crate::IndexPattern;

/// The side that stays in the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Crossing {
    /// The sources are on the host.
    ToDevice,
    /// The destinations are on the host.
    ToHost,
}

/// A [`Problem`], which it dereferences to, and how its tensors reach the primitive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// What is done.
    pub problem: Problem,
    /// Whether the descriptors are only given at execution.
    pub described_late: bool,
    /// Whether one side is on another engine.
    pub crossing: Option<Crossing>,
    /// What its indices look like.
    pub indices: IndexPattern,
}

impl Deref for Scenario {
    type Target = Problem;

    fn deref(&self) -> &Problem {
        &self.problem
    }
}

impl DerefMut for Scenario {
    fn deref_mut(&mut self) -> &mut Problem {
        &mut self.problem
    }
}

/// A buffer that a problem reads or fills besides its sources and its destinations. It is worked out
/// here from the definitions, so that the reference does not depend on the planner.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parameter {
    /// Which argument it is.
    pub role: Role,
    /// What it holds.
    pub desc: MemoryDesc,
    /// How many indices of each dim share a value.
    pub(crate) groups: Vec<usize>,
}

impl Parameter {
    /// A tensor that has the size 1 on the dims along which its values are shared.
    fn broadcast(role: Role, desc: &MemoryDesc) -> Self {
        let groups = desc.dims().iter().map(|&size| if size == 1 { usize::MAX } else { 1 });
        Self { role, desc: desc.clone(), groups: groups.collect() }
    }
}

/// One source's way to one destination.
pub(crate) struct Part {
    pub(crate) index: usize,
    pub(crate) src: usize,
    /// The dims of what is moved, which have the length of an index on the dim that it looks up.
    pub(crate) dims: Vec<usize>,
    pub(crate) attributes: Attributes,
}

impl Scenario {
    /// A problem on one engine, with its descriptors known at creation.
    pub fn new(operation: Operation, srcs: Vec<MemoryDesc>, dsts: Vec<MemoryDesc>) -> Self {
        Self::of(Problem::new(operation, srcs, dsts))
    }

    /// As [`Self::new`], for any problem.
    pub fn of(problem: Problem) -> Self {
        Self { problem, described_late: false, crossing: None, indices: IndexPattern::default() }
    }

    /// The items of a batch, each run as the batch is. Any other problem is its own only item.
    pub fn each_item(&self) -> impl Iterator<Item = Self> {
        let Self { described_late, crossing, indices, .. } = *self;
        self.items().iter().cloned().map(move |problem| Self {
            problem,
            described_late,
            crossing,
            indices,
        })
    }

    /// Whether a run may leave some of the destinations' slices as they were.
    pub(crate) fn leaves_slices_alone(&self) -> bool {
        self.dst_index.is_some() || self.count.is_some()
    }

    /// The dims of a tensor, given those of what is moved. `tensor` says its size on the index's dim.
    fn with_index_undone(
        moved: &[usize],
        index: &Option<Index>,
        tensor: &MemoryDesc,
    ) -> Vec<usize> {
        let mut dims = moved.to_vec();
        index.iter().for_each(|index| dims[index.dim] = tensor.dims()[index.dim]);
        dims
    }

    /// A reorder.
    pub fn reorder(src: MemoryDesc, dst: MemoryDesc, attributes: Attributes) -> Self {
        Self::new(Operation::Reorder(Box::new(attributes)), vec![src], vec![dst])
    }

    pub(crate) fn parts(&self) -> Vec<Part> {
        let part = |index: usize| {
            let mut attributes = Attributes::default();
            let (src, dst) = match &self.operation {
                Operation::Reorder(own) => {
                    attributes = (**own).clone();
                    (0, 0)
                }
                Operation::Concat { scales, .. } => {
                    attributes.src_scale = scales.get(index).cloned().flatten();
                    (index, 0)
                }
                Operation::Split { scales, .. } => {
                    attributes.dst_scale = scales.get(index).cloned().flatten();
                    (0, index)
                }
                Operation::Quantize(scheme) => {
                    attributes = scheme.attributes();
                    (0, 0)
                }
                _ => unreachable!("only items that move elements have parts"),
            };
            let mut dims = self.moved_dims(src);
            if let Operation::Split { axis, .. } = self.operation {
                let axis = axis.rem_euclid(dims.len() as isize) as usize;
                dims[axis] = self.dsts[dst].dims()[axis];
            }
            Part { index, src, dims, attributes }
        };
        (0..self.srcs.len().max(self.dsts.len())).map(part).collect()
    }

    /// How it finds its parameters, if it does.
    pub fn scheme(&self) -> Option<&Scheme> {
        match &self.operation {
            Operation::Quantize(scheme) => Some(scheme),
            _ => None,
        }
    }

    /// The buffers that it uses besides its sources and destinations. A batch leaves them to its items.
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let mut all = Vec::new();
        for part in self.parts() {
            for (role, param) in part.quantization() {
                if param.value().is_none() {
                    let dims = match is_of_src(role) {
                        true => Self::with_index_undone(&part.dims, &self.src_index, &self.srcs[0]),
                        false => {
                            Self::with_index_undone(&part.dims, &self.dst_index, &self.dsts[0])
                        }
                    };
                    all.push(quantization_parameter(role, param, &dims)?);
                }
            }
            for (at, post_op) in part.attributes.post_ops.iter().enumerate() {
                let tensors = match post_op {
                    PostOp::Binary(_, desc) | PostOp::Prelu(desc) => {
                        vec![(Role::Operand(at), desc)]
                    }
                    PostOp::Select { other, condition } => {
                        vec![(Role::Operand(at), other), (Role::Condition(at), condition)]
                    }
                    _ => Vec::new(),
                };
                all.extend(
                    tensors.into_iter().map(|(role, desc)| Parameter::broadcast(role, desc)),
                );
            }
            for (number, compensation) in part.attributes.compensations.iter().enumerate() {
                all.push(Parameter::broadcast(Role::Compensation(number), &compensation.sums));
            }
        }
        let search = self.scheme().and_then(|scheme| scheme.search.as_ref());
        let importance = search.and_then(|search| search.importance.as_ref());
        all.extend(importance.map(|desc| Parameter::broadcast(Role::Importance, desc)));
        if let Some(scheme) = self.scheme() {
            let bases = [
                (Role::ScaleBase, &scheme.scale_multiples),
                (Role::OffsetBase, &scheme.offset_multiples),
            ];
            all.extend(
                bases.into_iter().filter_map(|(role, own)| {
                    Some(Parameter::broadcast(role, &own.as_ref()?.base))
                }),
            );
        }
        let lookups = [
            (Role::SrcIndex, self.src_index.as_ref().map(|own| &own.desc)),
            (Role::DstIndex, self.dst_index.as_ref().map(|own| &own.desc)),
            (Role::Count, self.count.as_ref().map(|own| &own.desc)),
        ];
        all.extend(
            lookups.into_iter().filter_map(|(role, desc)| Some(Parameter::broadcast(role, desc?))),
        );
        Ok(all)
    }

    /// Whether it writes the parameter with this role.
    pub(crate) fn finds(&self, role: Role) -> bool {
        match role {
            Role::Compensation(_) => true,
            Role::DstScale(_) | Role::DstZeroPoint => self.scheme().is_some(),
            Role::DstGlobalScale => self.scheme().is_some_and(|own| !own.global_scale_is_given),
            _ => false,
        }
    }

    /// Whether the destination's old values are read.
    pub fn accumulates(&self) -> bool {
        self.items().iter().any(|item| {
            matches!(&item.operation, Operation::Reorder(attributes)
                if attributes.post_ops.iter().any(|post_op| matches!(post_op, PostOp::Sum { .. })))
        })
    }

    /// Whether it is a batch whose items read one source.
    pub(crate) fn shares_source(&self) -> bool {
        matches!(self.operation, Operation::Batch { sources: Sources::Shared, .. })
    }

    /// The bytes that must move: padded sources and destinations, and the parameters. Of a tensor with
    /// an index only the slices that are moved count, and none twice.
    pub fn bytes(&self) -> Result<usize> {
        let mut sum = 0usize;
        for (number, item) in self.each_item().enumerate() {
            let srcs = if number > 0 && self.shares_source() { &[][..] } else { &item.srcs };
            let of_srcs = srcs.iter().map(|src| moved_bytes(src, &item.src_index));
            let passes = 1 + usize::from(item.accumulates());
            let of_dsts = item
                .dsts
                .iter()
                .map(|dst| moved_bytes(dst, &item.dst_index).saturating_mul(passes));
            let of_parameters =
                item.parameters()?.into_iter().map(|Parameter { role, desc, groups }| {
                    let index = match role {
                        Role::DstScale(_) | Role::DstGlobalScale | Role::DstZeroPoint => {
                            &item.dst_index
                        }
                        _ if is_of_src(role) => &item.src_index,
                        _ => &None,
                    };
                    moved_bytes(
                        &desc,
                        if index.iter().any(|own| groups[own.dim] == 1) { index } else { &None },
                    )
                });
            sum = of_srcs.chain(of_dsts).chain(of_parameters).fold(sum, usize::saturating_add);
        }
        Ok(sum)
    }

    /// Creates its primitive, with only the implementation named if there is one.
    pub fn create(&self, engine: &Engine, implementation: Option<&str>) -> Result<Primitive> {
        let mut problem = self.problem.clone();
        problem.implementation = implementation.map(str::to_owned);
        Primitive::new(problem, engine)
    }
}

impl Part {
    pub(crate) fn quantization(&self) -> impl Iterator<Item = (Role, &QuantParam)> {
        let all = &self.attributes;
        let params = [
            (Role::SrcZeroPoint, all.src_zero_point.as_ref().map(AsRef::as_ref)),
            (Role::SrcScale(self.index), all.src_scale.as_ref().map(AsRef::as_ref)),
            (Role::SrcGlobalScale, all.src_global_scale.as_ref().map(AsRef::as_ref)),
            (Role::DstScale(self.index), all.dst_scale.as_ref().map(AsRef::as_ref)),
            (Role::DstGlobalScale, all.dst_global_scale.as_ref().map(AsRef::as_ref)),
            (Role::DstZeroPoint, all.dst_zero_point.as_ref().map(AsRef::as_ref)),
        ];
        params.into_iter().filter_map(|(role, param)| Some((role, param?)))
    }
}

/// Whether a parameter belongs to the source, and so is looked up with it.
pub(crate) fn is_of_src(role: Role) -> bool {
    matches!(role, Role::SrcScale(_) | Role::SrcGlobalScale | Role::SrcZeroPoint)
}

/// The bytes of a tensor with its padding, or of as many of its slices as an index names.
fn moved_bytes(desc: &MemoryDesc, index: &Option<Index>) -> usize {
    let mut dims = desc.padded_dims().to_vec();
    for Index { dim, desc: integers, .. } in index.iter() {
        dims[*dim] = integers.element_count().min(desc.dims()[*dim]);
    }
    (dims.iter().product::<usize>() * desc.data_type().bits() as usize).div_ceil(8)
}

/// The size of a parameter's groups along a dim, if it varies there.
fn group(groups: &[(usize, usize)], dim: usize) -> Option<usize> {
    groups.iter().find(|group| group.0 == dim).map(|group| group.1.max(1))
}

/// How many groups there are along each dim.
pub(crate) fn group_counts(groups: &[(usize, usize)], dims: &[usize]) -> Vec<usize> {
    (0..dims.len()).map(|dim| group(groups, dim).map_or(1, |x| dims[dim].div_ceil(x))).collect()
}

fn quantization_parameter(role: Role, param: &QuantParam, dims: &[usize]) -> Result<Parameter> {
    let counts = group_counts(param.groups(), dims);
    let desc = match param.layout() {
        Some(layout) => layout.with_data_type(param.data_type())?,
        None => MemoryDesc::row_major(&counts, param.data_type())?,
    };
    Ok(Parameter {
        role,
        desc,
        groups: (0..dims.len())
            .map(|dim| group(param.groups(), dim).unwrap_or(usize::MAX))
            .collect(),
    })
}
