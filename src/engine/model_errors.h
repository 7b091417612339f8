#pragma once

#include <string_view>

#include "base/error.h"

namespace quire {

// Does `work`, whose failure then starts with the name of the model that it is about. A model that is alone
// in its process needs none, and has an empty one.
template <typename Work>
auto about_model(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    if (name.empty() || std::string_view(error.what()).starts_with(fmt::format("{}: ", name))) throw;
    fail("{}: {}", name, error.what());
  }
}

}  // namespace quire
