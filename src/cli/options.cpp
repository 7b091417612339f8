#include "cli/options.h"

#include <algorithm>
#include <limits>

#include "backend/shard.h"
#include "base/error.h"
#include "cli/vllm_flags.h"
#include "engine/option_ranges.h"
#include "server/hosts.h"
#include "serving/request.h"

namespace quire::cli {
namespace {

constexpr int kMaxTokens = 1 << 26;
constexpr int kMaxSequences = 1 << 16;
constexpr int kMaxShards = 1'000'000;
constexpr int kMaxQueuedRequests = 1 << 15;
constexpr double kMaxSeconds = 86400;
constexpr std::int64_t kMaxSeed = std::numeric_limits<std::int64_t>::max();

Binding shard(batch::Shard& field) {
  return {"K/N", "", [&field](std::string_view text) {
            const std::size_t slash = text.find('/');
            const bool is_pair = slash != std::string_view::npos &&
                                 parse_number(text.substr(0, slash), field.index) &&
                                 parse_number(text.substr(slash + 1), field.count);
            if (!is_pair || field.index < 0 || field.index >= field.count || field.count > kMaxShards) {
              fail("K/N, such as 0/4, with K from 0 to N-1 and N up to {}", kMaxShards);
            }
          }};
}

}  // namespace

std::string Option::flag() const {
  std::string name = "--" + key;
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string Option::description() const {
  return binding.default_text.empty() ? help : fmt::format("{} Default: {}.", help, binding.default_text);
}

void Option::set(const std::string& where, const Words& words) const {
  if (is_list()) binding.clear();
  for (const std::string& text : words) {
    try {
      binding.read(text);
    } catch (const Unsupported& reason) {
      fail("{} is not supported: {}", where, reason.what());
    } catch (const std::runtime_error& expected) {
      fail("{} is {:?}, but must be {}", where, text.substr(0, 80), expected.what());
    }
  }
}

std::vector<Option> bind_options(Options& target) {
  using enum Command;
  const std::vector all = {kServe, kGenerate, kChat, kBatch, kBench};
  const std::vector sampling = {kGenerate, kChat, kBatch};
  const std::vector with_text = {kServe, kGenerate, kChat, kBatch};
  EngineOptions& engine = target.service.engine;
  server::CorsOptions& cors = target.server.cors;
  Words& notes = target.notes;

  // clang-format off
  std::vector<Option> options = {
      {"model", all, text(engine.model, "MODEL"),
       "A checkpoint's folder or a Hugging Face name. It may also come as the one plain argument."},
      {"revision", all, text(engine.revision, "REV"), "The branch, tag or commit of a Hugging Face model."},
      {"download_dir", all, text(target.download_dir, "FOLDER"),
       "The cache of Hugging Face models. Default: HF_HUB_CACHE, or the standard place."},
      {"hf_token", all, text(target.hf_token, "TOKEN"),
       "For gated models. Default: HF_TOKEN, which other users of the machine cannot read."},
      {"load_format", all,
       or_auto_for("--load-format", {"hf", "safetensors", "pt", "mistral", "npcache", "fastsafetensors",
                                     "instanttensor", "runai_streamer"},
                   notes, choice(engine.load_format, {"auto", "dummy"})),
       "With dummy, the weights are random and no weight file is read."},
      {"device", all, choice(engine.device, {"auto", "cpu", "cuda"}), "Where the model runs."},
      {"dtype", all, choice(engine.dtype, {"auto", "float32", "bfloat16", "float16"},
                            {{"float", DType::kFloat32}, {"half", DType::kFloat16}}),
       "The KV cache's type and the least precision of activations; auto follows the checkpoint. "
       "Also float and half."},
      {"quantization", all,
       because("Quire quantizes a plain checkpoint itself, and reads none that is quantized already",
               choice(engine.quantization, {"none", "int8", "int4"}, {{"None", Quantization::kNone}})),
       "Turn the weights into integers as they are loaded.", 'q'},
      {"kv_cache_dtype", all, choice(engine.kv_cache_dtype, {"auto", "int8"}),
       "The KV cache's type; auto follows --dtype."},
      {"num_speculative_tokens", all, number(engine.num_speculative_tokens, 0, kMaxSpeculativeTokens),
       "Guess up to this many tokens ahead, and check them in one step. The output stays the same.",
       0, {"--spec-tokens"}},
      {"draft_model", all, text(engine.draft_model, "MODEL"),
       "A small model with the same tokenizer that makes the guesses, up to 8 unless a number is given. "
       "Default: look them up in the text.", 0, {"--spec-model"}},
      {"speculative_config", all, speculative_config(engine, notes),
       "Those two in vLLM's form: an object of num_speculative_tokens, and a model or the method ngram.",
       0, {"-sc"}},
      {"tensor_parallel_size", all, number(engine.tensor_parallel_size, 1, kMaxRanks),
       "The GPUs that share the model. Memory options are then for each.", 0, {"-tp", "--tensor-parallel"}},
      {"threads", all, number(engine.threads, 1, kMaxThreads),
       "CPU threads. Default: chosen for the machine."},
      {"max_model_len", all, token_count(engine.max_model_len, kMaxTokens),
       "Tokens of a prompt and its output together, such as 8192 or 8K. "
       "Default, also as auto or -1: the model's, or what the KV cache holds."},
      {"max_num_seqs", all, number(engine.max_num_seqs, 1, kMaxRunningSequences),
       "Sequences that run at once. Default: chosen for the device."},
      {"max_num_batched_tokens", all, token_count(engine.max_num_batched_tokens, kMaxStepTokens),
       "Tokens in one step. Default: chosen for the device."},
      {"block_size", all, number(engine.block_size, 16, 128),
       "Tokens in a KV page: 16, 32, 64 or 128. Default: chosen for the device."},
      {"kv_cache_memory_bytes", all, size(engine.kv_cache_memory_bytes),
       "The KV cache's size, such as 2G (powers of 1024) or 2g (of 1000). Default: chosen for the machine."},
      {"gpu_memory_utilization", all, number(engine.gpu_memory_utilization, 0.01, 1.0),
       "The share of a GPU's memory to use.", 0, {"--device-memory-utilization"}},
      {"enable_prefix_caching", all, toggle(engine.enable_prefix_caching),
       "Reuse the KV pages of prompts that start alike."},
      {"matmul_backend", all, choice(engine.matmul_backend, {"auto", "quire", "cublaslt"}),
       "Whose GEMM kernels run on CUDA; auto takes the fastest that give the same bits."},
      {"attention_backend", all,
       or_auto_for("--attention-backend", {"flash_attn", "flashinfer", "triton_attn", "flex_attention",
                                           "xformers", "torch_sdpa", "cpu_attn"},
                   notes, choice(engine.attention_backend, {"auto", "mma", "wgmma"})),
       "The attention kernel on CUDA; auto takes wgmma on a Hopper GPU, and mma on others."},
      {"deterministic", all, toggle(engine.deterministic),
       "Give the same answer under any load. Without it, CUDA takes cuBLASLt's best GEMM for each batch."},
      {"enforce_eager", all, toggle(engine.enforce_eager),
       "Launch CUDA kernels one by one, without graphs."},
      {"kernel_tuning_seconds", all, number(engine.kernel_tuning_seconds, 0.0, kMaxTuningSeconds),
       "How long a start on CUDA may time kernels. It changes no result, and 0 takes the portable kernels."},
      {"tokenizer", with_text, text(target.service.tokenizer, "MODEL"),
       "Take the tokenizer and chat template from this model instead."},
      {"tokenizer_revision", with_text, text(target.service.tokenizer_revision, "REV"),
       "Take them from this revision. Default: --revision, or main for another model."},
      {"chat_template", with_text, text(target.service.chat_template, "FILE"),
       "A Jinja template to use instead of the model's own."},
      {"default_chat_template_kwargs", with_text, template_variables(target.service.prompter.default_variables),
       R"(Variables for the template, such as {"enable_thinking": false}. A request's own values win.)"},
      {"special_tokens_in_messages", with_text, toggle(target.service.special_tokens_in_messages),
       "Read special tokens in messages as tokens, and not as text. Whoever writes one can then forge a turn."},
      {"generation_config", with_text, choice(target.service.generation_config, {"auto", "vllm"}),
       "With auto, the model's generation_config.json sets the sampling defaults; with vllm, it does not."},
      {"served_model_name", {kServe, kBatch}, words(target.service.served_model_names, "NAME"),
       "The model's names in requests. Replies and metrics use the first. Default: MODEL as given."},
      {"tool_call_parser", {kServe, kBatch},
       choice(target.service.prompter.tool_call_format, {"auto", "hermes", "llama3_json", "mistral"},
              {{"qwen3_json", chat::ToolCallFormat::kHermes}, {"llama4_json", chat::ToolCallFormat::kLlama3}}),
       "How the model writes tool calls; auto tells from the chat template."},
      {"reasoning_parser", {kServe, kBatch},
       choice(target.service.prompter.reasoning, {"auto", "deepseek_r1", "none"},
              {{"qwen3", chat::ReasoningFormat::kThink}, {"glm45", chat::ReasoningFormat::kThink}}),
       "With deepseek_r1, qwen3 or glm45, text in think tags is reasoning; auto tells from the chat template."},
      {"max_grammar_seconds", {kServe, kBatch}, number(target.service.max_grammar_seconds, 1, 86400),
       "The CPU time in which a request's schema, regex or grammar must compile."},

      {"host", {kServe}, text(target.server.host, "HOST"), "The address to listen on."},
      {"port", {kServe}, number(target.server.port, 0, 65535), "The port to listen on; 0 picks a free one."},
      {"api_key", {kServe}, words(target.server.api_keys, "KEY"),
       "Require one of these on every route but /health, /metrics and the page's files. "
       "Default: those in QUIRE_API_KEYS, or VLLM_API_KEY."},
      {"ssl_certfile", {kServe}, text(target.server.ssl_certfile, "FILE"),
       "Speak HTTPS, with this chain of certificates in PEM."},
      {"ssl_keyfile", {kServe}, text(target.server.ssl_keyfile, "FILE"),
       "Its private key. Default: in the same file."},
      {"max_num_queued_reqs", {kServe}, number(target.server.max_queued_requests, 1, kMaxQueuedRequests),
       fmt::format("Requests that may be running or waiting; further ones get 429. "
                   "Default: {} more than --max-num-seqs.", server::kDefaultWaiting)},
      {"step_timeout", {kServe}, number(target.server.step_timeout_seconds, 0.001, kMaxSeconds),
       "While one step takes longer than this many seconds, requests and /health fail."},
      {"shutdown_timeout", {kServe}, number(target.server.shutdown_timeout_seconds, 0.0, kMaxSeconds),
       "The seconds that open requests have to finish after SIGTERM."},
      {"access_log", {kServe}, toggle(target.server.access_log), "Log a line for each request."},
      {"allowed_hosts", {kServe}, json_or_words(target.server.allowed_hosts, "HOST", server::check_host_name),
       "Refuse requests whose Host is not an IP address, a local name or among these; * is any. "
       "Default: none on a loopback port without keys, and otherwise any."},
      {"allowed_origins", {kServe}, json_or_words(cors.origins, "ORIGIN", server::check_origin),
       "Let web pages from these origins call the server (CORS); * is any. Default: none."},
      {"allowed_methods", {kServe}, json_or_words(cors.methods, "METHOD", server::check_http_token),
       "The methods that those pages may use."},
      {"allowed_headers", {kServe}, json_or_words(cors.headers, "HEADER", server::check_http_token),
       "The headers that those pages may send."},
      {"allow_credentials", {kServe}, toggle(cors.credentials), "Let those pages send cookies."},

      {"prompt", {kGenerate}, text(target.prompt, "TEXT"), "The text to continue. Required."},
      {"chat", {kGenerate, kBatch}, toggle(target.chat),
       "Send a plain prompt as a user's message, through the chat template."},
      {"system_prompt", {kChat}, text(target.system_prompt, "TEXT"), "The conversation's system message."},
      {"max_tokens", sampling, number(target.max_tokens, 1, kMaxTokens),
       fmt::format("The most tokens in an answer. Default: {} for a plain prompt, otherwise as in the API.",
                   serving::kPlainPromptMaxTokens)},
      {"temperature", sampling, number(target.temperature, 0.0, 2.0),
       "0 takes the likeliest token. Default: as in the API."},
      {"seed", with_text, number(target.seed, -kMaxSeed, kMaxSeed),
       "Makes sampling repeatable. Default: random, but 0 in batch, where each row gets its own from it."},

      {"input", {kBatch}, text(target.batch.input, "FILE"),
       "JSONL, CSV, TSV or a prompt on each line, plain or gzipped; - is standard input. Required.", 'i'},
      {"output", {kBatch}, text(target.batch.output, "FILE"),
       "Where the answers go, as JSONL; - is standard output. Required.", 'o'},
      {"input_format", {kBatch}, choice(target.batch.input_format, {"auto", "jsonl", "text", "csv"}, {{"tsv", batch::InputFormat::kTable}}),
       "Whether the input holds JSON requests, plain prompts or a table. Also tsv: the header tells the separator."},
      {"prompt_column", {kBatch}, text(target.batch.prompt_column, "NAME"), "The column of a table that holds the prompts. Default: prompt."},
      {"overwrite", {kBatch}, toggle(target.batch.overwrite), "Replace an existing output file."},
      {"resume", {kBatch}, toggle(target.batch.resume),
       "Keep the answers in the output file, if there is one, and add those that it lacks."},
      {"force_resume", {kBatch}, toggle(target.batch.force_resume),
       "Resume even if those answers were made with another model, release or settings."},
      {"shard", {kBatch}, shard(target.batch.shard),
       "Answer only every Nth row, starting with row K+1. K is from 0 to N-1."},

      {"input_len", {kBench}, number(target.input_len, 1, kMaxTokens), "Tokens in each prompt."},
      {"output_len", {kBench}, number(target.output_len, 2, kMaxTokens), "Tokens made for each prompt."},
      {"concurrency", {kBench}, number(target.concurrency, 1, kMaxSequences), "Prompts that run at once."},
      {"rounds", {kBench}, number(target.rounds, 1, 1000), "How often to measure."},
      {"waiting", {kBench}, number(target.waiting, 0, kMaxSequences),
       "Further prompts that wait during the decode. Needs --concurrency at --max-num-seqs."},
      {"profile", {kBench}, toggle(target.profile),
       "Split a step's time by kernel, beside the device's measured limits."},
      {"limits", {kBench}, toggle(target.limits),
       "Only print the device's measured limits and the model's sizes, as JSON."},
  };
  // clang-format on
  for (const VllmFlags& group : vllm_flags()) {
    std::ranges::move(bind_vllm_flags(group, notes), std::back_inserter(options));
  }
  std::ranges::move(bind_dropped_flags(notes), std::back_inserter(options));
  return options;
}

}  // namespace quire::cli
