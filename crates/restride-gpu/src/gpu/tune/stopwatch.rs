//! Times a plan's launches on a stream and on buffers of its own, so that it touches none of the
//! caller's.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use restride_common::Result;
use restride_plan::Plan;
use restride_xpu::{Buffer, Engine, Launch, Stream};

use crate::fault::RECORD_BYTES;
use crate::gpu::launch::{Given, PlannedLaunch};
use crate::samples::sample_buffers;

/// About how long a timed series of executions takes. Starting it and waiting for its end add about
/// a hundredth to that.
const SERIES_TIME: Duration = Duration::from_millis(2);
const MOST_EXECUTIONS: u128 = 100;

pub(super) struct Stopwatch<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    /// It is made for the first timing, since a plan whose choices are all known needs none.
    setup: OnceLock<Result<Setup>>,
}

struct Setup {
    stream: Stream,
    /// One for each of the plan's buffers.
    buffers: Vec<Buffer>,
    /// The fault record that the kernels get. It is never read.
    record: Buffer,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn new(engine: &'a Engine, plan: &'a Plan) -> Self {
        Self { engine, plan, setup: OnceLock::new() }
    }

    /// How long one execution of one of the plan's launches takes.
    pub(super) fn time(&self, launch: &PlannedLaunch) -> Result<Duration> {
        let setup = self.setup.get_or_init(|| Setup::new(self.engine, self.plan));
        let Setup { stream, buffers, record } = setup.as_ref().map_err(Clone::clone)?;
        let scalars = Vec::from_iter(self.plan.scalars().iter().map(|arg| arg.bits));
        let mut filled = Vec::new();
        launch.fill(Given { engine: self.engine, buffers, scalars: &scalars }, &mut filled)?;
        // SAFETY: each buffer is a separate one, of the size that its descriptor needs.
        let launches = filled.iter().map(|own| unsafe { own.bind(Some(record)) });
        let launches: Vec<Launch> = launches.collect::<Result<_>>()?;
        let series = |executions: u32| {
            let start = Instant::now();
            (0..executions).flat_map(|_| &launches).try_for_each(|own| stream.launch(own))?;
            stream.wait().map(|()| start.elapsed() / executions)
        };
        // A driver may load a kernel at its first launch.
        let once = series(1).and_then(|_| series(1))?;
        match (SERIES_TIME.as_nanos() / once.as_nanos().max(1)).min(MOST_EXECUTIONS) {
            0 => Ok(once),
            executions => series(executions as u32 + 1),
        }
    }
}

impl Setup {
    fn new(engine: &Engine, plan: &Plan) -> Result<Self> {
        let stream = engine.stream()?;
        let buffers = sample_buffers(plan, &stream)?;
        Ok(Self { stream, buffers, record: engine.alloc(RECORD_BYTES as u64)? })
    }
}
