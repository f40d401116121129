//! Emits operations that a subnormal could spoil: their checks, and a branch between their native
//! and their careful forms.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::magnitude::is_safe;
use super::{Facts, Rewriter, careful, checks, operands};
use crate::ids::Value;
use crate::op::BinaryOp::And;

/// Values of the old kernel, in the order of their instructions.
pub(super) type Values = BTreeSet<Value>;

/// Emits values whose operands are among them or are emitted already.
pub(super) fn emit(rewriter: &mut Rewriter<'_>, region: &Values) {
    let facts = rewriter.facts;
    let at_risk = at_risk(facts, region);
    let (outputs, others): (Vec<Value>, Vec<Value>) =
        read_later(facts, region).into_iter().partition(|value| at_risk.contains(value));
    let checks = checks::plan(facts, &Vec::from_iter(at_risk.iter().copied()), &outputs);
    if checks.is_empty() {
        return region.iter().for_each(|&value| rewriter.emit_natively(value));
    }

    // All else goes into the branch, so that few values are alive across it.
    let early = rewriter.missing(checks.iter().map(|check| check.value).chain(others).collect());
    early.iter().for_each(|&value| rewriter.emit_natively(value));
    let results: Vec<Value> = checks
        .iter()
        .map(|check| {
            let x = rewriter.new_value(check.value);
            check.emit(&mut rewriter.b, x)
        })
        .collect();
    let passed = results.into_iter().reduce(|all, holds| rewriter.b.binary(And, all, holds));

    let native = rewriter.aside(&outputs, |rewriter| {
        region.difference(&early).for_each(|&value| rewriter.emit_natively(value));
    });
    let careful = rewriter.aside(&outputs, |rewriter| {
        for &value in region.iter().filter(|x| at_risk.contains(x) || !early.contains(x)) {
            if is_safe(facts, facts.operation(value), |x| facts.least_exponent(x)) {
                rewriter.emit_natively(value);
            } else {
                let op = rewriter.new_operation(value);
                let exact = careful::compute(&mut rewriter.b, &op, rewriter.features);
                rewriter.renamed[value.index()] = Some(exact);
            }
        }
    });
    let results = rewriter.b.branch(passed.expect("there is a check"), native, careful);
    for (old, new) in outputs.iter().zip(results) {
        rewriter.renamed[old.index()] = Some(new);
    }
}

/// Those that flushing could change, by themselves or through their operands.
fn at_risk(facts: &Facts<'_>, region: &Values) -> Values {
    let mut found = Values::new();
    for &value in region {
        let op = facts.operation(value);
        let follows_risk = operands(op).iter().any(|operand| found.contains(operand));
        if follows_risk || !is_safe(facts, op, |x| facts.least_exponent(x)) {
            found.insert(value);
        }
    }
    found
}

/// Those that something outside the region reads.
fn read_later(facts: &Facts<'_>, region: &Values) -> Vec<Value> {
    let mut inner_uses = FxHashMap::<Value, usize>::default();
    for operand in region.iter().flat_map(|&value| operands(facts.operation(value))) {
        *inner_uses.entry(operand).or_default() += 1;
    }
    let is_read_later = |x: &Value| facts.uses[x.index()] > inner_uses.get(x).copied().unwrap_or(0);
    region.iter().copied().filter(is_read_later).collect()
}
