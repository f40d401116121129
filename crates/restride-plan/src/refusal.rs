//! Why an implementation declines a valid problem.

use std::fmt;

/// An implementation's reason for declining a problem. It is no error: dispatch moves on.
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

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} declined: needs {}, but {}", self.implementation, self.needs, self.found)
    }
}
