//! A Hugging Face folder as the target: what its tensors are called, what describes them, and its files.

pub(super) mod config;
mod shard_file;
pub(super) mod tensors;
pub(super) mod writer;
