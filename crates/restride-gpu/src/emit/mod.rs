//! Turns a form and its schedule into a kernel.
//!
//! The functions here run once, when the kernel is written, and describe what one thread does. A
//! Rust loop over points therefore becomes unrolled code. The nouns of `form` and `schedule` hold
//! here too, with these:
//!
//! - `cx` is the [`Context`] of the kernel that is being written, and `b` is its builder of
//!   instructions.
//! - An [`Expr`], or **expression**, is an integer kept as a formula, so that alignments and bounds
//!   can be proved. To **lower** it is to emit the instructions that compute it.
//! - A **mask** is a condition on expressions. A load gives zero where its mask fails, and a store
//!   does nothing there.
//! - A **place** is the buffer or the array of local memory that an access goes to. A `SendPlan`
//!   merges a thread's accesses to one place into the widest messages that it can prove valid.
//! - An element's **code** is its bits as they are stored, as opposed to the number that they stand
//!   for.
//! - A **layer** is one class's codes at a thread's points, with zeros at the points of other
//!   classes. ORing the layers gives the codes to store.
//! - A **found** input is one that the kernel computes for each group and does not load, such as
//!   the scale that a quantize finds.
//! - The [`Frame`] declares the kernel's parameters, and turns the form's numbers into expressions.
//!
//! `boxes` writes the kernel of a schedule, through `direct`, `staged` or `packed_runs`.
//! `reference` and `strided` write the two kernels that have no schedule. `bundle` writes a kernel
//! that has the code of several forms.

mod boxes;
mod bundle;
mod convert;
mod direct;
mod frame;
mod groups;
mod half_bytes;
mod loaded;
mod own_box;
mod packed_runs;
mod program;
mod reference;
mod staged;
mod stochastic;
pub(crate) mod strided;
mod widened;

use restride_ir::BinaryOp::{Div, Max, Rem};
use restride_ir::Kernel;
use restride_ir::symbolic::{BridgeError, Context, Expr};

pub(crate) use self::boxes::{box_count, boxes};
pub(crate) use self::bundle::bundle;
pub(crate) use self::direct::move_points;
pub(crate) use self::frame::{Frame, Grid};
pub(crate) use self::loaded::{Loaded, Neighbours, Source};
pub(crate) use self::reference::{REFERENCE_THREADS, reference, reference_work_groups};

/// A kernel before the IR's passes have optimized it, with the most work-groups that it may be
/// launched with.
pub(crate) struct Emitted {
    pub(crate) kernel: Kernel,
    pub(crate) grid: Grid,
}

/// The outcome of emitting stores, which fails if a thread would store half a byte.
type Stored = Result<(), BridgeError>;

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
