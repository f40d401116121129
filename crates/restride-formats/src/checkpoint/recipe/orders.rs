//! What the user has asked of a recipe.

use std::path::PathBuf;

use restride::{Error, ErrorKind, Result};

use crate::checkpoint::Format;
use crate::checkpoint::format::GroupSizes;

#[derive(Clone, Debug)]
pub(crate) struct Orders {
    pub(crate) format: Format,
    pub(crate) group_size: Option<usize>,
    pub(crate) included: Vec<String>,
    pub(crate) excluded: Vec<String>,
    pub(crate) mixes: Vec<Mix>,
    pub(crate) searches: bool,
    pub(crate) importance_matrix: Option<PathBuf>,
}

/// Another scheme for some weights.
#[derive(Clone, Debug)]
pub(crate) struct Mix {
    pub(crate) pattern: String,
    pub(crate) format: Format,
}

impl Orders {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            group_size: None,
            included: Vec::new(),
            excluded: Vec::new(),
            mixes: Vec::new(),
            searches: true,
            importance_matrix: None,
        }
    }

    /// Refuses choices that a GGUF file cannot have, and gives the number of its format.
    pub(crate) fn check_for_gguf(&self) -> Result<u32> {
        let file_type = |format: Format| {
            format.gguf_file_type().map_or_else(
                || {
                    refuse(
                        "scheme",
                        format!("is {format}, which a GGUF file cannot hold"),
                        "use one such as Q4_K_M, Q8_0 or f16, or name a folder",
                    )
                },
                Ok,
            )
        };
        self.mixes.iter().try_for_each(|mix| file_type(mix.format).map(drop))?;
        if let Some(size) = self.group_size {
            return refuse(
                "group size",
                format!("is {size}, but a GGUF file's types have their own"),
                "leave it out",
            );
        }
        self.check_search().and(file_type(self.format))
    }

    /// Refuses choices that contradict each other in a folder.
    pub(crate) fn check(&self) -> Result<()> {
        self.format.group_size(self.group_size)?;
        let mixes_with_others =
            |format: Format| format.coding().is_some_and(|x| x.compressed_tensors.is_some());
        for Mix { pattern, format } in &self.mixes {
            if !format.is_quantized() {
                return refuse(
                    "mix",
                    format!("gives {pattern:?} the plain type {format}"),
                    "exclude those tensors",
                );
            } else if !mixes_with_others(*format) || !mixes_with_others(self.format) {
                let problem =
                    format!("has {format} in a model of {}, and no loader takes both", self.format);
                return refuse(
                    "mix",
                    problem,
                    "mix int8, fp8, int4, int4-asym, mxfp4, mxfp8 and nvfp4",
                );
            }
        }
        self.check_search()
    }

    fn check_search(&self) -> Result<()> {
        let mut formats = self.mixes.iter().map(|mix| mix.format).chain([self.format]);
        match &self.importance_matrix {
            Some(_) if !self.searches => refuse(
                "importance matrix",
                "weighs a search, which is turned off".into(),
                "leave one of the two out",
            ),
            Some(_) if !formats.any(Format::searches) => {
                let problem = format!("weighs a search, and {} has none", self.format);
                refuse(
                    "importance matrix",
                    problem,
                    "leave it out, or use a scheme such as nvfp4, int4 or Q4_K_M",
                )
            }
            _ => Ok(()),
        }
    }

    /// The group size that is asked for in one of the formats. The two kinds of int4 share theirs.
    pub(super) fn group_size_of(&self, format: Format) -> Option<usize> {
        let both_fit =
            [format, self.format].iter().all(|own| own.groups() == Some(GroupSizes::Fitted));
        self.group_size.filter(|_| format == self.format || both_fit)
    }
}

fn refuse<T>(name: &str, problem: String, fix: &str) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidArgument, name, problem, fix))
}
