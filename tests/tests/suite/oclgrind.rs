//! The generated OpenCL C under Oclgrind, which reports on standard error and still exits with 0.

use restride::Engine;
use restride_bench::random_serving;
use restride_ir::symbolic::{Bits, Context, Element, Mask, Place, SendPlan};
use restride_ir::{Builder, Param, Type, compile};
use restride_tests::{conformance, conformance_of, runtime};
use restride_xpu::Arg;

/// Runs `body` in a process whose only platform is Oclgrind, and gives Oclgrind's reports.
fn reports(body: impl FnOnce()) -> Option<String> {
    let variables = [
        ("OCL_ICD_VENDORS", &*runtime("RESTRIDE_OCLGRIND_VENDORS")?),
        ("OCLGRIND_DATA_RACES", "1"),
        ("OCLGRIND_UNIFORM_WRITES", "1"),
        // Oclgrind cannot run all that its optimizer makes, such as 24-bit integers.
        ("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable"),
    ];
    crate::in_child(&variables, || {
        assert!(Engine::open("opencl").unwrap().device().driver().starts_with("Oclgrind"));
        body();
    })
    .map(|output| output.split("\nrunning 1 test").next().unwrap_or_default().to_owned())
}

#[test]
fn random_problems_raise_no_report() {
    let body = || {
        let accepted = conformance(&Engine::open("opencl").unwrap(), 500..536, 1500)
            .unwrap_or_else(|failures| panic!("{failures}"));
        assert_eq!(accepted.len(), 5, "{accepted:?}");
    };
    if let Some(reports) = reports(body) {
        assert_eq!(reports, "");
    }
}

#[test]
fn random_problems_with_indices_raise_no_report() {
    // Two equal indices race by definition.
    let without_repeats = |seed| {
        let mut problem = random_serving(seed, 600);
        problem.indices.has_repeats = false;
        problem
    };
    let body = || {
        conformance_of(&Engine::open("opencl").unwrap(), 100..114, without_repeats)
            .unwrap_or_else(|failures| panic!("{failures}"));
    };
    if let Some(reports) = reports(body) {
        assert_eq!(reports, "");
    }
}

#[test]
fn planted_faults_are_reported() {
    let body = || {
        let engine = restride_ocl::open(0).unwrap();
        let mut cx = Context::new(Builder::new("planted", 2, 1));
        let place = Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable: true }));
        let one = [vec![Bits::Field(cx.builder.int(Type::I32, 1), 0)]];
        // Both threads write word 0, and the second also writes past the end.
        for offset in [0.into(), cx.thread() + 1] {
            SendPlan::new(&cx, 32, &[Element::at(offset, Mask::always())])
                .store(&mut cx, place, &one)
                .unwrap();
        }
        let kernel =
            engine.kernel(&compile(cx.builder.finish(), engine.info().features).unwrap()).unwrap();
        // SAFETY: the device is a simulator, which reports a faulty access and does not make it.
        let launch = unsafe { kernel.bind(1, vec![Arg::Buffers(vec![engine.alloc(8).unwrap()])]) };
        engine.stream().unwrap().launch(&launch.unwrap()).unwrap();
    };
    if let Some(reports) = reports(body) {
        assert!(reports.contains("Invalid write") && reports.contains("data race"), "{reports}");
    }
}
