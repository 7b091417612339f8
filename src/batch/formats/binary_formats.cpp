#include "batch/formats/binary_formats.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quire::batch {
namespace {

using namespace std::string_view_literals;

struct BinaryFormat {
  std::string_view magic;
  const char* name;
  bool may_start_text = false;  // Such as "PAR1 is a receptor".
};

constexpr std::array<BinaryFormat, 19> kBinaryFormats = {{
    {"PAR1", "a Parquet file", true},
    {"ARROW1", "an Arrow (Feather) file", true},
    {"\xFF\xFF\xFF\xFF", "an Arrow stream"},
    {"ORC", "an ORC file", true},
    {"Obj\x01", "an Avro file"},
    {"PK\x03\x04", "a zip archive or an Excel workbook (xlsx)"},
    {"\xD0\xCF\x11\xE0", "an Excel workbook (xls)"},
    {"SQLite format 3\0"sv, "an SQLite database"},
    {"\x89HDF", "an HDF5 file"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x80\x04\x95", "a pickle"},
    {"\x80\x05\x95", "a pickle"},
    {"%PDF-", "a PDF file"},
    {"\x28\xB5\x2F\xFD", "compressed with zstd"},
    {"BZh", "compressed with bzip2", true},
    {"\xFD\x37zXZ", "compressed with xz"},
    {"\x04\x22\x4D\x18", "compressed with LZ4"},
    {"7z\xBC\xAF", "a 7z archive"},
    {"\x1F\x8B", "compressed with gzip twice"},
}};

// White space and a terminal's escape are text.
bool is_control(unsigned char byte) { return byte < ' ' && (byte < '\t' || byte > '\r') && byte != '\x1B'; }

}  // namespace

void require_text(std::string_view head, const std::string& file_name) {
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) {
    fail("{}: the text is UTF-16; save it as UTF-8, which Excel calls \"CSV UTF-8\"", file_name);
  }
  const auto refuse = [&](const char* what) {
    fail("{}: it is {}, but the input must be JSONL, CSV, TSV or text in UTF-8, plain or gzipped", file_name,
         what);
  };
  head = head.substr(0, kBytesToTellText);
  const std::size_t controls = std::ranges::count_if(head, is_control);
  for (const BinaryFormat& format : kBinaryFormats) {
    if (head.starts_with(format.magic) && (controls > 0 || !format.may_start_text)) refuse(format.name);
  }
  // Text may have a stray zero. A tenth of random bytes are controls.
  if (std::ranges::count(head, '\0') > 2 || controls > kBytesToTellText / 32) refuse("binary, or UTF-16");
}

}  // namespace quire::batch
