//! A matrix of elements in any layout, whose bytes are in a mapped file or in memory.

use std::ops::Range;

use bytes::Bytes;
use restride::{
    Attributes, Binding, DataType, Eltwise, Index, MemoryDesc, PostOp, Problem, Result, Role,
};

use super::Calculator;

/// Cloning one copies no element.
#[derive(Clone)]
pub(crate) struct Array {
    /// It has two dims, and the offset 0.
    pub(crate) desc: MemoryDesc,
    pub(crate) bytes: Bytes,
}

impl Array {
    pub(crate) fn tagged(dims: [usize; 2], ty: DataType, tag: &str, bytes: Bytes) -> Result<Self> {
        Ok(Self { desc: MemoryDesc::new(&dims, ty, tag)?, bytes })
    }

    pub(crate) fn row_major(dims: [usize; 2], ty: DataType, bytes: Bytes) -> Result<Self> {
        Self::tagged(dims, ty, "ab", bytes)
    }

    /// The only destination of a problem.
    pub(super) fn computed(
        calculator: &Calculator,
        problem: Problem,
        source: &[u8],
        arguments: &[Argument<'_>],
    ) -> Result<Self> {
        let desc = problem.dsts[0].clone();
        let mut bytes = vec![0u8; desc.size_in_bytes()];
        let binding = calculator.primitive(problem)?.bind([source], [&mut bytes]);
        with_arguments(binding, arguments).run(&calculator.engine.stream()?)?;
        Ok(Self { desc, bytes: bytes.into() })
    }

    /// The row-major array of what a reorder with these attributes makes of its elements.
    pub(super) fn mapped(
        &self,
        calculator: &Calculator,
        to: DataType,
        attributes: Attributes,
        arguments: &[Argument<'_>],
    ) -> Result<Self> {
        let dst = MemoryDesc::row_major(&self.dims(), to)?;
        Self::computed(
            calculator,
            Problem::reorder(self.desc.clone(), dst, attributes),
            &self.bytes,
            arguments,
        )
    }

    /// The same elements of a row-major array, in rows of this length.
    pub(super) fn in_rows_of(&self, columns: usize) -> Result<Self> {
        let dims = [self.desc.element_count() / columns, columns];
        Self::row_major(dims, self.data_type(), self.bytes.clone())
    }

    pub(super) fn as_argument(&self, role: Role) -> Argument<'_> {
        Argument { role, bytes: &self.bytes }
    }

    /// Each element plus 1, in f32.
    pub(crate) fn plus_one(&self, calculator: &Calculator) -> Result<Self> {
        let mut attributes = Attributes::default();
        attributes.post_ops.push(PostOp::Eltwise(Eltwise::Linear { alpha: 1.0, beta: 1.0 }));
        self.mapped(calculator, DataType::F32, attributes, &[])
    }

    pub(crate) fn dims(&self) -> [usize; 2] {
        [self.desc.dims()[0], self.desc.dims()[1]]
    }

    pub(crate) fn data_type(&self) -> DataType {
        self.desc.data_type()
    }

    pub(crate) fn transposed(&self) -> Result<Self> {
        Ok(Self { desc: self.desc.permute(&[1, 0])?, bytes: self.bytes.clone() })
    }

    /// Some of its rows. The first of them starts a byte, and a block of the layout.
    pub(crate) fn rows(&self, rows: &Range<usize>) -> Result<Self> {
        let desc = self.desc.narrow(0, 0..rows.len())?;
        let start = first_byte(&self.desc, rows.start);
        Ok(Self { bytes: self.bytes.slice(start..start + desc.byte_range().end), desc })
    }

    /// Whether each row is one run.
    pub(super) fn has_plain_rows(&self) -> bool {
        let last = self.dims()[1] - 1;
        self.desc.offset_of(&[0, last]) == Some(last)
    }

    /// The same elements in another layout or type.
    pub(super) fn reordered(&self, host: &Calculator, desc: MemoryDesc) -> Result<Self> {
        let problem = Problem::reorder(self.desc.clone(), desc, Attributes::default());
        Self::computed(host, problem, &self.bytes, &[])
    }

    /// The row-major array that has the rows or the columns at these positions on a dim.
    pub(super) fn gathered(
        &self,
        host: &Calculator,
        dim: usize,
        positions: &[i32],
    ) -> Result<Self> {
        let mut dims = self.dims();
        dims[dim] = positions.len();
        let dst = MemoryDesc::row_major(&dims, self.data_type())?;
        let mut problem = Problem::reorder(self.desc.clone(), dst, Attributes::default());
        let index = MemoryDesc::row_major(&[positions.len()], DataType::S32)?;
        problem.src_index = Some(Index::along(dim, &index));
        let positions: Vec<u8> = positions.iter().flat_map(|at| at.to_le_bytes()).collect();
        Self::computed(
            host,
            problem,
            &self.bytes,
            &[Argument { role: Role::SrcIndex, bytes: &positions }],
        )
    }
}

/// Where a row starts.
pub(crate) fn first_byte(desc: &MemoryDesc, row: usize) -> usize {
    desc.offset_of(&[row, 0]).unwrap_or_default() * desc.data_type().bits() as usize / 8
}

/// An input of a problem, other than its source.
#[derive(Clone, Copy)]
pub(super) struct Argument<'a> {
    pub(super) role: Role,
    pub(super) bytes: &'a [u8],
}

pub(super) fn with_arguments<'a>(binding: Binding<'a>, arguments: &[Argument<'a>]) -> Binding<'a> {
    arguments.iter().fold(binding, |binding, own| binding.input(own.role, own.bytes))
}
