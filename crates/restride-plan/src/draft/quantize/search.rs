//! Checks a search for scales, and writes the formula of the errors by which it compares its candidates.

use restride_common::DataType::{Bf16, F16, F32};
use restride_common::grid::{Gaps, Grid, ROUNDER};
use restride_common::{MemoryDesc, Result, Role, Rounding, Scheme};

use super::Parameters;
use super::rules::{Rules, check_type, invalid};
use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::draft::formula::{Formula, at_most, less};
use crate::draft::groups::Groups;
use crate::draft::{Draft, check};
use crate::{
    BufferId, InputId, Node, NodeId, Operand, Program, Reduction, Stage, Trials, UnaryFn, Work,
};

/// The most elements in a group. The errors of more would have too few bits in a sum of 31.
const MOST_POINTS: usize = 1 << 16;
/// An integer code that is off by this much has the greatest error. No candidate clips further.
const MOST_CODES_OFF: f32 = 4.0;

impl Draft<'_> {
    pub(super) fn check_search(&self, scheme: &Scheme, groups: Groups<'_>) -> Result<()> {
        const NAME: &str = "search";
        let refuse = |problem: &str, fix| invalid(NAME, problem.to_owned(), fix);
        match groups.points_in_one() {
            _ if scheme.search.is_none() => Ok(()),
            _ if !scheme.post_ops.is_empty() => {
                refuse("is set beside post-ops", "apply them in a reorder first")
            }
            _ if !self.lookups.is_empty() => {
                refuse("is set beside an index or a count", "apply those in a reorder of its own")
            }
            _ if scheme.rounding != Rounding::default() => {
                let problem = format!("is set, but the rounding is {:?}", scheme.rounding);
                invalid(NAME, problem, "leave one of the two out")
            }
            points if points > MOST_POINTS => {
                let problem = format!("is set for groups of {points} elements");
                invalid(NAME, problem, format!("use groups of at most {MOST_POINTS}"))
            }
            _ => Ok(()),
        }
    }

    /// Adds the argument with the importance of a search, if there is one.
    pub(super) fn add_importance(
        &mut self,
        scheme: &Scheme,
        dims: &[usize],
    ) -> Result<Option<BufferId>> {
        let Some(desc) = scheme.search.as_ref().and_then(|search| search.importance.as_ref())
        else {
            return Ok(None);
        };
        let name = self.name(Role::Importance);
        check_type(&name, desc.data_type(), &[F32, F16, Bf16])?;
        check::broadcast(&name, desc, dims)?;
        Ok(Some(self.add_input(Role::Importance, desc.clone())))
    }

    /// Adds the stages that divide the magnitude of each importance by the largest in its group, and
    /// gives the results as an operand of the elements. Where that largest is no normal number, all are 1.
    pub(super) fn add_relative(&mut self, given: BufferId, groups: Groups<'_>) -> Result<Operand> {
        let dims = self.desc(given).dims().to_vec();
        let own_groups = Groups { dims: &dims, ..groups };
        let (inputs, reductions) = (vec![self.operand(given)], [Reduction::LargestMagnitude]);
        let largest = self.add_reductions(own_groups, inputs.clone(), None, &reductions)?.remove(0);
        let mut inputs = inputs;
        let largest = InputId::push(&mut inputs, self.grouped(largest, &dims, groups.sizes));

        let mut formula = Formula::default();
        let [own, largest] = [InputId::SOURCE, largest].map(|x| formula.push(Node::Input(x)));
        let magnitude = formula.unary(UnaryFn::Abs, own);
        let share = formula.binary(Div, magnitude, largest);
        let [least, infinity, one] =
            [f32::MIN_POSITIVE, f32::INFINITY, 1.0].map(|number| formula.constant(number));
        let share = formula.select(at_most(least, largest), share, one);
        formula.select(less(largest, infinity), share, one);

        let relative = self.add_scratch(MemoryDesc::row_major(&dims, F32)?)?;
        let work = Work::map(Program::Float(formula.into_program()));
        self.add_stage(Stage::single(self.piece(&dims, self.operand(relative), inputs, work)));
        Ok(self.broadcast_operand(relative, groups.dims))
    }
}

pub(super) fn trials(
    rules: &Rules,
    parameters: Parameters,
    importance: Option<InputId>,
    groups: Groups<'_>,
) -> Trials {
    let spare_bits = 30 - groups.points_in_one().next_power_of_two().ilog2();
    let most_miss = 1u32 << (spare_bits / 2).min(11);
    let terms = Terms { rules, parameters, most_miss: most_miss as f32 };
    let by_itself = |term: &dyn Fn(&mut Formula) -> NodeId| {
        let mut formula = Formula::default();
        term(&mut formula);
        formula.into_program()
    };
    Trials {
        candidates: rules.candidates.map_or(1, |candidates| candidates.count()),
        error: by_itself(&|formula| terms.error(formula, importance)),
        of_group: [
            by_itself(&|formula| terms.factor(formula)),
            by_itself(&|formula| terms.shift(formula)),
            by_itself(&|formula| terms.gain(formula)),
        ],
        codes: rules.codes,
        importance,
        most_error: most_miss * most_miss,
    }
}

/// Writes the terms of the formula that [`Trials`] documents.
struct Terms<'a> {
    rules: &'a Rules,
    parameters: Parameters,
    /// The square root of the greatest error.
    most_miss: f32,
}

impl Terms<'_> {
    /// What the code 1 stands for.
    fn step(&self, formula: &mut Formula) -> NodeId {
        let scale = formula.push(self.parameters.scale);
        let global = self.parameters.global_scale.map(|global| formula.push(global));
        global.map_or(scale, |global| formula.binary(Mul, scale, global))
    }

    fn factor(&self, formula: &mut Formula) -> NodeId {
        let step = self.step(formula);
        formula.unary(UnaryFn::Reciprocal, step)
    }

    fn shift(&self, formula: &mut Formula) -> NodeId {
        formula.push(self.parameters.zero_point.unwrap_or(Node::Const(0)))
    }

    /// It turns a distance in the candidate's codes into a share of the group's size, which all candidates
    /// have in common, and then spreads the likely ones over the range of the integers.
    fn gain(&self, formula: &mut Formula) -> NodeId {
        let (step, size) = (self.step(formula), self.rules.size(formula));
        let share = formula.binary(Div, step, size);
        let spread = match self.rules.codes.gaps {
            Gaps::Integers => (self.rules.limit / MOST_CODES_OFF).max(1.0),
            Gaps::Floats { .. } => 1.0,
        };
        formula.with_constant(Mul, share, self.most_miss * spread)
    }

    fn error(&self, formula: &mut Formula, importance: Option<InputId>) -> NodeId {
        let (value, factor) = (formula.push(Node::Input(InputId::SOURCE)), self.factor(formula));
        let mut exact = formula.binary(Mul, value, factor);
        if self.parameters.zero_point.is_some() {
            let shift = self.shift(formula);
            exact = formula.binary(Add, exact, shift);
        }
        let code = nearest(formula, self.rules.codes, exact);
        let (distance, gain) = (formula.binary(Sub, exact, code), self.gain(formula));
        let miss = formula.binary(Mul, distance, gain);
        let mut error = formula.binary(Mul, miss, miss);
        if let Some(importance) = importance {
            let importance = formula.push(Node::Input(importance));
            error = formula.binary(Mul, error, importance);
        }
        let most = formula.constant(self.most_miss * self.most_miss);
        formula.select(less(error, most), error, most)
    }
}

/// Adds the steps that round `x` to a grid.
fn nearest(formula: &mut Formula, grid: Grid, x: NodeId) -> NodeId {
    let x = formula.clamp(x, grid.least, grid.greatest);
    let rounder = match grid.gaps {
        Gaps::Integers => formula.constant(ROUNDER),
        Gaps::Floats { epsilon, least_normal } => {
            let (power, least) =
                (formula.unary(UnaryFn::Binade, x), formula.constant(least_normal));
            let power = formula.select(less(power, least), least, power);
            formula.with_constant(Mul, power, epsilon * ROUNDER)
        }
    };
    let rounded = formula.binary(Add, x, rounder);
    formula.binary(Sub, rounded, rounder)
}
