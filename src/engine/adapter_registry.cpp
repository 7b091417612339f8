#include "engine/adapter_registry.h"

#include <cctype>

#include "base/error.h"
#include "base/machine.h"
#include "base/size_text.h"
#include "checkpoint/stored_tensor.h"
#include "text/utf8.h"

namespace quire {

// The metrics list names with commas between them.
bool is_adapter_name(std::string_view name) {
  if (name.size() > 256) return false;
  for (; !name.empty(); name.remove_prefix(scan_utf8(name).size)) {
    const auto first = static_cast<unsigned char>(name.front());
    if (scan_utf8(name).kind != Utf8Start::kWhole || std::iscntrl(first) != 0 || first == ',') return false;
  }
  return true;
}

void AdapterRegistry::load(const std::string& name, const std::filesystem::path& folder) {
  if (slots_ == 0) fail("the model has no room for adapters: start it with --enable-lora");
  if (!is_adapter_name(name)) fail("an adapter's name {}", kAdapterNameRule);
  const CopyingLoads copying;
  Adapter weights = Adapter::read(folder, targets_);
  if (weights.bytes() > available_memory_bytes()) {
    fail("the adapter takes {}, and would leave less memory than that: unload others",
         size_text(weights.bytes()));
  }
  const std::scoped_lock lock(mutex_);
  if (adapters_.size() == kMaxAdapters && !adapters_.contains(name)) {
    fail("the model has {} adapters, which is the limit: unload some", kMaxAdapters);
  }
  adapters_[name] = std::make_shared<const NamedAdapter>(NamedAdapter{++last_id_, name, std::move(weights)});
}

bool AdapterRegistry::unload(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return adapters_.erase(name) > 0;
}

std::shared_ptr<const NamedAdapter> AdapterRegistry::find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = adapters_.find(name);
  return found == adapters_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<const NamedAdapter>> AdapterRegistry::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const NamedAdapter>> adapters;
  adapters.reserve(adapters_.size());
  for (const auto& [name, adapter] : adapters_) adapters.push_back(adapter);
  return adapters;
}

}  // namespace quire
