#include "chat/formats/call_format.h"

#include <algorithm>

#include "chat/formats/grammar_parts.h"

namespace quire::chat {

std::vector<std::string_view> CallFormat::markers() const {
  std::vector<std::string_view> all = outline_.openers;
  all.insert(all.end(), outline_.other_markers.begin(), outline_.other_markers.end());
  return all;
}

bool CallFormat::is_opener(std::string_view text, bool in_reasoning) const {
  if (in_reasoning) return may_start_in_reasoning() && text == outline_.openers.front();
  return std::ranges::count(outline_.openers, text) > 0;
}

Expression CallFormat::calls(GrammarParts& parts) const {
  return Sequence{{parts.spelled(outline_.openers.front()), watched_text(parts).after.front()}};
}

Expression CallFormat::answer(GrammarParts& parts) const {
  if (parts.is_text_free()) return watched_text(parts);
  if (parts.is_call_forced()) return calls(parts);
  if (!parts.conversation().may_call()) return parts.constrained_text();
  return Choice{{parts.constrained_text(), calls(parts)}};
}

}  // namespace quire::chat
