//! The kernel of a bundle, which has a section of code for each of its forms.
//!
//! Its parameters are the fault record, the bundle's table and the index of the launch's first
//! work-group, each if it is needed. Then each section has these: the two ends of its range of
//! work-groups, its form's buffers, its jobs' tables, and its form's arguments unless those are in
//! the bundle's table.

use restride_ir::BinaryOp::{Max, Min};
use restride_ir::symbolic::{BridgeError, Context, Expr, Requirement};
use restride_ir::{CompareOp, LocalId, ParamId};
use restride_xpu::DeviceInfo;

use super::boxes::{most_boxes, move_box};
use super::frame::{Arguments, Buffers, Column, Frame, Grid, Table};
use super::reference::{MOST_WORK_GROUPS, move_element};
use super::{Emitted, Stored};
use crate::form::{BundleForm, Numbering, SectionForm};
use crate::schedule::Schedule;

/// Writes a bundle's kernel for work-groups of `threads` threads. Each section follows its
/// schedule, or has a thread for each element if it has none.
pub(crate) fn bundle(
    form: &BundleForm,
    schedules: &[Option<&Schedule>],
    threads: i64,
    info: &DeviceInfo,
) -> Result<Emitted, BridgeError> {
    let grid = Grid::new(if form.is_huge { MOST_WORK_GROUPS } else { 1 << 30 }, info);
    let mut context = grid.start_kernel("bundle", threads, None);
    let cx = &mut context;
    let checks_indices = form.sections.iter().any(|section| section.form.checks_indices());
    let record = checks_indices.then(|| Buffers::declare(cx, 1, true).param);
    let table = (form.numbering == Numbering::Table).then(|| Buffers::declare(cx, 1, false));
    let mut writer = Writer {
        threads,
        record,
        table: table.map(|buffers| Table::new(cx, &buffers)),
        entries_used: 0,
        work_group: grid.work_group(cx),
        any_work_group: Requirement { multiple: 1, least: 0, greatest: grid.total as i64 },
        locals: Vec::new(),
    };
    for (section, &schedule) in form.sections.iter().zip(schedules) {
        let [first, end] = [(); 2].map(|()| cx.parameter(writer.any_work_group));
        let is_own =
            cx.at_least(&writer.work_group, &first).and(&cx.less(&writer.work_group, &end));
        let is_own = cx.lower_mask(&is_own);
        cx.branch(is_own, |cx, is_own| {
            if is_own { writer.section(cx, section, schedule, &first) } else { Ok(()) }
                .map(|()| Vec::new())
        })?;
    }
    Ok(Emitted { kernel: context.builder.finish(), grid })
}

/// What the sections of a kernel share.
struct Writer {
    threads: i64,
    record: Option<ParamId>,
    table: Option<Table>,
    /// How many entries of the table the earlier sections have.
    entries_used: i64,
    /// The work-group's index in the bundle.
    work_group: Expr,
    /// What the kernel may assume of any work-group's index.
    any_work_group: Requirement,
    locals: Vec<LocalId>,
}

/// The job that a work-group belongs to.
struct OwnJob {
    /// Its position in its section.
    number: Expr,
    /// The index of its first work-group.
    first: Expr,
}

impl Writer {
    /// Writes a section, whose work-groups start at `first`.
    fn section(
        &mut self,
        cx: &mut Context,
        section: &SectionForm,
        schedule: Option<&Schedule>,
        first: &Expr,
    ) -> Stored {
        let (form, job) = (&*section.form, self.find_job(cx, section, first));
        let mut declare = |count: u32, writable, is_own: bool| {
            let all = if is_own { count * section.jobs as u32 } else { count };
            let first = if is_own { &job.number * i64::from(count) } else { 0.into() };
            Buffers { first, ..Buffers::declare(cx, all, writable) }
        };
        let params = form.buffer_params.iter().zip(&section.has_own_buffers);
        let buffers =
            params.map(|(own, &is_own)| declare(own.count, own.writable, is_own)).collect();
        let table = form.has_table.then(|| declare(1, false, true));
        let table = table.map(|buffers| Table::new(cx, &buffers));
        let number = |&requirement: &Requirement| match self.table {
            None => cx.parameter(requirement),
            Some(table) => {
                let column = self.next_column(section, requirement);
                table.number(cx, &(job.number.clone() + column.first), requirement)
            }
        };
        let numbers = form.args.iter().map(number).collect();

        // The clamps change no value, but they show the index's bounds to the IR's passes.
        let most = schedule.map_or(MOST_WORK_GROUPS, |schedule| most_boxes(form, schedule));
        let last = (most as i64).min(self.any_work_group.greatest) - 1;
        let index = cx.lower(&(self.work_group.clone() - &job.first));
        let index = cx.builder.binary_imm(Max, index, 0);
        let index = cx.builder.binary_imm(Min, index, last);
        let work_group = cx.symbol(index, (0, last), true);

        // The section before may have run in this work-group, and may still be using local memory.
        if section.shares_source && !self.locals.is_empty() {
            cx.builder.barrier();
        }
        let (record, spare_locals) = (self.record, std::mem::take(&mut self.locals));
        let arguments = Arguments { record, buffers, table, numbers, work_group, spare_locals };
        let mut frame = Frame::with(cx, form, arguments);
        match schedule {
            Some(schedule) => move_box(&mut frame, cx, schedule)?,
            None => move_element(&mut frame, cx, self.threads)?,
        }
        self.locals = frame.finish(cx);
        Ok(())
    }

    fn next_column(&mut self, section: &SectionForm, requirement: Requirement) -> Column {
        let (first, len) = (self.entries_used, section.jobs.next_power_of_two() as i64);
        self.entries_used += len;
        Column { first, len, requirement }
    }

    fn find_job(&mut self, cx: &mut Context, section: &SectionForm, first: &Expr) -> OwnJob {
        let Some(table) = self.table else {
            return OwnJob { number: 0.into(), first: first.clone() };
        };
        let (starts, wanted) =
            (self.next_column(section, self.any_work_group), cx.lower(&self.work_group));
        let number = table.search(&mut cx.builder, starts, |b, start| {
            b.compare(CompareOp::Le, start.entry, wanted)
        });
        // The entries after the last job's are never found, since they hold the section's end.
        let last = section.jobs as i64 - 1;
        let number = cx.builder.binary_imm(Min, number, last);
        let number = cx.symbol(number, (0, last), true);
        OwnJob {
            first: table.number(cx, &(number.clone() + starts.first), starts.requirement),
            number,
        }
    }
}
