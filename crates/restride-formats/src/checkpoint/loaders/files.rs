//! The part of the table that says where loaders look for things, and which files they need.

use super::Names;

// Where a quantization may be described.

/// The keys of `config.json`, in its object or in any object inside it.
pub(crate) const QUANTIZATION_KEYS: Names = Names("quantization_config compression_config");
/// The files in which ModelOpt, AutoAWQ and AutoGPTQ describe theirs.
pub(crate) const MODELOPT_FILE: &str = "hf_quant_config.json";
pub(crate) const AWQ_FILE: &str = "quant_config.json";
pub(crate) const GPTQ_FILE: &str = "quantize_config.json";
/// Those, and the one of other libraries.
pub(crate) const QUANTIZATION_FILES: Names =
    Names("hf_quant_config.json quant_config.json quantize_config.json quantization_config.json");

// Which files a loader or a model card needs.

/// How loaders name a model's weights, in the order of their preference.
pub(crate) const WEIGHT_STEMS: Names = Names("model diffusion_pytorch_model adapter_model");
/// The precisions that may follow a stem, in the order in which a source is looked for.
pub(crate) const VARIANTS: Names = Names("fp32 bf16 fp16");
/// Other frameworks' stems and other variants, which are never a source but do mark a model.
pub(crate) const OTHER_WEIGHT_STEMS: Names =
    Names("pytorch_model tf_model flax_model consolidated");
pub(crate) const OTHER_VARIANTS: Names = Names("fp8 ema non_ema");
pub(crate) const WEIGHT_EXTENSIONS: Names = Names("safetensors bin pth h5 msgpack");

/// What a loader reads before the weights.
pub(crate) const CONFIGURATION_FILES: Names =
    Names("config.json model_index.json adapter_config.json modules.json");
/// Those among them without which nothing in the folder loads.
pub(crate) const MAIN_CONFIGURATION_FILES: Names = Names("config.json model_index.json");
/// Makes transformers apply the folder's adapter to the folder's model.
pub(crate) const ADAPTER_CONFIGURATION: &str = "adapter_config.json";

/// Settings that a loader applies to whichever model is beside them.
pub(crate) const SETTING_FILES: Names =
    Names("generation_config.json sentence_bert_config.json config_sentence_transformers.json");
/// The subfolder whose chat templates a tokenizer adds to its own.
pub(crate) const TEMPLATE_FOLDER: &str = "additional_chat_templates";

/// The files from which a tokenizer or a processor is put together. One that is left from an old
/// model adds to the new one's, or wins over them. These are removed, so each is named exactly.
pub(crate) const PREPROCESSING_FILES: Names = Names(
    "added_tokens.json chat_template.jinja chat_template.json merges.txt preprocessor_config.json
    processor_config.json sentencepiece.bpe.model special_tokens_map.json spiece.model tekken.json
    tokenizer.json tokenizer.model tokenizer_config.json video_preprocessor_config.json vocab.json
    vocab.txt",
);

/// Settings, tokenizers, processors and the code of custom models.
pub(crate) const COMPANION_FILES: Names = Names(
    "generation_config.json *processor_config.json feature_extractor_config.json scheduler_config.json
    sentence_*_config.json config_sentence_transformers.json router_config.json open_clip_config.json
    configuration.json alphabet.json attrs.json unigrams.txt *.arpa *.binary *tokenizer*.json *tokenizer*.model* *vocab*.json
    *vocab*.txt *.vocab merges.txt *.model *.spm *.tiktoken *.tokenizer tekken.json added_tokens.json
    special_tokens_map.json chat_template* *.jinja normalizer.json bpe.codes dict.txt emoji.json
    word_shape.json word_pronunciation.json byte_maps.json speaker_embeddings_path.json
    modeling*.py configuration*.py tokenization*.py *processing*.py feature_extraction*.py
    pipeline*.py handler.py __init__.py",
);

/// The model card, and the terms that must stay with the weights.
pub(crate) const DOCUMENTATION_FILES: Names = Names(
    "README README.md README.txt README?*.md LICENSE* LICENCE* *_LICENSE* NOTICE* COPYING* *POLICY*.md MODEL_CARD* CITATION*
    .gitattributes",
);
/// What a model card may show.
pub(crate) const MEDIA_FILES: Names =
    Names("*.png *.jpg *.jpeg *.gif *.svg *.webp *.mp4 *.wav *.pdf");

pub(crate) const WEIGHT_FILES: Names = Names("*.safetensors *.bin *.pt *.pth *.index*.json");

/// Weights that hold a folder's model once more, if the folder has it as safetensors.
pub(crate) const COPIES_OF_WEIGHTS: Names = Names(
    "model.* model-*-of-* *pytorch_model* consolidated* open_clip_model.* tf_model* flax_model*
    rust_model* openvino_* ggml-*",
);

/// What training and other tools leave in a model's folder.
pub(crate) const NEVER_CARRIED: Names = Names(
    "checkpoint* original onnx openvino* coreml wandb* runs logs __pycache__ scheduler.pt
    scheduler.bin scaler.pt *~",
);
/// A file or a subfolder with one of these words in its name is training data, the state of a
/// training run or an earlier save, unless it is code.
pub(crate) const TRAINING_WORDS: Names = Names(
    "backup bak best ckpt dataset epoch eval last old optim optimizer rng state states step test
    train trainer training val valid validation",
);
/// One with one of these words is a secret.
pub(crate) const SECRET_WORDS: Names =
    Names("credential credentials password secret secrets token");

/// Weights beside a pipeline's parts that add to them. Any others there are the whole pipeline.
pub(crate) const ADD_ON_WEIGHTS: Names = Names("*lora* *embed* *adapter*");

/// Subfolders that a loader opens although nothing names them.
pub(crate) const COMPANION_FOLDERS: Names =
    Names("*tokenizer* *processor* additional_chat_templates language_model");
