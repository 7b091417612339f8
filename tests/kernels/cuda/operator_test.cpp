#include "kernels/cuda/operator.h"

#include <algorithm>
#include <array>
#include <list>
#include <numeric>
#include <utility>

#include "backend/cuda/graphs.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/reference/operator.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

using CudaOperator = GpuTest;
using Bytes = std::vector<std::byte>;
using Ints = std::vector<std::int32_t>;
using enum ElementType;

constexpr std::int32_t kWildId = 1 << 30;

struct Layout {
  ElementType type = kFloat16;
  op::Heads heads = {2, 1, 64};
  int block_size = 16;
  int gap = 0;  // Elements of NaN after each head, which may spoil the alignment.
  bool int8_cache = false;

  int stride() const { return heads.size + gap; }
};

struct Result {
  Floats out;
  std::int32_t status = 0;
};

// A call's arrays on the host, for the twin, and each in an allocation of its own on the device.
class OperatorRig {
 public:
  // Only a sequence's positions from `begins` on have blocks, and only those before `ends` hold numbers.
  OperatorRig(const Layout& layout, const Ints& lengths, const Ints& begins, const Ints& ends)
      : layout_(layout) {
    const int width = ceil_div(std::ranges::max(lengths), layout.block_size) + 1;
    const std::int64_t slot_stride = layout.heads.kv * layout.stride();
    const op::Cache cache{nullptr, slot_stride * layout.block_size, slot_stride, layout.stride()};
    Ints ids(lengths.size() * width);
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::shuffle(ids, std::mt19937(1));
    Ints table(ids.size(), kWildId);
    Floats contents[2];
    for (Floats& part : contents) part.resize(ids.size() * cache.block_stride, NAN);
    for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      for (int position = begins[sequence]; position < lengths[sequence]; ++position) {
        const int entry = sequence * width + position / layout.block_size;
        table[entry] = ids[entry];
        if (position >= ends[sequence]) continue;
        for (const int part : {0, 1}) {
          std::ranges::copy(random_heads(layout.heads.kv, (sequence * 4096 + position) * 2 + part),
                            &contents[part][cache.offset(ids[entry], position % layout.block_size, 0)]);
        }
      }
    }
    pages = {cache, cache, static_cast<int>(ids.size()), layout.block_size};
    pages.keys.data = layout.int8_cache ? keep_codes(contents[0]) : keep(contents[0], layout.type);
    pages.values.data = layout.int8_cache ? keep_codes(contents[1]) : keep(contents[1], layout.type);
    pages.tables = tables = keep(table);
    pages.table_stride = width;
    pages.context_lens = context_lens = keep(lengths);
    pages.max_context = (width - 1) * layout.block_size;
  }

  template <typename T>
  T* keep(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return reinterpret_cast<T*>(arrays_.emplace_back(bytes.begin(), bytes.end()).data());
  }

  void* keep(const Floats& values, ElementType type) {
    Bytes bytes(values.size() * bytes_of(type));
    for (std::size_t i = 0; i < values.size(); ++i) store_element(type, bytes.data(), i, values[i]);
    return keep(bytes);
  }

  op::HeadRows rows(int tokens, int heads, unsigned seed, float deviation = 1) {
    return {keep(random_heads(tokens * heads, seed, deviation), layout_.type), heads * layout_.stride(),
            layout_.stride()};
  }

  op::Paged paged(int tokens) {
    op::Paged call{tokens, layout_.heads, layout_.type, 0.1f, rows(tokens, layout_.heads.query, 1), pages};
    call.int8_cache = layout_.int8_cache;
    if (!call.int8_cache) return call;
    const int channels = layout_.heads.kv * layout_.heads.size;
    Floats scales(channels);
    Ints offsets(channels);
    for (int i = 0; i < channels; ++i) {
      scales[i] = static_cast<float>(5 + i % 11) / 512;
      offsets[i] = i * 7 % 41 - 20;
    }
    call.key_dequantization = {keep(scales), keep(offsets)};
    std::ranges::reverse(scales);
    call.value_dequantization = {keep(scales), layout_.type == kBFloat16 ? nullptr : keep(offsets)};
    return call;
  }

  op::Fused fused(const Ints& starts, int rotary_size, int window) {
    const op::Heads& heads = layout_.heads;
    const int tokens = starts.back();
    op::Fused call{tokens,
                   static_cast<int>(starts.size()) - 1,
                   heads,
                   layout_.type,
                   0.1f,
                   rows(tokens, heads.query, 1),
                   rows(tokens, heads.kv, 2),
                   rows(tokens, heads.kv, 3),
                   pages};
    call.query_starts = keep(starts);
    // Few bits each, so that the kernel and its twin rotate without error, and round keys alike.
    if (rotary_size > 0) call.rope = keep(random_floats(pages.max_context * rotary_size, 4, kBFloat16, 0.7f));
    call.rope_stride = call.rotary_size = rotary_size;
    call.window = window;
    return call;
  }

  // As a graph, which also shows that the call neither allocates nor waits. The host's arrays do not change.
  template <typename Call>
  Result on_device(Call call) {
    copies_.clear();
    for (const Bytes& array : arrays_) copies_.emplace_back(array);
    move_pointers(call);
    const std::size_t count = call.tokens * call.heads.query * call.heads.size;
    const DeviceArray<std::byte> out(count * bytes_of(layout_.type));
    const DeviceArray<std::byte> workspace(workspace_bytes(call));
    const DeviceArray status(Ints{0});
    call.out = reinterpret_cast<decltype(call.out)>(out.data());
    check(cudaDeviceSynchronize(), "upload the arrays");

    const Stream stream = make_stream();
    const Graph graph = record_graph(stream.get(), [&] {
      check(run(call, {workspace.data(), status.data(), stream.get()}), "run the operator");
    });
    const ReadyGraph ready = make_ready(graph, stream.get());
    check(cudaGraphLaunch(ready.get(), stream.get()), "launch the graph");
    check(cudaStreamSynchronize(stream.get()), "run the graph");

    const Bytes bytes = out.download();
    Result result{Floats(count), status.download()[0]};
    for (std::size_t i = 0; i < count; ++i) result.out[i] = load_element(layout_.type, bytes.data(), i);
    return result;
  }

  // The rows of `spoiled` tokens must be zeros. Every array, the caches too, must be as the twin leaves it.
  template <typename Call>
  void expect_twins(const Call& call, const Result& result, const Ints& spoiled = {}) {
    Floats twin = reference::run(call);
    const int columns = call.heads.query * call.heads.size;
    for (const int token : spoiled) std::fill_n(&twin[token * columns], columns, 0);
    const float rounding = layout_.type == kFloat32 ? 1e-5f : rounding_of(layout_.type);
    EXPECT_TRUE(are_close(result.out, twin, rounding, 3 * rounding));
    if (!spoiled.empty() || layout_.type == kFloat32) return;
    auto copy = copies_.begin();
    for (const Bytes& array : arrays_) EXPECT_TRUE(copy++->download() == array);
  }

  template <typename Call>
  void expect_twins(const Call& call) {
    const Result result = on_device(call);
    EXPECT_EQ(result.status, 0);
    expect_twins(call, result);
  }

  bool caches_are_unchanged() const {
    return copies_.front().download() == arrays_.front() &&
           std::next(copies_.begin())->download() == *std::next(arrays_.begin());
  }

  op::Pages pages;
  std::int32_t* tables = nullptr;
  std::int32_t* context_lens = nullptr;

 private:
  Floats random_heads(int heads, unsigned seed, float deviation = 1) const {
    Floats values = random_floats(heads * layout_.stride(), seed, layout_.type, deviation);
    for (int head = 0; head < heads; ++head) {
      std::fill_n(values.begin() + head * layout_.stride() + layout_.heads.size, layout_.gap, NAN);
    }
    return values;
  }

  void* keep_codes(const Floats& values) {
    std::vector<std::int8_t> codes(values.size());
    std::ranges::transform(values, codes.begin(), [](float value) {
      return static_cast<std::int8_t>(std::isnan(value) ? 0 : std::clamp(value * 50, -128.f, 127.f));
    });
    return keep(codes);
  }

  template <typename T>
  void move_pointer(T*& pointer) const {
    auto copy = copies_.begin();
    for (const Bytes& array : arrays_) {
      if (static_cast<const void*>(pointer) == array.data()) pointer = reinterpret_cast<T*>(copy->data());
      ++copy;
    }
  }
  void move_all(auto&... pointers) const { (move_pointer(pointers), ...); }
  void move_pointers(op::Pages& to) const {
    move_all(to.keys.data, to.values.data, to.tables, to.context_lens);
  }
  void move_pointers(op::Dense& call) const { move_all(call.query.data, call.key.data, call.value.data); }
  void move_pointers(op::Fused& call) const {
    move_pointers(call.pages);
    move_all(call.query.data, call.key.data, call.value.data, call.query_starts, call.rope);
  }
  void move_pointers(op::Paged& call) const {
    move_pointers(call.pages);
    move_all(call.query.data, call.mask.data, call.alibi_slopes, call.active, call.key_dequantization.scales,
             call.key_dequantization.offsets, call.value_dequantization.scales,
             call.value_dequantization.offsets);
  }

  Layout layout_;
  std::list<Bytes> arrays_;  // The two caches come first.
  std::list<DeviceArray<std::byte>> copies_;
};

OperatorRig paged_rig(const Layout& layout, const Ints& lengths) {
  return {layout, lengths, Ints(lengths.size()), lengths};
}

testing::Message describe(const Layout& layout) {
  return testing::Message() << name_of(layout.type) << ", head size " << layout.heads.size << ", gap "
                            << layout.gap << (layout.int8_cache ? ", int8" : "");
}

// The first four of each kind run on tensor cores.
const Layout kLayouts[] = {{kFloat16, {4, 2, 64}, 16},    {kBFloat16, {2, 1, 128}, 48, 8},
                           {kFloat16, {18, 1, 6}, 32, 2}, {kBFloat16, {3, 1, 72}, 16},
                           {kFloat16, {2, 2, 16}, 80, 1}, {kBFloat16, {1, 1, 131}, 16},
                           {kFloat32, {17, 1, 5}, 48, 1}};
const Layout kInt8Layouts[] = {{kFloat16, {4, 2, 64}, 16, 0, true},   {kBFloat16, {2, 1, 128}, 48, 16, true},
                               {kFloat16, {1, 1, 100}, 32, 12, true}, {kBFloat16, {2, 2, 16}, 16, 0, true},
                               {kFloat16, {2, 1, 7}, 16, 0, true},    {kFloat32, {2, 2, 70}, 32, 1, true}};

TEST_F(CudaOperator, PagedMatchesItsTwinWithEveryOption) {
  const Ints lengths = {kSplitKeys + 45, 1, 0, 70, 33};
  const int tokens = static_cast<int>(lengths.size());
  int turn = 0;
  for (const auto layouts : {std::span<const Layout>(kLayouts), std::span<const Layout>(kInt8Layouts)}) {
    for (const Layout& layout : layouts) {
      SCOPED_TRACE(describe(layout));
      OperatorRig rig = paged_rig(layout, lengths);
      op::Paged call = rig.paged(tokens);
      rig.expect_twins(call);

      // The first split of the first token and all of the fourth are masked, and the last is not active.
      const int mask_heads = ++turn % 2 ? layout.heads.query : 1;
      const int width = call.pages.max_context;
      Floats mask = random_floats(tokens * mask_heads * width, 5, kBFloat16);
      std::fill_n(mask.begin(), kSplitKeys, -INFINITY);
      std::fill_n(&mask[3 * mask_heads * width], width, -3e38f);
      const auto mask_type = static_cast<ElementType>(turn % 3);
      call.mask = {rig.keep(mask, mask_type), mask_type, mask_heads * width, mask_heads > 1 ? width : 0};
      call.alibi_slopes = rig.keep(random_floats(layout.heads.query, 6, kFloat32, 0.02f));
      call.active = rig.keep(Ints{1, 256, 1, 1, 0});
      call.active_bytes = 4;
      rig.context_lens[4] = -1;
      rig.expect_twins(call);
    }
  }
}

TEST_F(CudaOperator, PagedTakesANegativeScale) {
  OperatorRig rig = paged_rig({}, {20});
  op::Paged call = rig.paged(1);
  call.scale = -0.2f;
  rig.expect_twins(call);
}

// Alone, each split has a block. Among 256 tokens, two lanes share them, and among 512 they are not cut.
TEST_F(CudaOperator, PagedGivesTheSameBitsInAnyBatch) {
  for (const Layout& layout :
       {Layout{kBFloat16, {1, 1, 2}, 512, 6}, Layout{kFloat16, {1, 1, 2}, 512, 14, true},
        Layout{kFloat32, {1, 1, 1}, 512}}) {
    SCOPED_TRACE(describe(layout));
    OperatorRig rig = paged_rig(layout, {6 * kSplitKeys + 9});  // The fifth split is twice as long.
    op::Paged call = rig.paged(1);
    rig.expect_twins(call);
    const Floats alone = rig.on_device(call).out;
    std::vector<std::uint8_t> active(512);
    active[0] = 1;
    call.active = rig.keep(active);
    call.active_bytes = 1;
    for (const int tokens : {256, 512}) {
      call.tokens = tokens;
      Floats wanted = alone;
      wanted.resize(alone.size() * tokens);
      EXPECT_EQ(rig.on_device(call).out, wanted);
    }
  }
}

TEST_F(CudaOperator, PagedZeroesTheRowOfABadIdOrLength) {
  for (const int fault : {0, 1, 2, 3}) {
    OperatorRig rig = paged_rig({}, {5, kSplitKeys + 1, 40});
    const op::Paged call = rig.paged(3);
    const int bad_values[] = {-1, call.pages.blocks, -1, call.pages.max_context + 1};
    std::int32_t& entry = fault < 2 ? rig.tables[call.pages.table_stride + 16] : rig.context_lens[1];
    const int good = std::exchange(entry, bad_values[fault]);
    const Result result = rig.on_device(call);
    EXPECT_EQ(result.status, fault < 2 ? op::kBadBlockTables : op::kBadContextLens);
    entry = good;
    rig.expect_twins(call, result, {1});
  }
}

// A prompt, a sequence without rows, a decode and a short and a long chunk that straddle a split's edge.
TEST_F(CudaOperator, FusedMatchesItsTwinWithAndWithoutAWindow) {
  const Ints starts = {0, 70, 70, 71, 74, 94};
  const Ints lengths = {70, 0, 2 * kSplitKeys + 5, kSplitKeys + 1, kSplitKeys + 10};
  const int windows[] = {op::kMaxContext, 21, 300, 1, 67};
  int turn = 0;
  for (const Layout& layout : kLayouts) {
    for (const int repeat : {0, 1}) {
      const int window = windows[turn++ % std::size(windows)];
      SCOPED_TRACE(describe(layout) << ", window " << window);
      Ints begins;
      Ints ends;
      for (std::size_t i = 0; i < lengths.size(); ++i) {
        ends.push_back(lengths[i] - (starts[i + 1] - starts[i]));
        begins.push_back(std::max(0, ends[i] - window + 1));
      }
      OperatorRig rig(layout, lengths, begins, ends);
      rig.context_lens[1] = -1;
      rig.expect_twins(rig.fused(starts, layout.heads.size / (repeat ? 8 : 2) * 2, window));
    }
  }
}

TEST_F(CudaOperator, FusedStoresNothingAfterABadIdLengthOrStart) {
  OperatorRig rig({}, {40, 30}, {0, 0}, {20, 29});
  op::Fused call = rig.fused({0, 20, 21}, 64, op::kMaxContext);
  const auto expect_refusal = [&](int status) {
    const Result result = rig.on_device(call);
    EXPECT_EQ(result.status, status);
    EXPECT_EQ(result.out, Floats(result.out.size()));
    EXPECT_TRUE(rig.caches_are_unchanged());
  };
  const std::int32_t* good_starts = call.query_starts;
  for (const Ints& starts : {Ints{1, 20, 21}, Ints{0, 22, 21}, Ints{0, -1, 21}, Ints{0, 20, 20}}) {
    call.query_starts = rig.keep(starts);
    expect_refusal(op::kBadQueryStarts);
  }
  call.query_starts = good_starts;
  rig.context_lens[0] = 19;
  const int good_id = std::exchange(rig.tables[call.pages.table_stride], kWildId);
  expect_refusal(op::kBadContextLens | op::kBadBlockTables);

  rig.context_lens[0] = 40;
  const Result result = rig.on_device(call);
  rig.tables[call.pages.table_stride] = good_id;
  rig.expect_twins(call, result, {20});
}

TEST_F(CudaOperator, DenseMatchesItsTwin) {
  for (const auto& [tokens, heads, size] : {std::array{1, 2, 1},
                                            {kSplitKeys + 3, 1, 3},
                                            {67, 2, 65},
                                            {18, 1, 515},
                                            {5, 1, op::kMaxDenseHeadSize}}) {
    SCOPED_TRACE(size);
    OperatorRig rig = paged_rig({kFloat32, {heads, heads, size}}, {0});
    const op::Dense call{tokens,
                         {heads, heads, size},
                         1 / std::sqrt(static_cast<float>(size)),
                         rig.rows(tokens, heads, 1, 2),
                         rig.rows(tokens, heads, 2),
                         rig.rows(tokens, heads, 3)};
    rig.expect_twins(call);
  }
}

}  // namespace
}  // namespace quire::cuda
