//! What transformers 5.27, vLLM 0.36 and their neighbours expect, as data.

use super::Names;
pub(crate) use super::architectures::*;
pub(crate) use super::experts::*;
pub(crate) use super::files::*;
pub(crate) use super::schemes::*;

// What the tensors of a quantized weight are called, after its module's name.

pub(crate) const PACKED: &str = "weight_packed";
pub(crate) const SCALE: &str = "weight_scale";
pub(crate) const BLOCK_SCALE: &str = "weight_scale_inv";
pub(crate) const GLOBAL_SCALE: &str = "weight_global_scale";
pub(crate) const ZERO_POINT: &str = "weight_zero_point";
pub(crate) const SHAPE: &str = "weight_shape";

// Which layer a matrix belongs to, by the last part of its module's name.

/// Linear layers, beside those that have one of [`LINEAR_WORDS`].
pub(crate) const LINEAR: Names = Names(
    "attention_out attn_out c_fc_0 c_fc_1 conv_out_layer dense1 dense2 down e2e_query e2w_query fc1
    fc11 fc12 fc2 fc3 fc_in fc_out ff_out ffn ffn_output intermediate k k_head k_lin key
    key_global key_net layer_1 layer_2 layout_key layout_query layout_value lin1 lin2 linear1
    linear2 o out_lin output output_gate pointwise_conv1 pointwise_conv2 project_k project_q
    project_v pwconv1 pwconv2 q q_head q_lin qkv query query_global query_key query_key_value
    query_net receptance reduction to_k to_key to_kv to_out to_q to_qkv to_query to_v up v v_head
    v_lin value value_global value_net w1 w12 w13_dn w2 w2_md w2e_query w3 w_0 w_1 W_down w_out
    W_up weights_in weights_out Wi wi wi_0 wi_1 Wk wk wk_dv wkv wkv_a_with_mqa wkv_b Wo wo wo_a
    wo_b wo_ud Wq wq wq_a wq_b wq_du Wqkv wqkv wr_du Wv wv wv_dv",
);
pub(crate) const LINEAR_WORDS: Names = Names("dense linear proj projection");

/// Embeddings, beside those that have one of [`EMBEDDING_WORDS`].
pub(crate) const EMBEDDINGS: Names = Names("shared wte wpe relative_attention_bias");
pub(crate) const EMBEDDING_WORDS: Names = Names("emb embed embeds embedding embeddings");

/// Heads that may share an embedding's weight, and then are in no file.
pub(crate) const HEADS: Names = Names(
    "lm_head decoder embed_out generator_lm_head lm_loss output_projection proj_out vocab_projector",
);

/// Routers, and other small layers that a loader builds with no quantization.
pub(crate) const NEVER_QUANTIZED: Names =
    Names("gate router shared_expert_gate weights_proj eh_proj");

/// Modules whose children are routers.
pub(crate) const ROUTER_HOLDERS: Names = Names("gate router");

/// GPT-2's `Conv1D` layers have these names, and are transposed.
pub(crate) const CONV1D: Names = Names("c_attn c_fc c_proj q_attn");
/// The architectures in which those names are linear layers.
pub(crate) const WITHOUT_CONV1D: Names = Names("exaone gpt_bigcode gpt_neo qwen starcoder2");

/// Linear layers that transformers cuts into several as it loads them. It would cut their scales
/// and shapes in the same way, so they are left alone.
pub(crate) struct CutOnLoad {
    pub(crate) architectures: Names,
    /// The ends of their modules' names.
    pub(crate) endings: Names,
}

const fn cut_on_load(architectures: &'static str, endings: &'static str) -> CutOnLoad {
    CutOnLoad { architectures: Names(architectures), endings: Names(endings) }
}

pub(crate) const CUT_ON_LOAD: &[CutOnLoad] = &[
    cut_on_load("gte", ".attention.qkv_proj .mlp.up_gate_proj"),
    cut_on_load("jina_embeddings_v3 nomic_bert", ".Wqkv"),
    cut_on_load("kimi_k25", ".wqkv"),
    cut_on_load("lara_mini", ".linear_attn.in_proj"),
    cut_on_load("param2moe sarvam_moe", ".query_key_value"),
    cut_on_load("radio", ".attn.qkv"),
];

/// A module with one of these words, before the first layer number, is a tower: it encodes or
/// decodes images or sound for a language model.
pub(crate) const TOWER_WORDS: Names = Names(
    "vision visual image img video vit vpm siglip sam audio apm speech sound tts talker token2wav
    code2wav codec vocoder vqmodel qformer resampler perceiver projector connector protein tower",
);

/// The classes of generative language models.
pub(crate) const GENERATIVE_CLASSES: Names =
    Names("*ForCausalLM *LMHeadModel *ForConditionalGeneration *ForImageTextToText *Chat*");
/// The modules that hold such a model inside a larger one. Beside them, `encoder` is a tower too.
pub(crate) const LANGUAGE_MODELS: Names = Names("language_model llm");
/// The modules that show such a model, where the configuration names no class.
pub(crate) const GENERATIVE_MODULES: Names = Names("lm_head embed_tokens");

/// The classes that sentence-transformers runs. It calls their `forward` itself, which passes
/// compressed-tensors' hook by.
pub(crate) const ENCODER_CLASSES: Names =
    Names("*Model *ForSequenceClassification *ForMaskedLM *ForPreTraining");

/// Modules that llm-compressor's recipes ignore by habit. All are left alone anyway, so a pattern
/// for one is no mistake in a model that lacks it.
pub(crate) const USUALLY_IGNORED: Names = Names(
    "lm_head language_model.lm_head model.embed_tokens model.layers.0.mlp.gate
    model.layers.0.mlp.router model.layers.0.mlp.shared_expert_gate model.layers.0.feed_forward.router
    model.layers.0.block_sparse_moe.gate visual.x model.visual.x vision_tower.x model.vision_tower.x
    vision_model.x model.vision_model.x audio_tower.x model.audio_tower.x multi_modal_projector.x
    model.multi_modal_projector.x",
);

/// Their neighbours that are quantized.
pub(crate) const USUAL_LINEAR_WEIGHTS: Names = Names(
    "model.layers.0.mlp.down_proj.weight model.layers.0.feed_forward.down_proj.weight
    model.layers.0.block_sparse_moe.experts.0.w2.weight language_model.layers.0.mlp.down_proj.weight",
);

// Which layers are fused.

/// Linear layers of one module that vLLM loads into a single weight.
pub(crate) struct Fusion {
    /// That weight's layer.
    pub(crate) name: &'static str,
    /// The layers that a module must have.
    pub(crate) needed: Names,
    /// The layers that join them where the module has them.
    pub(crate) optional: Names,
}

const fn fusion(name: &'static str, needed: &'static str, optional: &'static str) -> Fusion {
    Fusion { name, needed: Names(needed), optional: Names(optional) }
}

/// A layer belongs to the first of these that its module has.
pub(crate) const FUSIONS: &[Fusion] = &[
    fusion(
        "in_proj_qkvgfab",
        "q_proj k_proj v_proj b_proj",
        "f_a_proj forget_gate.f_a_proj g_proj g_a_proj",
    ),
    fusion("qkv_proj", "q_proj k_proj", "v_proj g_proj output_gate_proj"),
    fusion("kv_proj", "k_proj v_proj", ""),
    fusion("kv_proj", "key_proj value_proj", "query_proj"),
    fusion("qkv_proj", "query key value", ""),
    fusion("qkv_proj", "q k v", ""),
    fusion("qkv_proj", "wq wk wv", ""),
    fusion("qkvr", "wq_du wk_dv wv_dv", "wr_du"),
    fusion("fused_qkv_a_proj", "q_a_proj kv_a_proj_with_mqa", "g_proj"),
    fusion("fused_qkv_a_proj", "wq_a wkv_a_with_mqa", ""),
    fusion("fused_wqa_wkv", "q_a_proj kv_proj", ""),
    fusion("fused_wqa_wkv", "wq_a wkv", ""),
    fusion("wk_weights_proj", "wk weights_proj", ""),
    fusion("in_proj_qkvz", "in_proj_qkv in_proj_z", ""),
    fusion("in_proj_ba", "in_proj_b in_proj_a", ""),
    fusion("gate_up_proj", "gate_proj up_proj", ""),
    fusion("gate_up_proj", "w1 w3", ""),
    fusion("gate_up_proj", "w1 w2 c_proj", ""),
    fusion("gate_up_proj", "fc1 fc3", ""),
    fusion("gate_up_proj", "fc11 fc12", ""),
    fusion("gate_up_proj", "c_fc_0 c_fc_1", ""),
    fusion("gate_up_proj", "wi_0 wi_1", ""),
    fusion("merged_proj", "gate_proj dense_h_to_4h", ""),
    fusion("fused_wkv_wgate", "kv_proj gate_proj", ""),
    fusion("fused_wkv_wgate", "wkv wgate", ""),
];

// Which tensors stay wide.

/// Tensors that a loader holds in f32 although the model has 16 bits.
pub(crate) struct HeldInF32 {
    /// Their `model_type`, or their class in diffusers.
    pub(crate) architectures: Names,
    /// A tensor is held so if its name has one of these texts.
    pub(crate) texts: Names,
    pub(crate) beside: Beside,
}

/// The types of the rest of the model, with which a tensor is held in f32.
#[derive(PartialEq, Eq)]
pub(crate) enum Beside {
    F16,
    F16OrBf16,
}

const fn always(architectures: &'static str, texts: &'static str) -> HeldInF32 {
    HeldInF32 {
        architectures: Names(architectures),
        texts: Names(texts),
        beside: Beside::F16OrBf16,
    }
}

const fn beside_f16(architectures: &'static str, texts: &'static str) -> HeldInF32 {
    HeldInF32 { architectures: Names(architectures), texts: Names(texts), beside: Beside::F16 }
}

pub(crate) const HELD_IN_F32: &[HeldInF32] = &[
    // These biases decide between experts by tiny differences, in every model that has them.
    always("*", "e_score_correction_bias expert_bias router_bias"),
    always(
        "axk1 axk2 bailing_hybrid beam deepseek_ocr2 deepseek_v2 deepseek_v3 deepseek_v32 dots1
        dots3_note* ernie4_5_moe ernie4_5_vl_moe exaone_moe flint glm4_moe glm4_moe_lite glm4v_moe*
        glm5_next* glm_moe_dsa hy_v3 hy_v4* inkling2* kimi_k2* kimi_linear mimo_v2_flash minicpm5_moe
        mistral_large4* muse_spark* nemotron_h solar_open unlimited_ocr",
        "gate.weight",
    ),
    always("bailing_hybrid glm5_next*", "conv1d dt_bias A_log _hc.base _hc.scale"),
    always("kimi_linear olmo_hybrid", "dt_bias A_log"),
    always("deepseek_v4", "_hc hc_ sink position_bias .ape norm"),
    always("hy_v4*", "fn scale base weights_proj k_norm sinks lm_head"),
    always("inkling*", "sconv gate.global_scale _convolution attention_input mlp_input final_input"),
    always("inkling2_loop*", "message_input message_gate_proj forget_gate_proj"),
    always("ergo", "embed_tokens tok_embeddings norm _residual gate_kernel gate.linear.weight"),
    always("muse_spark*", "_residual_gate"),
    always("flint openai_privacy_filter", "sinks softmax_offset"),
    always("esmfold2", "fourier norm.weight norm.bias norm_mix norm_start norm_single boundaries distogram_head"),
    always("gradium_phonon_tts pocket_tts", "latent_mean latent_std freqs"),
    always("apertus1p5", "vision_tokenizer audio_tokenizer"),
    always("cohere_asr_v2", "alignment_head"),
    always("granite_speech5*", "conv.norm"),
    always("kyutai_speech_to_text", "codec_model"),
    always("nemotron3_5_transcribe", "audio_tower multi_modal_projector"),
    always("slanext", "structure_attention_cell structure_generator"),
    always("voxtral*", "embed_positions"),
    beside_f16("mt5 pop2piano t5 udop umt5", ".wo."),
    beside_f16("afmoe gpt_oss", "norm"),
    beside_f16("axk2 deepseek_v32 glm_moe_dsa mistral_large4*", "indexer.weights_proj"),
    beside_f16("blip-2", "query_tokens qformer"),
    beside_f16("instructblip instructblipvideo", "query_tokens"),
    beside_f16("deepseek_v4", "compressor.wkv compressor.wgate weights_proj"),
    beside_f16("inkling2_loop*", "_message_gate.down_proj"),
    beside_f16("longcat_flash", "classifier.weight"),
    beside_f16("rwkv", "time_decay time_first"),
    always(
        "Wan*Transformer3DModel SkyReelsV2Transformer3DModel ChronoEditTransformer3DModel",
        "time_embedder scale_shift_table norm1 norm2 norm3",
    ),
];

/// Architectures that transformers runs only in f32. Their files may be narrower, but their
/// configuration keeps its type, so that the loader widens them.
pub(crate) const RUN_ONLY_IN_F32: Names = Names("dab-detr fnet mra xlnet");
