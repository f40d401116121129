//! What a conversion writes: what its tensors are called, what describes them, and its files.
//!
//! [`gguf`] is a GGUF file, and the other modules are a Hugging Face folder.

pub(super) mod config;
pub(super) mod gguf;
mod scattered_file;
pub(super) mod tensors;
pub(super) mod writer;
