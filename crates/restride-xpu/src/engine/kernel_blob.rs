//! Saves the compiled kernels of one problem in a cache blob, and finds them there again.

use restride_common::Result;
use restride_ir::VerifiedKernel;
use sha2::{Digest, Sha256};

use crate::blob::{open, refused, seal};
use crate::{Engine, Kernel};

/// The compiled kernels of one problem, from a blob that passed its checks.
#[derive(Clone, Debug)]
pub struct KernelBlob<'a> {
    kernels: Vec<SavedKernel<'a>>,
    note: &'a [u8],
}

#[derive(Clone, Debug)]
struct SavedKernel<'a> {
    name: &'a [u8],
    ir_digest: &'a [u8],
    binary: &'a [u8],
}

impl<'a> KernelBlob<'a> {
    /// The blob of an engine's kernels, each with the IR that it came from. `problem` is any text
    /// that tells their problem from others.
    pub fn save(
        engine: &Engine,
        problem: &str,
        kernels: &[(VerifiedKernel, Kernel)],
    ) -> Result<Vec<u8>> {
        Self::save_with_note(engine, problem, kernels, Vec::new())
    }

    /// As [`Self::save`], with any bytes that [`Self::note`] is to give back.
    pub fn save_with_note(
        engine: &Engine,
        problem: &str,
        kernels: &[(VerifiedKernel, Kernel)],
        note: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let mut sections = vec![Sha256::digest(problem).to_vec()];
        for (ir, kernel) in kernels {
            sections.extend([
                ir.name().into(),
                Sha256::digest(ir.to_string()).to_vec(),
                kernel.binary()?,
            ]);
        }
        sections.push(note);
        Ok(seal("kernels", engine.info(), sections))
    }

    /// Checks that a blob is whole, and is for this library, device, driver and problem.
    ///
    /// # Safety
    ///
    /// A blob that passes must come from [`KernelBlob::save`]. The checksum finds accidents, but
    /// whoever forges one runs their own code on the device.
    pub unsafe fn open(blob: &'a [u8], engine: &Engine, problem: &str) -> Result<Self> {
        match &open(blob, "kernels", engine.info())?[..] {
            [digest, kernels @ .., note] if **digest == Sha256::digest(problem)[..] => {
                let kernel = |&[name, ir_digest, binary]: &[&'a [u8]; 3]| SavedKernel {
                    name,
                    ir_digest,
                    binary,
                };
                Ok(Self { kernels: kernels.as_chunks().0.iter().map(kernel).collect(), note })
            }
            _ => Err(refused("is for another problem")),
        }
    }

    /// The bytes that it was saved with, beside the kernels.
    pub fn note(&self) -> &'a [u8] {
        self.note
    }

    /// Whether it has a kernel of this name.
    pub fn has(&self, name: &str) -> bool {
        self.kernels.iter().any(|kernel| kernel.name == name.as_bytes())
    }

    pub(crate) fn binary(&self, ir: &VerifiedKernel) -> Result<&'a [u8]> {
        let digest = Sha256::digest(ir.to_string());
        let found = self.kernels.iter().find(|kernel| *kernel.ir_digest == digest[..]);
        found.map(|kernel| kernel.binary).ok_or_else(|| {
            refused(format_args!("lacks the kernel {} that this build generates", ir.name()))
        })
    }
}
