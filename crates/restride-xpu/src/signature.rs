//! The name, parameters and work-group size of a kernel's function.

use restride_ir::Param;

/// What a launch must know about a kernel, and no driver tells reliably.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The function's name.
    pub name: String,
    /// Its parameters. One with several buffers is that many arguments.
    pub params: Vec<Param>,
    /// The threads in each of its work-groups.
    pub group_size: u32,
}

impl Signature {
    /// Describes a function.
    pub fn new(name: &str, params: &[Param], group_size: u32) -> Self {
        Self { name: name.to_owned(), params: params.to_vec(), group_size }
    }

    /// The function that the emitters make of a kernel.
    pub fn of(kernel: &restride_ir::Kernel) -> Self {
        Self::new(&kernel.entry_point(), kernel.params(), kernel.group_size())
    }
}
