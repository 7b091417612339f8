// The recipe of all attention on the CPU: the engine's (attention.h) and the library's (operator.h).
//
// Keys are taken in tiles of kKeyTile, counted from position 0. A tile gives each query row a partial: its
// own softmax and weighted values. A row's partials are merged in tile order, so it makes no difference
// whether one thread computes them or many. The steps are in key_tile-inl.h.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "kernels/attention.h"
#include "kernels/cpu/rows.h"
#include "kernels/element.h"

namespace quire::cpu {

inline constexpr int kKeyTile = 256;
inline constexpr int kBlockTokens = kStripColumns;
inline constexpr int kTileBlocks = kKeyTile / kBlockTokens;
inline constexpr int kScoreStride = row_stride(kKeyTile);

constexpr int padded_head(int head_size) { return round_up(head_size, kStripColumns); }

// A partial is a row of the weighted values, then the largest score and the sum of the weights.
constexpr int partial_stride(int head_size) { return padded_head(head_size) + kStripColumns; }

// The keys of a tile that a row sees. Either bound may lie outside the tile.
struct KeyRange {
  int first = 0;
  int end = 0;
};

// One head's share of a page, which makes both products of attention the same loop as a layer's products.
//   first half    A strip of keys for every block of 16 tokens, whose columns are the tokens.
//   second half   A strip of values for every 16 elements of the head, whose depth is the page's tokens.
// Int8 strips are paired as bfloat16 ones are, and FP8 strips are not. With either, each half ends with a
// float scale for every token.
struct PageLayout {
  ElementType type = ElementType::kFloat32;
  CacheFormat format = CacheFormat::kPlain;  // If it is coded, `type` is not used.
  int head_size = 0;
  int tokens = 0;  // A power of two, from kBlockTokens to kKeyTile.

  constexpr int element_bytes() const { return is_coded(format) ? 1 : bytes_of(type); }
  constexpr std::ptrdiff_t block_bytes() const {
    return kBlockTokens * padded_head(head_size) * element_bytes();
  }
  constexpr std::ptrdiff_t strips_bytes() const { return tokens / kBlockTokens * block_bytes(); }
  constexpr std::ptrdiff_t half_bytes() const {
    return strips_bytes() + (is_coded(format) ? tokens * sizeof(float) : 0);
  }
};

// Where a tile's pages are. Past the sequence's end the last one repeats.
struct KeyTile {
  PageLayout layout;
  int used_pages = 0;
  bool sums_in_runs = false;  // Of float32 scores: a little slower, but one long chain rounds far more.
  const std::byte* pages[kTileBlocks];

  // A tile with `keys` keys, at least one, whose page `i` is at page_at(i).
  template <typename PageAt>
  KeyTile(const PageLayout& page_layout, int keys, const PageAt& page_at)
      : layout(page_layout), used_pages(ceil_div(std::min(keys, kKeyTile), layout.tokens)) {
    for (int i = 0; i < used_pages; ++i) pages[i] = page_at(i);
    std::fill(pages + used_pages, pages + kTileBlocks, pages[used_pages - 1]);
  }
};

// Hardware does not prefetch across pages. So the products do, byte for byte as they read, but a few halves
// of pages ahead in the order of reading: a tile's keys, its values, and then the next tile's. Those halves
// are fetched side by side and each from its start, which scattered memory serves nearly as fast as one
// stream.
class Lookahead {
 public:
  // Fetches nothing, for strips that are in the CPU's cache.
  Lookahead() = default;

  Lookahead(const KeyTile& tile, const KeyTile& next)
      : strips_bytes_(tile.layout.strips_bytes()), half_bytes_(tile.layout.half_bytes()) {
    int count = 0;
    for (const KeyTile* source : {&tile, &next}) {
      for (const std::ptrdiff_t offset : {std::ptrdiff_t{0}, half_bytes_}) {
        for (int page = 0; page < source->used_pages; ++page) halves_[count++] = source->pages[page] + offset;
      }
    }
    first_ = std::min(kSideBySide, 2 * tile.used_pages);
    end_ = std::min(count, 2 * tile.used_pages + kSideBySide);
  }

  // What to prefetch while `elements` of `strip` are read.
  template <typename T>
  const T* take(const T* strip, int elements) {
    if (first_ >= end_) return strip;
    const std::byte* half = halves_[first_ + turn_];
    const T* ahead = reinterpret_cast<const T*>(half + offset_);
    if (sizeof(T) == 1 && offset_ == 0) {
      for (auto i = strips_bytes_; i < half_bytes_; i += kLineBytes) __builtin_prefetch(half + i);
    }
    if (++turn_ == std::min(kSideBySide, end_ - first_)) {
      turn_ = 0;
      offset_ += elements * std::ptrdiff_t{sizeof(T)};
      if (offset_ >= strips_bytes_) offset_ = 0, first_ += kSideBySide;
    }
    return ahead;
  }

 private:
  static constexpr int kSideBySide = 4;

  const std::byte* halves_[4 * kTileBlocks];
  int first_ = 0;  // Of the halves that are being fetched, which have all come as far as offset_.
  int end_ = 0;
  int turn_ = 0;
  std::ptrdiff_t offset_ = 0;
  std::ptrdiff_t strips_bytes_ = 0;
  std::ptrdiff_t half_bytes_ = 0;
};

}  // namespace quire::cpu
