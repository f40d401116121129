//! Each kernel in the manual's page on serving, as one launch, against a plain transcription of its rule.

mod caches;
mod moves;
mod quantizes;

use restride::{Binding, Buffer, DataType, Engine, MemoryDesc, Result, Stream};
use restride_bench::{Rng, decode, encode};
use restride_tests::{engines, numbers, takes_heavy, unpack};

/// An engine with a stream, and short ways to bring numbers there and back.
struct Bench {
    engine: Engine,
    stream: Stream,
}

/// Runs a test on each engine that [takes](takes_heavy) the case with this number.
fn on_each_engine(case: usize, test: impl Fn(&Bench) -> Result<()>) -> Result<()> {
    let mut taking = engines().into_iter().filter(|engine| takes_heavy(engine, case));
    taking.try_for_each(|engine| test(&Bench { stream: engine.stream()?, engine }))
}

impl Bench {
    fn upload(&self, ty: DataType, values: &[impl Copy + Into<f64>]) -> Result<Buffer> {
        self.stream.upload_slice(&numbers(ty, values.iter().copied()))
    }

    fn zeros(&self, bytes: usize) -> Result<Buffer> {
        self.engine.alloc_bytes(bytes)
    }

    /// Runs a binding, which on a device must take this many launches.
    fn run_in(&self, launches: usize, binding: Binding<'_>) -> Result<()> {
        let bound = binding.prepare()?;
        // The smallest device takes too few buffers for the larger batches.
        let has_room = self.engine.runtime().is_some_and(|own| own.info().max_buffer_args >= 32);
        assert!(!has_room || bound.explain().launches().len() == launches, "{}", bound.explain());
        bound.run(&self.stream)
    }

    fn run(&self, binding: Binding<'_>) -> Result<()> {
        self.run_in(1, binding)
    }

    /// A whole buffer as numbers of one type.
    fn read(&self, ty: DataType, buffer: &Buffer) -> Result<Vec<f32>> {
        let codes = unpack(ty, &self.stream.read::<u8>(&buffer.untyped())?);
        Ok(codes.into_iter().map(|code| decode(ty, code) as f32).collect())
    }

    /// Asserts that a buffer holds these numbers at these offsets, and zeros at all others.
    fn assert_holds(
        &self,
        ty: DataType,
        buffer: &Buffer,
        written: impl IntoIterator<Item = (usize, f32)>,
    ) -> Result<()> {
        let found = self.read(ty, buffer)?;
        let mut expected = vec![0.0; found.len()];
        written.into_iter().for_each(|(offset, value)| expected[offset] = value);
        let wrong = (0..found.len()).find(|&at| found[at] != expected[at]);
        assert_eq!(wrong.map(|at| (at, found[at], expected[at])), None, "{:?}", self.engine);
        Ok(())
    }
}

/// Numbers that bf16 holds. Each 16 have a size of their own, and both signs.
fn activations(count: usize) -> Vec<f32> {
    let mut rng = Rng::new(count as u64);
    let sizes = Vec::from_iter((0..count.div_ceil(16)).map(|_| rng.pick(&[0.3, 1.0, 7.0, 40.0])));
    let one = |at: usize| sizes[at / 16] * (1 + rng.below(1000)) as f32 / [1000.0, -1300.0][at % 2];
    (0..count).map(one).map(|x| rounded(DataType::Bf16, x)).collect()
}

/// The nearest number of a type, with saturation.
fn rounded(ty: DataType, x: f32) -> f32 {
    decode(ty, encode(ty, x.into(), false, true)) as f32
}

fn amax(group: &[f32]) -> f32 {
    group.iter().fold(0.0, |most, x| x.abs().max(most))
}

/// The next power of two at or above a positive number.
fn raised(x: f32) -> f32 {
    f64::from(x).log2().ceil().exp2() as f32
}

fn strided(dims: &[usize], ty: DataType, strides: &[isize], offset: usize) -> MemoryDesc {
    MemoryDesc::with_strides(dims, ty, strides, offset).unwrap()
}

/// Each index of a tensor with these dims, in row-major order.
fn each<const N: usize>(dims: [usize; N]) -> impl Iterator<Item = [usize; N]> + Clone {
    (0..dims.iter().product()).map(move |mut rest: usize| {
        let mut index = dims;
        for at in index.iter_mut().rev() {
            (*at, rest) = (rest % *at, rest / *at);
        }
        index
    })
}
