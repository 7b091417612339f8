// What Quire's kernels are held against: cuBLAS, and attention in four separate steps.
#include <cublas_v2.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "backend/cuda/blas.h"
#include "backend/cuda/graph_timer.h"
#include "base/error.h"
#include "kernels/cuda/peak.h"
#include "tools/gpu_bench/baseline_kernels.h"
#include "tools/gpu_bench/tasks.h"

namespace quire::bench {
namespace {

using cuda::check;
using cuda::DeviceMemory;

constexpr std::int64_t kElementBytes = bytes_of(kType);

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS failed: {}", cublasGetStatusString(status));
}

struct GemmSize {
  int rows;
  int outputs;
  int inputs;
};

// A stream with cuBLAS on it.
class Gpu {
 public:
  explicit Gpu(int rounds) : timer_(stream(), rounds) {
    cublasHandle_t blas = nullptr;
    check(cublasCreate(&blas));
    blas_.reset(blas);
    check(cublasSetStream(blas, stream()));
    check(cublasSetWorkspace(blas, workspace_.get(), cuda::kBlasWorkspaceBytes));
  }

  cudaStream_t stream() const { return stream_.get(); }
  const cuda::GraphTimer& timer() const { return timer_; }

  static DeviceMemory allocate(std::int64_t elements) {
    return cuda::allocate_device(elements * kElementBytes, "a yardstick");
  }

  DeviceMemory random(std::int64_t elements) {
    DeviceMemory memory = allocate(elements);
    check(cuda::fill_random(memory.get(), elements, ++seed_, stream()), "fill an array");
    return memory;
  }

  // out [rows][outputs] = in [rows][inputs] * transpose(matrix [outputs][inputs]).
  void multiply(GemmSize size, const void* in, const void* matrix, void* out) const {
    check(cublasGemmEx(blas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, size.outputs, size.rows, size.inputs, &kOne,
                       matrix, CUDA_R_16BF, size.inputs, in, CUDA_R_16BF, size.inputs, &kZero, out,
                       CUDA_R_16BF, size.outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }

  // The same for `count` arrays that lie end to end. With CUBLAS_OP_N, a matrix is [inputs][outputs].
  void multiply_each(int count, GemmSize size, const void* in, cublasOperation_t operation,
                     const void* matrix, void* out) const {
    const auto [rows, outputs, inputs] = size;
    check(cublasGemmStridedBatchedEx(
        blas_.get(), operation, CUBLAS_OP_N, outputs, rows, inputs, &kOne, matrix, CUDA_R_16BF,
        operation == CUBLAS_OP_T ? inputs : outputs, std::int64_t{outputs} * inputs, in, CUDA_R_16BF, inputs,
        std::int64_t{rows} * inputs, &kZero, out, CUDA_R_16BF, outputs, std::int64_t{rows} * outputs, count,
        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }

  std::vector<float> download(const DeviceMemory& memory, std::int64_t first, int count) const {
    std::vector<std::byte> bytes(count * kElementBytes);
    check(cudaStreamSynchronize(stream()), "run a yardstick");
    check(
        cudaMemcpy(bytes.data(), memory.get() + first * kElementBytes, bytes.size(), cudaMemcpyDeviceToHost),
        "download an array");
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = load_element(kType, bytes.data(), i);
    return values;
  }

 private:
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;

  cuda::DeviceInfo device_ = cuda::open_device();
  cuda::Stream stream_ = cuda::make_stream();
  DeviceMemory workspace_ = cuda::allocate_device(cuda::kBlasWorkspaceBytes, "cuBLAS");
  cuda::Owned<cublasHandle_t, cublasDestroy> blas_;
  cuda::GraphTimer timer_;
  std::uint64_t seed_ = 0;
};

// The query heads of a group are stacked, so that a product reads each K and V once.
//   queries, out  [sequence][kv_head][group][token][head_dim]
//   keys, values  [sequence][kv_head][key][head_dim]
class UnfusedAttention {
 public:
  UnfusedAttention(Gpu& gpu, const AttentionSpec& attention, const Step& step)
      : gpu_(&gpu),
        heads_(step.sequences * attention.kv_heads),
        rows_(attention.query_heads / attention.kv_heads * step.tokens),
        tokens_(step.tokens),
        context_(step.context),
        head_dim_(attention.head_dim),
        scale_(1 / std::sqrt(static_cast<float>(head_dim_))),
        queries_(gpu.random(std::int64_t{heads_} * rows_ * head_dim_)),
        keys_(gpu.random(std::int64_t{heads_} * context_ * head_dim_)),
        values_(gpu.random(std::int64_t{heads_} * context_ * head_dim_)),
        out_(Gpu::allocate(std::int64_t{heads_} * rows_ * head_dim_)) {}

  void run(void* scores) const {
    gpu_->multiply_each(heads_, {rows_, context_, head_dim_}, queries_.get(), CUBLAS_OP_T, keys_.get(),
                        scores);
    check(scale_and_mask(scores, heads_ * rows_, context_, tokens_, scale_, gpu_->stream()), "mask");
    check(softmax_rows(scores, heads_ * rows_, context_, gpu_->stream()), "run softmax");
    gpu_->multiply_each(heads_, {rows_, head_dim_, context_}, scores, CUBLAS_OP_N, values_.get(), out_.get());
  }

  // The time of a wrong answer is no yardstick. This checks the middle token of the last head.
  void verify() const {
    const int token = tokens_ / 2;
    const int seen = context_ - tokens_ + token + 1;
    const std::int64_t row = (std::int64_t{heads_} * rows_ - tokens_ + token) * head_dim_;
    const std::int64_t head = std::int64_t{heads_ - 1} * context_ * head_dim_;
    const auto query = gpu_->download(queries_, row, head_dim_);
    const auto out = gpu_->download(out_, row, head_dim_);
    const auto keys = gpu_->download(keys_, head, seen * head_dim_);
    const auto values = gpu_->download(values_, head, seen * head_dim_);

    std::vector<double> sums(head_dim_);
    double total = 0;
    for (int key = 0; key < seen; ++key) {
      const double weight =
          std::exp(scale_ * std::inner_product(query.begin(), query.end(), &keys[key * head_dim_], 0.0));
      total += weight;
      for (int i = 0; i < head_dim_; ++i) sums[i] += weight * values[key * head_dim_ + i];
    }
    double error = 0;
    double norm = 0;
    for (int i = 0; i < head_dim_; ++i) {
      error = std::hypot(error, out[i] - sums[i] / total);
      norm = std::hypot(norm, sums[i] / total);
    }
    if (!(error < 0.03 * norm)) fail("the unfused attention is off by {:.2g} of its norm", error / norm);
  }

 private:
  Gpu* gpu_;
  int heads_, rows_, tokens_, context_, head_dim_;
  float scale_;
  DeviceMemory queries_, keys_, values_, out_;
};

}  // namespace

void time_cublas(const Setup& setup) {
  Gpu gpu(setup.rounds);
  const AttentionSpec& attention = setup.layer().attention;
  const int mlp_size = setup.layer().mlp.size;
  const int hidden = setup.model.hidden_size;
  const std::tuple<const char*, int, int> matrices[] = {
      {"qkv", (attention.query_heads + 2 * attention.kv_heads) * attention.head_dim, hidden},
      {"out", hidden, attention.query_heads * attention.head_dim},
      {"gate_up", 2 * mlp_size, hidden},
      {"down", hidden, mlp_size},
      {"head", setup.model.vocab_size, hidden}};
  for (const auto& [name, outputs, inputs] : matrices) {
    const std::int64_t elements = std::int64_t{outputs} * inputs;
    if (elements == 0) continue;  // The layer has only experts.
    const int copies = setup.copies_of(elements * kElementBytes);
    const DeviceMemory weights = gpu.random(copies * elements);
    for (const Step& step : setup.steps) {
      const GemmSize size{std::string_view(name) == "head" ? step.sequences : step.rows(), outputs, inputs};
      const DeviceMemory in = gpu.random(std::int64_t{size.rows} * inputs);
      const DeviceMemory out = Gpu::allocate(std::int64_t{size.rows} * outputs);
      report(step.name, name, gpu.timer().per_call(copies, [&](int copy) {
        gpu.multiply(size, in.get(), weights.get() + copy * elements * kElementBytes, out.get());
      }));
    }
  }
}

void time_unfused_attention(const Setup& setup) {
  Gpu gpu(setup.rounds);
  const AttentionSpec& attention = setup.layer().attention;
  for (const Step& step : setup.steps) {
    if (step.context % kScoreUnit != 0) fail("the context of {} is no multiple of {}", step.name, kScoreUnit);
    const std::int64_t kv_elements =
        std::int64_t{step.sequences} * step.context * 2 * attention.kv_heads * attention.head_dim;
    const int count = setup.copies_of(kv_elements * kElementBytes);
    std::vector<UnfusedAttention> copies;
    copies.reserve(count);
    while (std::ssize(copies) < count) copies.emplace_back(gpu, attention, step);
    const DeviceMemory scores =
        Gpu::allocate(std::int64_t{step.rows()} * attention.query_heads * step.context);
    const double seconds = gpu.timer().per_call(count, [&](int copy) { copies[copy].run(scores.get()); });
    copies.back().verify();
    report(step.name, "attention", seconds);
  }
}

}  // namespace quire::bench
