//! A point in a stream.

use std::sync::Arc;
use std::time::Duration;

use restride_common::Result;

use crate::{Engine, driver};

/// A point in a stream from [`Engine::timed_stream`], and the device's time there.
#[derive(Clone)]
pub struct Event {
    pub(crate) event: Arc<dyn driver::Event>,
    pub(crate) engine: Engine,
}

impl Event {
    /// Returns when the work before it is done.
    pub fn wait(&self) -> Result<()> {
        self.event.wait()
    }

    /// Waits for both events, and gives the device's time from the earlier one to this. It is zero
    /// if they came in the other order.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.engine.check_owns("event", &earlier.engine)?;
        earlier.wait().and_then(|()| self.wait())?;
        self.event.since(&*earlier.event)
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Event").field(&self.engine).finish()
    }
}
