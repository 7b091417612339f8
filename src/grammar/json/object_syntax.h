// Ways to write a JSON object other than as JSON, as some models write the arguments of a tool call.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/token.h"

namespace quire::grammar {

// An object is `open`, its members with `between` between them, and `close`. A member is `before_name`, its
// name without quotes, `after_name`, its value and `after_value`. What is not said here is as in JSON.
struct ObjectSyntax {
  enum class Strings {
    kJson,
    kBare,       // A member's own string is just its text. So only the schema tells it from a number.
    kDelimited,  // Every string is its text between two of `delimiter`.
  };
  enum class Words {
    kJson,
    kPython,  // True, False and None.
    kEither,  // A member's own value may be written in both ways.
  };

  std::string_view open, before_name, after_name, after_value, between, close;
  Strings strings = Strings::kJson;
  std::string_view delimiter;     // What ends a string that has no escapes, and so is in none.
  std::string_view not_in_names;  // Nor are control characters, or spaces at either end.
  Words words = Words::kJson;
  bool nests = false;        // The objects inside it are written so too.
  bool sorts_names = false;  // Its members come in alphabetical order.
};

// What follows a name or a string starts with one of these, or with a character that JSON escapes.
inline constexpr std::string_view kDelimiterStarts = "<>:=";

// The term::Kinds that the members of a schema's objects may have, as far as a quick look tells. The grammar
// and the reader of bare values go by the same, so they agree even where it is wrong.
struct MemberKinds {
  static constexpr unsigned kAll = 127;

  unsigned of(std::string_view name) const {
    const auto found = named.find(name);
    return found == named.end() ? others : found->second;
  }

  std::map<std::string, unsigned, std::less<>> named;
  unsigned others = kAll;
};

// It takes any JSON, and compiles nothing.
MemberKinds member_kinds(const Json& schema);

// The texts that are special tokens. They are static, as every ObjectSyntax is.
using SpecialTexts = std::map<std::string_view, Token>;

// How one schema's objects are written.
struct ObjectWriting {
  const ObjectSyntax* syntax = nullptr;  // Null for JSON.
  SpecialTexts special;
  MemberKinds kinds;  // Only for bare strings.
};

}  // namespace quire::grammar
