#include "cli/options.h"

#include <algorithm>
#include <limits>

#include "backend/shard.h"
#include "base/error.h"
#include "cli/vllm_flags.h"
#include "engine/option_ranges.h"
#include "kernels/sampling.h"
#include "server/hosts.h"
#include "serving/request.h"
#include "text/utf8.h"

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

// The synonyms are vLLM's.
Binding quantization(Quantization& field) {
  using enum Quantization;
  const std::map<std::string, Quantization> synonyms{
      {"None", kNone},           {"fbgemm_fp8", kFp8},        {"awq_marlin", kAwq},
      {"auto_awq", kAwq},        {"gptq_marlin", kGptq},      {"auto_gptq", kGptq},
      {"gpt_oss_mxfp4", kMxfp4}, {"modelopt_fp4", kModelOpt}, {"modelopt_mixed", kModelOpt}};
  return because("Quire reads no other format, and a quantized checkpoint needs no option",
                 choice(field, {kQuantizationNames.begin(), kQuantizationNames.end()}, synonyms));
}

// The synonyms are vLLM's.
Binding task(std::optional<Task>& field) {
  const std::map<std::string, std::optional<Task>> tasks{
      {"auto", {}}, {"generate", Task::kGenerate}, {"embed", Task::kEmbed},   {"classify", Task::kClassify},
      {"none", {}}, {"embedding", Task::kEmbed},   {"score", Task::kClassify}};
  return {fmt::format("auto|{}", fmt::join(kTaskNames, "|")), "auto",
          [&field, tasks](const std::string& name) {
            if (!tasks.contains(name)) fail("one of auto, {}", fmt::join(kTaskNames, ", "));
            field = tasks.at(name);
          }};
}

template <typename Number>
Binding request_field(Json& fields, const char* key, Number least, Number most) {
  const auto value = std::make_shared<std::optional<Number>>();
  Binding binding = number(*value, least, most);
  binding.read = [&fields, key, value, read = binding.read](const std::string& digits) {
    read(digits);
    fields[key] = **value;
  };
  return binding;
}

Binding stop_strings(Json& fields) {
  const auto read = [&fields](const std::string& stop) {
    if (stop.empty()) fail("at least one character");
    fields["stop"].push_back(stop);
  };
  return {.value_name = "TEXT", .read = read, .repeats = true};
}

Binding utf8(Binding binding) {
  binding.read = [read = binding.read](const std::string& value) {
    try {
      require_utf8(value, "it");
    } catch (const std::runtime_error&) {
      fail("valid UTF-8");
    }
    read(value);
  };
  return binding;
}

// Its first two values leave the task as it is.
Binding convert(std::optional<Task>& field) {
  return {"auto|none|embed|classify", "", [&field](const std::string& name) {
            if (name == "auto" || name == "none") return;
            if (name != "embed" && name != "classify") fail("one of auto, none, embed, classify");
            field = name == "embed" ? Task::kEmbed : Task::kClassify;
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
  EngineOptions& engine = target.model.engine;
  server::CorsOptions& cors = target.server.cors;
  Words& notes = target.notes;

  std::vector<Option> options;
  const auto add = [&](Scope scope, Topic topic, std::vector<Option> group) {
    for (Option& option : group) {
      option.scope = scope;
      option.topic = topic;
    }
    std::ranges::move(group, std::back_inserter(options));
  };

  // clang-format off
  add(Scope::kModel, Topic::kModel, {
      {"model", all, text(engine.model, "MODEL"),
       "A checkpoint folder, a GGUF file or a Hugging Face model name, with :TAG to choose among GGUF models. "
       "It may also be given as the positional argument."},
      {"revision", all, text(engine.revision, "REV"), "The branch, tag or commit of a Hugging Face model."},
      {"task", all, task(engine.task),
       "What the model does; auto follows the checkpoint. A language model can embed with its last token, or "
       "rerank as Qwen3-Reranker does. The names embedding and score work too."},
      {"runner", {kServe, kBatch}, choice(target.model.runner, {"auto", "generate", "pooling"}),
       "As in vLLM: with pooling, a language model embeds, and with generate, any other model is refused."},
      {"convert", {kServe, kBatch}, convert(engine.task), "vLLM's name for --task embed and --task classify."},
      {"hf_overrides", all, hf_overrides(engine),
       "Keys that replace those of the model's config.json, such as rope_parameters."},
      {"load_format", all,
       or_auto_for("--load-format", {"hf", "safetensors", "gguf", "pt", "mistral", "npcache", "fastsafetensors",
                                     "instanttensor", "runai_streamer"},
                   notes, choice(engine.load_format, {"auto", "dummy"})),
       "With dummy, the weights are random and no weight file is read."},
      {"dtype", all, choice(engine.dtype, {"auto", "float32", "bfloat16", "float16"},
                            {{"float", DType::kFloat32}, {"half", DType::kFloat16}}),
       "The dtype of the KV cache, and the lowest one for activations; auto follows the checkpoint. "
       "The names float and half work too."},
      {"quantization", all, quantization(engine.quantization),
       "With int8, int4 or fp8, quantize a plain checkpoint as it is loaded. "
       "A quantized one needs no option, but accepts the name of its format.", 'q'},
  });
  add(Scope::kModel, Topic::kMemory, {
      {"kv_cache_dtype", all, choice(engine.kv_cache_dtype, {"auto", "int8", "fp8"},
                                     {{"fp8_e4m3", KvCacheDType::kFp8}}),
       "The dtype of the KV cache; auto follows --dtype. The name fp8_e4m3 works too."},
  });
  add(Scope::kModel, Topic::kSpeculation, {
      {"num_speculative_tokens", all, number(engine.num_speculative_tokens, 0, kMaxSpeculativeTokens),
       "Use speculative decoding with up to this many draft tokens per step. The output does not change. "
       "Without a draft model, the default is 8 on the CPU, and 0 on a GPU, for a hybrid and for bench.",
       0, {"--spec-tokens"}},
      {"draft_model", all, text(engine.draft_model, "MODEL"),
       "A small model with the same tokenizer that proposes the draft tokens, by default up to 8. "
       "Without one, Quire uses n-gram speculation.", 0, {"--spec-model"}},
      {"speculative_config", all, speculative_config(engine, notes),
       "Speculative decoding in vLLM's form: an object with num_speculative_tokens, and either a model or "
       "the method ngram.",
       0, {"-sc"}},
  });
  add(Scope::kModel, Topic::kLora, {
      {"lora_modules", {kServe, kBatch, kBench}, lora_modules(engine.lora_modules),
       "LoRA adapters, each a PEFT folder or a Hugging Face name. A request's model picks one. "
       R"(vLLM's {"name": "NAME", "path": "PATH"} works too.)"},
      {"enable_lora", {kServe, kBatch, kBench}, toggle(engine.enable_lora),
       "Make room for adapters that are loaded while the server runs."},
      {"max_loras", {kServe, kBatch, kBench}, number(engine.max_loras, 1, kMaxLoraSlots),
       "The maximum number of adapters in a batch. Default: those given, up to 8, and with --enable-lora at least 4."},
      {"max_lora_rank", {kServe, kBatch, kBench}, number(engine.max_lora_rank, 1, kMaxLoraRank),
       "The largest rank of an adapter. Default: that of those given, and with --enable-lora at least 16."},
  });
  add(Scope::kModel, Topic::kHardware, {
      {"tensor_parallel_size", all, number(engine.tensor_parallel_size, 1, kMaxRanks),
       "The number of GPUs to split the model across. Memory options apply to each GPU.",
       0, {"-tp", "--tensor-parallel"}},
  });
  add(Scope::kModel, Topic::kMemory, {
      {"max_model_len", all, token_count(engine.max_model_len, kMaxTokens),
       "The context length in tokens, such as 8192 or 8K. "
       "Default, also written auto or -1: the model's, or as much as the KV cache allows."},
      {"max_num_seqs", all, number(engine.max_num_seqs, 1, kMaxRunningSequences),
       "The maximum number of sequences in a batch. Default: chosen for the device."},
      {"max_num_batched_tokens", all, token_count(engine.max_num_batched_tokens, kMaxStepTokens),
       "The token budget of one step, which also limits prefill chunks. Default: chosen for the device."},
      {"block_size", all, number(engine.block_size, 16, 128),
       "The number of tokens in a KV page: 16, 32, 64 or 128. Default: chosen for the device."},
      {"kv_cache_memory_bytes", all, size(engine.kv_cache_memory_bytes),
       "The KV cache's size, such as 2G (powers of 1024) or 2g (of 1000). Default: chosen for the machine."},
  });
  add(Scope::kModel, Topic::kTemplate, {
      {"tokenizer", with_text, text(target.model.tokenizer, "MODEL"),
       "Take the tokenizer and chat template from this model instead."},
      {"tokenizer_revision", with_text, text(target.model.tokenizer_revision, "REV"),
       "The revision of the tokenizer and chat template. Default: --revision, or main for another model."},
      {"chat_template", with_text, text(target.model.chat_template, "FILE"),
       "A Jinja template to use instead of the model's own."},
      {"default_chat_template_kwargs", with_text, template_variables(target.model.prompter.default_variables),
       R"(Variables for the template, such as {"enable_thinking": false}. A request's own values win.)"},
      {"special_tokens_in_messages", with_text, toggle(target.model.special_tokens_in_messages),
       "Encode special tokens in messages as tokens rather than text. A message can then forge a turn."},
  });
  add(Scope::kModel, Topic::kSampling, {
      {"generation_config", with_text, choice(target.model.generation_config, {"auto", "vllm"}),
       "With auto, the model's generation_config.json sets the sampling defaults; with vllm, it does not."},
      {"override_generation_config", with_text, generation_overrides(target.model.generation_overrides, notes),
       R"(Sampling defaults that replace the model's, such as {"temperature": 0.6}. )"
       "Its max_new_tokens limits every request."},
  });
  add(Scope::kModel, Topic::kModel, {
      {"served_model_name", {kServe, kBatch}, words(target.model.served_model_names, "NAME"),
       "The model's names in the API. Responses and metrics use the first. Default: MODEL as given."},
  });
  add(Scope::kModel, Topic::kTemplate, {
      {"tool_call_parser", {kServe, kBatch},
       choice(target.model.prompter.tool_call_format,
              {"auto", "hermes", "llama3_json", "mistral", "phi4_mini_json", "qwen3_xml", "glm45", "gemma4", "openai",
               "pythonic"},
              {{"qwen3_json", chat::ToolCallFormat::kHermes}, {"llama4_json", chat::ToolCallFormat::kLlama3},
               {"qwen3_coder", chat::ToolCallFormat::kQwenXml}, {"mimo", chat::ToolCallFormat::kQwenXml},
               {"glm47", chat::ToolCallFormat::kGlm}, {"llama4_pythonic", chat::ToolCallFormat::kPythonic},
               {"lfm2", chat::ToolCallFormat::kPythonic}}),
       "The model's tool-call format; auto detects it from the chat template."},
      {"reasoning_parser", {kServe, kBatch},
       choice(target.model.prompter.reasoning, {"auto", "deepseek_r1", "gemma4", "mistral", "openai_gptoss", "none"},
              {{"qwen3", chat::ReasoningFormat::kThink}, {"glm45", chat::ReasoningFormat::kThink},
               {"glm47", chat::ReasoningFormat::kThink}, {"nemotron_v3", chat::ReasoningFormat::kThink},
               {"mimo", chat::ReasoningFormat::kThink}, {"olmo3", chat::ReasoningFormat::kThink}}),
       "How the model marks its reasoning; auto detects it from the chat template, "
       "and deepseek_r1 means think tags."},
  });

  add(Scope::kShared, Topic::kHardware, {
      {"device", all, choice(engine.device, {"auto", "cpu", "cuda"}), "Where the model runs."},
  });
  add(Scope::kShared, Topic::kMemory, {
      {"enable_prefix_caching", all, toggle(engine.enable_prefix_caching),
       "Reuse the KV cache of prompts that share a prefix."},
  });
  add(Scope::kShared, Topic::kCuda, {
      {"matmul_backend", all, choice(engine.matmul_backend, {"auto", "quire", "cublaslt", "weight-only"}),
       "The GEMM kernels on CUDA; auto picks the fastest of those that give identical results, and "
       "weight-only turns FP8 arithmetic off."},
      {"attention_backend", all,
       or_auto_for("--attention-backend", {"flash_attn", "flashinfer", "triton_attn", "flex_attention",
                                           "xformers", "torch_sdpa", "cpu_attn"},
                   notes, choice(engine.attention_backend, {"auto", "mma", "wgmma"})),
       "The attention kernel on CUDA; auto picks wgmma on a Hopper GPU, and mma on others."},
      {"deterministic", all, toggle(engine.deterministic),
       "Keep results batch-invariant. "
       "Without it, cuBLASLt's heuristic picks the GEMM for each batch on CUDA."},
      {"enforce_eager", all, toggle(engine.enforce_eager),
       "Launch CUDA kernels one by one, without graphs."},
      {"async_scheduling", all, toggle(engine.async_scheduling),
       "On CUDA, launch each step while the one before still runs."},
      {"kernel_tuning_seconds", all, number(engine.kernel_tuning_seconds, 0.0, kMaxTuningSeconds),
       "The time limit for tuning CUDA kernels at startup, which changes no result; "
       "0 uses the portable kernels."},
  });
  add(Scope::kShared, Topic::kRequests, {
      {"logprobs_mode", {kServe, kBatch},
       because("Quire returns no logits", choice(engine.logprobs_mode, {"raw_logprobs", "processed_logprobs"})),
       "Whether logprobs are the model's own, or those that a token was sampled with."},
      {"max_logprobs", {kServe, kBatch}, number(engine.max_logprobs, -1, kMaxTopLogprobs),
       fmt::format("The most top logprobs that a request may ask for, up to {}, which -1 means too.",
                   kMaxTopLogprobs)},
      {"return_tokens_as_token_ids", {kServe, kBatch}, toggle(target.model.return_tokens_as_token_ids),
       "In logprobs, write tokens as token_id:N, unless a request says otherwise."},
      {"max_grammar_seconds", {kServe, kBatch}, number(target.model.max_grammar_seconds, 1, 86400),
       "The limit on compiling a request's schema, regex or grammar, in seconds of an idle core; "
       "more than 8 counts as 8."},
  });

  add(Scope::kProcess, Topic::kModel, {
      {"extra_model", {kServe, kBatch}, repeated(target.extra_model_texts, "MODEL"),
       R"(Also run this model. Repeat it for more, and give options as JSON: {"model": "NAME", "dtype": "float32"}.)"},
      {"download_dir", all, text(target.download_dir, "FOLDER"),
       "The cache folder for Hugging Face models. Default: HF_HUB_CACHE, or the standard location."},
      {"hf_token", all, text(target.hf_token, "TOKEN"),
       "The access token for gated models. "
       "Default: HF_TOKEN, which other users of the machine cannot read."},
  });
  add(Scope::kProcess, Topic::kHardware, {
      {"threads", all, number(engine.threads, 1, kMaxThreads),
       "The number of CPU threads, which the models share. Default: one per available physical core."},
      {"gpu_memory_utilization", all, number(engine.gpu_memory_utilization, 0.01, 1.0),
       "The share of a GPU's memory for all models together.", 0, {"--device-memory-utilization"}},
  });
  add(Scope::kProcess, Topic::kServer, {
      {"host", {kServe}, text(target.server.host, "HOST"), "The address to listen on."},
      {"port", {kServe}, number(target.server.port, 0, 65535), "The port to listen on; 0 picks a free one."},
  });
  add(Scope::kProcess, Topic::kAccess, {
      {"api_key", {kServe, kGenerate, kChat}, words(target.server.api_keys, "KEY"),
       "Require one of these keys on every route except /health, /metrics and the web page's files. "
       "Default: those in QUIRE_API_KEYS, or VLLM_API_KEY. With --url, the key to send, by default QUIRE_CLIENT_KEY."},
      {"admin_key", {kServe}, text(target.server.admin_key, "KEY"),
       "Turn on the routes that pause the server and change its weights, for this key. Default: QUIRE_ADMIN_KEY."},
      {"admin_root", {kServe}, text(target.server.admin_root, "FOLDER"),
       "The folder below which those routes may read weights and adapters."},
      {"ssl_certfile", {kServe}, text(target.server.ssl_certfile, "FILE"),
       "Serve HTTPS with this PEM certificate chain."},
      {"ssl_keyfile", {kServe}, text(target.server.ssl_keyfile, "FILE"),
       "The certificate's private key. Default: the one in --ssl-certfile."},
  });
  add(Scope::kProcess, Topic::kServer, {
      {"max_num_queued_reqs", {kServe}, number(target.server.max_queued_requests, 1, kMaxQueuedRequests),
       fmt::format("The maximum number of running and waiting requests of each model; further ones get 429. "
                   "Default: {} more than --max-num-seqs.", server::kDefaultWaiting)},
      {"step_timeout", {kServe}, number(target.server.step_timeout_seconds, 0.001, kMaxSeconds),
       "Fail requests and /health while one engine step takes longer than this many seconds."},
      {"shutdown_timeout", {kServe}, number(target.server.shutdown_timeout_seconds, 0.0, kMaxSeconds),
       "How many seconds open requests have to finish after SIGTERM."},
      {"access_log", {kServe}, toggle(target.server.access_log), "Log a line for each request."},
  });
  add(Scope::kProcess, Topic::kAccess, {
      {"allowed_hosts", {kServe}, json_or_words(target.server.allowed_hosts, "HOST", server::check_host_name),
       "Host names to accept besides IP addresses and local names; * allows any. "
       "Default: none on a loopback address without API keys, and otherwise any."},
      {"allowed_origins", {kServe}, json_or_words(cors.origins, "ORIGIN", server::check_origin),
       "Let web pages from these origins call the server (CORS); * is any. Default: none."},
      {"allowed_methods", {kServe}, json_or_words(cors.methods, "METHOD", server::check_http_token),
       "The HTTP methods that the allowed origins may use."},
      {"allowed_headers", {kServe}, json_or_words(cors.headers, "HEADER", server::check_http_token),
       "The headers that the allowed origins may send."},
      {"allow_credentials", {kServe}, toggle(cors.credentials), "Let the allowed origins send cookies."},
  });
  add(Scope::kProcess, Topic::kInput, {
      {"prompt", {kGenerate}, text(target.prompt, "TEXT"), "The text to continue. Default: standard input."},
      {"url", {kGenerate, kChat}, text(target.url, "URL"),
       "Use the running server at this address, such as localhost:8000, and load no model. "
       "MODEL then picks one of the server's."},
      {"chat", {kGenerate, kBatch}, toggle(target.chat),
       "Send a plain prompt as a user's message, through the chat template."},
      {"system_prompt", sampling, utf8(text(target.system_prompt, "TEXT")),
       "The system message of a conversation that has none. As a flag, it implies --chat."},
  });
  add(Scope::kProcess, Topic::kSampling, {
      {"max_tokens", sampling, number(target.max_tokens, 1, kMaxTokens),
       fmt::format("The maximum number of tokens to generate. "
                   "Default: {} for a plain prompt, otherwise as in the API.",
                   serving::kPlainPromptMaxTokens)},
      {"temperature", sampling, request_field(target.sampling, "temperature", 0.0, 2.0),
       "The sampling temperature; 0 means greedy decoding. Default: as in the API."},
      {"top_p", sampling, request_field(target.sampling, "top_p", 0.0, 1.0),
       "Sample from the likeliest tokens that have this much probability together."},
      {"top_k", sampling, request_field(target.sampling, "top_k", -1, kMaxTokens),
       "Sample from this many of the likeliest tokens; 0 or -1 keeps all."},
      {"min_p", sampling, request_field(target.sampling, "min_p", 0.0, 1.0),
       "Drop the tokens that have less than this share of the likeliest one's probability."},
      {"repetition_penalty", sampling, request_field(target.sampling, "repetition_penalty", 0.001, 1000.0),
       "Above 1, make the tokens of the prompt and the output less likely."},
      {"presence_penalty", sampling, request_field(target.sampling, "presence_penalty", -2.0, 2.0),
       "Subtract this from the logit of each token that is in the output."},
      {"frequency_penalty", sampling, request_field(target.sampling, "frequency_penalty", -2.0, 2.0),
       "Subtract this from a token's logit for each time that it is in the output."},
      {"stop", sampling, utf8(stop_strings(target.sampling)),
       "End the output before this text. Repeat the flag for more."},
      {"seed", with_text, number(target.seed, -kMaxSeed, kMaxSeed),
       "The seed for sampling. Default: random, but 0 in batch, which derives a seed for each row from it."},
  });
  add(Scope::kProcess, Topic::kInput, {
      {"input", {kBatch}, text(target.batch.input, "FILE"),
       "The input: JSONL, CSV, TSV or one prompt per line, plain or gzipped; - is standard input. "
       "Required.", 'i'},
      {"output", {kBatch}, text(target.batch.output, "FILE"),
       "The JSONL output file; - is standard output. Required.", 'o'},
      {"input_format", {kBatch}, choice(target.batch.input_format, {"auto", "jsonl", "text", "csv"}, {{"tsv", batch::InputFormat::kTable}}),
       "Whether the input holds JSON requests, plain prompts or a table. "
       "tsv is the same as csv, since the separator is detected."},
      {"prompt_column", {kBatch}, text(target.batch.prompt_column, "NAME"), "The column of a table that holds the prompts. Default: prompt."},
  });
  add(Scope::kProcess, Topic::kPooling, {
      {"truncate", {kBatch}, toggle(target.batch.rows.truncate),
       "Cut inputs to embed or score that are too long for the model, instead of rejecting them."},
      {"dimensions", {kBatch}, number(target.batch.rows.dimensions, 1, kMaxTokens),
       "Keep only the first N elements of each embedding."},
      {"prompt_name", {kBatch}, text(target.batch.rows.prompt_name, "NAME"),
       "Put this prompt of the model, such as query or document, before each text to embed."},
      {"prompt_text", {kBatch}, text(target.batch.rows.prompt_text, "TEXT"),
       "Put this text before each text to embed."},
  });
  add(Scope::kProcess, Topic::kInput, {
      {"overwrite", {kBatch}, toggle(target.batch.overwrite), "Replace an existing output file."},
      {"resume", {kBatch}, toggle(target.batch.resume),
       "Keep the results in an existing output file, and run only the missing rows."},
      {"force_resume", {kBatch}, toggle(target.batch.force_resume),
       "Resume even if the existing results came from another model, release or settings."},
      {"shard", {kBatch}, shard(target.batch.shard),
       "Run only every Nth row, starting with row K+1. K is from 0 to N-1."},
  });
  add(Scope::kProcess, Topic::kMeasurement, {
      {"input_len", {kBench}, number(target.input_len, 1, kMaxTokens),
       "The number of tokens in each prompt. Default: 512, or an embedding model's context if that is less."},
      {"output_len", {kBench}, number(target.output_len, 2, kMaxTokens),
       "The number of tokens to generate for each prompt."},
      {"concurrency", {kBench}, number(target.concurrency, 1, kMaxSequences),
       "The number of prompts that run at once."},
      {"rounds", {kBench}, number(target.rounds, 1, 1000), "The number of measurements."},
      {"waiting", {kBench}, number(target.waiting, 0, kMaxSequences),
       "The number of extra prompts that wait in the queue during decode. "
       "--concurrency must equal --max-num-seqs."},
      {"profile", {kBench}, toggle(target.profile),
       "Show each kernel's time per step, and its share of the device's peak bandwidth and compute."},
      {"limits", {kBench}, toggle(target.limits),
       "Print only the device's peak bandwidth and compute and the model's sizes, as JSON."},
  });
  // clang-format on

  // These set nothing, so they may stand anywhere.
  for (const VllmFlags& group : vllm_flags())
    add(Scope::kShared, Topic::kModel, bind_vllm_flags(group, notes));
  add(Scope::kShared, Topic::kModel, bind_dropped_flags(notes));
  return options;
}

}  // namespace quire::cli
