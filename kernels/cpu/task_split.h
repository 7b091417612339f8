// How an op's work is cut into tasks for the thread pool. No cut moves a bit of a result.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/rounding.h"

namespace quire::cpu {

// Where part `index` begins when `total` is cut into `parts` nearly equal ones.
constexpr int cut(std::int64_t total, int parts, int index) {
  return static_cast<int>(total * index / parts);
}

// For an op that makes a pass or two over each row. Less than this would take longer to hand to another
// thread than to compute.
constexpr int count_row_tasks(int rows, int columns) {
  constexpr int kLeastFloats = 4096;
  return static_cast<int>(
      std::min<std::int64_t>(rows, std::max<std::int64_t>(1, std::int64_t{rows} * columns / kLeastFloats)));
}

// So many rows of inputs stay in a 512 KiB L2 cache from one task of a GEMM to the next.
inline constexpr int kTaskRows = 96;

// A GEMM's tasks: each is a block of rows times a panel, which is a few strips of the matrix.
class GemmTasks {
 public:
  struct Task {
    int panel;
    int first_row;
    int rows;
  };

  GemmTasks() = default;

  // Takes the number of blocks that lets `threads` finish first. Each further one reads the weights again.
  constexpr GemmTasks(int rows, int panels, int threads)
      : rows_(rows), panels_(panels), blocks_(ceil_div(rows, kTaskRows)) {
    constexpr int kReadingRows = 2;  // What fetching a panel from the shared cache costs, in rows.
    constexpr int kEnoughRounds = 8;
    const auto time = [&](int blocks) {
      return ceil_div(blocks * panels, threads) * (ceil_div(rows, blocks) + kReadingRows);
    };
    for (int blocks = blocks_;
         0 < blocks && blocks < rows / 2 && blocks * panels < kEnoughRounds * threads;) {
      if (time(++blocks) < time(blocks_)) blocks_ = blocks;
    }
  }

  constexpr int count() const { return blocks_ * panels_; }

  // Many rows stay in a thread's cache while the panels pass. With few, the weights are what counts: a
  // thread then has the same panels as in a step of one row, which are those on its NUMA node.
  constexpr Task operator[](int task) const {
    if (blocks_ == 1) return {task, 0, rows_};
    const bool by_panel = rows_ <= kTaskRows;
    const int block = by_panel ? task % blocks_ : task / panels_;
    const int first_row = cut(rows_, blocks_, block);
    return {by_panel ? task / blocks_ : task % panels_, first_row,
            cut(rows_, blocks_, block + 1) - first_row};
  }

 private:
  int rows_ = 0;
  int panels_ = 0;
  int blocks_ = 0;
};

}  // namespace quire::cpu
