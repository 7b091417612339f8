#include <nlohmann/json.hpp>
#include <set>

#include "grammar/json/object_syntax.h"
#include "grammar/schema/formula.h"

namespace quire::grammar {
namespace {

class KindFinder {
 public:
  explicit KindFinder(const Json& root) : root_(root) {}

  MemberKinds find() && {
    add_members(root_, 0);
    return std::move(found_);
  }

 private:
  using Kinds = term::Kinds;
  static constexpr unsigned kAll = MemberKinds::kAll;
  static constexpr int kDeepest = 64;

  static const Json& part(const Json& schema, const char* keyword) {
    static const Json absent;
    const auto found = schema.find(keyword);
    return found == schema.end() ? absent : *found;
  }

  static unsigned kinds_named(const Json& type) {
    if (type == "string") return Kinds::kString;
    if (type == "integer" || type == "number") return Kinds::kNumber;
    if (type == "boolean") return Kinds::kTrue | Kinds::kFalse;
    if (type == "array") return Kinds::kArray;
    if (type == "object") return Kinds::kObject;
    return type == "null" ? Kinds::kNull : kAll;
  }

  static unsigned kinds_like(const Json& value) { return kinds_named(value.type_name()); }

  // Of a list, or of a single value.
  template <typename KindsOf>
  static unsigned any_of(const Json& options, const KindsOf& kinds_of) {
    unsigned kinds = 0;
    for (const Json& option : options) kinds |= kinds_of(option);
    return kinds == 0 ? kAll : kinds;
  }

  // Null unless the schema refers to a place in the document.
  const Json* target_of(const Json& schema) {
    const auto* reference = part(schema, "$ref").get_ptr<const std::string*>();
    if (!reference || !reference->starts_with('#')) return nullptr;
    const auto [known, is_new] = targets_.try_emplace(*reference);
    try {
      if (is_new) known->second = &root_.at(Json::json_pointer(reference->substr(1)));
    } catch (const Json::exception&) {
      return nullptr;
    }
    return known->second;
  }

  unsigned kinds_of(const Json& schema, int depth) {
    const auto [known, is_new] = kinds_.try_emplace(&schema, kAll);
    if (!is_new || depth == kDeepest) return known->second;
    const auto inner = [&](const Json& other) { return kinds_of(other, depth + 1); };
    unsigned kinds = any_of(part(schema, "type"), kinds_named) & any_of(part(schema, "enum"), kinds_like) &
                     any_of(part(schema, "anyOf"), inner) & any_of(part(schema, "oneOf"), inner);
    if (schema.contains("const")) kinds &= kinds_like(schema["const"]);
    for (const Json& other : part(schema, "allOf")) kinds &= inner(other);
    if (const Json* target = target_of(schema)) kinds &= inner(*target);
    if (part(schema, "nullable") == true) kinds |= Kinds::kNull;
    return known->second = kinds == 0 ? kAll : kinds;
  }

  // A subschema that leaves a member's type open does not undo one that states it.
  static void widen(unsigned& kinds, unsigned more) {
    if (more != kAll) kinds = kinds == kAll ? more : kinds | more;
  }

  void add_members(const Json& schema, int depth) {
    if (!schema.is_object() || depth == kDeepest || !visited_.insert(&schema).second) return;
    if (const Json& properties = part(schema, "properties"); properties.is_object()) {
      for (const auto& [name, member] : properties.get_ref<const Json::object_t&>())
        widen(found_.named.try_emplace(name, kAll).first->second, kinds_of(member, 0));
    }
    widen(found_.others, kinds_of(part(schema, "additionalProperties"), 0));
    for (const Json& member : part(schema, "patternProperties")) widen(found_.others, kinds_of(member, 0));
    for (const char* keyword : {"allOf", "anyOf", "oneOf", "dependentSchemas"}) {
      for (const Json& other : part(schema, keyword)) add_members(other, depth + 1);
    }
    for (const char* keyword : {"then", "else"}) add_members(part(schema, keyword), depth + 1);
    if (const Json* target = target_of(schema)) add_members(*target, depth + 1);
  }

  const Json& root_;
  MemberKinds found_;
  std::map<std::string_view, const Json*> targets_;
  std::map<const Json*, unsigned> kinds_;
  std::set<const Json*> visited_;
};

}  // namespace

MemberKinds member_kinds(const Json& schema) { return KindFinder(schema).find(); }

}  // namespace quire::grammar
