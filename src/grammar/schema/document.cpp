#include "grammar/schema/document.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>

#include "grammar/schema/equality.h"
#include "grammar/schema/uri.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxPlaceBytes = 240;
constexpr int kStepsPerNode = 48;  // It holds a place.
constexpr int kStepsPerUriByte = 4;

// Json looks through an object's keys one by one. Beyond this many, they get an index.
constexpr std::size_t kMaxUnindexedKeys = 16;

// Keywords by what they hold.
constexpr auto kHoldData = std::to_array<std::string_view>({"const", "default", "enum", "examples"});
constexpr auto kHoldNamedSchemas = std::to_array<std::string_view>(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"});
constexpr auto kHoldSchemas =
    std::to_array<std::string_view>({"additionalItems", "additionalProperties", "allOf", "anyOf", "contains",
                                     "contentSchema", "else", "if", "items", "not", "oneOf", "prefixItems",
                                     "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"});

bool is_among(std::string_view keyword, const auto& keywords) {
  return std::ranges::find(keywords, keyword) != keywords.end();
}

Draft draft_named(const std::string* uri, Draft otherwise) {
  static constexpr std::pair<std::string_view, Draft> kDrafts[] = {
      {"draft-03", Draft::k3}, {"draft-04", Draft::k4},   {"draft-05", Draft::k4},  {"draft-06", Draft::k6},
      {"draft-07", Draft::k7}, {"2019-09", Draft::k2019}, {"2020-12", Draft::k2020}};
  if (uri == nullptr) return otherwise;
  for (const auto& [name, draft] : kDrafts) {
    if (uri->find(name) != std::string::npos) return draft;
  }
  return otherwise;
}

SchemaNode child_of(const SchemaNode& parent, std::string_view step, const Json& json) {
  std::string place = parent.place + '/';
  for (const char c : step.substr(step.size() - std::min(step.size(), kMaxPlaceBytes))) {
    if (c == '~' || c == '/') {
      place += c == '~' ? "~0" : "~1";
    } else {
      place += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // A message is one line.
    }
  }
  if (place.size() > kMaxPlaceBytes) {
    std::size_t start = place.size() - kMaxPlaceBytes + 3;
    while ((place[start] & 0xC0) == 0x80) ++start;  // To the start of a character.
    place = "..." + place.substr(start);
  }
  return {&json, parent.resource, std::move(place), {}};
}

std::string unescaped_step(std::string_view step) {
  std::string name;
  for (std::size_t i = 0; i < step.size(); ++i) {
    const std::string_view pair = step.substr(i, 2);
    if (pair == "~0" || pair == "~1") {
      name += step[++i] == '0' ? '~' : '/';
    } else {
      name += step[i];
    }
  }
  return name;
}

const Json* item_named(const Json& array, const std::string& digits) {
  std::size_t index = array.size();
  const char* const end = digits.data() + digits.size();
  const bool is_number = std::from_chars(digits.data(), end, index).ptr == end;
  return is_number && index < array.size() ? &array[index] : nullptr;
}

}  // namespace

std::optional<SchemaNode> SchemaNode::find(std::string_view keyword) const {
  if (!json->is_object()) return std::nullopt;
  for (const auto& [key, value] : json->get_ref<const Json::object_t&>()) {
    if (key != keyword || (value.is_null() && keyword != "const")) continue;
    SchemaNode found = child_of(*this, key, value);
    found.name = key;
    return found;
  }
  return std::nullopt;
}

SchemaDocument::SchemaDocument(const Json& schema, Budget& budget) : budget_(budget) {
  SchemaResource& root = resources_[&schema];
  root.json = &schema;
  root.place = "#";
  root.draft = draft_named(text_of(schema, "$schema"), Draft::kUnstated);
  for (const std::string_view keyword : {"id", "$id"}) {
    const std::string* id = text_of(schema, keyword);
    if (id == nullptr) continue;
    budget_.spend(kStepsPerUriByte * std::ssize(*id));
    root.uri = resolve_uri("", *id).resource;
  }
  root_ = &root;
}

std::vector<SchemaNode> SchemaDocument::children(const SchemaNode& node) {
  budget_.spend(kStepsPerNode * std::ssize(*node));
  std::vector<SchemaNode> children;
  children.reserve(node->size());
  if (node->is_object()) {
    for (const auto& [key, value] : node->get_ref<const Json::object_t&>()) {
      budget_.spend(std::ssize(key));
      children.push_back(child_of(node, key, value));
      children.back().name = key;
    }
  } else if (node->is_array()) {
    for (const Json& item : *node) children.push_back(child_of(node, std::to_string(children.size()), item));
  }
  return children;
}

SchemaNode SchemaDocument::enter(SchemaNode subschema) {
  if (const auto known = resources_.find(subschema.json); known != resources_.end()) {
    subschema.resource = &known->second;
    return subschema;
  }
  const std::string* id = id_of(*subschema, subschema.draft());
  if (id == nullptr || id->starts_with('#')) return subschema;
  budget_.spend(kStepsPerNode + kStepsPerUriByte * (std::ssize(subschema.resource->uri) + std::ssize(*id)));
  std::string uri = resolve_uri(subschema.resource->uri, *id).resource;
  if (uri == subschema.resource->uri) return subschema;

  SchemaResource& resource = resources_[subschema.json];
  resource.json = subschema.json;
  resource.place = subschema.place;
  resource.uri = std::move(uri);
  resource.draft = draft_named(text_of(*subschema, "$schema"), subschema.draft());
  subschema.resource = &resource;
  return subschema;
}

SchemaNode SchemaDocument::target(const SchemaNode& reference) {
  if (!reference->is_string()) throw Refusal("must be a string");
  const auto& text = reference->get_ref<const std::string&>();
  const SchemaResource& here = *reference.resource;
  budget_.spend(kStepsPerUriByte * (std::ssize(here.uri) + std::ssize(text)));
  const SchemaUri uri = resolve_uri(here.uri, text);

  std::optional<SchemaNode> found;
  if (uri.resource == here.uri) {
    found = find_in(node_of(here), uri.fragment);
    // Generators give each subschema an `$id`, and still point from the document's root.
    if (!found && text.starts_with('#')) found = find_in(root(), uri.fragment);
  } else if (const auto resource = uri.resource == root_->uri ? root() : find_named(uri.resource)) {
    found = find_in(*resource, uri.fragment);
  } else {
    throw Refusal("refers to a document outside the schema, which is never fetched");
  }
  if (!found) throw Refusal("refers to nothing in the schema");
  return reference.name == "$ref" ? *found : outermost(*found, uri.fragment);
}

const Json* SchemaDocument::member(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  const auto& members = object.get_ref<const Json::object_t&>();
  if (members.size() <= kMaxUnindexedKeys) {
    const auto found = std::ranges::find(members, name, &Json::object_t::value_type::first);
    return found == members.end() ? nullptr : &found->second;
  }
  auto& index = large_objects_[&object];
  if (index.empty()) {
    budget_.spend(16 * std::ssize(members));
    for (const auto& [key, value] : members) index.emplace(key, &value);
  }
  const auto found = index.find(name);
  return found == index.end() ? nullptr : found->second;
}

const std::string* SchemaDocument::text_of(const Json& object, std::string_view name) {
  const Json* value = member(object, name);
  return value == nullptr ? nullptr : value->get_ptr<const std::string*>();
}

const std::string* SchemaDocument::id_of(const Json& subschema, Draft draft) {
  if (draft <= Draft::k7 && text_of(subschema, "$ref") != nullptr) return nullptr;
  return text_of(subschema, draft <= Draft::k4 ? "id" : "$id");
}

std::optional<SchemaNode> SchemaDocument::find_in(const SchemaNode& resource, const std::string& fragment) {
  if (fragment.empty() || fragment.starts_with('/')) return follow_pointer(resource, fragment);
  if (auto anchored = find_named(resource.resource->uri + '#' + fragment)) return anchored;
  // No anchor has a slash, so "#definitions/a" can only be a pointer.
  return fragment.find('/') == std::string::npos ? std::nullopt : follow_pointer(resource, '/' + fragment);
}

std::optional<SchemaNode> SchemaDocument::follow_pointer(SchemaNode node, std::string_view pointer) {
  while (!pointer.empty()) {
    budget_.spend(kStepsPerNode);
    const std::size_t end = std::min(pointer.find('/', 1), pointer.size());
    const std::string step = unescaped_step(pointer.substr(1, end - 1));
    pointer.remove_prefix(end);
    const Json* next = node->is_array() ? item_named(*node, step) : member(*node, step);
    if (next == nullptr) return std::nullopt;
    node = enter(child_of(node, step, *next));
  }
  return node;
}

std::optional<SchemaNode> SchemaDocument::find_named(const std::string& uri) {
  index_names();
  budget_.spend(std::ssize(uri));
  const auto found = named_.find(uri);
  if (found == named_.end()) return std::nullopt;
  if (found->second.is_ambiguous) throw Refusal("refers to a name that several subschemas have");
  return found->second.node;
}

// A dynamic reference leads to its anchor in the first resource on the way to it that has one.
SchemaNode SchemaDocument::outermost(const SchemaNode& target, const std::string& anchor) {
  index_names();
  const std::vector<SchemaNode>& anchored = dynamic_anchors_[anchor];
  budget_.spend(std::ssize(anchored));
  if (anchored.size() < 2 || std::ranges::count(anchored, target.json, &SchemaNode::json) == 0) return target;
  const auto in_root = std::ranges::find(anchored, root_, &SchemaNode::resource);
  if (in_root == anchored.end()) throw Refusal("a target that depends on the way to it is not supported");
  return *in_root;
}

void SchemaDocument::index_names() {
  if (std::exchange(is_indexed_, true)) return;
  std::vector<std::pair<SchemaNode, bool>> pending;
  pending.emplace_back(root(), true);
  while (!pending.empty()) {
    const SchemaNode subschema = enter(std::move(pending.back().first));
    const bool is_standard = pending.back().second;
    pending.pop_back();
    if (!subschema->is_object()) continue;
    index_names_of(subschema, is_standard);
    for (SchemaNode& keyword : children(subschema)) {
      if (!keyword->is_structured() || is_among(keyword.name, kHoldData)) continue;
      const bool holds_named = is_among(keyword.name, kHoldNamedSchemas);
      const bool is_known = is_standard && (holds_named || is_among(keyword.name, kHoldSchemas));
      if (holds_named || keyword->is_array()) {
        for (SchemaNode& child : children(keyword)) pending.emplace_back(std::move(child), is_known);
      } else {
        pending.emplace_back(std::move(keyword), is_known);
      }
    }
  }
}

void SchemaDocument::index_names_of(const SchemaNode& subschema, bool is_standard) {
  const std::string& base = subschema.resource->uri;
  const bool is_resource = subschema.resource->json == subschema.json;
  if (is_resource) add_name(base, subschema, is_standard);
  for (const std::string_view keyword : {"$id", "id"}) {
    const std::string* id = text_of(*subschema, keyword);
    if (id == nullptr) continue;
    budget_.spend(kStepsPerUriByte * (std::ssize(base) + std::ssize(*id)));
    const SchemaUri uri = resolve_uri(base, *id);
    const bool is_spelled_right = id == id_of(*subschema, subschema.draft());
    if (!uri.fragment.empty()) {
      add_name(base + '#' + uri.fragment, subschema, is_standard && is_spelled_right);
    } else if (!is_resource) {
      add_name(uri.resource, subschema, false);
    }
  }
  for (const std::string_view keyword : {"$anchor", "$dynamicAnchor"}) {
    const std::string* anchor = text_of(*subschema, keyword);
    if (anchor == nullptr) continue;
    add_name(base + '#' + *anchor, subschema, is_standard);
    if (keyword == "$dynamicAnchor") dynamic_anchors_[*anchor].push_back(subschema);
  }
  const Json* recursive = member(*subschema, "$recursiveAnchor");
  if (is_resource && recursive != nullptr && *recursive == true) dynamic_anchors_[""].push_back(subschema);
}

void SchemaDocument::add_name(const std::string& uri, const SchemaNode& subschema, bool is_standard) {
  budget_.spend(kStepsPerNode + std::ssize(uri));
  const auto [entry, is_new] = named_.try_emplace(uri);
  Named& named = entry->second;
  if (is_new || (is_standard && !named.is_standard)) {
    named.node = subschema;
    named.is_standard = is_standard;
    named.is_ambiguous = false;
  } else if (is_standard == named.is_standard && !named.is_ambiguous && named.node.json != subschema.json) {
    // A bundler may have pasted one file in several places.
    named.is_ambiguous = equality_key(*named.node, budget_) != equality_key(*subschema, budget_);
  }
}

}  // namespace quire::grammar
