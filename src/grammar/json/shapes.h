// A schema in the form that the recognizer follows: for each place in a value, the alternatives of each type.
// Every alternative has a value that can be written, so no choice among them leads to a dead end.
#pragma once

#include <memory>
#include <vector>

#include "grammar/json/algebra.h"

namespace quire::grammar {

// A set of a container's witnesses: conditions that some item beyond the prefix, or some member that is not
// named, must meet, as for `contains`.
using Witnesses = unsigned;

struct ArrayShape {
  std::vector<NodeId> prefix;
  std::vector<NodeId> rest;  // By the Witnesses that the item is to be. kNothing if it cannot.
  Witnesses witnesses = 0;
  int least = 0;
  int most = kNoLimit;
  bool is_unique = false;
};

struct ObjectShape {
  struct Member {
    const TextRule* name;
    NodeId value;
    bool is_required;
  };

  // Members that the schema does not name. No two have a name in common.
  struct Others {
    const TextRule* names;
    std::vector<NodeId> values;  // As ArrayShape::rest.
  };

  // The members of a run keep their order, as those of one `properties` do. Runs may be mixed.
  std::vector<Member> members;
  std::vector<int> run_ends;
  std::vector<Others> others;
  int other_names = 0;  // How many there are, up to `least`.
  int required = 0;
  Witnesses witnesses = 0;
  int least = 0;
  int most = kNoLimit;
};

struct Shapes {
  struct Node {
    unsigned words = 0;  // As in Drafts.
    std::vector<NumberSet> numbers;
    std::vector<const TextRule*> texts;
    std::vector<ArrayShape> arrays;
    std::vector<ObjectShape> objects;
  };

  std::vector<Node> nodes;  // By NodeId.
  NodeId root = kAnything;
  std::vector<std::unique_ptr<const TextRule>> rules;

  std::size_t memory_bytes() const;
};

// Whether an object whose schema lists `properties` may have other members that the schema says nothing of.
// The standard allows them, but models then invent some without end, and a function that gets them fails.
enum class Unlisted { kAllowed, kLeftOut };

// Throws a Refusal if no value can be written.
Shapes shapes_of(const Formula& formula, Unlisted unlisted, Budget& budget);

// Takes out the alternatives that have no value, and whatever would lead to them. Returns whether the root
// has any.
bool prune(Shapes& shapes, Budget& budget);

// At most the number of a node's values, and at most `enough`. The shapes must be pruned.
int count_values(const Shapes& shapes, NodeId node, int enough, Budget& budget);

}  // namespace quire::grammar
