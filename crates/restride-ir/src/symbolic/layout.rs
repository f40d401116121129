//! From a point's coordinates to an offset.

use super::context::Context;
use super::expr::Expr;

/// What one dim adds to an offset: its coordinate plus `shift` is cut into digits, each with a
/// stride.
#[derive(Clone, Debug)]
pub struct Dim {
    /// Added to the coordinate first.
    pub shift: Expr,
    /// The lower digits as `(size, stride)`, lowest first.
    pub blocks: Vec<(i64, Expr)>,
    /// The stride of the highest digit, which has no bound.
    pub stride: Expr,
}

impl Dim {
    /// A dim with one digit.
    pub fn linear(stride: Expr) -> Self {
        Self { shift: 0.into(), blocks: Vec::new(), stride }
    }
}

/// A function from coordinates to an offset in elements.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The offset before any dim adds to it.
    pub base: Expr,
    /// What each dim adds.
    pub dims: Vec<Dim>,
}

impl Layout {
    /// The offset of a point.
    pub fn offset(&self, cx: &mut Context, point: &[Expr]) -> Expr {
        let mut offset = self.base.clone();
        for (dim, coordinate) in self.dims.iter().zip(point) {
            let mut rest = coordinate.clone() + &dim.shift;
            for (size, stride) in &dim.blocks {
                let digit;
                (rest, digit) = cx.div_mod(&rest, *size);
                offset = offset + &cx.mul(&digit, stride);
            }
            offset = offset + &cx.mul(&rest, &dim.stride);
        }
        offset
    }
}
