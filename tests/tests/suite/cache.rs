//! The kernel cache on disk, and engines that may not compile.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use restride::DataType::{F16, F32};
use restride::{Engine, ErrorKind, Reorder, Result};
use restride_bench::Driver;
use restride_tests::{engines, has_driver, numbers, open};

use crate::{case, desc, in_child};

/// Transposes two rows, and checks the result.
fn transpose(engine: &Engine, columns: u32) -> Result<()> {
    let dims = [2, columns as usize];
    let reorder =
        Reorder::builder(&desc(&dims, F32, "ab"), &desc(&dims, F16, "ba")).build(engine)?;
    let mut dst = vec![0u8; 4 * dims[1]];
    reorder.bind(&numbers(F32, 0..2 * columns), &mut dst).run(&engine.stream()?)?;
    assert_eq!(dst, numbers(F16, (0..columns).flat_map(|at| [at, at + columns])), "{engine:?}");
    Ok(())
}

fn drivers() -> Vec<String> {
    let names = engines()
        .into_iter()
        .filter(has_driver)
        .map(|engine| engine.device().engine_name().to_owned());
    names.map(|name| if name == "adopted" { "vulkan:bare".to_owned() } else { name }).collect()
}

fn with_folder(name: &str, folder: &Path) -> Engine {
    let engine = open(name).unwrap();
    engine.set_cache_folder(Some(folder));
    engine
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_later_engine_compiles_only_what_is_missing_or_damaged() -> Result<()> {
    for name in drivers() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("new folder é");
        let compilations = |columns| {
            let engine = with_folder(&name, &folder);
            transpose(&engine, columns).map(|()| engine.compilations())
        };
        assert_eq!([compilations(40)?, compilations(40)?], [1, 0], "{name}");
        let first = entries(&folder).remove(0);
        assert_eq!(compilations(41)?, 1, "{name}");
        let second = entries(&folder).into_iter().find(|path| *path != first).unwrap();
        let (whole, mut flipped) = (fs::read(&first).unwrap(), fs::read(&first).unwrap());
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&whole[..whole.len() / 2], &flipped, &fs::read(second).unwrap()] {
            fs::write(&first, damaged).unwrap();
            assert_eq!([compilations(40)?, compilations(40)?], [1, 0], "{name}");
        }
        // A file is no folder, so nothing can be kept in it.
        transpose(&with_folder(&name, &first), 40)?;
    }
    Ok(())
}

#[test]
fn a_later_engine_takes_the_winner_of_a_review_without_repeating_it() -> Result<()> {
    // The cost model's choice wins some of these reviews, and loses others.
    for dims in ["1355736x11x18", "877242x102x3", "412978x130x5", "2760x79x1231"] {
        let folder = tempfile::tempdir().unwrap();
        let problem = case(Driver::Reorder, &format!("--sdt=s4 --ddt=s4 --dtag=acb {dims}"));
        let explained = || {
            let primitive = problem.create(&with_folder("interp", folder.path()));
            primitive.map(|own| own.explain().to_string())
        };
        let first = explained()?;
        let is_review = |path: &PathBuf| {
            String::from_utf8_lossy(&fs::read(path).unwrap()).contains("dst_axes_first")
        };
        let note = entries(folder.path()).into_iter().find(is_review).unwrap();

        // A second review would write its note again.
        fs::File::options().write(true).open(&note).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_eq!(explained()?, first);
        assert_eq!(note.metadata().unwrap().modified().unwrap(), UNIX_EPOCH, "{dims}");

        fs::write(&note, "damaged").unwrap();
        assert_eq!(explained()?, first);
        assert!(is_review(&note), "{dims}");
    }
    Ok(())
}

#[test]
fn engines_fill_one_folder_at_the_same_time() {
    for name in drivers() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let engine = with_folder(&name, folder.path());
                    (50..52).for_each(|columns| transpose(&engine, columns).unwrap());
                });
            }
        });
        let engine = with_folder(&name, folder.path());
        engine.allow_compiling(false);
        (50..52).for_each(|columns| transpose(&engine, columns).unwrap());
        assert_eq!(entries(folder.path()).len(), 2, "{name}");
    }
}

#[test]
fn an_engine_that_may_not_compile_serves_only_what_it_has() -> Result<()> {
    for engine in engines().into_iter().filter(|engine| engine.runtime().is_some()) {
        engine.set_cache_folder(None);
        transpose(&engine, 60)?;
        engine.allow_compiling(false);
        transpose(&engine, 60)?;
        assert_eq!(transpose(&engine, 61).unwrap_err().kind(), ErrorKind::NotCached);
        engine.allow_compiling(true);
        transpose(&engine, 61)?;
    }
    Ok(())
}

#[test]
fn the_environment_moves_the_folder_or_turns_it_off() {
    for (value, folder) in
        [("off", None), ("elsewhere", Some("elsewhere")), ("", Some("/caches/restride"))]
    {
        let variables = [
            ("RESTRIDE_CACHE_DIR", value),
            ("XDG_CACHE_HOME", "/caches"),
            ("EXPECTED", folder.unwrap_or("none")),
        ];
        in_child(&variables, || {
            let expected = std::env::var("EXPECTED").unwrap();
            for name in drivers() {
                assert_eq!(
                    open(&name).unwrap().cache_folder().unwrap_or("none".into()),
                    Path::new(&expected)
                );
            }
        });
    }
}
