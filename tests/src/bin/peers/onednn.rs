//! oneDNN as a peer.

use std::ffi::c_int;

use anyhow::Result;
use restride::{DataType, Operation, PostOp, QuantParam, Role, Rounding};

use restride_tests::dnnl::{
    Attr, DST, Desc, Dnnl, MULTIPLE_SRC, SCALES, SRC, ZERO_POINTS, has_type,
};
use restride_tests::numbers;

use crate::job::{Job, Timer};

/// A scale or a zero point of the problem, under both libraries' names.
struct Argument<'a> {
    /// `SCALES` or `ZERO_POINTS`.
    kind: c_int,
    /// The tensor that it belongs to, such as `SRC`.
    tensor: c_int,
    role: Role,
    parameter: &'a QuantParam,
}

fn arguments(operation: &Operation) -> Vec<Argument<'_>> {
    let mut all = Vec::new();
    let mut add = |kind, tensor, role, parameter: Option<_>| {
        all.extend(parameter.map(|parameter| Argument { kind, tensor, role, parameter }));
    };
    match operation {
        Operation::Reorder(own) => {
            add(SCALES, SRC, Role::SrcScale(0), own.src_scale.as_ref().map(AsRef::as_ref));
            add(SCALES, DST, Role::DstScale(0), own.dst_scale.as_ref().map(AsRef::as_ref));
            let (of_src, of_dst) = (own.src_zero_point.as_ref(), own.dst_zero_point.as_ref());
            add(ZERO_POINTS, SRC, Role::SrcZeroPoint, of_src.map(AsRef::as_ref));
            add(ZERO_POINTS, DST, Role::DstZeroPoint, of_dst.map(AsRef::as_ref));
        }
        Operation::Concat { scales, .. } => {
            for (part, scale) in scales.iter().enumerate() {
                let tensor = MULTIPLE_SRC + part as c_int;
                add(SCALES, tensor, Role::SrcScale(part), scale.as_ref().map(AsRef::as_ref));
            }
        }
        _ => {}
    }
    all
}

/// None if oneDNN refuses the problem, has only reference code for its groups, or is known to get
/// it wrong. `docs/onednn.md` lists those results, and `suite/onednn.rs` shows them.
pub(crate) fn run(dnnl: &Dnnl, job: &mut Job, timer: Timer) -> Result<Option<f64>> {
    let (problem, mut attr) = (&job.problem, Attr::default());
    if problem.dsts[0].data_type().bits() == 4 && problem.srcs[0].data_type() != DataType::F32 {
        return Ok(None);
    }
    if !problem.srcs.iter().chain(&problem.dsts).all(|desc| has_type(desc.data_type())) {
        return Ok(None);
    }
    if let Operation::Reorder(attributes) = &problem.operation {
        if attributes.rounding != Rounding::default() {
            return Ok(None);
        }
        match attributes.post_ops[..] {
            [] => {}
            [PostOp::Sum { scale, .. }] => attr.sum = Some(scale),
            _ => return Ok(None),
        }
    }

    let mut parameters = Vec::new();
    for Argument { kind, tensor, role, parameter } in arguments(&problem.operation) {
        let (masks, data_type) = match kind {
            SCALES => (&mut attr.scales, DataType::F32),
            _ => (&mut attr.zero_points, DataType::S32),
        };
        let groups = parameter.groups();
        let uses_only_the_first = kind == ZERO_POINTS && !groups.is_empty();
        let has_groups = groups.iter().any(|&(_, size)| size > 1);
        if uses_only_the_first || has_groups || parameter.data_type() != data_type {
            return Ok(None);
        }
        masks.push((tensor, groups.iter().map(|&(dim, _)| 1 << dim).sum()));
        let bytes = match job.parameters.iter().find(|(given, _)| given.role == role) {
            Some((_, bytes)) => bytes.clone(),
            None => numbers(data_type, parameter.value()),
        };
        parameters.push((kind | tensor, dnnl.desc(&[bytes.len() / 4], data_type, "a"), bytes));
    }

    let dst = dnnl.desc_of(&problem.dsts[0]);
    let srcs: Vec<Desc> = problem.srcs.iter().map(|src| dnnl.desc_of(src)).collect();
    let (first_src, primitive) = match problem.operation {
        Operation::Concat { axis, .. } => {
            let axis = axis.rem_euclid(problem.dsts[0].rank() as isize) as usize;
            let concat = dnnl.concat(&srcs, axis, Some(dst), &attr);
            (MULTIPLE_SRC, concat.map(|(primitive, _)| primitive))
        }
        _ => (SRC, dnnl.reorder(srcs[0], dst, &attr)),
    };
    let Some(primitive) = primitive else { return Ok(None) };

    let mut buffers = vec![(DST, dst, &mut job.dst[..])];
    for (argument, (desc, bytes)) in (first_src..).zip(srcs.into_iter().zip(&mut job.srcs)) {
        buffers.push((argument, desc, &mut bytes[..]));
    }
    for (argument, desc, bytes) in &mut parameters {
        buffers.push((*argument, *desc, &mut bytes[..]));
    }
    Ok(Some(dnnl.with_primitive(primitive, &mut buffers, |run| timer(&mut || run()))))
}
