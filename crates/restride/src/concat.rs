//! Joins tensors along an axis.

use restride_common::{DataType, MemoryDesc, Operation, Problem, Result, Scale, Slide};
use restride_plan::concat_destination;

use crate::builder::{IntoProblem, Shared, by_part, lookup_methods, shared_methods};
use crate::{Binding, Engine, Input, Output, Primitive};

/// A checked and compiled concatenation of tensors in any mix of layouts and types.
///
/// ```
/// # use restride::{Concat, DataType, Engine, MemoryDesc};
/// let column = MemoryDesc::row_major(&[2, 1], DataType::F32)?;
/// let engine = Engine::cpu();
/// let concat = Concat::builder(&[column.clone(), column], 1).build(&engine)?;
/// let mut pairs = vec![0f32; concat.dst().element_count()];
/// concat.bind([&[1f32, 2.0], &[3.0, 4.0]], &mut pairs).run_and_wait()?;
/// assert_eq!(pairs, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), restride::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Concat(Primitive);

impl Concat {
    /// Starts a concat along `axis`, which counts from the end if it is negative.
    pub fn builder(srcs: &[MemoryDesc], axis: isize) -> ConcatBuilder {
        ConcatBuilder {
            srcs: srcs.to_vec(),
            axis,
            dst: Dst::Picked(None),
            scales: Vec::new(),
            slide: None,
            shared: Shared::default(),
        }
    }

    /// The destination, as it was given or picked.
    pub fn dst(&self) -> &MemoryDesc {
        &self.0.problem().dsts[0]
    }

    /// Names the inputs and the destination.
    pub fn bind<'a>(
        &self,
        srcs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        dst: impl Into<Output<'a>>,
    ) -> Binding<'a> {
        self.0.bind(srcs, [dst])
    }
}

#[derive(Clone, Debug)]
enum Dst {
    Given(Box<MemoryDesc>),
    Picked(Option<DataType>),
}

/// The choices for a [`Concat`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcatBuilder {
    srcs: Vec<MemoryDesc>,
    axis: isize,
    dst: Dst,
    scales: Vec<(usize, Scale)>,
    slide: Option<Slide>,
    shared: Shared,
}

impl ConcatBuilder {
    /// Sets the destination. Without one, the concat takes the first blocked input's layout if
    /// every seam falls between its blocks, or else the first plain input's. Its type is then
    /// [the narrowest](DataType::narrowest_holding) that holds every value of each input's type,
    /// and it is an error if there is none.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Self { dst: Dst::Given(Box::new(dst.clone())), ..self }
    }

    /// Sets the destination's type, and lets the concat pick its layout.
    pub fn dst_type(self, data_type: DataType) -> Self {
        Self { dst: Dst::Picked(Some(data_type)), ..self }
    }

    /// Multiplies one input.
    pub fn scale(mut self, input: usize, scale: Scale) -> Self {
        self.scales.push((input, scale));
        self
    }

    /// The destination that [`Self::build`] would use.
    pub fn dst_desc(&self) -> Result<MemoryDesc> {
        match &self.dst {
            Dst::Given(dst) => Ok((**dst).clone()),
            &Dst::Picked(data_type) => {
                let moved = self.srcs.iter().map(|src| self.gathered(src));
                concat_destination(&moved.collect::<Result<Vec<_>>>()?, self.axis, data_type)
            }
        }
    }

    /// What the source's index makes of an input.
    fn gathered(&self, src: &MemoryDesc) -> Result<MemoryDesc> {
        let Some(index) = self.shared.src_index.as_ref().filter(|own| own.dim < src.rank()) else {
            return Ok(src.clone());
        };
        let mut dims = src.dims().to_vec();
        dims[index.dim] = index.desc.element_count();
        MemoryDesc::with_tag(&dims, src.data_type(), &src.nearest_tag())
    }

    /// Makes the destination a window that moves with [`Binding::position`].
    pub fn slide(self, slide: Slide) -> Self {
        Self { slide: Some(slide), ..self }
    }
}

impl IntoProblem for ConcatBuilder {
    fn into_problem(self) -> Result<Problem> {
        let dsts = vec![self.dst_desc()?];
        let Self { srcs, axis, scales, slide, shared, .. } = self;
        let operation = Operation::Concat { axis, scales: by_part("scale", scales, srcs.len())? };
        let mut problem = shared.added_to(Problem::new(operation, srcs, dsts));
        problem.slides = Vec::from_iter(slide.map(Some));
        Ok(problem)
    }
}

shared_methods!(Concat, ConcatBuilder);
lookup_methods!(ConcatBuilder);
