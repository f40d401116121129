//! The bridge for messages on surfaces, whose bounds the hardware checks.

use super::bridge::{BridgeError, Place};
use super::context::Context;
use super::expr::Expr;
use super::mask::Mask;
use crate::{Conversion, SendKind, SendMessage, SendOp, Surface, Type, Value};

/// Rows of bytes in the first buffer of a place.
#[derive(Clone, Debug)]
pub struct Plane {
    /// Where the first row starts, in bytes.
    pub base: Expr,
    /// The bytes of a row.
    pub width: Expr,
    /// The number of rows.
    pub height: Expr,
    /// The bytes from one row to the next.
    pub pitch: Expr,
}

/// What a sub-group takes from a plane. See [`Surface`] for the shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rectangle {
    /// The first column, in elements, and the first row.
    pub corner: [Expr; 2],
    /// The bytes of an element.
    pub bytes: u8,
    /// How many elements each thread takes.
    pub count: Expr,
    /// Whether a thread takes a row, not a column.
    pub transposed: bool,
}

impl Rectangle {
    /// One that is not transposed.
    pub fn new(corner: [Expr; 2], bytes: u8, count: Expr) -> Self {
        Self { corner, bytes, count, transposed: false }
    }
}

impl Plane {
    /// Emits one message if the plane provably keeps the hardware's rules, and gives what it loads.
    pub fn send(
        &self,
        cx: &mut Context,
        op: SendOp,
        place: Place,
        rectangle: &Rectangle,
        data: &[Value],
    ) -> Result<Vec<Value>, BridgeError> {
        if op.is_atomic() {
            return Err(BridgeError::AtomicOnSurface);
        }
        let count = rectangle.count.as_constant().ok_or(BridgeError::SymbolicTile)?;
        let (Self { base, width, height, pitch }, [x, y]) = (self, &rectangle.corner);
        let base = cx.expand(base);
        let divides = |step: i64, x: &Expr| x.split(step).1 == Expr::default();
        let within = |least: &Expr, x: &Expr| {
            cx.at_least(x, least).and(&cx.less(x, &Surface::LIMIT.into())) == Mask::always()
        };
        let rules = [
            (divides(64, &base), "a start on a multiple of 64 bytes"),
            (
                divides(4, width) && within(&64.into(), width),
                "rows of 64 bytes to 16 MiB, in whole words",
            ),
            (within(&1.into(), height), "1 to 2^24 rows"),
            (
                divides(16, pitch) && within(width, pitch),
                "a pitch from its width to 16 MiB, in multiples of 16 bytes",
            ),
            (divides(4, &(x * rectangle.bytes.into())), "its rectangles start on whole words"),
            (
                cx.whole_sub_group().is_some()
                    && ![&base, width, height, pitch, x, y].iter().any(|x| cx.is_per_lane(x)),
                "one rectangle for a whole sub-group",
            ),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|rule| !rule.0) {
            return Err(BridgeError::Surface(rule));
        }
        let operands = [width, height, pitch, x, y].map(|operand| {
            let wide = cx.lower(operand);
            cx.builder.convert(Conversion::Truncate, Type::I32, wide)
        });
        let surface = Surface {
            operands,
            count: count.try_into().unwrap_or(0),
            transposed: rectangle.transposed,
        };
        let send = cx.message(op, (place, &0.into()), &base, rectangle.bytes, &Mask::always());
        Ok(cx
            .builder
            .send(SendMessage {
                kind: SendKind::Surface(Box::new(surface)),
                data: data.into(),
                ..send
            })
            .into_vec())
    }
}
