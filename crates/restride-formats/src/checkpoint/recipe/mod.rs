//! Chooses the weights to quantize and the scheme of each, and says why not the others.

mod group_size;
mod importance;
mod orders;
mod patterns;

use std::collections::BTreeMap;

use restride::DataType::{self, Bf16, F16, F32};
use restride::{Error, ErrorKind, Result};

use self::group_size::Widths;
pub(crate) use self::importance::{ImportanceMatrix, Importances};
pub(crate) use self::orders::{Mix, Orders};
pub(crate) use self::patterns::{Patterns, Wish};
use super::format::GroupSizes;
use super::layers::fused;
use super::layers::{Layer, Layers};
use super::source::{Model, Tensor, experts};
use super::{Amount, Format, LinearWeights, Reason};

/// Gives the model's experts a weight each if any of them is to be quantized, since loaders take only
/// that form. A model that becomes floats again gets the form that its loader needs for those.
pub(crate) fn arrange_experts(
    model: &mut Model,
    format: Format,
    patterns: &Patterns,
) -> Result<()> {
    let is_kept = |tensor: &Tensor| tensor.coded().is_some() && patterns.leave_out(model, tensor);
    let is_wanted =
        |tensor: &Tensor| experts::is_merged(tensor) && !patterns.leave_out(model, tensor);
    if format.is_quantized() && model.tensors.values().any(is_wanted) {
        experts::split(model)
    } else if !format.is_quantized()
        && model.quantized.is_some()
        && !model.tensors.values().any(is_kept)
    {
        experts::join(model)
    } else {
        Ok(())
    }
}

/// The family of formats that a quantized model is in, which decides its names and its configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Container {
    CompressedTensors,
    FineGrainedFp8,
    /// gpt-oss's MXFP4, in which only the experts are quantized.
    GptOss,
}

impl Container {
    fn of(orders: &Orders, model: &Model, layers: &Layers<'_>, patterns: &Patterns) -> Self {
        let is_wanted =
            |tensor: &Tensor| experts::is_merged(tensor) && !patterns.leave_out(model, tensor);
        let has_own_experts = layers.has_own_experts() && model.tensors.values().any(is_wanted);
        match orders.format {
            Format::Fp8Block => Self::FineGrainedFp8,
            Format::Mxfp4 if has_own_experts && orders.mixes.is_empty() => Self::GptOss,
            _ => Self::CompressedTensors,
        }
    }
}

/// What becomes of one tensor.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) layer: Layer,
    pub(crate) wish: Wish,
    /// Its scheme, if it is quantized.
    pub(crate) format: Format,
    /// Why it is not quantized.
    pub(crate) reason: Option<Reason>,
    /// The same, but for a fused layer it is the reason of the member that holds it back.
    cause: Option<Reason>,
}

pub(crate) struct Recipe<'a> {
    /// By the tensors' names.
    pub(crate) choices: BTreeMap<&'a str, Choice<'a>>,
    pub(crate) container: Container,
    /// How many weights of a row share a scale in each scheme, unless all do.
    pub(crate) group_sizes: BTreeMap<Format, Option<usize>>,
    pub(crate) suggested_group_size: Option<usize>,
    pub(crate) linear_weights: LinearWeights,
}

/// The weights that are quantized together or not at all. Most sets have one.
type Set<'a> = Vec<Choice<'a>>;

impl<'a> Recipe<'a> {
    /// Refuses to quantize nothing, and to leave most of a model alone unasked.
    pub(crate) fn new(
        orders: &Orders,
        model: &'a Model,
        layers: &Layers<'_>,
        patterns: &Patterns,
    ) -> Result<Self> {
        let container = Container::of(orders, model, layers, patterns);
        let mut sets = sets(model, layers, patterns, orders.format, container);
        for choice in sets.iter_mut().flatten() {
            choice.reason = objection(choice, layers, container);
        }
        let widths = |format: Format, width| {
            let is_open = |choice: &Choice<'_>| choice.format == format && choice.reason.is_none();
            Widths::of(sets.iter().filter(|set| set.iter().all(is_open)), width)
        };
        let mut group_sizes = BTreeMap::new();
        for format in orders.mixes.iter().map(|mix| mix.format).chain([orders.format]) {
            let fitted = || widths(format, group_size::width_that_keeps_codes).best_size();
            let fitted = || (format.groups() == Some(GroupSizes::Fitted)).then(fitted);
            group_sizes
                .insert(format, format.group_size(orders.group_size_of(format))?.or_else(fitted));
        }
        let size_to_better =
            group_sizes[&orders.format].filter(|_| orders.format.has_free_group_size());
        let suggested_group_size = size_to_better
            .and_then(|size| widths(orders.format, group_size::width).better_size(size));
        for set in &mut sets {
            for choice in set.iter_mut().filter(|choice| choice.reason.is_none()) {
                let (width, size) = (group_size::width(choice), group_sizes[&choice.format]);
                choice.reason = size
                    .is_some_and(|size| !width.is_multiple_of(size))
                    .then_some(Reason::GroupSize);
            }
            hold_back_together(set);
        }
        let choices = sets.into_iter().flatten().map(|choice| (choice.tensor.name(), choice));
        let choices: BTreeMap<_, _> = choices.collect();
        let linear_weights = count_linear_weights(choices.values(), layers);
        let recipe = Self { choices, container, group_sizes, suggested_group_size, linear_weights };
        recipe.check_is_enough(model, layers, orders.format)?;
        patterns.check_mixes_reach(model, recipe.quantized().map(|choice| choice.tensor))?;
        Ok(recipe)
    }

    /// The choices of the tensors that are quantized.
    pub(crate) fn quantized(&self) -> impl Iterator<Item = &Choice<'a>> + Clone {
        self.choices.values().filter(|choice| choice.reason.is_none())
    }

    /// The type of the tensors that are not quantized, if they do not keep their own.
    pub(crate) fn float_type(&self) -> Option<DataType> {
        self.quantized().find_map(|choice| choice.format.float_type())
    }

    fn check_is_enough(&self, model: &Model, layers: &Layers<'_>, format: Format) -> Result<()> {
        let is_skipped = |choice: &&Choice<'_>| {
            is_linear(choice, layers)
                && matches!(
                    choice.cause,
                    Some(Reason::GroupSize | Reason::OtherType | Reason::MergedExperts)
                )
        };
        let skipped: Vec<&Choice<'_>> = self.choices.values().filter(is_skipped).collect();
        let skipped_weights: u64 = skipped.iter().map(|x| x.tensor.element_count()).sum();
        let LinearWeights { quantized, all } = self.linear_weights;
        let (problem, shown) = if quantized.tensors == 0 {
            let matrices = self.choices.values().filter(|x| x.layer != Layer::NoMatrix);
            (format!("has no weight to quantize to {format}"), matrices.collect())
        } else if 2 * skipped_weights > all.weights {
            let percent = 100 * skipped_weights / all.weights;
            (format!("would have {percent}% of its linear weights left alone in {format}"), skipped)
        } else {
            return Ok(());
        };
        let mut by_reason = BTreeMap::<Reason, Vec<&str>>::new();
        for choice in shown {
            if let Some(reason) = choice.reason {
                by_reason.entry(reason).or_default().push(choice.tensor.name());
            }
        }
        let mut fix = match self.suggested_group_size {
            _ if by_reason.contains_key(&Reason::MergedExperts) && layers.has_own_experts() => {
                "use mxfp4 alone, the only scheme in which loaders take gpt-oss's experts, or exclude them \
                 (--exclude=experts)"
                    .into()
            }
            _ if by_reason.contains_key(&Reason::MergedExperts) => {
                "to quantize only the rest, exclude the experts (--exclude='*experts' or '*moe')"
                    .into()
            }
            Some(size) => format!("use a group size of {size} (--group-size={size})"),
            None if by_reason.contains_key(&Reason::GroupSize) => "use int8 or fp8".into(),
            None if by_reason.contains_key(&Reason::OtherType) => "convert it to f32 first".into(),
            None => "include the weights of linear layers by name, if it has any".into(),
        };
        for (reason, names) in by_reason {
            fix += &format!("\n  {} such as {}: {reason}", names.len(), names[0].escape_debug());
        }
        Err(Error::new(ErrorKind::InvalidArgument, model.name(), problem, fix))
    }
}

/// Puts each tensor into its set. A pattern that includes one member, or gives it a scheme, does so for
/// them all.
fn sets<'a>(
    model: &'a Model,
    layers: &Layers<'_>,
    patterns: &Patterns,
    format: Format,
    container: Container,
) -> Vec<Set<'a>> {
    let mut single = BTreeMap::new();
    for (name, tensor) in &model.tensors {
        let (layer, wish) = (layers.layer(tensor), patterns.wish(model, tensor));
        single.insert(
            name.as_str(),
            Choice { tensor, layer, wish, format, reason: None, cause: None },
        );
    }
    let mut sets: Vec<Set<'_>> = Vec::new();
    for modules in fused::sets_of_one_format(&fused::matrix_modules(model)) {
        let take = |module: &&str| single.remove(format!("{module}.weight").as_str());
        sets.push(modules.iter().filter_map(take).collect());
    }
    if container == Container::GptOss {
        // vLLM takes the experts of every layer for MXFP4.
        let merged = single.extract_if(.., |_, choice| experts::is_merged(choice.tensor));
        sets.push(merged.map(|(_, choice)| choice).collect());
    }
    sets.extend(single.into_values().map(|choice| vec![choice]));
    for set in &mut sets {
        let is_included = set.iter().any(|choice| choice.wish == Wish::Included);
        let mixed = patterns.mixed_format(model, set.iter().map(|choice| choice.tensor));
        for choice in set {
            choice.format = mixed.unwrap_or(format);
            if is_included && choice.wish == Wish::NotIncluded {
                choice.wish = Wish::Included;
            }
        }
    }
    sets
}

/// Why a tensor is not quantized, whatever the group size.
fn objection(choice: &Choice<'_>, layers: &Layers<'_>, container: Container) -> Option<Reason> {
    let (tensor, is_gpt_oss) = (choice.tensor, container == Container::GptOss);
    Some(match (choice.layer, choice.wish) {
        (Layer::NoMatrix, _) => Reason::NoMatrix,
        (Layer::Embedding, _) => Reason::Embedding,
        (Layer::NotLinear, _) => Reason::NotLinear,
        (Layer::CutOnLoad, _) => Reason::CutOnLoad,
        (_, Wish::Excluded | Wish::NotIncluded) => Reason::Pattern,
        (_, Wish::None) if layers.tower(tensor.module()).is_some() => Reason::Tower,
        (Layer::Outside, Wish::None) => Reason::OutsideLayers,
        (Layer::Unknown, Wish::None) => Reason::Unknown,
        _ if is_gpt_oss && !experts::is_merged(tensor) => Reason::OnlyExperts,
        (Layer::MergedExperts, _) if !is_gpt_oss => Reason::MergedExperts,
        _ if !matches!(tensor.data_type(), Some(F32 | F16 | Bf16)) => Reason::OtherType,
        (_, Wish::None) if layers.stays_wide(tensor, choice.format.float_type()) => Reason::Wide,
        _ => return None,
    })
}

/// Leaves a whole set alone if one of its members is.
fn hold_back_together(set: &mut Set<'_>) {
    let reasons = || set.iter().filter_map(|choice| choice.reason);
    // What the user asked for comes first, since it does not count as skipped.
    let cause = reasons().find(|&reason| reason == Reason::Pattern).or(reasons().next());
    for choice in set {
        choice.cause = cause;
        choice.reason = choice.reason.or(cause.map(|_| Reason::Fused));
    }
}

/// Whether a tensor counts among the linear weights: it is quantized, or it is a linear layer's in
/// the repeated layers and outside the towers.
fn is_linear(choice: &Choice<'_>, layers: &Layers<'_>) -> bool {
    let is_linear_layer =
        matches!(choice.layer, Layer::Linear | Layer::MergedExperts | Layer::CutOnLoad);
    choice.reason.is_none() || is_linear_layer && layers.tower(choice.tensor.module()).is_none()
}

fn count_linear_weights<'a>(
    choices: impl Iterator<Item = &'a Choice<'a>>,
    layers: &Layers<'_>,
) -> LinearWeights {
    let mut counts = LinearWeights::default();
    for choice in choices.filter(|choice| is_linear(choice, layers)) {
        let add = |amount: &mut Amount| {
            amount.tensors += 1;
            amount.weights += choice.tensor.element_count();
        };
        add(&mut counts.all);
        if choice.reason.is_none() {
            add(&mut counts.quantized);
        }
    }
    counts
}
