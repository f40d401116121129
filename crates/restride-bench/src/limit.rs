//! The limit that a case is measured against: the fastest plain copy that moves as many bytes.

use restride::{DataType, MemoryDesc, Reorder, Result, Stream};

use crate::data::{Contents, Purpose, Rng};
use crate::timing::time;

/// From this many bytes on, memory and not the cost of a call decides how long a case takes.
const LARGE_BYTES: usize = 64 << 20;
/// A large case should not be faster than a plain copy by more than this factor.
pub(crate) const MOST_PLAUSIBLE_FRACTION: f64 = 1.1;

/// Whether a case was so much faster than its copy that the copy may have been timed badly.
pub(crate) fn is_above_limit(bytes: usize, fraction: f64) -> bool {
    bytes >= LARGE_BYTES && fraction > MOST_PLAUSIBLE_FRACTION
}

/// The microseconds of the copy for a case that moved `bytes` in `case_us`.
pub(crate) fn limit_us(stream: &Stream, bytes: usize, case_us: f64) -> Result<f64> {
    // A copy moves each byte twice, since it reads and writes it.
    confirmed(bytes, case_us, || fastest_copy_us(stream, bytes / 2))
}

/// Times the copy, and once more if the case beat it, since other work may have disturbed it.
fn confirmed(bytes: usize, case_us: f64, mut copy_us: impl FnMut() -> Result<f64>) -> Result<f64> {
    let first_us = copy_us()?;
    if is_above_limit(bytes, first_us / case_us) {
        return Ok(first_us.min(copy_us()?));
    }
    Ok(first_us)
}

/// On a device, the faster of the driver's copy and a kernel with 16-byte accesses. On the CPU,
/// the faster of `memcpy` and a streaming copy.
fn fastest_copy_us(stream: &Stream, bytes: usize) -> Result<f64> {
    let engine = stream.engine();
    let contents =
        Contents::random(&mut Rng::new(0), DataType::U8, Purpose::Tensor { odd: false }, bytes);
    let src = contents.upload(stream)?;
    let mut dst = engine.alloc_bytes(bytes)?;
    let plain_us = time(stream, || stream.copy((&src, 0), (&mut dst, 0), bytes))?;
    if engine.runtime().is_none() {
        drop((src, dst));
        return Ok(streaming_copy_us(stream, bytes)?.into_iter().fold(plain_us, f64::min));
    }
    let flat = MemoryDesc::row_major(&[bytes], DataType::U8)?;
    let kernel = Reorder::builder(&flat, &flat).build(engine)?.bind(&src, &mut dst).prepare()?;
    Ok(plain_us.min(time(stream, || kernel.run(stream))?))
}

/// The microseconds of each streaming copy that could be faster than `memcpy`.
#[cfg(target_arch = "x86_64")]
fn streaming_copy_us(stream: &Stream, bytes: usize) -> Result<Vec<f64>> {
    use crate::streaming::{Order, StreamingCopy};

    // Fewer bytes stay in the caches, where a store that goes around them can only lose.
    const LEAST_STREAMED_BYTES: usize = 1 << 20;
    if bytes < LEAST_STREAMED_BYTES {
        return Ok(Vec::new());
    }
    let mut copy = StreamingCopy::new(bytes)?;
    let time_order = |order| {
        time(stream, || {
            copy.run(order);
            Ok(())
        })
    };
    [Order::Sequential, Order::Interleaved].into_iter().map(time_order).collect()
}

/// The engine has no streaming stores on other processors either.
#[cfg(not(target_arch = "x86_64"))]
fn streaming_copy_us(_: &Stream, _: usize) -> Result<Vec<f64>> {
    Ok(Vec::new())
}

#[test]
fn only_a_large_case_that_beats_its_copy_has_it_timed_again() {
    let limit_of = |bytes, copy_times: [f64; 2]| {
        let mut copy_times = copy_times.into_iter();
        confirmed(bytes, 100.0, || Ok(copy_times.next().unwrap())).unwrap()
    };
    assert_eq!(limit_of(LARGE_BYTES, [150.0, 90.0]), 90.0);
    assert_eq!(limit_of(LARGE_BYTES, [150.0, 170.0]), 150.0);
    assert_eq!(limit_of(LARGE_BYTES, [109.0, 90.0]), 109.0);
    assert_eq!(limit_of(LARGE_BYTES - 1, [150.0, 90.0]), 150.0);
}
