#include "grammar/regex/syntax.h"

#include <algorithm>
#include <map>
#include <optional>

#include "grammar/regex/scanner.h"

namespace quire::grammar::regex {
namespace {

using Kind = Node::Kind;

struct Flags {
  bool ignore_case = false;
  bool dot_all = false;
  bool multiline = false;
};

struct Counts {
  int min;
  int max;
};

class Parser {
 public:
  Parser(std::string_view pattern, Match match, Budget& budget) : in_(pattern, match, budget), match_(match) {
    flags_.dot_all = match == Match::kWhole;
  }

  Syntax parse() && {
    std::vector<int> items{parse_choice()};
    if (!in_.at_end()) Scanner::refuse("an unmatched )", in_.offset());
    if (match_ == Match::kWhole) {
      items.push_back(add(Kind::kTextEnd));
    } else if (!is_anchored(items.front())) {
      items.insert(items.begin(), add_repeat(add_chars(complement({})), {0, kUnbounded}));
    }
    syntax_.root = add(Kind::kSequence, std::move(items));
    return std::move(syntax_);
  }

 private:
  int parse_choice() {
    std::vector<int> options{parse_sequence()};
    while (in_.take(U"|")) options.push_back(parse_sequence());
    return options.size() == 1 ? options.front() : add(Kind::kChoice, std::move(options));
  }

  int parse_sequence() {
    std::vector<int> items;
    while (!in_.at_end() && !in_.at_one_of(U"|)")) items.push_back(parse_quantifiers(parse_atom()));
    return items.size() == 1 ? items.front() : add(Kind::kSequence, std::move(items));
  }

  int parse_quantifiers(int item) {
    for (int count = 0;; ++count) {
      const std::size_t start = in_.offset();
      const auto counts = take_quantifier();
      if (!counts) return item;
      // Validators read `a?+` as possessive, as `(a?)+` or as an error.
      if (count > 0 && match_ == Match::kAnywhere) Scanner::refuse("a quantifier on a quantifier", start);
      in_.take(U"?");  // A lazy quantifier matches the same texts.
      item = add_repeat(item, *counts);
    }
  }

  std::optional<Counts> take_quantifier() {
    if (in_.take(U"*")) return Counts{0, kUnbounded};
    if (in_.take(U"+")) return Counts{1, kUnbounded};
    if (in_.take(U"?")) return Counts{0, 1};
    const std::size_t start = in_.offset();
    if (!in_.take(U"{")) return std::nullopt;
    bool has_spaces = false;
    const auto take_count = [&] {
      while (in_.take(U" ")) has_spaces = true;
      const auto count = in_.take_number();
      while (in_.take(U" ")) has_spaces = true;
      return count;
    };
    const auto min = take_count();
    const auto max = in_.take(U",") ? take_count() : min;
    if ((!min && !max) || !in_.take(U"}")) {
      in_.go_back(start);
      return std::nullopt;
    }
    // Validators read `a{1, 2}` as counts, as plain text or as an error.
    if (has_spaces && match_ == Match::kAnywhere) Scanner::refuse("a space in a quantifier", start);
    const Counts counts{min.value_or(0), max.value_or(kUnbounded)};
    if (counts.min > counts.max) Scanner::refuse("a quantifier out of order", start);
    return counts;
  }

  int parse_atom() {
    const std::size_t start = in_.offset();
    if (take_quantifier()) Scanner::refuse("nothing to repeat", start);
    if (in_.take(U"(")) return parse_group(start);
    if (in_.take(U".")) return add_chars(complement(flags_.dot_all ? CharSet() : line_terminators()));
    if (in_.take(U"^")) return add(flags_.multiline ? Kind::kLineStart : Kind::kTextStart);
    if (in_.take(U"$")) return add(flags_.multiline ? Kind::kLineEnd : Kind::kTextEnd);
    if (in_.take(U"\\")) {
      if (in_.take(U"A")) return add(Kind::kTextStart);
      if (in_.take(U"Z") || in_.take(U"z")) return add(Kind::kTextEnd);
      if (in_.take(U"b")) return add(Kind::kWordBoundary);
      if (in_.take(U"B")) return add(Kind::kNotWordBoundary);
      if (in_.at_one_of(U"123456789k")) Scanner::refuse("an unsupported back-reference", start);
      in_.go_back(start);
    }
    return add_chars(in_.take_chars(flags_.ignore_case));
  }

  int parse_group(std::size_t start) {
    if (in_.at(U"?<=") || in_.at(U"?<!")) Scanner::refuse("an unsupported look-behind", start);
    if (in_.at(U"?P=")) Scanner::refuse("an unsupported back-reference", start);
    const Flags outer = flags_;
    std::optional<Kind> look;
    if (in_.take(U"?=")) {
      look = Kind::kAhead;
    } else if (in_.take(U"?!")) {
      look = Kind::kNotAhead;
    } else if (in_.take(U"?<") || in_.take(U"?P<")) {
      while (!in_.at_end() && !in_.at_one_of(U">()[]|\\")) in_.take_any();
      if (!in_.take(U">")) Scanner::refuse("an unclosed group name", start);
    } else if (in_.take(U"?")) {
      parse_flags();
      if (in_.take(U")")) return add(Kind::kSequence);  // They hold to the end of the enclosing group.
      if (!in_.take(U":")) Scanner::refuse("an unsupported flag or kind of group", start);
    }
    if (++depth_ > kMaxNesting) refuse_nesting();
    const int body = parse_choice();
    --depth_;
    if (!in_.take(U")")) Scanner::refuse("an unclosed (", start);
    flags_ = outer;
    return look ? add(*look, {add(Kind::kSequence, {body})}) : body;
  }

  void parse_flags() {
    for (bool value = true; in_.at_one_of(U"ismu-");) {
      const char32_t flag = in_.take_any();
      if (flag == '-') value = false;
      if (flag == 'i') flags_.ignore_case = value;
      if (flag == 's') flags_.dot_all = value;
      if (flag == 'm') flags_.multiline = value;
    }
  }

  [[noreturn]] void refuse_nesting() const {
    Scanner::refuse("more than " + std::to_string(kMaxNesting) + " levels of nesting", in_.offset());
  }

  // Whether every match starts at the start of the text. It may miss some that do.
  bool is_anchored(int index) const {
    const Node& node = syntax_.nodes[index];
    if (node.kind == Kind::kSequence) return !node.children.empty() && is_anchored(node.children.front());
    if (node.kind != Kind::kChoice) return node.kind == Kind::kTextStart;
    return std::ranges::all_of(node.children, [&](int child) { return is_anchored(child); });
  }

  int add(Kind kind, std::vector<int> children = {}) {
    Node node;
    node.kind = kind;
    node.children = std::move(children);
    for (int count = 0; const int index : node.children) {
      const Node& child = syntax_.nodes[index];
      ++count;
      node.nested_repeats = std::max(node.nested_repeats, child.nested_repeats);
      if (!child.is_optional) node.optional_from = count;
      if (kind == Kind::kChoice) node.is_optional |= child.is_optional;
    }
    if (kind == Kind::kSequence) node.is_optional = node.optional_from == 0;
    if (kind == Kind::kWordBoundary || kind == Kind::kNotWordBoundary)
      syntax_.word_set = add_set(word_chars());
    if (kind == Kind::kLineStart || kind == Kind::kLineEnd) syntax_.newline_set = add_set(line_terminators());
    syntax_.nodes.push_back(std::move(node));
    return static_cast<int>(syntax_.nodes.size()) - 1;
  }

  int add_repeat(int item, Counts counts) {
    const int index = add(Kind::kRepeat, {item});
    Node& node = syntax_.nodes[index];
    node.min = syntax_.nodes[item].is_optional ? 0 : counts.min;
    node.max = counts.max;
    if (++node.nested_repeats > kMaxNesting) refuse_nesting();
    node.is_optional = node.min == 0;
    return index;
  }

  int add_chars(const CharSet& set) {
    const int index = add(Kind::kChars);
    syntax_.nodes[index].set = add_set(set);
    return index;
  }

  int add_set(const CharSet& set) {
    const auto [entry, is_new] = set_numbers_.try_emplace(set, syntax_.sets.size());
    if (is_new) syntax_.sets.push_back(set);
    return entry->second;
  }

  Scanner in_;
  Match match_;
  Flags flags_;
  int depth_ = 0;
  Syntax syntax_;
  std::map<CharSet, int> set_numbers_;
};

}  // namespace

Syntax parse(std::string_view pattern, Match match, Budget& budget) {
  return Parser(pattern, match, budget).parse();
}

}  // namespace quire::grammar::regex
