// The places in a schema's JSON, and where its references lead.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "grammar/budget.h"

namespace quire::grammar {

// kUnstated is 2020-12, and also takes OpenAPI's `nullable`.
enum class Draft { k3, k4, k6, k7, k2019, k2020, kUnstated };

// The whole document, or a subschema with an `$id` of its own.
struct SchemaResource {
  const Json* json = nullptr;
  std::string place;
  std::string uri;
  Draft draft = Draft::kUnstated;
};

// A value in the document: a subschema, a keyword's value or a part of one.
struct SchemaNode {
  const Json* json = nullptr;
  const SchemaResource* resource = nullptr;
  std::string place;      // As "#/properties/a". A long one keeps only its end.
  std::string_view name;  // If it is a member of an object.

  const Json& operator*() const { return *json; }
  const Json* operator->() const { return json; }
  Draft draft() const { return resource->draft; }

  // A keyword that is null counts as absent, except `const`.
  std::optional<SchemaNode> find(std::string_view keyword) const;
  bool has(std::string_view keyword) const { return find(keyword).has_value(); }

  // Up to draft 7, the siblings of `$ref` are ignored.
  bool is_only_reference() const { return draft() <= Draft::k7 && has("$ref"); }
};

// Nothing is ever fetched. The JSON outlives it, and it outlives its nodes.
class SchemaDocument {
 public:
  SchemaDocument(const Json& schema, Budget& budget);

  SchemaNode root() const { return node_of(*root_); }

  // The items of an array or the members of an object.
  std::vector<SchemaNode> children(const SchemaNode& node);

  // The node, in its own resource if it starts one. A subschema is entered before its keywords are read.
  SchemaNode enter(SchemaNode subschema);

  // Of a `$ref`, `$recursiveRef` or `$dynamicRef`. Throws a Refusal unless there is exactly one.
  SchemaNode target(const SchemaNode& reference);

 private:
  // The subschema that has a URI.
  struct Named {
    SchemaNode node;
    bool is_standard;  // Or else it is in an unknown keyword, or has another draft's spelling of `$id`.
    bool is_ambiguous;
  };

  static SchemaNode node_of(const SchemaResource& resource) {
    return {resource.json, &resource, resource.place, {}};
  }

  const Json* member(const Json& object, std::string_view name);
  const std::string* text_of(const Json& object, std::string_view name);
  const std::string* id_of(const Json& subschema, Draft draft);

  std::optional<SchemaNode> find_in(const SchemaNode& resource, const std::string& fragment);
  std::optional<SchemaNode> follow_pointer(SchemaNode node, std::string_view pointer);
  std::optional<SchemaNode> find_named(const std::string& uri);
  SchemaNode outermost(const SchemaNode& target, const std::string& anchor);

  void index_names();
  void index_names_of(const SchemaNode& subschema, bool is_standard);
  void add_name(const std::string& uri, const SchemaNode& subschema, bool is_standard);

  Budget& budget_;
  std::unordered_map<const Json*, SchemaResource> resources_;
  const SchemaResource* root_;
  std::unordered_map<const Json*, std::map<std::string_view, const Json*>> large_objects_;

  // Filled when a reference first needs more than a pointer. `$recursiveAnchor` has the empty name.
  bool is_indexed_ = false;
  std::map<std::string, Named> named_;
  std::map<std::string, std::vector<SchemaNode>> dynamic_anchors_;
};

}  // namespace quire::grammar
