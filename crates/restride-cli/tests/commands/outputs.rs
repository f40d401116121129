//! What an output may replace, who may use it, and writers that meet.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::convert::with_shards;
use crate::folder::Folder;

#[test]
fn force_replaces_only_the_model_in_a_clone_of_its_repository() {
    let folder = with_shards();
    folder.write("model/README.md", "the source's card");
    let others = [".git/HEAD", "README.md", "src/main.py", "notes.txt", "model-best.safetensors"];
    let old_model = ["config.json", "model-00001-of-00002.safetensors", "tokenizer.json"];
    others.iter().chain(&old_model).for_each(|name| folder.write(&format!("out/{name}"), name));

    let before = folder.contents("");
    let said = folder.run("convert model out --to=int8 --force --dry-run");
    assert!(said.contains("Would replace: config.json, tokenizer.json\n"), "{said}");
    assert!(said.contains("Would remove: model-00001-of-00002.safetensors\n"), "{said}");
    assert!(folder.contents("") == before);

    let report = folder.report("model out --to=int8 --force");
    assert_eq!(report["removed_files"], json!([old_model[1]]));
    assert!(!folder.path("out").join(old_model[1]).exists());
    assert!(others.iter().all(|name| folder.read(&format!("out/{name}")) == name.as_bytes()));
    folder.run("convert out back --to=f32");
}

#[test]
fn force_refuses_a_folder_that_holds_no_model() {
    let folder = with_shards();
    for name in [".git/HEAD", "src/main.py", "config.json"] {
        folder.write(&format!("out/{name}"), "{}");
    }
    folder.refuses("convert model out --to=int8 --force", &["other than a model"]);
}

#[test]
fn bare_weights_do_not_replace_a_whole_model() {
    let folder = with_shards();
    folder.run("convert model out --to=f16");
    folder.refuses("convert model/a.safetensors out --to=f16 --force", &["holds a whole model"]);
}

#[test]
fn force_removes_the_old_models_chat_templates() {
    let folder = with_shards();
    folder.run("convert model out --to=f16");
    folder.write("out/additional_chat_templates/tool_use.jinja", "old");
    let report = folder.report("model out --to=int8 --force");
    assert_eq!(report["removed_files"], json!(["additional_chat_templates/tool_use.jinja"]));
}

#[test]
fn sixteen_writers_of_one_file_lose_nothing() {
    const WRITERS: usize = 16;
    const TRIES: usize = 30;
    let folder = Folder::new();
    for writer in 0..WRITERS {
        folder.put_floats(
            &format!("{writer}.npy"),
            &[writer + 1],
            &vec![writer as f32; writer + 1],
        );
    }
    for _ in 0..TRIES {
        let start = |writer| {
            folder.command(&format!("reorder {writer}.npy all.safetensors:{writer}")).spawn()
        };
        for child in Vec::from_iter((0..WRITERS).map(start)) {
            assert!(child.unwrap().wait().unwrap().success());
        }
        for writer in 0..WRITERS {
            let written = folder.get(&format!("all.safetensors:{writer}"));
            assert_eq!(written, folder.get(&format!("{writer}.npy")));
        }
        fs::remove_file(folder.path("all.safetensors")).unwrap();
        assert_eq!(folder.contents("").len(), WRITERS, "a hidden file stayed");
    }
}

#[test]
fn standard_output_is_a_stream() {
    let folder = Folder::new();
    folder.put("a.npy", restride::DataType::U8, &[3], b"new");
    for name in ["/dev/stdout", "/dev/fd/1", "-"] {
        folder.shell(&format!("echo earlier > log; restride reorder a.npy {name} >> log"));
        assert_eq!(folder.read("log"), b"earlier\nnew", "{name}");
    }
    folder.shell("restride reorder a.npy - | restride reorder - b.npy --sdt=u8 --dims=3");
    assert_eq!(folder.get("b.npy"), folder.get("a.npy"));
    assert!(!folder.path("-").exists());
}

#[test]
fn a_read_only_output_is_refused_and_so_is_a_link_to_one() {
    let folder = with_shards();
    folder.put_floats("a.npy", &[1], &[1.0]);
    folder.put_floats("blobs/shared.safetensors:x", &[1], &[2.0]);
    folder.set_mode("blobs/shared.safetensors", 0o444);
    folder.write("snapshot/config.json", "{}");
    symlink("../blobs/shared.safetensors", folder.path("snapshot/model.safetensors")).unwrap();
    folder.refuses("reorder a.npy blobs/shared.safetensors:y", &["is read-only"]);
    folder.refuses("reorder a.npy snapshot/model.safetensors:y", &["link to a read-only file"]);
    folder.refuses("convert model snapshot --to=int8 --force", &["link to a read-only file"]);
}

#[test]
fn no_output_is_open_to_more_users_than_its_source() {
    let folder = with_shards();
    folder.put_floats("private.npy", &[1], &[1.0]);
    folder.set_mode("private.npy", 0o600);
    folder.set_mode("model", 0o700);
    let script =
        "umask 022; restride reorder private.npy new.npy; restride convert model out --to=f16";
    assert!(folder.shell(script).status.success());
    let modes = ["new.npy", "out", "out/a.safetensors", "out/config.json"].map(|x| folder.mode(x));
    assert_eq!(modes, [0o600, 0o700, 0o600, 0o600]);

    // A file that is replaced keeps what its owner chose.
    folder.set_mode("private.npy", 0o644);
    folder.set_mode("new.npy", 0o640);
    folder.run("reorder private.npy new.npy");
    assert_eq!(folder.mode("new.npy"), 0o640);
}
