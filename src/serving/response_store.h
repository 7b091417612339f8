#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace quire::serving {

// A response or one of its items, which a later request may name by its id.
struct Stored {
  std::string json;
  // Only a response's. It has its whole conversation, and so outlives the responses that led to it.
  std::string conversation;
  std::vector<std::string> item_ids;
};

// Keeps what it is given in memory, each tenant's apart. When it is full, the tenant that holds most loses
// what it has used least recently. Any number of threads may share one.
class ResponseStore {
 public:
  explicit ResponseStore(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // One that is larger than the whole store is dropped, and displaces nothing.
  void put(const std::string& tenant, const std::string& id, Stored stored);

  // Null if there is none. It counts as a use.
  std::shared_ptr<const Stored> find(const std::string& tenant, const std::string& id);

  // With its items.
  void erase(const std::string& tenant, const std::string& id);

  std::size_t bytes() const;

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<const Stored> stored;
    std::size_t bytes = 0;
  };

  struct Shelf {
    std::list<Entry> entries;  // The most recently used is last.
    std::unordered_map<std::string, std::list<Entry>::iterator> by_id;
    std::size_t bytes = 0;
  };

  std::shared_ptr<const Stored> remove(Shelf& shelf, const std::string& id);

  const std::size_t capacity_bytes_;
  mutable std::mutex mutex_;              // Guards the rest.
  std::map<std::string, Shelf> shelves_;  // By tenant.
  std::size_t bytes_ = 0;
};

}  // namespace quire::serving
