//! An *id* is the number of an entry in a list. Each kind of list has its own type of id, so that
//! one kind cannot be passed for another.

use std::fmt;
use std::ops::{Index, IndexMut};

use smallvec::{Array, SmallVec};

/// Lets an id index one kind of list.
macro_rules! indexes {
    ($id:ident, [$($generics:tt)*] $list:ty, $entry:ty) => {
        impl<$($generics)*> Index<$id> for $list {
            type Output = $entry;

            #[inline(always)]
            fn index(&self, id: $id) -> &$entry {
                &self[id.index()]
            }
        }

        impl<$($generics)*> IndexMut<$id> for $list {
            #[inline(always)]
            fn index_mut(&mut self, id: $id) -> &mut $entry {
                &mut self[id.index()]
            }
        }
    };
}

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(u32);

        impl $id {
            /// The id of the entry that has this number in its list.
            #[inline(always)]
            pub const fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// The entry's number in its list, counted from 0.
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }

            /// The ids of a list of this length.
            #[inline]
            pub fn all(len: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
                (0..len).map(Self::new)
            }

            /// A list's entries, each with its id.
            #[inline]
            pub fn each<T>(list: &[T]) -> impl Iterator<Item = (Self, &T)> + Clone {
                Self::all(list.len()).zip(list)
            }

            /// Appends an entry to a list, and gives its id.
            pub fn push<T>(list: &mut Vec<T>, entry: T) -> Self {
                list.push(entry);
                Self::new(list.len() - 1)
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        indexes!($id, [T] [T], T);
        indexes!($id, [T] Vec<T>, T);
        indexes!($id, [A: Array] SmallVec<A>, A::Item);
    )*};
}

ids! {
    /// One of a stage's axes.
    AxisId;
    /// One of [`Plan::buffers`](crate::Plan::buffers).
    BufferId;
    /// One of [`Plan::scalars`](crate::Plan::scalars).
    ScalarId;
    /// One of [`Stage::lookups`](crate::Stage::lookups).
    LookupId;
    /// One of [`Piece::inputs`](crate::Piece::inputs).
    InputId;
    /// One of [`Piece::scalars`](crate::Piece::scalars). Programs name scalars in this way so that
    /// pieces with different scalars can have equal programs.
    PieceScalarId;
    /// One of [`FloatProgram::nodes`](crate::FloatProgram::nodes).
    NodeId;
    /// One of [`Grouping::reductions`](crate::Grouping::reductions).
    ReductionId;
}

impl InputId {
    /// A piece's first input, which is its source.
    pub const SOURCE: Self = Self(0);
}
