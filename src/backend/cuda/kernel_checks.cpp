// The reference kernels run on the host, so a check keeps the sizes that choose a kernel and the length of
// its sums, and takes only some of the heads, outputs and rows, which are all alike.
#include "backend/cuda/kernel_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cuda/check_data.h"
#include "backend/cuda/gemm_kernels.h"
#include "backend/cuda/graphs.h"
#include "backend/cuda/sampler.h"
#include "backend/cuda/step_inputs.h"
#include "backend/cuda/weights.h"
#include "backend/page_plan.h"
#include "base/error.h"
#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/gemm_wgmma.h"
#include "kernels/reference/encoder.h"
#include "kernels/reference/reference.h"
#include "kernels/reference/widen.h"

namespace quire::cuda {
namespace {

using namespace checks;

// One sequence on a KV head or two, long enough for splits of a second size. Its last values are huge, and so
// would show in the rows before them if multiplying by zero changed a sum. Its pages are as far apart as the
// model's. For a layer that reuses KV, one that owns it fills the cache.
class AttentionCheck {
 public:
  static constexpr int kTokens = 1560;

  AttentionCheck(const KernelCheck& test, const op::Attention& layer, AttentionRecipe recipe)
      : test_(&test),
        recipe_(recipe),
        layer_(cut_down(layer)),
        reuses_kv_(layer.shape.reuses_kv),
        page_stride_(page_stride_of(test.program, layer)),
        slopes_(first_slopes(test.program.positions[layer.positions].alibi_slopes, layer_.shape.query_heads)),
        sinks_(random_floats(layer.sinks ? layer_.shape.query_heads : 0, 6, kFloat32, 6)),
        qkv_(random_floats(kTokens * layer_.shape.qkv_columns(), 1, test_->program.dtype, 2)),
        rope_(random_floats(kTokens * layer_.shape.head_dim, 2, kFloat32, 1)),
        pages_(ceil_div(kTokens, layer_.shape.page_tokens)),
        rope_on_device_(upload_floats(rope_, kPurpose, test.stream)),
        slopes_on_device_(upload_floats(slopes_, kPurpose, test.stream)),
        sinks_on_device_(upload_floats(sinks_, kPurpose, test.stream)),
        cache_(test, kFloat32, static_cast<int>(pages_.size()), page_stride_ / bytes_of(kFloat32)) {
    std::iota(pages_.rbegin(), pages_.rend(), 0);
    for (float& value : std::span(qkv_).last(layer_.shape.kv_heads * layer_.shape.head_dim)) value *= 0x1p14f;
  }

  int columns() const { return layer_.shape.out_columns(); }

  // Q, the probabilities and the result are each rounded to 8 bits or more. That is about 1% of a row's
  // largest element, or of the size of a mean of its values, where they happen to cancel. ALiBi may leave
  // only one.
  void require_reference(std::span<const float> found, int position) const {
    const Floats wanted = reference::attend(
        layer_.shape, rows_of(qkv_, layer_.shape.qkv_columns(), 0, position + 1), rope_, test_->program.dtype,
        {test_->program.cache.format, layer_.window, slopes_, sinks_, position});
    const int values = slopes_.empty() ? position + 1 - first_visible_key(position, layer_.window) : 1;
    float size = 2 / std::sqrt(static_cast<float>(values));
    for (const float element : wanted) size = std::max(size, std::abs(element));
    require_close(found, wanted, 0.025f * size);
  }

  void fill_cache() const { run({{.tokens = kTokens}}, {0, 1}, false); }

  // These two store again what is in the cache, if the layer owns it. In the first, two blocks go from task
  // to task, and each merges a row's splits itself. In the second, the whole GPU shares them.
  Floats on_two_blocks(const std::vector<SequenceSlice>& slices) const { return run(slices, {0, 2}, true); }
  Floats decode(std::span<const int> positions) const {
    std::vector<SequenceSlice> slices(positions.size());
    for (int row = 0; row < std::ssize(slices); ++row) slices[row] = {row, 1, positions[row]};
    return run(slices, {kPartials, test_->device.multiprocessors}, true);
  }

 private:
  static constexpr int kPartials = 32;

  static op::Attention cut_down(op::Attention layer) {
    const int kv_heads = std::min(layer.shape.kv_heads, layer.shape.group() <= 8 ? 2 : 1);
    layer.shape.query_heads = kv_heads * layer.shape.group();
    layer.shape.kv_heads = kv_heads;
    layer.shape.reuses_kv = false;
    layer.cache_group = 0;
    return layer;
  }

  static int page_stride_of(const Program& program, const op::Attention& layer) {
    const auto bytes = [&](const AttentionShape& shape) { return page_bytes(shape, program.cache.format); };
    return static_cast<int>(plan_pages(program, bytes).layers[layer.cache_layer].stride);
  }

  static std::vector<float> first_slopes(std::vector<float> slopes, int heads) {
    if (!slopes.empty()) slopes.resize(heads);
    return slopes;
  }

  Floats run(const std::vector<SequenceSlice>& slices, const AttentionResources& resources,
             bool attends) const {
    op::Attention layer = layer_;
    layer.shape.reuses_kv = reuses_kv_ && attends;
    const AttentionShape& shape = layer.shape;
    Floats rows;
    for (const SequenceSlice& slice : slices) {
      for (int position = slice.first_position; position < slice.context(); ++position) {
        const auto row = rows_of(qkv_, layer_.shape.qkv_columns(), position).first(shape.qkv_columns());
        rows.insert(rows.end(), row.begin(), row.end());
      }
    }
    const auto qkv = upload_rows(*test_, rows, shape.qkv_columns());
    const Result out(*test_, test_->program.dtype, slices.back().first_row + slices.back().tokens, columns());
    const DeviceMemory scratch = allocate_device(kPartials * partial_floats(shape) * sizeof(float), kPurpose);
    StepInputs inputs({&layer, 1}, {.max_context = kTokens, .max_step_rows = kTokens, .max_step_slices = 1},
                      {}, resources);
    inputs.pack({.slices = slices, .page_ids = {pages_}}, 0);
    inputs.send(test_->stream);
    const AttentionOperands operands{.shape = shape,
                                     .type = test_->program.dtype,
                                     .qkv = qkv.memory.get(),
                                     .cache = cache_.data(),
                                     .page_stride = page_stride_,
                                     .out = out.data(),
                                     .rope = as<float>(rope_on_device_),
                                     .partials = as<float>(scratch),
                                     .recipe = recipe_,
                                     .cache_format = test_->program.cache.format,
                                     .window = layer_.window,
                                     .alibi_slopes = as<float>(slopes_on_device_),
                                     .sinks = as<float>(sinks_on_device_)};
    DeviceAttentionPlan plan = inputs.attention(layer);
    if (!attends) plan.wide = {};
    check(attend(operands, plan, test_->stream), "launch it");
    return out.values();
  }

  const KernelCheck* test_;
  AttentionRecipe recipe_;
  op::Attention layer_;  // It owns its KV.
  bool reuses_kv_;
  int page_stride_;
  std::vector<float> slopes_;
  Floats sinks_;
  Floats qkv_;
  Floats rope_;
  std::vector<std::int32_t> pages_;
  DeviceMemory rope_on_device_;
  DeviceMemory slopes_on_device_;
  DeviceMemory sinks_on_device_;
  Result cache_;
};

const WeightDecl& first_matrix(const KernelCheck& test) {
  const std::vector<op::Linear> gemms = test.program.ops_of<op::Linear>();
  return test.program
      .weights[gemms.empty() ? test.program.ops_of<op::Embed>().front().table : gemms.front().matrix];
}

// Of its matrices, each once. A plain one has none.
std::vector<std::optional<Scheme>> schemes_of(const Program& program) {
  std::vector<std::optional<Scheme>> schemes;
  for (const WeightDecl& weight : program.weights) {
    if (weight.kind == WeightDecl::Kind::kVector || std::ranges::count(schemes, weight.scheme) > 0) continue;
    schemes.push_back(weight.scheme);
  }
  return schemes;
}

// The program's first, if any GEMM has a bias or a nonlinearity.
std::optional<Nonlinearity> epilogue_of(const Program& program) {
  std::optional<Nonlinearity> found;
  for (const op::Linear& gemm : program.ops_of<op::Linear>()) {
    if (gemm.nonlinearity != Nonlinearity::kNone) return gemm.nonlinearity;
    if (gemm.bias) found = Nonlinearity::kNone;
  }
  return found;
}

// Some outputs of the first GEMM, whose sums are near 1. The rows end inside a second tile of any height.
class GemmCheck {
 public:
  static constexpr int kRows = 130;
  static constexpr int kOutputs = 72;

  GemmCheck(const KernelCheck& test, const std::optional<Scheme>& scheme, int inputs, int outputs = kOutputs)
      : test_(&test),
        inputs_(inputs),
        outputs_(outputs),
        in_(random_floats(std::size_t{kRows} * inputs, 3, test.program.dtype, 1)),
        weight_(random_matrix(scheme, test.program.dtype, outputs, inputs, 4)),
        in_on_device_(upload_rows(test, in_, inputs)),
        weight_on_device_(upload_matrix(test, weight_)),
        epilogue_(epilogue_of(test.program)),
        bias_(random_floats(epilogue_ ? outputs : 0, 5, kFloat32, 1)),
        bias_on_device_(upload_floats(bias_, kPurpose, test.stream)) {}

  // With all the outputs, to choose the kernel that the model would get.
  GemmOperands whole(int rows) const {
    return {.type = test_->program.dtype,
            .scheme = weight_on_device_.scheme,
            .rows = rows,
            .outputs = padded(first_matrix(*test_).rows()),
            .inputs = padded(inputs_),
            .fp8 = test_->fp8};
  }

  GemmKernel portable(int rows) const { return untuned_kernel(whole(rows), test_->device); }

  GemmOperands operands(int first_row, void* out) const {
    GemmOperands gemm = whole(kRows - first_row);
    gemm.outputs = outputs_;
    gemm.in = in_on_device_.memory.get() + std::int64_t{first_row} * gemm.inputs * 2;
    gemm.weight = weight_on_device_.memory.get();
    gemm.out = out;
    gemm.bias = as<float>(bias_on_device_);
    gemm.bias_outputs = static_cast<int>(bias_.size());
    if (epilogue_) gemm.nonlinearity = curve_of(*epilogue_);
    return gemm;
  }

  Floats run(const GemmKernel& kernel, int first_row) const {
    const Result out(*test_, kFloat32, kRows - first_row, outputs_);
    GemmOperands gemm = operands(first_row, out.data());
    DeviceMemory rounded;
    if (gemm.fp8 != Fp8Arithmetic::kNone) {
      rounded = allocate_device(gemm.rows * Fp8Rows::most_row_bytes(inputs_), kPurpose);
      check(round_to_fp8(gemm.type, gemm.in, gemm.rows, gemm.inputs, rounded.get(), test_->stream),
            "launch it");
      gemm.in = rounded.get();
    }
    kernel.run(gemm, test_->stream);
    return out.values();
  }

  Floats reference_for(int row) const {
    const std::span<const float> in = rows_of(in_, inputs_, row);
    const bool in_fp8 = test_->fp8 != Fp8Arithmetic::kNone;
    const Floats weights = weight_.quantized && !in_fp8
                               ? reference::widen(*weight_.quantized, test_->program.dtype)
                               : floats_of(weight_);
    Floats sums = reference::linear(in_fp8 ? reference::round_to_fp8(in, inputs_) : in, weights, inputs_);
    if (!epilogue_) return sums;
    std::ranges::transform(sums, bias_, sums.begin(), std::plus());
    return reference::apply(*epilogue_, sums);
  }

 private:
  const KernelCheck* test_;
  int inputs_;
  int outputs_;
  Floats in_;
  Tensor weight_;
  DeviceWeight in_on_device_;
  DeviceWeight weight_on_device_;
  std::optional<Nonlinearity> epilogue_;
  Floats bias_;
  DeviceMemory bias_on_device_;
};

constexpr int kLastRow = GemmCheck::kRows - 1;

void check_layer(const KernelCheck& test, const op::Attention& layer, AttentionRecipe recipe) {
  // Chunks at the end, at the start and across the edge of a split, beside a decode.
  constexpr int kEnd = AttentionCheck::kTokens;
  const std::vector<SequenceSlice> slices{{0, 34, kEnd - 34}, {34, 130, 0}, {164, 18, 247}, {182, 1, 600}};
  constexpr int kPositions[] = {kEnd - 2, 129, 17, 1, 255, 256, 600};
  constexpr int kRows[] = {32, 163, 51, 35, 172, 173, 182};

  const AttentionCheck attention(test, layer, recipe);
  const int columns = attention.columns();
  attention.fill_cache();
  const Floats prefill = attention.on_two_blocks(slices);
  const Floats batch = attention.decode(kPositions);
  for (int i = 0; i < std::ssize(kPositions); ++i) {
    attention.require_reference(rows_of(prefill, columns, kRows[i]), kPositions[i]);
    require_equal(rows_of(batch, columns, i), rows_of(prefill, columns, kRows[i]),
                  "between prefill and decode");
  }
  require_equal(attention.decode({kPositions, 1}), rows_of(batch, columns, 0), "between batch sizes");
}

}  // namespace

void check_attention(const KernelCheck& test, AttentionRecipe recipe) {
  std::vector<op::Attention> layers = test.program.ops_of<op::Attention>();
  std::ranges::stable_sort(layers, std::greater(), &op::Attention::window);  // A window tests more than none.
  std::vector<AttentionShape> checked;
  for (const op::Attention& layer : layers) {
    if (std::ranges::count(checked, layer.shape) > 0) continue;
    checked.push_back(layer.shape);
    check_layer(test, layer, recipe);
  }
}

void check_portable_gemm(const KernelCheck& test) {
  for (const std::optional<Scheme>& scheme : schemes_of(test.program)) {
    if (arithmetic_for(scheme, test.fp8) != test.fp8) continue;
    const GemmCheck gemm(test, scheme, first_matrix(test).inputs.count);
    const Floats alone = gemm.run(gemm.portable(1), kLastRow);
    require_close(alone, gemm.reference_for(kLastRow), 0.01f);
    const Floats batch = gemm.run(gemm.portable(test.options.max_step_rows), 0);
    require_equal(alone, rows_of(batch, GemmCheck::kOutputs, kLastRow), "between batch sizes");
  }
}

void check_fp8_tiles(const KernelCheck& test) {
  constexpr int kOutputs = std::ranges::max(kFp8WgmmaWidths) + kRowUnit;
  for (const std::optional<Scheme>& scheme : schemes_of(test.program)) {
    if (!suits_fp8(scheme)) continue;
    const GemmCheck gemm(test, scheme, first_matrix(test).inputs.count, kOutputs);
    const Floats wanted = gemm.run(gemm.portable(GemmCheck::kRows), 0);
    for (const Fp8Tile& tile : fp8_tiles(test.fp8)) {
      if (tile.cluster_blocks() > 1) continue;
      const int rows = tile.rows + 1;
      const int first_row = GemmCheck::kRows - rows;
      require_equal(gemm.run(fp8_kernel(tile, test.device.multiprocessors), first_row),
                    rows_of(wanted, kOutputs, first_row, rows), "between tiles");
    }
  }
}

void check_wgmma_gemm(const KernelCheck& test) {
  for (const std::optional<Scheme>& scheme : schemes_of(test.program)) {
    const GemmCheck gemm(test, scheme, round_up(first_matrix(test).inputs.count, kPanelInputs));
    for (const auto& [rows, first_row] : {std::pair(1, kLastRow), {test.options.max_step_rows, 0}}) {
      const Floats wanted = gemm.run(gemm.portable(rows), first_row);
      for (const GemmKernel& kernel : wgmma_kernels(gemm.whole(rows), test.device, 1)) {
        require_equal(gemm.run(kernel, first_row), wanted, "from the portable kernel's");
      }
    }
  }
}

// In a graph, a GEMM multiplies what the one before it writes.
void check_overlap(const KernelCheck& test) {
  const GemmCheck first(test, std::nullopt, first_matrix(test).inputs.count);
  const GemmCheck second(test, std::nullopt, GemmCheck::kOutputs);
  const auto run = [&](bool overlaps) {
    const Result between(test, test.program.dtype, 1, GemmCheck::kOutputs);
    const Result out(test, kFloat32, 1, GemmCheck::kOutputs);
    GemmOperands writing = first.operands(kLastRow, between.data());
    writing.output = GemmOutput::kRounded;
    GemmOperands reading = second.operands(kLastRow, out.data());
    reading.in = between.data();
    const Graph recorded = record_graph(test.stream, [&] {
      for (const GemmOperands& gemm : {writing, reading})
        first.portable(1).run(gemm, {test.stream, overlaps});
    });
    const ReadyGraph graph = make_ready(recorded, test.stream);
    check(cudaGraphLaunch(graph.get(), test.stream), "launch it");
    return out.values();
  };
  require_equal(run(true), run(false), "from those of ordinary launches");
}

// A few tokens stand so far above the rest, and apart, that no rounding can change which of them wins.
void check_sampling(const KernelCheck& test) {
  const int vocab_size = test.program.vocab_size;
  const int top = std::min(3, vocab_size);
  Floats logits = random_floats(vocab_size, 5, kFloat32, 1);
  for (int rank = 0; rank < 8; ++rank) logits[(vocab_size - 1) * (rank * 3 % 8) / 7] = 20 - 0.25f * rank;
  const Sampling sampling{
      .rows = {{.top_logprobs = top},
               {.top_logprobs = top, .temperature = 1, .noise_key = 1},
               {.top_logprobs = top, .temperature = 2, .top_k = 6, .top_p = 0.5f, .noise_key = 2}}};
  const int rows = static_cast<int>(sampling.rows.size());

  Floats all(std::size_t{1} * rows * padded(vocab_size));
  for (int row = 0; row < rows; ++row) std::ranges::copy(logits, all.begin() + row * padded(vocab_size));
  const DeviceMemory on_device = upload_floats(all, kPurpose, test.stream);
  Sampler sampler(vocab_size, rows, 0, test.stream);
  sampler.start(sampling);
  sampler.send(sampling, 0, rows);
  sampler.sample(0, rows, as<float>(on_device), nullptr, test.stream);
  sampler.fetch();
  check(cudaStreamSynchronize(test.stream), "run it");

  const std::span<const SampleResult> results = sampler.unpack();
  for (int row = 0; row < rows; ++row) {
    const SampleResult& found = results[row];
    const SampleResult wanted = reference::sample(logits, sampling.rows[row], {});
    if (found.token != wanted.token)
      fail("it gave token {} where the reference gives {}", found.token, wanted.token);
    require_close({&found.logprob, 1}, {&wanted.logprob, 1}, 1e-3f);
    require_close(found.top_logprobs, wanted.top_logprobs, 1e-3f);
  }
}

}  // namespace quire::cuda
