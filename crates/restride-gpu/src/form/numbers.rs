//! Decides whether a number is part of the kernel, an argument, or a column of its table.

use restride_ir::symbolic::{Requirement, gcd};
use restride_xpu::DeviceInfo;

use super::{Num, Source};

/// One argument stays free for the index of a launch's first work-group.
const MOST_ARGS: usize = DeviceInfo::SCALAR_ARGS as usize - 1;

/// An argument or an entry of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    Number(i64),
    /// One of the plan's scalars, which a binding may change. If `single`, its f64 becomes an f32.
    Scalar {
        index: usize,
        single: bool,
    },
}

impl Word {
    pub(crate) fn bits(self, scalars: &[u64]) -> u64 {
        match self {
            Self::Number(number) => number as u64,
            Self::Scalar { index, single: false } => scalars[index],
            Self::Scalar { index, single: true } => {
                (f64::from_bits(scalars[index]) as f32).to_bits().into()
            }
        }
    }
}

/// Which numbers a kernel leaves open, so that it also serves other problems.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Varying {
    #[default]
    Nothing,
    /// Where each operand starts.
    Bases,
    /// Those, and sizes and strides too.
    Shapes,
}

#[derive(Default)]
pub(super) struct Numbers {
    pub(super) varying: Varying,
    pub(super) requirements: Vec<Requirement>,
    pub(super) args: Vec<Word>,
    pub(super) table: Vec<Word>,
    pub(super) slides: Vec<[Num; 2]>,
}

impl Numbers {
    /// A number with a value for each part. Only if it is `aligned` can a kernel gain from knowing
    /// what divides it.
    pub(super) fn number(&mut self, values: &[i64], aligned: bool) -> Num {
        self.open_if(self.varying == Varying::Shapes, values, aligned)
    }

    /// Where an operand starts.
    pub(super) fn base(&mut self, values: &[i64]) -> Num {
        self.open_if(self.varying != Varying::Nothing, values, true)
    }

    /// A base that moves by a step, which may differ for each part, for each step of a position.
    pub(super) fn sliding(&mut self, base: Num, steps: &[i64]) -> Num {
        if steps.iter().all(|&step| step == 0) {
            return base;
        }
        let slide = [base, self.number(steps, true)];
        self.slides.push(slide);
        let multiple = gcd(slide[0].multiple(), slide[1].multiple());
        let requirement = Requirement { multiple, least: 0, greatest: 1 << 61 };
        Num::Unknown(Source::Slide(self.slides.len() - 1), requirement)
    }

    fn open_if(&mut self, open: bool, values: &[i64], aligned: bool) -> Num {
        let (least, greatest) = values
            .iter()
            .fold((i64::MAX, i64::MIN), |(least, greatest), &x| (least.min(x), greatest.max(x)));
        if least == greatest && !open {
            return Num::Const(least);
        }
        let multiple = values.iter().fold(0, |shared, &value| gcd(shared, value));
        let mut requirement = Requirement { multiple, least, greatest };
        if open {
            // A few coarse classes, so that few kernels serve every value.
            let coarse = [32, 8, 2].into_iter().find(|step| aligned && multiple % step == 0);
            let bound = if least.abs().max(greatest) <= 1 << 30 { 1 << 30 } else { 1 << 61 };
            let least = if least < 0 { -bound } else { 0 };
            requirement = Requirement { multiple: coarse.unwrap_or(1), least, greatest: bound };
        }
        let word = |&value| Word::Number(requirement.argument(value).expect("it was made to fit"));
        self.place(&values.iter().map(word).collect::<Vec<_>>(), requirement)
    }

    /// As [`Self::number`], but zero always stays a constant.
    pub(super) fn often_zero(&mut self, values: &[i64], aligned: bool) -> Num {
        if values.iter().all(|&value| value == 0) {
            Num::Const(0)
        } else {
            self.number(values, aligned)
        }
    }

    pub(super) fn scalar(&mut self, words: &[Word]) -> Num {
        self.place(words, Requirement { multiple: 1, least: i64::MIN, greatest: i64::MAX })
    }

    fn place(&mut self, words: &[Word], requirement: Requirement) -> Num {
        let source = if words.iter().any(|&word| word != words[0]) {
            self.table.extend(words);
            Source::Column(self.table.len() - words.len())
        } else if self.args.len() < MOST_ARGS {
            self.args.push(words[0]);
            self.requirements.push(requirement);
            Source::Arg(self.args.len() - 1)
        } else {
            self.table.push(words[0]);
            Source::Entry(self.table.len() - 1)
        };
        Num::Unknown(source, requirement)
    }
}
