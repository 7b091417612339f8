// Seeded random operands for the attention library's kernels.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/operator.h"
#include "kernels/rounding.h"
#include "tests/support/random_floats.h"

namespace quire::cpu {

// Owns the memory of the calls that it makes. Each array ends at a page that faults, and whatever a kernel
// must not use holds NaN or a wild id.
class OperatorCases {
 public:
  explicit OperatorCases(int seed) : random_(seed) {}
  OperatorCases(const OperatorCases&) = delete;
  OperatorCases& operator=(const OperatorCases&) = delete;
  ~OperatorCases() {
    for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
  }

  int between(int least, int most) { return random_int(random_, least, most); }

  // Every byte is 0xFF.
  std::byte* allocate(std::size_t bytes) {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    const std::size_t usable = (bytes + page - 1) / page * page;
    auto* memory = static_cast<std::byte*>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings_.emplace_back(memory, usable + page);
    mprotect(memory + usable, page, PROT_NONE);
    std::memset(memory, 0xFF, usable);
    return memory + usable - bytes;
  }

  op::Paged paged(op::Heads heads, ElementType type, const std::vector<int>& lengths, bool int8) {
    const int tokens = static_cast<int>(lengths.size());
    op::Paged paged{
        .tokens = tokens, .heads = heads, .type = type, .scale = scale(heads), .int8_cache = int8};
    paged.query = head_rows(type, tokens, heads.query, heads.size);
    std::vector<Stored> stored;
    std::vector<std::int32_t> active(tokens, 1);
    if (between(0, 1)) active[between(0, tokens - 1)] = 0;
    std::vector<int> claimed = lengths;
    for (int i = 0; i < tokens; ++i) {
      stored.push_back({0, active[i] * lengths[i], active[i] * lengths[i]});
      if (!active[i]) claimed[i] = kWild;
    }
    paged.pages = pages(heads, type, int8, stored);
    paged.pages.context_lens = copy(claimed);
    paged.active = copy(active);
    paged.active_bytes = 4;
    if (int8) {
      paged.key_dequantization = dequantization(heads);
      paged.value_dequantization = dequantization(heads);
    }
    if (between(0, 1)) paged.mask = mask(tokens, between(0, 1) ? heads.query : 1, std::ranges::max(lengths));
    if (between(0, 1)) paged.alibi_slopes = copy(random_floats(heads.query, random_, 0.02f));
    return paged;
  }

  // Sequence i has `cached[i]` tokens already, and brings `added[i]`.
  op::Fused fused(op::Heads heads, ElementType type, const std::vector<int>& cached,
                  const std::vector<int>& added, int window) {
    op::Fused fused{
        .sequences = static_cast<int>(added.size()), .heads = heads, .type = type, .window = window};
    std::vector<Stored> stored;
    std::vector<int> starts{0};
    std::vector<int> lengths;
    for (int i = 0; i < fused.sequences; ++i) {
      starts.push_back(fused.tokens += added[i]);
      lengths.push_back(added[i] ? cached[i] + added[i] : kWild);
      stored.push_back(added[i] ? Stored{fused.first_visible(cached[i]), cached[i], lengths[i]} : Stored{});
    }
    fused.scale = scale(heads);
    fused.query = head_rows(type, fused.tokens, heads.query, heads.size);
    fused.key = head_rows(type, fused.tokens, heads.kv, heads.size);
    fused.value = head_rows(type, fused.tokens, heads.kv, heads.size);
    fused.pages = pages(heads, type, false, stored);
    fused.pages.context_lens = copy(lengths);
    fused.query_starts = copy(starts);

    // Quarter turns are exact, so the twin's keys round as the kernel's do.
    const int half = between(0, 1) ? heads.size / 2 : between(0, heads.size / 2);
    std::vector<float> rope(std::size_t{2} * half * fused.pages.max_context);
    for (std::size_t i = 0; i < rope.size() / 2; ++i) {
      rope[i / half * 2 * half + i % half + half * between(0, 1)] = between(0, 1) ? 1 : -1;
    }
    fused.rope = copy(rope);
    fused.rope_stride = fused.rotary_size = 2 * half;
    return fused;
  }

  op::Dense dense(int tokens, int heads, int size, float deviation) {
    const auto rows = [&] { return head_rows(ElementType::kFloat32, tokens, heads, size, deviation); };
    return {tokens, {heads, heads, size}, scale({.size = size}), rows(), rows(), rows()};
  }

 private:
  static constexpr int kWild = 1 << 30;

  // A sequence has blocks for the positions from `first` up to `end`, and data up to `filled`.
  struct Stored {
    int first = 0;
    int filled = 0;
    int end = 0;
  };

  static float scale(op::Heads heads) { return 1 / std::sqrt(static_cast<float>(heads.size)); }

  template <typename T>
  T* copy(const std::vector<T>& values) {
    auto* memory = reinterpret_cast<T*>(allocate(values.size() * sizeof(T)));
    std::ranges::copy(values, memory);
    return memory;
  }

  void fill(ElementType type, void* data, std::int64_t offset, int count, float deviation = 1) {
    for (const float value : random_floats(count, random_, deviation))
      store_element(type, data, offset++, value);
  }

  op::HeadRows head_rows(ElementType type, int tokens, int heads, int size, float deviation = 1) {
    op::HeadRows rows{.head_stride = size + between(0, 1)};
    rows.token_stride = heads * rows.head_stride + between(0, 1);
    std::byte* data = allocate((rows.offset(tokens - 1, heads - 1) + size) * bytes_of(type));
    for (int i = 0; i < tokens * heads; ++i)
      fill(type, data, rows.offset(i / heads, i % heads), size, deviation);
    rows.data = data;
    return rows;
  }

  op::Pages pages(op::Heads heads, ElementType type, bool int8, const std::vector<Stored>& sequences) {
    op::Pages pages{.block_size = 16 * between(1, 3)};
    pages.max_context = std::ranges::max(sequences, {}, &Stored::end).end;
    pages.table_stride = ceil_div(pages.max_context, pages.block_size);
    std::vector<std::int32_t> tables(sequences.size() * pages.table_stride, kWild);
    std::vector<std::int32_t*> used;
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      for (int j = sequences[i].first / pages.block_size; j * pages.block_size < sequences[i].end; ++j) {
        used.push_back(&tables[i * pages.table_stride + j]);
      }
    }
    std::ranges::shuffle(used, random_);
    for (std::int32_t* id : used) *id = pages.blocks++;
    pages.tables = copy(tables);

    for (op::Cache* cache : {&pages.keys, &pages.values}) {
      const bool by_head = between(0, 1);
      *cache = {.block_stride = pages.block_size * heads.kv * heads.size,
                .slot_stride = (by_head ? 1 : heads.kv) * heads.size,
                .head_stride = (by_head ? pages.block_size : 1) * heads.size};
      cache->data = allocate(pages.blocks * cache->block_stride * (int8 ? 1 : bytes_of(type)));
      for (int i = 0; i < std::ssize(sequences); ++i) {
        for (int at = sequences[i].first * heads.kv; at < sequences[i].filled * heads.kv; ++at) {
          const auto [block, slot] = std::div(at / heads.kv, pages.block_size);
          const std::int64_t offset = cache->offset(pages.table(i)[block], slot, at % heads.kv);
          if (int8) {
            std::generate_n(static_cast<std::uint8_t*>(cache->data) + offset, heads.size, std::ref(random_));
          } else {
            fill(type, cache->data, offset, heads.size);
          }
        }
      }
    }
    return pages;
  }

  op::Dequantization dequantization(op::Heads heads) {
    std::vector<std::int32_t> offsets(heads.kv * heads.size);
    for (std::int32_t& offset : offsets) offset = between(-20, 20);
    return {copy(random_floats(offsets.size(), random_, 0.01f)), between(0, 1) ? copy(offsets) : nullptr};
  }

  // Each row hides one run of keys, which may be all of them.
  op::Mask mask(int tokens, int heads, int length) {
    const auto type = static_cast<ElementType>(between(0, 2));
    std::byte* data = allocate(tokens * heads * length * bytes_of(type));
    fill(type, data, 0, tokens * heads * length);
    const float hidden =
        type == ElementType::kFloat32 ? op::masked_from(type) : -std::numeric_limits<float>::infinity();
    for (int row = 0; row < tokens * heads; ++row) {
      const int end = std::min(between(0, 2 * length), length);
      for (int i = std::max(between(-length, length), 0); i < end; ++i) {
        store_element(type, data, row * length + i, hidden);
      }
    }
    return {data, type, heads * length, heads > 1 ? length : 0};
  }

  std::mt19937 random_;
  std::vector<std::span<std::byte>> mappings_;
};

}  // namespace quire::cpu
