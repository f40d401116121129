//! Loops mean the same before and after the passes, and the verifier holds them to their types.

use restride_ir::BinaryOp::{Add, Mul};
use restride_ir::Conversion::{Bitcast, Truncate};
use restride_ir::Type::{F32, I32};
use restride_ir::*;

const THREADS: usize = 6;

/// Each thread stores the word that `body` makes of the thread's index.
fn kernel(body: impl FnOnce(&mut Builder, Value) -> Value) -> Kernel {
    let mut b = Builder::new("loops", THREADS as u32, 1);
    let param = b.declare(Param::Buffers { count: 1, writable: true });
    let (zero, thread) = (b.int(I32, 0), b.builtin(Builtin::Thread));
    let (memory, offset) = (Memory::Global(b.buffer(param, zero)), b.binary_imm(Mul, thread, 4));
    let index = b.convert(Truncate, I32, thread);
    let mut store = SendMessage::new(SendOp::Store, memory, offset, 4);
    store.data.push(body(&mut b, index));
    b.send(store);
    b.finish()
}

/// What the threads store, which must not change on a target that has no feature at all.
fn results(kernel: Kernel) -> [u32; THREADS] {
    let (mut before, mut after) = ([0; 4 * THREADS], [0; 4 * THREADS]);
    let (args, bare) = ([InterpArg::Buffers(vec![0])], Features::default());
    interpret(&verify(kernel.clone()).unwrap(), 1, &args, &mut [&mut before]).unwrap();
    interpret_as(bare, &compile(kernel, bare).unwrap(), 1, &args, &mut [&mut after]).unwrap();
    assert_eq!(before, after);
    std::array::from_fn(|thread| u32::from_le_bytes(before.as_chunks().0[thread]))
}

#[test]
fn carried_values_move_at_once_and_each_thread_has_its_own_count() {
    let fibonacci = kernel(|b, thread| {
        let (count, initial) = (b.binary_imm(Add, thread, -1), [b.int(I32, 1), b.int(I32, 2)]);
        b.repeat(count, &initial, |b, _, pair| vec![pair[1], b.binary(Add, pair[0], pair[1])])[0]
    });
    assert_eq!(results(fibonacci), [1, 1, 2, 3, 5, 8]);
}

#[test]
fn an_inner_loop_counts_to_the_outer_ones_iteration() {
    let sums = kernel(|b, thread| {
        let zero = b.int(I32, 0);
        b.repeat(thread, &[zero], |b, outer, sum| {
            b.repeat(outer, sum, |b, inner, sum| vec![b.binary(Add, sum[0], inner)])
        })[0]
    });
    assert_eq!(results(sums), [0, 0, 0, 1, 4, 10]);
}

#[test]
fn arithmetic_in_a_loop_keeps_its_subnormals() {
    let halvings = kernel(|b, thread| {
        let (least_normal, half) = (b.int(I32, 1 << 23), b.float(F32, 0.5));
        b.repeat(thread, &[least_normal], |b, _, bits| {
            let number = b.convert(Bitcast, F32, bits[0]);
            let halved = b.binary(Mul, number, half);
            vec![b.convert(Bitcast, I32, halved)]
        })[0]
    });
    assert_eq!(results(halvings), [23, 22, 21, 20, 19, 18].map(|bit| 1 << bit));
}

#[test]
fn a_test_that_the_count_decides_is_dropped() {
    let bounded = kernel(|b, thread| {
        let count = b.int(I32, 4);
        b.repeat(count, &[thread], |b, iteration, value| {
            let is_inside = b.compare_imm(CompareOp::Lt, iteration, 4);
            let is_not_last = b.compare_imm(CompareOp::Lt, iteration, 3);
            let more = b.binary_imm(Add, value[0], 10);
            let more = b.select(is_inside, more, iteration);
            vec![b.select(is_not_last, more, value[0])]
        })[0]
    });
    let compiled = compile(bounded.clone(), Features::default()).unwrap();
    assert_eq!(compiled.insts().filter(|inst| matches!(inst.op, Op::Compare(..))).count(), 1);
    assert_eq!(results(bounded), [30, 31, 32, 33, 34, 35]);
}

#[test]
fn the_verifier_refuses_other_types_and_values_that_escape() {
    let kind = |kernel| verify(kernel).unwrap_err().kind();
    let yields_a_float =
        kernel(|b, thread| b.repeat(thread, &[thread], |b, _, _| vec![b.float(F32, 1.0)])[0]);
    assert_eq!(kind(yields_a_float), VerifyErrorKind::Block);

    let counts_in_floats = kernel(|b, thread| {
        let count = b.float(F32, 2.0);
        b.repeat(count, &[thread], |_, _, carried| carried.to_vec())[0]
    });
    assert_eq!(kind(counts_in_floats), VerifyErrorKind::Type);

    let stores_the_iteration = kernel(|b, thread| {
        let mut escaped = thread;
        b.repeat(thread, &[], |_, iteration, _| {
            escaped = iteration;
            Vec::new()
        });
        escaped
    });
    assert_eq!(kind(stores_the_iteration), VerifyErrorKind::Undefined);
}
