//! The ordered list of implementations, and which of them takes a form.

use std::sync::Arc;

use restride_common::{Error, Result};
use restride_ir::{Features, Kernel, VerifiedKernel};
use restride_plan::{REFERENCE, Refusal, Work, implementations_to_try};

use crate::choice::{Choice, SavedChoice, SavedRefusal};
use crate::declined::{Declined, require};
use crate::emit::{self, Emitted, Grid};
use crate::extend::{Extension, Request};
use crate::form::Job;
use crate::general::{self, Tilings, Wanted};
use crate::review::{self, Reviewed};
use crate::schedule::{Schedule, Tiling};

/// One way to write a kernel.
#[derive(Clone)]
pub(crate) struct Implementation {
    pub(crate) name: &'static str,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// The kernel follows a schedule. The function picks that schedule, or says why there is none.
    Scheduled(fn(&Tilings<'_>) -> Result<Schedule, Declined>),
    /// Another crate writes the kernel.
    Extension(Arc<dyn Extension>),
    /// The *reference*: a slow kernel with a thread for each element, which is tried last.
    Reference,
}

/// The implementations that every device has.
const GENERAL: [Implementation; 5] = [
    Implementation { name: "stream", kind: Kind::Scheduled(general::stream) },
    Implementation { name: "tile", kind: Kind::Scheduled(general::tile) },
    Implementation { name: "stage", kind: Kind::Scheduled(general::stage) },
    Implementation { name: "gather", kind: Kind::Scheduled(general::gather) },
    Implementation { name: REFERENCE, kind: Kind::Reference },
];

/// How a kernel shares a job among work-groups.
#[derive(Clone)]
enum Sharing {
    /// A work-group for each box of this schedule.
    Boxes(Box<Schedule>),
    /// A thread for each element, in work-groups of this size.
    Elements { threads: i64 },
    /// An extension shares the job in its own way, which this text describes. All [`Grid::total`]
    /// work-groups are launched.
    Described(String),
}

/// What was chosen for a form, and what follows from that.
#[derive(Clone)]
pub(crate) struct Decision {
    pub(crate) implementation: &'static str,
    /// Why the implementations that were tried before the chosen one declined.
    pub(crate) refusals: Vec<Refusal>,
    sharing: Sharing,
    pub(crate) grid: Grid,
    /// Whether the decision depends on nothing but the form, so that it may be cached for other
    /// jobs of that form.
    pub(crate) is_by_form: bool,
    /// Whether tuning has picked it, by timing it and other choices on the device.
    pub(crate) is_tuned: bool,
}

/// A decision with its kernel, which is not yet compiled.
pub(crate) struct Chosen {
    pub(crate) decision: Decision,
    /// None if the reference is chosen for a form with several destinations. Its kernel stores to
    /// only one, so the caller must then make a job of each piece.
    pub(crate) kernel: Option<Code>,
}

impl Chosen {
    fn tiling(&self) -> Option<&Tiling> {
        self.decision.schedule().map(|schedule| &schedule.tiling)
    }

    /// Its cost once its kernel's census is included. None if it has no schedule, or if its tiling
    /// does not fit the device. The census needs the optimized kernel, which is kept so that it
    /// need not be optimized again when it is compiled.
    fn reviewed_cost(&mut self, request: &Request<'_>) -> Result<Option<f64>> {
        let Some(schedule) = self.decision.schedule() else { return Ok(None) };
        let info = request.engine.info();
        let code = self.kernel.take().expect("a schedule has a kernel");
        let kernel = code.optimized(info.features)?;
        let estimate = review::estimate(request.form, schedule, &kernel, info);
        self.kernel = Some(Code::Optimized(kernel));
        Ok(estimate.map(|estimate| estimate.reviewed_cost()))
    }
}

/// A kernel's IR, which is optimized when that is first needed.
pub(crate) enum Code {
    Written(Box<Kernel>),
    Optimized(VerifiedKernel),
}

impl Code {
    pub(crate) fn optimized(self, features: Features) -> Result<VerifiedKernel> {
        match self {
            Self::Written(kernel) => {
                let name = kernel.name().to_owned();
                restride_ir::compile(*kernel, features)
                    .map_err(|error| Error::internal(name, error))
            }
            Self::Optimized(kernel) => Ok(kernel),
        }
    }
}

impl From<Kernel> for Code {
    fn from(kernel: Kernel) -> Self {
        Self::Written(Box::new(kernel))
    }
}

/// An engine's implementations, in the order in which they are tried.
pub(crate) struct Implementations(Vec<Implementation>);

impl Implementations {
    /// The general implementations, with each extension inserted before the one that it names.
    pub(crate) fn new(extensions: &[Arc<dyn Extension>]) -> Self {
        let mut all = GENERAL.to_vec();
        for extension in extensions {
            let before = all.iter().position(|known| known.name == extension.precedes());
            let own =
                Implementation { name: extension.name(), kind: Kind::Extension(extension.clone()) };
            all.insert(before.unwrap_or(all.len() - 1), own);
        }
        Self(all)
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|own| own.name).collect()
    }

    /// The implementation with this name.
    pub(crate) fn find(&self, name: &str) -> Result<&Implementation> {
        Ok(&implementations_to_try(&self.0, |own| own.name, Some(name))?[0])
    }

    /// Chooses the implementation and the tiling for a form. If an implementation is named, only
    /// that one is tried. Otherwise the first that takes the form is chosen, unless a review
    /// prefers another tiling. If none is named, a quantize that would be faster in two passes is
    /// refused.
    pub(crate) fn choose(&self, request: &Request<'_>, named: Option<&str>) -> Result<Chosen> {
        let wanted = if named.is_some() { Wanted::CheapestOnItsPath } else { Wanted::Cheapest };
        let chosen = self.first_that_takes(request, named, wanted)?;
        let (Some(tiling), None) = (chosen.tiling(), named) else { return Ok(chosen) };
        let (form, info) = (request.form, request.engine.info());
        // A quantize that finds its scales in the pass that writes its codes can be slower than two
        // passes. The later implementations would then be slower still. So the form is refused, and
        // the caller takes the plan that finds the scales in stages of their own.
        general::check_one_pass_pays(form, tiling)
            .map_err(|own| Refusal::new(chosen.decision.implementation, own.needs, own.found))?;
        if review::may_pay(form, info) { self.after_review(request, chosen) } else { Ok(chosen) }
    }

    /// The winner of a review if the form is hard, and otherwise `usual`, the cost model's choice.
    fn after_review(&self, request: &Request<'_>, mut usual: Chosen) -> Result<Chosen> {
        let Request { form, engine, .. } = *request;
        let write =
            |tiling: &Tiling| self.first_that_takes(request, None, Wanted::Reviewed(tiling));
        if let Some(winner) = review::earlier_winner(form, engine) {
            return if usual.tiling() == Some(&winner) { Ok(usual) } else { write(&winner) };
        }
        let Some(cost) = usual.reviewed_cost(request)?.filter(|&cost| cost > review::HARD_COST)
        else {
            return Ok(usual);
        };
        let mut rivals = general::shortlist(form, engine.info());
        rivals.retain(|tiling| Some(tiling) != usual.tiling());
        let best_rival = review::cheapest_of(&rivals, |tiling| {
            let mut chosen = write(tiling).ok()?;
            Some(Reviewed { cost: chosen.reviewed_cost(request).ok()??, chosen })
        });
        let winner = best_rival.filter(|own| own.cost < cost).map_or(usual, |own| own.chosen);
        review::keep_winner(form, engine, winner.tiling().expect("it has a reviewed cost"));
        Ok(winner)
    }

    /// Takes a caller's choice. It is an error if that choice is not safe for the form.
    pub(crate) fn follow(&self, request: &Request<'_>, choice: &Choice) -> Result<Chosen> {
        let wanted = choice.tiling.as_ref().map_or(Wanted::CheapestOnItsPath, Wanted::Unchecked);
        self.first_that_takes(request, Some(&choice.implementation), wanted)
    }

    /// Takes the choice that an earlier process saved for the same form. The refusals that were
    /// saved with it are restored too.
    pub(crate) fn restore(&self, request: &Request<'_>, saved: &SavedChoice) -> Result<Chosen> {
        let Choice { implementation, tiling } = &saved.choice;
        let wanted = tiling.as_ref().map_or(Wanted::CheapestOnItsPath, Wanted::KnownSafe);
        let mut chosen = self.first_that_takes(request, Some(implementation), wanted)?;
        chosen.decision.is_tuned = saved.is_tuned;
        for SavedRefusal { implementation, needs, found } in &saved.refusals {
            chosen.decision.refusals.push(Refusal::new(
                self.find(implementation)?.name,
                needs,
                found,
            ));
        }
        Ok(chosen)
    }

    /// The first implementation that accepts `tiling`, or only the named one. The tiling is not
    /// checked, so it must be one of the candidates that `schedule` has made for this form.
    pub(crate) fn with_tiling(
        &self,
        request: &Request<'_>,
        named: Option<&str>,
        tiling: &Tiling,
    ) -> Result<Chosen> {
        let mut chosen = self.first_that_takes(request, named, Wanted::KnownSafe(tiling))?;
        // The earlier implementations have only declined this tiling, which says nothing about the
        // form.
        chosen.decision.refusals.clear();
        Ok(chosen)
    }

    /// Tries the implementations in order, or only the named one. If all decline, the error is the
    /// first refusal.
    fn first_that_takes(
        &self,
        request: &Request<'_>,
        named: Option<&str>,
        wanted: Wanted<'_>,
    ) -> Result<Chosen> {
        let tilings = Tilings::new(request.form, request.engine.info(), wanted);
        let (mut refusals, mut is_by_form) = (Vec::new(), true);
        for implementation in implementations_to_try(&self.0, |own| own.name, named)? {
            if let Kind::Extension(extension) = &implementation.kind {
                is_by_form &= !extension.reads_descriptors();
            }
            match implementation.attempt(request, &tilings) {
                Ok(Attempt { sharing, grid, kernel }) => {
                    let implementation = implementation.name;
                    let decision = Decision {
                        implementation,
                        refusals,
                        sharing,
                        grid,
                        is_by_form,
                        is_tuned: false,
                    };
                    return Ok(Chosen { decision, kernel: kernel.map(Code::from) });
                }
                Err(Declined { needs, found }) => {
                    let refusal = Refusal::new(implementation.name, needs, found);
                    tracing::debug!("{refusal}");
                    refusals.push(refusal);
                }
            }
        }
        Err(Error::from(refusals.remove(0)))
    }
}

/// What an implementation makes of a form that it takes.
struct Attempt {
    sharing: Sharing,
    grid: Grid,
    kernel: Option<Kernel>,
}

impl Attempt {
    fn new(sharing: Sharing, Emitted { kernel, grid }: Emitted) -> Self {
        Self { sharing, grid, kernel: Some(kernel) }
    }
}

impl Implementation {
    /// Whether another crate writes its kernels.
    pub(crate) fn is_extension(&self) -> bool {
        matches!(self.kind, Kind::Extension(_))
    }

    /// Writes this implementation's kernel, or says why it declines. An implementation must decline
    /// if a thread would store half a byte, and only writing the kernel shows whether one would.
    fn attempt(&self, request: &Request<'_>, tilings: &Tilings<'_>) -> Result<Attempt, Declined> {
        let (form, info) = (request.form, request.engine.info());
        match &self.kind {
            Kind::Scheduled(pick) => {
                require(*form.work() != Work::Fill, "a source", "this only fills")?;
                let is_in_memory = form.classes[0].src().buffer_param.is_some();
                require(is_in_memory, "a source in memory", "this computes offsets")?;
                let schedule = pick(tilings)?;
                let emitted = emit::boxes(self.name, form, &schedule, info)?;
                Ok(Attempt::new(Sharing::Boxes(Box::new(schedule)), emitted))
            }
            Kind::Extension(extension) => {
                let maps_single_elements = matches!(form.work(), Work::Map { grouping: None, .. });
                require(maps_single_elements, "a map of single elements", "this has other work")?;
                let lookups = request.stage.lookups();
                let can_look_up =
                    !extension.reads_descriptors() && lookups.iter().all(|own| own.is_slide());
                require(
                    lookups.is_empty() || can_look_up,
                    "tensors that stay in place",
                    "one moves",
                )?;
                let (emitted, description) = extension.generate(request)?.finish();
                Ok(Attempt::new(Sharing::Described(description), emitted))
            }
            Kind::Reference => {
                let finds_nothing = form.work().grouping().is_none();
                require(finds_nothing, "scales that are known", "they are to be found")?;
                let sharing = Sharing::Elements { threads: emit::REFERENCE_THREADS };
                Ok(match form.one_dst {
                    true => Attempt::new(sharing, emit::reference(form, info)?),
                    false => Attempt { sharing, grid: Grid::new(0, info), kernel: None },
                })
            }
        }
    }
}

impl Decision {
    /// Its schedule, if its implementation has one.
    pub(crate) fn schedule(&self) -> Option<&Schedule> {
        match &self.sharing {
            Sharing::Boxes(schedule) => Some(schedule),
            Sharing::Elements { .. } | Sharing::Described(_) => None,
        }
    }

    /// The same decision with another schedule on the same path.
    pub(crate) fn with_schedule(self, schedule: Schedule) -> Self {
        Self { sharing: Sharing::Boxes(Box::new(schedule)), ..self }
    }

    /// The same decision for the reference, with work-groups of another size.
    pub(crate) fn with_reference_threads(self, threads: i64) -> Self {
        Self { sharing: Sharing::Elements { threads }, ..self }
    }

    pub(crate) fn choice(&self) -> Choice {
        let tiling = self.schedule().map(|schedule| schedule.tiling.clone());
        Choice { implementation: self.implementation.to_owned(), tiling }
    }

    /// The decision as it is saved, for the kernel with this [hash](SavedChoice::kernel).
    pub(crate) fn saved(&self, kernel: u64) -> SavedChoice {
        let saved = |refusal: &Refusal| SavedRefusal {
            implementation: refusal.implementation().to_owned(),
            needs: refusal.needs().to_owned(),
            found: refusal.found().to_owned(),
        };
        let refusals = self.refusals.iter().map(saved).collect();
        SavedChoice { kernel, choice: self.choice(), is_tuned: self.is_tuned, refusals }
    }

    /// How many work-groups a job needs.
    pub(crate) fn work_groups(&self, job: &Job) -> u64 {
        match &self.sharing {
            Sharing::Boxes(schedule) => emit::box_count(&job.window, schedule),
            Sharing::Elements { threads } => emit::reference_work_groups(job, *threads),
            Sharing::Described(_) => self.grid.total,
        }
    }

    /// Describes the decision for people to read. `work_groups` is how many work-groups its jobs
    /// have together.
    pub(crate) fn describe(&self, work_groups: u64) -> String {
        let how = match &self.sharing {
            Sharing::Boxes(schedule) => schedule.to_string(),
            Sharing::Elements { .. } => "a thread for each element".to_owned(),
            Sharing::Described(text) => text.clone(),
        };
        let tuned = if self.is_tuned { "; tuned" } else { "" };
        format!("{}: {work_groups} work-groups; {how}{tuned}", self.implementation)
    }
}
