#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// A text that knows which of its bytes are quoted: they came with a request, and not from the chat template.
// It is shorter than 4 GiB. A `part` is always a view into str(), or empty.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view text, bool quoted = false) { append(text, quoted); }

  const std::string& str() const { return bytes_; }
  std::size_t memory_bytes() const { return bytes_.size() + quotes_.size() * sizeof(Quote); }

  void append(std::string_view text, bool quoted);
  void append(const MarkedText& source, std::string_view part);  // `source` is another text.

  MarkedText slice(std::string_view part) const;

  // Whether any byte of `part` is quoted.
  bool quotes(std::string_view part) const;

  // Calls visit(run, quoted) for each of the runs that `part` consists of.
  template <typename Visit>
  void for_each_run(std::string_view part, Visit visit) const {
    if (part.empty()) return;
    const std::string_view all = bytes_;
    std::size_t at = part.data() - all.data();
    const std::size_t end = at + part.size();
    for (auto quote = first_ending_after(at); quote != quotes_.end() && quote->begin < end; ++quote) {
      const std::size_t begin = std::max<std::size_t>(at, quote->begin);
      if (at < begin) visit(all.substr(at, begin - at), false);
      at = std::min<std::size_t>(end, quote->end);
      visit(all.substr(begin, at - begin), true);
    }
    if (at < end) visit(all.substr(at, end - at), false);
  }

 private:
  struct Quote {
    std::uint32_t begin, end;
  };

  std::vector<Quote>::const_iterator first_ending_after(std::size_t offset) const;

  std::string bytes_;
  std::vector<Quote> quotes_;  // Ascending. None is empty, and none touches the next.
};

}  // namespace quire
