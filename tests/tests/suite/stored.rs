//! What is stored: descriptors through `serde`, blobs and the kernel cache, also those of release 0.1.0.

use std::fs;
use std::path::{Path, PathBuf};

use restride::DataType::*;
use restride::{Engine, ErrorKind, MemoryDesc, Reorder, ReorderBuilder, Result};
use restride_bench::random_problem;

use crate::desc;

/// Format 1, which every later release must read.
const WINDOW: &str = r#"{"format":1,"data_type":"s4","tag":null,"offset":16,"dims":[{"size":2,"padded":2,"start":0,"digits":[[2,16]]},{"size":10,"padded":13,"start":3,"digits":[[8,1],[2,8]]}]}"#;

#[test]
fn a_descriptor_keeps_its_stored_form() {
    let window = desc(&[3, 13], S4, "aB8b").window(&[2, 10], &[1, 3]).unwrap();
    assert_eq!(serde_json::from_str::<MemoryDesc>(WINDOW).unwrap(), window);
    assert_eq!(serde_json::to_string(&window).unwrap(), WINDOW);
}

#[test]
fn any_descriptor_comes_back_with_its_tag() {
    for problem in (0..1500).map(|seed| random_problem(seed, 500)) {
        for desc in problem.srcs.iter().chain(&problem.dsts) {
            let back: MemoryDesc = serde_json::from_value(serde_json::json!(desc)).unwrap();
            assert_eq!(
                (&back, back.tag(), back.byte_range()),
                (desc, desc.tag(), desc.byte_range())
            );
        }
    }
}

#[test]
fn one_that_was_tampered_with_is_refused() {
    let changes = [
        (r#""format":1"#, r#""format":2"#, "format 2"),
        (r#""size":10"#, r#""size":14"#, "dim 1"),
        (r#""start":3"#, r#""start":4"#, "dim 1"),
        ("[2,16]", "[2,-20]", "offset"),
        ("[2,16]", "[2,9223372036854775807]", "2^63"),
        ("null", r#""aB8b""#, "its tag"),
    ];
    for (old, new, message) in changes {
        let error = serde_json::from_str::<MemoryDesc>(&WINDOW.replace(old, new)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

/// A descriptor that the release stored, and what it meant there.
#[derive(serde::Deserialize)]
struct Recorded {
    stored: MemoryDesc,
    data_type: String,
    dims: Vec<usize>,
    padded_dims: Vec<usize>,
    size_in_bytes: usize,
    /// The offset of each element, in the row-major order of their indices.
    offsets: Vec<usize>,
}

fn offsets(desc: &MemoryDesc) -> Vec<usize> {
    let offset_of = |mut number: usize| {
        let mut index = vec![0; desc.rank()];
        for (at, size) in index.iter_mut().zip(desc.dims()).rev() {
            *at = number % size;
            number /= size;
        }
        desc.offset_of(&index).unwrap()
    };
    (0..desc.element_count()).map(offset_of).collect()
}

#[test]
fn the_releases_descriptors_place_each_element_as_they_did() {
    for line in include_str!("../../released/descriptors.jsonl").lines() {
        let recorded: Recorded = serde_json::from_str(line).unwrap();
        let desc = &recorded.stored;
        assert_eq!(desc.data_type().to_string(), recorded.data_type, "{line}");
        assert_eq!(desc.dims(), recorded.dims, "{line}");
        assert_eq!(desc.padded_dims(), recorded.padded_dims, "{line}");
        assert_eq!(desc.size_in_bytes(), recorded.size_in_bytes, "{line}");
        assert_eq!(offsets(desc), recorded.offsets, "{line}");
    }
}

/// The engine of the release's blobs and cache entry.
const RELEASED_ENGINE: &str = "interp:h100";

/// The problem of the release's blob and cache entry.
fn released_reorder() -> ReorderBuilder {
    Reorder::builder(&desc(&[2, 40], F32, "ab"), &desc(&[2, 40], F16, "ba"))
}

#[test]
fn the_releases_blobs_are_refused() -> Result<()> {
    let engine = Engine::open(RELEASED_ENGINE)?;
    let opened =
        Engine::open_from_blob(RELEASED_ENGINE, include_bytes!("../../released/engine.blob"));
    let kernels = include_bytes!("../../released/reorder.blob");
    // SAFETY: restride wrote this blob, so it is not forged.
    let built = unsafe { released_reorder().build_from_blob(&engine, kernels) };
    for error in [opened.unwrap_err(), built.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::InvalidBlob);
        assert!(error.problem().starts_with("is for restride 0.1.0, not"), "{error}");
    }
    Ok(())
}

/// How many kernels a new engine compiles for that problem, with this cache folder.
fn compilations(cache: &Path) -> Result<u64> {
    let engine = Engine::open(RELEASED_ENGINE)?;
    engine.set_cache_folder(Some(cache));
    released_reorder().build(&engine)?;
    Ok(engine.compilations())
}

fn only_entry(cache: &Path) -> PathBuf {
    let mut paths = fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|extension| extension == "kernel")).unwrap()
}

#[test]
fn the_releases_cached_kernel_is_compiled_again() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    assert_eq!(
        [compilations(&cache)?, compilations(&cache)?],
        [1, 0],
        "this folder must be in use"
    );

    // The old entry takes the place of today's, and also lies under its own name.
    let old = only_entry(concat!(env!("CARGO_MANIFEST_DIR"), "/released/cache").as_ref());
    for place in [only_entry(&cache), cache.join(old.file_name().unwrap())] {
        fs::write(place, fs::read(&old).unwrap()).unwrap();
    }
    assert_eq!([compilations(&cache)?, compilations(&cache)?], [1, 0]);
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_kernel_cache_that_others_can_write_is_not_used() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    assert_eq!([compilations(&cache)?, compilations(&cache)?], [1, 0], "it must be in use");
    for (mode, expected) in [(0o777, 1), (0o770, 1), (0o755, 0)] {
        fs::set_permissions(&cache, PermissionsExt::from_mode(mode)).unwrap();
        assert_eq!(compilations(&cache)?, expected, "{mode:o}");
    }
    // An entry may date from when the folder was open to others.
    fs::set_permissions(only_entry(&cache), PermissionsExt::from_mode(0o666)).unwrap();
    assert_eq!([compilations(&cache)?, compilations(&cache)?], [1, 0]);
    Ok(())
}
