//! The typed ids by which a kernel's parts name each other.

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            pub(crate) fn new(index: usize) -> Self {
                Self(u32::try_from(index).expect("a kernel has fewer than 2^32 entities"))
            }

            /// The position in the kernel's arena, for side tables.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id!(
    /// The result of an instruction, or a block's parameter. It is visible in the rest of its block
    /// and in the blocks inside.
    Value
);
id!(
    /// A sequence of instructions.
    BlockId
);
id!(
    /// A kernel's parameter.
    ParamId
);
id!(
    /// An array in local memory.
    LocalId
);
