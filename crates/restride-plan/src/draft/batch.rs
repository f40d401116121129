//! Combines the plans of a batch's items into one plan. Each of its phases holds stages of many
//! items, so that the items run at the same time.

use std::collections::BTreeMap;

use restride_common::{Error, ErrorKind, MAX_PARTS, OperationKind, Problem, Result, Sources};

use super::{Draft, Variation, check};
use crate::{Arrangement, BufferArg, BufferId, Plan, ScalarArg, ScalarId, Stage, Storage, Timing};

/// The plans of a batch, before they are simplified. The first combines the fastest plan of each
/// item, and the last combines the plans that every engine accepts.
pub(super) fn plans(
    batch: &Problem,
    items: &[Problem],
    sources: Sources,
    variation: &Variation,
) -> Result<Vec<Plan>> {
    check_batch(batch, items, sources)?;
    let plan_item = |(number, item): (usize, &Problem)| {
        let plans = check_item(item).and_then(|()| Draft::plans(item, variation));
        plans.map_err(|error| error.within(format_args!("item {number}")))
    };
    let each: Vec<Vec<Plan>> = items.iter().enumerate().map(plan_item).collect::<Result<_>>()?;
    let count = each.iter().map(Vec::len).fold(1, usize::max);
    let alternative = |number: usize| {
        let picked: Vec<&Plan> =
            each.iter().map(|plans| &plans[number.min(plans.len() - 1)]).collect();
        combine(&picked, sources)
    };
    Ok((0..count).map(alternative).collect())
}

fn invalid(argument: impl std::fmt::Display, problem: String, fix: &str) -> Result<()> {
    Err(Error::new(ErrorKind::InvalidArgument, argument, problem, fix))
}

fn check_batch(batch: &Problem, items: &[Problem], sources: Sources) -> Result<()> {
    if !items.is_empty() {
        check::list_length("items", items.len(), MAX_PARTS)?;
    }
    let has_lookups =
        batch.src_index.is_some() || batch.dst_index.is_some() || batch.count.is_some();
    let has_tensors = !(batch.srcs.is_empty() && batch.dsts.is_empty() && batch.slides.is_empty());
    if has_lookups || has_tensors || batch.varying_dim.is_some() {
        let problem = "has tensors, indices or a varying dim of its own".into();
        return invalid("batch", problem, "give those to its items");
    }
    let differs = |item: &Problem| item.srcs.len() != 1 || item.srcs != items[0].srcs;
    match items.iter().position(differs).filter(|_| sources == Sources::Shared) {
        Some(number) => {
            let problem = "is not the one source that all items were said to share".into();
            invalid(format!("item {number} src"), problem, "give each item the same descriptor")
        }
        None => Ok(()),
    }
}

fn check_item(item: &Problem) -> Result<()> {
    if item.operation.kind() == OperationKind::Batch {
        return invalid("operation", "is a batch".into(), "add its items in its place");
    }
    match &item.implementation {
        Some(name) => {
            invalid("implementation", format!("is {name:?}"), "name it for the whole batch")
        }
        None => Ok(()),
    }
}

/// One plan that does the work of all these plans. The first main stage of every item goes into one
/// common phase. Each item's other phases keep their distance before or after that phase.
fn combine(items: &[&Plan], sources: Sources) -> Plan {
    let mut batch = Plan {
        operation: OperationKind::Batch,
        join_dim: None,
        stages: Vec::new(),
        buffers: Vec::new(),
        scalars: Vec::new(),
        items: items.iter().map(|plan| plan.operation).collect(),
    };
    // For each item, the batch's id of each of its buffers. The scratch buffers come after all
    // others.
    let mut buffers = vec![Vec::new(); items.len()];
    for buffers_of in [Plan::arguments, Plan::scratch] {
        for (item, plan) in items.iter().enumerate() {
            let add = |arg: &BufferArg| {
                BufferId::push(&mut batch.buffers, BufferArg { item, ..arg.clone() })
            };
            buffers[item].extend(buffers_of(plan).iter().map(add));
        }
    }
    let mut phases: BTreeMap<isize, Vec<Stage>> = BTreeMap::new();
    for (item, plan) in items.iter().enumerate() {
        let first_scalar = batch.scalars.len();
        batch.scalars.extend(plan.scalars.iter().map(|&arg| ScalarArg { item, ..arg }));
        let main = plan.phases().position(|phase| plan.is_main(&phase[0])).unwrap_or(0);
        for (number, phase) in plan.phases().enumerate() {
            let stages = phase.iter().map(|stage| renumbered(stage, &buffers[item], first_scalar));
            phases.entry(number as isize - main as isize).or_default().extend(stages);
        }
    }
    for mut phase in phases.into_values() {
        // A stage can share a source only with the stage just before it, so the main stages are put
        // next to each other.
        phase.sort_by_key(|stage| !batch.is_main(stage));
        for at in 1..phase.len() {
            let shares =
                sources == Sources::Shared && can_share_boxes(&batch, &phase[at - 1], &phase[at]);
            phase[at].timing = if shares { Timing::SameSource } else { Timing::Independent };
        }
        phase[0].timing = Timing::AfterEarlier;
        batch.stages.append(&mut phase);
    }
    batch
}

/// An item's stage, with the batch's ids for its buffers and its scalars.
fn renumbered(stage: &Stage, buffers: &[BufferId], first_scalar: usize) -> Stage {
    let mut stage = stage.clone();
    for operand in stage.operands_mut() {
        if let Storage::Buffer(buffer) = &mut operand.storage {
            *buffer = buffers[*buffer];
        }
    }
    for scalar in stage.pieces.iter_mut().flat_map(|piece| &mut piece.scalars) {
        *scalar = ScalarId::new(first_scalar + scalar.index());
    }
    stage
}

/// Whether an engine can do both stages for one box of points before it moves on to the next box,
/// and so fetch their common source only once. Both must be main stages of a single piece, with the
/// same extents and the same variability.
fn can_share_boxes(batch: &Plan, first: &Stage, second: &Stage) -> bool {
    let suits = |stage: &Stage| batch.is_main(stage) && stage.arrangement == Arrangement::Single;
    let ends = |stage: &Stage| Vec::from_iter(stage.pieces[0].spans.iter().map(|span| span.end));
    [first, second].into_iter().all(suits)
        && first.variability == second.variability
        && ends(first) == ends(second)
}
