//! The terms of the cost model, and their weights. `cargo xtask fit` rewrites the numbers.
//!
//! A *term* counts one thing that takes time. To get a tiling's cost, multiply its amount of each
//! term by that term's weight, and add all the products to 1. Each term has two weights. The first
//! ranks all tilings of any form. The second is for a review, which ranks a form's best tilings
//! again after it has written their kernels.
//!
//! The parent module defines *run*, *sector*, *line*, *strip* and *message*. "For each byte" means
//! divided by the bytes that are moved. A term that counts *doublings* is 0 at a good size, and
//! grows by 1 each time that the size gets twice as bad.
//!
//! In the names of terms, `Ragged` means runs that start or end inside a sector, and not ragged
//! pieces. `Groups` means work-groups, `Parameter` means an extra operand, and `Written` marks what
//! is counted in a kernel that a review has written.

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident = [$weight:literal, $reviewing:literal],)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Term { $($(#[$doc])* $name),* }

        pub(super) const NAMES: &[&str] = &[$(stringify!($name)),*];
        pub(super) const WEIGHTS: &[f64] = &[$($weight),*];
        pub(super) const REVIEWING_WEIGHTS: &[f64] = &[$($reviewing),*];
    };
}

terms! {
    // Each run in memory has a cost of its own. These terms count runs, for each byte.

    /// Loaded runs of whole lines.
    LineLoads = [1.5, 1.5],
    /// Loaded runs of whole pairs of sectors.
    PairLoads = [6.61, 15.9],
    /// Loaded runs of whole sectors.
    SectorLoads = [5.69, 6.18],
    /// Loaded runs that start or end inside a sector.
    RaggedLoads = [7.84, 6.38],
    /// Stored runs of whole lines.
    LineStores = [3.28, 2.74],
    /// Stored runs of whole pairs of sectors.
    PairStores = [1.25, 1.16],
    /// Stored runs of whole sectors.
    SectorStores = [3.45, 6.78],
    /// Stored runs that start or end inside a sector.
    RaggedStores = [30.8, 20.3],
    /// Stored runs that start or end inside a sector, and that the next work-group does not
    /// continue.
    BrokenStores = [32.6, 24.3],
    /// Stored runs that are not whole lines, if the program has read them before.
    RereadStores = [50.0, 50.0],
    /// The loaded runs that are left after joining those of the work-groups that start together.
    NearLoads = [1.42, 1.28],
    /// The stored runs that are left after joining those of the work-groups that start together.
    NearStores = [1.18, 0.98],
    /// The loaded runs that are left after joining those of all work-groups that run at the same
    /// time.
    LoneLoads = [4.42, 6.55],
    /// What takes the place of `LoneLoads` if a box's loaded runs start or end inside a sector.
    LoneRaggedLoads = [24.4, 28.4],
    /// The stored runs that are left after joining those of all work-groups that run at the same
    /// time.
    LoneStores = [3.44, 2.45],
    /// What takes the place of `LoneStores` if the box is skewed.
    LoneSkewedStores = [25.8, 22.7],

    // Other accesses to memory. All but `WideStrip` count for each byte.

    /// The pages that a box touches.
    Pages = [1.98, 1.93],
    /// The doublings by which a strip is too wide, in a form that rereads its source.
    WideStrip = [0.231, 0.231],
    /// The bytes of a box's extra operands, such as scales.
    ParameterBytes = [0.229, 0.199],
    /// The unused bytes in the sectors that hold those operands, beyond an eighth of the box's
    /// bytes.
    ParameterSectors = [0.206, 0.191],
    /// The boxes of a reduce, each of which ends with an atomic that all others may wait for.
    Atomics = [1200.0, 1200.0],

    // Work that moves nothing new.

    /// The points that a work-group covers but does not move, for each point that it moves. They
    /// lie outside the tensor, or in another piece if each work-group keeps to one piece.
    IdlePoints = [0.076, 0.0908],
    /// The points that a skewed box loads beyond its own, for each of its own.
    Halo = [0.0789, 0.0612],
    /// The threads that are idle during the shorter walk of a staged box, for each busy thread.
    IdleThreads = [0.0253, 0.0198],

    // What a thread does, for each byte. `Effort` counts these.

    /// Messages to global memory.
    Messages = [0.173, 0.0826],
    /// The global messages that are sent twice, because a box that crosses a seam goes to a
    /// work-group for each piece.
    Seams = [0.3, 0.301],
    /// The square of the lines that messages touch. They cost little until the cache is saturated.
    LinesSquared = [0.0000496, 0.0000526],
    /// Messages to local memory.
    LocalMessages = [0.0323, 0.0204],
    /// Cycles that are lost to conflicts between banks of local memory.
    BankConflicts = [0.0312, 0.0197],
    /// Loads from the table, to find pieces and their numbers.
    TableLoads = [0.0526, 0.305],
    /// Visits to a group's words in local memory.
    GroupVisits = [2.28, 3.65],
    /// Instructions.
    Instructions = [0.00544, 0.0231],
    /// The square of the instructions. They cost little as long as loads hide them.
    InstructionsSquared = [0.000164, 0.000184],

    // Sizes that keep too few loads under way. These terms count doublings, or their squares.

    /// A box with many bytes.
    LargeBox = [0.00315, 0.0177],
    /// A box with few bytes.
    SmallBox = [0.0153, 0.0224],
    /// So few boxes that some of the device has none.
    FewBoxes = [0.01, 0.01],
    /// A thread that moves few bytes.
    ThinThreads = [0.0158, 0.00998],
    /// A thread that moves many bytes, times the bytes of a point.
    FatThreads = [0.0181, 0.0284],
    /// A thread with many registers that wait for loads.
    Registers = [0.000832, 0.000873],
    /// A thread that takes more local memory than the device can give each thread without running
    /// fewer of them.
    Crowding = [0.00622, 0.0113],
    /// A work-group with many threads.
    WideGroups = [0.0232, 0.0232],
    /// A work-group with few threads.
    NarrowGroups = [0.000216, 0.000224],
    /// A work-group with many threads, times the amount of `InstructionsSquared`. Few such
    /// work-groups fit on a core, so while one computes, there may be no other that keeps the
    /// memory busy.
    WideWithArithmetic = [0.00174, 0.000667],
    /// A work-group with many threads whose points have few bytes. It is slow for the same reason
    /// as `WideWithArithmetic`.
    WideWithNarrowPoints = [0.114, 0.105],
    /// Arithmetic that is written out for very many points of a thread.
    UnrolledArithmetic = [0.0299, 0.00886],

    // What the census of a written kernel shows, mostly for each byte. These are 0 until a review,
    // and `cargo xtask fit` recognizes them by the prefix `Written`.

    /// Instructions.
    WrittenInstructions = [0.0, 0.0138],
    /// The square of the instructions.
    WrittenInstructionsSquared = [0.0, 0.000195],
    /// Messages to global memory.
    WrittenMessages = [0.0, 0.0581],
    /// Messages to local memory.
    WrittenLocalMessages = [0.0, 0.0481],
    /// Instructions that only run at the edges of runs or for unusual numbers.
    WrittenRareInstructions = [0.0, 0.0181],
    /// The square of the cycles for which the image keeps the banks of local memory busy.
    WrittenBankCycles = [0.0, 0.0246],
    /// The square of the doublings by which a thread has many registers.
    WrittenRegisters = [0.0, 0.014],
    /// The instructions, times the doublings by which a core has too few work-groups. While one of
    /// so few computes, there may be no other that keeps the memory busy.
    WrittenWithFewWorkGroups = [0.0, 0.00496],
    /// The square of the doublings by which the boxes that a core works on at once have too few
    /// bytes to keep the memory busy.
    WrittenWithFewBytes = [0.0, 0.0273],

    // Choices, each of which is 1 or 0.

    /// A path through registers. This has a cost because no barrier keeps a work-group's threads
    /// together, so their loads and stores drift apart in time.
    Direct = [0.0234, 0.0546],
    /// Work-groups that follow the source's order, and so scatter their stores.
    SourceOrder = [0.00886, 0.0085],
}
