//! Tests the kernels on every instruction set that the processor has.
//!
//! These tests are outside the library, because cargo compiles a second time all the code that a
//! test inside it reaches.

mod convert;
mod moves;
mod reduce;
