//! The three kinds of work. A *fill* writes zeros, a *reduce* combines groups of elements, and a
//! *map* computes each element by itself.

use restride_common::DataType;
use restride_common::function::Reduction;

use crate::{FloatProgram, InputId, Program, Trials};

/// What a piece does at each of its points.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Writes zero bits.
    Fill,
    /// Combines the source's element into what the destination holds. The points that share an
    /// element of the destination are a *group*. The order of the points does not matter, so an
    /// engine may cut the groups anywhere.
    Reduce(Reduce),
    /// Computes the destination's element from the inputs' elements.
    Map {
        /// The computation.
        program: Program,
        /// Present if the piece computes and stores some of its inputs itself, before the program
        /// reads them. An engine can do that only if it has a whole group at hand at once.
        grouping: Option<Grouping>,
    },
}

/// What a [`Work::Reduce`] takes from each group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// See [`Work::prelude`].
    pub prelude: Option<FloatProgram>,
    /// The running results.
    pub accumulators: Vec<Accumulator>,
}

/// One running result of a reduce, for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accumulator {
    /// How elements are combined into the accumulator, which is an f32 for a maximum and an s32 for
    /// a sum.
    pub reduction: Reduction,
    /// How many elements this accumulator lies past the offset that the destination's mapping
    /// gives.
    pub distance: i64,
}

/// How a map *finds* some of its inputs: it computes them from its own source and stores them,
/// instead of reading them. That is how a quantize gets its scales. The points that share an
/// element of those inputs are a *group*.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grouping {
    /// See [`Work::prelude`].
    pub prelude: Option<FloatProgram>,
    /// What is taken from the source's elements in each group.
    pub reductions: Vec<Reduction>,
    /// The inputs that are computed from the reductions' results, in the order in which they are
    /// computed.
    pub found: Vec<Found>,
    /// Present if the piece *searches*: it tries several values of the found inputs for each group,
    /// and keeps the best.
    pub trials: Option<Box<Trials>>,
}

/// An input that a piece computes once for each group, and stores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Found {
    /// The input.
    pub input: InputId,
    /// Computes the input. It may read the group's reductions, and any input that has a single
    /// value for the whole group.
    pub program: FloatProgram,
}

impl Work {
    /// A map that finds nothing.
    pub(crate) fn map(program: Program) -> Self {
        Self::Map { program, grouping: None }
    }

    /// The program of a map.
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Map { program, .. } => Some(program),
            Self::Fill | Self::Reduce(_) => None,
        }
    }

    /// How a map finds inputs, if it does.
    pub fn grouping(&self) -> Option<&Grouping> {
        match self {
            Self::Map { grouping, .. } => grouping.as_ref(),
            Self::Fill | Self::Reduce(_) => None,
        }
    }

    /// The *prelude*, if there is one. That is a program which runs first at each point, such as a
    /// quantize's post-ops. Its result takes the place of the source's element, both in the
    /// reductions and in a map's program.
    pub fn prelude(&self) -> Option<&FloatProgram> {
        match self {
            Self::Reduce(reduce) => reduce.prelude.as_ref(),
            Self::Map { grouping, .. } => grouping.as_ref()?.prelude.as_ref(),
            Self::Fill => None,
        }
    }

    /// The type of a prelude's result. It is s32 in a reduce that sums those results, since only
    /// integers can be summed, and f32 everywhere else.
    pub fn prelude_type(&self) -> DataType {
        match self {
            Self::Reduce(reduce) => reduce.accumulators[0].reduction.accumulator_type(),
            Self::Fill | Self::Map { .. } => DataType::F32,
        }
    }

    /// The trials of a map that searches for its found inputs.
    pub fn trials(&self) -> Option<&Trials> {
        self.grouping()?.trials.as_deref()
    }

    /// Whether it only moves the source's bits.
    pub fn is_copy(&self) -> bool {
        matches!(self, Self::Map { program: Program::Copy, grouping: None })
    }

    /// Whether it finds this input instead of reading it.
    pub fn finds(&self, input: InputId) -> bool {
        self.grouping().is_some_and(|all| all.found.iter().any(|found| found.input == input))
    }

    /// The reductions that it applies to each group, either for its accumulators or to find inputs.
    pub fn reductions(&self) -> Vec<Reduction> {
        match self {
            Self::Reduce(reduce) => reduce.accumulators.iter().map(|own| own.reduction).collect(),
            Self::Map { grouping: Some(grouping), .. } => grouping.reductions.clone(),
            Self::Fill | Self::Map { grouping: None, .. } => Vec::new(),
        }
    }

    /// Picks the operand that has one element for each group, if this work has groups. It is
    /// generic so that an engine can pass its own descriptions of a piece's destination and inputs.
    pub fn per_group<'a, T>(&self, dst: &'a T, inputs: &'a [T]) -> Option<&'a T> {
        match self {
            Self::Reduce(_) => Some(dst),
            Self::Map { grouping: Some(grouping), .. } => Some(&inputs[grouping.found[0].input]),
            Self::Fill | Self::Map { grouping: None, .. } => None,
        }
    }
}
