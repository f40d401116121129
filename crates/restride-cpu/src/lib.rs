//! Runs a restride plan on the host's threads, in the caller's `rayon` pool if there is one.
//!
//! The glossary in `docs/architecture.md` defines the nouns that are used throughout, such as
//! *plan*, *stage* and *piece*. An *execution* is one call of [`Primitive::run`], whereas a *run*
//! is some elements that lie next to each other in memory.
//!
//! | Module or crate | What it does |
//! |---|---|
//! | `schedule` | cuts each stage into *boxes* of points, and lists their loads, steps and stores |
//! | `run` | shares the boxes among threads, which do what the schedule lists |
//! | [`restride_cpu_kernels`] | has the innermost loops, for each instruction set |
//!
//! ```
//! use restride_common::{Attributes, DataType, MemoryDesc};
//! use restride_cpu::{Memory, Options, Primitive};
//! use restride_plan::Plan;
//!
//! let rows = MemoryDesc::new(&[2, 3], DataType::U8, "ab")?;
//! let columns = MemoryDesc::new(&[2, 3], DataType::U8, "ba")?;
//! let plan = Plan::reorder(&rows, &columns, &Attributes::default())?;
//!
//! let mut transposed = [0; 6];
//! let mut memories = [Memory::Read(&[1, 2, 3, 4, 5, 6]), Memory::Write(&mut transposed)];
//! Primitive::new(plan.into(), Options::default())?.run(&mut memories, &[0, 1], &[])?;
//! assert_eq!(transposed, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), restride_common::Error>(())
//! ```

mod memory;
mod pool;
mod primitive;
mod run;
mod schedule;
mod threads;

pub use memory::{Gapped, Memory, copy};
pub use primitive::{Options, Primitive};
pub use restride_cpu_kernels::Simd;
pub use schedule::implementations;
