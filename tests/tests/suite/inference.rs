//! What inference engines do on every token.

use rayon::prelude::*;
use restride::DataType::{Bf16, F8E4m3, F16, F32, U8};
use restride::{Attributes, Engine, MemoryDesc, Operation, Result, Split};
use restride_bench::{Rng, Scenario, random_problem};
use restride_tests::{engines, has_driver, has_f64, run, share};

use crate::desc;

fn random_bytes(rng: &mut Rng, desc: &MemoryDesc) -> Vec<u8> {
    (0..desc.byte_range().end).map(|_| rng.bits() as u8).collect()
}

/// A tensor's elements in row-major order, without its padding and gaps.
fn elements(desc: &MemoryDesc, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let dense = MemoryDesc::row_major(desc.dims(), desc.data_type())?;
    run(&Engine::cpu(), &Scenario::reorder(desc.clone(), dense, Attributes::default()), &[bytes])
}

#[test]
fn split_undoes_concat() -> Result<()> {
    for engine in engines() {
        let splits =
            (0..).map(|seed| random_problem(seed, 3000)).filter_map(|problem| {
                match problem.operation {
                    Operation::Split { axis, .. } => Some((axis, problem)),
                    _ => None,
                }
            });
        let count = if has_driver(&engine) { 12 } else { 150 };
        for (seed, (axis, problem)) in share(&engine, (0..count).zip(splits)) {
            let (ty, mut rng) = (problem.srcs[0].data_type(), Rng::new(seed));
            let whole = vec![MemoryDesc::with_tag(
                problem.srcs[0].dims(),
                ty,
                &problem.srcs[0].nearest_tag(),
            )?];
            let parts = problem
                .dsts
                .iter()
                .map(|part| part.with_data_type(ty))
                .collect::<Result<Vec<_>>>()?;
            let before: Vec<Vec<u8>> =
                parts.iter().map(|part| random_bytes(&mut rng, part)).collect();

            let concat = Scenario::new(
                Operation::Concat { axis, scales: Vec::new() },
                parts.clone(),
                whole.clone(),
            );
            let joined =
                run(&engine, &concat, &before.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            let after = run(
                &engine,
                &Scenario::new(Operation::Split { axis, scales: Vec::new() }, whole, parts.clone()),
                &[&joined[0]],
            )?;
            for ((part, before), after) in parts.iter().zip(&before).zip(&after) {
                assert!(elements(part, before)? == elements(part, after)?, "{engine:?} {part}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_fused_projection_splits_in_one_launch() -> Result<()> {
    let dsts = [(32, Bf16, "abc"), (8, F8E4m3, "bac"), (8, F32, "bca")]
        .map(|(heads, ty, tag)| desc(&[64, heads, 128], ty, tag));
    let split = Split::builder(&desc(&[64, 48, 128], Bf16, "abc"), 1, &dsts)
        .build(&Engine::open("interp")?)?;
    assert_eq!(split.explain().launches().len(), 1);
    Ok(())
}

#[test]
fn appending_token_by_token_gives_concats_result_and_touches_nothing_else() -> Result<()> {
    const TOKENS: usize = 70;
    for (engine, tag) in engines()
        .iter()
        .flat_map(|engine| ["abcd", "acbd", "abdc", "aCbd16c"].map(|tag| (engine, tag)))
    {
        let (stream, mut rng) = (engine.stream()?, Rng::new(3));
        let (whole, token) = (desc(&[2, 3, 96, 32], F16, tag), desc(&[2, 3, 1, 32], F16, "abcd"));
        let tokens: Vec<Vec<u8>> = (0..TOKENS).map(|_| random_bytes(&mut rng, &token)).collect();
        let mut expected = random_bytes(&mut rng, &whole);
        let (cache, compiled) = (stream.upload(&whole, &expected)?, engine.compilations());
        for (at, bytes) in tokens.iter().enumerate() {
            let slot = whole.window(token.dims(), &[0, 0, at, 0])?;
            stream.reorder(stream.upload(&token, bytes)?.view(&token), cache.view_mut(&slot))?;
        }
        assert!(engine.compilations() - compiled <= 4, "{engine:?} {tag}");

        let filled = whole.window(&[2, 3, TOKENS, 32], &[0; 4])?;
        let srcs = tokens.iter().map(|bytes| restride::Input::from(bytes).described(&token));
        Engine::cpu().stream()?.concat(
            srcs,
            2,
            restride::Output::from(&mut expected).described(&filled),
        )?;
        assert!(stream.read::<u8>(&cache)? == expected, "{engine:?} {tag}");
    }
    Ok(())
}

#[test]
fn a_cache_that_grows_by_concat_compiles_few_kernels() -> Result<()> {
    for engine in engines() {
        let (stream, of_length) = (engine.stream()?, |tokens| desc(&[2, tokens, 64], U8, "abc"));
        let (mut cache, compiled) = (engine.alloc(&of_length(0))?, engine.compilations());
        for length in 0..200 {
            let (token, longer) =
                (stream.upload_slice(&[length as u8; 128])?, engine.alloc(&of_length(length + 1))?);
            stream.concat(
                [cache.view(&of_length(length)), token.view(&of_length(1))],
                1,
                longer.view_mut(&of_length(length + 1)),
            )?;
            cache = longer;
        }
        assert_eq!(
            stream.read::<u8>(&cache)?,
            (0..2 * 200 * 64).map(|at| (at / 64 % 200) as u8).collect::<Vec<_>>()
        );
        assert!(
            engine.compilations() - compiled <= 12,
            "{engine:?} compiled {}",
            engine.compilations() - compiled
        );
    }
    Ok(())
}

#[test]
fn threads_of_a_pool_can_fill_one_buffer() -> Result<()> {
    for engine in
        engines().iter().filter(|engine| engine.device().engine_name() != "interp:minimal")
    {
        let (whole, row) = (desc(&[24, 1 << 16], U8, "ab"), desc(&[1, 1 << 16], U8, "ab"));
        let shared = engine.alloc(&whole)?;
        (0..24).into_par_iter().try_for_each(|at| {
            let stream = engine.stream()?;
            let src = stream.upload(&row, &vec![at as u8; 1 << 16])?;
            stream.reorder(src.view(&row), shared.view_mut(&whole.window(row.dims(), &[at, 0])?))
        })?;
        assert!(
            engine
                .stream()?
                .read::<u8>(&shared)?
                .iter()
                .enumerate()
                .all(|(at, &byte)| usize::from(byte) == at >> 16)
        );
    }
    Ok(())
}

/// Runs a problem's descriptors through a one-step call, with every buffer on the engine.
fn in_one_step(engine: &Engine, problem: &Scenario) -> Result<Vec<Vec<u8>>> {
    let (stream, mut rng) = (engine.stream()?, Rng::new(3));
    // These bytes are ordinary numbers in every type.
    let mut upload = |desc: &MemoryDesc| {
        let bytes = (0..desc.byte_range().end).map(|_| 0x21 + rng.below(30) as u8);
        stream.upload_slice(&Vec::from_iter(bytes))
    };
    let srcs = problem.srcs.iter().map(&mut upload).collect::<Result<Vec<_>>>()?;
    let dsts = problem.dsts.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let mut inputs = srcs.iter().zip(&problem.srcs).map(|(src, desc)| src.view(desc));
    let mut outputs = dsts.iter().zip(&problem.dsts).map(|(dst, desc)| dst.view_mut(desc));
    match problem.operation {
        Operation::Concat { axis, .. } => stream.concat(inputs, axis, outputs.next().unwrap()),
        Operation::Split { axis, .. } => stream.split(inputs.next().unwrap(), axis, outputs),
        _ => stream.reorder(inputs.next().unwrap(), outputs.next().unwrap()),
    }?;
    dsts.iter().map(|dst| stream.read(dst)).collect()
}

#[test]
fn small_one_step_calls_need_no_plan_and_agree_with_the_cpu() -> Result<()> {
    // An engine that may not compile names the kernel that it would need.
    let probe = Engine::open("interp")?;
    probe.allow_compiling(false);
    let is_direct = |problem: &Scenario| {
        in_one_step(&probe, problem)
            .is_err_and(|error| error.to_string().contains("kernel strided"))
    };
    let problems = (0..3000).map(|seed| random_problem(seed, 600)).filter(is_direct);
    let (several, single): (Vec<_>, Vec<_>) =
        problems.partition(|problem| problem.srcs.len() + problem.dsts.len() > 2);
    assert!(several.len() >= 30 && single.len() >= 30, "{} {}", several.len(), single.len());
    for engine in engines().iter().filter(|engine| engine.runtime().is_some() && has_f64(engine)) {
        let count = if has_driver(engine) { 6 } else { 100 };
        for problem in share(engine, several.iter().take(count).chain(single.iter().take(count))) {
            let expected = in_one_step(&Engine::cpu(), problem)?;
            assert!(in_one_step(engine, problem)? == expected, "{engine:?} {problem:?}");
        }
    }
    Ok(())
}
