#include "checkpoint/stored_tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <numeric>
#include <utility>

#include "base/machine.h"

namespace quire {
namespace {

// One core copies far more slowly than a disk or the page cache delivers.
std::shared_ptr<const std::byte> copy_bytes(const StoredTensor& tensor) {
  constexpr std::uint64_t kLeastShareBytes = 4 << 20;
  static const int kCores = std::min(usable_cores(), 16);
  const std::shared_ptr<std::byte> memory = allocate_tensor(tensor.bytes);
  const std::uint64_t share = std::max(kLeastShareBytes, tensor.bytes / kCores + 1);
  const auto copy_share = [&](std::uint64_t next) {
    for (const std::uint64_t end = std::min(next + share, tensor.bytes); next < end;) {
      const ssize_t count =
          pread(tensor.file->number(), memory.get() + next, end - next, tensor.offset + next);
      tensor.file->check(count >= 0);
      if (count == 0) fail("{} was cut short while it was read", tensor.file->path().string());
      next += count;
    }
  };
  std::vector<std::future<void>> others;
  for (std::uint64_t first = share; first < tensor.bytes; first += share) {
    others.push_back(std::async(std::launch::async, copy_share, first));
  }
  copy_share(0);
  for (std::future<void>& other : others) other.get();
  return memory;
}

std::shared_ptr<const std::byte> stored_bytes(const StoredTensor& tensor) {
  if (CopyingLoads::are_on()) return copy_bytes(tensor);
  const std::uint64_t lead = tensor.offset % sysconf(_SC_PAGESIZE);
  const std::uint64_t length = lead + tensor.bytes;
  void* const start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE | MAP_POPULATE, tensor.file->number(),
                           tensor.offset - lead);
  tensor.file->check(start != MAP_FAILED);
  return {static_cast<const std::byte*>(start) + lead, [=](const std::byte*) { munmap(start, length); }};
}

// In elements.
std::uint64_t start_of_row(const StoredTensor& tensor, std::uint64_t row) {
  if (tensor.strides.empty()) return row * tensor.shape.back();
  std::uint64_t start = 0;
  for (std::size_t dimension = tensor.shape.size() - 1; dimension-- > 0; row /= tensor.shape[dimension]) {
    start += row % tensor.shape[dimension] * tensor.strides[dimension];
  }
  return start;
}

void copy_rows(const StoredTensor& shard, std::size_t element_bytes, std::byte* out,
               std::size_t out_row_bytes) {
  const std::uint64_t columns = shard.shape.back();
  const std::size_t column_step = (shard.strides.empty() ? 1 : shard.strides.back()) * element_bytes;
  const std::size_t run_columns = column_step == element_bytes ? columns : 1;
  const std::shared_ptr<const std::byte> in = stored_bytes(shard);
  for (std::uint64_t row = 0; row < rows_of(shard.shape); ++row) {
    const std::byte* const start = in.get() + start_of_row(shard, row) * element_bytes;
    for (std::uint64_t column = 0; column < columns; column += run_columns) {
      std::memcpy(out + row * out_row_bytes + column * element_bytes, start + column * column_step,
                  run_columns * element_bytes);
    }
  }
}

// In tiles, so that both matrices are used a cache line at a time.
template <std::size_t kElementBytes>
void transpose_into(const Tensor& from, std::byte* to) {
  constexpr int kTile = 32;
  for (int first = 0; first < from.rows; first += kTile) {
    const int end = std::min(first + kTile, from.rows);
    for (std::size_t column = 0; std::cmp_less(column, from.columns); ++column) {
      for (int row = first; row < end; ++row) {
        std::memcpy(to + (column * from.rows + row) * kElementBytes, from.row(row) + column * kElementBytes,
                    kElementBytes);
      }
    }
  }
}

}  // namespace

std::uint64_t rows_of(const Sizes& shape) {
  return std::reduce(shape.begin(), shape.end() - 1, std::uint64_t{1}, std::multiplies());
}

Sizes squeezed(Sizes shape) {
  std::erase(shape, 1);
  return shape;
}

std::shared_ptr<const Descriptor> open_weight_file(const std::filesystem::path& path) {
  auto file = std::make_shared<const Descriptor>(path, O_RDONLY);
  if (read_at(*file, 0, 64).starts_with("version https://git-lfs")) {
    fail("{}: this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path.string());
  }
  return file;
}

std::string read_at(const Descriptor& file, std::uint64_t offset, std::uint64_t bytes) {
  std::string text(bytes, '\0');
  const ssize_t count = pread(file.number(), text.data(), bytes, offset);
  file.check(count >= 0);
  text.resize(count);
  return text;
}

std::shared_ptr<const std::byte> load_bytes(std::span<const StoredTensor> shards, Split split,
                                            std::size_t element_bytes) {
  const StoredTensor& first = shards.front();
  if (shards.size() == 1 && first.strides.empty()) return stored_bytes(first);

  const std::size_t shard_row_bytes = first.shape.back() * element_bytes;
  const std::size_t shard_bytes = rows_of(first.shape) * shard_row_bytes;
  const bool by_rows = split == Split::kRows;
  std::shared_ptr<std::byte> whole = allocate_tensor(shards.size() * shard_bytes);
  for (std::size_t i = 0; i < shards.size(); ++i) {
    copy_rows(shards[i], element_bytes, whole.get() + i * (by_rows ? shard_bytes : shard_row_bytes),
              (by_rows ? 1 : shards.size()) * shard_row_bytes);
  }
  return whole;
}

// In huge pages, since faulting small ones in would take longer than filling them.
std::shared_ptr<std::byte> allocate_tensor(std::size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [=](std::byte*) { munmap(start, bytes); }};
}

Tensor transposed(const Tensor& matrix) {
  const std::shared_ptr<std::byte> memory = allocate_tensor(matrix.rows * matrix.row_bytes());
  (bytes_of(matrix.type) == 2 ? transpose_into<2> : transpose_into<4>)(matrix, memory.get());
  return {matrix.type, matrix.columns, matrix.rows, memory};
}

}  // namespace quire
