#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace quire {

// Such as "12.5 MiB" or "1.50 GiB".
inline std::string size_text(std::int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes < 1024 ? fmt::format("{:.1f} MiB", mebibytes)
                          : fmt::format("{:.2f} GiB", mebibytes / 1024);
}

}  // namespace quire
