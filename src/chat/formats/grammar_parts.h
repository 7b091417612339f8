// What the formats build their grammars from.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "chat/conversation.h"
#include "chat/formats/call_text.h"
#include "chat/parsers/output.h"

namespace quire::chat {

using grammar::Expression;
using grammar::expr::Choice;
using grammar::expr::FreeText;
using grammar::expr::Sequence;

inline Expression literal(std::string_view text) { return grammar::expr::Literal{std::string(text)}; }
inline Expression maybe(Expression part) { return grammar::expr::Repeat{{std::move(part)}, 0, 1}; }
inline Expression any_number_of(Expression part) { return grammar::expr::Repeat{{std::move(part)}}; }
inline Expression nothing() { return Choice{}; }  // No text matches it, so a trigger before it is forbidden.

// For one conversation and one format.
class GrammarParts {
 public:
  // All outlive it. `constraint` starts as the one on the text, if that has one, and gets the tools' schemas.
  GrammarParts(const Conversation& conversation, const grammar::SpecialTexts& special, Reasoning reasoning,
               grammar::Constraint& constraint)
      : conversation_(conversation), special_(special), reasoning_(reasoning), constraint_(constraint) {}

  const Conversation& conversation() const { return conversation_; }
  Reasoning reasoning() const { return reasoning_; }
  bool is_call_forced() const { return conversation_.tool_choice == ToolChoice::kRequired; }
  bool is_text_free() const { return !is_call_forced() && !conversation_.constraint; }
  const Expression& constrained_text() const { return constraint_.start; }

  std::variant<std::string, Token> trigger(std::string_view marker) const;

  // `text`, with each special token in it asked for by its id.
  Expression spelled(std::string_view text) const;

  // For a large part that is used in many places.
  Expression rule(Expression body) { return constraint_.add_rule(std::move(body)); }

  // Those that may be called.
  std::vector<const Tool*> tools() const;

  // They are always an object, though a schema need not say so. `syntax` is null for JSON.
  Expression arguments(const Tool& tool, const grammar::ObjectSyntax* syntax);

  // One call of any tool, and then as many more as are allowed, up to the layout's end.
  Expression call(const CallLayout& layout, const grammar::ObjectSyntax* syntax);
  Expression further_calls(const CallLayout& layout, const grammar::ObjectSyntax* syntax);

  // Any text, in which the layout follows the opener.
  FreeText watching(std::string_view opener, const CallLayout& layout, const grammar::ObjectSyntax* syntax);

 private:
  Expression add_arguments(const Tool& tool, const grammar::ObjectSyntax* syntax);

  const Conversation& conversation_;
  const grammar::SpecialTexts& special_;
  Reasoning reasoning_;
  grammar::Constraint& constraint_;
  std::map<const Tool*, Expression> arguments_;
  std::optional<Expression> any_object_;
};

}  // namespace quire::chat
