#pragma once

#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace quire::batch {

inline constexpr std::string_view kGzipMagic = "\x1F\x8B";

// Decompresses gzip files, one or several joined, as their bytes arrive. zlib's gzread would wait for a pipe.
class GzipDecoder {
 public:
  // The name is for messages.
  explicit GzipDecoder(std::string name);
  GzipDecoder(const GzipDecoder&) = delete;
  GzipDecoder& operator=(const GzipDecoder&) = delete;
  ~GzipDecoder();

  // Only after take() has come back empty. No bytes mean the end, which fails in the middle of a file.
  void give(std::string compressed);

  // The next bytes, at most 64 KiB. None if it needs more.
  std::string take();

 private:
  std::string name_;
  std::unique_ptr<z_stream_s> stream_;
  std::string compressed_;
};

}  // namespace quire::batch
