#include <algorithm>
#include <cmath>

#include "kernels/reference/reference.h"

namespace quire::reference {
namespace {

void rotate(float* head, const float* cos, int head_dim) {
  const int half = head_dim / 2;
  const float* sin = cos + half;
  for (int i = 0; i < half; ++i) {
    const double x = head[i];
    const double y = head[i + half];
    head[i] = static_cast<float>(x * cos[i] - y * sin[i]);
    head[i + half] = static_cast<float>(y * cos[i] + x * sin[i]);
  }
}

void round_to_codes(CacheFormat format, std::span<float> head) {
  float largest = 0;
  for (const float x : head) largest = std::max(largest, std::abs(x));
  const float scale = cache_scale(format, largest);
  for (float& x : head) {
    const std::int8_t code = cache_code(format, x, scale);
    x = (format == CacheFormat::kFp8 ? e4m3_value(code) : static_cast<float>(code)) * scale;
  }
}

void softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score /= sum;
}

}  // namespace

Floats attend(const AttentionShape& shape, std::span<const float> qkv, std::span<const float> rope,
              ElementType cache_type, const AttendOptions& options) {
  const int dim = shape.head_dim;
  const int tokens = static_cast<int>(qkv.size()) / shape.qkv_columns();
  const int first_key = shape.query_heads;
  const int first_value = first_key + shape.kv_heads;
  Floats rows(qkv.begin(), qkv.end());
  const auto head = [&](int token, int index) { return &rows[token * shape.qkv_columns() + index * dim]; };

  for (int token = 0; token < tokens; ++token) {
    for (int index = 0; index < first_value; ++index) rotate(head(token, index), &rope[token * dim], dim);
    for (int index = first_key; index < first_value + shape.kv_heads; ++index) {
      const std::span<float> stored(head(token, index), dim);
      const ElementType range = is_coded(options.cache_format) ? ElementType::kFloat32 : cache_type;
      if (!std::ranges::all_of(stored, [&](float x) { return fits(range, x); })) {
        std::ranges::fill(stored, NAN);  // No masked token is touched here, so a value may be NaN too.
      } else if (is_coded(options.cache_format)) {
        round_to_codes(options.cache_format, stored);
      } else {
        for (float& x : stored) x = round_to(cache_type, x);
      }
    }
  }

  Floats out;
  for (int token = options.first_row; token < tokens; ++token) {
    for (int query = 0; query < shape.query_heads; ++query) {
      const int kv = query / shape.group();
      const int first = first_visible_key(token, options.window);
      std::vector<double> scores;
      for (int key = first; key <= token; ++key) {
        double sum = 0;
        for (int i = 0; i < dim; ++i) sum += double{head(token, query)[i]} * head(key, first_key + kv)[i];
        const double slope = options.alibi_slopes.empty() ? 0 : options.alibi_slopes[query];
        scores.push_back(sum / std::sqrt(dim) + slope * (key - token));
      }
      if (!options.sinks.empty()) scores.push_back(options.sinks[query]);
      softmax(scores);
      for (int i = 0; i < dim; ++i) {
        double sum = 0;
        for (int key = first; key <= token; ++key)
          sum += scores[key - first] * head(key, first_value + kv)[i];
        out.push_back(static_cast<float>(sum));
      }
    }
  }
  return out;
}

}  // namespace quire::reference
