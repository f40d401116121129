//! The values of the `--attr-*` options.

use restride::{
    Attributes, Binary, DataType, Error, MemoryDesc, PostOp, Result, Rounding, Scale, ZeroPoint,
};

use super::{eltwise, invalid, number};
use crate::number::{decode, encode};

/// The `+`-joined items of an option, each as its `:`-joined fields.
fn items(value: Option<&str>) -> impl Iterator<Item = Vec<&str>> {
    let value = value.unwrap_or_default();
    // A `+` before a digit is an exponent's, as in 1e+9.
    let joints = value
        .match_indices('+')
        .map(|found| found.0)
        .filter(|&at| !value[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    let items = joints
        .chain([value.len()])
        .scan(0, |start, end| Some(&value[std::mem::replace(start, end + 1)..end]));
    items.filter(|item| !item.is_empty()).map(|item| item.split(':').collect())
}

/// Reads the values of `--attr-scales`, `--attr-zero-points`, `--attr-post-ops` and
/// `--attr-rounding-mode`, in that order, for a reorder of these dims.
pub fn parse_attributes(
    dims: &[usize],
    [scales, zero_points, post_ops, rounding]: [Option<&str>; 4],
) -> Result<Attributes> {
    let mut attributes = Attributes::default();
    let wrong_side = |option: &str, side: &str| {
        invalid(option, format!("is for {side:?}"), "start each item with src or dst")
    };
    for fields in items(scales) {
        *match fields[0] {
            "src" | "src0" => &mut attributes.src_scale,
            "dst" => &mut attributes.dst_scale,
            side => return Err(wrong_side("--attr-scales", side)),
        } = Some(scale(&fields[1..], dims.len())?);
    }
    for fields in items(zero_points) {
        const OPTION: &str = "--attr-zero-points";
        *match fields[0] {
            "src" | "src0" => &mut attributes.src_zero_point,
            "dst" => &mut attributes.dst_zero_point,
            side => return Err(wrong_side(OPTION, side)),
        } = Some(match quantization(OPTION, &fields[1..], dims.len(), DataType::S32)? {
            Quantization::Value(value, _) => {
                ZeroPoint::value(number(OPTION, value.unwrap_or("0"))?)
            }
            Quantization::Groups(groups, ty) => ZeroPoint::per_group(&groups).data_type(ty),
        });
    }
    attributes.post_ops =
        items(post_ops).map(|fields| post_op(&fields, dims)).collect::<Result<_>>()?;
    for fields in items(rounding) {
        const OPTION: &str = "--attr-rounding-mode";
        attributes.rounding = match fields[..] {
            ["dst", "environment"] => Rounding::NearestEven,
            ["dst", "toward_zero"] => Rounding::TowardZero,
            ["dst", "stochastic"] => Rounding::Stochastic { seed: 0 },
            ["dst", "stochastic", seed] => Rounding::Stochastic { seed: number(OPTION, seed)? },
            _ => {
                let known = ["dst:environment", "dst:toward_zero", "dst:stochastic"];
                return Err(Error::unknown(OPTION, &fields.join(":"), &known));
            }
        };
    }
    Ok(attributes)
}

/// Reads `--attr-scales` for the parts of a concat or a split, which are named `prefix` and a number.
pub fn parse_part_scales(
    prefix: &str,
    parts: &[MemoryDesc],
    value: Option<&str>,
) -> Result<Vec<Option<Scale>>> {
    let mut scales = vec![None; parts.len()];
    for fields in items(value) {
        let part = fields[0].strip_prefix(prefix).and_then(|part| part.parse::<usize>().ok());
        let part = part.filter(|&part| part < parts.len()).ok_or_else(|| {
            invalid(
                "--attr-scales",
                format!("is for {:?}", fields[0]),
                format!("start each item with {prefix}N, for an N below {}", parts.len()),
            )
        })?;
        scales[part] = Some(scale(&fields[1..], parts[part].rank())?);
    }
    Ok(scales)
}

fn scale(fields: &[&str], rank: usize) -> Result<Scale> {
    const OPTION: &str = "--attr-scales";
    Ok(match quantization(OPTION, fields, rank, DataType::F32)? {
        Quantization::Value(value, ty) => {
            let value: f32 = number(OPTION, value.unwrap_or("1"))?;
            Scale::value(decode(ty, encode(ty, value.into(), false, true)) as f32).data_type(ty)
        }
        Quantization::Groups(groups, ty) => Scale::per_group(&groups).data_type(ty),
    })
}

enum Quantization<'a> {
    Value(Option<&'a str>, DataType),
    Groups(Vec<(usize, usize)>, DataType),
}

/// `POLICY[:VALUE][:TYPE[:GROUPS]]`. The groups are those of the last dims.
fn quantization<'a>(
    option: &str,
    fields: &[&'a str],
    rank: usize,
    default: DataType,
) -> Result<Quantization<'a>> {
    let malformed = || {
        invalid(
            option,
            format!("{:?} is malformed", fields.join(":")),
            "write ARG:common[:VALUE[:TYPE]] or ARG:POLICY[:TYPE[:G0xG1]]",
        )
    };
    let ty = |at: usize| fields.get(at).map_or(Ok(default), |name| name.parse());
    // One value in a buffer, which benchdnn does not tell from one that the host gives.
    if let ["single"] | ["single", _] = fields {
        return Ok(Quantization::Groups(Vec::new(), ty(1)?));
    }
    let dims = varying_dims(option, fields.first().ok_or_else(malformed)?, rank)?;
    if fields.len() > 3 {
        return Err(malformed());
    } else if dims.is_empty() {
        return Ok(Quantization::Value(fields.get(1).copied(), ty(2)?));
    }
    let mut groups: Vec<(usize, usize)> = dims.iter().map(|&dim| (dim, 1)).collect();
    for (from_end, size) in fields.get(2).iter().flat_map(|sizes| sizes.rsplit('x')).enumerate() {
        let size = number(option, size)?;
        match groups.iter_mut().find(|group| group.0 + from_end + 1 == rank) {
            Some(group) => group.1 = size,
            None if size == 1 => {}
            None => {
                let problem = format!(
                    "has the groups {}, but {} varies on the dims {dims:?} of {rank}",
                    fields[2], fields[0]
                );
                return Err(invalid(
                    option,
                    problem,
                    "give groups only to the last dims, and let the policy cover those",
                ));
            }
        }
    }
    Ok(Quantization::Groups(groups, ty(1)?))
}

fn varying_dims(option: &str, policy: &str, rank: usize) -> Result<Vec<usize>> {
    const POLICIES: [(&str, u64); 10] = [
        ("common", 0),
        ("host_scalar", 0),
        ("per_dim_0", 1),
        ("per_dim_1", 2),
        ("per_dim_01", 3),
        ("per_dim_2", 4),
        ("per_dim_3", 8),
        ("per_oc", 2),
        ("per_ocic", 3),
        ("per_tensor", u64::MAX),
    ];
    let mask = match POLICIES.iter().find(|known| known.0.eq_ignore_ascii_case(policy)) {
        Some((_, u64::MAX)) => return Ok((0..rank).collect()),
        Some(known) => known.1,
        None => policy.parse().map_err(|_| {
            Error::unknown(format_args!("{option} policy"), policy, &POLICIES.map(|known| known.0))
        })?,
    };
    let dims: Vec<usize> = (0..64).filter(|dim| mask >> dim & 1 == 1).collect();
    match dims.last() {
        Some(&dim) if dim >= rank => Err(invalid(
            option,
            format!("{policy} varies on dim {dim}, but the tensor has {rank} dims"),
            "count dims from 0",
        )),
        _ => Ok(dims),
    }
}

fn post_op(fields: &[&str], dims: &[usize]) -> Result<PostOp> {
    const OPTION: &str = "--attr-post-ops";
    let field = |at: usize, default| fields.get(at).copied().unwrap_or(default);
    let tensor = |ty: DataType, policy: &str, tag: &str| {
        let varying = varying_dims(OPTION, policy, dims.len())?;
        let own: Vec<usize> =
            (0..dims.len()).map(|dim| if varying.contains(&dim) { dims[dim] } else { 1 }).collect();
        MemoryDesc::new(&own, ty, if tag == "any" { "abx" } else { tag })
            .map_err(|error| error.within(OPTION))
    };
    let operand = || tensor(field(1, "f32").parse()?, field(2, "common"), field(3, "abx"));
    let name = fields[0].to_ascii_lowercase();
    let binary = BINARIES.iter().find(|known| known.0 == name.trim_start_matches("binary_"));
    let (post_op, most_fields) = match (name.as_str(), binary) {
        (_, Some(&(_, op))) => (PostOp::Binary(op, operand()?), 4),
        ("select", _) => (
            PostOp::Select {
                other: operand()?,
                condition: operand()?.with_data_type(DataType::S8)?,
            },
            4,
        ),
        ("prelu", _) => (PostOp::Prelu(tensor(DataType::F32, field(1, "common"), "axb")?), 2),
        ("sum", _) => {
            let (scale, zero_point) =
                (number(OPTION, field(1, "1"))?, number(OPTION, field(2, "0"))?);
            (
                PostOp::Sum {
                    scale,
                    zero_point,
                    data_type: fields.get(3).map(|name| name.parse()).transpose()?,
                },
                4,
            )
        }
        _ => {
            let Some(syntax) = eltwise::find(&name) else {
                let names = eltwise::names().chain(BINARIES.map(|known| known.0));
                let names = Vec::from_iter(names.chain(["sum", "prelu", "select"]));
                return Err(Error::unknown(OPTION, &name, &names));
            };
            return syntax.parse(&fields[1..]).map(PostOp::Eltwise);
        }
    };
    if fields.len() > most_fields {
        return Err(invalid(
            OPTION,
            format!("{:?} has {} fields", fields.join(":"), fields.len()),
            format!("give at most {most_fields}"),
        ));
    }
    Ok(post_op)
}

const BINARIES: [(&str, Binary); 12] = {
    use Binary::*;
    [
        ("add", Add),
        ("sub", Sub),
        ("mul", Mul),
        ("div", Div),
        ("min", Min),
        ("max", Max),
        ("ge", Ge),
        ("gt", Gt),
        ("le", Le),
        ("lt", Lt),
        ("eq", Eq),
        ("ne", Ne),
    ]
};
