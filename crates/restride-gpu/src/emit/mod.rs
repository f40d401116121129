//! Turns a form and its schedule into a kernel.

mod boxes;
mod convert;
mod frame;
mod program;
mod reference;
mod search;
mod stochastic;
pub(crate) mod strided;

use restride_ir::BinaryOp::{Div, Max, Rem};
use restride_ir::symbolic::{BridgeError, Context, Expr};

pub(crate) use self::boxes::{box_count, boxes, move_points};
pub(crate) use self::frame::{Frame, Grid};
pub(crate) use self::program::Loaded;
pub(crate) use self::reference::{reference, reference_groups};

pub(crate) fn declined(error: BridgeError) -> crate::extend::Declined {
    ("to store whole bytes".to_owned(), error.to_string())
}

/// Cuts an index into digits of these sizes, lowest first. The sizes are positive and the same in
/// all threads, and the last digit has no bound.
pub(crate) fn unflatten(cx: &mut Context, index: &Expr, sizes: &[Expr]) -> Vec<Expr> {
    let mut rest = index.clone();
    let mut digits = Vec::new();
    for size in &sizes[..sizes.len() - 1] {
        let (quotient, digit) = match size.as_constant() {
            Some(size) => cx.div_mod(&rest, size),
            None => {
                let (greatest, uniform) = (cx.greatest(&rest), cx.is_uniform(&rest));
                let (dividend, divisor) = (cx.lower(&rest), cx.lower(size));
                let divisor = cx.builder.binary_imm(Max, divisor, 1);
                let [quotient, digit] =
                    [Div, Rem].map(|op| cx.builder.binary(op, dividend, divisor));
                let last = greatest.min(cx.greatest(size) - 1);
                (cx.symbol(quotient, (0, greatest), uniform), cx.symbol(digit, (0, last), uniform))
            }
        };
        rest = quotient;
        digits.push(digit);
    }
    digits.push(rest);
    digits
}
