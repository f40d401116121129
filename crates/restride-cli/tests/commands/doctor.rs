//! `restride doctor`, without drivers, on the software ones, and on one that crashes or hangs.

use std::process::Command;

use serde_json::Value;

use crate::folder::Folder;

/// Gives the exit status and the report.
fn examine(command: &mut Command) -> (Option<i32>, Value) {
    let output = command.output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

fn runtime<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["runtimes"].as_array().unwrap().iter().find(|x| x["runtime"] == name).unwrap()
}

#[track_caller]
fn assert_works(device: &Value) {
    let checks = device["checks"].as_array().unwrap();
    assert!(
        checks.len() == 5 && checks.iter().all(|check| check["status"] == "passed"),
        "{device}"
    );
    assert!(checks[0]["fraction"].as_f64().unwrap() > 0.0 && device["fault"].is_null(), "{device}");
    assert!(device["uses"][0].is_string() && device["driver"] != "", "{device}");
}

/// The command on the Level Zero test driver and the OpenCL one below it, if they are installed.
fn on_software_drivers(folder: &Folder, line: &str) -> Option<Command> {
    let has_drivers = std::env::var_os("ZE_ENABLE_ALT_DRIVERS").is_some();
    assert!(
        has_drivers
            || std::env::var("CI").as_deref() != Ok("true")
            || !cfg!(all(target_os = "linux", target_arch = "x86_64"))
    );
    let mut command = folder.command(line);
    command.env("OCL_ICD_VENDORS", std::env::var_os("OCL_ICD_VENDORS").filter(|_| has_drivers)?);
    Some(command)
}

#[test]
fn without_drivers_it_says_what_to_install() {
    let folder = Folder::new();
    let (status, report) = examine(&mut folder.command("doctor --json"));
    assert_eq!(status, Some(0));
    assert_works(&runtime(&report, "cpu")["devices"][0]);
    for name in ["cuda", "vulkan"] {
        let runtime = runtime(&report, name);
        assert_eq!(runtime["found"], false);
        assert!(runtime["missing"]["fix"].as_str().unwrap().contains("install"), "{runtime}");
    }
}

#[test]
fn each_software_driver_passes_and_nobody_is_named() {
    let folder = Folder::new();
    let Some(mut command) = on_software_drivers(&folder, "doctor --json --timeout=300") else {
        return;
    };
    let (status, report) = examine(command.env_remove("VK_DRIVER_FILES"));
    assert_eq!(status, Some(0), "{report}");
    for name in ["ze", "opencl", "vulkan"] {
        assert_works(&runtime(&report, name)["devices"][0]);
    }
    assert!(
        runtime(&report, "vulkan")["devices"][0]["declines"].to_string().contains("subnormals")
    );
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let home = std::env::home_dir().unwrap();
    let user = home.file_name().unwrap().to_str().unwrap();
    let text = report.to_string();
    assert!(
        text.split(|c: char| " \"/".contains(c)).all(|word| word != host.trim() && word != user)
    );
}

#[test]
fn a_driver_that_aborts_or_hangs_is_reported_beside_the_others() {
    let folder = Folder::new();
    let Some(mut command) = on_software_drivers(&folder, "doctor --timeout=300") else { return };
    let output = command.env("RESTRIDE_ZE_AWKWARD", "AbortsAtLaunch").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let section = |start: &str| text.split("\n\n").find(|part| part.starts_with(start)).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        section("ze:0").contains("SIGABRT") && section("ze:0").ends_with("the check `cast`"),
        "{text}"
    );
    assert_eq!(section("ze:1").matches(" passed as ").count(), 5, "{text}");

    // Only the runtime's own fault counts here, so the other devices need not end in time.
    let mut command = on_software_drivers(&folder, "doctor --json --timeout=1").unwrap();
    let (status, report) = examine(command.env("RESTRIDE_ZE_AWKWARD", "Hangs"));
    assert_eq!(status, Some(1));
    assert!(
        runtime(&report, "ze")["fault"].as_str().unwrap().starts_with("there was no answer in 1 s")
    );
}
