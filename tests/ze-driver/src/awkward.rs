//! The ways in which real drivers are awkward.
//!
//! If `RESTRIDE_ZE_AWKWARD` names one, there are two drivers with a device each. The first is
//! awkward in that way, and the second stays sound.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// Its device is no GPU, and it refuses any chained question.
    Npu,
    /// Intel's of 23.43. It reports version 1.3, and lacks `zeInitDrivers`.
    OldApi,
    /// Intel's of 23.26. It takes the in-order flag, and runs a list backwards.
    NoOrder,
    /// It declares no extension, and refuses any chained question.
    NoExtensions,
    /// Its work-groups hold no thread.
    ZeroLimits,
    /// It has sub-groups of 0, no EU, no memory and no clock.
    ZeroHints,
    /// It takes no SPIR-V.
    NoSpirv,
    /// Its only queues copy.
    NoComputeQueue,
    /// A question about its device fails.
    FailingQuery,
    /// It fails to list its devices.
    FailingDriver,
    /// Its device is lost at the first kernel.
    LostDevice,
    /// Intel's of 24.39 on an Arc B, whose compiler exits on the 2D extension of SPIR-V.
    OldCompiler,
    /// Intel's of 25.40 on an Arc B, whose compiler only fails on that extension.
    NewCompiler,
    /// It states a limit of 64 bytes for a buffer, and lifts that on request.
    SmallBuffers,
    /// It aborts when it is asked for its devices.
    Aborts,
    /// It aborts at the first kernel.
    AbortsAtLaunch,
    /// It never tells its devices.
    Hangs,
}

use Way::*;

const ALL: [Way; 17] = [
    Npu,
    OldApi,
    NoOrder,
    NoExtensions,
    ZeroLimits,
    ZeroHints,
    NoSpirv,
    NoComputeQueue,
    FailingQuery,
    FailingDriver,
    LostDevice,
    OldCompiler,
    NewCompiler,
    SmallBuffers,
    Aborts,
    AbortsAtLaunch,
    Hangs,
];

/// The way that was asked for, by its name here.
pub(crate) static ASKED: LazyLock<Option<Way>> = LazyLock::new(|| {
    let name = std::env::var("RESTRIDE_ZE_AWKWARD").ok()?;
    Some(ALL.into_iter().find(|way| format!("{way:?}") == name).expect("there is such a way"))
});

/// The loader peeks at what a handle points to, so each is the address of some zeros.
static HANDLES: [[u64; 2]; 2] = [[0; 2]; 2];

/// A driver and its device.
pub(crate) struct Pair {
    pub(crate) driver: usize,
    pub(crate) device: usize,
}

fn pair(at: usize) -> Pair {
    let [driver, device] = [0, 1].map(|which| std::ptr::from_ref(&HANDLES[at][which]) as usize);
    Pair { driver, device }
}

/// The awkward one comes first, if there is one.
pub(crate) fn pairs() -> Vec<Pair> {
    (usize::from(ASKED.is_none())..2).map(pair).collect()
}

/// How the driver or the device with this handle is awkward.
pub(crate) fn way_of(handle: usize) -> Option<Way> {
    ASKED.filter(|_| [pair(0).driver, pair(0).device].contains(&handle))
}

impl Way {
    /// The last number of the release, if it poses as Intel's driver.
    pub(crate) fn intel_build(self) -> Option<u32> {
        match self {
            OldApi => Some(27_642),
            NoOrder => Some(26_690),
            OldCompiler => Some(31_294),
            NewCompiler => Some(35_563),
            _ => None,
        }
    }
}
