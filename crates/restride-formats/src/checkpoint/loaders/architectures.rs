//! The part of the table that lists architectures, by their `model_type`.
//!
//! Each was built at a tiny size, converted and loaded. `cargo xtask checkpoints sweep` fails if an
//! architecture cannot do what its list says, and names those that could move to an earlier list.

use super::Names;

/// transformers runs these from their codes, in every scheme.
pub(crate) const RUN_FROM_CODES: Names = Names(
    "afmoe aimv2_vision_model albert apertus apertus1p5_text arcee audioflamingo3 axk1 aya_vision
    beam bert bert-generation big_bird biogpt bitnet bloom camembert canine clip_text_model
    clip_vision_model codegen cohere cohere2 cohere2_moe cohere2_vision cohere_asr_v2_encoder
    conditional_detr convbert convnext cosmos3_edge_text cpmant cwm dab-detr data2vec-audio
    data2vec-text data2vec-vision deberta deberta-v2 deepseek_v2 deepseek_v3 deepseek_v32
    deepseek_vl deepseek_vl_hybrid deformable_detr detr diffllama dinov3_convnext distilbert doge
    donut-swin dpr dpt electra embedding_gemma2 embedding_gemma2_text ernie ernie4_5 ernie4_5_moe
    esmc eurobert evolla exaone exaone4 exaone4_5 exaone_moe falcon_h1 flaubert flex_olmo flint
    focalnet funnel fuyu gemma gemma2 gemma3 gemma3_text gemma4 gemma4_text gemma4_unified
    gemma4_unified_text git glm glm4 glm46v glm4_moe glm4_moe_lite glm4v glm4v_moe glm4v_moe_text
    glm4v_text glm5_next glm5_next_text glm_image glm_image_text glm_moe_dsa glm_ocr glm_ocr_text
    glmasr glmga glpn got_ocr2 gpt_neo gpt_neox gpt_neox_japanese gptj granite granite_docling
    granite_docling_text granite_speech granite_speech_plus granite_swa helium higgs_audio_v2
    hubert hy_v3 hyperclovax hyperclovax_vision_v2 idefics2 idefics3 inkling_text internlm3
    internvl internvl_vision iquestcoder jais2 kimi_k25 kolibri1 kosmos-2.5 laguna lasr_ctc
    lasr_encoder layoutlm levit lfm2 lfm2_vl lfm3 lfm3_vl lighton_ocr llama llava llava_next
    llava_next_video llava_onevision llava_onevision1_5 longcat_flash longformer luke markuplm
    maskformer-swin megatron-bert mellum minicpm3 minicpm_ocr minicpmv4_6 minicpmv4_7 minimax
    minimax_m2 ministral3 mistral mistral3 mistral4 mixtral mllama mobilebert molmo2_text
    molmo3_text moshi moss_transcribe_diarize mpnet mpt muse_glimmer muse_glimmer_text
    musicflamingo nemotron3_5_transcribe_asr_audio nemotron3_diarization_audio
    nemotron_asr_streaming_encoder nystromformer olmo olmo2 olmo3 olmo_hybrid olmoe omniasr opt
    ovis2 paddleocr_vl paligemma parakeet_ctc parakeet_encoder param2moe persimmon phi phi3
    phi4_multimodal pixtral pp_chart2table qianfan_ocr_vision qwen2 qwen2_5_vl qwen2_5_vl_text
    qwen2_audio qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text
    qwen3_5_text qwen3_asr qwen3_moe qwen3_next qwen3_vl qwen3_vl_text qwen4 qwen4_moe
    qwen4_moe_text qwen4_text rembert roberta roberta-prelayernorm roc_bert roformer
    sam3_vision_model sam3_vit_model sam_hq_vision_model sam_vision_model sarvam_mla sarvam_moe
    seed_oss sew sew-d shieldgemma2 smollm3 smolvlm solar_open splinter stablelm starcoder2 swinv2
    table-transformer tapas trocr ultrabert unispeech unispeech-sat vaultgemma video_llama_3
    video_llava vipllava visual_bert voxtral wav2vec2 wav2vec2-bert wav2vec2-conformer xglm xlm
    xlm-roberta xlm-roberta-xl yolos yoso youtu",
);

/// transformers runs these from the codes of `fp8-block`. The other schemes leave the decoding to a
/// hook on the whole model, and these read a weight before that hook has run.
pub(crate) const RUN_FROM_BLOCK_CODES: Names = Names(
    "aimv2 altclip audio-spectrogram-transformer axk2 bart beit bigbird_pegasus blenderbot
    blenderbot-small canary chinese_clip chinese_clip_vision_model cohere_asr cosmos3_edge
    cosmos3_omni ctrl cvt deepseek_v4 dinov3_vit encoder-decoder falcon_mamba fnet fsmt
    gpt_bigcode groupvit hiera hy_v4 hy_v4_vl hy_v4_vl_text ijepa kimi_linear led m2m_100 mamba
    marian mbart minicpm5_moe mistral_large4 mistral_large4_text mlcd mlcd_vision_model modernbert
    modernbert-decoder modernvbert moonshine mra mvp nanochat nemotron3_5_asr
    nemotron_asr_streaming neomme ovis2_5 owlvit parakeet_rnnt parakeet_tdt pegasus pegasus_x
    phimoe pixio plbart pp_formulanet prophetnet pvt pvt_v2 recurrent_gemma segformer
    siglip_vision_model speech_to_text speecht5 swin t5gemma t5gemma2 ultravbert
    vision-encoder-decoder vit vit_mae vit_msn vitdet whisper xlnet xlstm",
);

/// transformers runs these only if it decodes them as it loads them. Most have layers that it
/// renames or splits, so that the configuration cannot name them.
pub(crate) const RUN_DECODED: Names = Names(
    "clip clipseg convnextv2 deit ergo falcon gte ibert inkling2 inkling2_loop inkling2_loop_text
    inkling2_text jina_embeddings_v3 llama4 llama4_text longt5 mamba2 metaclip_2 minimax_m3_vl mt5
    nemotron_h nemotron_h_omni nllb-moe nomic_bert owlv2 radio rwkv seamless_m4t seamless_m4t_v2
    swiftformer switch_transformers t5 tipsv2_text_model umt5 wavlm",
);

/// vLLM loads these into its own models with the weights that were meant.
pub(crate) const SERVED_BY_VLLM: Names = Names(
    "apertus arcee audioflamingo3 bert bloom clip cohere cohere2 cohere2_moe cwm deepseek_v3
    embedding_gemma2 ernie4_5 exaone exaone4 exaone4_5 exaone_moe flex_olmo gemma gemma2
    gemma3_text glm glm4 glm4v glm_ocr glmasr gpt_bigcode gpt_neox gpt_oss gptj granite
    granite_speech granite_speech_plus granite_swa granitemoe granitemoe_swa granitemoeshared
    hyperclovax idefics3 internlm3 internvl iquestcoder jais2 kolibri1 lfm3 lfm3_vl llama llama4
    llama4_text mellum minicpm3 ministral3 mistral mistral3 mixtral modernbert-decoder olmo olmo2
    olmo3 olmoe opt paddleocr_vl phi phi3 qwen2 qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3
    qwen3_moe qwen3_vl roberta sarvam_mla seed_oss smollm3 smolvlm stablelm starcoder2 vaultgemma
    whisper youtu",
);
