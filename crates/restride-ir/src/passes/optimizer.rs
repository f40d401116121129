//! Emits each instruction through the rewrites, and numbers the values that remain.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::range::Range;
use super::{Pass, Results};
use crate::builder::Builder;
use crate::ids::Value;
use crate::kernel::Param;
use crate::op::{BinaryOp, Builtin, Conversion, Op, Type};
use crate::send::{Memory, SendKind, SendMessage, SendOp};

#[derive(Default)]
pub(super) struct Optimizer {
    /// The operation that made a value, for those that have no effects.
    definitions: ByValue<Op>,
    ranges: ByValue<Range>,
    /// What each operation gave, per enclosing block.
    numbered: Vec<FxHashMap<Op, Results>>,
}

/// A map from a kernel's values. They are numbered without gaps, so it needs no hashing.
struct ByValue<T>(Vec<Option<T>>);

impl<T> Default for ByValue<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByValue<T> {
    fn get(&self, value: Value) -> Option<&T> {
        self.0.get(value.index())?.as_ref()
    }

    fn insert(&mut self, value: Value, item: T) {
        if value.index() >= self.0.len() {
            self.0.resize_with(value.index() + 1, || None);
        }
        self.0[value.index()] = Some(item);
    }
}

/// The optimizer with the kernel that it writes.
pub(super) struct Emitter<'a> {
    state: &'a mut Optimizer,
    pub(super) b: &'a mut Builder,
}

impl Pass for Optimizer {
    fn inst(&mut self, b: &mut Builder, op: Op, types: &[Type]) -> Results {
        if self.numbered.is_empty() {
            self.enter_block();
        }
        let mut emitter = Emitter { state: self, b };
        match op {
            Op::Send(send) => emitter.send(send),
            Op::Barrier => emitter.b.push(op, []),
            _ => smallvec![emitter.emit(op, types[0])],
        }
    }

    fn decide(&self, condition: Value) -> Option<bool> {
        self.ranges.get(condition)?.single().map(|bit| bit != 0)
    }

    fn count_up_to(&mut self, iteration: Value, count: Value) {
        let Range(_, most) = self.ranges.get(count).copied().unwrap_or(Range::full(Type::I32));
        self.ranges.insert(iteration, Range(0, (most - 1).max(0)));
    }

    fn enter_block(&mut self) {
        self.numbered.push(FxHashMap::default());
    }

    fn leave_block(&mut self) {
        self.numbered.pop();
    }
}

impl Emitter<'_> {
    pub(super) fn definition(&self, value: Value) -> Option<Op> {
        self.state.definitions.get(value).cloned()
    }

    pub(super) fn constant(&self, value: Value) -> Option<u64> {
        match self.state.definitions.get(value) {
            Some(&Op::Const(_, bits)) => Some(bits),
            _ => None,
        }
    }

    pub(super) fn range(&self, value: Value) -> Range {
        let known = self.state.ranges.get(value).copied();
        known.unwrap_or_else(|| Range::full(self.b.type_of(value)))
    }

    /// Notes more bounds that hold for a value.
    pub(super) fn learn(&mut self, value: Value, range: Range) {
        self.state.ranges.insert(value, self.range(value).intersect(range));
    }

    pub(super) fn int(&mut self, ty: Type, value: i64) -> Value {
        self.emit(Op::Const(ty, value as u64 & ty.all_ones()), ty)
    }

    pub(super) fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.emit(Op::Binary(op, x, y), self.b.type_of(x))
    }

    pub(super) fn binary_imm(&mut self, op: BinaryOp, x: Value, y: i64) -> Value {
        let y = self.int(self.b.type_of(x), y);
        self.binary(op, x, y)
    }

    /// The value of an operation without effects.
    pub(super) fn emit(&mut self, op: Op, ty: Type) -> Value {
        if let Some(results) = self.lookup(&op) {
            return results[0];
        }
        let range = self.bounds(&op, ty).unwrap_or(Range::full(ty));
        let value = match range.single() {
            Some(only) if !matches!(op, Op::Const(..)) => self.int(ty, only),
            _ => (self.fold(&op, ty))
                .or_else(|| self.narrow(&op, ty, range))
                .or_else(|| self.divide(&op, ty))
                .unwrap_or_else(|| {
                    let value = self.b.value(op.clone(), ty);
                    self.state.definitions.insert(value, op.clone());
                    value
                }),
        };
        self.learn(value, range);
        self.remember(op, smallvec![value]);
        value
    }

    fn lookup(&self, op: &Op) -> Option<&Results> {
        self.state.numbered.iter().rev().find_map(|block| block.get(op))
    }

    fn remember(&mut self, op: Op, results: Results) {
        self.state.numbered.last_mut().expect("the body is a block").insert(op, results);
    }

    fn bounds(&self, op: &Op, ty: Type) -> Option<Range> {
        let kernel = self.b.kernel();
        match *op {
            _ if ty.is_float() => None,
            Op::Const(_, bits) => Some(Range(ty.signed(bits), ty.signed(bits))),
            Op::Param(param) => match kernel.params()[param.index()] {
                Param::Scalar { range, .. } => range.map(|(low, high)| Range(low, high)),
                Param::Buffers { .. } => None,
            },
            Op::Builtin(Builtin::Group) => Some(Range(0, kernel.max_groups() as i64 - 1)),
            Op::Builtin(Builtin::Thread) => Some(Range(0, i64::from(kernel.group_size()) - 1)),
            Op::Binary(op, x, y) => Range::binary(op, ty, self.range(x), self.range(y)),
            Op::Compare(op, x, y) if !kernel.type_of(x).is_float() => {
                let holds = Range::compare(op, self.range(x), self.range(y))?.into();
                Some(Range(holds, holds))
            }
            Op::Select(_, x, y) => Some(self.range(x).union(self.range(y))),
            Op::Convert(Conversion::ZeroExtend, _, x) if self.range(x).0 < 0 => {
                Some(Range(0, u32::MAX.into()))
            }
            Op::Convert(
                Conversion::SignExtend | Conversion::ZeroExtend | Conversion::Truncate,
                _,
                x,
            ) => Some(self.range(x)).filter(|range| range.fits_i32()),
            Op::Convert(Conversion::Encode { format, .. }, ..) => {
                Some(Range(0, (1 << format.bits()) - 1))
            }
            _ => None,
        }
    }

    fn send(&mut self, mut send: Box<SendMessage>) -> Results {
        let loaded = send.loaded_words();
        match send.mask.and_then(|mask| self.constant(mask)) {
            Some(0) => return smallvec![self.int(Type::I32, 0); loaded],
            Some(_) => send.mask = None,
            None => {}
        }
        if send.op == SendOp::Prefetch
            && matches!((&send.kind, send.memory), (SendKind::Scattered, Memory::Local(_)))
        {
            return smallvec![];
        }
        send.offset = self.shortest(send.offset);
        let (bytes, repeatable) = (send.bytes, loaded > 0 && self.is_read_only(send.memory));
        let op = Op::Send(send);
        if let Some(results) = self.lookup(&op) {
            return results.clone();
        }
        let results = self.b.push(op.clone(), std::iter::repeat_n(Type::I32, loaded));
        for &result in results.iter().filter(|_| bytes < 4) {
            self.learn(result, Range(0, (1 << (8 * bytes)) - 1));
        }
        if repeatable {
            self.remember(op, results.clone());
        }
        results
    }

    fn is_read_only(&self, memory: Memory) -> bool {
        let Memory::Global(buffer) = memory else { return false };
        let Some(Op::Buffer(param, _)) = self.definition(buffer) else { return false };
        matches!(self.b.kernel().params()[param.index()], Param::Buffers { writable: false, .. })
    }
}
