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
mod indices;
mod limit;
mod number;
mod random;
mod realistic;
mod reference;
mod report;
mod runner;
mod scenario;
#[cfg(target_arch = "x86_64")]
mod streaming;
mod syntax;
mod timing;
mod trial;

pub use data::Rng;
pub use indices::IndexPattern;
pub use number::{decode, encode, round_integer};
pub use random::{random_blocks, random_problem, random_quantize, random_search, random_serving};
pub use realistic::realistic_case;
pub use report::{Outcome, Status, Summary};
pub use runner::{Mode, Runner};
pub use scenario::{Crossing, Parameter, Scenario};
pub use syntax::{Case, Driver, parse, parse_attributes, parse_dims, parse_part_scales};
pub use trial::{Mismatch, Trial, Values};
