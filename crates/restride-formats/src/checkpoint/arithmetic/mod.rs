//! All arithmetic on weights, which goes through the library's primitives.
//!
//! | Module | Job |
//! |---|---|
//! | [`array`] | holds elements in any layout |
//! | [`blocks`] | encodes and decodes llama.cpp's blocks |
//! | [`matrix`] | describes a weight as floats, or as codes with their scales, and cuts it into slabs |
//! | [`packing`] | quantizes a slab, or repacks its codes |
//! | [`values`] | measures what a conversion did to a slab's values |

pub(super) mod array;
pub(crate) mod blocks;
pub(super) mod matrix;
pub(super) mod packing;
pub(super) mod values;

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use restride::{Engine, Primitive, Problem, Result};

/// A language model has far fewer different problems than this.
const MOST_KEPT_PRIMITIVES: usize = 256;

/// An engine, with the primitives that were lately created on it.
pub(crate) struct Calculator {
    pub(super) engine: Engine,
    /// The latest comes first.
    primitives: Mutex<VecDeque<Primitive>>,
}

impl Calculator {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { engine, primitives: Mutex::default() }
    }

    pub(super) fn primitive(&self, problem: Problem) -> Result<Primitive> {
        // The lock is held while a primitive is created, so that two threads do not compile the same kernel.
        let mut kept = self.primitives.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept.iter().position(|own| *own.problem() == problem);
        let primitive = match known.and_then(|at| kept.remove(at)) {
            Some(primitive) => primitive,
            None => Primitive::new(problem, &self.engine)?,
        };
        kept.truncate(MOST_KEPT_PRIMITIVES - 1);
        kept.push_front(primitive.clone());
        Ok(primitive)
    }
}

/// Where a conversion computes.
pub(super) struct Calculators {
    /// The caller's choice, which decodes, casts and quantizes.
    pub(super) chosen: Calculator,
    /// The CPU, which rearranges what is read, and measures the errors.
    pub(super) host: Calculator,
}

impl Calculators {
    pub(super) fn new(engine: &Engine) -> Self {
        Self { chosen: Calculator::new(engine.clone()), host: Calculator::new(Engine::cpu()) }
    }
}
