//! How `convert` chooses scales and schemes: searches, importance matrices, mixes and experts.

use restride::DataType::{S8, S32};
use serde_json::{Value, json};

use crate::folder::{Folder, varied};

const DOWN: &str = "model.layers.0.mlp.down_proj";
const GATE: &str = "model.layers.0.mlp.gate_proj";
const UP: &str = "model.layers.0.mlp.up_proj";
const COLUMNS: usize = 64;

fn llama() -> Folder {
    let config = json!({"model_type": "llama", "architectures": ["LlamaForCausalLM"]});
    Folder::with_model(config, &[DOWN, GATE, UP].map(|module| (module, [16, COLUMNS])))
}

fn first_error(report: &Value) -> f64 {
    report["converted"][0]["relative_error"].as_f64().unwrap()
}

#[test]
fn the_search_is_the_default_and_every_engine_writes_the_same_files() {
    let folder = llama();
    for scheme in ["int4", "int4-asym", "nvfp4"] {
        let plain = folder.report(&format!("model plain --to={scheme} --no-search --force"));
        let searched = folder.report(&format!("model cpu --to={scheme} --force"));
        assert!(first_error(&searched) < 0.97 * first_error(&plain), "{searched} {plain}");
        folder.run(&format!("convert model interp --to={scheme} --force --engine=interp"));
        assert!(folder.contents("cpu") == folder.contents("interp"), "{scheme}");
    }
}

/// An importance matrix with one weight, in the format of `.dat` files.
fn old_matrix(name: &str, sums: &[f32]) -> Vec<u8> {
    let mut bytes = [1, name.len() as u32].map(u32::to_le_bytes).concat();
    bytes.extend(name.as_bytes());
    bytes.extend([3, sums.len() as u32].map(u32::to_le_bytes).concat());
    bytes.extend(sums.iter().flat_map(|sum| sum.to_le_bytes()));
    bytes
}

/// The same in a GGUF file.
fn new_matrix(name: &str, sums: &[f32]) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let mut bytes = [&b"GGUF"[..], &3u32.to_le_bytes(), &1u64.to_le_bytes().repeat(2)].concat();
    bytes.extend([text("general.type"), 8u32.to_le_bytes().into(), text("imatrix")].concat());
    bytes.extend(text(&format!("{name}.in_sum2")));
    bytes.extend([&1u32.to_le_bytes()[..], &(sums.len() as u64).to_le_bytes(), &[0; 12]].concat());
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    bytes.extend(sums.iter().flat_map(|sum| sum.to_le_bytes()));
    bytes
}

#[test]
fn an_importance_matrix_in_either_format_spares_the_columns_that_matter() {
    const MATTERS: usize = 9;
    let folder = llama();
    let sums = Vec::from_iter((0..COLUMNS).map(|at| if at == MATTERS { 1e6 } else { 1.0 }));
    folder.write("matrix.dat", old_matrix("blk.0.ffn_down.weight", &sums));
    folder.write("matrix.gguf", new_matrix("blk.0.ffn_down.weight", &sums));
    let error_there = |name: &str, options: &str| {
        folder.run(&format!("convert model {name} --to=int4-asym {options}"));
        folder.run(&format!("convert {name} back --to=f32 --force"));
        let [old, new] = ["model", "back"]
            .map(|model| folder.floats(&format!("{model}/model.safetensors:{DOWN}.weight")));
        let pairs = old.iter().zip(&new).skip(MATTERS).step_by(COLUMNS);
        pairs.map(|(old, new)| (old - new).powi(2)).sum::<f32>()
    };
    assert!(error_there("new", "--imatrix=matrix.gguf") < 0.5 * error_there("none", ""));
    error_there("old", "--imatrix=matrix.dat");
    assert!(folder.contents("old") == folder.contents("new"));
}

#[test]
fn a_matrix_of_another_model_or_a_damaged_one_is_refused() {
    const NAME: &str = "blk.0.ffn_down.weight";
    let folder = llama();
    for matrix in [old_matrix, new_matrix] {
        let whole = matrix(NAME, &[1.0; COLUMNS]);
        for (bytes, words) in [
            (matrix(NAME, &[1.0; 96]), &["has 96 numbers for", DOWN][..]),
            (matrix("blk.7.ffn_down.weight", &[1.0; COLUMNS]), &["blk.7", "no such layer"]),
            (
                matrix("blk.0.ssm_in.weight", &[1.0; COLUMNS]),
                &["has no blk.0.ffn_down.weight", DOWN],
            ),
            (matrix(NAME, &[f32::NAN; COLUMNS]), &["has NaN for", NAME]),
            (whole[..whole.len() - 1].to_vec(), &["make or download it again"]),
        ] {
            folder.write("matrix", bytes);
            folder.refuses("convert model out --to=nvfp4 --imatrix=matrix", words);
        }
    }
    folder.refuses("convert model out --to=int8 --imatrix=matrix", &["int8 has none"]);
    folder.refuses("convert model out --to=int4 --imatrix=matrix --no-search", &["turned off"]);
}

#[test]
fn a_mix_gives_a_fused_layer_another_scheme_as_a_whole() {
    let folder = llama();
    let report = folder.report("model out --to=int4 --mix=up_proj=int8");
    let schemes = Vec::from_iter((0..3).map(|at| report["converted"][at]["to"].as_str().unwrap()));
    assert_eq!(schemes, ["int4", "int8", "int8"]);
    assert_eq!(folder.get(&format!("out/model.safetensors:{DOWN}.weight_packed")).data_type, S32);
    assert_eq!(folder.get(&format!("out/model.safetensors:{GATE}.weight")).data_type, S8);
    folder.run("convert out back --to=f32");
    for (module, bound) in [(DOWN, 0.15), (UP, 0.01)] {
        let [old, new] = ["model", "back"]
            .map(|model| folder.floats(&format!("{model}/model.safetensors:{module}.weight")));
        assert!(old.iter().zip(new).all(|(old, new)| (old - new).abs() < bound), "{module}");
    }
    folder.refuses("convert model x --to=int4 --mix=up_proj", &["down_proj=int8"]);
    folder.refuses("convert model x --to=int4 --mix=up_proj=fp8-block", &["no loader takes both"]);
    folder.refuses("convert model x --to=int4 --mix=side_proj=int8", &["matches no tensor"]);
    folder.refuses(
        "convert model x --to=int4 --exclude=down_proj --mix=down_proj=int8",
        &["left alone"],
    );
}

#[test]
fn experts_in_one_tensor_get_a_weight_each_in_their_architectures_order() {
    const SIDE: usize = 32;
    struct Architecture {
        model_type: &'static str,
        merged_shape: [usize; 3],
        /// The up layer of the second expert, and where its elements are in the merged tensor.
        up: &'static str,
        position: fn(usize, usize) -> usize,
    }
    let by_outputs = |row, column| (3 * SIDE + row) * SIDE + column;
    let architectures = [
        Architecture {
            model_type: "mixtral",
            merged_shape: [2, 2 * SIDE, SIDE],
            up: "block_sparse_moe.experts.1.w3",
            position: by_outputs,
        },
        Architecture {
            model_type: "qwen3_moe",
            merged_shape: [2, 2 * SIDE, SIDE],
            up: "mlp.experts.1.up_proj",
            position: by_outputs,
        },
        Architecture {
            model_type: "llama4_text",
            merged_shape: [2, SIDE, 2 * SIDE],
            up: "mlp.experts.1.up_proj",
            position: |row, column| (SIDE + column) * 2 * SIDE + SIDE + row,
        },
    ];
    for Architecture { model_type, merged_shape, up, position } in architectures {
        let folder = Folder::with_model(json!({"model_type": model_type}), &[]);
        let (merged, experts) =
            (varied(&merged_shape), "model/model.safetensors:model.layers.0.mlp.experts");
        folder.put_floats(&format!("{experts}.gate_up_proj"), &merged_shape, &merged);
        folder.put_floats(
            &format!("{experts}.down_proj"),
            &[2, SIDE, SIDE],
            &varied(&[2, SIDE, SIDE]),
        );
        folder.run("convert model out --to=int8");
        let weight = format!("out/model.safetensors:model.layers.0.{up}.weight");
        let scales = folder.floats(&format!("{weight}_scale"));
        for (at, &code) in folder.get(&weight).bytes.iter().enumerate() {
            let value = f32::from(code.cast_signed()) * scales[at / SIDE];
            assert!((value - merged[position(at / SIDE, at % SIDE)]).abs() < 0.01, "{model_type}");
        }
    }
}
