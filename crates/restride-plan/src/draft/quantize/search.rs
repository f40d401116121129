//! Checks a search for scales, and writes the formula of the error by which the search compares its
//! candidates. [`Trials`] documents that formula, and names its values.

use restride_common::DataType::{Bf16, F16, F32};
use restride_common::grid::{Gaps, Grid, ROUNDER};
use restride_common::{MemoryDesc, Result, Role, Rounding, Scheme};

use super::Parameters;
use super::candidates::MOST_CODES_OFF;
use super::rules::{Rules, check_type, invalid};
use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::draft::formula::{Formula, at_most, less};
use crate::draft::groups::Groups;
use crate::draft::{Draft, check};
use crate::{
    BufferId, InputId, Node, NodeId, Operand, Program, Reduction, Stage, Trials, UnaryFn, Work,
};

/// The most elements in a group. A group's errors are summed in an s32, so a larger group would
/// leave too few bits for each error.
const MOST_POINTS: usize = 1 << 16;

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

    /// Adds the argument that holds each element's importance, if the scheme has a search with one.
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

    /// Adds the stages that make each importance relative, by dividing its magnitude by the largest
    /// magnitude in its group. It gives the results as an operand for the piece that writes the
    /// codes. If a group's largest magnitude is 0, subnormal or not finite, all its results are 1.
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

/// The trials of a search. `importance` is the input that holds the relative importances, if there
/// are any.
pub(super) fn trials(
    rules: &Rules,
    parameters: Parameters,
    importance: Option<InputId>,
    groups: Groups<'_>,
) -> Trials {
    // These are the bits that each error may have if a group's sum is to stay within 2^30.
    let spare_bits = 30 - groups.points_in_one().next_power_of_two().ilog2();
    let most_miss = 1u32 << (spare_bits / 2).min(11);
    let writer = ErrorFormula { rules, parameters, most_miss: most_miss as f32 };
    let by_itself = |write: &dyn Fn(&mut Formula) -> NodeId| {
        let mut formula = Formula::default();
        write(&mut formula);
        formula.into_program()
    };
    Trials {
        candidates: rules.candidates.map_or(1, |candidates| candidates.count()),
        error: by_itself(&|formula| writer.error(formula, importance)),
        of_group: [
            by_itself(&|formula| writer.factor(formula)),
            by_itself(&|formula| writer.shift(formula)),
            by_itself(&|formula| writer.gain(formula)),
        ],
        codes: rules.codes,
        importance,
        most_error: most_miss * most_miss,
    }
}

/// Writes the nodes of the formula that [`Trials`] documents.
struct ErrorFormula<'a> {
    rules: &'a Rules,
    parameters: Parameters,
    /// The square root of the greatest error.
    most_miss: f32,
}

impl ErrorFormula<'_> {
    /// The scale times the global scale, if there is one.
    fn combined_scale(&self, formula: &mut Formula) -> NodeId {
        let scale = formula.push(self.parameters.scale);
        let global = self.parameters.global_scale.map(|global| formula.push(global));
        global.map_or(scale, |global| formula.binary(Mul, scale, global))
    }

    fn factor(&self, formula: &mut Formula) -> NodeId {
        let combined_scale = self.combined_scale(formula);
        formula.unary(UnaryFn::Reciprocal, combined_scale)
    }

    fn shift(&self, formula: &mut Formula) -> NodeId {
        formula.push(self.parameters.zero_point.unwrap_or(Node::Const(0)))
    }

    /// The gain does two things. It turns a distance in the candidate's codes into a fraction of
    /// the group's amplitude, so that the errors of different candidates can be compared. It also
    /// enlarges that fraction, so that the likely errors spread over the range up to the greatest
    /// error, and lose little when they are rounded to integers.
    fn gain(&self, formula: &mut Formula) -> NodeId {
        let (combined_scale, amplitude) =
            (self.combined_scale(formula), self.rules.amplitude(formula));
        let share = formula.binary(Div, combined_scale, amplitude);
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

/// Adds the nodes that round `x` to the nearest number that the codes can hold. [`ROUNDER`]
/// explains the method.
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
