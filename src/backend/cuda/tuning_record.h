// What the tuners have found, kept for the next start.
//
// The file has a line "key = value" for each finding, and ends with the SHA-256 of those lines. It only saves
// time: one that is missing or damaged counts as empty, and one that cannot be written draws a warning.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "backend/cuda/device.h"

namespace quire::cuda {

// In the user's cache folder, with a name that follows from the GPU, the driver, cuBLASLt and this build.
std::filesystem::path tuning_record_path(const DeviceInfo& device);

class TuningRecord {
 public:
  explicit TuningRecord(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  // A key holds no '=', and neither it nor its value a newline.
  std::optional<std::string> find(const std::string& key) const;
  void set(const std::string& key, const std::string& value) { new_[key] = value; }

  // Adds what was set to what the file holds by now, since other engines may share it.
  void save() const;

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string> stored_;
  std::map<std::string, std::string> new_;
};

}  // namespace quire::cuda
