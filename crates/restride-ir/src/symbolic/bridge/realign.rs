//! Loads a run of narrow elements that may start at any byte, mostly as whole words.
//!
//! The bytes before the first word and after the last come by narrow loads, so nothing outside the
//! run is read.

use super::Place;
use crate::BinaryOp::{Or, Shl, Shr};
use crate::Conversion::{Truncate, ZeroExtend};
use crate::symbolic::{Context, Expr, Mask};
use crate::{Builder, SendOp, Type, Value};

/// Emits the loads of `words` words' worth of bytes, and gives the pieces for [`join`]. Nothing
/// uses them yet, so the loads of several runs can be under way together.
pub(super) fn load(
    cx: &mut Context,
    (place, buffer): (Place, &Expr),
    (address, words): (&Expr, i64),
    mask: &Mask,
) -> Vec<Value> {
    let (ahead, odd) = (cx.div_mod(&(address * -1), 4).1, cx.div_mod(address, 2).1);
    let (is_odd, aligned) = (cx.less(&0.into(), &odd), cx.less(&ahead, &1.into()));
    let half_leads = cx.less(&1.into(), &ahead);
    let half_trails = cx.less(&0.into(), &ahead).and(&cx.less(&ahead, &3.into()));
    let word = |index: i64| address.clone() + &ahead + 4 * index;
    let ends = [
        (address.clone(), 1, is_odd.clone()),
        (address.clone() + (4 * words - 1), 1, is_odd),
        (address.clone() + &odd, 2, half_leads),
        (word(words - 1), 2, half_trails),
    ];
    let whole = (0..words).map(|index| {
        (word(index), 4, if index + 1 < words { Mask::always() } else { aligned.clone() })
    });
    let mut pieces = Vec::new();
    for (address, bytes, own) in ends.into_iter().chain(whole) {
        let send = cx.message(SendOp::Load, (place, buffer), &address, bytes, &own.and(mask));
        pieces.extend(cx.builder.send(send));
    }
    pieces
}

/// The pieces that [`join`] turns into these words.
pub(super) fn pieces_of(b: &mut Builder, words: Vec<Value>) -> Vec<Value> {
    [b.int(Type::I32, 0); 4].into_iter().chain(words).collect()
}

/// The run's words. Its pieces come from [`load`] where `loaded` holds, and else from [`pieces_of`].
pub(super) fn join(
    cx: &mut Context,
    address: &Expr,
    loaded: &Mask,
    pieces: &[Value],
) -> Vec<Value> {
    // The shift is no piece, since Intel's compiler for CPUs goes wrong when the arms of a branch
    // that parts the threads yield values that all threads share.
    let ahead = cx.div_mod(&(address * -1), 4).1;
    let (shift, loaded, b) = (cx.lower(&(&ahead * 8)), cx.lower_mask(loaded), &mut cx.builder);
    let none = b.int(Type::I64, 0);
    let shift = b.select(loaded, shift, none);
    let [first_byte, last_byte, leading, trailing, ref whole @ ..] = *pieces else {
        unreachable!("a run has all its pieces")
    };
    let last = whole.len() - 1;
    let mut aligned = [&[b.binary_imm(Shl, leading, 16)], whole].concat();
    aligned[last + 1] = b.binary(Or, whole[last], trailing);

    let funnel = |pair: &[Value]| {
        let [low, high] = [pair[0], pair[1]].map(|x| b.convert(ZeroExtend, Type::I64, x));
        let high = b.binary_imm(Shl, high, 32);
        let both = b.binary(Or, low, high);
        let moved = b.binary(Shl, both, shift);
        let moved = b.binary_imm(Shr, moved, 32);
        b.convert(Truncate, Type::I32, moved)
    };
    let mut words: Vec<Value> = aligned.windows(2).map(funnel).collect();
    let last_byte = b.binary_imm(Shl, last_byte, 24);
    words[0] = b.binary(Or, words[0], first_byte);
    words[last] = b.binary(Or, words[last], last_byte);
    words
}
