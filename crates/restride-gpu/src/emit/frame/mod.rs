//! Declares a form's parameters, and turns a form's numbers, bounds and mappings into
//! expressions.

mod faults;
mod lookups;
mod pieces;
mod table;

use restride_common::IndexKind;
use restride_ir::symbolic::{Context, Dim, Element, Expr, Layout, Mask, Place, Requirement};
use restride_ir::{Builder, LocalId, Param, ParamId};
use restride_plan::{AxisId, LookupId, Rule};
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashMap;

use self::faults::Suspect;
use self::lookups::Integer;
pub(crate) use self::pieces::InPiece;
use self::pieces::OwnPiece;
pub(super) use self::table::{Column, Table};
use crate::form::{AxisForm, Class, Form, MappingForm, Num, Operand, Slot, Span};

/// The most work-groups that a kernel may be launched with. Its code relies on these bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    /// The most in one launch.
    pub(crate) per_launch: u64,
    /// The most in all launches of a job together.
    pub(crate) total: u64,
}

impl Grid {
    pub(crate) fn new(total: u64, info: &DeviceInfo) -> Self {
        Self { per_launch: total.min(info.max_groups), total }
    }

    /// Whether a job may need more work-groups than fit in one launch. If so, each launch gets the
    /// index of its first work-group as its last argument.
    pub(crate) fn needs_several_launches(self) -> bool {
        self.total > self.per_launch
    }

    /// The work-group's index in all launches together. It declares the parameter that this may
    /// need.
    pub(super) fn work_group(self, cx: &mut Context) -> Expr {
        if !self.needs_several_launches() {
            return cx.group();
        }
        let first = Requirement { multiple: 1, least: 0, greatest: self.total as i64 - 1 };
        cx.group() + &cx.parameter(first)
    }

    /// Begins a kernel for this grid, with work-groups of `threads` threads.
    pub(crate) fn start_kernel(
        self,
        name: &str,
        threads: i64,
        sub_group_size: Option<u32>,
    ) -> Context {
        Context::new(
            Builder::new(name, threads as u32, self.per_launch).with_sub_groups(sub_group_size),
        )
    }
}

/// Whether the padding of a span counts as inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    Inside,
    Outside,
}

/// A point's coordinates, and where it is in its piece.
#[derive(Clone, Copy)]
pub(crate) struct Located<'p> {
    pub(crate) at: &'p [Expr],
    pub(crate) piece: &'p InPiece,
}

/// What a kernel has loaded so far, and need not load again.
#[derive(Clone, Default)]
struct Loads {
    /// The table's entries, by their index.
    entries: FxHashMap<Expr, Expr>,
    /// The indices of the ragged pieces that have been found. The key is the column of the pieces'
    /// starts, and the coordinate divided by a common divisor of those starts. Coordinates with the
    /// same quotient are in the same piece.
    pieces: FxHashMap<(Num, Expr), Expr>,
    /// The integers of lookups, by the coordinates that they depend on.
    integers: FxHashMap<(LookupId, Vec<Expr>), Integer>,
}

/// Where a job's buffers are in a parameter, which may have those of other jobs too.
#[derive(Clone)]
pub(super) struct Buffers {
    pub(super) param: ParamId,
    /// The position of the job's first buffer.
    pub(super) first: Expr,
}

impl Buffers {
    /// Declares a parameter that has only one job's buffers.
    pub(super) fn declare(cx: &mut Context, count: u32, writable: bool) -> Self {
        Self { param: cx.builder.declare(Param::Buffers { count, writable }), first: 0.into() }
    }
}

/// What the code of a form gets from its kernel.
pub(super) struct Arguments {
    /// The fault record, in which to report an index that is too large.
    pub(super) record: Option<ParamId>,
    /// One for each of [`Form::buffer_params`].
    pub(super) buffers: Vec<Buffers>,
    pub(super) table: Option<Table>,
    /// One for each of [`Form::args`].
    pub(super) numbers: Vec<Expr>,
    /// The work-group's index among those of its job.
    pub(super) work_group: Expr,
    /// Arrays in local memory that earlier code is done with.
    pub(super) spare_locals: Vec<LocalId>,
}

/// A *frame* gives the code of one job access to its kernel's parameters, and remembers what that
/// code has loaded.
pub(crate) struct Frame<'a> {
    pub(crate) form: &'a Form,
    arguments: Arguments,
    loads: Loads,
    /// For each lookup, the last of its integers that was too large in the current branch.
    suspects: Vec<Option<Suspect>>,
    /// The one piece that the work-group takes, if it keeps to one.
    own_piece: Option<OwnPiece>,
    /// How many arrays in local memory the job's code has taken.
    locals_taken: usize,
}

impl<'a> Frame<'a> {
    /// Declares the parameters of a kernel that has only this form, in a `cx` that has none yet.
    /// They are the fault record, the form's buffers, its table, its arguments, and the index of
    /// the launch's first work-group.
    pub(crate) fn new(cx: &mut Context, form: &'a Form, grid: Grid) -> Self {
        let record = form.checks_indices().then(|| Buffers::declare(cx, 1, true).param);
        let params = form.buffer_params.iter();
        let buffers = params.map(|own| Buffers::declare(cx, own.count, own.writable)).collect();
        let table = form.has_table.then(|| Buffers::declare(cx, 1, false));
        let table = table.map(|buffers| Table::new(cx, &buffers));
        let numbers = form.args.iter().map(|&requirement| cx.parameter(requirement)).collect();
        let (work_group, spare_locals) = (grid.work_group(cx), Vec::new());
        Self::with(
            cx,
            form,
            Arguments { record, buffers, table, numbers, work_group, spare_locals },
        )
    }

    /// Starts the code of a form. That code ends at once if a slide's integer is out of range.
    pub(super) fn with(cx: &mut Context, form: &'a Form, arguments: Arguments) -> Self {
        let is_scatter = |rule| matches!(rule, Rule::Index { kind: IndexKind::Destination, .. });
        if form.lookups.iter().any(|lookup| is_scatter(lookup.rule)) {
            let written = form.buffer_params.iter().zip(&arguments.buffers);
            for (_, buffers) in written.filter(|(param, _)| param.writable) {
                cx.builder.allow_collisions(buffers.param);
            }
        }
        let (loads, suspects) = (Loads::default(), vec![None; form.lookups.len()]);
        let mut frame = Self { form, arguments, loads, suspects, own_piece: None, locals_taken: 0 };
        frame.read_slides(cx);
        frame
    }

    /// Ends the form's code, and gives the arrays in local memory that later code may take over.
    pub(super) fn finish(mut self, cx: &mut Context) -> Vec<LocalId> {
        self.report_faults(cx);
        self.arguments.spare_locals
    }

    /// The work-group's index among those of its job.
    pub(crate) fn work_group(&self) -> &Expr {
        &self.arguments.work_group
    }

    /// An array in local memory of at least this size.
    pub(super) fn local(&mut self, cx: &mut Context, bytes: i64) -> Place {
        let locals = &mut self.arguments.spare_locals;
        match locals.get(self.locals_taken) {
            Some(&local) => cx.builder.grow_local(local, bytes as u32),
            None => locals.push(cx.builder.local(bytes as u32)),
        }
        self.locals_taken += 1;
        Place::Local(locals[self.locals_taken - 1])
    }

    /// Emits `body` for the threads where `mask` holds.
    pub(crate) fn only_where<E>(
        &mut self,
        cx: &mut Context,
        mask: &Mask,
        mut body: impl FnMut(&mut Self, &mut Context) -> Result<(), E>,
    ) -> Result<(), E> {
        if *mask == Mask::always() {
            return body(self, cx);
        }
        // A value that is loaded inside the branch cannot be used after it. So the body reports its
        // own faults, and its loads are forgotten again.
        let (visible, condition) = (self.loads.clone(), cx.lower_mask(mask));
        let outside = std::mem::replace(&mut self.suspects, vec![None; self.form.lookups.len()]);
        cx.branch(condition, |cx, holds| {
            if holds {
                body(self, cx)?;
                self.report_faults(cx);
            }
            Ok(Vec::new())
        })?;
        (self.loads, self.suspects) = (visible, outside);
        Ok(())
    }

    /// A number that is the same in all pieces.
    pub(crate) fn common(&mut self, cx: &mut Context, number: Num) -> Expr {
        self.number(cx, number, &InPiece::default())
    }

    /// A number's value in one piece.
    pub(crate) fn number(&mut self, cx: &mut Context, number: Num, piece: &InPiece) -> Expr {
        match number {
            Num::Const(value) => value.into(),
            Num::Open(Slot::Arg(at), _) => self.arguments.numbers[at].clone(),
            Num::Open(Slot::Entry(at), requirement) => {
                self.entry(cx, (at as i64).into(), requirement)
            }
            Num::Open(Slot::Column(first), requirement) => {
                self.entry(cx, piece.index.clone() + first as i64, requirement)
            }
        }
    }

    /// Whether a coordinate is in a span.
    pub(crate) fn along(
        &mut self,
        cx: &mut Context,
        span: &Span,
        at: &Expr,
        padding: Padding,
    ) -> Mask {
        let start = self.common(cx, span.start);
        let end =
            self.common(cx, if padding == Padding::Inside { span.padded_end } else { span.end });
        cx.at_least(at, &start).and(&cx.less(at, &end))
    }

    /// Whether a point is within these spans on every axis.
    pub(crate) fn inside(
        &mut self,
        cx: &mut Context,
        spans: &[Span],
        point: &[Expr],
        padding: Padding,
    ) -> Mask {
        let axes = spans.iter().zip(point);
        axes.fold(Mask::always(), |all, (span, at)| all.and(&self.along(cx, span, at, padding)))
    }

    /// Whether a point is in a class and is not padding. Only the seam axis is checked, and the
    /// axes for which `matter` is true.
    pub(crate) fn holds_data(
        &mut self,
        cx: &mut Context,
        class: &Class,
        point: Located<'_>,
        matter: impl Fn(AxisId) -> bool,
    ) -> Mask {
        let (form, mut mask) = (self.form, self.in_own_piece(cx, point.at));
        for axis in form.axes().filter(|&axis| matter(axis) || form.arrangement.has_seams_on(axis))
        {
            mask = mask.and(&self.along(cx, &class.spans[axis], &point.at[axis], Padding::Outside));
        }
        match class.piece_len.map(|len| self.number(cx, len, point.piece)) {
            Some(len) => mask.and(&cx.less(&point.piece.from_start, &len)),
            None => mask,
        }
    }

    fn dim(&mut self, cx: &mut Context, map: &AxisForm, piece: &InPiece) -> Dim {
        Dim {
            shift: self.number(cx, map.shift, piece),
            blocks: map.digits.iter().map(|digit| (digit.size, digit.stride.into())).collect(),
            stride: self.number(cx, map.stride, piece),
        }
    }

    /// A point's offset under a mapping. Each integer that the mapping looks up acts as one more
    /// coordinate.
    pub(crate) fn offset(
        &mut self,
        cx: &mut Context,
        mapping: &MappingForm,
        point: Located<'_>,
    ) -> Expr {
        let mut coordinates = point.at.to_vec();
        if let Some(axis) = self.form.seam_axis().filter(|_| mapping.is_relative) {
            coordinates[axis] = point.piece.from_start.clone();
        }
        let mut dims: Vec<Dim> =
            mapping.axes.iter().map(|map| self.dim(cx, map, point.piece)).collect();
        for looked_up in &mapping.looked_up {
            coordinates.push(self.look_up(cx, looked_up.lookup, point.at).value);
            dims.push(self.dim(cx, &looked_up.map, point.piece));
        }
        Layout { dims, base: self.number(cx, mapping.base, point.piece) }.offset(cx, &coordinates)
    }

    /// A point's element of an operand. It is accessed where `mask` holds and the integers that it
    /// looks up are in range. An operand that the kernel writes is also left alone where any lookup
    /// skips the point.
    pub(crate) fn element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        point: Located<'_>,
        mut mask: Mask,
    ) -> Element {
        if !mask.is_never() && self.form.is_written(operand) {
            mask = mask.and(&self.is_kept(cx, point.at));
        }
        self.reachable_element(cx, operand, point, mask)
    }

    /// As [`Self::element`], but only the operand's own lookups mask it.
    pub(super) fn reachable_element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        point: Located<'_>,
        mask: Mask,
    ) -> Element {
        if mask.is_never() {
            return Element::at(0.into(), mask);
        }
        let mask = mask.and(&self.is_reachable(cx, &operand.mapping, point.at));
        let buffer = self.buffer(operand, point.piece);
        Element { buffer, offset: self.offset(cx, &operand.mapping, point), mask }
    }

    /// The element at the base of a piece's operand.
    pub(super) fn first_element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        piece: &InPiece,
    ) -> Element {
        let offset = self.number(cx, operand.mapping.base, piece);
        Element { buffer: self.buffer(operand, piece), offset, mask: Mask::always() }
    }

    /// Which of its parameter's buffers holds a piece's operand.
    fn buffer(&self, operand: &Operand, piece: &InPiece) -> Expr {
        let param = operand.buffer_param.expect("only operands in memory are accessed");
        let first = self.arguments.buffers[param].first.clone();
        if self.form.buffer_params[param].count > 1 { first + &piece.index } else { first }
    }

    /// As [`Self::element`], in a tensor that all classes share.
    pub(crate) fn shared_element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        at: &[Expr],
        mask: Mask,
    ) -> Element {
        let piece = match operand.mapping.is_relative {
            true => self.find_piece(cx, &self.form.classes[0], at),
            false => InPiece::default(),
        };
        self.element(cx, operand, Located { at, piece: &piece }, mask)
    }

    /// The buffers of an operand that is in memory.
    pub(crate) fn place(&self, operand: &Operand) -> Place {
        let param = operand.buffer_param.expect("only operands in memory are accessed");
        Place::Global(self.arguments.buffers[param].param)
    }
}
