//! The commands, as a script would drive them. The values of converted models, and what their
//! loaders make of them, are checked in `tests/python`.

mod doctor;
mod folder;
mod misreads;
#[path = "../program/mod.rs"]
mod program;
mod tensors;

#[cfg(unix)]
mod convert;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(unix)]
mod gguf;
#[cfg(unix)]
mod loaders;
#[cfg(unix)]
mod outputs;
#[cfg(unix)]
mod quantized;
#[cfg(unix)]
mod recipes;
#[cfg(unix)]
mod sources;
