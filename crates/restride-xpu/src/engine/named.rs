//! A cache blob of kernels from source or binaries, which are made again by their names.

use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::blob::{open, refused, seal};
use crate::{Engine, Kernel, Signature};

const KIND: &str = "named kernels";

/// The kernels that share one binary and one source.
#[derive(Serialize, Deserialize)]
struct Module {
    signatures: Vec<Signature>,
    source: Option<String>,
}

struct Saved {
    module: Module,
    binary: Vec<u8>,
}

impl Engine {
    /// One blob of kernels that came from source, binaries or generators, with their signatures and
    /// what source they keep. Their names must differ.
    pub fn save_kernels(&self, kernels: &[Kernel]) -> Result<Vec<u8>> {
        let (mut all, mut names) = (Vec::<Saved>::new(), rustc_hash::FxHashSet::default());
        for kernel in kernels {
            let argument = format!("kernel {}", kernel.compiled.name);
            let refusal =
                |problem, fix| Error::new(ErrorKind::InvalidArgument, &argument, problem, fix);
            self.check_owns(&argument, &kernel.engine)?;
            let signature = (kernel.compiled.signature.clone())
                .ok_or_else(|| refusal("is from the IR", "save it with `KernelBlob::save`"))?;
            if !names.insert(&kernel.compiled.name) {
                return Err(refusal("is given twice", "save each variant in a blob of its own"));
            }
            let (binary, source) = (kernel.binary()?, kernel.source().map(str::to_owned));
            match all.iter_mut().find(|x| x.binary == binary && x.module.source == source) {
                Some(saved) => saved.module.signatures.push(signature),
                None => all
                    .push(Saved { module: Module { signatures: vec![signature], source }, binary }),
            }
        }
        let sections = all.into_iter().flat_map(|Saved { module, binary }| {
            [serde_json::to_vec(&module).expect("it is plain data"), binary]
        });
        Ok(seal(KIND, self.info(), sections.collect()))
    }

    /// The kernels of these names from a blob of [`Engine::save_kernels`], without a compiler. A blob
    /// that is damaged, is for another device, driver or version of restride, or lacks a name, is
    /// refused as [`ErrorKind::InvalidBlob`].
    ///
    /// # Safety
    ///
    /// A blob that passes must come from [`Engine::save_kernels`]. The checksum finds accidents, but
    /// whoever forges one runs their own code on the device.
    pub unsafe fn kernels_from_cache_blob(
        &self,
        blob: &[u8],
        names: &[&str],
    ) -> Result<Vec<Kernel>> {
        let mut loaded = Vec::new();
        for &[module, binary] in open(blob, KIND, self.info())?.as_chunks().0 {
            let Module { mut signatures, source } =
                serde_json::from_slice(module).map_err(refused)?;
            signatures.retain(|signature| names.contains(&signature.name.as_str()));
            if signatures.is_empty() {
                continue;
            }
            let source = source.map(Arc::<str>::from);
            // SAFETY: the caller vouches for the blob, and it is for this device and driver.
            for kernel in unsafe { self.kernels_from_binary(binary, &signatures) }? {
                loaded.push(match &source {
                    Some(source) => kernel.with_source(Arc::clone(source)),
                    None => kernel,
                });
            }
        }
        let by_name = |name: &&str| {
            let found = loaded.iter().find(|kernel| kernel.compiled.name == *name);
            found.cloned().ok_or_else(|| refused(format_args!("lacks the kernel {name:?}")))
        };
        names.iter().map(by_name).collect()
    }
}
