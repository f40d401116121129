//! Builds a kernel instruction by instruction.

use smallvec::SmallVec;

use crate::ids::{BlockId, LocalId, ParamId, Value};
use crate::kernel::{Block, Inst, Kernel, Param};
use crate::op::{BinaryOp, Builtin, CompareOp, Conversion, Loop, Op, Type, UnaryOp};
use crate::send::SendMessage;

/// Appends instructions to a kernel. It leaves all checks to [`verify`](crate::verify), but may panic
/// on a value or a block of another kernel.
#[derive(Debug)]
pub struct Builder {
    kernel: Kernel,
    current: BlockId,
    /// For each [`Builder::continue_if`], its condition and the block that it stands in.
    guards: Vec<(Value, BlockId)>,
}

/// A loop whose body is being built.
pub(crate) struct OpenLoop {
    count: Value,
    initial: Vec<Value>,
    /// The body's parameters.
    pub(crate) params: Vec<Value>,
    /// The block that the loop will stand in.
    outer: BlockId,
}

impl OpenLoop {
    pub(crate) fn iteration(&self) -> Value {
        self.params[0]
    }

    pub(crate) fn carried(&self) -> &[Value] {
        &self.params[1..]
    }
}

impl Builder {
    /// Starts a kernel for launches of at most `max_groups` work-groups of `group_size` threads.
    pub fn new(name: &str, group_size: u32, max_groups: u64) -> Self {
        let kernel = Kernel {
            name: name.to_owned(),
            group_size,
            sub_group_size: None,
            max_groups,
            params: Vec::new(),
            colliding: Vec::new(),
            locals: Vec::new(),
            types: Vec::new(),
            blocks: vec![Block::default()],
        };
        Self { kernel, current: BlockId::new(0), guards: Vec::new() }
    }

    /// Fixes the size of a sub-group, for the messages that one shares.
    #[must_use]
    pub fn with_sub_groups(mut self, size: Option<u32>) -> Self {
        self.kernel.sub_group_size = size;
        self
    }

    /// Starts a kernel with another's name, grid, parameters and local arrays, and with room for as
    /// many instructions.
    pub(crate) fn like(kernel: &Kernel) -> Self {
        let mut builder = Self::new(&kernel.name, kernel.group_size, kernel.max_groups);
        builder.kernel.params.clone_from(&kernel.params);
        builder.kernel.colliding.clone_from(&kernel.colliding);
        builder.kernel.locals.clone_from(&kernel.locals);
        builder.kernel.types.reserve(kernel.value_count());
        builder.kernel.blocks[0].insts.reserve(kernel.body().insts.len());
        builder.with_sub_groups(kernel.sub_group_size)
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The kernel as it stands.
    pub fn finish(mut self) -> Kernel {
        self.close_guards(0);
        self.kernel
    }

    /// How many calls of [`Self::continue_if`] are in force.
    pub(crate) fn guard_depth(&self) -> usize {
        self.guards.len()
    }

    /// Ends the blocks of each [`Self::continue_if`] but the first `kept`.
    pub(crate) fn close_guards(&mut self, kept: usize) {
        for (condition, outer) in self.guards.split_off(kept).into_iter().rev() {
            let (rest, nothing) = (self.close_block(outer, Vec::new()), self.block(|_| Vec::new()));
            self.branch(condition, rest, nothing);
        }
    }

    /// Has the threads where `condition` is false skip the rest of the kernel. It may also stand in
    /// an arm of a [`Context::branch`](crate::symbolic::Context::branch) that yields nothing, and
    /// then they skip the rest of that arm.
    pub fn continue_if(&mut self, condition: Value) {
        let outer = self.open_block();
        self.guards.push((condition, outer));
    }

    /// The type of a value that this builder made.
    pub fn type_of(&self, value: Value) -> Type {
        self.kernel.type_of(value)
    }

    /// Declares the next parameter.
    pub fn declare(&mut self, param: Param) -> ParamId {
        self.kernel.params.push(param);
        ParamId::new(self.kernel.params.len() - 1)
    }

    /// Declares an array in local memory.
    pub fn local(&mut self, bytes: u32) -> LocalId {
        self.kernel.locals.push(bytes);
        LocalId::new(self.kernel.locals.len() - 1)
    }

    /// Makes a local array at least this large, so that several parts of a kernel can take turns
    /// in it.
    pub fn grow_local(&mut self, local: LocalId, bytes: u32) {
        let size = &mut self.kernel.locals[local.index()];
        *size = bytes.max(*size);
    }

    /// States that several threads may store to one address in a parameter's buffers, as those of a
    /// scatter do if two indices are equal. Each element then gets one of their values, and the
    /// interpreter does not count that as a race.
    pub fn allow_collisions(&mut self, param: ParamId) {
        self.kernel.colliding.push(param);
    }

    /// Declares the next parameter as a number, and reads it.
    pub fn scalar(&mut self, ty: Type, range: Option<(i64, i64)>) -> Value {
        let param = self.declare(Param::Scalar { ty, range });
        self.value(Op::Param(param), ty)
    }

    /// One of a parameter's buffers.
    pub fn buffer(&mut self, param: ParamId, index: Value) -> Value {
        self.value(Op::Buffer(param, index), Type::Buffer)
    }

    /// The thread's place in the grid.
    pub fn builtin(&mut self, builtin: Builtin) -> Value {
        self.value(Op::Builtin(builtin), Type::I64)
    }

    /// A constant from its bits, cut to the type's width.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.value(Op::Const(ty, bits & ty.all_ones()), ty)
    }

    /// An integer constant, wrapped to the type's width.
    pub fn int(&mut self, ty: Type, value: i64) -> Value {
        self.constant(ty, value as u64)
    }

    /// A float constant, rounded to the type.
    pub fn float(&mut self, ty: Type, value: f64) -> Value {
        self.constant(ty, crate::eval::narrow(ty, value))
    }

    /// See [`Op::Unary`].
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.value(Op::Unary(op, x), self.type_of(x))
    }

    /// See [`Op::Binary`].
    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.value(Op::Binary(op, x, y), self.type_of(x))
    }

    /// [`Op::Binary`] with an integer constant on the right.
    pub fn binary_imm(&mut self, op: BinaryOp, x: Value, y: i64) -> Value {
        let y = self.int(self.type_of(x), y);
        self.binary(op, x, y)
    }

    /// See [`Op::Compare`].
    pub fn compare(&mut self, op: CompareOp, x: Value, y: Value) -> Value {
        self.value(Op::Compare(op, x, y), Type::Bool)
    }

    /// [`Op::Compare`] with an integer constant on the right.
    pub fn compare_imm(&mut self, op: CompareOp, x: Value, y: i64) -> Value {
        let y = self.int(self.type_of(x), y);
        self.compare(op, x, y)
    }

    /// See [`Op::Select`].
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.value(Op::Select(condition, then, otherwise), self.type_of(then))
    }

    /// See [`Op::Convert`].
    pub fn convert(&mut self, conversion: Conversion, to: Type, x: Value) -> Value {
        self.value(Op::Convert(conversion, to, x), to)
    }

    /// Sends a message, and gives the words that it loads.
    pub fn send(&mut self, send: SendMessage) -> SmallVec<[Value; 4]> {
        let results = send.loaded_words();
        self.push(Op::Send(Box::new(send)), std::iter::repeat_n(Type::I32, results))
    }

    /// See [`Op::Barrier`].
    pub fn barrier(&mut self) {
        self.push(Op::Barrier, []);
    }

    /// Builds a block aside, for [`Builder::branch`]. `body` returns what the block yields.
    pub fn block(&mut self, body: impl FnOnce(&mut Self) -> Vec<Value>) -> BlockId {
        let outer = self.open_block();
        let yields = body(self);
        self.close_block(outer, yields)
    }

    /// Makes a new block the current one, and gives the one that it replaces.
    pub(crate) fn open_block(&mut self) -> BlockId {
        self.kernel.blocks.push(Block::default());
        std::mem::replace(&mut self.current, BlockId::new(self.kernel.blocks.len() - 1))
    }

    pub(crate) fn close_block(&mut self, outer: BlockId, yields: Vec<Value>) -> BlockId {
        self.kernel.blocks[self.current.index()].yields = yields;
        std::mem::replace(&mut self.current, outer)
    }

    /// See [`Op::If`].
    pub fn branch(&mut self, condition: Value, then: BlockId, otherwise: BlockId) -> Vec<Value> {
        let yields = &self.kernel.block(then).yields;
        let types: Vec<Type> = yields.iter().map(|&value| self.type_of(value)).collect();
        self.push(Op::If(condition, then, otherwise), types).into_vec()
    }

    /// Emits an [`Op::Loop`]. `body` gets the iteration's number and the carried values, and returns
    /// the values to carry on.
    pub fn repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let open = self.open_loop(count, initial);
        let yields = body(self, open.iteration(), open.carried());
        self.close_loop(open, yields)
    }

    /// Makes the body of a new loop the current block.
    pub(crate) fn open_loop(&mut self, count: Value, initial: &[Value]) -> OpenLoop {
        let types = [Type::I32].into_iter().chain(initial.iter().map(|&x| self.type_of(x)));
        let params = self.new_values(types.collect::<Vec<_>>()).into_vec();
        let outer = self.open_block();
        self.kernel.blocks[self.current.index()].params.clone_from(&params);
        OpenLoop { count, initial: initial.to_vec(), params, outer }
    }

    /// Ends a loop's body, and gives the loop's results.
    pub(crate) fn close_loop(&mut self, open: OpenLoop, yields: Vec<Value>) -> Vec<Value> {
        let OpenLoop { count, initial, outer, .. } = open;
        let body = self.close_block(outer, yields);
        let types: Vec<Type> = initial.iter().map(|&value| self.type_of(value)).collect();
        self.push(Op::Loop(Box::new(Loop { count, initial, body })), types).into_vec()
    }

    fn new_values(&mut self, types: impl IntoIterator<Item = Type>) -> SmallVec<[Value; 4]> {
        let mut values = SmallVec::new();
        for ty in types {
            values.push(self.new_value(ty));
        }
        values
    }

    fn new_value(&mut self, ty: Type) -> Value {
        self.kernel.types.push(ty);
        Value::new(self.kernel.types.len() - 1)
    }

    /// Appends an operation that has one result. Nearly all have, and this is faster than
    /// [`Self::push`].
    pub(crate) fn value(&mut self, op: Op, ty: Type) -> Value {
        let value = self.new_value(ty);
        self.append(Inst { op, results: SmallVec::from_buf_and_len([value; 4], 1) });
        value
    }

    /// Appends an operation whose results have these types.
    pub(crate) fn push(
        &mut self,
        op: Op,
        types: impl IntoIterator<Item = Type>,
    ) -> SmallVec<[Value; 4]> {
        let results = self.new_values(types);
        self.append(Inst { op, results: SmallVec::from_slice(&results) });
        results
    }

    fn append(&mut self, inst: Inst) {
        self.kernel.blocks[self.current.index()].insts.push(inst);
    }
}
