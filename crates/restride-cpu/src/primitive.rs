//! Dispatch, and sharing a plan's boxes among threads.

use std::sync::Arc;

use restride_common::{Error, ErrorKind, Result};
use restride_plan::{BufferFacts, Operand, Piece, Plan, Program, Refusal, Role, candidates};

use crate::boxes::Boxes;
use crate::memory::{Memory, Shared};
use crate::threads::share;
use crate::worker::{Arguments, Worker};

/// Fewer points than this are done sooner than other threads wake up.
const LEAST_PARALLEL_POINTS: usize = 1 << 15;
const LEAST_STREAMED_BYTES: i64 = 32;

struct Implementation {
    name: &'static str,
    /// What it needs and what it found, if it declines a piece.
    declines: fn(&Piece) -> Option<(&'static str, String)>,
    /// The most points in a box, and how many of them are neighbours in the source.
    points: (i64, i64),
    by_rows: bool,
}

const IMPLEMENTATIONS: [Implementation; 3] = [
    Implementation { name: "stream", declines: not_rows, points: (1 << 15, 1), by_rows: true },
    Implementation { name: "tile", declines: |_| None, points: (2048, 32), by_rows: false },
    Implementation { name: "ref:any", declines: |_| None, points: (1, 1), by_rows: false },
];

/// The names of the implementations, in the order in which they are tried.
pub fn implementations() -> Vec<&'static str> {
    IMPLEMENTATIONS.iter().map(|entry| entry.name).collect()
}

fn not_rows(piece: &Piece) -> Option<(&'static str, String)> {
    let (src, dst) = (&piece.inputs[0], &piece.dst);
    if *piece.program != Program::Copy || dst.data_type.bits() < 8 {
        return Some((
            "a copy of whole bytes",
            format!("{} becomes {}", src.data_type, dst.data_type),
        ));
    }
    let axis = Boxes::new(piece, 1, 1).order[0];
    let is_row = |end: &Operand| {
        end.mapping.axes[axis].digits.is_empty() && end.mapping.axes[axis].stride == 1
    };
    let len = if is_row(src) && is_row(dst) {
        piece.spans[axis].end - piece.spans[axis].start
    } else {
        1
    };
    let bytes = len * i64::from(dst.data_type.bits() / 8);
    (bytes < LEAST_STREAMED_BYTES)
        .then(|| ("src and dst to share runs of 32 bytes", format!("they share {bytes}")))
}

/// A plan that is ready to run.
pub struct Primitive {
    plan: Arc<Plan>,
    implementation: &'static Implementation,
    refusals: Vec<Refusal>,
    /// Each piece's boxes, and the number of the one after its last.
    boxes: Vec<(Boxes, usize)>,
}

impl Primitive {
    /// Takes the first implementation that accepts the plan, or else the one named.
    pub fn new(plan: Arc<Plan>, implementation: Option<&str>) -> Result<Self> {
        let mut refusals = Vec::new();
        for implementation in candidates(&IMPLEMENTATIONS, |entry| entry.name, implementation)? {
            if let Some((needs, found)) = plan.pieces().iter().find_map(implementation.declines) {
                let refusal = Refusal::new(implementation.name, needs, found);
                tracing::debug!("{refusal}");
                refusals.push(refusal);
                continue;
            }
            let boxes = plan.pieces().iter().scan(0, |end, piece| {
                let boxes = Boxes::new(piece, implementation.points.0, implementation.points.1);
                *end += boxes.count(piece);
                Some((boxes, *end))
            });
            return Ok(Self { boxes: boxes.collect(), plan, implementation, refusals });
        }
        Err(refusals.remove(0).into())
    }

    /// The implementation that runs it.
    pub fn implementation(&self) -> &'static str {
        self.implementation.name
    }

    /// Why earlier implementations declined.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// Runs the plan. `buffers` says which memory each of its buffers is, and `scalars` holds the
    /// bits of its scalars.
    pub fn run(
        &self,
        memories: &mut [Memory<'_>],
        buffers: &[usize],
        scalars: &[u64],
    ) -> Result<()> {
        let shared: Vec<Shared<'_>> = memories.iter_mut().map(Shared::new).collect();
        let facts = |&identity: &usize| BufferFacts {
            identity,
            len: shared.get(identity).map_or(0, |memory| memory.len as u64),
        };
        self.plan.check_buffers(&buffers.iter().map(facts).collect::<Vec<_>>())?;
        self.plan.check_scalars(scalars)?;
        let memories = buffers.iter().zip(self.plan.buffers()).map(|(&index, arg)| {
            let usable = shared
                .get(index)
                .filter(|memory| memory.writable || !matches!(arg.role, Role::Dst(_)));
            usable.copied().ok_or_else(|| {
                let (name, problem) = (
                    arg.role.name(self.plan.primitive()),
                    format!("memory {index} is missing or read-only"),
                );
                Error::new(
                    ErrorKind::InvalidArgument,
                    name,
                    problem,
                    "give a `Memory::Write` for a destination",
                )
            })
        });
        let args = Arguments { memories: &memories.collect::<Result<Vec<_>>>()?, scalars };
        let Some(position) = self.plan.position() else {
            self.run_checked(self.plan.pieces(), &args);
            return Ok(());
        };
        let desc = &self.plan.buffers()[position.buffer].desc;
        let (bits, mut codes) = (desc.data_type().bits(), Vec::new());
        // SAFETY: nothing else uses the memory yet.
        unsafe { args.memories[position.buffer].gather(bits, &[desc.offset() as i64], &mut codes) };
        let signed = (codes[0] << (64 - bits)) as i64 >> (64 - bits);
        if let Some(placed) = self.plan.at_position(signed) {
            self.run_checked(placed.pieces(), &args);
        }
        Ok(())
    }

    fn run_checked(&self, pieces: &[Piece], args: &Arguments<'_>) {
        let task = |worker: &mut Worker, task: usize| {
            let at = self.boxes.partition_point(|boxes| boxes.1 <= task);
            let first = at.checked_sub(1).map_or(0, |before| self.boxes[before].1);
            // SAFETY: each task runs once, boxes do not overlap, and neither do the buffers.
            unsafe {
                worker.run(
                    args,
                    (&pieces[at], &self.boxes[at].0),
                    task - first,
                    self.implementation.by_rows,
                )
            };
        };
        let tasks = 0..self.boxes.last().map_or(0, |last| last.1);
        let points = |piece: &Piece| {
            piece
                .spans
                .iter()
                .map(|span| (span.padded_end - span.start) as usize)
                .product::<usize>()
        };
        if pieces.iter().map(points).sum::<usize>() < LEAST_PARALLEL_POINTS {
            let mut worker = Worker::default();
            tasks.for_each(|index| task(&mut worker, index));
        } else {
            share(tasks.len(), task);
        }
        for piece in pieces {
            // SAFETY: the other threads are done.
            unsafe {
                args.memories[piece.dst.buffer].scatter(4, piece.spare_nibble.as_slice(), &[0])
            };
        }
    }
}
