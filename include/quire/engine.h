// Quire's C++ API: load a model, submit prompts as token ids, and read tokens as they are generated.
// An embedding model or a reranker gives a vector for each input instead. TextCodec tokenizes and
// detokenizes. docs/cpp.md says how to build against it.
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
enum class MatmulBackend { kAuto, kQuire, kCublasLt, kWeightOnly };
enum class AttentionBackend { kAuto, kMma, kWgmma };
// From kAwq on, a value only says what the checkpoint is, and must agree with it.
enum class Quantization {
  kNone,
  kInt8,
  kInt4,
  kFp8,
  kAwq,
  kGptq,
  kCompressedTensors,
  kMxfp4,
  kModelOpt,
  kGguf
};
enum class KvCacheDType { kAuto, kInt8, kFp8 };
// What a model does. A reranker is a classifier with one label, whose input is a pair of texts.
enum class Task { kGenerate, kEmbed, kClassify };

// Raw logprobs are the model's own. Processed ones are those that a token was sampled with: after every step
// of SamplingParams, and minus infinity for a token that could not be sampled. Greedy decoding counts as a
// temperature of 1 with no filter. A prompt is not sampled, so no sampling parameter applies to its tokens.
enum class LogprobsMode { kRaw, kProcessed };

// Options that are left unset are chosen to suit the machine and the model.
struct EngineOptions {
  // A folder, a GGUF file or a Hugging Face repo id. ":Q4_K_M" after it chooses among GGUF models.
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string revision = "main";
  LoadFormat load_format = LoadFormat::kAuto;  // kDummy needs only config.json: the weights are random.
  Device device = Device::kAuto;
  DType dtype = DType::kAuto;  // The KV cache's dtype. Activations are at least as precise.
  std::optional<int> threads;
  std::optional<int> max_model_len;           // The context length: prompt and output together.
  std::optional<int> max_num_seqs;            // Sequences that run at once.
  std::optional<int> max_num_batched_tokens;  // The token budget of one step.
  std::optional<int> block_size;              // Tokens in a KV page: 16, 32, 64 or 128.
  std::optional<std::int64_t> kv_cache_memory_bytes;
  double gpu_memory_utilization = 0.9;
  bool enable_prefix_caching = true;
  // These four apply only on CUDA.
  MatmulBackend matmul_backend = MatmulBackend::kAuto;
  AttentionBackend attention_backend = AttentionBackend::kAuto;  // kWgmma needs a Hopper GPU.
  bool deterministic = true;   // Batch invariance. Without it, GEMMs may be faster.
  bool enforce_eager = false;  // Launch each kernel by itself, without CUDA graphs.

  Quantization quantization = Quantization::kNone;    // Quantizes a plain checkpoint as it is loaded.
  KvCacheDType kv_cache_dtype = KvCacheDType::kAuto;  // kAuto follows `dtype`.
  // Speculative decoding verifies up to this many draft tokens in a step. It never changes the output.
  // The default is 8 with a draft model, or on the CPU for a model without recurrent state, and otherwise 0.
  std::optional<int> num_speculative_tokens;
  std::string draft_model;  // Without a draft model, n-gram speculation proposes the draft tokens.

  // Token ids from this one on are never sampled: many models pad their vocabulary beyond their tokenizer's.
  // The default is the size of the model's tokenizer. It is raised to cover the model's EOS tokens.
  std::optional<int> tokenizer_vocab_size;

  // The number of GPUs that share the model. The memory options then apply to each GPU. If one GPU fails and
  // another cannot be stopped, the engine ends the process.
  int tensor_parallel_size = 1;

  // How long startup on CUDA may spend autotuning, which changes no result. 0 uses the portable kernels.
  double kernel_tuning_seconds = 4;

  // More EOS tokens, since the model's config often lacks the one that ends a chat turn. The default is the
  // tokenizer's EOS. To bring your own tokenizer, set this, even to an empty list: the model's is then not
  // read.
  std::optional<std::vector<Token>> end_of_turn_tokens;

  // On CUDA, launch each step while the one before still runs. It never changes the output.
  bool async_scheduling = true;

  // By default, what the checkpoint's files say. A language model embeds with its last token's state, and
  // classifies by how much likelier "yes" is than "no" as its next token.
  std::optional<Task> task;

  // LoRA adapters, which a request picks by name. Each is a PEFT folder or a Hugging Face repo id.
  std::map<std::string, std::string> lora_modules;
  bool enable_lora = false;      // Makes room for adapters even if `lora_modules` has none.
  std::optional<int> max_loras;  // Adapters on the device, and so in one step. Others wait their turn.
  std::optional<int> max_lora_rank;

  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
  int max_logprobs =
      20;  // The most top logprobs that a request may ask for. At most 1024, which -1 means too.

  // A JSON object whose keys replace those of the model's config.json. A draft model keeps its own.
  std::string hf_overrides;
};

// Applied in this order: logit bias, penalties, the two lists of tokens, temperature, min_p, top_k, top_p.
struct SamplingParams {
  std::map<Token, float> logit_bias;  // Each from -100 to 100.
  float repetition_penalty = 1;       // From 0.001 to 1000. For tokens in the prompt or the output.
  float frequency_penalty = 0;        // From -2 to 2. For tokens in the output.
  float presence_penalty = 0;         // From -2 to 2. For tokens in the output.
  float temperature = 1;              // 0 is greedy decoding.
  float min_p = 0;                    // From 0 to 1.
  int top_k = 0;                      // 0 or -1 keeps all tokens.
  float top_p = 1;                    // From 0 to 1. 0 is greedy decoding.
  std::optional<std::uint64_t> seed;
  std::vector<Token> allowed_token_ids;  // Unless it is empty, no other token is sampled, not even an EOS.
  // The last token of each is not sampled when the output ends with the others. At most 65,536 tokens in all.
  std::vector<std::vector<Token>> bad_words_token_ids;
};

// Generates `n` choices for each prompt. With `sampling.seed`, choice `prompt * n + sample` depends only on
// its prompt, the sampling parameters and `sample`. Without it all choices are independent, even of equal
// prompts.
struct Request {
  std::vector<std::vector<Token>> prompts;
  int n = 1;
  SamplingParams sampling;
  std::optional<int> max_tokens;  // Unset: until the context is full.
  int min_tokens = 0;             // No EOS or stop token is sampled before this many.
  std::vector<Token> stop_token_ids;
  bool ignore_eos = false;       // EOS tokens do not end a choice; stop_token_ids still do.
  std::optional<int> logprobs;   // Report logprobs, with this many top logprobs.
  bool prompt_logprobs = false;  // Report them for the prompt too. Needs `logprobs` or `prompt_top_logprobs`.
  std::string cache_salt;        // Requests with different salts share no cached prefix.
  // Without `sampling.seed`, this makes the request as a whole reproducible. Its choices stay independent.
  std::optional<std::uint64_t> default_seed;
  std::string tenant;   // The engine is shared fairly among tenants, and then among each one's requests.
  std::string adapter;  // A name in EngineOptions::lora_modules, or empty for the model itself.
  std::optional<int> prompt_top_logprobs;  // With `prompt_logprobs`. Unset: as many as `logprobs`.
  // Unless it is empty, each choice takes these tokens in place of sampling, and ends after them at the
  // latest. Their logprobs have the bits that they had when the same request sampled them.
  std::vector<Token> trace_decode_token_ids;
};

// What an embedding model or a classifier reads: a text or a pair of texts, with their special tokens.
struct PoolingInput {
  std::vector<Token> tokens;
  std::vector<int> token_types;  // One for each token, as BERT tells a pair apart. If empty, all are 0.
  int unpooled_tokens = 0;       // An encoder leaves so many at the start out of the pooling.
};

// Gives a vector for each input, which depends on no other input.
struct PoolingRequest {
  std::vector<PoolingInput> inputs;
  std::optional<int> dimensions;  // Keeps only so many of an embedding's first elements.
  // Whether an embedding is then scaled to unit length, or logits become probabilities. Unset: as the model's
  // files say.
  std::optional<bool> use_activation;
  std::string cache_salt;  // These three are as in Request.
  std::string tenant;
  std::string adapter;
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

// One of the top logprobs at a position.
struct Candidate {
  Token id = 0;
  float logprob = 0;
};

// All but the id is set only on request, as EngineOptions::logprobs_mode says.
struct ScoredToken {
  Token id = 0;
  float logprob = 0;
  std::vector<Candidate> top;  // The top logprobs, highest first.
  int rank = 0;                // Its place in that order, from 1 on, even if it is not among them.
};

// kAbort comes only from a server's /pause or /sleep.
enum class FinishReason { kStop, kLength, kAbort };

// Progress of one choice: a new token, its finish reason, or both. Each input of a PoolingRequest is a choice
// with one update.
struct Update {
  int choice = 0;
  std::optional<ScoredToken> token;  // An EOS or stop token is reported too, with kStop.
  std::optional<FinishReason> finish;
  std::chrono::steady_clock::time_point time;
  // Set only in a choice's first update:
  int cached_tokens = 0;            // Prompt tokens that came from the prefix cache.
  std::vector<ScoredToken> prompt;  // With prompt_logprobs, the prompt from its second token on.
  std::chrono::steady_clock::time_point started;  // When the choice left the queue.
  std::vector<float> output;                      // The embedding, or a score for each label.
  // As `sampling.seed` of the same request, it gives this choice again. One that is drawn is below 2^53.
  std::uint64_t seed = 0;
};

// A submitted request, for use by one thread at a time. Destroying it cancels what is unfinished.
class Generation {
 public:
  QUIRE_EXPORT Generation(Generation&& other) noexcept;
  QUIRE_EXPORT Generation& operator=(Generation&& other) noexcept;
  QUIRE_EXPORT ~Generation();

  // Waits up to `timeout` for an update and returns all that are ready, oldest first. Throws if the engine
  // failed or was destroyed first, or if this request's logits are not finite. Throws InvalidRequest if its
  // token lists come to leave no token.
  QUIRE_EXPORT std::vector<Update> next(std::chrono::milliseconds timeout);

  // Ends one choice early. No further update for it is returned.
  QUIRE_EXPORT void cancel(int choice);

  // Whether every choice has been cancelled, or next() has returned its finish reason.
  QUIRE_EXPORT bool done() const;

 private:
  friend class Engine;
  struct Impl;
  explicit Generation(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

struct EngineInfo {
  int vocab_size = 0;
  int max_model_len = 0;
  int max_num_seqs = 0;
  std::vector<Token> end_tokens;  // The EOS tokens.
  std::string fingerprint;  // Deterministic engines with equal fingerprints give equal results, bit for bit.
  int block_size = 0;       // Tokens in a KV page.
  int kv_cache_pages = 0;   // An encoder has none.
  Task task = Task::kGenerate;
  int output_size = 0;              // Of an embedding, or the number of labels.
  std::vector<std::string> labels;  // A classifier's.
  int token_types = 0;              // An encoder's. A decoder reads neither those nor unpooled_tokens.
  int max_logprobs = 20;
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
};

// The statistics include every update that next() has returned. Each choice counts as one sequence.
struct EngineStats {
  int running_sequences = 0;
  int waiting_sequences = 0;
  double kv_cache_usage = 0;  // The fraction of KV pages that sequences hold, from 0 to 1.
  // Totals since startup:
  std::int64_t prompt_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t prefix_cache_queried_tokens = 0;
  std::int64_t prefix_cache_hit_tokens = 0;
  std::int64_t preemptions = 0;
  bool failed = false;  // A step threw. Every open and later request fails with its message.
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_draft_tokens = 0;
  double step_seconds = 0;  // How long the current step has taken so far, or 0 if the engine is idle.
};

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

  // The same, for a model that embeds or classifies.
  QUIRE_EXPORT Generation pool(PoolingRequest request);

  QUIRE_EXPORT const EngineInfo& info() const;
  QUIRE_EXPORT EngineStats stats() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// How TextCodec makes a PoolingInput.
struct TextOptions {
  // What goes before the text, or is a reranker's instruction: one of the model's prompts, such as "query",
  // or your own. With neither, the model's default prompt.
  std::optional<std::string> prompt_name;
  std::optional<std::string> prompt;

  // A longer input is cut to so many tokens, and keeps its special ones. Of a pair, the longer text is cut
  // first.
  std::optional<int> truncate_to;
  // Cuts the start of a text, and not its end. Unset, the model's files decide.
  std::optional<bool> truncate_start;
};

// A model's tokenizer and chat template. Text is UTF-8. Any number of threads may share one.
class TextCodec {
 public:
  struct Message {
    std::string role;  // Such as "system", "user" or "assistant".
    std::string content;
  };

  // For the model, revision and task of `options`. Downloads its small files if needed, but no weights.
  QUIRE_EXPORT explicit TextCodec(const EngineOptions& options);

  // Tokenizes a completion prompt, or a chat with the generation prompt for the assistant's next message.
  // Special tokens that are written in `text` are recognized. In a message they stay plain text.
  QUIRE_EXPORT std::vector<Token> encode(std::string_view text) const;
  QUIRE_EXPORT std::vector<Token> encode_chat(const std::vector<Message>& messages) const;

  // What an embedding model or a classifier reads of a text, and what a reranker reads of a pair. The tokens
  // are those of sentence-transformers.
  QUIRE_EXPORT PoolingInput encode_input(std::string_view text, const TextOptions& options = {}) const;
  QUIRE_EXPORT PoolingInput encode_pair(std::string_view query, std::string_view document,
                                        const TextOptions& options = {}) const;

  // An incremental detokenizer for one choice. It takes the tokens in order and returns the text that each
  // adds: whole characters only, and nothing for a special token. It may outlive the codec.
  QUIRE_EXPORT std::function<std::string(Token)> decoder() const;

  // The tokenizer's EOS, which is among EngineInfo::end_tokens.
  QUIRE_EXPORT std::optional<Token> end_token() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace quire
