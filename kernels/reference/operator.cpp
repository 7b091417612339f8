#include "kernels/reference/operator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quire::reference {
namespace {

using Head = std::vector<double>;

struct Key {
  Head key;
  Head value;
  double bias = 0;
};

// Appends one head's output.
void attend(const Head& query, const std::vector<Key>& keys, double scale, std::vector<float>& out) {
  std::vector<double> weights(keys.size());
  std::ranges::transform(keys, weights.begin(), [&](const Key& key) {
    return scale * std::inner_product(query.begin(), query.end(), key.key.begin(), 0.0) + key.bias;
  });
  const double largest = keys.empty() ? 0 : std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - largest);
  for (std::size_t i = 0; i < query.size(); ++i) {
    double sum = 0;
    for (std::size_t key = 0; key < keys.size(); ++key) sum += weights[key] / total * keys[key].value[i];
    out.push_back(static_cast<float>(sum));
  }
}

Head load_head(ElementType type, const void* data, std::int64_t offset, int size) {
  Head head(size);
  const std::byte* first = static_cast<const std::byte*>(data) + offset * bytes_of(type);
  for (int i = 0; i < size; ++i) head[i] = load_element(type, first, i);
  return head;
}

void store_head(ElementType type, const Head& head, void* data, std::int64_t offset) {
  std::byte* first = static_cast<std::byte*>(data) + offset * bytes_of(type);
  for (std::size_t i = 0; i < head.size(); ++i) store_element(type, first, i, static_cast<float>(head[i]));
}

std::int64_t offset_of(const op::Pages& pages, const op::Cache& cache, int sequence, int position, int head) {
  return cache.offset(pages.table(sequence)[position / pages.block_size], position % pages.block_size, head);
}

Head load_cached(const op::Paged& paged, const op::Cache& cache, const op::Dequantization& dequantization,
                 int token, int position, int kv_head) {
  const int size = paged.heads.size;
  const std::int64_t offset = offset_of(paged.pages, cache, token, position, kv_head);
  if (!paged.int8_cache) return load_head(paged.type, cache.data, offset, size);
  Head head(size);
  for (int i = 0; i < size; ++i) {
    const int channel = kv_head * size + i;
    const double added = dequantization.offsets ? dequantization.offsets[channel] : 0;
    head[i] =
        (static_cast<const std::int8_t*>(cache.data)[offset + i] + added) * dequantization.scales[channel];
  }
  return head;
}

Head load_rotated(const op::Fused& fused, const op::HeadRows& rows, int token, int index, int position) {
  Head head = load_head(fused.type, rows.data, rows.offset(token, index), fused.heads.size);
  const int half = fused.rotary_size / 2;
  for (int i = 0; i < half; ++i) {
    const double cos = fused.rope[position * fused.rope_stride + i];
    const double sin = fused.rope[position * fused.rope_stride + half + i];
    const double x = head[i];
    const double y = head[half + i];
    head[i] = x * cos - y * sin;
    head[half + i] = y * cos + x * sin;
  }
  return head;
}

}  // namespace

std::vector<float> run(const op::Paged& paged) {
  const op::Heads& heads = paged.heads;
  const op::Mask& mask = paged.mask;
  std::vector<float> out;
  for (int token = 0; token < paged.tokens; ++token) {
    const int length = paged.is_active(token) ? paged.pages.context_lens[token] : 0;
    if (length == 0) {
      out.resize(out.size() + std::size_t{1} * heads.query * heads.size);
      continue;
    }
    for (int head = 0; head < heads.query; ++head) {
      const int kv = head / heads.group();
      const Head biases = mask.data ? load_head(mask.type, mask.data,
                                                token * mask.token_stride + head * mask.head_stride, length)
                                    : Head(length);
      const double slope = paged.alibi_slopes ? paged.alibi_slopes[head] : 0;
      std::vector<Key> keys;
      for (int position = 0; position < length; ++position) {
        if (biases[position] <= op::masked_from(paged.mask.type)) continue;
        keys.push_back(
            {load_cached(paged, paged.pages.keys, paged.key_dequantization, token, position, kv),
             load_cached(paged, paged.pages.values, paged.value_dequantization, token, position, kv),
             biases[position] + slope * (position - (length - 1))});
      }
      attend(load_head(paged.type, paged.query.data, paged.query.offset(token, head), heads.size), keys,
             paged.scale, out);
    }
  }
  return out;
}

std::vector<float> run(const op::Fused& fused) {
  const op::Heads& heads = fused.heads;
  const op::Pages& pages = fused.pages;
  std::vector<float> out;
  for (int sequence = 0; sequence < fused.sequences; ++sequence) {
    const auto cached = [&](const op::Cache& cache, int position, int kv) {
      return load_head(fused.type, cache.data, offset_of(pages, cache, sequence, position, kv), heads.size);
    };
    const int end = fused.query_starts[sequence + 1];
    for (int token = fused.query_starts[sequence]; token < end; ++token) {
      const int position = pages.context_lens[sequence] - (end - token);
      for (int kv = 0; kv < heads.kv; ++kv) {
        store_head(fused.type, load_rotated(fused, fused.key, token, kv, position), pages.keys.data,
                   offset_of(pages, pages.keys, sequence, position, kv));
        store_head(fused.type,
                   load_head(fused.type, fused.value.data, fused.value.offset(token, kv), heads.size),
                   pages.values.data, offset_of(pages, pages.values, sequence, position, kv));
        std::vector<Key> keys;
        for (int key = fused.first_visible(position); key <= position; ++key) {
          keys.push_back({cached(pages.keys, key, kv), cached(pages.values, key, kv)});
        }
        for (int head = kv * heads.group(); head < (kv + 1) * heads.group(); ++head) {
          attend(load_rotated(fused, fused.query, token, head, position), keys, fused.scale, out);
        }
      }
    }
  }
  return out;
}

std::vector<float> run(const op::Dense& dense) {
  const auto load = [&](const op::HeadRows& rows, int token, int head) {
    return load_head(ElementType::kFloat32, rows.data, rows.offset(token, head), dense.heads.size);
  };
  std::vector<std::vector<Key>> keys(dense.heads.kv);
  for (int head = 0; head < dense.heads.kv; ++head) {
    for (int token = 0; token < dense.tokens; ++token) {
      keys[head].push_back({load(dense.key, token, head), load(dense.value, token, head)});
    }
  }
  std::vector<float> out;
  for (int token = 0; token < dense.tokens; ++token) {
    for (int head = 0; head < dense.heads.query; ++head) {
      attend(load(dense.query, token, head), keys[head], dense.scale, out);
    }
  }
  return out;
}

}  // namespace quire::reference
