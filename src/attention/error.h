// The front reports errors by exceptions, which end at the C API. It has no fmt, so that it builds with
// Highway alone.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "quire/attention.h"

namespace quire::attention {

struct Error : std::runtime_error {
  Error(quire_status code, const std::string& message) : std::runtime_error(message), status(code) {}
  quire_status status;
};

template <typename... Parts>
std::string join(const Parts&... parts) {
  const auto text = []<typename Part>(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part>) {
      return std::to_string(part);
    } else {
      return std::string(part);
    }
  };
  std::string joined;
  ((joined += text(parts)), ...);
  return joined;
}

// The parts make one line, which starts with the name of the argument at fault.
template <typename... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  throw Error(QUIRE_INVALID_ARGUMENT, join(parts...));
}

}  // namespace quire::attention
