//! The value of `--quantize`, which has a reorder find its destination's parameters.

use restride::{Attributes, ExponentRule, MemoryDesc, Result, Scale, Scheme};

use super::invalid;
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
    if attributes != Attributes::default() {
        let problem = "is set beside post-ops or parameters of src";
        return Err(invalid(OPTION, problem, "leave those out"));
    }
    let counts = group_counts(groups, dims);
    for choice in choices.split('+') {
        match choice {
            "scales" => {}
            "global" => scheme.global_scale = Some(Scale::single()),
            "ceil" => scheme.exponent_rule = ExponentRule::Ceil,
            "even" => scheme.exponent_rule = ExponentRule::Even { mantissa_bits: 1 },
            "swizzle" if dims.len() == 2 => {
                scheme.scale =
                    scheme.scale.layout(&MemoryDesc::swizzled_128x4(counts[0], counts[1], ty)?)
            }
            _ => {
                let fix = "join scales, global, ceil, even and, for a matrix, swizzle with +";
                return Err(invalid(OPTION, format!("has {choice:?}"), fix));
            }
        }
    }
    Ok(scheme)
}
