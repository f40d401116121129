//! The reason that an implementation gives when it does not take a job.
//!
//! With the implementation's name added, the reason becomes a *refusal*, a
//! [`restride_plan::Refusal`]. That is no error, because the next implementation is then tried.

use restride_ir::symbolic::BridgeError;

/// Why an implementation does not take a job. It reads as "needs ..., but ...".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declined {
    /// What the implementation needs.
    pub needs: String,
    /// What it found instead.
    pub found: String,
}

impl Declined {
    /// A reason that reads "needs `needs`, but `found`".
    pub fn new(needs: impl ToString, found: impl ToString) -> Self {
        Self { needs: needs.to_string(), found: found.to_string() }
    }
}

/// Declines unless a condition holds.
pub fn require(holds: bool, needs: impl ToString, found: impl ToString) -> Result<(), Declined> {
    if holds { Ok(()) } else { Err(Declined::new(needs, found)) }
}

/// Emitting ordinary loads and stores fails only if a thread would store half a byte, so the reason
/// always names that need.
impl From<BridgeError> for Declined {
    fn from(error: BridgeError) -> Self {
        Self::new("to store whole bytes", error)
    }
}
