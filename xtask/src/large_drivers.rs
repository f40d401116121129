//! Installs real drivers that are too large for the test command, and that need no GPU.
//!
//! Each looks for its files at fixed places, so it is unpacked into a file system of its own. The
//! script `on-NAME PROGRAM` runs a program there, through bubblewrap.

use std::path::PathBuf;

use anyhow::Result;

use crate::debian;
use crate::runtimes::Runtimes;
use crate::shell::{command, root, run, write_script};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LargeDriver {
    /// Mesa's OpenCL, on the CPU
    Rusticl,
    /// Intel's OpenCL for GPUs, which writes its commands to a file and computes nothing
    IntelGpu,
    /// Mesa's Vulkan for AMD, over a kernel driver that does nothing, and LLVM's compiler for AMD
    Amd,
}

struct Recipe {
    script: &'static str,
    release: &'static str,
    packages: &'static str,
    variables: &'static str,
}

impl LargeDriver {
    pub(crate) const ALL: [Self; 3] = [Self::Rusticl, Self::IntelGpu, Self::Amd];

    fn recipe(self) -> Recipe {
        const MESA: &str = "mesa-opencl-icd ocl-icd-libopencl1 mesa-vulkan-drivers libvulkan1 \
            mesa-drm-shim clang coreutils";
        match self {
            Self::Rusticl => Recipe {
                script: "on-rusticl",
                release: "sid",
                packages: MESA,
                variables: "RUSTICL_ENABLE=llvmpipe",
            },
            Self::IntelGpu => Recipe {
                script: "on-intel-gpu",
                // Later builds lack a library that this mode needs.
                release: "bookworm",
                packages: "intel-opencl-icd ocl-icd-libopencl1 coreutils",
                variables: "NEOReadDebugKeys=1 SetCommandStreamReceiver=1 UseAubStream=0 \
                    ProductFamilyOverride=tgllp AUBDumpCaptureFileName=/dev/null",
            },
            Self::Amd => Recipe {
                script: "on-amd",
                release: "sid",
                packages: MESA,
                variables: "LD_PRELOAD=libamdgpu_noop_drm_shim.so AMDGPU_GPU_ID=NAVI31 \
                    VK_LOADER_DRIVERS_SELECT=radeon_icd.json",
            },
        }
    }

    /// Installs it, and gives its script. That is then on the `PATH` of the runtimes too.
    pub(crate) fn install(self, runtimes: &mut Runtimes) -> Result<PathBuf> {
        let Recipe { script, release, packages, variables } = self.recipe();
        debian::install(&["bubblewrap"])?;
        let folder = runtimes.once(&format!("drivers-{release}"), packages, |folder| {
            debian::unpack(folder, release, packages)?;
            // Newer releases keep these under `usr`, and leave the links to their installer.
            let links = ["bin", "lib", "lib64"].into_iter();
            links.filter(|name| !folder.join("root").join(name).exists()).try_for_each(|name| {
                run(command("ln", &format!("--symbolic usr/{name}"))
                    .current_dir(folder.join("root")))
            })
        })?;
        // The other runtimes' variables name files that are not there.
        let unset = runtimes.variables.keys().filter(|&&name| name != "PATH");
        let unset: String = unset.map(|name| format!(" -u {name}")).collect();
        let workspace = root().display().to_string().replace('\'', r"'\''");
        let text = format!(
            "exec bwrap --bind \"$(dirname \"$0\")/../root\" / --proc /proc --dev /dev \
             --ro-bind /sys /sys --bind /tmp /tmp --bind '{workspace}' '{workspace}' \
             /usr/bin/env{unset} RESTRIDE_CACHE_DIR=off {variables} \"$@\"\n"
        );
        let path = folder.join("bin").join(script);
        write_script(&path, &text)?;
        runtimes.put_on_path(folder.join("bin")).map(|()| path)
    }
}
