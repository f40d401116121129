//! A kernel's instructions as C statements.

mod send;

use restride_common::Result;
use restride_ir::{Block, Inst, Kernel, Loop, Op, ParamId, Type, Value};

use super::expression::{self, c_type};
use super::{BufferParam, Need, Needs};
use crate::lacks;

pub(super) struct Body {
    pub(super) text: String,
    pub(super) needs: Needs,
}

impl Body {
    pub(super) fn emit(kernel: &Kernel) -> Result<Self> {
        let mut emitter = Emitter {
            kernel,
            values: vec![Operand::default(); kernel.value_count()],
            depth: 0,
            body: Self { text: String::new(), needs: Needs::new() },
        };
        emitter.block(kernel.body(), &[])?;
        Ok(emitter.body)
    }
}

/// How later statements refer to a value.
#[derive(Clone, Default)]
struct Operand {
    /// A name or a literal.
    text: String,
    /// The bits of a constant.
    constant: Option<u64>,
    /// What a buffer points to.
    space: &'static str,
}

impl Operand {
    fn new(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    values: Vec<Operand>,
    depth: usize,
    body: Body,
}

fn variable(value: Value) -> String {
    format!("v{}", value.index())
}

impl Emitter<'_> {
    fn line(&mut self, line: &str) {
        self.body.text.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
    }

    fn text(&self, value: Value) -> &str {
        &self.values[value.index()].text
    }

    fn define(&mut self, value: Value, expression: &str) {
        let (ty, name) = (c_type(self.kernel.type_of(value)), variable(value));
        self.line(&format!("const {ty} {name} = {expression};"));
        self.values[value.index()] = Operand::new(name);
    }

    /// Emits a block, and assigns what it yields to `results`.
    fn block(&mut self, block: &Block, results: &[Value]) -> Result<()> {
        self.depth += 1;
        block.insts.iter().try_for_each(|inst| self.inst(inst))?;
        self.assign(results, &block.yields);
        self.depth -= 1;
        Ok(())
    }

    fn inst(&mut self, Inst { op, results, .. }: &Inst) -> Result<()> {
        let kernel = self.kernel;
        if results.iter().any(|&value| kernel.type_of(value) == Type::F64) {
            self.body.needs.insert(Need::F64);
        }
        match *op {
            Op::Const(ty, bits) => {
                let text = expression::constant(ty, bits);
                self.values[results[0].index()] = Operand { text, constant: Some(bits), space: "" };
            }
            Op::Param(param) => {
                self.values[results[0].index()] = Operand::new(format!("p{}", param.index()));
            }
            Op::Buffer(param, index) => self.buffer(results[0], param, index),
            Op::Builtin(builtin) => {
                self.define(results[0], &expression::builtin(builtin, kernel.sub_group_size()));
            }
            Op::Unary(op, x) => {
                let operand = self.text(x).to_owned();
                let text = expression::unary(op, kernel.type_of(x), &operand, &mut self.body.needs);
                self.define(results[0], &text);
            }
            Op::Binary(op, x, y) => {
                let text = expression::binary(op, kernel.type_of(x), self.text(x), self.text(y));
                self.define(results[0], &text);
            }
            Op::Compare(op, x, y) => {
                let text = expression::compare(op, kernel.type_of(x), self.text(x), self.text(y));
                self.define(results[0], &text);
            }
            Op::Select(condition, x, y) => {
                let [condition, x, y] = [condition, x, y].map(|value| self.text(value));
                self.define(results[0], &format!("{condition} ? {x} : {y}"));
            }
            Op::Convert(conversion, to, x) => {
                let (from, x) = (kernel.type_of(x), &self.values[x.index()].text);
                let text = expression::convert(conversion, (from, to), x, &mut self.body.needs);
                self.define(
                    results[0],
                    &text.ok_or_else(|| lacks(kernel, "OpenCL C", conversion))?,
                );
            }
            Op::Send(ref send) => self.send(send, results),
            Op::Barrier => self.line("barrier(CLK_LOCAL_MEM_FENCE);"),
            Op::If(condition, then, otherwise) => {
                self.branch(condition, kernel.block(then), kernel.block(otherwise), results)?;
            }
            Op::Loop(ref repeated) => self.repeat(repeated, results)?,
        }
        Ok(())
    }

    fn buffer(&mut self, result: Value, param: ParamId, index: Value) {
        let (param, index) = (param.index(), &self.values[index.index()]);
        let buffers = BufferParam::of(self.kernel, param);
        let (space, last) = (buffers.space(), u64::from(buffers.count - 1));
        let text = if let Some(index) = index.constant.or((last == 0).then_some(0)) {
            format!("p{param}_{}", index.min(last))
        } else {
            let name = variable(result);
            self.line(&format!("{space} uchar *{name} = BUFFER_P{param}((uint){});", index.text));
            self.body.needs.insert(Need::Choice(param));
            name
        };
        self.values[result.index()] = Operand { text, constant: None, space };
    }

    /// Declares the variables that a branch or a loop assigns.
    fn declare(&mut self, results: &[Value]) {
        for &result in results {
            self.line(&format!("{} {};", c_type(self.kernel.type_of(result)), variable(result)));
            self.values[result.index()] = Operand::new(variable(result));
        }
    }

    fn assign(&mut self, results: &[Value], values: &[Value]) {
        for (&result, &value) in results.iter().zip(values) {
            self.line(&format!("{} = {};", variable(result), self.text(value)));
        }
    }

    /// The carried values live in the results. Each iteration reads copies of them, so that the
    /// order of its assignments does not matter.
    fn repeat(&mut self, repeated: &Loop, results: &[Value]) -> Result<()> {
        let body = self.kernel.block(repeated.body);
        self.declare(results);
        self.assign(results, &repeated.initial);
        let (counter, count) = (format!("i{}", repeated.body.index()), self.text(repeated.count));
        let head = format!("for (int {counter} = 0; {counter} < (int){count}; {counter}++) {{");
        self.line("#pragma unroll 1");
        self.line(&head);
        self.depth += 1;
        self.define(body.params[0], &counter);
        for (&param, &result) in body.params[1..].iter().zip(results) {
            self.define(param, &variable(result));
        }
        self.depth -= 1;
        self.block(body, results)?;
        self.line("}");
        Ok(())
    }

    fn branch(
        &mut self,
        condition: Value,
        then: &Block,
        otherwise: &Block,
        results: &[Value],
    ) -> Result<()> {
        self.declare(results);
        self.line(&format!("if ({}) {{", self.text(condition)));
        self.block(then, results)?;
        if *otherwise != Block::default() {
            self.line("} else {");
            self.block(otherwise, results)?;
        }
        self.line("}");
        Ok(())
    }
}
