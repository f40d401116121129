//! Builds a job from its classes, and decides which of its numbers are open.

use std::sync::Arc;

use restride_common::{DataType, Role};
use restride_plan::{
    self as plan, AxisId, AxisMap, BufferId, InputId, Known, Mapping, Piece, PieceScalarId, Plan,
    Program, Side, Stage, Variability, Work,
};
use restride_xpu::DeviceInfo;

use super::numbers::{Alignment, Numbers};
use super::{
    AxisForm, BufferParam, Class, Form, Job, LookedUpForm, Lookup, MappingForm, Num, OpenValue,
    Operand, Pieces, Ragged, Span,
};

/// An open stride has no value to sort by, so [`AxisForm::sort_stride`] holds this number or a
/// slightly greater one. It is above every real stride, and leaves room for a different value on
/// each axis.
const UNKNOWN_STRIDE: i64 = 1 << 62;
/// The estimate of an open extent, or of a ragged piece's width, is at most 2 to this power. All
/// larger sizes get that estimate, and so share a schedule.
const MOST_ESTIMATED_POWER: u32 = 14;

/// Which numbers a kernel leaves open, so that it also serves other problems. Each variant also
/// opens the numbers of the variants before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Openness {
    /// Every size, stride and base is built in, unless it differs between the pieces of a class.
    Nothing,
    /// The bases are open, which say where each operand starts.
    Bases,
    /// The strides are open, and so are the extents that the plan knows only at execution.
    Layouts,
    /// All extents are open.
    Everything,
    /// Even the estimates of the extents are coarse, so that a batch of any shapes has few forms.
    Anything,
}

impl Openness {
    /// The least openness at which later plans can share a stage's kernels.
    pub(crate) fn of(stage: &Stage) -> Self {
        match stage.variability() {
            Variability::Fixed => Self::Nothing,
            Variability::OneAxis | Variability::Layouts => Self::Layouts,
        }
    }

    /// Whether a number counts as known at creation, and so may be built in, or only at execution.
    /// `least` is the first variant that opens the number.
    fn known(self, least: Self) -> Known {
        if self >= least { Known::AtExecution } else { Known::AtCreation }
    }

    /// Whether a span's bounds count as known at creation, or only at execution.
    fn of_span(self, span: &plan::Span) -> Known {
        match span.known {
            Known::AtExecution => self.known(Self::Layouts),
            Known::AtCreation => self.known(Self::Everything),
        }
    }
}

impl Job {
    /// The job for some classes of one of a plan's stages.
    pub(crate) fn new(
        plan: &Plan,
        stage: &Stage,
        classes: &[&[Piece]],
        openness: Openness,
        info: &DeviceInfo,
    ) -> Self {
        let (first, pieces) = (&classes[0][0], || classes.iter().copied().flatten());
        let around = |(axis, span): (AxisId, &plan::Span)| plan::Span {
            end: pieces().map(|piece| piece.spans[axis].end).fold(0, i64::max),
            padded_end: pieces().map(|piece| piece.spans[axis].padded_end).fold(0, i64::max),
            ..*span
        };
        let window: Vec<plan::Span> = AxisId::each(&first.spans).map(around).collect();
        let mut builder = Builder::new(plan, stage, classes, openness);
        let spans = builder.spans(&window);

        let one_dst = pieces().all(|piece| piece.dst == first.dst);
        let one_src = pieces().all(|piece| piece.src() == first.src());
        let is_lone = pieces().count() == 1;
        let shared = Shared {
            dst: one_dst.then(|| builder.shared_operand(first, &first.dst, is_lone)),
            src: (first.src().filter(|_| one_src))
                .map(|src| builder.shared_operand(first, src, is_lone)),
        };
        let classes = classes.iter().map(|class| builder.class(class, &shared)).collect();
        let lookups = stage.lookups().iter().map(|lookup| builder.lookup(first, lookup)).collect();

        let Builder { numbers, buffers, .. } = builder;
        let written: Vec<BufferId> =
            pieces().flat_map(Piece::outputs).filter_map(plan::Operand::buffer).collect();
        let param = |list: &Vec<BufferId>| BufferParam {
            count: list.len() as u32,
            writable: written.contains(&list[0]),
        };
        let points = window.iter().map(|span| span.padded_len()).fold(1, i64::saturating_mul);
        let mut form = Form {
            window: spans,
            arrangement: stage.arrangement(),
            classes,
            one_dst,
            one_src,
            has_dense_source: false,
            lookups,
            buffer_params: buffers.iter().map(param).collect(),
            args: numbers.requirements,
            has_table: !numbers.table.is_empty(),
            is_huge: points > 1 << 28,
            rereading_axis: rereading_axis(stage, first),
            crowd: 1,
            sector_bits: 8 * i64::from(info.sector_bytes),
            line_bits: 8 * i64::from(info.line_bytes),
        };
        form.has_dense_source = form.is_source_dense();
        Self {
            form: Arc::new(form),
            is_main: plan.is_main(stage),
            window: window.iter().map(|span| span.start..span.padded_end).collect(),
            target_shifts: target(first).mapping.axes.iter().map(|axis| axis.shift).collect(),
            buffers,
            args: numbers.args,
            table: numbers.table,
        }
    }

    /// The same job, with a form that says that about `jobs` jobs run at the same time. See
    /// [`Form::crowd`].
    pub(crate) fn among(mut self, jobs: usize) -> Self {
        // Counts within a factor of 4 share a form.
        Arc::make_mut(&mut self.form).crowd = 1 << (jobs.ilog2() & !1);
        self
    }

    /// How many points it has, with the padding.
    pub(crate) fn points(&self) -> i64 {
        self.window.iter().map(|range| range.end - range.start).fold(1, i64::saturating_mul)
    }
}

/// See [`Form::rereading_axis`].
fn rereading_axis(stage: &Stage, piece: &Piece) -> Option<AxisId> {
    /// A source of up to this many elements stays in the cache as a whole.
    const CACHED_ELEMENTS: i64 = 1 << 21;

    let mapping = &piece.src()?.mapping;
    let (axis, _) = AxisId::each(&mapping.axes).find(|(_, map)| map.is_looked_up)?;
    let slices = stage.lookups()[mapping.looked_up[0].lookup].rule.bound()?;
    let across = AxisId::each(&piece.spans).filter(|(other, _)| *other != axis);
    let elements = across.map(|(_, span)| span.end).fold(slices, i64::saturating_mul);
    (piece.spans[axis].end / 2 >= slices && elements > CACHED_ELEMENTS).then_some(axis)
}

/// A piece's destination, or its source if it reduces, as in [`Class::target`].
fn target(piece: &Piece) -> &plan::Operand {
    match *piece.work {
        Work::Reduce(_) => &piece.inputs[InputId::SOURCE],
        Work::Fill | Work::Map { .. } => &piece.dst,
    }
}

/// The destination and the source, each only if it is the same in all pieces of the job.
struct Shared {
    dst: Option<Operand>,
    src: Option<Operand>,
}

/// Where a mapping's coordinates count from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Zero,
    StartOfPiece,
}

/// One piece's version of an operand that all pieces of a class have.
#[derive(Clone, Copy)]
struct Version<'a> {
    piece: &'a Piece,
    operand: &'a plan::Operand,
}

/// What is known of one axis while a job is built.
struct AxisFacts {
    /// Whether the alignment of the axis's bounds matters. It does if a source or a target is
    /// contiguous along the axis.
    alignment: Alignment,
    /// Each bound seen so far, as its value and the [`Num`] made for it. Equal values must get the
    /// same `Num`, or the kernel could not tell that two bounds checks are the same.
    bounds: Vec<(i64, Num)>,
}

/// Collects a job's numbers and buffers while it turns the plan's types into the form's.
struct Builder<'a> {
    plan: &'a Plan,
    stage: &'a Stage,
    openness: Openness,
    axes: Vec<AxisFacts>,
    numbers: Numbers,
    buffers: Vec<Vec<BufferId>>,
}

impl<'a> Builder<'a> {
    fn new(plan: &'a Plan, stage: &'a Stage, classes: &[&[Piece]], openness: Openness) -> Self {
        let facts = |axis: AxisId| {
            let firsts = classes.iter().map(|class| &class[0]);
            let mut operands =
                firsts.flat_map(|piece| [Some(target(piece)), piece.src()]).flatten();
            let is_contiguous =
                operands.any(|operand| operand.mapping.axes[axis].lowest_stride() == 1);
            let alignment =
                if is_contiguous { alignment_in(&classes[0][0]) } else { Alignment::Irrelevant };
            AxisFacts { alignment, bounds: Vec::new() }
        };
        let axes = AxisId::all(stage.rank()).map(facts).collect();
        Self { plan, stage, openness, axes, numbers: Numbers::default(), buffers: Vec::new() }
    }

    /// Adds a number that is open whenever the strides are. `values` has its value in each piece.
    fn layout_number(&mut self, values: &[i64]) -> Num {
        self.numbers.number(values, self.openness.known(Openness::Layouts), Alignment::Matters)
    }

    fn spans(&mut self, spans: &[plan::Span]) -> Vec<Span> {
        AxisId::each(spans).map(|(axis, span)| self.span(axis, span)).collect()
    }

    fn span(&mut self, axis: AxisId, span: &plan::Span) -> Span {
        let known = self.openness.of_span(span);
        let extent = match known {
            Known::AtCreation => span.padded_len(),
            Known::AtExecution => self.estimate(axis, span.padded_len()),
        };
        let AxisFacts { alignment, bounds } = &mut self.axes[axis];
        let [start, end, padded_end] = [span.start, span.end, span.padded_end].map(|bound| {
            if let Some(&(_, number)) = bounds.iter().find(|(value, _)| *value == bound) {
                return number;
            }
            let number = self.numbers.often_zero(&[bound], known, *alignment);
            bounds.push((bound, number));
            number
        });
        Span { start, end, padded_end, extent }
    }

    /// The axis whose extent may be anything in later plans, if there is one.
    fn varying_axis(&self) -> Option<AxisId> {
        let mut spans = AxisId::each(&self.stage.pieces()[0].spans);
        let (axis, _) = spans.find(|(_, span)| span.known == Known::AtExecution)?;
        (self.stage.variability() == Variability::OneAxis).then_some(axis)
    }

    /// The size that the schedule assumes for an open extent. Extents with the same estimate share
    /// a kernel.
    fn estimate(&self, axis: AxisId, extent: i64) -> i64 {
        let is_coarse = self.openness == Openness::Anything;
        if self.varying_axis() == Some(axis) || is_coarse && self.stage.rank() == 1 {
            return 1 << MOST_ESTIMATED_POWER;
        }
        match extent {
            ..8 if is_coarse => 4,
            8..128 if is_coarse => 32,
            _ if is_coarse => 1 << MOST_ESTIMATED_POWER,
            // Sizes within a factor of 4 get one estimate.
            _ => 1 << (extent.ilog2() & !1).min(MOST_ESTIMATED_POWER),
        }
    }

    fn class(&mut self, pieces: &[Piece], shared: &Shared) -> Class {
        let (first, last) = (&pieces[0], &pieces[pieces.len() - 1]);
        // The last piece is repeated up to a power of two, so that one kernel serves many counts.
        let filled = pieces.iter().chain(std::iter::repeat(last));
        let filled: Vec<&Piece> = filled.take(pieces.len().next_power_of_two()).collect();
        let around =
            |(from, to): (&plan::Span, &plan::Span)| plan::Span { start: from.start, ..*to };
        let spans = self.spans(&Vec::from_iter(first.spans.iter().zip(&last.spans).map(around)));

        let join = self.stage.arrangement().join().filter(|_| pieces.len() > 1);
        let along: Vec<plan::Span> = join
            .iter()
            .flat_map(|join| filled.iter().map(|piece| piece.spans[join.axis]))
            .collect();
        let how_found =
            join.map_or(Pieces::One, |join| self.pieces(&along, pieces.len(), join.whole));
        let has_padding =
            along.iter().take(pieces.len() - 1).any(|span| span.end < span.padded_end);
        let lens: Vec<i64> = along.iter().map(|span| span.data_len()).collect();
        let piece_len = has_padding.then(|| self.layout_number(&lens));

        let dst =
            shared.dst.clone().unwrap_or_else(|| self.own_operand(&filled, |piece| &piece.dst));
        let input = |input: InputId| match &shared.src {
            Some(src) if input == InputId::SOURCE => src.clone(),
            _ => self.own_operand(&filled, |piece| &piece.inputs[input]),
        };
        let inputs = InputId::all(first.inputs.len()).map(input).collect();
        let scalars = PieceScalarId::all(first.scalars.len()).map(|id| self.scalar(&filled, id));
        let (scalars, work) = (scalars.collect(), Arc::clone(&first.work));
        let has_packed_rows =
            join.is_some_and(|join| pieces.iter().all(|piece| has_packed_rows(piece, join.axis)));
        Class { spans, pieces: how_found, piece_len, has_packed_rows, dst, inputs, scalars, work }
    }

    /// Decides how a point finds its piece. `spans` holds the spans of the class's `count` pieces
    /// on the seam axis, with the last one repeated up to a power of two. `whole` is the side on
    /// which all pieces have the same tensor.
    fn pieces(&mut self, spans: &[plan::Span], count: usize, whole: Side) -> Pieces {
        let (first, last, width) = (spans[0], spans[count - 1], spans[0].padded_len());
        // When all pieces write one destination, the last piece also writes that tensor's padding.
        // The padding does not count towards its width.
        let last_width =
            if whole == Side::Destination { last.data_len() } else { last.padded_len() };
        let is_uniform =
            last_width <= width && spans[..count - 1].iter().all(|span| span.padded_len() == width);
        let known = self.openness.of_span(&first);
        if is_uniform && known == Known::AtCreation {
            return Pieces::Uniform { width, count: spans.len() as i64 };
        }
        let starts: Vec<i64> = spans.iter().map(|span| span.start).collect();
        let mean_width = (last.end - first.start) / count as i64;
        let column = self.numbers.number(&starts, known, Alignment::Matters);
        // A directory's length is built in, so open widths cannot have one.
        let directory = (known == Known::AtCreation)
            .then(|| self.numbers.directory(&starts[..count], column.multiple()));
        Pieces::Ragged(Ragged {
            starts: column,
            directory: directory.flatten(),
            count: spans.len() as i64,
            mean_width: 1 << mean_width.ilog2().min(MOST_ESTIMATED_POWER),
        })
    }

    fn scalar(&mut self, pieces: &[&Piece], id: PieceScalarId) -> Num {
        let program = match pieces[0].work.program() {
            Some(Program::Float(program)) => Some(program),
            _ => pieces[0].work.prelude(),
        };
        let computes_in_f32 = program.is_some_and(|own| own.number_type == DataType::F32);
        let value = |piece: &&Piece| match piece.scalars[id] {
            scalar if computes_in_f32 && self.plan.scalars()[scalar].role != Role::Seed => {
                OpenValue::ScalarAsF32(scalar)
            }
            scalar => OpenValue::Scalar(scalar),
        };
        let values: Vec<OpenValue> = pieces.iter().map(value).collect();
        self.numbers.scalar(&values)
    }

    fn lookup(&mut self, piece: &Piece, lookup: &plan::Lookup) -> Lookup {
        let integers = self.operand(&[Version { piece, operand: &lookup.integers }], Origin::Zero);
        // A slice's number stays the same whatever the tensors' strides are. Its mapping can
        // therefore be built in.
        let openness = std::mem::replace(&mut self.openness, Openness::Nothing);
        let slice_number =
            self.mapping(&[Version { piece, operand: &lookup.slice_number }], Origin::Zero);
        self.openness = openness;
        let known = openness.known(Openness::Layouts);
        let bound = |bound| self.numbers.number(&[bound], known, Alignment::Irrelevant);
        Lookup { integers, slice_number, rule: lookup.rule.map(bound) }
    }

    /// An operand that is the same in all pieces of the job. `is_lone` says that `piece` is the
    /// job's only piece.
    ///
    /// A lone piece may be one part of a concat or a split. That part's own tensor starts where the
    /// piece does, which its mapping expresses with a negative shift. Counting from the piece's
    /// start turns that shift into 0.
    fn shared_operand(&mut self, piece: &Piece, operand: &plan::Operand, is_lone: bool) -> Operand {
        let is_own_part = is_lone && operand.mapping.axes.iter().any(|axis| axis.shift < 0);
        let origin = if is_own_part { Origin::StartOfPiece } else { Origin::Zero };
        self.operand(&[Version { piece, operand }], origin)
    }

    /// An operand that each of these pieces has for itself.
    fn own_operand(
        &mut self,
        pieces: &[&Piece],
        pick: impl Fn(&Piece) -> &plan::Operand,
    ) -> Operand {
        let versions = pieces.iter().map(|&piece| Version { piece, operand: pick(piece) });
        self.operand(&versions.collect::<Vec<_>>(), Origin::StartOfPiece)
    }

    fn operand(&mut self, versions: &[Version<'_>], origin: Origin) -> Operand {
        let buffers: Option<Vec<BufferId>> =
            versions.iter().map(|own| own.operand.buffer()).collect();
        Operand {
            data_type: versions[0].operand.data_type,
            buffer_param: buffers.map(|buffers| self.buffer_param(buffers)),
            mapping: self.mapping(versions, origin),
        }
    }

    /// The position of the parameter that takes these buffers, one for each piece. It is added
    /// unless another operand has the same buffers.
    fn buffer_param(&mut self, mut buffers: Vec<BufferId>) -> usize {
        if buffers.iter().all(|&buffer| buffer == buffers[0]) {
            buffers.truncate(1);
        }
        self.buffers.iter().position(|known| *known == buffers).unwrap_or_else(|| {
            self.buffers.push(buffers);
            self.buffers.len() - 1
        })
    }

    fn mapping(&mut self, versions: &[Version<'_>], origin: Origin) -> MappingForm {
        let (Version { piece, operand }, first) = (versions[0], &versions[0].operand.mapping);
        let axis = |axis: AxisId| {
            let map = |Version { piece, operand }: &Version<'_>| {
                let mut map = operand.mapping.axes[axis].clone();
                map.shift +=
                    if origin == Origin::StartOfPiece { piece.spans[axis].start } else { 0 };
                map
            };
            self.axis(&versions.iter().map(map).collect::<Vec<_>>(), versions[0])
        };
        let mut axes: Vec<AxisForm> = AxisId::all(first.axes.len()).map(axis).collect();
        let bases: Vec<i64> = versions.iter().map(|own| own.operand.mapping.base).collect();
        let known = self.openness.known(Openness::Bases);
        let base = self.numbers.number(&bases, known, alignment_in(piece));
        let looked_up = |(at, own): (usize, &plan::LookedUp)| {
            let maps = versions.iter().map(|own| own.operand.mapping.looked_up[at].map.clone());
            let map = self.axis(&maps.collect::<Vec<_>>(), versions[0]);
            LookedUpForm { lookup: own.lookup, map }
        };
        let looked_up: Vec<_> = first.looked_up.iter().enumerate().map(looked_up).collect();
        for (form, _) in axes.iter_mut().zip(&operand.mapping.axes).filter(|(_, x)| x.is_looked_up)
        {
            *form = AxisForm::looked_up(&looked_up[0].map);
        }
        MappingForm { base, axes, looked_up, is_relative: origin == Origin::StartOfPiece }
    }

    /// The [`AxisForm`] of one axis, from its map in each piece. `first` is the first piece's whole
    /// operand, which is needed to compare this axis's stride with the other strides.
    fn axis(&mut self, maps: &[AxisMap], first: Version<'_>) -> AxisForm {
        let shifts: Vec<i64> = maps.iter().map(|map| map.shift).collect();
        let strides: Vec<i64> = maps.iter().map(|map| map.stride).collect();
        let Mapping { axes, looked_up, .. } = &first.operand.mapping;
        let all_maps = || axes.iter().chain(looked_up.iter().map(|own| &own.map));
        // A stride within a block is fixed by the layout, as the 1 and the 16 of `OIhw16i16o` are.
        // It does not change with the sizes, so it is always built in.
        let digits = all_maps().flat_map(|axis| &axis.digits);
        let within_block = digits.map(|digit| digit.stride.abs()).fold(1, i64::max);
        let is_fixed = strides.iter().all(|&x| x == strides[0] && x.abs() <= within_block);
        let known = self.openness.known(Openness::Layouts);
        let stride = match is_fixed {
            true => Num::Const(strides[0]),
            false => self.numbers.number(&strides, known, self.stride_alignment(strides[0], first)),
        };
        let finer = all_maps().filter(|other| other.stride.abs() < strides[0].abs());
        AxisForm {
            shift: self.numbers.often_zero(&shifts, known, alignment_in(first.piece)),
            digits: maps[0].digits.clone(),
            stride,
            sort_stride: stride.constant().unwrap_or_else(|| UNKNOWN_STRIDE + finer.count() as i64),
            is_looked_up: false,
        }
    }

    /// How much a kernel should know of what divides an open stride.
    ///
    /// A stride that is at least as long as that of the [varying axis](Self::varying_axis) may grow
    /// with that axis's extent. So the kernel may rely only on a divisor that the two strides have
    /// in common. If the varying axis has the stride 1, that divisor is 1, which allows no wide
    /// accesses. A source or a target gains so much from wide accesses that the kernel then relies
    /// on the stride's own alignment instead, and each alignment gets a kernel of its own.
    fn stride_alignment(&self, stride: i64, Version { piece, operand }: Version<'_>) -> Alignment {
        let Some(axis) = self.varying_axis().filter(|_| alignment_in(piece) == Alignment::Matters)
        else {
            return alignment_in(piece);
        };
        let is_source_or_target = operand == target(piece) || Some(operand) == piece.src();
        match operand.mapping.axes[axis].stride.abs() {
            1 if is_source_or_target => Alignment::Matters,
            varying if varying <= stride.abs() => Alignment::SharedWith(varying),
            _ => Alignment::Matters,
        }
    }
}

/// See [`Class::has_packed_rows`].
fn has_packed_rows(piece: &Piece, seam_axis: AxisId) -> bool {
    let width = piece.spans[seam_axis].data_len();
    let is_packed = |(axis, map): (AxisId, &AxisMap)| {
        let (span, is_along_rows) = (piece.spans[axis], axis == seam_axis);
        let has_its_stride =
            if is_along_rows { map.stride == 1 || width == 1 } else { map.stride == width };
        let starts_at_the_base = map.shift == -span.start && (is_along_rows || span.start == 0);
        has_its_stride && starts_at_the_base && map.digits.is_empty() && span.end == span.padded_end
    };
    piece.spans.len() == 2
        && piece.src().is_some_and(|src| AxisId::each(&src.mapping.axes).all(is_packed))
}

/// Whether the alignment of a piece's offsets matters. A piece without a source in memory is left
/// to the reference kernel, which stores one element at a time.
fn alignment_in(piece: &Piece) -> Alignment {
    match piece.src().and_then(plan::Operand::buffer) {
        Some(_) => Alignment::Matters,
        None => Alignment::Irrelevant,
    }
}
