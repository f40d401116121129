//! Decides where a box's steps find each operand: in an image that is loaded or stored, or in its
//! tensor.

use restride_common::DataType;
use restride_cpu_kernels::{Pair, element_bytes};
use restride_plan::{AxisId, InputId, LookedUp, Operand, Storage, Work};

use super::{Builder, Kind, UnloadedSource};
use crate::schedule::image::{Gaps, Image, Spacing};
use crate::schedule::mirror::Mirror;
use crate::schedule::nest::{Few, Nest, source};
use crate::schedule::slices::Deciding;
use crate::schedule::steps::{Output, Step, Terms};
use crate::schedule::transfer::{End, Transfer};

impl Builder<'_> {
    /// A transfer that writes results, and so must leave out each slice that any lookup skips.
    pub(super) fn writing(&self, ends: Pair<End>, data_type: DataType, nest: &Nest) -> Transfer {
        if !self.stage.has_slices() {
            return Transfer::new(ends, data_type, &self.tiling.box_loops(nest), Gaps::Skipped);
        }
        let has_slices = |axis| self.stage.lookups().iter().any(|own| own.varies_along(axis));
        Transfer::sliced(ends, data_type, nest, self.tiling, Deciding::All, has_slices)
    }

    /// Whether each slice of an operand lies where an index says.
    fn is_gathered(&self, operand: &Operand) -> bool {
        self.stage.has_slices() && !operand.mapping.looked_up.is_empty()
    }

    /// Whether a cell's 4-bit elements in an operand fill whole bytes, in every box and whatever
    /// integers the lookups read.
    pub(super) fn has_whole_bytes(&self, cell: &Nest, operand: &Operand) -> bool {
        let (end, box_loops) =
            (End::of_operand(operand, cell, self.tiling), self.tiling.box_loops(cell));
        let moves_by_bytes = |LookedUp { map, .. }: &LookedUp| {
            map.digits
                .iter()
                .map(|digit| digit.stride)
                .chain([map.stride])
                .all(|stride| stride % 2 == 0)
        };
        let mut loops =
            cell.loops.iter().chain(&self.tiling.shared).zip(box_loops.sizes()).zip(&end.strides);
        end.base % 2 == 0
            && operand.mapping.looked_up.iter().all(moves_by_bytes)
            && end.strides.iter().filter(|&&stride| stride == 1).count() == 1
            && loops.all(|((along, size_in_box), &stride)| match stride {
                1 => along.size % 2 == 0 && size_in_box % 2 == 0,
                _ => stride > 0 && stride % 2 == 0,
            })
    }

    /// Makes room for an operand's image, and adds the load that fills it.
    fn loaded(&mut self, nest: &Nest, operand: &Operand, gaps: Gaps, spacing: Spacing) -> Image {
        let (loops, ty) = (self.tiling.box_loops(nest), operand.data_type);
        let (from, strides) =
            (End::of_operand(operand, nest, self.tiling), self.strides(nest, operand));
        if self.is_gathered(operand) {
            let image = self.image(nest, operand, spacing);
            let has_slices = |axis: AxisId| operand.mapping.axes[axis].is_looked_up;
            let ends = Pair { from, to: End::of_image(&image) };
            self.procedure.loads.push(Transfer::sliced(
                ends,
                ty,
                nest,
                self.tiling,
                Deciding::Own,
                has_slices,
            ));
            return image;
        }
        let mirror = Mirror::new(&loops, &strides, element_bytes(ty));
        let layout = Image::new(&loops, &mirror.turned(strides), ty, gaps, spacing);
        let loaded = self.steps.reserve_like(&layout, ty);
        self.procedure.loads.push(Transfer::new(
            Pair { from, to: mirror.end(&loops, &loaded) },
            ty,
            &loops,
            gaps,
        ));
        if !mirror.goes_backward() {
            return loaded;
        }
        let image = self.steps.reserve_like(&layout, ty);
        let moves = mirror.moves(self.steps.simd, &loops, Pair { from: &loaded, to: &image });
        self.steps.list.extend(moves.into_iter().map(Step::Move));
        image
    }

    /// Makes room for an operand's image, and adds the store that writes it to its tensor.
    pub(super) fn stored(&mut self, nest: &Nest, operand: &Operand, spacing: Spacing) -> Image {
        let image = self.image(nest, operand, spacing);
        let ends =
            Pair { from: End::of_image(&image), to: End::of_operand(operand, nest, self.tiling) };
        self.procedure.stores.push(self.writing(ends, operand.data_type, nest));
        image
    }

    /// Makes room for an image that has none of an operand's gaps.
    fn image(&mut self, nest: &Nest, operand: &Operand, spacing: Spacing) -> Image {
        let (loops, ty) = (self.tiling.box_loops(nest), operand.data_type);
        let layout = Image::new(&loops, &self.strides(nest, operand), ty, Gaps::Skipped, spacing);
        self.steps.reserve_like(&layout, ty)
    }

    fn strides(&self, nest: &Nest, operand: &Operand) -> Few<i64> {
        nest.strides(&operand.mapping, &self.tiling.shared)
    }

    /// Whether a recode can run a cell's program. It may still turn out that the recode's rows are
    /// too short to be worthwhile.
    pub(super) fn recodes(&self, cell: &Nest) -> bool {
        let piece = &self.pieces[cell.piece];
        let types = Pair { from: source(piece).data_type, to: piece.dst.data_type };
        matches!(&*piece.work, Work::Map { program, .. } if Terms::of(self.steps.simd, piece, program, types).is_some())
    }

    /// Leaves a cell's source unloaded, and gives its image in the tensor. None if this kind of
    /// procedure loads its sources, or if the steps cannot read this one in its tensor.
    fn unloaded(&mut self, cell: &Nest) -> Option<Image> {
        let piece = &self.pieces[cell.piece];
        let ty = source(piece).data_type;
        let reduces = piece.per_group().is_some() || matches!(*piece.work, Work::Reduce(_));
        let is_blanked = reduces && self.stage.has_slices();
        if !matches!(self.kind, Kind::Unloaded | Kind::Unstored)
            || is_blanked
            || self.is_gathered(source(piece))
        {
            return None;
        }
        let narrows = element_bytes(piece.dst.data_type) < element_bytes(ty);
        let is_recoded_first =
            self.recodes(cell) && (narrows || !cell.transposes(piece, &self.tiling.iterated()));
        if ty.bits() == 4 && !(is_recoded_first && self.has_whole_bytes(cell, source(piece))) {
            return None;
        }
        let (loops, from) =
            (self.tiling.box_loops(cell), End::of_operand(source(piece), cell, self.tiling));
        // Steps that read one row after another are no slower if the rows are crowded.
        let image = if is_recoded_first || matches!(*piece.work, Work::Reduce(_)) {
            Image::in_tensor(&loops, &from.strides, ty)?
        } else {
            Image::in_source(&loops, &from.strides, ty)?
        };
        let to = End::of_image(&Image::new(&loops, &from.strides, ty, self.gaps, Spacing::Dense));
        let load = Transfer::new(Pair { from, to }, ty, &loops, self.gaps);
        self.procedure.unloaded.push(UnloadedSource { load, reach: 0, is_prefetched: false });
        Some(image)
    }

    /// Leaves out the store of a cell, and gives its place in the destination as its output. None
    /// if no step can write there.
    pub(super) fn unstored(&mut self, cell: &Nest) -> Option<Output> {
        let dst = &self.pieces[cell.piece].dst;
        let splits_bytes = dst.data_type.bits() == 4 && !self.has_whole_bytes(cell, dst);
        if splits_bytes || self.stage.has_slices() {
            return None;
        }
        let (loops, to) = (self.tiling.box_loops(cell), End::of_operand(dst, cell, self.tiling));
        let image = Image::in_tensor(&loops, &to.strides, dst.data_type)?;
        let from = End::of_image(&image.compacted(&loops, Spacing::Dense));
        self.procedure.unstored.push(self.writing(
            Pair { from, to: to.clone() },
            dst.data_type,
            cell,
        ));
        Some(Output::Tensor(image, to))
    }

    /// The image of one of a cell's inputs. `spacing` is that of the cell's target.
    pub(super) fn input(&mut self, cell: &Nest, input: InputId, spacing: Spacing) -> Image {
        let piece = &self.pieces[cell.piece];
        let operand = &piece.inputs[input];
        if input == InputId::SOURCE
            && let Some(image) = self.unloaded(cell)
        {
            image
        } else if piece.work.finds(input) {
            self.stored(cell, operand, Spacing::Dense)
        } else if operand.storage == piece.dst.storage {
            // Other threads may be storing to the gaps of a destination.
            self.loaded(cell, operand, Gaps::Skipped, spacing)
        } else if operand.storage == Storage::Offsets {
            // This input only numbers the points, for stochastic rounding. No step reads its image,
            // since the numbers are computed from the cell's loops.
            Image::dense(
                &self.tiling.box_loops(cell),
                &self.strides(cell, operand),
                operand.data_type,
            )
        } else {
            self.loaded(
                cell,
                operand,
                self.gaps,
                if input == InputId::SOURCE { spacing } else { Spacing::Dense },
            )
        }
    }
}
