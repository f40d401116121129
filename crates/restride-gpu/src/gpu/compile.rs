//! Takes a plan's phases from their pieces to launches of compiled kernels.

use std::sync::Arc;

use restride_common::Result;
use restride_plan::{Piece, Plan, REFERENCE, Stage, Timing, Variability};
use restride_xpu::{DeviceInfo, KernelBlob};
use rustc_hash::FxHashSet;

use super::bundle::{Agreed, agree};
use super::launch::{Compiled, PlannedLaunch};
use super::settled::{Keeping, Pick};
use super::tune::{Contender, Tuner};
use super::{CacheKey, Cached, Forms, Gpu, bounded};
use crate::choice::{Choice, SavedChoice};
use crate::choose::{Chosen, Code, Decision, Implementations};
use crate::emit::{self, Emitted, Grid};
use crate::extend::Request;
use crate::form::{Bundle, BundleForm, Form, Job, Member, Openness, Section, classes_by_job};
use crate::general::has_long_runs;
use crate::schedule::Tiling;

/// A stage with more jobs than this, or a phase with more forms, leaves numbers open so that its
/// jobs can share code. A kernel for each job would take more time to compile than its built-in
/// numbers save.
const MOST_SPECIALIZED: usize = 4;
/// A job gets its sizes and strides built in, even if they were to be open, when it has more points
/// than this and no long runs. For such a job, a large transpose for example, the faster kernel
/// saves more time than its compilation takes.
const MOST_GENERIC_POINTS: i64 = 1 << 22;

/// What the caller asked for at creation. It is kept because binding a misaligned buffer creates
/// kernels again, and those must follow the same wishes.
#[derive(Clone)]
pub(super) struct Wishes {
    pub(super) implementation: Option<&'static str>,
    pub(super) choice: Option<Choice>,
    /// The least openness of any stage.
    pub(super) openness: Openness,
}

/// Chooses and compiles the kernels of one plan.
#[derive(Clone, Copy)]
pub(super) struct Compiler<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) plan: &'a Plan,
    pub(super) wishes: &'a Wishes,
    pub(super) blob: Option<&'a KernelBlob<'a>>,
    pub(super) tuner: Option<&'a Tuner<'a>>,
}

/// A job's *spec*: its pieces, and how they are to be compiled.
#[derive(Clone)]
struct JobSpec<'a> {
    stage: &'a Stage,
    classes: Vec<&'a [Piece]>,
    implementation: Option<&'static str>,
    choice: Option<&'a Choice>,
    openness: Openness,
}

impl<'a> Compiler<'a> {
    fn info(self) -> &'a DeviceInfo {
        self.gpu.engine.info()
    }

    /// The launches of all phases, in order.
    pub(super) fn launches(self) -> Result<Vec<PlannedLaunch>> {
        let mut launches = Vec::new();
        for phase in self.plan.phases() {
            let mut bundled = Vec::new();
            for stage in phase {
                let mut specs = self.specs(stage)?;
                // Two jobs of one stage may each have a nibble of the byte at their seam.
                let has_nibbles = stage.pieces().iter().any(|own| own.dst.data_type.bits() == 4);
                if phase.len() > 1 && self.may_bundle()? && !(has_nibbles && specs.len() > 1) {
                    bundled.append(&mut specs);
                }
                specs.iter().try_for_each(|own| self.add_job(own, self.job(own), &mut launches))?;
            }
            self.add_bundles(&bundled, &mut launches)?;
        }
        Ok(launches)
    }

    /// Whether the caller's wishes let jobs share a kernel. An extension writes whole kernels, and
    /// a choice fixes the size of a work-group.
    fn may_bundle(self) -> Result<bool> {
        Ok(self.wishes.choice.is_none() && !self.is_extension(self.wishes.implementation)?)
    }

    fn is_extension(self, named: Option<&str>) -> Result<bool> {
        let named = named.map(|name| self.gpu.implementations.find(name)).transpose()?;
        Ok(named.is_some_and(|named| named.is_extension()))
    }

    /// A spec for each of a stage's jobs.
    fn specs(self, stage: &'a Stage) -> Result<Vec<JobSpec<'a>>> {
        let Self { plan, wishes, .. } = self;
        let implementation = plan.implementation_for(stage, wishes.implementation);
        let choice = wishes.choice.as_ref().filter(|_| plan.is_main(stage));
        let (jobs, mut openness) =
            (classes_by_job(stage, self.info()), wishes.openness.max(Openness::of(stage)));
        if jobs.len() > MOST_SPECIALIZED {
            openness = Openness::Everything;
        }
        // An extension needs every extent built in.
        if self.is_extension(implementation)? && openness > Openness::Bases {
            openness = Openness::Nothing;
        }
        let spec = |classes| JobSpec { stage, classes, implementation, choice, openness };
        Ok(jobs.into_iter().map(spec).collect())
    }

    /// The job of a spec. Where it pays, the job has more or fewer open numbers than the spec asks
    /// for.
    fn job(self, JobSpec { stage, classes, implementation, openness, .. }: &JobSpec<'_>) -> Job {
        let job = |openness| Job::new(self.plan, stage, classes, openness, self.info());
        if *implementation == Some(REFERENCE) {
            // The reference is slow either way, so one kernel may as well serve all sizes.
            return job(Openness::Everything.max(*openness));
        }
        let generic = job(*openness);
        let is_worth_its_own_kernel = *openness > Openness::Bases
            && stage.variability() != Variability::OneAxis
            && generic.points() > MOST_GENERIC_POINTS
            && !has_long_runs(&generic.form);
        if is_worth_its_own_kernel { job(Openness::Bases) } else { generic }
    }

    /// The jobs of a phase, at the least openness that gives them few forms.
    fn alike_jobs(self, specs: &[JobSpec<'_>]) -> Vec<Job> {
        let jobs = |least: Openness| -> Vec<Job> {
            let opened = specs
                .iter()
                .map(|own| JobSpec { openness: own.openness.max(least), ..own.clone() });
            opened.map(|spec| self.job(&spec).among(specs.len())).collect()
        };
        let has_few_forms = |jobs: &Vec<Job>| {
            jobs.iter().map(|job| &job.form).collect::<FxHashSet<_>>().len() <= MOST_SPECIALIZED
        };
        let mut tried = [Openness::Nothing, Openness::Everything].into_iter().map(jobs);
        tried.find(has_few_forms).unwrap_or_else(|| jobs(Openness::Anything))
    }

    /// Adds the launches of jobs that may run at the same time.
    fn add_bundles(self, specs: &[JobSpec<'_>], launches: &mut Vec<PlannedLaunch>) -> Result<()> {
        let members = self.alike_jobs(specs).into_iter().zip(specs).enumerate();
        let members = members.map(|(position, (job, spec))| Member {
            job,
            position,
            shares_source: spec.stage.timing() == Timing::SameSource,
        });
        for bundle in Bundle::pack(members.collect(), self.info()) {
            let is_lone = bundle.jobs().count() == 1;
            if let Some(compiled) = if is_lone { None } else { self.bundle(&bundle, specs)? } {
                launches.push(PlannedLaunch::of_bundle(&bundle, compiled));
                continue;
            }
            for section in bundle.sections {
                for (job, position) in section.jobs.into_iter().zip(section.positions) {
                    self.add_job(&specs[position], job, launches)?;
                }
            }
        }
        Ok(())
    }

    /// A bundle's kernel, or None if its jobs cannot share one.
    fn bundle(self, bundle: &Bundle, specs: &[JobSpec<'_>]) -> Result<Option<Arc<Compiled>>> {
        let form = bundle.form();
        let specs: Vec<&JobSpec<'_>> =
            bundle.sections.iter().map(|own| &specs[own.positions[0]]).collect();
        let implementations = specs.iter().map(|spec| spec.implementation).collect();
        let key = CacheKey { forms: Forms::Bundle(form.clone()), implementations };
        if let Some(known) = self.cached(&key) {
            return Ok(known.compiled);
        }
        // Only the largest section's form is tuned or has its choice saved, and every section with
        // that form takes the result. Sections that share a source take their boxes from each
        // other, so a bundle with any of those is not tuned.
        let points = |section: &&Section| section.jobs.iter().map(Job::points).sum::<i64>();
        let largest =
            &bundle.sections.iter().max_by_key(points).expect("it has sections").jobs[0].form;
        let general = Implementations::new(&[]);
        let compiled = |pick: &Pick<'_>, keeping| {
            let (mut decisions, mut saved) = (Vec::new(), None);
            for (section, spec) in form.sections.iter().zip(&specs) {
                let (request, named) = (self.request(spec, &section.form), spec.implementation);
                let is_largest = section.form == *largest;
                let own = if is_largest { pick } else { &Pick::ByModel };
                let Chosen { decision, kernel: Some(_) } = own.choose(&general, &request, named)?
                else {
                    return Ok(None);
                };
                saved = saved.or_else(|| is_largest.then(|| decision.saved(key.fingerprint())));
                decisions.push(decision);
            }
            let Some((decisions, Emitted { kernel, grid })) = self.emit_bundle(&form, decisions)
            else {
                return Ok(None);
            };
            self.compile(decisions, saved, kernel.into(), grid, keeping).map(Some)
        };
        let is_tunable = form.sections.iter().all(|section| !section.shares_source);
        let settled = self.settled_choice(&key, largest, |tiling| {
            let (pick, keeping) = Pick::for_timing(tiling);
            let compiled = if is_tunable { compiled(&pick, keeping)? } else { None };
            Ok(compiled.and_then(|own| Contender::of(PlannedLaunch::of_bundle(bundle, own))))
        })?;
        let compiled =
            compiled(&settled.as_ref().map_or(Pick::ByModel, Pick::Saved), Keeping::Cached)?;
        self.remember(key, Cached { compiled: compiled.clone(), refusals: Vec::new() });
        Ok(compiled)
    }

    fn emit_bundle(
        self,
        form: &BundleForm,
        own: Vec<Decision>,
    ) -> Option<(Vec<Decision>, Emitted)> {
        let Agreed { decisions, threads } = agree(form, own, self.info())?;
        let schedules: Vec<_> = decisions.iter().map(Decision::schedule).collect();
        let emitted = emit::bundle(form, &schedules, threads, self.info()).ok()?;
        let local_bytes: u32 =
            emitted.kernel.locals().iter().map(|bytes| bytes.next_multiple_of(16)).sum();
        (local_bytes <= self.info().local_memory_bytes).then_some((decisions, emitted))
    }

    /// Adds the launch of a job that has a kernel to itself.
    fn add_job(
        self,
        spec: &JobSpec<'_>,
        job: Job,
        launches: &mut Vec<PlannedLaunch>,
    ) -> Result<()> {
        let Cached { compiled, refusals } = self.lone(spec, &job)?;
        if let Some(compiled) = compiled {
            launches.push(PlannedLaunch::of_job(job, compiled));
            return Ok(());
        }
        // The reference was chosen for several destinations, so each piece becomes a job of its
        // own.
        let first = launches.len();
        for piece in spec.classes.iter().flat_map(|class| class.chunks(1)) {
            let (classes, implementation) = (vec![piece], Some(REFERENCE));
            let spec = JobSpec { classes, implementation, choice: None, ..*spec };
            self.add_job(&spec, self.job(&spec), launches)?;
        }
        launches[first].portions[0].refusals = refusals;
        Ok(())
    }

    /// The kernel of a job that is in no bundle, from the cache if it is there.
    fn lone(self, spec: &JobSpec<'_>, job: &Job) -> Result<Cached> {
        let (forms, named) = (Forms::Job(Arc::clone(&job.form)), spec.implementation);
        let key = CacheKey { forms, implementations: vec![named] };
        if let Some(known) = self.cached(&key).filter(|_| spec.choice.is_none()) {
            return Ok(known);
        }
        let (request, all) = (self.request(spec, &job.form), &*self.gpu.implementations);
        let compiled = |Chosen { decision, kernel }, keeping| {
            let (saved, grid) = (Some(decision.saved(key.fingerprint())), decision.grid);
            kernel.map(|code| self.compile(vec![decision], saved, code, grid, keeping)).transpose()
        };
        let contender = |tiling: Option<&Tiling>| {
            let (pick, keeping) = Pick::for_timing(tiling);
            let compiled = compiled(pick.choose(all, &request, named)?, keeping)?;
            Ok(compiled.and_then(|own| Contender::of(PlannedLaunch::of_job(job.clone(), own))))
        };
        let chosen = match spec.choice {
            Some(choice) => all.follow(&request, choice)?,
            None => {
                let settled = self.settled_choice(&key, &job.form, contender)?;
                settled.as_ref().map_or(Pick::ByModel, Pick::Saved).choose(all, &request, named)?
            }
        };
        let (is_by_form, refusals) = (chosen.decision.is_by_form, chosen.decision.refusals.clone());
        let cached = Cached { compiled: compiled(chosen, Keeping::Cached)?, refusals };
        if is_by_form && spec.choice.is_none() {
            self.remember(key, cached.clone());
        }
        Ok(cached)
    }

    /// The cache's entry for a key. It is ignored if the kernels are to come from a cache blob, or
    /// if tuning is on and the entry's kernel is not tuned.
    fn cached(self, key: &CacheKey) -> Option<Cached> {
        let is_tuned = |own: &Arc<Compiled>| own.saved.as_ref().is_some_and(|saved| saved.is_tuned);
        let will_do = |known: &&Cached| {
            self.blob.is_none() && (self.tuner.is_none() || known.compiled.iter().all(is_tuned))
        };
        bounded(&self.gpu.cache).get(key).filter(will_do).cloned()
    }

    fn remember(self, key: CacheKey, cached: Cached) {
        if self.blob.is_none() {
            bounded(&self.gpu.cache).insert(key, cached);
        }
    }

    fn request<'r>(self, spec: &JobSpec<'r>, form: &'r Form) -> Request<'r>
    where
        'a: 'r,
    {
        Request {
            plan: self.plan,
            stage: spec.stage,
            engine: &self.gpu.engine,
            blob: self.blob,
            form,
        }
    }

    fn compile(
        self,
        decisions: Vec<Decision>,
        saved: Option<SavedChoice>,
        code: Code,
        grid: Grid,
        keeping: Keeping,
    ) -> Result<Arc<Compiled>> {
        let (engine, ir) = (&self.gpu.engine, code.optimized(self.info().features)?);
        let kernel = match (self.blob, keeping) {
            (Some(blob), _) => engine.kernel_from_blob(&ir, blob)?,
            (None, Keeping::Cached) => engine.kernel(&ir)?,
            (None, Keeping::Uncached) => engine.uncached_kernel(&ir)?,
        };
        Ok(Arc::new(Compiled { decisions, saved, grid, ir, kernel }))
    }
}
