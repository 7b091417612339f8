#include "chat/formats/grammar_parts.h"

#include <algorithm>
#include <cctype>

#include "chat/formats/call_format.h"

namespace quire::chat {
namespace {

// In the order of Jinja's dictsort.
Json with_sorted_names(Json value) {
  if (!value.is_structured()) return value;
  for (Json& part : value) part = with_sorted_names(std::move(part));
  if (value.is_array()) return value;
  auto& members = value.get_ref<Json::object_t&>();
  std::vector<std::pair<std::string, Json>> list(std::make_move_iterator(members.begin()),
                                                 std::make_move_iterator(members.end()));
  const auto lower = [](unsigned char byte) { return std::tolower(byte); };
  std::ranges::stable_sort(list, [&](const auto& a, const auto& b) {
    return std::ranges::lexicographical_compare(a.first, b.first, {}, lower, lower);
  });
  members.clear();
  for (auto& [name, part] : list) members.emplace_back(std::move(name), std::move(part));
  return value;
}

}  // namespace

std::variant<std::string, Token> GrammarParts::trigger(std::string_view marker) const {
  if (const auto special = special_.find(marker); special != special_.end()) return special->second;
  return std::string(marker);
}

Expression GrammarParts::spelled(std::string_view text) const {
  for (const auto& [marker, id] : special_) {
    const std::size_t start = text.find(marker);
    if (start == std::string_view::npos) continue;
    return Sequence{{spelled(text.substr(0, start)), grammar::expr::SpecialToken{id},
                     spelled(text.substr(start + marker.size()))}};
  }
  return literal(text);
}

std::vector<const Tool*> GrammarParts::tools() const {
  std::vector<const Tool*> tools;
  for (const Tool& tool : conversation_.tools) {
    if (conversation_.required_tool.value_or(tool.name) == tool.name) tools.push_back(&tool);
  }
  return tools;
}

Expression GrammarParts::arguments(const Tool& tool, const grammar::ObjectSyntax* syntax) {
  if (!arguments_.contains(&tool)) arguments_.emplace(&tool, add_arguments(tool, syntax));
  return arguments_.at(&tool);
}

Expression GrammarParts::add_arguments(const Tool& tool, const grammar::ObjectSyntax* syntax) {
  using Notation = grammar::Source::Notation;
  const Json& schema = tool.parameters.json();
  grammar::ObjectWriting writing;
  if (syntax) writing = {syntax, special_};
  if (has_bare_values(syntax)) writing.kinds = grammar::member_kinds(schema);

  if (!tool.strict && !is_call_forced()) {
    if (!any_object_ || has_bare_values(syntax))
      any_object_ = constraint_.add(grammar::any_object_source("tools", std::move(writing)));
    return *any_object_;
  }
  if (schema.empty())
    return syntax ? spelled(fmt::format("{}{}", syntax->open, syntax->close)) : literal("{}");
  const Field type = tool.parameters["type"];
  type.expect(!tool.strict || !type || type.json() == "object", R"("object")");
  // Members are generated in the schema's order, which must be the one that the model knows.
  const bool is_sorted = syntax && syntax->sorts_names;
  return constraint_.add({tool.strict ? Notation::kObjectSchema : Notation::kLooseSchema,
                          is_sorted ? with_sorted_names(schema).dump() : schema.dump(),
                          tool.parameters.path(), std::move(writing)});
}

Expression GrammarParts::call(const CallLayout& layout, const grammar::ObjectSyntax* syntax) {
  Choice calls;
  for (const Tool* tool : tools()) {
    const Expression head = spelled(fmt::format("{}{}{}", layout.head, tool->name, layout.middle));
    calls.options.emplace_back(Sequence{{head, arguments(*tool, syntax)}});
  }
  return Sequence{{std::move(calls), spelled(layout.tail)}};
}

Expression GrammarParts::further_calls(const CallLayout& layout, const grammar::ObjectSyntax* syntax) {
  if (conversation_.single_call()) return spelled(layout.last);
  return Sequence{
      {any_number_of(Sequence{{spelled(layout.separator), call(layout, syntax)}}), spelled(layout.last)}};
}

FreeText GrammarParts::watching(std::string_view opener, const CallLayout& layout,
                                const grammar::ObjectSyntax* syntax) {
  return {{trigger(opener)},
          {Sequence{{spelled(layout.first), call(layout, syntax), further_calls(layout, syntax)}}},
          true};
}

}  // namespace quire::chat
