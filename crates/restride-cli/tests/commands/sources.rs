//! The kinds of folders and files that `convert` reads, and what it carries over from them.

use std::path::Path;

use restride::DataType::{E8m0, F8E4m3, F16, F32, F64, S8};
use serde_json::{Value, json};

use crate::folder::Folder;

const MODULE: &str = "model.layers.0.mlp.down_proj";
/// The code of 1.5 in e4m3.
const ONE_AND_A_HALF: u8 = 0x3c;

fn with_one_weight(config: Value) -> Folder {
    Folder::with_model(config, &[(MODULE, [32, 32])])
}

/// A model with one fp8 weight of 2x4, which has no scales yet.
fn with_fp8_codes(config: Value) -> Folder {
    let folder = Folder::with_model(config, &[]);
    let weight = format!("model/model.safetensors:{MODULE}.weight");
    folder.put(&weight, F8E4m3, &[2, 4], &[ONE_AND_A_HALF; 8]);
    folder
}

fn block_fp8() -> Value {
    json!({"quant_method": "fp8", "weight_block_size": [2, 2]})
}

fn file_names(folder: &Folder, subfolder: &str) -> Vec<String> {
    let paths = folder.contents(subfolder).into_keys();
    let files = paths.filter(|path| folder.path(subfolder).join(path).is_file());
    files.map(|path| path.display().to_string()).collect()
}

#[test]
fn codes_are_decoded_under_whatever_key_their_configuration_lies() {
    for key in ["llm_config", "text_config", "thinker_config"] {
        let folder = with_fp8_codes(json!({key: {"quantization_config": block_fp8()}}));
        let scales = format!("model/model.safetensors:{MODULE}.weight_scale_inv");
        folder.put_floats(&scales, &[1, 2], &[2.0, 4.0]);
        folder.run("convert model out --to=f32");
        let values = folder.floats(&format!("out/model.safetensors:{MODULE}.weight"));
        assert_eq!(values, [3.0, 3.0, 6.0, 6.0].repeat(2), "{key}");
        assert_eq!(folder.json("out/config.json")[key], json!({}));
    }
}

#[test]
fn codes_that_cannot_be_decoded_are_refused_and_their_scales_never_cast() {
    let folder = with_fp8_codes(json!({}));
    folder.put_floats(&format!("model/model.safetensors:{MODULE}.weight_scale"), &[], &[0.123]);
    folder.refuses("convert model out --to=bf16", &[MODULE, "is quantized"]);
    folder.write("model/hf_quant_config.json", r#"{"quantization": {"quant_algo": "W4A8_AWQ"}}"#);
    folder.refuses("convert model out --to=bf16", &["hf_quant_config.json", "W4A8_AWQ", MODULE]);
}

#[test]
fn block_scales_may_be_exponents_named_scale() {
    let folder = with_fp8_codes(json!({"quantization_config": block_fp8()}));
    folder.put(&format!("model/model.safetensors:{MODULE}.scale"), E8m0, &[1, 2], &[126, 130]);
    folder.run("convert model out --to=f32");
    let values = folder.floats(&format!("out/model.safetensors:{MODULE}.weight"));
    assert_eq!(values, [0.75, 0.75, 12.0, 12.0].repeat(2));
}

#[test]
fn each_groups_targets_decide_the_size_of_a_weights_groups() {
    let group = |target: &str, size: usize| json!({"targets": [target], "weights": {"num_bits": 8, "group_size": size}});
    let groups = json!({"group_0": group("Linear", 128), "group_1": group("re:.*down_proj", 96)});
    let quantization = json!({"quant_method": "compressed-tensors", "config_groups": groups});
    let folder = Folder::with_model(json!({"quantization_config": quantization}), &[]);
    folder.put(&format!("model/model.safetensors:{MODULE}.weight"), S8, &[1, 192], &[1; 192]);
    folder.put_floats(
        &format!("model/model.safetensors:{MODULE}.weight_scale"),
        &[1, 2],
        &[2.0, 3.0],
    );
    folder.run("convert model out --to=f32");
    let values = folder.floats(&format!("out/model.safetensors:{MODULE}.weight"));
    assert_eq!(values, [[2.0; 96], [3.0; 96]].concat());
}

#[test]
fn the_index_decides_which_file_has_each_tensor() {
    let folder = with_one_weight(json!({}));
    folder.put_floats("model/model_mtp.safetensors:mtp.norm.weight", &[1], &[2.0]);
    let files = json!({format!("{MODULE}.weight"): "model.safetensors", "mtp.norm.weight": "model_mtp.safetensors"});
    folder.write("model/model.safetensors.index.json", json!({"weight_map": files}).to_string());
    folder.run("convert model out --to=f32");
    assert_eq!(folder.floats("out/model_mtp.safetensors:mtp.norm.weight"), [2.0]);
    assert_eq!(folder.json("out/model.safetensors.index.json")["weight_map"], files);
}

#[test]
fn an_f64_that_no_narrower_type_holds_is_an_error() {
    let folder = Folder::with_model(json!({}), &[]);
    folder.put("model/model.safetensors:huge", F64, &[1], &1e39f64.to_le_bytes());
    for scheme in ["f16", "bf16", "f32"] {
        folder.refuses(&format!("convert model out --to={scheme}"), &["huge", "1e39", "too large"]);
    }
}

#[test]
fn decoding_keeps_a_models_own_scale_and_obeys_the_patterns() {
    const OTHER: &str = "model.layers.1.mlp.down_proj";
    const OWN: &str = "model.layers.0.self_attn.q_scale";
    let folder = Folder::with_model(json!({}), &[(MODULE, [32, 32]), (OTHER, [32, 32])]);
    folder.put_floats(&format!("model/model.safetensors:{OWN}"), &[1], &[0.25]);
    folder.run("convert model int8 --to=int8");
    folder.run("convert int8 back --to=f32");
    assert_eq!(folder.floats(&format!("back/model.safetensors:{OWN}")), [0.25]);

    folder.run("convert int8 half --to=f32 --exclude=layers.1");
    let weight = |model: &str, module: &str| {
        folder.get(&format!("{model}/model.safetensors:{module}.weight"))
    };
    assert_eq!((weight("half", MODULE).data_type, weight("half", OTHER).data_type), (F32, S8));
    // What stayed quantized is still described, so that it can be decoded later.
    folder.run("convert half whole --to=f32");
    assert!([MODULE, OTHER].iter().all(|module| weight("whole", module) == weight("back", module)));
}

#[test]
fn a_pointer_and_a_misleading_output_name_their_cause() {
    let folder = with_one_weight(json!({}));
    folder.refuses("convert model x.onnx --to=f16", &["ends in .onnx"]);
    folder.write(
        "model/model.safetensors",
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    );
    folder.refuses("convert model out --to=f16", &["Git LFS pointer", "git lfs pull"]);
}

#[test]
fn only_what_a_loader_or_a_card_needs_is_carried_over() {
    let folder = with_one_weight(json!({"auto_map": {"AutoModel": "custom.Model"}}));
    let needed =
        ["LICENSE", "README.md", "custom.py", "figures/chart.png", "helper.py", "tokenizer.json"];
    let private =
        [".env", ".restride1a2b", "checkpoint-500/config.json", "train.py", "wandb/run.json"];
    needed.iter().chain(&private).for_each(|name| folder.write(&format!("model/{name}"), "{}"));
    folder.write("model/README.md", "![A chart](figures/chart.png)");
    folder.write("model/custom.py", "from .helper import layer");
    let report = folder.report("model out --to=f16");
    let mut expected = [&needed[..], &["config.json", "model.safetensors"]].concat();
    expected.sort();
    assert_eq!(file_names(&folder, "out"), expected);
    let skipped = json!([".env", ".restride1a2b", "checkpoint-500/", "train.py", "wandb/"]);
    assert_eq!(report["skipped_files"], skipped);
}

#[test]
fn what_training_leaves_and_secrets_stay_behind_even_if_a_file_names_them() {
    let folder = with_one_weight(json!({}));
    let private = "README.md~ aws_config.json backup/config.json best_model.pt credentials.json \
        epoch_3.pt hf_token.txt optim.pt step_500/adapter_config.json train.bin train.jsonl \
        training_config.json val.bin";
    private.split(' ').for_each(|name| folder.write(&format!("model/{name}"), "{}"));
    folder.write("model/handler.py", r#"open("hf_token.txt"); open("credentials.json")"#);
    folder.write("model/another.safetensors", folder.read("model/model.safetensors"));
    let report = folder.report("model out --to=int8");
    assert_eq!(report["carried_files"], json!(["handler.py"]));
    assert_eq!(file_names(&folder, "out"), ["config.json", "handler.py", "model.safetensors"]);
}

#[test]
fn what_code_a_card_and_a_processor_name_is_carried_over() {
    let folder = with_one_weight(json!({}));
    let needed = "aa.py alphabet.json assets/filters.npz bb.py cc.py language_model/5gram.arpa \
        sub/ops.py voices/anna.npy wide.png";
    needed.split(' ').for_each(|name| folder.write(&format!("model/{name}"), "{}"));
    let code = r#"from .sub.ops import f
from . import aa, bb
from . import (
    cc,
)
filters = os.path.join(here, "assets", "filters.npz")"#;
    folder.write("model/modeling_own.py", code);
    folder.write("model/speaker_embeddings_path.json", r#"{"anna": "voices/anna.npy"}"#);
    folder.write("model/README.md", "![](wide.png?raw=true) ![](absent.png)");
    folder.write("model/absent.png", "version https://git-lfs.github.com/spec/v1\n");
    assert_eq!(folder.report("model out --to=f16")["skipped_files"], json!(["absent.png"]));
}

#[test]
fn a_sentence_transformer_may_have_all_of_its_modules_in_subfolders() {
    let folder = Folder::new();
    folder.write("model/modules.json", r#"[{"path": "0_Router"}]"#);
    folder.write("model/0_Router/router_config.json", "{}");
    for module in ["0_Router/query_0_Transformer", "1_Dense"] {
        folder.write(&format!("model/{module}/config.json"), "{}");
        folder.put_floats(
            &format!("model/{module}/model.safetensors:linear.weight"),
            &[1, 1],
            &[1.0],
        );
    }
    folder.refuses("convert model out --to=int8", &["has its models in subfolders"]);
    assert_eq!(folder.converted("--to=f16").len(), 2);
    folder.run("convert model out --to=f16");
    assert_eq!(file_names(&folder, "out"), file_names(&folder, "model"));
}

#[test]
fn a_plain_type_reaches_unscaled_fp8_and_a_model_of_mostly_convolutions() {
    let folder = Folder::new();
    folder.put("fp8.safetensors:w.weight", F8E4m3, &[2], &[ONE_AND_A_HALF; 2]);
    folder.run("convert fp8.safetensors wide.safetensors --to=f32");
    assert_eq!(folder.floats("wide.safetensors"), [1.5; 2]);

    folder.put(&format!("mixed.safetensors:{MODULE}.weight"), F16, &[1, 1], &[0; 2]);
    folder.put_floats("mixed.safetensors:conv.weight", &[2, 2, 2], &[1.0; 8]);
    folder.run("convert mixed.safetensors half.safetensors --to=f16");
    assert_eq!(folder.get("half.safetensors:conv.weight").data_type, F16);
}

#[test]
fn weights_without_another_copy_are_carried_over_and_copies_stay_behind() {
    let folder = with_one_weight(json!({}));
    folder.write("model/modules.json", r#"[{"path": ""}, {"path": "2_Dense"}]"#);
    let only_ones = ["2_Dense/config.json", "2_Dense/pytorch_model.bin", "adapter_config.json"];
    let copies = ["consolidated.00.pth", "original/consolidated.00.pth", "pytorch_model.bin"];
    only_ones.iter().chain(&copies).for_each(|name| folder.write(&format!("model/{name}"), "{}"));
    folder.put_floats("model/adapter_model.safetensors:lora_A.weight", &[1, 2], &[1.0, 2.0]);
    folder.run("convert model out --to=f16");
    let carried = folder.contents("out");
    assert!(only_ones.iter().all(|name| carried.contains_key(Path::new(name))));
    assert!(!copies.iter().any(|name| carried.contains_key(Path::new(name))));
    assert_eq!(folder.floats("out/adapter_model.safetensors:lora_A.weight"), [1.0, 2.0]);
}

#[test]
fn other_libraries_models_convert_to_the_plain_types_and_refuse_the_rest() {
    struct Kind {
        configurations: &'static [(&'static str, &'static str)],
        weights: &'static str,
        /// Why it cannot be quantized.
        cause: &'static str,
    }
    const UNET: &str = r#"{"_class_name": "UNet2DModel", "_diffusers_version": "0.44.0"}"#;
    let kinds = [
        Kind {
            configurations: &[("model_index.json", r#"{"unet": []}"#), ("unet/config.json", UNET)],
            weights: "unet/diffusion_pytorch_model.safetensors",
            cause: "diffusers does not load int8",
        },
        Kind {
            configurations: &[("config.json", UNET)],
            weights: "diffusion_pytorch_model.safetensors",
            cause: "diffusers does not load int8",
        },
        Kind {
            configurations: &[("adapter_config.json", "{}")],
            weights: "adapter_model.safetensors",
            cause: "PEFT does not load int8",
        },
        Kind {
            configurations: &[("config.json", r#"{"architecture": "vit_small"}"#)],
            weights: "model.safetensors",
            cause: "timm does not load int8",
        },
    ];
    for Kind { configurations, weights, cause } in kinds {
        let folder = Folder::new();
        configurations.iter().for_each(|(name, text)| folder.write(&format!("model/{name}"), text));
        folder.put_floats(&format!("model/{weights}:{MODULE}.weight"), &[1, 2], &[1.0, 2.0]);
        folder.refuses("convert model out --to=int8", &[cause]);
        folder.run("convert model out --to=f16");
        assert_eq!(file_names(&folder, "out"), file_names(&folder, "model"));
        assert_eq!(folder.get(&format!("out/{weights}")).data_type, F16);
    }
}

#[test]
fn a_variant_and_a_lone_file_convert() {
    let folder = with_one_weight(json!({}));
    folder.run("convert model/model.safetensors lone.safetensors --to=f16");
    assert_eq!(folder.get("lone.safetensors").data_type, F16);
    folder.refuses("convert lone.safetensors out --to=int8", &["config.json", "need to load int8"]);

    std::fs::remove_file(folder.path("model/model.safetensors")).unwrap();
    folder.write("model/model.fp16.safetensors", folder.read("lone.safetensors"));
    folder.run("convert model out --to=f32");
    assert_eq!(folder.get("out/model.safetensors").data_type, F32);
}
