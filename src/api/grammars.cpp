#include "api/grammars.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/limits.h"
#include "base/machine.h"

namespace quire::api {

std::shared_ptr<const Grammar> Grammars::compile(const Shape& shape) {
  const auto refusal = [&](std::string_view cause) {
    return InvalidRequest(shape.field,
                          fmt::format("'{}' cannot be made into a grammar: {:.500}", shape.field, cause));
  };
  if (shape.format.size() > kMaxShapeBytes) {
    throw refusal(fmt::format("it has {} bytes, and the limit is {}", shape.format.size(), kMaxShapeBytes));
  }
  std::call_once(started_, [&] {
    std::vector<std::string> tokens(vocab_size_);
    for (Token id = 0; id < vocab_size_; ++id) {
      if (!tokenizer_->is_special(id)) tokens[id] = tokenizer_->bytes_of(id);
    }
    // The engine's threads keep running meanwhile.
    compiler_.emplace(std::move(tokens), std::clamp(usable_cores() / 4, 1, 8));
  });
  try {
    return compiler_->compile(shape.format);
  } catch (const std::runtime_error& error) {
    throw refusal(error.what());
  }
}

}  // namespace quire::api
