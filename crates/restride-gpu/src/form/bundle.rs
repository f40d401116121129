//! A *bundle* is several jobs of one phase that share a launch.
//!
//! Its kernel is made of *sections* of code. A section serves one job, or many jobs of one form,
//! and is run by a range of the launch's work-groups. Jobs of one form may also get separate
//! sections, as they do if the phase has few jobs.

use std::sync::Arc;

use restride_plan::BufferId;
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashMap;

use super::numbers::MOST_ARGS;
use super::{Form, Job};

/// The most sections in a kernel. Each adds to the time that the driver takes to compile it.
const MOST_SECTIONS: usize = 8;
/// If there are no more jobs than this, each gets a section of its own, so that their numbers can
/// be arguments.
const FEW_JOBS: usize = 4;
/// The most buffers in one parameter. Picking one of them takes code for each.
const MOST_LISTED_BUFFERS: usize = 256;
/// The buffers that a bundle's kernel takes for itself: its table and the fault record.
const OWN_BUFFERS: usize = 2;

/// Jobs that share a launch.
pub(crate) struct Bundle {
    pub(crate) sections: Vec<Section>,
    pub(crate) numbering: Numbering,
}

/// A job that is to go into a bundle.
pub(crate) struct Member {
    pub(crate) job: Job,
    /// The job's position in the list of jobs that are to be bundled.
    pub(crate) position: usize,
    /// Whether the job reads the same source as the job before it.
    pub(crate) shares_source: bool,
}

/// Jobs of one form.
pub(crate) struct Section {
    pub(crate) jobs: Vec<Job>,
    /// The [`Member::position`] of each job.
    pub(crate) positions: Vec<usize>,
    /// Whether the section has one job, which reads the same source as the section before. The same
    /// work-groups then run both sections, so that the second finds its box in the cache.
    pub(crate) shares_source: bool,
}

/// Where the sections find their jobs' [`Job::args`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Numbering {
    /// In the kernel's arguments. Each section has one job.
    Arguments,
    /// In the bundle's table. A section has a column for where each job's work-groups start, and
    /// then one for each of its form's arguments.
    Table,
}

/// All that a bundle's kernel is generated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BundleForm {
    pub(crate) sections: Vec<SectionForm>,
    pub(crate) numbering: Numbering,
    /// Whether the index of a work-group may not fit in 31 bits.
    pub(crate) is_huge: bool,
}

/// All that one section's code is generated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SectionForm {
    pub(crate) form: Arc<Form>,
    /// How many jobs the section serves.
    pub(crate) jobs: usize,
    /// For each of the form's buffer parameters, whether each job has buffers of its own there.
    pub(crate) has_own_buffers: Vec<bool>,
    pub(crate) shares_source: bool,
}

impl Bundle {
    /// Packs the jobs of a phase into bundles. A new bundle starts when the next section's buffers
    /// would exceed the device's limit, or when the last bundle has [`MOST_SECTIONS`].
    pub(crate) fn pack(members: Vec<Member>, info: &DeviceInfo) -> Vec<Self> {
        let room = (info.max_buffer_args as usize).saturating_sub(OWN_BUFFERS);
        let (mut bundles, mut used) = (Vec::<Vec<Section>>::new(), 0);
        for section in sections(members).into_iter().flat_map(|section| section.cut(room)) {
            let needed = section.buffer_count();
            match bundles.last_mut() {
                Some(last) if last.len() < MOST_SECTIONS && used + needed <= room => {
                    last.push(section);
                    used += needed;
                }
                _ => {
                    bundles.push(vec![Section { shares_source: false, ..section }]);
                    used = needed;
                }
            }
        }
        bundles.into_iter().map(Self::new).collect()
    }

    fn new(sections: Vec<Section>) -> Self {
        // Each section also takes the two ends of its range of work-groups.
        let args: usize = sections.iter().map(|section| section.jobs[0].args.len() + 2).sum();
        let fits = args <= MOST_ARGS && sections.iter().all(|section| section.jobs.len() == 1);
        Self { sections, numbering: if fits { Numbering::Arguments } else { Numbering::Table } }
    }

    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.sections.iter().flat_map(|section| &section.jobs)
    }

    pub(crate) fn form(&self) -> BundleForm {
        let points = self.jobs().map(Job::points).fold(0, i64::saturating_add);
        let sections = self.sections.iter().map(Section::form).collect();
        BundleForm { sections, numbering: self.numbering, is_huge: points > 1 << 28 }
    }
}

/// Sorts jobs into sections. Jobs that share a source stay next to each other.
fn sections(members: Vec<Member>) -> Vec<Section> {
    let stay_apart = members.len() <= FEW_JOBS || members.iter().any(|own| own.shares_source);
    let (mut all, mut by_form) = (Vec::<Section>::new(), FxHashMap::<Arc<Form>, usize>::default());
    for Member { job, position, shares_source } in members {
        let at = by_form.get(&job.form).copied().filter(|_| !stay_apart).unwrap_or(all.len());
        if at == all.len() {
            by_form.insert(Arc::clone(&job.form), at);
            all.push(Section { jobs: Vec::new(), positions: Vec::new(), shares_source });
        }
        all[at].jobs.push(job);
        all[at].positions.push(position);
    }
    all
}

impl Section {
    fn form(&self) -> SectionForm {
        let Self { jobs, shares_source, .. } = self;
        let has_own_buffers =
            (0..jobs[0].buffers.len()).map(|at| self.has_own_buffers(at)).collect();
        let (form, shares_source) = (Arc::clone(&jobs[0].form), *shares_source);
        SectionForm { form, jobs: jobs.len(), has_own_buffers, shares_source }
    }

    fn has_own_buffers(&self, param: usize) -> bool {
        self.jobs.iter().any(|job| job.buffers[param] != self.jobs[0].buffers[param])
    }

    /// For each buffer parameter of the section's form, the buffers that go there. If the jobs have
    /// different buffers, the list has the first job's, then the second job's, and so on.
    pub(crate) fn buffers(&self) -> impl Iterator<Item = Vec<BufferId>> {
        (0..self.jobs[0].buffers.len()).map(|param| {
            let owners = if self.has_own_buffers(param) { &self.jobs[..] } else { &self.jobs[..1] };
            owners.iter().flat_map(|job| job.buffers[param].iter().copied()).collect()
        })
    }

    fn buffer_count(&self) -> usize {
        let tables = self.jobs.iter().filter(|job| job.form.has_table).count();
        self.buffers().map(|list| list.len()).sum::<usize>() + tables
    }

    /// Cuts the section into sections of about equal size that each take at most `room` buffers.
    fn cut(self, room: usize) -> Vec<Self> {
        let Self { jobs, positions, shares_source } = self;
        let lists = jobs[0].buffers.iter().map(Vec::len);
        let per_job = lists.clone().sum::<usize>() + usize::from(jobs[0].form.has_table);
        let most = (room / per_job).min(MOST_LISTED_BUFFERS / lists.fold(1, usize::max)).max(1);
        let size = jobs.len().div_ceil(jobs.len().div_ceil(most));
        let chunks = jobs.chunks(size).zip(positions.chunks(size));
        chunks
            .map(|(jobs, positions)| Self {
                jobs: jobs.to_vec(),
                positions: positions.to_vec(),
                shares_source,
            })
            .collect()
    }
}
