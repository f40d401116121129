//! Kills or fails the command at each of its steps that change a file. `faults.c` does that.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::convert::with_shards;
use crate::folder::{Contents, Folder, complaint, varied};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Error = 0,
    Interrupt = libc::SIGINT as isize,
    Terminate = libc::SIGTERM as isize,
    Kill = libc::SIGKILL as isize,
}

/// A folder with inputs and an old output, and a command that writes the new output there.
struct Trial<'a> {
    folder: Folder,
    line: &'a str,
    old: Contents,
    new: Contents,
    /// Holds the preloaded library.
    tools: Folder,
}

fn is_hidden(path: &Path) -> bool {
    path.iter().any(|part| part.to_string_lossy().starts_with(".restride"))
}

/// A folder with `preload.so`, which is built from this source.
fn compiled(source: &str) -> Folder {
    let tools = Folder::new();
    tools.write("preload.c", source);
    let mut cc = Command::new("cc");
    cc.args("-shared -fPIC -o preload.so preload.c -ldl".split(' ')).current_dir(tools.path(""));
    assert!(cc.status().expect("Rust links with `cc` on Linux, so there is one").success());
    tools
}

impl<'a> Trial<'a> {
    fn new(folder: Folder, line: &'a str) -> Self {
        let tools = compiled(include_str!("faults.c"));
        let old = folder.contents("");
        folder.run(line);
        Self { new: folder.contents(""), old, folder, line, tools }
    }

    fn restore_old_files(&self) {
        fs::remove_dir_all(self.folder.path("")).unwrap();
        // No file of these trials is empty, so an entry without bytes is a folder.
        for (path, bytes) in self.old.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            self.folder.write(path.to_str().unwrap(), bytes);
        }
    }

    /// Disturbs each step in turn, and gives the calls that were disturbed. `is_recoverable` judges
    /// what a kill has left, if that is neither the old output nor the new one.
    fn disturb_each_step(
        &self,
        fault: Fault,
        is_recoverable: impl Fn(&Contents) -> bool,
    ) -> BTreeSet<String> {
        let mut calls = BTreeSet::new();
        for step in 0.. {
            self.restore_old_files();
            let mut command = self.folder.command(self.line);
            command.env("LD_PRELOAD", self.tools.path("preload.so"));
            command.env("FAULT_STEP", step.to_string());
            let output = command.env("FAULT_SIGNAL", (fault as i32).to_string()).output().unwrap();
            let said = complaint(&output);
            let Some(call) = said.lines().find_map(|line| line.strip_prefix("fault in ")) else {
                break;
            };
            calls.insert(call.to_owned());

            let context = format!("{fault:?} at step {step}: {said}");
            let all = self.folder.contents("");
            let mut visible = all.clone();
            visible.retain(|path, _| !is_hidden(path));
            let is_whole = visible == self.old || visible == self.new;
            match fault {
                Fault::Kill => assert!(is_whole || is_recoverable(&all), "{context}"),
                Fault::Interrupt | Fault::Terminate => {
                    assert!(
                        is_whole && all == visible && output.status.code().is_none(),
                        "{context}"
                    );
                }
                Fault::Error => {
                    let expected = if output.status.success() { &self.new } else { &self.old };
                    assert!(visible == *expected, "{context}");
                    // A hidden file may stay only if its own removal was the step that failed.
                    assert!(all == visible || said.contains("cannot be removed"), "{context}");
                }
            }
            self.folder.run(self.line);
            assert!(self.folder.contents("") == self.new, "the run after {context}");
        }
        calls
    }
}

#[test]
fn a_model_survives_a_fault_at_each_step_of_its_replacement() {
    let folder = with_shards();
    folder.run("convert model out --to=fp8");
    for name in [".git/HEAD", "notes.txt", "model-00003-of-00003.safetensors"] {
        folder.write(&format!("out/{name}"), name);
    }
    let trial = Trial::new(folder, "convert model out --to=int8 --force");
    let is_recoverable = |left: &Contents| {
        let mut unchanged =
            trial.old.iter().filter(|(path, old)| trial.new.get(*path) == Some(old));
        let is_other = |path: &Path| {
            !path.starts_with("out") || path.ends_with("HEAD") || path.ends_with("notes.txt")
        };
        let others_stay =
            unchanged.all(|(path, old)| !is_other(path) || left.get(path) == Some(old));
        let nothing_is_lost = trial.old.values().all(|old| left.values().any(|bytes| bytes == old));
        others_stay && nothing_is_lost && !left.contains_key(Path::new("out/config.json"))
    };
    for fault in [Fault::Error, Fault::Terminate, Fault::Kill] {
        let calls = trial.disturb_each_step(fault, is_recoverable);
        assert!(["write", "fsync", "rename"].iter().all(|&x| calls.contains(x)), "{calls:?}");
    }
}

#[test]
fn a_new_model_appears_whole_or_not_at_all() {
    let trial = Trial::new(with_shards(), "convert model out --to=int8 --force");
    for fault in [Fault::Error, Fault::Interrupt, Fault::Kill] {
        assert!(trial.disturb_each_step(fault, |_| false).contains("rename"));
    }
}

#[test]
fn a_tensor_file_survives_a_fault_at_each_step_of_its_replacement() {
    for line in [
        "reorder a.npy old.npy --dtag=ba",
        "reorder a.npy new.npy --dtag=ba",
        "reorder a.npy set.safetensors:second --dtag=ba",
    ] {
        let folder = Folder::new();
        for name in ["a.npy", "old.npy", "set.safetensors:first"] {
            folder.put_floats(name, &[64, 32], &varied(&[64, 32]));
        }
        let trial = Trial::new(folder, line);
        for fault in [Fault::Error, Fault::Interrupt, Fault::Terminate, Fault::Kill] {
            let calls = trial.disturb_each_step(fault, |_| false);
            assert!(["msync", "fsync", "rename"].iter().all(|&x| calls.contains(x)), "{calls:?}");
        }
    }
}

#[test]
fn a_file_or_folder_is_closed_before_it_is_replaced_as_windows_demands() {
    let (folder, tools) = (with_shards(), compiled(include_str!("as_windows.c")));
    folder.put_floats("a.npy", &[64, 32], &varied(&[64, 32]));
    for line in [
        "reorder a.npy a.npy --dtag=ba",
        "reorder a.npy set.safetensors:x",
        "reorder set.safetensors:x set.safetensors:y",
        "reorder set.safetensors:x a.npy --attr-post-ops=sum --accumulate=a.npy",
        "concat a.npy a.npy -o a.npy --axis=0",
        "split a.npy -o a.npy b.npy --axis=0",
        "convert model out --to=fp8",
        "convert model out --to=int8 --force",
    ] {
        let mut command = folder.command(line);
        let output = command.env("LD_PRELOAD", tools.path("preload.so")).output().unwrap();
        assert!(output.status.success(), "{line}: {}", complaint(&output));
    }
}
