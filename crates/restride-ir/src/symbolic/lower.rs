//! Emits expressions, each once where its value is visible.

use super::Context;
use super::context::Atom;
use super::expr::{AtomId, Expr};
use crate::BinaryOp::{Add, And, Div, Mul, Rem, Sar};
use crate::{Conversion, Type, Value};

impl Context {
    /// Emits an expression as an `I64`. What a whole group shares is summed first, so that the
    /// rest often fits 32 bits.
    pub fn lower(&mut self, x: &Expr) -> Value {
        if let Some(&value) = self.lowered.get(x) {
            return value;
        }
        let (shared, own) =
            x.terms.iter().copied().partition(|&(atom, _)| self.facts[atom as usize].uniform);
        let parts = [shared, own].map(|terms| Expr { terms, constant: 0 });
        let value = match x.terms[..] {
            [] => self.builder.int(Type::I64, x.constant),
            _ if x.constant != 0 => {
                let variable = self.lower(&x.without_constant());
                self.builder.binary_imm(Add, variable, x.constant)
            }
            [(atom, 1)] => self.lower_atom(atom),
            [(atom, factor)] => {
                let atom = self.lower(&Expr::atom(atom));
                self.builder.binary_imm(Mul, atom, factor)
            }
            _ => {
                let halves = if parts.iter().any(|part| part.terms.is_empty()) {
                    let (first, last) = x.terms.split_at(x.terms.len() - 1);
                    [first, last].map(|terms| Expr { terms: terms.into(), constant: 0 })
                } else {
                    parts
                };
                let [left, right] = halves.map(|half| self.lower(&half));
                self.builder.binary(Add, left, right)
            }
        };
        self.lowered.insert(x.clone(), value);
        value
    }

    /// As [`Self::lower`], but an address that is one step of a looked-up stride from the last
    /// takes one addition, which drivers do not find among its many terms.
    pub(super) fn lower_address(&mut self, x: Expr) -> Value {
        let last = std::mem::replace(&mut self.last_address, x.clone());
        let step = x.clone() - &last;
        if let (&[(atom, factor)], Some(&from)) = (&step.terms[..], self.lowered.get(&last))
            && matches!(self.facts[atom as usize].atom, Atom::Value(_))
            // A step back would widen the range that the passes can prove.
            && last.terms.iter().all(|term| term.0 != atom || (term.1 < 0) == (factor < 0))
            && !self.lowered.contains_key(&x)
        {
            let step = self.lower(&step);
            let value = self.builder.binary(Add, from, step);
            self.lowered.insert(x.clone(), value);
        }
        self.lower(&x)
    }

    fn lower_atom(&mut self, id: AtomId) -> Value {
        let atom = self.facts[id as usize].atom.clone();
        let is_quotient = matches!(atom, Atom::Div(..));
        match atom {
            Atom::Value(value) => value,
            Atom::Product(x, y) => {
                let (x, y) = (self.lower(&x), self.lower(&y));
                self.builder.binary(Mul, x, y)
            }
            Atom::Div(x, divisor) | Atom::Mod(x, divisor) if divisor.count_ones() == 1 => {
                let x = self.lower(&x);
                match is_quotient {
                    true => self.builder.binary_imm(Sar, x, divisor.ilog2().into()),
                    false => self.builder.binary_imm(And, x, divisor - 1),
                }
            }
            Atom::Div(x, divisor) | Atom::Mod(x, divisor) => {
                // The IR divides unsigned numbers, so whole divisors lift the dividend to 0.
                let lift = -(self.bounds(&x).0.clamp(-(1 << 62), 0) as i64).div_euclid(divisor);
                let x = self.lower(&(x + lift * divisor));
                if !is_quotient {
                    return self.builder.binary_imm(Rem, x, divisor);
                }
                let quotient = self.builder.binary_imm(Div, x, divisor);
                self.builder.binary_imm(Add, quotient, -lift)
            }
        }
    }

    /// Emits a loop of `count` iterations, and gives what the last one yields. `body` gets the
    /// iteration's number and the carried values, and returns the values to carry on.
    pub fn repeat(
        &mut self,
        count: i32,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (visible, times) = (self.lowered.clone(), self.builder.int(Type::I32, count.into()));
        let open = self.builder.open_loop(times, initial);
        let iteration = self.builder.convert(Conversion::SignExtend, Type::I64, open.iteration());
        let iteration = self.symbol(iteration, (0, i64::from(count.max(1)) - 1), true);
        let yields = body(self, iteration, open.carried());
        self.lowered = visible;
        self.builder.close_loop(open, yields)
    }

    /// Emits `body` twice, for a true `condition` and for a false one, and gives what it yields.
    pub fn branch<E>(
        &mut self,
        condition: Value,
        mut body: impl FnMut(&mut Self, bool) -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let mut arm = |taken| {
            let (visible, outer) = (self.lowered.clone(), self.builder.open_block());
            self.depth += 1;
            let guards = self.builder.guard_depth();
            let yields = body(self, taken)?;
            self.builder.close_guards(guards);
            self.depth -= 1;
            self.lowered = visible;
            Ok(self.builder.close_block(outer, yields))
        };
        let (then, otherwise) = (arm(true)?, arm(false)?);
        Ok(self.builder.branch(condition, then, otherwise))
    }
}
