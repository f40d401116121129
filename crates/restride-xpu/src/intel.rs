//! What is known about an Intel GPU, whichever runtime reports it.

use serde::{Deserialize, Serialize};

/// A generation of Intel GPUs. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Architecture {
    /// Tiger Lake to Raptor Lake, and DG1.
    XeLp,
    /// Arctic Sound.
    XeHp,
    /// Arc A, Meteor Lake and Arrow Lake.
    XeHpg,
    /// Data Center GPU Max.
    XeHpc,
    /// Arc B and Lunar Lake.
    Xe2,
    /// Panther Lake.
    Xe3,
    /// Nova Lake and Crescent Island.
    Xe3p,
}

/// The atomic operations that hardware does on one float type, in both global and local memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named for its operations")]
#[non_exhaustive]
pub struct AtomicOps {
    pub load_store: bool,
    pub add: bool,
    pub min_max: bool,
}

/// The native atomics on each float type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named for its type")]
#[non_exhaustive]
pub struct FloatAtomics {
    pub f16: AtomicOps,
    pub f32: AtomicOps,
    pub f64: AtomicOps,
}

/// The numbers that a driver packs into an IP version.
fn product(ip_version: u32) -> (u32, u32) {
    (ip_version >> 22, ip_version >> 14 & 0xff)
}

impl FloatAtomics {
    /// From the flags of f16, f32 and f64, which OpenCL and Level Zero spell alike. Xe-LPG reports
    /// f64 atomics that it only emulates.
    pub fn from_flags(flags: [u64; 3], ip_version: u32) -> Self {
        let [f16, f32, f64] = flags.map(|flags| {
            let [load_store, add, min_max] =
                [0, 1, 2].map(|bit| (flags & flags >> 16) >> bit & 1 == 1);
            AtomicOps { load_store, add, min_max }
        });
        let is_xe_lpg = matches!(product(ip_version), (12, 70..=74));
        Self { f16, f32, f64: if is_xe_lpg { AtomicOps::default() } else { f64 } }
    }
}

/// An Intel GPU's make-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IntelGpu {
    /// Its generation.
    pub architecture: Architecture,
    /// The driver's packed architecture, release and revision.
    pub ip_version: u32,
    /// How many execution units it has.
    pub eu_count: u32,
    /// How many threads each runs, with 128 registers a thread.
    pub threads_per_eu: u32,
    /// The largest sub-group that is worth using.
    pub max_sub_group_size: u32,
    /// Whether it has systolic arrays.
    pub systolic: bool,
}

impl IntelGpu {
    /// None if the IP version is not one of Xe. Old drivers fail to report the systolic arrays of
    /// Arc A and Max, so those have them whatever `systolic` says.
    pub fn new(ip_version: u32, eu_count: u32, systolic: bool) -> Option<Self> {
        use Architecture::*;
        let (architecture, threads_per_eu) = match product(ip_version) {
            (12, 0..=10) => (XeLp, 7),
            (12, 50) => (XeHp, 8),
            (12, 51..=59 | 70..=74) => (XeHpg, 8),
            (12, 60 | 61) => (XeHpc, 8),
            (20, _) => (Xe2, 8),
            (30, _) => (Xe3, 8),
            (35, _) => (Xe3p, 8),
            _ => return None,
        };
        let systolic = systolic || matches!(product(ip_version), (12, 55..=57 | 60));
        let max_sub_group_size = if architecture >= XeHpc { 32 } else { 16 };
        Some(Self {
            architecture,
            ip_version,
            eu_count,
            threads_per_eu,
            max_sub_group_size,
            systolic,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Architecture::*;
    use super::*;

    #[test]
    fn ip_versions_name_their_generation() {
        let products =
            [(12, 0), (12, 50), (12, 55), (12, 71), (12, 60), (20, 1), (30, 0), (35, 10), (11, 0)];
        let gpus = products
            .map(|(major, release)| IntelGpu::new(major << 22 | release << 14 | 7, 64, false));
        let known = [XeLp, XeHp, XeHpg, XeHpg, XeHpc, Xe2, Xe3, Xe3p].map(Some);
        assert_eq!(
            gpus.map(|gpu| gpu.map(|gpu| gpu.architecture))[..],
            [&known[..], &[None]].concat()
        );
        assert_eq!(
            [2, 3, 4].map(|at| gpus[at].is_some_and(|gpu| gpu.systolic)),
            [true, false, true]
        );
    }

    #[test]
    fn an_atomic_needs_both_memories_and_real_hardware() {
        let (pvc, mtl) = (12 << 22 | 60 << 14, 12 << 22 | 71 << 14);
        let atomics = FloatAtomics::from_flags([0x1_0007, 0x6_0006, 0x7_0007], pvc);
        assert_eq!(atomics.f16, AtomicOps { load_store: true, add: false, min_max: false });
        assert!(atomics.f32.add && !atomics.f32.load_store && atomics.f64.add);
        assert_eq!(FloatAtomics::from_flags([0, 0, 0x7_0007], mtl).f64, AtomicOps::default());
    }
}
