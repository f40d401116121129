//! Quantizes Hugging Face models, and turns quantized ones back into floats.
//!
//! Weights are rounded to the nearest code, without calibration.
//!
//! ```no_run
//! use restride_formats::checkpoint::{Conversion, Format};
//!
//! let conversion = Conversion::new("SmolLM2-135M", Format::Int4).group_size(64);
//! let report = conversion.write("SmolLM2-135M-int4")?;
//! println!("{} bytes became {}", report.bytes_before, report.bytes_after);
//! # Ok::<(), restride::Error>(())
//! ```

mod chooser;
mod config;
mod draft;
mod format;
mod json;
mod layers;
mod matrix;
mod model;
mod packing;
mod patterns;
mod plan;
mod report;
mod shard_file;
mod stored;
mod values;
mod writer;

use std::path::{Path, PathBuf};

use restride::Result;

pub use self::draft::ExistingFiles;
pub use self::format::Format;
pub use self::report::{Converted, LeftAlone, Progress, Reason, Report};
use self::{draft::Draft, model::Model, plan::Plan};
use crate::Cancellation;

/// The choices for converting one model. Its files must not change while it runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conversion {
    model: PathBuf,
    format: Format,
    group_size: Option<usize>,
    included: Vec<String>,
    excluded: Vec<String>,
    overwrite: bool,
    cancellation: Cancellation,
}

impl Conversion {
    /// `model` is a folder with `config.json` and safetensors files.
    pub fn new(model: impl Into<PathBuf>, format: Format) -> Self {
        Self {
            model: model.into(),
            format,
            group_size: None,
            included: Vec::new(),
            excluded: Vec::new(),
            overwrite: false,
            cancellation: Cancellation::new(),
        }
    }

    /// How many weights of a row share a scale. In `fp8-block` it is the side of a block.
    pub fn group_size(self, size: usize) -> Self {
        Self { group_size: Some(size), ..self }
    }

    /// Converts only the tensors that match one such pattern, and takes them for linear layers'
    /// weights where their names do not tell.
    ///
    /// A pattern matches whole parts of a dotted name, as `mlp` and `layers.0` do. `*` stands for
    /// any text, and `?` for one character.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.included.push(pattern.into());
        self
    }

    /// Copies the tensors that match as they are.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.excluded.push(pattern.into());
        self
    }

    /// Whether a model in the output folder may be replaced. The folder's other files stay.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Lets another thread stop the conversion, which then fails and leaves the output as it was.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }

    /// Says what [`Self::write`] would do, from the headers alone. The report has no errors' sizes.
    pub fn dry_run(&self, out: impl AsRef<Path>) -> Result<Report> {
        let model = Model::open(&self.model)?;
        let plan = Plan::new(self, &model)?;
        let existing_files = writer::output(self, &model, &plan, out.as_ref()).preview()?;
        Ok(Report { existing_files, ..plan.report })
    }

    /// Writes the converted model to the folder `out`, where it appears whole or not at all.
    pub fn write(&self, out: impl AsRef<Path>) -> Result<Report> {
        self.write_with_progress(out, |_| {})
    }

    /// As [`Self::write`], with a call before each tensor or batch of small ones.
    pub fn write_with_progress(
        &self,
        out: impl AsRef<Path>,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Result<Report> {
        let model = Model::open(&self.model)?;
        let plan = Plan::new(self, &model)?;
        let draft =
            Draft::new(writer::output(self, &model, &plan, out.as_ref()), &self.cancellation)?;
        writer::write(&model, plan, draft, &mut progress)
    }
}
