//! Declares a kernel's parameters, and turns a form's numbers, bounds and mappings into
//! expressions.

mod lookups;
mod pieces;
mod table;

use restride_ir::symbolic::{Context, Dim, Element, Expr, Layout, Mask, Place, Requirement};
use restride_ir::{Builder, Param, ParamId};
use restride_plan::{AxisId, LookupId};
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashMap;

use self::lookups::Integer;
pub(crate) use self::pieces::InPiece;
use self::pieces::OwnPiece;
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
    /// The index of the piece that a search found. The key is the column of the pieces' starts and
    /// a quotient. That is the coordinate divided by a common divisor of those starts, so
    /// coordinates with the same quotient are in the same piece.
    pieces: FxHashMap<(Num, Expr), Expr>,
    /// The integers of lookups, by their offset in the index.
    integers: FxHashMap<(LookupId, Expr), Integer>,
}

/// Gives a kernel the parameters of a form, and reads them. The parameters are the form's buffers,
/// its table, its arguments, and the index of the launch's first work-group.
pub(crate) struct Frame<'a> {
    pub(crate) form: &'a Form,
    buffer_params: Vec<ParamId>,
    table: Option<ParamId>,
    args: Vec<Expr>,
    loads: Loads,
    /// The one piece that the work-group takes, if it keeps to one.
    own_piece: Option<OwnPiece>,
    /// The work-group's index in all launches together.
    pub(crate) work_group: Expr,
}

impl<'a> Frame<'a> {
    /// Declares the form's parameters in `cx`, which must have none yet, and reads the lookups that
    /// are the same for all points.
    pub(crate) fn new(cx: &mut Context, form: &'a Form, grid: Grid) -> Self {
        let mut declare = |count, writable| cx.builder.declare(Param::Buffers { count, writable });
        let buffer_params =
            form.buffer_params.iter().map(|param| declare(param.count, param.writable)).collect();
        let table = form.has_table.then(|| declare(1, false));
        let args = form.args.iter().map(|&requirement| cx.parameter(requirement)).collect();
        let mut work_group = cx.group();
        if grid.needs_several_launches() {
            let first = Requirement { multiple: 1, least: 0, greatest: grid.total as i64 - 1 };
            work_group = work_group + &cx.parameter(first);
        }
        let loads = Loads::default();
        let mut frame =
            Self { form, buffer_params, table, args, loads, own_piece: None, work_group };
        frame.read_uniform_lookups(cx);
        frame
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
        // A value that is loaded inside the branch cannot be used after it, so the body's loads are
        // forgotten again.
        let (visible, condition) = (self.loads.clone(), cx.lower_mask(mask));
        cx.branch(condition, |cx, holds| {
            if holds { body(self, cx) } else { Ok(()) }.map(|()| Vec::new())
        })?;
        self.loads = visible;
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
            Num::Open(Slot::Arg(at), _) => self.args[at].clone(),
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

    /// A point's element of an operand. It is accessed where `mask` holds and no lookup skips the
    /// point.
    pub(crate) fn element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        point: Located<'_>,
        mask: Mask,
    ) -> Element {
        if mask.is_never() {
            return Element::at(0.into(), mask);
        }
        let mask = mask.and(&self.passes_lookups(cx, point.at));
        let has_several =
            operand.buffer_param.is_some_and(|at| self.form.buffer_params[at].count > 1);
        let buffer = if has_several { point.piece.index.clone() } else { 0.into() };
        Element { buffer, offset: self.offset(cx, &operand.mapping, point), mask }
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
        Place::Global(self.buffer_params[param])
    }
}
