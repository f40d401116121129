//! What the fuzzers feed. A target may refuse its input, but must not panic, hang or run out of memory.

#![allow(missing_debug_implementations, reason = "not published")]

mod blobs;
mod descriptors;
mod files;
mod models;
mod text;

/// A parser, or the descriptors' arithmetic.
pub struct Target {
    /// What `cargo xtask fuzz` calls it.
    pub name: &'static str,
    /// Feeds it one input.
    pub run: fn(&[u8]) -> restride::Result<()>,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 8] = [
    text::TAGS,
    text::CASES,
    text::ATTRIBUTES,
    blobs::TARGET,
    descriptors::TARGET,
    files::TARGET,
    models::GGUF,
    models::SENTENCEPIECE,
];

#[cfg(test)]
mod tests {
    use restride_bench::Rng;

    use super::*;

    fn mutate(rng: &mut Rng, input: &mut Vec<u8>, other: &[u8]) {
        const NUMBERS: [&str; 5] = ["0", "-1", "4294967296", "9223372036854775807", "1e39"];
        let (start, from) = (rng.below(input.len() + 1), rng.below(other.len()));
        let end = input.len().min(start + rng.below(4));
        let (range, new) = match rng.below(4) {
            0 => (start..input.len().min(start + 1), vec![rng.bits() as u8]),
            1 => (start..end, rng.pick(&NUMBERS).into()),
            2 => (start..end, other[from..other.len().min(from + rng.below(12))].to_vec()),
            _ => (start..end, Vec::new()),
        };
        input.splice(range, new);
    }

    #[test]
    fn samples_are_accepted_and_their_mutants_do_no_harm() {
        for Target { name, run, samples } in TARGETS {
            let (samples, mut rng, mut refused) = (samples(), Rng::new(1), 0);
            samples.iter().for_each(|sample| run(sample).unwrap_or_else(|x| panic!("{name}: {x}")));
            for _ in 0..2000 {
                let (mut input, other) = (rng.pick(&samples), rng.pick(&samples));
                (0..=rng.below(3)).for_each(|_| mutate(&mut rng, &mut input, &other));
                let outcome = std::panic::catch_unwind(|| run(&input));
                let outcome =
                    outcome.unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii()));
                refused += usize::from(outcome.is_err());
            }
            assert!((1..2000).contains(&refused), "{name} refused {refused}");
        }
    }
}
