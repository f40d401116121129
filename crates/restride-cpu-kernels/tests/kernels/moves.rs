//! Compares each kind of move with a loop that takes one element at a time.

use std::collections::BTreeSet;

use restride_cpu_kernels::moves::{Address, Area, Loops, Move, has_squares, offsets};
use restride_cpu_kernels::{LINE, Loop, Pair, Simd};

/// Dense loops of these sizes, the first one finest in the source. The destination has them in
/// `order`.
fn permuted(sizes: &[usize], order: &[usize]) -> Loops {
    let size_of_first = |loops: &[usize]| loops.iter().map(|&at| sizes[at]).product();
    let each = sizes.iter().enumerate().map(|(at, &size)| Loop {
        size,
        from: sizes[..at].iter().product(),
        to: size_of_first(order.split(|&other| other == at).next().unwrap()),
    });
    each.collect()
}

fn run_all(simd: Simd, moves: &[Move], source: &[u8], workspace: &mut [u8]) {
    // SAFETY: the tests move dense arrays to places of their own.
    moves.iter().for_each(|own| unsafe { own.run(simd, source, workspace, 0..own.units()) });
}

#[test]
fn every_element_gets_to_its_place() {
    let mut kinds = BTreeSet::new();
    let shapes: [&[usize]; 9] = [
        &[67, 45, 2],
        &[3, 200, 2],
        &[2500, 2, 2],
        &[16, 16, 16],
        &[5, 3, 7],
        &[75, 13, 2],
        &[13, 75, 2],
        &[99, 7, 3],
        &[7, 3, 99],
    ];
    for simd in Simd::available() {
        for (sizes, order) in shapes
            .iter()
            .flat_map(|sizes| [[1, 0, 2], [0, 2, 1], [2, 1, 0]].map(|order| (sizes, order)))
        {
            for bytes in [1, 2, 4, 8] {
                let (loops, len) =
                    (permuted(sizes, &order), sizes.iter().product::<usize>() * bytes);
                let source: Vec<u8> =
                    (0..len + LINE).map(|at| (at * 131 + at / 251) as u8).collect();
                let mut workspace = vec![0xaa; len + 2 * LINE];
                let from = Address { area: Area::Source, offset: 0 };
                let moves = Move::plan(simd, from, LINE, &loops, bytes);
                kinds.extend(moves.iter().map(Move::name));
                run_all(simd, &moves, &source, &mut workspace);

                let mut expected = vec![0xaa; workspace.len()];
                for Pair { from, to } in offsets(&loops) {
                    let element = &source[from as usize * bytes..][..bytes];
                    expected[LINE + to as usize * bytes..][..bytes].copy_from_slice(element);
                }
                assert!(workspace == expected, "{} {sizes:?} {order:?} {bytes}", simd.name());
            }
        }
    }
    assert!(
        ["rows", "transpose", "interleave"].iter().all(|kind| kinds.contains(kind)),
        "{kinds:?}"
    );
}

#[test]
fn loops_go_backward() {
    for (simd, bytes) in Simd::available().flat_map(|simd| [1, 2, 4, 8].map(|bytes| (simd, bytes)))
    {
        for [inner, outer] in [[-1, 1], [1, -1], [-1, -1]] {
            let loops =
                [Loop { size: 3, from: inner, to: 1 }, Loop { size: 77, from: 3 * outer, to: 3 }];
            let first = (2 * -inner.min(0) + 228 * -outer.min(0)) as usize;
            let source: Vec<u8> =
                (0..231 * bytes + LINE).map(|at| (at * 131 + at / 251) as u8).collect();
            let (mut workspace, from) =
                (vec![0; source.len()], Address { area: Area::Source, offset: first * bytes });
            run_all(
                simd,
                &Move::plan_signed(simd, from, 0, &loops, bytes),
                &source,
                &mut workspace,
            );
            for (at, element) in workspace.chunks(bytes).take(231).enumerate() {
                let from = first as isize + at as isize % 3 * inner + at as isize / 3 * 3 * outer;
                assert_eq!(
                    element,
                    &source[from as usize * bytes..][..bytes],
                    "{} {loops:?}",
                    simd.name()
                );
            }
        }
    }
}

#[test]
fn packed_nibbles_are_transposed() {
    let (loops, len) = (permuted(&[70, 38], &[1, 0]), 70 * 38 / 2);
    assert!(has_squares(&loops) && !has_squares(&permuted(&[70, 37], &[1, 0])));
    let nibble = |bytes: &[u8], at: u32| bytes[at as usize / 2] >> (at % 2 * 4) & 0xf;
    for simd in Simd::available() {
        let source: Vec<u8> = (0..len).map(|at| (at * 131 + at / 251) as u8).collect();
        let (mut workspace, to) = (source.clone(), 2048);
        workspace.resize(2 * to, 0);
        run_all(simd, &Move::plan_nibbles(simd, 0..len, to, &loops), &[], &mut workspace);
        for offsets in offsets(&loops) {
            assert_eq!(nibble(&workspace[to..], offsets.to), nibble(&source, offsets.from));
        }
    }
}
