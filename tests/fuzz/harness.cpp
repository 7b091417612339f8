#include "tests/fuzz/harness.h"

#include <cstdlib>
#include <typeinfo>

#include "base/descriptor.h"
#include "tests/support/temp_folder.h"
#include "text/utf8.h"

namespace quire::fuzz {
namespace {

std::map<std::string_view, Target>& targets() {
  static std::map<std::string_view, Target> all;
  return all;
}

}  // namespace

Target::Target(std::string_view name, bool (*run_input)(std::string_view), Syntax input_syntax)
    : run(run_input), syntax(input_syntax) {
  targets().emplace(name, *this);
}

const std::map<std::string_view, Target>& Target::named() { return targets(); }

void check(bool holds, std::string_view property) {
  if (holds) return;
  fmt::print(stderr, "It does not hold that {}\n", property);
  std::abort();
}

bool is_utf8(std::string_view bytes) {
  for (; !bytes.empty(); bytes.remove_prefix(scan_utf8(bytes).size)) {
    if (scan_utf8(bytes).kind != Utf8Start::kWhole) return false;
  }
  return true;
}

bool reads(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const std::runtime_error& error) {
    if (typeid(error) != typeid(std::runtime_error)) throw;
    const std::string_view message = error.what();
    check(message.find('\n') == std::string_view::npos, fmt::format("this is one line: {}", message));
    return false;
  }
}

const std::filesystem::path& folder() {
  static const TempFolder kFolder;
  return kFolder.path();
}

void put_files(const std::map<std::string, std::string_view>& files) {
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder())) remove(path);
  for (const auto& [name, bytes] : files) Descriptor(folder() / name, O_WRONLY | O_CREAT).write_all(bytes);
}

std::map<std::string, std::string_view> sections_of(std::string_view input,
                                                    std::initializer_list<const char*> names) {
  std::map<std::string, std::string_view> sections;
  for (const char* name : names) {
    const std::string heading = fmt::format("==> {}\n", name);
    const std::size_t start = input.find(heading);
    if (start == std::string_view::npos) continue;
    const std::string_view rest = input.substr(start + heading.size());
    sections[name] = rest.substr(0, rest.find("\n==> "));
  }
  return sections;
}

}  // namespace quire::fuzz
