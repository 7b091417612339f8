// Where a JSON text is within its schema. JSON's own syntax is deterministic, so there is one stack of open
// containers, and each level has the alternatives that the text so far has left.
//
// What a state points to lies in an Arena and never changes.
#pragma once

#include <cstdint>
#include <span>

#include "grammar/json/shapes.h"
#include "grammar/json/spelling.h"

namespace quire::grammar {

// An alternative for an open container. It has one of the two shapes, or none at the root.
struct Candidate {
  const ArrayShape* array = nullptr;
  const ObjectShape* object = nullptr;
  NodeId owner = kAnything;  // Of which it is an alternative.
  NodeId value = kAnything;  // What the item or member under way must be.
  Witnesses missing = 0;
  int required_left = 0;
  int others_used = 0;
  const int* next_members =
      nullptr;  // For each run, the first member that may still come. Null before any has.
};

// A value from earlier in a unique array, or a part of one, that the value under way may still come to equal.
struct Rival {
  const Json* value = nullptr;
  const Rival* whole =
      nullptr;  // The container's rival that it is a part of. Null for an earlier item itself.
};

// An object's names that the schema does not list, or a unique array's items.
struct Earlier {
  const Json* value = nullptr;
  const Earlier* before = nullptr;
};

struct Frame {
  const Frame* parent = nullptr;  // Null at the root, which holds one value.
  const Shapes* shapes = nullptr;
  bool is_object = false;
  bool keeps_items = false;   // Some candidate is a unique array.
  bool minds_values = false;  // It keeps its items, or has rivals.
  int depth = 0;
  int start = 0;        // In the text.
  int count = 0;        // Of the items or members that have ended.
  int value_start = 0;  // In the text, of the last one.
  int value_end = 0;
  std::span<const Candidate> candidates;
  std::span<const Candidate> options;   // While a value is due: the candidates as they will be after it.
  std::span<const Rival> rivals;        // Of the container.
  std::span<const Rival> value_rivals;  // Their parts that stand where the value is due.
  const Earlier* earlier = nullptr;
};

// An alternative for an open string.
struct Cursor {
  const TextRule* rule = nullptr;
  int state = 0;
  int owner = 0;  // For a value, its NodeId. For a name, the index of its candidate.
  int slot = 0;   // For a name, the index of its member, or the complement of that of its Others.
};

struct JsonState {
  enum class Phase : std::uint8_t {
    kValue,
    kName,
    kColon,
    kAfterValue,
    kString,
    kNameString,
    kNumber,
    kWord
  };

  const Frame* frame = nullptr;
  std::span<const Cursor> cursors;  // In a string, and before a name.
  // In a string that may run out of other ways on: the rivals or earlier names that begin as it does.
  std::span<const std::string* const> alike;
  int alike_bytes = 0;  // That they have in common with it.
  int start = 0;        // In the text, of the string, number or word under way.
  int end = 0;          // Of the text so far.
  int length = 0;       // Of the string's whole characters.
  int whole_end = 0;    // Where they end.
  Spelling spelling;
  Phase phase = Phase::kValue;
  std::uint8_t spaces = 0;  // In the run of white space so far.

  bool is_in_string() const { return phase == Phase::kString || phase == Phase::kNameString; }
  bool has_ended() const { return phase == Phase::kAfterValue && !frame->parent; }
};

}  // namespace quire::grammar
