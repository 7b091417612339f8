#pragma once

#include <cmath>
#include <functional>

#include "checkpoint/weights.h"
#include "kernels/reference/random_quantized.h"

namespace quire {

// The scheme of the encoding with this code and these small factors, in groups as GGUF has them.
inline Scheme gguf_scheme(Code code, Subscale subscale = Subscale::kNone) {
  const auto matches = [&](const Encoding& one) { return one.code == code && one.subscale == subscale; };
  return {*std::ranges::find_if(kEncodings, matches), subscale == Subscale::kNone ? 32 : 256,
          ElementType::kFloat16};
}

// Random weights, as from a checkpoint in which each matrix is plain or has the scheme that its name gives
// it.
class MixedWeights final : public Weights {
 public:
  using SchemeOf = std::function<std::optional<Scheme>(const std::string&)>;

  MixedWeights(ElementType type, SchemeOf schemes)
      : plain_(dummy_weights(type)), schemes_(std::move(schemes)) {}

  Tensor matrix(const std::string& name, int rows, int columns) override {
    const std::optional<Scheme> scheme = scheme_of(name);
    if (!scheme) return plain_->matrix(name, rows, columns);
    const auto seed = static_cast<int>(std::hash<std::string>()(name));
    return tensor_of(reference::random_quantized(*scheme, rows, columns, seed, 3 / std::sqrt(columns)));
  }
  Tensor vector(const std::string& name, int length) override { return plain_->vector(name, length); }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return matrix(name, count * rows, columns);
  }
  bool contains(const std::string& name) const override { return scheme_of(name).has_value(); }
  std::optional<ElementType> type_of(const std::string& name) const override {
    return scheme_of(name) ? std::nullopt : plain_->type_of(name);
  }
  std::optional<Scheme> scheme_of(const std::string& name) const override {
    return schemes_ && name.ends_with(".weight") ? schemes_(name) : std::nullopt;
  }
  bool holds_apart(const std::string&, const std::string&) const override { return false; }
  ElementType main_type() const override { return plain_->main_type(); }
  std::vector<std::string> unread() const override { return {}; }
  std::string identity() const override { return "mixed"; }

 private:
  std::unique_ptr<Weights> plain_;
  SchemeOf schemes_;
};

// Gives a tensor the scheme of the first word that its name has.
inline MixedWeights::SchemeOf by_word(std::vector<std::pair<std::string, Scheme>> words) {
  return [words = std::move(words)](const std::string& name) -> std::optional<Scheme> {
    for (const auto& [word, scheme] : words) {
      if (name.find(word) != std::string::npos) return scheme;
    }
    return std::nullopt;
  };
}

}  // namespace quire
