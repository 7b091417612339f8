#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/product.h"
#include "tests/kernels/cpu/fixture.h"

namespace quire::cpu {

// A packed matrix and its memory. Its parts are stacked, or are gate and up.
class OwnedMatrix {
 public:
  OwnedMatrix(ElementType type, const std::vector<std::vector<float>>& parts, int inputs, bool gated)
      : packed_{.type = type, .inputs = inputs, .gated = gated} {
    std::vector<std::vector<std::byte>> stored;
    std::vector<MatrixPart> sources;
    for (const std::vector<float>& part : parts) {
      std::byte* unaligned = stored.emplace_back(part.size() * bytes_of(type) + 1).data() + 1;
      for (std::size_t i = 0; i < part.size(); ++i) store_element(type, unaligned, i, part[i]);
      sources.push_back({unaligned, static_cast<int>(part.size()) / inputs});
    }
    pack(sources);
  }

  explicit OwnedMatrix(const std::vector<const QuantizedMatrix*>& parts, bool gated = false)
      : packed_{.quantized = QuantizedStrip(parts[0]->scheme(), parts[0]->columns()),
                .inputs = parts[0]->columns(),
                .gated = gated} {
    std::vector<MatrixPart> sources;
    sources.reserve(parts.size());
    for (const QuantizedMatrix* part : parts) sources.push_back({.outputs = part->rows(), .quantized = part});
    pack(sources);
  }

  const PackedMatrix& packed() const { return packed_; }

  void multiply_into(std::span<const float> values, const Rows& out, int first_column, Dots dots = {}) const {
    OwnedRows in(values, packed_.inputs);
    std::vector<std::byte> rounded(rounded_bytes(in.rows().count, packed_.inputs));
    Product product{.in = in.rows(),
                    .matrix = packed_,
                    .out = out,
                    .dots = dots,
                    .rounded = rounded.data(),
                    .first_column = first_column};
    for (int row = 0; product.rounds_inputs() && row < in.rows().count; ++row) round_row(product, row);
    ThreadPool pool(1);
    cpu::multiply({&product, 1}, {}, pool);
  }

  std::vector<float> multiply(std::span<const float> values, Dots dots = {}) const {
    OwnedRows out(static_cast<int>(values.size()) / packed_.inputs, packed_.outputs);
    multiply_into(values, out.rows(), 0, dots);
    return out.values();
  }

 private:
  void pack(std::span<const MatrixPart> sources) {
    for (const MatrixPart& part : sources)
      packed_.outputs = (packed_.gated ? 0 : packed_.outputs) + part.outputs;
    memory_.resize(packed_.bytes());
    packed_.data = memory_.data();
    for (int strip = 0; strip < packed_.strips(); ++strip) pack_strip(packed_, sources, strip);
  }

  PackedMatrix packed_;
  std::vector<std::byte> memory_;
};

}  // namespace quire::cpu
