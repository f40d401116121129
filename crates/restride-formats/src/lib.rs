//! Reads and writes tensors as `.npy`, safetensors and raw files, reads those of GGUF files, and converts [`checkpoint`]s.
//!
//! A [`Location`] names one tensor. What is written appears whole or not at all.
//!
//! ```
//! use restride::DataType;
//! use restride_formats::Location;
//!
//! let folder = tempfile::tempdir()?;
//! let location = Location::new(folder.path().join("weights.safetensors:bias"));
//! location.write(DataType::S8, &[1, 3], &[4, 5, 6])?;
//!
//! let tensor = location.read(None)?;
//! assert_eq!((tensor.data_type(), tensor.shape()), (DataType::S8, Some(&[1, 3][..])));
//! assert_eq!(tensor.bytes(), [4, 5, 6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bytes;
pub mod checkpoint;
mod draft;
mod file;
mod gguf;
mod inspection;
mod location;
mod names;
mod new_file;
mod npy;
mod reader;
mod safetensors;
mod tensor;
mod update;

pub use draft::{Draft, DraftOptions};
pub use inspection::{Inspection, TensorSummary};
pub use location::Location;
pub use reader::Reader;
pub use restride_output::Cancellation;
pub use tensor::{Tensor, logical_dims, physical_shape};
