// Where a token's key and value lie in the engine's cache (see attention.h), and how they get there.
#if defined(QUIRE_CPU_KV_CACHE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_KV_CACHE_INL_H
#undef QUIRE_CPU_KV_CACHE_INL_H
#else
#define QUIRE_CPU_KV_CACHE_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/key_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// The share of the task's head in page `index` of its sequence.
HWY_INLINE std::byte* head_page(const Attention& attention, const AttentionTask& task, int index) {
  const std::ptrdiff_t page = attention.page_ids[task.slice.first_page + index];
  return attention.cache + page * attention.page_stride + task.kv_head * 2 * attention.layout().half_bytes();
}

HWY_INLINE const float* angles_at(const Attention& attention, int position) {
  return attention.rope + std::ptrdiff_t{position} * attention.shape.head_dim;
}

// One slot of one page, whose elements are of type T.
template <typename T>
class Slot {
 public:
  Slot(const PageLayout& layout, std::byte* page, int slot) : layout_(layout), page_(page), slot_(slot) {}

  // Stores alone would wait for these lines one after another.
  HWY_INLINE void prefetch_block() const {
    prefetch(page_ + slot_ / kBlockTokens * layout_.block_bytes(), layout_.block_bytes());
    const T* values = reinterpret_cast<T*>(page_ + layout_.half_bytes()) + slot_ / 2 * 2 * kStripColumns;
    for (int i = 0; i < layout_.head_size; i += kStripColumns) {
      prefetch(values + i * layout_.tokens, (kBlockTokens - slot_ % kBlockTokens) * kStripColumns);
    }
  }

  // Both are padded heads. See kernels/attention.h for a broken token.
  HWY_INLINE void store_token(float* key, float* value) const {
    const int size = layout_.head_size;
    const ElementType range = kCoded ? ElementType::kFloat32 : layout_.type;
    const bool is_broken = !all_fit(range, key, size) || !all_fit(range, value, size);
    if (HWY_UNLIKELY(is_broken)) {
      std::fill_n(key, size, kCoded ? 0 : NAN);
      std::fill_n(value, size, 0);
    }
    HWY_ALIGN T narrowed[kMaxHeadDim];
    narrow(key, 0, narrowed);
    scatter_key(narrowed);
    narrow(value, 1, narrowed);
    scatter_value(narrowed, slot_);
    if (kCoded && is_broken) scales(0)[slot_] = NAN;
  }

  // A sequence's last slot has neighbours that are multiplied by zero, and so must be finite: values are
  // summed two tokens at a time, and scaled a block at a time.
  HWY_INLINE void clear_neighbours() const {
    if constexpr (kCoded) {
      std::fill(scales(1) + slot_ + 1, scales(1) + round_up(slot_ + 1, kBlockTokens), 0.0f);
    } else if (slot_ % 2 == 0) {
      static constexpr T kZeros[kMaxHeadDim] = {};
      scatter_value(kZeros, slot_ + 1);
    }
  }

 private:
  static constexpr bool kCoded = sizeof(T) == 1;
  static constexpr bool kPaired = std::is_same_v<T, std::int8_t> || std::is_same_v<T, bfloat16_t>;
  static constexpr ElementType kOrder = kPaired ? ElementType::kBFloat16 : ElementType::kFloat32;

  HWY_INLINE float* scales(int half) const {
    return reinterpret_cast<float*>(page_ + half * layout_.half_bytes() + layout_.strips_bytes());
  }

  HWY_INLINE void narrow(const float* head, int half, T* narrowed) const {
    const int padded = padded_head(layout_.head_size);
    if constexpr (kCoded) {
      const float scale = scales(half)[slot_] = cache_scale(layout_.format, largest_magnitude(head, padded));
      if constexpr (std::is_same_v<T, Fp8>) {
        for (int i = 0; i < padded; ++i) narrowed[i] = {e4m3_bits(head[i] / scale)};
      } else {
        for (int i = 0; i < padded; i += kLanes)
          store_codes(hn::Div(load(head + i), splat(scale)), narrowed + i);
      }
    } else {
      for (int i = 0; i < padded; i += kLanes) store_rounded(load(head + i), narrowed + i);
    }
  }

  HWY_INLINE void scatter_key(const T* key) const {
    T* strip = reinterpret_cast<T*>(page_ + slot_ / kBlockTokens * layout_.block_bytes());
    constexpr int kRun = kPaired ? 2 : 1;  // Elements that stay adjacent.
    for (int i = 0; i < layout_.head_size; i += kRun) {
      hwy::CopyBytes<kRun * sizeof(T)>(key + i, strip + strip_index(kOrder, i, slot_ % kBlockTokens));
    }
  }

  HWY_INLINE void scatter_value(const T* value, int slot) const {
    T* to = reinterpret_cast<T*>(page_ + layout_.half_bytes()) + strip_index(kOrder, slot, 0);
    for (int i = 0; i < layout_.head_size; i += kStripColumns, to += layout_.tokens * kStripColumns) {
      HWY_UNROLL(16)
      for (int column = 0; column < kStripColumns; ++column) {
        to[strip_index(kOrder, 0, column)] = value[i + column];
      }
    }
  }

  const PageLayout layout_;
  std::byte* const page_;
  const int slot_;
};

// Appends the slice's tokens from `first` up to `end`, for the task's head.
inline void append_tokens(const Attention& attention, const AttentionTask& task, int first, int end) {
  const AttentionShape& shape = attention.shape;
  const int dim = shape.head_dim;
  with_element(attention.layout(), [&]<typename T>(T) HWY_ATTR {
    HWY_ALIGN float rotated[kMaxHeadDim];
    HWY_ALIGN float value[kMaxHeadDim];
    for (int token = first; token < end; ++token) {
      const int position = task.slice.first_position + token;
      const Slot<T> slot(attention.layout(), head_page(attention, task, position / shape.page_tokens),
                         position % shape.page_tokens);
      const float* key =
          attention.qkv[task.slice.first_row + token] + (shape.query_heads + task.kv_head) * dim;
      if (token == first || position % kBlockTokens == 0) slot.prefetch_block();
      if (token + 2 < end) {
        prefetch(key + 2 * attention.qkv.stride, dim);
        prefetch(key + 2 * attention.qkv.stride + shape.kv_heads * dim, dim);
      }
      load_head(key, dim, 1, rotated);
      rotate(rotated, angles_at(attention, position), dim);
      load_head(key + shape.kv_heads * dim, dim, 1, value);
      slot.store_token(rotated, value);
      if (token == task.slice.tokens - 1) slot.clear_neighbours();
    }
  });
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
