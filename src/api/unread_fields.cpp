#include "api/unread_fields.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

namespace quire::api {
namespace {

// An array has the values besides null that ask for nothing: clients send those unasked. An object has the
// fields inside that one, or inside each of its items. A field that matters only beside another, such as
// mirostat_tau, is left out.
constexpr std::string_view kPromptFields = R"({
  "messages": {"prefix": [false], "partial": [false], "tools": [[]], "tool_calls": [[]], "images": [[]],
               "function_call": [{}], "audio": [{}]},
  "input": {"tool_calls": [[]]}, "prompt": [""], "inputs": [], "input_ids": [], "system": ["", []],
  "system_prompt": [""], "instructions": [""], "previous_response_id": [], "conversation": [],
  "previous_response": [], "previous_input_messages": [[]],

  "tools": {"function": {"parameters": [], "input_schema": [], "schema": []}, "parameters": [], "input_schema": [],
            "strict": [false], "tools": {"parameters": [], "input_schema": []}},
  "tool_choice": {"disable_parallel_tool_use": [false]}, "functions": [[]], "function_call": ["none", "auto"],
  "builtin_tools": [[]], "tool_prompt": [""], "mcp_servers": [[]], "web_search_options": [],
  "search_parameters": [], "enable_search": [false], "plugins": [[]], "documents": [[]],

  "chat_template": [], "chat_template_kwargs": [{}], "add_generation_prompt": [true],
  "continue_final_message": [false], "add_special_tokens": [], "add_special": [], "add_bos_token": [true],
  "parse_special": [true], "raw": [false], "template": [""], "safe_prompt": [false], "prompt_mode": [],

  "suffix": [""], "input_prefix": [""], "input_suffix": [""], "input_extra": [[]], "truncate": [false],
  "truncate_prompt_tokens": [], "truncation": ["disabled"], "transforms": [[]], "context_management": [[], {}],
  "prompt_embeds": [], "input_embeds": [], "images": [[]], "image_data": [[]], "audio_data": [[]],
  "video_data": [[]], "multimodal_data": [[]], "with_pieces": [false],

  "reasoning_effort": [], "enable_thinking": [], "think": [], "thinking": [{}],
  "reasoning": {"exclude": [false]}, "output_config": [{}],

  "extra_body": [{}]
})";

constexpr std::string_view kGenerationFields = R"({
  "max_tokens": [], "max_completion_tokens": [], "max_output_tokens": [], "max_new_tokens": [], "max_length": [],
  "max_time": [], "t_max_predict_ms": [0, -1], "n_indent": [0], "min_tokens": [0], "min_new_tokens": [0],
  "min_length": [0], "stop": [[]], "stop_sequences": [[]], "stop_sequence": [[], ""], "stopping_strings": [[]],
  "stop_token_ids": [[]], "stop_regex": [[]], "eos_token_id": [], "ignore_eos": [false], "ban_eos_token": [false],
  "include_stop_str_in_output": [false], "skip_special_tokens": [true], "preserved_tokens": [[]],

  "n": [1], "candidate_count": [1], "seed": [], "temperature": [], "top_p": [], "top_k": [], "min_p": [],
  "do_sample": [], "logit_bias": [{}], "repetition_penalty": [1], "frequency_penalty": [0], "presence_penalty": [0],
  "rep_pen": [1], "repetition_penalty_range": [0], "encoder_repetition_penalty": [1],
  "no_repeat_ngram_size": [0], "repetition_detection": [], "dry_multiplier": [0], "xtc_probability": [0],
  "typical_p": [1], "typical": [1], "typ_p": [1], "tfs_z": [1], "tfs": [1], "top_a": [0], "top_n_sigma": [0, -1],
  "nsigma": [0], "top_h": [], "min_keep": [0, 1], "epsilon_cutoff": [0], "eta_cutoff": [0], "mirostat": [0],
  "mirostat_mode": [0], "dynatemp_range": [0], "dynamic_temperature": [false], "smoothing_factor": [0],
  "adaptive_target": [-1], "temperature_last": [false], "samplers": [[]], "sampler_order": [[]],
  "sampler_priority": [[]], "guidance_scale": [1], "negative_prompt": [""], "penalty_alpha": [0],
  "use_beam_search": [false], "num_beams": [1], "beam_width": [1], "num_beam_groups": [1], "length_penalty": [1],
  "diversity_penalty": [0], "token_healing": [false], "watermark": [false, {"enabled": false}],
  "watermarking": [false], "moderation": [],

  "bad_words": [[]], "bad_words_ids": [[]], "bad_token_ids": [[]], "banned_strings": [[]], "banned_tokens": [[]],
  "custom_token_bans": ["", []], "suppress_tokens": [[]], "begin_suppress_tokens": [[]], "force_words_ids": [[]],
  "sequence_bias": [[], {}], "allowed_token_ids": [], "logits_processors": [[]], "custom_logit_processor": [],
  "trace_decode_token_ids": [],

  "response_format": {"schema": [], "json_schema": [], "regex": [], "grammar": [], "value": []},
  "text": {"format": {"schema": [], "json_schema": []}}, "output_format": [], "format": [""],
  "response_schema": [], "response_mime_type": ["text/plain"], "json_schema": [], "guided_json": [],
  "guided_json_object": [false], "guided_decoding": [{}], "guided_options_request": [{}], "grammar_string": [""],
  "grammar_lazy": [false], "grammar_triggers": [[]], "structural_tag": [false], "guided_whitespace_pattern": [false],

  "parallel_tool_calls": [true], "parse_tool_calls": [true], "thinking_token_budget": [-1], "thinking_budget": [-1],
  "thinking_budget_tokens": [-1], "max_thinking_tokens": [-1], "reasoning_budget": [-1],
  "reasoning_budget_tokens": [-1], "reasoning_budget_message": [""], "budget_tokens": [], "thinking_config": [{}],
  "include_reasoning": [true], "reasoning_format": ["auto", "deepseek", "parsed"], "separate_reasoning": [true],
  "stream_reasoning": [true], "verbosity": ["medium"], "modalities": [["text"]], "audio": [],

  "echo": [false], "return_full_text": [false], "logprobs": [false], "top_logprobs": [0], "n_probs": [0],
  "post_sampling_probs": [false], "return_logprob": [false], "top_logprobs_num": [0], "top_n_tokens": [0],
  "prompt_logprobs": [], "logprob_token_ids": [], "token_ids_logprob": [], "decoder_input_details": [false],
  "return_tokens_as_token_ids": [false], "return_token_ids": [false], "return_tokens": [false],
  "return_prompt_text": [false], "return_hidden_states": [false], "return_routed_experts": [false],
  "return_prompt_token_ids": [false], "return_input_ids_in_sglext": [false], "return_output_ids_in_sglext": [false],
  "return_meta_info": [false], "return_sampling_mask": [false], "enable_response_messages": [false],
  "detokenize": [true], "response_fields": [[]], "prompt_logprob_token_ids": [], "prompt_logprob_start": [0],

  "lora": [[]], "lora_path": [""], "lora_request": [], "adapter_id": [], "cache_salt": [], "bootstrap_room": [],
  "priority": [0], "background": [false], "kv_transfer_params": [], "ec_transfer_params": [], "session_params": [{}],

  "options": [{}], "parameters": [{}], "sampling_params": [{}], "generation_config": [{}], "inference_config": [{}],
  "custom_params": [{}], "vllm_xargs": [{}], "nvext": [{}], "extra_args": [{}]
})";

constexpr std::string_view kPoolingFields = R"({
  "input": [], "inputs": [], "texts": [], "messages": [], "images": [[]], "query": [], "queries": [],
  "documents": [], "text_1": [], "text_2": [], "rank_fields": [[], ["text"]],

  "prompt": [""], "prompt_name": [], "input_type": [], "task": [], "task_type": [], "instruction": [""],
  "instructions": [""], "instruct": [""], "chat_template": [], "chat_template_kwargs": [{}],
  "add_generation_prompt": [false], "continue_final_message": [false], "add_special_tokens": [],

  "truncate": [false], "truncation": [false], "truncate_prompt_tokens": [], "truncation_side": [],
  "truncation_direction": [], "max_tokens": [], "max_length": [], "max_seq_length": [], "max_tokens_per_doc": [0],
  "max_tokens_per_query": [0], "max_chunks_per_doc": [1], "padding": [false, "do_not_pad"],
  "late_chunking": [false], "late_chunking_params": [],

  "dimensions": [], "dimension": [], "output_dimension": [], "output_dimensionality": [], "truncate_dim": [],
  "use_activation": [], "activation": [], "softmax": [], "normalize": [], "normalize_embeddings": [],
  "embd_normalize": [], "raw_scores": [], "pooling": [], "pooling_type": [], "output_value": ["sentence_embedding"],

  "encoding_format": ["float"], "embed_dtype": ["float32"], "endianness": ["native", "little"],
  "embedding_type": ["float", ["float"]], "embedding_types": [["float"]], "encoding_type": ["float"],
  "output_dtype": ["float"], "precision": ["float32"], "top_n": [0], "top_k": [0], "return_documents": [false],
  "return_text": [false], "return_embeddings": [false], "return_multivector": [false],
  "return_tokenized_input": [false], "relevant_spans": [], "stream": [false],

  "lora": [[]], "lora_path": [""], "lora_request": [], "adapter_id": [], "cache_salt": [], "priority": [0],
  "options": [{}], "parameters": [{}], "pooling_params": [{}], "extra_body": [{}]
})";

// The same for maxTokens, max-tokens and max_tokens.
std::string folded_name(std::string_view name) {
  std::string folded;
  for (const unsigned char byte : name) {
    if (byte != '_' && byte != '-') folded += static_cast<char>(std::tolower(byte));
  }
  return folded;
}

struct KnownField {
  std::string name;
  Json neutral = Json::array();
  std::map<std::string, KnownField> inner;  // By folded name.
};

KnownField known_field(std::string name, const Json& entry) {
  if (entry.is_array()) return {std::move(name), entry};
  KnownField field{std::move(name), Json::parse(R"([[], {}, "", "none", "auto"])")};
  for (const auto& [key, inner] : entry.items())
    field.inner.emplace(folded_name(key), known_field(key, inner));
  return field;
}

void check_inside(const Field& field, const KnownField& known) {
  const Json& value = field.json();
  for (std::size_t i = 0; value.is_array() && i < value.size(); ++i) {
    if (value[i].is_object()) check_inside(field.item(i), known);
  }
  if (!value.is_object()) return;
  for (const auto& [key, member] : value.items()) {
    const auto found = known.inner.find(folded_name(key));
    if (found == known.inner.end() || member.is_null()) continue;
    const KnownField& inner = found->second;
    const Field given = field.member(key, member);
    if (given.was_read()) {
      if (!inner.inner.empty()) check_inside(given, inner);
    } else if (std::ranges::count(inner.neutral, member) == 0) {
      if (key != inner.name) given.refuse("is not supported, and looks like '{}'", inner.name);
      given.refuse("is not supported here");
    }
  }
}

}  // namespace

void refuse_unread(const Field& body, Output output) {
  static const KnownField of_prompt = known_field("", Json::parse(kPromptFields));
  static const KnownField of_generation = known_field("", Json::parse(kGenerationFields));
  static const KnownField of_pooling = known_field("", Json::parse(kPoolingFields));
  check_inside(body, output == Output::kPooling ? of_pooling : of_prompt);
  if (output == Output::kGeneration) check_inside(body, of_generation);
}

}  // namespace quire::api
