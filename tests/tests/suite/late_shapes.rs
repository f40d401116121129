//! Quantizes whose row count is given at execution.

use restride::DataType::{F32, S8};
use restride::{Engine, ErrorKind, Quantize, Result, Scale};
use restride_tests::engines;

use crate::desc;

const WIDTH: usize = 512;

/// Row `r` has the largest magnitude `127 * (r + 1)`, so its scale is `r + 1`.
fn rows(count: usize) -> Vec<f32> {
    Vec::from_iter((0..count * WIDTH).map(|at| (at % WIDTH % 128 * (at / WIDTH + 1)) as f32))
}

fn per_row(engine: &Engine) -> Result<Quantize> {
    let [src, dst] = [F32, S8].map(|ty| desc(&[1, WIDTH], ty, "ab"));
    Quantize::builder(&src, &dst, Scale::per_dim(0)).limit(127.0).build(engine)
}

#[test]
fn the_scales_follow_the_row_count_in_any_layout() -> Result<()> {
    for engine in engines() {
        let (quantize, stream) = (per_row(&engine)?, engine.stream()?);
        let (values, codes) = (stream.upload_slice(&rows(40))?, engine.alloc_bytes(40 * WIDTH)?);
        for count in [7, 40] {
            let [src, dst] = [F32, S8].map(|ty| desc(&[count, WIDTH], ty, "ab"));
            // The scales go to the second column of a table that has room for more rows.
            let (table, column) = (
                stream.upload_slice(&[0f32; 100])?,
                desc(&[50, 2], F32, "ab").window(&[count, 1], &[0, 1])?,
            );
            quantize
                .bind(values.view(&src), codes.view_mut(&dst), table.view_mut(&column))
                .run(&stream)?;
            let scale =
                |at: usize| if at % 2 == 1 && at / 2 < count { (at / 2 + 1) as f32 } else { 0.0 };
            assert_eq!(
                stream.read::<f32>(&table)?,
                Vec::from_iter((0..100).map(scale)),
                "{engine:?}"
            );
            let found = stream.read::<i8>(&codes)?;
            assert!((0..count * WIDTH).all(|at| found[at] == (at % 128) as i8), "{engine:?}");

            let too_few = desc(&[count - 1, 1], F32, "ab");
            let refused =
                quantize.bind(values.view(&src), codes.view_mut(&dst), table.view_mut(&too_few));
            assert_eq!(refused.run(&stream).unwrap_err().kind(), ErrorKind::DimsMismatch);
        }
    }
    Ok(())
}

#[test]
fn any_row_count_is_one_launch_of_one_kernel() -> Result<()> {
    let engine = Engine::open("interp:h100")?;
    let (quantize, stream) = (per_row(&engine)?, engine.stream()?);
    let (values, codes) = (stream.upload_slice(&rows(300))?, engine.alloc_bytes(300 * WIDTH)?);
    let compiled = engine.compilations();
    for count in [33, 100, 257, 300] {
        let [src, dst] = [F32, S8].map(|ty| desc(&[count, WIDTH], ty, "ab"));
        let mut scales = engine.alloc_bytes(4 * count)?;
        let bound =
            quantize.bind(values.view(&src), codes.view_mut(&dst), &mut scales).prepare()?;
        assert_eq!(bound.explain().launches().len(), 1, "{}", bound.explain());
    }
    assert_eq!(engine.compilations(), compiled + 1);
    Ok(())
}
