#pragma once

#include <deque>
#include <filesystem>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/weights.h"

namespace quire {

// The weights of a checkpoint in any format. A tensor is checked and read when it is asked for.
class TensorTable final : public Weights {
 public:
  // For messages: `listing` is the file to blame for a missing tensor, and `config` the one that sets shapes.
  TensorTable(std::filesystem::path listing, std::string config)
      : listing_(std::move(listing)), config_(std::move(config)) {}

  // Several shards must be matrices of one shape and dtype.
  void add(const std::string& name, std::vector<StoredTensor> shards, Split split = Split::kRows);

  Tensor matrix(const std::string& name, int rows, int columns) override;
  Tensor vector(const std::string& name, int length) override;
  Tensor stack(const std::string& name, int count, int rows, int columns) override;
  bool contains(const std::string& name) const override { return entries_.contains(name); }
  std::optional<ElementType> type_of(const std::string& name) const override;
  bool holds_apart(const std::string& one, const std::string& other) const override;
  std::string where(const std::string& name) const override;
  ElementType main_type() const override;
  std::vector<std::string> unread() const override;
  std::string identity() const override;

  // For the readers of quantized formats, which wrap a table.

  // Null if it is missing. Of a tensor in several shards, the first.
  const StoredTensor* find(const std::string& name) const;
  // Fails unless it has this dtype, shape and size. It then counts as read.
  std::shared_ptr<const std::byte> bytes(const std::string& name, std::string_view dtype, const Sizes& shape,
                                         std::uint64_t size);

 private:
  struct Entry {
    std::vector<StoredTensor> shards;
    Split split;
    Sizes shape;                            // Of the whole.
    std::shared_future<Checksum> checksum;  // Valid once it has been read.
  };

  Tensor load(const std::string& name, const Sizes& shape);
  std::shared_future<Checksum> start_checksum(std::shared_ptr<const std::byte> data, std::size_t size);

  std::filesystem::path listing_;
  std::string config_;
  std::map<std::string, Entry> entries_;
  std::deque<std::shared_future<Checksum>> running_;  // Oldest first.
};

}  // namespace quire
