//! One case: a problem's dims with one value for each option.

use std::fmt;

use restride::{
    Compensation, Concat, DataType, DisplayDims, Engine, Error, ErrorKind, MAX_PARTS, MemoryDesc,
    Operation, Primitive, Problem, Result, Scaling,
};

use super::lookups::{IndexOption, parse_count};
use super::quantize::parse_scheme;
use super::{Driver, invalid, number, parse_attributes, parse_dims, parse_part_scales};
use crate::scenario::{Crossing, Scenario};

/// One case. It prints as the options and the problem that rerun it.
#[derive(Clone, Debug)]
pub struct Case {
    driver: Driver,
    options: Vec<(&'static str, String)>,
    shapes: String,
    name: Option<String>,
}

impl Case {
    pub(super) fn new(driver: Driver, text: &str) -> Result<Self> {
        let (shapes, name) =
            text.split_once('n').map_or((text, None), |(shapes, name)| (shapes, Some(name)));
        let shapes = shapes.strip_suffix('_').unwrap_or(shapes);
        // benchdnn's spelling is one word to a shell, whichever was given.
        let respelled = |shape: &str| {
            let dims = parse_dims(shape)?;
            Ok(if dims.is_empty() { "()".to_owned() } else { DisplayDims(&dims).to_string() })
        };
        let shapes = shapes.split(':').map(respelled).collect::<Result<Vec<_>>>()?.join(":");
        Ok(Self {
            driver,
            options: Vec::new(),
            shapes,
            name: name.map(|name| name.trim_matches('"').to_owned()),
        })
    }

    /// An empty value is the default.
    pub(super) fn set(&mut self, option: &'static str, value: &str) {
        self.options.extend((!value.is_empty()).then(|| (option, value.to_owned())));
    }

    fn get(&self, option: &str) -> Option<&str> {
        self.options.iter().find(|known| known.0 == option).map(|known| known.1.as_str())
    }

    /// The name after its dims.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What to try in turn: the implementations that `--impl` and `--skip-impl` leave, or `None`
    /// for all. A name that matches nothing is passed on, so that it is refused.
    fn implementations(&self, engine: &Engine) -> Vec<Option<String>> {
        let all = engine.implementations();
        let matching = |option: &str, wanted: bool| {
            let list = self.get(option)?;
            let matches = |name: &&&str| list.split(',').any(|part| name.contains(part)) == wanted;
            Some(all.iter().filter(matches).map(|&name| Some(name.to_owned())).collect::<Vec<_>>())
        };
        match (matching("impl", true), matching("skip-impl", false)) {
            (Some(named), _) if named.is_empty() => vec![self.get("impl").map(str::to_owned)],
            (Some(named), _) => named,
            (_, Some(left)) if !left.is_empty() && left.len() < all.len() => left,
            _ => vec![None],
        }
    }

    /// Calls `attempt` with each implementation that the case allows, until one does not decline.
    pub(crate) fn first_accepted<T>(
        &self,
        engine: &Engine,
        mut attempt: impl FnMut(Option<&str>) -> Result<T>,
    ) -> Result<T> {
        let mut names = self.implementations(engine).into_iter();
        let first = attempt(names.next().flatten().as_deref());
        names.fold(first, |result, name| match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => attempt(name.as_deref()),
            done => done,
        })
    }

    /// Creates its primitive.
    pub fn create(&self, engine: &Engine) -> Result<Primitive> {
        let problem = self.problem()?;
        self.first_accepted(engine, |implementation| problem.create(engine, implementation))
    }

    /// Checks that it spells a valid problem and names known implementations, and compiles nothing.
    pub fn validate(&self, engine: &Engine) -> Result<()> {
        let known = engine.implementations();
        if let Some(name) = self
            .implementations(engine)
            .into_iter()
            .flatten()
            .find(|name| !known.contains(&name.as_str()))
        {
            return Err(Error::unknown("--impl", &name, &known));
        }
        let created = self.problem().and_then(|problem| problem.create(&Engine::cpu(), None));
        created.map(drop).map_err(|error| error.within(format_args!("in `{self}`,")))
    }

    /// The problem that it spells. Several shapes of a reorder make a batch, and so does `--items`.
    pub fn problem(&self) -> Result<Scenario> {
        let mut items: Vec<Scenario> = match self.driver {
            Driver::Reorder => self
                .shapes
                .split(':')
                .map(|shape| self.placed(self.reorder(shape)?))
                .collect::<Result<_>>()?,
            Driver::Concat => vec![self.placed(self.concat()?)?],
        };
        let times: usize = number("--items", self.get("items").unwrap_or("1"))?;
        let count = times.saturating_mul(items.len());
        if !(1..=MAX_PARTS).contains(&count) {
            return Err(invalid(
                "--items",
                format!("makes {count} items"),
                format!("make 1 to {MAX_PARTS}"),
            ));
        } else if count == 1 {
            return Ok(items.remove(0));
        }
        let problems = items.iter().map(|item| item.problem.clone()).cycle().take(count);
        Ok(Scenario { problem: Problem::batch(problems.collect()), ..items.remove(0) })
    }

    /// The indices of the source and of the destination.
    fn indices(&self, rank: usize) -> Result<[Option<IndexOption>; 2]> {
        let [src, dst] = ["--src-index", "--dst-index"].map(|option| {
            self.get(&option[2..]).map(|value| IndexOption::parse(option, value, rank)).transpose()
        });
        Ok([src?, dst?])
    }

    /// Gives a problem its indices, its count and its varying dim.
    fn add_lookups(&self, problem: &mut Scenario, moved: &[usize]) -> Result<()> {
        let [src, dst] = self.indices(moved.len())?;
        problem.indices.run = src.iter().chain(&dst).map(|own| own.run).fold(1, usize::max);
        problem.src_index = src.map(|own| own.index(moved)).transpose()?;
        problem.dst_index = dst.map(|own| own.index(moved)).transpose()?;
        problem.count = self.get("count").map(|value| parse_count(value, moved)).transpose()?;
        problem.varying_dim =
            self.get("varying-dim").map(|dim| number("--varying-dim", dim)).transpose()?;
        Ok(())
    }

    /// A problem with its tensors moved by `--offsets`.
    fn placed(&self, mut problem: Scenario) -> Result<Scenario> {
        let Some(offsets) = self.get("offsets") else { return Ok(problem) };
        let (src, dst) = offsets.split_once(':').ok_or_else(|| {
            invalid("--offsets", format!("{offsets:?} has no colon"), "write SRC:DST")
        })?;
        let tensors = &mut problem.problem;
        for (descs, offset) in [(&mut tensors.srcs, src), (&mut tensors.dsts, dst)] {
            let offset = number("--offsets", offset)?;
            for desc in descs.iter_mut().filter(|_| offset != 0) {
                *desc = desc.shifted(offset)?;
            }
        }
        Ok(problem)
    }

    fn reorder(&self, shape: &str) -> Result<Scenario> {
        let dims = parse_dims(shape)?;
        let [src_dims, dst_dims] =
            self.indices(dims.len())?.map(|own| IndexOption::tensor_dims(&own, &dims));
        let strides = self.get("strides").unwrap_or(":");
        let (src_strides, dst_strides) = strides.split_once(':').ok_or_else(|| {
            invalid(
                "--strides",
                format!("{strides:?} has no colon"),
                "write SRC:DST, where either may be empty",
            )
        })?;
        let side = |name: &str, dims: &[usize], (ty, tag): (&str, &str), strides: &str| {
            let ty: DataType = self.get(ty).unwrap_or("f32").parse()?;
            match self.get(tag).unwrap_or("abx") {
                tag if strides.is_empty() => MemoryDesc::new(dims, ty, tag),
                "abx" => strided(dims, ty, strides),
                tag => Err(invalid(
                    "tag",
                    format!("is {tag}, but there are strides too"),
                    "give one or the other",
                )),
            }
            .map_err(|error| error.within(name))
        };
        let (src, dst) = (
            side("src", &src_dims, ("sdt", "stag"), src_strides)?,
            side("dst", &dst_dims, ("ddt", "dtag"), dst_strides)?,
        );
        let attributes = ["attr-scales", "attr-zero-points", "attr-post-ops", "attr-rounding-mode"];
        let mut attributes = parse_attributes(&dims, attributes.map(|option| self.get(option)))?;
        attributes.scaling = match self.get("scaling") {
            None | Some("reciprocal") => Scaling::Reciprocal,
            Some("division") => Scaling::Division,
            Some(other) => {
                return Err(Error::unknown("--scaling", other, &["reciprocal", "division"]));
            }
        };
        if let Some(flags) = self.get("oflag").filter(|&flags| flags != "none") {
            if self.get("quantize").is_some() {
                return Err(invalid(
                    "--oflag",
                    format!("is {flags}, but the case is a quantize"),
                    "use it on a reorder",
                ));
            }
            attributes.compensations =
                flags.split('+').map(|flag| compensation(flag, &dst)).collect::<Result<_>>()?;
        }
        let operation = match self.get("quantize") {
            Some(choices) => {
                Operation::Quantize(parse_scheme(choices, &dst_dims, attributes)?.into())
            }
            None => Operation::Reorder(attributes.into()),
        };
        let mut problem = Scenario::new(operation, vec![src], vec![dst]);
        self.add_lookups(&mut problem, &dims)?;
        let late: u64 = number("--runtime-dim-mask", self.get("runtime-dim-mask").unwrap_or("0"))?;
        problem.described_late = late & ((1 << dims.len()) - 1) != 0;
        problem.crossing = match self.get("cross-engine") {
            None | Some("none") => None,
            Some("cpu2gpu") => Some(Crossing::ToDevice),
            Some("gpu2cpu") => Some(Crossing::ToHost),
            Some(other) => {
                return Err(Error::unknown(
                    "--cross-engine",
                    other,
                    &["none", "cpu2gpu", "gpu2cpu"],
                ));
            }
        };
        Ok(problem)
    }

    fn concat(&self) -> Result<Scenario> {
        let shapes = self.shapes.split(':').map(parse_dims).collect::<Result<Vec<_>>>()?;
        let each = |option: &str, default| match self
            .get(option)
            .unwrap_or(default)
            .split(':')
            .collect::<Vec<_>>()
        {
            values if values.len() == shapes.len() => Ok(values),
            values if values.len() == 1 => Ok(vec![values[0]; shapes.len()]),
            values => Err(invalid(
                format!("--{option}"),
                format!("has {} values for {} inputs", values.len(), shapes.len()),
                "give one, or one for each",
            )),
        };
        let (types, tags, rank) = (each("sdt", "f32")?, each("stag", "abx")?, shapes[0].len());
        let srcs = shapes.iter().enumerate().map(|(at, shape)| {
            let dims: Vec<usize> = (0..rank.max(shape.len()))
                .map(|dim| shape.get(dim).copied().unwrap_or(1))
                .collect();
            MemoryDesc::new(&dims, types[at].parse()?, tags[at])
                .map_err(|error| error.within(format!("src {at}")))
        });
        let srcs = srcs.collect::<Result<Vec<_>>>()?;
        let (axis, ty) = (
            number("--axis", self.get("axis").unwrap_or("1"))?,
            self.get("ddt").unwrap_or("f32").parse()?,
        );
        let builder = Concat::builder(&srcs, axis);
        let dst = match self.get("dtag").unwrap_or("undef") {
            "undef" => builder.dst_desc().map_err(|error| match error.kind() {
                ErrorKind::TypeMismatch => {
                    invalid("--dtag", error.problem(), "add --dtag=any and --ddt=TYPE")
                }
                _ => error,
            })?,
            "any" => builder.dst_type(ty).dst_desc()?,
            tag => MemoryDesc::new(builder.dst_type(ty).dst_desc()?.dims(), ty, tag)
                .map_err(|error| error.within("dst"))?,
        };
        let [src_index, dst_index] = self.indices(dst.rank())?;
        let resized = |desc: &MemoryDesc, index: &Option<IndexOption>| match index {
            Some(_) => {
                let dims = IndexOption::tensor_dims(index, desc.dims());
                MemoryDesc::with_tag(&dims, desc.data_type(), &desc.nearest_tag())
            }
            None => Ok(desc.clone()),
        };
        let srcs = srcs.iter().map(|src| resized(src, &src_index)).collect::<Result<Vec<_>>>()?;
        let scales = parse_part_scales("msrc", &srcs, self.get("attr-scales"))?;
        let dsts = vec![resized(&dst, &dst_index)?];
        let mut problem = Scenario::new(Operation::Concat { axis, scales }, srcs, dsts);
        self.add_lookups(&mut problem, dst.dims()).map(|()| problem)
    }
}

/// One flag of `--oflag`, as in `s8s8_comp:1`. Its sums keep the dims of the mask, with their padding.
fn compensation(flag: &str, dst: &MemoryDesc) -> Result<Compensation> {
    let (name, mask) = flag.split_once(':').ok_or_else(|| {
        invalid("--oflag", format!("{flag:?} has no mask"), "write s8s8_comp:MASK or zp_comp:MASK")
    })?;
    let mask: u32 = number("--oflag", mask)?;
    if mask >> dst.rank() != 0 {
        let problem = format!("has the mask {mask}, but dst has {} dims", dst.rank());
        return Err(invalid(
            "--oflag",
            problem,
            "set one bit for each dim that is not summed over",
        ));
    }
    let kept = |(dim, &size): (usize, &usize)| if mask >> dim & 1 == 1 { size } else { 1 };
    let dims: Vec<usize> = dst.padded_dims().iter().enumerate().map(kept).collect();
    let sums = MemoryDesc::row_major(&dims, DataType::S32)?;
    match name {
        "s8s8_comp" => Ok(Compensation::s8s8(&sums)),
        "zp_comp" => Ok(Compensation::zero_point(&sums)),
        _ => Err(Error::unknown("--oflag", name, &["s8s8_comp", "zp_comp"])),
    }
}

fn strided(dims: &[usize], ty: DataType, text: &str) -> Result<MemoryDesc> {
    let strides =
        text.split('x').map(|stride| number("strides", stride)).collect::<Result<Vec<isize>>>()?;
    MemoryDesc::from_lowest(dims, ty, &strides)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.options.iter().try_for_each(|(option, value)| write!(f, "--{option}={value} "))?;
        f.write_str(&self.shapes)
    }
}
