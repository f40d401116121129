//! gpt-oss's MXFP4: two tensors for one weight of all of a layer's experts.

use restride::DataType::{E8m0, F4E2m1, U8};
use restride::Result;

use super::Method;
use super::parts::{Parts, Weight, bytes};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::{Groups, Matrix, Scaling, ZeroPoints};
use crate::checkpoint::loaders::table::{GPT_OSS_CODES, GPT_OSS_SCALES};
use crate::checkpoint::source::{Model, Tensor};

const GROUP_SIZE: usize = 32;
const GROUP_BYTES: usize = GROUP_SIZE / 2;

pub(super) struct GptOss;

impl Method for GptOss {
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>> {
        let Some(leaf) = codes.leaf().strip_suffix(GPT_OSS_CODES) else { return Ok(None) };
        let mut parts = Parts::new(model, codes);
        let (&[experts @ (1..), rows @ (1..), count @ (1..), GROUP_BYTES], Some(U8)) =
            (&codes.entry.shape[..], codes.data_type())
        else {
            return parts.unexpected(codes, "U8 [experts, rows, groups, 16]");
        };
        let scales = parts.required(&format!("{leaf}{GPT_OSS_SCALES}"))?;
        parts.check(scales, &[experts, rows, count], &[U8])?;
        let columns = count * GROUP_SIZE;
        let matrix = |expert: usize| {
            let own = |tensor, len: usize| bytes(tensor).slice(expert * len..(expert + 1) * len);
            let scaling = Scaling {
                groups: [1, GROUP_SIZE].map(Groups::Runs),
                scales: Array::row_major([rows, count], E8m0, own(scales, rows * count))?,
                global_scale: None,
                zero_points: ZeroPoints::Same(0),
            };
            let codes = Array::row_major([rows, columns], F4E2m1, own(codes, rows * columns / 2))?;
            // As floats, the experts have a row for each input.
            Matrix { codes, scaling: Some(scaling) }.transposed()
        };
        let matrices = (0..experts).map(matrix).collect::<Result<_>>()?;
        let name = format!("{}.{leaf}", codes.module());
        Ok(Some(parts.finish_as(name, vec![experts, columns, rows], matrices)))
    }
}
