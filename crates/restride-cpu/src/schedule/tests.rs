//! What must hold of any schedule, on layouts that do not line up.

use restride_common::{Attributes, DataType, MemoryDesc};
use restride_plan::Plan;

use super::nest::{AxisLoop, Nest};
use super::outline::{Neighbours, outlines};
use super::tiling::Shares;
use super::*;

fn reorder(dims: &[usize], from: &str, to: &str) -> Plan {
    let [src, dst] = [from, to].map(|tag| MemoryDesc::new(dims, DataType::F32, tag).unwrap());
    Plan::reorder(&src, &dst, &Attributes::default()).unwrap()
}

fn awkward_plans() -> [Plan; 4] {
    [
        reorder(&[3, 50, 7], "aBc6b", "aBc16b"),
        reorder(&[37, 19, 5], "ABc4b8a2b", "cba"),
        reorder(&[2, 3, 700], "abc", "aBc4b"),
        reorder(&[130, 257], "ab", "ba"),
    ]
}

/// Every point of a nest, at every point of the shared loops.
fn points(nest: &Nest, shared: &[AxisLoop]) -> Vec<Vec<i64>> {
    nest.loops.iter().chain(shared).fold(vec![nest.origin.to_vec()], |points, along| {
        let moved = (0..along.size).flat_map(|iteration| {
            points.iter().cloned().map(move |mut point| {
                point[along.axis] += iteration * along.weight;
                point
            })
        });
        moved.collect()
    })
}

#[test]
fn targets_cover_every_point_once_and_cells_cover_the_data() {
    for plan in awkward_plans() {
        for neighbours in [Neighbours::Together, Neighbours::Apart] {
            let (piece, (mut written, mut read)) = (&plan.pieces()[0], (Vec::new(), Vec::new()));
            for outline in outlines(&plan.stages()[0], neighbours).unwrap().distinct {
                written.extend(
                    outline.targets.iter().flat_map(|own| points(&own.bounds, &outline.shared)),
                );
                read.extend(outline.cells().flat_map(|cell| points(cell, &outline.shared)));
            }
            let data: i64 = piece.spans.iter().map(|span| span.data_len()).product();
            assert!(
                read.iter()
                    .all(|point| point.iter().zip(&piece.spans).all(|(at, span)| *at < span.end))
            );
            for (mut points, count) in [(written, piece.points()), (read, data)] {
                assert_eq!(points.len() as i64, count);
                points.sort();
                points.dedup();
                assert_eq!(points.len() as i64, count);
            }
        }
    }
}

#[test]
fn the_offsets_of_a_cell_follow_from_its_strides() {
    for plan in awkward_plans() {
        for outline in outlines(&plan.stages()[0], Neighbours::Together).unwrap().distinct {
            for (cell, operand) in outline
                .cells()
                .flat_map(|cell| plan.pieces()[0].operands().map(move |own| (cell, own)))
            {
                let loops = cell
                    .loops
                    .iter()
                    .chain(&outline.shared)
                    .zip(cell.strides(&operand.mapping, &outline.shared));
                let by_strides = loops.fold(
                    vec![operand.mapping.offset(&cell.origin)],
                    |offsets, (along, stride)| {
                        (0..along.size)
                            .flat_map(|iteration| {
                                offsets.iter().map(move |at| at + iteration * stride)
                            })
                            .collect()
                    },
                );
                let mapped = points(cell, &outline.shared)
                    .into_iter()
                    .map(|point| operand.mapping.offset(&point));
                assert!(mapped.eq(by_strides));
            }
        }
    }
}

#[test]
fn boxes_divide_the_shared_loops_with_any_skew_and_keep_to_their_limit() {
    let plan = reorder(&[4000, 1777], "ab", "ba");
    let schedule = Schedule::new(&plan.stages()[0], Simd::default(), Gaps::Loaded, None).unwrap();
    let (region, mut shares) = (schedule.regions.as_ref().unwrap().placed(0).region, Shares::new());
    assert!(region.skew.is_some());
    for early in [0, 1, 15] {
        let points_of = |index| {
            region.compute_shares(index, early, &mut shares);
            shares.iter().map(|share| share.count.max(0)).product::<i64>()
        };
        let points: Vec<i64> = (0..region.tasks()).map(points_of).collect();
        assert_eq!(points.iter().sum::<i64>(), 4000 * 1777);
        assert!(points.iter().all(|&points| points * 8 <= 256 << 10) && points[0] * 8 > 16 << 10);
    }
}

#[test]
fn parts_that_are_alike_share_a_region() {
    let part = MemoryDesc::row_major(&[1, 4096], DataType::F32).unwrap();
    let whole = MemoryDesc::row_major(&[100, 4096], DataType::F32).unwrap();
    let plan = Plan::concat(&vec![part; 100], &[], 0, &whole).unwrap();
    let all = outlines(&plan.stages()[0], Neighbours::Together).unwrap();
    assert_eq!((all.distinct.len(), all.placements.len()), (1, 100));
}

#[test]
fn only_a_plain_copy_gets_the_stream_implementation() {
    let implementation = |plan: Plan| {
        Schedule::new(&plan.stages()[0], Simd::default(), Gaps::Loaded, None)
            .unwrap()
            .implementation
    };
    assert_eq!(implementation(reorder(&[9, 8, 100], "abc", "bac")), STREAM);
    assert_eq!(implementation(reorder(&[9, 8, 100], "abc", "acb")), TILE);
}
