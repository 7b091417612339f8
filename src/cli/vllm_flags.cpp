#include "cli/vllm_flags.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>

namespace quire::cli {
namespace {

// clang-format off
constexpr auto kFlags = std::to_array<VllmFlags>({
    {"trust_remote_code code_revision= model_impl=", "*",
     "Quire runs its own code for each model, and none from a checkpoint"},
    {"enable_auto_tool_choice", "*", "automatic tool choice is always on"},
    {"enable_prompt_tokens_details", "*", "usage always counts the cached tokens"},
    {"enable_chunked_prefill long_prefill_token_threshold= stream_interval= performance_mode=",
     "*", "Quire has one scheduler, which always uses chunked prefill"},
    {"cpu_offload_gb= kv_offloading_size= kv_offloading_backend=", "*",
     "nothing is offloaded, and a preempted sequence is recomputed"},
    {"disable_hybrid_kv_cache_manager prefix_caching_hash_algo=", "*",
     "Quire has one block manager, which hashes with SHA-256"},
    {"num_gpu_blocks_override=", "*", "--kv-cache-memory-bytes sets the cache's size"},
    {"compilation_config,-cc={} optimization_level= cudagraph_capture_sizes=... "
     "max_cudagraph_capture_size= attention_config,-ac={} kernel_config={} "
     "enable_flashinfer_autotune linear_backend= moe_backend=", "*",
     "Quire's kernels are built ahead of time, and it chooses among them itself"},
    {"distributed_executor_backend= disable_custom_all_reduce enable_expert_parallel,-ep "
     "max_parallel_loading_workers= api_server_count,-asc= "
     "safetensors_load_strategy=", "*",
     "Quire is one process, with a thread for each GPU"},
    {"uvicorn_log_level= log_level= disable_uvicorn_access_log disable_access_log_for_endpoints= "
     "disable_log_requests enable_log_requests enable_log_outputs max_log_len= disable_log_stats "
     "log_error_stack use_tqdm_on_load", "*",
     "the log never holds prompts or answers, and --no-access-log drops its line for each request"},
    {"enable_server_load_tracking enable_request_id_headers enable_offline_docs "
     "otlp_traces_endpoint= collect_detailed_traces=... root_path=", "*",
     "Quire has no such routes or traces, and always sends X-Request-Id"},
    {"language_model_only limit_mm_per_prompt={} mm_processor_kwargs={} media_io_kwargs={} "
     "mm_processor_cache_gb= mm_processor_cache_type= mm_encoder_tp_mode= "
     "skip_mm_profiling allowed_local_media_path= allowed_media_domains=...", "*",
     "Quire takes text alone, and refuses a request with anything else"},
    {"max_cpu_loras= fully_sharded_loras", "*",
     "all adapters stay in host memory, and each is sharded as its base matrix is"},
    {"enable_sleep_mode", "*", "/sleep needs only --admin-key"},

    {"tokenizer_mode= config_format=", "auto hf slow mistral",
     "Quire reads the checkpoint's config.json, tokenizer and chat template"},
    {"chat_template_content_format=", "auto string", "a template gets each message's content as a string"},
    {"pipeline_parallel_size,-pp= data_parallel_size,-dp= nnodes=", "1",
     "Quire splits a model only by --tensor-parallel-size"},
    {"spec_method=", "ngram draft_model", "draft tokens come from --draft-model, or else from n-gram speculation"},
    {"lora_dtype=", "auto", "adapters follow --dtype"},
    {"scheduling_policy=", "fcfs", "requests have no priorities"},
    {"response_role=", "assistant", "answers have the role assistant"},

    {"ssl_ca_certs= ssl_cert_reqs= ssl_ciphers= enable_ssl_refresh", "",
     "Quire's TLS takes a certificate and its key, at the start; for more, put a proxy in front"},
    {"max_num_queued_tokens=", "", "--max-num-queued-reqs bounds the queue"},
    {"uds= grpc", "", "Quire listens for HTTP at --host and --port"},
    {"disable_fastapi_docs", "", "/openapi.json is always served, behind --api-key"},
    {"hf_config_path= rope_scaling={} rope_theta= disable_sliding_window", "",
     "--hf-overrides changes the checkpoint's config.json"},
    {"pooler_config={} override_pooler_config={}", "",
     "pooling follows the checkpoint's sentence-transformers files, and a request may set dimensions and "
     "use_activation"},
    {"middleware= logits_processors=... tool_parser_plugin= reasoning_parser_plugin= worker_cls= scheduler_cls= "
     "io_processor_plugin=",
     "", "Quire runs no Python"},
    {"kv_transfer_config={} kv_events_config={} headless", "", "a Quire server shares nothing with others"},
    {"skip_tokenizer_init enable_prompt_embeds enable_force_include_usage "
     "trust_request_chat_template exclude_tools_when_tool_choice_none structured_outputs_config={}", "",
     "Quire's requests and replies have one form"},
});

// Flags that vLLM has dropped. The command line refuses them, but format 1 of the config file has them as keys.
constexpr auto kDroppedFlags = std::to_array<VllmFlags>({
    {"cuda_graph_sizes=... disable_cascade_attn disable_frontend_multiprocessing disable_mm_preprocessor_cache "
     "enable_reasoning guided_decoding_backend= max_long_partial_prefills= max_num_partial_prefills= "
     "max_seq_len_to_capture= multi_step_stream_outputs ngram_prompt_lookup_max= ngram_prompt_lookup_min= "
     "num_scheduler_steps= preemption_mode= scheduler_delay_factor= swap_space= tokenizer_pool_size= "
     "use_v2_block_manager", "*", "vLLM has dropped it"},
});
// clang-format on

Words split(std::string_view text, char separator) {
  Words parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

Option bind_flag(std::string_view written, const VllmFlags& group, Words& notes) {
  const std::string_view value = written.substr(std::min(written.find('='), written.size()));
  const Words names = split(written.substr(0, written.size() - value.size()), ',');
  Option option{.key = names[0], .commands = {Command::kServe}, .aliases = {names.begin() + 1, names.end()}};
  if (!value.empty()) option.binding.value_name = value == "={}" ? kJsonValue : "VALUE";
  if (option.key == "optimization_level") option.letter = 'O';  // Its value may follow with no space.
  if (value == "=...") option.binding.clear = [] {};

  const std::string note = fmt::format("{} has no effect: {}", option.flag(), group.reason);
  option.binding.read = [&group, &notes, note, is_switch = value.empty()](const std::string& text) {
    if (is_switch && text != "true" && text != "false") fail("true or false");
    const Words harmless = split(group.harmless, ' ');
    if (group.harmless != "*" && !(is_switch && text == "false") && std::ranges::count(harmless, text) == 0) {
      if (harmless.empty()) throw Unsupported(std::string(group.reason));
      fail("{}: {}", fmt::join(harmless, " or "), group.reason);
    }
    if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  };
  return option;
}

}  // namespace

std::span<const VllmFlags> vllm_flags() { return kFlags; }

std::vector<Option> bind_vllm_flags(const VllmFlags& group, Words& notes) {
  std::vector<Option> options;
  for (const std::string& flag : split(group.flags, ' ')) options.push_back(bind_flag(flag, group, notes));
  return options;
}

std::vector<Option> bind_dropped_flags(Words& notes) {
  std::vector<Option> options;
  for (const VllmFlags& group : kDroppedFlags) {
    std::ranges::move(bind_vllm_flags(group, notes), std::back_inserter(options));
  }
  for (Option& option : options) option.commands.clear();
  return options;
}

Binding or_auto_for(std::string_view flag, const Words& values, Words& notes, Binding binding) {
  binding.read = [flag, values, &notes, read = binding.read](const std::string& text) {
    const auto matches = [&](const std::string& value) {
      return strcasecmp(value.c_str(), text.c_str()) == 0;
    };
    const bool is_vllms = std::ranges::any_of(values, matches);
    if (is_vllms) notes.push_back(fmt::format("{} {} is taken as auto", flag, text));
    read(is_vllms ? "auto" : text);
  };
  return binding;
}

}  // namespace quire::cli
