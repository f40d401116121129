//! The one error type: a kind to match on, and a message with the argument, its value and the fix.

use std::fmt::{self, Display};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A value that makes no sense, and that no other kind describes.
    InvalidArgument,
    /// A layout's tag is malformed or does not fit the rank.
    InvalidTag,
    /// Two tensors, or a tensor and a parameter, have dims that do not fit together.
    DimsMismatch,
    /// Data has another type than its descriptor says.
    TypeMismatch,
    /// A size or an offset, counted in bits, does not fit an `i64`.
    SizeOverflow,
    /// Too many dims, blocks, post-ops or inputs.
    LimitExceeded,
    /// A destination's elements overlap each other or a source.
    Overlap,
    /// A buffer does not have the size that its descriptor needs.
    BufferSize,
    /// An index in a buffer was too large for its tensor.
    IndexOutOfRange,
    /// A buffer that the primitive needs was not given.
    MissingArgument,
    /// The problem is valid, but this engine or the implementation that was named declines it.
    Unsupported,
    /// The driver or the device is not there.
    EngineUnavailable,
    /// The host or the device cannot allocate that much.
    OutOfMemory,
    /// A driver or a device failed.
    Device,
    /// A cache blob is damaged, or is for another device, driver, library or problem.
    InvalidBlob,
    /// A kernel is in no cache, and its engine may not compile.
    NotCached,
    /// A file is missing, or is not what its name says.
    InvalidFile,
    /// The system failed to read or write a file.
    Io,
    /// The program cancelled the writing of an output.
    Cancelled,
    /// A fault in restride itself.
    Internal,
}

/// An error that names the argument, its value and the fix. The words are for people, and may
/// change; programs match on its [`kind`](Self::kind).
#[derive(Clone, thiserror::Error)]
#[error("{}: {}; {}", .0.argument, .0.problem, .0.fix)]
pub struct Error(Box<Parts>);

/// Prints the message, since this is what `unwrap` and a `main` that fails show to people.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

#[derive(Clone)]
struct Parts {
    kind: ErrorKind,
    argument: String,
    problem: String,
    fix: String,
}

impl Error {
    /// An error that reads `argument: problem; fix`.
    pub fn new(
        kind: ErrorKind,
        argument: impl Display,
        problem: impl Display,
        fix: impl Display,
    ) -> Self {
        let (argument, problem, fix) = (argument.to_string(), problem.to_string(), fix.to_string());
        Self(Box::new(Parts { kind, argument, problem, fix }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The argument at fault.
    pub fn argument(&self) -> &str {
        &self.0.argument
    }

    /// What is wrong with the argument, with its value.
    pub fn problem(&self) -> &str {
        &self.0.problem
    }

    /// What to do about it.
    pub fn fix(&self) -> &str {
        &self.0.fix
    }
}

/// The errors that several crates word alike.
impl Error {
    /// A name that is none of the known ones. The fix lists them, and first the one that is close.
    pub fn unknown(argument: impl Display, name: &str, known: &[&str]) -> Self {
        let small: String = name.chars().take(100).flat_map(char::to_lowercase).collect();
        let distances = known.iter().map(|known| (strsim::osa_distance(&small, known), known));
        let closest = distances.min_by_key(|x| x.0).filter(|x| x.0 <= small.len().div_ceil(4));
        // `gelu` is one slip from `relu`, but more likely means `gelu_erf`.
        let longer = known.iter().find(|known| known.starts_with(&format!("{small}_")));
        let fix = match longer.or(closest.map(|(_, closest)| closest)) {
            Some(closest) => format!("did you mean {closest}? Use one of"),
            None => "use one of".to_owned(),
        };
        let (problem, fix) =
            (format!("{name:?} is unknown"), format!("{fix} {}", known.join(", ")));
        Self::new(ErrorKind::InvalidArgument, argument, problem, fix)
    }

    /// A fault in the given part of restride itself.
    pub fn internal(part: impl Display, problem: impl Display) -> Self {
        Self::new(ErrorKind::Internal, part, problem, "this is a bug in restride, please report it")
    }

    /// Puts what the argument belongs to in front of its name: `tag` becomes `src tag`.
    #[must_use]
    pub fn within(mut self, owner: impl Display) -> Self {
        self.0.argument = format!("{owner} {}", self.0.argument);
        self
    }
}
