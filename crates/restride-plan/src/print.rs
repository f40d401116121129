//! A plan as text, for `explain`.

use std::fmt;

use crate::{AxisMap, Node, Operand, Piece, Plan, Program, Span};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.primitive)?;
        match (self.pieces.len(), self.join_axis) {
            (0, _) => writeln!(f, " of an empty tensor"),
            (count, Some(axis)) => writeln!(f, " of {count} pieces along axis {axis}"),
            (_, None) => writeln!(f),
        }?;
        if let Some(position) = self.position {
            let steps = self.buffers.iter().filter(|arg| arg.step != 0);
            let steps =
                steps.map(|arg| format!("{} by {}", arg.role.name(self.primitive), arg.step));
            let (ty, steps) =
                (self.buffers[position.buffer].desc.data_type(), steps.collect::<Vec<_>>());
            writeln!(f, "an {ty} position below {} moves {}", position.count, steps.join(", "))?;
        }
        for (index, piece) in self.pieces.iter().enumerate() {
            let spans: Vec<String> = piece.spans.iter().map(Span::to_string).collect();
            writeln!(f, "piece {index} over [{}]", spans.join(", "))?;
            for operand in piece.inputs.iter().chain((!piece.merges()).then_some(&piece.dst)) {
                let Operand { buffer, data_type, mapping } = operand;
                let axes: Vec<String> = mapping.axes.iter().map(AxisMap::to_string).collect();
                let name = self.buffers[*buffer].role.name(self.primitive);
                writeln!(
                    f,
                    "  {name}: {data_type} at {}, strides [{}]",
                    mapping.base,
                    axes.join(", ")
                )?;
            }
            for found in piece.search.iter().flat_map(|search| &search.found) {
                let name = self.step(piece, Node::Input(found.input));
                if piece.merges() {
                    writeln!(f, "  raises {name} to {:?}", found.measure)?;
                } else {
                    writeln!(f, "  finds {name}")?;
                    self.write_program(f, piece, &found.program)?;
                }
            }
            if !piece.merges() {
                self.write_program(f, piece, &piece.program)?;
            }
        }
        Ok(())
    }
}

impl Plan {
    fn write_program(
        &self,
        f: &mut fmt::Formatter<'_>,
        piece: &Piece,
        program: &Program,
    ) -> fmt::Result {
        match program {
            Program::Copy => writeln!(f, "  copies bits"),
            Program::Integer => writeln!(f, "  saturates integers"),
            Program::Float(program) => {
                writeln!(f, "  computes in {}", if program.double { "f64" } else { "f32" })?;
                if program.source_to_odd {
                    writeln!(f, "    src is rounded to odd")?;
                }
                let mut steps = program.nodes.iter().enumerate();
                steps.try_for_each(|(at, &node)| {
                    writeln!(f, "    v{at} = {}", self.step(piece, node))
                })
            }
        }
    }

    fn step(&self, piece: &Piece, node: Node) -> String {
        match node {
            Node::Input(input) => match (piece.inputs.get(input), &piece.search) {
                (Some(operand), _) => self.buffers[operand.buffer].role.name(self.primitive),
                (None, search) => {
                    let found = &search.as_ref().expect("only a search has measures").found;
                    format!("{:?}", found[input - piece.inputs.len()].measure)
                }
            },
            Node::Scalar(scalar) => self.scalars[piece.scalars[scalar]].role.name(self.primitive),
            Node::Const(bits) => f64::from_bits(bits).to_string(),
            Node::Unary(function, x) => format!("{function:?}(v{x})"),
            Node::Binary(function, x, y) => format!("{function:?}(v{x}, v{y})"),
            Node::Select { test, left, right, then, otherwise } => {
                format!("{test:?}(v{left}, v{right}) ? v{then} : v{otherwise}")
            }
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)?;
        if self.padded_end == self.end {
            Ok(())
        } else {
            write!(f, " padded to {}", self.padded_end)
        }
    }
}

impl fmt::Display for AxisMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for digit in &self.digits {
            write!(f, "{} for {} then ", digit.stride, digit.size)?;
        }
        write!(f, "{}", self.stride)?;
        if self.shift == 0 { Ok(()) } else { write!(f, " (index {:+})", self.shift) }
    }
}
