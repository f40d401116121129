//! A problem with the way in which it is run, and what the reference needs to know of it.

use std::ops::{Deref, DerefMut};

use restride::{
    Attributes, Engine, MemoryDesc, Operation, PostOp, Primitive, Problem, QuantParam, Result,
    Role, Scheme,
};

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
pub(crate) struct Part<'a> {
    pub(crate) index: usize,
    pub(crate) src: usize,
    pub(crate) dst: usize,
    pub(crate) dims: &'a [usize],
    pub(crate) attributes: Attributes,
}

impl Scenario {
    /// A problem on one engine, with its descriptors known at creation.
    pub fn new(operation: Operation, srcs: Vec<MemoryDesc>, dsts: Vec<MemoryDesc>) -> Self {
        Self { problem: Problem::new(operation, srcs, dsts), described_late: false, crossing: None }
    }

    /// A reorder.
    pub fn reorder(src: MemoryDesc, dst: MemoryDesc, attributes: Attributes) -> Self {
        Self::new(Operation::Reorder(Box::new(attributes)), vec![src], vec![dst])
    }

    pub(crate) fn parts(&self) -> Vec<Part<'_>> {
        let part = |index: usize| {
            let mut attributes = Attributes::default();
            let (src, dst, desc) = match &self.operation {
                Operation::Reorder(own) => {
                    attributes = (**own).clone();
                    (0, 0, &self.srcs[0])
                }
                Operation::Concat { scales, .. } => {
                    attributes.src_scale = scales.get(index).cloned().flatten();
                    (index, 0, &self.srcs[index])
                }
                Operation::Split { scales, .. } => {
                    attributes.dst_scale = scales.get(index).cloned().flatten();
                    (0, index, &self.dsts[index])
                }
                Operation::Quantize(scheme) => {
                    attributes.dst_scale = Some(scheme.scale.clone());
                    attributes.dst_global_scale = scheme.global_scale.clone();
                    attributes.dst_zero_point = scheme.zero_point.clone();
                    attributes.rounding = scheme.rounding;
                    (0, 0, &self.srcs[0])
                }
                _ => unreachable!("restride is released with this crate"),
            };
            Part { index, src, dst, dims: desc.dims(), attributes }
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

    /// The buffers that it uses besides its sources and destinations.
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let mut all = Vec::new();
        for part in self.parts() {
            for (role, param) in part.quantization() {
                if param.value().is_none() {
                    all.push(quantization_parameter(role, param, part.dims)?);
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
        Ok(all)
    }

    /// Whether the destination's old values are read.
    pub fn accumulates(&self) -> bool {
        matches!(&self.operation, Operation::Reorder(attributes)
            if attributes.post_ops.iter().any(|post_op| matches!(post_op, PostOp::Sum { .. })))
    }

    /// The bytes that must move: padded sources and destinations, and the parameters.
    pub fn bytes(&self) -> Result<usize> {
        let bytes = |desc: &MemoryDesc| {
            (desc.padded_dims().iter().product::<usize>() * desc.data_type().bits() as usize)
                .div_ceil(8)
        };
        let (parameters, accumulates) = (self.parameters()?, self.accumulates());
        let read = self.srcs.iter().chain(parameters.iter().map(|parameter| &parameter.desc));
        let read = read.chain(self.dsts.iter().filter(|_| accumulates));
        Ok(read.chain(&self.dsts).map(bytes).fold(0, usize::saturating_add))
    }

    /// Creates its primitive, with only the implementation named if there is one.
    pub fn create(&self, engine: &Engine, implementation: Option<&str>) -> Result<Primitive> {
        let mut problem = self.problem.clone();
        problem.implementation = implementation.map(str::to_owned);
        Primitive::new(problem, engine)
    }
}

impl Part<'_> {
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
