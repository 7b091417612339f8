// What the fuzz targets share. A target returns if its input is read or soundly refused. Anything else, such
// as an exception that escapes, is a finding.
#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

namespace quire::fuzz {

// Which mutations, besides those of bytes, suit the input.
enum class Syntax { kOther, kJson, kJinja };

struct Target {
  // Makes it known to named(). `run` returns whether the input was read to its end.
  Target(std::string_view name, bool (*run)(std::string_view input), Syntax syntax = Syntax::kOther);

  static const std::map<std::string_view, Target>& named();

  bool (*run)(std::string_view input);
  Syntax syntax;
};

void check(bool holds, std::string_view property);

bool is_utf8(std::string_view bytes);

// Whether `read` gets through. If not, it must fail() with one line.
bool reads(const std::function<void()>& read);

// A folder that lasts as long as the process.
const std::filesystem::path& folder();

// Leaves these files in folder(), and no others.
void put_files(const std::map<std::string, std::string_view>& files);

// In an input, each section starts with the line "==> NAME". Those with other names are dropped.
std::map<std::string, std::string_view> sections_of(std::string_view input,
                                                    std::initializer_list<const char*> names);

}  // namespace quire::fuzz
