//! The terms of the cost model, and their weights. `docs/performance.md` says how to fit those.

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident = $weight:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Term { $($(#[$doc])* $name),* }

        pub(super) const WEIGHTS: &[(&str, f64)] = &[$((stringify!($name), $weight)),*];
    };
}

terms! {
    /// Runs that are loaded, for each byte: those of whole lines, of whole pairs of sectors, of whole
    /// sectors, and the rest.
    LineLoads = 1.5,
    PairLoads = 6.6,
    SectorLoads = 5.8,
    RaggedLoads = 6.2,
    /// The same for stores.
    LineStores = 3.3,
    PairStores = 1.3,
    SectorStores = 3.4,
    RaggedStores = 35.0,
    /// The runs that are left when a few neighbouring work-groups join theirs.
    NearLoads = 1.4,
    NearStores = 1.2,
    /// And when all do that run at the same time.
    LoneLoads = 4.5,
    LoneRaggedLoads = 24.0,
    LoneStores = 3.4,
    LoneSkewedStores = 25.0,
    /// The stored runs that end inside a sector, and that the next work-group does not continue.
    BrokenStores = 33.0,
    /// What a box loads in vain with its parameters, beyond an eighth of its own bytes.
    ParameterSectors = 0.21,
    /// All of its parameters' bytes, for each of its own.
    ParameterBytes = 0.23,
    /// The stored runs that are not whole lines, if the program has read them before.
    RereadStores = 50.0,
    /// The pages that a box touches, for each byte.
    Pages = 2.0,
    /// How many doublings beyond a good size are a box's bytes, and a thread's bytes times a point's.
    LargeBox = 0.003,
    FatPoints = 0.021,
    /// The square of such doublings: of a thread's local memory, of a box's and a thread's bytes
    /// below a good size, of the number of boxes, of a work-group's threads, and of registers.
    Crowding = 0.0058,
    SmallBox = 0.015,
    ThinThreads = 0.012,
    FewBoxes = 0.01,
    WideGroups = 0.023,
    NarrowGroups = 0.00022,
    Registers = 0.00081,
    /// A thread that loads little, for all that it stores.
    ThinLoads = 0.0034,
    /// The threads that have no share in one of a staged box's walks, for each one that has.
    IdleThreads = 0.025,
    /// Idle threads and wide groups again, for narrow points, which keep a thread busy.
    IdleWhileBusy = 0.018,
    WideWhileBusy = 0.11,
    /// The share of points that a box covers in vain.
    Idle = 0.072,
    Halo = 0.076,
    /// Messages for each byte, and the square of that, since they hurt as they saturate.
    Messages = 0.18,
    MessagesSquared = 0.0013,
    LocalMessages = 0.035,
    /// Messages again, for each work-group that a seam between two parts adds. It takes narrow ones.
    Seams = 0.3,
    /// Other things that a thread spends, for each byte.
    BankConflicts = 0.031,
    Searches = 0.0064,
    Divisions = 0.00053,
    /// The groups that it measures and takes parameters from.
    Visits = 2.2,
    /// A box's atomics on a measure in memory, which all boxes may share, for each byte.
    Merges = 1200.0,
    /// Cache lines that messages touch, for each line's worth of bytes.
    Lines = 0.000084,
    LinesSquared = 0.000049,
    /// Arithmetic instructions for each byte.
    Work = 0.005,
    WorkSquared = 0.00016,
    /// The way through registers, on which a work-group's loads and stores drift apart.
    Direct = 0.022,
    /// Work-groups that follow the source, and so scatter their stores.
    SourceOrder = 0.0085,
    /// What keeps few work-groups running, so that one's loads no longer hide another's work: wide
    /// groups that compute much, long code, registers among searches, and a converted halo.
    WideWhileWorking = 0.0018,
    LongCode = 0.014,
    SearchingRegisters = 0.097,
    ConvertedHalo = 0.029,
    /// Arithmetic that is unrolled for very many points a thread.
    LongWork = 0.05,
    /// Ragged loads that no neighbour completes, and that work or a search has to wait for.
    LoneWork = 4.6,
    LoneSearches = 39.0,
    /// What costs more on a device with little local memory, where few work-groups run at once.
    ScarceShortStores = 0.15,
    ScarceSourceOrder = 0.0048,
    ScarceLocalMessages = 0.037,
}
