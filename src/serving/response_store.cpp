#include "serving/response_store.h"

#include <algorithm>
#include <utility>

namespace quire::serving {
namespace {

std::size_t entry_bytes(const Stored& stored) {
  constexpr std::size_t kIdBytes = 96;
  constexpr std::size_t kNodeBytes = 512;  // In the list and the index, with the id twice.
  return kNodeBytes + stored.json.capacity() + stored.conversation.capacity() +
         kIdBytes * stored.item_ids.size();
}

}  // namespace

void ResponseStore::put(const std::string& tenant, const std::string& id, Stored stored) {
  stored.json.shrink_to_fit();
  stored.conversation.shrink_to_fit();
  const std::size_t bytes = entry_bytes(stored);
  if (bytes > capacity_bytes_) return;

  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  remove(shelf, id);
  shelf.entries.push_back({id, std::make_shared<const Stored>(std::move(stored)), bytes});
  shelf.by_id.emplace(id, std::prev(shelf.entries.end()));
  shelf.bytes += bytes;
  bytes_ += bytes;
  while (bytes_ > capacity_bytes_) {
    Shelf& fullest =
        std::ranges::max_element(shelves_, {}, [](const auto& each) { return each.second.bytes; })->second;
    remove(fullest, fullest.entries.front().id);
  }
}

std::shared_ptr<const Stored> ResponseStore::find(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  shelf.entries.splice(shelf.entries.end(), shelf.entries, found->second);
  return found->second->stored;
}

void ResponseStore::erase(const std::string& tenant, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const std::shared_ptr<const Stored> removed = remove(shelf, id);
  if (!removed) return;
  for (const std::string& item_id : removed->item_ids) remove(shelf, item_id);
}

std::size_t ResponseStore::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

// `id` may be the entry's own.
std::shared_ptr<const Stored> ResponseStore::remove(Shelf& shelf, const std::string& id) {
  const auto node = shelf.by_id.extract(id);
  if (!node) return nullptr;
  const Entry entry = std::move(*node.mapped());
  shelf.entries.erase(node.mapped());
  shelf.bytes -= entry.bytes;
  bytes_ -= entry.bytes;
  return entry.stored;
}

}  // namespace quire::serving
