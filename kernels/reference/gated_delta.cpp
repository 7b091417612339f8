#include "kernels/reference/gated_delta.h"

#include <cmath>
#include <numeric>

namespace quire::reference {
namespace {

using Doubles = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double dot_of(const Doubles& a, const Doubles& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Doubles with_unit_length(Doubles head) {
  const double length = std::sqrt(dot_of(head, head) + 1e-6);
  for (double& x : head) x /= length;
  return head;
}

}  // namespace

Floats gated_delta(const GatedDeltaShape& shape, const GatedDeltaWeights& weights,
                   std::span<const float> qkvz, std::span<const float> ba) {
  const auto convolved = [&](int token, int first_column, int count) {
    Doubles values;
    for (int column = first_column; column < first_column + count; ++column) {
      double sum = 0;
      for (int tap = 0; tap < shape.conv_taps; ++tap) {
        const int seen = token - (shape.conv_taps - 1 - tap);
        if (seen < 0) continue;
        sum += double{weights.conv[tap * shape.conv_columns() + column]} *
               qkvz[seen * shape.qkvz_columns() + column];
      }
      values.push_back(sum * logistic(sum));
    }
    return values;
  };

  Floats out;
  std::vector<Doubles> state_columns(shape.out_columns(), Doubles(shape.key_dim));
  for (int token = 0; token < std::ssize(qkvz) / shape.qkvz_columns(); ++token) {
    for (int head = 0; head < shape.value_heads; ++head) {
      const int key_column = head / shape.group() * shape.key_dim;
      const int value_column = head * shape.value_dim;
      const Doubles q = with_unit_length(convolved(token, key_column, shape.key_dim));
      const Doubles k = with_unit_length(convolved(token, shape.key_columns() + key_column, shape.key_dim));
      const Doubles v = convolved(token, 2 * shape.key_columns() + value_column, shape.value_dim);
      const double b = ba[2 * token * shape.value_heads + head];
      const double a = ba[(2 * token + 1) * shape.value_heads + head];
      const double softplus = std::log1p(std::exp(a + weights.dt_bias[head]));
      const double decay = std::exp(-std::exp(double{weights.a_log[head]}) * softplus);

      Floats read;
      for (int j = 0; j < shape.value_dim; ++j) {
        Doubles& column = state_columns[value_column + j];
        for (double& x : column) x *= decay;
        const double delta = logistic(b) * (v[j] - dot_of(column, k));
        for (int i = 0; i < shape.key_dim; ++i) column[i] += k[i] * delta;
        read.push_back(static_cast<float>(dot_of(column, q) / std::sqrt(shape.key_dim)));
      }
      const auto z =
          qkvz.subspan(token * shape.qkvz_columns() + shape.conv_columns() + value_column, shape.value_dim);
      for (const float x : activate(z, rms_norm(read, weights.norm, weights.epsilon))) out.push_back(x);
    }
  }
  return out;
}

}  // namespace quire::reference
