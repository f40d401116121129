//! What runs beside a driver. It prints each finding at once, so that a crash loses none.

use restride::xpu::DeviceInfo;
use restride::{Engine, Result};
use restride_bench::{Driver, Mode, Runner, parse};

use super::report::{Advice, Check, DeviceReport, Finding, impersonal};
use crate::terminal::print;

/// A problem in benchdnn's syntax, in which `DIMS` stands for a size that suits the device.
struct Problem {
    name: &'static str,
    driver: Driver,
    words: &'static str,
    mode: Mode,
}

const fn timed(name: &'static str, driver: Driver, words: &'static str) -> Problem {
    Problem { name, driver, words, mode: Mode::Performance }
}

const PROBLEMS: [Problem; 5] = [
    timed("cast", Driver::Reorder, "--sdt=f32 --ddt=bf16 DIMS"),
    timed("transpose", Driver::Reorder, "--sdt=f32 --ddt=f32 --dtag=ba DIMS"),
    timed(
        "quantize",
        Driver::Reorder,
        "--sdt=bf16 --ddt=f8_e4m3 --attr-scales=dst:per_tensor:f32:1x128 --quantize=scales DIMS",
    ),
    timed("concat", Driver::Concat, "--sdt=f16 --ddt=f16 --axis=1 DIMS:DIMS"),
    // This mode has subnormals, zeros of both signs and NaNs in its data, and checks every byte.
    Problem {
        name: "odd values",
        driver: Driver::Reorder,
        words: "--sdt=f32 --ddt=f16 --dtag=aBc16b --attr-scales=src:per_dim_1 3x37x41",
        mode: Mode::Correctness,
    },
];

/// The empty line ends whatever a driver has printed.
fn tell(finding: &Finding) -> Result<()> {
    print(format!("\n{}\n", serde_json::to_string(finding).expect("it is plain data")))
}

pub(super) fn runtime(name: &str) -> Result<()> {
    tell(&Finding::Step("looking for devices".to_owned()))?;
    match restride::survey(name) {
        Err(error) => tell(&Finding::Missing(Advice::of(&error)))?,
        Ok(all) => all.iter().try_for_each(|device| match device {
            Ok(device) => tell(&Finding::Device(DeviceReport::new(device))),
            Err(error) => tell(&Finding::PassedOver(Advice::of(error))),
        })?,
    }
    tell(&Finding::Done)
}

pub(super) fn engine(name: &str) -> Result<()> {
    tell(&Finding::Step("opening the device".to_owned()))?;
    if let Err(error) = Engine::open(name).and_then(|engine| try_out(&engine)) {
        tell(&Finding::Fault(impersonal(&error.to_string())))?;
    }
    tell(&Finding::Done)
}

fn try_out(engine: &Engine) -> Result<()> {
    let features =
        engine.runtime().map_or_else(instruction_sets, |runtime| features(runtime.info()));
    features.iter().try_for_each(tell)?;
    let dims = match (engine.device().is_gpu(), engine.runtime()) {
        (true, _) => "4096x4096",
        (false, None) => "2048x2048",
        // A driver that only poses as a GPU is slow.
        (false, Some(_)) => "512x512",
    };
    let mut runner = Runner::new(engine)?;
    for Problem { name, driver, words, mode } in PROBLEMS {
        tell(&Finding::Step(format!("running the check `{name}`")))?;
        let case = words.replace("DIMS", dims);
        let outcome = runner.run(&parse(driver, &Vec::from_iter(case.split(' ')))?[0], mode);
        tell(&Finding::Check(Check::new(name, case, outcome)))?;
    }
    Ok(())
}

fn finding(is_used: bool, feature: &str, otherwise: &str) -> Finding {
    match is_used {
        true => Finding::Uses(feature.to_owned()),
        false => Finding::Declines { feature: feature.to_owned(), reason: otherwise.to_owned() },
    }
}

fn instruction_sets() -> Vec<Finding> {
    let sets = ["avx512", "avx2", "neon", "portable"];
    let has = |set: &&&str| Engine::open(&format!("cpu:{set}")).is_ok();
    let best = sets.iter().find(has);
    let relevant = if cfg!(target_arch = "x86_64") { &sets[..] } else { &sets[2..] };
    let lacking = relevant.iter().take_while(|set| !has(set));
    let lacking = lacking.map(|set| finding(false, set, "the processor lacks it"));
    best.map(|set| Finding::Uses(format!("{set} code"))).into_iter().chain(lacking).collect()
}

fn features(info: &DeviceInfo) -> Vec<Finding> {
    const IN_INTEGERS: &str = "this runtime has no exact form of it here, so integers do the work";
    const NOT_OFFERED: &str = "the device or its driver does not offer them, so plain messages do";
    let has = info.features;
    let mut all = vec![
        finding(has.f64, "f64", "it is not offered, so types that compute in it are refused"),
        finding(has.f16_conversions, "f16 conversion", IN_INTEGERS),
        finding(has.bf16_encoding, "bf16 conversion", IN_INTEGERS),
        finding(has.fp8_conversions, "fp8 conversion", IN_INTEGERS),
        finding(has.exact_division, "division", IN_INTEGERS),
        finding(
            has.subnormals,
            "subnormals",
            "it may flush them, so slower code takes over near them",
        ),
    ];
    if info.intel.is_some() || has.blocks {
        all.push(finding(has.blocks, "block messages", NOT_OFFERED));
        all.push(finding(has.surfaces, "2D block messages", NOT_OFFERED));
    }
    all.extend(info.declined.iter().cloned().map(Finding::Note));
    all
}
