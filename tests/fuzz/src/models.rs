//! GGUF files, and SentencePiece's models.

use std::path::PathBuf;

use restride::{DataType, Result};
use restride_formats::checkpoint::{Conversion, Format};
use restride_formats::{Inspection, Location};
use serde_json::json;

use crate::Target;
use crate::files::holding;

pub(crate) const GGUF: Target = Target { name: "gguf", run: read_gguf, samples: gguf_files };
pub(crate) const SENTENCEPIECE: Target =
    Target { name: "sentencepiece", run: read_tokenizer, samples: || vec![TOKENIZER.to_vec()] };

/// A piece with a score, a byte's piece, a trainer for BPE, and a normalizer that adds no space.
const TOKENIZER: &[u8] = b"\x0a\x08\x0a\x01a\x15\x00\x00\x80\xbf\x0a\x0a\x0a\x06<0x00>\x18\x06\x12\x02\x18\x02\x1a\x02\x18\x00";

thread_local! {
    static MODEL: tempfile::TempDir = smallest_model();
}

/// A Llama without a tokenizer, in which only the down layer is wide enough for a block.
fn smallest_model() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "model_type": "llama", "hidden_size": 2, "intermediate_size": 32, "num_hidden_layers": 1,
        "num_attention_heads": 1, "tie_word_embeddings": true,
    });
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let put = |module: &str, shape: &[usize]| {
        let name = folder.path().join(format!("model.safetensors:model.{module}.weight"));
        Location::new(name)
            .write(DataType::F16, shape, &vec![1; 2 * shape.iter().product::<usize>()])
            .unwrap();
    };
    put("embed_tokens", &[3, 2]);
    put("layers.0.mlp.down_proj", &[2, 32]);
    ["gate", "up"].iter().for_each(|name| put(&format!("layers.0.mlp.{name}_proj"), &[32, 2]));
    ["q", "k", "v", "o"]
        .iter()
        .for_each(|name| put(&format!("layers.0.self_attn.{name}_proj"), &[2, 2]));
    ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
        .iter()
        .for_each(|name| put(name, &[2]));
    folder
}

fn model_with(tokenizer: &[u8]) -> PathBuf {
    let folder = MODEL.with(|folder| folder.path().to_owned());
    std::fs::write(folder.join("tokenizer.model"), tokenizer)
        .expect("the temporary folder has room");
    folder
}

fn read_tokenizer(input: &[u8]) -> Result<()> {
    let model = model_with(input);
    Conversion::new(&model, Format::F16).dry_run(model.join("unwritten.gguf")).map(drop)
}

fn gguf_files() -> Vec<Vec<u8>> {
    let (model, out) = (model_with(TOKENIZER), holding("sample.gguf", b""));
    let written = |format| {
        Conversion::new(&model, format).overwrite(true).write(&out).unwrap();
        std::fs::read(&out).unwrap()
    };
    [Format::Q4_1, Format::Q8_0].map(written).to_vec()
}

fn read_gguf(input: &[u8]) -> Result<()> {
    let path = holding("x.gguf", input);
    for tensor in Inspection::of(&path)?.tensors.iter().filter(|own| own.type_name.contains('_')) {
        let array = Location::new(format!("{}:{}", path.display(), tensor.name)).read(None)?;
        assert_eq!(array.bytes().len() as u64, 4 * tensor.element_count());
    }
    Conversion::new(&path, Format::Q4KM).dry_run(path.with_file_name("unwritten.gguf")).map(drop)
}
