//! A GGUF file as the target.
//!
//! | Module | Job |
//! |---|---|
//! | [`from_model`], [`from_file`] | give the keys and the [weights](weight) of a Hugging Face model, or of another GGUF file |
//! | [`settings`], [`rope`], [`tokenizer`] | turn a model's configuration and tokenizer into keys |
//! | [`mix`] | picks each weight's type |
//! | [`writer`] | encodes the weights into the file |

mod from_file;
mod from_model;
mod mix;
mod pooling;
mod rope;
mod settings;
mod tokenizer;
mod weight;
mod writer;

use std::path::{Path, PathBuf};

use restride::Result;

use self::mix::Mix;
use self::weight::Weight;
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::draft::{Output, OutputFile, Role, Shape};
use crate::checkpoint::recipe::{ImportanceMatrix, Orders, Patterns};
use crate::checkpoint::{
    Converted, Format, LeftAlone, Loader, Origin, Reason, Report, Support, Verdict,
};
use crate::gguf::{self, Keys, Record, Value};

/// The version of the blocks' layouts.
const QUANTIZATION_VERSION: u32 = 2;
/// What the draft calls the only file.
const FILE: &str = "model.gguf";

/// A model as llama.cpp sees it, before its tensors have their types.
struct Contents {
    keys: Keys,
    weights: Vec<Weight>,
    /// The files that are read. The first holds weights.
    files: Vec<PathBuf>,
    stored_bytes: u64,
    dropped_tensors: Vec<String>,
}

/// The work on one weight.
struct Step {
    weight: Weight,
    record: Record,
    /// The importance of the columns of each of its parts, or nothing.
    importance: Vec<Array>,
    /// Its place in [`Report::converted`], unless its bytes are copied.
    converted: Option<usize>,
}

pub(crate) struct Plan {
    keys: Keys,
    steps: Vec<Step>,
    searches: bool,
    source: PathBuf,
    source_files: Vec<PathBuf>,
    pub(crate) report: Report,
}

impl Plan {
    pub(crate) fn new(source: &Path, orders: &Orders) -> Result<Self> {
        let file_type = orders.check_for_gguf()?;
        let Contents { mut keys, weights, mut files, stored_bytes, dropped_tensors } =
            if gguf::names_a_file(source) {
                from_file::read(source)?
            } else {
                from_model::read(source)?
            };
        keys.insert("general.file_type".into(), Value::of(file_type));
        keys.insert("general.quantization_version".into(), Value::of(QUANTIZATION_VERSION));

        let patterns = Patterns::new(orders)?;
        patterns
            .check_each_matches_one_of(&Vec::from_iter(weights.iter().flat_map(Weight::names)))?;
        let matrix = orders.importance_matrix.as_deref().map(ImportanceMatrix::open).transpose()?;
        matrix.iter().try_for_each(|own| {
            own.check_names(weights.iter().map(|weight| weight.name.as_str()))
        })?;
        files.extend(orders.importance_matrix.clone());

        let verdict =
            Verdict { loader: Loader::LlamaCpp, support: Support::Takes, knows_architecture: true };
        let mut report = Report {
            bytes_before: stored_bytes,
            dropped_tensors,
            loaders: vec![verdict],
            ..Report::default()
        };
        let (mix, mut steps) = (Mix::new(orders, &patterns, &keys, &weights), Vec::new());
        for weight in weights {
            let choice = mix.choose(&weight);
            weight.check_can_become(choice.ty)?;
            let (is_copied, format) =
                (weight.is_stored_as(choice.ty), Format::of_gguf_type(choice.ty));
            let importance = match &matrix {
                Some(matrix) if !is_copied && format.is_some_and(Format::searches) => {
                    matrix.of_gguf_weight(&weight.name, weight.columns(), weight.parts.len())?
                }
                _ => Vec::new(),
            };
            let record =
                Record { name: weight.name.clone(), shape: weight.shape.clone(), ty: choice.ty };
            report.bytes_after += record.size_in_bytes() as u64;
            match format.filter(|_| !is_copied) {
                Some(format) => report.converted.push(Converted {
                    name: weight.name.clone(),
                    format,
                    not_quantized: choice.reason.filter(|_| orders.format.is_quantized()),
                    origin: if weight.has_codes() { Origin::Decoded } else { Origin::Floats },
                    has_importance: !importance.is_empty(),
                    is_fallback: choice.is_fallback,
                    relative_error: None,
                }),
                None => report.left_alone.push(LeftAlone {
                    name: weight.name.clone(),
                    reason: choice.reason.unwrap_or(Reason::SameType),
                }),
            }
            let converted = (!is_copied).then(|| report.converted.len() - 1);
            steps.push(Step { weight, record, importance, converted });
        }
        Ok(Self {
            keys,
            steps,
            searches: orders.searches,
            source: source.to_owned(),
            source_files: files,
            report,
        })
    }

    pub(crate) fn output(&self, out: &Path, overwrite: bool) -> Output {
        Output {
            path: out.to_owned(),
            shape: Shape::File,
            source: self.source.clone(),
            source_files: self.source_files.clone(),
            overwrite,
            files: vec![OutputFile {
                path: FILE.into(),
                source: self.source_files[0].clone(),
                role: Role::Weights,
            }],
        }
    }
}
