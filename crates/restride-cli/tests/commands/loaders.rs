//! What `convert` writes for the sake of a model's loaders. `cargo xtask checkpoints` has the
//! loaders themselves confirm it.

use fancy_regex::Regex;
use restride::DataType::{Bf16, F32};
use serde_json::{Value, json};

use crate::folder::Folder;

const SQUARE: [usize; 2] = [128, 128];

/// A model whose first layer has these modules, each with a square weight.
fn with_layer(config: Value, modules: &str) -> Folder {
    let names = Vec::from_iter(modules.split_whitespace().map(in_layer));
    Folder::with_model(config, &Vec::from_iter(names.iter().map(|name| (name.as_str(), SQUARE))))
}

fn in_layer(module: &str) -> String {
    format!("model.layers.0.{module}")
}

fn weights(modules: &str) -> Vec<String> {
    modules.split_whitespace().map(|module| format!("{}.weight", in_layer(module))).collect()
}

fn llama() -> Value {
    json!({"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
}

const DENSE_LAYER: &str =
    "mlp.down_proj self_attn.k_proj self_attn.o_proj self_attn.q_proj self_attn.v_proj";
const EXPERT: &str = "mlp.experts.0.down_proj mlp.experts.0.gate_proj mlp.experts.0.up_proj";

/// Whether compressed-tensors would leave a linear layer of this name alone.
fn is_ignored(config: &Value, module: &str) -> bool {
    let entries = config["quantization_config"]["ignore"].as_array().unwrap().iter();
    entries.map(|entry| entry.as_str().unwrap()).any(|entry| match entry.strip_prefix("re:") {
        Some(pattern) => Regex::new(&format!("^(?:{pattern})")).unwrap().is_match(module).unwrap(),
        None => entry == module,
    })
}

#[test]
fn layers_that_a_server_fuses_share_their_global_scale() {
    let groups = [
        "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "self_attn.o_proj",
        "latent.q_a_proj latent.kv_a_proj_with_mqa",
        "mlp.gate_proj mlp.up_proj",
        "mlp.experts.0.gate_proj mlp.experts.0.up_proj",
        "mlp.experts.1.w1 mlp.experts.1.w3",
        "mlp.experts.1.w2",
    ];
    let folder = with_layer(llama(), &groups.join(" "));
    let report = folder.report("model out --to=nvfp4 --include=layers");
    let scale =
        |weight: &String| folder.floats(&format!("out/model.safetensors:{weight}_global_scale"))[0];
    let scales = groups.map(|group| Vec::from_iter(weights(group).iter().map(scale)));
    assert!(scales.iter().all(|group| group.iter().all(|&x| x == group[0])), "{scales:?}");
    // Each later group has larger weights, and so keeps a smaller scale of its own.
    assert!(scales.is_sorted_by(|earlier, later| earlier[0] > later[0]), "{scales:?}");
    let mut converted = report["converted"].as_array().unwrap().iter();
    assert!(converted.all(|weight| weight["relative_error"].as_f64().unwrap() < 0.15), "{report}");
}

#[test]
fn a_fused_layer_has_one_format() {
    let modules = [
        ("model.layers.0.self_attn.q_a_proj", [256, 128]),
        ("model.layers.0.self_attn.kv_a_proj_with_mqa", [576, 128]),
        ("model.layers.0.mlp.down_proj", [128, 1024]),
    ];
    let folder = Folder::with_model(llama(), &modules);
    assert_eq!(folder.converted("--to=fp8-block"), weights("mlp.down_proj"));

    let folder = with_layer(llama(), DENSE_LAYER);
    let rest = weights("mlp.down_proj self_attn.o_proj");
    assert_eq!(folder.converted("--to=fp8 --exclude=k_proj"), rest);
    let said = folder.run("convert model out --to=fp8 --exclude=k_proj");
    assert!(said.contains("2 (fused by loaders with a weight that is left alone)"), "{said}");
    assert_eq!(folder.converted("--to=fp8 --include=k_proj").len(), 3);
}

#[test]
fn eight_bit_rows_declare_their_activations_and_the_report_names_the_loaders() {
    let folder = with_layer(llama(), &format!("{DENSE_LAYER} {EXPERT}"));
    for (scheme, kind) in [("int8", "int"), ("fp8", "float")] {
        let said = folder.run(&format!("convert model {scheme} --to={scheme}"));
        assert!(said.ends_with("Loaders:\n  transformers takes it.\n  vLLM takes it.\n"), "{said}");
        let config = folder.json(&format!("{scheme}/config.json"));
        assert_eq!(
            config["quantization_config"]["config_groups"]["group_0"]["input_activations"],
            json!({"num_bits": 8, "type": kind, "strategy": "token", "symmetric": true, "dynamic": true})
        );
    }
    let said = folder.run("convert model groups --to=fp8 --group-size=128 --exclude=experts");
    assert!(said.contains("transformers takes it.\n  vLLM does not take it, since"), "{said}");
    folder.refuses("convert model none --to=fp8 --group-size=128", &["would have no loader"]);
}

#[test]
fn transformers_takes_no_llama_4_whose_experts_are_split_into_blocks_of_fp8() {
    let folder = Folder::with_model(json!({"model_type": "llama4_text"}), &[]);
    let experts = "model/model.safetensors:model.layers.0.feed_forward.experts";
    for (leaf, shape) in [("gate_up_proj", [2, 128, 256]), ("down_proj", [2, 128, 128])] {
        let values = vec![1.0; shape.iter().product()];
        folder.put_floats(&format!("{experts}.{leaf}"), &shape, &values);
    }
    let said = folder.run("convert model out --to=fp8-block");
    assert!(said.contains("transformers does not take it"), "{said}");
}

#[test]
fn a_model_that_transformers_would_misread_tells_it_to_stop() {
    let folder = with_layer(json!({"model_type": "qwen3_moe"}), &format!("{DENSE_LAYER} {EXPERT}"));
    let said = folder.run("convert model out --to=nvfp4 --include=experts --include=self_attn");
    assert!(
        said.contains("transformers does not take it") && said.contains("vLLM takes it"),
        "{said}"
    );
    assert!(folder.json("out/config.json").to_string().contains("transformers cannot run this"));
}

#[test]
fn a_tensor_that_the_model_or_its_loader_keeps_wide_stays_so() {
    const VALUES: [f32; 4] = [7.001, 7.004, 7.009, 7.013];
    let bias = in_layer("mlp.gate.e_score_correction_bias");
    let decay = in_layer("mixer.decay");
    let folder = with_layer(llama(), DENSE_LAYER);
    folder.put_floats(&format!("model/model.safetensors:{bias}"), &[4], &VALUES);
    folder.run("convert model narrow --to=bf16");
    folder.put_floats(&format!("narrow/model.safetensors:{decay}"), &[4], &VALUES);
    for scheme in ["mxfp8", "nvfp4", "bf16", "f16"] {
        let report = folder.report(&format!("narrow {scheme} --to={scheme}"));
        for name in [&bias, &decay] {
            assert_eq!(folder.floats(&format!("{scheme}/model.safetensors:{name}")), VALUES);
            assert!(report["left_alone"].to_string().contains(name), "{report}");
        }
    }
}

#[test]
fn the_report_calls_a_tensor_left_alone_only_if_its_bytes_are_the_same() {
    let folder = with_layer(llama(), DENSE_LAYER);
    folder.put_floats("model/model.safetensors:model.norm.weight", &[2], &[1.001, 2.0]);
    let report = folder.report("model out --to=mxfp4 --exclude=o_proj");
    assert_eq!(folder.get("out/model.safetensors:model.norm.weight").data_type, Bf16);
    let left_alone = report["left_alone"].as_array().unwrap();
    assert_eq!(left_alone.len(), 1, "{report}");
    let name = left_alone[0]["name"].as_str().unwrap();
    let [old, new] = ["model", "out"].map(|x| folder.get(&format!("{x}/model.safetensors:{name}")));
    assert!(old == new && new.data_type == F32);
}

#[test]
fn int4_picks_a_group_size_that_fits_and_most_of_a_model_is_never_skipped() {
    let modules = [
        ("model.layers.0.mlp.up_proj", [384, 192]),
        ("model.layers.0.self_attn.o_proj", [192, 192]),
        ("model.layers.0.mlp.down_proj", [192, 384]),
    ];
    let folder = Folder::with_model(llama(), &modules);
    let report = folder.report("model out --to=int4");
    assert_eq!((&report["group_size"], &report["quantized_share"]), (&json!(64), &json!(1.0)));
    let too_wide = "convert model wide --to=int4 --group-size=128";
    folder.refuses(too_wide, &["60% of its linear weights left alone", "--group-size=64"]);

    let folder = with_layer(json!({"model_type": "gpt_oss"}), "self_attn.o_proj");
    let experts = in_layer("mlp.experts.down_proj");
    folder.put_floats(
        &format!("model/model.safetensors:{experts}"),
        &[2, 128, 128],
        &[0.5; 1 << 15],
    );
    folder.refuses("convert model out --to=nvfp4", &["66% of its linear weights", &experts]);
    folder.run("convert model out --to=nvfp4 --exclude=experts");

    let folder = with_layer(json!({"model_type": "dbrx"}), "attn.out_proj");
    let stacked = format!("model/model.safetensors:{}", in_layer("ffn.experts.mlp.w1"));
    folder.put_floats(&stacked, &[256, 128], &[0.5; 1 << 15]);
    folder.refuses("convert model out --to=int8", &["66% of its linear weights"]);
}

#[test]
fn a_tower_is_left_alone_only_beside_a_language_model() {
    const TOWER: &str = "vision_tower.encoder.layers.0.mlp.fc1";
    const TEXT: &str = "language_model.layers.0.mlp.down_proj";
    let config = json!({"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"]});
    // The tower has most of the weights, and still does not count as skipped.
    let folder = Folder::with_model(config, &[(TOWER, [512, 128]), (TEXT, SQUARE)]);
    assert_eq!(folder.converted("--to=int8"), [format!("{TEXT}.weight")]);
    assert!(folder.run("convert model out --to=int8").contains("in a vision or audio tower"));
    assert!(is_ignored(&folder.json("out/config.json"), &format!("model.{TOWER}")));
    assert_eq!(folder.converted("--to=int8 --include=layers").len(), 2);

    let config = json!({"model_type": "siglip", "architectures": ["SiglipModel"]});
    let halves = ["vision_model.encoder.layers.0.mlp.fc1", "text_model.encoder.layers.0.mlp.fc1"];
    let folder = Folder::with_model(config, &halves.map(|module| (module, SQUARE)));
    assert_eq!(folder.converted("--to=int8").len(), 2);
}

#[test]
fn llm_compressors_usual_ignore_lists_work() {
    let folder = with_layer(llama(), "mlp.gate_proj mlp.up_proj mlp.down_proj");
    assert_eq!(folder.converted("--to=int8 --exclude=lm_head --exclude=re:.*mlp.gate$").len(), 3);
    let only_down = folder.converted("--to=int8 --exclude=re:.*(gate|up)_proj$");
    assert_eq!(only_down, weights("mlp.down_proj"));
    folder.refuses("convert model out --to=int8 --exclude=re:(", &["is no regular expression"]);
}

#[test]
fn the_configuration_claims_exactly_what_was_quantized() {
    const QUANTIZED: &str = "albert.encoder.albert_layer_groups.0.albert_layers.0.ffn";
    let left = ["albert.encoder.embedding_hidden_mapping_in", "electra.embeddings_project"];
    let modules = [QUANTIZED, left[0], left[1]].map(|module| (module, SQUARE));
    let folder = Folder::with_model(json!({"model_type": "albert"}), &modules);
    folder.run("convert model out --to=int8");
    let config = folder.json("out/config.json");
    // A loader may drop the model's prefix, and adds a pooler or a head that is in no file.
    for module in left.into_iter().chain([
        "pooler.dense",
        "classifier",
        "encoder.embedding_hidden_mapping_in",
    ]) {
        assert!(is_ignored(&config, module), "{module}");
    }
    assert!(!is_ignored(&config, QUANTIZED) && !is_ignored(&config, &QUANTIZED["albert.".len()..]));
}

#[test]
fn only_models_that_need_it_are_decoded_on_load() {
    let decodes = |config: Value| {
        let folder = with_layer(config, DENSE_LAYER);
        let said = folder.run("convert model out --to=int8");
        let decodes = folder.json("out/config.json")["quantization_config"]["dequantize"] == true;
        assert_eq!(said.contains("decodes it as it loads"), decodes, "{said}");
        decodes
    };
    assert!(!decodes(llama()));
    // sentence-transformers calls `forward` itself, and so passes the decoding hook by.
    assert!(decodes(json!({"model_type": "bert", "architectures": ["BertModel"]})));
    for model_type in ["nomic_bert", "whisper", "t5", "siglip", "dinov3_vit", "unheard_of"] {
        assert!(decodes(json!({"model_type": model_type})), "{model_type}");
    }
}

#[test]
fn a_model_beside_its_adapter_is_decoded_on_load() {
    let folder = with_layer(llama(), DENSE_LAYER);
    folder.write("model/adapter_config.json", "{}");
    assert_eq!(folder.report("model out --to=int4")["loaders"][0]["decodes_on_load"], true);
}

#[test]
fn what_transformers_would_cut_is_left_alone_and_what_it_cannot_load_is_refused() {
    let folder = with_layer(json!({"model_type": "nomic_bert"}), "attn.Wqkv mlp.fc11 mlp.fc12");
    assert_eq!(folder.converted("--to=int8"), weights("mlp.fc11 mlp.fc12"));
    let folder = with_layer(json!({"model_type": "dinov2"}), DENSE_LAYER);
    folder.refuses("convert model out --to=int8", &["transformers does not take it", "no loader"]);
}
