//! GGUF files as the target and as the source. What llama.cpp makes of them is checked in `tests/python`.

use serde_json::{Value, json};

use crate::folder::{Folder, varied};

const WIDTH: usize = 256;
const UP: &str = "blk.0.ffn_up.weight";

fn tokenizer() -> Value {
    json!({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    })
}

/// A post-processor that puts these tokens after a text.
fn template(ids: &[u32]) -> Value {
    json!({
        "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}],
        "special_tokens": {"end": {"ids": ids}},
    })
}

/// A Llama of one layer, in which only the rows of the down layer are whole blocks of 256.
fn llama() -> Folder {
    let config = json!({
        "model_type": "llama", "hidden_size": 32, "intermediate_size": WIDTH, "num_hidden_layers": 1,
        "num_attention_heads": 2, "tie_word_embeddings": true,
    });
    let modules = [
        ("model.embed_tokens", [4, 32]),
        ("model.layers.0.self_attn.q_proj", [32, 32]),
        ("model.layers.0.self_attn.k_proj", [32, 32]),
        ("model.layers.0.self_attn.v_proj", [32, 32]),
        ("model.layers.0.self_attn.o_proj", [32, 32]),
        ("model.layers.0.mlp.gate_proj", [WIDTH, 32]),
        ("model.layers.0.mlp.up_proj", [WIDTH, 32]),
        ("model.layers.0.mlp.down_proj", [32, WIDTH]),
    ];
    let folder = Folder::with_model(config, &modules);
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
        folder.put_floats(
            &format!("model/model.safetensors:model.{norm}.weight"),
            &[32],
            &varied(&[32]),
        );
    }
    folder.write("model/tokenizer.json", tokenizer().to_string());
    folder
}

fn inspect(folder: &Folder, name: &str) -> Value {
    folder.run(&format!("inspect {name} --json")).parse().unwrap()
}

fn type_of(inspection: &Value, name: &str) -> Value {
    inspection["tensors"].as_array().unwrap().iter().find(|own| own["name"] == name).unwrap()["type"].clone()
}

#[test]
fn a_mix_has_its_fallbacks_and_follows_the_patterns() {
    let folder = llama();
    let said = folder
        .run("convert model model/a.gguf --to=q4_k_m --exclude=k_proj --mix=attn_output=Q4_0");
    assert!(said.contains("Given a wider type") && said.contains("llama.cpp takes it"), "{said}");
    let file = inspect(&folder, "model/a.gguf");
    assert_eq!(file["scheme"], "Q4_K_M");
    assert_eq!(file["metadata"]["tokenizer.ggml.pre"], "gpt-2");
    for (name, ty) in [
        (UP, "Q5_0"),
        ("token_embd.weight", "Q8_0"),
        ("blk.0.ffn_down.weight", "Q6_K"),
        ("blk.0.attn_k.weight", "F32"),
        ("blk.0.attn_output.weight", "Q4_0"),
        ("output_norm.weight", "F32"),
    ] {
        assert_eq!(type_of(&file, name), ty, "{name}");
    }
    folder.refuses("convert model model/a.gguf --to=Q8_0", &["exists", "--force"]);
    folder.refuses("convert model/a.gguf model/a.gguf --to=Q8_0 --force", &["overlaps the source"]);
}

#[test]
fn every_engine_and_both_sources_give_the_same_file() {
    let folder = llama();
    folder.run("convert model f32.gguf --to=f32");
    assert_eq!(
        folder.get(&format!("f32.gguf:{UP}")),
        folder.get("model/model.safetensors:model.layers.0.mlp.up_proj.weight")
    );
    for words in [
        "Q8_0",
        "Q4_0 --no-search",
        "Q4_0 --mix=ffn_down=Q4_K",
        "Q5_K_M",
        "Q4_1 --mix=ffn_down=Q5_K",
    ] {
        let words = format!("--force --exclude=ffn_up --exclude=ffn_gate --to={words}");
        folder.run(&format!("convert model cpu.gguf {words}"));
        folder.run(&format!("convert f32.gguf interp.gguf --engine=interp {words}"));
        assert!(folder.read("cpu.gguf") == folder.read("interp.gguf"), "{words}");
    }
}

#[test]
fn a_quantized_source_is_rounded_twice_unless_it_has_the_type() {
    let folder = llama();
    folder.run("convert model int8 --to=int8");
    let is_twice = |report: Value| {
        let mut all = report["converted"].as_array().unwrap().iter();
        all.find(|own| own["name"] == UP).map(|own| own["rounded_twice"].clone())
    };
    assert_eq!(is_twice(folder.report("int8 a.gguf --to=Q8_0")), Some(true.into()));
    assert_eq!(is_twice(folder.report("a.gguf b.gguf --to=Q4_0")), Some(true.into()));
    assert_eq!(is_twice(folder.report("a.gguf c.gguf --to=Q8_0")), None);
    assert!(folder.read("a.gguf") == folder.read("c.gguf"));
    let (quantized, text) = (inspect(&folder, "int8"), folder.run("inspect int8"));
    assert_eq!(type_of(&quantized, "model.layers.0.mlp.up_proj.weight"), "s8");
    assert!(
        text.contains("Scheme: compressed-tensors") && text.contains("model.layers 0:"),
        "{text}"
    );
}

#[test]
fn what_llama_cpp_would_misread_is_refused_by_name() {
    let folder = llama();
    let refuses = |words: &[&str]| folder.refuses("convert model x.gguf --to=Q8_0", words);
    let changed = |file: &str, key: &str, value: Value, words: &[&str]| {
        let (old, mut new) = (folder.read(file), folder.json(file));
        new[key] = value;
        folder.write(file, new.to_string());
        refuses(words);
        folder.write(file, old);
    };
    let config = "model/config.json";
    changed(config, "model_type", "falcon".into(), &["falcon"]);
    changed(config, "rope_scaling", json!({"rope_type": "dynamic"}), &["dynamic", "rope_type"]);
    changed(config, "rope_scaling", "yarn".into(), &["yarn", "rope_scaling"]);
    changed(config, "rope_scaling", json!({"factor": 4}), &["null for rope_type"]);
    changed(config, "is_causal", false.into(), &["is_causal"]);
    changed(config, "hidden_act", "relu".into(), &["relu", "hidden_act"]);
    changed(config, "intermediate_size", 64.into(), &["gate_proj", "[64, 32]"]);
    changed(config, "num_hidden_layers", 2.into(), &["layers.1.input_layernorm"]);
    changed(config, "tie_word_embeddings", false.into(), &["lm_head"]);
    let definition = "model/tokenizer.json";
    changed(
        definition,
        "pre_tokenizer",
        json!({"type": "Whitespace"}),
        &["pre-tokenizer", "Whitespace"],
    );
    changed(definition, "added_tokens", json!([{"id": 3, "content": "ab"}]), &["the ids 2 and 3"]);
    changed(definition, "post_processor", template(&[0, 1]), &["post-processor"]);
    folder.write("model/tokenizer_config.json", r#"{"eos_token": "<end>"}"#);
    changed(
        definition,
        "added_tokens",
        json!([{"id": 4, "content": "<end>"}]),
        &["<end>", "4 rows"],
    );
    changed(definition, "model", json!({"type": "Unigram", "vocab": []}), &["Unigram"]);
    changed(definition, "model", json!({"vocab": {"a": 9}}), &["10 tokens", "4 rows"]);

    folder.refuses("convert model x.gguf --to=int4", &["int4", "Q4_K_M"]);
    folder.refuses("convert model out --to=Q4_0", &["ends in .gguf"]);
    let mut values = varied(&[WIDTH, 32]);
    values[70] = f32::NAN;
    folder.put_floats(
        "model/model.safetensors:model.layers.0.mlp.up_proj.weight",
        &[WIDTH, 32],
        &values,
    );
    for scheme in ["f16", "Q8_0", "Q4_0", "Q4_0 --no-search", "Q5_K_M"] {
        folder
            .refuses(&format!("convert model x.gguf --to={scheme}"), &["up_proj", "NaN at [2, 6]"]);
    }
    std::fs::remove_file(folder.path(definition)).unwrap();
    folder.write("model/tokenizer.model", b"\x0a\x03\x0a\x01a");
    refuses(&["tokenizer.model", "Unigram"]);
    folder.put_floats("model/model.safetensors:score.weight", &[1, 32], &varied(&[32]));
    refuses(&["score.weight", "no place"]);
}

#[test]
fn chat_templates_and_added_tokens_come_along() {
    let folder = llama();
    let added = json!({"3": {"content": "<|end|>"}});
    let configuration = json!({"eos_token": {"content": "<|end|>"}, "added_tokens_decoder": added, "chat_template": "old"});
    folder.write("model/tokenizer_config.json", configuration.to_string());
    folder.write("model/chat_template.jinja", "\u{feff}new\r\n");
    folder.write("model/additional_chat_templates/tool-use.jinja", "tools");
    folder.run("convert model a.gguf --to=f16");
    let keys = &inspect(&folder, "a.gguf")["metadata"];
    assert_eq!(keys["tokenizer.ggml.token_type"], json!([1, 1, 1, 3]));
    assert_eq!(keys["tokenizer.ggml.eos_token_id"], 3);
    assert_eq!(keys["tokenizer.chat_template"], "new\n");
    assert_eq!(keys["tokenizer.chat_template.tool_use"], "tools");
    assert_eq!(keys["tokenizer.chat_templates"], json!(["tool_use"]));
}

#[test]
fn an_embedding_model_keeps_its_last_token_and_its_pooling() {
    let (folder, mut definition) = (llama(), tokenizer());
    definition["post_processor"] = template(&[1]);
    folder.write("model/tokenizer.json", definition.to_string());
    folder.write("model/tokenizer_config.json", r#"{"eos_token": "ab"}"#);
    folder.write("model/1_Pooling/config.json", r#"{"pooling_mode_lasttoken": true}"#);
    let modules = |class: &str| json!([{"type": format!("models.{class}"), "path": "1_Pooling"}]);
    folder.write("model/modules.json", modules("Pooling").to_string());
    folder.run("convert model a.gguf --to=f16");
    let keys = &inspect(&folder, "a.gguf")["metadata"];
    assert_eq!(keys["tokenizer.ggml.add_eos_token"], true);
    assert_eq!(keys["tokenizer.ggml.eos_token_id"], 1);
    assert_eq!(keys["tokenizer.ggml.eot_token_id"], 2);
    assert_eq!(keys["llama.pooling_type"], 3);

    folder.write("model/1_Pooling/config.json", r#"{"pooling_mode": "max"}"#);
    folder.refuses("convert model b.gguf --to=f16", &["pools by", "max"]);
    folder.write("model/modules.json", modules("Dense").to_string());
    folder.refuses("convert model b.gguf --to=f16", &["models.Dense"]);
}

#[test]
fn files_that_are_left_over_from_a_base_model_change_nothing() {
    let folder = llama();
    folder.run("convert model clean.gguf --to=f16");
    folder.write("model/tokenizer.model", "of another library");
    folder.write("model/added_tokens.json", r#"{"<old>": 2}"#);
    folder.run("convert model stale.gguf --to=f16");
    assert!(folder.read("clean.gguf") == folder.read("stale.gguf"));
}

#[test]
fn a_scaling_that_is_added_by_hand_keeps_the_ropes_base() {
    let folder = llama();
    let mut config = folder.json("model/config.json");
    config["rope_parameters"] = json!({"rope_type": "default", "rope_theta": 1e6});
    config["rope_scaling"] = json!({"type": "yarn", "factor": 4.0});
    folder.write("model/config.json", config.to_string());
    folder.run("convert model a.gguf --to=f16");
    let keys = &inspect(&folder, "a.gguf")["metadata"];
    assert_eq!(keys["llama.rope.freq_base"], 1e6);
    assert_eq!(keys["llama.rope.scaling.type"], "yarn");
}

/// A file without tensors, whose keys are u32.
fn with_keys(keys: &[(&str, u32)]) -> Vec<u8> {
    let mut bytes =
        [&b"GGUF"[..], &3u32.to_le_bytes(), &[0; 8], &keys.len().to_le_bytes()].concat();
    for (key, value) in keys {
        bytes.extend(
            [
                &key.len().to_le_bytes()[..],
                key.as_bytes(),
                &4u32.to_le_bytes(),
                &value.to_le_bytes(),
            ]
            .concat(),
        );
    }
    bytes
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let folder = llama();
    folder.run("convert model a.gguf --to=Q8_0");
    folder.refuses("convert a.gguf out --to=bf16", &["cannot be rebuilt"]);
    folder.refuses("reorder a.gguf:blk.0.ffn_upp.weight x.npy", &[UP]);
    folder.refuses(&format!("reorder a.gguf:{UP} b.gguf:x"), &["whole model"]);
    let whole = folder.read("a.gguf");
    let with_count = |at: usize| [&whole[..at], &[0xff; 8], &whole[at + 8..]].concat();
    let name = whole.windows(UP.len()).position(|own| own == UP.as_bytes()).unwrap();
    let mut renamed = whole.clone();
    renamed[name + "blk.0.".len()] = b'x';
    folder.write("x.gguf", renamed);
    folder.refuses("convert x.gguf y.gguf --to=f16", &["blk.0.xfn_up.weight"]);
    let shard = with_keys(&[("split.no", 0), ("split.count", 2), ("split.tensors.count", 0)]);
    for (file, bytes, cause) in [
        ("x.gguf", whole[..whole.len() - 40].to_vec(), "40 bytes before its tensor"),
        ("x.gguf", whole[..100].to_vec(), "has 100 in all"),
        ("x.gguf", with_count(8), "no valid GGUF file"),
        ("x.gguf", with_count(16), "no valid GGUF file"),
        ("x.gguf", with_count(name + UP.len() + 4), "cannot be ["),
        ("x.gguf", with_count(name + UP.len() + 24), "has the offset 18446744073709551615"),
        ("x.gguf", with_keys(&[("a", 1), ("a", 2)]), "key \"a\" twice"),
        ("x.gguf", with_keys(&[("split.count", 2)]), "is a shard without"),
        ("x-00001-of-00002.gguf", shard, "x-00002-of-00002.gguf: is a shard that is missing"),
    ] {
        folder.write(file, bytes);
        folder.refuses(&format!("inspect {file}"), &[cause]);
        folder.refuses(&format!("convert {file} y.gguf --to=f16"), &[cause]);
    }
}
