//! The kernel of a schedule: each work-group moves one box, directly or through local memory.

use std::ops::Range;

use restride_common::DataType;
use restride_ir::Kernel;
use restride_ir::symbolic::{
    Bits, BridgeError, Context, Element, Expr, Layout, Mask, Place, SendPlan,
};
use restride_xpu::DeviceInfo;

use super::frame::{Frame, Grid};
use super::program::Loaded;
use super::search::Searched;
use super::unflatten;
use crate::form::{Class, Form, Span};
use crate::schedule::{ByPart, Point, Schedule, Staging, Walk};

type Emitted = Result<(), BridgeError>;

/// How many work-groups cover a window.
pub(crate) fn box_count(window: &[Range<i64>], schedule: &Schedule) -> u64 {
    let axes = window.iter().zip(&schedule.tiling.extents).enumerate();
    let boxes = axes.map(|(axis, (range, size))| {
        let last = (range.end + schedule.slack(axis) - 1) / size;
        (last - range.start / size + 1 + schedule.repeats(axis)) as u64
    });
    boxes.product()
}

pub(crate) fn boxes(
    name: &str,
    form: &Form,
    schedule: &Schedule,
    info: &DeviceInfo,
) -> Result<(Kernel, Grid), BridgeError> {
    let unknown = if form.large { 1 << 60 } else { 1 << 30 };
    let grid =
        Grid::new(form.known_window().map_or(unknown, |window| box_count(&window, schedule)), info);
    let (mut cx, mut frame) =
        Frame::new(name, form, (schedule.tiling.threads, schedule.sub_group_size), grid);
    let origin = origin(&mut frame, &mut cx, schedule);
    let mover = Mover { form, schedule, origin };
    match &schedule.staging {
        Some(staging) => mover.staged(&mut frame, &mut cx, staging),
        None => {
            let points = mover.points(&mut frame, &mut cx, &schedule.stores[0]);
            move_searched(&mut frame, &mut cx, &points, mover.searched())
        }
    }?;
    Ok((cx.builder.finish(), grid))
}

/// The origin of the work-group's box.
fn origin(frame: &mut Frame<'_>, cx: &mut Context, schedule: &Schedule) -> Vec<Expr> {
    let (form, extents) = (frame.form, &schedule.tiling.extents);
    let mut boxes = vec![Expr::default(); extents.len()];
    let mut moving = Vec::new();
    for &axis in &schedule.order {
        let start = frame.common(cx, form.window[axis].start);
        let last = frame.common(cx, form.window[axis].padded_end) + (schedule.slack(axis) - 1);
        let [first, last] = [start, last].map(|at| cx.div_mod(&at, extents[axis]).0);
        moving.push((axis, last - &first + (1 + schedule.repeats(axis))));
        boxes[axis] = first;
    }
    moving.retain(|(_, count)| count.as_constant() != Some(1));
    let (axes, counts): (Vec<usize>, Vec<Expr>) = moving.into_iter().unzip();
    if !axes.is_empty() {
        for (axis, index) in axes.into_iter().zip(unflatten(cx, &frame.group, &counts)) {
            boxes[axis] = index + &boxes[axis];
        }
    }
    if let Some(ByPart { axis, spread, .. }) = schedule.by_part {
        boxes[axis] = frame.keep_to_one_part(cx, &boxes[axis], extents[axis], spread);
    }
    let each = boxes.iter().zip(extents).enumerate();
    each.map(|(axis, (index, &extent))| index * extent + -schedule.overhang(axis)).collect()
}

struct Mover<'a> {
    form: &'a Form,
    schedule: &'a Schedule,
    origin: Vec<Expr>,
}

/// A box in local memory, addressed by coordinates in the tensor.
struct Local {
    place: Place,
    layout: Layout,
    bits: u32,
}

impl Mover<'_> {
    fn searched(&self) -> Option<Searched<'_>> {
        let (origin, threads) = (&self.origin, self.schedule.tiling.threads);
        self.schedule.groups.as_ref().map(|groups| Searched { groups, origin, threads })
    }

    /// A thread's points, with coordinates from the tensor's origin.
    fn points(&self, frame: &mut Frame<'_>, cx: &mut Context, walk: &Walk) -> Vec<Point> {
        let placed = |at: &[Expr]| {
            at.iter().zip(&self.origin).map(|(x, origin)| x.clone() + origin).collect::<Vec<_>>()
        };
        let dst = &self.form.classes[0].dst;
        let offset = |cx: &mut Context, at: &[Expr]| {
            frame.shared_element(cx, dst, &placed(at), Mask::always()).offset
        };
        let points = walk.points(cx, self.schedule.tiling.threads, offset).into_iter();
        let point = |Point { at, active }| {
            let at = placed(&at);
            Point { active: frame.in_own_part(cx, &at).and(&active), at }
        };
        points.map(point).collect()
    }

    fn staged(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        Staging { loads, image }: &Staging,
    ) -> Emitted {
        let mut layout = image.layout();
        for (dim, origin) in layout.dims.iter_mut().zip(&self.origin) {
            dim.shift = dim.shift.clone() - origin;
        }
        let place = Place::Local(cx.builder.local(image.bytes() as u32));
        let local = Local { place, layout, bits: image.bits as u32 };
        match self.schedule.tiling.early {
            true => self.convert_then_move(frame, cx, loads, &local),
            false => self.move_then_convert(frame, cx, &loads[0], &local),
        }
    }

    /// Each class leaves its results in local memory, and one walk stores them all.
    fn convert_then_move(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        loads: &[Walk],
        local: &Local,
    ) -> Emitted {
        let classes = self.form.classes.iter().zip(loads);
        let classes: Vec<_> =
            classes.map(|(class, walk)| (class, walk, self.meets(frame, cx, class))).collect();
        // Classes that are in every box issue all their loads before any of them waits.
        for together in classes.chunk_by(|x, y| x.2 == y.2) {
            frame.only_where(cx, &together[0].2, |frame, cx| {
                let points: Vec<_> =
                    together.iter().map(|class| self.points(frame, cx, class.1)).collect();
                let each = together.iter().map(|class| class.0).zip(&points);
                let loaded: Vec<_> = each
                    .clone()
                    .map(|(class, points)| Loaded::new(frame, cx, class, points, false))
                    .collect();
                each.zip(loaded).try_for_each(|((class, points), mut loaded)| {
                    self.searched().into_iter().try_for_each(|x| x.run(frame, cx, &mut loaded))?;
                    let codes = loaded.compute(frame, cx, 0..points.len(), false);
                    local.store(
                        frame,
                        cx,
                        (points, Some(&class.spans)),
                        (codes, class.dst.data_type),
                    )
                })
            })?;
        }
        cx.builder.barrier();
        let points = self.points(frame, cx, &self.schedule.stores[0]);
        // Local memory is quick, so each unit is read only when its registers are needed.
        points.chunks(self.schedule.stores[0].unit_len()).try_for_each(|unit| {
            let codes = local.load(frame, cx, unit, &self.form.window);
            store_shared(frame, cx, unit, &[codes])
        })
    }

    /// One walk leaves the source in local memory, and each class converts and stores its share.
    fn move_then_convert(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        load: &Walk,
        local: &Local,
    ) -> Emitted {
        let (src, points) = (self.form.classes[0].src(), self.points(frame, cx, load));
        let tile = points.iter().map(|point| {
            let mask = frame.inside(cx, &self.form.window, &point.at, false).and(&point.active);
            frame.shared_element(cx, src, &point.at, mask)
        });
        let tile: Vec<Element> = tile.collect();
        let codes = cx.load(src.data_type.bits(), &tile, frame.place(src));
        local.store(frame, cx, (&points, None), (codes, src.data_type))?;
        cx.builder.barrier();
        self.form.classes.iter().zip(&self.schedule.stores).try_for_each(|(class, walk)| {
            let meets = self.meets(frame, cx, class);
            frame.only_where(cx, &meets, |frame, cx| {
                let points = self.points(frame, cx, walk);
                let mut loaded = Loaded::new(frame, cx, class, &points, true);
                (0..points.len()).step_by(walk.unit_len()).try_for_each(|first| {
                    let unit = first..first + walk.unit_len();
                    let codes = local.load(frame, cx, &points[unit.clone()], &class.spans);
                    loaded.supply(unit.clone(), &codes);
                    store_class(frame, cx, class, (&points, unit), &loaded)
                })
            })
        })
    }

    /// Whether the work-group's box has points of a class.
    fn meets(&self, frame: &mut Frame<'_>, cx: &mut Context, class: &Class) -> Mask {
        let Some(axis) = self.form.join_axis else { return Mask::always() };
        let [start, end] =
            [class.spans[axis].start, class.spans[axis].padded_end].map(|at| frame.common(cx, at));
        let [first, past] = [-self.schedule.halo[axis], self.schedule.tiling.extents[axis]]
            .map(|at| self.origin[axis].clone() + at);
        cx.less(&first, &end).and(&cx.less(&start, &past))
    }
}

/// Loads, converts and stores these points, through registers.
pub(crate) fn move_points(frame: &mut Frame<'_>, cx: &mut Context, points: &[Point]) -> Emitted {
    move_searched(frame, cx, points, None)
}

fn move_searched(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    points: &[Point],
    searched: Option<Searched<'_>>,
) -> Emitted {
    let form = frame.form;
    let classes = form.classes.iter();
    let mut loaded: Vec<_> =
        classes.map(|class| Loaded::new(frame, cx, class, points, false)).collect();
    searched.into_iter().try_for_each(|searched| searched.run(frame, cx, &mut loaded[0]))?;
    if form.merges() {
        return Ok(());
    }
    if form.one_dst {
        let layers: Vec<_> =
            loaded.iter().map(|loaded| loaded.compute(frame, cx, 0..points.len(), true)).collect();
        return store_shared(frame, cx, points, &layers);
    }
    (form.classes.iter().zip(&loaded)).try_for_each(|(class, loaded)| {
        store_class(frame, cx, class, (points, 0..points.len()), loaded)
    })
}

fn store_shared(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    points: &[Point],
    layers: &[Vec<Bits>],
) -> Emitted {
    let (form, dst) = (frame.form, &frame.form.classes[0].dst);
    let tile = points.iter().map(|point| {
        let mask = frame.inside(cx, &form.window, &point.at, true).and(&point.active);
        frame.shared_element(cx, dst, &point.at, mask)
    });
    let tile: Vec<Element> = tile.collect();
    SendPlan::new(cx, dst.data_type.bits(), &tile).store(cx, frame.place(dst), layers)
}

fn store_class(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    class: &Class,
    (points, some): (&[Point], Range<usize>),
    loaded: &Loaded<'_>,
) -> Emitted {
    let codes = loaded.compute(frame, cx, some.clone(), false);
    let tile = points[some.clone()].iter().zip(&loaded.parts[some]).map(|(point, part)| {
        let mask = frame.inside(cx, &class.spans, &point.at, true).and(&point.active);
        frame.element(cx, &class.dst, (&point.at, part), mask)
    });
    let tile: Vec<Element> = tile.collect();
    SendPlan::new(cx, class.dst.data_type.bits(), &tile).store(
        cx,
        frame.place(&class.dst),
        &[codes],
    )
}

impl Local {
    /// A thread's points, kept to `spans` on the join axis. The other axes need no mask: the whole
    /// box has room, and what is outside the tensor is staged as zeros.
    fn tile(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        (points, spans): (&[Point], Option<&[Span]>),
    ) -> Vec<Element> {
        let limit = frame.form.join_axis.zip(spans);
        let tile = points.iter().map(|Point { at, active }| {
            let inside = limit.map(|(axis, spans)| frame.along(cx, &spans[axis], &at[axis], true));
            Element::at(self.layout.offset(cx, at), inside.unwrap_or(Mask::always()).and(active))
        });
        tile.collect()
    }

    fn load(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        points: &[Point],
        spans: &[Span],
    ) -> Vec<Bits> {
        let tile = self.tile(frame, cx, (points, Some(spans)));
        cx.load(self.bits, &tile, self.place)
    }

    fn store(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        at: (&[Point], Option<&[Span]>),
        (mut codes, ty): (Vec<Bits>, DataType),
    ) -> Emitted {
        if ty.bits() < self.bits {
            codes.iter_mut().for_each(|code| *code = code.in_a_byte(&mut cx.builder));
        }
        let tile = self.tile(frame, cx, at);
        SendPlan::new(cx, self.bits, &tile).store(cx, self.place, &[codes])
    }
}
