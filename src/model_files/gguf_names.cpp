#include "model_files/gguf_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <map>
#include <set>

#include "base/error.h"

namespace quire {
namespace {

constexpr std::string_view kExtension = ".GGUF";
constexpr std::string_view kPartPattern = "-#####-OF-#####";
constexpr int kMaxParts = 256;  // Each is held open.

std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return upper;
}

// In the pattern, '#' is any digit.
bool starts_like(std::string_view text, std::string_view pattern) {
  const auto fits = [](char wanted, unsigned char given) {
    return wanted == '#' ? std::isdigit(given) != 0 : wanted == std::toupper(given);
  };
  return std::ranges::mismatch(pattern, text, fits).in1 == pattern.end();
}

std::string_view without_folder(std::string_view name) { return name.substr(name.rfind('/') + 1); }

struct GgufName {
  explicit GgufName(std::string_view name) : stem(name) {
    if (!has_gguf_extension(name)) return;
    stem.remove_suffix(kExtension.size());
    if (stem.size() < kPartPattern.size()) return;
    const std::string_view end = stem.substr(stem.size() - kPartPattern.size());
    if (!starts_like(end, kPartPattern)) return;
    parts = std::stoi(std::string(end.substr(end.rfind('-') + 1)));
    if (parts > 0) stem.remove_suffix(end.size());
  }

  std::string_view stem;
  int parts = 0;  // 0 if the name has no numbers.
};

std::string name_of_part(const std::string& name, int number) {
  const GgufName parsed(name);
  if (parsed.parts == 0) return name;
  const std::string digits = fmt::format("{:05}", number);
  return std::string(name).replace(parsed.stem.size() + 1, digits.size(), digits);
}

// The last word that names a type, with Unsloth's prefix if it has that. Empty if there is none.
std::string tag_of(std::string_view name) {
  constexpr std::array kTypes{"Q#", "IQ#", "TQ#", "F##", "BF##", "FP#", "MXFP#", "NVFP#"};
  const std::string stem = upper_case(GgufName(name).stem);
  std::string tag;
  for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
    end = stem.find_first_of("-./", start);
    const std::string word = stem.substr(start, end - start);
    if (std::ranges::none_of(kTypes, [&](const char* type) { return starts_like(word, type); })) continue;
    tag = std::string_view(stem).substr(0, start).ends_with("UD-") ? "UD-" + word : word;
  }
  return tag;
}

// By its folder or its prefix. With such a word at the end, it is a whole model that includes the head.
bool is_draft_head(const std::string& name) {
  constexpr std::array kKinds{"MTP", "DFLASH", "DSPARK", "EAGLE3"};
  const std::string path = "/" + upper_case(name);
  return std::ranges::any_of(kKinds, [&](const std::string& kind) {
    return path.find("/" + kind + "/") != std::string::npos || without_folder(path).starts_with(kind + "-");
  });
}

bool is_model(const std::string& name) {
  const std::string file = upper_case(without_folder(name));
  const auto has = [&](const char* word) { return file.find(word) != std::string::npos; };
  return has_gguf_extension(file) && !file.starts_with('.') && !has("MMPROJ") &&
         !(has("IMATRIX") && tag_of(file).empty()) && !is_draft_head(name);
}

bool has_words(const std::string& name, std::string_view words) {
  const std::string text = fmt::format("/{}.", upper_case(GgufName(name).stem));
  const std::string wanted = upper_case(words);
  for (std::size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1)) {
    const char after = text[at + wanted.size()];
    if (std::string_view("-./_").find(text[at - 1]) != std::string::npos && (after == '-' || after == '.')) {
      return true;
    }
  }
  return false;
}

// What would select each: its tag, or else its name.
std::string offer(const std::vector<std::string>& models) {
  std::map<std::string, int> uses;
  for (const std::string& model : models) ++uses[tag_of(model)];
  std::set<std::string> tags;
  for (const std::string& model : models) {
    const std::string tag = tag_of(model);
    tags.insert(!tag.empty() && uses[tag] == 1 ? tag : model);
  }
  return fmt::format("{:.2000}", fmt::to_string(fmt::join(tags, ", ")));
}

}  // namespace

bool has_gguf_extension(std::string_view name) { return upper_case(name).ends_with(kExtension); }

std::vector<std::string> gguf_parts(const std::string& name) {
  const int parts = std::max(GgufName(name).parts, 1);
  if (parts > kMaxParts) fail("{}: the model has {} parts, and the limit is {}", name, parts, kMaxParts);
  std::vector<std::string> names;
  for (int number = 1; number <= parts; ++number) names.push_back(name_of_part(name, number));
  return names;
}

std::vector<std::string> gguf_models(const std::vector<std::string>& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    if (is_model(file)) models.insert(name_of_part(file, 1));
  }
  return {models.begin(), models.end()};
}

std::vector<std::string> models_named(const std::vector<std::string>& models, std::string_view tag) {
  const std::string wanted = upper_case(name_of_part(std::string(tag), 1));
  std::vector<std::string> named;
  for (const std::string& model : models) {
    if (wanted == upper_case(model)) return {model};
    if (wanted.empty()) continue;
    if (wanted == tag_of(model) || wanted == upper_case(without_folder(model))) named.push_back(model);
  }
  return named;
}

std::vector<std::string> models_matching(const std::vector<std::string>& models, std::string_view tag) {
  std::vector<std::string> found = models_named(models, tag);
  if (!found.empty()) return found;
  std::ranges::copy_if(models, std::back_inserter(found),
                       [&](const std::string& model) { return has_words(model, tag); });
  return found;
}

std::string choose_gguf_model(const std::vector<std::string>& models, std::string_view tag,
                              std::string_view source) {
  if (models.empty()) fail("{}: it has no GGUF model", source);
  const std::vector<std::string> found = tag.empty() ? models : models_matching(models, tag);
  if (found.size() == 1) return found.front();
  if (found.empty()) fail("{}: it has no GGUF model with the tag {:?}, only {}", source, tag, offer(models));
  fail("{0}: it has several GGUF models{1}; write {0}:TAG with one of {2}", source,
       tag.empty() ? "" : fmt::format(" with the tag {:?}", tag), offer(found));
}

}  // namespace quire
