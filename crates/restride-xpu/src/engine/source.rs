//! Kernels that do not come from the IR: from OpenCL C, a native binary, or a generator.

use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};

use super::kernel::Compiled;
use crate::driver::Code;
use crate::{DeviceInfo, Engine, Kernel, Signature};

/// Emits a device's own code, as an assembler does.
///
/// # Safety
///
/// The binary is valid for that device, and has the function that the signature describes.
pub unsafe trait Generator {
    /// The native binary for a device, and its function.
    fn generate(&self, device: &DeviceInfo) -> Result<(Vec<u8>, Signature)>;
}

/// The macros and options that OpenCL C is built with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct KernelContext {
    macros: Vec<(String, String)>,
    options: Vec<String>,
    file_name: Option<String>,
}

impl KernelContext {
    /// Defines a macro as a number or a name.
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.macros.push((name.to_owned(), value.to_string()));
        self
    }

    /// Adds one of the compiler's options.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.to_owned());
        self
    }

    /// Names the file that the source came from, for the compiler's log and for the debugging
    /// information that an option such as `-g` adds.
    pub fn file_name(mut self, name: &str) -> Self {
        self.file_name = Some(name.to_owned());
        self
    }

    /// The source as the compiler gets it.
    fn text(&self, source: &str) -> Result<String> {
        let Some(name) = &self.file_name else { return Ok(source.to_owned()) };
        // These could end the name early, or start a trigraph.
        if name.contains(|c: char| c.is_control() || "\"?".contains(c)) {
            let fix = "give one without quotes, question marks and control characters";
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "file name",
                format!("is {name:?}"),
                fix,
            ));
        }
        Ok(format!("#line 1 \"{}\"\n{source}", name.replace('\\', "/")))
    }

    fn command_line(&self) -> Result<String> {
        let mut words = Vec::new();
        for (name, value) in &self.macros {
            check_word("macro", name, "_")?;
            check_word("macro's value", value, "_.+-")?;
            words.push(format!("-D{name}={value}"));
        }
        self.options.iter().try_for_each(|option| check_word("option", option, "_.=+-"))?;
        Ok([words, self.options.clone()].concat().join(" "))
    }
}

fn check_word(argument: &str, word: &str, marks: &str) -> Result<()> {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        return Ok(());
    }
    let fix = format!("give one word of letters, digits and {marks}");
    Err(Error::new(ErrorKind::InvalidArgument, argument, format!("is {word:?}"), fix))
}

impl Engine {
    /// Builds OpenCL C once, and makes a kernel for each signature. A failed build's error has the
    /// compiler's log.
    pub fn kernels_from_source(
        &self,
        source: &str,
        context: &KernelContext,
        signatures: &[Signature],
    ) -> Result<Vec<Kernel>> {
        let refusal = |problem: &str, fix| {
            Err(Error::new(ErrorKind::InvalidArgument, "source", problem, fix))
        };
        if let Some(at) = source.find('\0') {
            return refusal(&format!("has a NUL at byte {at}"), "give plain text");
        } else if source.is_empty() {
            // OpenCL takes a length of 0 to mean that a NUL ends the text.
            return refusal("is empty", "give the text of the kernels");
        }
        let code =
            Code::OpenClC { source: &context.text(source)?, options: &context.command_line()? };
        // SAFETY: only binaries can be invalid in a way that a driver does not check.
        let kernels = unsafe { self.load(code, signatures) }?;
        let source = Arc::<str>::from(source);
        Ok(kernels.into_iter().map(|kernel| kernel.with_source(Arc::clone(&source))).collect())
    }

    /// Loads a native binary once, and makes a kernel for each signature.
    ///
    /// # Safety
    ///
    /// The binary is valid for this device and driver, as one from [`Kernel::binary`] is. On CUDA,
    /// each function's one parameter is an array of 64-bit words, with one for each argument.
    pub unsafe fn kernels_from_binary(
        &self,
        binary: &[u8],
        signatures: &[Signature],
    ) -> Result<Vec<Kernel>> {
        // SAFETY: the caller vouches for the binary.
        unsafe { self.load(Code::Native(binary), signatures) }
    }

    /// Loads what a generator emits for this device.
    pub fn kernel_from_generator(&self, generator: &dyn Generator) -> Result<Kernel> {
        let (binary, signature) = generator.generate(self.info())?;
        // SAFETY: whoever implements `Generator` vouches for the binary.
        unsafe { self.kernels_from_binary(&binary, &[signature]) }
            .map(|mut kernels| kernels.remove(0))
    }

    unsafe fn load(&self, code: Code<'_>, signatures: &[Signature]) -> Result<Vec<Kernel>> {
        for Signature { name, group_size, .. } in signatures {
            check_word("kernel name", name, "_")?;
            let most = self.info().max_group_size;
            if !(1..=most).contains(group_size) {
                let problem = format!("has work-groups of {group_size}");
                return Err(Error::new(
                    ErrorKind::LimitExceeded,
                    format!("kernel {name}"),
                    problem,
                    format!("give 1 to {most}"),
                ));
            }
        }
        // SAFETY: the caller vouches for the code.
        let programs = unsafe { self.device().load(code, signatures) }?;
        let kernel = |(signature, program): (&Signature, _)| {
            Kernel::new(
                self,
                Arc::new(Compiled {
                    program,
                    name: signature.name.clone(),
                    params: signature.params.clone(),
                    max_groups: u64::MAX,
                    signature: Some(signature.clone()),
                }),
            )
        };
        Ok(signatures.iter().zip(programs).map(kernel).collect())
    }
}
