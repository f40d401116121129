//! The kernels that bring rows to experts, join heads, and copy lists of tensors.

use restride::DataType::{Bf16, F8E4m3, F32, S32};
use restride::{Batch, Block, Concat, Count, Index, MemoryDesc, Reorder, Result, Split};

use super::{activations, each, on_each_engine, rounded, strided};
use crate::desc;

const TOKENS: usize = 3;
const TOP: usize = 2;
const K: usize = 256;

/// A tensor with a row for each token, as one that has each row `TOP` times.
fn repeated(width: usize, ty: restride::DataType) -> Result<MemoryDesc> {
    strided(&[TOKENS, TOP, width], ty, &[width as isize, 0, 1], 0).merge_dims(0)
}

#[test]
fn moe_permute_gathers_the_counted_rows_and_their_scales() -> Result<()> {
    // The last two entries lie beyond the count, and so may hold anything.
    let (map, count, rows) = ([5, 0, 3, 2, 99, -7], 4, TOKENS * TOP);
    let sides = [(K, F8E4m3), (K / 128, F32)];
    let tensors = sides.map(|(width, ty)| {
        Vec::from_iter(activations(TOKENS * width).into_iter().map(|x| rounded(ty, x)))
    });
    on_each_engine(0, |bench| {
        let mut batch = Batch::builder();
        for (width, ty) in sides {
            let gather = Reorder::builder(&repeated(width, ty)?, &desc(&[rows, width], ty, "ab"));
            let gather = gather.src_index(Index::along(0, &desc(&[rows], S32, "a")));
            batch = batch.item(gather.count(Count::along(0, &desc(&[1], S32, "a"))));
        }
        let srcs = [bench.upload(F8E4m3, &tensors[0])?, bench.upload(F32, &tensors[1])?];
        let mut dsts = [bench.zeros(rows * K)?, bench.zeros(rows * K / 32)?];
        let binding =
            batch.build(&bench.engine)?.bind(&srcs, &mut dsts).src_index(&bench.upload(S32, &map)?);
        bench.run(binding.count(&bench.upload(S32, &[count])?))?;
        sides.into_iter().zip(&tensors).zip(&dsts).try_for_each(|(((width, ty), x), dst)| {
            let moved = each([count as usize, width])
                .map(|[r, at]| (r * width + at, x[map[r] as usize / TOP * width + at]));
            bench.assert_holds(ty, dst, moved)
        })
    })
}

#[test]
fn ep_scatter_sends_each_token_to_the_rows_of_its_experts() -> Result<()> {
    let (x, rows, padded) =
        (activations(TOKENS * K), [8, 0, -1, 1, 9, 16], desc(&[24, K], Bf16, "ab"));
    on_each_engine(1, |bench| {
        let scatter = Reorder::builder(&repeated(K, Bf16)?, &padded)
            .dst_index(Index::along(0, &desc(&[6], S32, "a")));
        let (scatter, mut dst) = (scatter.build(&bench.engine)?, bench.engine.alloc(&padded)?);
        bench.run(
            scatter.bind(&bench.upload(Bf16, &x)?, &mut dst).dst_index(&bench.upload(S32, &rows)?),
        )?;
        let moved = each([6, K]).filter(|&[pick, _]| rows[pick] >= 0);
        bench.assert_holds(
            Bf16,
            &dst,
            moved.map(|[pick, at]| (rows[pick] as usize * K + at, x[pick / TOP * K + at])),
        )
    })
}

#[test]
fn concat_mla_k_repeats_the_rope_part_for_each_head() -> Result<()> {
    const HEADS: usize = 4;
    let (own, rope) = (activations(TOKENS * HEADS * 128), activations(TOKENS * 64));
    let parts = [
        desc(&[TOKENS, HEADS, 128], Bf16, "abc"),
        strided(&[TOKENS, HEADS, 64], Bf16, &[64, 0, 1], 0),
    ];
    on_each_engine(2, |bench| {
        let concat = Concat::builder(&parts, 2).build(&bench.engine)?;
        let (srcs, mut dst) = (
            [bench.upload(Bf16, &own)?, bench.upload(Bf16, &rope)?],
            bench.engine.alloc(concat.dst())?,
        );
        bench.run(concat.bind(&srcs, &mut dst))?;
        let value = |[t, h, at]: [usize; 3]| {
            if at < 128 { own[(t * HEADS + h) * 128 + at] } else { rope[t * 64 + at - 128] }
        };
        bench.assert_holds(Bf16, &dst, each([TOKENS, HEADS, 192]).map(value).enumerate())
    })
}

#[test]
fn foreach_copy_takes_mixed_types_and_strides() -> Result<()> {
    let pairs = [
        ([5, 64], F32, "ab"),
        ([33, 3], Bf16, "ab"),
        ([8, 40], F32, "ba"),
        ([1, 7], F32, "ab"),
        ([2, 64], F32, "ab"),
    ];
    on_each_engine(0, |bench| {
        let copy = |(dims, ty, tag): ([usize; 2], _, _)| {
            Reorder::builder(&desc(&dims, ty, tag), &desc(&dims, Bf16, "ab"))
        };
        let batch = Batch::builder().items(pairs.map(copy)).build(&bench.engine)?;
        let srcs = pairs.map(|([rows, columns], ty, _)| {
            bench.upload(ty, &activations(rows * columns)).unwrap()
        });
        let mut dsts = pairs.map(|([rows, columns], ..)| bench.zeros(2 * rows * columns).unwrap());
        bench.run(batch.bind(&srcs, &mut dsts))?;
        pairs.into_iter().zip(&dsts).try_for_each(|(([rows, columns], _, tag), dst)| {
            let x = activations(rows * columns);
            let value =
                |[r, c]: [usize; 2]| x[if tag == "ab" { r * columns + c } else { c * rows + r }];
            bench.assert_holds(Bf16, dst, each([rows, columns]).map(value).enumerate())
        })
    })
}

#[test]
fn split_with_sizes_copy_cuts_each_ranks_row() -> Result<()> {
    let (sizes, starts, x) = ([24, 8, 40], [0, 24, 32], activations(4 * 72));
    on_each_engine(1, |bench| {
        let split = Split::builder(
            &desc(&[4, 72], Bf16, "ab"),
            1,
            &sizes.map(|n| desc(&[4, n], Bf16, "ab")),
        );
        let mut dsts = sizes.map(|n| bench.zeros(8 * n).unwrap());
        bench.run(split.build(&bench.engine)?.bind(&bench.upload(Bf16, &x)?, &mut dsts))?;
        (0..3).try_for_each(|part| {
            let values = each([4, sizes[part]]).map(|[rank, at]| x[rank * 72 + starts[part] + at]);
            bench.assert_holds(Bf16, &dsts[part], values.enumerate())
        })
    })
}

#[test]
fn chunk_cat_pads_each_gradient_to_a_multiple_of_the_ranks() -> Result<()> {
    const RANKS: usize = 4;
    let (shapes, starts, width) = ([[7, 8], [10, 16]], [0, 16], 64);
    let chunked = |([rows, columns], start): ([usize; 2], usize)| {
        let blocks = [
            (1, columns, 1),
            (0, rows.div_ceil(RANKS), columns as isize),
            (0, RANKS, width as isize),
        ];
        let blocks = blocks.map(|(dim, size, stride)| Block { dim, size, stride });
        let dst = MemoryDesc::with_blocks(&[rows, columns], F32, &blocks, start).unwrap();
        Reorder::builder(&desc(&[rows, columns], Bf16, "ab"), &dst)
    };
    on_each_engine(2, |bench| {
        let batch = Batch::builder()
            .items(shapes.into_iter().zip(starts).map(chunked))
            .build(&bench.engine)?;
        let srcs =
            shapes.map(|[rows, columns]| bench.upload(Bf16, &activations(rows * columns)).unwrap());
        let joined = bench.upload(F32, &vec![9f32; RANKS * width])?;
        bench.run(batch.bind(&srcs, [&mut joined.clone(), &mut joined.clone()]))?;
        let of_gradient = |([rows, columns], start): ([usize; 2], usize)| {
            let chunk = rows.div_ceil(RANKS) * columns;
            activations(rows * columns)
                .into_iter()
                .enumerate()
                .map(move |(at, x)| (at / chunk * width + start + at % chunk, x))
        };
        bench.assert_holds(F32, &joined, shapes.into_iter().zip(starts).flat_map(of_gradient))
    })
}
