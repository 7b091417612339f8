// The operations that a model is written in. A backend owns memory, layouts, threads and streams.
//
// Every operation computes a row from that row alone, in an order that the number of rows does not
// change. All calls come from one thread at a time, though loading and stepping may use different ones.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "checkpoint/weights.h"
#include "kernels/attention.h"
#include "kernels/element.h"
#include "kernels/quantization.h"
#include "quire/engine.h"

namespace quire {

// A buffer's place in a layer, from which a backend picks its width, type and layout.
enum class BufferRole {
  kResidual,  // The running sum of the layers' updates.
  kNormed,    // From add_rms_norm to a product.
  kQkv,       // From linear to attend.
  kAttended,  // From attend to linear.
  kGated,     // From gated_linear to linear.
  kUpdate,    // From linear to add_rms_norm.
};

// What ranks divide a weight by: see partition.h. One device holds all of any weight.
enum class Cut {
  kNone,        // Every rank holds it whole.
  kVocabulary,  // Its outputs.
  kQkv,         // Its outputs by head, or a vector's columns likewise. A vector may end after the keys.
  kHeads,       // Its inputs, which are kAttended.
  kMlp,         // Its inputs, which are kGated.
};

// All that a backend needs to size its scratch memory before any weight is loaded.
struct BackendSpec {
  // Of the KV cache, and the least of activations. Never float32 on CUDA, where weights take it too.
  ElementType precision = ElementType::kFloat32;
  bool int8_cache = false;  // Then `precision` is that of activations alone.
  bool quantized_weights = false;
  AttentionShape attention;
  int layers = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int vocab_size = 0;
  int max_context = 0;    // No sequence is longer.
  int max_step_rows = 0;  // No batch has more rows, or more output rows.
  int max_step_slices = 0;
  int threads = 1;
  double gpu_memory_utilization = 1;
  MatmulBackend matmul_backend = MatmulBackend::kAuto;
  AttentionBackend attention_backend = AttentionBackend::kAuto;
  bool deterministic = true;
  bool enforce_eager = false;
  double kernel_tuning_seconds = 0;
  std::vector<int> windows;         // Empty, or one for each layer. Those that are not 0 are equal.
  std::vector<float> alibi_slopes;  // Empty, or one for each query head.
  int ranks = 1;                    // The GPUs that share the model. Its Partition must allow so many.

  int window(int layer) const { return windows.empty() ? 0 : windows[layer]; }

  constexpr int columns(BufferRole role) const {
    if (role == BufferRole::kQkv) return attention.qkv_columns();
    if (role == BufferRole::kAttended) return attention.out_columns();
    return role == BufferRole::kGated ? mlp_size : hidden_size;
  }
};

// A matrix or vector in a backend's own layout. It must not outlive the backend.
class Weight {
 public:
  virtual ~Weight() = default;
};

// Vectors with a value for each column of a buffer. Only a bias for kQkv may have the last two.
struct Bias {
  int columns = 0;
  std::shared_ptr<const Weight> values, centre, gain;
};

// Activations of up to max_step_rows rows. An operation gives its output as many rows as its input.
// It must not outlive the backend.
class Buffer {
 public:
  virtual ~Buffer() = default;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const BackendSpec& spec() const = 0;

  // The hardware and libraries that decide the bits of a result, such as "CPU (AVX2)".
  virtual std::string description() const = 0;

  // Loading, in this order: weights and buffers, the step, then the cache.

  // `parts` are [outputs][inputs] of one type, and are stacked. Serves linear, embed and sample.
  virtual std::unique_ptr<Weight> load_matrix(std::span<const Tensor> parts, WeightFormat format,
                                              Cut cut) = 0;
  virtual std::unique_ptr<Weight> load_gated_matrix(const Tensor& gate, const Tensor& up,
                                                    WeightFormat format) = 0;
  virtual std::unique_ptr<Weight> load_vector(const Tensor& vector, Cut cut) = 0;
  virtual std::unique_ptr<Buffer> allocate(BufferRole role) = 0;

  // `operations` is what every step does: the same calls from embed to the last norm, whatever the batch. A
  // backend may call it for each step, or record the calls and replay them. They are made nowhere else.
  // They leave the output rows in `normed`, for the LM head.
  virtual void define_step(std::function<void()> operations, const Buffer& normed, const Weight& head) = 0;

  // The bytes of one page over all layers, and the size for the cache if the user names none. Both are for
  // one device.
  virtual std::int64_t page_bytes() const = 0;
  virtual std::int64_t default_cache_bytes() const = 0;

  // `rope` is laid out as in kernels/attention.h, for every position that will occur. The last page starts
  // as zeros.
  virtual void allocate_cache(int pages, std::span<const float> rope) = 0;

  // Stepping: these three in turn. On a GPU the first two return before their work is done.

  // Runs the operations. But for its masks, `batch` stays unchanged until finish_step returns.
  virtual void start_step(const Batch& batch) = 0;

  // Multiplies the output rows by the LM head and samples each as the batch says. Logits are made for a
  // bounded number of rows at a time.
  virtual void sample() = 0;

  // One result for each output row, valid until the next step starts.
  virtual std::span<const SampleResult> finish_step() = 0;

  // The operations.

  // residual = the rows of `table` for the batch's tokens.
  virtual void embed(const Weight& table, Buffer& residual) = 0;

  // Several ranks each have a share of the sums after embed, and after linear with a matrix whose inputs are
  // cut. This gives all of them the totals. On one device there is nothing to do.
  virtual void reduce(Buffer& /*buffer*/) {}

  // residual += update, unless that is null; normed = RMSNorm(residual) * gain.
  virtual void add_rms_norm(Buffer& residual, const Buffer* update, const Weight& gain, float epsilon,
                            Buffer& normed) = 0;

  // out = in * transpose(matrix).
  virtual void linear(const Buffer& in, const Weight& matrix, Buffer& out) = 0;

  // buffer += bias in each row, as kernels/bias.h says.
  virtual void add_bias(Buffer& buffer, const Bias& bias) = 0;

  // Each query and key head of qkv becomes RMSNorm(head) * gain. `gain` has a value for each of their
  // columns.
  virtual void normalize_heads(Buffer& qkv, const Weight& gain, float epsilon) = 0;

  // out = silu(in * transpose(gate)) * (in * transpose(up)).
  virtual void gated_linear(const Buffer& in, const Weight& gate_and_up, Buffer& out) = 0;

  // The fused paged attention of kernels/attention.h. It may overwrite qkv.
  virtual void attend(int layer, Buffer& qkv, Buffer& out) = 0;

  // Drops all but the batch's output rows from a kResidual or kAttended buffer. None may be left, and
  // later operations then do nothing.
  virtual void keep_output_rows(Buffer& buffer) = 0;
};

}  // namespace quire
