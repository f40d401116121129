//! What a Vulkan device has turned on, and where a shader for it finds its arguments.

use restride_ir::{Kernel, Param};

/// What a shader may use beyond Vulkan 1.2 with `shaderInt64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VulkanTarget {
    /// Whether buffers come as device addresses. Otherwise each has a descriptor.
    pub addresses: bool,
    /// Whether buffers take accesses of 8 bits, and of 16. Otherwise those go through words.
    pub narrow_buffers: [bool; 2],
    /// Whether local memory has an explicit layout, and then the same for it.
    pub narrow_locals: Option<[bool; 2]>,
    /// The size of the push constants, at least 8.
    pub push_bytes: u32,
    /// For floats of 16, 32 and 64 bits, whether they can be told to round to nearest even.
    pub round_to_nearest: [bool; 3],
    /// Likewise, to keep signed zeros, infinities and NaNs.
    pub keep_specials: [bool; 3],
    /// Likewise, to keep subnormals.
    pub keep_subnormals: [bool; 3],
    /// Whether it loads from an address that all threads share even if none of them is active, as
    /// lavapipe does. No address then looks shared.
    pub loads_ahead: bool,
    /// Whether its `RoundEven` is right for doubles. Lavapipe's is only where the host has AVX-512.
    pub rounds_doubles: bool,
    /// Whether it may get a 64-bit product of push constants wrong, when it lacks a register to keep that
    /// in and computes it again. NVIDIA's driver 580 then overwrites an operand that both halves need.
    pub recomputes_wrongly: bool,
    /// Whether it may mistake a constant mask of a 64-bit number for another operation, as NVIDIA's driver 580
    /// does with those of the lowest bit and of all but the sign.
    pub mistakes_masks: bool,
}

impl Default for VulkanTarget {
    /// A device that has it all, and the least push constants.
    fn default() -> Self {
        Self {
            addresses: true,
            narrow_buffers: [true; 2],
            narrow_locals: Some([true; 2]),
            push_bytes: 128,
            round_to_nearest: [true; 3],
            keep_specials: [true; 3],
            keep_subnormals: [true; 3],
            loads_ahead: false,
            rounds_doubles: true,
            recomputes_wrongly: false,
            mistakes_masks: false,
        }
    }
}

/// Where a parameter's first argument goes. Its other buffers follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Slot {
    /// To this 64-bit word of the push constants.
    Pushed(u32),
    /// To this 64-bit word of the table. That is a buffer whose address is the first push constant,
    /// or else binding 0.
    Table(u32),
    /// To this storage buffer of descriptor set 0.
    Binding(u32),
}

impl VulkanTarget {
    /// The slot of each parameter, and how many words are pushed and in the table.
    pub(super) fn slots(&self, kernel: &Kernel) -> (Vec<Slot>, [u32; 2]) {
        let place = |reserved: u32| {
            let (mut pushed, mut table, mut bindings) = (reserved, 0, 1);
            let take = |next: &mut u32, count: u32| std::mem::replace(next, *next + count);
            let slots = kernel.params().iter().map(|param| match *param {
                Param::Buffers { count, .. } if !self.addresses => {
                    Slot::Binding(take(&mut bindings, count))
                }
                // Threads may not index push constants each in their own way.
                Param::Buffers { count: count @ 2.., .. } => Slot::Table(take(&mut table, count)),
                _ if pushed < self.push_bytes / 8 => Slot::Pushed(take(&mut pushed, 1)),
                Param::Scalar { .. } | Param::Buffers { .. } => Slot::Table(take(&mut table, 1)),
            });
            (slots.collect(), [pushed, table])
        };
        match place(0) {
            (_, [_, table]) if self.addresses && table > 0 => place(1),
            placed => placed,
        }
    }
}
