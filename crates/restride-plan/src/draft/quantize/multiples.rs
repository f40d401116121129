//! Scales and group offsets that are integer multiples of a *base*, which the caller gives in a
//! tensor. Some formats can hold only such values, because they store a small integer for each
//! group and one float for several groups.
//!
//! With a group's scale and zero point, the least possible code, such as 0 for u4, dequantizes to a
//! number that is at most 0. The magnitude of that number is the *group offset*. Such formats store
//! it in the place of a zero point. A [`Scheme`] and the error messages call it just the offset.

use restride_common::DataType::{Bf16, F16, F32};
use restride_common::{DisplayDims, Multiples, Result, Role, Scheme};

use super::rules::{check_type, invalid};
use crate::BinaryFn::{Div, Mul};
use crate::draft::formula::Formula;
use crate::draft::groups::Groups;
use crate::draft::{Draft, check};
use crate::{InputId, Node, NodeId, Piece, UnaryFn};

/// The values that a scale or a group offset may take: the multiples of a base, up to `most` times
/// that base.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    /// The piece's input that holds the base.
    base: InputId,
    most: u16,
}

/// The lattices that a scheme asks for.
#[derive(Clone, Copy)]
pub(super) struct Lattices {
    pub(super) scales: Option<Lattice>,
    pub(super) group_offsets: Option<Lattice>,
}

impl Lattice {
    /// Adds the nodes that round `x` to the nearest multiple of the base, from `least` to `most`
    /// times that base.
    pub(super) fn nearest(self, formula: &mut Formula, x: NodeId, least: u16) -> NodeId {
        let base = formula.push(Node::Input(self.base));
        let exact = formula.binary(Div, x, base);
        let within = formula.clamp(exact, least.into(), self.most.into());
        let count = formula.unary(UnaryFn::Round, within);
        formula.binary(Mul, count, base)
    }
}

impl Draft<'_> {
    /// Adds the arguments that hold a scheme's bases, and makes them inputs of the piece that
    /// writes the codes.
    pub(super) fn add_lattices(
        &mut self,
        scheme: &Scheme,
        groups: Groups<'_>,
        piece: &mut Piece,
    ) -> Result<Lattices> {
        let is_exact = scheme.scale.as_ref().data_type() == F32 && scheme.global_scale.is_none();
        if scheme.scale_multiples.is_some() && (!is_exact || scheme.power_of_two) {
            let problem = "is set, but the scales are rounded in another way too".into();
            return invalid(
                "scale base",
                problem,
                "use f32 scales, with no global scale or power of two",
            );
        } else if scheme.offset_multiples.is_some() && !scheme.fractional_zero_points {
            return invalid(
                "offset base",
                "is set, but the zero points are whole".into(),
                "have fractional ones found",
            );
        }
        let mut add = |role, multiples: &Option<Multiples>| {
            multiples.as_ref().map(|own| self.add_lattice(role, own, groups, piece)).transpose()
        };
        Ok(Lattices {
            scales: add(Role::ScaleBase, &scheme.scale_multiples)?,
            group_offsets: add(Role::OffsetBase, &scheme.offset_multiples)?,
        })
    }

    fn add_lattice(
        &mut self,
        role: Role,
        Multiples { base, most, .. }: &Multiples,
        groups: Groups<'_>,
        piece: &mut Piece,
    ) -> Result<Lattice> {
        let name = self.name(role);
        check_type(&name, base.data_type(), &[F32, F16, Bf16])?;
        check::broadcast(&name, base, groups.dims)?;
        let varies_in_a_group = |dim: &usize| base.dims()[*dim] > 1 && groups.sizes[*dim] > 1;
        if let Some(dim) = (0..base.rank()).find(varies_in_a_group) {
            let problem = format!("is {}, and so varies within a group", DisplayDims(base.dims()));
            return invalid(&name, problem, format!("give it the size 1 on dim {dim}"));
        } else if !self.lookups.is_empty() {
            return invalid(
                &name,
                "is set beside an index or a count".into(),
                "apply those in a reorder of its own",
            );
        } else if *most == 0 {
            return invalid(&name, "has no multiples".into(), "allow at least 1");
        }
        let buffer = self.add_input(role, base.clone());
        let base = InputId::push(&mut piece.inputs, self.broadcast_operand(buffer, groups.dims));
        Ok(Lattice { base, most: *most })
    }
}
