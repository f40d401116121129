//! Which float widths a device computes exactly enough, and the modes that it has to be given.

use ash::vk;
use ash::vk::ShaderFloatControlsIndependence as Independence;

use crate::Features;

/// One flag for each of f16, f32 and f64.
type Widths = [bool; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Floats {
    /// The widths that shaders compute in. Each is told to round to nearest and to keep its NaNs.
    pub(crate) used: Widths,
    /// Those of them that are also told to keep subnormals.
    pub(crate) keep_subnormals: Widths,
}

impl Floats {
    /// None if not even f32 will do. A device may tie the modes of several widths together, but
    /// only those that a shader uses count: MoltenVK ties all three, and has no f64.
    pub(crate) fn new(
        features: Features,
        has: &vk::PhysicalDeviceVulkan12Properties<'_>,
    ) -> Option<Self> {
        let all = |flags: [vk::Bool32; 2]| !flags.contains(&vk::FALSE);
        let [exact_half, exact_single, exact_double] = [
            [has.shader_rounding_mode_rte_float16, has.shader_signed_zero_inf_nan_preserve_float16],
            [has.shader_rounding_mode_rte_float32, has.shader_signed_zero_inf_nan_preserve_float32],
            [has.shader_rounding_mode_rte_float64, has.shader_signed_zero_inf_nan_preserve_float64],
        ]
        .map(all);
        let has_double = features.shader_float64 && exact_double;
        let half = has.shader_denorm_preserve_float16 != vk::FALSE;
        let single = has.shader_denorm_preserve_float32 != vk::FALSE;
        let double = has.shader_denorm_preserve_float64 != vk::FALSE || !has_double;
        let [half, single, double] = match has.denorm_behavior_independence {
            Independence::ALL => [half, single, double],
            Independence::TYPE_32_ONLY => [half && double, single, double],
            _ => [half && single && double, single && double, single && double],
        };
        // f16 is used only for conversions, which are done in integers if they would flush.
        let has_half = features.shader_float16 && exact_half && half;
        exact_single.then_some(Self {
            used: [has_half, true, has_double],
            keep_subnormals: [has_half, single, has_double && double],
        })
    }
}

#[test]
fn only_the_widths_that_exist_must_have_a_mode() {
    let tied = vk::PhysicalDeviceVulkan12Properties::default()
        .rounding_mode_independence(Independence::NONE)
        .denorm_behavior_independence(Independence::NONE)
        .shader_rounding_mode_rte_float16(true)
        .shader_rounding_mode_rte_float32(true)
        .shader_signed_zero_inf_nan_preserve_float16(true)
        .shader_signed_zero_inf_nan_preserve_float32(true);
    let (halves, single) =
        (Features { shader_float16: true, ..Features::default() }, [false, true, false]);
    assert_eq!(
        Floats::new(halves, &tied),
        Some(Floats { used: single, keep_subnormals: [false; 3] })
    );

    let keeping = tied.shader_denorm_preserve_float16(true).shader_denorm_preserve_float32(true);
    let both = [true, true, false];
    assert_eq!(Floats::new(halves, &keeping), Some(Floats { used: both, keep_subnormals: both }));

    // An f64 that flushes takes the tied widths with it.
    let wide = keeping
        .shader_rounding_mode_rte_float64(true)
        .shader_signed_zero_inf_nan_preserve_float64(true);
    let flushing = Floats { used: [false, true, true], keep_subnormals: [false; 3] };
    assert_eq!(Floats::new(Features { shader_float64: true, ..halves }, &wide), Some(flushing));
    assert_eq!(Floats::new(halves, &tied.shader_rounding_mode_rte_float32(false)), None);
}
