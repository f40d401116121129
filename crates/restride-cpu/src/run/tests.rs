//! Runs the stages that do more than map elements: those with lookups, and those that reduce.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::{Attributes, Compensation, DataType, Index, MemoryDesc, Problem};
use restride_plan::Plan;

use crate::{Memory, Options, Primitive};

fn desc(dims: &[usize], ty: DataType) -> MemoryDesc {
    MemoryDesc::row_major(dims, ty).unwrap()
}

#[test]
fn each_row_is_gathered_by_its_own_index_or_is_zeros() {
    let (src, dst) = (desc(&[3, 2], DataType::U8), desc(&[5, 2], DataType::U8));
    let mut problem = Problem::reorder(src, dst, Attributes::default());
    problem.src_index = Some(Index::along(0, &desc(&[5], DataType::S32)));
    let plan = Plan::of(&problem).unwrap();
    let primitive = Primitive::new(plan.into(), Options::default()).unwrap();
    let (indices, mut rows) = ([2, -1, 0, 1, 2].map(i32::to_le), [9; 10]);
    let mut memories = [
        Memory::Read(&[1, 2, 3, 4, 5, 6]),
        Memory::Write(&mut rows),
        Memory::Read(cast_slice(&indices)),
    ];
    primitive.run(&mut memories, &[0, 1, 2], &[]).unwrap();
    assert_eq!(rows, [5, 6, 0, 0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn sums_are_right_from_many_threads_and_at_any_address() {
    let (rows, columns) = (3, 200_001);
    let codes: Vec<i8> = (0..rows * columns).map(|at| (at * 7 + at / 1000) as i8).collect();
    let sum = |row: &[i8]| row.iter().map(|&code| i32::from(code) * -128).sum::<i32>().to_le();
    let expected: Vec<i32> = codes.chunks(columns).map(sum).collect();
    let (weights, mut attributes) = (desc(&[rows, columns], DataType::S8), Attributes::default());
    attributes.compensations.push(Compensation::s8s8(&desc(&[rows, 1], DataType::S32)));
    for implementation in [None, Some("ref:any")] {
        let plan = Plan::reorder(&weights, &weights, &attributes).unwrap();
        let primitive =
            Primitive::new(plan.into(), Options { implementation, ..Options::default() }).unwrap();
        for misalignment in [0, 1] {
            let (mut dst, mut words) = (vec![0; codes.len()], [u32::MAX; 4]);
            let sums = &mut cast_slice_mut(&mut words)[misalignment..][..12];
            let mut memories =
                [Memory::Read(cast_slice(&codes)), Memory::Write(&mut dst), Memory::Write(sums)];
            primitive.run(&mut memories, &[0, 1, 2], &[]).unwrap();
            assert_eq!(sums, cast_slice::<i32, u8>(&expected));
        }
    }
}
