//! A temporary folder, in which the tests make files and run the command.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use restride::DataType::{self, F32};
use restride_formats::Location;
#[cfg(unix)]
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Folder(TempDir);

/// Every file's bytes by its path within a folder. A subfolder has none.
pub(crate) type Contents = BTreeMap<PathBuf, Vec<u8>>;

/// An array as a file has it.
#[derive(Debug, PartialEq)]
pub(crate) struct Array {
    pub(crate) data_type: DataType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

impl Array {
    pub(crate) fn new(data_type: DataType, shape: &[usize], bytes: &[u8]) -> Self {
        Self { data_type, shape: shape.to_vec(), bytes: bytes.to_vec() }
    }
}

/// The values of an array of this shape, which are all different and lie between -1 and 1.
pub(crate) fn varied(shape: &[usize]) -> Vec<f32> {
    (1..=shape.iter().product()).map(|at: usize| (at as f32).sin()).collect()
}

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The path, once the folders on the way to it exist.
    fn prepared(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.prepared(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn put(&self, name: &str, data_type: DataType, shape: &[usize], bytes: &[u8]) {
        Location::new(self.prepared(name)).write(data_type, shape, bytes).unwrap();
    }

    pub(crate) fn put_floats(&self, name: &str, shape: &[usize], values: &[f32]) {
        self.put(name, F32, shape, &Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())));
    }

    #[track_caller]
    pub(crate) fn get(&self, name: &str) -> Array {
        let tensor = Location::new(self.path(name)).read(None).unwrap();
        Array::new(tensor.data_type(), tensor.shape().unwrap(), tensor.bytes())
    }

    #[track_caller]
    pub(crate) fn floats(&self, name: &str) -> Vec<f32> {
        let Array { data_type, bytes, .. } = self.get(name);
        assert_eq!(data_type, F32, "{name}");
        bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    pub(crate) fn contents(&self, subfolder: &str) -> Contents {
        fn visit(root: &Path, folder: &Path, all: &mut Contents) {
            for entry in folder.read_dir().into_iter().flatten() {
                let path = entry.unwrap().path();
                let bytes = fs::read(&path).unwrap_or_default();
                all.insert(path.strip_prefix(root).unwrap().to_owned(), bytes);
                visit(root, &path, all);
            }
        }
        let mut all = Contents::new();
        visit(&self.path(subfolder), &self.path(subfolder), &mut all);
        all
    }

    /// The command with these words. It finds no GPU driver.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(crate::program::restride());
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command.env("VK_DRIVER_FILES", self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command.env("OCL_ICD_VENDORS", self.0.path()).env_remove("OCL_ICD_FILENAMES");
        command
    }

    pub(crate) fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Gives what the command printed.
    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "{line}: {}", complaint(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The command must say these words, and leave every file as it was.
    #[track_caller]
    pub(crate) fn refuses(&self, line: &str, words: &[&str]) {
        let before = self.contents("");
        let output = self.output(line);
        let said = complaint(&output);
        assert_eq!(output.status.code(), Some(2), "{line}: {said}");
        assert!(words.iter().all(|word| said.contains(word)), "{line}: {said}");
        assert!(self.contents("") == before, "{line} changed files");
    }
}

#[cfg(unix)]
impl Folder {
    /// Runs a shell's script, in which `restride` is the command.
    pub(crate) fn shell(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", &script.replace("restride", "\"$0\"")]).arg(crate::program::restride());
        shell.current_dir(self.0.path()).output().unwrap()
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        std::os::unix::fs::MetadataExt::mode(&self.path(name).metadata().unwrap()) & 0o777
    }

    pub(crate) fn set_mode(&self, name: &str, mode: u32) {
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
        fs::set_permissions(self.path(name), permissions).unwrap();
    }

    /// Python's `Infinity` is read as null.
    pub(crate) fn json(&self, name: &str) -> Value {
        let text = fs::read_to_string(self.path(name)).unwrap();
        serde_json::from_str(&text.replace("Infinity", "null")).unwrap()
    }

    /// Makes a model in the subfolder `model`, whose modules have f32 weights of these dims.
    pub(crate) fn with_model(config: Value, modules: &[(&str, [usize; 2])]) -> Self {
        let folder = Self::new();
        folder.write("model/config.json", config.to_string());
        for (at, (module, dims)) in modules.iter().enumerate() {
            // Each weight has a largest magnitude of its own.
            let values = Vec::from_iter(varied(dims).iter().map(|x| x * (1.0 + at as f32 / 3.0)));
            folder.put_floats(&format!("model/model.safetensors:{module}.weight"), dims, &values);
        }
        folder
    }

    /// The report of `convert` with these words.
    #[track_caller]
    pub(crate) fn report(&self, words: &str) -> Value {
        self.run(&format!("convert --json {words}")).parse().unwrap()
    }

    /// The tensors that converting `model` with these options would change.
    #[track_caller]
    pub(crate) fn converted(&self, options: &str) -> Vec<String> {
        let report = self.report(&format!("model unwritten --dry-run {options}"));
        let each = report["converted"].as_array().unwrap().iter();
        each.map(|tensor| tensor["name"].as_str().unwrap().to_owned()).collect()
    }
}

/// What the command wrote to standard error.
pub(crate) fn complaint(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
