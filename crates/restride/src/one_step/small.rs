//! Hands a small one-step call to its prepared kernel, which takes less time than planning would.

use restride_common::Result;
use restride_gpu::{SmallCall, View};

use super::Plain;
use crate::argument::{Argument, Data};
use crate::engine::Backend;
use crate::{Input, Output, Stream};

type Views<'a> = smallvec::SmallVec<[View<'a>; 4]>;

impl Stream {
    /// Enqueues a call at once if it is small and all on this stream's device, and says whether it did.
    pub(crate) fn run_if_small(
        &self,
        operation: Plain,
        srcs: &[Input<'_>],
        dsts: &[Output<'_>],
    ) -> Result<bool> {
        let Backend::Gpu(gpu) = &self.engine().backend else { return Ok(false) };
        let srcs: Option<Views<'_>> = srcs.iter().map(|src| self.own_view(&src.0)).collect();
        let dsts: Option<Views<'_>> = dsts.iter().map(|dst| self.own_view(&dst.0)).collect();
        let (Some(srcs), Some(dsts)) = (&srcs, &dsts) else { return Ok(false) };
        let axis = match operation {
            Plain::Reorder => None,
            Plain::Concat(axis) | Plain::Split(axis) => Some(axis),
        };
        gpu.run_if_small(self.device_queue(), SmallCall { srcs, dsts, axis })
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
