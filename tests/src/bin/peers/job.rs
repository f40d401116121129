//! A case's buffers for the peers, and the output that they must give.

use std::time::Instant;

use anyhow::{Result, bail};
use memmap2::MmapMut;
use rayon::prelude::*;
use restride::{Attributes, Engine, MemoryDesc, Operation};
use restride_bench::{Parameter, Rng, Scenario, decode};
use restride_tests::{numbers, unpack};

/// How many elements a tensor has before they repeat. It is twice a prime, so that they fill whole
/// bytes and no stride is likely to match it.
const PERIOD: usize = 2 * 30_011;
/// How many bytes of an output one thread compares at a time.
const CHUNK: usize = 1 << 16;

/// Calls a peer's work once or many times, and gives the microseconds of one call.
pub(crate) type Timer = fn(&mut dyn FnMut()) -> f64;

/// The buffers that a peer works on.
pub(crate) struct Job {
    pub(crate) problem: Scenario,
    pub(crate) srcs: Vec<MmapMut>,
    pub(crate) dst: MmapMut,
    pub(crate) parameters: Vec<(Parameter, Vec<u8>)>,
    /// restride's output, whose code the runner has just compared with the reference.
    expected: MmapMut,
}

impl Job {
    /// None unless the problem is a reorder or a concat of whole tensors, as the peers need.
    pub(crate) fn new(engine: &Engine, problem: Scenario) -> Result<Option<Self>> {
        let is_whole = |desc: &MemoryDesc| {
            MemoryDesc::with_tag(desc.dims(), desc.data_type(), &desc.nearest_tag())
                .is_ok_and(|whole| whole == *desc && !whole.is_empty())
        };
        let has_lookups =
            problem.src_index.is_some() || problem.dst_index.is_some() || problem.count.is_some();
        if !matches!(problem.operation, Operation::Reorder(_) | Operation::Concat { .. })
            || has_lookups
            || !problem.srcs.iter().chain(&problem.dsts).all(is_whole)
        {
            return Ok(None);
        }
        let srcs = (1..).zip(&problem.srcs).map(|(seed, desc)| source(engine, desc, seed));
        let srcs = srcs.collect::<Result<Vec<_>>>()?;
        // Powers of two keep the arithmetic exact, and are valid as zero points too.
        let parameters = Vec::from_iter(problem.parameters()?.into_iter().map(|parameter| {
            let values = [1, 2, 4].into_iter().cycle().take(parameter.desc.element_count());
            let bytes = numbers(parameter.desc.data_type(), values);
            (parameter, bytes)
        }));

        let mut expected = pages(&problem.dsts[0])?;
        fill(&mut expected, &problem.dsts[0], 0);
        let inputs = srcs.iter().map(|src| &src[..]);
        let mut binding = problem.create(engine, None)?.bind(inputs, [&mut expected[..]]);
        for (parameter, bytes) in &parameters {
            binding = binding.input(parameter.role, bytes);
        }
        binding.run_and_wait()?;
        let dst = pages(&problem.dsts[0])?;
        Ok(Some(Self { problem, srcs, dst, parameters, expected }))
    }

    /// The microseconds of a peer, or None if it cannot express the problem. A wrong output is an
    /// error.
    pub(crate) fn measure(
        &mut self,
        peer: impl Fn(&mut Self, Timer) -> Result<Option<f64>>,
    ) -> Result<Option<f64>> {
        fill(&mut self.dst, &self.problem.dsts[0], 0);
        let Some(time_us) = peer(self, median_time)? else { return Ok(None) };
        if self.problem.accumulates() {
            // The timed runs added up, and the expected output is that of one.
            fill(&mut self.dst, &self.problem.dsts[0], 0);
            peer(self, |run| batch(run, 1))?;
        }
        self.check_output()?;
        Ok(Some(time_us))
    }

    fn check_output(&self) -> Result<()> {
        let data_type = self.problem.dsts[0].data_type();
        // A peer may divide by the destination's scale, where restride multiplies by its reciprocal.
        let may_be_one_step_off =
            matches!(&self.problem.operation, Operation::Reorder(own) if own.dst_scale.is_some());
        let agree = |actual: u64, expected: u64| {
            let mask = u64::MAX >> (64 - data_type.bits());
            let is_next = [1, mask].contains(&(actual.wrapping_sub(expected) & mask));
            actual == expected
                || decode(data_type, actual) == decode(data_type, expected)
                || (may_be_one_step_off && is_next)
        };
        let chunks = self.dst.par_chunks(CHUNK).zip(self.expected.par_chunks(CHUNK));
        let wrong = chunks.filter(|(actual, expected)| actual != expected).find_map_first(
            |(actual, expected)| {
                let codes = unpack(data_type, actual).into_iter();
                codes.zip(unpack(data_type, expected)).find(|&(own, right)| !agree(own, right))
            },
        );
        if let Some((actual, expected)) = wrong {
            let [actual, expected] = [actual, expected].map(|code| decode(data_type, code));
            bail!("its output has {actual} where restride's has {expected}");
        }
        Ok(())
    }
}

fn batch(run: &mut dyn FnMut(), runs: usize) -> f64 {
    let start = Instant::now();
    (0..runs).for_each(|_| run());
    start.elapsed().as_secs_f64() * 1e6 / runs as f64
}

/// As the engines are timed, but a run of over a tenth of a second is repeated only once.
fn median_time(run: &mut dyn FnMut()) -> f64 {
    let first = batch(run, 1);
    let runs = ((2e4 / first) as usize).clamp(1, 1000);
    let warm = batch(run, runs);
    if warm > 1e5 {
        return warm.min(first);
    }
    let mut times = [(); 5].map(|()| batch(run, runs));
    times.sort_by(f64::total_cmp);
    times[2]
}

fn pages(desc: &MemoryDesc) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(desc.size_in_bytes())?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

/// Fills a tensor with quarters from -6 to 6, which keep the documented differences in rounding out.
fn fill(bytes: &mut [u8], desc: &MemoryDesc, seed: u64) {
    let mut rng = Rng::new(seed);
    let pattern = numbers(desc.data_type(), (0..PERIOD).map(|_| rng.below(49) as f64 / 4.0 - 6.0));
    bytes.par_chunks_mut(pattern.len()).for_each(|own| own.copy_from_slice(&pattern[..own.len()]));
}

/// A source with zeros in its padding, as oneDNN requires.
fn source(engine: &Engine, desc: &MemoryDesc, seed: u64) -> Result<MmapMut> {
    let mut filled = pages(desc)?;
    fill(&mut filled, desc, seed);
    if desc.padded_dims() == desc.dims() {
        return Ok(filled);
    }
    let mut padded = pages(desc)?;
    let copy = Scenario::reorder(desc.clone(), desc.clone(), Attributes::default());
    let (srcs, dsts) = ([&filled[..]], [&mut padded[..]]);
    copy.create(engine, None)?.bind(srcs, dsts).run_and_wait()?;
    Ok(padded)
}

#[test]
fn a_peer_whose_output_is_wrong_gets_no_time() -> Result<()> {
    let desc = |tag| MemoryDesc::new(&[3, 50], restride::DataType::F32, tag);
    let transpose = Scenario::reorder(desc("ab")?, desc("ba")?, Attributes::default());
    let mut job = Job::new(&Engine::cpu(), transpose)?.unwrap();
    let transposes = |job: &mut Job, _| {
        for (at, element) in job.srcs[0].chunks(4).enumerate() {
            job.dst[4 * (at % 50 * 3 + at / 50)..][..4].copy_from_slice(element);
        }
        Ok(Some(1.0))
    };
    assert_eq!(job.measure(transposes)?, Some(1.0));
    let only_copies = |job: &mut Job, _| {
        job.dst.copy_from_slice(&job.srcs[0]);
        Ok(Some(1.0))
    };
    assert!(job.measure(only_copies).is_err());
    let does_nothing = |_: &mut Job, _| Ok(Some(1.0));
    assert!(job.measure(does_nothing).is_err());
    Ok(())
}
