// The loaders of the mma recipe, which bring an item's tiles of K and V from their pages to shared memory.
// All of a block's threads call start() once, and then receive() for each tile in order.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention_rows.cuh"

namespace quire::cuda {

enum class CachePart { kKeys, kValues };

// A key's row in a cache. The rest of its 16 keys follow it, since they lie together in a page of any size.
template <typename Element>
struct CachedRow {
  const Element* elements;
  std::int64_t stride;
  const float* scale = nullptr;  // If each token has one.
};

// An item's keys for the block's KV head. Others are never read, nor are their entries in the page table.
template <typename Source>
struct ItemKeys {
  __device__ ItemKeys(const Source& source, const AttentionItem& item)
      : source(source),
        begin(uniform(item.begin_key)),
        end(uniform(item.end_key)),
        table(source.page_table(uniform(item.slice.first_page))) {}

  __device__ bool has_begun(int key) const { return !Source::kBeginsAtAnyKey || key >= begin; }
  __device__ bool has(int key) const { return has_begun(key) && key < end; }

  // Most tiles are whole, with nothing to zero, which turns their sizes and strides into constants.
  template <typename Tile>
  __device__ bool is_whole(int key) const {
    return has_begun(key) && key + Tile::kKeys <= end && source.shape.head_dim == Tile::kDim;
  }

  template <typename Element, bool kWhole>
  __device__ CachedRow<Element> row(CachePart part, int key, int head_dim) const {
    const int nearest = kWhole ? key : min(has_begun(key) ? key : begin, end - 1);
    return source.template row<Element>(table, nearest, blockIdx.x, part, key, head_dim);
  }

  const Source& source;
  int begin;
  int end;
  const std::int32_t* table;
};

// A warp copies runs of up to 16 keys. The first half of a tile's runs are K's, and the second V's.
template <typename Block>
struct Runs {
  static constexpr int kKeys = std::min(16, 2 * Block::Tile::kKeys / Block::kWarps);
  static constexpr int kPerPart = Block::Tile::kKeys / kKeys;
  static constexpr int kPerWarp = 2 * kPerPart / Block::kWarps;
  static_assert(kKeys % 4 == 0 && 2 * kPerPart % Block::kWarps == 0);

  static __device__ CachePart part(int run) { return run < kPerPart ? CachePart::kKeys : CachePart::kValues; }
  static __device__ int first_key(int run) { return run % kPerPart * kKeys; }

  // Of a chunk of the run's `key`-th key, from the start of K's tile. A run of four may start in the middle
  // of the eight keys over which chunks are permuted.
  static __device__ std::uint32_t offset(int run, int key, int chunk) {
    const int earlier = kKeys < 8 ? run % 2 * kKeys : 0;
    return (run * kKeys - earlier) * Block::Tile::kChunks * 16 + Block::Tile::offset(earlier + key, chunk);
  }
};

template <typename T>
__device__ T* block_memory(int offset) {
  extern __shared__ __align__(128) unsigned char memory[];
  return reinterpret_cast<T*>(memory + offset);
}

// For a 16-bit cache, whose tiles are used where they arrive.
template <typename T, typename Block>
class CopiedTiles {
  using Tile = Block::Tile;
  using Run = Runs<Block>;
  // All but one are on their way while a tile is used. Partial scores take the room of the third.
  static constexpr int kStages = Block::kSplitsScores ? 2 : 3;
  static constexpr int kKeysAhead = (kStages - 1) * Tile::kKeys;

 public:
  static constexpr int kSharedBytes = kStages * 2 * Tile::kBytes;

  // The shared address of K's tile, which V's follows.
  static __device__ std::uint32_t address(unsigned key) {
    return __cvta_generic_to_shared(block_memory<T>(0)) + key / Tile::kKeys % kStages * 2 * Tile::kBytes;
  }

  template <typename Keys>
  static __device__ void start(const Keys& keys, int warp, int key) {
#pragma unroll 1
    for (int ahead = 0; ahead < kKeysAhead; ahead += Tile::kKeys) prefetch(keys, warp, key + ahead);
  }

  template <typename Keys>
  static __device__ void receive(const Keys& keys, int warp, int key) {
    wait_for_copies<kStages - 2>();
    __syncthreads();  // This tile has arrived, and all warps have left the stage that is filled next.
    prefetch(keys, warp, key + kKeysAhead);
  }

 private:
  template <typename Keys>
  static __device__ void prefetch(const Keys& keys, int warp, int key) {
    if (keys.template is_whole<Tile>(key)) {
      copy<true>(keys, warp, key);
    } else if (key < keys.end) {
      copy<false>(keys, warp, key);
    }
    commit_copies();  // Even with none, so that each tile is the same number of groups behind.
  }

  // What is outside the item or past the head's end becomes zero unread.
  template <bool kWhole, typename Keys>
  static __device__ void copy(const Keys& keys, int warp, int first_key) {
    constexpr int kStepKeys = kWarpThreads / Tile::kGroup;
    const int head_dim = kWhole ? Tile::kDim : keys.source.shape.head_dim;
    const int lane_key = threadIdx.x % kWarpThreads / Tile::kGroup;
    const int lane_chunk = threadIdx.x % Tile::kGroup;
#pragma unroll
    for (int pass = 0; pass < Run::kPerWarp; ++pass) {
      const int run = pass * Block::kWarps + warp;
      const int key = first_key + Run::first_key(run) + lane_key;
      const auto row = keys.template row<T, kWhole>(Run::part(run), key, head_dim);
      const T* from = row.elements + lane_chunk * 8;
#pragma unroll
      for (int step = 0; step < Run::kKeys; step += kStepKeys) {
        const std::uint32_t to = address(first_key) + step / 8 * 8 * Tile::kChunks * 16 +
                                 Run::offset(run, step % 8 + lane_key, lane_chunk);
        const int bytes_left = kWhole || keys.has(key + step) ? head_dim * 2 - lane_chunk * 16 : 0;
#pragma unroll
        for (int chunk = 0; chunk < Tile::kChunks; chunk += Tile::kGroup) {
          copy_async(to + chunk * 16, from + chunk * 8, max(0, min(16, bytes_left - chunk * 16)));
        }
        from += kStepKeys * row.stride;
      }
    }
  }
};

// A tile holds a code's value / its unit, so a value's factor is about half of its largest element. Times a
// probability, that cannot overflow float16, and underflows no sooner than the outputs do. The scale itself
// would, by as much as the unit.
inline constexpr float kInt8Unit = 64;

constexpr float unit_of(CacheFormat format) { return format == CacheFormat::kFp8 ? kFp8Unit : kInt8Unit; }

// The coded formats share their kernels, and part only here. Calls `function` with the format as a constant.
__device__ void with_format(CacheFormat format, auto function) {
  if (format == CacheFormat::kFp8) return function(std::integral_constant<CacheFormat, CacheFormat::kFp8>());
  function(std::integral_constant<CacheFormat, CacheFormat::kInt8>());
}

// Int8 codes `pair` * 2 and the next of four, over their unit. They are put in the fraction of a constant
// whose last place is worth 1 / 64, and the constant is taken away, which is exact and cheaper than a
// conversion.
template <typename T>
__device__ std::uint32_t widen_int8(std::uint32_t codes, int pair) {
  const std::uint32_t spread = pair == 0 ? 0x4140 : 0x4342;
  if constexpr (std::is_same_v<T, __half>) {  // 16 + (code + 128) / 64, less 18.
    return subtract_pair<T>(__byte_perm(codes ^ 0x80808080, 0x4C, spread), 0x4C804C80);
  } else {  // The fraction has room for seven bits: 2 + those / 64, less 2, or less 4 if the sign is set.
    return subtract_pair<T>(__byte_perm(codes & 0x7F7F7F7F, 0x40, spread),
                            __byte_perm(codes & 0x80808080, 0x40, spread));
  }
}

// The same for E4M3. Its fields are moved to those of T, and only the exponent's bias differs.
template <typename T>
__device__ std::uint32_t widen_fp8(std::uint32_t codes, int pair) {
  std::uint32_t bits;  // Each code, below a byte that repeats its sign.
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(bits) : "r"(codes), "r"(pair == 0 ? 0x9180 : 0xB3A2));
  if constexpr (std::is_same_v<T, __half>) {
    return bits << 7 & 0xBF80BF80;
  } else {  // Times 2^112.
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(bits)
        : "r"(bits << 4 & 0x87F087F0), "r"(0x77807780), "r"(0x80008000));
    return bits;
  }
}

using Codes = Pack<std::uint32_t, 4>;

// Widens the `copy`-th 16 codes of a row to two of its chunks, and stores each at place_of(its number).
template <typename T, CacheFormat kFormat>
__device__ void widen_copy(const Codes& codes, int copy, auto place_of) {
  const auto widen = [](std::uint32_t four, int pair) {
    return kFormat == CacheFormat::kFp8 ? widen_fp8<T>(four, pair) : widen_int8<T>(four, pair);
  };
  // Eight lanes store to all banks if four of them begin with their second chunk.
  const int first = copy / 4 % 2;
#pragma unroll
  for (int turn = 0; turn < 2; ++turn) {
    const int chunk = turn ^ first;
    const std::uint32_t low = chunk == 0 ? codes.elements[0] : codes.elements[2];
    const std::uint32_t high = chunk == 0 ? codes.elements[1] : codes.elements[3];
    const Pack<std::uint32_t, 4> widened{widen(low, 0), widen(low, 1), widen(high, 0), widen(high, 1)};
    widened.store(place_of(copy * 2 + chunk));
  }
}

// For a coded cache. Codes arrive in stages, and are widened to one tile of K and one of V, once for all
// warps. A thread widens what it copied itself, so it may refill that part of the stage with no barrier.
template <typename T, typename Block, bool kHasScales>
class WidenedTiles {
  using Tile = Block::Tile;
  using Run = Runs<Block>;
  static constexpr int kStages = 2;  // Both are on their way while a tile is used.
  static constexpr int kKeysAhead = kStages * Tile::kKeys;
  static constexpr int kRowCopies = Tile::kDim / 16;
  static constexpr int kStepKeys = kWarpThreads / kRowCopies;
  static constexpr int kScaleBytes = kHasScales ? 2 * Tile::kKeys * sizeof(float) : 0;
  static constexpr int kWidenedBytes = 2 * Tile::kBytes + kScaleBytes;
  static constexpr int kStageBytes = Tile::kBytes + kScaleBytes;  // [K | V][key][code], [K | V][key] scales.
  static_assert(Tile::kDim % 64 == 0);

 public:
  static constexpr int kSharedBytes = kWidenedBytes + kStages * kStageBytes;

  static __device__ std::uint32_t address(unsigned /*key*/) { return shared_address(0); }

  // Each key's scale times its unit, or 0 outside the item.
  static __device__ float* factors(CachePart part) {
    return block_memory<float>(2 * Tile::kBytes) + static_cast<int>(part) * Tile::kKeys;
  }

  template <typename Keys>
  static __device__ void start(const Keys& keys, int warp, int key) {
#pragma unroll 1
    for (int ahead = 0; ahead < kKeysAhead; ahead += Tile::kKeys)
      prefetch(keys, warp, threadIdx.x % kWarpThreads, key + ahead);
  }

  template <typename Keys>
  static __device__ void receive(const Keys& keys, int warp, int key) {
    // The shuffle keeps the compiler from holding this lane's addresses in registers, of which none are free.
    const int lane = __shfl_xor_sync(kWholeWarp, threadIdx.x ^ 1, 1) % kWarpThreads;
    wait_for_copies<kStages - 1>();
    __syncthreads();  // All warps have left the tile before.
    with_format(format_of(keys.source), [&](auto format) {
#pragma unroll
      for (int pass = 0; pass < Run::kPerWarp; ++pass)
        widen<format.value>(pass * Block::kWarps + warp, lane, stage_of(key));
    });
    prefetch(keys, warp, lane, key + kKeysAhead);
    __syncthreads();
  }

 private:
  static __device__ CacheFormat format_of(const auto& source) {
    if constexpr (kHasScales) {
      return source.cache_format;
    } else {
      return CacheFormat::kInt8;
    }
  }

  static __device__ std::uint32_t shared_address(int offset) {
    return __cvta_generic_to_shared(block_memory<T>(0)) + offset;
  }
  static __device__ int stage_of(unsigned key) {
    return kWidenedBytes + key / Tile::kKeys % kStages * kStageBytes;
  }

  // Where a lane's 16 codes of a run's step lie in a stage, and the four scales that the first lanes take.
  static __device__ int codes_at(int run, int step, int lane) {
    return (run * Run::kKeys + step) * Tile::kDim + lane * 16;
  }
  static __device__ bool takes_scales(int lane) { return kHasScales && lane < Run::kKeys / 4; }
  static __device__ int first_scale(int run, int lane) { return run * Run::kKeys + lane * 4; }

  template <typename Keys>
  static __device__ void prefetch(const Keys& keys, int warp, int lane, int key) {
    if (keys.template is_whole<Tile>(key)) {
      copy<true>(keys, warp, lane, key);
    } else if (key < keys.end) {
      copy<false>(keys, warp, lane, key);
    }
    commit_copies();
  }

  template <bool kWhole, typename Keys>
  static __device__ void copy(const Keys& keys, int warp, int lane, int first_key) {
    const int head_dim = kWhole ? Tile::kDim : keys.source.shape.head_dim;
    const int column = lane % kRowCopies * 16;
    const int bytes = kWhole ? 16 : max(0, min(16, head_dim - column));
    const std::uint32_t stage = shared_address(stage_of(first_key));
#pragma unroll
    for (int pass = 0; pass < Run::kPerWarp; ++pass) {
      const int run = pass * Block::kWarps + warp;
      const int key = first_key + Run::first_key(run) + lane / kRowCopies;
      const auto row = keys.template row<std::int8_t, kWhole>(Run::part(run), key, head_dim);
#pragma unroll
      for (int step = 0; step < Run::kKeys; step += kStepKeys) {
        copy_async(stage + codes_at(run, step, lane), row.elements + step * row.stride + column,
                   kWhole || keys.has(key + step) ? bytes : 0);
      }
      if (takes_scales(lane)) {  // These lanes' key is the run's first.
        const int scales = kWhole ? 4 : max(0, min(4, keys.end - key - lane * 4));
        copy_async(stage + Tile::kBytes + first_scale(run, lane) * 4, row.scale + lane * 4, scales * 4);
      }
    }
  }

  template <CacheFormat kFormat>
  static __device__ void widen(int run, int lane, int stage) {
#pragma unroll
    for (int step = 0; step < Run::kKeys; step += kStepKeys) {
      const Codes codes = Codes::load(block_memory<std::uint32_t>(stage + codes_at(run, step, lane)));
      widen_copy<T, kFormat>(codes, lane % kRowCopies, [&](int chunk) {
        return block_memory<std::uint32_t>(Run::offset(run, step + lane / kRowCopies, chunk));
      });
    }
    if (takes_scales(lane)) {
      auto scales = Pack<float, 4>::load(block_memory<float>(stage + Tile::kBytes) + first_scale(run, lane));
      for (float& scale : scales.elements) scale *= unit_of(kFormat);
      scales.store(factors(CachePart::kKeys) + first_scale(run, lane));
    }
  }
};

}  // namespace quire::cuda
