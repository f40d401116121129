//! What a plan asks of its tensors and its buffers.

use restride_common::DataType::U8;
use restride_common::{
    Attributes, ErrorKind, MAX_PARTS, MemoryDesc, Operation, Problem, Result, Slide,
};
use restride_plan::{BufferFacts, Plan};

#[test]
fn slides_share_one_lookup_with_the_positions_that_all_of_them_have() -> Result<()> {
    let (short, long) = (MemoryDesc::row_major(&[2], U8)?, MemoryDesc::row_major(&[100], U8)?);
    let dsts = vec![short.window(&[1], &[0])?, long.window(&[1], &[0])?];
    let split = Operation::Split { axis: 0, scales: Vec::new() };
    let mut problem = Problem::new(split, vec![short.clone()], dsts);
    problem.slides = vec![Some(Slide::along(&short, 0)), Some(Slide::along(&long, 0))];

    let plan = Plan::of(&problem)?;
    let [lookup] = plan.stages()[0].lookups() else { panic!("{plan}") };
    assert!(lookup.is_slide() && lookup.rule.bound() == Some(2), "{plan}");
    Ok(())
}

#[test]
fn a_problem_with_the_wrong_number_of_tensors_is_an_error() -> Result<()> {
    let desc = MemoryDesc::row_major(&[2], U8)?;
    let mut problem = Problem::reorder(desc.clone(), desc.clone(), Attributes::default());
    problem.dsts.push(desc);
    assert_eq!(Plan::of(&problem).unwrap_err().argument(), "dsts");
    problem.srcs.clear();
    assert_eq!(Plan::of(&problem).unwrap_err().argument(), "srcs");
    Ok(())
}

#[test]
fn the_most_outputs_can_share_one_buffer_with_their_source() -> Result<()> {
    let (src, part) = (MemoryDesc::row_major(&[MAX_PARTS], U8)?, MemoryDesc::row_major(&[1], U8)?);
    let facts = vec![BufferFacts { identity: 0, len: 2 * MAX_PARTS as u64 }; 1 + MAX_PARTS];
    let check = |first: usize| {
        let dsts = (first..first + MAX_PARTS).map(|at| part.shifted(at as isize));
        Plan::split(&src, 0, &dsts.collect::<Result<Vec<_>>>()?, &[])?.check_buffers(&facts)
    };
    check(MAX_PARTS)?;
    assert_eq!(check(MAX_PARTS - 1).unwrap_err().kind(), ErrorKind::Overlap);
    Ok(())
}
