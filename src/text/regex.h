#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace quire {

// A pattern of tokenizer.json, JIT-compiled by PCRE2. Cheap to copy, and safe to share among threads.
class Regex {
 public:
  enum Syntax { kPattern, kLiteral };

  Regex(std::string_view source, Syntax syntax);

  // Covers `text`, which must be valid UTF-8, with its matches and the gaps between them, in order.
  using Visit = std::function<void(std::string_view part, bool is_match)>;
  void partition(std::string_view text, const Visit& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace quire
