//! A *format* says how quantized elements are stored: their scheme, their groups and the layout of
//! their scales. `quantize` and `dequantize` share it.

use pyo3::prelude::*;
use pyo3::types::PyString;
use restride::DataType::{self, *};
use restride::{Block, MemoryDesc, Result};

use super::{Object, text};
use crate::Few;
use crate::array::{Element, Layout, Name, Packing};
use crate::call::is_list;
use crate::errors::{Shape, named, raised, wrong_type, wrong_value};
use crate::library::{Family, data_type};
use crate::recipe::{Argument, NewArray, Recipe, View};

/// The code of 0 in symmetric int4, as in the models that `convert` writes.
pub(super) const INT4_ZERO: i32 = 8;
/// The scheme that is `int4` with `asymmetric=True`.
pub(super) const INT4_ASYM: &str = "int4-asym";

/// One of `convert`'s schemes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scheme {
    pub(super) codes: DataType,
    scales: DataType,
    /// The size of a group, unless it is a whole row.
    group: Option<usize>,
    /// How many of the last dims have groups of that size.
    grouped_dims: usize,
}

const fn scheme(codes: DataType, scales: DataType, group: Option<usize>) -> Scheme {
    Scheme { codes, scales, group, grouped_dims: 1 }
}

const NVFP4: Scheme = scheme(F4E2m1, F8E4m3, Some(16));
const SCHEMES: [(&str, Scheme); 8] = [
    ("fp8-block", Scheme { grouped_dims: 2, ..scheme(F8E4m3, F32, Some(128)) }),
    ("int8", scheme(S8, F32, None)),
    ("fp8", scheme(F8E4m3, F32, None)),
    ("int4", scheme(U4, F32, Some(128))),
    (INT4_ASYM, scheme(U4, F32, Some(128))),
    ("mxfp4", scheme(F4E2m1, E8m0, Some(32))),
    ("mxfp8", scheme(F8E4m3, E8m0, Some(32))),
    ("nvfp4", NVFP4),
];

impl Scheme {
    pub(super) fn has_global_scale(self) -> bool {
        self == NVFP4
    }

    pub(super) fn is_mx(self) -> bool {
        self.scales == E8m0
    }

    /// Whether a standard fixes its group size and the type of its scales.
    fn is_standard(self) -> bool {
        self.scales != F32
    }
}

/// Which elements share a scale.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Group {
    Row,
    /// A group's size on each of the last dims.
    Sizes(Few<usize>),
    Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ScaleLayout {
    RowMajor,
    ColumnMajor,
    Swizzled,
    Tiles8x4,
}

const SCALE_LAYOUTS: [(&str, ScaleLayout); 4] = [
    ("row-major", ScaleLayout::RowMajor),
    ("column-major", ScaleLayout::ColumnMajor),
    ("swizzled", ScaleLayout::Swizzled),
    ("tiles-8x4", ScaleLayout::Tiles8x4),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Format {
    pub(super) scheme: Scheme,
    group: Group,
    pub(super) scale_layout: ScaleLayout,
    pub(super) scale_type: DataType,
}

impl Format {
    pub(super) fn read(
        name: &str,
        group: Option<Object<'_, '_>>,
        scale_layout: Option<&str>,
        scale_dtype: Option<Object<'_, '_>>,
    ) -> PyResult<Self> {
        let scheme = named("scheme", name, &SCHEMES)?;
        let square = |size| Group::Sizes(Few::from_elem(size, scheme.grouped_dims));
        let own = scheme.group.map_or(Group::Row, square);
        let group = group.map_or(Ok(own), |given| {
            let refuse = |fix: String| raised(wrong_value("group", format!("is {given}"), fix));
            let read = match given.cast::<PyString>() {
                Ok(text) => (text == "tensor").then_some(Group::Tensor),
                _ if is_list(given) => {
                    given.extract::<Vec<usize>>().ok().map(|sizes| Group::Sizes(sizes.into()))
                }
                _ => given.extract().ok().map(square),
            };
            match (read, scheme.group.filter(|_| scheme.is_standard())) {
                (Some(Group::Sizes(sizes)), Some(own))
                    if sizes.contains(&own)
                        && sizes.iter().all(|&size| size == own || size == 1) =>
                {
                    Ok(Group::Sizes(sizes))
                }
                (_, Some(own)) => {
                    Err(refuse(format!("{name} has groups of {own}, so leave it out")))
                }
                (Some(Group::Sizes(sizes)), _) if !sizes.is_empty() && !sizes.contains(&0) => {
                    Ok(Group::Sizes(sizes))
                }
                (Some(Group::Tensor), _) => Ok(Group::Tensor),
                _ => Err(refuse(
                    "give a size of 1 or more, a tuple of such for the last dims, or \"tensor\""
                        .into(),
                )),
            }
        })?;
        let scale_type = scale_dtype
            .map_or(Ok(scheme.scales), |dtype| data_type("scale_dtype".into(), dtype))?;
        if scheme.is_standard() && scale_type != scheme.scales {
            let problem = format!("is {scale_type}, but {name} has scales of {}", scheme.scales);
            return Err(raised(wrong_value("scale_dtype", problem, "leave it out")));
        }
        let scale_layout = scale_layout
            .map_or(Ok(ScaleLayout::RowMajor), |own| named("scale_layout", own, &SCALE_LAYOUTS))?;
        Ok(Self { scheme, group, scale_layout, scale_type })
    }

    /// The format of a `Quantized`.
    pub(super) fn of(quantized: Object<'_, '_>) -> PyResult<Self> {
        let optional =
            |field: &str| quantized.getattr(field).map(|value| (!value.is_none()).then_some(value));
        let (scheme, scale_layout) = (quantized.getattr("scheme")?, optional("scale_layout")?);
        Self::read(
            text("scheme", &scheme)?,
            optional("group")?.as_ref(),
            scale_layout.as_ref().map(|own| text("scale_layout", own)).transpose()?,
            optional("scale_dtype")?.as_ref(),
        )
    }

    /// The size of a group on each dim of a tensor with this rank. None stands for the whole dim.
    fn sizes(&self, rank: usize) -> Vec<Option<usize>> {
        let size = |dim: usize| match &self.group {
            Group::Row => (dim + 1 < rank).then_some(1),
            Group::Sizes(sizes) => {
                Some((dim + sizes.len()).checked_sub(rank).map_or(1, |own| sizes[own]))
            }
            Group::Tensor => None,
        };
        (0..rank).map(size).collect()
    }

    /// Refuses a tensor with too few dims.
    pub(super) fn check_rank(&self, name: Name, dims: &[usize]) -> Result<()> {
        let grouped = if let Group::Sizes(sizes) = &self.group { sizes.len() } else { 1 };
        let least = grouped.max(if self.scale_layout == ScaleLayout::RowMajor { 1 } else { 2 });
        match dims.len() < least {
            true => Err(wrong_value(
                name,
                format!("has the shape {}", Shape(dims)),
                format!("give it at least {least} dims for these groups and this scale_layout"),
            )),
            false => Ok(()),
        }
    }

    /// Whether each group lies within one row.
    pub(super) fn groups_lie_in_rows(&self) -> bool {
        matches!(&self.group, Group::Row)
            || matches!(&self.group, Group::Sizes(sizes) if sizes.len() == 1)
    }

    /// The groups as the library takes them.
    pub(super) fn groups(&self, rank: usize) -> Vec<(usize, usize)> {
        self.sizes(rank)
            .into_iter()
            .enumerate()
            .filter_map(|(dim, size)| Some((dim, size?)))
            .collect()
    }

    pub(super) fn codes(&self, dims: &[usize]) -> Stored {
        Stored { dims: dims.to_vec(), data_type: self.scheme.codes, layout: ScaleLayout::RowMajor }
    }

    /// The scales of a tensor with these dims.
    pub(super) fn scales(&self, dims: &[usize]) -> Stored {
        let counts = dims
            .iter()
            .zip(self.sizes(dims.len()))
            .map(|(dim, size)| size.map_or(1, |size| dim.div_ceil(size)));
        Stored { dims: counts.collect(), data_type: self.scale_type, layout: self.scale_layout }
    }

    pub(super) fn zero_points(&self, dims: &[usize]) -> Stored {
        Stored { data_type: S32, layout: ScaleLayout::RowMajor, ..self.scales(dims) }
    }
}

/// The names of a format's types for codes and for scales, the size of its groups on each of `rank` dims,
/// and whether it has a global scale.
#[pyfunction]
pub(crate) fn format_facts(
    scheme: &str,
    group: Option<Object<'_, '_>>,
    scale_dtype: Option<Object<'_, '_>>,
    rank: usize,
) -> PyResult<(&'static str, &'static str, Vec<Option<usize>>, bool)> {
    let format = Format::read(scheme, group, None, scale_dtype)?;
    Ok((
        format.scheme.codes.name(),
        format.scale_type.name(),
        format.sizes(rank),
        format.scheme.has_global_scale(),
    ))
}

/// Codes, scales or zero points, and how an array holds them.
pub(super) struct Stored {
    pub(super) dims: Vec<usize>,
    pub(super) data_type: DataType,
    pub(super) layout: ScaleLayout,
}

impl Stored {
    /// The type of the array's items. It is wider if each holds several elements of a row.
    fn carrier(&self) -> DataType {
        match (self.data_type.bits(), self.layout) {
            (4, _) => U8,
            (8, ScaleLayout::ColumnMajor) => S32,
            _ => self.data_type,
        }
    }

    /// The matrix of the last two dims, if it lies in tiles.
    fn tiles(&self) -> Result<Option<MemoryDesc>> {
        let &[.., rows, columns] = &self.dims[..] else { return Ok(None) };
        match self.layout {
            ScaleLayout::Swizzled => {
                MemoryDesc::swizzled_128x4(rows, columns, self.data_type).map(Some)
            }
            ScaleLayout::Tiles8x4 => {
                MemoryDesc::new(&[rows, columns], self.data_type, "AB8a4b").map(Some)
            }
            ScaleLayout::RowMajor | ScaleLayout::ColumnMajor => Ok(None),
        }
    }

    /// The shape of its array. Tiles fill a row-major array of their padded dims.
    fn shape(&self) -> Result<Vec<usize>> {
        let mut shape = self.dims.clone();
        if let Some(tiles) = self.tiles()? {
            shape.splice(shape.len() - 2.., tiles.padded_dims().iter().copied());
        } else if let Some(last) = shape.last_mut() {
            *last = last.div_ceil((self.carrier().bits() / self.data_type.bits()) as usize);
        }
        Ok(shape)
    }

    /// A new array for it.
    pub(super) fn allocate(&self, name: &'static str, recipe: &mut Recipe) -> Result<Argument> {
        let mut layout = Layout::row_major(&self.shape()?, Element::plain(self.carrier()));
        // JAX's arrays have no strides.
        if self.layout == ScaleLayout::ColumnMajor
            && !matches!(recipe.family, Family::Jax | Family::Other)
        {
            let (mut transposed, rows) = (layout.dims.clone(), layout.dims.len() - 2);
            transposed[rows] = transposed[rows].next_multiple_of(4);
            transposed.swap(rows, rows + 1);
            layout.strides = Layout::row_major(&transposed, layout.element).strides;
            layout.strides.swap(rows, rows + 1);
        }
        Ok(recipe.allocate(NewArray {
            name: name.into(),
            layout,
            may_be_bytes: self.carrier().bits() == 8,
        }))
    }

    /// Its elements in an array.
    pub(super) fn view(&self, array: &Argument) -> Result<View> {
        let Argument { name, layout, .. } = array;
        let (held, carrier, shape) = (layout.element, self.carrier(), self.shape()?);
        let is_own = held.data_type == self.data_type && held.packing != Packing::Unpacked;
        let has_type = is_own || [carrier, U8].contains(&held.data_type);
        if !has_type || held.item_bits() != carrier.bits() as usize {
            return Err(wrong_type(
                name,
                format!("is {}", held.data_type),
                format!("give an array of {carrier}"),
            ));
        } else if layout.dims[..] != shape {
            let problem =
                format!("has the shape {}, but {} is needed", Shape(&layout.dims), Shape(&shape));
            return Err(wrong_value(
                name,
                problem,
                "check the scheme, the group and the scale_layout",
            ));
        }
        let Some(tiles) = self.tiles()? else {
            return View::of_lanes(array, self.data_type, self.dims.last().copied().unwrap_or(1));
        };
        if !layout.is_row_major() {
            return Err(wrong_value(
                name,
                "holds tiles, but is not contiguous",
                "give a contiguous array",
            ));
        }
        let matrices = self.dims.len() - 2;
        let outer = (0..matrices).map(|dim| Block {
            dim,
            size: layout.dims[dim],
            stride: layout.strides[dim],
        });
        let inner = [0, 1]
            .into_iter()
            .flat_map(|dim| tiles.blocks_of(dim))
            .map(|&block| Block { dim: matrices + block.dim, ..block });
        View::new(array, self.data_type, &self.dims, outer.chain(inner).collect())
    }
}
