//! A plan as text, for `explain`.

use std::fmt::{self, Display, Formatter};

use crate::{
    Arrangement, AxisMap, Comparison, FloatProgram, Known, LookupId, Node, NodeId, Operand, Piece,
    Plan, Program, Rule, Span, Stage, Storage, Timing, Work,
};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.stages.len() {
            0 => writeln!(f, "{} of an empty tensor", self.operation)?,
            1 => writeln!(f, "{}", self.operation)?,
            count => writeln!(f, "{} in {count} stages", self.operation)?,
        }
        for (number, stage) in self.stages.iter().enumerate() {
            if self.stages.len() > 1 {
                let timing = match stage.timing {
                    Timing::AfterEarlier => "",
                    Timing::Independent => ", at the same time",
                    Timing::SameSource => ", at the same time and from the same source",
                };
                writeln!(f, "stage {number}{timing}")?;
            }
            self.write_stage(f, stage)?;
        }
        Ok(())
    }
}

impl Plan {
    fn write_stage(&self, f: &mut Formatter<'_>, stage: &Stage) -> fmt::Result {
        let count = stage.pieces.len();
        match stage.arrangement {
            Arrangement::Single => {}
            Arrangement::Joined(join) => writeln!(f, "{count} pieces along axis {}", join.axis)?,
        }
        for (id, lookup) in LookupId::each(&stage.lookups) {
            let rule = match lookup.rule {
                Rule::Index { bound, .. } | Rule::Slide { bound } => format!("below {bound}"),
                Rule::Count => format!("above [{}]", list(&lookup.slice_number.mapping.axes)),
            };
            writeln!(f, "lookup {id} {rule} in {}", self.operand(&lookup.integers))?;
        }
        for (number, piece) in stage.pieces.iter().enumerate() {
            writeln!(f, "piece {number} over [{}]", list(&piece.spans))?;
            for operand in piece.inputs.iter().chain([&piece.dst]) {
                writeln!(f, "  {}", self.operand(operand))?;
            }
            self.write_work(f, piece)?;
        }
        Ok(())
    }

    fn operand_name(&self, operand: &Operand) -> String {
        match operand.storage {
            Storage::Buffer(buffer) => {
                self.name(self.buffers[buffer].item, self.buffers[buffer].role)
            }
            Storage::Offsets => "offsets".to_owned(),
        }
    }

    fn operand(&self, operand: &Operand) -> String {
        let (name, Operand { data_type, mapping, .. }) = (self.operand_name(operand), operand);
        let mut text =
            format!("{name}: {data_type} at {}, strides [{}]", mapping.base, list(&mapping.axes));
        for looked_up in &mapping.looked_up {
            text += &format!(", and {} on lookup {}", looked_up.map, looked_up.lookup);
        }
        text
    }

    fn write_work(&self, f: &mut Formatter<'_>, piece: &Piece) -> fmt::Result {
        if let Some(prelude) = piece.work.prelude() {
            writeln!(f, "  first replaces src")?;
            self.write_nodes(f, piece, prelude)?;
        }
        match &*piece.work {
            Work::Fill => writeln!(f, "  fills with zeros"),
            Work::Reduce(reduce) => reduce.accumulators.iter().try_for_each(|accumulator| {
                writeln!(f, "  accumulates {} at {:+}", accumulator.reduction, accumulator.distance)
            }),
            Work::Map { program, grouping } => {
                if let Some(trials) = piece.work.trials() {
                    writeln!(f, "  tries {} candidates, for the least sum of", trials.candidates)?;
                    self.write_nodes(f, piece, &trials.error)?;
                }
                for found in grouping.iter().flat_map(|grouping| &grouping.found) {
                    writeln!(f, "  finds {}", self.operand_name(&piece.inputs[found.input]))?;
                    self.write_nodes(f, piece, &found.program)?;
                }
                self.write_program(f, piece, program)
            }
        }
    }

    fn write_program(
        &self,
        f: &mut Formatter<'_>,
        piece: &Piece,
        program: &Program,
    ) -> fmt::Result {
        match program {
            Program::Copy => writeln!(f, "  copies bits"),
            Program::Integer => writeln!(f, "  saturates integers"),
            Program::Float(program) => self.write_nodes(f, piece, program),
        }
    }

    fn write_nodes(
        &self,
        f: &mut Formatter<'_>,
        piece: &Piece,
        program: &FloatProgram,
    ) -> fmt::Result {
        writeln!(f, "  computes in {}", program.number_type)?;
        if program.source_to_odd {
            writeln!(f, "    src is rounded to odd")?;
        }
        NodeId::each(&program.nodes).try_for_each(|(id, &node)| {
            let equals = if program.is_rough[id] { '~' } else { '=' };
            writeln!(f, "    v{id} {equals} {}", self.node(piece, node))
        })
    }

    fn node(&self, piece: &Piece, node: Node) -> String {
        match node {
            Node::Input(input) => self.operand_name(&piece.inputs[input]),
            Node::Reduced(reduction) => piece.work.reductions()[reduction].to_string(),
            Node::Candidate => "the candidate".to_owned(),
            Node::Scalar(scalar) => {
                let arg = self.scalars[piece.scalars[scalar]];
                self.name(arg.item, arg.role)
            }
            Node::Const(bits) => f64::from_bits(bits).to_string(),
            Node::Unary(function, x) => format!("{function:?}(v{x})"),
            Node::Binary(function, x, y) => format!("{function:?}(v{x}, v{y})"),
            Node::Select { condition: Comparison { left, test, right }, then, otherwise } => {
                format!("{test:?}(v{left}, v{right}) ? v{then} : v{otherwise}")
            }
            Node::RoundRandomly { value, to, .. } => format!("v{value} rounded randomly to {to}"),
        }
    }
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)?;
        if self.padded_end != self.end {
            write!(f, " padded to {}", self.padded_end)?;
        }
        if self.known == Known::AtExecution { f.write_str(" at execution") } else { Ok(()) }
    }
}

impl Display for AxisMap {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_looked_up {
            return f.write_str("looked up");
        }
        for digit in &self.digits {
            write!(f, "{} for {} then ", digit.stride, digit.size)?;
        }
        write!(f, "{}", self.stride)?;
        if self.shift == 0 { Ok(()) } else { write!(f, " (shifted {:+})", self.shift) }
    }
}
