#include "checkpoint/zip_archive.h"

#include <zip.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace quire {

ZipArchive::ZipArchive(const std::filesystem::path& path)
    : file_bytes_(file_size(path)), stream_(std::fopen(path.c_str(), "rbe")), archive_(nullptr, zip_discard) {
  if (!stream_) fail("{}", std::strerror(errno));
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = zip_source_filep_create(stream_, 0, -1, &error);
  if (source) archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (archive_) return;

  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (source) {
    zip_source_free(source);
  } else {
    std::fclose(stream_);
  }
  fail("the file is cut short or damaged ({})", cause);
}

std::string ZipArchive::first_name() const {
  const char* name = zip_get_name(archive_.get(), 0, 0);
  return name ? name : "";
}

std::optional<ZipArchive::Member> ZipArchive::find(const std::string& name) {
  zip_stat_t status;
  if (zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) return std::nullopt;
  if (status.comp_method != ZIP_CM_STORE || status.encryption_method != ZIP_EM_NONE) {
    fail("its member {:.200?} is compressed or encrypted, which torch.save never does", name);
  }
  if (status.size == 0) return Member{};

  // libzip has no call for where a member starts, but reading one byte leaves the stream just after that.
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive_.get(), status.index, ZIP_FL_COMPRESSED), zip_fclose);
  char byte = 0;
  const bool started = member && zip_fread(member.get(), &byte, 1) == 1;
  const std::uint64_t offset = ftello(stream_) - 1;
  if (!started || status.size != status.comp_size || offset > file_bytes_ ||
      status.size > file_bytes_ - offset) {
    fail("its member {:.200?} is cut short or damaged", name);
  }
  return Member{.offset = offset, .bytes = status.size};
}

}  // namespace quire
