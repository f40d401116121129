//! Tries 2D messages on a device once, since no test can run them without the hardware.

use std::sync::Arc;

use restride_common::{Attributes, DataType, MemoryDesc, Result};
use restride_gpu::{Gpu, Options};
use restride_plan::Plan;
use restride_xpu::Engine;

use super::{NAME, Transpose};

/// Two planes that end inside a rectangle both ways, so that the hardware has to clip.
const DIMS: [usize; 3] = [2, 150, 70];
const SRC_STRIDES: [usize; 3] = [150 * 96, 96, 1];
const DST_STRIDES: [usize; 3] = [72 * 160, 1, 160];
const UNTOUCHED: u8 = 0xff;

/// Whether the device transposes both widths of element right. If not, it warns.
pub(crate) fn passes(engine: &Engine) -> bool {
    let gpu = Gpu::with_extensions(engine.clone(), &[Arc::new(Transpose { trusted: true.into() })]);
    let reason =
        [DataType::U32, DataType::U16].into_iter().find_map(|ty| match transposes(&gpu, ty) {
            Ok(right) => (!right).then(|| format!("they transposed {ty} wrongly")),
            Err(error) => Some(error.to_string()),
        });
    reason
        .inspect(|reason| {
            tracing::warn!("{} does without 2D block messages: {reason}", engine.info().name)
        })
        .is_none()
}

fn transposes(gpu: &Gpu, ty: DataType) -> Result<bool> {
    let (engine, size) = (gpu.engine(), ty.bits() as usize / 8);
    let distinct =
        |at: usize| (at as u32).wrapping_mul(0x9e37_79b1).to_le_bytes().into_iter().take(size);
    let src: Vec<u8> = (0..DIMS[0] * SRC_STRIDES[0]).flat_map(distinct).collect();
    let mut actual = vec![UNTOUCHED; DIMS[0] * DST_STRIDES[0] * size];
    let mut expected = actual.clone();
    for number in 0..DIMS.iter().product() {
        let index = [number / DIMS[2] / DIMS[1], number / DIMS[2] % DIMS[1], number % DIMS[2]];
        let [from, to] = [SRC_STRIDES, DST_STRIDES]
            .map(|strides| size * (0..3).map(|dim| index[dim] * strides[dim]).sum::<usize>());
        expected[to..][..size].copy_from_slice(&src[from..][..size]);
    }

    let desc = |strides: [usize; 3]| {
        MemoryDesc::with_strides(&DIMS, ty, &strides.map(|stride| stride as isize), 0)
    };
    let plan = Plan::reorder(&desc(SRC_STRIDES)?, &desc(DST_STRIDES)?, &Attributes::default())?;
    let primitive = gpu.create(plan.into(), Options::only(NAME))?;
    let (stream, buffers) = (engine.stream()?, [engine.upload(&src)?, engine.upload(&actual)?]);
    primitive.bind(&buffers, &[])?.run(&stream)?;
    stream.read(&buffers[1], 0, &mut actual)?;
    Ok(actual == expected)
}
