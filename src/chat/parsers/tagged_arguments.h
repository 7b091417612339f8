#pragma once

#include <string>
#include <string_view>

#include "chat/parsers/call_reader.h"
#include "grammar/json/object_syntax.h"

namespace quire::chat {

// The markers of such arguments. Blanks between two of them do not count.
struct ArgumentTags {
  std::string_view name_opener, name_closer;
  std::string_view value_opener;  // Or empty.
  std::string_view value_closer;
  std::string_view end;
  std::string_view call_closer;  // Where `end` is left out, it ends them too.
  bool pads_values = false;      // With a line break on either side.
};

// Arguments whose values are bare text between tags, and get their types from the tool's schema. A string
// streams and keeps every byte. It may even hold its closer, unless the next argument or the end follows
// that.
class TaggedArguments final : public ArgumentReader {
 public:
  // `tags` and `syntax` are static, and `kinds` outlives this.
  TaggedArguments(const ArgumentTags& tags, const grammar::ObjectSyntax& syntax,
                  const grammar::MemberKinds& kinds)
      : tags_(tags), syntax_(syntax), kinds_(kinds) {}

  bool take(Piece piece, std::string& json) override;
  bool is_complete() const override { return state_ == State::kComplete; }
  void finish(std::string& json) override;

 private:
  enum class State { kStart, kName, kBeforeValue, kValueStart, kValue, kAfterCloser, kComplete };

  bool begins_or_ends(Piece piece) const {
    return piece == tags_.name_opener || piece == tags_.end || piece == tags_.call_closer;
  }
  void take_in_value(Piece piece, std::string& json);
  void add_to_value(std::string_view text, std::string& json);
  void end_value(std::string& json);

  const ArgumentTags& tags_;
  const grammar::ObjectSyntax& syntax_;
  const grammar::MemberKinds& kinds_;
  State state_ = State::kStart;
  std::string name_;
  unsigned value_kinds_ = 0;
  bool is_string_ = false;  // The value is known to be, and streams.
  std::string value_;       // Until then.
  std::string tail_;        // What may be the value's end and not a part of it.
};

// Those of the tool's arguments. Any, if it is no tool.
const grammar::MemberKinds& argument_kinds(const OutputSyntax& syntax, std::string_view tool);

}  // namespace quire::chat
