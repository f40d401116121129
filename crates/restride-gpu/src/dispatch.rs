//! The ordered list of implementations, and why each one declines.

use std::fmt::Display;
use std::sync::Arc;

use restride_common::{Error, Result};
use restride_ir::Kernel;
use restride_plan::{REFERENCE, Refusal, candidates};
use restride_xpu::KernelBlob;

use crate::emit::{self, Grid};
use crate::extend::{Declined, Extension, Request, require};
use crate::form::{Form, Job};
use crate::general::{self, Search};
use crate::schedule::{Schedule, Tiling};

type Attempt = fn(&Search<'_>) -> Result<Schedule, Declined>;

#[derive(Clone)]
enum Kind {
    Scheduled(Attempt),
    Extension(Arc<dyn Extension>),
    /// It takes every job.
    Reference,
}

const GENERAL: [(&str, Kind); 5] = [
    ("stream", Kind::Scheduled(general::stream)),
    ("tile", Kind::Scheduled(general::tile)),
    ("stage", Kind::Scheduled(general::stage)),
    ("gather", Kind::Scheduled(general::gather)),
    (REFERENCE, Kind::Reference),
];

/// What a caller can ask of dispatch.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// The only implementation to try.
    pub implementation: Option<&'a str>,
    /// Whether problems of other sizes will follow, so that a kernel should serve them too.
    pub varying_shapes: bool,
    /// Takes the kernels from here, so that creation compiles nothing. Binding a caller's memory
    /// that starts off a 64-byte boundary may still need other kernels.
    pub blob: Option<&'a KernelBlob<'a>>,
    /// For tuning: the only tiling to try. An implementation declines one that is not safe for it.
    #[doc(hidden)]
    pub tiling: Option<&'a Tiling>,
}

impl<'a> Options<'a> {
    /// Tries no other implementation than this one.
    pub fn only(implementation: &'a str) -> Self {
        Self { implementation: Some(implementation), ..Self::default() }
    }
}

/// How an implementation shares a job among work-groups.
pub(crate) enum Sharing {
    Boxes(Box<Schedule>),
    Elements,
    /// The grid's total, in an extension's way.
    Described(String),
}

/// The implementation that took a form.
pub(crate) struct Choice {
    pub(crate) implementation: &'static str,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) sharing: Sharing,
    pub(crate) grid: Grid,
    /// Whether the form alone decided it.
    pub(crate) reusable: bool,
}

impl Choice {
    pub(crate) fn groups(&self, job: &Job) -> u64 {
        match &self.sharing {
            Sharing::Boxes(schedule) => emit::box_count(&job.window, schedule),
            Sharing::Elements => emit::reference_groups(job),
            Sharing::Described(_) => self.grid.total,
        }
    }

    pub(crate) fn describe(&self, job: &Job) -> String {
        let how: &dyn Display = match &self.sharing {
            Sharing::Boxes(schedule) => schedule,
            Sharing::Elements => &"a thread for each element",
            Sharing::Described(text) => text,
        };
        format!("{}: {} work-groups; {how}", self.implementation, self.groups(job))
    }
}

/// An engine's implementations, in the order in which they are tried.
pub(crate) struct List(Vec<(&'static str, Kind)>);

impl List {
    pub(crate) fn new(extensions: &[Arc<dyn Extension>]) -> Self {
        let with_earlier = |general: (&'static str, Kind)| {
            let earlier = extensions.iter().filter(move |extension| {
                let named = GENERAL.iter().find(|known| known.0 == extension.precedes());
                named.map_or(REFERENCE, |known| known.0) == general.0
            });
            earlier
                .map(|extension| (extension.name(), Kind::Extension(Arc::clone(extension))))
                .chain([general])
        };
        Self(GENERAL.into_iter().flat_map(with_earlier).collect())
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|entry| entry.0).collect()
    }

    /// The implementation with this name, if there is a name, and whether it is an extension.
    pub(crate) fn find(&self, name: Option<&str>) -> Result<Option<(&'static str, bool)>> {
        let (found, kind) = &candidates(&self.0, |entry| entry.0, name)?[0];
        Ok(name.map(|_| (*found, matches!(kind, Kind::Extension(_)))))
    }

    /// The first implementation that takes a form, and its kernel. There is no kernel if that is
    /// the reference and the form has several destinations: it takes them one by one.
    pub(crate) fn dispatch(
        &self,
        request: &Request<'_>,
        options: Options<'_>,
    ) -> Result<(Choice, Option<Kernel>)> {
        let (form, info) = (request.form, request.engine.info());
        let search = Search::new(form, info, options);
        let (mut refusals, mut reusable) =
            (Vec::new(), options.tiling.is_none() && options.blob.is_none());
        for &(implementation, ref kind) in
            candidates(&self.0, |entry| entry.0, options.implementation)?
        {
            let emitted = match kind {
                Kind::Reference if form.search().is_some() && !form.merges() => {
                    Err(("scales that are known".into(), "they are to be found".into()))
                }
                Kind::Reference if !form.one_dst => {
                    Ok((None, Grid::new(0, info), Sharing::Elements))
                }
                Kind::Reference => {
                    let emitted = emit::reference(form, info)
                        .map_err(|error| Error::internal(implementation, error))?;
                    Ok((Some(emitted.0), emitted.1, Sharing::Elements))
                }
                Kind::Scheduled(attempt) => whole_bytes(form).and_then(|()| {
                    let schedule = attempt(&search)?;
                    let (kernel, grid) = emit::boxes(implementation, form, &schedule, info)
                        .map_err(emit::declined)?;
                    Ok((Some(kernel), grid, Sharing::Boxes(Box::new(schedule))))
                }),
                Kind::Extension(extension) => {
                    reusable &= !extension.reads_descriptors();
                    let is_fixed = form.position.is_none() || !extension.reads_descriptors();
                    let generator = whole_bytes(form)
                        .and_then(|()| require(is_fixed, "dst to stay in place", "it slides"))
                        .and_then(|()| {
                            require(form.search().is_none(), "known scales", "it finds them")
                        })
                        .and_then(|()| extension.generate(request));
                    generator.map(|done| {
                        (
                            Some(done.cx.builder.finish()),
                            done.grid,
                            Sharing::Described(done.description),
                        )
                    })
                }
            };
            match emitted {
                Ok((kernel, grid, sharing)) => {
                    return Ok((
                        Choice { implementation, refusals, sharing, grid, reusable },
                        kernel,
                    ));
                }
                Err((needs, found)) => {
                    let refusal = Refusal::new(implementation, needs, found);
                    tracing::debug!("{refusal}");
                    refusals.push(refusal);
                }
            }
        }
        Err(refusals.remove(0).into())
    }
}

fn whole_bytes(form: &Form) -> Result<(), Declined> {
    let whole = form.classes.iter().all(|class| class.spare_nibble.is_none());
    require(whole, "to store whole bytes", "dst has an odd number of 4-bit elements")
}
