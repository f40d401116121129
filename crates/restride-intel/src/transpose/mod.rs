//! `xe:2d`: a reorder whose loads transpose in hardware, so that it needs no local memory.

mod self_check;

use std::sync::OnceLock;

use restride_common::OperationKind;
use restride_gpu::extend::{Declined, Extension, Generator, Request, Threads, require};
use restride_ir::symbolic::{Bits, BridgeError, Expr, Plane, Rectangle};
use restride_ir::{SendOp, Surface, Value};
use restride_plan::{Operand, Side};

pub(crate) const NAME: &str = "xe:2d";
const KERNEL: &str = "xe_2d";
const LANES: i64 = Surface::LANES as i64;
/// The words of a row in one transposed load, and the rows in one store.
const STEP: i64 = 8;
/// A sub-group takes this many rows of the source, and a line of each.
const ROWS: i64 = 2 * LANES;
const LINE_BYTES: i64 = 64;
/// The sub-groups of a work-group, across and down the source.
const SUB_GROUPS: [i64; 2] = [2, 4];

#[derive(Default)]
pub(crate) struct Transpose {
    /// Whether the device gave the known answer.
    pub(crate) trusted: OnceLock<bool>,
}

fn unit_axis(operand: &Operand) -> Option<usize> {
    operand.mapping.axes.iter().position(|axis| axis.stride == 1 && axis.digits.is_empty())
}

// SAFETY: each plane is an operand's own rows, which the hardware keeps to, and the rectangles of the
// sub-groups do not overlap.
unsafe impl Extension for Transpose {
    fn name(&self) -> &'static str {
        NAME
    }

    fn precedes(&self) -> &'static str {
        "stream"
    }

    fn reads_descriptors(&self) -> bool {
        false
    }

    fn generate<'a>(&self, request: &Request<'a>) -> Result<Generator<'a>, Declined> {
        let (plan, piece) = (request.plan, &request.stage.pieces()[0]);
        let kind = plan.operation();
        require(kind == OperationKind::Reorder, "a reorder", format_args!("this is a {kind}"))?;
        let ends = [&piece.inputs[0], &piece.dst];
        let found = format_args!("{} becomes {}", ends[0].data_type, ends[1].data_type);
        require(
            ends.iter().all(|end| matches!(end.data_type.bits(), 16 | 32)),
            "types of 16 or 32 bits",
            found,
        )?;
        require(
            piece.spans.iter().all(|span| span.end == span.padded_end),
            "no padding",
            "dst has some",
        )?;
        let is_plain =
            |axis: usize| ends.iter().all(|end| end.mapping.axes[axis].digits.is_empty());
        let axes = unit_axis(ends[0])
            .zip(unit_axis(ends[1]))
            .filter(|&(x, y)| x != y && is_plain(x) && is_plain(y));
        let needs = "src and dst to be contiguous along two unblocked dims";
        let (x, y) = axes.ok_or_else(|| Declined::new(needs, "they are not"))?;
        let sizes: Vec<i64> = request.window()?.iter().map(|range| range.end).collect();
        let generator = emit(request, ends, &sizes, [x, y])
            .map_err(|error| Declined::new("rows that 2D messages can take", error))?;

        // A blob with this kernel comes from a process in which this device and driver passed.
        let trusted = request.blob.map_or_else(
            || *self.trusted.get_or_init(|| self_check::passes(request.engine)),
            |blob| blob.has(KERNEL),
        );
        require(trusted, "2D messages that give a known answer", "this device's do not")
            .map(|()| generator)
    }
}

/// The source is contiguous along axis `x`, and the destination along `y`.
fn emit<'a>(
    request: &Request<'a>,
    ends: [&Operand; 2],
    sizes: &[i64],
    [x, y]: [usize; 2],
) -> Result<Generator<'a>, BridgeError> {
    let [from, to] = ends.map(|end| i64::from(end.data_type.bits() / 8));
    let columns = LINE_BYTES / from;
    let mut extents = vec![1; sizes.len()];
    (extents[x], extents[y]) = (columns * SUB_GROUPS[0], ROWS * SUB_GROUPS[1]);
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&axis| ends[1].mapping.axes[axis].lowest_stride());
    let counts: Vec<i64> =
        order.iter().map(|&axis| (sizes[axis] + extents[axis] - 1) / extents[axis]).collect();
    let threads = Threads {
        work_groups: counts.iter().product::<i64>() as u64,
        per_work_group: LANES * SUB_GROUPS[0] * SUB_GROUPS[1],
        sub_group_size: Some(Surface::LANES),
    };
    let description = format!("each sub-group transposes {ROWS}x{columns} elements in 2D messages");
    let mut generator = request.start(KERNEL, description, threads);

    let mut origin = vec![Expr::default(); sizes.len()];
    for (&axis, index) in order.iter().zip(generator.group(&counts)) {
        origin[axis] = &index * extents[axis];
    }
    let (sub_group, lane) = generator.cx.div_mod(&generator.cx.thread(), LANES);
    let (down, across) = generator.cx.div_mod(&sub_group, SUB_GROUPS[0]);
    let (left, top) = (
        &across * columns + &std::mem::take(&mut origin[x]),
        &down * ROWS + &std::mem::take(&mut origin[y]),
    );
    let [src, dst] = [Side::Source, Side::Destination].map(|side| generator.locate(side, &origin));
    let plane = |start: &Expr, end: &Operand, bytes: i64, [along, down]: [usize; 2]| Plane {
        base: start * bytes,
        width: (sizes[along] * bytes).into(),
        height: sizes[down].into(),
        pitch: (end.mapping.axes[down].stride * bytes).into(),
    };
    let (source, destination) =
        (plane(&src.offset, ends[0], from, [x, y]), plane(&dst.offset, ends[1], to, [y, x]));
    let rectangle = |corner, bytes: i64, count: i64, transposed| {
        let mut rectangle = Rectangle::new(corner, bytes as u8, count.into());
        rectangle.transposed = transposed;
        rectangle
    };

    // A transposed load takes half a line from each row, so the whole lines are asked for first.
    let (per_word, cx) = (4 / from, &mut generator.cx);
    let first_word = cx.div_mod(&left, per_word).0;
    source.send(
        cx,
        SendOp::Prefetch,
        src.place,
        &rectangle([first_word.clone(), top.clone()], 4, ROWS, false),
        &[],
    )?;
    let mut loaded = Vec::new();
    for row in (0..ROWS).step_by(LANES as usize) {
        for word in (0..LINE_BYTES / 4).step_by(STEP as usize) {
            let corner = [first_word.clone() + word, top.clone() + row];
            loaded.push((
                row,
                word * per_word,
                source.send(cx, SendOp::Load, src.place, &rectangle(corner, 4, STEP, true), &[])?,
            ));
        }
    }
    for (row, column, words) in loaded {
        let elements: Vec<Bits> = words
            .iter()
            .flat_map(|&word| (0..per_word).map(move |at| Bits::Field(word, at * 8 * from)))
            .collect();
        for (column, elements) in
            (column..).step_by(STEP as usize).zip(elements.chunks(STEP as usize))
        {
            let point = |at: i64| {
                let mut point = origin.clone();
                (point[x], point[y]) = (left.clone() + column + at, top.clone() + &lane + row);
                point
            };
            let codes = generator.convert((0..STEP).map(point).collect(), elements.to_vec());
            let data: Vec<Value> = codes
                .iter()
                .map(|code| code.code(&mut generator.cx.builder, 8 * to as u32))
                .collect();
            let corner = [top.clone() + row, left.clone() + column];
            destination.send(
                &mut generator.cx,
                SendOp::Store,
                dst.place,
                &rectangle(corner, to, STEP, false),
                &data,
            )?;
        }
    }
    Ok(generator)
}
