#include "checkpoint/tensor_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/sha256.h"

namespace quire {
namespace {

// Large tensors' checksums run on threads of their own while the backend repacks them, so loading does not
// wait. Each keeps its tensor in memory until it is done.
constexpr std::size_t kMaxRunningChecksums = 4;
constexpr std::size_t kLeastBytesForThread = std::size_t{8} << 20;  // Half a millisecond's work.

std::optional<ElementType> element_type_of(const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return ElementType::kFloat32;
  if (tensor.dtype == "BF16") return ElementType::kBFloat16;
  if (tensor.dtype == "F16") return ElementType::kFloat16;
  return std::nullopt;
}

}  // namespace

void TensorTable::add(const std::string& name, std::vector<StoredTensor> shards, Split split) {
  const StoredTensor& first = shards.front();
  if (const auto other = entries_.find(name); other != entries_.end()) {
    fail("{}: tensor {:?} is also in {}", first.file->path().string(), name,
         other->second.shards.front().file->path().filename().string());
  }
  Sizes shape = first.shape;
  if (shards.size() > 1) {
    for (const StoredTensor& shard : shards) {
      if (shard.shape.size() == 2 && shard.shape == first.shape && shard.dtype == first.dtype) continue;
      fail("{}: its part of {:?} is {} {}, but must be a matrix, and like the {} {} in {}",
           shard.file->path().string(), name, shard.dtype, shard.shape, first.dtype, first.shape,
           first.file->path().filename().string());
    }
    shape[split == Split::kRows ? 0 : 1] *= shards.size();
  }
  entries_.emplace(name, Entry{.shards = std::move(shards), .split = split, .shape = std::move(shape)});
}

Tensor TensorTable::matrix(const std::string& name, int rows, int columns) {
  return load(name, Sizes{static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns)});
}

Tensor TensorTable::vector(const std::string& name, int length) {
  return load(name, Sizes{static_cast<std::uint64_t>(length)});
}

Tensor TensorTable::stack(const std::string& name, int count, int rows, int columns) {
  return load(name, Sizes{static_cast<std::uint64_t>(count), static_cast<std::uint64_t>(rows),
                          static_cast<std::uint64_t>(columns)});
}

std::optional<ElementType> TensorTable::type_of(const std::string& name) const {
  return contains(name) ? element_type_of(entries_.at(name).shards.front()) : std::nullopt;
}

bool TensorTable::holds_apart(const std::string& one, const std::string& other) const {
  return contains(one) && contains(other) && entries_.at(one).shards != entries_.at(other).shards;
}

ElementType TensorTable::main_type() const {
  std::map<ElementType, std::uint64_t> totals;
  for (const auto& [name, entry] : entries_) {
    for (const StoredTensor& shard : entry.shards) {
      if (const auto type = element_type_of(shard)) totals[*type] += shard.bytes;
    }
  }
  if (totals.empty()) fail("{}: no tensor is in F32, F16 or BF16", listing_.string());
  return std::ranges::max_element(totals, {}, [](const auto& total) { return total.second; })->first;
}

std::vector<std::string> TensorTable::unread() const {
  std::map<std::pair<const Descriptor*, std::uint64_t>, const Entry*> read;
  const auto place = [](const Entry& entry) {
    return std::pair(entry.shards[0].file.get(), entry.shards[0].offset);
  };
  for (const auto& [name, entry] : entries_) {
    if (entry.checksum.valid()) read[place(entry)] = &entry;
  }
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    const auto same_offset = read.find(place(entry));
    const bool is_alias = same_offset != read.end() && same_offset->second->shards == entry.shards;
    if (!entry.checksum.valid() && !is_alias) names.push_back(name);
  }
  return names;
}

std::string TensorTable::identity() const {
  Sha256 hash;
  for (const auto& [name, entry] : entries_) {
    if (!entry.checksum.valid()) continue;
    hash.add(fmt::format("{:?} {} {} {}", name, entry.shards.front().dtype, entry.shape,
                         to_hex(entry.checksum.get())));
  }
  return to_hex(hash.finish());
}

const StoredTensor* TensorTable::find(const std::string& name) const {
  return contains(name) ? &entries_.at(name).shards.front() : nullptr;
}

std::string TensorTable::where(const std::string& name) const {
  return fmt::format("{}: tensor {}", (contains(name) ? find(name)->file->path() : listing_).string(), name);
}

std::shared_ptr<const std::byte> TensorTable::bytes(const std::string& name, std::string_view dtype,
                                                    const Sizes& shape, std::uint64_t size) {
  if (!contains(name)) fail("{} is missing", where(name));
  Entry& entry = entries_.at(name);
  const StoredTensor& first = entry.shards.front();
  if (first.dtype != dtype) fail("{} is in {:?}, but must be in {}", where(name), first.dtype, dtype);
  if (entry.shape != shape) {
    fail("{} has shape {}, but {} implies {}", where(name), entry.shape, config_, shape);
  }
  const std::uint64_t shard_size = size / entry.shards.size();
  for (const StoredTensor& shard : entry.shards) {
    if (shard.strides.empty() && shard.bytes != shard_size) {
      fail("{} has {} bytes, but its shape needs {}", where(name), shard.bytes, shard_size);
    }
  }
  const std::uint64_t elements = std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies());
  auto data = load_bytes(entry.shards, entry.split, size / std::max<std::uint64_t>(elements, 1));
  if (!entry.checksum.valid()) entry.checksum = start_checksum(data, size);
  return data;
}

Tensor TensorTable::load(const std::string& name, const Sizes& shape) {
  if (!contains(name)) fail("{} is missing", where(name));
  const std::string& dtype = find(name)->dtype;
  const auto type = type_of(name);
  if (!type) fail("{} is in {:?}, but only F32, F16 and BF16 are supported", where(name), dtype);
  const auto rows = static_cast<int>(rows_of(shape));
  return {.type = *type,
          .rows = rows,
          .columns = static_cast<int>(shape.back()),
          .data = bytes(name, dtype, shape, shape.back() * rows * bytes_of(*type))};
}

std::shared_future<Checksum> TensorTable::start_checksum(std::shared_ptr<const std::byte> data,
                                                         std::size_t size) {
  // The future keeps the task, which must therefore let go of the data.
  auto task = [data = std::move(data), size]() mutable {
    return checksum_of({std::exchange(data, {}).get(), size});
  };
  if (size < kLeastBytesForThread) {
    std::promise<Checksum> ready;
    ready.set_value(task());
    return ready.get_future();
  }
  if (running_.size() == kMaxRunningChecksums) {
    running_.front().wait();
    running_.pop_front();
  }
  return running_.emplace_back(std::async(std::launch::async, std::move(task)));
}

}  // namespace quire
