//! Coordinates that each point looks up, in the kernels of every engine.

use std::sync::Arc;

use restride::DataType::{F32, S32, S64, U8};
use restride::Result;
use restride_bench::Rng;
use restride_gpu::{Gpu, Options};
use restride_plan::Plan;
use restride_tests::{engines, numbers, unless_declined};

use crate::desc;

#[test]
fn rows_are_gathered_through_blocks_and_bad_indices_are_skipped() -> Result<()> {
    let (rows, picks, width) = (21, 50, 37);
    let mut rng = Rng::new(7);
    let indices = Vec::from_iter((0..picks).map(|_| rng.below(rows + 4) as i32 - 2));
    let src = desc(&[rows, width], U8, "Ab8a");
    let bytes = Vec::from_iter((0..src.size_in_bytes()).map(|_| rng.bits() as u8));
    for (index_type, tag) in [(S32, "ab"), (S64, "ba")] {
        let dst = desc(&[picks, width], F32, tag);
        let plan = Arc::new(Plan::gather(&src, &dst, 0, &desc(&[picks], index_type, "a"))?);
        let mut expected = vec![-1.0; picks * width];
        for (pick, column) in
            (0..picks).flat_map(|pick| (0..width).map(move |column| (pick, column)))
        {
            if let Some(from) = usize::try_from(indices[pick])
                .ok()
                .and_then(|row| src.offset_of(&[row, column]).filter(|_| row < rows))
            {
                expected[dst.offset_of(&[pick, column]).unwrap()] = f32::from(bytes[from]);
            }
        }
        for runtime in engines().iter().filter_map(|engine| engine.runtime()) {
            let (gpu, stream) = (Gpu::new(runtime.clone()), runtime.stream()?);
            for name in gpu.implementations() {
                let created = unless_declined(gpu.create(Arc::clone(&plan), Options::only(name)))?;
                let Some(primitive) = created else {
                    assert_ne!(name, "ref:any");
                    continue;
                };
                let mut result = numbers(F32, vec![-1.0; picks * width]);
                let [src, dst, index] = [&bytes, &result, &numbers(index_type, indices.clone())]
                    .map(|own| runtime.upload(own).unwrap());
                primitive.bind(&[src, dst.clone(), index], &[])?.run(&stream)?;
                stream.read(&dst, 0, &mut result)?;
                assert!(
                    result == numbers(F32, expected.clone()),
                    "{name} on {}",
                    runtime.info().name
                );
            }
        }
    }
    Ok(())
}
