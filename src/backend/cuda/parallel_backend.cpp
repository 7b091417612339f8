// Tensor parallelism: one Backend that passes each call on to a backend on every GPU, each on its own thread.
// A weight or a buffer here is one for each rank. The step's operations are noted once, and each rank replays
// them on its own parts.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cuda/backends.h"
#include "backend/cuda/device.h"
#include "backend/cuda/step_tuner.h"
#include "backend/partition.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

struct SplitWeight final : Weight {
  std::vector<std::shared_ptr<const Weight>> parts;
};

struct SplitBuffer final : Buffer {
  BufferRole role = BufferRole::kResidual;
  std::vector<std::unique_ptr<Buffer>> parts;
};

const SplitWeight& split(const Weight& weight) { return static_cast<const SplitWeight&>(weight); }
const SplitBuffer& split(const Buffer& buffer) { return static_cast<const SplitBuffer&>(buffer); }

const Weight& on(int rank, const Weight& weight) { return *split(weight).parts[rank]; }
Buffer& on(int rank, const Buffer& buffer) { return *split(buffer).parts[rank]; }

Tensor rows_of(const Tensor& matrix, Range rows) { return rows_of(matrix, rows.first, rows.count); }
Tensor columns_of(const Tensor& matrix, Range columns) {
  return columns_of(matrix, columns.first, columns.count);
}

// A rank's ranges among the outputs of QKV: of the queries, the keys and the values.
std::vector<Range> qkv_ranges(const AttentionShape& shape, const RankPart& part) {
  const auto kv_from = [&](int head) {
    return Range{head + part.kv_heads.first, part.kv_heads.count}.times(shape.head_dim);
  };
  return {part.query_heads.times(shape.head_dim), kv_from(shape.query_heads),
          kv_from(shape.query_heads + shape.kv_heads)};
}

// Those rows of the matrix that `stack` makes, again as parts to stack.
std::vector<Tensor> pick_rows(std::span<const Tensor> stack, std::span<const Range> ranges) {
  std::vector<Tensor> picked;
  for (const Range& range : ranges) {
    for (int start = 0; const Tensor& matrix : stack) {
      const int first = std::max(range.first - start, 0);
      const int end = std::min(range.end() - start, matrix.rows);
      if (first < end) picked.push_back(rows_of(matrix, first, end - first));
      start += matrix.rows;
    }
  }
  return picked;
}

std::vector<Tensor> cut_matrix(std::span<const Tensor> stack, Cut cut, const AttentionShape& shape,
                               const RankPart& part) {
  if (cut == Cut::kVocabulary) return pick_rows(stack, {&part.vocabulary, 1});
  if (cut == Cut::kQkv) return pick_rows(stack, qkv_ranges(shape, part));
  std::vector<Tensor> parts(stack.begin(), stack.end());
  for (Tensor& matrix : parts) {
    if (cut == Cut::kHeads) matrix = columns_of(matrix, part.query_heads.times(shape.head_dim));
    if (cut == Cut::kMlp) matrix = columns_of(matrix, part.mlp_columns);
  }
  return parts;
}

Tensor cut_qkv_vector(const Tensor& vector, const AttentionShape& shape, const RankPart& part) {
  const auto bytes = std::make_shared<std::byte[]>(vector.row_bytes());
  Tensor joined{.type = vector.type, .rows = 1, .data = {bytes, bytes.get()}};
  for (const Range& range : qkv_ranges(shape, part)) {
    if (range.first >= vector.columns) break;
    const Tensor piece = columns_of(vector, range);
    std::memcpy(bytes.get() + joined.row_bytes(), piece.row(0), piece.row_bytes());
    joined.columns += piece.columns;
  }
  return joined;
}

BackendSpec spec_of_rank(BackendSpec spec, const RankPart& part) {
  spec.attention.query_heads = part.query_heads.count;
  spec.attention.kv_heads = part.kv_heads.count;
  spec.mlp_size = part.mlp_columns.count;
  spec.threads = std::max(1, spec.threads / spec.ranks);
  if (std::vector<float>& slopes = spec.alibi_slopes; !slopes.empty()) {
    slopes = std::vector(slopes.begin() + part.query_heads.first, slopes.begin() + part.query_heads.end());
  }
  return spec;
}

class ParallelBackend final : public Backend {
 public:
  explicit ParallelBackend(const BackendSpec& spec)
      : spec_(spec), unclaimed_peers_(spec.ranks), ranks_(spec.ranks), threads_(spec.ranks, [this](int rank) {
          ranks_[rank].reset();
          unclaimed_peers_[rank].reset();
        }) {
    threads_.run([](int rank) { open_device(rank); });
    // On a rank's thread, since only those have a time limit.
    std::vector<std::unique_ptr<Peers>> peers;
    threads_.run([&](int rank) {
      if (rank == 0) peers = Peers::create(threads_);
    });
    unclaimed_peers_ = std::move(peers);
    std::vector<std::string> descriptions(spec.ranks);
    threads_.run([&](int rank) {
      unclaimed_peers_[rank]->connect();
      threads_.meet();  // So that nothing is allocated while a rank's message is under way.
      ranks_[rank] = make_gpu_backend(spec_of_rank(spec, part(rank)), std::move(unclaimed_peers_[rank]));
      descriptions[rank] = ranks_[rank]->description();
      if (rank == 0) page_bytes_ = ranks_[rank]->page_bytes();
    });
    description_ = std::ranges::count(descriptions, descriptions[0]) == spec.ranks
                       ? fmt::format("{} x {}", spec.ranks, descriptions[0])
                       : fmt::format("{}", fmt::join(descriptions, " + "));
  }

  const BackendSpec& spec() const override { return spec_; }
  std::string description() const override { return description_; }

  std::unique_ptr<Weight> load_matrix(std::span<const Tensor> parts, WeightFormat format, Cut cut) override {
    return load([&](int rank) {
      return ranks_[rank]->load_matrix(cut_matrix(parts, cut, spec_.attention, part(rank)), format, cut);
    });
  }

  std::unique_ptr<Weight> load_gated_matrix(const Tensor& gate, const Tensor& up,
                                            WeightFormat format) override {
    return load([&](int rank) {
      const Range outputs = part(rank).mlp_columns;
      return ranks_[rank]->load_gated_matrix(rows_of(gate, outputs), rows_of(up, outputs), format);
    });
  }

  std::unique_ptr<Weight> load_vector(const Tensor& vector, Cut cut) override {
    return load([&](int rank) {
      return ranks_[rank]->load_vector(
          cut == Cut::kQkv ? cut_qkv_vector(vector, spec_.attention, part(rank)) : vector, cut);
    });
  }

  std::unique_ptr<Buffer> allocate(BufferRole role) override {
    auto buffer = std::make_unique<SplitBuffer>();
    buffer->role = role;
    buffer->parts.resize(spec_.ranks);
    threads_.run([&](int rank) { buffer->parts[rank] = ranks_[rank]->allocate(role); });
    return buffer;
  }

  void define_step(std::function<void()> operations, const Buffer& normed, const Weight& head) override {
    operations();
    threads_.run([&](int rank) {
      const auto replay = [this, rank] {
        for (const Operation& operation : step_) operation(*ranks_[rank], rank);
      };
      ranks_[rank]->define_step(replay, on(rank, normed), on(rank, head));
    });
  }

  std::int64_t page_bytes() const override { return page_bytes_; }

  // One block table serves all ranks, so the fullest GPU decides.
  std::int64_t default_cache_bytes() const override {
    std::vector<std::int64_t> bytes(spec_.ranks);
    threads_.run([&](int rank) { bytes[rank] = ranks_[rank]->default_cache_bytes(); });
    return std::ranges::min(bytes);
  }

  void allocate_cache(int pages, std::span<const float> rope) override {
    threads_.run([&](int rank) { ranks_[rank]->allocate_cache(pages, rope); });
    if (!spec_.enforce_eager) probe_for_deadlock();
    StepTuning tuning{.pages = pages,
                      .positions = static_cast<int>(rope.size()) / spec_.attention.head_dim,
                      .can_overlap = true,
                      .set_style = std::bind_front(&ParallelBackend::set_style, this)};
    for (const auto& gpu : ranks_) {
      tuning.can_overlap &= gpu->can_overlap();
      tuning.kernels += gpu->gemm_choices();
    }
    tune_steps(*this, tuning);
  }

  void start_step(const Batch& batch) override {
    threads_.run([&](int rank) { ranks_[rank]->start_step(batch); });
  }

  void sample() override {
    threads_.run([&](int rank) { ranks_[rank]->sample(); });
  }

  std::span<const SampleResult> finish_step() override {
    std::span<const SampleResult> results;
    threads_.run([&](int rank) {
      const auto own = ranks_[rank]->finish_step();
      if (rank == 0) results = own;
    });
    return results;
  }

  void embed(const Weight& table, Buffer& residual) override {
    step_.emplace_back([&](Backend& gpu, int rank) { gpu.embed(on(rank, table), on(rank, residual)); });
  }

  void reduce(Buffer& buffer) override {
    step_.emplace_back([&](Backend& gpu, int rank) { gpu.reduce(on(rank, buffer)); });
  }

  void add_rms_norm(Buffer& residual, const Buffer* update, const Weight& gain, float epsilon,
                    Buffer& normed) override {
    step_.emplace_back([&, update, epsilon](Backend& gpu, int rank) {
      gpu.add_rms_norm(on(rank, residual), update ? &on(rank, *update) : nullptr, on(rank, gain), epsilon,
                       on(rank, normed));
    });
  }

  void linear(const Buffer& in, const Weight& matrix, Buffer& out) override {
    step_.emplace_back(
        [&](Backend& gpu, int rank) { gpu.linear(on(rank, in), on(rank, matrix), on(rank, out)); });
  }

  void add_bias(Buffer& buffer, const Bias& bias) override {
    step_.emplace_back([&](Backend& gpu, int rank) {
      const auto own = [&](const auto& vector) { return vector ? split(*vector).parts[rank] : nullptr; };
      gpu.add_bias(on(rank, buffer), {gpu.spec().columns(split(buffer).role), own(bias.values),
                                      own(bias.centre), own(bias.gain)});
    });
  }

  void normalize_heads(Buffer& qkv, const Weight& gain, float epsilon) override {
    step_.emplace_back([&, epsilon](Backend& gpu, int rank) {
      gpu.normalize_heads(on(rank, qkv), on(rank, gain), epsilon);
    });
  }

  void gated_linear(const Buffer& in, const Weight& gate_and_up, Buffer& out) override {
    step_.emplace_back([&](Backend& gpu, int rank) {
      gpu.gated_linear(on(rank, in), on(rank, gate_and_up), on(rank, out));
    });
  }

  void attend(int layer, Buffer& qkv, Buffer& out) override {
    step_.emplace_back(
        [&, layer](Backend& gpu, int rank) { gpu.attend(layer, on(rank, qkv), on(rank, out)); });
  }

  void keep_output_rows(Buffer& buffer) override {
    step_.emplace_back([&](Backend& gpu, int rank) { gpu.keep_output_rows(on(rank, buffer)); });
  }

 private:
  using Operation = std::function<void(Backend& gpu, int rank)>;

  void set_style(int graph_rows, const StepStyle& style) {
    threads_.run([&](int rank) { ranks_[rank]->set_style(graph_rows, style); });
  }

  // NVIDIA warns that graphs with NCCL's kernels may deadlock when one process launches them on several GPUs.
  // A step of one row of padding takes milliseconds, and shows that at the start.
  void probe_for_deadlock() {
    constexpr std::chrono::seconds kLimit(20);
    const Batch no_rows;
    set_style(1, {});
    try {
      threads_.run(
          [&](int rank) {
            ranks_[rank]->start_step(no_rows);
            ranks_[rank]->finish_step();
          },
          kLimit);
    } catch (const std::runtime_error& error) {
      fail("the GPUs did not finish their first graph (--enforce-eager turns graphs off): {}", error.what());
    }
  }

  RankPart part(int rank) const {
    const AttentionShape& shape = spec_.attention;
    return Partition{shape.query_heads, shape.kv_heads, spec_.mlp_size, spec_.vocab_size}.part(rank,
                                                                                               spec_.ranks);
  }

  template <typename LoadPart>
  std::unique_ptr<Weight> load(const LoadPart& load_part) {
    auto weight = std::make_unique<SplitWeight>();
    weight->parts.resize(spec_.ranks);
    threads_.run([&](int rank) { weight->parts[rank] = load_part(rank); });
    return weight;
  }

  const BackendSpec spec_;
  std::string description_;
  std::int64_t page_bytes_ = 0;
  std::vector<Operation> step_;

  // A rank's thread destroys its own, at once if any rank fails.
  std::vector<std::unique_ptr<Peers>> unclaimed_peers_;  // Until the backends have them.
  std::vector<std::unique_ptr<GpuBackend>> ranks_;
  mutable RankThreads threads_;
};

}  // namespace

std::unique_ptr<Backend> make_parallel_backend(const BackendSpec& spec) {
  return std::make_unique<ParallelBackend>(spec);
}

}  // namespace quire::cuda
