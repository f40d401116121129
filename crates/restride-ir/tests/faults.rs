//! Each planted fault stops the interpreter, and its sound twin does not.

use restride_ir::BinaryOp::{Add, Div, Mul, Shl, Xor};
use restride_ir::*;

/// A kernel of 4 threads with a writable buffer, a read-only one and a local array, of 16 bytes each.
struct Rig {
    b: Builder,
    thread: Value,
    /// The thread's own word.
    own: Value,
    output: Memory,
    input: Memory,
    local: Memory,
}

impl Rig {
    fn new() -> Self {
        let mut b = Builder::new("planted", 4, 2);
        let zero = b.int(Type::I32, 0);
        let [output, input] = [true, false].map(|writable| {
            let param = b.declare(Param::Buffers { count: 1, writable });
            Memory::Global(b.buffer(param, zero))
        });
        let (thread, local) = (b.builtin(Builtin::Thread), Memory::Local(b.local(16)));
        Self { own: b.binary_imm(Mul, thread, 4), b, thread, output, input, local }
    }

    fn send(&mut self, op: SendOp, memory: Memory, offset: Value, displacement: i64) {
        let mut send = SendMessage::new(op, memory, offset, 4);
        send.displacement = displacement;
        let writes = matches!(op, SendOp::Store | SendOp::AtomicAdd);
        send.data.extend(writes.then(|| self.b.int(Type::I32, 7)));
        self.b.send(send);
    }

    /// Runs it, with the input in buffer 1 or, aliased, in buffer 0.
    fn run(self, groups: u64, input: usize) -> Option<FaultKind> {
        let args = [InterpArg::Buffers(vec![0]), InterpArg::Buffers(vec![input])];
        let kernel = verify(self.b.finish()).unwrap();
        interpret(&kernel, groups, &args, &mut [&mut [0; 16], &mut [0; 16]])
            .err()
            .map(|fault| fault.kind())
    }
}

fn outcome(build: impl FnOnce(&mut Rig)) -> Option<FaultKind> {
    let mut rig = Rig::new();
    build(&mut rig);
    rig.run(1, 1)
}

#[test]
fn accesses_stay_inside_and_aligned() {
    for op in [SendOp::Load, SendOp::Store] {
        let moved = |by| outcome(|rig| rig.send(op, rig.output, rig.own, by));
        assert_eq!(moved(0), None);
        assert_eq!(moved(4), Some(FaultKind::OutOfBounds));
        assert_eq!(moved(-4), Some(FaultKind::OutOfBounds));
        assert_eq!(moved(2), Some(FaultKind::Misaligned));
    }
    assert_eq!(
        outcome(|rig| rig.send(SendOp::Store, rig.local, rig.own, 4)),
        Some(FaultKind::OutOfBounds)
    );
    assert_eq!(
        outcome(|rig| rig.send(SendOp::Store, rig.input, rig.own, 0)),
        Some(FaultKind::ReadOnly)
    );
}

#[test]
fn local_memory_needs_a_store_and_a_barrier() {
    assert_eq!(
        outcome(|rig| rig.send(SendOp::Load, rig.local, rig.own, 0)),
        Some(FaultKind::Unwritten)
    );
    let exchange = |barrier: bool| {
        outcome(|rig| {
            rig.send(SendOp::Store, rig.local, rig.own, 0);
            if barrier {
                rig.b.barrier();
            }
            let neighbour = rig.b.binary_imm(Xor, rig.own, 4);
            rig.send(SendOp::Load, rig.local, neighbour, 0);
        })
    };
    assert_eq!((exchange(true), exchange(false)), (None, Some(FaultKind::Race)));
}

#[test]
fn global_races_show_across_groups_and_arguments() {
    let copy = |groups, input| {
        let mut rig = Rig::new();
        rig.send(SendOp::Load, rig.input, rig.own, 0);
        rig.send(SendOp::Store, rig.output, rig.own, 0);
        rig.run(groups, input)
    };
    assert_eq!(copy(1, 1), None);
    assert_eq!(copy(2, 1), Some(FaultKind::Race));
    assert_eq!(copy(1, 0), Some(FaultKind::Race));
    assert_eq!(copy(3, 1), Some(FaultKind::Launch));
}

#[test]
fn all_threads_must_reach_a_barrier() {
    let reached_by = |threads| {
        outcome(|rig| {
            let condition = rig.b.compare_imm(CompareOp::Lt, rig.thread, threads);
            let then = rig.b.block(|b| {
                b.barrier();
                Vec::new()
            });
            let otherwise = rig.b.block(|_| Vec::new());
            rig.b.branch(condition, then, otherwise);
        })
    };
    assert_eq!([0, 3, 4].map(reached_by), [None, Some(FaultKind::DivergentBarrier), None]);
}

#[test]
fn undefined_arithmetic_is_a_fault() {
    let with = |op, addend| {
        outcome(|rig| {
            let operand = rig.b.binary_imm(Add, rig.thread, addend);
            rig.b.binary(op, rig.own, operand);
        })
    };
    assert_eq!([with(Div, 1), with(Shl, 60)], [None, None]);
    assert_eq!([with(Div, 0), with(Shl, 61)], [Some(FaultKind::Arithmetic); 2]);
}

#[test]
fn the_verifier_names_the_instruction_at_fault() {
    let mut rig = Rig::new();
    let narrow = rig.b.int(Type::I32, 1);
    rig.b.binary(Add, rig.thread, narrow);
    let error = verify(rig.b.finish()).unwrap_err();
    assert_eq!((error.kind(), error.place()), (VerifyErrorKind::Type, "%7: i64 = add %3, %6"));

    let mut rig = Rig::new();
    let (mut hidden, condition) = (rig.own, rig.b.constant(Type::Bool, 1));
    let blocks = [(); 2].map(|()| {
        rig.b.block(|b| {
            hidden = b.int(Type::I64, 0);
            Vec::new()
        })
    });
    rig.b.branch(condition, blocks[0], blocks[1]);
    rig.send(SendOp::Load, rig.input, hidden, 0);
    assert_eq!(verify(rig.b.finish()).unwrap_err().kind(), VerifyErrorKind::Undefined);

    let injected = Builder::new("k(){} void x", 1, 1).finish();
    assert_eq!(verify(injected).unwrap_err().kind(), VerifyErrorKind::Name);
}

#[test]
fn the_verifier_refuses_what_no_device_could_hold() {
    let declared = |counts: [u32; 2], locals: [u32; 2]| {
        let mut b = Builder::new("large", 1, 1);
        counts
            .into_iter()
            .for_each(|count| _ = b.declare(Param::Buffers { count, writable: true }));
        locals.into_iter().for_each(|bytes| _ = b.local(bytes));
        verify(b.finish()).err().map(|error| error.kind())
    };
    let refused = Some(VerifyErrorKind::Declaration);
    assert_eq!(declared([1 << 15; 2], [1 << 23; 2]), None);
    assert_eq!([declared([1 << 16, 1], [1; 2]), declared([u32::MAX; 2], [1; 2])], [refused; 2]);
    assert_eq!([declared([1; 2], [1 << 24, 1]), declared([1; 2], [u32::MAX; 2])], [refused; 2]);

    let cx = symbolic::Context::new(Builder::new("no_lanes", 4, 1).with_sub_groups(Some(0)));
    assert_eq!(verify(cx.builder.finish()).unwrap_err().kind(), VerifyErrorKind::Grid);
}

/// Runs one message of a sub-group of 16 on 4096 bytes. `edit` gets the thread's index.
fn shared_message(
    kind: impl FnOnce(&mut Builder) -> SendKind,
    edit: impl FnOnce(&mut Builder, &mut SendMessage, Value),
) -> Option<FaultKind> {
    let mut b = Builder::new("shared", 16, 1).with_sub_groups(Some(16));
    let (param, zero, thread) = (
        b.declare(Param::Buffers { count: 1, writable: true }),
        b.int(Type::I32, 0),
        b.builtin(Builtin::Thread),
    );
    let mut send = SendMessage::new(SendOp::Load, Memory::Global(b.buffer(param, zero)), zero, 2);
    send.kind = kind(&mut b);
    edit(&mut b, &mut send, thread);
    b.send(send);
    let kernel = verify(b.finish()).unwrap();
    interpret(&kernel, 1, &[InterpArg::Buffers(vec![0])], &mut [&mut [0; 4096]])
        .err()
        .map(|fault| fault.kind())
}

#[test]
fn a_block_is_aligned_and_the_same_for_its_whole_sub_group() {
    let moved = |by| shared_message(|_| SendKind::Block(4), |_, send, _| send.displacement = by);
    assert_eq!(
        [3968, 3984, 4].map(moved),
        [None, Some(FaultKind::OutOfBounds), Some(FaultKind::Misaligned)]
    );
    let own_address = shared_message(
        |_| SendKind::Block(1),
        |b, send, thread| send.offset = b.binary_imm(Mul, thread, 32),
    );
    let half_masked = shared_message(
        |_| SendKind::Block(1),
        |b, send, thread| send.mask = Some(b.compare_imm(CompareOp::Lt, thread, 8)),
    );
    assert_eq!([own_address, half_masked], [Some(FaultKind::DivergentMessage); 2]);
}

#[test]
fn a_surface_keeps_the_hardwares_rules() {
    let with = |operands: [i64; 5], start: i64| {
        let surface = |b: &mut Builder| Surface::new(operands.map(|x| b.int(Type::I32, x)), 8);
        shared_message(
            |b| SendKind::Surface(Box::new(surface(b))),
            |_, send, _| send.displacement = start,
        )
    };
    assert_eq!([with([64, 4, 80, 24, 0], 64), with([64, 4, 64, -2, 9000], 0)], [None; 2]);
    for operands in [
        [60, 4, 64, 0, 0],
        [66, 4, 80, 0, 0],
        [64, 0, 64, 0, 0],
        [80, 4, 64, 0, 0],
        [64, 4, 72, 0, 0],
        [64, 4, 64, 1, 0],
    ] {
        assert_eq!(with(operands, 0), Some(FaultKind::Surface), "{operands:?}");
    }
    assert_eq!(
        [with([64, 4, 64, 0, 0], 32), with([64, 8, 1024, 0, 0], 0)],
        [Some(FaultKind::Surface), Some(FaultKind::OutOfBounds)]
    );
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let add_then = |op| {
        outcome(|rig| {
            let zero = rig.b.int(Type::I32, 0);
            rig.send(SendOp::AtomicAdd, rig.output, zero, 0);
            rig.send(op, rig.output, zero, 0);
        })
    };
    assert_eq!([SendOp::Prefetch, SendOp::Load].map(add_then), [None, Some(FaultKind::Race)]);
}
