//! Data types, memory descriptors, tags, attributes and errors of restride.

mod data_type;
mod error;

pub use data_type::DataType;
pub use error::{Error, ErrorKind, Result};
