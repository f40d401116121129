//! Cache blobs, in this process and the next.

use std::path::Path;
use std::time::{Duration, Instant};

use restride::DataType::{Bf16, F32};
use restride::{Engine, ErrorKind, Reorder, ReorderBuilder, Result, Scale};
use restride_tests::{engines, has_driver, numbers};

use crate::{desc, in_child};

fn builder(rows: usize) -> ReorderBuilder {
    Reorder::builder(&desc(&[rows, 96], F32, "ab"), &desc(&[rows, 96], Bf16, "ba"))
        .src_scale(Scale::value(0.5))
}

fn restore(builder: ReorderBuilder, engine: &Engine, blob: &[u8]) -> Result<Reorder> {
    // SAFETY: these blobs are restride's own, or are damaged but not forged.
    unsafe { builder.build_from_blob(engine, blob) }
}

fn assert_transposes(reorder: &Reorder, engine: &Engine) {
    let mut dst = vec![0u8; 2 * 200 * 96];
    reorder
        .bind(&numbers(F32, (0..200 * 96).map(|at| at % 251)), &mut dst)
        .run(&engine.stream().unwrap())
        .unwrap();
    assert!(
        dst == numbers(
            Bf16,
            (0..200 * 96).map(|at| f64::from((at % 200 * 96 + at / 200) % 251) / 2.0)
        ),
        "{engine:?}"
    );
}

/// The shortest of some tries, each on an engine that has compiled nothing.
fn fastest(
    tries: usize,
    open: impl Fn() -> Engine,
    create: impl Fn(&Engine) -> Reorder,
) -> (Duration, Engine, Reorder) {
    let tries = (0..tries).map(|_| {
        let (engine, start) = (open(), Instant::now());
        let reorder = create(&engine);
        (start.elapsed(), engine, reorder)
    });
    tries.min_by_key(|attempt| attempt.0).unwrap()
}

#[test]
fn a_second_process_compiles_nothing() {
    const FOLDER: &str = "RESTRIDE_BLOB_FOLDER";
    let (folder, names) = (tempfile::tempdir().unwrap(), engines());
    let names =
        names.iter().map(|engine| engine.device().engine_name()).filter(|&name| name != "adopted");
    let mut compiled = Vec::new();
    for name in names.clone().filter(|_| std::env::var_os(FOLDER).is_none()) {
        let (time, engine, reorder) = fastest(
            3,
            || Engine::open(name).unwrap(),
            |engine| builder(200).build(engine).unwrap(),
        );
        std::fs::write(folder.path().join(format!("{name} engine")), engine.cache_blob()).unwrap();
        std::fs::write(
            folder.path().join(format!("{name} reorder")),
            reorder.cache_blob().unwrap(),
        )
        .unwrap();
        // A GPU's driver may have a cache of its own, which makes its compiling look as fast.
        // Mesa's software device compiles at the first launch, with a blob or without.
        let device = engine.device();
        let compiles_anew =
            has_driver(&engine) && !device.is_gpu() && !device.name().contains("llvmpipe");
        compiled.push((name, time, compiles_anew));
    }
    let report = in_child(&[(FOLDER, folder.path().to_str().unwrap())], || {
        for name in names {
            let read = |kind: &str| {
                std::fs::read(
                    Path::new(&std::env::var(FOLDER).unwrap()).join(format!("{name} {kind}")),
                )
                .unwrap()
            };
            let (described, kernels) = (read("engine"), read("reorder"));
            // Enough tries that one of them has a core to itself.
            let (time, engine, reorder) = fastest(
                20,
                || Engine::open_from_blob(name, &described).unwrap(),
                |engine| restore(builder(200), engine, &kernels).unwrap(),
            );
            assert_transposes(&reorder, &engine);
            assert_eq!(engine.compilations(), 0);
            eprintln!("{name} took {}", time.as_secs_f64());
        }
    });
    for (name, time, compiles_anew) in compiled {
        let line = report
            .iter()
            .flat_map(|report| report.lines())
            .find_map(|line| line.strip_prefix(&format!("{name} took ")));
        let restored = Duration::from_secs_f64(line.unwrap().parse().unwrap());
        eprintln!("{name}: {time:?} to compile, {restored:?} from a blob");
        assert!(!compiles_anew || restored * 5 < time);
    }
}

#[test]
fn a_twin_cards_blob_leaves_a_device_its_own_uuid() -> Result<()> {
    for engine in
        engines().iter().filter(|x| has_driver(x) && x.device().engine_name() != "adopted")
    {
        let own = engine.runtime().unwrap().info();
        let mut twin = own.clone();
        twin.uuid = Some([0x5a; 16]);
        let opened = Engine::open_from_blob(engine.device().engine_name(), &twin.cache_blob())?;
        assert_eq!(opened.runtime().unwrap().info(), own);
    }
    Ok(())
}

#[test]
fn a_cut_altered_or_foreign_blob_is_refused() -> Result<()> {
    let stranger = Engine::open("interp:dg2")?;
    let foreign = builder(200).build(&stranger)?.cache_blob()?;
    for engine in engines()
        .iter()
        .filter(|engine| engine.runtime().is_some())
        .filter(|engine| !["interp:dg2", "adopted"].contains(&engine.device().engine_name()))
    {
        let (blob, described) = (builder(200).build(engine)?.cache_blob()?, engine.cache_blob());
        let problem = |result: Result<()>| {
            result.map_err(|error| (error.kind(), error.problem().to_owned())).unwrap_err()
        };
        let refuse = |rows, blob: &[u8]| problem(restore(builder(rows), engine, blob).map(drop));
        let refuse_engine = |blob: &[u8]| {
            problem(Engine::open_from_blob(engine.device().engine_name(), blob).map(drop))
        };
        let damaged = |blob: &[u8]| -> Vec<Vec<u8>> {
            let places = (0..blob.len()).step_by(blob.len() / 60).chain([8, blob.len() - 1]);
            places
                .flat_map(|at| {
                    [blob[..at].to_vec(), [&blob[..at], &[blob[at] ^ 4], &blob[at + 1..]].concat()]
                })
                .collect()
        };
        assert!(damaged(&blob).iter().all(|blob| refuse(200, blob).0 == ErrorKind::InvalidBlob));
        assert!(
            damaged(&described).iter().all(|blob| refuse_engine(blob).0 == ErrorKind::InvalidBlob)
        );
        assert!(refuse(208, &blob).1.contains("another problem"));
        assert!(refuse(200, &foreign).1.contains("is for interpreter as dg2"));
        assert!(refuse_engine(&stranger.cache_blob()).1.contains("is for interpreter as dg2"));
        assert!(refuse(200, &described).1.contains("is for an engine"));
        assert_transposes(&restore(builder(200), engine, &blob)?, engine);
    }
    assert_eq!(
        restore(builder(200), &Engine::cpu(), &foreign).unwrap_err().kind(),
        ErrorKind::InvalidBlob
    );
    Ok(())
}
