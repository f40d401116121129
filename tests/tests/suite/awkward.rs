//! Drivers that are awkward in the ways that real ones are.

use restride::DataType::{F16, F32};
use restride::{Engine, ErrorKind, Reorder, Result, Scale};
use restride_tests::{numbers, runtime};

use crate::interop::with_strict_cuda;
use crate::level_zero::{assert_no_leak, on_test_driver};
use crate::{desc, in_child};

/// A scaled transposition, which is large enough for 2D messages.
fn transposes(engine: &Engine) -> Result<()> {
    const SIDE: usize = 64;
    let (from, to) = (desc(&[SIDE, SIDE], F32, "ab"), desc(&[SIDE, SIDE], F16, "ba"));
    let value = |row: usize, column: usize| (row * 7 + column) as f32;
    let src = numbers(F32, (0..SIDE * SIDE).map(|at| value(at / SIDE, at % SIDE)));
    let mut dst = vec![0u8; to.size_in_bytes()];
    let reorder = Reorder::builder(&from, &to).src_scale(Scale::value(2.0)).build(engine)?;
    reorder.bind(&src[..], &mut dst[..]).run_and_wait()?;
    assert!(dst == numbers(F16, (0..SIDE * SIDE).map(|at| 2.0 * value(at % SIDE, at / SIDE))));
    Ok(())
}

/// What becomes of the awkward device.
enum Fate {
    Works,
    /// It is passed over, for a reason with these words.
    PassedOver(&'static str),
    FailsAtWork,
}

/// Runs in a process with an awkward Level Zero driver before a sound one.
fn meets(way: &str, fate: &Fate, more_checks: &[fn(&Engine)]) {
    assert_no_leak(on_test_driver(&[("RESTRIDE_ZE_AWKWARD", way)], |_| {
        let all = restride::survey("ze")?;
        assert_eq!(all.len(), 2);
        let [first, second] = ["ze:0", "ze:1"].map(Engine::open);
        let (awkward, sound) = match fate {
            Fate::PassedOver(words) => {
                let reason = all[1].as_ref().unwrap_err();
                assert!(reason.problem().contains(words), "{reason}");
                assert_eq!(second.unwrap_err().to_string(), reason.to_string());
                assert_eq!(restride_ze::devices()?.len(), 1);
                (None, first?)
            }
            Fate::Works | Fate::FailsAtWork => (Some(first?), second?),
        };
        if let Some(awkward) = awkward {
            assert!(awkward.device().name().starts_with(way));
            let expected =
                if matches!(fate, Fate::Works) { Ok(()) } else { Err(ErrorKind::Device) };
            assert_eq!(transposes(&awkward).map_err(|error| error.kind()), expected);
            more_checks.iter().for_each(|check| check(&awkward));
        }
        assert!(sound.device().name().starts_with("restride's"));
        transposes(&sound)
    }));
}

macro_rules! level_zero {
    ($($test:ident: $way:literal, $fate:expr $(, $more:expr)?;)*) => {$(
        #[test]
        fn $test() {
            meets($way, &$fate, &[$($more)?]);
        }
    )*};
}

level_zero! {
    level_zero_beside_an_npu: "Npu", Fate::PassedOver("is no GPU");
    level_zero_of_an_old_version: "OldApi", Fate::Works;
    level_zero_without_in_order_lists: "NoOrder", Fate::PassedOver("build 26690, which lacks in-order");
    level_zero_without_extensions: "NoExtensions", Fate::Works;
    level_zero_with_limits_of_zero: "ZeroLimits", Fate::PassedOver("allows 0 threads");
    level_zero_with_hints_of_zero: "ZeroHints", Fate::Works;
    level_zero_without_spirv: "NoSpirv", Fate::PassedOver("SPIR-V 1.2");
    level_zero_without_a_queue_that_computes: "NoComputeQueue", Fate::PassedOver("no queue");
    level_zero_with_a_query_that_fails: "FailingQuery", Fate::PassedOver("zeDeviceGetModuleProperties");
    level_zero_with_a_driver_that_fails: "FailingDriver", Fate::PassedOver("zeDeviceGet lost");
    level_zero_with_a_lost_device: "LostDevice", Fate::FailsAtWork;
    level_zero_past_its_limit_on_a_buffer: "SmallBuffers", Fate::Works;
    level_zero_with_a_compiler_that_would_exit: "OldCompiler", Fate::Works, |engine: &Engine| {
        let info = engine.runtime().unwrap().info();
        assert!(info.features.blocks && !info.features.surfaces && info.declined[0].contains("25.35"));
    };
    level_zero_with_2d_messages_that_fail: "NewCompiler", Fate::Works, |engine: &Engine| {
        assert_eq!(engine.implementations()[0], "xe:2d");
    };
}

/// The loader treats lavapipe as it does MoltenVK, if its manifest says so.
#[test]
fn a_vulkan_driver_on_top_of_another_api_is_found() {
    let Some(path) = runtime("VK_ICD_FILENAMES") else { return };
    let mut manifest: serde_json::Value = std::fs::read_to_string(&path).unwrap().parse().unwrap();
    let library = manifest["ICD"]["library_path"].as_str().unwrap().to_owned();
    if library.contains('/') {
        let folder = std::path::Path::new(&path).parent().unwrap();
        manifest["ICD"]["library_path"] = folder.join(library).to_str().into();
    }
    manifest["file_format_version"] = "1.0.1".into();
    manifest["ICD"]["is_portability_driver"] = true.into();
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, manifest.to_string()).unwrap();
    in_child(&[("VK_ICD_FILENAMES", file.path().to_str().unwrap())], || {
        transposes(&Engine::open("vulkan").unwrap()).unwrap();
    });
}

#[test]
fn cuda_may_give_a_status_that_is_newer_than_restride_and_a_device_may_fail() {
    with_strict_cuda(|| {
        let all = restride::survey("cuda")?;
        assert!(all[1].as_ref().unwrap_err().problem().ends_with("failed with error 9999"));
        assert!(all[2].as_ref().unwrap_err().problem().contains("older than sm_70"));
        assert_eq!(all[3].as_ref().unwrap().engine_name(), "cuda:3");
        assert_eq!(restride::cuda::ordinal(&restride::cuda::open(3)?)?, 3);
        Ok(())
    });
}
