//! From a quantize to the plans of its stages.

mod rules;

use std::sync::Arc;

use restride_common::{Attributes, DataType, MemoryDesc, Result, Scheme};

use self::rules::Rules;
use crate::formula::Formula;
use crate::{
    BufferArg, FloatProgram, Found, Mapping, Measure, Node, Operand, Piece, Plan, Primitive,
    Program, Role, ScalarArg, Search, check,
};

const SCALE: Role = Role::DstScale(0);

/// A problem's arguments, and the ways to do its work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ways {
    /// The whole problem as one plan, which names and checks the arguments.
    pub signature: Plan,
    /// The best way first. Each is plans to run in order, whose arguments are those of the
    /// signature with the same roles, and [`Role::Scratch`] buffers.
    pub ways: Vec<Vec<Plan>>,
}

impl Ways {
    /// Plans a reorder that finds its destination's parameters. The first way reads each group once,
    /// and needs an engine that can hold a whole group. The second measures them in a pass of its own.
    pub fn quantize(src: &MemoryDesc, dst: &MemoryDesc, scheme: &Scheme) -> Result<Self> {
        let mut attributes = Attributes::default();
        attributes.dst_scale = Some(scheme.scale.clone());
        attributes.dst_global_scale = scheme.global_scale.clone();
        attributes.dst_zero_point = scheme.zero_point.clone();
        attributes.rounding = scheme.rounding;
        let mut signature = Plan::reorder(src, dst, &attributes)?;
        let rules = Rules::new(src.data_type(), dst.data_type(), scheme)?;
        signature.primitive = Primitive::Quantize;
        for arg in &mut signature.buffers[2..] {
            check::destination(&arg.role.name(Primitive::Quantize), &arg.desc)?;
            arg.is_written = true;
        }
        let ways = match dst.is_empty() {
            true => vec![Vec::new()],
            false => Stages { signature: &signature, rules, scratch: 0 }.ways(attributes)?,
        };
        Ok(Self { signature, ways })
    }
}

struct Stages<'a> {
    signature: &'a Plan,
    rules: Rules,
    /// How many scratch buffers have a number.
    scratch: usize,
}

fn program(formula: Formula) -> Arc<Program> {
    Arc::new(Program::Float(FloatProgram {
        double: false,
        source_to_odd: false,
        nodes: formula.nodes,
        toward_zero: false,
        saturate_fp8: true,
        seed: None,
    }))
}

fn one_step(node: Node) -> Formula {
    Formula { nodes: vec![node] }
}

impl Stages<'_> {
    fn ways(mut self, mut attributes: Attributes) -> Result<Vec<Vec<Plan>>> {
        let (mut first, mut last) = (Vec::new(), Vec::new());
        if let Some(global) = self.argument(Role::DstGlobalScale) {
            let whole = self.measure(&[Measure::Magnitude], &global.desc, &[], &mut first)?;
            let formula = self.rules.global_scale(Node::Input(0));
            first.push(Plan::computed(&whole, &global, &[], formula)?);
        }
        let scale = self.held(SCALE, &mut last)?.expect("a quantize has scales");
        let zero_point = self.held(Role::DstZeroPoint, &mut last)?;
        let groups = attributes.dst_scale.as_ref().map(|scale| scale.as_ref().groups().to_vec());
        attributes.dst_scale = attributes.dst_scale.map(|own| own.layout(&scale.desc));
        if let Some(held) = &zero_point {
            attributes.dst_zero_point = attributes.dst_zero_point.map(|own| own.layout(&held.desc));
        }
        let [src, dst] = [0, 1].map(|at| &self.signature.buffers[at].desc);
        let mut elements = Plan::reorder(src, dst, &attributes)?;
        let fused = self.fused(elements.clone());

        let mut apart = Vec::new();
        let groups = groups.unwrap_or_default();
        let mut measures = self.measure(self.rules.measures, &scale.desc, &groups, &mut apart)?;
        let below = measures.get(1).cloned();
        let given = self.signature.scalars.iter().filter(|arg| arg.role == Role::DstGlobalScale);
        let given: Vec<ScalarArg> = given.copied().collect();
        let found = self.argument(Role::DstGlobalScale);
        let global = found.as_ref().map(|_| Node::Input(measures.len()));
        let global = global.or(given.first().map(|_| Node::Scalar(0)));
        measures.extend(found);
        apart.push(Plan::computed(
            &measures,
            &scale,
            &given,
            self.rules.scale(Node::Input, global),
        )?);
        if let Some((below, zero_point)) = below.zip(zero_point.as_ref()) {
            let formula = self.rules.zero_point(Node::Input(0), Node::Input(1));
            apart.push(Plan::computed(&[below, scale.clone()], zero_point, &[], formula)?);
        }

        let held = zero_point.map_or(Role::DstZeroPoint, |held| held.role);
        let roles = [(SCALE, scale.role), (Role::DstZeroPoint, held)];
        elements = elements.relabelled(&roles);
        apart.push(elements);
        let ways = [vec![fused.relabelled(&roles)], apart];
        Ok(ways.map(|own| [first.clone(), own, last.clone()].concat()).into())
    }

    fn argument(&self, role: Role) -> Option<BufferArg> {
        self.signature.buffers.iter().find(|arg| arg.role == role).cloned()
    }

    fn scratch(&mut self, dims: &[usize], ty: DataType) -> Result<BufferArg> {
        self.scratch += 1;
        Ok(BufferArg::new(Role::Scratch(self.scratch - 1), MemoryDesc::row_major(dims, ty)?))
    }

    /// Where a parameter goes as it is found. A search writes whole bytes and no padding, so other
    /// layouts get a stage of their own.
    fn held(&mut self, role: Role, last: &mut Vec<Plan>) -> Result<Option<BufferArg>> {
        let Some(arg) = self.argument(role) else { return Ok(None) };
        let (dims, ty) = (arg.desc.dims(), arg.desc.data_type());
        if ty.bits() >= 8 && dims == arg.desc.padded_dims() {
            return Ok(Some(arg));
        }
        let held = self.scratch(dims, if ty.bits() < 8 { DataType::S8 } else { ty })?;
        let placing = Plan::reorder(&held.desc, &arg.desc, &Attributes::default())?;
        last.push(placing.relabelled(&[(Role::Src(0), held.role), (Role::Dst(0), role)]));
        Ok(Some(held))
    }

    /// Has the reorder of the elements find their parameters.
    fn fused(&self, mut plan: Plan) -> Plan {
        let Plan { pieces, buffers, scalars, .. } = &mut plan;
        let piece = &mut pieces[0];
        let input = |role| piece.inputs.iter().position(|x| buffers[x.buffer].role == role);
        let given = piece.scalars.iter().position(|&at| scalars[at].role == Role::DstGlobalScale);
        let global = input(Role::DstGlobalScale).map(Node::Input).or(given.map(Node::Scalar));
        let measure = |at: usize| Node::Input(piece.inputs.len() + at);
        let scale = input(SCALE).expect("a quantize has scales");
        let mut each = vec![(scale, self.rules.scale(measure, global))];
        if let Some(zero_point) = input(Role::DstZeroPoint) {
            each.push((zero_point, self.rules.zero_point(measure(1), Node::Input(scale))));
        }
        let found =
            each.into_iter().zip(self.rules.measures).map(|((input, formula), &measure)| {
                buffers[piece.inputs[input].buffer].is_written = true;
                Found { measure, input, program: program(formula) }
            });
        piece.search = Some(Search { found: found.collect(), merges: false });
        plan
    }

    /// Adds the stages that leave each measure of each group in a buffer with the dims of `param`.
    fn measure(
        &mut self,
        measures: &[Measure],
        param: &MemoryDesc,
        groups: &[(usize, usize)],
        stages: &mut Vec<Plan>,
    ) -> Result<Vec<BufferArg>> {
        let src = &self.signature.buffers[0];
        let (dims, rank) = (src.desc.dims(), src.desc.rank());
        let mut sizes = vec![usize::MAX; rank];
        groups.iter().for_each(|&(dim, size)| sizes[dim] = size);
        let order = MemoryDesc::with_tag(dims, src.desc.data_type(), &src.desc.nearest_tag())?;
        let mut plan = Plan::with_tensors(Primitive::Quantize, [&src.desc], [])?;
        let mut piece = whole(&order, 0, Arc::new(Program::Copy));
        piece.inputs.push(Operand { mapping: Mapping::of(&src.desc), ..piece.dst.clone() });
        let (mut found, mut results) = (Vec::new(), Vec::new());
        for (at, &measure) in measures.iter().enumerate() {
            let result = self.scratch(param.dims(), DataType::F32)?;
            // A piece needs a source, although this one's program reads none.
            let unread = BufferArg::new(src.role, src.desc.window(&vec![1; rank], &vec![0; rank])?);
            stages.push(Plan::computed(&[unread], &result, &[], one_step(Node::Const(0)))?);
            let mapping = Mapping::grouped(&result.desc, dims, &sizes);
            piece.inputs.push(Operand { buffer: 1 + at, data_type: DataType::F32, mapping });
            plan.buffers.push(BufferArg { is_written: true, ..result.clone() });
            let program = program(one_step(Node::Input(1 + measures.len() + at)));
            found.push(Found { measure, input: 1 + at, program });
            results.push(result);
        }
        plan.pieces.push(Piece { search: Some(Search { found, merges: true }), ..piece });
        plan.simplify();
        stages.push(plan);
        Ok(results)
    }
}

/// A piece without inputs over all elements of a destination, and none of its padding.
fn whole(dst: &MemoryDesc, buffer: usize, program: Arc<Program>) -> Piece {
    let operand = Operand { buffer, data_type: dst.data_type(), mapping: Mapping::of(dst) };
    Piece::over(dst.dims(), operand, program)
}

impl Plan {
    /// A quantize's signature for a run that reads its global scale from a buffer. Such a run leaves
    /// out the stages up to the one that [writes](Self::writes) the global scale.
    #[doc(hidden)]
    pub fn with_given_global_scale(&self) -> Self {
        let mut plan = self.clone();
        for arg in plan.buffers.iter_mut().filter(|arg| arg.role == Role::DstGlobalScale) {
            arg.is_written = false;
        }
        plan
    }

    /// A formula of inputs whose dims are the output's, or 1.
    fn computed(
        inputs: &[BufferArg],
        output: &BufferArg,
        scalars: &[ScalarArg],
        formula: Formula,
    ) -> Result<Self> {
        let (mut plan, dims) =
            (Self::with_tensors(Primitive::Quantize, [], [])?, output.desc.dims());
        let mut piece = whole(&output.desc, inputs.len(), program(formula));
        piece.pad(&output.desc, None);
        for (buffer, input) in inputs.iter().enumerate() {
            let groups = check::broadcast("input", &input.desc, dims)?;
            let mapping = Mapping::grouped(&input.desc, dims, &groups);
            piece.inputs.push(Operand { buffer, data_type: input.desc.data_type(), mapping });
            plan.buffers.push(BufferArg { is_written: false, ..input.clone() });
        }
        plan.buffers.push(BufferArg { is_written: true, ..output.clone() });
        (plan.scalars, piece.scalars) = (scalars.into(), (0..scalars.len()).collect());
        plan.pieces.push(piece);
        plan.simplify();
        Ok(plan)
    }

    /// A reorder as a stage, whose buffers have other roles in the whole.
    fn relabelled(mut self, roles: &[(Role, Role)]) -> Self {
        for arg in &mut self.buffers {
            arg.role = roles.iter().find(|roles| roles.0 == arg.role).map_or(arg.role, |x| x.1);
        }
        Self { primitive: Primitive::Quantize, ..self }
    }
}
