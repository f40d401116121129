//! A kernel's parameters, and a form's numbers, masks and operands as expressions.

mod parts;

use restride_ir::symbolic::{
    Context, Dim, Element, Expr, Layout, Mask, Place, Requirement, SendPlan,
};
use restride_ir::{
    BinaryOp, Builder, CompareOp, Conversion, Memory, Param, ParamId, SendMessage, SendOp, Type,
    Value,
};
use restride_xpu::DeviceInfo;
use rustc_hash::FxHashMap;

pub(crate) use self::parts::Part;
use crate::form::{Class, Form, MappingForm, Num, Operand, Position, Source, Span};

const ENTRY_BYTES: i64 = 8;

/// How many work-groups a kernel is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    /// The most in one launch.
    pub(crate) per_launch: u64,
    /// The most in all launches. If that is more, a launch says which group is its first.
    pub(crate) total: u64,
}

impl Grid {
    pub(crate) fn new(total: u64, info: &DeviceInfo) -> Self {
        Self { per_launch: total.min(info.max_groups), total }
    }
}

/// A kernel with the parameters of a form: its buffers, its table, its arguments, and the index of
/// the first work-group.
pub(crate) struct Frame<'a> {
    pub(crate) form: &'a Form,
    buffers: Vec<ParamId>,
    table: Option<ParamId>,
    args: Vec<Expr>,
    /// What was read from the table, by the entry's index.
    entries: FxHashMap<Expr, Expr>,
    /// The part that a search found, by the column and the key.
    found: FxHashMap<(Num, Expr), Expr>,
    position: Expr,
    /// The one part that the work-group takes, if it keeps to one, and where that ends.
    own_part: Option<(Expr, Expr)>,
    /// The work-group's index in all launches together.
    pub(crate) group: Expr,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(
        name: &str,
        form: &'a Form,
        (threads, sub_group_size): (i64, Option<u32>),
        grid: Grid,
    ) -> (Context, Self) {
        let mut b =
            Builder::new(name, threads as u32, grid.per_launch).with_sub_groups(sub_group_size);
        let mut declare = |count, writable| b.declare(Param::Buffers { count, writable });
        let buffers = form.buffers.iter().map(|list| declare(list.count, list.writable)).collect();
        let table = form.has_table.then(|| declare(1, false));
        let mut cx = Context::new(b);
        let args = form.args.iter().map(|&requirement| cx.parameter(requirement)).collect();
        let mut group = cx.group();
        if grid.total > grid.per_launch {
            group = group
                + &cx.parameter(Requirement {
                    multiple: 1,
                    least: 0,
                    greatest: grid.total as i64 - 1,
                });
        }
        let (entries, found, position, own_part) = Default::default();
        let mut frame =
            Self { form, buffers, table, args, entries, found, position, own_part, group };
        if let Some(position) = &form.position {
            frame.read_position(&mut cx, position);
        }
        (cx, frame)
    }

    /// Ends the kernel unless the position is in range.
    fn read_position(&mut self, cx: &mut Context, position: &Position) {
        let element = Element::at(self.common(cx, position.offset), Mask::always());
        let place = Place::Global(self.buffers[position.buffers]);
        let bits = SendPlan::new(cx, position.bits, &[element]).load(cx, place)[0];
        let count = self.common(cx, position.count);
        let (last, count) = (cx.greatest(&count) - 1, cx.lower(&count));
        let b = &mut cx.builder;
        let mut value = bits.code(b, position.bits);
        if position.bits == 32 {
            value = b.convert(Conversion::SignExtend, Type::I64, value);
        }
        let in_range = b.compare(CompareOp::Below, value, count);
        b.continue_if(in_range);
        let raised = b.binary_imm(BinaryOp::Max, value, 0);
        let bounded = b.binary_imm(BinaryOp::Min, raised, last);
        self.position = cx.symbol(bounded, (0, last), true);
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
        let (visible, condition) =
            ((self.entries.clone(), self.found.clone()), cx.lower_mask(mask));
        cx.branch(condition, |cx, holds| {
            if holds { body(self, cx) } else { Ok(()) }.map(|()| Vec::new())
        })?;
        (self.entries, self.found) = visible;
        Ok(())
    }

    /// A number that all parts share.
    pub(crate) fn common(&mut self, cx: &mut Context, number: Num) -> Expr {
        self.number(cx, number, &Part::default())
    }

    pub(crate) fn number(&mut self, cx: &mut Context, number: Num, part: &Part) -> Expr {
        let (index, requirement) = match number {
            Num::Const(value) => return value.into(),
            Num::Unknown(Source::Arg(at), _) => return self.args[at].clone(),
            Num::Unknown(Source::Slide(at), _) => {
                let slide = self.form.position.as_ref().expect("a slide has a position").slides[at];
                let [start, step] = slide.map(|number| self.number(cx, number, part));
                return cx.mul(&self.position, &step) + &start;
            }
            Num::Unknown(Source::Entry(at), requirement) => ((at as i64).into(), requirement),
            Num::Unknown(Source::Column(at), requirement) => {
                (part.index.clone() + at as i64, requirement)
            }
        };
        if let Some(known) = self.entries.get(&index) {
            return known.clone();
        }
        let offset = cx.lower(&(&index * ENTRY_BYTES));
        let value = self.entry(&mut cx.builder, (offset, 0), requirement);
        let value = bounded(&mut cx.builder, value, requirement);
        let uniform = cx.is_uniform(&index);
        let entry =
            &cx.symbol(value, requirement.argument_bounds(), uniform) * requirement.multiple;
        self.entries.insert(index, entry.clone());
        entry
    }

    /// The table's entry that is `skipped` entries after the one at this `offset` in bytes.
    fn entry(
        &self,
        b: &mut Builder,
        (offset, skipped): (Value, i64),
        requirement: Requirement,
    ) -> Value {
        let zero = b.int(Type::I32, 0);
        let table = b.buffer(self.table.expect("a form with entries has a table"), zero);
        let bytes = if is_short(requirement) { 4 } else { 8 };
        let mut send = SendMessage::new(SendOp::Load, Memory::Global(table), offset, bytes);
        send.displacement = skipped * ENTRY_BYTES;
        match b.send(send)[..] {
            [low, high] => restride_ir::symbolic::Bits::Pair(low, high).code(b, 64),
            ref words => b.convert(Conversion::SignExtend, Type::I64, words[0]),
        }
    }

    /// Whether a coordinate is in a span, with its padding or without.
    pub(crate) fn along(&mut self, cx: &mut Context, span: &Span, at: &Expr, padded: bool) -> Mask {
        let start = self.common(cx, span.start);
        let end = self.common(cx, if padded { span.padded_end } else { span.end });
        cx.at_least(at, &start).and(&cx.less(at, &end))
    }

    pub(crate) fn inside(
        &mut self,
        cx: &mut Context,
        spans: &[Span],
        point: &[Expr],
        padded: bool,
    ) -> Mask {
        let axes = spans.iter().zip(point);
        axes.fold(Mask::always(), |all, (span, at)| all.and(&self.along(cx, span, at, padded)))
    }

    /// Whether a point holds data of a class, as far as the axes that `matter` tell.
    pub(crate) fn holds_data(
        &mut self,
        cx: &mut Context,
        class: &Class,
        (point, part): (&[Expr], &Part),
        matter: impl Fn(usize) -> bool,
    ) -> Mask {
        let mut mask = self.in_own_part(cx, point);
        for axis in
            (0..point.len()).filter(|&axis| matter(axis) || self.form.join_axis == Some(axis))
        {
            mask = mask.and(&self.along(cx, &class.spans[axis], &point[axis], false));
        }
        match class.part_len.map(|len| self.number(cx, len, part)) {
            Some(len) => mask.and(&cx.less(&part.within, &len)),
            None => mask,
        }
    }

    pub(crate) fn layout(
        &mut self,
        cx: &mut Context,
        mapping: &MappingForm,
        part: &Part,
    ) -> Layout {
        let dims = mapping.axes.iter().map(|axis| Dim {
            shift: self.number(cx, axis.shift, part),
            blocks: axis.digits.iter().map(|digit| (digit.size, digit.stride.into())).collect(),
            stride: self.number(cx, axis.stride, part),
        });
        Layout { dims: dims.collect(), base: self.number(cx, mapping.base, part) }
    }

    pub(crate) fn offset(
        &mut self,
        cx: &mut Context,
        mapping: &MappingForm,
        (point, part): (&[Expr], &Part),
    ) -> Expr {
        let mut point = point.to_vec();
        if let Some(axis) = self.form.join_axis.filter(|_| mapping.relative) {
            point[axis] = part.within.clone();
        }
        self.layout(cx, mapping, part).offset(cx, &point)
    }

    pub(crate) fn element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        at: (&[Expr], &Part),
        mask: Mask,
    ) -> Element {
        if mask.is_never() {
            return Element::at(0.into(), mask);
        }
        let several = self.form.buffers[operand.buffers].count > 1;
        let buffer = if several { at.1.index.clone() } else { 0.into() };
        Element { buffer, offset: self.offset(cx, &operand.mapping, at), mask }
    }

    /// An element of the tensor that all classes share, which is `operand` in the first.
    pub(crate) fn shared_element(
        &mut self,
        cx: &mut Context,
        operand: &Operand,
        point: &[Expr],
        mask: Mask,
    ) -> Element {
        let part = match operand.mapping.relative {
            true => self.part(cx, &self.form.classes[0], point),
            false => Part::default(),
        };
        self.element(cx, operand, (point, &part), mask)
    }

    pub(crate) fn place(&self, operand: &Operand) -> Place {
        Place::Global(self.buffers[operand.buffers])
    }
}

/// Whether an entry fits 32 bits.
fn is_short(requirement: Requirement) -> bool {
    let (least, greatest) = requirement.argument_bounds();
    i32::try_from(least).and(i32::try_from(greatest)).is_ok()
}

/// Leaves a short entry as it is, but tells range analysis its bounds.
fn bounded(b: &mut Builder, entry: Value, requirement: Requirement) -> Value {
    if !is_short(requirement) {
        return entry;
    }
    let (least, greatest) = requirement.argument_bounds();
    let raised = b.binary_imm(BinaryOp::Max, entry, least);
    b.binary_imm(BinaryOp::Min, raised, greatest)
}
