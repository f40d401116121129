//! Counts what one thread of a tiling does, without generating its code.

use restride_ir::{Conversion, Features, SmallFloat, Type};
use restride_plan::{BinaryFn, Node, Program, Side};
use restride_xpu::DeviceInfo;

use super::digits::{common_power_of_two, div_ceil};
use super::footprint::{Footprint, Run};
use super::image::misaligned_loads;
use super::outline::{Outline, staged_bits};
use super::packed_runs::PackedRuns;
use super::shares::Shares;
use super::tensor::Tensor;
use super::tiling::{Path, Tiling};
use super::walk::Walk;
use super::{VECTOR_BITS, WORD_BITS};
use crate::form::{Class, Form, Pieces, Ragged};

/// What an average thread does.
#[derive(Default)]
pub(super) struct Effort {
    /// Its loads and stores in global memory.
    pub(super) messages: f64,
    /// Its loads and stores in local memory.
    pub(super) local_messages: f64,
    /// The cycles that its messages to local memory lose to bank conflicts which no gap in the
    /// image can prevent.
    pub(super) bank_conflicts: f64,
    /// Its loads from the table, to find the pieces of its points.
    pub(super) table_loads: f64,
    /// How many times it visits a group's words in local memory, to combine elements into them and
    /// read the results back.
    pub(super) group_visits: f64,
    /// The lines that its messages touch, together with those of the other lanes.
    pub(super) lines: f64,
    /// About how many instructions it runs.
    pub(super) instructions: f64,
    /// How many of its registers receive loads, and so are taken while those are under way.
    pub(super) registers: f64,
    /// How many threads are idle for each busy one. A staged box has a load walk and a store walk,
    /// and this is for the one with fewer units.
    pub(super) idle_threads: f64,
}

/// About how many instructions a thread runs to read a lookup, to check it and to apply it.
const LOOKUP_INSTRUCTIONS: f64 = 128.0;

/// Counts the [`Effort`] of one tiling.
struct Counter<'a> {
    form: &'a Form,
    tiling: &'a Tiling,
    outline: &'a Outline,
    features: Features,
    /// How the digits of each of the outline's load walks are shared out. `stores` has the same for
    /// its store walks.
    loads: Vec<Shares>,
    stores: Vec<Shares>,
}

/// The shares of the walk for one class. A class that has no walk of its own takes the first.
fn of_class(shares: &[Shares], class: usize) -> &Shares {
    &shares[class.min(shares.len() - 1)]
}

impl Effort {
    pub(super) fn of(form: &Form, tiling: &Tiling, outline: &Outline, info: &DeviceInfo) -> Self {
        let shares = |walks: &[Walk]| -> Vec<Shares> {
            walks.iter().map(|walk| Shares::of(walk, tiling.threads, info.lanes.into())).collect()
        };
        let (loads, stores) = (shares(&outline.loads), shares(&outline.stores));
        Counter { form, tiling, outline, features: info.features, loads, stores }.count()
    }
}

impl Counter<'_> {
    fn count(&self) -> Effort {
        let Self { form, tiling, outline, loads, stores, .. } = self;
        let (mut effort, is_staged) = (Effort::default(), tiling.path == Path::Local);
        let loading = if is_staged { loads } else { stores };
        let computing = if is_staged && tiling.converts_first { loads } else { stores };
        for (class, src) in
            Tensor::sources(form).enumerate().filter(|_| outline.packed_runs.is_none())
        {
            let run = Footprint::new(src, &outline.loaded).run;
            self.add_messages(&mut effort, src, Side::Source, of_class(loading, class), run);
        }
        for (class, target) in Tensor::targets(form).enumerate() {
            let mut run = Footprint::new(target, &tiling.extents).run;
            if outline.is_skewed() {
                run.alignment = form.sector_bits / target.bits();
            }
            self.add_messages(&mut effort, target, Side::Destination, of_class(stores, class), run);
        }
        for (at, class) in form.classes.iter().enumerate() {
            self.add_work(&mut effort, class, of_class(computing, at));
        }
        if let Some(packed_runs) = outline.packed_runs {
            self.add_packed_runs(&mut effort, packed_runs);
        } else if is_staged {
            self.add_staging(&mut effort);
        }
        effort.instructions += LOOKUP_INSTRUCTIONS * form.lookups.len() as f64;
        effort.instructions += 2.0 * effort.messages + effort.local_messages;
        effort
    }

    /// Adds the messages that access a source or a target.
    fn add_messages(
        &self,
        effort: &mut Effort,
        tensor: Tensor<'_>,
        side: Side,
        shares: &Shares,
        run: Run,
    ) {
        let (tiling, bits) = (self.tiling, tensor.bits());
        let (accesses, presence) =
            (shares.accesses(tensor, &tiling.extents), tensor.presence(tiling));
        let longest = shares.vector_len.min(VECTOR_BITS / bits);
        let follows_runs = accesses.in_a_row > 1 || shares.starts_along(tensor, &tiling.extents);
        let mut in_a_row = if follows_runs { longest.min(1 << run.len.ilog2()) } else { 1 };
        // If pieces end inside vectors, some lane nearly always has a vector that a seam cuts, and
        // all lanes wait while it sends narrow messages.
        let has_many_seams = tensor.own_axis().is_some()
            && !tiling.by_piece
            && (tensor.class.pieces != Pieces::One || tensor.seam_distance() < 64 * longest);
        let is_ragged = matches!(tensor.class.pieces, Pieces::Ragged(_));
        if has_many_seams && (tiling.path != Path::Local || is_ragged) {
            in_a_row = in_a_row.min(run.vector(bits)).min(tensor.seam_alignment());
        }
        let aligned = if shares.is_aligned { longest } else { in_a_row.min(run.vector(bits)) };
        let mut per_message = aligned as f64;
        if side == Side::Source && aligned * bits < WORD_BITS && in_a_row >= 8 * aligned {
            // A long vector that is not aligned to a word is realigned. It takes a load for each
            // word, and two or four narrow loads for its ends.
            let ends = if aligned * bits > 8 { 2 } else { 4 };
            per_message = in_a_row as f64 / (in_a_row * bits / WORD_BITS + ends) as f64;
        }
        let messages = presence * shares.points() as f64 / per_message;
        effort.messages += messages;
        effort.lines += messages * accesses.lines * tensor.fraction() / presence;
        if side == Side::Source {
            effort.registers += messages * (per_message * bits as f64 / WORD_BITS as f64).max(1.0);
        }
    }

    /// Adds what a class does beside moving its elements: it loads its extra operands, finds the
    /// pieces of its points, and runs its program.
    fn add_work(&self, effort: &mut Effort, class: &Class, shares: &Shares) {
        let Self { form, tiling, .. } = *self;
        let src = Tensor { form, class, operand: class.src(), is_shared: form.classes.len() == 1 };
        let presence = src.presence(tiling);
        for operand in class.extras() {
            let tensor = Tensor { operand, ..src };
            let accesses = shares.accesses(tensor, &tiling.extents);
            let aligned = Footprint::new(tensor, &tiling.extents).run.vector(tensor.bits());
            let per_message = if shares.is_skewed() { 1 } else { accesses.in_a_row.min(aligned) };
            let elements = presence * accesses.elements as f64;
            let messages = elements / per_message as f64;
            effort.messages += messages;
            effort.lines += messages * accesses.lines;
            effort.instructions += 4.0 * elements;
            effort.registers += elements;
            if form.per_group().is_some() && form.is_written(operand) {
                effort.group_visits += accesses.elements as f64;
            }
        }
        if let Some(axis) = form.seam_axis().filter(|_| !tiling.by_piece) {
            // A thread finds a piece once for each interval of the seam axis in which it has
            // points. The intervals are so short that no seam can lie inside one.
            let finds = |interval| match self.outline.stores[0].bands(tiling.threads) {
                Some(bands) => (bands * shares.vector_len) as f64,
                None => presence * shares.intervals_met(axis, interval, &tiling.extents) as f64,
            };
            match class.pieces {
                Pieces::One => {}
                Pieces::Uniform { width, .. } => {
                    effort.table_loads += finds(width);
                    effort.instructions += finds(width) * 8.0;
                }
                Pieces::Ragged(ragged @ Ragged { starts, .. }) => {
                    let loads_per_piece = table_loads(ragged);
                    effort.table_loads += finds(starts.multiple()) * loads_per_piece;
                    effort.instructions += finds(starts.multiple()) * (5.0 * loads_per_piece);
                }
            }
        }
        effort.instructions +=
            presence * shares.points() as f64 * instructions_per_point(class, self.features);
    }

    /// Adds the loads of the packed runs, and the messages that take them into local memory and out
    /// again.
    fn add_packed_runs(&self, effort: &mut Effort, packed_runs: PackedRuns) {
        let (vectors, stores) =
            (div_ceil(packed_runs.vectors(), self.tiling.threads) as f64, &self.stores[0]);
        let (points, loads_per_piece) = (stores.points() as f64, table_loads(packed_runs.pieces));
        effort.messages += vectors;
        effort.registers += vectors * (VECTOR_BITS / WORD_BITS) as f64;
        effort.table_loads += vectors * loads_per_piece;
        effort.instructions += vectors * 5.0 * loads_per_piece + 2.0 * points;
        effort.local_messages += vectors + points;
        // Each load from local memory takes one element, but neighbouring lanes are a whole vector
        // apart. They therefore use only some of the banks, and conflict there.
        let words = stores.vector_len * self.form.classes[0].src().bits() / WORD_BITS;
        effort.bank_conflicts += points * (words - 1).max(0) as f64;
    }

    /// Adds the stores to local memory and the loads from it. The image is taken to have the
    /// source's order or the target's, whichever needs fewer messages.
    fn add_staging(&self, effort: &mut Effort) {
        let Self { form, tiling, outline, loads, stores, .. } = self;
        let (sources, targets) = (Tensor::sources(form), Tensor::targets(form));
        let bits = staged_bits(form, tiling, outline);
        let messages_with = |image: Tensor<'_>| {
            let of = |(tensor, shares)| self.local_messages(tensor, shares, image, bits);
            let storing: f64 = targets.clone().zip(stores).map(of).sum();
            sources.clone().zip(loads).map(of).sum::<f64>() + storing
        };
        let images = sources.clone().take(1).chain(targets.clone().take(1));
        effort.local_messages +=
            images.filter(|image| image.is_shared).map(messages_with).fold(f64::MAX, f64::min);

        let shared_src = sources.clone().find(|src| src.is_shared);
        let finest = shared_src.and_then(|src| src.digits(&outline.loaded).first().copied());
        let line = form.line_bits / Tensor::guide(form).bits();
        let store_units = outline.stores.iter().map(|walk| match finest {
            Some(digit) => walk.clone().with_rows(digit.axis, WORD_BITS / bits, line).units(),
            None => walk.units(),
        });
        let busy = store_units.max().min(outline.loads.iter().map(Walk::units).max()).unwrap_or(1);
        effort.idle_threads = (tiling.threads as f64 / busy as f64 - 1.0).max(0.0);

        let store = &stores[0];
        if store.is_skewed()
            && shared_src.is_none_or(|src| store.starts_along(src, &tiling.extents))
        {
            // Each load from local memory takes at most a word, but neighbouring lanes are a whole
            // vector apart. They therefore use only some of the banks, and conflict there.
            let words = (store.vector_len * bits / WORD_BITS).max(1);
            let loads = misaligned_loads(store.vector_len, bits) * store.round_count;
            effort.bank_conflicts += (loads * (words - 1)) as f64;
        }
    }

    /// How many messages to local memory a thread sends in one tensor's walk. The image has the
    /// order of the tensor `image`, and its elements take `bits` bits.
    fn local_messages(
        &self,
        tensor: Tensor<'_>,
        shares: &Shares,
        image: Tensor<'_>,
        bits: i64,
    ) -> f64 {
        let points = shares.points() as f64 * tensor.presence(self.tiling);
        let goes_along = shares.starts_along(image, &self.tiling.extents);
        if goes_along && shares.is_skewed() {
            return points * misaligned_loads(shares.vector_len, bits) as f64
                / shares.vector_len as f64;
        }
        let per_message = if !tensor.is_shared || shares.is_skewed() {
            1
        } else if goes_along && shares.is_aligned {
            shares.vector_len.min(VECTOR_BITS / bits)
        } else if goes_along {
            let run = Footprint::new(tensor, &self.outline.loaded).run;
            common_power_of_two([run.len, VECTOR_BITS / bits, shares.vector_len])
        } else {
            (WORD_BITS / bits).max(1)
        };
        points / per_message as f64
    }
}

/// How many loads it takes to find which ragged piece a point is in, and then to read that piece's
/// start and stride.
fn table_loads(pieces: Ragged) -> f64 {
    2.0 + if pieces.directory.is_some() { 1.0 } else { pieces.count.ilog2().into() }
}

/// About how many instructions it takes to compute one element.
fn instructions_per_point(class: &Class, features: Features) -> f64 {
    let program = match class.work.program() {
        None | Some(Program::Copy) => return 0.5,
        Some(Program::Integer) => return 4.0,
        Some(Program::Float(program)) => program,
    };
    let is_native =
        |format| features.converts(Conversion::Encode { format, saturate: true }, Type::F32);
    let encoding = match SmallFloat::of(class.dst.data_type).filter(|&format| !is_native(format)) {
        None => 0,
        Some(SmallFloat::Bf16 | SmallFloat::E2m1) => 6,
        Some(_) => 14,
    };
    let of_node = |node: &Node| match node {
        Node::Unary(function, _) if function.is_transcendental() => 12,
        Node::Binary(BinaryFn::Pow, ..) => 40,
        _ => 1,
    };
    f64::from(3 + encoding + program.nodes.iter().map(of_node).sum::<i32>())
}
