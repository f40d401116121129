//! A primitive with its arguments, and how it is run.

use std::sync::{Arc, Mutex};

use restride_common::Result;
use restride_xpu::driver::lock;
use restride_xpu::{Engine, Launch, Stream};

use super::launch::Filled;
use crate::fault::{Record, Records};

/// For how many streams a primitive with indices keeps its launches.
const MOST_STREAMS: usize = 8;

/// A primitive with its arguments, ready to run any number of times.
#[derive(Clone)]
pub struct Bound(Launches);

#[derive(Clone)]
enum Launches {
    /// The launches serve any stream.
    Fixed(Arc<[Launch]>),
    /// The launches take the fault record of the stream that they run on, so each stream needs its
    /// own.
    Reporting(Arc<Reporting>),
}

struct Reporting {
    filled: Vec<Filled>,
    records: Arc<Records>,
    /// The launches for the records that were used last, the oldest first.
    by_record: Mutex<Vec<ForRecord>>,
}

struct ForRecord {
    record: Arc<Record>,
    launches: Arc<[Launch]>,
}

impl Bound {
    /// Binds launches. They get `records` if they can meet an index that is too large.
    ///
    /// # Safety
    ///
    /// The buffers that they were filled from have passed the plan's checks.
    pub(super) unsafe fn new(
        filled: Vec<Filled>,
        records: Option<&Arc<Records>>,
        engine: &Engine,
    ) -> Result<Self> {
        let Some(records) = records else {
            // SAFETY: the caller has checked the buffers.
            let launches = filled.iter().map(|launch| unsafe { launch.bind(None) });
            return Ok(Self(Launches::Fixed(launches.collect::<Result<_>>()?)));
        };
        let reporting =
            Reporting { filled, records: Arc::clone(records), by_record: Mutex::default() };
        reporting.launches(&records.likely(engine)?)?;
        Ok(Self(Launches::Reporting(Arc::new(reporting))))
    }

    /// Enqueues the work without waiting. It allocates nothing either, except when work with
    /// indices first runs on a stream.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        let run =
            |launches: &[Launch]| launches.iter().try_for_each(|launch| stream.launch(launch));
        match &self.0 {
            Launches::Fixed(launches) => run(launches),
            Launches::Reporting(reporting) => {
                let record = reporting.records.for_work_on(stream)?;
                let outcome = run(&reporting.launches(record)?);
                record.mark_as_in_use();
                outcome
            }
        }
    }
}

impl Reporting {
    fn launches(&self, record: &Arc<Record>) -> Result<Arc<[Launch]>> {
        let mut known = lock(&self.by_record);
        if let Some(own) = known.iter().find(|own| Arc::ptr_eq(&own.record, record)) {
            return Ok(Arc::clone(&own.launches));
        }
        self.records.expect(record);
        // SAFETY: the caller of `Bound::new` has checked the buffers.
        let launches = self.filled.iter().map(|own| unsafe { own.bind(Some(&record.buffer)) });
        let launches: Arc<[Launch]> = launches.collect::<Result<_>>()?;
        if known.len() == MOST_STREAMS {
            known.remove(0);
        }
        known.push(ForRecord { record: Arc::clone(record), launches: Arc::clone(&launches) });
        Ok(launches)
    }
}

impl std::fmt::Debug for Bound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bound").finish_non_exhaustive()
    }
}
