//! Destinations whose place comes from a buffer.

use restride::DataType::{Bf16, F8E4m3, F16, F32, S64, U4, U8};
use restride::{
    Concat, Engine, ErrorKind, Input, MemoryDesc, Output, PostOp, Reorder, Result, Slide, Split,
};
use restride_bench::Rng;
use restride_tests::{engines, has_driver, numbers};

use crate::desc;

fn window(whole: &MemoryDesc, dim: usize, len: usize, position: usize) -> Result<MemoryDesc> {
    let (mut dims, mut origin) = (whole.dims().to_vec(), vec![0; whole.rank()]);
    (dims[dim], origin[dim]) = (len, position);
    whole.window(&dims, &origin)
}

fn filled(rng: &mut Rng, desc: &MemoryDesc) -> Vec<u8> {
    let count = desc.byte_range().end * 8 / desc.data_type().bits() as usize;
    numbers(desc.data_type(), (0..count).map(|_| rng.below(8) as u8))
}

#[test]
fn a_sliding_window_is_the_window_at_its_position_or_nothing() -> Result<()> {
    let caches = [
        (desc(&[3, 20, 64], F16, "abc"), 1, 1),
        (desc(&[3, 20, 70], Bf16, "acb"), 1, 8),
        (desc(&[20, 5, 7], U4, "abc"), 0, 1),
        (desc(&[5, 20, 9], F32, "Abc4a"), 1, 3),
        (desc(&[64, 128, 64], F32, "abc"), 1, 109),
    ];
    let (host, sum) = (Engine::cpu(), PostOp::Sum { scale: 1.0, zero_point: 0, data_type: None });
    for (engine, (whole, dim, len)) in
        engines().iter().flat_map(|engine| caches.iter().map(move |cache| (engine, cache)))
    {
        let (stream, mut rng, slot) =
            (engine.stream()?, Rng::new(1), window(whole, *dim, *len, 0)?);
        let src = desc(slot.dims(), F32, "acb");
        if slot.element_count() > 10_000
            && !has_driver(engine)
            && !engine.implementations().contains(&"xe:2d")
        {
            continue;
        }
        let (values, start) = (filled(&mut rng, &src), filled(&mut rng, whole));
        let mut ran = 0;
        for name in engine
            .implementations()
            .into_iter()
            .filter(|&name| slot.element_count() < 10_000 || ["tile", "xe:2d"].contains(&name))
        {
            let builder = Reorder::builder(&src, &slot).post_op(sum.clone()).implementation(name);
            let append = match builder.slide(Slide::along(whole, *dim)).build(engine) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                built => built?,
            };
            let (mut cache, mut position) =
                (stream.upload(whole, &start)?, stream.upload_slice(&[0])?);
            let bound = append
                .bind(&stream.upload(&src, &values)?, &mut cache)
                .position(&position)
                .prepare()?;
            let mut expected = start.clone();
            for at in [7, -1, 19 - *len as i32 % 10 + 1, 0, 20, i32::MAX, i32::MIN] {
                stream.write(&mut position, 0, &[at])?;
                bound.run(&stream)?;
                if let Some(place) =
                    usize::try_from(at).ok().and_then(|at| window(whole, *dim, *len, at).ok())
                {
                    let fixed = Reorder::builder(&src, &place).post_op(sum.clone()).build(&host)?;
                    fixed.bind(&values, &mut expected).run(&host.stream()?)?;
                }
            }
            assert!(stream.read::<u8>(&cache)? == expected, "{engine:?} {name} {whole}");
            ran += 1;
        }
        assert!(ran > 0, "{engine:?} {whole}");
    }
    Ok(())
}

#[test]
fn the_outputs_of_a_split_share_one_position() -> Result<()> {
    let (fused, query) = (desc(&[12, 2, 32], Bf16, "abc"), desc(&[8, 2, 32], Bf16, "abc"));
    let caches = [desc(&[2, 9, 32], F8E4m3, "bac"), desc(&[2, 6, 32], F16, "acb")];
    let places = |at| {
        Ok::<_, restride::Error>([
            query.clone(),
            window(&caches[0], 1, 2, at)?,
            window(&caches[1], 1, 2, at)?,
        ])
    };
    let (mut rng, host) = (Rng::new(2), Engine::cpu().stream()?);
    let (values, start) = (
        filled(&mut rng, &fused),
        [&query, &caches[0], &caches[1]].map(|dst| filled(&mut rng, dst)),
    );
    for engine in engines() {
        let slide = |cache| Slide::along(cache, 1).position_type(S64);
        let split = Split::builder(&fused, 0, &places(0)?)
            .slide(1, slide(&caches[0]))
            .slide(2, slide(&caches[1]))
            .build(&engine)?;
        // The last two fit the first cache or 32 bits, but not all outputs.
        for position in [0i64, 3, 4, 5, 1 << 32] {
            let (mut found, mut expected) = (start.clone(), start.clone());
            split.bind(&values, &mut found).position(&[position]).run(&engine.stream()?)?;
            if let Ok(places) = places(position as usize) {
                let dsts = expected
                    .iter_mut()
                    .zip(&places)
                    .map(|(dst, place)| Output::from(dst).described(place));
                host.split(Input::from(&values).described(&fused), 0, dsts)?;
            }
            assert!(found == expected, "{engine:?} at {position}");
        }
    }
    Ok(())
}

#[test]
fn a_concat_slides_too() -> Result<()> {
    let (table, parts) = (desc(&[3, 5], U8, "ab"), [2, 3].map(|len| desc(&[1, len], U8, "ab")));
    for engine in engines() {
        let concat = Concat::builder(&parts, 1)
            .dst(&window(&table, 0, 1, 0)?)
            .slide(Slide::along(&table, 0))
            .build(&engine)?;
        let mut rows = [9u8; 15];
        concat
            .bind([&[1u8, 2][..], &[3, 4, 5]], &mut rows)
            .position(&[1])
            .run(&engine.stream()?)?;
        assert_eq!(rows, [9, 9, 9, 9, 9, 1, 2, 3, 4, 5, 9, 9, 9, 9, 9]);
    }
    Ok(())
}

#[test]
fn a_slide_that_does_not_fit_is_refused() -> Result<()> {
    let (engine, row, table) = (Engine::cpu(), desc(&[1, 4], U8, "ab"), desc(&[8, 4], U8, "ab"));
    let build = |dst: &MemoryDesc, slide| Reorder::builder(&row, dst).slide(slide).build(&engine);
    let (slot, blocked) = (window(&table, 0, 1, 0)?, desc(&[8, 4], U8, "Ab4a"));
    for (dst, slide, problem) in [
        (&slot, Slide::along(&table, 2), "along dim 2"),
        (&slot, Slide::along(&table, 1), "its first window"),
        (&window(&table, 0, 1, 1)?, Slide::along(&table, 0), "its first window"),
        (&window(&blocked, 0, 1, 0)?, Slide::along(&blocked, 0), "blocked or padded"),
        (&slot, Slide::along(&table, 0).position_type(F32), "of type f32"),
    ] {
        let error = build(dst, slide).unwrap_err();
        assert!(error.problem().contains(problem), "{error}");
    }
    let (append, stream) = (build(&slot, Slide::along(&table, 0))?, engine.stream()?);
    let kind = |result: Result<()>| result.unwrap_err().kind();
    assert_eq!(
        kind(append.bind(&[0u8; 4], &mut [0u8; 32]).run(&stream)),
        ErrorKind::MissingArgument
    );
    assert_eq!(
        kind(append.bind(&[0u8; 4], &mut [0u8; 31]).position(&[0]).run(&stream)),
        ErrorKind::BufferSize
    );
    assert_eq!(
        kind(append.bind(&[0u8; 4], &mut [0u8; 32]).position(&[0i64]).run(&stream)),
        ErrorKind::TypeMismatch
    );
    Ok(())
}

#[test]
fn a_position_with_values_to_spare_is_refused_and_nothing_is_written() -> Result<()> {
    let (cache, tokens) = (desc(&[64, 2], U8, "ab"), desc(&[4, 2], U8, "ab"));
    let (slot, slide) = (window(&cache, 0, 4, 0)?, Slide::along(&cache, 0));
    for engine in engines() {
        let (stream, mut keys) = (engine.stream()?, [0u8; 128]);
        let append = Reorder::builder(&tokens, &slot).slide(slide.clone()).build(&engine)?;
        let join = Concat::builder(std::slice::from_ref(&tokens), 0).dst(&slot);
        let join = join.slide(slide.clone().position_type(S64)).build(&engine)?;
        let on_engine = stream.upload_slice(&[5i32, 40, -1, 17])?;
        let attempts = [
            append.bind(&[1u8; 8], &mut keys).position(&[5i32, 40, -1, 17]).run(&stream),
            append.bind(&[1u8; 8], &mut keys).position(&on_engine).run(&stream),
            // The bytes of an s64, where an s32 is read.
            append.bind(&[1u8; 8], &mut keys).position(&5i64.to_le_bytes()).run(&stream),
            join.bind([&[1u8; 8]], &mut keys).position(&[5i64, 40]).run(&stream),
        ];
        for error in attempts.map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.argument()), (ErrorKind::BufferSize, "position"));
        }
        assert_eq!(keys, [0; 128]);
    }
    Ok(())
}
