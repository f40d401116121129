//! The command keeps release 0.1.0's promises: the commands that its manual showed still run, and
//! the files that it wrote still open. `tests/released` has both, with the values recorded then.
#![cfg(unix)]

mod program;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use sha2::{Digest, Sha256};

/// A [`fingerprint`] for each tensor.
type Fingerprints = BTreeMap<String, String>;

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released").join(name)
}

fn read_released(name: &str) -> String {
    fs::read_to_string(released(name)).unwrap()
}

/// The command with some words, to run in a folder.
fn restride(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(program::restride());
    command.args(words.split_whitespace()).current_dir(folder);
    command
}

fn assert_succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A tensor's shape, and the first 8 bytes of the SHA-256 of its values as little-endian f64.
fn fingerprint(tensor: &TensorView<'_>) -> String {
    let values: Vec<u8> = match tensor.dtype() {
        Dtype::F64 => tensor.data().to_vec(),
        Dtype::F32 => {
            let floats = tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            floats.flat_map(|value| f64::from(value).to_le_bytes()).collect()
        }
        other => panic!("a tensor was decoded to {other}"),
    };
    let shape = Vec::from_iter(tensor.shape().iter().map(usize::to_string)).join("x");
    let digest = String::from_iter(Sha256::digest(values)[..8].iter().map(|x| format!("{x:02x}")));
    format!("{shape} {digest}")
}

fn fingerprints(file: &Path) -> Fingerprints {
    let bytes = fs::read(file).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    tensors.iter().map(|(name, tensor)| (name.to_owned(), fingerprint(&tensor))).collect()
}

/// Reads a folder's tensors as f64, and compares them with a record. Each key of that record is a
/// file's name and the options that reading it needs.
fn assert_tensors_are_as_recorded(folder: &Path, record: &str) {
    let recorded: Fingerprints = serde_json::from_str(&read_released(record)).unwrap();
    assert!(!recorded.is_empty());
    for (input, expected) in recorded {
        let scratch = tempfile::tempdir().unwrap();
        let mut reorder = restride(folder, &format!("reorder --ddt=f64 {input}"));
        assert_succeeds(reorder.arg(scratch.path().join("read.safetensors:values")));
        let actual = fingerprints(&scratch.path().join("read.safetensors"));
        assert_eq!(actual["values"], expected, "{input}");
    }
}

/// Writes f32 tensors whose values are the eighths from 1/8 to 61/8, repeated.
fn write_tensors(file: &Path, shapes: &[(String, Vec<usize>)]) {
    let contents = Vec::from_iter(shapes.iter().map(|(_, shape)| {
        let values = (0..shape.iter().product()).map(|at: usize| (at % 61 + 1) as f32 / 8.0);
        Vec::from_iter(values.flat_map(f32::to_le_bytes))
    }));
    let tensors = shapes.iter().zip(&contents).map(|((name, shape), bytes)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap())
    });
    let metadata = [("format".to_owned(), "pt".to_owned())].into();
    fs::write(file, safetensors::serialize(tensors, Some(metadata)).unwrap()).unwrap();
}

/// A Llama of two layers, with tied embeddings and grouped attention as SmolLM2 has.
fn write_llama(folder: &Path) {
    const HIDDEN: usize = 128;
    const INTERMEDIATE: usize = 384;
    const KEY_WIDTH: usize = 64;
    const VOCABULARY: usize = 96;
    const LAYERS: usize = 2;
    let config = json!({
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32",
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "num_hidden_layers": LAYERS,
        "tie_word_embeddings": true,
        "vocab_size": VOCABULARY,
    });
    let mut shapes = vec![
        ("model.embed_tokens.weight".to_owned(), vec![VOCABULARY, HIDDEN]),
        ("model.norm.weight".to_owned(), vec![HIDDEN]),
    ];
    for layer in 0..LAYERS {
        let modules = [
            ("input_layernorm", vec![HIDDEN]),
            ("self_attn.q_proj", vec![HIDDEN, HIDDEN]),
            ("self_attn.k_proj", vec![KEY_WIDTH, HIDDEN]),
            ("self_attn.v_proj", vec![KEY_WIDTH, HIDDEN]),
            ("self_attn.o_proj", vec![HIDDEN, HIDDEN]),
            ("post_attention_layernorm", vec![HIDDEN]),
            ("mlp.gate_proj", vec![INTERMEDIATE, HIDDEN]),
            ("mlp.up_proj", vec![INTERMEDIATE, HIDDEN]),
            ("mlp.down_proj", vec![HIDDEN, INTERMEDIATE]),
        ];
        for (module, shape) in modules {
            shapes.push((format!("model.layers.{layer}.{module}.weight"), shape));
        }
    }
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    write_tensors(&folder.join("model.safetensors"), &shapes);
}

/// Makes the files that the released commands name.
fn furnish(folder: &Path) {
    fs::create_dir_all(folder.join("docs/samples")).unwrap();
    for image in ["docs/samples/image.npy", "image.npy"] {
        fs::copy(released("image.npy"), folder.join(image)).unwrap();
    }
    let shapes = [("weight", [2, 256]), ("scales", [2, 2]), ("qkv", [2, 6144])];
    let shapes = shapes.map(|(name, shape)| (name.to_owned(), shape.to_vec()));
    write_tensors(&folder.join("w.safetensors"), &shapes);
    for name in ["scales", "qkv"] {
        assert_succeeds(&mut restride(folder, &format!("reorder w.safetensors:{name} {name}.npy")));
    }
    write_llama(&folder.join("model"));
    write_llama(&folder.join("SmolLM2-135M-Instruct"));
}

#[test]
fn the_released_commands_run_and_write_the_same_tensors() {
    let folder = tempfile::tempdir().unwrap();
    furnish(folder.path());
    let commands = read_released("commands.txt");
    for line in commands.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let starts = ["restride ", "cargo run --release -- "];
        let words = starts.iter().find_map(|start| line.strip_prefix(start)).unwrap();
        assert_succeeds(&mut restride(folder.path(), words));
    }
    assert_tensors_are_as_recorded(folder.path(), "outputs.json");

    // A conversion may choose other scales than it did, but the way back gives every tensor again.
    let names = |model: &str| {
        let bytes = fs::read(folder.path().join(model).join("model.safetensors")).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap();
        let shapes = tensors.iter().map(|(name, own)| (name.to_owned(), own.shape().to_vec()));
        BTreeMap::from_iter(shapes)
    };
    assert_eq!(names("smol-bf16"), names("SmolLM2-135M-Instruct"));
    assert_eq!(names("model-bf16"), names("model"));
}

#[test]
fn tensor_files_that_the_release_wrote_have_the_same_values() {
    assert_tensors_are_as_recorded(&released("tensors"), "tensors.json");
}

#[test]
fn models_that_the_release_wrote_decode_to_the_same_values() {
    let recorded: BTreeMap<String, Fingerprints> =
        serde_json::from_str(&read_released("models.json")).unwrap();
    assert_eq!(recorded.len(), fs::read_dir(released("models")).unwrap().count());
    let scratch = tempfile::tempdir().unwrap();
    for (model, expected) in recorded {
        let decoded = scratch.path().join(&model);
        let mut convert = restride(&released("models"), &format!("convert --to=f32 {model}"));
        assert_succeeds(convert.arg(&decoded));
        assert_eq!(fingerprints(&decoded.join("model.safetensors")), expected, "{model}");
    }
}
