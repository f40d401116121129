//! The kernels that write, read and swap the pages of a KV cache.

use restride::DataType::{self, Bf16, F4E2m1, F8E4m3, F32, S32, S64, U8};
use restride::{
    Batch, Concat, Index, MemoryDesc, PageLayout, Quantize, Reorder, Result, Scale, Scaling, Slots,
};

use super::{activations, amax, each, on_each_engine, raised, rounded, strided};
use crate::desc;

const PAGES: usize = 3;
const P: usize = 16;
const H: usize = 2;
const D: usize = 32;
const SLOTS: [i32; 5] = [17, -1, 3, 47, 18];
const T: usize = SLOTS.len();

fn by_slot() -> Index {
    Index::along(0, &desc(&[T], S64, "a"))
}

/// Each token that is not padding, with its slot.
fn placed() -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..T).filter_map(|token| Some((token, usize::try_from(SLOTS[token]).ok()?)))
}

/// The offset of an element of a paged cache whose heads have `size` elements, and whose vectors `x`.
fn paged_offset(layout: PageLayout, [slot, h, d]: [usize; 3], size: usize, x: usize) -> usize {
    let (page, p) = (slot / P, slot % P);
    page * P * H * size
        + match layout {
            PageLayout::Nhd => (p * H + h) * size + d,
            PageLayout::Hnd => (h * P + p) * size + d,
            PageLayout::BlockedKeys => ((h * (size / x) + d / x) * P + p) * x + d % x,
            PageLayout::TransposedValues => (h * size + d) * P + p,
            _ => ((h * (P / x) + p / x) * size + d) * x + p % x,
        }
}

#[test]
fn reshape_and_cache_writes_keys_and_values_in_any_layout() -> Result<()> {
    use PageLayout::{BlockedKeys, BlockedValues, Hnd, Nhd, TransposedValues};
    // The keys and the narrower values are views of one fused row, after the query.
    const ROW: usize = 64 + H * D + H * 16;
    let (fused, sizes, starts) = (activations(T * ROW), [D, 16], [64, 64 + H * D]);
    let cases: [(_, DataType, &[f32]); 5] = [
        ([Nhd, Nhd], Bf16, &[]),
        ([Hnd, Hnd], F8E4m3, &[0.3]),
        ([Nhd, Nhd], F8E4m3, &[0.07, 3.0]),
        ([BlockedKeys, TransposedValues], Bf16, &[]),
        ([BlockedKeys, BlockedValues], F8E4m3, &[0.3]),
    ];
    cases.into_iter().enumerate().try_for_each(|(case, (layouts, ty, scales))| {
        on_each_engine(case, |bench| {
            let (mut batch, mut caches) = (Batch::builder(), Vec::new());
            for side in 0..2 {
                let src = strided(
                    &[T, H, sizes[side]],
                    Bf16,
                    &[ROW as isize, sizes[side] as isize, 1],
                    starts[side],
                );
                let cache = MemoryDesc::paged([PAGES, P, H, sizes[side]], ty, layouts[side])?;
                let write =
                    Reorder::builder(&src, &cache).dst_index(by_slot()).scaling(Scaling::Division);
                batch = batch.item(match scales.len() {
                    0 => write,
                    1 => write.dst_scale(Scale::single()),
                    _ => write.dst_scale(Scale::per_dim(1)),
                });
                caches.push(bench.engine.alloc(&cache)?);
            }
            let (batch, src) = (batch.build(&bench.engine)?, bench.upload(Bf16, &fused)?);
            let binding =
                batch.bind([&src, &src], &mut caches).dst_index(&bench.upload(S64, &SLOTS)?);
            bench.run(if scales.is_empty() {
                binding
            } else {
                binding.dst_scales(&bench.upload(F32, scales)?)
            })?;

            (0..2).try_for_each(|side| {
                let (fused, size) = (&fused, sizes[side]);
                let of_token = |(token, slot)| {
                    each([H, size]).map(move |[h, d]| {
                        let scale = scales.get(h).or(scales.first()).unwrap_or(&1.0);
                        let value =
                            rounded(ty, fused[token * ROW + starts[side] + h * size + d] / scale);
                        (
                            paged_offset(
                                layouts[side],
                                [slot, h, d],
                                size,
                                128 / ty.bits() as usize,
                            ),
                            value,
                        )
                    })
                };
                bench.assert_holds(ty, &caches[side], placed().flat_map(of_token))
            })
        })
    })
}

/// Where `concat_and_cache_mla` puts a token's two parts, each divided by `scale`.
fn mla_rows(latent: &[f32], rope: &[f32], ty: DataType, scale: f32) -> Vec<(usize, f32)> {
    let of_token = |(token, slot): (usize, usize)| {
        let row = latent[token * 512..][..512].iter().chain(&rope[token * 64..][..64]);
        (slot * 576..).zip(row.map(move |x| rounded(ty, x / scale)))
    };
    placed().flat_map(of_token).collect()
}

#[test]
fn concat_and_cache_mla_joins_two_parts() -> Result<()> {
    let (latent, rope) = (activations(T * 512), activations(T * 64));
    let (parts, cache) =
        ([512, 64].map(|size| desc(&[T, size], Bf16, "ab")), desc(&[PAGES * P, 576], Bf16, "ab"));
    on_each_engine(0, |bench| {
        let concat =
            Concat::builder(&parts, 1).dst(&cache).dst_index(by_slot()).build(&bench.engine)?;
        let (srcs, mut dst) = (
            [bench.upload(Bf16, &latent)?, bench.upload(Bf16, &rope)?],
            bench.engine.alloc(&cache)?,
        );
        bench.run(concat.bind(&srcs, &mut dst).dst_index(&bench.upload(S64, &SLOTS)?))?;
        bench.assert_holds(Bf16, &dst, mla_rows(&latent, &rope, Bf16, 1.0))
    })
}

#[test]
fn concat_and_cache_mla_grouped_divides_all_layers_to_fp8() -> Result<()> {
    const LAYERS: usize = 3;
    let (latent, rope, cache) =
        (activations(T * 512), activations(T * 64), desc(&[PAGES * P, 576], F8E4m3, "ab"));
    let halves = [cache.narrow(1, 0..512)?, cache.narrow(1, 512..576)?];
    let write = |half: &MemoryDesc| {
        let reorder =
            Reorder::builder(&desc(&[T, half.dims()[1]], Bf16, "ab"), half).dst_index(by_slot());
        reorder.dst_scale(Scale::single()).scaling(Scaling::Division)
    };
    let of_layer = Vec::from_iter((0..LAYERS).map(|layer| strided(&[T], S64, &[1], layer * T)));
    on_each_engine(1, |bench| {
        let batch = Batch::builder()
            .items(halves.iter().cycle().take(2 * LAYERS).map(write))
            .build(&bench.engine)?;
        let srcs = [bench.upload(Bf16, &latent)?, bench.upload(Bf16, &rope)?];
        let caches = (0..LAYERS).map(|_| bench.engine.alloc(&cache)).collect::<Result<Vec<_>>>()?;
        // The middle layer has no tokens.
        let slots = bench.upload(S64, &[SLOTS, [-1; T], SLOTS].concat())?;
        let dsts = caches.iter().flat_map(|cache| halves.iter().map(|half| cache.view_mut(half)));
        let binding = batch
            .bind(srcs.iter().cycle().take(2 * LAYERS), dsts)
            .dst_scales(&bench.upload(F32, &[0.3f32])?);
        bench.run((0..2 * LAYERS).fold(binding, |own, item| {
            own.item(item).dst_index(slots.view(&of_layer[item / 2]))
        }))?;
        bench.assert_holds(F8E4m3, &caches[1], [])?;
        [0, 2].iter().try_for_each(|&layer| {
            bench.assert_holds(F8E4m3, &caches[layer], mla_rows(&latent, &rope, F8E4m3, 0.3))
        })
    })
}

#[test]
fn ds_mla_packs_codes_scales_and_wide_values_into_each_slot() -> Result<()> {
    let (mut latent, rope, slots) = (activations(T * 512), activations(T * 64), PAGES * P);
    latent[..128].fill(0.0);
    let codes = strided(&[slots, 512], F8E4m3, &[656, 1], 0);
    let (scales, wide) =
        (strided(&[slots, 4], F32, &[164, 1], 128), strided(&[slots, 64], Bf16, &[328, 1], 264));
    let scale = Scale::per_group(&[(0, 1), (1, 128)]).layout(&scales);
    let quantize = Quantize::builder(&desc(&[T, 512], Bf16, "ab"), &codes, scale)
        .scale_floor(1e-4)
        .power_of_two();
    let batch = Batch::builder()
        .item(quantize.dst_index(by_slot()))
        .item(Reorder::builder(&desc(&[T, 64], Bf16, "ab"), &wide).dst_index(by_slot()));
    on_each_engine(2, |bench| {
        let (batch, cache) = (batch.clone().build(&bench.engine)?, bench.zeros(slots * 656)?);
        let srcs = [bench.upload(Bf16, &latent)?, bench.upload(Bf16, &rope)?];
        let binding = batch
            .bind(&srcs, [&mut cache.clone(), &mut cache.clone()])
            .found_scales(&mut cache.clone());
        bench.run(binding.dst_index(&bench.upload(S64, &SLOTS)?))?;
        let [codes, scales, wide] = [F8E4m3, F32, Bf16].map(|ty| bench.read(ty, &cache).unwrap());
        for (token, slot) in placed() {
            for (number, group) in latent[token * 512..][..512].chunks(128).enumerate() {
                let scale = raised((amax(group) / 448.0).max(1e-4));
                assert_eq!(scales[slot * 164 + 128 + number], scale);
                assert!(
                    group
                        .iter()
                        .zip(&codes[slot * 656 + number * 128..])
                        .all(|(x, &code)| code == rounded(F8E4m3, x / scale))
                );
            }
            assert_eq!(wide[slot * 328 + 264..][..64], rope[token * 64..][..64]);
        }
        Ok(())
    })
}

#[test]
fn indexer_k_quant_and_cache_keeps_a_pages_scales_after_its_rows() -> Result<()> {
    const PAGE_BYTES: usize = P * 132;
    let mut keys = activations(T * 128);
    keys[..128].fill(0.0);
    let codes =
        strided(&[PAGES, P, 128], F8E4m3, &[PAGE_BYTES as isize, 128, 1], 0).merge_dims(0)?;
    let scales =
        strided(&[PAGES, P, 1], F32, &[PAGE_BYTES as isize / 4, 1, 1], P * 32).merge_dims(0)?;
    let plain =
        Quantize::builder(&desc(&[T, 128], Bf16, "ab"), &codes, Scale::per_dim(0).layout(&scales));
    let plain = plain.magnitude_floor(1e-4).scaling(Scaling::Division).dst_index(by_slot());
    let unchanged: fn(f32) -> f32 = |scale| scale;
    let variants = [(plain.clone(), unchanged), (plain.power_of_two(), raised)];
    variants.into_iter().enumerate().try_for_each(|(case, (builder, stored))| {
        on_each_engine(case, |bench| {
            let (quantize, cache) =
                (builder.clone().build(&bench.engine)?, bench.zeros(PAGES * PAGE_BYTES)?);
            let binding =
                quantize.bind(&bench.upload(Bf16, &keys)?, &mut cache.clone(), &mut cache.clone());
            bench.run(binding.dst_index(&bench.upload(S64, &SLOTS)?))?;
            let [codes, scales] = [F8E4m3, F32].map(|ty| bench.read(ty, &cache).unwrap());
            for (token, slot) in placed() {
                let (row, page) = (&keys[token * 128..][..128], slot / P * PAGE_BYTES);
                let scale = stored(amax(row).max(1e-4) / 448.0);
                assert_eq!(scales[(page + P * 128) / 4 + slot % P], scale);
                assert!(
                    row.iter()
                        .zip(&codes[page + slot % P * 128..])
                        .all(|(x, &code)| code == rounded(F8E4m3, x / scale))
                );
            }
            Ok(())
        })
    })
}

#[test]
fn an_nvfp4_cache_has_codes_and_scales_of_keys_and_values_in_each_page() -> Result<()> {
    const CODES: usize = P * H * D / 2;
    const HALF: usize = CODES + P * H * D / 16;
    let (tensors, factors) = ([activations(T * H * D), activations(T * H * D + 1)], [8f32, 32.0]);
    let quantize = |side: usize| {
        let view = |ty, size: usize, per_byte: usize, start: usize| {
            let strides = [2 * HALF * per_byte, H * size, size, 1].map(|stride| stride as isize);
            strided(&[PAGES, P, H, size], ty, &strides, (side * HALF + start) * per_byte)
                .merge_dims(0)
                .unwrap()
        };
        let scale =
            Scale::per_group(&[(0, 1), (1, 1), (2, 16)]).layout(&view(F8E4m3, D / 16, 1, CODES));
        let builder =
            Quantize::builder(&desc(&[T, H, D], Bf16, "abc"), &view(F4E2m1, D, 2, 0), scale);
        builder.given_global_scale(Scale::single()).dst_index(by_slot())
    };
    on_each_engine(0, |bench| {
        let (batch, cache) = (
            Batch::builder().items([0, 1].map(quantize)).build(&bench.engine)?,
            bench.zeros(PAGES * 2 * HALF)?,
        );
        let srcs = [bench.upload(Bf16, &tensors[0])?, bench.upload(Bf16, &tensors[1])?];
        let mut binding = batch
            .bind(&srcs, [&mut cache.clone(), &mut cache.clone()])
            .found_scales(&mut cache.clone());
        binding = binding.dst_index(&bench.upload(S64, &SLOTS)?);
        for (side, factor) in factors.into_iter().enumerate() {
            binding = binding.item(side).dst_global_scale(&bench.upload(F32, &[1.0 / factor])?);
        }
        bench.run(binding)?;
        let [codes, scales] = [F4E2m1, F8E4m3].map(|ty| bench.read(ty, &cache).unwrap());
        for ((token, slot), [side, number]) in
            placed().flat_map(|own| each([2, H * D / 16]).map(move |at| (own, at)))
        {
            let (group, start) =
                (&tensors[side][token * H * D + number * 16..][..16], (slot / P * 2 + side) * HALF);
            let (scale, at) = (
                rounded(F8E4m3, factors[side] * (amax(group) / 6.0)),
                slot % P * H * D + number * 16,
            );
            assert_eq!(scales[start + CODES + at / 16], scale);
            assert!(
                group
                    .iter()
                    .zip(&codes[2 * start + at..])
                    .all(|(x, &code)| code == rounded(F4E2m1, x * (factors[side] / scale)))
            );
        }
        Ok(())
    })
}

#[test]
fn a_scale_for_each_token_and_head_follows_its_slot() -> Result<()> {
    let (mut keys, cache) =
        (activations(T * H * D), MemoryDesc::paged([PAGES, P, H, D], F8E4m3, PageLayout::Nhd)?);
    keys[..D].fill(0.0);
    let scale = Scale::per_group(&[(0, 1), (1, 1)]).layout(&MemoryDesc::paged(
        [PAGES, P, H, 1],
        F32,
        PageLayout::Hnd,
    )?);
    let builder = Quantize::builder(&desc(&[T, H, D], Bf16, "abc"), &cache, scale)
        .scale_floor(1e-12)
        .dst_index(by_slot());
    on_each_engine(1, |bench| {
        let quantize = builder.clone().build(&bench.engine)?;
        let (mut codes, mut scales) =
            (bench.engine.alloc(&cache)?, bench.engine.alloc(quantize.scales())?);
        bench.run(
            quantize
                .bind(&bench.upload(Bf16, &keys)?, &mut codes, &mut scales)
                .dst_index(&bench.upload(S64, &SLOTS)?),
        )?;
        let heads =
            placed().flat_map(|(token, slot)| (0..H).map(move |h| (token * H + h, slot, h)));
        let heads = heads.map(|(at, slot, h)| (&keys[at * D..][..D], slot, h));
        let scale_of = |head: &[f32]| (amax(head) / 448.0).max(1e-12);
        let found = heads.clone().map(|(head, slot, h)| {
            (paged_offset(PageLayout::Hnd, [slot, h, 0], 1, 1), scale_of(head))
        });
        bench.assert_holds(F32, &scales, found)?;
        let coded = heads.flat_map(|(head, slot, h)| {
            ((slot * H + h) * D..)
                .zip(head.iter().map(move |x| rounded(F8E4m3, x * (1.0 / scale_of(head)))))
        });
        bench.assert_holds(F8E4m3, &codes, coded)
    })
}

#[test]
fn gather_and_dequantize_reads_each_requests_pages() -> Result<()> {
    const TOKENS: usize = 25;
    let (table, starts, running) = ([[2, 0], [1, 2]], [3, 10], [0, 18, TOKENS]);
    let request = |row: usize| usize::from(row >= running[1]);
    let position = |row: usize| starts[request(row)] + row - running[request(row)];
    let stored = Vec::from_iter(activations(PAGES * P * D).into_iter().map(|x| rounded(F8E4m3, x)));
    let (list, packed) = (desc(&[TOKENS], S32, "a"), desc(&[TOKENS, D], Bf16, "ab"));
    on_each_engine(2, |bench| {
        let upload = |of: &dyn Fn(usize) -> usize| {
            bench.upload(S32, &Vec::from_iter((0..TOKENS).map(|row| of(row) as i32)))
        };
        let find = Slots::builder(&desc(&[2, 2], S32, "ab"), P, &list, &list, &list)
            .build(&bench.engine)?;
        let (pages, mut slots) = (bench.upload(S32, &table.concat())?, bench.engine.alloc(&list)?);
        find.bind(&pages, &upload(&request)?, &upload(&position)?, &mut slots)
            .run(&bench.stream)?;

        let gather = Reorder::builder(&desc(&[PAGES * P, D], F8E4m3, "ab"), &packed)
            .src_index(Index::along(0, &list));
        let (gather, mut rows) =
            (gather.src_scale(Scale::single()).build(&bench.engine)?, bench.engine.alloc(&packed)?);
        let binding = gather.bind(&bench.upload(F8E4m3, &stored)?, &mut rows).src_index(&slots);
        bench.run(binding.src_scales(&bench.upload(F32, &[0.3f32])?))?;
        let expected = each([TOKENS, D]).map(|[row, d]| {
            let slot = table[request(row)][position(row) / P] as usize * P + position(row) % P;
            (row * D + d, rounded(Bf16, stored[slot * D + d] * 0.3))
        });
        bench.assert_holds(Bf16, &rows, expected)
    })
}

#[test]
fn append_paged_kv_cache_finds_its_slots_in_a_flat_table() -> Result<()> {
    let (pages, first_pages, requests, positions) =
        ([1, 2, 0], [0, 1, 3], [1, 0, 1, 1, 0], [15, 4, 16, 31, 5]);
    let (list, three, keys) = (desc(&[T], S32, "a"), desc(&[3], S32, "a"), activations(T * H * D));
    let cache = MemoryDesc::paged([PAGES, P, H, D], Bf16, PageLayout::Hnd)?;
    on_each_engine(0, |bench| {
        let find = Slots::builder(&three, P, &list, &list, &by_slot().desc)
            .starts(&three)
            .build(&bench.engine)?;
        let mut slots = bench.engine.alloc(&by_slot().desc)?;
        find.bind(&pages, &requests, &positions, &mut slots)
            .starts(&first_pages)
            .run(&bench.stream)?;

        let write = Reorder::builder(&desc(&[T, H, D], Bf16, "abc"), &cache).dst_index(by_slot());
        let batch = Batch::builder().items([write.clone(), write]).build(&bench.engine)?;
        let (src, mut caches) = (
            bench.upload(Bf16, &keys)?,
            [bench.engine.alloc(&cache)?, bench.engine.alloc(&cache)?],
        );
        bench.run(batch.bind([&src, &src], &mut caches).dst_index(&slots))?;
        let expected = each([T, H, D]).zip(&keys).map(|([token, h, d], &value)| {
            let (request, position) = (requests[token] as usize, positions[token] as usize);
            let slot =
                pages[first_pages[request] as usize + position / P] as usize * P + position % P;
            (paged_offset(PageLayout::Hnd, [slot, h, d], D, 8), value)
        });
        caches.iter().try_for_each(|cache| bench.assert_holds(Bf16, cache, expected.clone()))
    })
}

#[test]
fn pages_of_all_layers_are_swapped_to_pinned_memory_and_back() -> Result<()> {
    const LAYERS: usize = 2;
    const BYTES: usize = 256;
    // The device has each layer's pages together, and the host each page's layers.
    let (layer, pinned, two) = (
        desc(&[PAGES, BYTES], U8, "ab"),
        desc(&[4, LAYERS * BYTES], U8, "ab"),
        desc(&[2], S64, "a"),
    );
    let on_host = [0, 1].map(|at| pinned.narrow(1, at * BYTES..(at + 1) * BYTES).unwrap());
    let copy = |src, dst| {
        Reorder::builder(src, dst).src_index(Index::along(0, &two)).dst_index(Index::along(0, &two))
    };
    let byte = |layer: usize, page: usize, at: usize| ((layer * 100 + page * 7 + at) % 251) as u8;
    on_each_engine(1, |bench| {
        let contents =
            |layer| Vec::from_iter(each([PAGES, BYTES]).map(|[page, at]| byte(layer, page, at)));
        let (layers, host) = (
            [0, 1].map(|at| bench.upload(U8, &contents(at)).unwrap()),
            bench.engine.alloc_pinned(&pinned)?,
        );
        let [pages, places] = [[2, 0], [1, 3]].map(|list| bench.upload(S64, &list).unwrap());
        let out = Batch::builder()
            .items(on_host.iter().map(|own| copy(&layer, own)))
            .build(&bench.engine)?;
        bench.run(
            out.bind(&layers, on_host.iter().map(|own| host.view_mut(own)))
                .src_index(&pages)
                .dst_index(&places),
        )?;
        let moved = each([2, LAYERS, BYTES]).map(|[number, layer, at]| {
            (
                ([1, 3][number] * LAYERS + layer) * BYTES + at,
                f32::from(byte(layer, [2, 0][number], at)),
            )
        });
        bench.assert_holds(U8, &host, moved)?;

        let (back, mut fresh) =
            (copy(&on_host[1], &layer).build(&bench.engine)?, bench.engine.alloc(&layer)?);
        bench.run(back.bind(&host, &mut fresh).src_index(&places).dst_index(&pages))?;
        bench.assert_holds(
            U8,
            &fresh,
            each([2, BYTES])
                .map(|[number, at]| (2 * number * BYTES + at, f32::from(byte(1, 2 * number, at)))),
        )
    })
}
