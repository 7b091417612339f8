// A model's adapters by name, in host memory.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "model/adapter.h"
#include "model/build.h"
#include "scheduler/sequence.h"

namespace quire {

// A request holds its adapter, so it is not affected if that is unloaded or replaced.
struct NamedAdapter {
  AdapterId id;
  std::string name;
  Adapter weights;
};

inline constexpr const char* kAdapterNameRule =
    "must be UTF-8 of up to 256 bytes, with no comma or control character";
bool is_adapter_name(std::string_view name);

// Any number of threads may share one.
class AdapterRegistry {
 public:
  static constexpr std::size_t kMaxAdapters = 4096;

  AdapterRegistry(int slots, AdapterTargets targets) : slots_(slots), targets_(std::move(targets)) {}

  int slots() const { return slots_; }  // On the device. 0 if the model takes no adapters.

  // Replaces any of that name, or fails and changes nothing.
  void load(const std::string& name, const std::filesystem::path& folder);
  bool unload(const std::string& name);

  std::shared_ptr<const NamedAdapter> find(const std::string& name) const;  // Or null.
  std::vector<std::shared_ptr<const NamedAdapter>> all() const;

 private:
  const int slots_;
  const AdapterTargets targets_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::map<std::string, std::shared_ptr<const NamedAdapter>> adapters_;
  AdapterId last_id_ = kBaseModel;
};

}  // namespace quire
