//! Chooses and writes the kernels that reorder, concat, split and quantize on any GPU.
//!
//! The input is a [`restride_plan::Plan`]. That crate defines *stage*, *point*, *axis*, *piece*,
//! *operand*, *mapping* and *work*, and the glossary in `docs/architecture.md` has the project's
//! other nouns. A plan's *main stage* is the one that writes the destinations' elements.
//!
//! As in OpenCL, a *work-group* is the threads that share *local memory* and a *sub-group* is the
//! threads that run in lockstep; CUDA says block, shared memory and warp. A *core* of a GPU runs
//! several work-groups at once; CUDA calls it a multiprocessor. A *group* with no prefix is the
//! points that share one scale or one result of a reduce. A *block* is a few neighbouring
//! coordinates that a layout stores together, such as the 16 channels of `nChw16c`.
//!
//! Each stage of a plan goes through these modules. Nothing here knows which driver runs the
//! result.
//!
//! | Module | What it does |
//! |---|---|
//! | `form` | cuts the stage into *jobs*, and notes in a *form* what a job's kernel may assume |
//! | `schedule` | ranks the ways to share a form's points among work-groups and threads |
//! | `review` | if the winner seems slow, ranks the best again by the `census` of their kernels |
//! | `choose` | tries the *implementations*, or ways to write a kernel, and makes a [`Choice`] |
//! | `emit` | writes the kernel of a form and a choice in the IR of `restride_ir` |
//! | `gpu` | compiles that kernel, tunes it on request, and keeps it with its choice for the next job of the same form |
//! | `fault` | brings the news of an index that is too large back from a kernel |
//!
//! Through [`extend`], another crate can add an *extension*, which is an implementation for one
//! family of devices.
//!
//! ```
//! use restride_common::{Attributes, DataType, MemoryDesc};
//! use restride_gpu::{Gpu, Options};
//! use restride_plan::Plan;
//! use restride_xpu::Engine;
//!
//! let rows = MemoryDesc::new(&[2, 3], DataType::U8, "ab")?;
//! let columns = MemoryDesc::new(&[2, 3], DataType::U8, "ba")?;
//! let plan = Plan::reorder(&rows, &columns, &Attributes::default())?;
//!
//! let engine = Engine::interpreter(None)?;
//! let primitive = Gpu::new(engine.clone()).create(plan.into(), Options::default())?;
//! let stream = engine.stream()?;
//! let buffers = [engine.upload(&[1, 2, 3, 4, 5, 6])?, engine.alloc(6)?];
//! primitive.bind(&buffers, &[])?.run(&stream)?;
//!
//! let mut transposed = [0; 6];
//! stream.read(&buffers[1], 0, &mut transposed)?;
//! assert_eq!(transposed, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), restride_common::Error>(())
//! ```

mod census;
mod choice;
mod choose;
mod declined;
mod emit;
pub mod extend;
mod fault;
mod form;
mod general;
mod gpu;
mod review;
mod samples;
mod schedule;
mod tuning;

pub use choice::Choice;
pub use gpu::{Bound, Gpu, Options, Primitive, SmallCall, View};
pub use samples::sample_buffers;
pub use schedule::{Candidate, Path, TermAmount, Tiling};
pub use tuning::Tuning;
