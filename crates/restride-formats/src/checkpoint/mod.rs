//! Quantizes Hugging Face models, turns quantized ones back into floats, and makes GGUF files of them.
//!
//! A conversion has three parts. The *source* says which tensors there are and how each decodes, the
//! *recipe* which scheme each gets, and the *target* what they are called and what describes them. No
//! model is run, so nothing is calibrated but by an importance matrix.
//!
//! ```no_run
//! use restride_formats::checkpoint::{Conversion, Format};
//!
//! let conversion = Conversion::new("SmolLM2-135M", Format::Int4).group_size(64);
//! let report = conversion.write("SmolLM2-135M-int4")?;
//! println!("{} bytes became {}", report.bytes_before, report.bytes_after);
//! # Ok::<(), restride::Error>(())
//! ```

pub(crate) mod arithmetic;
mod draft;
mod format;
mod json;
mod layers;
mod loaders;
mod plan;
mod recipe;
mod report;
pub(crate) mod source;
mod target;
mod work;

use std::path::{Path, PathBuf};

use restride::{Engine, Error, ErrorKind, Result};

use self::draft::{Draft, Output, Shape};
pub use self::format::Format;
use self::plan::Plan;
use self::recipe::{Mix, Orders, Patterns};
pub use self::report::{
    Amount, Converted, ExistingFiles, LeftAlone, LinearWeights, Loader, Origin, Progress, Reason,
    Report, Support, Verdict,
};
use self::source::Source;
use self::target::writer;
use crate::{Cancellation, gguf, names};

/// The choices for converting one model. Its files must not change while it runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conversion {
    model: PathBuf,
    orders: Orders,
    engine: Engine,
    overwrite: bool,
    cancellation: Cancellation,
}

impl Conversion {
    /// `model` is a folder with `config.json` and safetensors files. The plain formats also take a
    /// diffusers pipeline, a PEFT adapter and a lone safetensors file. A GGUF file converts to another.
    pub fn new(model: impl Into<PathBuf>, format: Format) -> Self {
        Self {
            model: model.into(),
            orders: Orders::new(format),
            engine: Engine::cpu(),
            overwrite: false,
            cancellation: Cancellation::new(),
        }
    }

    /// How many weights of a row share a scale. In `fp8-block` it is the side of a block.
    /// Without it, `int4` and `int4-asym` take a size that fits the model.
    pub fn group_size(mut self, size: usize) -> Self {
        self.orders.group_size = Some(size);
        self
    }

    /// Converts only the tensors that match one such pattern, and takes them for linear layers'
    /// weights where their names do not tell.
    ///
    /// A pattern matches whole parts of a dotted name, as `mlp` and `layers.0` do. `*` stands for
    /// any text, and `?` for one character. `re:` starts a regular expression for a module's name,
    /// as in llm-compressor. Layers that a loader fuses are included and excluded together.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.orders.included.push(pattern.into());
        self
    }

    /// Copies the tensors that match as they are. If both models are quantized, those are decoded instead.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.orders.excluded.push(pattern.into());
        self
    }

    /// Gives another scheme to the weights that match, and to those that a loader fuses with them. Of several
    /// such patterns, the last wins.
    pub fn mix(mut self, pattern: impl Into<String>, format: Format) -> Self {
        self.orders.mixes.push(Mix { pattern: pattern.into(), format });
        self
    }

    /// Whether `int4`, `int4-asym`, `nvfp4` and the GGUF types below 8 bits search for each group's best scale, as they do by default.
    /// Without that, scales follow from the largest magnitudes, as in other tools.
    pub fn search(mut self, searches: bool) -> Self {
        self.orders.searches = searches;
        self
    }

    /// Weighs the search by an importance matrix that `llama-imatrix` has made of this model.
    pub fn importance_matrix(mut self, file: impl Into<PathBuf>) -> Self {
        self.orders.importance_matrix = Some(file.into());
        self
    }

    /// Where weights are decoded, cast and quantized. Every engine gives the same files.
    pub fn engine(self, engine: &Engine) -> Self {
        Self { engine: engine.clone(), ..self }
    }

    /// Whether a model in the output folder may be replaced. The folder's other files stay.
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Lets another thread stop the conversion, which then fails and leaves the output as it was.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }

    /// Says what [`Self::write`] would do, without reading the weights. The report has no errors' sizes.
    pub fn dry_run(&self, out: impl AsRef<Path>) -> Result<Report> {
        if self.writes_gguf(out.as_ref())? {
            let plan = target::gguf::Plan::new(&self.model, &self.orders)?;
            let existing_files = plan.output(out.as_ref(), self.overwrite).preview()?;
            return Ok(Report { existing_files, ..plan.report });
        }
        let (source, patterns) = self.open()?;
        let plan = Plan::new(&self.orders, &patterns, &source)?;
        let existing_files = self.output(&source, &plan, out.as_ref())?.preview()?;
        Ok(Report { existing_files, ..plan.report })
    }

    /// Writes the converted model to `out`, where it appears whole or not at all. That is a GGUF file if its name
    /// ends in `.gguf`, and else a folder.
    pub fn write(&self, out: impl AsRef<Path>) -> Result<Report> {
        self.write_with_progress(out, |_| {})
    }

    /// As [`Self::write`], with a call before each tensor or batch of small ones.
    pub fn write_with_progress(
        &self,
        out: impl AsRef<Path>,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Result<Report> {
        if self.writes_gguf(out.as_ref())? {
            let plan = target::gguf::Plan::new(&self.model, &self.orders)?;
            let draft = Draft::new(plan.output(out.as_ref(), self.overwrite), &self.cancellation)?;
            return plan.write(draft, &self.engine, &mut progress);
        }
        let (source, patterns) = self.open()?;
        let plan = Plan::new(&self.orders, &patterns, &source)?;
        let draft = Draft::new(self.output(&source, &plan, out.as_ref())?, &self.cancellation)?;
        writer::write(&source, plan, draft, &self.engine, &mut progress)
    }

    /// Refuses a folder as the output where the source or the scheme needs a GGUF file.
    fn writes_gguf(&self, out: &Path) -> Result<bool> {
        let format = self.orders.format;
        let problem = match () {
            () if gguf::names_a_file(out) => return Ok(true),
            () if gguf::names_a_file(&self.model) => {
                "would be a folder, but a model's configuration and tokenizer cannot be rebuilt in full from a GGUF file".into()
            }
            () if format.is_only_for_gguf() => format!("would be a folder, but only a GGUF file holds {format}"),
            () => return Ok(false),
        };
        Err(Error::new(
            ErrorKind::InvalidArgument,
            out.display(),
            problem,
            "name a file that ends in .gguf",
        ))
    }

    /// The source, with its experts in the form that the target needs, and the patterns for its names.
    fn open(&self) -> Result<(Source, Patterns)> {
        let mut source = Source::open(&self.model)?;
        let patterns = Patterns::new(&self.orders)?;
        for model in &mut source.models {
            recipe::arrange_experts(model, self.orders.format, &patterns)?;
        }
        patterns.check_each_matches(&source)?;
        Ok((source, patterns))
    }

    fn output(&self, source: &Source, plan: &Plan<'_>, out: &Path) -> Result<Output> {
        Ok(Output {
            path: out.to_owned(),
            shape: shape_of_output(source, out)?,
            source: source.path.clone(),
            source_files: source.files(),
            overwrite: self.overwrite,
            files: writer::files(source, plan),
        })
    }
}

/// Refuses a name that promises a format which the output would not have.
fn shape_of_output(source: &Source, out: &Path) -> Result<Shape> {
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let problem = match extension.as_str() {
        // A folder that is there already has this name by the user's own choice.
        _ if out.is_dir() => return Ok(Shape::Folder),
        "safetensors" if source.path.is_file() => return Ok(Shape::File),
        "safetensors" => "names one file, but the model is a folder of several".to_owned(),
        other if names::is_format(other) || ["bin", "npy"].contains(&other) => {
            format!("ends in .{other}, but only safetensors and GGUF files are written")
        }
        _ => return Ok(Shape::Folder),
    };
    let fix = format!("name a folder that does not end in .{extension}");
    Err(Error::new(ErrorKind::InvalidArgument, out.display(), problem, fix))
}
