//! The device and the context in which objects are made.

use std::sync::Arc;

use crate::api::Owned;
use crate::describe::Found;

/// A device with its context.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) found: Arc<Found>,
    pub(crate) context: Arc<Owned>,
}
