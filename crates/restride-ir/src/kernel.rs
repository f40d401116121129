//! A kernel: parameters, local arrays, and SSA instructions in arenas behind typed ids.

use smallvec::SmallVec;

use crate::ids::{BlockId, ParamId, Value};
use crate::op::{Op, Type};

/// Something that a launch hands to a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Param {
    /// A number.
    Scalar {
        /// `I32`, `I64`, `F32` or `F64`.
        ty: Type,
        /// For an integer, the signed bounds (inclusive) that every launch keeps to.
        range: Option<(i64, i64)>,
    },
    /// A fixed number of buffers. One buffer may appear several times in a launch, as long as no
    /// byte that one appearance writes is accessed through another.
    Buffers {
        /// How many, at least one.
        count: u32,
        /// Whether the kernel may store to them.
        writable: bool,
    },
}

/// An operation with its results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Inst {
    /// What it does.
    pub op: Op,
    /// The values that it defines.
    pub results: SmallVec<[Value; 4]>,
}

/// Instructions that run in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Block {
    /// The values that it starts with. Only the body of an [`Op::Loop`] has any: the number of the
    /// iteration, and then the carried values.
    pub params: Vec<Value>,
    /// The instructions.
    pub insts: Vec<Inst>,
    /// The results of the enclosing [`Op::If`], or what an [`Op::Loop`] carries on.
    pub yields: Vec<Value>,
}

/// A kernel over a one-dimensional grid of work-groups. A [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) group_size: u32,
    pub(crate) sub_group_size: Option<u32>,
    pub(crate) max_groups: u64,
    pub(crate) params: Vec<Param>,
    /// The parameters whose buffers several threads may store to at one address.
    pub(crate) colliding: Vec<ParamId>,
    pub(crate) locals: Vec<u32>,
    pub(crate) types: Vec<Type>,
    pub(crate) blocks: Vec<Block>,
}

impl Kernel {
    /// The name of its function on every target.
    pub fn entry_point(&self) -> String {
        format!("restride_{}", self.name)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of threads in a work-group.
    pub fn group_size(&self) -> u32 {
        self.group_size
    }

    /// The number of threads in a sub-group, if the kernel depends on it. A sub-group's threads
    /// have neighbouring indices.
    pub fn sub_group_size(&self) -> Option<u32> {
        self.sub_group_size
    }

    /// Its instructions, with those of inner blocks.
    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.blocks.iter().flat_map(|block| &block.insts)
    }

    /// The most work-groups that a launch may have.
    pub fn max_groups(&self) -> u64 {
        self.max_groups
    }

    /// The parameters, indexed by [`ParamId`](crate::ParamId).
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The size in bytes of each local array, indexed by [`LocalId`](crate::LocalId).
    pub fn locals(&self) -> &[u32] {
        &self.locals
    }

    /// How many values there are, for sizing side tables.
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// The type of one of this kernel's values.
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    /// The outermost block.
    pub fn body(&self) -> &Block {
        &self.blocks[0]
    }

    /// One of this kernel's blocks.
    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }
}
