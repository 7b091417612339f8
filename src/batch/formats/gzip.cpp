#include "batch/formats/gzip.h"

#include <zlib.h>

#include <utility>

#include "base/error.h"

namespace quire::batch {

GzipDecoder::GzipDecoder(std::string name) : name_(std::move(name)), stream_(std::make_unique<z_stream>()) {
  constexpr int kGzipHeader = 16;
  if (inflateInit2(stream_.get(), MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
}

GzipDecoder::~GzipDecoder() { inflateEnd(stream_.get()); }

void GzipDecoder::give(std::string compressed) {
  if (compressed.empty() && stream_->total_in > 0) fail("{}: the gzip data is cut short", name_);
  compressed_ = std::move(compressed);
  stream_->next_in = reinterpret_cast<Bytef*>(compressed_.data());
  stream_->avail_in = compressed_.size();
}

std::string GzipDecoder::take() {
  std::string bytes(1 << 16, '\0');
  stream_->next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream_->avail_out = bytes.size();
  do {
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    if (status == Z_STREAM_END) {
      inflateReset(stream_.get());  // It zeroes total_in.
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      fail("{}: the gzip data is damaged: {}", name_, stream_->msg ? stream_->msg : zError(status));
    }
  } while (stream_->avail_in > 0 && stream_->avail_out == bytes.size());
  bytes.resize(bytes.size() - stream_->avail_out);
  return bytes;
}

}  // namespace quire::batch
