// The library's loaders, for caches in which one head of one token is a row: into strips, or straight into
// the products. Neither touches a key outside the range that it is given.
#if defined(QUIRE_CPU_ROW_CACHE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_ROW_CACHE_INL_H
#undef QUIRE_CPU_ROW_CACHE_INL_H
#else
#define QUIRE_CPU_ROW_CACHE_INL_H
#endif

#include "kernels/cpu/key_tile-inl.h"
#include "kernels/cpu/operator_task.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// Direct products read this many tokens side by side.
inline constexpr int kSideBySide = 4;

// How many tokens ahead a loader prefetches, since hardware does not follow the jumps between rows.
inline constexpr int kRowsAhead = 4;

// The keys or the values of one tile, for the heads of a task.
template <typename T>
class TileRows {
 public:
  TileRows(const Call& call, const OperatorTask& task, bool values, int first_position, KeyRange range)
      : range_(range),
        size_(call.heads.size),
        first_channel_(task.first_kv_head * size_),
        head_stride_((values ? call.pages.values : call.pages.keys).head_stride),
        dequantization_(values ? call.value_dequantization : call.key_dequantization) {
    const op::Cache& cache = values ? call.pages.values : call.pages.keys;
    const std::int32_t* block =
        call.pages.table(task.sequence) + (first_position + range.first) / call.pages.block_size;
    int slot = (first_position + range.first) % call.pages.block_size;
    for (int key = range.first; key < range.end; ++key, ++slot) {
      if (slot == call.pages.block_size) slot = 0, ++block;
      rows_[key] = static_cast<const T*>(cache.data) + cache.offset(*block, slot, task.first_kv_head);
    }
  }

  KeyRange range() const { return range_; }
  int size() const { return size_; }

  // Outside the range, the nearest row stands in.
  HWY_INLINE const T* row(int key, int head = 0) const {
    return rows_[std::clamp(key, range_.first, range_.end - 1)] + head * head_stride_;
  }

  // One vector of a row, of which `count` elements exist.
  HWY_INLINE Floats load_vector(const T* row, int head, int i, int count = kLanes) const {
    Floats values = load_first(row + i, count);
    if constexpr (std::is_same_v<T, std::int8_t>) {
      const int channel = first_channel_ + head * size_ + i;
      if (dequantization_.offsets)
        values = hn::Add(values, load_first(dequantization_.offsets + channel, count));
      values = hn::Mul(values, load_first(dequantization_.scales + channel, count));
    }
    return values;
  }

  // The first head of a key as floats, with zeros as padding, and for a key outside the range. Each run of 16
  // elements goes `stride` beyond the last.
  HWY_INLINE void widen_row(int key, float* to, int stride) const {
    prefetch(row(key + kRowsAhead), size_);
    const T* from = row(key);
    const int count = key >= range_.first && key < range_.end ? size_ : 0;
    for (int strip = 0, size = size_; strip < size; strip += kStripColumns, to += stride) {
      HWY_UNROLL(4)
      for (int i = 0; i < kStripColumns; i += kLanes) {
        store(load_vector(from, 0, strip + i, count - strip - i), to + i);
      }
    }
  }

 private:
  const KeyRange range_;
  const int size_;
  const int first_channel_;
  const std::int64_t head_stride_;
  const op::Dequantization dequantization_;
  const T* rows_[kKeyTile];
};

// Turns a block's 16 rows into the columns of a strip, in squares of 4.
HWY_INLINE void transpose_block(const Rows rows, int depth, float* strip) {
  const hn::Full128<float> quad;
  for (int i = 0; i < depth; i += 4) {
    HWY_UNROLL(4)
    for (int column = 0; column < kStripColumns; column += 4) {
      const auto a = hn::Load(quad, rows[column] + i);
      const auto b = hn::Load(quad, rows[column + 1] + i);
      const auto c = hn::Load(quad, rows[column + 2] + i);
      const auto d = hn::Load(quad, rows[column + 3] + i);
      const auto low_ac = hn::InterleaveLower(quad, a, c);
      const auto low_bd = hn::InterleaveLower(quad, b, d);
      const auto high_ac = hn::InterleaveUpper(quad, a, c);
      const auto high_bd = hn::InterleaveUpper(quad, b, d);
      float* to = strip + i * kStripColumns + column;
      hn::Store(hn::InterleaveLower(quad, low_ac, low_bd), quad, to);
      hn::Store(hn::InterleaveUpper(quad, low_ac, low_bd), quad, to + kStripColumns);
      hn::Store(hn::InterleaveLower(quad, high_ac, high_bd), quad, to + 2 * kStripColumns);
      hn::Store(hn::InterleaveUpper(quad, high_ac, high_bd), quad, to + 3 * kStripColumns);
    }
  }
}

// What a cache of T is repacked as. Short pages keep the strips that one value is spread over from falling
// into the same cache sets.
template <typename T>
constexpr PageLayout packed_layout(int head_size) {
  return {.type = kUsesDot<T> ? ElementType::kBFloat16 : ElementType::kFloat32,
          .head_size = head_size,
          .tokens = 2 * kBlockTokens};
}

// The strips of the 16 keys from `first` on.
template <typename T>
HWY_INLINE void pack_keys(const TileRows<T>& keys, int first, const Rows& block, float* strip) {
  for (int i = 0; i < kBlockTokens; ++i) {
    keys.widen_row(first + i, block[i], kStripColumns);
    if constexpr (kUsesDot<T>) narrow_row(block[i], padded_head(keys.size()));
  }
  transpose_block(block, kUsesDot<T> ? ceil_div(keys.size(), 2) : keys.size(), strip);
}

// Two steps of depth in each strip of values. The strips are `stride` floats apart.
template <typename T>
HWY_INLINE void pack_value_pair(const TileRows<T>& values, int key, const Rows& block, float* to,
                                int stride) {
  if constexpr (kUsesDot<T>) {
    values.widen_row(key, block[0], kStripColumns);
    values.widen_row(key + 1, block[1], kStripColumns);
    for (int i = 0; i < padded_head(values.size()); i += kLanes) {
      const auto even = hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), load(block[0] + i)));
      store(hn::Or(hn::BitCast(kFloats, even), load(block[1] + i)),
            to + i / kStripColumns * stride + i % kStripColumns);
    }
  } else {
    values.widen_row(key, to, stride);
    values.widen_row(key + 1, to + kStripColumns, stride);
  }
}

// Makes a tile of strips in `memory`. `block` is scratch for 16 rows.
template <typename T>
KeyTile pack_tile(const TileRows<T>& keys, const TileRows<T>& values, const Rows& block, float* memory) {
  const PageLayout layout = packed_layout<T>(keys.size());
  const auto floats = [&](int elements) { return elements * layout.element_bytes() / int{sizeof(float)}; };
  const int half = floats(layout.tokens * padded_head(keys.size()));
  const auto page_of = [&](int key) { return memory + key / layout.tokens * 2 * half; };
  const int end = round_up(keys.range().end, kBlockTokens);
  for (int key = 0; key < end; key += kBlockTokens) {
    pack_keys(keys, key, block, page_of(key) + floats(key % layout.tokens * padded_head(keys.size())));
  }
  for (int key = 0; key < end; key += 2) {
    pack_value_pair(values, key, block, page_of(key) + half + floats(key % layout.tokens * kStripColumns),
                    floats(layout.tokens * kStripColumns));
  }
  return {layout, end,
          [&](int page) { return reinterpret_cast<const std::byte*>(page_of(page * layout.tokens)); }};
}

// One head of four tokens, and the products of `Count` query rows with it.
template <typename T>
class DirectRows {
 public:
  HWY_INLINE DirectRows(const TileRows<T>& tile, int key, int head) : tile_(tile), head_(head) {
    HWY_UNROLL(4)
    for (int i = 0; i < kSideBySide; ++i) {
      rows_[i] = tile.row(key + i, head);
      const T* ahead = tile.row(key + i + kRowsAhead, head);
      for (int j = 0; j < tile.size(); j += kLineBytes / sizeof(T)) prefetch_far(ahead + j);
    }
  }

  // scores[row][token] = queries[row] * keys[token].
  template <int Count>
  HWY_INLINE void score(const Rows queries, float* scores) const {
    Floats sums[Count * kSideBySide];
    HWY_UNROLL(8)
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for (int i = 0; i < tile_.size(); i += kLanes) {
      HWY_UNROLL(8)
      for (int j = 0; j < Count * kSideBySide; ++j) {
        sums[j] =
            hn::MulAdd(load(queries[j % Count] + i), tile_.load_vector(rows_[j / Count], head_, i), sums[j]);
      }
    }
    HWY_UNROLL(8)
    for (int j = 0; j < Count * kSideBySide; ++j) {
      scores[j % Count * kScoreStride + j / Count] = hn::ReduceSum(kFloats, sums[j]);
    }
  }

  // partials[row] += weights[row][token] * values[token].
  template <int Count>
  HWY_INLINE void weigh(const float* weights, const Rows partials) const {
    Floats factors[Count][kSideBySide];
    HWY_UNROLL(8)
    for (int j = 0; j < Count * kSideBySide; ++j) {
      factors[j % Count][j / Count] = splat(weights[j % Count * kScoreStride + j / Count]);
    }
    for (int i = 0, size = tile_.size(); i < size; i += kLanes) {
      Floats values[kSideBySide];
      HWY_UNROLL(4)
      for (int j = 0; j < kSideBySide; ++j) values[j] = tile_.load_vector(rows_[j], head_, i);
      HWY_UNROLL(2)
      for (int row = 0; row < Count; ++row) {
        Floats sum = load(partials[row] + i);
        HWY_UNROLL(4)
        for (int j = 0; j < kSideBySide; ++j) sum = hn::MulAdd(factors[row][j], values[j], sum);
        store(sum, partials[row] + i);
      }
    }
  }

 private:
  const TileRows<T>& tile_;
  const int head_;
  const T* rows_[kSideBySide];
};

// Goes through a tile in the order of memory. Calls product(rows, count, key, row) for one or two of the
// task's rows at a time, where `count` is a std::integral_constant.
template <typename T, typename Product>
HWY_INLINE void read_directly(const TileRows<T>& tile, const OperatorTask task, const Product& product) {
  for (int key = tile.range().first / kSideBySide * kSideBySide; key < tile.range().end; key += kSideBySide) {
    for (int head = 0; head < task.kv_heads; ++head) {
      const DirectRows<T> rows(tile, key, head);
      const int end = (head + 1) * task.rows_per_head;
      int row = head * task.rows_per_head;
      for (; row + 2 <= end; row += 2) product(rows, std::integral_constant<int, 2>(), key, row);
      if (row < end) product(rows, std::integral_constant<int, 1>(), key, row);
    }
  }
}

template <typename T>
void score_directly(const TileRows<T>& keys, const OperatorTask& task, const Rows queries, float* scores) {
  read_directly(keys, task, [&](const DirectRows<T>& rows, auto count, int key, int row) HWY_ATTR {
    rows.template score<count>(queries.slice(row, count), scores + row * kScoreStride + key);
  });
}

template <typename T>
void weigh_directly(const TileRows<T>& values, const OperatorTask& task, const float* weights,
                    const Rows partials) {
  for (int row = 0; row < partials.count; ++row) std::fill_n(partials[row], values.size(), 0.0f);
  read_directly(values, task, [&](const DirectRows<T>& rows, auto count, int key, int row) HWY_ATTR {
    rows.template weigh<count>(weights + row * kScoreStride + key, partials.slice(row, count));
  });
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
