//! The kinds of memory that a buffer can be in.

/// Where a buffer's bytes are. Kernels reach every kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// In the device's memory.
    Device,
    /// In the host's memory.
    Host,
    /// Wherever they were last used.
    Shared,
}
