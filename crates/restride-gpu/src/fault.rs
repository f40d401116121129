//! How a kernel tells the host of an index that is too large.
//!
//! Such an index is a *fault*. The kernel reports it in a *fault record*, or *record* for short,
//! which is a small buffer of zeros. The first thread that meets a fault claims the record and
//! fills it in. Each stream has a record of its own, so the error goes to whoever waits for the
//! work that caused it. But a stream can also capture its work for later replay (see
//! `Stream::is_recording`). Such work may be replayed on any stream, so it uses one record that the
//! whole engine shares.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use restride_common::{IndexFault, IndexKind, Result};
use restride_xpu::driver::lock;
use restride_xpu::{Buffer, Engine, Mapped, Stream};

/// The 32-bit word that is 1 once a thread has claimed the record.
pub(crate) const CLAIM_WORD: i64 = 0;
/// The position of the first of four 64-bit fields. They are those of an [`IndexFault`], in order.
pub(crate) const FIRST_FIELD: i64 = 1;
pub(crate) const RECORD_BYTES: usize = 40;

pub(crate) struct Record {
    pub(crate) buffer: Buffer,
    /// The same buffer, if the host can watch it.
    mapped: Option<Mapped>,
    /// Whether any work may have written it since it was last read.
    is_in_use: AtomicBool,
}

/// A record that is allocated when it is first needed.
#[derive(Default)]
struct Lazy(OnceLock<Arc<Record>>);

/// An engine's records.
#[derive(Default)]
pub(crate) struct Records {
    shared: Lazy,
    /// The record for which a bound primitive most recently had to prepare new launches. Primitives
    /// that are bound later prepare their launches for it at once, since most applications stay on
    /// one stream.
    latest: Mutex<Option<Arc<Record>>>,
}

impl Lazy {
    fn get_or_allocate(&self, engine: &Engine) -> Result<&Arc<Record>> {
        if let Some(record) = self.0.get() {
            return Ok(record);
        }
        let mapped = engine.alloc_mapped(RECORD_BYTES as u64)?;
        let buffer = match &mapped {
            Some(mapped) => mapped.buffer().clone(),
            None => engine.upload(&[0; RECORD_BYTES])?,
        };
        // SAFETY: kernels claim a record atomically, and nothing but an error's text depends on
        // what it holds.
        unsafe { buffer.leave_unordered() };
        Ok(self.0.get_or_init(|| Arc::new(Record { buffer, mapped, is_in_use: false.into() })))
    }
}

impl Records {
    /// The record that the next execution will probably use. This also allocates the shared record,
    /// because nothing can be allocated while a stream is capturing its work.
    pub(crate) fn likely(&self, engine: &Engine) -> Result<Arc<Record>> {
        let shared = self.shared.get_or_allocate(engine)?;
        Ok(Arc::clone(lock(&self.latest).as_ref().unwrap_or(shared)))
    }

    /// Makes a record the [likely](Self::likely) one.
    pub(crate) fn expect(&self, record: &Arc<Record>) {
        *lock(&self.latest) = Some(Arc::clone(record));
    }

    /// The record for work that is given to a stream now. The caller must
    /// [mark](Record::mark_as_in_use) it afterwards.
    pub(crate) fn for_work_on<'a>(&'a self, stream: &'a Stream) -> Result<&'a Arc<Record>> {
        let lazy = if stream.is_recording()? { &self.shared } else { stream.attachment::<Lazy>() };
        lazy.get_or_allocate(stream.engine())
    }

    /// Gives the error of the first index that was too large in a stream's work so far, or in any
    /// replayed work. It waits for the stream if there may be one.
    pub(crate) fn check(&self, stream: &Stream) -> Result<()> {
        let own = stream.attachment::<Lazy>().0.get();
        let own = own.filter(|record| record.is_in_use.swap(false, Ordering::AcqRel));
        // Captured work can be replayed at any time, so the shared record stays in use.
        let shared = self.shared.0.get().filter(|record| record.is_in_use.load(Ordering::Acquire));
        own.into_iter().chain(shared).try_for_each(|record| record.take_fault(stream))
    }

    /// As [`Self::check`], but it waits only if a record that the host can watch has a fault
    /// already.
    pub(crate) fn poll(&self, stream: &Stream) -> Result<()> {
        let has_fault = |lazy: &Lazy| lazy.0.get().and_then(|own| own.is_claimed()) == Some(true);
        if (has_fault(stream.attachment()) || has_fault(&self.shared)) && !stream.is_recording()? {
            self.check(stream)?;
        }
        Ok(())
    }
}

impl Record {
    pub(crate) fn mark_as_in_use(&self) {
        self.is_in_use.store(true, Ordering::Release);
    }

    /// Whether a thread has claimed it by now, if the host can see that.
    fn is_claimed(&self) -> Option<bool> {
        self.mapped.as_ref().map(|mapped| mapped.peek(4 * CLAIM_WORD as usize) != 0)
    }

    /// Waits for the stream. If the record then holds a fault, this clears the record and gives the
    /// fault as an error.
    fn take_fault(&self, stream: &Stream) -> Result<()> {
        if self.mapped.is_some() && stream.wait().map(|()| self.is_claimed())? == Some(false) {
            return Ok(());
        }
        let mut bytes = [0; RECORD_BYTES];
        stream.read(&self.buffer, 0, &mut bytes)?;
        let [claim, kind, position, value, bound] =
            std::array::from_fn(|at| i64::from_le_bytes(bytes.as_chunks().0[at]));
        if claim == 0 {
            return Ok(());
        }
        stream.write(&self.buffer, 0, &[0; RECORD_BYTES])?;
        let kind = IndexKind::ALL.get(kind as usize).copied().unwrap_or(IndexKind::Source);
        Err(IndexFault { kind, position, value, bound }.into())
    }
}
