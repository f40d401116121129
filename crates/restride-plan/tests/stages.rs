//! Which stages a problem gets.

use restride_common::DataType::{F4E2m1, F8E4m3, F32, S8, S32, U4};
use restride_common::{
    Attributes, Compensation, MemoryDesc, Operation, Problem, Result, Role, Scale, Scheme,
};
use restride_plan::{Known, Plan, Variation, Work};

fn kinds(plan: &Plan) -> String {
    let each = plan.stages().iter().map(|stage| match &*stage.pieces()[0].work {
        Work::Fill => "fill",
        Work::Reduce(_) => "reduce",
        Work::Map { grouping: None, .. } => "map",
        Work::Map { grouping: Some(_), .. } => "grouped map",
    });
    each.collect::<Vec<_>>().join(", ")
}

fn quantize(dst: &MemoryDesc, scheme: Scheme) -> Result<Problem> {
    let operation = Operation::Quantize(Box::new(scheme));
    Ok(Problem::new(operation, vec![dst.with_data_type(F32)?], vec![dst.clone()]))
}

#[test]
fn a_quantize_is_one_stage_or_else_finds_its_scales_first() -> Result<()> {
    let problem = quantize(&MemoryDesc::row_major(&[4, 64], S8)?, Scheme::new(Scale::per_dim(0)))?;
    let plans = Plan::alternatives(&problem, &Variation::Nothing)?;
    assert_eq!(Vec::from_iter(plans.iter().map(kinds)), ["grouped map", "fill, reduce, map, map"]);
    assert_eq!(Vec::from_iter(plans.iter().map(|plan| plan.scratch().len())), [0, 1]);
    Ok(())
}

#[test]
fn a_given_global_scale_drops_the_stages_that_find_it() -> Result<()> {
    let mut scheme = Scheme::new(Scale::per_group(&[(0, 1), (1, 16)]).data_type(F8E4m3));
    scheme.global_scale = Some(Scale::single());
    let plan = Plan::of(&quantize(&MemoryDesc::row_major(&[4, 64], F4E2m1)?, scheme.clone())?)?;
    assert_eq!(kinds(&plan), "fill, reduce, map, grouped map");

    scheme.global_scale_is_given = true;
    let given = Plan::of(&quantize(&MemoryDesc::row_major(&[4, 64], F4E2m1)?, scheme)?)?;
    assert_eq!(kinds(&given), "grouped map");
    assert!(plan.writes(Role::DstGlobalScale) && !given.writes(Role::DstGlobalScale));
    Ok(())
}

#[test]
fn each_axis_says_when_its_extent_is_known() -> Result<()> {
    let dst = MemoryDesc::row_major(&[3, 5, 64], S8)?;
    let problem = quantize(&dst, Scheme::new(Scale::per_dims(&[0, 1])))?;
    let plans = Plan::alternatives(&problem, &Variation::AllBut(vec![1, 2]))?;
    // The first two dims merge, and their product varies since one of them does.
    let known = plans[0].pieces()[0].spans.iter().map(|span| span.known);
    assert_eq!(Vec::from_iter(known), [Known::AtExecution, Known::AtCreation]);
    Ok(())
}

#[test]
fn a_compensation_is_a_fill_and_a_reduce_after_the_reorder() -> Result<()> {
    let (dst, mut attributes) = (MemoryDesc::row_major(&[4, 6], S8)?, Attributes::default());
    attributes.compensations.push(Compensation::s8s8(&MemoryDesc::row_major(&[4, 1], S32)?));
    assert_eq!(kinds(&Plan::reorder(&dst, &dst, &attributes)?), "map, fill, reduce");
    Ok(())
}

#[test]
fn one_phase_fills_the_last_bytes_of_all_odd_tensors() -> Result<()> {
    let [whole, odd, even] = [10, 3, 4].map(|len| MemoryDesc::row_major(&[len], U4).unwrap());
    let plan = Plan::split(&whole, 0, &[odd.clone(), even, odd], &[])?;
    assert_eq!(kinds(&plan), "map, fill, fill");
    assert_eq!(Vec::from_iter(plan.phases().map(<[_]>::len)), [1, 2]);
    Ok(())
}
