//! The calls that create, bind and run in one step.

use restride_common::{Error, ErrorKind, Result};
use restride_gpu::View;

use crate::argument::{Argument, Data};
use crate::primitive::{Operation, Problem};
use crate::{Binding, Input, Output, Stream};

type Few<T> = smallvec::SmallVec<[T; 4]>;

impl Stream {
    /// Reorders one view into another. Sizes and offsets are arguments of the kernel, so calls with
    /// ever new ones compile only a few.
    ///
    /// ```
    /// # use restride::{DataType, Engine, MemoryDesc};
    /// # let (engine, stream) = (Engine::cpu(), Engine::cpu().stream()?);
    /// // Writes the second token of two heads into a cache with room for three.
    /// let whole = MemoryDesc::row_major(&[2, 3, 1], DataType::F32)?;
    /// let token = MemoryDesc::row_major(&[2, 1, 1], DataType::F32)?;
    /// let (cache, keys) = (engine.alloc(&whole)?, stream.upload(&token, &[7f32, 8.0])?);
    /// stream.reorder(keys.view(&token), cache.view_mut(&whole.narrow(1, 1..2)?))?;
    /// assert_eq!(stream.read::<f32>(&cache)?, [0.0, 7.0, 0.0, 0.0, 8.0, 0.0]);
    /// # Ok::<(), restride::Error>(())
    /// ```
    pub fn reorder<'a>(&self, src: impl Into<Input<'a>>, dst: impl Into<Output<'a>>) -> Result<()> {
        self.at_once([src.into()], None, [dst.into()], true)
    }

    /// Joins views along an axis, as [`Stream::reorder`] reorders them.
    pub fn concat<'a>(
        &self,
        srcs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        axis: isize,
        dst: impl Into<Output<'a>>,
    ) -> Result<()> {
        self.at_once(srcs.into_iter().map(Into::into), Some(axis), [dst.into()], true)
    }

    /// Cuts a view along an axis, as [`Stream::reorder`] reorders it.
    pub fn split<'a>(
        &self,
        src: impl Into<Input<'a>>,
        axis: isize,
        dsts: impl IntoIterator<Item = impl Into<Output<'a>>>,
    ) -> Result<()> {
        self.at_once([src.into()], Some(axis), dsts.into_iter().map(Into::into), false)
    }

    /// Only a reorder has no `axis`.
    fn at_once<'a>(
        &self,
        srcs: impl IntoIterator<Item = Input<'a>>,
        axis: Option<isize>,
        dsts: impl IntoIterator<Item = Output<'a>>,
        joins: bool,
    ) -> Result<()> {
        let (srcs, dsts): (Few<_>, Few<_>) =
            (srcs.into_iter().collect(), dsts.into_iter().collect());
        if let Some((gpu, queue)) = self.engine().gpu.as_ref().zip(self.queue.as_ref())
            && let Some(from) =
                srcs.iter().map(|src| self.own_view(&src.0)).collect::<Option<Few<_>>>()
            && let Some(to) =
                dsts.iter().map(|dst| self.own_view(&dst.0)).collect::<Option<Few<_>>>()
            && gpu.run_if_small(queue, (&from, &to), axis)?
        {
            return Ok(());
        }
        let operation = match axis {
            None => Operation::Reorder(Box::default()),
            Some(axis) if joins => Operation::Concat { axis, scales: Vec::new() },
            Some(axis) => Operation::Split { axis, scales: Vec::new() },
        };
        let desc = |(side, at, count): (&str, usize, usize), argument: &Argument<'_>| {
            let fix = "make it with `Buffer::view`, `Buffer::view_mut` or `described`";
            let desc = argument.own_desc()?.ok_or_else(|| {
                let name = if count > 1 { format!("{side} {at}") } else { side.to_owned() };
                Error::new(ErrorKind::MissingArgument, name, "has no descriptor", fix)
            })?;
            #[cfg(feature = "ndarray")]
            if argument.array.is_some() && crate::array::is_backwards(argument, desc) {
                return restride_common::MemoryDesc::row_major(desc.dims(), desc.data_type());
            }
            Ok(desc.clone())
        };
        let problem = Problem {
            operation,
            srcs: (0..)
                .zip(&srcs)
                .map(|(at, x)| desc(("src", at, srcs.len()), &x.0))
                .collect::<Result<_>>()?,
            dsts: (0..)
                .zip(&dsts)
                .map(|(at, x)| desc(("dst", at, dsts.len()), &x.0))
                .collect::<Result<_>>()?,
            slides: Vec::new(),
            implementation: None,
        };
        Binding::new(&problem.create(self.engine(), true)?, srcs, dsts).run(self)
    }

    /// An argument that is a view of the right type in a buffer of this stream's device.
    fn own_view<'a>(&self, argument: &'a Argument<'_>) -> Option<View<'a>> {
        let (Data::Buffer(own), Some(desc)) = (&argument.data, argument.desc) else { return None };
        let buffer = own.runtime()?;
        let has_type = argument.data_type.is_none_or(|held| held == desc.data_type());
        let is_usable = has_type && !(argument.is_output && own.is_read_only());
        (is_usable && own.engine().same_as(self.engine())).then_some(View { buffer, desc })
    }
}
