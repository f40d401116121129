//! The value of `--quantize`, which has a reorder find its destination's parameters.

use restride::{Attributes, DataType, ExponentRule, MemoryDesc, Result, Scale, Scheme, Search};

use super::{invalid, number};
use crate::scenario::group_counts;

const OPTION: &str = "--quantize";

pub(super) fn parse_scheme(
    choices: &str,
    dims: &[usize],
    mut attributes: Attributes,
) -> Result<Scheme> {
    let given = attributes.dst_scale.take().unwrap_or_else(Scale::single);
    let (groups, ty) = (given.as_ref().groups(), given.as_ref().data_type());
    let mut scheme = Scheme::new(Scale::per_group(groups).data_type(ty));
    scheme.zero_point = attributes.dst_zero_point.take();
    scheme.rounding = std::mem::take(&mut attributes.rounding);
    scheme.scaling = std::mem::take(&mut attributes.scaling);
    scheme.post_ops = std::mem::take(&mut attributes.post_ops);
    if attributes != Attributes::default() {
        let problem = "is set beside parameters of src";
        return Err(invalid(OPTION, problem, "leave those out"));
    }
    let counts = group_counts(groups, dims);
    for choice in choices.split('+') {
        let (name, value) = choice.split_once(':').map_or((choice, None), |(x, y)| (x, Some(y)));
        let bound = value.map(|value| number(OPTION, value)).transpose()?;
        let mut lay_out = |layout: fn(usize, usize, _) -> Result<MemoryDesc>| {
            layout(counts[0], counts[1], ty)
                .map(|own| scheme.scale = scheme.scale.clone().layout(&own))
        };
        match (name, bound) {
            ("scales", None) => {}
            ("swizzle", None) if dims.len() == 2 => lay_out(MemoryDesc::swizzled_128x4)?,
            ("columns", None) if dims.len() == 2 => lay_out(MemoryDesc::column_major_scales)?,
            ("global" | "given-global", None) => {
                (scheme.global_scale, scheme.global_scale_is_given) =
                    (Some(Scale::single()), name != "global")
            }
            ("ceil", None) => scheme.exponent_rule = ExponentRule::Ceil,
            ("even", None) => scheme.exponent_rule = ExponentRule::Even { mantissa_bits: 1 },
            ("pow2", None) => scheme.power_of_two = true,
            ("search", None) => scheme.search = Some(Search::new()),
            ("weighted-search", None) if !dims.is_empty() => {
                let mut columns = vec![1; dims.len()];
                columns[dims.len() - 1] = dims[dims.len() - 1];
                scheme.search =
                    Some(Search::weighted(&MemoryDesc::row_major(&columns, DataType::F32)?));
            }
            ("floor", Some(_)) => scheme.magnitude_floor = bound,
            ("ceiling", Some(_)) => scheme.magnitude_ceiling = bound,
            ("scale-floor", Some(_)) => scheme.scale_floor = bound,
            ("scale-ceiling", Some(_)) => scheme.scale_ceiling = bound,
            _ => {
                let fix = "join scales, global, given-global, ceil, even, pow2, search, weighted-search, \
                           floor:X, ceiling:X, scale-floor:X, scale-ceiling:X and, for a matrix, swizzle or columns with +";
                return Err(invalid(OPTION, format!("has {choice:?}"), fix));
            }
        }
    }
    Ok(scheme)
}
