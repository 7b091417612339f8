// Quire's C++ API: load a model, submit prompts as token ids, and read tokens as they are made.
// TextCodec converts from and to text. docs/embedding.md says how to build against it.
//
// Structs here may gain fields at their end, with defaults that keep the old behaviour, so fill them
// by name. Failures are exceptions: InvalidRequest for a bad request, std::runtime_error for the rest.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#define QUIRE_EXPORT [[gnu::visibility("default")]]

namespace quire {

using Token = std::int32_t;

enum class Device { kAuto, kCpu, kCuda };
enum class DType { kAuto, kFloat32, kBFloat16, kFloat16 };
enum class LoadFormat { kAuto, kDummy };
enum class MatmulBackend { kAuto, kQuire, kCublasLt };
enum class AttentionBackend { kAuto, kMma, kWgmma };
enum class Quantization { kNone, kInt8, kInt4 };
enum class KvCacheDType { kAuto, kInt8 };

// What is left unset is chosen to suit the machine and the model.
struct EngineOptions {
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";  // A folder or a Hugging Face name.
  std::string revision = "main";
  LoadFormat load_format = LoadFormat::kAuto;  // kDummy needs only config.json: the weights are random.
  Device device = Device::kAuto;
  DType dtype = DType::kAuto;  // The KV cache's type, and the least precision of activations.
  std::optional<int> threads;
  std::optional<int> max_model_len;           // Tokens of one sequence, prompt and output together.
  std::optional<int> max_num_seqs;            // Sequences that run at once.
  std::optional<int> max_num_batched_tokens;  // Tokens in one step.
  std::optional<int> block_size;              // Tokens in a KV page: 16, 32, 64 or 128.
  std::optional<std::int64_t> kv_cache_memory_bytes;
  double gpu_memory_utilization = 0.9;
  bool enable_prefix_caching = true;
  // These four matter only on CUDA.
  MatmulBackend matmul_backend = MatmulBackend::kAuto;
  AttentionBackend attention_backend = AttentionBackend::kAuto;  // kWgmma needs a Hopper GPU.
  bool deterministic = true;   // Otherwise products may be faster, and their bits depend on the batch.
  bool enforce_eager = false;  // Launch each kernel by itself, without CUDA graphs.

  Quantization quantization = Quantization::kNone;    // Of the weights, as they are loaded.
  KvCacheDType kv_cache_dtype = KvCacheDType::kAuto;  // kAuto follows `dtype`.
  // Speculation checks up to this many guessed tokens in a step, and never changes the output.
  int num_speculative_tokens = 0;
  std::string draft_model;  // A model that guesses them. Without one, they are looked up in the text so far.

  // Tokens from this id on are never drawn: many models pad their vocabulary beyond their tokenizer's.
  // Unset, it is the size of the model's tokenizer. It is raised to cover the model's end tokens.
  std::optional<int> tokenizer_vocab_size;

  // The GPUs that share the model. Memory options are then for each. If one of several fails and another
  // cannot be stopped, the engine ends the process.
  int tensor_parallel_size = 1;

  // How long a start on CUDA may spend timing kernels that give the same bits. 0 takes the portable ones.
  double kernel_tuning_seconds = 4;

  // These join the end tokens of the model's config, which often lack the one that ends a chat's turn. Unset,
  // it is the tokenizer's EOS. Set it, even to none, to bring your own tokenizer: the model's is then not
  // read.
  std::optional<std::vector<Token>> end_of_turn_tokens;
};

// Applied in this order: bias, penalties, temperature, min_p, top_k, top_p.
struct SamplingParams {
  std::map<Token, float> logit_bias;  // Each from -100 to 100.
  float repetition_penalty = 1;       // Above 0. For tokens in the prompt or the output.
  float frequency_penalty = 0;        // From -2 to 2. For tokens in the output.
  float presence_penalty = 0;         // From -2 to 2. For tokens in the output.
  float temperature = 1;              // 0 takes the likeliest token.
  float min_p = 0;                    // From 0 to 1.
  int top_k = 0;                      // 0 or -1 keeps all.
  float top_p = 1;                    // From 0, which takes the likeliest token, to 1.
  std::optional<std::uint64_t> seed;
};

// Quire's own front ends make these.
class Grammar;
struct ThinkingBudget;

// Makes `n` choices for each prompt. With `sampling.seed`, choice `prompt * n + sample` depends only on its
// prompt, the sampling parameters and `sample`. Without it all choices are independent, even of equal
// prompts.
struct Request {
  std::vector<std::vector<Token>> prompts;
  int n = 1;
  SamplingParams sampling;
  std::optional<int> max_tokens;  // Unset: until the context is full.
  int min_tokens = 0;             // No token that would end the choice is drawn before this many.
  std::vector<Token> stop_token_ids;
  bool ignore_eos = false;       // The model's end tokens do not end a choice; stop_token_ids still do.
  std::optional<int> logprobs;   // Report logprobs, and this many of the likeliest tokens (0 to 20).
  bool prompt_logprobs = false;  // Report them for the prompt too. Needs `logprobs`.
  std::string cache_salt;        // Requests with different salts share no cached prefix.
  std::shared_ptr<const Grammar> grammar;  // What the output must follow, if anything.
  // Without `sampling.seed`, this makes the request as a whole repeatable. Its choices stay independent.
  std::optional<std::uint64_t> default_seed;
  std::string tenant;  // The engine is shared fairly among tenants, and then among each one's requests.
  std::shared_ptr<const ThinkingBudget> thinking_budget;
};

class QUIRE_EXPORT InvalidRequest : public std::invalid_argument {
 public:
  InvalidRequest(std::string field, const std::string& message, std::string code = {})
      : std::invalid_argument(message), field_(std::move(field)), code_(std::move(code)) {}

  const std::string& field() const { return field_; }  // Such as "top_p".
  const std::string& code() const { return code_; }    // Empty, or "context_length_exceeded".

 private:
  std::string field_;
  std::string code_;
};

struct Candidate {
  Token id = 0;
  float logprob = 0;
};

// Logprobs are the model's own, before bias, penalties and temperature, and are set only on request.
struct ScoredToken {
  Token id = 0;
  float logprob = 0;
  std::vector<Candidate> top;  // Likeliest first.
};

enum class FinishReason { kStop, kLength };

// One step forward for one choice: a token, the end, or both.
struct Update {
  int choice = 0;
  std::optional<ScoredToken> token;  // An end or stop token is reported too, with kStop.
  std::optional<FinishReason> finish;
  std::chrono::steady_clock::time_point time;
  // Set in a choice's first update alone:
  int cached_tokens = 0;            // Prompt tokens that came from the prefix cache.
  std::vector<ScoredToken> prompt;  // With prompt_logprobs, the prompt from its second token on.
  std::chrono::steady_clock::time_point started;  // When the choice left the queue.
};

// A submitted request, for use by one thread at a time. Destroying it cancels what is unfinished.
class Generation {
 public:
  struct Channel;
  explicit Generation(std::shared_ptr<Channel> channel);
  Generation(Generation&&) noexcept = default;
  QUIRE_EXPORT Generation& operator=(Generation other) noexcept;
  QUIRE_EXPORT ~Generation();

  // Waits up to `timeout` for news and returns all there is, oldest first. Throws if the engine failed
  // or was destroyed first, or if the model's numbers overflowed for this request.
  QUIRE_EXPORT std::vector<Update> next(std::chrono::milliseconds timeout);

  // Ends one choice early. No further update for it is returned.
  QUIRE_EXPORT void cancel(int choice);

  // Whether every choice has been cancelled, or its end returned by next().
  QUIRE_EXPORT bool done() const;

  // Not part of the API, which leaves its type incomplete: the server's admission follows a request with it.
  class Watcher;
  void watch(Watcher& watcher);

 private:
  std::shared_ptr<Channel> channel_;
};

struct EngineInfo {
  int vocab_size = 0;
  int max_model_len = 0;
  int max_num_seqs = 0;
  std::vector<Token> end_tokens;
  std::string fingerprint;  // Deterministic engines with equal fingerprints give equal results, bit for bit.
  int block_size = 0;       // Tokens in a KV page.
  int kv_cache_pages = 0;
};

// Never behind an update that next() has returned. Each choice counts as one sequence.
struct EngineStats {
  int running_sequences = 0;
  int waiting_sequences = 0;
  double kv_cache_usage = 0;  // The share of pages that sequences hold, from 0 to 1.
  // Totals since the start:
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t prefix_cache_queried_tokens = 0;
  std::int64_t prefix_cache_hit_tokens = 0;
  std::int64_t preemptions = 0;
  bool failed = false;  // A step threw. Every open and later request fails with its message.
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_draft_tokens = 0;
  double step_seconds = 0;  // How long the step under way has taken so far. 0 if there is none.
};

struct PageMap;

// Owns a model and the thread that runs it. All member functions may be called from any thread.
class Engine {
 public:
  // Downloads the model if needed, and returns when it is ready.
  QUIRE_EXPORT explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  QUIRE_EXPORT ~Engine();

  // Checks the request's ranges and lengths, and queues it. Every accepted request can finish.
  QUIRE_EXPORT Generation submit(Request request);

  QUIRE_EXPORT const EngineInfo& info() const;
  QUIRE_EXPORT EngineStats stats() const;

  // Not part of the API, which leaves its type incomplete: the server's web page draws it.
  PageMap page_map(int max_bins) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// A model's tokenizer and chat template. Text is UTF-8. Any number of threads may share one.
class TextCodec {
 public:
  struct Message {
    std::string role;  // Such as "system", "user" or "assistant".
    std::string content;
  };

  // For the model and revision of `options`. Downloads its small files if needed, but no weights.
  QUIRE_EXPORT explicit TextCodec(const EngineOptions& options);

  // A prompt that continues the text, or that asks for the assistant's next message. Special tokens that are
  // written in the text are recognized. In a message they stay text.
  QUIRE_EXPORT std::vector<Token> encode(std::string_view text) const;
  QUIRE_EXPORT std::vector<Token> encode_chat(const std::vector<Message>& messages) const;

  // A function for one choice, which takes its tokens in order and returns the text that each adds: whole
  // characters only, and none for a special token. It may outlive the codec.
  QUIRE_EXPORT std::function<std::string(Token)> decoder() const;

  // The tokenizer's EOS, which is among the engine's end tokens.
  QUIRE_EXPORT std::optional<Token> end_token() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace quire
