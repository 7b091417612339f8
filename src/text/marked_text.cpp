#include "text/marked_text.h"

namespace quire {

void MarkedText::append(std::string_view text, bool quoted) {
  const auto begin = static_cast<std::uint32_t>(bytes_.size());
  bytes_ += text;
  if (!quoted || text.empty()) return;
  if (quotes_.empty() || quotes_.back().end != begin) quotes_.push_back({.begin = begin});
  quotes_.back().end = static_cast<std::uint32_t>(bytes_.size());
}

void MarkedText::append(const MarkedText& source, std::string_view part) {
  source.for_each_run(part, [&](std::string_view run, bool quoted) { append(run, quoted); });
}

MarkedText MarkedText::slice(std::string_view part) const {
  MarkedText result;
  result.append(*this, part);
  return result;
}

bool MarkedText::quotes(std::string_view part) const {
  if (part.empty()) return false;
  const std::size_t begin = part.data() - bytes_.data();
  const auto quote = first_ending_after(begin);
  return quote != quotes_.end() && quote->begin < begin + part.size();
}

std::vector<MarkedText::Quote>::const_iterator MarkedText::first_ending_after(std::size_t offset) const {
  return std::ranges::partition_point(quotes_, [&](const Quote& quote) { return quote.end <= offset; });
}

}  // namespace quire
