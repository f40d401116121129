//! The kernel that takes every job with one destination: a thread for each element.
//!
//! Threads are numbered by the destination's digits in the order of their strides. Two nibbles of
//! one byte therefore belong to neighbouring threads, and the first of them writes both.

use restride_ir::BinaryOp::{And, Max, Or, Shl};
use restride_ir::symbolic::{Bits, BridgeError, Context, Element, Expr, Mask, SendPlan};
use restride_ir::{CompareOp, Kernel, Type, UnaryOp, Value};
use restride_xpu::DeviceInfo;

use super::frame::{Frame, Grid};
use super::program::Loaded;
use super::search::merge_elements;
use super::unflatten;
use crate::form::{Form, Job};
use crate::schedule::Point;

/// Every device allows work-groups of this size.
const THREADS: i64 = 64;

pub(crate) fn reference_groups(job: &Job) -> u64 {
    let axes = job.form.classes[0].dst.mapping.axes.iter().zip(&job.window).zip(&job.dst_shifts);
    let sizes = axes.map(|((axis, range), shift)| {
        let block = axis.block();
        ((range.end - 1 + shift) / block - (range.start + shift) / block + 1) * block
    });
    (sizes.product::<i64>() as u64).div_ceil(THREADS as u64)
}

pub(crate) fn reference(form: &Form, info: &DeviceInfo) -> Result<(Kernel, Grid), BridgeError> {
    let grid = Grid::new(1 << 55, info);
    let (mut cx, mut frame) = Frame::new("reference", form, (THREADS, None), grid);
    let index = &frame.group * THREADS + &cx.thread();
    let dst = &form.classes[0].dst;
    let own = Visit::new(&mut frame, &mut cx, &index);
    if form.merges() {
        let points = std::slice::from_ref(&own.point);
        let loaded = Loaded::new(&mut frame, &mut cx, &form.classes[0], points, false);
        merge_elements(&mut frame, &mut cx, &loaded);
    } else if dst.data_type.bits() == 4 {
        store_nibble(&mut frame, &mut cx, &index, &own)?;
    } else {
        let layers = own.layers(&mut frame, &mut cx);
        SendPlan::new(&cx, dst.data_type.bits(), &[own.element]).store(
            &mut cx,
            frame.place(dst),
            &layers,
        )?;
    }
    Ok((cx.builder.finish(), grid))
}

/// The point with some number, and its element of the destination.
struct Visit {
    point: Point,
    element: Element,
}

impl Visit {
    fn new(frame: &mut Frame<'_>, cx: &mut Context, index: &Expr) -> Self {
        let form = frame.form;
        let dst = &form.classes[0].dst;
        let mut at = Vec::new();
        // Each digit's stride, axis, weight and size.
        let mut digits: Vec<(i64, usize, i64, Expr)> = Vec::new();
        for (axis, (map, span)) in dst.mapping.axes.iter().zip(&form.window).enumerate() {
            let mut weight = 1;
            for digit in &map.digits {
                digits.push((digit.stride, axis, weight, digit.size.into()));
                weight *= digit.size;
            }
            let [start, end, mut shift] =
                [span.start, span.padded_end, map.shift].map(|x| frame.common(cx, x));
            if dst.mapping.relative {
                shift = shift - &start;
            }
            let [first, last] = [start, end + -1].map(|x| cx.div_mod(&(x + &shift), weight).0);
            at.push(&first * weight - &shift);
            digits.push((map.rank, axis, weight, last - &first + 1));
        }
        digits.sort_by_key(|digit| digit.0);
        // One more digit is left for the threads past the end.
        let sizes: Vec<Expr> =
            digits.iter().map(|digit| digit.3.clone()).chain([1.into()]).collect();
        let values = unflatten(cx, index, &sizes);
        for ((_, axis, weight, _), value) in digits.iter().zip(&values) {
            at[*axis] = value * *weight + &at[*axis];
        }
        let active = cx.less(&values[digits.len()], &1.into());
        let mask = frame.inside(cx, &form.window, &at, true).and(&active);
        Self { element: frame.shared_element(cx, dst, &at, mask), point: Point { at, active } }
    }

    /// What each class makes of the point.
    fn layers(&self, frame: &mut Frame<'_>, cx: &mut Context) -> Vec<Vec<Bits>> {
        let points = std::slice::from_ref(&self.point);
        let classes = frame.form.classes.iter();
        classes
            .map(|class| {
                Loaded::new(frame, cx, class, points, false).compute(
                    frame,
                    cx,
                    0..points.len(),
                    true,
                )
            })
            .collect()
    }

    fn nibble(&self, frame: &mut Frame<'_>, cx: &mut Context) -> Value {
        let layers = self.layers(frame, cx);
        let b = &mut cx.builder;
        layers.iter().fold(b.int(Type::I32, 0), |all, layer| {
            let code = layer[0].code(b, 4);
            b.binary(Or, all, code)
        })
    }

    /// Whether the point is in the window and has this offset.
    fn is_at(&self, cx: &mut Context, offset: &Expr) -> Value {
        let (inside, distance) =
            (cx.lower_mask(&self.element.mask), cx.lower(&(offset.clone() - &self.element.offset)));
        let there = cx.builder.compare_imm(CompareOp::Eq, distance, 0);
        cx.builder.binary(And, inside, there)
    }
}

/// A mask that holds where a `Bool` does.
fn mask_of(cx: &mut Context, holds: Value) -> Mask {
    let [one, zero] = [1, 0].map(|value| cx.builder.int(Type::I64, value));
    let flag = cx.builder.select(holds, one, zero);
    let flag = cx.symbol(flag, (0, 1), false);
    cx.less(&0.into(), &flag)
}

fn store_nibble(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    index: &Expr,
    own: &Visit,
) -> Result<(), BridgeError> {
    let class = &frame.form.classes[0];
    let (byte, parity) = cx.div_mod(&own.element.offset, 2);
    let [low, high] = [0, 1].map(|half| &byte * 2 + half);
    let before = cx.lower(&(index.clone() + -1));
    let before = cx.builder.binary_imm(Max, before, 0);
    let before = cx.symbol(before, (0, cx.greatest(index)), false);
    let (previous, next) =
        (Visit::new(frame, cx, &before), Visit::new(frame, cx, &(index.clone() + 1)));

    let (parity, taken) = (cx.lower(&parity), previous.is_at(cx, &low));
    let b = &mut cx.builder;
    let (is_low, free) = (b.compare_imm(CompareOp::Eq, parity, 0), b.unary(UnaryOp::Not, taken));
    let writes = b.binary(Or, is_low, free);
    let writes = mask_of(cx, writes).and(&own.element.mask);
    let has_partner = next.is_at(cx, &high);
    let partner = Visit { point: Point { active: mask_of(cx, has_partner), ..next.point }, ..next };

    frame.only_where(cx, &writes, |frame, cx| {
        let (plan, place) = (
            SendPlan::new(cx, 8, &[Element::at(byte.clone(), Mask::always())]),
            frame.place(&class.dst),
        );
        let old = plan.load(cx, place)[0].code(&mut cx.builder, 8);
        let (ours, theirs) = (own.nibble(frame, cx), partner.nibble(frame, cx));
        let zero = cx.builder.int(Type::I32, 0);
        let theirs = cx.builder.select(has_partner, theirs, zero);
        let mut replaces_high = has_partner;
        if let Some(spare) = class.spare_nibble {
            let distance = frame.common(cx, spare) - &high;
            let distance = cx.lower(&distance);
            let is_spare = cx.builder.compare_imm(CompareOp::Eq, distance, 0);
            replaces_high = cx.builder.binary(Or, replaces_high, is_spare);
        }
        let b = &mut cx.builder;
        let [old_low, old_high] = [0, 4].map(|shift| Bits::Field(old, shift).code(b, 4));
        let other = b.select(replaces_high, theirs, old_high);
        let (new_low, new_high) = (b.select(is_low, ours, old_low), b.select(is_low, other, ours));
        let new_high = b.binary_imm(Shl, new_high, 4);
        let new = b.binary(Or, new_low, new_high);
        plan.store(cx, place, &[vec![Bits::Field(new, 0)]])
    })
}
