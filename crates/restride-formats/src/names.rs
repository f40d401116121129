//! Names of files that promise something other than raw bytes, and names of tensors that a file lacks.
//!
//! A file that is neither `.npy` nor safetensors is bare numbers. Under the name of another format
//! those would mislead whoever opens the file, so such names are refused. The bytes themselves are
//! never judged, since any bytes can be a tensor.

use std::cmp::Reverse;
use std::path::Path;

use restride::Error;

use crate::file::invalid;

const MOST_LISTED_NAMES: usize = 8;

const TEXT: &[&str] = &[
    "csv", "html", "ipynb", "json", "jsonl", "log", "md", "py", "sh", "toml", "tsv", "txt", "xml",
    "yaml", "yml",
];
const ARRAYS_AND_MODELS: &[&str] = &[
    "arrow", "ckpt", "feather", "fits", "ggml", "gguf", "h5", "hdf", "hdf5", "joblib", "keras",
    "mat", "msgpack", "nc", "nii", "npz", "onnx", "parquet", "pb", "pickle", "pkl", "pt", "pt2",
    "pth", "tflite", "xls", "xlsx", "zarr",
];
const ARCHIVES: &[&str] = &["7z", "bz2", "gz", "lz4", "tar", "tgz", "xz", "zip", "zst"];
const MEDIA: &[&str] = &[
    "bmp", "dcm", "exr", "flac", "gif", "jpeg", "jpg", "mp3", "mp4", "pdf", "pgm", "png", "ppm",
    "tif", "tiff", "wav", "webp",
];
/// Extensions that say "raw bytes", whatever comes before them.
const RAW: &[&str] = &["bin", "dat", "raw"];

/// What a name suggests, if that is not raw bytes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Suggestion {
    /// A text format, with this extension.
    Text(String),
    /// A binary format that restride lacks, with this extension.
    Binary(String),
    /// A slip in writing `FILE.npy`.
    Npy,
    /// A slip in writing `FILE.safetensors:NAME`.
    Safetensors,
}

/// Looks at the name of a file that would be read or written as raw bytes.
pub(crate) fn suggestion(path: &Path) -> Option<Suggestion> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    // What follows a colon may be meant as a tensor's name, as in `model.pt:layer.weight`.
    let before_colon = name.split_once(':').and_then(|(file, _)| suggestion_of(file));
    before_colon.or_else(|| suggestion_of(&name))
}

/// Whether a lower-case extension is that of a format which restride lacks.
pub(crate) fn is_format(extension: &str) -> bool {
    [TEXT, ARRAYS_AND_MODELS, ARCHIVES, MEDIA].iter().any(|known| known.contains(&extension))
}

fn suggestion_of(name: &str) -> Option<Suggestion> {
    // Each extension ends at the first mark, such as a stray space or quote.
    let extensions = name.split('.').skip(1);
    let extensions =
        extensions.filter_map(|text| text.split(|x: char| !x.is_alphanumeric()).next());
    let extensions = Vec::from_iter(extensions.filter(|extension| !extension.is_empty()));
    let &last = extensions.last()?;
    let is_near = |wanted, most_slips| strsim::osa_distance(last, wanted) <= most_slips;
    if RAW.contains(&last) {
        None
    } else if TEXT.contains(&last) {
        Some(Suggestion::Text(last.to_owned()))
    } else if is_format(last) {
        Some(Suggestion::Binary(last.to_owned()))
    } else if extensions.contains(&"npy") || is_near("npy", 1) || last == "numpy" {
        Some(Suggestion::Npy)
    } else if extensions.iter().any(|x| strsim::osa_distance(x, "safetensors") <= 2)
        || ["safe", "sft", "st"].contains(&last)
    {
        Some(Suggestion::Safetensors)
    } else {
        None
    }
}

/// The error for a tensor's name that is missing or wrong. It lists the file's names that are most like it.
pub(crate) fn not_found(path: &Path, name: Option<&str>, mut names: Vec<String>) -> Error {
    let problem = match name {
        Some(name) => format!("has no tensor {name:?}"),
        None => format!("has {} tensors", names.len()),
    };
    // A slip leaves the name's start and its end.
    let wanted = name.unwrap_or_default();
    let shared_bytes = |known: &str| {
        let from_start = known.bytes().zip(wanted.bytes());
        let from_end = known.bytes().rev().zip(wanted.bytes().rev());
        from_start.take_while(|(x, y)| x == y).count()
            + from_end.take_while(|(x, y)| x == y).count()
    };
    names.sort_by_cached_key(|known| Reverse(shared_bytes(known)));
    names.truncate(MOST_LISTED_NAMES);
    invalid(path, problem, format!("add :NAME, for a name such as {names:?}"))
}

#[test]
fn only_names_that_promise_another_format_are_no_raw_bytes() {
    use Suggestion::{Binary, Npy, Safetensors, Text};
    let suggests = |name: &str| suggestion(Path::new(name));
    for name in ["x", "-", "x.bin", "x.f32", "x.npy.raw", "a.pt/x", "at.12:30.bin", "w.0", "pt"] {
        assert_eq!(suggests(name), None, "{name}");
    }
    for name in ["x.nyp", "x.np", "x.npy:w", "x.npy ", "x.npy.", ".npy", "x.npy.tmp", "x.numpy"] {
        assert_eq!(suggests(name), Some(Npy), "{name}");
    }
    for name in ["m.safetensor:a.b", "m.saftensors", "m.safetensors;w", "m.safetensors.w", "m.st"] {
        assert_eq!(suggests(name), Some(Safetensors), "{name}");
    }
    assert_eq!(suggests("x.npy.GZ"), Some(Binary("gz".into())));
    assert_eq!(suggests("m.pt:layer.weight"), Some(Binary("pt".into())));
    assert_eq!(suggests("scales.txt"), Some(Text("txt".into())));
}
