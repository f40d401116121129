//! Wall-clock time of back-to-back runs.

use std::time::{Duration, Instant};

use restride::{Result, Stream};

const BATCHES: usize = 5;
const RUNS_ON_A_GPU: usize = 20;
/// A GPU may lower its clocks while a case is being prepared, and needs this long to raise them again.
const GPU_WARM_UP: Duration = Duration::from_millis(50);
/// Elsewhere a batch has as many runs as take about this many seconds.
const BATCH_SECONDS: f64 = 0.02;

/// The microseconds of one run: after a warm-up, the median over five batches.
pub(crate) fn time(stream: &Stream, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut batch = |runs: usize| {
        let start = Instant::now();
        (0..runs).try_for_each(|_| run())?;
        stream.wait().map(|()| start.elapsed().as_secs_f64() / runs as f64)
    };
    let first = batch(1)?;
    let is_gpu = stream.engine().device().is_gpu();
    let runs =
        if is_gpu { RUNS_ON_A_GPU } else { ((BATCH_SECONDS / first) as usize).clamp(1, 1000) };
    let warming = Instant::now();
    batch(runs)?;
    while is_gpu && warming.elapsed() < GPU_WARM_UP {
        batch(runs)?;
    }
    let mut seconds = (0..BATCHES).map(|_| batch(runs)).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[BATCHES / 2] * 1e6)
}
