//! `restride convert` on a small sharded model: its files, its options and bad input.

use std::fs;
use std::path::Path;

use restride::DataType::{self, Bf16, F8E4m3, F32, S32};
use serde_json::json;

use crate::folder::{Array, Folder, complaint, varied};

const UP: &str = "model.layers.0.mlp.up_proj.weight";
const DOWN: &str = "model.layers.1.mlp.down_proj.weight";
const EMBEDDING: &str = "model.embed_tokens.weight";
const INDEX: &str = "model/model.safetensors.index.json";

/// Has a model of two shards in `model`.
pub(crate) fn with_shards() -> Folder {
    let folder = Folder::new();
    let config = r#"{"dtype": "float32", "limit": [1e-5, Infinity], "name": "\"NaN"}"#;
    folder.write("model/config.json", config);
    for name in ["tokenizer.json", "pooling/config.json", "pytorch_model.bin"] {
        folder.write(&format!("model/{name}"), name);
    }
    folder.write(INDEX, r#"{"metadata": {"total_parameters": 7}, "weight_map": {}}"#);
    folder.put_in_shard("a", EMBEDDING, &[64, 128], 0.5);
    folder.put_in_shard("a", UP, &[192, 128], 0.5);
    folder.put_in_shard("a", "model.layers.0.mixer.weight", &[128, 128], 0.5);
    folder.put_in_shard("b", DOWN, &[128, 192], 0.5);
    folder.put_in_shard("b", "model.norm.weight", &[128], 0.5);
    folder
}

impl Folder {
    fn list_in_index(&self, name: &str, shard: &str) {
        let mut index = self.json(INDEX);
        index["weight_map"][name] = shard.into();
        self.write(INDEX, index.to_string());
    }

    /// Adds an f32 tensor that ends with `last`.
    fn put_in_shard(&self, shard: &str, name: &str, shape: &[usize], last: f32) {
        let mut values = varied(shape);
        *values.last_mut().unwrap() = last;
        self.put_floats(&format!("model/{shard}.safetensors:{name}"), shape, &values);
        self.list_in_index(name, &format!("{shard}.safetensors"));
    }

    /// The type and the shape of the tensor that a model's index leads to.
    fn indexed(&self, model: &str, name: &str) -> (DataType, Vec<usize>) {
        let index = self.json(&format!("{model}/model.safetensors.index.json"));
        let shard = index["weight_map"][name].as_str().unwrap();
        let Array { data_type, shape, .. } = self.get(&format!("{model}/{shard}:{name}"));
        (data_type, shape)
    }
}

#[test]
fn a_conversion_gives_the_same_files_each_time_and_on_any_number_of_threads() {
    let folder = with_shards();
    let notes: std::collections::BTreeMap<_, _> =
        ('a'..='h').map(|key| (key, key.to_ascii_uppercase())).collect();
    let header = json!({"__metadata__": notes}).to_string();
    let shard = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    folder.write("model/c.safetensors", shard);
    folder.put_in_shard("c", "model.layers.2.mlp.up_proj.weight", &[192, 128], 0.5);
    for scheme in ["int8", "nvfp4"] {
        let [first, second] = [1, 3].map(|threads| {
            let mut command = folder.command(&format!("convert model out --to={scheme}"));
            let output = command.env("RAYON_NUM_THREADS", threads.to_string()).output().unwrap();
            assert!(output.status.success(), "{}", complaint(&output));
            assert!(output.stderr.is_empty(), "a progress bar went to a pipe");
            let files = folder.contents("");
            fs::remove_dir_all(folder.path("out")).unwrap();
            files
        });
        assert!(first == second, "{scheme} gave other files");
        let shard = String::from_utf8_lossy(&first[Path::new("out/c.safetensors")]);
        assert!(shard.contains(r#""e":"E","f":"F","format":"pt","g":"G","h":"H"},"model."#));
    }
}

#[test]
fn a_sharded_model_keeps_its_shards_its_config_and_its_other_files() {
    let folder = with_shards();
    let before = folder.contents("");
    let said = folder.run("convert model new/out --to=int4 --group-size=64");
    for words in [
        "Converted 2 tensors to int4 and left 3 alone. Size: 295.42 kB before, 126.50 kB after.",
        "Quantized: 100% of the linear weights (2 of 2 tensors), with a group size of 64.",
        "include it if it is): model.layers.0.mixer.weight",
        "tied to one): model.embed_tokens.weight",
        "not carried over: pytorch_model.bin",
        "Worst relative errors:\n  0.0",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(folder.indexed("new/out", &format!("{DOWN}_packed")), (S32, vec![128, 24]));
    assert_eq!(folder.indexed("new/out", &format!("{UP}_scale")), (F32, vec![192, 2]));
    let metadata = &folder.json("new/out/model.safetensors.index.json")["metadata"];
    assert_eq!(metadata, &json!({"total_parameters": 7, "total_size": 126_496}));
    let config = folder.json("new/out/config.json");
    assert_eq!(config["quantization_config"]["ignore"][2], "model.layers.0.mixer");
    assert_eq!((&config["limit"][0], &config["name"]), (&json!(1e-5), &json!("\"NaN")));
    assert!(fs::read_to_string(folder.path("new/out/config.json")).unwrap().contains(" Infinity"));
    let after = folder.contents("");
    assert_eq!(folder.read("new/out/pooling/config.json"), b"pooling/config.json");
    assert_eq!(folder.contents("new/out").len(), 7);
    assert!(before.iter().all(|(path, bytes)| &after[path] == bytes));

    folder.run("convert new/out back --to=bfloat16");
    assert_eq!(folder.indexed("back", DOWN), (Bf16, vec![128, 192]));
    let config = folder.json("back/config.json");
    assert_eq!((&config["dtype"], config.get("quantization_config")), (&json!("bfloat16"), None));
    let said = folder.run("convert new/out again --to=int8");
    assert!(said.contains("Rounded twice"), "{said}");
}

#[test]
fn formats_that_decode_to_bf16_make_the_whole_model_bf16() {
    let folder = with_shards();
    folder.run("convert model out --to=mxfp8 --exclude=norm");
    assert_eq!(folder.indexed("out", UP).0, F8E4m3);
    assert_eq!(folder.indexed("out", EMBEDDING).0, Bf16);
    assert_eq!(folder.indexed("out", "model.norm.weight").0, F32);
    assert_eq!(folder.json("out/config.json")["dtype"], "bfloat16");
}

#[test]
fn patterns_and_group_sizes_choose_the_weights_and_a_dry_run_writes_nothing() {
    let folder = with_shards();
    let before = folder.contents("");
    assert_eq!(folder.converted("--to=int8"), [UP, DOWN]);
    assert_eq!(folder.converted("--to=int8 --exclude=layers.1"), [UP]);
    assert_eq!(folder.converted("--to=int8 --include=*.down_* --include=embed_tokens"), [DOWN]);
    assert_eq!(
        folder.converted("--to=int8 --include=layers.0"),
        ["model.layers.0.mixer.weight", UP]
    );
    assert_eq!(folder.converted("--to=int4 --group-size=128"), [UP]);
    let said = folder.run("convert model out --to=int4 --group-size=128 --dry-run");
    assert!(said.contains("50% of the linear weights") && said.contains("try --group-size=64"));
    assert!(folder.contents("") == before);
    folder
        .refuses("convert model out --to=fp8-block", &["no weight to quantize", "--group-size=64"]);
    folder.refuses(
        "convert model out --to=int8 --exclude=mlp",
        &["no weight to quantize", "patterns"],
    );
    folder.refuses(
        "convert model out --to=int8 --exclude=lm_haed",
        &["\"lm_haed\" matches no tensor"],
    );
    folder.refuses("convert model out --to=mxfp4 --group-size=64", &["mxfp4 has groups of 32"]);
    folder.refuses("convert model out --to=int4 --group-size=0", &["group size: is 0"]);
    folder.refuses("convert model out --to=int3", &["\"int3\" is unknown", "nvfp4"]);
}

#[test]
fn only_what_the_loader_takes_for_linear_is_quantized() {
    let folder = with_shards();
    folder.write("model/config.json", r#"{"model_type": "gpt2"}"#);
    for name in ["h.0.attn.c_attn", "lm_head", "model.layers.0.mlp.gate"] {
        folder.put_in_shard("b", &format!("{name}.weight"), &[128, 128], 0.5);
    }
    assert_eq!(folder.converted("--to=fp8 --include=* --exclude=mixer"), [UP, DOWN]);

    let expert = |name| format!("model.layers.2.mlp.experts.0.{name}.weight");
    folder.put_in_shard("b", &expert("w1"), &[64, 128], 0.5);
    folder.put_in_shard("b", &expert("w2"), &[128, 64], 0.5);
    assert_eq!(folder.converted("--to=int4 --group-size=64").len(), 4);
    assert_eq!(folder.converted("--to=fp8 --exclude=w2"), [UP, DOWN]);
    // A loader holds all of a layer's experts in one format, so `w2` keeps `w1` from being quantized.
    assert_eq!(folder.converted("--to=int8 --group-size=128 --exclude=layers.1"), [UP]);
}

#[test]
fn a_damaged_model_is_an_error_that_names_the_file() {
    let cut = |name: &str, folder: &Folder| {
        let bytes = fs::read(folder.path(name)).unwrap();
        folder.write(name, &bytes[..bytes.len() - 9]);
    };
    type Damage<'a> = &'a dyn Fn(&Folder);
    let damages: [(Damage<'_>, &str); 9] = [
        (&|x| cut("model/b.safetensors", x), "model/b.safetensors: is no valid"),
        (&|x| cut("model/config.json", x), "model/config.json: is no JSON"),
        (&|x| fs::remove_file(x.path("model/b.safetensors")).unwrap(), "b.safetensors: is missing"),
        (&|x| x.write(INDEX, "{}"), "has no weight_map"),
        (&|x| x.list_in_index(UP, "../model/a.safetensors"), "\"../model/a.safetensors\""),
        (&|x| x.list_in_index(UP, x.path("model/a.safetensors").to_str().unwrap()), "own folder"),
        (&|x| x.list_in_index("lost", "a.safetensors"), "a.safetensors: lacks lost"),
        (
            &|x| {
                ["a", "b"].iter().for_each(|shard| {
                    x.put_floats(&format!("model/{shard}.safetensors:twice"), &[1], &[0.0])
                })
            },
            "as a.safetensors does",
        ),
        (
            &|x| {
                x.write("model/config.json", r#"{"quantization_config": {"quant_method": "hqq"}}"#)
            },
            "config.json: has the quant_method \"hqq\"",
        ),
    ];
    for (damage, words) in damages {
        let folder = with_shards();
        damage(&folder);
        folder.refuses("convert model out --to=int8", &[words]);
        folder.refuses("convert model out --to=f16 --dry-run", &[words]);
    }
}

#[test]
fn parts_of_a_quantized_weight_that_disagree_are_an_error_that_names_them() {
    let wrong: [(&str, DataType, &[usize], &[u8]); 4] = [
        ("scale", F32, &[3, 3], &[0; 36]),
        ("shape", S32, &[2], &[0xff; 8]),
        ("zero_point", S32, &[1], &[0; 4]),
        ("g_idx", S32, &[1], &[0; 4]),
    ];
    for (part, ty, shape, bytes) in wrong {
        let folder = with_shards();
        folder.run("convert model out --to=int4");
        folder.put(&format!("out/a.safetensors:{UP}_{part}"), ty, shape, bytes);
        folder.refuses("convert out back --to=f32", &[&format!("out/a.safetensors:{UP}_")]);
    }
}

#[test]
fn a_value_that_cannot_be_converted_is_an_error_that_names_its_place() {
    let folder = with_shards();
    for value in [f32::NAN, f32::INFINITY] {
        folder.put_in_shard("b", DOWN, &[128, 256], value);
        for scheme in ["fp8-block", "int8", "fp8", "int4", "int4-asym", "mxfp4", "mxfp8", "nvfp4"] {
            let words = format!("b.safetensors:{DOWN}: has {value} at [127, 255]");
            folder.refuses(&format!("convert model out --to={scheme}"), &[&words]);
        }
    }
    // A mask may hold infinities.
    folder.run("convert model masked --to=f16");
    folder.put_in_shard("b", DOWN, &[128, 256], 1e5);
    folder.refuses(
        "convert model out --to=f16",
        &[DOWN, "100000.0 at [127, 255], which is too large"],
    );
    folder.put_in_shard("a", EMBEDDING, &[64, 128], f32::NAN);
    folder.refuses("convert model out --to=int8", &[EMBEDDING, "has NaN at [63, 127]"]);
    folder.run("convert model out --to=int8 --exclude=embed_tokens");
}

#[test]
fn only_a_model_is_overwritten_and_only_when_asked() {
    let folder = with_shards();
    fs::create_dir(folder.path("out")).unwrap();
    folder.run("convert model out --to=int8");
    folder.write("out/model-00001-of-00009.safetensors", "");
    folder.refuses("convert model out --to=fp8", &["out: exists", "--force"]);
    folder.run("convert model out --to=fp8 --force");
    assert_eq!(folder.indexed("out", UP).0, F8E4m3);
    assert_eq!(folder.path("out").read_dir().unwrap().count(), 6);

    folder.put_in_shard("b", DOWN, &[128, 192], f32::NAN);
    folder.refuses("convert model out --to=int8 --force", &["NaN"]);
    fs::remove_file(folder.path("out/config.json")).unwrap();
    folder.refuses("convert model out --to=int8 --force", &["other than a model"]);
    folder.write("file", "");
    folder.refuses("convert model file --to=int8 --force", &["is a file"]);
    std::os::unix::fs::symlink("model", folder.path("link")).unwrap();
    for out in ["model", "link", "model/inner", ".", "out/../model/"] {
        folder.refuses(&format!("convert model {out} --to=int8 --force"), &["overlaps the source"]);
    }
}

#[test]
fn a_full_disk_or_its_signal_leaves_nothing_behind() {
    const SCRIPT: &str = "ulimit -c 0; ulimit -f 40; exec restride convert model out --to=int8";
    let folder = with_shards();
    let before = folder.contents("");
    let output = folder.shell(&format!("trap '' XFSZ; {SCRIPT}"));
    let said = complaint(&output);
    assert!(said.contains("out/a.safetensors: cannot be written"), "{said}");
    assert!(output.status.code() == Some(1) && folder.contents("") == before);

    // The signal for a file that is too large ends the process in the middle of a write.
    assert_eq!(folder.shell(SCRIPT).status.code(), None);
    assert!(folder.contents("") == before);
}

#[test]
fn links_as_in_the_hubs_cache_become_files() {
    let folder = with_shards();
    fs::create_dir_all(folder.path("snapshots/main")).unwrap();
    for entry in folder.path("model").read_dir().unwrap() {
        let name = entry.unwrap().file_name();
        let link = folder.path("snapshots/main").join(&name);
        std::os::unix::fs::symlink(Path::new("../../model").join(name), link).unwrap();
    }
    folder.run("convert snapshots/main out --to=nvfp4");
    assert!(folder.path("out/tokenizer.json").symlink_metadata().unwrap().is_file());
    assert_eq!(folder.indexed("out", &format!("{UP}_scale")), (F8E4m3, vec![192, 8]));
    folder.refuses("convert snapshots/main model --to=int8 --force", &["overlaps the source"]);
}

#[test]
fn empty_scalar_and_unaligned_tensors_pass() {
    let folder = with_shards();
    let header = json!({
        "flag": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
        "none": {"dtype": "F32", "shape": [0, 3], "data_offsets": [1, 1]},
        "one": {"dtype": "F32", "shape": [], "data_offsets": [1, 5]},
        UP: {"dtype": "F32", "shape": [1, 32], "data_offsets": [5, 133]},
    });
    let header = format!("{header:<400}", header = header.to_string());
    let data = [&[1][..], &3f32.to_le_bytes().repeat(33)].concat();
    let file = [&400u64.to_le_bytes()[..], header.as_bytes(), &data].concat();
    folder.write("model/model.safetensors", file);
    folder.run("convert model out --to=mxfp4");
    folder.run("convert out back --to=f32");
    for (name, count) in [("none", 0), ("one", 1), (UP, 32)] {
        assert_eq!(folder.floats(&format!("back/model.safetensors:{name}")), vec![3.0; count]);
    }
}
