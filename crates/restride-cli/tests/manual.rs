//! Runs each command that the README, the manual and the help show.
#![cfg(unix)]

mod program;

use std::fs;
use std::path::Path;
use std::process::Command;

use restride::DataType::F32;
use restride_formats::Location;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The files that the examples name.
fn furnish(folder: &Path) {
    let put = |name: &str, shape: &[usize]| {
        let values = (1..=shape.iter().product()).flat_map(|at: usize| (at as f32).to_le_bytes());
        Location::new(folder.join(name)).write(F32, shape, &Vec::from_iter(values)).unwrap();
    };
    std::os::unix::fs::symlink(format!("{ROOT}/docs"), folder.join("docs")).unwrap();
    fs::copy(folder.join("docs/samples/image.npy"), folder.join("image.npy")).unwrap();
    put("w.safetensors:weight", &[2, 256]);
    put("scales.npy", &[2, 2]);
    put("qkv.npy", &[2, 6144]);
    let config = r#"{"model_type": "llama", "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1,
                     "num_attention_heads": 1, "tie_word_embeddings": true}"#;
    let tokenizer = r#"{"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0}}}"#;
    for model in ["model", "SmolLM2-135M-Instruct"] {
        fs::create_dir(folder.join(model)).unwrap();
        fs::write(folder.join(model).join("config.json"), config).unwrap();
        fs::write(folder.join(model).join("tokenizer.json"), tokenizer).unwrap();
        let put = |module: &str, shape: &[usize]| {
            put(&format!("{model}/model.safetensors:model.{module}.weight"), shape)
        };
        put("embed_tokens", &[1, 128]);
        for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
            put(norm, &[128]);
        }
        for layer in [
            "self_attn.q",
            "self_attn.k",
            "self_attn.v",
            "self_attn.o",
            "mlp.gate",
            "mlp.up",
            "mlp.down",
        ] {
            put(&format!("layers.0.{layer}_proj"), &[128, 128]);
        }
    }
    // An importance matrix in the old format, with one weight of 128 columns.
    let name = b"blk.0.attn_q.weight";
    let [one, len, columns] = [1, name.len() as u32, 128].map(u32::to_le_bytes);
    fs::write(
        folder.join("imatrix.gguf"),
        [&one[..], &len, name, &one, &columns, &[0; 512]].concat(),
    )
    .unwrap();
}

/// Runs the lines that call restride, in order, and counts them.
fn run_all<'a>(lines: impl Iterator<Item = &'a str>) -> usize {
    let folder = tempfile::tempdir().unwrap();
    furnish(folder.path());
    let starts = ["restride ", "cargo run --release -- "];
    let calls = lines.filter_map(|x| starts.iter().find_map(|start| x.trim().strip_prefix(start)));
    let run = |words: &&str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("\"$0\" {words}")])
            .arg(program::restride())
            .current_dir(folder.path());
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    };
    // The doctor would try all of this machine's drivers, and has tests of its own.
    calls.filter(|words| !words.starts_with("doctor")).inspect(run).count()
}

fn printed(words: &[&str]) -> String {
    String::from_utf8(Command::new(program::restride()).args(words).output().unwrap().stdout)
        .unwrap()
}

#[test]
fn the_manuals_commands_run() {
    let pages = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages.chain([Path::new(ROOT).join("README.md")]).filter(|page| page.is_file());
    let counts = pages.map(|page| {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        run_all(blocks.flat_map(str::lines))
    });
    assert!(counts.sum::<usize>() >= 6);
}

#[test]
fn the_architecture_page_shows_what_explain_prints() {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let example = page.split_once("## One problem").unwrap().1;
    let mut output = String::new();
    for words in example.lines().filter_map(|line| line.strip_prefix("restride ")) {
        let ran = Command::new(program::restride()).args(words.split(' ')).output().unwrap();
        output += &String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    }
    let blocks = example.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next());
    let shown = Vec::from_iter(blocks.flat_map(str::lines));
    assert!(shown.len() > 20);
    for line in shown {
        assert!(output.lines().any(|printed| printed == line), "{line} is not in\n{output}");
    }
}

#[test]
fn the_helps_examples_run() {
    let main = printed(&["--help"]);
    let listed = main.split_once("Commands:\n").unwrap().1.lines();
    let commands = listed.map_while(|x| x.split_whitespace().next()).filter(|&x| x != "help");
    let helps = commands.map(|command| printed(&[command, "--help"]));
    let helps = Vec::from_iter([main.clone()].into_iter().chain(helps));
    let examples = helps.iter().flat_map(|help| help.split_once("Examples:").unwrap().1.lines());
    assert!(helps.len() > 8 && run_all(examples) >= helps.len());
}

#[test]
fn each_shell_completes_commands_and_options() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = printed(&["completions", shell]);
        assert!(script.contains("convert") && script.contains("attr-post-ops"), "{shell}");
    }
}

#[test]
fn rust_log_turns_the_log_on() {
    let folder = tempfile::tempdir().unwrap();
    furnish(folder.path());
    let logs = [
        ("info", "scales.npy has 144 bytes"),
        ("debug", "tile runs it on cpu"),
        ("a=b=c", "is ignored"),
        ("", ""),
    ];
    for (value, message) in logs {
        let mut command = Command::new(program::restride());
        command.args(["reorder", "scales.npy", "out.npy", "--dtag=ba"]);
        command.current_dir(folder.path()).env("RUST_LOG", value);
        let output = command.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && log.contains(message), "{value}: {log}");
        assert_eq!(log.is_empty(), value.is_empty());
    }
}
