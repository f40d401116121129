//! `quantize`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use restride::DataType::{F8E4m3, F32, U4};
use restride::{
    Binary, Eltwise, ExponentRule, Operation, PostOp, Result, Role, Rounding, Scale, Scaling,
    Scheme, ZeroPoint,
};

use super::factor::{Factor, Number, varying_as};
use super::format::{Format, INT4_ASYM, INT4_ZERO, ScaleLayout, Stored};
use super::lookups::{flat, read_index};
use super::{Object, text};
use crate::array::{Access, Element, Layout};
use crate::call::{Call, Request, each};
use crate::errors::{Shape, in_range, named, raised, wrong_value};
use crate::recipe::{Argument, Item, Lookups, NewArray, Recipe, View};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Activation {
    Silu,
    Gelu,
    GeluTanh,
}

const ACTIVATIONS: [(&str, Activation); 3] =
    [("silu", Activation::Silu), ("gelu", Activation::Gelu), ("gelu_tanh", Activation::GeluTanh)];

/// The class `Quantized`.
pub(super) fn quantized_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "restride._quantized", "Quantized")
}

/// Finds a scale for each group of `x`, and returns a `Quantized` with the codes and the scales.
///
/// `scheme` is "fp8", "int8", "int4", "fp8-block", "mxfp8", "mxfp4" or "nvfp4". `group` counts
/// elements of the last axis, and for "fp8" and "int8" the default is a whole row. It may also be
/// a tuple for the last axes, or "tensor". `scale_layout` is "column-major", "swizzled" or
/// "tiles-8x4". With `activation` ("silu", "gelu" or "gelu_tanh") and `times`, what is quantized is
/// `activation(x) * times`, after `x` has been kept within the pair `clip`.
///
/// `out` is a `Quantized`, or its codes and scales as a tuple. With `index`, row `i` goes to the slot
/// `index[i]` there, as in `scatter`. `count` limits the rows that are written, and may have an integer
/// for each matrix of `x`. A `global_scale` for "nvfp4" is a number or such an array, and is else found.
///
/// The other options match the rules of other kernels, and the manual's page on Python has them.
#[pyfunction]
#[pyo3(signature = (
    x, scheme, *, group=None, scale_layout=None, activation=None, times=None, out=None, index=None,
    count=None, global_scale=None, clip=None, scale_dtype=None, asymmetric=false, divide=false,
    power_of_two=false, limit=None, magnitude_floor=None, magnitude_ceiling=None, scale_floor=None,
    scale_ceiling=None, exponent_rule=None, rounding=None, seed=0,
))]
#[expect(clippy::too_many_arguments, reason = "Python names them")]
pub(crate) fn quantize<'py>(
    x: Object<'_, 'py>,
    scheme: Object<'_, 'py>,
    group: Option<Object<'_, 'py>>,
    scale_layout: Option<Object<'_, 'py>>,
    activation: Option<&str>,
    times: Option<Object<'_, 'py>>,
    out: Option<Object<'_, 'py>>,
    index: Option<Object<'_, 'py>>,
    count: Option<Object<'_, 'py>>,
    global_scale: Option<Object<'_, 'py>>,
    clip: Option<[f32; 2]>,
    scale_dtype: Option<Object<'_, 'py>>,
    asymmetric: bool,
    divide: bool,
    power_of_two: bool,
    limit: Option<f32>,
    magnitude_floor: Option<f32>,
    magnitude_ceiling: Option<f32>,
    scale_floor: Option<f32>,
    scale_ceiling: Option<f32>,
    exponent_rule: Option<&str>,
    rounding: Option<&str>,
    #[pyo3(from_py_with = read_seed)] seed: u64,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, scheme) = (x.py(), text("scheme", scheme)?);
    let asymmetric = asymmetric || scheme == INT4_ASYM;
    let format = Format::read(
        scheme,
        group,
        scale_layout.map(|own| text("scale_layout", own)).transpose()?,
        scale_dtype,
    )?;
    let mantissa_bits = if format.scheme.codes == F8E4m3 { 3 } else { 1 };
    let exponent_rules = [
        ("floor", ExponentRule::Floor),
        ("ceil", ExponentRule::Ceil),
        ("even", ExponentRule::Even { mantissa_bits }),
    ];
    let roundings = [
        ("nearest", Rounding::NearestEven),
        ("toward-zero", Rounding::TowardZero),
        ("stochastic", Rounding::Stochastic { seed }),
    ];
    let choices = Choices {
        activation: activation.map(|name| named("activation", name, &ACTIVATIONS)).transpose()?,
        clip: clip.map(|bounds| bounds.map(Number::new)),
        asymmetric,
        scaling: if divide { Scaling::Division } else { Scaling::Reciprocal },
        power_of_two,
        limit: limit.map(Number::new),
        magnitudes: [magnitude_floor, magnitude_ceiling].map(|bound| bound.map(Number::new)),
        scales: [scale_floor, scale_ceiling].map(|bound| bound.map(Number::new)),
        exponent_rule: exponent_rule
            .map(|name| named("exponent_rule", name, &exponent_rules))
            .transpose()?,
        rounding: named("rounding", rounding.unwrap_or("nearest"), &roundings)?,
    };
    let mut call = Call::new(py)?;
    let x = call.read("x", x)?;
    let class = quantized_class(py)?;
    let reused = out.filter(|out| out.is_instance(class).unwrap_or(false));
    reused.map_or(Ok(()), |out| check_same_format(out, &format, asymmetric))?;
    let outs = out.map(|out| arrays_of(out, asymmetric)).transpose()?.unwrap_or_default();
    let written =
        OUTPUTS.iter().zip(&outs).map(|(&name, array)| call.add(name.into(), array, Access::Write));
    let request = Quantize {
        outs: written.collect::<PyResult<_>>()?,
        times: call.read_optional("times", times)?,
        index: index.map(|index| read_index(&mut call, "index".into(), index)).transpose()?,
        count: call.read_optional("count", count)?,
        global_scale: global_scale
            .map(|own| Factor::read_global(&mut call, "global_scale".into(), own))
            .transpose()?,
        x,
        format,
        choices,
    };
    let shape = PyTuple::new(py, request.stored_dims())?;
    let mut arrays = outs.into_iter().chain(call.run(request)?);
    let (codes, scales) = (arrays.next(), arrays.next());
    let zero_points = if asymmetric { arrays.next() } else { None };
    let global_scale = global_scale.cloned().or_else(|| arrays.next());
    if let Some(out) = reused {
        out.setattr("shape", shape)?;
        return out.setattr("global_scale", global_scale).map(|()| out.clone());
    }
    class.call1((
        codes,
        scales,
        scheme,
        shape,
        group,
        scale_layout,
        scale_dtype,
        zero_points,
        global_scale,
    ))
}

fn read_seed(seed: Object<'_, '_>) -> PyResult<u64> {
    in_range("seed", seed)
}

/// Refuses a `Quantized` as `out` that would describe the call's codes wrongly.
fn check_same_format(out: Object<'_, '_>, format: &Format, asymmetric: bool) -> PyResult<()> {
    if Format::of(out)? == *format && out.getattr("zero_points")?.is_none() != asymmetric {
        return Ok(());
    }
    let fix =
        "give the scheme, group, scale_layout, scale_dtype and asymmetric that it was made with";
    Err(raised(wrong_value("out", "is quantized in another way than this call asks for", fix)))
}

/// The names of what a quantize writes for each element or group, in order.
const OUTPUTS: [&str; 3] = ["out.codes", "out.scales", "out.zero_points"];

/// The arrays of `out`, in the order of [`OUTPUTS`].
fn arrays_of<'py>(out: Object<'_, 'py>, asymmetric: bool) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (py, needed) = (out.py(), 2 + usize::from(asymmetric));
    if out.is_instance(quantized_class(py)?)? {
        let fields = [intern!(py, "codes"), intern!(py, "scales"), intern!(py, "zero_points")];
        return fields[..needed].iter().map(|&field| out.getattr(field)).collect();
    }
    let arrays: Vec<_> = each("out", out).into_iter().map(|(_, array)| array).collect();
    if arrays.len() != needed {
        let problem = format!("has {} arrays, but {needed} are written", arrays.len());
        return Err(raised(wrong_value(
            "out",
            problem,
            "give the codes, the scales, and any zero points",
        )));
    }
    Ok(arrays)
}

/// The options that change a quantize's arithmetic.
#[derive(PartialEq, Eq, Hash)]
struct Choices {
    activation: Option<Activation>,
    clip: Option<[Number; 2]>,
    asymmetric: bool,
    scaling: Scaling,
    power_of_two: bool,
    limit: Option<Number>,
    /// The floor and the ceiling.
    magnitudes: [Option<Number>; 2],
    /// The floor and the ceiling.
    scales: [Option<Number>; 2],
    exponent_rule: Option<ExponentRule>,
    rounding: Rounding,
}

impl Choices {
    fn scheme(&self, format: &Format, rank: usize) -> Scheme {
        let groups = format.groups(rank);
        let mut scheme = Scheme::new(Scale::per_group(&groups));
        scheme.zero_point = match self.asymmetric {
            true => Some(ZeroPoint::per_group(&groups)),
            false => (format.scheme.codes == U4).then(|| ZeroPoint::value(INT4_ZERO)),
        };
        let clip =
            self.clip.map(|[low, high]| Eltwise::Clip { alpha: low.get(), beta: high.get() });
        let activation = self.activation.map(|activation| match activation {
            Activation::Silu => Eltwise::Swish { alpha: 1.0 },
            Activation::Gelu => Eltwise::GeluErf,
            Activation::GeluTanh => Eltwise::GeluTanh,
        });
        scheme.post_ops = clip.into_iter().chain(activation).map(PostOp::Eltwise).collect();
        [scheme.magnitude_floor, scheme.magnitude_ceiling] =
            self.magnitudes.map(|own| own.map(Number::get));
        [scheme.scale_floor, scheme.scale_ceiling] = self.scales.map(|own| own.map(Number::get));
        (scheme.scaling, scheme.rounding) = (self.scaling, self.rounding);
        (scheme.power_of_two, scheme.limit) = (self.power_of_two, self.limit.map(Number::get));
        // The MX schemes round their exponents as `convert` does.
        let own = (format.scheme.is_mx() && !self.power_of_two)
            .then_some(ExponentRule::Even { mantissa_bits: 1 });
        scheme.exponent_rule = self.exponent_rule.or(own).unwrap_or_default();
        scheme
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Quantize {
    x: Argument,
    times: Option<Argument>,
    /// In the order of [`OUTPUTS`]. It is empty if they are to be allocated.
    outs: Vec<Argument>,
    index: Option<Argument>,
    count: Option<Argument>,
    global_scale: Option<Factor>,
    format: Format,
    choices: Choices,
}

impl Request for Quantize {
    fn plan(&self, recipe: &mut Recipe) -> Result<()> {
        let x = View::of(&self.x)?;
        self.format.check_rank(x.name, x.dims())?;
        self.check_index(&x)?;
        let mut views = self.outputs(recipe)?;
        let times = self
            .times
            .as_ref()
            .map(|times| View::of(times)?.broadcast(x.dims(), x.name))
            .transpose()?;
        let post_ops = usize::from(self.choices.clip.is_some())
            + usize::from(self.choices.activation.is_some());
        views.extend(times.map(|times| (Role::Operand(post_ops), times)));
        views.push((Role::Src(0), x));
        if let Some(rows) = self.as_rows(&views) {
            views = rows;
        }

        let (_, x) = &views[views.len() - 1];
        let dims = x.dims().to_vec();
        let mut scheme = self.choices.scheme(&self.format, dims.len());
        let times = views.iter().find(|(role, _)| matches!(role, Role::Operand(_)));
        scheme
            .post_ops
            .extend(times.map(|(_, times)| PostOp::Binary(Binary::Mul, times.desc.clone())));
        views.extend(
            self.add_global_scale(&mut scheme, &dims, recipe)?
                .map(|view| (Role::DstGlobalScale, view)),
        );
        let lookups = Lookups {
            dim: Some(if self.index.is_some() { 0 } else { dims.len().saturating_sub(2) }),
            src_index: None,
            dst_index: self.index.as_ref().map(flat).transpose()?,
            count: self.count.as_ref().map(|count| for_each_matrix(count, &dims)).transpose()?,
        };
        recipe.items.push(Item::new(Operation::Quantize(Box::new(scheme)), views, lookups));
        Ok(())
    }
}

impl Quantize {
    /// The dims of the tensor that the codes make up. With an index, they start with those of the slots.
    fn stored_dims(&self) -> Vec<usize> {
        let dims = &self.x.layout.dims;
        let codes = self.outs.first().filter(|_| self.index.is_some() && !dims.is_empty());
        match codes.map(|codes| &codes.layout.dims[..]) {
            Some(codes) if codes.len() == dims.len() + 1 => [&codes[..2], &dims[1..]].concat(),
            Some([slots, ..]) => [&[*slots], &dims[1..]].concat(),
            _ => dims.to_vec(),
        }
    }

    fn check_index(&self, x: &View) -> Result<()> {
        let Some(index) = &self.index else { return Ok(()) };
        let (problem, fix) = if self.outs.is_empty() {
            ("is given without out".into(), "give the codes and the scales that it points into")
        } else if x.dims().len() < 2 || index.layout.dims[..] != x.dims()[..1] {
            let problem = format!(
                "has the shape {}, but x has {}",
                Shape(&index.layout.dims),
                Shape(x.dims())
            );
            (problem, "give an integer for each row of an x with two dims or more")
        } else if self.format.scale_layout != ScaleLayout::RowMajor {
            ("is given with a scale_layout".into(), "give scales with the strides that you want")
        } else if self.format.scheme.has_global_scale() && self.global_scale.is_none() {
            ("is given without a global_scale".into(), "give the one that all rows of out share")
        } else {
            return Ok(());
        };
        Err(wrong_value(index.name, problem, fix))
    }

    /// The views of the codes, the scales and any zero points.
    fn outputs(&self, recipe: &mut Recipe) -> Result<Vec<(Role, View)>> {
        let (format, dims) = (&self.format, self.stored_dims());
        let mut all =
            vec![(Role::Dst(0), format.codes(&dims)), (Role::DstScale(0), format.scales(&dims))];
        all.extend(
            self.choices.asymmetric.then(|| (Role::DstZeroPoint, format.zero_points(&dims))),
        );
        let slot_dims = dims.len() + 1 - self.x.layout.dims.len();
        let view = |(position, (role, stored)): (usize, (Role, Stored))| {
            let array = match self.outs.get(position) {
                Some(given) => given.clone(),
                None => stored.allocate(OUTPUTS[position], recipe)?,
            };
            Ok((role, stored.view(&array)?.merged(0..slot_dims)?))
        };
        all.into_iter().enumerate().map(view).collect()
    }

    /// The views as matrices, if that is the same problem. Its kernels then serve any leading dims.
    fn as_rows(&self, views: &[(Role, View)]) -> Option<Vec<(Role, View)>> {
        let varies_by_matrix = self.count.is_some()
            || matches!(self.global_scale, Some(Factor::Array(ref own)) if own.layout.dims.iter().any(|&size| size != 1));
        if self.index.is_some() || varies_by_matrix || !self.format.groups_lie_in_rows() {
            return None;
        }
        let as_matrix = |(role, view): &(Role, View)| {
            let (columns, leading) = view.dims().split_last()?;
            Some((*role, view.reshaped(&[leading.iter().product(), *columns]).ok()?))
        };
        views.iter().map(as_matrix).collect()
    }

    /// Gives the scheme its global scale, and returns the view of that if it is in an array.
    fn add_global_scale(
        &self,
        scheme: &mut Scheme,
        dims: &[usize],
        recipe: &mut Recipe,
    ) -> Result<Option<View>> {
        let view = match (&self.global_scale, self.format.scheme.has_global_scale()) {
            (None, false) => return Ok(None),
            (Some(_), false) => {
                return Err(wrong_value(
                    "global_scale",
                    "is given, but only nvfp4 has one",
                    "leave it out",
                ));
            }
            (Some(Factor::Number(number)), true) => {
                scheme.global_scale = Some(Scale::value(number.get()));
                return Ok(None);
            }
            (Some(Factor::Array(given)), true) => {
                scheme.global_scale_is_given = true;
                for_each_matrix(given, dims)?
            }
            (None, true) => {
                let layout = Layout::row_major(&[], Element::plain(F32));
                let found = recipe.allocate(NewArray {
                    name: "global_scale".into(),
                    layout,
                    may_be_bytes: false,
                });
                for_each_matrix(&found, dims)?
            }
        };
        scheme.global_scale = Some(varying_as(&view));
        Ok(Some(view))
    }
}

/// An array with one number, or with one for each matrix of a tensor, in that tensor's rank.
pub(super) fn for_each_matrix(array: &Argument, dims: &[usize]) -> Result<View> {
    let leading = &dims[..dims.len().saturating_sub(2)];
    let view = View::of(array)?.ranked(leading, "x without its last two dims")?;
    view.reshaped(&[view.dims(), &[1, 1][..dims.len() - leading.len()]].concat())
}
