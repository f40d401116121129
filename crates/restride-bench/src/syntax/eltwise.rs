//! The eltwise post-ops of `--attr-post-ops`: their names, and the parameters that each takes.

use restride::Eltwise::{self, *};
use restride::Result;

use super::{invalid, number};

const OPTION: &str = "--attr-post-ops";
const PARAMETER_NAMES: [&str; 2] = ["ALPHA", "BETA"];

/// What becomes of a parameter that is left out.
#[derive(Clone, Copy)]
enum Missing {
    /// It has no usual value, so this is an error.
    Refused,
    /// It gets the value with which the function is the one that PyTorch knows by that name.
    Is(f32),
}

/// How one function is written.
pub(super) struct Syntax {
    name: &'static str,
    /// Alpha and then beta, as far as the function has them.
    parameters: &'static [Missing],
    /// What the parameters mean, for messages.
    formula: &'static str,
    build: fn(f32, f32) -> Eltwise,
}

const fn without_parameters(name: &'static str, build: fn(f32, f32) -> Eltwise) -> Syntax {
    Syntax { name, parameters: &[], formula: "", build }
}

const CLIP: Syntax = Syntax {
    name: "clip",
    parameters: &[Missing::Refused, Missing::Refused],
    formula: "x limited to the range from ALPHA to BETA",
    build: |alpha, beta| Clip { alpha, beta },
};

const FUNCTIONS: &[Syntax] = &[
    Syntax {
        name: "relu",
        parameters: &[Missing::Is(0.0)],
        formula: "x if it is positive, and else ALPHA * x",
        build: |alpha, _| Relu { alpha },
    },
    Syntax {
        name: "linear",
        parameters: &[Missing::Refused, Missing::Is(0.0)],
        formula: "ALPHA * x + BETA",
        build: |alpha, beta| Linear { alpha, beta },
    },
    CLIP,
    // In oneDNN, the two differ only in their gradients.
    Syntax { name: "clip_v2", ..CLIP },
    Syntax {
        name: "hardsigmoid",
        parameters: &[Missing::Is(1.0 / 6.0), Missing::Is(0.5)],
        formula: "ALPHA * x + BETA, limited to the range from 0 to 1",
        build: |alpha, beta| HardSigmoid { alpha, beta },
    },
    Syntax {
        name: "hardswish",
        parameters: &[Missing::Is(1.0 / 6.0), Missing::Is(0.5)],
        formula: "x times the hardsigmoid of ALPHA and BETA",
        build: |alpha, beta| HardSwish { alpha, beta },
    },
    Syntax {
        name: "elu",
        parameters: &[Missing::Is(1.0)],
        formula: "x if it is positive, and else ALPHA * (e^x - 1)",
        build: |alpha, _| Elu { alpha },
    },
    Syntax {
        name: "soft_relu",
        parameters: &[Missing::Is(1.0)],
        formula: "ln(1 + e^(ALPHA * x)) / ALPHA",
        build: |alpha, _| SoftRelu { alpha },
    },
    Syntax {
        name: "swish",
        parameters: &[Missing::Is(1.0)],
        formula: "x * logistic(ALPHA * x)",
        build: |alpha, _| Swish { alpha },
    },
    Syntax {
        name: "pow",
        parameters: &[Missing::Refused, Missing::Refused],
        formula: "ALPHA * x^BETA",
        build: |alpha, beta| Pow { alpha, beta },
    },
    without_parameters("abs", |_, _| Abs),
    without_parameters("square", |_, _| Square),
    without_parameters("sqrt", |_, _| Sqrt),
    without_parameters("round", |_, _| Round),
    without_parameters("tanh", |_, _| Tanh),
    without_parameters("exp", |_, _| Exp),
    without_parameters("log", |_, _| Log),
    without_parameters("logistic", |_, _| Logistic),
    without_parameters("mish", |_, _| Mish),
    without_parameters("gelu_tanh", |_, _| GeluTanh),
    without_parameters("gelu_erf", |_, _| GeluErf),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|function| function.name)
}

/// The function of this lower-case name, which may be one of benchdnn's longer spellings.
pub(super) fn find(name: &str) -> Option<&'static Syntax> {
    let bare = name.trim_start_matches("eltwise_").trim_end_matches("_use_dst_for_bwd");
    FUNCTIONS.iter().find(|function| function.name == bare.trim_end_matches("_dst"))
}

impl Syntax {
    /// The function with the parameters that follow its name.
    pub(super) fn parse(&self, given: &[&str]) -> Result<Eltwise> {
        let refusal = |problem: String| {
            let written = [&[self.name], given].concat().join(":");
            invalid(OPTION, format!("{written:?} {problem}"), self.usage())
        };
        if let Some(spare) = given.get(self.parameters.len()) {
            return Err(refusal(format!("has the spare parameter {spare:?}")));
        }
        let mut values = [0.0; 2];
        for (at, missing) in self.parameters.iter().enumerate() {
            values[at] = match (given.get(at), missing) {
                (Some(text), _) => number(OPTION, text)?,
                (None, Missing::Is(usual)) => *usual,
                (None, Missing::Refused) => {
                    let name = PARAMETER_NAMES[at];
                    return Err(refusal(format!("lacks {name}, which has no usual value")));
                }
            };
        }
        let [alpha, beta] = values;
        Ok((self.build)(alpha, beta))
    }

    /// A fix such as "write linear:ALPHA[:BETA], which is ALPHA * x + BETA".
    fn usage(&self) -> String {
        if self.parameters.is_empty() {
            return format!("write {} alone", self.name);
        }
        let parameters = self.parameters.iter().zip(PARAMETER_NAMES);
        let fields = parameters.rfold(String::new(), |later, (missing, name)| match missing {
            Missing::Refused => format!(":{name}{later}"),
            Missing::Is(_) => format!("[:{name}{later}]"),
        });
        format!("write {}{fields}, which is {}", self.name, self.formula)
    }
}
