#pragma once

#include <cstdint>

namespace quire::cli {

// One of `count` parts of a batch job. Rows are dealt out in turn, which needs no total and so suits a pipe.
struct Shard {
  int index = 0;
  int count = 1;

  bool holds(std::int64_t row_number) const { return (row_number - 1) % count == index; }
  std::int64_t share_of(std::int64_t rows) const { return (rows + count - 1 - index) / count; }

  // Counts its own rows from 0.
  std::int64_t place_of(std::int64_t row_number) const { return (row_number - 1) / count; }
};

}  // namespace quire::cli
