//! Checks and times restride: benchdnn's case syntax, a naive reference, and a timer.
//!
//! The reference shares no index or conversion code with the planner, the IR or the CPU engine.
//!
//! ```
//! use restride_bench::{Driver, Mode, Runner, Status, parse};
//!
//! let words = ["--sdt=f32,bf16", "--ddt=s8", "--dtag=aBx16b", "2x17x3"];
//! let mut runner = Runner::new(&restride::Engine::cpu())?;
//! for case in parse(Driver::Reorder, &words)? {
//!     assert_eq!(runner.run(&case, Mode::Correctness).status, Status::Passed);
//! }
//! # Ok::<(), restride::Error>(())
//! ```

mod checked;
mod data;
mod limit;
mod problem;
mod random;
mod realistic;
mod reference;
mod report;
mod runner;
#[cfg(target_arch = "x86_64")]
mod streaming;
mod syntax;
mod timing;
mod trial;

pub use report::{Outcome, Status, Summary};
pub use runner::{Mode, Runner};
pub use syntax::{Case, Driver, parse};

// For restride's command line and its tests only, which are released with this crate.
#[doc(hidden)]
pub use {
    data::Rng,
    problem::{Crossing, Operation, Parameter, Primitive, Problem, Slot},
    random::{random_problem, random_quantize},
    realistic::realistic_case,
    reference::{decode, encode, round_integer},
    syntax::{parse_attributes, parse_dims, parse_part_scales},
    trial::{Mismatch, Trial, Values},
};
