//! What the primitives' builders share.

use restride_common::{Error, ErrorKind, Result};

/// What was given for some of a concat's inputs or a split's outputs, by position. `argument` is its name.
pub(crate) fn by_part<T: Clone>(
    argument: &str,
    given: Vec<(usize, T)>,
    parts: usize,
) -> Result<Vec<Option<T>>> {
    let mut all = vec![None; if given.is_empty() { 0 } else { parts }];
    for (part, value) in given {
        *all.get_mut(part).ok_or_else(|| {
            let problem = format!("is for part {part}, but there are {parts}");
            Error::new(ErrorKind::InvalidArgument, argument, problem, "count from 0")
        })? = Some(value);
    }
    Ok(all)
}

/// A method for each of these fields of one of the builder's.
macro_rules! setters {
    (in $field:ident; $($(#[$doc:meta])* $name:ident: $ty:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $ty) -> Self {
            self.$field.$name = $name.into();
            self
        }
    )*};
}

/// Gives a primitive and its builder the methods that they share with the others. The builder has a
/// method `problem`.
macro_rules! shared_methods {
    ($primitive:ident, $builder:ident) => {
        impl $primitive {
            /// How it runs, and why.
            pub fn explain(&self) -> crate::Explanation {
                self.0.explain()
            }

            /// Its compiled kernels, for another process to give to `build_from_blob`.
            pub fn cache_blob(&self) -> Result<Vec<u8>> {
                self.0.cache_blob()
            }
        }

        impl $builder {
            /// Tries only this one of [`Engine::implementations`].
            pub fn implementation(self, name: &str) -> Self {
                Self { implementation: Some(name.to_owned()), ..self }
            }

            /// Checks, plans and compiles.
            pub fn build(self, engine: &Engine) -> Result<$primitive> {
                Primitive::new(self.problem()?, engine).map($primitive)
            }

            /// Checks and plans, and takes the kernels from a `cache_blob`. One that is damaged, or
            /// is for another problem, device, driver or version of restride, is refused.
            ///
            /// # Safety
            ///
            /// The blob is not forged. Its checksum finds accidents, but it holds machine code.
            pub unsafe fn build_from_blob(
                self,
                engine: &Engine,
                blob: &[u8],
            ) -> Result<$primitive> {
                // SAFETY: the caller vouches for the blob.
                unsafe { Primitive::from_blob(self.problem()?, engine, blob) }.map($primitive)
            }
        }
    };
}

pub(crate) use {setters, shared_methods};
