//! A *planned launch* is a compiled kernel with a list of where each of its arguments comes from.
//! Binding it only has to pick those arguments.

use std::sync::{Arc, OnceLock};

use restride_common::Result;
use restride_ir::VerifiedKernel;
use restride_plan::{BufferId, Refusal};
use restride_xpu::{Arg, Buffer, Engine, Kernel, Launch};

use crate::choice::SavedChoice;
use crate::choose::Decision;
use crate::emit::Grid;
use crate::form::{Bundle, Job, Numbering, OpenValue};

/// A kernel that the driver has compiled, with what it was compiled from. All launches of one form
/// share it.
pub(super) struct Compiled {
    /// One for a job's kernel, and one for each section of a bundle's.
    pub(super) decisions: Vec<Decision>,
    /// The choice that a cache blob saves for this kernel. A bundle saves only that of its largest
    /// section, and the cost model makes the other decisions again.
    pub(super) saved: Option<SavedChoice>,
    pub(super) grid: Grid,
    pub(super) ir: VerifiedKernel,
    pub(super) kernel: Kernel,
}

/// The launch of a job or of a bundle. It becomes several if the device cannot take that many
/// work-groups at once.
pub(super) struct PlannedLaunch {
    pub(super) compiled: Arc<Compiled>,
    /// One for each of the kernel's decisions.
    pub(super) portions: Vec<Portion>,
    work_groups: u64,
    /// One for each of the kernel's parameters, in the order in which `emit` declares them.
    parameters: Vec<Parameter>,
}

/// A *portion* of a launch is the jobs that follow one of its kernel's decisions: a lone job, or
/// those of one section.
pub(super) struct Portion {
    pub(super) jobs: usize,
    pub(super) work_groups: u64,
    /// Whether it belongs to a main stage.
    pub(super) is_main: bool,
    /// Why implementations declined its jobs.
    pub(super) refusals: Vec<Refusal>,
}

/// Where an argument comes from.
enum Parameter {
    Record,
    Buffers(Vec<BufferId>),
    Tables(Vec<Table>),
    Number(OpenValue),
    /// The index of the first work-group, if a launch cannot take them all.
    FirstWorkGroup,
}

struct Table {
    values: Vec<OpenValue>,
    /// The table's buffer, once it has been uploaded. A table that holds scalars never has one,
    /// since it differs each time that the primitive is bound.
    uploaded: OnceLock<Buffer>,
}

/// What a primitive is bound to.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub(super) engine: &'a Engine,
    pub(super) buffers: &'a [Buffer],
    pub(super) scalars: &'a [u64],
}

/// A *filled* launch has all its arguments except the fault record.
#[derive(Debug)]
pub(super) struct Filled {
    kernel: Kernel,
    work_groups: u64,
    /// None stands for the record.
    args: Vec<Option<Arg>>,
}

impl Portion {
    fn new(jobs: &[Job], decision: &Decision) -> Self {
        Self {
            jobs: jobs.len(),
            work_groups: jobs.iter().map(|job| decision.work_groups(job)).sum(),
            is_main: jobs.iter().any(|job| job.is_main),
            refusals: decision.refusals.clone(),
        }
    }
}

/// The parameter with these jobs' tables, if they have any.
fn tables(jobs: &[Job]) -> Option<Parameter> {
    let tables = || jobs.iter().map(|job| Table::new(job.table.clone())).collect();
    jobs[0].form.has_table.then(|| Parameter::Tables(tables()))
}

fn number(number: u64) -> OpenValue {
    OpenValue::Number(number as i64)
}

impl PlannedLaunch {
    pub(super) fn of_job(job: Job, compiled: Arc<Compiled>) -> Self {
        let portion = Portion::new(std::slice::from_ref(&job), &compiled.decisions[0]);
        let table = tables(std::slice::from_ref(&job));
        let mut parameters = Vec::from_iter(job.form.checks_indices().then_some(Parameter::Record));
        parameters.extend(job.buffers.into_iter().map(Parameter::Buffers).chain(table));
        parameters.extend(job.args.into_iter().map(Parameter::Number));
        parameters
            .extend(compiled.grid.needs_several_launches().then_some(Parameter::FirstWorkGroup));
        let work_groups = portion.work_groups;
        Self { compiled, portions: vec![portion], work_groups, parameters }
    }

    pub(super) fn of_bundle(bundle: &Bundle, compiled: Arc<Compiled>) -> Self {
        let (mut portions, mut of_sections, mut table) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first, mut work_groups) = (0, 0);
        for (section, decision) in bundle.sections.iter().zip(&compiled.decisions) {
            let portion = Portion::new(&section.jobs, decision);
            if !section.shares_source {
                first = work_groups;
            }
            let end = first + portion.work_groups;
            work_groups = work_groups.max(end);
            portions.push(portion);

            of_sections.extend([first, end].map(|at| Parameter::Number(number(at))));
            of_sections
                .extend(section.buffers().map(Parameter::Buffers).chain(tables(&section.jobs)));
            match bundle.numbering {
                Numbering::Arguments => {
                    of_sections.extend(section.jobs[0].args.iter().copied().map(Parameter::Number))
                }
                Numbering::Table => add_columns(&mut table, &section.jobs, decision, first),
            }
        }
        let checks_indices = bundle.jobs().any(|job| job.form.checks_indices());
        let mut parameters = Vec::from_iter(checks_indices.then_some(Parameter::Record));
        if bundle.numbering == Numbering::Table {
            parameters.push(Parameter::Tables(vec![Table::new(table)]));
        }
        parameters
            .extend(compiled.grid.needs_several_launches().then_some(Parameter::FirstWorkGroup));
        parameters.append(&mut of_sections);
        Self { compiled, portions, work_groups, parameters }
    }

    /// Picks its arguments, and adds as many launches as its work-groups need.
    pub(super) fn fill(&self, given: Given<'_>, launches: &mut Vec<Filled>) -> Result<()> {
        let arg = |parameter: &Parameter| {
            Ok(Some(match parameter {
                Parameter::Record => return Ok(None),
                Parameter::Buffers(ids) => {
                    Arg::Buffers(ids.iter().map(|&id| given.buffers[id].clone()).collect())
                }
                Parameter::Tables(tables) => {
                    Arg::Buffers(tables.iter().map(|own| own.buffer(given)).collect::<Result<_>>()?)
                }
                Parameter::Number(value) => Arg::Scalar(value.bits(given.scalars)),
                Parameter::FirstWorkGroup => Arg::Scalar(0),
            }))
        };
        let args: Vec<Option<Arg>> = self.parameters.iter().map(arg).collect::<Result<_>>()?;
        let first_at =
            self.parameters.iter().position(|own| matches!(own, Parameter::FirstWorkGroup));
        let Compiled { grid, kernel, .. } = &*self.compiled;
        let firsts = (0..self.work_groups).step_by(grid.per_launch as usize);
        let count = self.work_groups.div_ceil(grid.per_launch) as usize;
        for (first, mut args) in firsts.zip(std::iter::repeat_n(args, count)) {
            if let Some(at) = first_at {
                args[at] = Some(Arg::Scalar(first));
            }
            let work_groups = grid.per_launch.min(self.work_groups - first);
            launches.push(Filled { kernel: kernel.clone(), work_groups, args });
        }
        Ok(())
    }
}

/// Adds a section's columns to its bundle's table. Each column gets a length that is a power of
/// two. The spare entries repeat the last job's number, or hold the section's end in the column of
/// the jobs' first work-groups.
fn add_columns(table: &mut Vec<OpenValue>, jobs: &[Job], decision: &Decision, first: u64) {
    let mut add = |mut column: Vec<OpenValue>| {
        column.resize(jobs.len().next_power_of_two(), column[column.len() - 1]);
        table.append(&mut column);
    };
    let ends = jobs.iter().scan(first, |end, job| {
        *end += decision.work_groups(job);
        Some(*end)
    });
    add([first].into_iter().chain(ends).map(number).collect());
    (0..jobs[0].args.len()).for_each(|arg| add(jobs.iter().map(|job| job.args[arg]).collect()));
}

impl Table {
    fn new(values: Vec<OpenValue>) -> Self {
        Self { values, uploaded: OnceLock::new() }
    }

    fn buffer(&self, given: Given<'_>) -> Result<Buffer> {
        if let Some(buffer) = self.uploaded.get() {
            return Ok(buffer.clone());
        }
        let bytes = self.values.iter().flat_map(|value| value.bits(given.scalars).to_le_bytes());
        let buffer = given.engine.upload(&bytes.collect::<Vec<_>>())?;
        let has_scalars = self.values.iter().any(|value| !matches!(value, OpenValue::Number(_)));
        Ok(if has_scalars { buffer } else { self.uploaded.get_or_init(|| buffer).clone() })
    }
}

impl Filled {
    /// The launch that reports faults in `record`, if its kernel can meet any.
    ///
    /// # Safety
    ///
    /// The buffers that it was filled from have passed the plan's checks.
    pub(super) unsafe fn bind(&self, record: Option<&Buffer>) -> Result<Launch> {
        let record = || Arg::Buffers(record.cloned().into_iter().collect());
        let args = self.args.iter().map(|arg| arg.clone().unwrap_or_else(record)).collect();
        // SAFETY: the kernel accesses only elements of the plan's descriptors, which the buffers
        // hold without overlapping. It writes each byte from one thread or atomically, except where
        // two indices name one slice. Those threads store whole elements, and nothing depends on
        // which comes last.
        unsafe { self.kernel.bind(self.work_groups, args) }
    }
}
