//! Sources that other tools have quantized. `cargo xtask checkpoints sources` has those tools' own code
//! pack and decode them too.

use restride::DataType::{F8E4m3, F32, S32, U8};
use serde_json::{Value, json};

use crate::folder::Folder;

const MODULE: &str = "model.layers.0.mlp.down_proj";
const OUTPUTS: usize = 16;
const INPUTS: usize = 64;
const GROUP_SIZE: usize = 32;
const GROUPS: usize = INPUTS / GROUP_SIZE;

fn part(model: &str, leaf: &str) -> String {
    format!("{model}/model.safetensors:{MODULE}.{leaf}")
}

fn code(output: usize, input: usize) -> u32 {
    (3 * output + 7 * input + input / 16) as u32 % 16
}

fn zero_point(output: usize, group: usize) -> u32 {
    (output + 5 * group) as u32 % 16
}

fn scale(output: usize, group: usize) -> f32 {
    (1 + output + OUTPUTS * group) as f32 / 64.0
}

/// A matrix in row-major order.
fn table<T>(rows: usize, columns: usize, element: impl Fn(usize, usize) -> T) -> Vec<T> {
    (0..rows * columns).map(|at| element(at / columns, at % columns)).collect()
}

/// The weight, if each input is in this group.
fn values(group_of: impl Fn(usize) -> usize) -> Vec<f32> {
    table(OUTPUTS, INPUTS, |output, input| {
        let group = group_of(input);
        (code(output, input) as f32 - zero_point(output, group) as f32) * scale(output, group)
    })
}

/// A word with eight nibbles, of which the lowest comes first.
fn word(nibble: impl Fn(usize) -> u32) -> u32 {
    (0..8).map(|at| (nibble(at) % 16) << (4 * at)).sum()
}

fn put_words(folder: &Folder, leaf: &str, shape: &[usize], words: Vec<u32>) {
    let bytes = Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes));
    folder.put(&part("model", leaf), S32, shape, &bytes);
}

/// A model that has only the scales of its weight so far.
fn with_scales(settings: Value) -> Folder {
    let folder = Folder::with_model(json!({"quantization_config": settings}), &[]);
    let scales = table(GROUPS, OUTPUTS, |group, output| scale(output, group));
    folder.put_floats(&part("model", "scales"), &[GROUPS, OUTPUTS], &scales);
    folder
}

fn awq() -> Folder {
    const ORDER: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
    let folder = with_scales(json!({"quant_method": "awq", "bits": 4, "group_size": GROUP_SIZE}));
    for (leaf, rows, nibble) in
        [("qweight", INPUTS, code as fn(_, _) -> _), ("qzeros", GROUPS, zero_point)]
    {
        let words = table(rows, OUTPUTS / 8, |row, x| word(|at| nibble(8 * x + ORDER[at], row)));
        put_words(&folder, leaf, &[rows, OUTPUTS / 8], words);
    }
    folder
}

fn gptq(format: &str) -> Folder {
    let folder = with_scales(
        json!({"quant_method": "gptq", "bits": 4, "group_size": GROUP_SIZE, "checkpoint_format": format}),
    );
    let codes = table(INPUTS / 8, OUTPUTS, |x, output| word(|at| code(output, 8 * x + at)));
    put_words(&folder, "qweight", &[INPUTS / 8, OUTPUTS], codes);
    let change = if format == "gptq" { 15 } else { 0 };
    let zero_points =
        table(GROUPS, OUTPUTS / 8, |group, x| word(|at| zero_point(8 * x + at, group) + change));
    put_words(&folder, "qzeros", &[GROUPS, OUTPUTS / 8], zero_points);
    folder
}

#[track_caller]
fn decoded(folder: &Folder, model: &str) -> Vec<f32> {
    folder.run(&format!("convert {model} decoded --to=f32 --force"));
    folder.floats(&part("decoded", "weight"))
}

#[test]
fn awq_and_both_formats_of_gptq_decode_and_are_repacked_with_no_loss() {
    let meant = values(|input| input / GROUP_SIZE);
    for folder in [awq(), gptq("gptq"), gptq("gptq_v2")] {
        assert_eq!(decoded(&folder, "model"), meant);
        let report = folder.report("model repacked --to=int4-asym");
        assert_eq!(report["converted"][0]["repacked"], true, "{report}");
        assert_eq!(decoded(&folder, "repacked"), meant);

        let report = folder.report("model rounded --to=int4");
        assert_eq!(report["converted"][0]["rounded_twice"], true, "{report}");
    }
}

#[test]
fn gptqmodels_zero_points_of_0_have_borrowed_from_their_neighbours() {
    let folder = gptq("gptq");
    folder.write("model/quantize_config.json", r#"{"meta": {"quantizer": ["gptqmodel:2.2.0"]}}"#);
    let stored = |group, x| word(|at| zero_point(8 * x + at, group)).wrapping_sub(0x1111_1111);
    put_words(&folder, "qzeros", &[GROUPS, OUTPUTS / 8], table(GROUPS, OUTPUTS / 8, stored));
    assert_eq!(decoded(&folder, "model"), values(|input| input / GROUP_SIZE));
}

#[test]
fn only_gptq_reads_gptqs_own_file() {
    let (awq, gptq) = (awq(), gptq("gptq"));
    for folder in [&awq, &gptq] {
        folder.write("model/quantize_config.json", "{");
    }
    assert_eq!(decoded(&awq, "model"), values(|input| input / GROUP_SIZE));
    gptq.refuses("convert model out --to=f32", &["quantize_config.json"]);
}

#[test]
fn gptqs_format_is_not_guessed() {
    let folder = gptq("gptq_v2");
    folder.write("model/quantize_config.json", r#"{"format": "gptq"}"#);
    folder.refuses("convert model out --to=f32", &["both the GPTQ formats", MODULE]);

    let settings =
        json!({"quant_method": "gptq", "bits": 4, "group_size": GROUP_SIZE, "sym": true});
    folder.write("model/config.json", json!({"quantization_config": settings}).to_string());
    folder.write("model/quantize_config.json", r#"{"format": "gptq_v2"}"#);
    assert_eq!(decoded(&folder, "model"), values(|input| input / GROUP_SIZE));
    put_words(&folder, "qzeros", &[GROUPS, OUTPUTS / 8], vec![0x7777_7777; GROUPS * OUTPUTS / 8]);
    folder.refuses("convert model out --to=f32", &[&part("model", "qzeros"), "checkpoint_format"]);
}

#[test]
fn symmetric_codes_of_8_bits_are_repacked_as_int8() {
    let settings = json!({"quant_method": "gptq", "bits": 8, "group_size": -1, "sym": true});
    let folder = Folder::with_model(json!({"quantization_config": settings}), &[]);
    folder.put_floats(&part("model", "scales"), &[1, 4], &[0.5; 4]);
    put_words(&folder, "qzeros", &[1, 1], vec![0x7f7f_7f7f]);
    put_words(&folder, "qweight", &[1, 4], vec![0xff81_7f00; 4]);
    assert_eq!(folder.report("model out --to=int8")["converted"][0]["repacked"], true);
    assert_eq!(decoded(&folder, "out"), [-64.0, -0.5, 0.5, 63.5].repeat(4));
}

#[test]
fn compressed_tensors_must_have_the_tensors_that_their_settings_imply() {
    let folder = Folder::with_model(json!({}), &[(MODULE, [OUTPUTS, INPUTS])]);
    folder.run("convert model int4 --to=int4 --group-size=32");
    let saved = folder.json("int4/config.json");
    for (key, value, cause) in [
        ("symmetric", json!(false), "has no weight_zero_point"),
        ("actorder", json!("group"), "has no weight_g_idx"),
        ("type", json!("float"), "packed floats"),
        ("type", json!("lut"), "the type \"lut\""),
    ] {
        let mut config = saved.clone();
        config["quantization_config"]["config_groups"]["group_0"]["weights"][key] = value;
        folder.write("int4/config.json", config.to_string());
        folder.refuses("convert int4 out --to=f32", &[MODULE, cause]);
    }
    let mut config = saved.clone();
    config["quantization_config"]["format"] = "marlin-24".into();
    folder.write("int4/config.json", config.to_string());
    folder.refuses("convert int4 out --to=f32", &[MODULE, "marlin-24"]);

    folder.write("int4/config.json", saved.to_string());
    folder.put(&part("int4", "weight_zero_point"), S32, &[1, 4], &[0; 16]);
    folder.refuses("convert int4 out --to=f32", &["weight_zero_point", "[1, 4]"]);
    folder.put_floats(&part("int4", "weight_scale"), &[OUTPUTS, 1], &[1.0; OUTPUTS]);
    folder.refuses("convert int4 out --to=f32", &["weight_scale", "the config's scales"]);
}

#[test]
fn modelopts_merged_experts_decode_and_keep_their_codes() {
    const EXPERTS: &str = "model.safetensors:model.layers.0.feed_forward.experts";
    let folder = Folder::with_model(json!({"model_type": "llama4_text"}), &[]);
    folder.write("model/hf_quant_config.json", r#"{"quantization": {"quant_algo": "NVFP4"}}"#);
    let mut meant = Vec::new();
    for (leaf, outputs) in [("gate_up_proj", 32), ("down_proj", 16)] {
        let name = format!("model/{EXPERTS}.{leaf}");
        // The codes of each two inputs are 0.5 and -6. Each output has a power of two for its scale.
        folder.put(&name, U8, &[2, 8, outputs], &vec![0xf1; 16 * outputs]);
        let exponent = |expert: usize, output: usize| (expert + output) % 5;
        let scales = table(2, outputs, |expert, output| 0x38 + 8 * exponent(expert, output) as u8);
        folder.put(&format!("{name}_weight_scale"), F8E4m3, &[2, 1, outputs], &scales);
        folder.put_floats(&format!("{name}_weight_scale_2"), &[], &[0.25]);
        let value =
            |row: usize, output| [0.125, -1.5][row % 2] * (1 << exponent(row / 16, output)) as f32;
        meant.push((leaf, table(2 * 16, outputs, value)));
    }
    assert_eq!(folder.report("model out --to=nvfp4")["converted"][0]["repacked"], true);
    for model in ["model", "out"] {
        folder.run(&format!("convert {model} decoded --to=f32 --force"));
        for (leaf, values) in &meant {
            assert_eq!(folder.floats(&format!("decoded/{EXPERTS}.{leaf}")), *values, "{model}");
        }
    }
}

#[test]
fn reordered_groups_decode_and_are_rounded_again() {
    let folder = gptq("gptq");
    put_words(&folder, "g_idx", &[INPUTS], (0..INPUTS as u32).map(|at| at % 2).collect());
    assert_eq!(decoded(&folder, "model"), values(|input| input % 2));
    let said = folder.run("convert model out --to=int4-asym");
    assert!(said.contains("Rounded twice") && !said.contains("Repacked"), "{said}");
}

#[test]
fn parts_that_disagree_and_unknown_variants_are_errors_that_name_the_tensor() {
    let refused =
        |folder: &Folder, words: &[&str]| folder.refuses("convert model out --to=f32", words);
    for group in [2, u32::MAX] {
        let folder = gptq("gptq");
        put_words(&folder, "g_idx", &[INPUTS], vec![group; INPUTS]);
        refused(&folder, &[&part("model", "g_idx"), "but there are 2 groups"]);
    }
    for folder in [awq(), gptq("gptq")] {
        folder.put_floats(&part("model", "scales"), &[OUTPUTS, GROUPS], &[1.0; OUTPUTS * GROUPS]);
        refused(&folder, &[&part("model", "scales"), "[2, 16]"]);
    }
    refused(&gptq("marlin"), &["the GPTQ format \"marlin\"", MODULE]);
    let folder = awq();
    let settings = json!({"quant_method": "awq", "group_size": GROUP_SIZE, "version": "gemv"});
    folder.write("model/config.json", json!({"quantization_config": settings}).to_string());
    refused(&folder, &["the AWQ version \"gemv\"", MODULE]);
}

#[test]
fn modelopts_nvfp4_decodes_and_keeps_its_codes() {
    let folder = Folder::with_model(json!({}), &[]);
    folder.write("model/hf_quant_config.json", r#"{"quantization": {"quant_algo": "NVFP4"}}"#);
    // The codes are 0.5 and -6, and the scales 1.5 and 2.
    folder.put(&part("model", "weight"), U8, &[1, 16], &[0xf1; 16]);
    folder.put(&part("model", "weight_scale"), F8E4m3, &[1, 2], &[0x3c, 0x40]);
    folder.put_floats(&part("model", "weight_scale_2"), &[], &[0.25]);
    folder.put_floats(&part("model", "input_scale"), &[], &[9.0]);
    let meant = [[0.1875, -2.25].repeat(8), [0.25, -3.0].repeat(8)].concat();
    assert_eq!(decoded(&folder, "model"), meant);

    let report = folder.report("model out --to=nvfp4");
    assert_eq!(report["dropped_tensors"], json!([format!("{MODULE}.input_scale")]));
    assert_eq!(folder.get(&part("out", "weight_packed")).bytes, [0xf1; 16]);
    assert_eq!(decoded(&folder, "out"), meant);
    assert!(!folder.path("out/hf_quant_config.json").exists());

    folder.put_floats(&part("model", "pre_quant_scale"), &[32], &[2.0; 32]);
    folder.refuses("convert model other --to=f32", &["pre_quant_scale", "scales the inputs"]);
}

#[test]
fn gpt_oss_gets_its_own_format_and_comes_back() {
    const EXPERTS: &str = "model.safetensors:model.layers.0.mlp.experts.down_proj";
    let folder = Folder::with_model(json!({"model_type": "gpt_oss"}), &[]);
    // Each output has a power of two of its own, times numbers that e2m1 holds.
    let weights =
        table(2 * 32, 3, |input, output| [6.0, -0.5, 1.5][input % 3] * (1 << output) as f32);
    folder.put_floats(&format!("model/{EXPERTS}"), &[2, 32, 3], &weights);
    folder.run("convert model out --to=mxfp4");
    assert_eq!(folder.json("out/config.json")["quantization_config"]["quant_method"], "mxfp4");
    assert_eq!(folder.get(&format!("out/{EXPERTS}_blocks")).shape, [2, 3, 1, 16]);
    assert_eq!(folder.get(&format!("out/{EXPERTS}_scales")).bytes, [127, 128, 129].repeat(2));
    folder.run("convert out back --to=f32");
    assert_eq!(folder.get(&format!("back/{EXPERTS}")).data_type, F32);
    assert_eq!(folder.floats(&format!("back/{EXPERTS}")), weights);
}
