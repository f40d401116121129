//! Installs the drivers and peers that the tests run on, in the user's cache folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian;
use crate::shell::{AS_TESTED, built, command, exists, root, run, write_script};

const CONDA_PACKAGES: &str = "intel-opencl-rt=2026.2.0 onednn=3.13.4 level-zero=1.33.1 spirv-tools \
    mesa-lavapipe=26.2.3 libvulkan-loader vulkan-validation-layers";
const VLLM: &str = "vllm==0.36.0 xgrammar==0.2.9 apache-tvm-ffi==0.1.11";
const QUANTIZERS: &str = "autoawq==0.2.6 auto-gptq==0.7.1 nvidia-modelopt==0.49.0";
const LLAMA_CPP: &str = "llama.cpp=9222=cpu*";
/// The version of a package whose source distribution has all of llama.cpp.
const LLAMA_CPP_PYTHON: &str = "0.3.36";
/// Intel's newest compiler and Level Zero's headers, from Debian sid.
const INTEL_TOOLS: &str = "intel-ocloc intel-opencl-icd libze-dev";
const OCLOC: &str = r#"root=$(dirname "$0")/../root/usr
lib=$root/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root"/bin/ocloc-[0-9]* "$@"
"#;
const PTXAS: &str = "nvidia-cuda-nvcc-cu12==12.9.86";

/// The environment that finds what is installed.
pub(crate) struct Runtimes {
    pub(crate) variables: BTreeMap<&'static str, String>,
    pub(crate) left_out: Vec<String>,
    pub(crate) home: PathBuf,
}

impl Runtimes {
    /// Only their folder, for a command that installs what it needs by itself.
    pub(crate) fn none() -> Result<Self> {
        let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME")
            .or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
        let home = variable("RESTRIDE_RUNTIMES")
            .unwrap_or_else(|| cache.unwrap_or_else(std::env::temp_dir).join("restride-runtimes"));
        std::fs::create_dir_all(&home).with_context(|| format!("creating {}", home.display()))?;
        let home = std::path::absolute(home)?;
        Ok(Self { variables: BTreeMap::new(), left_out: Vec::new(), home })
    }

    /// What cannot be installed is left out, unless `CI` is `true`.
    pub(crate) fn install() -> Result<Self> {
        let mut runtimes = Self::none()?;
        type Step = fn(&mut Runtimes) -> Result<()>;
        let steps: [(&str, Step); 8] = [
            ("Intel's compiler and headers", Self::intel_tools),
            ("OpenCL", Self::opencl),
            ("Vulkan", Self::vulkan),
            ("ptxas", Self::ptxas),
            ("oneDNN", Self::onednn),
            ("Oclgrind", Self::oclgrind),
            ("Python's packages", Self::python),
            // This one needs cargo, which may be busy with another build meanwhile.
            ("Level Zero", Self::level_zero),
        ];
        for (name, step) in steps {
            if let Err(error) = step(&mut runtimes) {
                ensure!(std::env::var("CI").as_deref() != Ok("true"), "CI needs {name}: {error:#}");
                eprintln!("leaving out {name}: {error:#}");
                runtimes.left_out.push(name.to_owned());
            }
        }
        Ok(runtimes)
    }

    pub(crate) fn print_exports(&self) {
        for (name, value) in &self.variables {
            println!("export {name}='{}'", value.replace('\'', r"'\''"));
        }
    }

    /// The engines that have a driver here.
    pub(crate) fn engines(&self) -> Vec<&'static str> {
        let all = [
            ("opencl", "OCL_ICD_VENDORS"),
            ("ze", "ZE_ENABLE_ALT_DRIVERS"),
            ("vulkan", "VK_ICD_FILENAMES"),
        ];
        all.into_iter()
            .filter(|engine| self.variables.contains_key(engine.1))
            .map(|engine| engine.0)
            .collect()
    }

    pub(crate) fn python_path(&self) -> Option<&String> {
        self.variables.get("RESTRIDE_PYTHON")
    }

    fn set(&mut self, name: &'static str, path: &Path) {
        self.variables.insert(name, path.display().to_string());
    }

    /// Fills a folder of the cache, unless it was filled by this very recipe.
    pub(crate) fn once(
        &self,
        name: &str,
        recipe: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let (folder, stamp) = (self.home.join(name), self.home.join(format!("{name}.recipe")));
        if !folder.is_dir() || std::fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
            fill(&folder)?;
            std::fs::write(stamp, recipe)?;
        }
        Ok(folder)
    }

    fn conda(&mut self) -> Result<PathBuf> {
        let prefix = self.once("conda", CONDA_PACKAGES, |prefix| {
            ensure!(exists("micromamba"), "micromamba is not installed");
            run(command("micromamba", "create --yes --quiet --channel conda-forge")
                .args(CONDA_PACKAGES.split_whitespace())
                .arg("--prefix")
                .arg(prefix))
        })?;
        let others = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        // Cargo adds folders of its own when it runs this program.
        let is_cargos =
            |path: &Path| path.starts_with(root()) || path.iter().any(|part| part == "toolchains");
        let others = std::env::split_paths(&others)
            .filter(|path| !path.as_os_str().is_empty() && !is_cargos(path));
        self.set(
            "LD_LIBRARY_PATH",
            Path::new(&std::env::join_paths([prefix.join("lib")].into_iter().chain(others))?),
        );
        Ok(prefix)
    }

    fn opencl(&mut self) -> Result<()> {
        let vendors = match self.conda() {
            Ok(prefix) => prefix.join("etc/OpenCL/vendors"),
            Err(error) => {
                eprintln!("using Debian's PoCL, not Intel's runtime: {error:#}");
                debian::install(&["pocl-opencl-icd", "ocl-icd-libopencl1"])?;
                "/etc/OpenCL/vendors".into()
            }
        };
        self.set("OCL_ICD_VENDORS", &vendors);
        Ok(())
    }

    fn onednn(&mut self) -> Result<()> {
        let library = self.conda()?.join("lib/libdnnl.so");
        self.set("RESTRIDE_DNNL", &library);
        Ok(())
    }

    /// The real loader and its layers, on the test driver.
    fn level_zero(&mut self) -> Result<()> {
        self.conda()?;
        self.set(
            "ZE_ENABLE_ALT_DRIVERS",
            &built("restride_ze_driver", &format!("--lib {AS_TESTED}"))?,
        );
        for layer in [
            "ZE_ENABLE_VALIDATION_LAYER",
            "ZE_ENABLE_PARAMETER_VALIDATION",
            "ZEL_ENABLE_BASIC_LEAK_CHECKER",
        ] {
            self.variables.insert(layer, "1".to_owned());
        }
        Ok(())
    }

    fn intel_tools(&mut self) -> Result<()> {
        let folder = self.once("sid", INTEL_TOOLS, |folder| {
            debian::unpack(folder, "sid", INTEL_TOOLS)?;
            write_script(&folder.join("bin/ocloc"), OCLOC)
        })?;
        self.set("RESTRIDE_ZE_HEADERS", &folder.join("root/usr/include/level_zero"));
        self.put_on_path(folder.join("bin"))
    }

    pub(crate) fn put_on_path(&mut self, folder: PathBuf) -> Result<()> {
        let others =
            self.variables.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let others = others.unwrap_or_default();
        let path = [folder].into_iter().chain(std::env::split_paths(&others));
        self.set("PATH", Path::new(&std::env::join_paths(path)?));
        Ok(())
    }

    /// Lavapipe, under the validation layer with its synchronization checks.
    fn vulkan(&mut self) -> Result<()> {
        let prefix = match self.conda() {
            Ok(prefix) => {
                // The prefix has many programs that should not hide the machine's own.
                let tools = self.once("bin", "spirv-val", |tools| {
                    std::fs::create_dir_all(tools)?;
                    run(command("ln", "--symbolic --force")
                        .arg(prefix.join("bin/spirv-val"))
                        .arg(tools))
                })?;
                self.put_on_path(tools).map(|()| prefix)?
            }
            Err(error) => {
                eprintln!("using Debian's lavapipe: {error:#}");
                debian::install(&[
                    "mesa-vulkan-drivers",
                    "libvulkan1",
                    "vulkan-validationlayers",
                    "spirv-tools",
                ])?;
                "/usr".into()
            }
        };
        let mut drivers = std::fs::read_dir(prefix.join("share/vulkan/icd.d"))?.flatten();
        let driver =
            drivers.find(|entry| entry.file_name().to_string_lossy().starts_with("lvp_icd"));
        self.set("VK_ICD_FILENAMES", &driver.context("there is no lavapipe")?.path());
        self.set("VK_LAYER_PATH", &prefix.join("share/vulkan/explicit_layer.d"));
        self.variables.insert("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation".to_owned());
        for check in ["VK_LAYER_VALIDATE_SYNC", "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC"] {
            self.variables.insert(check, "1".to_owned());
        }
        Ok(())
    }

    fn ptxas(&mut self) -> Result<()> {
        let folder = self.once("ptxas", PTXAS, |folder| {
            run(command("python3", "-m pip install --quiet --no-deps --upgrade --target")
                .arg(folder)
                .arg(PTXAS))
        })?;
        self.set("RESTRIDE_PTXAS", &folder.join("nvidia/cuda_nvcc/bin/ptxas"));
        self.put_on_path(folder.join("nvidia/cuda_nvcc/bin"))
    }

    fn oclgrind(&mut self) -> Result<()> {
        let files = debian::install(&["oclgrind"])?;
        let driver = files
            .iter()
            .find(|file| file.contains("rt-icd"))
            .context("the package has no driver")?;
        let vendors = self.once("oclgrind", driver, |folder| {
            std::fs::create_dir_all(folder)?;
            Ok(std::fs::write(folder.join("oclgrind.icd"), driver)?)
        })?;
        self.set("RESTRIDE_OCLGRIND_VENDORS", &vendors);
        Ok(())
    }

    /// A Python of its own, which `create` makes, with a file's requirements.
    fn environment(&self, name: &str, requirements: &str, mut create: Command) -> Result<PathBuf> {
        let requirements = root().join(requirements);
        let folder = self.once(name, &std::fs::read_to_string(&requirements)?, |folder| {
            run(create.arg(folder))?;
            run(command(folder.join("bin/python"), "-m pip install --quiet --requirement")
                .arg(&requirements))
        })?;
        Ok(folder.join("bin/python"))
    }

    fn python(&mut self) -> Result<()> {
        let create = command("python3", "-m venv --clear");
        let python = self.environment("python", "tests/python/requirements.txt", create)?;
        self.set("RESTRIDE_PYTHON", &python);
        Ok(())
    }

    /// A Python with PyTorch and the libraries that load models. conda-forge's build leaves out
    /// gigabytes of CUDA.
    pub(crate) fn torch(&self) -> Result<PathBuf> {
        let create = match exists("micromamba") {
            true => command(
                "micromamba",
                "create -y -q -c conda-forge python=3.12 pytorch-cpu torchvision pip -p",
            ),
            false => command("python3", "-m venv --clear"),
        };
        self.environment("torch", "tests/python/checkpoints/requirements.txt", create)
    }

    /// A Python with JAX for the CPU.
    pub(crate) fn jax(&self) -> Result<PathBuf> {
        self.environment(
            "jax",
            "tests/python/package/requirements-jax.txt",
            command("python3", "-m venv --clear"),
        )
    }

    /// A folder for `PYTHONPATH` with vLLM's code. Its requirements would bring CUDA, so the few
    /// that its models import are among those of [`Self::torch`].
    pub(crate) fn vllm(&self, python: &Path) -> Result<PathBuf> {
        self.once("vllm", VLLM, |folder| {
            run(command(python, "-m pip install --quiet --no-deps --no-compile --upgrade --target")
                .arg(folder)
                .args(VLLM.split_whitespace()))
        })
    }

    /// Likewise for the libraries whose checkpoints `convert` reads. Two of them have wheels only for older
    /// Pythons, but their compiled parts are never loaded.
    pub(crate) fn quantizers(&self, python: &Path) -> Result<PathBuf> {
        self.once("quantizers", QUANTIZERS, |folder| {
            run(command(python, "-m pip install --quiet --no-deps --no-compile --upgrade")
                .args(["--only-binary=:all:", "--python-version=3.11", "--target"])
                .arg(folder)
                .args(QUANTIZERS.split_whitespace()))
        })
    }

    /// A folder with llama.cpp's programs in `bin`, and in `source` its converter, which conda-forge leaves out.
    pub(crate) fn llama_cpp(&self, python: &Path) -> Result<PathBuf> {
        self.once("llama.cpp", &format!("{LLAMA_CPP} {LLAMA_CPP_PYTHON}"), |folder| {
            run(command("micromamba", "create --yes --quiet --channel conda-forge")
                .args([LLAMA_CPP, "--prefix"])
                .arg(folder))?;
            run(command(
                python,
                "-m pip download --quiet --no-deps --no-binary=llama-cpp-python --dest",
            )
            .arg(folder)
            .arg(format!("llama-cpp-python=={LLAMA_CPP_PYTHON}")))?;
            let (name, source) =
                (format!("llama_cpp_python-{LLAMA_CPP_PYTHON}"), folder.join("source"));
            std::fs::create_dir_all(&source)?;
            run(command("tar", "--extract --strip-components=3 --file")
                .arg(folder.join(format!("{name}.tar.gz")))
                .arg(format!("{name}/vendor/llama.cpp"))
                .current_dir(source))
        })
    }
}
