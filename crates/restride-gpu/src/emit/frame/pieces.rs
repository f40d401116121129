//! Which of a class's pieces a point or a work-group belongs to.

use restride_ir::BinaryOp::{Add, Min, Mul};
use restride_ir::CompareOp;
use restride_ir::symbolic::{Context, Expr, Mask};

use super::Frame;
use super::table::{Column, bounded};
use crate::form::{Class, Num, Pieces, Ragged, Slot};
use crate::schedule::ByPiece;

/// Where a point is among the pieces of a class.
#[derive(Clone, Default)]
pub(crate) struct InPiece {
    /// Which of them it is in.
    pub(crate) index: Expr,
    /// Its coordinate on the seam axis, from that piece's start.
    pub(crate) from_start: Expr,
}

/// The piece of a work-group that keeps to one.
#[derive(Clone)]
pub(super) struct OwnPiece {
    index: Expr,
    /// Where it ends on the seam axis.
    end: Expr,
}

impl InPiece {
    fn start_of(index: Expr) -> Self {
        Self { index, from_start: 0.into() }
    }
}

/// The column of the table that says where each piece starts.
fn starts_of(ragged: Ragged) -> Column {
    let Num::Open(Slot::Column(first), requirement) = ragged.starts else {
        unreachable!("pieces are not empty, so their starts differ")
    };
    Column { first: first as i64, len: ragged.count, requirement }
}

impl Frame<'_> {
    /// The piece that holds a point, or any piece if the point is outside the class.
    pub(crate) fn find_piece(
        &mut self,
        cx: &mut Context,
        class: &Class,
        point: &[Expr],
    ) -> InPiece {
        let Some(axis) = self.form.seam_axis() else { return InPiece::default() };
        let in_class = point[axis].clone() - &self.common(cx, class.spans[axis].start);
        match class.pieces {
            Pieces::One => InPiece { index: 0.into(), from_start: in_class },
            Pieces::Uniform { width, count } => {
                let (index, from_start) = cx.div_mod(&in_class, width);
                InPiece { index: cx.div_mod(&index, count).1, from_start }
            }
            Pieces::Ragged(ragged) => {
                let piece = InPiece::start_of(match &self.own_piece {
                    Some(own) => own.index.clone(),
                    None => self.piece_at(cx, ragged, &point[axis]),
                });
                let start = self.number(cx, ragged.starts, &piece);
                InPiece { from_start: point[axis].clone() - &start, ..piece }
            }
        }
    }

    /// The index of the piece at a coordinate on the seam axis. Neighbouring coordinates that can
    /// have no seam between them find their piece only once.
    fn piece_at(&mut self, cx: &mut Context, ragged: Ragged, at: &Expr) -> Expr {
        let key = (ragged.starts, cx.div_mod(at, ragged.starts.multiple()).0);
        if let Some(known) = self.loads.pieces.get(&key) {
            return known.clone();
        }
        let wanted = cx.lower(&key.1);
        let index = match ragged.directory {
            Some(directory) => {
                self.table().listed_piece(&mut cx.builder, directory, wanted, ragged.count)
            }
            None => self.table().search(&mut cx.builder, starts_of(ragged), |b, start| {
                b.compare(CompareOp::Le, start.entry, wanted)
            }),
        };
        let index = cx.symbol(index, (0, ragged.count - 1), cx.is_uniform(&key.1));
        self.loads.pieces.insert(key, index.clone());
        index
    }

    /// Gives the work-group one piece of the only class, and returns the index of its box on the
    /// seam axis. `extent` is the box's size on that axis.
    ///
    /// There is a work-group for each *pair* of a box and a piece that meet. Boxes and pieces both
    /// advance along the axis, so `box + shared_boxes * piece` gives each pair a number of its own.
    /// The work-group's number is `pair`, and a binary search finds the piece that it stands for.
    pub(crate) fn keep_to_one_piece(
        &mut self,
        cx: &mut Context,
        pair: &Expr,
        extent: i64,
        ByPiece { axis, shared_boxes, .. }: ByPiece,
    ) -> Expr {
        let Pieces::Ragged(ragged) = self.form.classes[0].pieces else {
            unreachable!("only ragged pieces are taken one by one")
        };
        let (requirement, count) = (starts_of(ragged).requirement, ragged.count);
        let (multiple, pair_end) =
            (requirement.multiple, cx.lower(&(&(pair.clone() + 1) * extent)));
        let index = self.table().search(&mut cx.builder, starts_of(ragged), |b, probe| {
            let start = bounded(b, probe.entry, requirement);
            let start = b.binary_imm(Mul, start, multiple);
            let moved = b.binary_imm(Mul, probe.index, shared_boxes * extent);
            let first_pair = b.binary(Add, start, moved);
            b.compare(CompareOp::Lt, first_pair, pair_end)
        });

        // A piece ends where the next one starts. The last piece has no next one, so it gets an end
        // that lies beyond the window.
        let next = cx.builder.binary_imm(Add, index, 1);
        let is_last = cx.builder.compare_imm(CompareOp::Eq, next, count);
        let next = cx.builder.binary_imm(Min, next, count - 1);
        let [index, next] = [index, next].map(|index| cx.symbol(index, (0, count - 1), true));
        let next_start = self.number(cx, ragged.starts, &InPiece::start_of(next));
        let next_start = cx.div_mod(&next_start, multiple).0;
        let window_end = self.common(cx, self.form.window[axis].padded_end);
        let beyond = cx.greatest(&window_end) / multiple + 1;
        let [next_start, far] = [next_start, beyond.into()].map(|end| cx.lower(&end));
        let end = cx.builder.select(is_last, far, next_start);
        let end = &cx.symbol(end, (0, beyond), true) * multiple;
        self.own_piece = Some(OwnPiece { index: index.clone(), end });
        pair.clone() - &(&index * shared_boxes)
    }

    /// Whether a point is this work-group's, and is not left to the work-group of another piece.
    pub(crate) fn in_own_piece(&mut self, cx: &mut Context, point: &[Expr]) -> Mask {
        let (Some(axis), Some(own)) = (self.form.seam_axis(), self.own_piece.clone()) else {
            return Mask::always();
        };
        let piece = self.find_piece(cx, &self.form.classes[0], point);
        cx.at_least(&piece.from_start, &0.into()).and(&cx.less(&point[axis], &own.end))
    }
}
