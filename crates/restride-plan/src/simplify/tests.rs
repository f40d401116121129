//! Each rewrite is judged by the offsets of every point, before and after.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restride_common::{Attributes, DataType, MemoryDesc, Operation, Problem, Scale};

use crate::draft::{Draft, Variation};
use crate::{AxisMap, Digit, Piece, Stage};

const TAGS: [&str; 7] = ["abc", "acb", "cba", "aBc4b", "aBc2b", "ABc2a4b", "aCb3c"];

/// What an engine can observe of one point.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    dst_offset: i64,
    /// A point of padding reads no inputs, and so has `None`.
    input_offsets: Option<Vec<i64>>,
}

fn visits(piece: &Piece) -> Vec<Visit> {
    let visit = |mut number: i64| {
        let mut point = Vec::new();
        for span in &piece.spans {
            point.push(span.start + number % span.padded_len());
            number /= span.padded_len();
        }
        let is_data = point.iter().zip(&piece.spans).all(|(&at, span)| at < span.end);
        let inputs = piece.inputs.iter().map(|input| input.mapping.offset(&point));
        Visit {
            dst_offset: piece.dst.mapping.offset(&point),
            input_offsets: is_data.then(|| inputs.collect()),
        }
    };
    let mut all: Vec<Visit> = (0..piece.points()).map(visit).collect();
    all.sort();
    all
}

/// The main stage of a problem, before and after it is simplified.
fn before_and_after(problem: &Problem) -> [Stage; 2] {
    let draft = Draft::alternatives(problem, &Variation::Nothing).unwrap().remove(0);
    let before = draft.plan.stages[0].clone();
    let mut after = before.clone();
    after.simplify();
    [before, after]
}

fn assert_same_visits([before, after]: &[Stage; 2]) {
    for (before, after) in before.pieces.iter().zip(&after.pieces) {
        assert_eq!(visits(before), visits(after));
    }
}

fn desc(dims: [usize; 3], tag: usize) -> MemoryDesc {
    MemoryDesc::new(&dims, DataType::F32, TAGS[tag]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn coalescing_keeps_every_offset(
        digits in prop::collection::vec((1..4i64, prop::sample::select(vec![0, 1, 2, 3, 4, 6])), 0..4),
        stride in 0..13i64,
        shift in 0..5i64,
    ) {
        let digits = digits.into_iter().map(|(size, stride)| Digit { size, stride }).collect();
        let before = AxisMap { shift, digits, stride, is_looked_up: false };
        let mut after = before.clone();
        after.coalesce();
        prop_assert!((0..100).all(|at| before.offset(at) == after.offset(at)), "{after:?}");
    }

    #[test]
    fn merging_keeps_every_offset(
        dims in [1..6usize, 1..10, 1..7],
        tags in [0..TAGS.len(), 0..TAGS.len()],
        group in (0..3usize, 1..5usize),
    ) {
        let mut attributes = Attributes::default();
        attributes.src_scale = Some(Scale::per_group(&[group]));
        let problem = Problem::reorder(desc(dims, tags[0]), desc(dims, tags[1]), attributes);
        assert_same_visits(&before_and_after(&problem));
    }

    #[test]
    fn joined_pieces_keep_every_offset(
        widths in prop::collection::vec(1..10usize, 2..8),
        tags in [0..TAGS.len(), 0..TAGS.len()],
        joins: bool,
    ) {
        let parts = widths.iter().map(|&width| desc([2, width, 3], tags[0])).collect();
        let (whole, axis, scales) = (vec![desc([2, widths.iter().sum(), 3], tags[1])], 1, vec![]);
        let problem = match joins {
            true => Problem::new(Operation::Concat { axis, scales }, parts, whole),
            false => Problem::new(Operation::Split { axis, scales }, whole, parts),
        };
        assert_same_visits(&before_and_after(&problem));
    }
}

#[test]
fn contiguous_dims_become_one_axis() {
    let problem = Problem::reorder(desc([2, 3, 4], 0), desc([2, 3, 4], 0), Attributes::default());
    assert_eq!(before_and_after(&problem).map(|stage| stage.rank()), [3, 1]);
}

#[test]
fn a_narrow_part_gets_the_digits_of_the_wide_ones() {
    let parts = [8, 3, 8, 8, 8].map(|width| desc([2, width, 3], 3)).to_vec();
    let concat = Operation::Concat { axis: 1, scales: Vec::new() };
    let stages = before_and_after(&Problem::new(concat, parts, vec![desc([2, 35, 3], 0)]));
    let digits_of_narrow = |stage: Stage| stage.pieces[1].inputs[0].mapping.axes[1].digits.len();
    assert_eq!(stages.map(digits_of_narrow), [0, 1]);
}
