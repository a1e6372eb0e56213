#include "lib/Import/Checkpoint/HarmlessKeys.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fnmatch.h>
#include <ranges>
#include <span>

namespace rlx {
namespace {

/// The first rule that matches a key applies.
struct Rule {
  /// Separated by spaces.
  std::string_view globs;
  /// A JSON array of the values that disable the feature. If it is empty, every
  /// value is harmless.
  std::string_view neutralValues;
};

constexpr Rule kGgufGlobalRules[] = {
    // Samplers that the runtime lacks, and their parameters.
    {"general.sampling.mirostat general.sampling.xtc_probability", "[0]"},
    {"general.sampling.mirostat_* general.sampling.xtc_threshold"},
    {"general.sampling.penalty_last_n", "[-1]"},
    {"general.sampling.*", "[]"},
    // Descriptions, and keys that the container and tokenizer readers check.
    {"general.* split.* tokenizer.*"},
    // The provenance that quantisers and publishers add.
    {"quantize.* imatrix.* training.* mradermacher.* nicoboss.* unsloth.*"},
};

constexpr Rule kGgufArchitectureRules[] = {
    // Sizes of tensors that this model lacks, or that other keys determine.
    {"feed_forward_length expert_feed_forward_length "
     "expert_shared_feed_forward_length full_attention_interval "
     "attention.head_dim"},
    // The epsilon of the kind of norm that the architecture does not use.
    {"attention.layer_norm_epsilon attention.layer_norm_rms_epsilon"},
    // M-RoPE divides the rotary pairs among the axes of an image. A text token
    // has the same position on every axis.
    {"rope.dimension_sections rope.section_order rope.mrope_section "
     "rope.mrope_interleaved mrope_sections"},
    // These describe the training, or apply only to a scaling that is unused.
    {"rope.scaling.finetuned rope.scaling.original_context_length "
     "rope.scale_linear"},
    // Pooling applies to embeddings, not to logits.
    {"pooling_type"},
    // Ollama embeds the other modalities' encoders.
    {"vision.* clip.vision.* audio.* mm.* image_token_id "
     "vision_start_token_id vision_end_token_id n_deepstack_layers"},
    {"tensor_data_layout", R"(["reference", "Meta AI original pth"])"},
    // llama.cpp's model saver writes these for every architecture.
    {"expert_used_count expert_shared_count leading_dense_block_count "
     "nextn_predict_layers moe_every_n_layers embedding_length_out "
     "attn_logit_softcapping final_logit_softcapping attention.scale "
     "attention.shared_kv_layers rope.scaling.yarn_log_multiplier",
     "[0]"},
    {"logit_scale embedding_scale residual_scale expert_weights_scale "
     "expert_gating_func expert_group_count expert_group_used_count",
     "[0, 1]"},
    {"swin_norm", "[false]"},
};

constexpr Rule kModelConfigRules[] = {
    // Bookkeeping of transformers and of the tools that save through it.
    {"_* architectures auto_map custom_pipelines model_type model_name "
     "name_or_path transformers_version transformers.js_config dtype "
     "torch_dtype unsloth* is_llama_config tokenizer_class prefix "
     "finetuning_task task_specific_params id2label label2id num_labels "
     "problem_type summary_* *_token_id *_token_ids *_token_index "
     "ignore_index keys_to_ignore_at_inference max_sequence_length "
     "max_seq_len model_max_length seq_length n_ctx n_special "
     "predict_special_tokens"},
    // Training.
    {"*dropout* *_pdrop initializer_range pretraining_tp "
     "gradient_checkpointing router_aux_loss_coef router_jitter_noise "
     "loss_type rope_scaling.finetuned"},
    // How transformers executes the model, and what it returns.
    {"use_cache cache_implementation attn_implementation use_flash_att* "
     "experts_implementation return_dict output_attentions "
     "output_hidden_states output_router_logits output_past torchscript "
     "use_bfloat16 tf_legacy_loss chunk_size_feed_forward "
     "reorder_and_upcast_attn mamba_ssm_dtype is_decoder"},
    // Other modalities, and multi-token prediction.
    {"*vision* *image* *video* *audio* *projector* mm_* spatial_merge_size "
     "language_model_only mtp_* num_nextn_predict_layers use_mrope "
     "rope_scaling.mrope_section rope_scaling.mrope_interleaved"},
    // The presence and the shapes of the tensors decide these.
    {"attention_bias mlp_bias qkv_bias lm_head_bias use_qk_norm "
     "enable_moe_block mlp_only_layers decoder_sparse_step intermediate_size "
     "moe_intermediate_size expert_intermediate_size "
     "shared_expert_intermediate_size num_experts top_k_experts "
     "num_global_key_value_heads vocab_size_per_layer_input"},
    // Where the importer leaves these unread, transformers does too: another
    // key supersedes them, or the architecture has no such feature.
    {"sliding_window sliding_window_pattern max_window_layers "
     "full_attention_interval original_max_position_embeddings "
     "rope_scaling.original_max_position_embeddings rope_scaling.attn_factor "
     "dual_chunk_attention_config"},
    {"hidden_act", R"(["gelu_pytorch_tanh"])"},
    {"output_gate_type", R"(["silu", "swish"])"},
    {"position_embedding_type", R"(["rope"])"},
    {"attn_output_gate norm_topk_prob", "[true]"},
    {"is_encoder_decoder add_cross_attention tie_encoder_decoder "
     "rope_interleaved use_sliding_window use_bidirectional_attention",
     "[false]"},
    {"pruned_heads", "[{}]"},
    {"full_attn_mod interpolate_factor rope_scaling.extrapolation_factor "
     "rope_scaling.sliding_attention.partial_rotary_factor",
     "[1]"},
};

constexpr Rule kGenerationConfigRules[] = {
    // Generation.cpp reads these. The values are the defaults that
    // transformers 4 dumps into config.json.
    {"temperature top_p repetition_penalty", "[1]"},
    {"top_k", "[50]"},
    {"do_sample", "[false]"},
    {"min_p suppress_tokens bad_words_ids", "[[]]"},
    // Bookkeeping, and the caller's own limits.
    {"_* transformers_version unsloth* trust_remote_code chat_format "
     "bos_token_id eos_token_id pad_token_id decoder_start_token_id "
     "max_length max_new_tokens max_time max_window_size "
     "num_return_sequences"},
    // Caching, compilation, speculative decoding, and what is returned.
    {"use_cache cache_* max_cache_len *compile* continuous_batching_config "
     "prefill_chunk_size low_memory attn_implementation *assistant* "
     "prompt_lookup_num_tokens max_matching_ngram_size target_lookbehind "
     "speculation_type use_mtp output_* return_dict_in_generate "
     "return_legacy_cache renormalize_logits remove_invalid_values"},
    // These apply only to beam search and to encoder-decoder models.
    {"early_stopping length_penalty num_beam_groups diversity_penalty "
     "encoder_*"},
    // Neither transformers nor vLLM reads these from the file.
    {"presence_penalty frequency_penalty"},
    // Logits processors that the runtime lacks.
    {"num_beams typical_p guidance_scale", "[1]"},
    {"min_length min_new_tokens no_repeat_ngram_size epsilon_cutoff "
     "eta_cutoff penalty_alpha",
     "[0]"},
    {"token_healing", "[false]"},
    {"begin_suppress_tokens stop_strings sequence_bias force_words_ids "
     "constraints forced_*_token_id exponential_decay_length_penalty top_h "
     "dola_layers watermarking_config",
     "[[]]"},
};

const Rule *findRule(KeyScope scope, const std::string &key) {
  constexpr std::span<const Rule> kRulesByScope[] = {
      kGgufGlobalRules, kGgufArchitectureRules, kModelConfigRules,
      kGenerationConfigRules};
  for (const Rule &rule : kRulesByScope[std::to_underlying(scope)])
    for (const auto glob : std::views::split(rule.globs, ' '))
      if (matchesGlob({glob.begin(), glob.end()}, key))
        return &rule;
  return nullptr;
}

} // namespace

bool isHarmlessKey(KeyScope scope, const std::string &key,
                   const nlohmann::json &value) {
  if (value.is_null())
    return true;
  const Rule *rule = findRule(scope, key);
  return rule && (rule->neutralValues.empty() ||
                  std::ranges::contains(
                      nlohmann::json::parse(rule->neutralValues), value));
}

bool isKnownKey(KeyScope scope, const std::string &key) {
  return findRule(scope, key);
}

bool matchesGlob(const std::string &glob, const std::string &key) {
  return fnmatch(glob.c_str(), key.c_str(), 0) == 0;
}

} // namespace rlx
