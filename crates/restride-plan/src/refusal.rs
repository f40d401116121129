//! What every engine's dispatch shares. *Dispatch* offers a stage to an engine's implementations in
//! order, until one accepts it. Each one that declines gives a [`Refusal`], which says why.

use std::fmt;

use restride_common::{Error, ErrorKind, Result};

/// The name of the *reference* implementation, which every engine has. It works on one element at a
/// time. A problem can have several plans, and the reference can run at least one of them.
pub const REFERENCE: &str = "ref:any";

/// An implementation's reason for declining a stage. It is no error: dispatch moves on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    implementation: &'static str,
    needs: String,
    found: String,
}

impl Refusal {
    /// A refusal that reads `implementation declined: needs ..., but ...`.
    pub fn new(implementation: &'static str, needs: impl ToString, found: impl ToString) -> Self {
        Self { implementation, needs: needs.to_string(), found: found.to_string() }
    }

    /// The implementation that declined.
    pub fn implementation(&self) -> &str {
        self.implementation
    }

    /// What it needs.
    pub fn needs(&self) -> &str {
        &self.needs
    }

    /// What it found instead.
    pub fn found(&self) -> &str {
        &self.found
    }
}

/// The implementations in `list` that dispatch may try: all of them, or only the one that the
/// caller has `named`.
pub fn implementations_to_try<'a, T>(
    list: &'a [T],
    name_of: impl Fn(&T) -> &str,
    named: Option<&str>,
) -> Result<&'a [T]> {
    let Some(named) = named else { return Ok(list) };
    list.iter().find(|entry| name_of(entry) == named).map(std::slice::from_ref).ok_or_else(|| {
        let names: Vec<&str> = list.iter().map(name_of).collect();
        Error::unknown("implementation", named, &names)
    })
}

/// A refusal becomes an error when no other implementation is left to try.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(ErrorKind::Unsupported, "implementation", refusal, "name another one, or none")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} declined: needs {}, but {}", self.implementation, self.needs, self.found)
    }
}
