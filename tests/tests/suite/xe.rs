//! The implementations for Intel GPUs.

use restride::{Engine, Result};
use restride_bench::{Driver, Mode, Rng, Runner, Status};
use restride_tests::{engines, has_driver};

use crate::case;

/// Runs cases on each engine that has an implementation, and expects it to take them all.
fn expect_all(implementation: &str, driver: Driver, lines: &[String]) {
    for engine in
        engines().iter().filter(|engine| engine.implementations().contains(&implementation))
    {
        let mut runner = Runner::new(engine).unwrap();
        for line in lines.iter().take(if has_driver(engine) { 12 } else { usize::MAX }) {
            let outcome = runner
                .run(&case(driver, &format!("--impl={implementation} {line}")), Mode::Correctness);
            assert_eq!(outcome.status, Status::Passed, "{engine:?} {line}: {:?}", outcome.reason);
        }
    }
}

#[test]
fn transposes_in_2d_messages_match_the_reference() {
    let mut rng = Rng::new(2);
    let lines = (0..80).map(|_| {
        let [from, to] = [(); 2].map(|()| rng.pick(&["f32", "bf16", "f16", "s32", "u16"]));
        let [rows, columns] = [(); 2].map(|()| 32 + 2 * rng.below(90));
        let [src_pitch, dst_pitch] = [columns, rows].map(|width| width.next_multiple_of(32));
        let attributes = rng.pick(&[
            "scales=",
            "scales=src:per_dim_1+dst:per_dim_2",
            "post-ops=sum:0.5+relu",
            "zero-points=dst:common:3",
        ]);
        let strides =
            format!("{}x{src_pitch}x1:{}x1x{dst_pitch}", rows * src_pitch, columns * dst_pitch);
        format!(
            "--sdt={from} --ddt={to} --attr-{attributes} --strides={strides} {}x{rows}x{columns}",
            1 + rng.below(3)
        )
    });
    expect_all("xe:2d", Driver::Reorder, &lines.collect::<Vec<_>>());
}

#[test]
fn xe_any_matches_the_reference() {
    let mut rng = Rng::new(3);
    let lines = (0..60).map(|_| {
        let (tag, step, rest) = rng.pick(&[
            ("aBx16b", 16, "x9x5"),
            ("aBx32b", 32, "x7"),
            ("ABx4a8b", 3, "x11"),
            ("axb", 32, ""),
        ]);
        let shapes: Vec<String> = (0..rng.pick(&[1, 2, 3, 16]))
            .map(|_| format!("6x{}{rest}", step * (1 + rng.below(3))))
            .collect();
        let (to, scales) = (rng.pick(&["f32", "bf16", "s8"]), rng.pick(&["", "msrc0:common:0.5"]));
        format!(
            "--sdt=bf16 --ddt={to} --stag={tag} --dtag={tag} --attr-scales={scales} {}",
            shapes.join(":")
        )
    });
    expect_all("xe:any", Driver::Concat, &lines.collect::<Vec<_>>());
}

#[test]
fn a_device_whose_2d_messages_fail_does_without() -> Result<()> {
    let honest = engines()
        .into_iter()
        .filter_map(|engine| engine.runtime().cloned())
        .filter(|runtime| !runtime.info().features.surfaces);
    for runtime in honest
        .filter(|runtime| restride_ocl::handles(runtime).is_ok() && runtime.info().features.blocks)
    {
        let mut claims = runtime.info().clone();
        claims.features.surfaces = true;
        let engine = Engine::from_runtime(restride_ocl::open_with(
            0,
            Default::default(),
            Some(&claims.cache_blob()),
        )?);
        let transpose = case(Driver::Reorder, "--dtag=ba 64x96");
        assert_eq!(
            transpose.create(&engine)?.explain().refusals()[0].needs(),
            "2D messages that give a known answer"
        );
        assert_eq!(Runner::new(&engine)?.run(&transpose, Mode::Correctness).status, Status::Passed);
    }
    let trusted = case(Driver::Reorder, "--dtag=ba 64x96").create(&Engine::open("interp:bmg")?)?;
    assert_eq!(trusted.explain().implementation(), "xe:2d");
    Ok(())
}
