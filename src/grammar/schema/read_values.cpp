#include <algorithm>
#include <cctype>
#include <climits>
#include <cmath>

#include "grammar/regex/regex.h"
#include "grammar/schema/constants.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/reader.h"

namespace quire::grammar {
namespace {

// Beside the bits of term::Kinds.
constexpr unsigned kIntegerType = 2 * term::Kinds::kObject;

unsigned type_named(const Json& name) {
  using term::Kinds;
  static constexpr std::pair<std::string_view, unsigned> kTypes[] = {
      {"string", Kinds::kString}, {"object", Kinds::kObject}, {"array", Kinds::kArray},
      {"number", Kinds::kNumber}, {"integer", kIntegerType},  {"boolean", Kinds::kFalse | Kinds::kTrue},
      {"null", Kinds::kNull},     {"any", kIntegerType - 1}};
  if (name.is_null()) return Kinds::kNull;  // From YAML, where it had no quotes.
  if (const auto* text = name.get_ptr<const std::string*>()) {
    const auto lower = [](unsigned char c) { return std::tolower(c); };  // Gemini's types are in capitals.
    for (const auto& [type, kinds] : kTypes) {
      if (std::ranges::equal(*text, type, {}, lower)) return kinds;
    }
  }
  throw Refusal("must be string, number, integer, boolean, null, array or object, or a list of these");
}

term::Number number_term(NumberKeyword::Kind kind, const Json& number) {
  if (!number.is_number()) throw Refusal("must be a number");
  return {kind, std::vector<Json>(1, number)};
}

}  // namespace

// Gives the kinds that are left.
unsigned SchemaReader::read_type(const Node& schema) {
  unsigned kinds = kAllKinds;
  read_keyword(schema, "type", [&](const Node& keyword) {
    budget_.spend(4 * std::ssize(*keyword));
    unsigned types = 0;
    if (keyword->is_array()) {
      for (const Json& name : *keyword) types |= type_named(name);
    } else {
      types = type_named(*keyword);
    }
    // As in OpenAPI 3.0.3, it widens `type` and overrules no other keyword.
    const std::optional<Node> nullable = schema.find("nullable");
    if (nullable && **nullable == true && schema.draft() == Draft::kUnstated) types |= Kinds::kNull;

    const bool is_integer = (types & kIntegerType) && !(types & Kinds::kNumber);
    kinds = (types & kAllKinds) | (is_integer ? unsigned{Kinds::kNumber} : 0);
    parts_.push_back(add(Kinds{kinds}, keyword));
    return is_integer ? add(term::Number{NumberKeyword::kInteger, {}}, keyword) : kTrue;
  });
  return kinds;
}

void SchemaReader::read_constants(const Node& schema) {
  read_keyword(schema, "const", [&](const Node& keyword) {
    return one_of_values({keyword.json, 1}, keyword.place, builder_, budget_);
  });
  read_keyword(schema, "enum", [&](const Node& keyword) {
    if (!keyword->is_array()) throw Refusal("must be an array");
    return one_of_values(keyword->get_ref<const Json::array_t&>(), keyword.place, builder_, budget_);
  });
}

void SchemaReader::read_number(const Node& schema) {
  // In draft 4, the exclusive keyword is a flag on the other.
  const auto read_bound = [&](std::string_view name, NumberKeyword::Kind kind,
                              std::string_view exclusive_name, NumberKeyword::Kind exclusive_kind) {
    const std::optional<Node> exclusive = schema.find(exclusive_name);
    read_keyword(schema, name, [&](const Node& keyword) {
      return add(number_term(exclusive && **exclusive == true ? exclusive_kind : kind, *keyword), keyword);
    });
    if (!exclusive || (*exclusive)->is_boolean()) return;
    read_part(*exclusive,
              [&](const Node& keyword) { return add(number_term(exclusive_kind, *keyword), keyword); });
  };
  read_bound("minimum", NumberKeyword::kMinimum, "exclusiveMinimum", NumberKeyword::kExclusiveMinimum);
  read_bound("maximum", NumberKeyword::kMaximum, "exclusiveMaximum", NumberKeyword::kExclusiveMaximum);
  read_keyword(schema, "multipleOf", [&](const Node& keyword) {
    if (!keyword->is_number() || keyword->get<double>() <= 0) throw Refusal("must be a number above 0");
    return add(number_term(NumberKeyword::kMultipleOf, *keyword), keyword);
  });
}

void SchemaReader::read_string(const Node& schema) {
  read_size(schema, Kinds::kString, "minLength", "maxLength");
  read_keyword(schema, "pattern", [&](const Node& keyword) {
    if (!keyword->is_string()) throw Refusal("must be a string");
    return add(term::Text{language_of(keyword->get_ref<const std::string&>())}, keyword);
  });
  read_keyword(schema, "format", [&](const Node& keyword) {
    const Format* format =
        keyword->is_string() ? find_format(keyword->get_ref<const std::string&>()) : nullptr;
    if (format == nullptr) return kTrue;
    if (format->max_length != INT_MAX) {
      parts_.push_back(add(term::Size{Kinds::kString, 0, format->max_length}, keyword));
    }
    return add(term::Text{format->language}, keyword);
  });
}

void SchemaReader::read_size(const Node& schema, unsigned kind, std::string_view least,
                             std::string_view most) {
  read_keyword(schema, least, [&](const Node& keyword) {
    const int count = count_of(keyword);
    if (count == INT_MAX) return add(Kinds{kAllKinds & ~kind}, keyword);
    return count == 0 ? kTrue : add(term::Size{kind, count, INT_MAX}, keyword);
  });
  read_keyword(schema, most, [&](const Node& keyword) {
    const int count = count_of(keyword);
    return count == INT_MAX ? kTrue : add(term::Size{kind, 0, count}, keyword);
  });
}

// INT_MAX for that or more, which no value reaches.
int SchemaReader::count_of(const Node& keyword) {
  const double count = keyword->is_number() ? keyword->get<double>() : -1;
  if (count < 0 || count != std::floor(count)) throw Refusal("must be a whole number, 0 or more");
  return static_cast<int>(std::min<double>(count, INT_MAX));
}

DfaPtr SchemaReader::language_of(std::string_view pattern) {
  budget_.spend(std::ssize(pattern));
  const auto [known, is_new] = patterns_.try_emplace(pattern);
  if (is_new) {
    try {
      known->second = compile_regex(pattern, Match::kAnywhere, budget_);
    } catch (const OverBudget&) {
      throw;
    } catch (const Refusal& refusal) {
      known->second = refusal;
    }
  }
  if (const auto* refusal = std::get_if<Refusal>(&known->second)) throw Refusal(*refusal);
  return std::get<DfaPtr>(known->second);
}

}  // namespace quire::grammar
