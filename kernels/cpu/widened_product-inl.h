// A quantized GEMM in floats, for FP8 and for inputs that must not be rounded. A few blocks at a time are
// widened into the L1 cache, where the plain tile takes them, so each sum is the plain GEMM's chain.
// For a row or two of FP8, the same chain takes its weights from registers.
#if defined(QUIRE_CPU_WIDENED_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_WIDENED_PRODUCT_INL_H
#undef QUIRE_CPU_WIDENED_PRODUCT_INL_H
#else
#define QUIRE_CPU_WIDENED_PRODUCT_INL_H
#endif

#include <utility>

#include "kernels/cpu/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

inline constexpr int kWidenedBlocks = 2;
inline constexpr int kWidenedStripFloats = kWidenedBlocks * kBlockWeights * kStripColumns;

// Each widens one block for the vector of outputs at `column`, into a strip of floats.
using WidenBlock = void (*)(const QuantizedStrip& layout, const std::byte* block, int column,
                            const SubgroupScales* scales, float* to);

inline void widen_fp8(const QuantizedStrip& layout, const std::byte* block, int column,
                      const SubgroupScales* scales, float* to) {
  const std::byte* codes =
      block + std::ptrdiff_t{column / kStripColumns} * layout.bytes + column % kStripColumns;
  const Floats scale = load(scales->scales + column);
  HWY_UNROLL(8)
  for (int i = 0; i < kBlockWeights * kStripColumns; i += kStripColumns) {
    store(hn::Mul(widen_e4m3(codes + i), scale), to + i);
  }
}

// widen_e4m3 for two vectors that lie end to end, which share half of its steps.
HWY_INLINE void widen_two_e4m3(const std::byte* codes, Floats* to) {
  const hn::Repartition<std::int16_t, FloatTag> words;
  const auto bytes =
      hn::LoadU(hn::Rebind<std::int8_t, decltype(words)>(), reinterpret_cast<const std::int8_t*>(codes));
  const auto halves =
      hn::BitCast(hn::Repartition<float16_t, FloatTag>(), e4m3_as_float16(hn::PromoteTo(words, bytes)));
  to[0] = hn::PromoteLowerTo(kFloats, halves);
  to[1] = hn::PromoteUpperTo(kFloats, halves);
}

// Two steps of depth at a time, which for each strip are 2 * kStripVectors vectors.
template <int Rows>
HWY_NOINLINE void multiply_fp8(const cpu::Rows& in, const QuantizedStrip& layout, const TaskStrips& task,
                               float* to) {
  constexpr int kVectors = kTaskColumns / kLanes;
  ScaleReader reader(layout, task.own, 0);
  Prefetcher prefetcher(layout, task, layout.blocks * kBlockWeights / 2);
  const std::ptrdiff_t strip_bytes = layout.bytes;
  const std::byte* codes = task.own + layout.codes;
  Floats sums[Rows * kVectors];
  HWY_UNROLL(16)
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (int block = 0; block < layout.blocks; block += layout.group_blocks) {
    const float* const scales = reader.read(block, 1)->scales;
    const int end = std::min(block + layout.group_blocks, layout.blocks) * kBlockWeights;
    for (int k = block * kBlockWeights; k < end; k += 2, codes += 2 * kStripColumns) {
      prefetcher.step(kTaskStrips / 2);
      HWY_UNROLL(4)
      for (int strip = 0; strip < kTaskStrips; ++strip) {
        Floats weights[2 * kStripVectors];
        HWY_UNROLL(4)
        for (int i = 0; i < 2 * kStripVectors; i += 2)
          widen_two_e4m3(codes + strip * strip_bytes + i * kLanes, weights + i);
        HWY_UNROLL(16)
        for (int i = 0; i < 2 * kStripVectors * Rows; ++i) {
          const int row = i % Rows;
          const int vector = strip * kStripVectors + i / Rows % kStripVectors;
          Floats& sum = sums[row * kVectors + vector];
          sum = multiply_add(splat(in[row][k + i / Rows / kStripVectors]),
                             hn::Mul(weights[i / Rows], load(scales + vector * kLanes)), sum);
        }
      }
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < Rows * kVectors; ++i) store(sums[i], to + i * kLanes);
}

template <Unpacking U>
void widen_quads(const QuantizedStrip& layout, const std::byte* block, int column,
                 const SubgroupScales* scales, float* to) {
  Bytes quads[kBlockQuads];
  load_quads<U, 0>(columns_at(block, layout.bytes, column), table_of(layout.scheme.encoding.code), quads);
  HWY_UNROLL(1)
  for (int quad = 0; quad < kBlockQuads; ++quad) {
    const SubgroupScales& own = scales[quad * kQuad / U.subgroup_size];
    const Floats minimum = U.has_minimum ? load(own.minimums + column) : splat(0);
    Ints bytes = hn::BitCast(kInts, quads[quad]);
    HWY_UNROLL(4)
    for (int i = 0; i < kQuad; ++i, to += kStripColumns, bytes = hn::ShiftRight<8>(bytes)) {
      const Ints value = hn::Sub(hn::And(bytes, hn::Set(kInts, 0xFF)), hn::Set(kInts, U.centre()));
      store(hn::MulAdd(hn::ConvertTo(kFloats, value), load(own.scales + column), minimum), to);
    }
  }
}

template <std::size_t... Indexes>
constexpr std::array<WidenBlock, sizeof...(Indexes)> wideners(std::index_sequence<Indexes...> /*indexes*/) {
  return {
      (kEncodings[Indexes].code == Code::kE4M3 ? widen_fp8 : widen_quads<Unpacking(kEncodings[Indexes])>)...};
}

// sums [rows][kTaskColumns] = in * the task's strips.
inline void multiply_widened(const Rows& in, const QuantizedStrip& layout, const TaskStrips& task,
                             float* sums) {
  if (layout.scheme.encoding.code == Code::kE4M3 && in.count <= 2)
    return (in.count == 1 ? multiply_fp8<1> : multiply_fp8<2>)(in, layout, task, sums);
  static constexpr auto kWideners = wideners(std::make_index_sequence<kEncodings.size()>());
  const Unpacking unpacking(layout.scheme.encoding);
  const int subgroups = kBlockWeights / unpacking.subgroup_size;
  const int tiles = ceil_div(in.count, kTileRows);
  ScaleReader reader(layout, task.own, unpacking.centre());
  Prefetcher prefetcher(layout, task, layout.blocks * kTaskColumns / kLanes);
  HWY_ALIGN float widened[kTaskStrips * kWidenedStripFloats];
  for (int first = 0; first < layout.blocks; first += kWidenedBlocks) {
    const int blocks = std::min(kWidenedBlocks, layout.blocks - first);
    const SubgroupScales* scales = reader.read(first, blocks);
    for (int block = 0; block < blocks; ++block) {
      for (int column = 0; column < kTaskColumns; column += kLanes) {
        prefetcher.step(ceil_div(kLanes * (kBlockWeights + 2), kLineBytes));
        kWideners[layout.encoding_index](
            layout, task.own + layout.codes + (first + block) * unpacking.bits * kLineBytes, column,
            scales + block * subgroups,
            widened + column / kStripColumns * kWidenedStripFloats + block * kBlockWeights * kStripColumns +
                column % kStripColumns);
      }
    }
    const Block<float> strips{.first = {widened, widened},
                              .strip_elements = kWidenedStripFloats,
                              .depth = blocks * kBlockWeights,
                              .ahead_step = 0,
                              .one_line = true,
                              .resumes = first > 0};
    for (int tile = 0; tile < tiles; ++tile) {
      const int row = cut(in.count, tiles, tile);
      multiply_tile<kTileRows>(in[row] + first * kBlockWeights, in.stride,
                               cut(in.count, tiles, tile + 1) - row, strips, sums + row * kTaskColumns);
    }
  }
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
