//! Tests that go from a case's words to an engine.
//!
//! These tests are outside the library, because cargo compiles a second time all the code that a
//! test inside it reaches.

use restride::Engine;
use restride_bench::{Driver, Mode, Runner, Status, parse, realistic_case};

#[test]
fn every_realistic_case_is_valid_and_large() {
    for seed in 0..300 {
        let (driver, line) = realistic_case(seed);
        let words: Vec<&str> = line.split(' ').collect();
        let problem = parse(driver, &words).unwrap()[0].problem().unwrap();
        problem.create(&Engine::cpu(), None).unwrap();
        assert!((256 << 20..8 << 30).contains(&problem.bytes().unwrap()), "{line}");
    }
}

#[test]
fn a_case_whose_parameters_do_not_fit_is_skipped() {
    let engine = Engine::open("interp").unwrap();
    let largest = engine.device().max_buffer_bytes().unwrap();
    let chain = format!("--attr-post-ops={}", ["add:f64:per_tensor"; 32].join("+"));
    // With the second size, the bytes of all buffers together pass 2^64.
    for size in [largest / 8 + 1, 1 << 56] {
        let words = ["--sdt=u4", "--ddt=u4", &chain, &size.to_string()];
        let case = &parse(Driver::Reorder, &words).unwrap()[0];
        let outcome = Runner::new(&engine).unwrap().run(case, Mode::Correctness);
        assert_eq!(outcome.status, Status::Skipped);
        assert!(outcome.reason.unwrap().starts_with(&format!("it needs {} bytes", 8 * size)));
    }
}
