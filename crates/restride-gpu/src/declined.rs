//! An implementation's way to say no.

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

/// Plain loads and stores fail to be emitted only where a thread would store half a byte.
impl From<BridgeError> for Declined {
    fn from(error: BridgeError) -> Self {
        Self::new("to store whole bytes", error)
    }
}
