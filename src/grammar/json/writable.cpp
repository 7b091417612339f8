#include "grammar/json/writable.h"

#include <fmt/format.h>

#include <algorithm>

#include "grammar/json/bare_values.h"
#include "grammar/regex/regex.h"

namespace quire::grammar {
namespace {

class ShapeNarrower {
 public:
  ShapeNarrower(Shapes& shapes, const ObjectWriting& writing, Budget& budget)
      : shapes_(shapes), syntax_(*writing.syntax), kinds_(writing.kinds), budget_(budget) {
    const std::string bad_names = fmt::format(R"(^$|^ | $|[\x00-\x1f{}])", in_hex(syntax_.not_in_names));
    good_names_ = all_but(bad_names, Match::kAnywhere);
    if (!syntax_.delimiter.empty()) good_texts_ = all_but(in_hex(syntax_.delimiter), Match::kAnywhere);
  }

  // The root gets a node of its own, as a recursive schema has it inside too.
  void narrow() {
    for (Shapes::Node& node : shapes_.nodes) {
      keep_texts(node, good_texts_);
      for (ObjectShape& shape : node.objects) keep_names(shape, syntax_.nests ? good_names_ : good_texts_);
    }
    Shapes::Node root = shapes_.nodes[shapes_.root];
    for (ObjectShape& shape : root.objects) {
      keep_names(shape, good_names_);
      if (syntax_.strings == ObjectSyntax::Strings::kBare) keep_bare_values(shape);
    }
    shapes_.root = add_node(std::move(root));
  }

  // Of the first keyword that demands a name or a string that cannot be written.
  std::string_view place_to_blame(const Formula& formula) {
    for (std::size_t id = 0; id < formula.terms.size(); ++id) {
      const auto* required = std::get_if<term::Required>(&formula.terms[id]);
      const auto* text = std::get_if<term::Text>(&formula.terms[id]);
      const auto is_good = [&](const std::string& name) { return good_names_->matches(name); };
      if ((required && !std::ranges::all_of(required->names, is_good)) ||
          (text && intersection(text->language, good_texts_, budget_)->is_empty()))
        return formula.places[id];
    }
    return "#";
  }

 private:
  static std::string in_hex(std::string_view ascii) {
    std::string escapes;
    for (const char byte : ascii) escapes += fmt::format(R"(\x{:02x})", static_cast<int>(byte));
    return escapes;
  }

  DfaPtr all_but(const std::string& pattern, Match match) {
    return difference(any_text(), compile_regex(pattern, match, budget_), budget_);
  }

  NodeId add_node(Shapes::Node node) {
    budget_.spend(30 + 30 * std::ssize(node.arrays));
    for (const ObjectShape& shape : node.objects) budget_.spend(30 + std::ssize(shape.members));
    shapes_.nodes.push_back(std::move(node));
    return static_cast<NodeId>(shapes_.nodes.size()) - 1;
  }

  const TextRule* within(const TextRule* rule, const DfaPtr& language) {
    if (language == any_text()) return rule;
    const TextRule*& narrowed = rules_[{rule, language}];
    if (narrowed) return narrowed;
    shapes_.rules.push_back(std::make_unique<TextRule>(rule->within(language, budget_)));
    return narrowed = shapes_.rules.back().get();
  }

  void keep_texts(Shapes::Node& node, const DfaPtr& language) {
    for (const TextRule*& rule : node.texts) rule = within(rule, language);
    std::erase_if(node.texts, [](const TextRule* rule) { return rule->is_empty(); });
  }

  // As when the shapes were made, only endless names have room for a witness.
  void keep_names(ObjectShape::Others& others, const DfaPtr& language) {
    others.names = within(others.names, language);
    if (others.names->is_empty()) {
      std::ranges::fill(others.values, kNothing);
    } else if (!others.names->is_endless(0)) {
      std::fill(others.values.begin() + 1, others.values.end(), kNothing);
    }
  }

  void keep_names(ObjectShape& shape, const DfaPtr& language) {
    for (ObjectShape::Member& member : shape.members) {
      if (within(member.name, language)->is_empty()) member.value = kNothing;
    }
    for (ObjectShape::Others& others : shape.others) keep_names(others, language);
  }

  NodeId bare_value(NodeId id, unsigned kinds) {
    const auto [known, is_new] = bare_values_.try_emplace({id, kinds}, kNothing);
    if (!is_new || id == kNothing) return known->second;
    DfaPtr& strings = bare_strings_[kinds];
    if (!strings) strings = all_but(unlike_bare_strings(kinds, syntax_.words), Match::kWhole);
    Shapes::Node node = shapes_.nodes[id];
    keep_texts(node, strings);
    node.words &= kinds;
    if (!(kinds & term::Kinds::kNumber)) node.numbers.clear();
    if (!(kinds & term::Kinds::kArray)) node.arrays.clear();
    if (!(kinds & term::Kinds::kObject)) node.objects.clear();
    return known->second = add_node(std::move(node));
  }

  // All names, by the kinds of their values.
  const std::map<unsigned, DfaPtr>& names_by_kinds() {
    if (!names_by_kinds_.empty()) return names_by_kinds_;
    std::map<unsigned, std::vector<std::string>> lists;
    for (const auto& [name, kinds] : kinds_.named) {
      if (kinds != kinds_.others) lists[kinds].push_back(name);
    }
    DfaPtr rest = any_text();
    for (const auto& [kinds, names] : lists) {
      names_by_kinds_[kinds] = one_of_texts(names, budget_);
      rest = difference(rest, names_by_kinds_[kinds], budget_);
    }
    names_by_kinds_[kinds_.others] = rest;
    return names_by_kinds_;
  }

  void keep_bare_values(ObjectShape& shape) {
    for (ObjectShape::Member& member : shape.members)
      member.value = bare_value(member.value, kinds_.of(member.name->only_text()));
    for (const ObjectShape::Others& whole : std::exchange(shape.others, {})) {
      for (const auto& [kinds, names] : names_by_kinds()) {
        if (whole.names->is_empty()) break;
        ObjectShape::Others& part = shape.others.emplace_back(whole);
        keep_names(part, names);
        for (NodeId& value : part.values) value = bare_value(value, kinds);
      }
    }
  }

  Shapes& shapes_;
  const ObjectSyntax& syntax_;
  const MemberKinds& kinds_;
  Budget& budget_;
  DfaPtr good_names_;
  DfaPtr good_texts_ = any_text();
  std::map<std::pair<const TextRule*, DfaPtr>, const TextRule*> rules_;
  std::map<std::pair<NodeId, unsigned>, NodeId> bare_values_;
  std::map<unsigned, DfaPtr> bare_strings_;
  std::map<unsigned, DfaPtr> names_by_kinds_;
};

}  // namespace

void keep_writable(Shapes& shapes, const Formula& formula, const ObjectWriting& writing, Budget& budget) {
  ShapeNarrower narrower(shapes, writing, budget);
  narrower.narrow();
  if (prune(shapes, budget)) return;
  throw Refusal(fmt::format("{:.200}: this leaves no value that the model's tool-call format can write",
                            narrower.place_to_blame(formula)));
}

}  // namespace quire::grammar
